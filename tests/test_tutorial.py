"""The notebook runs from a clean start, and its exercises can tell right from wrong."""

import re

import autograd.numpy as np
import nbformat
import pytest
from autograd import grad
from nbclient import NotebookClient

from metaite_lab.exercises import _EXERCISES, check

# What a student might write, as a change to the folded solution.
MISTAKES = {
    "average_effect": ("[:, 1] - outcomes[:, 0]", "[:, 0] - outcomes[:, 1]"),
    "adjusted_effect": ("inside.mean() * gap", "gap / len(np.unique(group))"),
    "pehe": ("np.sqrt(np.mean((tau_hat - tau) ** 2))", "np.mean(np.abs(tau_hat - tau))"),
    "descend": ("w - lr", "w + lr"),
    "meta_slope": (" * (1 - 2 * alpha)", ""),
    "maml_loss": ("grad(support_loss)", "grad(query_loss)"),
    "split_arm": ("rng.permutation(rows)", "rows"),
    "my_mmd2": ("2 * k(a, b)", "k(a, b)"),
    "balanced_error": ("[squares[t == arm].mean() for arm in np.unique(t)]", "squares"),
    "posterior_mean": ("noise * np.eye", "noise**2 * np.eye"),
}


@pytest.fixture
def notebook(root):
    return nbformat.read(root / "tutorial.ipynb", as_version=4)


def verdict(source, name):
    names = {"np": np, "grad": grad}
    exec(source, names)
    return check(names[name])


@pytest.mark.parametrize("name", _EXERCISES)
def test_the_solution_passes_and_a_typical_mistake_gets_a_hint(notebook, name):
    (folded,) = (
        c.source
        for c in notebook.cells
        if c.source.startswith("<details>") and f"def {name}(" in c.source
    )
    solution = re.search(r"```python\n(.*)```", folded, re.DOTALL)[1]
    assert verdict(solution, name).passed
    wrong = verdict(solution.replace(*MISTAKES[name]), name)
    assert not wrong.passed and "Hint" in wrong.message


def test_an_answer_that_raises_is_reported_and_does_not_stop_the_notebook():
    assert "NameError" in verdict("def pehe(a, b): return c", "pehe").message


def test_the_notebook_is_small_and_saved_with_its_outputs(notebook, root):
    assert (root / "tutorial.ipynb").stat().st_size < 3_000_000
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")


def test_the_notebook_runs_with_its_exercises_untouched(notebook, root):
    def shown(kind):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return [output.data[kind] for output in outputs if kind in output.get("data", {})]

    sources, figures = shown("text/markdown"), len(shown("image/png"))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": root}}).execute()
    assert sum(text.startswith("Not done yet") for text in shown("text/plain")) == len(_EXERCISES)
    assert len(shown("image/png")) == figures
    assert shown("text/markdown") == sources, "The saved notebook shows old source. Run it again."
