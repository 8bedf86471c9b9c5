"""The table of findings. A figure that lacks overlap has no interval and no p-value."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from doubly_robust import FEW_ROWS, POOR_OVERLAP, CrossFit, OverlapWarning, TooFewRows
from estimator import Array, arm_pair
from intervals import Estimate
from metaite_lab.estimate.groups import equality_p, exploratory_splits, fifths
from metaite_lab.reader.sample import Sample
from metaite_lab.regression import Trial, holm, means_by
from propensity import one_hot

MANY_ARMS = 20  # more than these are not cross-fitted, and are shown only in part
_COMPLETE = {"all": "complete", "treated": "complete treated", "supported": "complete supported"}

Question = dict[str, Any]  # the arguments T0, T1 and among, as the methods of a CrossFit take them


class Kind(Enum):
    """What a finding measures, by its name in summary.csv. docs/your-own-file.md explains each."""

    # Question 1, by regression
    ANY_DIFFERENCE = "any difference"
    REGRESSION = "regression"
    ADJUSTED = "adjusted mean"
    SHRUNKEN = "shrunken mean"
    BEST = "probability best"
    # Question 1, by cross-fitting
    AIPW = "doubly robust"
    MODEL = "model"
    NAIVE = "naive"
    MEAN = "mean"
    RATIO = "ratio"
    # What those answers rest on
    ROWS = "rows"
    EFFECTIVE_ROWS = "effective rows"
    UNSUPPORTED = "unsupported"
    PROPENSITY = "chance"
    IMBALANCE = "imbalance"
    WIDENING = "widening"
    BLANKS = "blanks set aside"
    # Question 2
    HETEROGENEITY = "heterogeneity"
    FIFTH = "fifth"
    PREDICTED_FIFTH = "predicted fifth"
    TOP_FIFTH = "top fifth"
    GROUP_DIFFERENCE = "group difference"
    # Question 3
    POLICY_GAIN = "policy gain"
    AGAINST_BEST = "against the best"
    # Question 4
    ROBUSTNESS = "robustness value"
    ROBUSTNESS_OF_INTERVAL = "robustness of interval"
    STRONGEST = "strongest column"


class Finding(NamedTuple):
    """One line of summary.csv. `among` names a set of rows, or a column."""

    figure: Kind
    arm: str
    among: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    group: str = ""  # if the figure is about the rows that have this label in the column `among`

    @property
    def judged(self) -> bool:
        return not math.isnan(self.low)

    @property
    def where(self) -> str:
        return "=".join(filter(None, [self.among, self.group]))


@dataclass
class Findings:
    """What was asked, and the table of answers. Of an arm's averages, the one to quote is first."""

    sample: Sample
    model: Any  # fitted to all rows
    fitted: Array  # (n, k) its predictions for them
    found: CrossFit | None  # None if the study could not be cross-fitted
    trial: Trial | None  # None unless question 1 is answered by regression
    maximize: bool
    aside: dict[str, Array]  # the columns whose blank rows were set aside, and those rows
    before: CrossFit | None  # the cross-fit from before that

    def __post_init__(self) -> None:
        arms, control = self.sample.arms, self.sample.control
        self.treatments = [arm for arm in arms if arm != control]
        # A claim about variation must beat this p, because each arm is one more test (Bonferroni).
        self.level = 0.05 / len(self.treatments)
        self.quoted = Kind.REGRESSION if self.trial else Kind.AIPW if self.found else Kind.MODEL
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the table says what they would
            self.table = [*_by_regression(self.trial, self)] if self.trial else []
            for arm in self.treatments:
                self.table += _compare(self.found, self, arm)
            if self.found:
                self.table += _each_arm(self.found, self.sample)
                self.table += _choice(self.found, self.maximize)
            if self.aside:
                self.table = [f._replace(among=_COMPLETE.get(f.among, f.among)) for f in self.table]
                for column, blank in self.aside.items():
                    self.table.append(Finding(Kind.BLANKS, "", column, blank.sum()))
            if self.aside and self.before:
                for arm in self.treatments:
                    self.table.append(
                        _average(self.before, Question(T0=control, T1=arm, among="all"))
                    )
        self.ranked = bool(self.trial) and len(arms) > 2
        self.widening = max([1, *(f.value for f in self.all(Kind.WIDENING))])

        averages = [*map(self.average, self.treatments)]
        p = np.nan_to_num([f.p for f in averages], nan=1)
        self.holm = dict(zip(self.treatments, p if self.trial else holm(p), strict=True))
        # The arms from the best down, by their shrunken means if they have them. Of a long list we
        # show the ten best, the ten worst, and the control.
        score = {control: 0} | {f.arm: f.value for f in self.all(Kind.SHRUNKEN) or averages}
        self.ranking = sorted(arms, key=score.__getitem__, reverse=self.maximize)
        self.shown = [a for a in self.ranking if a == control or a not in self.ranking[10:-10]]

    def all(self, figure: Kind, arm: str | None = None) -> list[Finding]:
        return [f for f in self.table if f.figure is figure and arm in (None, f.arm)]

    def first(self, figure: Kind, arm: str | None = None) -> Finding:
        """If there is no such finding, this one has no numbers and an empty `among`."""
        return [*self.all(figure, arm), Finding(figure, "", "")][0]

    def average(self, arm: str) -> Finding:
        """The average effect to quote."""
        return self.first(self.quoted, arm)

    def mean(self, arm: str) -> Finding:
        """The mean outcome that goes with that average."""
        return self.first(Kind.ADJUSTED if self.trial else Kind.MEAN, arm)

    def lacking(self, arm: str) -> bool:
        """Whether overlap is too poor for an average over all rows."""
        return any(f.value > POOR_OVERLAP for f in self.all(Kind.UNSUPPORTED, arm))

    def groups(self, arm: str, column: str = "") -> list[Finding]:
        return [f for f in self.all(Kind.AIPW, arm) if f.group and column in ("", f.among)]

    def differs(self, difference: Finding) -> bool:
        """Each column of --by is one more test too."""
        return difference.p < self.level / len(self.all(Kind.GROUP_DIFFERENCE, difference.arm))


