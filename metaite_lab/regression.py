"""The textbook analysis of a randomised trial with small arms: y ~ arm + block + covariates.

Cross-fitting wastes most of an arm of four rows, so such a trial is better served by least
squares. `regression` fits the model, and the `Trial` that it returns answers three questions in
the usual order. Do the arms differ at all? How far is each from the control? Which is the best,
once we allow for the winner's luck?

A block is a set of similar rows, such as a pair or a field, within which the arms were randomised.
The model gives each block a level of its own, so arms are compared only within blocks. With two
arms in pairs this is the paired t test, and with two large arms and no blocks it is Welch's test.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from estimator import Array, Scale, arm_position, as_labels, as_numbers, as_table, check_rows
from intervals import Estimate, f_tail, satterthwaite, t_estimate
from propensity import one_hot

MANY_BLOCKS = 10  # from this many, blocks count as a sample of the blocks that could have been
DRAWS = 4000  # from the posterior, for the shrunken intervals and the probability of being best


def regression(
    *, t: Any, y: Any, blocks: Sequence[Any] = (), X: Any = None, clusters: Any = None
) -> "Trial":
    """Fit y = arm + blocks + X·slopes + error by least squares.

    t         (n,) each row's arm, as any labels
    y         (n,) its outcome
    blocks    a list of (n,) columns of labels, such as [pair], or [row, column] for a Latin square
    X         (n, p) covariates that were fixed before the arms were assigned
    clusters  (n,) labels, if rows that share one are not independent

    Raises ValueError if some arms cannot be compared, or if no rows are left to estimate the error.
    """
    arms, arm = as_labels(t)
    for column in (y, *blocks, X, clusters):
        check_rows(t=t, another=t if column is None else column)
    y = as_numbers(y, "y")
    factors, unit = _design(arm, blocks, clusters)

    # Subtracting each block's means gives the same fit as a one-hot column for each block (the
    # Frisch-Waugh-Lovell theorem). We do so for the factor with most levels, to make pairs cheap.
    block, *others = sorted(factors, key=np.max, reverse=True)
    given = one_hot(arm)
    shares = given.mean(0)
    X = as_table(0 * y if X is None else X)
    design = _within(np.hstack([given, *map(one_hot, others), Scale.of(X).apply(X)]), block)
    inverse = np.linalg.pinv(design.T @ design, 1e-11)  # a column may repeat others, at no harm
    residuals = _within(y, block) - design @ (inverse @ (y @ design))

    # The fit leans towards each unit by that unit's leverage h, so its squared residual shows only
    # the share 1 - h of its variance. These shares add up to the residual degrees of freedom.
    size = np.bincount(unit)
    units = means_by(design, unit)
    leverage = size * np.sum(units @ inverse * units, 1)
    leverage += means_by(_count(crossed(unit, block)) / _count(block), unit)
    left = np.maximum(1 - leverage, 1e-9)
    if left.sum() < 0.5:
        raise ValueError(
            "The arms, blocks and covariates need as many parameters as there are independent rows "
            f"or clusters ({len(size):,}), or more. That leaves nothing to estimate the error with."
        )

    # An adjusted mean is the mean of y, plus the arm's coefficient, minus the average coefficient.
    # That is a weighted sum of the outcomes, and in it no other arm's true mean may be left.
    effects = inverse[: len(arms)] - shares @ inverse[: len(arms)]
    if not np.allclose(effects @ (design.T @ given) + shares, np.eye(len(arms)), atol=1e-4):
        raise ValueError(
            "Some arms cannot be compared: no chain of shared blocks connects them, or a covariate "
            "tells them apart. Analyse each connected set of arms by itself."
        )
    means = y.mean() + effects @ (y @ design)
    weights = size * (1 / len(y) + effects @ units.T)

    # An arm estimates its own variance if it has over 4 degrees of freedom for that, which takes
    # about six rows. The smaller arms form one group, and pool theirs.
    unit_arm = means_by(arm, unit).astype(int)
    group = as_labels(np.where(np.bincount(unit_arm, left)[unit_arm] > 4.01, unit_arm, -1))[1]
    squares = np.bincount(group, np.bincount(unit, residuals) ** 2)
    shown = np.bincount(group, size**2 * left)
    pooled = squares.sum() / shown.sum() + 1e-20 * y.var() + 1e-50  # never 0, even without noise
    variances = (squares + 1e-7 * pooled) / (shown + 1e-7)  # a group with no residual gets `pooled`
    df = np.maximum(shown**2 / np.bincount(group, size**4.0 * left), 1)
    return Trial(arms, means, weights, group, variances, df, pooled, _unseen(y, arm))


class FTest(NamedTuple):
    """The F statistic, its two degrees of freedom, and its p-value."""

    f: float
    df1: float
    df2: float
    p: float


class Shrunken(NamedTuple):
    """An arm's posterior mean, its 95% interval, and the probability that it is the best arm."""

    value: float
    low: float
    high: float
    best: float


