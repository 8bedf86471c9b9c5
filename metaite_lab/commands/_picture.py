"""The picture of `metaite estimate`: the averages, overlap, the ranking, and the groups."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from doubly_robust import Estimate
from metaite_lab import plots
from metaite_lab.commands._checks import Checks, Comparison, is_point
from metaite_lab.commands._effects import Effects
from metaite_lab.reader import Study

_LOOKS = {
    "doubly robust": plots.look(0),
    "model": plots.look(1),
    "naive": plots.look(6),
    "unsupported": {"color": "0.6", "marker": "x"},
}


def picture(study: Study, effects: Effects, checks: Checks | None) -> Any:
    """Without checks, there are only the model's averages to draw."""
    drawings: list[Callable[..., None]] = [partial(_averages, effects=effects, checks=checks)]
    if checks:
        if not checks.known_chances:
            drawings.append(partial(_overlap, checks=checks))
        ranking = [c for c in checks.comparisons if c.fifths]
        varying = [c for c in ranking if c.varies]
        nearest_miss = sorted(ranking, key=lambda c: c.heterogeneity.p)[:1]
        drawings += [partial(_ranking, c=c) for c in varying or nearest_miss]
        for column in study.groups:
            if any(c.groups[column].effects for c in checks.comparisons):
                drawings.append(partial(_groups, checks=checks, column=column))
    height = max(3.8, 1.5 + 0.3 * len(study.arms))
    figure, axes = plots.panels(len(drawings), 2 if len(drawings) == 4 else 3, (5, height))
    for draw, ax in zip(drawings, axes, strict=True):
        draw(ax, study)
        _legend_below(ax)
    return figure


def _short(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:23]}…"


def _unit(study: Study) -> str:
    return f"effect on {_short(study.outcome)}"


