"""The notebooks' figures and data sets, so that their cells hold ideas and not axis settings.

Each drawing function takes a matplotlib `ax` and returns it. Each loader of a real study gets its
file from `data.fetch`, which downloads it once.
"""

import inspect
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import data
from estimator import Array
from metaite_lab import plots

_ARMS = {0: "no drug", 1: "drug"}


class Source:
    """Shows the source code of some functions in a notebook, so that no copy can go stale."""

    def __init__(self, *functions: Any) -> None:
        self.text = "\n\n".join(textwrap.dedent(inspect.getsource(f)) for f in functions)

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return f"```python\n{self.text}```"


def plain_warnings() -> None:
    """Print each warning every time, as one sentence, without the file and line that gave it."""
    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = lambda message, *where, **more: print(f"Warning: {message}")


def can_fetch(file: str) -> bool:
    """Is that public file on disk, or can it be downloaded? If not, print how to get it."""
    try:
        data.fetch(file)
    except OSError as error:
        print(f"This part is skipped. {error}")
        return False
    return True


job_training = data.load_nsw


def hiv_trial() -> dict[str, Array]:
    """Sixteen columns of the trial ACTG175, by name."""
    table = np.genfromtxt(data.fetch("ACTG175.txt"), names=True)
    at_entry = ["pidnum", "age", "wtkg", "gender", "karnof", "str2", "symptom", "cd40", "cd80"]
    later = ["treat", "cd420", "cd820", "offtrt", "cens", "days"]
    return {name: table[name] for name in at_entry + later} | {"arms": table["arms"].astype(int)}


def incentives() -> tuple[Array, Array, Array]:
    """Thornton's trial: distance and age, the money offered, and who collected a test result."""
    return _complete_rows("thornton_hiv.csv", "distvct", "age", "tinc", "got")


def births() -> tuple[Array, Array, Array]:
    """Five covariates, the mother's cigarettes a day, and the child's weight in ounces."""
    covariates = ["faminc", "motheduc", "parity", "male", "white"]
    return _complete_rows("bwght.csv", *covariates, "cigs", "bwght")


def _complete_rows(file: str, *columns: str) -> tuple[Array, Array, Array]:
    """The rows without blanks, as (covariates, dose, outcome). `columns` is in that order."""
    table = np.genfromtxt(data.fetch(file), delimiter=",", names=True)
    found = np.column_stack([table[column] for column in columns])
    found = found[np.isfinite(found).all(1)]
    return found[:, :-2], found[:, -2], found[:, -1]


def axes(count: int = 1, height: float = 3.2, share: bool = True) -> Any:
    """One ax, or several side by side on one vertical scale."""
    size = (6.5 if count == 1 else min(10.5, 4.8 * count), height)
    return plt.subplots(1, count, figsize=size, sharey=share, layout="constrained", dpi=85)[1]


def arrow(ax: Any, start: Sequence[float], end: Sequence[float], gap: float = 6) -> Any:
    """An arrow that stops `gap` points short of both its ends."""
    ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "shrinkA": gap, "shrinkB": gap})
    return ax


def _graph(ax: Any, places: Mapping[str, Any], arrows: Iterable[tuple[str, str]]) -> Any:
    """A box for each name, at its place, and an arrow for each (from, to) pair of names."""
    look = {"ha": "center", "va": "center", "bbox": {"boxstyle": "round", "fc": "0.94"}}
    boxes = {name: ax.text(*place, name, **look) for name, place in places.items()}
    for start, end in arrows:
        style = {"arrowstyle": "->", "patchA": boxes[start], "patchB": boxes[end]}
        ax.annotate("", places[end], places[start], arrowprops=style)
    ax.set_axis_off()
    return ax


def causal_graph(ax: Any, title: str, *arrows: tuple[str, str]) -> Any:
    """(cause, effect) arrows between "drug", "health" and one more variable, drawn on top."""
    (third,) = set(np.ravel(arrows)) - {"drug", "health"}
    ax.set_title(title, size=11, weight="bold")
    return _graph(ax, {"drug": (0.15, 0.1), "health": (0.85, 0.1), third: (0.5, 0.8)}, arrows)


