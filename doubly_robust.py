"""Should an estimator be believed? Check it against outcomes that it did not see.

`cross_fit` gives each row a prediction μⱼ(x) for every arm j, and a propensity eⱼ(x), the chance
of getting that arm. Both come from fits to other rows. `scores` joins the two, and the checks of
`CrossFit` follow from it. None of them can find a hidden confounder.

The file reads in that order. Last come the guards.
Copy it with propensity.py, intervals.py, estimator.py and nets.py.
"""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import propensity
from estimator import Array, arm_pair, arm_position, as_labels, as_numbers, as_table, check_rows
from intervals import Estimate, Part, quotient, ratio, total
from propensity import POOR_OVERLAP, OverlapWarning, Propensity
from propensity import fit_propensity as fit_propensity

FEW_ROWS = 9.5  # an arm that is worth fewer equal rows or clusters gives a rough interval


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

    A trial knows its `propensities`: (k,) or (n, k), by the arms' names or else in their order.
    """
    _check_model(model)
    table = as_table(X)
    arms, arm = as_labels(t)
    outcome = as_numbers(y, "y")
    cluster = np.arange(len(arm)) if clusters is None else _labels(clusters, "clusters")[1]
    check_rows(X=X, t=t, y=y, clusters=t if clusters is None else clusters)
    indexes = [v.index.to_series() for v in (X, t, y) if hasattr(v, "iloc")]
    index = indexes[0] if indexes else np.arange(len(arm))
    cluster = _join_repeats(table, arm, outcome, cluster)
    rng = np.random.default_rng(seed)
    fold = propensity.deal_folds(rng, arms, arm, cluster, folds)

    chance_model = None
    if propensities is None:
        chance_model = Propensity(rng, table, arm, outcome, cluster, fold)
        e = chance_model.out_of_fold
    else:
        e = propensity.known(propensities, index, arms, arm, cluster)

    mu = np.empty(e.shape)
    _, position = as_labels(arms)  # the model sorts plain labels, where t may have its own order
    for f in np.unique(fold):
        seen = fold != f
        fitted = model.clone().fit(table[seen], t=arms[arm[seen]], y=outcome[seen])
        mu[~seen] = fitted.predict(table[~seen])[:, position]
    # The scores correct any μ, but at a price in noise. One typing error in X can send a model's
    # prediction far beyond all outcomes, so it is held back. The outcomes count in full.
    mu = np.clip(mu, outcome.min() - np.ptp(outcome), outcome.max() + np.ptp(outcome))

    columns = list(getattr(X, "columns", range(table.shape[1])))
    cutoffs = propensity.overlap_cutoffs(e, arm, cluster)
    Z = propensity.steady_scale(table).apply(table)
    by_row = index, Z, arm, outcome, cluster, fold, mu, e
    return CrossFit(arms, columns, cutoffs, chance_model, np.unique(outcome), *by_row)


class Robustness(NamedTuple):
    """Strengths of confounding, as shares of what is unexplained in both outcome and arm."""

    value: float  # that of a hidden confounder which would erase the average
    covariate: Any  # the strongest observed one
    strength: float  # that of this covariate
    for_interval: float  # that of a hidden confounder which would bring the interval to 0


@dataclass(frozen=True, eq=False, repr=False)
class CrossFit:
    """What `cross_fit` found. T0 and T1 name arms, with the defaults of an estimator's `effect`.

    `among` is "all" rows, the "treated", who got T1, or those "supported" for both arms.
    """

    arms: Array  # (k,) sorted labels
    columns: list[Any]  # the covariates' names
    cutoffs: Array  # (k,) a row is supported for an arm if its chance is above this
    chance_model: Propensity | None  # None if the chances were known
    levels: Array  # the values that y takes, sorted. A subset keeps them all
    index: Any  # (n,) the rows' names in a data frame, or else their numbers
    Z: Array  # (n, p) standardised covariates
    arm: Array  # (n,) each row's position among the arms
    y: Array  # (n,)
    cluster: Array  # (n,) numbered from 0
    fold: Array  # (n,)
    predictions: Array  # (n, k) μ, out of fold
    propensities: Array  # (n, k) e, out of fold

    @property
    def scores(self) -> Array:
        """(n, k): Γ, with the propensities floored and rescaled as `_stable` says."""
        return scores(self.predictions, self._stable(), self.arm, self.y)

    @property
    def residuals(self) -> Array:
        """(n,): y - μ, under the arm that the row got."""
        return self.y - self.predictions[np.arange(len(self.y)), self.arm]

    def mean(self, arm: Any) -> Estimate:
        """The mean of Γ_arm: the mean outcome if all rows got that arm."""
        j = arm_position(self.arms, arm)
        parts = self._parts(self._single[j])
        _warn_if_thin(parts, np.mean(~self.supported[:, j]))
        return total(parts).within(0 if self.levels[0] >= 0 else -np.inf, self._reach)

    def average(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Estimate:
        """The mean of Γ_T1 - Γ_T0."""
        return self._average(T0, T1, among, "the data")

    def ratio(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """mean(T1) / mean(T0): the risk ratio, if y is 0 or 1. p is that of its being 1."""
        j0, j1 = self._pair(T0, T1)
        means = self.scores.mean(0)
        for j in (j0, j1):
            if means[j] <= 0 or self.y[self.arm == j].sum() <= 0:
                label = self.arms.tolist()[j]
                raise ValueError(f"A ratio needs means above 0, and that of arm {label!r} is not.")
        # A small error in a mean m moves log m by that error over m (the delta method).
        parts = self._parts(self._single[j1] / means[j1] - self._single[j0] / means[j0])
        _warn_if_thin(parts, self.unsupported(T0=T0, T1=T1))
        return ratio(float(means[j1] / means[j0]), parts)

    def by_group(
        self, groups: Any, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, Estimate]:
        """The average within each label of `groups`. One that lacks an arm gets a warning only.

        Groups must not depend on y, as those made from a model's predicted effects do. To ask
        whether such predictions hold, use `heterogeneity`.
        """
        labels, group = _labels(groups, "groups")
        check_rows(X=self.index, groups=groups)
        found = {}
        for g, label in enumerate(labels.tolist()):
            try:
                found[label] = self.subset(group == g)._average(T0, T1, among, f"group {label!r}")
            except TooFewRows as error:
                warnings.warn(f"Group {label!r} is left out. {error}", stacklevel=2)
        return found

    def heterogeneity(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """The slope of real effects on predicted ones: 1 if calibrated, 0 if they are noise.

        Chernozhukov, Demirer, Duflo and Fernández-Val 2018. p is one-sided.
        """
        j0, j1 = self._pair(T0, T1)
        self._require(j0, j1)
        pair = self.subset(np.isin(self.arm, [j0, j1]))
        mu = pair.predictions
        e = pair.propensities[:, j1] / pair.propensities[:, [j0, j1]].sum(1)
        d = (pair.arm == j1) - e
        tau = mu[:, j1] - mu[:, j0]
        surprise = pair.y - mu[:, j0] - e * tau  # ≈ d·(the real effect)
        surprise -= d * (d @ surprise) / (d @ d + 1e-100)  # less the part of the average effect
        # A fold with high outcomes is predicted from folds with low ones. So rows are compared
        # only within their fold.
        for f in np.unique(pair.fold):
            rows = pair.fold == f
            tau[rows] -= np.average(tau[rows], weights=d[rows] ** 2 + 1e-100)
        rounding = 1e-6 * np.abs(mu - mu.mean()).max() + 1e-12 * np.abs(mu).max()
        if np.abs(tau[d != 0]).max(initial=0) <= rounding:
            message = "The model predicts one effect for all rows: there is no variation to test."
            warnings.warn(message, stacklevel=2)
            return Estimate(0.0, 0.0, 0.0, 0.0, 1.0)
        slope = quotient(d * tau * surprise, (d * tau) ** 2, pair.cluster)
        # Row a helps to predict row b, and b to predict a. Noise that they share by chance thus
        # counts twice, which can double the variance.
        errors = np.sqrt(2) * slope.errors
        weights = np.sqrt(slope.weights)  # an outcome counts by d·τ, and not by its square
        return total([Part(slope.value, errors, weights)], one_sided=True)

    def policy_gain(self, *, maximize: bool = True) -> Estimate:
        """What following the recommendations gains over the best single arm. p is one-sided.

        Which arm is best is itself uncertain, so `low` and `p` are the worst against any rival.
        """
        self._require(*range(len(self.arms)))
        sign = 1 if maximize else -1
        recommended = self._single[(sign * self.predictions).argmax(1)]
        rivals = self._single[self.rivals]
        needed = recommended + rivals.sum(0) > 0
        _warn_if_thin([], np.any(needed & ~self.supported, axis=1).mean())
        noise = np.bincount(self.arm, self.residuals**2) / np.bincount(self.arm)
        gains = []
        for rival in rivals:
            change = sign * (recommended - rival)
            # Where a rare arm is recommended, perhaps no row got it, and no residual shows the
            # error. So the error is at least that which the propensities lead one to expect.
            expected = np.sqrt(np.sum(change**2 * noise / self._floored())) / len(self.y)
            gains.append(total(self._parts(change), one_sided=True, least_se=float(expected)))
        least = min(gains, key=lambda gain: gain.value)
        worst = least._replace(low=min(g.low for g in gains), p=max(g.p for g in gains))
        return worst.within(-self._reach, self._reach)

    def robustness(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Robustness:
        """The share c of both outcome and arm that a confounder must explain to erase the average.

        One that explains the shares c_y and c_d biases it by at most σ·ν·√(c_y·c_d / (1 - c_d)),
        where σ² is the mean squared residual and ν² the mean squared weight, both in the two arms
        (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis).
        """
        found, contrast, treated = self._question(T0, T1, among)
        effect = self.average(T0=T0, T1=T1, among=among)
        rows = contrast[found.arm] != 0
        sigma = np.sqrt(np.mean(found.residuals[rows] ** 2))
        nu = np.sqrt(rows.sum() * np.sum(found._weights(contrast, treated) ** 2))
        biases = np.array([abs(effect.value), max(effect.low, -effect.high, 0)])
        value, for_interval = _equal_shares(biases / (sigma * nu + 1e-100)).tolist()
        Z = np.clip(found.Z[rows], -propensity.FAR, propensity.FAR)
        strengths = _strengths(Z, self.columns, contrast[found.arm[rows]], found.y[rows])
        strongest = max(strengths, key=strengths.__getitem__)
        return Robustness(value, strongest, strengths[strongest], for_interval)

    def balance(
        self, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, tuple[float, float]]:
        """Each covariate's mean in T1 minus that in T0, in deviations: (as found, weighted)."""
        found, contrast, treated = self._question(T0, T1, among)
        Z0, Z1 = (found.Z[contrast[found.arm] == sign] for sign in (-1, 1))
        spread = np.sqrt((Z0.var(0) + Z1.var(0)) / 2) + 1e-9
        before = (Z1.mean(0) - Z0.mean(0)) / spread
        after = found._weights(contrast, treated) @ found.Z / spread
        return {name: (float(before[c]), float(after[c])) for c, name in enumerate(self.columns)}

    # Which rows can bear a figure?

    @property
    def supported(self) -> Array:
        """(n, k): do rows like this one get that arm often enough to judge it?"""
        return self.propensities > self.cutoffs

    @property
    def rivals(self) -> Array:
        """Positions of the arms that can be judged as one arm for all rows; all, if under two."""
        judged = np.flatnonzero(np.mean(~self.supported, axis=0) <= POOR_OVERLAP)
        return judged if len(judged) > 1 else np.arange(len(self.arms))

    def target(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Array:
        """(n,): is this one of the rows that the average is about?"""
        j0, j1 = self._pair(T0, T1)
        targets = {
            "all": np.ones(len(self.y), bool),
            "treated": self.arm == j1,
            "supported": self.supported[:, [j0, j1]].all(1),
        }
        if among not in targets:
            raise ValueError(f"among must be one of {list(targets)}, but is {among!r}.")
        return targets[among]

    def unsupported(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> float:
        """The share of those rows for which it rests on the model alone, for lack of overlap.

        A strict rule leaves a sliver that only seems supported, where its border was learnt badly.
        So "supported" rows that hold under a fifth of each arm get the verdict of "all".
        """
        j0, j1 = self._pair(T0, T1)
        rows = self.target(T0=T0, T1=T1, among=among)
        if among == "supported":
            enough = any(5 * rows[self.arm == j].sum() > np.sum(self.arm == j) for j in (j0, j1))
            return 0.0 if enough else float(1 - rows.mean())
        needed = [j0] if among == "treated" else [j0, j1]  # the treated did get T1
        return float(np.mean(~self.supported[rows][:, needed].all(1))) if rows.any() else 1.0

    def effective_size(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> float:
        """How many equal rows or clusters the thinner of the two arms is worth."""
        found, contrast, treated = self._question(T0, T1, among)
        return min(part.size for part in found._parts(contrast, treated))

    def subset(self, rows: Any) -> "CrossFit":
        """The same predictions and chances, for the rows where `rows` is True."""
        mask = np.asarray(rows)
        if mask.dtype != bool or mask.ndim != 1:
            raise ValueError("rows must hold True or False for each row.")
        check_rows(X=self.index, rows=rows)
        by_row = ["index", "Z", "arm", "y", "cluster", "fold", "predictions", "propensities"]
        return replace(self, **{name: getattr(self, name)[mask] for name in by_row})

    def chances(self, X: Any) -> Array:
        """(m, k): the propensities of new rows. Above `cutoffs`, such a row is supported."""
        table = as_table(X)
        names = list(getattr(X, "columns", self.columns))
        if table.shape[1] != len(self.columns) or names != self.columns:
            raise ValueError(f"X must have the columns {self.columns}, in that order.")
        if self.chance_model:
            return self.chance_model.predict(table)
        if np.ptp(self.propensities, axis=0).any():
            raise ValueError("The propensities were given row by row, so new rows have none.")
        return np.tile(self.propensities[0], (len(table), 1))

    # The steps that the checks share. A contrast says how much each arm counts, as (k,) or (n, k).
    # `treated` is the arm whose rows a mean is about, or None if it is about all rows.

    @property
    def _single(self) -> Array:
        """Row j is the contrast that counts arm j alone."""
        return np.eye(len(self.arms))

    @property
    def _reach(self) -> float:
        """If y is 0 or 1, no mean and no difference of means can pass 1."""
        return 1 if np.isin(self.levels, [0, 1]).all() else np.inf

    def _pair(self, T0: Any, T1: Any) -> tuple[int, int]:
        j0, j1 = arm_pair(self.arms, T0, T1)
        if j0 == j1:
            raise ValueError(f"T0 and T1 must name two of the arms, but both are {T1!r}.")
        return j0, j1

    def _require(self, *positions: int) -> None:
        for j in positions:
            if len(np.unique(self.cluster[self.arm == j])) < 2:
                label = self.arms.tolist()[j]
                raise TooFewRows(f"Under 2 independent rows of arm {label!r} are left to compare.")

    def _question(self, T0: Any, T1: Any, among: str) -> tuple["CrossFit", Array, int | None]:
        """The rows to use, the contrast, and `treated`."""
        j0, j1 = self._pair(T0, T1)
        rows = self.target(T0=T0, T1=T1, among=among)
        found = self.subset(rows) if among == "supported" else self
        found._require(j0, j1)
        return found, self._single[j1] - self._single[j0], j1 if among == "treated" else None

    def _average(self, T0: Any, T1: Any, among: str, name: str) -> Estimate:
        found, contrast, treated = self._question(T0, T1, among)
        parts = found._parts(contrast, treated)
        _warn_if_thin(parts, self.unsupported(T0=T0, T1=T1, among=among), name)
        return total(parts).within(-self._reach, self._reach)

    def _parts(self, contrast: Array, treated: int | None = None) -> list[Part]:
        """The mean of Σⱼ contrastⱼ·Γⱼ, in parts: the mean prediction, and each arm's correction."""
        contrast = np.atleast_2d(contrast)
        counted = np.flatnonzero(contrast.any(0))
        self._require(*counted)
        target = np.ones(len(self.y)) if treated is None else 1.0 * (self.arm == treated)
        parts = [quotient(target * np.sum(contrast * self.predictions, 1), target, self.cluster)]
        e = self._stable(treated)
        corrections = contrast * (scores(self.predictions, e, self.arm, self.y) - self.predictions)
        for j in counted:
            weights = (self.arm == j) / e[:, j]
            part = quotient(corrections[:, j], weights, self.cluster)
            share = weights / weights.sum()
            parts.append(part._replace(jump=np.sum(share * contrast[:, j]) * self._jump(share)))
        return parts

    def _jump(self, share: Array) -> float:
        """How far one rare outcome would move an arm's mean: 1/m for an event among m rows.

        A rare outcome lies at Σr³/Σr², for the residuals r; that is 0 for even noise. An arm in
        which nobody happened to buy has none to show. So two rows join it: one that is like all
        rows, and one that lies the least step of y away, towards the middle of y's range.
        """
        step = min(np.diff(self.levels), default=0)
        step *= np.sign(self.levels[[0, -1]].mean() - share @ self.y)
        centres = np.bincount(self.arm, self.residuals) / np.bincount(self.arm).clip(1)
        r = np.append(self.residuals - centres[self.arm], step)
        m = 1 / np.sum(share**2)
        squares = np.append(m * share + 1 / len(share), 1) * r**2
        return float(r @ (squares / (squares.sum() + 1e-100)) / m)

    def _floored(self) -> Array:
        """e, raised so that no row weighs over √m times the usual in an arm of m rows."""
        sizes = np.bincount(self.arm, minlength=len(self.arms))
        return np.maximum(self.propensities, np.sqrt(sizes.clip(1)) / len(self.arm))

    def _stable(self, treated: int | None = None) -> Array:
        """(n, k): e with its floor, scaled so that each arm's weights 1/e sum to n.

        Those weights make an arm resemble all rows. Times e_treated, it resembles the treated.
        """
        e = self._floored()
        if treated is not None:
            e = e / np.maximum(self.propensities[:, [treated]], 1e-12)
            e[:, treated] = 1
        means = np.mean(self._single[self.arm] / e, axis=0)
        return e * np.where(means, means, 1)

    def _weights(self, contrast: Array, treated: int | None) -> Array:
        """(n,): how much each row's outcome counts. They sum to 1 in T1, and to -1 in T0."""
        return (self._single[self.arm] / self._stable(treated)) @ contrast / len(self.y)


def _equal_shares(bias: Array) -> Array:
    """The c for which c / √(1 - c) = bias."""
    return 2 * bias / (bias + np.sqrt(bias**2 + 4))


def _strengths(Z: Array, columns: list[Any], t: Array, y: Array) -> dict[Any, float]:
    """The strongest covariates' strengths, by linear fits. Columns of one name count as one.

    Each is rated with the others held fixed, so age and the year of birth would hide each other.
    Hence we go from the strongest down, and skip one if those before it explain most of it.
    """
    blocks = {name: [c for c, own in enumerate(columns) if own == name] for name in columns}
    table = np.column_stack([Z, t, y / (y.std() or 1)])
    cov = np.cov(table.T) + 1e-9 * np.eye(table.shape[1])

    def given(held: list[int], wanted: list[int]) -> Array:
        """The covariances of the wanted columns, once a linear fit to the held is taken out."""
        cross = cov[np.ix_(held, wanted)]
        fitted = cross.T @ np.linalg.solve(cov[np.ix_(held, held)], cross)
        return cov[np.ix_(wanted, wanted)] - fitted

    def strength(block: list[int], others: list[int]) -> float:
        def share(held: list[int], c: int) -> float:
            explained = 1 - given(held + block, [c]).item() / given(held, [c]).item()
            return float(np.clip(explained - len(block) / len(y), 0, 1))  # noise explains some

        c_d, c_y = share(others, -2), share([*others, -2], -1)
        return float(_equal_shares(np.sqrt(c_y * c_d / (1 - c_d))))

    kept: list[int] = []
    for block in sorted(blocks.values(), key=lambda block: -round(strength(block, []), 6))[:100]:
        if given(kept, block).trace() > given([], block).trace() / 2:
            kept += block
    rated = {name: block for name, block in blocks.items() if block[0] in kept}
    return {name: strength(b, [c for c in kept if c not in b]) for name, b in rated.items()}


# Guards


class TooFewRows(ValueError):
    """A subset of the rows lacks an arm that a figure needs."""


def _warn_if_thin(parts: list[Part], unsupported: float, name: str = "the data") -> None:
    if unsupported > POOR_OVERLAP:
        message = f"Poor overlap: {unsupported:.0%} of {name} almost never get one of the arms."
        warnings.warn(message, OverlapWarning, stacklevel=2)
    if (few := min((part.size for part in parts), default=np.inf)) < FEW_ROWS:
        message = f"An arm of {name} is worth only {few:.0f} rows or clusters: a rough interval."
        warnings.warn(message, stacklevel=2)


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
    warnings.warn(
        f"{len(rows) - len(distinct):,} of {len(rows):,} rows are exact repeats of another row, as "
        "after a careless join. The checks take a row and its repeats as one cluster. Drop them "
        "unless they are real.",
        stacklevel=3,
    )
    return np.unique(cluster[first[which.ravel()]], return_inverse=True)[1]


def _equal_pairs(rows: Array) -> float:
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    return np.sum(counts * (counts - 1) / 2)


def _check_model(model: Any) -> None:
    complete = all(hasattr(model, name) for name in ("clone", "fit", "predict"))
    if isinstance(model, type) or not complete:
        raise ValueError(
            "cross_fit needs a model such as OLS2(), with clone(), fit(X, t=, y=) and predict(X), "
            f"but got {model!r}. docs/interface.md shows how to wrap any other in an Estimator."
        )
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
