"""Confidence intervals and p-values, for means of rows that may be weighted and clustered.

An interval is an estimate plus or minus t standard errors, where t comes from Student's
distribution. The file begins with that distribution, which it gets from Fisher's F. Then come the
standard error of a weighted mean, ratios of means, and rows that were entered twice.
Copy it with estimator.py.
"""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from estimator import Array


class Estimate(NamedTuple):
    """An estimate, its standard error, its 95% interval, and the p-value for a true value of 0."""

    value: float
    se: float
    low: float
    high: float
    p: float

    def within(self, least: float, most: float) -> "Estimate":
        """The same estimate, held to the values that are possible, such as 0 to 1 for a risk."""
        value, low, high = np.clip([self.value, self.low, self.high], least, most).tolist()
        return Estimate(value, self.se, low, high, self.p)


def f_tail(f: float, df1: float, df2: float) -> float:
    """P(F > f). The degrees of freedom may be fractional, and df2 may be infinite.

    A χ² variable is its degrees of freedom times such an F, so P(χ² > q) = f_tail(q / df, df, inf).
    """
    return float(np.interp(f, *_f_table(df1, df2)))


def t_tail(t: float, df: float) -> float:
    """P(T > t), for Student's T. It is symmetric, and its square is an F with df1 = 1."""
    beyond = f_tail(t * t, 1, df) / 2
    return beyond if t > 0 else 1 - beyond


def t_quantile(level: float, df: float) -> float:
    """The t for which P(T < t) = level, from 0.5 up. A 95% interval needs the level 0.975."""
    f, tail = _f_table(1, df)
    return float(np.interp(2 * level - 1, 1 - tail, f) ** 0.5)


def _f_table(df1: float, df2: float) -> tuple[Array, Array]:
    """Values f and their tails P(F > f), found by adding up the density of log F along a grid.

    The grid is fine near the peak and coarse far out. The tails are right to about six digits.
    """
    df2 = min(df2, 1e12)  # as good as infinite
    u = np.linspace(-5, 5, 20_001)
    f = np.exp(np.sinh(u) * np.sqrt(2 / df1 + 2 / df2))  # the root is about the spread of log F
    log_density = df1 / 2 * np.log(f) - (df1 + df2) / 2 * np.log1p(f * df1 / df2)
    mass = np.exp(log_density - log_density.max()) * np.cosh(u)  # cosh is the width of a cell
    above = mass[::-1].cumsum()[::-1]
    return f, (above - mass / 2) / above[0]


def satterthwaite(variances: Array, df: Any = 1) -> float:
    """The degrees of freedom of a sum of estimated variances, each of which has its own `df`.

    If one term dominates the sum, the answer is that term's df. If all are equal, it is the total.
    """
    return float(variances.sum() ** 2 / np.sum(variances**2 / df))


def t_estimate(value: float, se: Any, df: float, one_sided: bool = False) -> Estimate:
    """The t interval and the t test. A one-sided test asks whether the true value is above 0.

    `se` may be a pair, (downwards, upwards), for an estimate that is less certain on one side.
    """
    down, up = np.full(2, se, float).tolist()
    t = t_quantile(0.975, df)
    score = value / max(down if value > 0 else up, 1e-300)  # the error on the side of 0 decides
    p = t_tail(score, df) if one_sided else 2 * t_tail(abs(score), df)
    return Estimate(value, max(down, up), value - t * down, value + t * up, p)


class Part(NamedTuple):
    """One term of an estimate, such as the weighted mean of one arm's residuals."""

    value: float
    errors: Array  # what each cluster adds to the term's error
    weights: Array  # how much each cluster's outcomes count
    jump: float = 0.0  # how far one more rare outcome would move the value

    @property
    def size(self) -> float:
        """The effective sample size: this many equal weights would give as precise a mean."""
        return satterthwaite(self.weights)


def quotient(top: Array, bottom: Array, cluster: Array) -> Part:
    """Σ top / Σ bottom. A weighted mean is such a quotient, and so is a regression slope.

    Rows of one cluster may err together, so their errors are added up before they are squared.
    That gives the cluster-robust standard error.
    """
    whole = bottom.sum()
    value = top.sum() / whole
    share = np.bincount(cluster, bottom) / whole
    errors = np.bincount(cluster, top - value * bottom) / whole
    # A cluster pulls the value towards itself, which hides some of its error. We undo that for
    # the same reason that a sample variance divides by n - 1.
    return Part(value, errors / np.sqrt(1 - share + 1e-12), share)


