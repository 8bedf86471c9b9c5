"""Questions about the columns together, asked once each column has been read.

The answers may stop the command or warn the user. They never change how a column is read, because
a reading that the outcome had chosen would carry the outcome into the covariates.
"""

import math
import re
from collections.abc import Iterator

import numpy as np

from estimator import Array
from metaite_lab.reader.columns import FEW
from metaite_lab.reader.roles import Roles

_NUMBERING = [["1", "2"], ["2", "3"]]  # the second and third rows, if counted from 0 or from 1


def count_columns(roles: Roles) -> Iterator[int]:
    """The columns that would be the counts, if the file looks like a frequency table.

    In such a table no two rows agree on all the other columns, yet most combinations of arm and
    covariates appear once with each outcome. Rows of individuals would repeat by chance.
    """
    table, n = roles.table, len(roles.table.lines)
    if n * len(table.names) ** 2 > 1_000_000:  # frequency tables are small
        return
    arm, y = (table.column(min(roles.named[flag])) for flag in ("treatment", "outcome"))
    others = {j: table.column(j) for j in roles.rest | roles.named["block"]}
    for j, words in others.items():
        # A column of percentages or of row names, with its many values, is not one of the factors.
        factors = [x for k, x in others.items() if k != j and len(set(x)) < n / 2]
        cells = [*zip(arm, *factors, strict=True)]
        full = len({*zip(cells, y, strict=True)}) == n >= 0.7 * len(set(cells)) * len(set(y))
        whole = all(re.fullmatch(r"[\d,]+(\.0)?", word) for word in words)
        if full and whole and len(set(words)) > 1 and words[1:3] not in _NUMBERING:
            yield j


def numbers_rows(values: Array) -> bool:
    """Whether these whole numbers all differ, though so crowded that chance would repeat some."""
    n = len(values)
    crowded = np.ptp(values) < max(n, n * n / 20)
    return crowded and not (values % 1).any() and len(np.unique(values)) == n


def some_rows(n: int, columns: int) -> Array:
    """As many rows as a regression on this many columns can fit quickly, drawn at random."""
    return np.random.default_rng(0).permutation(n)[: 1000 + 1_000_000 // (columns + 20)]


def standardised(*columns: Array) -> Array:
    """A column of ones, and then these columns or tables, each with mean 0 and variance 1."""
    data = np.column_stack(columns)
    return np.c_[np.ones(len(data)), (data - data.mean(0)) / (data.std(0) + 1e-100)]


def regress(products: Array, at: Array | slice = slice(-1)) -> tuple[Array, Array, float]:
    """Regress the last column of Z on the columns `at` some positions, given the `products` ZᵀZ.

    Returns the slopes, their variances per unit of noise variance, and the residual sum of
    squares. A tiny ridge penalty lets columns repeat each other, as one-hot columns do.
    """
    ridge = 1e-10 * products[0, 0] * np.eye(len(products))
    inverse = np.linalg.inv((products + ridge)[at][:, at])
    slopes = inverse @ products[at, -1]
    return slopes, inverse.diagonal(), products[-1, -1] - slopes @ products[at, -1]


def follows(y: Array, known: Array, extra: Array, share: float = 1e-6) -> bool:
    """Whether the extra columns explain more of y than the known ones do: an F test at 0.004.

    They must also explain `share` of the variance of y, beyond what chance would.
    """
    Z = standardised(known, extra, y)
    k, df = extra.shape[1], len(y) - Z.shape[1]
    before, after = (regress(Z.T @ Z, slice(end))[2] for end in (-1 - k, -1))
    return df > 5 and before - after > after / df * (k + 3 * np.sqrt(2 * k) + 3) + share * len(y)


def waves(values: Array) -> Array:
    """(n, 4): a trend and three slow waves along the order of the values."""
    ranks = np.searchsorted(np.sort(values), values)
    return np.cos(np.outer(ranks / len(values), np.pi * np.arange(1, 5)))


def jumps(values: Array, y: Array) -> bool:
    """Whether y jumps between neighbouring values, as it does between the codes of schools."""
    levels, counts = np.unique(values, return_counts=True)
    return follows(y, waves(values), values[:, None] == levels[counts >= 5], share=0.05)


def giving_away(X: Array, y: Array) -> list[int]:
    """The columns of X that are a cut of y, or that fix it by a sum, a product or a ratio.

    "Fix" means that a regression leaves no more than the rounding of the file's numbers. A
    baseline measurement leaves real noise, however well it predicts, so it is not among them.
    """
    df = len(y) - X.shape[1] - 1
    if cuts := [j for j, x in enumerate(X.T) if len(y) > 15 and _in_step(x, y)]:
        return cuts
    # Products are sums of logarithms. A relative change is a ratio, once 1 or 100% is added to it.
    for shift, in_logs in [(0, False), (0, True), (1, True), (100, True)] * (df > 12):
        data = np.c_[X, y + shift]
        steps = [*(_rounding(x, 100) for x in X.T), _rounding(y, FEW)]
        logged = in_logs & (data > 0).all(0)
        # Rounding to a step adds a variance of step²/12. A logarithm divides the step by the value.
        rounding = np.mean((steps / np.where(logged, data, 1)) ** 2, axis=0) / 12
        Z = standardised(np.log(data, out=data, where=logged))
        slopes, _, squares = regress(Z.T @ Z)
        allowed = np.r_[slopes[1:], 1] ** 2 @ (rounding / (data.var(0) + 1e-100)) + 1e-8
        if squares / df < 2 * allowed:
            return np.flatnonzero(np.abs(slopes[1:]) > 0.1 * np.abs(slopes).max()).tolist()
    return []


def _rounding(values: Array, few: int) -> float:
    """The step to which values were rounded. Those that span few steps are counts, and exact."""
    gaps = np.diff(np.unique(values)).round(6)  # all are multiples of the step
    step = np.diff(np.unique([0.0, *gaps])).min(initial=np.inf)
    return step if np.ptp(values) > few * step else 0.0


def _in_step(x: Array, y: Array) -> bool:
    """Whether one is a cut or a rescaling of the other: a function of it that keeps its order."""
    x = x * np.sign((x - x.mean()) @ y)
    if np.diff(y[np.lexsort((y, x))]).min() < 0 or not x.any():
        return False
    in_x, in_y, pairs = (len(np.unique(v)) for v in (x, y, x + 1j * y))
    low, high = y[x == x.min()], y[x > x.min()]
    if in_x == 2 and in_y > FEW and 0 < max(low, high, key=len).std() < high.min() - low.max():
        return False  # these are two kinds of row, far apart: a cut would leave no gap
    # Chance can put a few rows in order, and a strong baseline can order a few dozen.
    rare = min(np.sum(v != np.median(v)) for v in (x, y))
    beyond_chance = math.comb(len(y), min(rare, 9)) > (1e5 if min(in_x, in_y) <= FEW else 1e9)
    return beyond_chance and pairs <= 1.05 * max(in_x, in_y)


def fixes_arm(values: Array, t: Array) -> bool:
    """Whether rows that share a value always share an arm, as in a cluster-randomised trial.

    Each arm must have several such values, and they must repeat too often for it to be chance.
    """
    levels, first, level = np.unique(values, return_index=True, return_inverse=True)
    chance = (np.bincount(t).max() / len(t)) ** (len(t) - len(levels))
    return chance < 1e-4 and (t == t[first][level]).all() and np.bincount(t[first])[t].min() > 1
