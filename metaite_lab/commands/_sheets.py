"""The rows of effects.csv and summary.csv."""

import math
from collections.abc import Iterator

import numpy as np

from doubly_robust import Estimate
from metaite_lab.commands._checks import AMONG, Checks, Comparison, arm_means, point
from metaite_lab.commands._effects import Effects
from metaite_lab.files import as_text
from metaite_lab.reader import Study

_Line = tuple[str, int, str, Estimate]  # figure, arm, among, and its numbers


def _cell(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.10g}"


def effect_rows(study: Study, effects: Effects) -> Iterator[list[str]]:
    outcomes = effects.outcomes
    columns = {f"outcome[{label}]": outcomes[:, arm] for arm, label in enumerate(study.arms)}
    for arm in effects.averages:
        columns[f"effect[{study.arms[arm]}]"] = outcomes[:, arm] - outcomes[:, study.control]
    for end, name in enumerate(["low", "high"]):
        for arm, ends in effects.intervals.items():
            columns[f"{name}[{study.arms[arm]}]"] = ends[end]
    yield [*map(as_text, study.rows.table.header), *columns, "recommended", "clear", "supported"]
    table = np.column_stack([*columns.values()])
    marks = np.where(np.column_stack([effects.clear, effects.supported]), "yes", "no").tolist()
    for row, cells in enumerate(study.rows.table.rows):
        recommended = as_text(study.arms[effects.recommended[row]])
        yield [*map(as_text, cells), *map(_cell, table[row].tolist()), recommended, *marks[row]]


def summary_rows(study: Study, effects: Effects, checks: Checks | None) -> Iterator[list[str]]:
    yield ["figure", "arm", "among", "value", "low", "high", "p"]
    lines = _checked(study, effects, checks) if checks else _unchecked(study, effects)
    for figure, arm, among, e in lines:
        numbers = map(_cell, [e.value, e.low, e.high, e.p])
        yield [figure, as_text(study.arms[arm]), as_text(among), *numbers]


def _unchecked(study: Study, effects: Effects) -> Iterator[_Line]:
    means = arm_means(study)
    for arm, averages in effects.averages.items():
        yield "naive", arm, "all", point(means[arm] - means[study.control])
        for among, average in averages.items():
            yield "model", arm, among, average


def _checked(study: Study, effects: Effects, checks: Checks) -> Iterator[_Line]:
    for c in checks.comparisons:
        for among in sorted(AMONG, key=lambda among: among != c.among):
            yield "doubly robust", c.arm, among, c.averages[among]
            yield "model", c.arm, among, effects.averages[c.arm][among]
        yield "naive", c.arm, "all", c.naive
        if c.ratio:
            yield "ratio", c.arm, "all", c.ratio
        yield "heterogeneity", c.arm, "all", c.heterogeneity
        if c.top_fifth:
            yield "top fifth", c.arm, c.among, c.top_fifth
        yield from _groups(c, tested=bool(study.groups))
        yield "robustness value", c.arm, c.among, point(c.robustness.value)
    yield "policy gain", checks.choice.contenders[0], "all", checks.choice.gain
    for arm, mean in enumerate(checks.means):
        yield "mean", arm, "all", mean._replace(p=math.nan)  # nobody asks whether a mean is 0


def _groups(c: Comparison, tested: bool) -> Iterator[_Line]:
    """Exploratory groups were picked for their difference, so no test of it would be fair."""
    for column, groups in c.groups.items():
        for label, effect in groups.effects.items():
            yield "doubly robust", c.arm, f"{column}={label}", effect
        if tested and len(groups.ranked) > 1:
            lowest, *_, highest = (groups.effects[label].value for label in groups.ranked)
            yield "group difference", c.arm, column, point(highest - lowest)._replace(p=groups.p)
