import numpy as np
from pytest import approx

from data import Dataset
from metaite_lab.mixed_model import mixed_model
from metaite_lab.ridge import ridge, ridge_from_products


def test_ridge_by_hand():
    X, y = np.array([[1.0, 0], [1, 0], [0, 2]]), np.array([3.0, 5, 6])
    assert ridge(X, y, 2) == approx([8 / (2 + 2), 12 / (4 + 2)])
    stacked = ridge_from_products(np.array([[[1.0]], [[3]]]), np.array([[[4.0]], [[4]]]), 1)
    assert stacked.ravel() == approx([2, 1])


def test_the_mixed_model_finds_planted_varieties_and_shrinks_one_seen_once():
    rng = np.random.default_rng(0)
    t = np.append(np.repeat(np.arange(20), 30), 20)
    z, year = rng.normal(size=len(t)), rng.integers(3, size=len(t))
    a, b = np.append(rng.normal(0, 1, 20), 0), np.append(rng.normal(0, 0.5, 20), 0)
    y = 100 + 10 * z + year + a[t] + b[t] * z + rng.normal(size=len(t))
    z[-1], year[-1], y[-1] = 0, 0, 110
    found = mixed_model(Dataset(np.c_[100 + 10 * z, year], t, y, np.array([[115, 2]]), None))[0]
    assert np.sqrt(np.mean((found - (117 + a + 1.5 * b))[:20] ** 2)) < 0.4
    assert 2 < found[20] - 117 < 8  # its one field was 10 above the level
