"""An honest causal forest (Athey, Tibshirani and Wager 2019).

Its trees split where the *effect* changes, and not where the outcome does. They are honest: some
rows choose a tree's splits, and other rows fill its leaves. Two plain forests first take out what
the covariates predict. That leaves the residuals r of the outcome, and w of the arms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from estimator import Array, Estimator
from metaite_lab.ridge import ridge_from_products
from nets import progress

_RIDGE = 1e-3
Split: TypeAlias = tuple[int, float] | None  # a column and a cut in it, or None for a leaf


class DecisionTree(NamedTuple):
    """Node i sends x to node child[i] + (x[column[i]] > cut[i]). A leaf sends it to itself."""

    column: Array
    cut: Array
    child: Array

    def leaves(self, X: Array) -> Array:
        """(n,): the node at which each row ends."""
        rows = np.arange(len(X))
        node = np.zeros(len(X), int)
        while True:
            below = self.child[node] + (X[rows, self.column[node]] > self.cut[node])
            if (below == node).all():
                return node
            node = below


def grow(X: Array, rows: Array, choose: Callable[[Array], Split]) -> DecisionTree:
    """Start from these rows of X, and split each node where choose(its rows) says."""
    members = [rows]
    nodes = []
    for i, rows in enumerate(members):  # the list grows as nodes split
        split = choose(rows)
        if split is None:
            nodes.append((0, np.inf, i))
            continue
        column, cut = split
        nodes.append((column, cut, len(members)))
        right = X[rows, column] > cut
        members += [rows[~right], rows[right]]
    return DecisionTree(*map(np.array, zip(*nodes, strict=True)))


def candidate_cuts(x: Array, least: int) -> Array:
    """Up to 16 quantiles of each column, which leave `least` rows on either side, ties apart."""
    places = np.unique(np.linspace(least - 1, len(x) - least - 1, 16).astype(int))
    return np.sort(x, axis=0)[places]


def halfway(values: Array, below: float) -> float:
    """The cut between `below` and the next of the values, never rounded up onto that one."""
    above = values[values > below].min()
    return min((below + above) / 2, np.nextafter(above, below))


class _Forest(NamedTuple):
    trees: list[tuple[DecisionTree, Array]]  # each with its leaf means
    overall: Array  # the answer for a row that no tree has anything to say about

    def average(self, X: Array, use: Array = None) -> Array:
        """The mean over trees of each row's leaf means. Empty leaves are skipped."""
        total = np.tile(1e-9 * np.append(1, self.overall), (len(X), 1))
        for i, (tree, means) in enumerate(self.trees):
            found = means[tree.leaves(X)]
            total += found if use is None else found * use[i][:, None]
        return total[:, 1:] / total[:, :1]


