"""The table of findings. A figure that overlap does not support has no interval and no p."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from doubly_robust import FEW_ROWS, POOR_OVERLAP, CrossFit, Estimate, OverlapWarning, TooFewRows
from estimator import Array, arm_position
from metaite_lab.estimate.groups import equality_p, exploratory_splits, fifths
from metaite_lab.reader.sample import Sample

_COMPLETE = {"all": "complete", "treated": "complete treated", "supported": "complete supported"}


class Finding(NamedTuple):
    """One line of summary.csv."""

    figure: str
    arm: str
    among: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan

    @property
    def judged(self) -> bool:
        return not math.isnan(self.low)


class Findings(NamedTuple):
    """The table, and what was asked. Of an arm's averages, the one to quote comes first."""

    table: list[Finding]
    outcome: str
    arms: list[str]
    control: str
    adjusted: bool  # whether there are covariates
    maximize: bool
    randomized: bool
    complete_only: bool  # whether rows with a blank covariate were set aside

    @property
    def treatments(self) -> list[str]:
        return [arm for arm in self.arms if arm != self.control]

    @property
    def level(self) -> float:
        """The p that a claim must beat. Each arm is one more try at a fluke (Bonferroni's rule)."""
        return 0.05 / len(self.treatments)

    def all(self, figure: str, arm: str | None = None) -> list[Finding]:
        return [f for f in self.table if f.figure == figure and arm in (None, f.arm)]

    def first(self, figure: str, arm: str | None = None) -> Finding:
        """One without numbers, if there is none."""
        return next(iter(self.all(figure, arm)), Finding(figure, arm or "", ""))

    def lacking(self, arm: str) -> float:
        """The share of all rows that lack overlap for this comparison."""
        return next(f.value for f in self.all("unsupported", arm) if f.among in ("all", "complete"))

    def groups(self, arm: str, column: str = "") -> list[Finding]:
        start = column and f"{column}="
        averages = self.all("doubly robust", arm)
        return [f for f in averages if "=" in f.among and f.among.startswith(start)]

    def differs(self, difference: Finding) -> bool:
        """Each column of --by is one more try too."""
        return difference.p < self.level / len(self.all("group difference", difference.arm))


def find(
    model: dict[str, Array], found: CrossFit | None, sample: Sample, asked: Findings
) -> Findings:
    """What was asked, with its table filled in. `model` has each arm's predicted outcomes."""
    table: list[Finding] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the table says what they would
        for arm in asked.treatments:
            table += _compare(found, sample, asked, arm, model[arm] - model[sample.control])
        if found:
            table += [*_each_arm(found, asked), *_choice(found, asked.maximize)]
    names = _COMPLETE if asked.complete_only else {}
    return asked._replace(table=[f._replace(among=names.get(f.among, f.among)) for f in table])


def unadjusted(found: CrossFit) -> CrossFit:
    """With the arms' means for a model and their shares for chances, the average is naive."""
    sizes = np.bincount(found.arm)
    means = np.tile(np.bincount(found.arm, found.y) / sizes, (len(found.y), 1))
    shares = np.tile(sizes / sizes.sum(), (len(found.y), 1))
    return replace(found, predictions=means, propensities=shares)


def _line(figure: str, arm: str, among: str, e: Estimate, unsupported: float = 0.0) -> Finding:
    interval = () if unsupported > POOR_OVERLAP else (e.low, e.high, e.p)
    return Finding(figure, arm, among, e.value, *interval)


