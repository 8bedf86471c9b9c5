"""What `metaite estimate` learns from outcomes that the model did not see.

Every verdict is reached here, once, so the report, the picture and the sheets cannot disagree.
A figure that overlap does not support has no interval from here on.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from doubly_robust import POOR_OVERLAP, CrossFit, Estimate, Robustness, cross_fit
from estimator import Array, Estimator
from metagp import MetaGP
from metaite_lab.commands._groups import equality_p, exploratory_splits, fifths
from metaite_lab.reader import Study

AMONG = ("all", "treated")
FOLDS = 4


class Groups(NamedTuple):
    """One arm's effect in each group of a column, and the test of whether those are equal."""

    effects: dict[Any, Estimate]
    ranked: list[Any]  # the groups with overlap, from the lowest effect
    p: float  # NaN if under two have overlap
    differ: bool


class Comparison(NamedTuple):
    """One arm against the control."""

    arm: int
    naive: Estimate
    ratio: Estimate | None  # for a yes-or-no outcome that both arms have had
    averages: dict[str, Estimate]  # by the keys of AMONG
    unsupported: dict[str, float]  # only where overlap is poor: the share of rows that lack it
    among: str  # the rows that the answer leads with, and that all below are about
    works: bool  # the average is beyond noise, given the number of arms
    balance: dict[str, tuple[float, float]]
    heterogeneity: Estimate
    varies: bool
    groups: dict[str, Groups]  # by the columns of --by, or by exploratory ones
    fifths: dict[int, tuple[float, Estimate]]  # predicted and observed effects; 0 is the lowest
    top_fifth: Estimate | None  # the one that is predicted to gain most
    robustness: Robustness
    widening: float  # how many times wider clusters make the interval
    notes: list[str]

    @property
    def judged(self) -> bool:
        return self.among not in self.unsupported


class Choice(NamedTuple):
    """Is it worth choosing row by row, and if not, is one arm the best?"""

    gain: Estimate
    pays: bool
    contenders: list[int]  # the best single arm, then any that it does not clearly beat
    set_aside: list[int]  # arms that lack the overlap to be judged as one arm for all
    borne_out: list[int]  # arms that did beat the others where they were recommended


class Checks(NamedTuple):
    found: CrossFit
    means: list[Estimate]
    comparisons: list[Comparison]
    choice: Choice

    @property
    def widening(self) -> float:
        return max(1.0, *(c.widening for c in self.comparisons))

    @property
    def known_chances(self) -> bool:
        """Are the propensities just the arms' shares, as in a trial?"""
        return self.found.chance_model is None


def point(value: float) -> Estimate:
    """A figure with no interval."""
    return Estimate(float(value), math.nan, math.nan, math.nan, math.nan)


def is_point(estimate: Estimate) -> bool:
    return math.isnan(estimate.low)


def treatments(study: Study) -> list[int]:
    """Every arm but the control."""
    return [arm for arm in range(len(study.arms)) if arm != study.control]


def is_binary(study: Study) -> bool:
    return set(np.unique(study.y)) == {0, 1}


def arm_means(study: Study) -> Array:
    return np.bincount(study.t, study.y) / np.bincount(study.t)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that holds the block's warnings once it ends."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages.extend(dict.fromkeys(str(warning.message) for warning in caught))


def cross_fit_lightly(model: Estimator, study: Study, randomized: bool) -> CrossFit:
    """MetaGP is checked with one member and shorter learning, so that all folds cost one fit."""
    light = model.clone()
    if isinstance(light, MetaGP):
        light.set_params(members=1, steps=min(light.steps, 40), episode_rows=200)
    t = np.array(study.arms, dtype=object)[study.t]  # so that an error names the user's arm
    labels, sizes = np.unique(t, return_counts=True)
    found = cross_fit(
        light,
        study.X_fit,
        t=t,
        y=study.y,
        clusters=study.clusters,
        propensities=sizes / len(t) if randomized or not study.labels else None,
        folds=FOLDS,
        seed=model.seed,
    )
    order = [labels.tolist().index(label) for label in study.arms]
    found = replace(
        found,
        arms=np.arange(len(order)),
        arm=study.t,
        columns=study.labels or found.columns,
        predictions=found.predictions[:, order],
        propensities=found.propensities[:, order],
        cutoffs=found.cutoffs[order],
    )
    return found if study.labels else _unadjusted(found, study)


def check(found: CrossFit, study: Study, maximize: bool) -> Checks:
    with collected_warnings():  # a comparison keeps those that the user needs
        means = [_marked(found.mean(arm), found, [arm]) for arm in range(len(study.arms))]
        comparisons = [_compare(found, study, arm, maximize) for arm in treatments(study)]
        return Checks(found, means, comparisons, _choose(found, maximize))


def unlike_a_lottery(checks: Checks, study: Study) -> list[str]:
    """A warning if a column differs between two arms by over five standard errors."""
    found = checks.found
    sizes = [len(set(found.cluster[found.arm == arm])) for arm in found.arms]
    for c in checks.comparisons:
        error = math.sqrt(1 / sizes[c.arm] + 1 / sizes[study.control])
        gaps = {column: abs(before) for column, (before, _) in c.balance.items()}
        column = max(gaps, key=gaps.__getitem__)
        if gaps[column] > 5 * error:
            return [
                f"{column!r} differs between the arms far more than one lottery would allow. If "
                "the chances differed between rows, leave out --randomized. If the column was "
                "measured after treatment, drop it."
            ]
    return []


