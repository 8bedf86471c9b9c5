"""The notebooks' drawings. Each takes an `ax` and returns it."""

from collections.abc import Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from estimator import Array
from metaite_lab import plots
from metaite_lab.results import METRICS, Results
from metaite_lab.runner import read_fits

_ARMS = ("no drug", "drug")


def axes(count: int = 1, height: float = 3.2, share: bool = True) -> Any:
    """One ax, or several side by side on one vertical scale."""
    size = (6.5 if count == 1 else min(10.5, 4.8 * count), height)
    return plt.subplots(1, count, figsize=size, sharey=share, layout="constrained", dpi=85)[1]


def arrow(ax: Any, start: Sequence[float], end: Sequence[float], gap: float = 6) -> Any:
    """An arrow that stops `gap` points short of both its ends."""
    ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "shrinkA": gap, "shrinkB": gap})
    return ax


def causal_graph(ax: Any, title: str, *arrows: tuple[str, str]) -> Any:
    """(cause, effect) arrows between "drug", "health" and one more variable, drawn on top."""
    (third,) = set(np.ravel(arrows)) - {"drug", "health"}
    places = {"drug": (0.15, 0.1), "health": (0.85, 0.1), third: (0.5, 0.8)}
    for name, place in places.items():
        ax.text(*place, name, ha="center", va="center", size=11)
    for cause, effect in arrows:
        arrow(ax, places[cause], places[effect], gap=22)
    ax.set_title(title, size=11, weight="bold")
    ax.set_axis_off()
    return ax


def patients(ax: Any, outcomes: Array, title: str, t: Array = None) -> Any:
    """Each patient's two outcomes. Given the arms `t`, the unseen outcome becomes a question."""
    for arm, name in enumerate(_ARMS):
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
    ax.legend(loc="lower left")  # framed, or its markers pass for patient A's
    return plots.label(ax, title, "patient", "health after a month")


def rows(ax: Any, x: Array, t: Array, y: Array, title: str, xlabel: str = "x") -> Any:
    """The observed outcomes. A rare arm's rows are drawn larger."""
    for arm, name in enumerate(_ARMS):
        own = t == arm
        size = {"ms": 6, "alpha": 0.95} if own.sum() < 30 else {"ms": 3, "alpha": 0.3}
        label = f"{name} ({own.sum()} rows)"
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
        ax.plot(grid, start, "k", lw=2, label="start")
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
    if len(found) > 3:  # so many lines leave no corner free
        ax.margins(y=0.25)
        ax.legend(frameon=False, fontsize=9, ncols=2, loc="upper left")
    else:
        ax.legend(frameon=False)
    return plots.label(ax, title, xlabel, y)


def task(ax: Any, seen: Any, support: Array, query: Array, title: str) -> Any:
    """One task's rows, among all the others."""
    rows(ax, seen.X[:, 0], seen.t, seen.y, title)
    for chosen, name, marker in ((support, "support", "o"), (query, "query", "x")):
        ax.plot(seen.X[chosen, 0], seen.y[chosen], f"k{marker}", ms=10, mfc="none", label=name)
    ax.set_ylim(seen.y.min() - 0.5, seen.y.max() + 3)
    ax.legend(frameon=False, fontsize=8, ncols=2, loc="upper left")
    return ax


def _bar_look(index: int) -> dict[str, Any]:
    """Hatching tells overlapping histograms apart in greyscale."""
    return {"color": plots.look(index)["color"], "hatch": "//" if index else None, "alpha": 0.55}


def samples(ax: Any, a: Array, b: Array, title: str) -> Any:
    """Two samples of one number, as histograms."""
    for arm, values in enumerate((a, b)):
        ax.hist(values.ravel(), np.linspace(-4, 4, 33), **_bar_look(arm))
    return plots.label(ax, title, "value", "rows")


def band(ax: Any, seen: Any, effect: Array, low: Array, high: Array, title: str) -> Any:
    """An effect with its interval, over ticks that mark the rare arm's rows."""
    grid = seen.X_test[:, 0]
    colour = plots.method_look("MetaGP")["color"]
    ax.fill_between(grid, low, high, color=colour, alpha=0.2, lw=0, label="95% interval")
    ax.plot(grid, effect, color=colour, lw=2, label="estimate")
    ax.plot(grid, np.diff(seen.truth), "k--", label="truth")
    rare = seen.X[seen.t == 1, 0]
    rug = {"transform": ax.get_xaxis_transform(), "color": plots.look(1)["color"], "ms": 12}
    ax.plot(rare, np.full(len(rare), 0.04), "|", label="drug rows", **rug)
    ax.margins(y=0.25)
    ax.legend(frameon=False, fontsize=9, ncols=2, loc="upper left")
    return plots.label(ax, title, "x", "effect of the drug")


def bars(ax: Any, found: Mapping[str, float], title: str, metric: str) -> Any:
    """One error for each method."""
    return plots.errors(ax, {name: [value] for name, value in found.items()}, title, metric)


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


def matrix(ax: Any, K: Array, title: str) -> Any:
    """A kernel between all pairs of rows."""
    ax.figure.colorbar(ax.imshow(K, cmap="Blues", vmin=0), label="kernel")
    return plots.label(ax, title, "row", "row")


def histograms(
    ax: Any, found: Mapping[str, Array], title: str, xlabel: str, truth: float | None = None
) -> Any:
    """Named samples on shared bins. Each has the same area, so that a small one shows."""
    bins = np.histogram_bin_edges(np.concatenate(list(found.values())), 40)
    for i, (name, values) in enumerate(found.items()):
        shares = np.full(len(values), 1 / len(values))
        ax.hist(values, bins, weights=shares, label=name, **_bar_look(i))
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


def study(ax: Any, path: str, data: str, metric: str, models: Iterable[str]) -> Any:
    """The errors of `models`, from the top down, in a study's saved fits."""
    saved = Results(read_fits(path)).by_model(data, metric)
    found = {model: saved[model] for model in models}
    repeats = max(map(len, found.values()))
    return plots.errors(ax, found, f"{data}, {repeats} repeats", METRICS[metric])
