"""Should an estimator be believed? Check it against outcomes that it did not see.

`cross_fit` gives each row a predicted outcome μⱼ(x) under every arm j, and a propensity score
eⱼ(x), which is the probability that such a row gets that arm. Both come from models that were
fitted to other rows; this is called cross-fitting. `scores` joins μ and e by augmented inverse
probability weighting (AIPW), and the checks of `CrossFit` are averages of those scores.

The checks assume that nothing unrecorded affects both the arm and the outcome (unconfoundedness),
and that one row's arm does not affect another's outcome (part of SUTVA). The data can show neither.
They can show whether every kind of row has some chance of every arm (overlap, or positivity).

Copy this file with propensity.py, intervals.py, estimator.py and nets.py.
"""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import propensity
from estimator import Array, arm_pair, arm_position, as_labels, as_numbers, as_table, check_rows
from intervals import Estimate, Part, join_repeats, quotient, ratio, total
from propensity import FAR, POOR_OVERLAP, OverlapWarning, Propensity
from propensity import fit_propensity as fit_propensity

FEW_ROWS = 9.5  # below this effective sample size, an arm's interval is only rough


def scores(mu: Array, e: Array, arm: Array, y: Array) -> Array:
    """The AIPW scores Γⱼ = μⱼ + [t = j]·(y - μⱼ) / eⱼ. Γ, μ and e are (n, k); arms count from 0.

    A score is a prediction plus a correction: the row's residual, weighted by 1/e so that the row
    stands for similar rows that got another arm. If μ is right, the residuals average 0 under any
    weights. If e is right, they correct a wrong μ. So the mean of Γⱼ is arm j's mean outcome if
    either is right, which is what "doubly robust" means (Robins, Rotnitzky and Zhao 1994).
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
    """Split the rows into folds, and predict each fold by a clone of `model` fitted to the others.

    `clusters` labels rows that share something, such as a clinic. Each cluster stays in one fold,
    and the intervals allow for it. It may be a confounder too, so we add its means to X.

    A randomised trial knows its `propensities`: (k,) or (n, k), by the arms' names or else in their
    order. Randomisation rules out confounding, so a trial's X gets no cluster means.
    """
    _check_model(model)
    table = as_table(X)
    columns = list(getattr(X, "columns", range(table.shape[1])))
    arms, arm = as_labels(t)
    outcome = as_numbers(y, "y")
    numbers = np.arange(len(arm))
    clusters = numbers if clusters is None else clusters
    check_rows(X=X, t=t, y=y, clusters=clusters)
    index = next((v.index.to_series() for v in (X, t, y) if hasattr(v, "iloc")), numbers)
    cluster = join_repeats(table, arm, outcome, as_labels(clusters, name="clusters")[1])
    rng = np.random.default_rng(seed)
    fold = propensity.deal_folds(rng, arms, arm, cluster, folds)

    learnt = None
    if propensities is None:
        table = np.column_stack([table, propensity.cluster_means(table, arm, cluster)])
        learnt = Propensity(rng, table, arm, outcome, cluster, fold)
        e = learnt.out_of_fold
    else:
        e = propensity.known(propensities, index, arms, arm, cluster)

    mu = np.empty_like(e)
    _, position = as_labels(arms)  # the model sorts plain labels, where t may have its own order
    for f in set(fold):
        seen = fold != f
        fitted = model.clone().fit(table[seen], t=arms[arm[seen]], y=outcome[seen])
        mu[~seen] = fitted.predict(table[~seen])[:, position]
    # The scores can correct any μ, but a wild one makes them noisy. One typing error in X can send
    # a prediction far beyond all outcomes, so we limit the predictions. We never limit an outcome.
    levels = np.unique(outcome)
    mu = mu.clip(2 * levels[0] - levels[-1], 2 * levels[-1] - levels[0])

    cutoffs = propensity.overlap_cutoffs(e, arm, cluster)
    Z = propensity.steady_scale(table).apply(table)
    return CrossFit(
        arms, columns, cutoffs, learnt, levels, index, Z, arm, outcome, cluster, fold, mu, e
    )


class Robustness(NamedTuple):
    """How strong a confounder is: the share of the unexplained variance that it would explain."""

    value: float  # the robustness value: a hidden confounder this strong would erase the average
    covariate: Any  # the strongest observed covariate, as a yardstick
    strength: float  # that of a hidden confounder which is as strong as this covariate
    for_interval: float  # one this strong would bring the interval to 0


@dataclass(frozen=True, eq=False, repr=False)
class CrossFit:
    """What `cross_fit` found. T0 and T1 name arms, with the defaults of an estimator's `effect`.

    `among` says whom an average effect is about: "all" rows (the ATE), the "treated", who got T1
    (the ATT), or the "supported", who have a fair chance of both arms.
    """

    arms: Array  # (k,) sorted labels
    columns: list[Any]  # the covariates' names
    cutoffs: Array  # (k,) a row is supported for an arm if its propensity is above this
    propensity_model: Propensity | None  # None if the propensities were known
    levels: Array  # the values that y takes, sorted. A subset keeps them all
    index: Any  # (n,) the rows' names in a data frame, or else their numbers
    Z: Array  # the standardised covariates, followed by any cluster means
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
        return self.y - self.predictions[self._given]

    def mean(self, arm: Any) -> Estimate:
        """The mean of Γ_arm, which estimates the mean outcome if all rows got that arm."""
        j = arm_position(self.arms, arm)
        parts = self._parts(self._single[j])
        _warn_if_thin(parts, np.mean(~self.supported[:, j]))
        return total(parts).within(0 if self.levels[0] >= 0 else -np.inf, self._reach)

    def average(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Estimate:
        """The mean of Γ_T1 - Γ_T0, which estimates the average effect of T1 against T0."""
        return self._average(T0, T1, among, "the data")

    def ratio(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """mean(T1) / mean(T0), the risk ratio if y is 0 or 1. p is for a true ratio of 1."""
        found, contrast, _ = self._question(T0, T1, "all")
        means = np.where(contrast, found.scores.mean(0), 1)
        for j in np.flatnonzero(contrast):
            if min(means[j], found.y @ (found.arm == j)) <= 0:
                label = self.arms.item(j)
                raise ValueError(f"A ratio needs means above 0, and that of arm {label!r} is not.")
        # We work with log(ratio). An error in a mean m moves log m by 1/m times as much.
        parts = found._parts(contrast / means)
        return ratio(np.prod(means**contrast).item(), parts, self.average(T0=T0, T1=T1))

    def by_group(
        self, groups: Any, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, Estimate]:
        """The average effect in each group. A group that lacks an arm is left out, with a warning.

        Groups must not depend on y. Groups that are cut from a model's predicted effects do, since
        the model learnt from y. To test such predictions, use `heterogeneity`.
        """
        labels, group = as_labels(groups, name="groups")
        check_rows(X=self.index, groups=groups)
        found = {}
        for g, label in enumerate(labels.tolist()):
            try:
                found[label] = self.subset(group == g)._average(T0, T1, among, f"group {label!r}")
            except TooFewRows as error:
                warnings.warn(f"Group {label!r} is left out. {error}", stacklevel=2)
        return found

    def heterogeneity(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """Do rows with a larger predicted effect τ really have a larger effect? p is one-sided.

        This is the slope of real on predicted effects: 1 if the predictions are calibrated, and 0
        if they are noise (Chernozhukov, Demirer, Duflo and Fernández-Val 2018).
        """
        j0, j1 = self._pair(T0, T1)
        self._require(j0, j1)
        pair = self.subset(np.isin(self.arm, [j0, j1]))
        mu = pair.predictions
        e = pair.propensities[:, j1] / pair.propensities[:, [j0, j1]].sum(1)
        tau = mu[:, j1] - mu[:, j0]
        # No row's real effect is seen. But let d be its treatment, 0 or 1, minus its propensity. On
        # average, y exceeds its expected value by d times the real effect. So we regress on d·τ.
        d = (pair.arm == j1) - e
        excess = pair.y - mu[:, j0] - e * tau
        excess -= d * (d @ excess) / (d @ d + 1e-100)  # take out the average effect
        # A fold with high outcomes is predicted from folds with low ones, which would bias the
        # slope. So we centre τ within each fold.
        for f in set(pair.fold):
            rows = pair.fold == f
            tau[rows] -= np.average(tau[rows], weights=d[rows] ** 2 + 1e-100)
        rounding = 1e-6 * np.ptp(mu) + 1e-12 * abs(mu).max()
        if abs(d * tau).max() <= rounding:
            message = "The model predicts one effect for all rows: there is no variation to test."
            warnings.warn(message, stacklevel=2)
            return Estimate(0.0, 0.0, 0.0, 0.0, 1.0)
        slope, errors, weights, _ = quotient(d * tau * excess, (d * tau) ** 2, pair.cluster)
        # Row a helps to predict row b, and b to predict a. Noise that they share by chance thus
        # counts twice, which can double the variance. The root turns (d·τ)² into y's weight.
        return total([Part(slope, 2**0.5 * errors, weights**0.5)], one_sided=True)

    def policy_gain(self, *, maximize: bool = True) -> Estimate:
        """The gain from giving each row its recommended arm, over giving all the best single arm.

        Which single arm is best is itself uncertain. So we compare with each rival in turn, and
        report the least favourable `low` and `p`. p is one-sided.
        """
        self._require(*range(len(self.arms)))
        sign = 1 if maximize else -1
        recommended = self._single[(sign * self.predictions).argmax(1)]
        rivals = self._single[self.rivals]
        needed = recommended + sum(rivals)
        _warn_if_thin([], (needed * ~self.supported).any(1).mean())
        noise = self.residuals**2 @ self._given / self._given.sum(0)
        gains = []
        for rival in rivals:
            change = sign * (recommended - rival)
            # Among the rows for which a rare arm is recommended, perhaps none got it, and then no
            # residual shows the error. So we use at least the error that the propensities imply.
            expected = np.sum(change**2 * noise / self._stable()) ** 0.5 / len(self.y)
            gains.append(total(self._parts(change), one_sided=True, least_se=expected))
        worst = min(gains)._replace(low=min(g.low for g in gains), p=max(g.p for g in gains))
        return worst.within(-self._reach, self._reach)

    def robustness(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Robustness:
        """How strong would a hidden confounder have to be, to account for the whole average?

        Suppose it explains the share c_y of the outcome's unexplained variance, and c_d of the
        arm's. The bias is then at most σ·ν·√(c_y·c_d / (1 - c_d)), where σ² is the mean squared
        residual and ν² the mean squared weight (Chernozhukov, Cinelli, Newey, Sharma and
        Syrgkanis). The robustness value is the c = c_y = c_d at which the bias equals the average.
        """
        found, contrast, treated = self._question(T0, T1, among)
        effect = self.average(T0=T0, T1=T1, among=among)
        pair = found.subset(contrast[found.arm] != 0)
        # σ² = Σ residuals² / n and ν² = n·Σ weights², so n cancels from their product.
        sigma_nu = np.linalg.norm(pair.residuals) * np.linalg.norm(
            found._weights(contrast, treated)
        )
        biases = np.abs([effect.value, np.clip(0, effect.low, effect.high)])
        value, for_interval = _equal_shares(biases / (sigma_nu + 1e-100)).tolist()
        return Robustness(value, *_strongest(pair, contrast[pair.arm]), for_interval)

    def balance(
        self, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, tuple[float, float]]:
        """Each covariate's standardised mean difference: (before weighting, after weighting).

        That is its mean in T1 minus its mean in T0, in standard deviations. Good propensities
        bring it near 0.
        """
        found, contrast, treated = self._question(T0, T1, among)
        Z0, Z1 = (found.Z[contrast[found.arm] == sign] for sign in (-1, 1))
        spread = np.sqrt((Z0.var(0) + Z1.var(0)) / 2) + 1e-9
        gaps = [Z1.mean(0) - Z0.mean(0), found._weights(contrast, treated) @ found.Z] / spread
        return dict(zip(self.columns, map(tuple, gaps.T.tolist()), strict=False))

    # Overlap: for which rows do the data, and not only the model, say what an arm does?

    @property
    def supported(self) -> Array:
        """(n, k): do rows like this one get that arm often enough for us to judge it?"""
        return self.propensities > self.cutoffs

    @property
    def rivals(self) -> Array:
        """Positions of the arms that nearly every row could get. If under two qualify, of all."""
        judged = (~self.supported).mean(0) <= POOR_OVERLAP
        return np.flatnonzero(judged | (judged.sum() < 2))

    def target(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Array:
        """(n,): is this one of the rows that the average is about?"""
        j0, j1 = self._pair(T0, T1)
        targets = {
            "all": self.arm >= 0,
            "treated": self.arm == j1,
            "supported": self.supported[:, [j0, j1]].all(1),
        }
        if among not in targets:
            raise ValueError(f"among must be one of {list(targets)}, but is {among!r}.")
        return targets[among]

    def unsupported(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> float:
        """The share of the target rows that lack overlap, so that their effect is extrapolated.

        If a strict rule assigns the arms, a few rows at its border only seem supported, because
        the border was learnt badly. So the "supported" rows must hold a fifth of one arm.
        """
        j0, j1 = self._pair(T0, T1)
        rows = self.target(T0=T0, T1=T1, among=among)
        if among == "supported":
            enough = any(5 * rows @ got > sum(got) for got in self._given.T[[j0, j1]])
            return 0.0 if enough else float(1 - rows.mean())
        needed = [j0] if among == "treated" else [j0, j1]  # the treated did get T1
        return float(np.mean(~self.supported[rows][:, needed].all(1))) if rows.any() else 1.0

    def effective_size(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> float:
        """The effective sample size of the thinner arm, in equally weighted rows or clusters."""
        found, *question = self._question(T0, T1, among)
        return min(part.size for part in found._parts(*question))

    def subset(self, rows: Any) -> "CrossFit":
        """The same predictions and propensities, for the rows where `rows` is True."""
        mask = np.asarray(rows)
        if mask.dtype != bool or mask.ndim != 1:
            raise ValueError("rows must hold True or False for each row.")
        check_rows(X=self.index, rows=rows)
        by_row = ["index", "Z", "arm", "y", "cluster", "fold", "predictions", "propensities"]
        return replace(self, **{name: getattr(self, name)[mask] for name in by_row})

    def chances(self, X: Any) -> Array:
        """(m, k): the propensity scores of new rows, which are placed in an average cluster."""
        table = as_table(X)
        names = list(getattr(X, "columns", self.columns))
        if table.shape[1] != len(self.columns) or names != self.columns:
            raise ValueError(f"X must have the columns {self.columns}, in that order.")
        if self.propensity_model:
            return self.propensity_model.predict(table)
        if np.ptp(self.propensities, axis=0).any():
            raise ValueError("The propensities were given row by row, so new rows have none.")
        return self.propensities[[0] * len(table)]

    # The steps that the checks share. A contrast says how much each arm counts, such as -1 for T0
    # and 1 for T1. `treated` is the arm whose rows a mean is about, or None if it is about all.

    @property
    def _single(self) -> Array:
        """Row j is the contrast that counts arm j alone."""
        return np.eye(len(self.arms))

    @property
    def _given(self) -> Array:
        """(n, k): did the row get that arm?"""
        return self._single[self.arm] > 0

    @property
    def _reach(self) -> float:
        """If y is 0 or 1, no mean and no difference of means can pass 1."""
        return 1 if set(self.levels) <= {0, 1} else np.inf

    def _pair(self, T0: Any, T1: Any) -> tuple[int, int]:
        j0, j1 = arm_pair(self.arms, T0, T1)
        if j0 == j1:
            raise ValueError(f"T0 and T1 must name two of the arms, but both are {T1!r}.")
        return j0, j1

    def _require(self, *positions: Any) -> None:
        for j in positions:
            if len(set(self.cluster[self.arm == j])) < 2:
                label = self.arms.item(j)
                raise TooFewRows(f"Under 2 independent rows of arm {label!r} are left to compare.")

    def _question(self, T0: Any, T1: Any, among: str) -> tuple["CrossFit", Array, Any]:
        """The rows to use, the contrast, and `treated`.

        A cluster that lacks one of the two arms has a propensity of 0 for it, and cannot tell the
        effect from its own baseline. As a regression with an intercept for each cluster does, we
        let the other clusters speak for it, provided that there are some.
        """
        j0, j1 = self._pair(T0, T1)
        rows = self.target(T0=T0, T1=T1, among=among)
        if among != "supported":
            rows = self.propensities[:, [j0, j1]].all(1)
            rows |= len(set(self.cluster[rows])) < 2
        found = self.subset(rows)
        found._require(j0, j1)
        return found, self._single[j1] - self._single[j0], j1 if among == "treated" else None

    def _average(self, T0: Any, T1: Any, among: str, name: str) -> Estimate:
        found, *question = self._question(T0, T1, among)
        parts = found._parts(*question)
        _warn_if_thin(parts, self.unsupported(T0=T0, T1=T1, among=among), name)
        return total(parts).within(-self._reach, self._reach)

    def _parts(self, contrast: Array, treated: Any = None) -> list[Part]:
        """The mean of Σⱼ contrastⱼ·Γⱼ, in parts: the mean prediction, and each arm's correction."""
        contrast = np.atleast_2d(contrast)
        target = (self.arm == treated) | (treated is None)
        parts = [quotient(target * (contrast * self.predictions).sum(1), target, self.cluster)]
        e = self._stable(treated)
        corrections = contrast * (scores(self.predictions, e, self.arm, self.y) - self.predictions)
        for j in np.flatnonzero(contrast.any(0)):
            self._require(j)
            weights = (self.arm == j) / e[:, j]
            part = quotient(corrections[:, j], weights, self.cluster)
            share = weights / weights.sum()
            parts.append(part._replace(jump=np.sum(share * contrast[:, j]) * self._jump(share)))
        return parts

    def _jump(self, share: Array) -> float:
        """How far one more rare outcome would move an arm's mean: 1/m for an event among m rows.

        Rare outcomes skew the residuals r, and Σr³/Σr² is about the size of one such outcome. An
        arm with no events shows no skew, so we add two imaginary residuals to it. One is typical
        of all arms. The other is the smallest possible event: the least gap between values of y.
        """
        step = min(np.diff(self.levels), default=0)
        step *= np.sign(self.levels[[0, -1]].mean() - share @ self.y)
        centres = np.bincount(self.arm, self.residuals) / np.bincount(self.arm).clip(1)
        r = np.append(self.residuals - centres[self.arm], step)
        m = 1 / (share @ share)
        squares = np.append(m * share + 1 / len(share), 1) * r**2
        return r @ squares / (squares.sum() + 1e-100) / m

    def _stable(self, treated: Any = None) -> Array:
        """(n, k): e, adjusted so that the weights 1/e behave well.

        A floor keeps any row from weighing over √m times the usual, in an arm of m rows. Each arm's
        weights are then scaled to sum to n, which gives Hájek weights. They make the arm resemble
        all rows. For the ATT we multiply them by e_treated, so that it resembles the treated.
        """
        e = self.propensities.clip(self._given.sum(0).clip(1) ** 0.5 / len(self.y))
        if treated is not None:
            e /= self.propensities[:, [treated]].clip(1e-12)
            e[:, treated] = 1
        means = (self._given / e).mean(0)
        return e * np.where(means, means, 1)

    def _weights(self, contrast: Array, treated: Any) -> Array:
        """(n,): how much each row's outcome counts. They sum to 1 in T1, and to -1 in T0."""
        return self._given / self._stable(treated) @ contrast / len(self.y)


