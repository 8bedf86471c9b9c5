"""The plant breeders' linear mixed model: the method to beat on `data.load_oats()`.

    yield ~ field + (1|variety) + (1|variety:place) + (1|variety:year) + (0 + level|variety)

That is lme4's notation. Each field has a fixed effect. The terms in brackets are random effects,
which are drawn from a normal distribution around 0: a variety's own mean, its liking for a place,
its luck in a year, and its slope on the field's level. A variety with few fields is therefore
shrunk towards the average one.
"""

import numpy as np

from data import Array, Dataset


def mixed_model(d: Dataset) -> Array:
    """(test rows, arms): the best linear unbiased prediction (BLUP) of each variety's yield.

    The columns of X must be those of the oats: the field's level, the year, and one-hot places.
    """
    X = np.vstack([d.X, d.X_test])
    level = X[:, 0]
    z = (level - level.mean()) / level.std()
    same_year = X[:, 1:2] == d.X[:, 1]
    same_place = X[:, 2:] @ d.X[:, 2:].T
    n = len(d.y)
    # The covariance that each random effect gives two rows of one variety: (4, all rows, n).
    terms = np.array([np.ones(same_year.shape), same_place, same_year, np.outer(z, z[:n])])
    fields = np.unique(same_year * same_place, axis=1)  # one-hot

    gain = d.y - level[:n]
    parts = np.array([*terms[:, :n] * (d.t[:, None] == d.t), np.eye(n)])  # the last is the noise
    variances = _reml(parts, fields[:n], gain)
    fixed, P = _least_squares(np.tensordot(variances, parts, 1), fields[:n], gain)
    by_row = np.tensordot(variances[:-1], terms[:, n:], 1) * (P @ gain)
    return (level + fields @ fixed)[n:, None] + by_row @ (d.t[:, None] == np.unique(d.t))


def _least_squares(V: Array, F: Array, y: Array) -> tuple[Array, Array]:
    """Generalised least squares for y ~ N(F·b, V). Returns b, and P with P·y = V⁻¹(y - F·b)."""
    inverse = np.linalg.inv(V)
    weighted = F.T @ inverse
    estimator = np.linalg.solve(weighted @ F, weighted)
    return estimator @ y, inverse - weighted.T @ estimator


def _reml(parts: Array, F: Array, y: Array) -> Array:
    """The variance of each part, by restricted maximum likelihood (REML).

    These are Newton steps in the log variances, with the average information for the curvature.
    The added identity shortens the steps of a variance that is on its way to 0.
    """
    variances = np.full(len(parts), y.var() / len(parts))
    for _ in range(10):
        _, P = _least_squares(np.tensordot(variances, parts, 1), F, y)
        explained = variances[:, None] * (parts @ (P @ y))
        slope = explained @ P @ y - variances * np.tensordot(parts, P)
        curvature = explained @ P @ explained.T + np.eye(len(parts))
        variances *= np.exp(np.clip(np.linalg.solve(curvature, slope), -1, 1))
    return variances
