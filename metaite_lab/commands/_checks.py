"""What `metaite estimate` learns from outcomes that the model did not see."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import comb, hypot
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from doubly_robust import POOR_OVERLAP, CrossFit, Estimate, Robustness, cross_fit
from estimator import Array, Estimator
from metagp import MetaGP
from metaite_lab.reader import Study
from metrics import check_overlap

AMONG = ("all", "treated")
FOLDS = 4


class Comparison(NamedTuple):
    """One arm against the control. Each dict of averages has the keys of AMONG."""

    arm: int
    naive: Estimate
    averages: dict[str, Estimate]
    unsupported: dict[str, float]  # only where overlap is poor: the share of rows that lack it
    among: str  # the rows that the answer leads with, and that all below are about
    differing: dict[str, tuple[float, float]]  # the least balanced columns, before and after
    heterogeneity: Estimate
    varies: bool
    groups: dict[str, dict[str, Estimate]]  # by column and label: --by's, or exploratory ones
    apart: dict[str, tuple[str, str]]  # --by's highest and lowest group, where beyond noise
    ranks: list[tuple[float, Estimate]]  # predicted and observed effects, from lowest predicted
    robustness: Robustness
    widening: float  # how many times wider clusters make the interval
    notes: list[str]


class Checks(NamedTuple):
    found: CrossFit
    gaps: list[int]  # arms that never reach some part of the rows
    comparisons: list[Comparison]
    gain: Estimate
    contenders: list[int]  # the best single arm, then any that it does not clearly beat

    @property
    def widening(self) -> float:
        return max(1.0, *(c.widening for c in self.comparisons))

    @property
    def poor_overlap(self) -> bool:
        return any("all" in c.unsupported for c in self.comparisons)


def treatments(d: Study) -> list[int]:
    """Every arm but the control."""
    return [arm for arm in range(len(d.arms)) if arm != d.control]


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """A list that holds the block's warnings once it ends."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield messages
    messages.extend(dict.fromkeys(str(warning.message) for warning in caught))


def find_gaps(d: Study) -> tuple[dict[int, float], list[str]]:
    """For each arm with a gap, the share of rows that it never reaches; and the same in words."""
    with collected_warnings() as messages:
        gaps = check_overlap(d.X_fit, t=np.array(d.arms, dtype=object)[d.t], names=d.labels)
    return {d.arms.index(label): share for label, share in gaps.items()}, messages


def cross_fit_lightly(model: Estimator, d: Study) -> CrossFit:
    """MetaGP is checked with one member and shorter learning, so that all folds cost one fit."""
    light = model.clone()
    if isinstance(light, MetaGP):
        light.set_params(members=1, steps=min(light.steps, 40), episode_rows=200)
    labels = np.array(d.arms, dtype=object)  # so that an error names the arm as the user does
    with collected_warnings():  # each fold would repeat those of the fit to all rows
        found = cross_fit(
            light, d.X_fit, t=labels[d.t], y=d.y, clusters=d.clusters, folds=FOLDS, seed=model.seed
        )
    order = [found.arms.tolist().index(label) for label in d.arms]
    return replace(
        found,
        arms=np.arange(len(order)),
        arm=d.t,
        columns=d.labels,
        predictions=found.predictions[:, order],
        propensities=found.propensities[:, order],
    )


def check(found: CrossFit, d: Study, gaps: dict[int, float], maximize: bool) -> Checks:
    with collected_warnings():  # a comparison keeps those that the user needs
        comparisons = [_compare(found, d, arm, gaps) for arm in treatments(d)]
        effects = {d.control: 0.0} | {c.arm: c.averages["all"].value for c in comparisons}
        best, *others = sorted(effects, key=effects.__getitem__, reverse=maximize)
        close = [arm for arm in others if found.average(T0=arm, T1=best).p >= 0.05]
    gain = found.policy_gain(maximize=maximize)
    return Checks(found, list(gaps), comparisons, gain, [best, *close])


