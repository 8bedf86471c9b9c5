"""The plant breeders' mixed model: the method to beat on `data.load_oats()`."""

from itertools import product

import numpy as np

from data import Array, Dataset
from metaite_lab.ridge import ridge


def mixed_model(d: Dataset) -> Array:
    """(test rows, arms): yield = level + the year's effect + a variety's a + b·z.

    The first two columns of X must be the field's level and the year; z is the level, standardised.
    The effects are random: Gaussian around 0, so a variety with few fields stays near the level.
    That makes the fit a ridge regression. The variances of a and b, as multiples of the noise's,
    are those on a small grid that make the training yields likeliest.
    """
    arms, years, level = np.unique(d.t), np.unique(d.X[:, 1]), d.X[:, 0]

    def design(X: Array, t: Array, variances: tuple[float, float]) -> Array:
        a, b = np.sqrt(variances)
        z = (X[:, :1] - level.mean()) / level.std()
        variety = t[:, None] == arms
        return np.hstack([X[:, 1:2] == years, a * variety, b * variety * z])

    def surprise(variances: tuple[float, float]) -> float:
        """-2·log(marginal likelihood), up to a constant, at the best variance of the noise."""
        F, gain = design(d.X, d.t, variances), d.y - level
        misfit = gain @ (gain - F @ ridge(F, gain, 1))
        return len(F) * np.log(misfit) + np.linalg.slogdet(F.T @ F + np.eye(F.shape[1]))[1]

    best = min(product([0.1, 0.3, 1, 3], [0, 0.03, 0.1, 0.3]), key=surprise)
    effects = ridge(design(d.X, d.t, best), d.y - level, 1)
    gains = [design(d.X_test, np.full(len(d.X_test), arm), best) @ effects for arm in arms]
    return d.X_test[:, :1] + np.column_stack(gains)
