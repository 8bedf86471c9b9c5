"""Should an estimator be believed? Check it against outcomes that it did not see.

`cross_fit` gives each row a prediction μⱼ(x) for every arm j, and a propensity eⱼ(x), the chance
of getting that arm. Both come from fits to other rows. `scores` joins the two, and the checks of
`CrossFit` follow from it. None of them can find a hidden confounder.

The file reads in that order. Then come the propensities, the intervals, and last the guards.
Copy it with estimator.py and nets.py.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estimator import (
    Array,
    Scale,
    arm_pair,
    arm_position,
    as_labels,
    as_numbers,
    as_table,
    check_rows,
    rows_by_arm,
)
from nets import softmax

POOR_OVERLAP = 0.1  # overlap is poor once over this share of the rows is unsupported


def scores(mu: Array, e: Array, arm: Array, y: Array) -> Array:
    """Γⱼ = μⱼ + [t = j]·(y - μⱼ) / eⱼ. Γ, μ and e are (n, k), and arms are numbered from 0.

    If μ is right, the residuals average 0 under any weights. If e is right, the weighted residuals
    correct a wrong μ. So the mean of Γⱼ is arm j's mean outcome if either of the two is right
    (Robins, Rotnitzky and Zhao 1994).
    """
    given = np.eye(mu.shape[1])[arm]
    return mu + given * (y[:, None] - mu) / e


def cross_fit(
    model: Any,
    X: Any,
    *,
    t: Any,
    y: Any,
    clusters: Any = None,
    propensities: Any = None,
    folds: int = 5,
    seed: int = 0,
) -> "CrossFit":
    """Fit a clone of `model` without each fold. Rows with one label in `clusters` may be alike.

    A trial knows its `propensities`: (k,) or (n, k), in the order of the sorted arms.
    """
    _refuse_doses(model)
    table = as_table(X)
    arms, arm = as_labels(t)
    outcome = as_numbers(y, "y")
    cluster = np.arange(len(arm)) if clusters is None else _labels(clusters, "clusters")[1]
    check_rows(X=X, t=t, y=y, clusters=t if clusters is None else clusters)
    known = None if propensities is None else _known_chances(propensities, t, arms, arm)
    cluster = _join_repeats(table, arm, outcome, cluster)
    rng = np.random.default_rng(seed)
    fold = _deal_folds(rng, arms, arm, cluster, folds)

    mu = np.empty((len(arm), len(arms)))
    for f in np.unique(fold):
        seen = fold != f
        fitted = model.clone().fit(table[seen], t=arms[arm[seen]], y=outcome[seen])
        mu[~seen] = fitted.predict(table[~seen])

    Z = Scale.of(table).apply(table)
    terms = _Terms()
    if known is None:
        terms = _choose_terms(rng, Z, arm, outcome, cluster)
        e, penalty = _cross_fit_propensities(_design(Z, terms, arm, outcome), arm, fold)
    else:
        e = known
        penalty = np.inf
    columns = list(getattr(X, "columns", range(Z.shape[1])))
    return CrossFit(arms, arm, outcome, Z, columns, cluster, fold, mu, e, penalty, terms)


class Estimate(NamedTuple):
    """A figure, its standard error, its 95% interval, and the p-value of its being 0."""

    value: float
    se: float
    low: float
    high: float
    p: float


class Robustness(NamedTuple):
    """The strength of confounding that erases an average, and the strongest observed covariate."""

    value: float
    covariate: Any
    strength: float


@dataclass(frozen=True, eq=False, repr=False)
class CrossFit:
    """What `cross_fit` found. T0 and T1 name arms, with the defaults of an estimator's `effect`."""

    arms: Array  # (k,) sorted labels
    arm: Array  # (n,) each row's position among them
    y: Array  # (n,)
    Z: Array  # (n, p) standardised covariates
    columns: list[Any]  # their names
    cluster: Array  # (n,) numbered from 0
    fold: Array  # (n,)
    predictions: Array  # (n, k) μ, out of fold
    propensities: Array  # (n, k) e, out of fold
    penalty: float  # of the propensity model; infinite if the propensities were known
    _terms: "_Terms" = field(default_factory=lambda: _Terms())  # that model's bends and products

    @property
    def scores(self) -> Array:
        """(n, k): Γ, with the propensities floored and rescaled as `_stable` says."""
        return scores(self.predictions, self._stable(self._everyone), self.arm, self.y)

    @property
    def residuals(self) -> Array:
        """(n,): y - μ, under the arm that the row got."""
        return self.y - _of_own_arm(self.predictions, self.arm)

    def mean(self, arm: Any) -> Estimate:
        """The mean of Γ_arm: the mean outcome if all rows got that arm."""
        j = arm_position(self.arms, arm)
        parts = self._mean_score(self._single[j], self._everyone)
        _warn_if_thin(parts, self._unsupported(self._single[j], self._everyone), "the data")
        least = 0 if self.y.min() >= 0 else -np.inf
        return _within(_estimate(parts), least, self._reach)

    def average(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Estimate:
        """The mean of Γ_T1 - Γ_T0, over "all" rows or the "treated", who got T1."""
        return self._average(*self._pair(T0, T1), among, self._everyone, "the data")

    def ratio(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """mean(T1) / mean(T0): the risk ratio, if y is 0 or 1. p is that of its being 1."""
        j0, j1 = self._pair(T0, T1)
        means = self.scores.mean(0)
        for j in (j0, j1):
            if means[j] <= 0 or self.y[self.arm == j].mean() <= 0:
                label = self.arms.tolist()[j]
                raise ValueError(f"A ratio needs means above 0, and that of arm {label!r} is not.")
        # A small error in a mean m moves log m by that error over m (the delta method).
        contrast = self._single[j1] / means[j1] - self._single[j0] / means[j0]
        parts = self._mean_score(contrast, self._everyone)
        _warn_if_thin(parts, self._unsupported(contrast, self._everyone), "the data")
        value = float(means[j1] / means[j0])
        log = _estimate(parts, value=np.log(value))
        with np.errstate(over="ignore"):  # a mean that is barely above 0 sets no upper limit
            low, high = np.exp([log.low, log.high]).tolist()
        return Estimate(value, value * log.se, low, high, log.p)

    def by_group(
        self, groups: Any, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, Estimate]:
        """The average within each label of `groups`. One that lacks an arm gets a warning only."""
        j0, j1 = self._pair(T0, T1)
        labels, group = _labels(groups, "groups")
        check_rows(y=self.y, groups=group)
        found = {}
        for g, label in enumerate(labels.tolist()):
            rows = group == g
            if min(len(set(self.cluster[rows & (self.arm == j)])) for j in (j0, j1)) < 2:
                _warn(f"Group {label!r} is left out: it needs 2 independent rows of each arm.")
            else:
                found[label] = self._average(j0, j1, among, rows, f"group {label!r}")
        return found

    def unsupported(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> float:
        """The share of rows for which the average rests on the model alone, for lack of overlap."""
        j0, j1 = self._pair(T0, T1)
        contrast = self._single[j1] - self._single[j0]
        return self._unsupported(contrast, self._everyone, _treated_arm(among, j1))

    def balance(
        self, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, tuple[float, float]]:
        """Each covariate's mean in T1 minus that in T0, in deviations: (as found, weighted)."""
        j0, j1 = self._pair(T0, T1)
        Z0 = self.Z[self.arm == j0]
        Z1 = self.Z[self.arm == j1]
        spread = np.sqrt((Z0.var(0) + Z1.var(0)) / 2) + 1e-9
        before = (Z1.mean(0) - Z0.mean(0)) / spread
        after = self._signed_weights(j0, j1, among) @ self.Z / len(self.Z) / spread
        return {name: (float(before[c]), float(after[c])) for c, name in enumerate(self.columns)}

    def heterogeneity(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """The slope of real effects on predicted ones: 1 if calibrated, 0 if they are noise.

        Chernozhukov, Demirer, Duflo and Fernández-Val 2018. p is one-sided.
        """
        j0, j1 = self._pair(T0, T1)
        rows = np.isin(self.arm, [j0, j1])
        mu = self.predictions[rows]
        chances = self.propensities[rows]
        e = chances[:, j1] / (chances[:, j0] + chances[:, j1])
        d = (self.arm[rows] == j1) - e
        tau = mu[:, j1] - mu[:, j0]
        surprise = self.y[rows] - mu[:, j0] - e * tau  # ≈ d·(the real effect)
        surprise -= d * (d @ surprise) / (d @ d + 1e-100)  # less the part of the average effect
        # A fold with high outcomes is predicted from folds with low ones. So rows are compared
        # only within their fold.
        fold = self.fold[rows]
        for f in np.unique(fold):
            tau[fold == f] -= np.average(tau[fold == f], weights=d[fold == f] ** 2 + 1e-100)
        rounding = 1e-6 * np.abs(mu - mu.mean()).max() + 1e-12 * np.abs(mu).max()
        if np.abs(tau[d != 0]).max(initial=0) <= rounding:
            _warn("The model predicts one effect for all rows, so there is no variation to test.")
            return Estimate(0.0, 0.0, 0.0, 0.0, 1.0)
        slope = _quotient(d * tau * surprise, (d * tau) ** 2, self.cluster[rows])
        # Row a helps to predict row b, and b to predict a. Noise that they share by chance thus
        # counts twice, which can double the variance.
        errors = np.sqrt(2) * slope.errors
        weights = np.sqrt(slope.weights)  # an outcome counts by d·τ, and not by its square
        return _estimate([_Part(slope.value, errors, weights)], one_sided=True)

    def policy_gain(self, *, maximize: bool = True) -> Estimate:
        """What following the recommendations gains over the best single arm. p is one-sided.

        Which arm is best is itself uncertain, so `low` and `p` are the worst against any arm.
        """
        sign = 1 if maximize else -1
        recommended = self._single[(sign * self.predictions).argmax(1)]
        rivals = self._single[self._rivals()]
        _warn_of_overlap(self._unsupported(recommended + rivals.sum(0), self._everyone), "the data")
        noise = np.bincount(self.arm, self.residuals**2) / np.bincount(self.arm)
        gains = []
        for rival in rivals:
            change = sign * (recommended - rival)
            # Where a rare arm is recommended, perhaps no row got it, and no residual shows the
            # error. So the error is at least that which the propensities lead one to expect.
            expected = np.sqrt(np.sum(change**2 * noise / self._floored())) / len(self.y)
            parts = self._mean_score(change, self._everyone)
            gains.append(_estimate(parts, one_sided=True, least_se=float(expected)))
        least = min(gains, key=lambda gain: gain.value)
        worst = least._replace(low=min(g.low for g in gains), p=max(g.p for g in gains))
        return _within(worst, -self._reach, self._reach)

    def robustness(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Robustness:
        """The share c of both outcome and arm that a confounder must explain to erase the average.

        One that explains the shares c_y and c_d biases it by at most σ·ν·√(c_y·c_d / (1 - c_d)),
        where σ² is the mean squared residual and ν² the mean squared weight (Chernozhukov,
        Cinelli, Newey, Sharma and Syrgkanis). Observed covariates are rated by linear fits, and
        columns that share a name, such as the dummies of one category, are rated together.
        """
        j0, j1 = self._pair(T0, T1)
        rows = np.isin(self.arm, [j0, j1])
        sigma = np.sqrt(np.mean(self.residuals[rows] ** 2))
        nu = np.sqrt(np.mean(self._signed_weights(j0, j1, among) ** 2))
        effect = self._average(j0, j1, among, self._everyone, "the data").value
        value = _equal_shares(abs(effect) / (sigma * nu + 1e-100))

        blocks: dict[Any, list[int]] = {}
        for c, name in enumerate(self.columns):
            blocks.setdefault(name, []).append(c)
        treated = 1.0 * (self.arm[rows] == j1)
        c_d = _partial_r2(self.Z[rows], treated, blocks)
        c_y = _partial_r2(np.column_stack([self.Z[rows], treated]), self.y[rows], blocks)
        strengths = _equal_shares(np.sqrt(c_y * c_d / (1 - c_d + 1e-12)))
        return Robustness(float(value), list(blocks)[strengths.argmax()], float(strengths.max()))

    # The steps that the checks share. A contrast says how much each arm counts, as (k,) or (n, k).
    # `treated` is the arm whose rows a mean is about, or None if it is about all rows.

    @property
    def _everyone(self) -> Array:
        return np.ones(len(self.y), bool)

    @property
    def _single(self) -> Array:
        """Row j is the contrast that counts arm j alone."""
        return np.eye(len(self.arms))

    @property
    def _reach(self) -> float:
        """If y is 0 or 1, no mean and no difference of means can pass 1."""
        return 1 if np.isin(self.y, [0, 1]).all() else np.inf

    def _average(self, j0: int, j1: int, among: str, rows: Array, name: str) -> Estimate:
        contrast = self._single[j1] - self._single[j0]
        treated = _treated_arm(among, j1)
        pooled = rows & np.isin(self.arm, [j0, j1])
        parts = self._mean_score(contrast, rows, treated, pooled)
        _warn_if_thin(parts, self._unsupported(contrast, rows, treated), name)
        return _within(_estimate(parts), -self._reach, self._reach)

    def _mean_score(
        self, contrast: Array, rows: Array, treated: int | None = None, pooled: Array = None
    ) -> list["_Part"]:
        """The mean of Σⱼ contrastⱼ·Γⱼ, in parts: the mean prediction, and each arm's correction.

        The `pooled` rows, by default all, show a small arm how much outcomes can vary.
        """
        target = rows if treated is None else rows & (self.arm == treated)
        predicted = np.sum(contrast * self.predictions, axis=1)
        parts = [_quotient(target * predicted, 1.0 * target, self.cluster)]
        e = self._stable(rows, treated)
        corrections = scores(self.predictions, e, self.arm, self.y) - self.predictions
        residuals = self.residuals[rows if pooled is None else pooled]
        for j, c in enumerate(np.atleast_2d(contrast).T):
            if c.any():
                weights = rows * (self.arm == j) / e[:, j]
                part = _quotient(rows * c * corrections[:, j], weights, self.cluster)
                parts.append(_with_least_error(part, c * weights / weights.sum(), residuals))
        return parts

    def _floored(self) -> Array:
        """e, raised so that no row weighs over √m times the usual in an arm of m rows."""
        sizes = np.bincount(self.arm)
        return np.maximum(self.propensities, np.sqrt(sizes) / len(self.arm))

    def _stable(self, rows: Array, treated: int | None = None) -> Array:
        """(n, k): e with its floor, scaled so that each arm's weights 1/e sum to the rows' count.

        Those weights make an arm resemble all rows. Times e_treated, it resembles the treated.
        """
        e = self._floored()
        if treated is not None:
            e = e / np.maximum(self.propensities[:, [treated]], 1e-12)
            e[:, treated] = 1
        totals = np.sum(self._single[self.arm[rows]] / e[rows], axis=0)
        return e * np.where(totals, totals / rows.sum(), 1)

    def _signed_weights(self, j0: int, j1: int, among: str) -> Array:
        """(n,): 1/e for a row of arm j1, -1/e for one of j0, and 0 for any other."""
        e = self._stable(self._everyone, _treated_arm(among, j1))
        return (self.arm == j1) / e[:, j1] - (self.arm == j0) / e[:, j0]

    def _unsupported(self, contrast: Array, rows: Array, treated: int | None = None) -> float:
        """The share of the rows that almost never get an arm which the contrast counts."""
        lacking = (contrast != 0) & ~self._overlap(self.propensities)
        if treated is not None:
            lacking[:, treated] = False  # they did get it
            rows = rows & (self.arm == treated)
        return float(lacking[rows].any(1).mean())

    def _overlap(self, e: Array) -> Array:
        """(n, k): do rows with these propensities get arm j often enough to judge it?"""
        return supported(e, self.arm) & (e > self._cutoffs)

    @cached_property
    def _cutoffs(self) -> list[float]:
        return [_cutoff(e, self.arm == j, self.cluster) for j, e in enumerate(self.propensities.T)]

    def _chances_of(self, Z: Array) -> Array:
        """The propensities of other rows, standardised like `Z`, from a fit to all rows."""
        n = len(self.Z)
        design = _design(np.vstack([self.Z, Z]), self._terms, self.arm, self.y)
        return fit_propensity(design[:n], self.arm, self.penalty)(design[n:])

    def _rivals(self) -> Array:
        """The arms that can be judged as one arm for all rows. If under two can, every arm."""
        shares = np.array([self._unsupported(arm, self._everyone) for arm in self._single])
        judged = np.flatnonzero(shares <= POOR_OVERLAP)
        return judged if len(judged) > 1 else np.arange(len(self.arms))

    def _pair(self, T0: Any, T1: Any) -> tuple[int, int]:
        wanted = "T0 and T1 must name two of the arms"
        try:
            j0, j1 = arm_pair(self.arms, T0, T1)
        except ValueError as error:
            raise ValueError(f"{wanted}. {error}") from None
        if j0 == j1:
            raise ValueError(f"{wanted}, but both are {T1!r}.")
        return j0, j1


def _of_own_arm(table: Array, arm: Array) -> Array:
    """(n,): from an (n, k) table, each row's entry for the arm that it got."""
    return table[np.arange(len(arm)), arm]


def _equal_shares(bias: Array) -> Array:
    """The c for which c / √(1 - c) = bias."""
    return 2 * bias / (bias + np.sqrt(bias**2 + 4))


def _partial_r2(design: Array, target: Array, blocks: dict[Any, list[int]]) -> Array:
    """For each block of columns, the share it explains of what the others leave unexplained."""
    design = design - design.mean(0)
    target = target - target.mean()
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
    slopes = inverse @ design.T @ target
    unexplained = np.sum((target - design @ slopes) ** 2)
    shares = []
    for block in blocks.values():
        precision = np.linalg.pinv(inverse[np.ix_(block, block)], rcond=1e-10, hermitian=True)
        by_chance = len(block) * unexplained / len(target)  # even noise explains that much
        explained = max(slopes[block] @ precision @ slopes[block] - by_chance, 0)
        shares.append(explained / (explained + unexplained + 1e-12))
    return np.array(shares)


# Propensities


def supported(propensities: Array, arm: Array) -> Array:
    """(n, k): do rows like this one get arm j at least a tenth as often as rows do in general?"""
    return propensities >= np.bincount(arm) / len(arm) / 10


def _cutoff(e: Array, got: Array, cluster: Array) -> float:
    """The propensity up to which rows really got an arm under a tenth as often as usual, or 0.

    A regression only fades where a rule shuts rows out. So count from the lowest propensity up, and
    stop where the count is furthest below that tenth. Believe it only if it is also two deviations
    below what the propensities led one to expect.
    """
    levels, level = np.unique(e, return_inverse=True)
    worth = 1 / np.bincount(cluster)[cluster]  # a cluster counts once
    rows = np.cumsum(np.bincount(level, worth))
    count = np.cumsum(np.bincount(level, worth * got))
    expected = np.cumsum(np.bincount(level, worth * e))
    shortfall = rows * (count[-1] / rows[-1]) / 10 - count
    i = shortfall.argmax()
    believed = shortfall[i] > 0 and count[i] < expected[i] - 2 * np.sqrt(expected[i])
    return float(levels[i]) if believed else 0.0


def fit_propensity(Z: Array, arm: Array, penalty: float) -> Callable[[Array], Array]:
    """Multinomial regression, e(z) = softmax(b + z·W), with the penalty `penalty`·‖W‖²/2."""
    design = np.insert(Z, 0, 1.0, axis=1)
    k = arm.max() + 1
    given = np.eye(k)[arm]
    ridge = np.diag([0.0] + [penalty] * Z.shape[1])  # b is free

    def loss(W: Array) -> float:
        return _log_loss(softmax(design @ W), arm) + np.sum(W * (ridge @ W)) / 2

    W = np.zeros((design.shape[1], k))
    W[0] = np.log(given.mean(0))
    for _ in range(100):
        e = softmax(design @ W)
        slope = design.T @ (e - given) + ridge @ W
        # Newton's method for each arm apart. All arms move at once, so each goes (k - 1)/k of
        # the way, as in LogitBoost. With two arms, that is Newton's step for both together.
        variances = (e * (1 - e) + 1e-9) * k / (k - 1)
        curvature = [design.T * variance @ design + ridge for variance in variances.T]
        step = np.linalg.solve(curvature, slope.T[..., None])[..., 0].T
        if np.sum(step * slope) < 1e-3:
            break
        while loss(W - step) > loss(W):
            step /= 2
        W -= step
        W -= W.mean(1, keepdims=True)  # what all arms share changes no e, but is penalised
    return lambda new: softmax(W[0] + new @ W[1:])


def _log_loss(e: Array, arm: Array) -> float:
    return -np.log(_of_own_arm(e, arm) + 1e-100).sum()


def _cross_fit_propensities(Z: Array, arm: Array, fold: Array) -> tuple[Array, float]:
    """Lower the penalty until the arms of unseen rows are predicted worse, and keep that last one.

    The penalty that predicts best shrinks the confounders' slopes, which leaves bias in effects.
    In a trial, the search stops at once, and e is close to each arm's share.
    """
    e = np.empty((len(arm), arm.max() + 1))
    previous = np.inf
    for penalty in 4.0 ** np.arange(5, -2, -1):
        for f in np.unique(fold):
            e[fold == f] = fit_propensity(Z[fold != f], arm[fold != f], penalty)(Z[fold == f])
        loss = _log_loss(e, arm)
        if loss > previous:
            break
        previous = loss
    return e, float(penalty)


# A line cannot say that the young and the old are treated, or those with two risks at once. So the
# regression also gets terms: products of ramps. A ramp (column, low, high) follows a column from
# low to high, and is flat outside. A wide one is a line, and a narrow one a step.

_Ramp: TypeAlias = tuple[int, float, float]
_Term: TypeAlias = list[_Ramp]


class _Terms(NamedTuple):
    """Terms in the covariates, and in the risk: a sum of them that predicts the outcome.

    A border that slants or curves across the columns, such as a limit on weight for height, would
    take many terms in the covariates. If it confounds, it is likely to be one step in the risk.
    """

    of_covariates: Sequence[_Term] = ()
    of_risk: Sequence[_Term] = ()


def _design(Z: Array, terms: _Terms, arm: Array, y: Array) -> Array:
    """The regression's columns. Z may go on with new rows, which have no arm and no y."""
    lines = np.clip(Z, -2.5, 2.5)  # one that went on into a long tail would end in huge weights
    design = _with_terms(lines, Z, terms.of_covariates, len(y))
    if not terms.of_risk:
        return design
    risk, _ = _risk(design, arm, y)
    return _with_terms(design, risk, terms.of_risk, len(y))


def _with_terms(design: Array, Z: Array, terms: Sequence[_Term], fitted: int) -> Array:
    return np.column_stack([design, *(_heights(Z, term, fitted).prod(1) for term in terms)])


def _heights(Z: Array, ramps: Sequence[_Ramp], fitted: int | None = None) -> Array:
    """(n, ramps), standardised over all rows, or over the first `fitted`."""
    column, low, high = np.reshape(ramps, (-1, 3)).T
    heights = np.clip(Z[:, column.astype(int)], low, high)
    return (heights - heights[:fitted].mean(0)) / (heights[:fitted].std(0) + 1e-9)


def _risk(design: Array, arm: Array, y: Array) -> tuple[Array, Array]:
    """A ridge regression of y within arms: its sum for each row, as a column, and its residuals."""
    within = np.column_stack([design[: len(y)], y / (y.std() or 1)])
    for rows in rows_by_arm(arm):
        within[rows] -= within[rows].mean(0)
    x = within[:, :-1]
    outcome = within[:, -1]
    slopes = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), outcome @ x)
    return design @ slopes[:, None], outcome - x @ slopes


def _choose_terms(
    rng: np.random.Generator, Z: Array, arm: Array, y: Array, cluster: Array
) -> _Terms:
    """First those in the covariates, and then those in the risk, which is built on them."""
    some = rng.permutation(len(y))[:20_000]  # enough to find the terms that matter
    lines = _design(Z, _Terms(), arm, y)
    _, residuals = _risk(lines, arm, y)
    first = _find_terms(lines[some], Z[some], arm[some], residuals[some], cluster[some])
    design = _design(Z, _Terms(first), arm, y)
    risk, residuals = _risk(design, arm, y)
    second = _find_terms(design[some], risk[some], arm[some], residuals[some], cluster[some])
    return _Terms(first, second)


def _find_terms(
    start: Array, Z: Array, arm: Array, residuals: Array, cluster: Array
) -> list[_Term]:
    """Add one term in Z at a time, as in Friedman's MARS, while the best does better than chance.

    A term is rated by what it explains of the arm and of the outcome's residuals. One that is left
    out is then weak on both, and so makes little bias (Belloni, Chernozhukov and Hansen 2014).
    """
    given = np.eye(arm.max() + 1)[arm]
    ramps, parents = _first_guesses(Z)
    terms: list[_Term] = []
    while ramps and len(terms) < 20:
        design = _with_terms(start, Z, terms, len(Z))
        surprises = given - fit_propensity(design, arm, 1.0)(design)
        search = _Search(Z, design, np.column_stack([surprises, residuals]), cluster)
        # The new term is a parent times a ramp. A term that was found can be a parent too.
        tried = parents + [term for term in terms if len(term) < 3]
        rating, term = max(search.best(parent, ramps) for parent in search.shortlist(tried, ramps))
        # Chance gives the best of many guesses a z² near 2·log(guesses). The first term must beat
        # 20 times as many, so that a trial keeps none.
        guesses = len(tried) * len(ramps) * given.shape[1] * (1 if terms else 20)
        too_small = np.sqrt(given.sum(0).min() / 2)  # to move an average by much of its error
        if rating < max(2 * np.log(guesses), too_small):
            break
        for _ in range(2 * len(term)):  # move the ends of each ramp in turn
            _, term = search.best(term[1:], _moved(Z, term[0]))
        terms.append(term)
    return terms


def _first_guesses(Z: Array) -> tuple[list[_Ramp], list[_Term]]:
    """Each column's wide ramp and some narrow ones; and the parents to multiply them by."""
    wide: list[_Ramp] = []
    narrow: list[_Ramp] = []
    # A column with one value in nearly all rows, such as one school of 80, is too thin to bend.
    common = np.ptp(np.percentile(Z, [3, 97], axis=0), axis=0) > 0
    for c in np.flatnonzero(common).tolist():
        knots = _knots(Z[:, c], [0, 3, 10, 30, 50, 70, 90, 97, 100])
        tail = len(knots) // 4
        wide.append((c, knots[tail], knots[-1 - tail]))
        narrow += [(c, low, high) for low, high in pairwise(knots)]
    parents = [[ramp] for ramp in wide]
    if len(wide) < 15:  # few enough columns to try three at once
        parents += map(list, combinations(wide, 2))
    return sorted({*wide, *narrow}), parents


def _moved(Z: Array, ramp: _Ramp) -> list[_Ramp]:
    """The ramp, the same with either end moved, and each step along its column."""
    c, low, high = ramp
    knots = _knots(Z[:, c], range(0, 101, 2))
    ends = [(low, high), *pairwise(knots)]
    ends += [(knot, high) for knot in knots if knot < high]
    ends += [(low, knot) for knot in knots if knot > low]
    return [(c, start, end) for start, end in ends]


def _knots(column: Array, percents: Sequence[int]) -> list[float]:
    return np.unique(np.percentile(column, percents, method="lower")).tolist()


class _Search:
    """Rates new terms by z², the squared z-score of their slope in a least-squares regression."""

    def __init__(self, Z: Array, design: Array, targets: Array, cluster: Array) -> None:
        self.Z = Z
        self.cluster = cluster
        self.design = np.insert(design, 0, 1.0, axis=1)
        gram = self.design.T @ self.design
        self.solver = np.linalg.pinv(gram, rcond=1e-10, hermitian=True) @ self.design.T
        self.left = self._unexplained(targets).T  # (k + 1, n): the arms, then the residuals
        # Halfway between a row's own variance and the mean one: a rare arm fools either alone.
        self.noise = (self.left**2 + self.left.var(1, keepdims=True)) / 2 + 1e-20

    def _unexplained(self, columns: Array) -> Array:
        return columns - self.design @ (self.solver @ columns)

    def _rating(self, z2: Array) -> Array:
        """z² of the arm that a term explains best, plus that of the residuals, within a limit."""
        of_arm = z2[:-1].max(0)
        return of_arm + np.minimum(z2[-1], 2 * of_arm)  # what moves no arm confounds nothing

    def shortlist(self, parents: list[_Term], ramps: list[_Ramp]) -> list[_Term]:
        """No parent, and the three that do best in a quick look which ignores the design."""
        P = np.array([_heights(self.Z, parent).prod(1) for parent in parents])
        H = _heights(self.Z, ramps)
        sums = np.array([P * left @ H for left in self.left])
        variances = np.array([P**2 * noise @ H**2 for noise in self.noise])
        ratings = self._rating(sums**2 / (variances + 1e-100)).max(1)
        return [[], *(parents[i] for i in np.argsort(-ratings)[:3])]

    def best(self, parent: _Term, ramps: list[_Ramp]) -> tuple[float, _Term]:
        """The parent times the ramp that suits it best, and the rating of that term."""
        products = _heights(self.Z, parent).prod(1, keepdims=True) * _heights(self.Z, ramps)
        new = self._unexplained(products)
        z2 = (self.left @ new) ** 2 / (self.noise @ (new**2 + 1e-6))
        i = self._rating(z2).argmax()
        # Rows that are alike within a cluster add less than they seem to.
        errors = self.left * new[:, i]
        together = np.array([np.sum(np.bincount(self.cluster, row) ** 2) for row in errors])
        worth = np.sum(errors**2, axis=1) / (together + 1e-100)
        return float(self._rating(z2[:, i] * np.minimum(worth, 1))), [*parent, ramps[i]]


# Intervals


class _Part(NamedTuple):
    """One term of an estimate."""

    value: float
    errors: Array  # what each cluster adds to its error
    weights: Array  # how much each cluster's outcomes count
    hidden: float = 0.0  # variance that those errors do not show


def _quotient(top: Array, bottom: Array, cluster: Array) -> _Part:
    """Σ top / Σ bottom. A weighted mean is such a quotient, and so is a regression slope."""
    value = top.sum() / bottom.sum()
    share = np.bincount(cluster, bottom) / bottom.sum()
    errors = np.bincount(cluster, top - value * bottom) / bottom.sum()
    # A cluster pulls the value its way, which hides some of its error: hence n - 1 in a variance.
    return _Part(value, errors / np.sqrt(np.maximum(1 - share, 1e-12)), share)


def _with_least_error(part: _Part, row_weights: Array, residuals: Array) -> _Part:
    """An arm in which nobody happened to buy shows no variance, though the next such arm would.

    The heavier the tail of the pooled residuals, the more rows it takes to see it. An arm with
    under ten times their excess kurtosis gets at least the variance that they imply.
    """
    variance = residuals.var()
    if not variance:
        return part
    kurtosis = np.mean(((residuals - residuals.mean()) ** 2 / variance) ** 2) - 3
    if _effective_size(part) >= 10 * kurtosis:
        return part
    implied = variance * np.sum(row_weights**2)
    return part._replace(hidden=max(0.0, implied - np.sum(part.errors**2)))


def _effective_size(part: _Part) -> float:
    """How many equal rows or clusters would give as steady a mean."""
    return 1 / np.sum(part.weights**2)


def _estimate(
    parts: list[_Part], one_sided: bool = False, least_se: float = 0.0, value: float | None = None
) -> Estimate:
    """The sum of the parts, with a t interval, since a rare arm leaves its variance uncertain."""
    value = float(sum(part.value for part in parts) if value is None else value)
    errors = np.sum([part.errors for part in parts], axis=0)
    variance = np.sum(errors**2) + sum(part.hidden for part in parts)
    se = max(least_se, float(np.sqrt(variance)))
    # Satterthwaite's rule: how many equal clusters would pin the variance down as well?
    shares = np.sum([part.weights**2 for part in parts], axis=0)
    clusters = shares.sum() ** 2 / np.sum(shares**2)
    t, tail = _student_tail(df=max(1.0, clusters - 1))
    margin = se * float(np.interp(-0.025, -tail, t))
    above = float(np.interp(value / se, t, tail)) if se else 0.5 - 0.5 * np.sign(value)
    p = above if one_sided else 2 * min(above, 1 - above)
    return Estimate(value, se, value - margin, value + margin, float(np.clip(p, 0, 1)))


def _within(found: Estimate, least: float, most: float) -> Estimate:
    value, low, high = np.clip([found.value, found.low, found.high], least, most).tolist()
    return found._replace(value=value, low=low, high=high)


def _student_tail(df: float) -> tuple[Array, Array]:
    """A table of t and P(T > t). With t = √df·tan θ, the density of θ is ∝ cos(θ)^(df - 1)."""
    df = min(df, 5000)  # as good as normal
    theta = np.linspace(-np.pi / 2, np.pi / 2, 20_001)
    density = np.cos(theta) ** (df - 1)
    tail = np.cumsum(density[::-1])[::-1] - density / 2
    return np.sqrt(df) * np.tan(theta), tail / density.sum()


# Folds and guards


def _deal_folds(
    rng: np.random.Generator, arms: Array, arm: Array, cluster: Array, folds: int
) -> Array:
    """Each row's fold. Whole clusters are dealt like cards, in the order of their rarest arm."""
    if not isinstance(folds, (int, np.integer)) or folds < 2:
        raise ValueError(f"folds must be an integer from 2, but is {folds!r}.")
    rarest = np.zeros(cluster.max() + 1)
    for j in np.argsort(-np.bincount(arm)):
        rarest[cluster[arm == j]] = j
    deck = np.lexsort([rng.random(len(rarest)), rarest])
    fold = (np.argsort(deck) % folds)[cluster]
    for label, rows in zip(arms.tolist(), rows_by_arm(arm), strict=True):
        if len(rows) - np.bincount(fold[rows]).max() < 2:
            raise ValueError(
                f"Arm {label!r} has {len(rows)} row(s) in {len(set(cluster[rows]))} cluster(s): "
                "too few to leave a fold out and fit the rest. Drop it or merge it with another."
            )
    return fold


def _join_repeats(table: Array, arm: Array, y: Array, cluster: Array) -> Array:
    """Put each exact repeat of a row in that row's cluster, unless such rows merely coincide.

    Rows that coincide by chance come with near misses, which share only X, or only t and y.
    Repeats are told by being ten times as many as those near misses would lead one to expect.
    """
    rows = np.column_stack([table.astype(float), arm, y])
    distinct, first, which, copies = np.unique(
        rows, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    if copies.max() == 1 or not np.ptp(y):
        return cluster
    sharing_x = _equal_pairs(distinct[:, :-2]) + 3  # to see none does not show that there are none
    # The chance that two rows share t and y. It is not below what the rounding of y allows.
    tie = _equal_pairs(distinct[:, -2:]) / (len(distinct) * (len(distinct) - 1) / 2)
    tie = max(tie, np.diff(np.unique(y)).min() / np.ptp(y) / 4)
    by_chance = sharing_x * tie / (1 - tie + 1e-12)
    if np.sum(copies > 1) < 10 * (by_chance + np.sqrt(by_chance)):
        return cluster
    _warn(
        f"{len(rows) - len(distinct):,} of {len(rows):,} rows are exact repeats of another row, as "
        "after a careless join. The checks take a row and its repeats as one cluster. Drop them "
        "unless they are real."
    )
    return np.unique(cluster[first[which.ravel()]], return_inverse=True)[1]


def _equal_pairs(rows: Array) -> float:
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    return np.sum(counts * (counts - 1) / 2)


def _known_chances(propensities: Any, t: Any, arms: Array, arm: Array) -> Array:
    """The user's propensities, as (n, k)."""
    shape = (len(arm), len(arms))
    wanted = (
        f"propensities must hold a chance for each of the arms {arms.tolist()}, in that order, "
        f"with the shape {shape[1:]} or {shape}"
    )
    try:
        e = np.array(propensities, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, but is no array of numbers.") from None
    if e.shape not in (shape[1:], shape):
        raise ValueError(f"{wanted}, but has the shape {e.shape}.")
    if e.ndim == 2:
        check_rows(t=t, propensities=propensities)
    e = np.tile(e, (len(arm), 1)) if e.ndim == 1 else e
    if not (np.all(e >= 0) and np.allclose(e.sum(1), 1, atol=0.02)):  # 0.33 may stand for a third
        raise ValueError("propensities must lie from 0 to 1, and sum to 1 over the arms.")
    if impossible := np.sum(_of_own_arm(e, arm) == 0):
        raise ValueError(f"propensities give {impossible} row(s) no chance of the arm they got.")
    shares = np.bincount(arm) / len(arm)
    if e.std(0).max() > 1e-9 and _log_loss(e, arm) > -np.log(shares[arm]).sum() + len(arms) + 10:
        _warn(f"The propensities do not fit t. Are their columns in the order {arms.tolist()}?")
    return e


def _refuse_doses(model: Any) -> None:
    if "dose" in inspect.signature(model.fit).parameters:
        raise ValueError(
            f"cross_fit compares arms, and cannot check {type(model).__name__}, which needs a "
            "dose. docs/doses.md shows how to judge a model of doses."
        )


def _labels(values: Any, name: str) -> tuple[Array, Array]:
    try:
        return as_labels(values)
    except ValueError as error:
        raise ValueError(f"{name} must hold a label for each row, as t does: {error}") from None


def _treated_arm(among: str, j1: int) -> int | None:
    if among not in ("all", "treated"):
        raise ValueError(f'among must be "all" or "treated", but is {among!r}.')
    return j1 if among == "treated" else None


def _warn_if_thin(parts: list[_Part], unsupported: float, name: str) -> None:
    _warn_of_overlap(unsupported, name)
    few = min(map(_effective_size, parts))
    if few < 9.5:
        _warn(f"An arm of {name} is worth only {few:.0f} rows or clusters: a rough interval.")


def _warn_of_overlap(unsupported: float, name: str) -> None:
    if unsupported > POOR_OVERLAP:
        _warn(f"Poor overlap: {unsupported:.0%} of {name} almost never get one of the arms.")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
