"""The rows of effects.csv and summary.csv."""

import math
from collections.abc import Iterator

import numpy as np

from doubly_robust import Estimate
from metaite_lab._files import as_text
from metaite_lab.commands._checks import AMONG, Checks
from metaite_lab.commands._effects import Effects, point
from metaite_lab.reader import Study

_Line = tuple[str, int, str, Estimate]  # figure, arm, among, and its numbers


def _cell(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.10g}"


def effect_rows(d: Study, effects: Effects) -> Iterator[list[str]]:
    outcomes = effects.outcomes
    columns = {f"outcome[{label}]": outcomes[:, arm] for arm, label in enumerate(d.arms)}
    for arm in effects.averages:
        columns[f"effect[{d.arms[arm]}]"] = outcomes[:, arm] - outcomes[:, d.control]
    for end, name in enumerate(["low", "high"]):
        columns |= {f"{name}[{d.arms[arm]}]": ends[end] for arm, ends in effects.intervals.items()}
    yield [*map(as_text, d.rows.header), *columns, "recommended", "clear", "supported"]
    table = np.column_stack([*columns.values()])
    marks = np.where(np.column_stack([effects.clear, effects.supported]), "yes", "no").tolist()
    for row, cells in enumerate(d.rows.cells()):
        recommended = as_text(d.arms[effects.recommended[row]])
        yield [*map(as_text, cells), *map(_cell, table[row].tolist()), recommended, *marks[row]]


def summary_rows(d: Study, effects: Effects, checks: Checks | None) -> Iterator[list[str]]:
    yield ["figure", "arm", "among", "value", "low", "high", "p"]
    for figure, arm, among, e in _checked(d, effects, checks) if checks else _unchecked(d, effects):
        numbers = map(_cell, [e.value, e.low, e.high, e.p])
        yield [figure, as_text(d.arms[arm]), as_text(among), *numbers]


def _unchecked(d: Study, effects: Effects) -> Iterator[_Line]:
    for arm, averages in effects.averages.items():
        yield "naive", arm, "all", point(d.y[d.t == arm].mean() - d.y[d.t == d.control].mean())
        for among, average in averages.items():
            yield "model", arm, among, average


def _checked(d: Study, effects: Effects, checks: Checks) -> Iterator[_Line]:
    """A figure that overlap does not support loses its interval and its p."""

    def marked(e: Estimate, unsupported: bool) -> Estimate:
        return point(e.value) if unsupported else e

    for c in checks.comparisons:
        for among in sorted(AMONG, key=lambda among: among != c.among):
            poor = among in c.unsupported
            yield "doubly robust", c.arm, among, marked(c.averages[among], poor)
            yield "model", c.arm, among, marked(effects.averages[c.arm][among], poor)
        yield "naive", c.arm, "all", c.naive
        yield "heterogeneity", c.arm, "all", c.heterogeneity
        for column, estimates in c.groups.items() if d.groups or c.varies else []:
            for label, e in estimates.items():
                among = f"{column}={label}"
                yield "doubly robust", c.arm, among, marked(e, c.among in c.unsupported)
        yield "robustness value", c.arm, c.among, point(c.robustness.value)
    yield "policy gain", checks.contenders[0], "all", marked(checks.gain, checks.poor_overlap)
