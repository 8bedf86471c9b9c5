"""An honest causal forest (Athey, Tibshirani and Wager 2019), without doses and with them.

Its trees split where the *effect* changes, and not where the outcome does. They are honest: some
rows choose a tree's splits, and other rows fill its leaves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from estimator import Array, Estimator
from metaite_lab.dose._base import DoseEstimator
from nets import progress

_RIDGE = 1e-3


class _Tree(NamedTuple):
    """Node i sends x to node child[i] + (x[column[i]] > cut[i]). A leaf sends it to itself."""

    column: Array
    cut: Array
    child: Array

    def leaves(self, X: Array) -> Array:
        node, rows = np.zeros(len(X), int), np.arange(len(X))
        while True:
            node, before = self.child[node] + (X[rows, self.column[node]] > self.cut[node]), node
            if (node == before).all():
                return node


def _best_split(x: Array, rho: Array, least: int) -> tuple[int, float] | None:
    """The column and cut with the largest ‖Σρ‖²/n on the left plus that on the right."""
    n = len(x)
    places = np.unique(np.linspace(least - 1, n - least - 1, 16).astype(int))
    cuts = np.sort(x, axis=0)[places]
    left = (x[:, None] <= cuts).reshape(n, -1).astype("f")  # a column for each split
    sizes, sums = left.sum(0), left.T @ (rho - rho.mean(0)).astype("f")
    # ρ is centred, so the right side's sum is minus the left's.
    gain = np.sum(sums**2, axis=1) * (1 / sizes + 1 / np.maximum(n - sizes, 1))
    gain[n - sizes < least] = 0
    if gain.max() <= 1e-9:
        return None
    place, column = np.unravel_index(gain.argmax(), cuts.shape)
    below = cuts[place, column]
    above = x[x[:, column] > below, column].min()
    # Halfway between the two sides, but never rounded up onto the right one.
    return int(column), min((below + above) / 2, np.nextafter(above, below))


def _grow(
    rng: Generator, X: Array, rows: Array, rho: Callable[[Array], Array], least: int, dosed: bool
) -> _Tree:
    """Split until a node is too small. rho(rows) is what the two sides should differ in."""
    free = X.shape[1] - dosed  # the dose, in the last column, is tried at every node
    members, nodes = [rows], []
    for i, rows in enumerate(members):  # the list grows as nodes split
        tried = np.append(rng.permutation(free)[: int(free**0.5) + 20], np.arange(free, X.shape[1]))
        split = len(rows) >= 2 * least and _best_split(X[rows][:, tried], rho(rows), least)
        if not split:
            nodes.append((0, np.inf, i))
            continue
        nodes.append((tried[split[0]], split[1], len(members)))
        right = X[rows, tried[split[0]]] > split[1]
        members += [rows[~right], rows[right]]
    return _Tree(*map(np.array, zip(*nodes, strict=True)))


def _leaf_means(tree: _Tree, X: Array, values: Array) -> Array:
    """For each node, the mean of its rows' values, after a 1; all 0 where it has no rows."""
    leaves, sums = tree.leaves(X), np.zeros((len(tree.cut), 1 + values.shape[1]))
    np.add.at(sums, leaves, np.column_stack([np.ones(len(X)), values]))
    return sums / np.maximum(sums[:, :1], 1)


class _Forest(NamedTuple):
    trees: list[tuple[_Tree, Array]]  # each with its leaf means
    overall: Array  # the answer for a row that no tree has anything to say about

    def average(self, X: Array, use: Array = None) -> Array:
        """The mean over trees of each row's leaf means. Empty leaves are skipped."""
        total = np.tile(1e-9 * np.append(1, self.overall), (len(X), 1))
        for i, (tree, means) in enumerate(self.trees):
            found = means[tree.leaves(X)]
            total += found if use is None else found * use[i][:, None]
        return total[:, 1:] / total[:, :1]


