"""The notebooks run from a clean start, and what their text says is true."""

import ast
import os

import nbformat
import pytest
import tutorial_seeds
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook
from tutorial_seeds import CLAIMS, code_cells

LESSONS = {"tutorial.ipynb": 14, "docs/believing.ipynb": 8, "docs/doses.ipynb": 2}  # exercises
ASSIGNMENTS = {  # self-checks
    "docs/assignments/1-inner-loop.ipynb": 4,
    "docs/assignments/2-x-learner.ipynb": 5,
    "docs/assignments/3-real-study.ipynb": 5,
}
FILES = {
    "tutorial.ipynb": ["edwards.oats.csv"],
    "docs/believing.ipynb": ["nsw_mixtape.csv", "cps_mixtape.csv"],
    "docs/doses.ipynb": ["thornton_hiv.csv", "bwght.csv"],
    "docs/assignments/3-real-study.ipynb": ["ACTG175.txt"],
}
# A kernel is another process, which the fixture no_network does not reach.
OFFLINE = """
import urllib.request
def refuse(*args, **kwargs):
    raise OSError("tests never reach the network")
urllib.request.urlopen = refuse
"""


@pytest.fixture
def execute(root, path, public, tmp_path, monkeypatch):
    """Runs code in a new kernel, in an empty folder. Returns the cells with their outputs."""
    for file in FILES.get(path, []):
        public(file)
    for folder in (root / "tests", root):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel would draw nothing inline

    def run(sources):
        notebook = new_notebook(cells=[new_code_cell(source) for source in [OFFLINE, *sources]])
        NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
        return notebook.cells[1:]

    return run


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def shown(cells, kind):
    return [output.data[kind] for output in outputs(cells) if kind in output.get("data", {})]


def texts(cells):
    return shown(cells, "text/plain") + [o.text for o in outputs(cells) if "text" in o]


def claims_cell(path):
    found = f"tutorial_seeds.failed({path!r}, globals())"
    return f"import tutorial_seeds\nassert not {found}, {found}"


@pytest.mark.parametrize("path", CLAIMS)
def test_a_notebook_is_small_and_saved_with_clean_outputs(root, path):
    cells = nbformat.read(root / path, as_version=4).cells
    assert (root / path).stat().st_size < 2_000_000
    assert all(cell.execution_count for cell in cells if cell.cell_type == "code")
    # A warning or a traceback would show the paths of the machine that ran it.
    assert not [o for o in outputs(cells) if o.output_type == "error" or o.get("name") == "stderr"]


def bare_functions(source):
    """(name, code) for each function, without its comments, docstring and type hints."""
    for function in ast.parse(source).body:
        if not isinstance(function, ast.FunctionDef):
            continue
        if ast.get_docstring(function):
            del function.body[0]
        for node in ast.walk(function):
            if isinstance(node, ast.FunctionDef):
                node.returns = None
            elif isinstance(node, ast.arg):
                node.annotation = None
        yield function.name, ast.unparse(function)


@pytest.mark.parametrize("example", ["metaite_from_scratch.py", "metagp_from_scratch.py"])
def test_the_tutorial_builds_an_examples_functions_as_they_stand(root, example):
    in_tutorial = list(bare_functions("\n".join(code_cells(root / "tutorial.ipynb"))))
    for name, code in bare_functions((root / "examples" / example).read_text(encoding="utf-8")):
        if name not in ("main", "true_effect"):
            assert [built for other, built in in_tutorial if other == name] == [code]


@pytest.mark.slow
@pytest.mark.parametrize("path", LESSONS)
def test_a_lesson_runs_with_its_exercises_untouched_and_its_claims_hold(root, execute, path):
    saved = nbformat.read(root / path, as_version=4).cells
    cells = execute([*code_cells(root / path), claims_cell(path)])
    assert "".join(texts(cells)).count("Not done yet") == LESSONS[path]
    assert len(shown(cells, "image/png")) == len(shown(saved, "image/png"))
    old_source = "The saved notebook shows old source. Run it again."
    assert shown(cells, "text/markdown") == shown(saved, "text/markdown"), old_source


@pytest.mark.slow
@pytest.mark.parametrize("path", ASSIGNMENTS)
def test_an_untouched_assignment_runs_and_passes_nothing(root, execute, path):
    saved = nbformat.read(root / path, as_version=4).cells
    found = texts(execute([cell.source for cell in saved if cell.cell_type == "code"]))
    assert any(text.startswith("Not done yet") for text in found)
    assert not any(text.startswith(("Correct", "Not yet")) for text in found)


@pytest.mark.slow
@pytest.mark.parametrize("path", ASSIGNMENTS)
def test_a_solution_passes_every_check_and_its_answers_hold(root, execute, path):
    cells = execute([*code_cells(root / path), claims_cell(path)])
    assert sum(text.startswith("Correct.") for text in texts(cells)) == ASSIGNMENTS[path]


def test_without_the_oats_the_tutorial_says_so_and_goes_on(root, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("METAITE_DATA", str(tmp_path))
    imports, *cells = code_cells(root / "tutorial.ipynb")
    on_oats = [cell for cell in cells if "_oats" in cell]
    exec("\n".join([imports, *on_oats]), {})
    said = capsys.readouterr().out
    assert "skipped" in said and "edwards.oats.csv" in said and str(tmp_path) in said


def test_a_run_with_another_seed_can_show_a_function_from_an_earlier_cell(monkeypatch):
    define = "def double(x):\n    return 2 * x\n"
    show = "from metaite_lab.lesson import Source\nshown = Source(double).text"
    monkeypatch.setattr(tutorial_seeds, "code_cells", lambda path: ["SEED = 0", define, show])
    variables = tutorial_seeds.run("any.ipynb", seed=3)
    assert (variables["SEED"], variables["shown"]) == (3, define)


@pytest.mark.parametrize("path", FILES)
def test_a_notebook_names_the_files_that_it_needs(root, path):
    cells = nbformat.read(root / path, as_version=4).cells
    text = "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert all(file in text for file in FILES[path])
