"""The picture: the ranking of the arms, the averages, overlap, the fifths, and the groups."""

from collections.abc import Callable, Iterator
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure

from metaite_lab import plots
from metaite_lab.estimate.findings import Findings, Kind
from metaite_lab.estimate.report import whom

_UNSUPPORTED = {"color": "0.6", "marker": "x"}
_GREY = 6  # among the looks


def draw(findings: Findings) -> tuple[Figure, dict[str, str]]:
    """The figure, and the numbers that stand in it for labels which the font cannot show."""
    numbered: dict[str, str] = {}
    letters = font_manager.get_font(
        font_manager.findfont(font_manager.FontProperties())
    ).get_charmap()

    def name(label: str) -> str:
        if any(ord(letter) not in letters for letter in label):
            return numbered.setdefault(label, f"[{len(numbered) + 1}]")
        return label if len(label) <= 24 else f"{label[:15]}…{label[-8:]}"

    panels = [*_panels(findings, name)]
    rows = max(len(names) for _, _, names, _ in panels)
    size = (5.5, min(max(3.8, 1.5 + 0.3 * rows), 16))
    figure, axes = plots.panels(len(panels), 2 if len(panels) == 4 else 3, size)
    for ax, (title, axis, names, series) in zip(axes, panels, strict=True):
        _bars(ax, series)
        if not axis.startswith("mean"):  # nobody asks whether a mean is 0
            ax.axvline(0, color="0.5", lw=0.8)
        plots.label(plots.name_rows(ax, names), title, axis)
    return figure, numbered


def _panels(findings: Findings, name: Callable[[str], str]) -> Iterator[Any]:
    """For each panel: its title, its axis label, the names of its rows, and its series.

    A series has a label for the legend, a look, and one finding for each row.
    """

    def series(figure: Kind, look: int) -> Any:
        return figure.value, look, [findings.first(figure, arm) for arm in arms]

    outcome, control = name(findings.sample.outcome), findings.sample.control
    effect = f"effect on {outcome}, 95% interval"
    arms = findings.shown
    if findings.ranked:
        title = f"{len(arms)} of {len(findings.ranking)} arms, from the best down"
        means = [series(Kind.SHRUNKEN, 0), series(Kind.ADJUSTED, _GREY)]
        yield title, f"mean {outcome}, 95% interval", [*map(name, arms)], means

    arms = [arm for arm in arms if arm != control]
    among = {arm: findings.average(arm).among for arm in arms}
    names = [name(arm) + f"\n({whom(among[arm])})" * (among[arm] != "all") for arm in arms]
    averages = [series(findings.quoted, 0), series(Kind.NAIVE, _GREY)]
    yield f"On average, against {name(control)!r}", effect, names, averages

    if findings.all(Kind.PROPENSITY):
        arms = findings.shown if len(arms) > 1 else arms
        got, others = zip(*(findings.all(Kind.PROPENSITY, arm) for arm in arms), strict=True)
        title = f"Overlap: {'poor' if any(map(findings.lacking, arms)) else 'enough'}"
        scores = [("got the arm", 0, got), ("did not", _GREY, others)]
        yield title, "propensity score: median and middle 90%", [*map(name, arms)], scores

    for arm in findings.treatments:
        if observed := findings.all(Kind.FIFTH, arm):
            predicted = findings.all(Kind.PREDICTED_FIFTH, arm)
            both = [("observed in unseen rows", 0, observed), ("predicted", 1, predicted)]
            title = f"{name(arm)!r}: the ranking of rows is borne out"
            yield title, effect, [f"fifth {f.group}" for f in observed], both

    for column in findings.sample.groups if findings.found else []:
        groups = [
            (repr(name(arm)), look, findings.groups(arm, column))
            for look, arm in enumerate(findings.treatments)
        ]
        tests = [f for f in findings.all(Kind.GROUP_DIFFERENCE) if f.among == column]
        verdict = "effects differ" if any(map(findings.differs, tests)) else "no clear difference"
        yield f"By {name(column)}: {verdict}", effect, [name(f.group) for f in groups[0][2]], groups


def _bars(ax: Any, series: list[Any]) -> None:
    """A dot for each finding, on a line that spans its interval."""
    legend = {}
    for i, (label, look, found) in enumerate(series):
        shift = 0.5 * ((i + 0.5) / len(series) - 0.5)
        for row, f in enumerate(found):
            lacking = not f.judged and f.figure not in (Kind.PREDICTED_FIFTH, Kind.NAIVE)
            style = _UNSUPPORTED if lacking else plots.look(look)
            ax.plot([f.low, f.high], [row + shift] * 2, color=style["color"])
            (dot,) = ax.plot(f.value, row + shift, ls="", **style)
            legend["unsupported" if lacking else label] = dot
    ax.locator_params(axis="x", nbins=5)
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
    for text in ax.legend(legend.values(), legend, ncols=2, frameon=False, **below).get_texts():
        text.set_parse_math(False)