def _legend_below(ax: Any) -> None:
    handles, names = ax.get_legend_handles_labels()
    named = dict(zip(names, handles, strict=True))
    below = (0.5, -0.55 / (ax.figure.get_figheight() * ax.get_position().height))
    place = {"loc": "upper center", "bbox_to_anchor": below}
    columns = 3 if max(map(len, names)) < 25 else 1
    legend = ax.legend(
        named.values(), named, ncols=columns, frameon=False, columnspacing=1, **place
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _bar(ax: Any, height: float, e: Estimate, label: str, look: dict[str, Any]) -> None:
    ax.plot(e.value, height, ls="", label=label, **look)
    ax.plot([e.low, e.high], [height, height], color=look["color"])


def _averages(ax: Any, study: Study, effects: Effects, checks: Checks | None) -> None:
    rows = []
    if checks:
        for c in checks.comparisons:
            model = effects.averages[c.arm][c.among]
            figures = {"doubly robust": c.averages[c.among], "model": model, "naive": c.naive}
            rows.append((c.arm, _mark(c), figures if study.labels else {"naive": c.naive}))
    else:
        for arm, averages in effects.averages.items():
            rows.append((arm, "\n(unchecked)", {"model": averages["all"]}))
    for row, (_, _, figures) in enumerate(rows):
        for i, (name, e) in enumerate(figures.items()):
            _bar(ax, row + 0.2 * (i - len(figures) // 2), e, name, _LOOKS[name])
    plots.name_rows(ax, [_short(study.arms[arm]) + mark for arm, mark, _ in rows])
    ax.axvline(0, color="0.5", lw=0.8)
    ax.locator_params(axis="x", nbins=5)
    title = f"On average, against {_short(study.arms[study.control])!r}"
    plots.label(ax, title, f"{_unit(study)}, 95% interval")


def _mark(c: Comparison) -> str:
    """What an arm's interval does not show."""
    if not c.judged:
        return "\n(unsupported)"
    mark = "\n(on the treated)" if c.among == "treated" else ""
    if c.averages[c.among].p < 0.05 and not c.works:
        mark += "\n(may be chance)"
    return mark


def _overlap(ax: Any, study: Study, checks: Checks) -> None:
    """The quartiles and the middle 90% of each arm's propensity, in that arm and outside it."""
    arms = list(range(len(study.arms)))
    if len(arms) == 2:  # the control's bars would only mirror the other's
        arms.remove(study.control)
    for row, arm in enumerate(arms):
        chances = checks.found.propensities[:, arm]
        sides = [
            ("got it", study.t == arm, -0.12, "black"),
            ("did not", study.t != arm, 0.12, "0.6"),
        ]
        for name, rows, shift, colour in sides:
            least, low, middle, high, most = np.percentile(chances[rows], [5, 25, 50, 75, 95])
            ax.hlines(row + shift, least, most, color=colour, lw=1)
            ax.hlines(row + shift, low, high, color=colour, lw=5)
            ax.plot(middle, row + shift, "o", color=colour, label=name)
    ax.set_xlim(-0.02, 1.02)
    plots.name_rows(ax, [_short(study.arms[arm]) for arm in arms])
    verdict = "poor" if any("all" in c.unsupported for c in checks.comparisons) else "enough"
    plots.label(ax, f"Overlap: {verdict}", "chance of the arm: median, middle 50% and 90%")


def _ranking(ax: Any, study: Study, c: Comparison) -> None:
    """Effects in unseen rows, grouped by the effect predicted for them. Noise looks flat."""
    look = _LOOKS["doubly robust"]
    for fifth, (predicted, e) in c.fifths.items():
        ax.plot([fifth, fifth], [e.low, e.high], color=look["color"])
        if is_point(e):
            ax.plot(fifth, e.value, ls="", label="unsupported", **_LOOKS["unsupported"])
        else:
            ax.plot(fifth, e.value, ls="", label="observed, 95% interval", **look)
        ax.plot(fifth + 0.15, predicted, ls="", label="predicted", mfc="none", **_LOOKS["model"])
    ax.axhline(0, color="0.5", lw=0.8)
    ax.axhline(c.averages[c.among].value, color="0.5", ls=":", label="average")
    ax.set_xticks(range(5), ["lowest", "2", "3", "4", "highest"])
    ax.set_xlim(-0.5, 4.6)
    arm = repr(_short(study.arms[c.arm]))
    title = f"{arm}: ranking borne out" if c.varies else f"{arm}: ranking not borne out"
    if not c.varies and len(study.arms) > 2:
        title = f"No arm's ranking is borne out.\nThe nearest is {arm}"
    rows = "unseen treated rows" if c.among == "treated" else "unseen rows"
    plots.label(ax, title, f"fifths of {rows}, by predicted effect", _unit(study))


def _groups(ax: Any, study: Study, checks: Checks, column: str) -> None:
    """Each arm's effect in each group of a --by column."""
    groups = [c.groups[column] for c in checks.comparisons]
    labels = list(dict.fromkeys(label for found in groups for label in found.effects))
    for i, (c, found) in enumerate(zip(checks.comparisons, groups, strict=True)):
        name = repr(_short(study.arms[c.arm])) + (", treated" if c.among == "treated" else "")
        shift = 0.6 * ((i + 0.5) / len(groups) - 0.5)
        for label, e in found.effects.items():
            height = labels.index(label) + shift
            if is_point(e):
                _bar(ax, height, e, "unsupported", _LOOKS["unsupported"])
            else:
                _bar(ax, height, e, name, plots.look(i))
    ax.axvline(0, color="0.5", lw=0.8)
    ax.locator_params(axis="x", nbins=5)
    plots.name_rows(ax, [_short(label) for label in labels])
    verdict = "effects differ" if any(found.differ for found in groups) else "no clear difference"
    if all(len(found.ranked) < 2 for found in groups):
        verdict = "too little overlap to compare"
    plots.label(ax, f"By {_short(column)}: {verdict}", f"{_unit(study)}, 95% interval")