def maml_diagram(ax: Any) -> Any:
    """One task: adapt on the support set, score on the query set, update the initialisation."""
    chain = ["initialisation θ", "adapt:\nφ = θ − α·gradient", "adapted φ", "query loss"]
    places = {name: (x, 0) for x, name in enumerate(chain)}
    places |= {"support set": (1, 1), "one arm": (2, 1), "query set": (3, 1)}
    paths = chain, ["one arm", "support set", chain[1]], ["one arm", "query set", chain[3]]
    colour = plots.look(1)["color"]
    ax.plot([3, 3, 0, 0], [-0.2, -0.7, -0.7, -0.25], color=colour, marker="^", markevery=[3])
    ax.text(1.5, -1, "meta-gradient: back through φ and the step, to θ", ha="center", color=colour)
    ax.set(xlim=(-0.45, 3.4), ylim=(-1.1, 1.3))
    return _graph(ax, places, (pair for path in paths for pair in pairwise(path)))


def patients(ax: Any, outcomes: Array, title: str, t: Array = None) -> Any:
    """Each patient's two outcomes. Given the arms `t`, a "?" stands for the counterfactual."""
    for arm, name in _ARMS.items():
        seen = np.arange(len(outcomes)) if t is None else np.flatnonzero(t == arm)
        ax.plot(seen, outcomes[seen, arm], ls="", ms=9, label=name, **plots.look(arm))
    for i, (before, after) in enumerate(outcomes):
        if t is None:
            arrow(ax, (i, before), (i, after))
        else:
            colour = plots.look(1 - t[i])["color"]
            ax.text(i + 0.12, outcomes[i, t[i]], "?", color=colour, size=16, va="center")
    ax.set_xticks(range(len(outcomes)), ascii_uppercase[: len(outcomes)])
    ax.set(xlim=(-0.5, len(outcomes) - 0.5), ylim=(0, 10))
    ax.legend(loc="lower left")  # without a frame, its markers would look like data
    return plots.label(ax, title, "patient", "health after a month")


def rows(ax: Any, x: Array, t: Array, y: Array, title: str, xlabel: str = "x") -> Any:
    """The observed outcomes. A rare arm's rows are drawn larger."""
    for arm, name in enumerate(np.unique(t)):
        own = t == name
        size = {"ms": 6, "alpha": 0.95} if own.sum() < 30 else {"ms": 3, "alpha": 0.3}
        label = _ARMS.get(name, f"drug {name}") + f" ({own.sum()} rows)"
        ax.plot(x[own], y[own], ls="", label=label, **size, **plots.look(arm))
    ax.legend(frameon=False, fontsize=9)
    return plots.label(ax, title, xlabel, "outcome")


def curves(ax: Any, seen: Any, title: str, fit: Array = None, start: Array = None) -> Any:
    """A one-covariate data set: its rows, its true curves dashed, and a fit to its test grid."""
    grid = seen.X_test[:, 0]
    for arm in range(2):
        colour = plots.look(arm)["color"]
        label = None if arm else "truth"
        ax.plot(grid, seen.truth[:, arm], "--", color=colour, lw=1.2, label=label)
        if fit is not None:
            ax.plot(grid, fit[:, arm], color=colour, lw=2, label=None if arm else "fit")
    if start is not None:
        ax.plot(grid, start, "k", lw=2, label="initialisation")
    rows(ax, seen.X[:, 0], seen.t, seen.y, title)
    ax.set_ylim(seen.truth.min() - 1.5, seen.truth.max() + 3.5)
    ax.legend(frameon=False, fontsize=8, ncols=2, loc="upper left")
    return ax