def unadjusted(found: CrossFit) -> CrossFit:
    """With the arms' means as predictions and their shares as propensities, AIPW is naive."""
    ones = np.ones(found.predictions.shape)
    shares = ones * one_hot(found.arm).mean(0)
    return replace(found, predictions=ones * means_by(found.y, found.arm), propensities=shares)


def _line(figure: Kind, arm: str, among: str, e: Estimate, unsupported: float = 0.0) -> Finding:
    interval = () if unsupported > POOR_OVERLAP else (e.low, e.high, e.p)
    return Finding(figure, arm, among, e.value, *interval)


def _average(found: CrossFit, question: Question) -> Finding:
    lack = found.unsupported(**question)
    return _line(Kind.AIPW, question["T1"], question["among"], found.average(**question), lack)


def _by_regression(trial: Trial, asked: Findings) -> Iterator[Finding]:
    """The overall test, each arm against the control, and then the arms from the best down."""
    overall = trial.any_difference()
    yield Finding(Kind.ANY_DIFFERENCE, "", "all", overall.f, p=overall.p)
    most = 1 if set(asked.sample.y) <= {0, 1} else math.inf  # a risk lies between 0 and 1
    least = 0 if most == 1 else -most
    differences = [trial.difference(T0=asked.sample.control, T1=arm) for arm in asked.treatments]
    adjusted = holm([e.p for e in differences])
    for arm, e, p in zip(asked.treatments, differences, adjusted, strict=True):
        yield _line(Kind.REGRESSION, arm, "all", e.within(-most, most)._replace(p=p))
    ranking = trial.shrunken(maximize=asked.maximize, seed=asked.model.seed)
    for arm, (*shrunken, best) in ranking.items():
        mean = trial.mean(arm).within(least, most)
        yield Finding(Kind.ADJUSTED, arm, "all", mean.value, mean.low, mean.high)
        yield Finding(Kind.SHRUNKEN, arm, "all", *np.clip(shrunken, least, most))
        yield Finding(Kind.BEST, arm, "all", best)


