"""The notebooks run from a clean start, and their exercises can tell right from wrong."""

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
    "which_head": ("np.floor(s * ranges)", "np.floor(s) * ranges"),
    "best_pair": ("max(axis=1)", "mean(axis=1)"),
}
NOTEBOOKS = {"tutorial.ipynb": 10, "docs/doses.ipynb": 2}  # and how many exercises each has


def verdict(source, name):
    names = {"np": np, "grad": grad}
    exec(source, names)
    return check(names[name])


@pytest.mark.parametrize("name", _EXERCISES)
def test_the_solution_passes_and_a_typical_mistake_gets_a_hint(root, name):
    (folded,) = (
        c.source
        for path in NOTEBOOKS
        for c in nbformat.read(root / path, as_version=4).cells
        if c.source.startswith("<details>") and f"def {name}(" in c.source
    )
    solution = re.search(r"```python\n(.*)```", folded, re.DOTALL)[1]
    assert verdict(solution, name).passed
    wrong = verdict(solution.replace(*MISTAKES[name]), name)
    assert not wrong.passed and "Hint" in wrong.message


def test_an_answer_that_raises_is_reported_and_does_not_stop_the_notebook():
    assert "NameError" in verdict("def pehe(a, b): return c", "pehe").message


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_is_small_and_saved_with_its_outputs(root, path):
    notebook = nbformat.read(root / path, as_version=4)
    assert (root / path).stat().st_size < 3_000_000
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_runs_with_its_exercises_untouched(root, path):
    notebook, folder = nbformat.read(root / path, as_version=4), (root / path).parent

    def shown(kind):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return [output.data[kind] for output in outputs if kind in output.get("data", {})]

    sources, figures = shown("text/markdown"), len(shown("image/png"))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    assert sum(text.startswith("Not done yet") for text in shown("text/plain")) == NOTEBOOKS[path]
    assert len(shown("image/png")) == figures
    assert shown("text/markdown") == sources, "The saved notebook shows old source. Run it again."
