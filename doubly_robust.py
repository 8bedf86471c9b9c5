"""Should an estimator be believed? Check it against outcomes that it did not see.

`cross_fit` gives each row a prediction μⱼ(x) for every arm j, and a propensity eⱼ(x), the chance
of getting that arm. Both come from fits to other rows. The row's score for arm j is

    Γⱼ = μⱼ(x) + [t = j]·(y - μⱼ(x)) / eⱼ(x)

If μ is right, the residuals average 0 under any weights. If e is right, the weighted residuals
repair a wrong μ. So the mean of Γⱼ is right if either is (Robins, Rotnitzky and Zhao 1994).
Neither helps against a hidden confounder.
Copy this file with nets.py, estimator.py and metaite_inputs.py.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from estimator import Array, Scale, as_labels, as_numbers, as_table, check_rows, rows_by_arm

POOR_OVERLAP = 0.1  # an average is in doubt once this share of its rows is unsupported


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


def cross_fit(
    model: Any, X: Any, *, t: Any, y: Any, clusters: Any = None, folds: int = 5, seed: int = 0
) -> "CrossFit":
    """Fit a clone of `model` without each fold. Rows with one label in `clusters` may be alike."""
    table = as_table(X)
    arms, arm = as_labels(t)
    outcome = as_numbers(y, "y")
    cluster = np.arange(len(arm)) if clusters is None else _labels(clusters, "clusters")[1]
    check_rows(X=X, t=t, y=y, clusters=t if clusters is None else clusters)
    fold = _deal_folds(np.random.default_rng(seed), arms, arm, cluster, folds)

    predictions = np.empty((len(arm), len(arms)))
    for f in np.unique(fold):
        seen = fold != f
        fitted = model.clone().fit(table[seen], t=arms[arm[seen]], y=outcome[seen])
        predictions[~seen] = fitted.predict(table[~seen])

    Z = Scale.of(table).apply(table)
    propensities, penalty = _cross_fit_propensities(Z, arm, fold)
    columns = list(getattr(X, "columns", range(Z.shape[1])))
    return CrossFit(
        arms, arm, outcome, Z, columns, cluster, fold, predictions, propensities, penalty
    )


def _labels(values: Any, name: str) -> tuple[Array, Array]:
    try:
        return as_labels(values)
    except ValueError as error:
        raise ValueError(f"{name} must hold a label for each row, as t does: {error}") from None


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


def fit_propensity(Z: Array, arm: Array, penalty: float) -> Callable[[Array], Array]:
    """Multinomial regression, e(z) = softmax(b + z·W), with the penalty `penalty`·‖W‖²/2."""
    design = np.insert(Z, 0, 1.0, axis=1)
    given = np.eye(arm.max() + 1)[arm]
    ridge = np.diag([0.0] + [penalty] * Z.shape[1])  # b is free

    def loss(W: Array) -> float:
        return _log_loss(_softmax(design @ W), arm) + np.sum(W * (ridge @ W)) / 2

    W = np.zeros((design.shape[1], given.shape[1]))
    W[0] = np.log(given.mean(0))
    for _ in range(100):
        e = _softmax(design @ W)
        slope = design.T @ (e - given) + ridge @ W
        # Newton's method. The curvature diag(e) - e·eᵀ is at most diag(e), which parts the arms.
        curvature = [design.T * e_j @ design + ridge for e_j in e.T]
        step = np.linalg.solve(curvature, slope.T[..., None])[..., 0].T
        if np.sum(step * slope) < 1e-3:
            break
        while loss(W - step) > loss(W):
            step /= 2
        W -= step
        W -= W.mean(1, keepdims=True)  # what all arms share changes no e, but is penalised
    return lambda new: _softmax(W[0] + new @ W[1:])


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(1, keepdims=True)) + 1e-12  # no chance is exactly 0
    return odds / odds.sum(1, keepdims=True)


def _log_loss(e: Array, arm: Array) -> float:
    return -np.log(e[np.arange(len(arm)), arm]).sum()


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


def supported(propensities: Array, arm: Array) -> Array:
    """(n, k): do rows like this one get arm j at least a tenth as often as rows do in general?"""
    return propensities >= np.bincount(arm) / len(arm) / 10


class _Part(NamedTuple):
    """One term of an estimate."""

    value: float
    errors: Array  # what each cluster adds to its error
    weights: Array  # how much each cluster's outcomes count


def _ratio(top: Array, bottom: Array, cluster: Array) -> _Part:
    """Σ top / Σ bottom. A weighted mean is such a ratio, and so is a regression slope."""
    value = top.sum() / bottom.sum()
    share = np.bincount(cluster, bottom) / bottom.sum()
    errors = np.bincount(cluster, top - value * bottom) / bottom.sum()
    # A cluster pulls the value its way, which hides some of its error: hence n - 1 in a variance.
    return _Part(value, errors / np.sqrt(np.maximum(1 - share, 1e-12)), share)


def _effective_clusters(parts: list[_Part]) -> float:
    """How many equal clusters would pin the variance down as well (Satterthwaite's rule)."""
    variances = np.sum([part.weights**2 for part in parts], axis=0)
    return variances.sum() ** 2 / np.sum(variances**2)


def _estimate(parts: list[_Part], one_sided: bool = False, least_se: float = 0.0) -> Estimate:
    """The sum of the parts, with a t interval, since a rare arm leaves its variance in doubt."""
    value = float(sum(part.value for part in parts))
    se = max(least_se, float(np.linalg.norm(sum(part.errors for part in parts))))
    t, tail = _student_tail(df=max(1.0, _effective_clusters(parts) - 1))
    margin = se * float(np.interp(-0.025, -tail, t))
    above = float(np.interp(value / se, t, tail)) if se else 0.5 - 0.5 * np.sign(value)
    p = above if one_sided else 2 * min(above, 1 - above)
    return Estimate(value, se, value - margin, value + margin, float(p))


def _student_tail(df: float) -> tuple[Array, Array]:
    """A table of t and P(T > t). With t = √df·tan θ, the density of θ is ∝ cos(θ)^(df - 1)."""
    df = min(df, 5000)  # as good as normal
    theta = np.linspace(-np.pi / 2, np.pi / 2, 20_001)
    density = np.cos(theta) ** (df - 1)
    tail = np.cumsum(density[::-1])[::-1] - density / 2
    return np.sqrt(df) * np.tan(theta), tail / density.sum()


def _equal_shares(bias: Array) -> Array:
    """The c for which c / √(1 - c) = bias."""
    return 2 * bias / (bias + np.sqrt(bias**2 + 4))


def _partial_r2(design: Array, target: Array) -> Array:
    """For each column, the share it explains of what the other columns leave unexplained."""
    design = design - design.mean(0)
    target = target - target.mean()
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
    slopes = inverse @ design.T @ target
    explained = slopes**2 / (np.diag(inverse) + 1e-12)
    return explained / (explained + np.sum((target - design @ slopes) ** 2) + 1e-12)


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
    penalty: float  # of the propensity model

    @property
    def residuals(self) -> Array:
        """(n,): y - μ, under the arm that the row got."""
        return self.y - self.predictions[np.arange(len(self.y)), self.arm]

    def average(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Estimate:
        """The mean of Γ_T1 - Γ_T0, over "all" rows or the "treated", who got T1."""
        everyone = np.ones(len(self.y), bool)
        return self._average(*self._pair(T0, T1), among, everyone, "the data")

    def by_group(
        self, groups: Any, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, Estimate]:
        """The average within each label of `groups`. One that lacks an arm gets a warning only."""
        j0, j1 = self._pair(T0, T1)
        labels, group = _labels(groups, "groups")
        check_rows(y=self.y, groups=group)
        found = {}
        for g, label in enumerate(labels.tolist()):
            if min(len(set(self.cluster[(group == g) & (self.arm == j)])) for j in (j0, j1)) < 2:
                _warn(f"Group {label!r} is left out: it needs 2 independent rows of each arm.")
            else:
                found[label] = self._average(j0, j1, among, group == g, f"group {label!r}")
        return found

    def unsupported(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> float:
        """The share of rows for which the average rests on the model alone, for lack of overlap."""
        return self._unsupported(*self._pair(T0, T1), among, np.ones(len(self.y), bool))

    def balance(
        self, *, T0: Any = None, T1: Any = None, among: str = "all"
    ) -> dict[Any, tuple[float, float]]:
        """Each covariate's mean in T1 minus that in T0, in deviations: (as found, weighted)."""
        j0, j1 = self._pair(T0, T1)
        Z0, Z1 = self.Z[self.arm == j0], self.Z[self.arm == j1]
        spread = np.sqrt((Z0.var(0) + Z1.var(0)) / 2) + 1e-9
        before = (Z1.mean(0) - Z0.mean(0)) / spread
        weights = self._weights(among, j1)
        after = (weights[:, j1] - weights[:, j0]) @ self.Z / len(self.Z) / spread
        return {name: (float(before[c]), float(after[c])) for c, name in enumerate(self.columns)}

    def heterogeneity(self, *, T0: Any = None, T1: Any = None) -> Estimate:
        """The slope of real effects on predicted ones: 1 if calibrated, 0 if they are noise.

        Chernozhukov, Demirer, Duflo and Fernández-Val 2018. p is one-sided.
        """
        j0, j1 = self._pair(T0, T1)
        rows = np.isin(self.arm, [j0, j1])
        mu, chances, fold = self.predictions[rows], self.propensities[rows], self.fold[rows]
        e = chances[:, j1] / (chances[:, j0] + chances[:, j1])
        d = (self.arm[rows] == j1) - e
        tau = mu[:, j1] - mu[:, j0]
        surprise = self.y[rows] - mu[:, j0] - e * tau  # ≈ d·(the real effect)
        surprise -= d * (d @ surprise) / (d @ d)  # less the part of the average effect
        # A fold with high outcomes is predicted from folds with low ones. So rows are compared
        # only within their fold.
        for f in np.unique(fold):
            tau[fold == f] -= np.average(tau[fold == f], weights=d[fold == f] ** 2)
        if np.abs(tau).max() <= 1e-6 * np.abs(mu - mu.mean()).max() + 1e-12 * np.abs(mu).max():
            _warn("The model predicts one effect for all rows, so there is no variation to test.")
            return Estimate(0.0, 0.0, 0.0, 0.0, 1.0)
        slope = _ratio(d * tau * surprise, (d * tau) ** 2, self.cluster[rows])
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
        single = np.eye(len(self.arms))
        recommended = single[(sign * self.predictions).argmax(1)]
        noise = np.bincount(self.arm, self.residuals**2) / np.bincount(self.arm)
        gains = []
        for j in range(len(self.arms)):
            change = sign * (recommended - single[j])
            # Where a rare arm is recommended, perhaps no row got it, and no residual shows the
            # doubt. So the error is at least that which the propensities lead one to expect.
            expected = np.sqrt(np.sum(change**2 * noise / self._floored())) / len(self.y)
            parts = self._mean_score(change, np.ones(len(self.y)), self._weights())
            gains.append(_estimate(parts, one_sided=True, least_se=float(expected)))
        least = min(gains, key=lambda gain: gain.value)
        return least._replace(low=min(g.low for g in gains), p=max(g.p for g in gains))

    def robustness(self, *, T0: Any = None, T1: Any = None, among: str = "all") -> Robustness:
        """The share c of both outcome and arm that a confounder must explain to erase the average.

        One that explains the shares c_y and c_d biases it by at most σ·ν·√(c_y·c_d / (1 - c_d)),
        where σ² is the mean squared residual and ν² the mean squared weight (Chernozhukov,
        Cinelli, Newey, Sharma and Syrgkanis). Observed covariates are rated by linear fits.
        """
        j0, j1 = self._pair(T0, T1)
        sigma = np.sqrt(np.mean(self.residuals**2))
        weights = self._weights(among, j1)
        nu = np.sqrt(np.mean((weights[:, j1] - weights[:, j0]) ** 2))
        effect = self.average(T0=T0, T1=T1, among=among).value
        value = _equal_shares(abs(effect) / (sigma * nu + 1e-100))

        rows = np.isin(self.arm, [j0, j1])
        treated = 1.0 * (self.arm[rows] == j1)
        c_d = _partial_r2(self.Z[rows], treated)
        c_y = _partial_r2(np.column_stack([self.Z[rows], treated]), self.y[rows])[:-1]
        strengths = _equal_shares(np.sqrt(c_y * c_d / (1 - c_d + 1e-12)))
        return Robustness(float(value), self.columns[strengths.argmax()], float(strengths.max()))

    def _pair(self, T0: Any, T1: Any) -> tuple[int, int]:
        arms = self.arms.tolist()
        j0 = arms.index(T0) if T0 in arms else 0
        others = [j for j, label in enumerate(arms) if j != j0 and T1 in (None, label)]
        if T0 not in (None, *arms) or len(others) != 1:
            raise ValueError(f"T0 and T1 must name two of the arms {arms}, not {T0!r} and {T1!r}.")
        return j0, others[0]

    def _floored(self) -> Array:
        """e, raised so that no row weighs over √m times the usual in an arm of m rows."""
        sizes = np.bincount(self.arm)
        return np.maximum(self.propensities, np.sqrt(sizes) / len(self.arm))

    def _weights(self, among: str = "all", j1: int = 0) -> Array:
        """(n, k): [t = j] / eⱼ makes arm j resemble all rows, and e_T1 times that the treated."""
        given = np.eye(len(self.arms))[self.arm]
        weights = given / self._floored()
        if among == "treated":
            weights *= self.propensities[:, [j1]]
            weights[:, j1] = given[:, j1]
        elif among != "all":
            raise ValueError(f'among must be "all" or "treated", but is {among!r}.')
        return weights / weights.mean(0)

    def _mean_score(self, contrast: Array, target: Array, weights: Array) -> list[_Part]:
        """The mean of Σⱼ contrastⱼ·Γⱼ: the mean prediction, and each arm's weighted residual."""
        predicted = np.sum(contrast * self.predictions, axis=1)
        parts = [_ratio(target * predicted, 1.0 * target, self.cluster)]
        for c, w in zip(contrast.T, weights.T, strict=True):
            if c.any():
                parts.append(_ratio(c * w * self.residuals, w, self.cluster))
        return parts

    def _unsupported(self, j0: int, j1: int, among: str, rows: Array) -> float:
        has = supported(self.propensities, self.arm)
        if among == "treated":
            return float(1 - has[rows & (self.arm == j1), j0].mean())
        return float(1 - (has[rows, j0] & has[rows, j1]).mean())

    def _average(self, j0: int, j1: int, among: str, rows: Array, name: str) -> Estimate:
        weights = self._weights(among, j1) * rows[:, None]
        target = rows if among == "all" else rows & (self.arm == j1)
        single = np.eye(len(self.arms))
        parts = self._mean_score(single[[j1]] - single[[j0]], target, weights)
        if (share := self._unsupported(j0, j1, among, rows)) > POOR_OVERLAP:
            _warn(f"Poor overlap: {share:.0%} of {name} almost never get one of the two arms.")
        few = min(1 / np.sum(part.weights**2) for part in parts)
        if few < 9.5:
            _warn(f"An arm of {name} is worth only {few:.0f} rows or clusters: a rough interval.")
        return _estimate(parts)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