def _equal_shares(bias: Array) -> Array:
    """The c for which c / √(1 - c) = bias."""
    return 2 * bias / (bias + np.hypot(bias, 2))


def _strongest(pair: CrossFit, t: Array) -> tuple[Any, float]:
    """The strongest covariate, and Cinelli and Hazlett's (2020) bound for a confounder as strong.

    Columns of one name, such as a category's one-hot columns, count as one covariate. Each is rated
    with the others held fixed, so age and the year of birth would hide each other. Hence we go from
    the strongest down, and skip a covariate if those before it explain most of it.
    """
    columns = pair.columns
    blocks = {name: [c for c, own in enumerate(columns) if own == name] for name in columns}
    Z = pair.Z.clip(-FAR, FAR)
    cov = np.cov([*Z.T, t, pair.y / (pair.y.std() or 1)])  # t is column -2, and y is column -1
    cov += 1e-9 * np.eye(len(cov))

    def left(held: list[int], wanted: list[int]) -> float:
        """The variance of the wanted columns that a linear regression on the held ones leaves."""
        cross = cov[held][:, wanted]
        return cov[wanted, wanted].sum() - np.vdot(
            cross, np.linalg.solve(cov[held][:, held], cross)
        )

    def strength(name: Any, others: list[int]) -> float:
        # Cohen's f² is R² / (1 - R²), for the covariate's partial R² in the arm or the outcome. We
        # subtract what noise would explain. Cluster means are always held fixed.
        block = blocks[name]
        held = [c for c in others if c not in block] + [*range(len(columns), Z.shape[1])]
        f2_d, f2_y = (
            max(left(given, [c]) / left(given + block, [c]) - 1 - len(block) / len(t), 0)
            for given, c in [(held, -2), ([*held, -2], -1)]
        )
        # A hidden twin of this covariate would rate above the covariate's own R². It is measured
        # against the smaller variance that is left, and within an arm the twins become correlated.
        c_d = min(f2_d, 1 - 1e-9)
        c_y = min(f2_y * (1 + c_d) / (1 - c_d), 1)
        return float(_equal_shares(np.sqrt(c_y * c_d / (1 - c_d))))

    kept: list[int] = []
    for name in sorted(blocks, key=lambda name: -round(strength(name, []), 6))[:100]:
        if left(kept, blocks[name]) > left([], blocks[name]) / 2:
            kept += blocks[name]
    rated = {name: strength(name, kept) for name in blocks if blocks[name][0] in kept}
    return max(rated.items(), key=lambda item: item[1])


class TooFewRows(ValueError):
    """A subset of the rows lacks an arm that a figure needs."""


def _warn_if_thin(parts: list[Part], unsupported: float, name: str = "the data") -> None:
    if unsupported > POOR_OVERLAP:
        message = f"Poor overlap: {unsupported:.0%} of {name} almost never get one of the arms."
        warnings.warn(message, OverlapWarning, stacklevel=2)
    if parts and (few := min(part.size for part in parts)) < FEW_ROWS:
        message = f"An arm of {name} has an effective sample size of {few:.0f}: a rough interval."
        warnings.warn(message, stacklevel=2)


def _check_model(model: Any) -> None:
    complete = all(hasattr(model, name) for name in ("clone", "fit", "predict"))
    if isinstance(model, type) or not complete or "dose" in inspect.signature(model.fit).parameters:
        raise ValueError(
            "cross_fit needs a model such as OLS2(), with clone(), fit(X, t=, y=) and predict(X), "
            f"but got {model!r}. docs/interface.md shows how to wrap any other in an Estimator. "
            "It compares arms, so for a model of doses see docs/doses.md."
        )