def _compare(found: CrossFit | None, asked: Findings, arm: str) -> Iterator[Finding]:
    """One arm against the control, over the first set of rows that has enough overlap."""
    sample = asked.sample
    pair = Question(T0=sample.control, T1=arm)
    control, treated = arm_pair(asked.model.arms_, **pair)
    effect = asked.fitted[:, treated] - asked.fitted[:, control]
    if found is None:
        naive = sample.y[sample.t == arm].mean() - sample.y[sample.t == sample.control].mean()
        yield Finding(Kind.NAIVE, arm, "all", naive)
        yield Finding(Kind.MODEL, arm, "all", effect.mean())
        yield Finding(Kind.ROWS, arm, "all", len(effect))
        return
    lack = {rows: found.unsupported(**pair, among=rows) for rows in ("all", "treated")}
    with suppress(TooFewRows):
        if found.effective_size(**pair, among="supported") >= FEW_ROWS:
            lack["supported"] = found.unsupported(**pair, among="supported")
    among = next((rows for rows in lack if lack[rows] <= POOR_OVERLAP), "all")
    for rows in dict.fromkeys([among, "all", "treated"]):
        target = found.target(**pair, among=rows)
        yield _average(found, Question(pair, among=rows))
        yield Finding(Kind.MODEL, arm, rows, effect[target].mean())
        yield Finding(Kind.ROWS, arm, rows, target.sum())
        yield Finding(Kind.UNSUPPORTED, arm, rows, lack[rows])
    yield _line(Kind.NAIVE, arm, "all", unadjusted(found).average(**pair))
    if set(sample.y) <= {0, 1}:
        with suppress(ValueError):  # an arm in which the outcome never happened has no ratio
            yield _line(Kind.RATIO, arm, "all", found.ratio(**pair), lack["all"])

    question = Question(pair, among=among)
    if (size := found.effective_size(**question)) < FEW_ROWS:
        yield Finding(Kind.EFFECTIVE_ROWS, arm, among, size)
    if lack["all"] > POOR_OVERLAP or sample.randomized and size >= FEW_ROWS:
        # A trial is judged after weighting, since its blocks may have unequal shares of the arms.
        # Chance does not give it a standardised mean difference of five standard errors.
        gaps = {column: both[sample.randomized] for column, both in found.balance(**pair).items()}
        for column in sorted(gaps, key=lambda column: -abs(gaps[column]))[:3]:
            if abs(gaps[column]) > (5 * math.sqrt(2 / size) if sample.randomized else 0.25):
                yield Finding(Kind.IMBALANCE, arm, column, gaps[column])
    if found.cluster.max() + 1 < len(effect):
        alone = replace(found, cluster=np.arange(len(effect))).average(**question)
        both = found.average(**question)
        widening = (both.high - both.low) / (alone.high - alone.low or 1)
        yield Finding(Kind.WIDENING, arm, among, widening)

    slope = _line(Kind.HETEROGENEITY, arm, "all", found.heterogeneity(**pair), lack[among])
    yield slope
    for column, labels in sample.groups.items():
        groups = [*_by_group(found, question, labels, column)]
        judged = [f for f in groups if f.judged]
        spread = np.ptp([f.value for f in judged]) if len(judged) > 1 else math.nan
        yield from [
            *groups,
            Finding(Kind.GROUP_DIFFERENCE, arm, column, spread, p=equality_p(judged)),
        ]
    if slope.p < asked.level:
        yield from _for_whom(found, question, asked)

    if sample.columns and not sample.randomized and lack[among] <= POOR_OVERLAP:
        robust = replace(found, columns=sample.sources).robustness(**question)
        yield Finding(Kind.ROBUSTNESS, arm, among, robust.value)
        yield Finding(Kind.ROBUSTNESS_OF_INTERVAL, arm, among, robust.for_interval)
        yield Finding(Kind.STRONGEST, arm, robust.covariate, robust.strength)


def _by_group(found: CrossFit, question: Question, labels: Array, column: str) -> Iterator[Finding]:
    """The average effect in each group. A group with too few rows of either arm has no numbers."""
    for label in np.unique(labels):
        line = Finding(Kind.AIPW, question["T1"], column)
        with suppress(TooFewRows):
            line = _average(found.subset(labels == label), question)
        yield line._replace(among=column, group=str(label))


def _for_whom(found: CrossFit, question: Question, asked: Findings) -> Iterator[Finding]:
    """The effect in each fifth by predicted effect and, without --by, in exploratory groups."""
    control, treated = arm_pair(found.arms, question["T0"], question["T1"])
    effect = found.predictions[:, treated] - found.predictions[:, control]
    target = found.target(**question)
    fifth = fifths(effect, found.fold, target) + 1
    for f in _by_group(found, question, fifth, ""):
        if not math.isnan(f.value):
            predicted = effect[target & (fifth == int(f.group))].mean()
            yield f._replace(figure=Kind.FIFTH)
            yield Finding(Kind.PREDICTED_FIFTH, f.arm, f.group, predicted)
            if f.group == ("5" if asked.maximize else "1"):
                yield f._replace(figure=Kind.TOP_FIFTH, among=question["among"], group="")
    if not asked.sample.groups:
        for column, halves in exploratory_splits(asked.sample, effect, target).items():
            yield from _by_group(found, question, halves, column)


def _each_arm(found: CrossFit, sample: Sample) -> Iterator[Finding]:
    """Its mean outcome, and the median and the middle 90% of its propensity score."""
    for j, arm in enumerate(found.arms.tolist()):
        mean = _line(Kind.MEAN, arm, "all", found.mean(arm), 1 - found.supported[:, j].mean())
        yield mean._replace(p=math.nan)  # nobody asks whether a mean is 0
        for among, rows in [("treated", found.arm == j), ("others", found.arm != j)]:
            if sample.columns and not sample.randomized:
                percentiles = np.percentile(found.propensities[rows, j], [50, 5, 95])
                yield Finding(Kind.PROPENSITY, arm, among, *percentiles)


def _choice(found: CrossFit, maximize: bool) -> Iterator[Finding]:
    """The gain from choosing row by row, and how far each rival is from the best single arm."""
    means = found.scores.mean(0)
    best, *others = found.arms[sorted(found.rivals, key=means.item, reverse=maximize)].tolist()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OverlapWarning)
        gain = found.policy_gain(maximize=maximize)
    poor = any(warning.category is OverlapWarning for warning in caught)
    yield _line(Kind.POLICY_GAIN, best, "all", gain, unsupported=poor)
    for arm in [] if poor else others:
        yield _line(Kind.AGAINST_BEST, arm, "all", found.average(T0=best, T1=arm))
