"""Confidence intervals and p-values, for means of rows that may be weighted and clustered.

An interval is an estimate plus or minus t standard errors, where t comes from Student's
distribution. The file begins with that distribution, which is a special case of Fisher's F, and
ends with the standard error of a weighted mean. Copy it with estimator.py.
"""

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
    above = np.cumsum(mass[::-1])[::-1]
    return f, (above - mass / 2) / above[0]


def satterthwaite(variances: Array, df: Any = 1) -> float:
    """The degrees of freedom of a sum of estimated variances, each of which has its own `df`.

    If one term dominates the sum, the answer is that term's df. If all are equal, it is the total.
    """
    return float(np.sum(variances) ** 2 / np.sum(variances**2 / df))


def t_estimate(value: float, se: Any, df: float, one_sided: bool = False) -> Estimate:
    """The t interval and the t test. A one-sided test asks whether the true value is above 0.

    `se` may be a pair, (downwards, upwards), for an estimate that is less certain on one side.
    """
    down, up = np.full(2, se, float).tolist()
    t = t_quantile(0.975, df)
    towards_zero = down if value > 0 else up
    score = float(value) / (towards_zero + 1e-300)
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
    value = top.sum() / bottom.sum()
    share = np.bincount(cluster, bottom) / bottom.sum()
    errors = np.bincount(cluster, top - value * bottom) / bottom.sum()
    # A cluster pulls the value towards itself, which hides some of its error. We undo that for
    # the same reason that a sample variance divides by n - 1.
    return Part(value, errors / np.sqrt(np.maximum(1 - share, 1e-12)), share)


def total(
    parts: list[Part], one_sided: bool = False, least_se: float = 0.0, value: float | None = None
) -> Estimate:
    """The sum of the parts, with a t interval, since a rare arm leaves its variance uncertain.

    An arm with no events has a sample variance of 0. As in the rule of three, we add the variance
    that three unseen events would bring, on the side to which they would move the estimate.
    """
    variance = np.sum(sum(part.errors for part in parts) ** 2)
    jumps = np.array([part.jump for part in parts])
    unseen = 3 * np.array([jumps < 0, jumps > 0]) @ jumps**2
    se = np.maximum(least_se, np.sqrt(variance + unseen))
    # A cluster's variance goes with its squared weight. One degree of freedom is spent on the mean.
    df = max(1, satterthwaite(sum(part.weights**2 for part in parts)) - 1)
    value = float(sum(part.value for part in parts)) if value is None else value
    return t_estimate(value, se, df, one_sided)


def ratio(value: float, log_parts: list[Part]) -> Estimate:
    """A ratio of two positive means, given the parts of its logarithm. p is for a ratio of 1.

    The score interval holds each ratio r that a test would accept, if the test used the variance
    that r itself implies. The variance of a count grows with its mean, so the test's statistic is
    (value - r) / (s·√(value·r)), where s is the standard error of log(value). Solving for r
    gives the limits value·exp(±2·arcsinh(t·s/2)), which is Newcombe's inverse sinh interval.
    """
    test = total(log_parts, value=(value - 1) / value**0.5)
    margins = np.array([test.low, test.high]) - test.value  # -t·s and t·s
    low, high = (value * np.exp(2 * np.arcsinh(margins / 2))).tolist()
    return Estimate(value, value * test.se, low, high, test.p)