class Trial(NamedTuple):
    """What `regression` found, for k arms in u independent units. A unit is usually one row."""

    arms: Array  # (k,) the sorted labels
    means: Array  # (k,) adjusted means: the mean outcome if every row had got that arm
    weights: Array  # (k, u) how much each unit's mean outcome counts in each adjusted mean
    group: Array  # (u,) the group of units with which this one shares a variance
    variances: Array  # the variance of a unit's mean outcome, in each group
    df: Array  # the degrees of freedom of each of those variances
    pooled: float  # the variance, if all units are taken to share one
    unseen: Array  # (k,) what rare events add to the variance of each mean; usually 0

    def any_difference(self) -> FTest:
        """The overall test, of the hypothesis that all arms have the same mean.

        With one pooled variance, this is the F test of the analysis of variance. Otherwise the
        denominator and both degrees of freedom allow for the unequal variances (Box 1954).
        """
        # F is the arms' sum of squares, means·P·means, over what noise alone would give.
        deviations = self.weights - self.weights.mean(0)
        P = np.linalg.pinv(deviations @ deviations.T, 1e-11)
        noise = P @ deviations * self._noise(self.variances)
        expected = np.bincount(self.group, np.sum(noise * deviations, 0))  # from each group
        centred = self.means - self.means.mean()
        f = float(centred @ P @ centred / expected.sum())
        df1 = satterthwaite(np.linalg.eigvals(noise @ deviations.T).real)
        df2 = satterthwaite(expected, self.df)
        return FTest(f, df1, df2, f_tail(f, df1, df2))

    def mean(self, arm: Any) -> Estimate:
        """One arm's adjusted mean."""
        return self._estimate([arm], [1])

    def difference(self, *, T0: Any, T1: Any) -> Estimate:
        """The adjusted mean of T1 minus that of T0. `holm` corrects the p-values of several."""
        if T0 == T1:
            raise ValueError(f"T0 and T1 must name two of the arms, but both are {T1!r}.")
        return self._estimate([T0, T1], [-1, 1])

    def shrunken(self, *, maximize: bool = True, seed: int = 0) -> dict[Any, Shrunken]:
        """Each arm's empirical Bayes mean, sorted from the best arm down.

        The arm that came first probably had good luck as well as a good mean: the winner's curse.
        So we give the true means a normal prior with spread τ. An adjusted mean with variance v
        then keeps only the share τ² / (τ² + v) of its distance from the other arms.

        The data say what τ is, but only roughly, so we average over its posterior. A normal prior
        would also drag one truly exceptional arm down to the rest. We therefore allow that one
        arm stands outside the prior. Its odds are 4 to 1, since to miss such an arm is the worse
        mistake: at even odds, a lone winner's interval held its truth in only 0.85 of trials.
        """
        k = len(self.arms)
        # Variances from a few rows are noisy too, so they are shrunk in the same way, as in limma.
        excess = self.variances / self.pooled - 1
        spread = max(0, np.mean(excess**2 - 2 / self.df))
        noise = self._noise(self.pooled * (1 + excess * spread / (spread + 2 / self.df)))
        V = self.weights * noise @ self.weights.T  # the covariance of the adjusted means' errors

        # The prior says nothing of the overall level, so only contrasts between arms inform it.
        # The columns of U are k - 1 contrasts whose errors are independent, with variances v.
        centre = np.eye(k) - 1 / k
        v, U = (part[..., 1:] for part in np.linalg.eigh(centre @ V @ centre))
        contrasts = self.means @ U
        # We try 200 values of τ, which are equally likely under a half-Cauchy prior.
        tau = np.sqrt(self.means.var() + v.mean()) * np.tan(np.arange(0.5, 200) * np.pi / 400)
        precision = 1 / (v + tau[:, None] ** 2)
        log_likelihood = np.sum(np.log(precision) - precision * contrasts**2, 1) / 2

        # Suppose that arm j is the exception, and that its jump has a prior 5 standard errors wide.
        # The jump is then estimated as gain·score, and the log likelihood rises by `evidence`.
        gain = 25 / 26 / (precision @ U.T**2)
        score = precision * contrasts @ U.T
        evidence = gain * score**2 / 2 - np.log(26) / 2
        # The posterior has a row for each τ, a column for each arm, and a last column for no arm.
        log_posterior = log_likelihood[:, None] + np.insert(evidence + np.log(4 / k), k, 0, 1)
        posterior = np.exp(log_posterior - log_posterior.max()).ravel()
        rng = np.random.default_rng(seed)
        i, j = np.divmod(rng.choice(len(posterior), DRAWS, p=posterior / posterior.sum()), k + 1)

        def luck(contrasts: Array) -> Array:
            """(DRAWS, k): by Bayes' rule, the part of each mean that is error, for each τ and j."""
            jump = np.eye(k + 1, k)[j] * gain[i] * (precision[i] * contrasts @ U.T)
            return precision[i] * (contrasts - jump @ U) @ (V @ U).T

        # The same rule, applied to a trial simulated from the prior, shows how far it can be off.
        # No arm is simulated with less noise than its own rows show, and 1 + 3/df widens that about
        # as much as Student's t does.
        own = self.variances * (1 + 3 / self.df)
        wide = self.weights * np.maximum(noise, own[self.group]) @ self.weights.T
        errors = rng.multivariate_normal(np.zeros(k), wide + np.diag(self.unseen), DRAWS)
        simulated = rng.normal(errors, tau[i, None])
        expected = self.means - luck(contrasts)
        draws = expected + luck(simulated @ U) - errors
        values = expected.mean(0)

        sign = 1 if maximize else -1
        low, high = np.quantile(draws, [0.025, 0.975], axis=0)
        best = np.bincount(np.argmax(sign * draws, 1), minlength=k) / DRAWS
        table = np.column_stack([values, low, high, best]).tolist()
        return {self.arms.item(j): Shrunken(*table[j]) for j in np.argsort(-sign * values)}

    def _estimate(self, arms: list[Any], signs: list[int]) -> Estimate:
        """A signed sum of these arms' means, with Welch and Satterthwaite's degrees of freedom."""
        at = [arm_position(self.arms, arm) for arm in arms]
        parts = np.bincount(self.group, (signs @ self.weights[at]) ** 2) * self.variances
        se = np.sqrt(parts.sum() + self.unseen[at].sum())
        return t_estimate(float(signs @ self.means[at]), se, satterthwaite(parts, self.df))

    def _noise(self, variances: Array) -> Array:
        """(u,): each unit's variance. A few rare events cannot show an arm's own, so they pool."""
        return np.where(self.unseen.any(), self.pooled, variances[self.group])


