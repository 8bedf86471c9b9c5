"""The causal forest: honest leaves, splits on the effect, and adjustment for confounding."""

import numpy as np
import pytest
from pytest import approx

from metaite_lab.forest import CausalForest


def trial(n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 5)), rng.integers(2, size=n)


def test_the_rows_that_fill_a_trees_leaves_cannot_move_its_splits():
    X, t = trial(400)
    w, halves = t[:, None] - 0.5, np.split(np.arange(400), 2)
    r = w[:, 0] * np.sign(X[:, 0])

    def grown(r):
        tree, means = CausalForest()._honest_tree(np.random.default_rng(0), X, w, r, *halves, 10)
        return list(tree.cut), means

    (cuts, means), other = grown(r), w[:, 0] * np.sign(X[:, 1])
    same_cuts, other_means = grown(np.append(r[:200], other[200:]))
    assert same_cuts == cuts and not np.allclose(other_means, means)
    assert grown(np.append(other[:200], r[200:]))[0] != cuts


def test_the_forest_splits_where_the_effect_changes_and_not_where_the_outcome_does():
    X, t = trial(2000)
    model = CausalForest(trees=30).fit(X, t=t, y=3 * X[:, 1] + 2 * t * np.sign(X[:, 0]))
    assert {tree.column[0] for tree, _ in model._outcome.trees} == {1}
    assert {tree.column[0] for tree, _ in model._effects.trees} == {0}
    assert model.effect([[-1, 0, 0, 0, 0], [1, 0, 0, 0, 0]]) == approx([-2, 2], abs=0.3)
    assert model.predict([[1, 0, 0, 0, 0]])[0] == approx([0, 2], abs=0.6)


@pytest.mark.slow
def test_the_forest_adjusts_for_confounding_with_three_arms():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    t = np.digitize(X[:, 0] + rng.normal(0, 1.5, 3000), [-0.7, 0.7])
    model = CausalForest(trees=30).fit(X, t=t, y=2 * X[:, 0] + np.array([0, 1, -2])[t])
    assert [model.ate(X, T1=1), model.ate(X, T1=2)] == approx([1, -2], abs=0.25)
