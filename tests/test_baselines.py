"""The one idea of each baseline, in a test that fails when that idea is taken out."""

import numpy as np
import pytest
from autograd import grad
from pytest import approx
from shifted_arms import SMALL, fitted, shift

from baselines import KNN, OLS1, OLS2, TARNet, unit_length


def test_ols1_recovers_offsets_that_have_no_order():
    X, t, _ = shift(0, k=3)
    predicted = OLS1().fit(X, t=t, y=X[:, 0] + np.array([0, 5, 1])[t]).predict(10 * X)
    assert predicted == approx(10 * X[:, :1] + [0, 5, 1])


def test_ols2_recovers_a_linear_effect():
    X, t, _ = shift(0)
    assert OLS2().fit(X, t=t, y=X[:, 0] * (2 * t - 1)).effect(10 * X) == approx(20 * X[:, 0])


def test_ridge_shrinks_a_slope_by_the_textbook_factor():
    # Σx² = 2 in each arm, so a ridge of 2 halves the slope.
    model = OLS2(ridge=2).fit([-1, 1, -1, 1], t=[0, 0, 1, 1], y=[-4, 4, 7, 7])
    assert model.predict([1])[0] == approx([2, 7])


def test_knn_never_borrows_from_a_nearer_arm():
    X, t, _ = shift(0)
    assert KNN().fit(X + 50 * t[:, None], t=t, y=10 * t).predict(X) == approx(
        np.tile([0, 10], (600, 1))
    )


def test_knn_counts_every_row_tied_for_last_place():
    model = KNN(neighbours=1).fit([-1, 1, 5, 5], t=[0, 0, 1, 1], y=[2, 4, 10, 20])
    assert model.predict([0])[0] == approx([3, 15])


def test_a_representation_is_scaled_to_unit_length():
    assert unit_length(np.array([[3.0, 4], [0, 0]])) == approx(np.array([[0.6, 0.8], [0, 0]]))


def test_a_tarnet_head_learns_from_its_own_arm_alone():
    model, x, _ = fitted(TARNet, steps=1)
    g = grad(lambda p: np.sum(model._heads(p, model._represent(p, x))[0] ** 2))(model.params_)
    assert all(W[0].any() and not W[1].any() for W, _ in g["heads"])
    assert all(W.any() for W, _ in g["encoder"])


@pytest.mark.slow
def test_tarnet_keeps_the_weights_that_did_best_on_held_out_rows():
    rng = np.random.default_rng(0)
    X, t, y = rng.normal(size=(100, 10)), np.arange(100) % 2, rng.normal(size=100)
    slowly = SMALL | {"steps": 300, "lr": 0.003, "encoder": (16, 16)}
    stopped = TARNet(**slowly | {"held_out": 0.2}).fit(X, t=t, y=y)
    to_the_end = TARNet(**slowly).fit(X, t=t, y=y)
    fresh = rng.normal(size=(500, 10))  # y is noise, so all that varies was learnt by heart
    assert stopped.predict(fresh).std() < to_the_end.predict(fresh).std() / 2


def test_each_arms_line_is_exact_beyond_its_own_rows():
    model = OLS2().fit([0, 1, 8, 9], t=[0, 0, 1, 1], y=[1, 3, 2, 1])  # 1 + 2x, and 10 - x
    assert model.predict([5])[0] == approx([11, 5])


def test_a_line_counts_its_far_rows():
    # Only the two large accounts respond, by 80. A line through them and the rest says so.
    x, t = np.array([0] * 40 + [1000] * 2), np.arange(42) % 2
    y = x + t * 0.08 * x
    assert OLS2().fit(x, t=t, y=y).effect([0, 1000]) == approx([0, 80], abs=1e-6)
    assert OLS1().fit(x, t=t, y=y).ate(x) == approx(80 / 21)


def test_a_share_to_hold_out_is_not_a_count():
    with pytest.raises(ValueError, match="held_out must"):
        TARNet(held_out=20).fit([0, 1, 2, 3], t=[0, 1, 0, 1], y=[1, 2, 4, 8])