def _compare(found: CrossFit, d: Study, arm: int, gaps: dict[int, float]) -> Comparison:
    pair: dict[str, Any] = {"T0": d.control, "T1": arm}
    shares = {among: found.unsupported(**pair, among=among) for among in AMONG}
    # A regression misses some gaps, such as an arm that only the middle-aged get.
    shares["all"] = max(shares["all"], gaps.get(arm, 0), gaps.get(d.control, 0))
    unsupported = {among: share for among, share in shares.items() if share > POOR_OVERLAP}
    among = "treated" if "all" in unsupported else "all"
    target = d.t == arm if among == "treated" else np.ones(len(d.t), bool)

    heterogeneity = found.heterogeneity(**pair)
    effect = found.predictions[:, arm] - found.predictions[:, d.control]
    varying = effect * (heterogeneity.se > 0)  # one effect for all rows differs only by the fold
    with collected_warnings() as notes:
        average = found.average(**pair, among=among)
        groups = {name: found.by_group(g, **pair, among=among) for name, g in d.groups.items()}
    if not d.groups:
        splits = _exploratory_splits(d, varying, target)
        groups = {name: found.by_group(g, **pair, among=among) for name, g in splits.items()}

    rank = _rank_within_folds(found, varying, target, np.bincount(d.t)[[d.control, arm]].min())
    by_rank = found.by_group(rank, **pair, among=among)
    balance = found.balance(**pair, among=among)
    differing = sorted(balance, key=lambda name: -abs(balance[name][0]))[:3]
    tries = len(treatments(d)) * len(d.groups)
    independent = replace(found, cluster=np.arange(len(d.t))).average(**pair, among=among)
    return Comparison(
        arm=arm,
        naive=_unadjusted(found).average(**pair),
        averages={rows: found.average(**pair, among=rows) for rows in AMONG},
        unsupported=unsupported,
        among=among,
        differing={name: balance[name] for name in differing},
        heterogeneity=heterogeneity,
        varies=heterogeneity.p < 0.05 / len(treatments(d)),  # Bonferroni: each arm is a try
        groups=groups,
        apart={name: ends for name in d.groups if (ends := _apart(groups[name], tries))},
        ranks=[(effect[target & (rank == r)].mean(), e) for r, e in by_rank.items()],
        robustness=found.robustness(**pair, among=among),
        widening=(average.high - average.low) / (independent.high - independent.low or 1.0),
        notes=notes,
    )


def _apart(groups: dict[str, Estimate], tries: int) -> tuple[str, str] | None:
    """The highest and the lowest group, if they differ by more than the many tries explain."""
    if len(groups) < 2:
        return None
    lowest, *_, highest = sorted(groups, key=lambda label: groups[label].value)
    low, high = groups[lowest], groups[highest]
    error = hypot(low.value - low.low, high.value - high.low) / 1.96  # as wide as a t interval
    z = -NormalDist().inv_cdf(0.025 / (tries * comb(len(groups), 2)))
    return (highest, lowest) if high.value - low.value > z * error else None


def _unadjusted(found: CrossFit) -> CrossFit:
    """With no model and no weights, the average is the naive difference of means."""
    nothing = np.zeros(found.predictions.shape)
    shares = np.bincount(found.arm) / len(found.arm)
    return replace(found, predictions=nothing, propensities=nothing + shares)


def _rank_within_folds(found: CrossFit, effect: Array, target: Array, rarer: int) -> Array:
    """Two to five groups, by predicted effect. Folds differ by chance, so each is cut apart."""
    cuts = np.linspace(0, 1, np.clip(rarer // 20, 2, 5) + 1)[1:-1]
    rank = np.zeros(len(effect), int)
    for fold in np.unique(found.fold[target]):
        rows = found.fold == fold
        rank[rows] = np.searchsorted(np.quantile(effect[rows & target], cuts), effect[rows])
    return rank


def _exploratory_splits(d: Study, effect: Array, target: Array) -> dict[str, Array]:
    """The three columns whose halves differ most in predicted effect, with each row's half."""
    effect = effect[target] - effect[target].mean()
    explained = {}
    for j, column in enumerate(d.X_fit.T):
        upper = column[target] > _middle(column[target])
        if upper.any() and effect.any():
            explained[j] = effect[upper].sum() ** 2 / (upper.sum() * (~upper).sum())
    chosen: dict[str, int] = {}
    for j in sorted(explained, key=lambda j: -explained[j]):
        chosen.setdefault(d.sources[j], j)
    return dict(_halves(d, j, target) for j in list(chosen.values())[:3])


def _middle(values: Array) -> float:
    """The median, or the value next below it if no row lies above."""
    lower = values[values < values.max()]
    return min(np.quantile(values, 0.5, method="lower"), lower.max(initial=values.min()))


def _halves(d: Study, j: int, target: Array) -> tuple[str, Array]:
    column, name = d.X_fit[:, j], d.labels[j]
    middle = _middle(column[target])
    low, high = f"{middle:g} or less", f"over {middle:g}"
    if name.startswith(f"{d.sources[j]} = "):
        name, high = d.sources[j], name.removeprefix(f"{d.sources[j]} = ")
        low = f"not {high}"
    elif len(np.unique(column)) == 2:
        low, high = f"{column.min():g}", f"{column.max():g}"
    return name, np.where(column > middle, high, low)
