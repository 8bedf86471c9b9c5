"""Small simulated studies, for the tests of the doubly robust checks."""

import numpy as np
import pytest

from doubly_robust import CrossFit

few_rows = pytest.mark.filterwarnings("ignore:.*a rough interval")


def by_hand(t, y, mu=0.0, e=0.5, cluster=None, x=None):
    """A CrossFit of two arms, from given predictions and propensities of arm 1."""
    n = len(t)
    e = np.broadcast_to(e, n)
    return CrossFit(
        arms=np.array([0, 1]),
        arm=np.array(t),
        y=np.array(y, float),
        Z=np.zeros((n, 1)) if x is None else np.array(x, float).reshape(n, -1),
        columns=["x", "z"][: 1 if np.ndim(x) < 2 else 2],
        cluster=np.arange(n) if cluster is None else np.array(cluster),
        fold=np.zeros(n, int),
        predictions=np.broadcast_to(mu, (n, 2)).astype(float),
        propensities=np.column_stack([1 - e, e]),
        cutoffs=np.zeros(2),
        propensity_model=None,
        levels=np.unique(y),
        index=np.arange(n),
    )


def confounded(n=2000, effect=lambda X: 1.0, pull=0.8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    t = (rng.logistic(size=n) < pull * X[:, 0]).astype(int)
    return X, t, 2 * X[:, 0] + t * effect(X) + rng.normal(size=n)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def clinics(size, whole=0.0, n=1200):
    """The treatment does nothing, but clinics with higher outcomes give it more often."""
    rng = np.random.default_rng(0)
    clinic = np.arange(n) // size
    X, level = rng.normal(size=(n, 2)), rng.normal(size=n)[clinic]
    t = rng.logistic(size=n) < 1.2 * level + 0.7 * X[:, 0]
    t = np.where(rng.random(n)[clinic] < whole, level > 0, t)  # these give all their rows one arm
    return X, 1 * t, X[:, 0] + level + rng.normal(size=n), clinic