def total(
    parts: list[Part], one_sided: bool = False, least_se: float = 0.0, value: float | None = None
) -> Estimate:
    """The sum of the parts, with a t interval, since a rare arm leaves its variance uncertain.

    An arm with no events has a sample variance of 0. As in the rule of three, we add the variance
    that three unseen events would bring, on the side to which they would move the estimate.
    Pass `value` to test another figure than the sum, with the same standard error.
    """
    errors: Array = sum(part.errors for part in parts)
    jumps = np.array([part.jump for part in parts])
    unseen = 3 * jumps**2 @ np.c_[jumps < 0, jumps > 0]
    se = np.sqrt(errors @ errors + unseen).clip(least_se)
    # A cluster's variance goes with its squared weight. One degree of freedom is spent on the mean.
    df = max(1, satterthwaite(sum(part.weights**2 for part in parts)) - 1)
    value = sum(part.value for part in parts) if value is None else value
    return t_estimate(float(value), se, df, one_sided)


def ratio(value: float, log_parts: list[Part], difference: Estimate) -> Estimate:
    """A ratio of two positive means, given the parts of its logarithm. p is for a true ratio of 1.

    A score interval holds each ratio r that a test would accept, if the test used the variance
    that r itself implies. The variance of a count grows with its mean, so the test's statistic is
    (value - r) / (s·√(value·r)), where s is the standard error of log(value). Solving for r
    gives the limits value·exp(±2·arcsinh(t·s/2)), which is Newcombe's inverse sinh interval.
    """
    # That already allows for unseen events. On the log scale, a count's jump equals its variance,
    # so we keep only what a jump has beyond that, as the rare large purchase does.
    parts = []
    for part in log_parts:
        variance = part.errors @ part.errors
        parts.append(part._replace(jump=part.jump - np.clip(part.jump, -variance, variance)))
    centre, se, low, high, p = total(parts, value=(value - 1) / value**0.5)  # the test of r = 1
    if difference.p < 0.05 <= p:
        # A ratio of 1 is a difference of 0, and a close call must not get two verdicts. So the
        # limit on the side of 1 follows the difference's, in these units.
        near = np.clip(0, difference.low, difference.high) * centre / difference.value
        low, high = (near, high) if value > 1 else (low, near)
        p = difference.p
    low, high = (value * np.exp(2 * np.arcsinh(np.subtract([low, high], centre) / 2))).tolist()
    return Estimate(value, value * se, low, high, p)


def join_repeats(table: Array, arm: Array, y: Array, cluster: Array) -> Array:
    """Put each exact repeat of a row in that row's cluster, since a copy is no new evidence.

    Rows can also be equal by coincidence, above all if their columns are binary. But then there
    are near misses too, which share only X, or only t and y. So we treat equal rows as repeats
    only if they are ten times as many as the near misses would lead us to expect.
    """
    rows = np.column_stack([table, arm, y])
    distinct, first, which, copies = np.unique(
        rows, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    if copies.max() == 1 or not np.ptp(y):
        return cluster
    sharing_x = _equal_pairs(distinct[:, :-2]) + 3  # the rule of three, in case we see none
    # The probability that two rows share t and y. The coarser y's rounding, the higher it must be.
    tie = _equal_pairs(distinct[:, -2:]) / math.comb(len(distinct), 2)
    tie = max(tie, min(np.diff(np.unique(y))) / np.ptp(y) / 4)
    by_chance = sharing_x * tie / (1 - tie + 1e-12)
    if sum(copies > 1) < 10 * (by_chance + by_chance**0.5):
        return cluster
    warnings.warn(
        f"{len(rows) - len(distinct):,} of {len(rows):,} rows are exact repeats of another row, as "
        "after a careless join. The checks take a row and its repeats as one cluster. Drop them "
        "unless they are real.",
        stacklevel=3,
    )
    return np.unique(cluster[first[which.ravel()]], return_inverse=True)[1]


def _equal_pairs(rows: Array) -> float:
    """How many pairs of rows are equal."""
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    return sum(counts * (counts - 1)) / 2
