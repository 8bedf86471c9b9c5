"""Which blank cells hide a confounder.

The reader fills a covariate's blanks with one usual value. In those rows the covariate is then not
adjusted for, so if it is a confounder, it still confounds them. The cure is to set those rows
aside. That costs rows and changes whom the answer is about, so we do it only where it is needed.

The rows in which a column is known show what its loss would do. There we fit a linear regression
with the column and without it, and see how far the effect moves: this is the omitted-variable
bias. Only the blank rows suffer from it, so the whole study has about that bias times their share.
`benchmarks/blanks.py` measures the rule.
"""

import warnings
from collections.abc import Iterable, Mapping
from statistics import NormalDist

import numpy as np

from estimator import Array
from metaite_lab.reader.sample import Sample


def known(blanks: Mapping[str, Array], names: Iterable[str]) -> Array:
    """(n,): whether a row has a value in each of the named columns. With no names, just True."""
    return ~np.any([blanks[name] for name in names], axis=0)


def confounding_blanks(sample: Sample) -> list[str]:
    """The file's columns whose blank rows should be set aside. A randomised trial has none."""
    blanks = {name: rows for name, rows in sample.blanks.items() if rows.any()}
    if sample.randomized or not blanks:
        return []
    treated = [sample.t == arm for arm in sample.arms if arm != sample.control]
    data = np.column_stack([*treated, sample.X, sample.y])
    data = np.column_stack([np.ones(len(data)), (data - data.mean(0)) / (data.std(0) + 1e-100)])
    sources = [None] * len(sample.arms) + sample.sources
    arms = slice(1, len(sample.arms))
    products = data.T @ data
    _, scale, squares = _regress(products, range(len(sources)))
    error = np.sqrt(scale[arms] * squares / max(len(data) - len(sources), 1))
    chance = NormalDist().inv_cdf(1 - 0.005 / len(treated))  # a test at 1%, shared among the arms

    bias = {}  # of each arm's effect, in standard errors
    for name, blank in blanks.items():
        # Columns that go blank together, as blood tests do, cannot stand in for each other.
        lost = [other for other, rows in blanks.items() if rows[blank].mean() > 0.9]
        left = [j for j, source in enumerate(sources) if source not in lost]
        where_known = products - data[blank].T @ data[blank]
        full, full_scale, full_squares = _regress(where_known, range(len(sources)))
        short, short_scale, short_squares = _regress(where_known, left)
        shift = short[arms] - full[arms]
        # The shift is the column's slope times its imbalance between the arms. Both are
        # estimates, and each adds a term to the variance, as in Sobel's test of a product.
        noise = full_squares * (full_scale[arms] - short_scale[arms])
        noise += short_scale[arms] * (short_squares - full_squares)
        real = shift**2 * (np.sum(~blank) - len(sources)) > chance**2 * np.abs(noise)
        bias[name] = real * shift * blank.mean() / error

    # Small biases add up. Take the worst column first, until under half a standard error is left.
    aside: list[str] = []
    for name in sorted(bias, key=lambda name: -np.abs(bias[name]).max()):
        if np.abs(sum(bias.values())).max() < 0.5:
            break
        del bias[name]
        remaining = sample.t[known(blanks, [*aside, name])]
        if all(np.sum(remaining == arm) >= 2 for arm in sample.arms):
            aside.append(name)
        else:
            warnings.warn(
                f"The blanks of {name!r} seem to hide a confounder, so the effects may be biased. "
                "Too few rows would remain if theirs were set aside.",
                stacklevel=1,
            )
    return aside


def _regress(products: Array, columns: Iterable[int]) -> tuple[Array, Array, float]:
    """Least squares of the last column on the given ones, from the sums of their products.

    Returns the slopes, their variances per unit of noise variance, and the residual sum of
    squares. A tiny ridge lets columns repeat each other, as one-hot columns do.
    """
    at = list(columns)
    inverse = np.linalg.inv(products[np.ix_(at, at)] + 1e-9 * products[0, 0] * np.eye(len(at)))
    slopes = inverse @ products[at, -1]
    return slopes, inverse.diagonal(), products[-1, -1] - slopes @ products[at, -1]
