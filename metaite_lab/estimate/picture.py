"""The picture: the averages, overlap, the ranking where it is borne out, and the groups."""

from functools import partial
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure

from doubly_robust import POOR_OVERLAP
from metaite_lab import plots
from metaite_lab.estimate.findings import Findings
from metaite_lab.estimate.report import whom

_UNSUPPORTED = {"color": "0.6", "marker": "x"}
_GREY = 6  # among the looks


class Picture:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.numbered: dict[str, str] = {}  # stand-ins for labels that the font cannot show
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        self.letters = set(map(chr, font.get_charmap()))

    def draw(self) -> Figure:
        findings = self.findings
        drawings: list[Any] = [self._averages]
        if findings.all("chance"):
            drawings.append(self._overlap)
        for arm in dict.fromkeys(f.arm for f in findings.all("fifth")):
            drawings.append(partial(self._fifths, arm=arm))
        rows = len(findings.arms)
        for f in findings.all("group difference", findings.treatments[0]):
            drawings.append(partial(self._groups, column=f.among))
            rows = max(rows, len(findings.groups(f.arm, f.among)))
        size = (5.5, min(max(3.8, 1.5 + 0.3 * rows), 16))
        figure, axes = plots.panels(len(drawings), 2 if len(drawings) == 4 else 3, size)
        for draw, ax in zip(drawings, axes, strict=True):
            draw(ax)
        return figure

    def _name(self, label: str) -> str:
        if not self.letters.issuperset(label):
            return self.numbered.setdefault(label, f"[{len(self.numbered) + 1}]")
        return label if len(label) <= 24 else f"{label[:15]}…{label[-8:]}"

    def _averages(self, ax: Any) -> None:
        findings = self.findings
        names = []
        for arm in findings.treatments:
            f = findings.first("doubly robust", arm)
            mark = "" if f.among in ("all", "") else f"\n({whom(f.among)})"
            names.append(
                self._name(arm) + mark + "\n(may be chance)" * (findings.level <= f.p < 0.05)
            )
        lead = "doubly robust" if findings.all("doubly robust") else "model"
        series = [
            (figure, look, [findings.first(figure, arm) for arm in findings.treatments])
            for figure, look in [(lead, 0), ("naive", _GREY)]
        ]
        self._bars(ax, f"On average, against {self._name(findings.control)!r}", names, series)

    def _overlap(self, ax: Any) -> None:
        arms = self.findings.arms if len(self.findings.arms) > 2 else self.findings.treatments
        got, others = zip(*(self.findings.all("chance", arm) for arm in arms), strict=True)
        poor = max(map(self.findings.lacking, self.findings.treatments)) > POOR_OVERLAP
        series = [("got it", 0, got), ("did not", _GREY, others)]
        axis = "chance of the arm: median and middle 90%"
        self._bars(
            ax, f"Overlap: {'poor' if poor else 'enough'}", [*map(self._name, arms)], series, axis
        )
        ax.set_xlim(-0.02, 1.02)

    def _fifths(self, ax: Any, arm: str) -> None:
        observed = self.findings.all("fifth", arm)
        predicted = self.findings.all("predicted fifth", arm)
        names = [
            {"1": "lowest fifth", "5": "highest fifth"}.get(f.among, f.among) for f in observed
        ]
        series = [("observed in unseen rows", 0, observed), ("predicted", 1, predicted)]
        self._bars(ax, f"{self._name(arm)!r}: the ranking is borne out", names, series)

    def _groups(self, ax: Any, column: str) -> None:
        findings = self.findings
        series = [
            (repr(self._name(arm)), look, findings.groups(arm, column))
            for look, arm in enumerate(findings.treatments)
        ]
        groups = findings.groups(findings.treatments[0], column)
        names = [self._name(f.among.removeprefix(f"{column}=")) for f in groups]
        tests = [f for f in findings.all("group difference") if f.among == column]
        verdict = "effects differ" if any(map(findings.differs, tests)) else "no clear difference"
        self._bars(ax, f"By {self._name(column)}: {verdict}", names, series)

    def _bars(
        self, ax: Any, title: str, names: list[str], series: list[Any], axis: str = ""
    ) -> None:
        """Each series has a label, a look, and a finding for each of the named rows."""
        legend = {}
        for i, (label, look, found) in enumerate(series):
            shift = 0.5 * ((i + 0.5) / len(series) - 0.5)
            for row, f in enumerate(found):
                lacking = not f.judged and f.figure != "predicted fifth"
                style = _UNSUPPORTED if lacking and f.figure != "naive" else plots.look(look)
                ax.plot([f.low, f.high], [row + shift] * 2, color=style["color"])
                (dot,) = ax.plot(f.value, row + shift, ls="", **style)
                legend["unsupported" if style is _UNSUPPORTED else label] = dot
        ax.axvline(0, color="0.5", lw=0.8)
        ax.locator_params(axis="x", nbins=5)
        effect = f"effect on {self._name(self.findings.outcome)}, 95% interval"
        plots.label(plots.name_rows(ax, names), title, axis or effect)
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
        for text in ax.legend(legend.values(), legend, ncols=2, frameon=False, **below).get_texts():
            text.set_parse_math(False)
