import numpy as np
from pytest import approx

from metaite_lab.ridge import ridge_from_products


def test_ridge_by_hand():
    X, y = np.array([[1.0, 0], [1, 0], [0, 2]]), np.array([3.0, 5, 6])
    assert ridge_from_products(X.T @ X, X.T @ y, 2) == approx([8 / (2 + 2), 12 / (4 + 2)])
    stacked = ridge_from_products(np.array([[[1.0]], [[3]]]), np.array([[[4.0]], [[4]]]), 1)
    assert stacked.ravel() == approx([2, 1])
