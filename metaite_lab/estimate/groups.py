"""Groups of rows for `metaite estimate`: how to cut them, and whether their effects differ."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimator import Array
from intervals import f_tail
from metaite_lab.reader.sample import Sample


def equality_p(estimates: Sequence[Any]) -> float:
    """Cochran's Q test: do the estimates scatter more than their errors explain?"""
    if len(estimates) < 2:
        return math.nan
    values = np.array([e.value for e in estimates])
    errors = np.array([max(e.high - e.value, e.value - e.low) / 1.96 for e in estimates])
    errors += 1e-9 * (np.abs(values).max() or 1)  # outcomes without noise leave only rounding
    centre = np.average(values, weights=(errors.min() / errors) ** 2)
    df = len(values) - 1
    return f_tail(np.sum(((values - centre) / errors) ** 2) / df, df, math.inf)


def fifths(effect: Array, fold: Array, target: Array) -> Array:
    """Each row's fifth, 0 to 4, by predicted effect among the target rows.

    Each fold was predicted by a different fit, so its rows are ranked only against each other.
    """
    tie_breaks = np.random.default_rng(0).random(len(effect))
    effect = effect + 1e-9 * np.ptp(effect) * tie_breaks
    fifth = np.zeros(len(effect), int)
    for f in np.unique(fold[target]):
        rows = fold == f
        cuts = np.quantile(effect[rows & target], [0.2, 0.4, 0.6, 0.8])
        fifth[rows] = np.searchsorted(cuts, effect[rows])
    return fifth


def exploratory_splits(sample: Sample, effect: Array, target: Array) -> dict[str, Array]:
    """The three columns whose halves differ most in predicted effect, with each row's half."""
    effect = effect[target] - effect[target].mean()
    ranked = []
    for j, x in enumerate(sample.X[target].T):
        if np.ptp(x):
            middle = min(np.quantile(x, 0.5, method="lower"), x[x < x.max()].max())
            middle += 0.0  # so that it never prints as -0
            upper = x > middle
            # The sum of squares between the halves, negated so that the largest is sorted first.
            ranked.append((-(effect[upper].sum() ** 2) / upper.var(), j, middle))
    splits: dict[str, Array] = {}
    for _, j, middle in sorted(ranked):
        name, source, x = sample.columns[j], sample.sources[j], sample.X[:, j]
        # Of a category's one-hot columns, the best one stands for them all.
        if len(splits) < 3 and source not in splits:
            halves = [f"{middle:g} or less", f"over {middle:g}"]
            if name != source:
                label = name.removeprefix(source).removeprefix(" = ").removeprefix(" is ")
                halves = [f"not {label}", label]
            elif len(np.unique(x)) == 2:
                halves = [f"{x.min():g}", f"{x.max():g}"]
            splits[source] = np.where(x > middle, halves[1], halves[0])
    return splits
