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

import numpy as np

from estimator import Array
from metaite_lab.reader.doubts import regress, standardised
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
    Z = standardised(*treated, sample.X, sample.y)
    sources = [""] * len(sample.arms) + sample.sources  # of the columns of Z, apart from y
    arms = slice(1, len(sample.arms))
    products = Z.T @ Z
    bias = {}  # for each confounder with blanks, in standard errors of the effect
    for name, blank in blanks.items():
        # Columns that go blank together, as blood tests do, cannot stand in for each other.
        lost = [other for other in blanks if blanks[other][blank].mean() > 0.9]
        left = np.flatnonzero(~np.isin(sources, lost))
        where_known, df = products - Z[blank].T @ Z[blank], np.sum(~blank) - len(sources)
        full, full_scale, full_squares = regress(where_known)
        short, short_scale, short_squares = regress(where_known, left)
        shift = np.abs(short[arms] - full[arms])
        # The shift is the column's slope times its imbalance between the arms. Both are
        # estimates, so each adds a term to its variance, as in Sobel's test of a product.
        noise = full_squares * (full_scale[arms] - short_scale[arms])
        noise += short_scale[arms] * (short_squares - full_squares)
        # This threshold gives a test at about 1%, for all the arms together.
        real = shift**2 * df > (6 + 2 * np.log(len(treated))) * np.abs(noise)
        if real.any():
            # The standard error shrinks to this when the blank rows are counted too.
            error = np.sqrt(full_scale[arms] * full_squares / df * np.mean(~blank))
            bias[name] = np.max(real * shift * blank.mean() / error)

    # Biases add up, so the confounders share one allowance of half a standard error.
    aside = [name for name in bias if bias[name] > 0.5 / len(bias)]
    kept = known(blanks, aside)
    if min(np.sum(kept & (sample.t == arm)) for arm in sample.arms) < 2:
        warnings.warn(
            f"The blanks of {', '.join(map(repr, aside))} seem to hide a confounder, so the "
            "effects may be biased. Too few rows would remain if theirs were set aside.",
            stacklevel=1,
        )
        return []
    return aside
