"""Confounded rows, and a small network fitted to them, for the tests of the baselines."""

import numpy as np

SMALL = dict(encoder=(16,), head=(16,), steps=100, lr=0.01, held_out=0.0, decay=1e-4, sparsity=0.0)


def shift(seed, k=2):
    """600 rows whose arms differ by 2 in the first covariate."""
    rng, t = np.random.default_rng(seed), np.arange(600) % k
    X = rng.normal(size=(600, 5))
    X[:, 0] += 2 * t
    return X, t, X[:, 0] + X[:, 1] + t + rng.normal(0, 0.1, 600)


def fitted(cls, k=2, **settings):
    """The model, and fresh rows as (k, n, p) with their representations."""
    X, t, y = shift(0, k)
    model = cls(**SMALL | settings).fit(X, t=t, y=y)
    x = np.stack([model._x_scale.apply(shift(1, k)[0])[t == j] for j in range(k)])
    return model, x, model._represent(model.params_, x)
