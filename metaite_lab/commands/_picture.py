"""The picture of `metaite estimate`: the averages, overlap, and whether the ranking is real."""

from typing import Any

import numpy as np

from doubly_robust import Estimate
from metaite_lab import plots
from metaite_lab.commands._checks import Checks, Comparison
from metaite_lab.commands._effects import Effects
from metaite_lab.reader import Study

_LOOKS = {"doubly robust": plots.look(0), "model": plots.look(1), "naive": plots.look(6)}


def picture(d: Study, outcome: str, effects: Effects, checks: Checks | None) -> Any:
    """Without checks, there are only the model's averages to draw."""
    count = len(d.arms) + 1 if checks else 1
    figure, (first, *others) = plots.panels(count, 2 if count == 4 else 3, (5, 3.8))
    unit = f"effect on {_short(outcome)}"
    _averages(first, d, effects, checks, unit)
    if checks:
        _overlap(others[0], d, checks)
        for c, ax in zip(checks.comparisons, others[1:], strict=True):
            ax.sharey(others[1])
            _ranks(ax, d, c, unit)
        others[1].autoscale(axis="y")
    return figure


def _short(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:23]}…"


def _legend_below(ax: Any) -> None:
    handles, names = ax.get_legend_handles_labels()
    named = dict(zip(names, handles, strict=True))
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
    ax.legend(named.values(), named, ncols=3, frameon=False, columnspacing=1, **place)


def _averages(ax: Any, d: Study, effects: Effects, checks: Checks | None, unit: str) -> None:
    rows: dict[int, dict[str, Estimate]] = {}
    names = []
    for c in checks.comparisons if checks else []:
        model = effects.averages[c.arm][c.among]
        rows[c.arm] = {"doubly robust": c.averages[c.among], "model": model, "naive": c.naive}
        mark = "\n(on the treated)" if c.among == "treated" else ""
        mark = "\n(unsupported)" if c.among in c.unsupported else mark
        names.append(_short(d.arms[c.arm]) + mark)
    if not checks:
        rows = {arm: {"model": averages["all"]} for arm, averages in effects.averages.items()}
        names = [f"{_short(d.arms[arm])}\n(unchecked)" for arm in rows]
    for row, figures in enumerate(rows.values()):
        for i, (name, e) in enumerate(figures.items()):
            height = row + 0.2 * (i - 1)
            ax.plot(e.value, height, ls="", label=name, **_LOOKS[name])
            ax.plot([e.low, e.high], [height, height], color=_LOOKS[name]["color"])
    ax.axvline(0, color="0.5", lw=0.8)
    ax.locator_params(axis="x", nbins=5)
    plots.name_rows(ax, names)
    plots.label(ax, f"On average, against {_short(d.arms[d.control])!r}", f"{unit}, 95% interval")
    _legend_below(ax)


def _overlap(ax: Any, d: Study, checks: Checks) -> None:
    """The quartiles and the middle 90% of each arm's propensity, in that arm and outside it."""
    for arm, e in enumerate(checks.found.propensities.T):
        sides = [("got it", d.t == arm, -0.12, "black"), ("did not", d.t != arm, 0.12, "0.6")]
        for name, rows, shift, colour in sides:
            least, low, middle, high, most = np.percentile(e[rows], [5, 25, 50, 75, 95])
            ax.hlines(arm + shift, least, most, color=colour, lw=1)
            ax.hlines(arm + shift, low, high, color=colour, lw=5)
            ax.plot(middle, arm + shift, "o", color=colour, label=name)
    ax.set_xlim(-0.02, 1.02)
    plots.name_rows(ax, [_short(arm) for arm in d.arms])
    verdict = "poor" if checks.poor_overlap else "enough"
    plots.label(ax, f"Overlap: {verdict}", "chance of the arm: median, middle 50% and 90%")
    _legend_below(ax)


def _ranks(ax: Any, d: Study, c: Comparison, unit: str) -> None:
    """Effects in unseen rows, grouped by the effect predicted for them. Noise looks flat."""
    for group, (predicted, e) in enumerate(c.ranks, start=1):
        look = _LOOKS["doubly robust"]
        ax.plot([group, group], [e.low, e.high], color=look["color"])
        ax.plot(group, e.value, ls="", label="observed, 95% interval", **look)
        ax.plot(group + 0.15, predicted, ls="", label="predicted", mfc="none", **_LOOKS["model"])
    ax.axhline(0, color="0.5", lw=0.8)
    ax.axhline(c.averages[c.among].value, color="0.5", ls=":", label="average")
    ax.set_xticks(range(1, len(c.ranks) + 1))
    ax.set_xlim(0.5, len(c.ranks) + 0.6)
    verdict = "ranking borne out" if c.varies else "ranking not borne out"
    rows = "unseen treated rows" if c.among == "treated" else "unseen rows"
    plots.label(ax, f"{_short(d.arms[c.arm])!r}: {verdict}", f"{rows}, by predicted effect", unit)
    _legend_below(ax)
