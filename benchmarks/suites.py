"""The problems of the benchmarks: four suites, the oats, eleven worlds and four plain trials.

docs/accuracy.md describes them. Each is made from a seed, and `measure` scores a model on it.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

import data
import metrics
from estimator import Array
from metaite_lab.runner import Source

WORLD_SIZES = {  # training rows in each arm
    "smooth": [800, 60, 30],
    "steps": [1000, 80, 40],
    "skewed": [800, 120, 60],
    "heavy": [800, 80, 40],
    "uneven": [800, 80, 40],
    "binary": [2000, 300, 150],
    "constant": [800, 80, 40],
    "many": [800] + 19 * [15],
    "unlike": [500, 150, 150],
    "large": [4000, 1500, 500],
    "wide": [1500, 80],
}


def choose_arms(rng: Generator, logits: Array) -> Array:
    """Each row's arm, with the probabilities softmax(logits)."""
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def _dataset(X: Array, t: Array, y: Array, truth: Array, sizes: Any, rng: Any) -> data.Dataset:
    """The last fifth of the rows, and at most 600, are for testing."""
    cut = max(len(X) * 4 // 5, len(X) - 600)
    return data.thin(data.Dataset(X[:cut], t[:cut], y[:cut], X[cut:], truth[cut:]), sizes, rng)


def ihdp(seed: int, treated: int | None = None) -> data.Dataset:
    return data.thin(data.load_ihdp(seed + 1, seed=seed), [None, treated], seed)


def trial() -> tuple[Array, Array, Array]:
    """ACTG175: what was known at the start, the arm, and the CD4 count after 20 weeks."""
    table = np.loadtxt(data.fetch("ACTG175.txt"), dtype=str)
    column = dict(zip(table[0], table[1:].T, strict=True))
    early = [*table[0, 1:9], "preanti", "race", "gender", "str2", "symptom", "cd40", "cd80"]
    X = np.array([column[name] for name in early], float).T
    return X, column["arms"].astype(int), column["cd420"].astype(float)


def four_arms(seed: int) -> data.Dataset:
    """The trial's covariates, with simulated outcomes and confounded arms of 860/80/40/20."""
    rng = np.random.default_rng([seed, 4])
    X = rng.permutation(trial()[0])
    scores = ((X - X.mean(0)) / X.std(0)).clip(-3, 3)
    a, b, c, d, e, f = rng.permutation(scores.T)[:6]
    untreated = 2 * np.sin(a) + b * c + abs(d) + scores @ rng.normal(0, 0.4, 15)
    effects = [0 * a, 1 + a, 2 * np.tanh(e) - 0.4 * untreated, 1.5 * (b > 0) + f / 2]
    truth = (untreated + effects).T
    t = choose_arms(rng, np.transpose([0 * a + 1.8, 0.7 * a, 0.7 * d, -0.7 * b]))
    return _dataset(X, t, rng.normal(np.choose(t, truth.T)), truth, [860, 80, 40, 20], rng)


def actg(seed: int) -> data.Dataset:
    """The real trial cut to 500/30/30/30, and scored on the small arms' other patients."""
    X, t, y = trial()
    numbered = data.Dataset(np.arange(len(t)), t, y, None, None)
    train = data.thin(numbered, [500, 30, 30, 30], seed + 1000).X
    test = (t > 0) & ~np.isin(numbered.X, train)
    truth = np.where(np.eye(4, dtype=bool)[t], y[:, None], np.nan)
    return data.Dataset(X[train], t[train], y[train], X[test], truth[test])


def oats(seed: int) -> data.Dataset:
    return data.load_oats(seed=seed + 100)  # not the splits on which the defaults were chosen


def _standard(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1)


def _rank_score(column: Array) -> Array:
    ordered = np.sort(column)
    return _standard(ordered.searchsorted(column) + ordered.searchsorted(column, "right"))


def _population(rng: Generator, seed: int) -> Array:
    """30,000 rows like ACTG175's, or Twins' for an odd seed. 30% of the cells change rows."""
    real = data.load_twins(2, sizes=[None, None]).X if seed % 2 else trial()[0]
    real = real[:, np.ptp(real, axis=0) > 0]
    rows, donors = (rng.choice(real, 30_000) for _ in range(2))
    return np.where(rng.random(rows.shape) < 0.3, rng.permuted(donors, axis=0), rows)


def _pattern(rng: Generator, drivers: Array, terms: int, style: str) -> Array:
    """A standardised sum of curves or thresholds, each in one or two of the drivers."""
    parts = []
    for i in range(terms):
        first, second = rng.permutation(len(drivers))[:2]
        u, v = drivers[[first, second]]
        c, d = rng.uniform(-0.6, 0.6, 2)
        bends = [u, np.sin(2 * u + c), u * v, abs(u - c)]
        thresholds = [u > c, (u > c) * (v < d), (u - c).clip(0), u > d]
        bent = style == "smooth" or (style != "steps" and rng.random() < 0.5)
        weight = rng.uniform(0.5, 1) * rng.choice([-1, 1])
        parts.append(weight * _standard(1.0 * (bends if bent else thresholds)[i % 4]))
    return _standard(sum(parts))


def world(name: str, seed: int) -> data.Dataset:
    """Outcomes, effects and arms all depend on the ranks of the eight most varied columns."""
    rng = np.random.default_rng([seed, *name.encode()])
    sizes = WORLD_SIZES[name]
    k = len(sizes)
    X = _population(rng, seed)
    most_varied = sorted(X.T, key=lambda column: -len(np.unique(column)))[:8]
    drivers = np.array([_rank_score(column) for column in most_varied])
    detail = 2 if name == "large" else 1
    untreated = 2 * _pattern(rng, drivers, 5 * detail, name)
    levels = rng.normal(1, 0.5, (k, 1))
    varying = np.array([_pattern(rng, drivers, 2 * detail, name) for _ in range(k)])
    logits = 0.6 * rng.choice(drivers, k) + rng.normal(0, 0.25, (k, 1)) * untreated
    noise = rng.normal(size=(k, len(X)))
    match name:
        case "skewed":
            X = np.column_stack([X, rng.lognormal(10, 1.3, len(X))])
            untreated += 1.5 * np.log(X[:, -1])
            varying += rng.choice([-1, 1], (k, 1)) * _rank_score(X[:, -1])
            logits += np.outer(np.arange(k) / 2, _rank_score(X[:, -1]))
        case "heavy":
            noise = 0.7 * rng.standard_t(3, noise.shape)
        case "uneven":
            noise *= np.outer([0.4, 1, 2], np.exp(drivers[0] / 2))
        case "constant":
            varying = 0 * varying
            logits = np.outer([0, 0.7, 0.7], untreated)
        case "many":
            varying = rng.normal(0, 0.8, (k, 2)) @ varying[:2]
        case "unlike":
            others = np.array([2 * _pattern(rng, drivers, 4, name) for _ in range(k)])
            levels = 0 * levels
            varying = others - untreated
        case "wide":
            X = np.hstack([X, *(rng.permuted(X, axis=0) for _ in range(3))])
            noise /= 3
    truth = np.vstack([untreated, untreated + (levels + varying)[1:]])
    seen = truth + noise
    if name == "binary":
        truth = 1 / (1 + np.exp(2.5 - 0.6 * truth))
        seen = rng.binomial(1, truth)
    if name == "heavy":  # one outcome in 200 is typed ten times too large
        seen *= rng.choice([1, 10], len(X), p=[0.995, 0.005])
    t = choose_arms(rng, logits.T + np.log(sizes) / 2)
    return _dataset(X, t, 1.0 * seen[t, np.arange(len(t))], truth.T, sizes, rng)


def plain_trial(name: str, seed: int) -> data.Dataset:
    """A randomised trial in which a regression finds one thing. It is scored where that lies."""
    rng = np.random.default_rng([seed, *name.encode()])
    n = {"harmed": 8000, "standout": 80}.get(name, 1000)
    X = rng.normal(size=(n, 1 if name == "standout" else 5))
    t = np.arange(n) % (20 if name == "standout" else 2)
    untreated, noise, scored = X[:, 0], rng.normal(size=n), np.arange(n)
    match name:
        case "harmed":
            X[:, -1] = rng.random(n) < 0.01
            scored = np.flatnonzero(X[:, -1])
            effect = np.where(X[:, -1], -2, 0.2)
        case "percent":
            untreated = 20 * np.exp(X[:, 0])
            effect = untreated / 2
            noise = (untreated + t * effect) * (np.exp(0.8 * noise - 0.32) - 1)  # of mean 0
        case "standout":
            effect = np.full(n, 2.0)
        case "slight":
            effect = 1 + X[:, 1] / 5
    truth = np.column_stack([untreated, untreated + effect])
    return data.Dataset(X, t, untreated + (t == 1) * effect + noise, X[scored], truth[scored])


SUITES = {
    "ihdp": Source(ihdp),
    "ihdp30": Source(ihdp, (("treated", 30),)),
    "arms4": Source(four_arms),
    "actg": Source(actg),
}
WORLDS = {name: Source(world, (("name", name),)) for name in WORLD_SIZES}
PLAIN = {
    name: Source(plain_trial, (("name", name),))
    for name in ("harmed", "percent", "standout", "slight")
}
PROBLEMS = SUITES | WORLDS | PLAIN | {"oats": Source(oats)}


def measure(model: Any, d: data.Dataset) -> dict[str, float]:
    """The error as `miss`, and the intervals' coverage and width."""
    predicted = model.fit(d.X, t=d.t, y=d.y).predict(d.X_test)[:, : d.truth.shape[1]]
    if np.isnan(d.truth).any():
        return {"miss": metrics.rmse(predicted, d.truth)}
    found = {"miss": metrics.effect_error(predicted, d.truth)}
    if hasattr(model, "effect_interval"):
        arms = range(1, d.truth.shape[1])
        X = d.X_test[:200]
        low, high = np.stack([model.effect_interval(X, T0=0, T1=j) for j in arms], axis=-1)
        effects = d.truth[:200, 1:] - d.truth[:200, :1]
        inside = (low <= effects) & (effects <= high)
        found |= {"covered": inside.mean(), "width": np.mean(high - low)}
        found["covered_smallest"] = inside[:, -1].mean()
        if hasattr(model, "ate_interval"):
            low, high = np.transpose([model.ate_interval(X, T0=0, T1=j) for j in arms])
            found["covered_average"] = np.mean((low <= effects.mean(0)) & (effects.mean(0) <= high))
    return found