def _level(found: CrossFit) -> float:
    """The p that a claim must beat. Each arm is one more try at a fluke (Bonferroni's rule)."""
    return 0.05 / (len(found.arms) - 1)


def _marked(
    estimate: Estimate, found: CrossFit, arms: list[int], among: str = "all", rows: Array = None
) -> Estimate:
    """The estimate, without its interval if its rows lack overlap. The last arm is the treated."""
    rows = np.ones(len(found.y), bool) if rows is None else rows
    if among == "treated":
        rows, arms = rows & (found.arm == arms[-1]), arms[:-1]
    share = np.mean(~found.supported[rows][:, arms].all(1))
    return point(estimate.value) if share > POOR_OVERLAP else estimate


def _unadjusted(found: CrossFit, study: Study) -> CrossFit:
    """With the arms' means for a model and their shares for chances, the average is naive."""
    predictions = np.tile(arm_means(study), (len(study.t), 1))
    shares = np.tile(np.bincount(study.t) / len(study.t), (len(study.t), 1))
    return replace(found, predictions=predictions, propensities=shares)


def _compare(found: CrossFit, study: Study, arm: int, maximize: bool) -> Comparison:
    arms = [study.control, arm]
    pair: dict[str, Any] = {"T0": study.control, "T1": arm}
    shares = {among: found.unsupported(**pair, among=among) for among in AMONG}
    unsupported = {among: share for among, share in shares.items() if share > POOR_OVERLAP}
    among = "treated" if "all" in unsupported else "all"
    averages = {
        rows: _marked(found.average(**pair, among=rows), found, arms, rows) for rows in AMONG
    }
    ratio = None
    if is_binary(study):
        with suppress(ValueError):  # an arm in which the outcome never happened has no ratio
            ratio = _marked(found.ratio(**pair), found, arms)

    with collected_warnings() as notes:
        average = found.average(**pair, among=among)
        groups = {
            column: _by_group(found, labels, arms, among, tries=len(study.groups))
            for column, labels in study.groups.items()
        }
    independent = replace(found, cluster=np.arange(len(study.t))).average(**pair, among=among)

    heterogeneity = _marked(found.heterogeneity(**pair), found, arms, among)
    varies = heterogeneity.p < _level(found)
    effect = found.predictions[:, arm] - found.predictions[:, study.control]
    target = study.t == arm if among == "treated" else np.ones(len(study.t), bool)
    if varies and not study.groups:
        splits = exploratory_splits(study, effect, target)
        groups = {column: _by_group(found, half, arms, among) for column, half in splits.items()}
    by_fifth = {}
    if heterogeneity.se > 0:  # or the model ranks no rows, or nothing can be judged
        fifth = fifths(effect, found.fold, target)
        for f, observed in _by_group(found, fifth, arms, among).effects.items():
            by_fifth[f] = (effect[target & (fifth == f)].mean(), observed)
    top = 4 if maximize else 0

    by_source = replace(found, columns=study.sources or found.columns)  # a category counts as one
    return Comparison(
        arm=arm,
        naive=_unadjusted(found, study).average(**pair),
        ratio=ratio,
        averages=averages,
        unsupported=unsupported,
        among=among,
        works=averages[among].p < _level(found),
        balance=found.balance(**pair, among=among),
        heterogeneity=heterogeneity,
        varies=varies,
        groups=groups,
        fifths=by_fifth,
        top_fifth=by_fifth[top][1] if top in by_fifth else None,
        robustness=by_source.robustness(**pair, among=among),
        widening=(average.high - average.low) / (independent.high - independent.low or 1.0),
        notes=[note for note in notes if not note.startswith("Poor overlap")],  # that is marked
    )


def _by_group(
    found: CrossFit, labels: Array, arms: list[int], among: str, tries: int = 1
) -> Groups:
    """`tries` is the number of columns whose groups are tested."""
    effects = {
        label: _marked(estimate, found, arms, among, labels == label)
        for label, estimate in found.by_group(labels, T0=arms[0], T1=arms[1], among=among).items()
    }
    ranked = [label for label in effects if not is_point(effects[label])]
    ranked.sort(key=lambda label: effects[label].value)
    p = equality_p([effects[label] for label in ranked])
    return Groups(effects, ranked, p, differ=p < _level(found) / tries)


def _choose(found: CrossFit, maximize: bool) -> Choice:
    sign = 1 if maximize else -1
    rivals = found.rivals.tolist()
    set_aside = [arm for arm in found.arms.tolist() if arm not in rivals]
    worth = sign * found.scores.mean(0)
    best, *others = sorted(rivals, key=lambda arm: -worth[arm])
    close = [arm for arm in others if found.average(T0=arm, T1=best).p >= _level(found)]
    with collected_warnings() as poor_overlap:
        gain = found.policy_gain(maximize=maximize)
    if poor_overlap:
        return Choice(point(gain.value), False, [best, *others], set_aside, [])

    pays = gain.low > 0
    winners = [] if close else [best]
    candidates = found.arms.tolist() if pays else winners
    borne_out = [arm for arm in candidates if _wins_where_recommended(found, arm, sign)]
    return Choice(gain, pays, [best, *close], set_aside, borne_out)


def _wins_where_recommended(found: CrossFit, arm: int, sign: int) -> bool:
    """Did the arm beat each other arm, in the supported unseen rows that were advised to get it?"""
    rows = (sign * found.predictions).argmax(1) == arm
    rows &= found.supported.all(1)
    for other in np.delete(found.arms, arm).tolist():
        lead = found.by_group(rows, T0=other, T1=arm).get(True)
        if lead is None or min(sign * lead.low, sign * lead.high) <= 0:
            return False
    return True