def _regression_forest(
    rng: Generator, X: Array, targets: Array, trees: int, least: int, dosed: bool
) -> tuple[_Forest, Array]:
    """The forest, and each row's residual by the trees that never saw it."""
    forest, unseen = _Forest([], targets.mean(0)), np.ones((trees, len(X)), bool)
    for i in progress(trees, "growing trees"):
        rows = rng.permutation(len(X))[: len(X) // 2]
        tree, unseen[i, rows] = _grow(rng, X, rows, lambda r: targets[r], least, dosed), False
        forest.trees.append((tree, _leaf_means(tree, X[rows], targets[rows])))
    return forest, targets - forest.average(X, unseen)


def _influence(rows: Array, w: Array, r: Array) -> Array:
    """ρ = H⁻¹·w·(r - w·τ): how far each row pulls the node's effects τ."""
    w, r = w[rows] - w[rows].mean(0), r[rows] - r[rows].mean()
    pull = np.linalg.solve(w.T @ w / len(rows) + _RIDGE * np.eye(w.shape[1]), w.T).T
    return pull * (r - w @ (r @ pull) / len(rows))[:, None]


def _honest_tree(
    rng: Generator, X: Array, w: Array, r: Array, splitting: Array, filling: Array, least: int,
    dosed: bool = False,
) -> tuple[_Tree, Array]:  # fmt: skip
    tree = _grow(rng, X, splitting, partial(_influence, w=w, r=r), least, dosed)
    return tree, _leaf_means(tree, X[filling], _products(w[filling], r[filling]))


def _products(w: Array, r: Array) -> Array:
    """All products of two of (1, w, r). Their means are all that a regression of r on w needs."""
    v = np.column_stack([np.ones(len(r)), w, r])
    return (v[:, :, None] * v[:, None]).reshape(len(v), -1)


def _grow_forests(
    rng: Generator, X: Array, arm: Array, y: Array, trees: int, leaf_rows: int, dosed: bool
) -> tuple[_Forest, _Forest, _Forest]:
    """For the expected outcome m, for the other arms' probabilities e, and for the effects τ."""
    X, k, fewer = X.astype("f"), arm.max() + 1, -(-trees // 2)
    outcome, r = _regression_forest(rng, X, y[:, None], fewer, leaf_rows, dosed)
    arms, w = _regression_forest(rng, X, np.eye(k)[arm, 1:], fewer, leaf_rows * k, dosed)
    effects = _Forest([], _products(w, r).mean(0))
    for _ in progress(trees, "growing causal trees"):
        splitting, filling = np.array_split(rng.permutation(len(X))[: len(X) // 2], 2)
        tree = _honest_tree(rng, X, w, r[:, 0], splitting, filling, leaf_rows * k, dosed)
        effects.trees.append(tree)
    return outcome, arms, effects


def _predict_all_arms(forests: tuple[_Forest, _Forest, _Forest], X: Array) -> Array:
    """Regress r on w among each row's neighbours. The slopes are the effects against arm 0."""
    m, e, products = (forest.average(X.astype("f")) for forest in forests)
    M = products.reshape(len(X), e.shape[1] + 2, -1)
    C = M[:, 1:, 1:] - M[:, 1:, :1] * M[:, :1, 1:]  # the covariances of (w, r)
    tau = np.linalg.solve(C[:, :-1, :-1] + _RIDGE * np.eye(e.shape[1]), C[:, :-1, -1:])[..., 0]
    control = m - np.sum(e * tau, axis=1, keepdims=True)  # since m = f(x, 0) + Σ eⱼ·τⱼ
    return np.hstack([control, control + tau])


@dataclass(eq=False, kw_only=True)
class CausalForest(Estimator):
    """The forest without doses. A causal tree's leaf has `leaf_rows` times k rows or more."""

    trees: int = 100
    leaf_rows: int = 5

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._forests = _grow_forests(rng, Z, arm, y, self.trees, self.leaf_rows, dosed=False)

    def _predict(self, Z: Array) -> Array:
        return _predict_all_arms(self._forests, Z)


@dataclass(eq=False, kw_only=True)
class DoseForest(DoseEstimator):
    """The same forest with the dose as one more column, which every node tries."""

    trees: int = 100
    leaf_rows: int = 5

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        X = np.column_stack([Z, s])
        self._forests = _grow_forests(rng, X, arm, y, self.trees, self.leaf_rows, dosed=True)

    def _predict(self, Z: Array, s: Array) -> Array:
        return _predict_all_arms(self._forests, np.column_stack([Z, s]))
