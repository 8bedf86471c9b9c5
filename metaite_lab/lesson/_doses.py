"""The real studies and the drawings of docs/doses.ipynb. Offline, the studies are simulated."""

from typing import Any

import numpy as np

import data
from estimator import Array
from metaite_lab import plots
from metaite_lab.lesson._studies import _OFFLINE
from nets import sigmoid


def incentives() -> tuple[Array, Array, Array]:
    """Thornton's trial: distance and age, the sum offered, and who came for a test's result."""
    try:
        return _complete_rows("thornton_hiv.csv", ["distvct", "age"], "tinc", "got")
    except OSError:
        print(_OFFLINE.format("Thornton's trial", "a gain that levels off after a dollar"))
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.gamma(3, 0.7, 600), rng.uniform(15, 60, 600)])
    dollars = rng.choice([0, 0, 0.2, 0.5, 1, 1, 1.5, 2, 2, 2.8], 600)
    chance = 0.9 - 0.5 * np.exp(-2 * dollars) - 0.02 * X[:, 0]
    return X, dollars, rng.binomial(1, chance)


def births() -> tuple[Array, Array, Array]:
    """Five covariates, the mother's cigarettes a day, and the child's weight in ounces."""
    covariates = ["faminc", "motheduc", "parity", "male", "white"]
    try:
        return _complete_rows("bwght.csv", covariates, "cigs", "bwght")
    except OSError:
        print(_OFFLINE.format("the births", "a loss of half an ounce for each daily cigarette"))
    rng = np.random.default_rng(0)
    n = 1000
    income = rng.gamma(2.5, 12, n)
    school = np.round(rng.normal(11.5 + income / 20, 2))
    X = np.column_stack([income, school, 1 + rng.poisson(0.6, n), rng.random((n, 2)) < [0.5, 0.8]])
    smokes = rng.random(n) < sigmoid(2 - 0.3 * school)
    cigarettes = smokes * rng.choice([2, 5, 10, 15, 20, 40], n, p=[0.1, 0.2, 0.3, 0.1, 0.28, 0.02])
    cigarettes[0] = 50
    return X, cigarettes, rng.normal(115 + 0.1 * income + 3 * X[:, 3] - 0.5 * cigarettes, 20)


def _complete_rows(
    name: str, covariates: list[str], dose: str, outcome: str
) -> tuple[Array, Array, Array]:
    table = np.genfromtxt(data.fetch(name), delimiter=",", names=True)
    rows = np.column_stack([table[column] for column in [*covariates, dose, outcome]])
    rows = rows[np.isfinite(rows).all(1)]
    return rows[:, :-2], rows[:, -2], rows[:, -1]


def dose_rows(ax: Any, seen: Any, title: str) -> Any:
    """The observed outcomes of a study with doses."""
    for arm, name in enumerate(np.unique(seen.t)):
        own = seen.t == name
        look = plots.look(arm)
        ax.plot(seen.dose[own], seen.y[own], ls="", ms=3, alpha=0.4, label=f"drug {name}", **look)
    ax.legend(frameon=False, fontsize=9, markerscale=2)
    return plots.label(ax, title, "dose in mg", "outcome")


def dose_curves(ax: Any, seen: Any, row: int, title: str, fit: Array = None) -> Any:
    """One test row's true curves, dashed, and that row of the (n, k, g) `fit`."""
    for arm, name in enumerate(np.unique(seen.t)):
        colour = plots.look(arm)["color"]
        ax.plot(seen.doses, seen.truth[row, arm], "--", color=colour, label=f"{name}, truth")
        if fit is not None:
            marks = plots.look(arm) | {"ms": 4, "markevery": 10}
            ax.plot(seen.doses, fit[row, arm], lw=2, label=f"{name}, fit", **marks)
    ax.set_ylim(seen.truth.min() - 1.5, seen.truth.max() + 2.5)
    ax.legend(frameon=False, fontsize=8, ncols=2, loc="upper left")
    return plots.label(ax, title, "dose in mg", "outcome")


def dose_band(ax: Any, doses: Array, low: Array, high: Array) -> Any:
    """One row's (k, g) bands, behind its curves."""
    for arm, ends in enumerate(zip(low, high, strict=True)):
        ax.fill_between(doses, *ends, color=plots.look(arm)["color"], alpha=0.2, lw=0)
    return ax


def dose_average(
    ax: Any, doses: Array, curve: tuple[Array, ...], known: Array, title: str, x: str, y: str
) -> Any:
    """One drug's `average_curve`. Its line is dotted where `known` is False."""
    value, low, high = (part[0] for part in curve)
    colour = plots.look(0)["color"]
    ax.fill_between(doses, low, high, color=colour, alpha=0.2, lw=0, label="95% interval")
    ax.plot(doses, np.where(known, value, np.nan), color=colour, lw=2.5, label="average curve")
    ax.plot(doses, value, ":", color=colour, label="not supported for most rows")
    ax.legend(frameon=False, fontsize=9)
    return plots.label(ax, title, x, y)


def dose_counts(ax: Any, given: Array, title: str, x: str) -> Any:
    """How many rows had each dose, on a scale that shows a single row."""
    ax.hist(given, 50, log=True, color="0.5")
    ax.set_ylim(bottom=0.5)
    ax.yaxis.set_major_formatter("{x:g}")
    return plots.label(ax, title, x, "rows, on a log scale")
