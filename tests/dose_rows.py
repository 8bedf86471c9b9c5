"""Rows for the tests of the dose estimators."""

import numpy as np


def rows(n, p, seed=0):
    """p covariates, one of two arms, and doses that cover 0 to 1 evenly."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.integers(2, size=n), rng.permutation(np.linspace(0, 1, n))
