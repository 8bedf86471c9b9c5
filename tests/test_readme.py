"""What the README and the manual promise: their code, the files to copy, and their links."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import numpy as np
import pytest
from pytest import approx

from metaite_lab.runner import read_fits
from metaite_lab.tables import Results

STUDIES = ["peers", "libraries"]


@pytest.fixture
def readme(root):
    return (root / "README.md").read_text(encoding="utf-8")


def example(page):
    names = {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)[1], names)
    return names


@pytest.mark.slow
def test_the_example_finds_its_planted_effects_and_needs_training_to(root):
    names = example(root / "README.md")
    model, people, X, t, y = (names[name] for name in ("model", "people", "X", "t", "y"))
    assert model.effect(people, T0="old", T1="new") == approx([-1, 3], abs=0.75)
    assert list(model.recommend(people)) == ["old", "new"]
    model.set_params(steps=1, inner_lr=0).fit(X, t=t, y=y)
    assert model.effect(people, T0="old", T1="new") != approx([-1, 3], abs=0.75)


def test_the_table_is_the_saved_results(readme, root):
    results = Results(sum((read_fits(root / f"docs/results/{name}.csv") for name in STUDIES), []))
    table = readme.partition("## How well it does")[2].partition("## Limits")[0]
    _, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines() if "|" in line)
    assert {"BART", "MetaITE", "MetaGP"} <= {row[0] for row in rows}
    for model, *cells in rows:
        for data, cell in zip(
            ["ihdp30", "arms4", "steps", "constant", "actg", "oats"], cells, strict=True
        ):
            saved = np.mean(results.values(data, model, "miss"))
            assert cell.strip("*") == f"{saved:.{1 if data == 'actg' else 2}f}", (model, data)


def test_the_manuals_kernel_gives_every_row_one_effect(root):
    X, t = np.linspace(-1, 1, 40), np.arange(40) % 2
    model = example(root / "docs/metagp.md")["Parallel"](steps=30)
    assert model.fit(X, t=t, y=X + 2 * t).effect(X) == approx(2, abs=0.01)
    assert np.ptp(model.fit(X, t=t, y=X + t * (2 + X)).effect(X)) < 1e-6  # the truth runs 1 to 3


def test_the_example_on_doses_finds_its_planted_peak(root):
    names = example(root / "docs/doses.md")
    assert list(names["arm"]) == ["B"] and names["dose"] == approx([60], abs=6)


@pytest.mark.slow
def test_the_example_of_the_checks_holds_the_experiments_answer(root, public):
    public("nsw_mixtape.csv"), public("cps_mixtape.csv")
    found = example(root / "docs/checks.md")["found"].average(among="treated")
    assert found.low < 1794 < found.high < 4000


def test_the_example_that_writes_a_file_keeps_every_row(root, public, tmp_path, monkeypatch):
    public("nsw_mixtape.csv"), public("cps_mixtape.csv")
    monkeypatch.chdir(tmp_path)
    example(root / "docs/your-own-file.md")
    written = np.genfromtxt("nsw.csv", delimiter=",", names=True)
    assert len(written) == 185 + 15_992 and written["treat"].sum() == 185


@pytest.mark.slow
def test_the_example_for_a_cluster_runs_on_any_executor(root, tmp_path, monkeypatch):
    dask = MagicMock()
    monkeypatch.setitem(sys.modules, "dask.distributed", dask)
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        dask.Client().__enter__().get_executor.return_value = pool
        example(root / "docs/studies.md")
    fits = read_fits(tmp_path / "results/table2.csv")
    assert len(fits) > 50 and not any(fit["error"] for fit in fits)


@pytest.mark.parametrize(
    "module, cls", [("metaite", "MetaITE"), ("metagp", "MetaGP"), ("baselines", "TARNet")]
)
def test_the_listed_files_work_alone_in_an_empty_folder(readme, root, tmp_path, module, cls):
    row = re.search(rf"^\|[^|]*`{cls}`[^|]*\| (`{module}\.py`.*) \|$", readme, re.MULTILINE)[1]
    for name in re.findall(r"\w+\.py", row):
        shutil.copy(root / name, tmp_path)
    copied = {path.stem for path in tmp_path.iterdir()}
    hidden = {path.stem for path in root.glob("*.py")} - copied | {"metaite_lab", "matplotlib"}
    program = f"""
import sys
sys.modules.update(dict.fromkeys({sorted(hidden)}))  # as if they were not installed
import {module}
assert {module}.__file__.startswith({str(tmp_path.resolve())!r})
x, t = list(range(40)), [0, 1] * 20
print({module}.{cls}(steps=100).fit(x, t=t, y=[5 * arm + i / 40 for i, arm in zip(x, t)]).ate(x))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert float(done.stdout) == approx(5, abs=0.5)


def test_every_link_in_the_docs_leads_to_a_file(root):
    for page in [root / "README.md", *root.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_link_to_a_section_finds_its_heading(root):
    for page in [root / "README.md", *root.glob("docs/**/*.md")]:
        text = page.read_text(encoding="utf-8")
        for target, section in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
            linked = (page.parent / target).read_text(encoding="utf-8") if target else text
            headings = re.findall(r"^#+ (.*)", linked.lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert section in anchors, f"{page.name} links to {target}#{section}"