def _compare(
    found: CrossFit | None, sample: Sample, asked: Findings, arm: str, effect: Array
) -> Iterator[Finding]:
    """One arm against the control, over the first kind of rows that can bear it."""
    if found is None:
        naive = sample.y[sample.t == arm].mean() - sample.y[sample.t == sample.control].mean()
        yield Finding("naive", arm, "all", naive)
        yield Finding("model", arm, "all", effect.mean())
        yield Finding("rows", arm, "all", len(effect))
        return
    pair: dict[str, Any] = {"T0": sample.control, "T1": arm}
    lack = {rows: found.unsupported(**pair, among=rows) for rows in ("all", "treated")}
    with suppress(TooFewRows):
        if found.effective_size(**pair, among="supported") >= FEW_ROWS:
            lack["supported"] = found.unsupported(**pair, among="supported")
    among = next((rows for rows in lack if lack[rows] <= POOR_OVERLAP), "all")
    for rows in dict.fromkeys([among, "all", "treated"]):
        target = found.target(**pair, among=rows)
        yield _line("doubly robust", arm, rows, found.average(**pair, among=rows), lack[rows])
        yield Finding("model", arm, rows, effect[target].mean())
        yield Finding("rows", arm, rows, target.sum())
        yield Finding("unsupported", arm, rows, lack[rows])
    yield _line("naive", arm, "all", unadjusted(found).average(**pair))
    if (size := found.effective_size(**pair, among=among)) < FEW_ROWS:
        yield Finding("effective rows", arm, among, size)
    if np.isin(sample.y, [0, 1]).all():
        with suppress(ValueError):  # an arm in which the outcome never happened has no ratio
            yield _line("ratio", arm, "all", found.ratio(**pair), lack["all"])
    if asked.randomized or lack["all"] > POOR_OVERLAP:
        sizes = [len(set(found.cluster[sample.t == a])) for a in pair.values()]
        least = 5 * math.sqrt(1 / sizes[0] + 1 / sizes[1]) if asked.randomized else 0.25
        gaps = sorted(found.balance(**pair).items(), key=lambda item: -abs(item[1][0]))[:3]
        yield from (Finding("imbalance", arm, c, gap) for c, (gap, _) in gaps if abs(gap) > least)
    if found.cluster.max() + 1 < len(found.y):
        alone = replace(found, cluster=np.arange(len(found.y)))
        both = [fit.average(**pair, among=among) for fit in (found, alone)]
        clustered, independent = (e.high - e.low for e in both)
        yield Finding("widening", arm, among, clustered / independent if independent else 1.0)

    slope = _line("heterogeneity", arm, "all", found.heterogeneity(**pair), lack[among])
    yield slope
    yield from _asked_groups(found, sample, pair, among)
    if slope.p < asked.level:
        yield from _for_whom(found, sample, pair, among, asked.maximize)

    if sample.columns and not asked.randomized and lack[among] <= POOR_OVERLAP:
        robust = replace(found, columns=sample.sources).robustness(**pair, among=among)
        yield Finding("robustness value", arm, among, robust.value)
        yield Finding("robustness of interval", arm, among, robust.for_interval)
        yield Finding("strongest column", arm, robust.covariate, robust.strength)


def _asked_groups(
    found: CrossFit, sample: Sample, pair: dict[str, Any], among: str
) -> Iterator[Finding]:
    """The effect in each group of --by, and the test of whether a column's groups differ."""
    for column, labels in sample.groups.items():
        groups = _by_group(found, labels, pair, among)
        yield from (f._replace(among=f"{column}={f.among}") for f in groups)
        judged = [f for f in groups if f.judged]
        spread = np.ptp([f.value for f in judged]) if len(judged) > 1 else math.nan
        yield Finding("group difference", pair["T1"], column, spread, p=equality_p(judged))


def _by_group(found: CrossFit, labels: Array, pair: dict[str, Any], among: str) -> list[Finding]:
    """A group with too few rows of either arm has no numbers."""
    lines = {g: Finding("doubly robust", pair["T1"], str(g)) for g in np.unique(labels).tolist()}
    for g, average in found.by_group(labels, **pair, among=among).items():
        lack = found.subset(labels == g).unsupported(**pair, among=among)
        lines[g] = _line("doubly robust", pair["T1"], str(g), average, lack)
    return list(lines.values())


def _for_whom(
    found: CrossFit, sample: Sample, pair: dict[str, Any], among: str, maximize: bool
) -> Iterator[Finding]:
    """The effect in each fifth by predicted effect and, without --by, in exploratory groups."""
    control, treated = (found.predictions[:, arm_position(found.arms, a)] for a in pair.values())
    effect = treated - control
    target = found.target(**pair, among=among)
    fifth = fifths(effect, found.fold, target) + 1
    for f in _by_group(found, fifth, pair, among):
        if not math.isnan(f.value):
            predicted = effect[target & (fifth == int(f.among))].mean()
            yield f._replace(figure="fifth")
            yield Finding("predicted fifth", f.arm, f.among, predicted)
            if int(f.among) == (5 if maximize else 1):
                yield f._replace(figure="top fifth", among=among)
    splits = {} if sample.groups else exploratory_splits(sample, effect, target)
    for column, halves in splits.items():
        for f in _by_group(found, halves, pair, among):
            yield f._replace(among=f"{column}={f.among}")


def _each_arm(found: CrossFit, asked: Findings) -> Iterator[Finding]:
    """Its mean outcome, and the median and the middle 90% of its chance."""
    for arm in asked.arms:
        j = arm_position(found.arms, arm)
        mean = _line("mean", arm, "all", found.mean(arm), 1 - found.supported[:, j].mean())
        yield mean._replace(p=math.nan)  # nobody asks whether a mean is 0
        for among, rows in [("treated", found.arm == j), ("others", found.arm != j)]:
            if asked.adjusted and not asked.randomized:
                chances = np.percentile(found.propensities[rows, j], [50, 5, 95])
                yield Finding("chance", arm, among, *chances)


def _choice(found: CrossFit, maximize: bool) -> Iterator[Finding]:
    """The gain from choosing row by row, and how far each rival is from the best single arm."""
    worth = found.scores.mean(0) * (1 if maximize else -1)
    best, *others = found.arms[sorted(found.rivals, key=lambda j: -worth[j])].tolist()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        gain = found.policy_gain(maximize=maximize)
    poor = any(warning.category is OverlapWarning for warning in caught)
    yield _line("policy gain", best, "all", gain, unsupported=poor)
    for arm in [] if poor else others:
        yield _line("against the best", arm, "all", found.average(T0=best, T1=arm))