def lines(ax: Any, x: Array, found: Mapping[str, Array], title: str, xlabel: str, y: str) -> Any:
    """Named lines over one x. "truth" is dashed, and "finite differences" are dots."""
    for i, (name, values) in enumerate(found.items()):
        if name in ("truth", "finite differences"):
            ax.plot(x, values, "k--" if name == "truth" else "k.", label=name)
        else:
            ax.plot(x, values, label=name, ms=4, markevery=max(1, len(x) // 8), **plots.look(i))
    ax.axhline(0, color="0.7", lw=0.8, zorder=0)
    ax.legend(frameon=False)
    return plots.label(ax, title, xlabel, y)


def variety(ax: Any, gains: Any, arm: int, levels: Array, found: Mapping[str, Array]) -> Any:
    """One oat variety's yields above their fields' levels, and named lines over `levels`."""
    own = gains.t == arm
    ax.plot(gains.X[own, 0], gains.y[own], "ko", label="adapted on")
    level = gains.X_test[:, 0]
    ax.plot(level, gains.truth[:, arm] - level, "kx", label="held out")
    lines(ax, levels, found, f"Variety {arm}", "the field's level", "yield minus level")
    ax.legend(fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.3))  # below
    return ax


def samples(ax: Any, a: Array, b: Array, title: str) -> Any:
    """Two samples of one variable, as histograms between -4 and 4."""
    found = {"a": a.ravel(), "b": b.ravel()}
    return histograms(ax, found, title, "value", bins=np.linspace(-4, 4, 33))


def _shade(ax: Any, x: Array, low: Array, high: Array, index: int) -> Any:
    """Shade an interval in the colour of `plots.look(index)`, and return that colour."""
    colour = plots.look(index)["color"]
    ax.fill_between(x, low, high, color=colour, alpha=0.2, lw=0, label="95% interval")
    return colour


def band(ax: Any, seen: Any, effect: Array, low: Array, high: Array, title: str) -> Any:
    """An effect with its interval, over ticks that mark the rare arm's rows."""
    grid = seen.X_test[:, 0]
    ax.plot(grid, effect, color=_shade(ax, grid, low, high, 2), lw=2, label="estimate")
    ax.plot(grid, np.diff(seen.truth), "k--", label="truth")
    rare = seen.X[seen.t == 1, 0]
    rug = {"transform": ax.get_xaxis_transform(), "color": plots.look(1)["color"], "ms": 12}
    ax.plot(rare, np.full(len(rare), 0.04), "|", label="drug rows", **rug)
    ax.margins(y=0.25)
    ax.legend(frameon=False, fontsize=9, ncols=2, loc="upper left")
    return plots.label(ax, title, "x", "effect of the drug")


def seeds(ax: Any, found: Mapping[str, Sequence[float]], title: str, metric: str) -> Any:
    """A dot for each seed of each method, and a bar and a number for their mean."""
    for row, (name, values) in enumerate(found.items()):
        ax.plot(values, [row] * len(values), ls="", alpha=0.6, **plots.method_look(name))
        ax.plot(np.mean(values), row, "k|", ms=14)
        beside = {"transform": ax.get_yaxis_transform(), "va": "center"}
        ax.text(1.01, row, f"{np.mean(values):.2f}", **beside)
    ax.axvline(0, color="0.7", lw=0.8, zorder=0)
    plots.name_rows(ax, list(found))
    return plots.label(ax, title, f"{metric} (dots: seeds; bar: mean)")


def bundle(ax: Any, x: Array, curves: Array, title: str, xlabel: str, y: str) -> Any:
    """Several curves of one kind, one in each column."""
    ax.plot(x, curves, color=plots.look(0)["color"], lw=1.2, alpha=0.6)
    return plots.label(ax, title, xlabel, y)


def histograms(
    ax: Any,
    found: Mapping[str, Array],
    title: str,
    xlabel: str,
    truth: float | None = None,
    bins: Any = 40,
) -> Any:
    """Named samples on shared bins. Each has the same area, so that a small sample is visible."""
    bins = np.histogram_bin_edges(np.concatenate(list(found.values())), bins)
    for i, (name, values) in enumerate(found.items()):
        shares = np.full(len(values), 1 / len(values))
        hatch = "//" * i  # tells overlapping histograms apart in greyscale
        colour = plots.look(i)["color"]
        ax.hist(values, bins, weights=shares, label=name, color=colour, hatch=hatch, alpha=0.55)
    if truth is not None:
        ax.axvline(truth, ymax=0.85, color="k", ls="--", label="truth")
    ax.margins(y=0.25)
    ax.legend(frameon=False, ncols=3, loc="upper center")
    return plots.label(ax, title, xlabel, "share")


def intervals(
    ax: Any, found: Mapping[str, Any], title: str, xlabel: str, truth: float | None = None
) -> Any:
    """Named estimates with their 95% intervals, and the truth dashed."""
    for row, estimate in enumerate(found.values()):
        ax.plot([estimate.low, estimate.high], [row, row], color=plots.look(0)["color"])
        ax.plot(estimate.value, row, **plots.look(0))
    ax.axvline(0, color="0.7", lw=0.8, zorder=0)
    if truth is not None:
        ax.axvline(truth, color="k", ls="--", lw=1)
    ax.locator_params(axis="x", nbins=6)  # leaves room for long numbers
    return plots.label(plots.name_rows(ax, list(found)), title, f"{xlabel}, with 95% interval")


def dose_rows(ax: Any, seen: Any, title: str) -> Any:
    """The observed outcomes of a study with doses."""
    return rows(ax, seen.dose, seen.t, seen.y, title, "dose in mg")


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
        _shade(ax, doses, *ends, arm)
    return ax


def dose_average(
    ax: Any, doses: Array, curve: tuple[Array, ...], known: Array, title: str, x: str, y: str
) -> Any:
    """One drug's `average_curve`. Its line is dotted where `known` is False."""
    value, low, high = (part[0] for part in curve)
    colour = _shade(ax, doses, low, high, 0)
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