def holm(p: Any) -> Array:
    """p-values adjusted by Holm's method, so that the risk of any false finding stays below 5%.

    The smallest of m p-values is multiplied by m, the next by m - 1, and so on. None may overtake
    the one before it.
    """
    order = np.argsort(p)
    adjusted = np.maximum.accumulate(np.sort(p) * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def _design(arm: Array, blocks: Sequence[Any], clusters: Any) -> tuple[list[Array], Array]:
    """The factors to adjust for, and each row's independent unit, all as codes from 0.

    Rows of one arm in one cluster err together, so they are one unit. So are several rows of one
    arm in one of many blocks, since they share whatever suits that arm to that block. This is the
    arm-by-block interaction. Of the possible units we take the largest, which is the safest.
    """
    factors = [as_labels(column)[1] for column in blocks]
    many = MANY_BLOCKS / 2 if arm.max() >= 9 else MANY_BLOCKS  # among ten arms, it shows sooner
    cells = [crossed(block, arm) for block in factors if block.max() + 1 >= many]
    units = [np.arange(len(arm)), *(cell for cell in cells if np.bincount(cell).mean() >= 1.5)]
    if clusters is not None:
        cluster = as_labels(clusters)[1]
        units.append(crossed(cluster, arm))
        if means_by(_within(arm, cluster) ** 2, cluster).all():
            factors.append(cluster)  # each holds several arms, so it is a block as well
    return [0 * arm, *factors], min(units, key=np.max)


def _unseen(y: Array, arm: Array) -> Array:
    """(k,): the variance that three unseen events would bring to each arm's mean.

    This is for an outcome that mostly takes one value, such as a binary one, or sales. An arm with
    no events has a sample variance of 0, though by the rule of three it could easily have had
    three. The allowance fades as the share of events nears a half.
    """
    events = np.abs(y - np.quantile(y, 0.5, method="lower"))
    if not 0 < np.mean(events > 0) <= 0.5:
        return np.zeros(arm.max() + 1)
    size = np.sum(events**3) / np.sum(events**2)  # 1 if y is binary; else a rather large event
    return 3 * (size * (1 - 2 * means_by(events > 0, arm)) / np.bincount(arm)) ** 2


def crossed(*codes: Array) -> Array:
    """A code, counted from 0, for each combination of the given codes that occurs."""
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()


def _count(codes: Array) -> Array:
    """(n,): how many rows share this row's code."""
    return np.bincount(codes)[codes]


def means_by(values: Array, codes: Array) -> Array:
    """The mean of the rows that share each code. `values` is (n,) or (n, p)."""
    sums = np.zeros((codes.max() + 1, *values.shape[1:]))
    np.add.at(sums, codes, values)
    return (sums.T / np.bincount(codes)).T


def _within(values: Array, codes: Array) -> Array:
    return values - means_by(values, codes)[codes]