@dataclass(eq=False, kw_only=True)
class CausalForest(Estimator):
    """With k arms, a causal tree's leaf has `leaf_rows` times k rows or more."""

    trees: int = 100
    leaf_rows: int = 5
    _always_tried: ClassVar[int] = 0  # every node tries this many of the last columns

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        X = Z.astype("f")
        k = arm.max() + 1
        least = self.leaf_rows * k
        self._outcome, r = self._regression_forest(rng, X, y[:, None], self.leaf_rows)
        self._propensity, w = self._regression_forest(rng, X, np.eye(k)[arm, 1:], least)
        self._effects = _Forest([], _products(w, r).mean(0))
        for _ in progress(self.trees, "growing causal trees"):
            splitting, filling = np.array_split(_half(rng, len(X)), 2)
            tree = self._honest_tree(rng, X, w, r[:, 0], splitting, filling, least)
            self._effects.trees.append(tree)

    def _predict(self, Z: Array) -> Array:
        """Regress r on w among each row's neighbours. The slopes are the effects against arm 0."""
        X = Z.astype("f")
        m = self._outcome.average(X)
        e = self._propensity.average(X)
        M = self._effects.average(X).reshape(len(X), e.shape[1] + 2, -1)
        C = M[:, 1:, 1:] - M[:, 1:, :1] * M[:, :1, 1:]  # the covariances of (w, r)
        tau = ridge_from_products(C[:, :-1, :-1], C[:, :-1, -1:], _RIDGE)[..., 0]
        control = m - np.sum(e * tau, axis=1, keepdims=True)  # since m = f(x, 0) + Σ eⱼ·τⱼ
        return np.hstack([control, control + tau])

    def _regression_forest(
        self, rng: Generator, X: Array, targets: Array, least: int
    ) -> tuple[_Forest, Array]:
        """The forest, and each row's residual by the trees that never saw it."""
        forest = _Forest([], targets.mean(0))
        unseen = np.ones((math.ceil(self.trees / 2), len(X)), bool)
        for i in progress(len(unseen), "growing trees"):
            rows = _half(rng, len(X))
            unseen[i, rows] = False
            tree = self._grow(rng, X, rows, lambda members: targets[members], least)
            forest.trees.append((tree, _leaf_means(tree, X[rows], targets[rows])))
        return forest, targets - forest.average(X, unseen)

    def _honest_tree(
        self, rng: Generator, X: Array, w: Array, r: Array, splitting: Array, filling: Array,
        least: int,
    ) -> tuple[DecisionTree, Array]:  # fmt: skip
        tree = self._grow(rng, X, splitting, partial(_influence, w=w, r=r), least)
        return tree, _leaf_means(tree, X[filling], _products(w[filling], r[filling]))

    def _grow(
        self, rng: Generator, X: Array, rows: Array, rho: Callable[[Array], Array], least: int
    ) -> DecisionTree:
        """Split until a node is too small. rho(rows) is what the two sides should differ in."""
        optional = X.shape[1] - self._always_tried

        def choose(rows: Array) -> Split:
            drawn = rng.permutation(optional)[: int(optional**0.5) + 20]
            tried = np.append(drawn, np.arange(optional, X.shape[1]))
            if len(rows) < 2 * least:
                return None
            return _best_split(X[rows], tried, rho(rows), least)

        return grow(X, rows, choose)


def _half(rng: Generator, n: int) -> Array:
    """A random half of n rows."""
    return rng.permutation(n)[: n // 2]


def _best_split(X: Array, tried: Array, rho: Array, least: int) -> Split:
    """The column and cut with the largest ‖Σρ‖²/n on the left plus that on the right."""
    x = X[:, tried]
    n = len(x)
    cuts = candidate_cuts(x, least)
    left = (x[:, None] <= cuts).reshape(n, -1).astype("f")  # a column for each split
    sizes = left.sum(0)
    sums = left.T @ (rho - rho.mean(0)).astype("f")
    # ρ is centred, so the right side's sum is minus the left's.
    gain = np.sum(sums**2, axis=1) * (1 / sizes + 1 / np.maximum(n - sizes, 1))
    gain[n - sizes < least] = 0
    if gain.max() <= 1e-9:
        return None
    place, column = np.unravel_index(gain.argmax(), cuts.shape)
    return int(tried[column]), halfway(x[:, column], cuts[place, column])


def _leaf_means(tree: DecisionTree, X: Array, values: Array) -> Array:
    """For each node, the mean of its rows' values, after a 1; all 0 where it has no rows."""
    sums = np.zeros((len(tree.cut), 1 + values.shape[1]))
    np.add.at(sums, tree.leaves(X), np.column_stack([np.ones(len(X)), values]))
    return sums / np.maximum(sums[:, :1], 1)


def _influence(rows: Array, w: Array, r: Array) -> Array:
    """ρ = H⁻¹·w·(r - w·τ): how far each row pulls the node's effects τ."""
    w = w[rows] - w[rows].mean(0)
    r = r[rows] - r[rows].mean()
    pull = ridge_from_products(w.T @ w / len(rows), w.T, _RIDGE).T
    return pull * (r - w @ (r @ pull) / len(rows))[:, None]


def _products(w: Array, r: Array) -> Array:
    """All products of two of (1, w, r). Their means are all that a regression of r on w needs."""
    v = np.column_stack([np.ones(len(r)), w, r])
    return (v[:, :, None] * v[:, None]).reshape(len(v), -1)
