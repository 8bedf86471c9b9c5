"""News with doses, where each row's whole dose-response curves are known.

The simulators import `data` only when they are called. The dose models share this package, and
they must load beside a student's own file of that name.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from estimator import Array
from nets import softmax

_GRID = np.linspace(0, 1, 65)


class DoseDataset(NamedTuple):
    """Training rows X, t, dose, y; test rows; and their noiseless (n, k, g) curves at `doses`."""

    X: Array
    t: Array
    dose: Array
    y: Array
    X_test: Array
    truth: Array
    doses: Array


def _bumps(rng: Generator, z: Array, arms: int, kappa: float) -> Any:
    """B(rows, s): for each arm, two bumps in the dose s, mixed by a document's topics z."""
    anchors = z[rng.choice(len(z), (arms, 2), replace=False)]
    peak = np.clip(rng.normal(0.45, 0.15, (arms, 2)), 0, 1) + rng.normal(0, 0.1, (arms, 2))
    width = np.clip(rng.normal(0.1, 0.05, (arms, 2)), 0, 1) + 0.025
    distance = np.linalg.norm(z[:, None, None] - anchors, axis=-1)
    mix = softmax(kappa * distance)  # (n, k, 2): the farther anchor weighs more

    def curve(rows: Array, s: Array) -> Array:
        return np.sum(mix[rows] * np.exp(-((s[..., None] - peak) ** 2) / (2 * width**2)), axis=-1)

    return curve


def simulate_dose_news(
    arms: int = 2,
    *,
    seed: int = 0,
    sizes: Sequence[int | None] | None = None,
    counts: Any = None,
    documents: int = 5000,
    words: int = 3477,
) -> DoseDataset:
    """Simulated opinions of news items, by the device (arm) and the time spent reading (dose).

    Doses lie in [0, 1], and high ones are rare. `sizes` keeps at most so many training rows of each
    arm. `counts` gives your own word counts, as in `data.simulate_news`.
    """
    from data import as_sizes, draw_arms, news_corpus, reduce_counts

    if arms < 2:
        raise ValueError(f"News needs 2 or more arms, not {arms}.")
    sizes = [None] * arms if sizes is None else as_sizes(sizes, arms)
    rng = np.random.default_rng(seed)
    kappa = 10 if arms < 16 else 7
    X, z = news_corpus(rng, counts, documents=documents, words=words)
    if len(X) < 5 * arms:
        raise ValueError(f"{len(X)} documents are too few for {arms} arms.")
    train, test = np.split(rng.permutation(len(X)), [len(X) * 4 // 5])
    mu = np.clip(rng.normal(0.45, 0.15, arms), 0.1, 0.9)
    sigma = np.hypot(np.clip(rng.normal(0.1, 0.05, arms), 0.01, 0.3), 0.15)
    curve = _bumps(rng, z, arms, kappa)
    offered = np.minimum(1, rng.exponential(0.25, (len(train), arms)))  # a dose of every arm
    B = curve(train, offered)
    t = draw_arms(rng, 0.9 * softmax(kappa * mu * B) + 0.1 / arms)
    own = np.arange(len(train)), t
    y = 50 * (mu[t] + rng.normal(0, sigma[t])) * B[own]
    truth = np.stack([50 * mu * curve(test, s) for s in _GRID], axis=-1)
    X, X_test = reduce_counts(X[train], X[test])
    by_arm = [np.flatnonzero(t == j)[:size] for j, size in enumerate(sizes)]
    kept = np.sort(np.concatenate(by_arm))  # the rows are in random order already
    return DoseDataset(X[kept], t[kept], offered[own][kept], y[kept], X_test, truth, _GRID.copy())


def simulate_dose_custom(*, seed: int = 0, documents: int = 5000, words: int = 3477) -> DoseDataset:
    """The variant of Bartak et al. (2023): two arms, no noise, and a steep fall with the dose."""
    from data import news_corpus, pca

    rng = np.random.default_rng(seed)
    counts, _ = news_corpus(rng, documents=documents, words=words)
    if min(counts.shape) <= 50:
        raise ValueError(f"PCA-50 needs over 50 documents and words, but has {counts.shape}.")
    roots = np.sqrt(counts / counts.sum(1, keepdims=True))
    u = pca(roots, roots[:0])[0]
    u /= u.std(0)
    lead = u[:, :5].max(1)
    t = (rng.random(len(u)) < np.clip(lead / (1.25 * lead.max()), 0.1, 0.9)).astype(int)
    need = np.abs(u[:, 5:11].sum(1)) / 6**0.5 + t
    dose = rng.beta(1 + 2 * need / need.max(), 3 - 2 * need / need.max())
    level = u.sum(1) / 50**0.5

    def outcome(level: Array, t: Array, s: Array) -> Array:
        return np.abs(level + (4 * t - 2) / (0.1 + s))

    train, test = np.split(rng.permutation(len(u)), [len(u) * 4 // 5])
    truth = outcome(level[test, None, None], np.arange(2)[:, None], _GRID)
    y = outcome(level, t, dose)
    return DoseDataset(u[train], t[train], dose[train], y[train], u[test], truth, _GRID.copy())
