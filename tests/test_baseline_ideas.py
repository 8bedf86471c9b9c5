"""Each baseline's one idea, in a test that fails when that idea is taken out."""

import numpy as np
import pytest
from autograd import grad
from pytest import approx

from baselines import KNN, OLS1, OLS2, TARNet
from metaite import mmd2
from metaite_lab import adversarial, balancing
from metaite_lab.adversarial import ABCEI, CBRE, GANITE
from metaite_lab.balancing import BNN, CFRMMD, SITE, CFRWass, wasserstein
from metaite_lab.forest import CausalForest
from nets import flatten, init_mlp, tree_map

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


def gap(phi):
    return np.linalg.norm(phi[0].mean(0) - phi[-1].mean(0)) / np.sqrt(np.vstack(phi).var(0).sum())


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls, distance",
    [
        (BNN, lambda phi: np.linalg.norm(phi[0].mean(0) - phi[-1].mean(0))),
        (CFRMMD, lambda phi: mmd2(phi[0], phi[-1])),
        (CFRWass, lambda phi: wasserstein(phi[0], phi[-1])),
    ],
)
def test_a_balancing_penalty_halves_the_distance_that_it_measures(cls, distance):
    without, with_it = (distance(fitted(cls, k=3, balance=b)[2]) for b in (0.0, 10.0))
    assert with_it < without / 2


def test_wasserstein_keeps_growing_where_mmd_levels_off():
    cloud = np.random.default_rng(0).normal(size=(100, 2))
    moved = [cloud + [distance, 0] for distance in (10, 20)]
    assert [wasserstein(cloud, other) for other in moved] == approx([10, 20], rel=0.05)
    assert mmd2(cloud, moved[0]) == approx(mmd2(cloud, moved[1]))


def test_site_picks_the_six_hard_rows():
    e = np.array([[0.05, 0.1, 0.3, 0.45], [0.55, 0.7, 0.9, 0.95]])
    assert list(e.ravel()[balancing._hard_rows(*e)]) == [0.55, 0.45, 0.05, 0.1, 0.95, 0.9]


def test_sites_middle_loss_is_the_gap_between_two_midpoints():
    model = SITE(encoder=(1,), similarity=0.0)
    phi = np.array([1.0, 2, 4, 8, 16, 32]).reshape(2, 3, 1)  # A, B, C, C', F and F'
    batch = {"hard": np.arange(6)[None], "target": np.zeros(5)}
    found = model._penalty(model._init(np.random.default_rng(0), 1, 2), phi, batch)
    assert found == approx(((1 + 16) / 2 - (2 + 4) / 2) ** 2)


def test_sites_propensity_is_not_swayed_by_a_rare_arm():
    rng = np.random.default_rng(0)
    propensity = balancing._propensity(rng.normal(-1, 1, (20000, 1)), rng.normal(1, 1, (1000, 1)))
    e = propensity(np.array([[0.0], [1.0]]))
    assert np.log(e / (1 - e)) == approx([0, 2], abs=0.15)  # the log ratio of the densities is 2x


@pytest.mark.slow
@pytest.mark.parametrize("name", ["similarity", "middle"])
def test_each_of_sites_losses_is_halved_by_its_own_weight(name):
    def loss(weight):
        model, x, _ = fitted(SITE, **{"similarity": 0.0, "middle": 0.0, name: weight})
        arm = np.repeat([0, 1], 300)
        draw = model._batches(np.random.default_rng(2), np.vstack(x), arm, arm)
        params, batches = model.params_, [draw(None) for _ in range(30)]
        model.set_params(**{name: 1.0})
        return sum(model._penalty(params, model._represent(params, b["x"]), b) for b in batches)

    assert loss(3.0) < loss(0.0) / 2


def test_a_critic_pays_for_a_slope_other_than_one():
    critic = [(np.array([[[3.0], [4.0]]]), np.zeros((1, 1, 1)))]  # linear, with a slope of 5
    phi = np.array([[[1.0, 1.0]], [[0.0, 0.0]]])  # it scores the two arms 7 and 0
    assert adversarial._critic_loss(critic, (phi, phi[:1])) == approx(10 * (5 - 1) ** 2 - 7)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [ABCEI, CBRE])
def test_the_critic_draws_the_arms_together(cls):
    without, with_it = (gap(fitted(cls, balance=b)[2]) for b in (0.0, 10.0))
    assert with_it < 0.75 * without


def test_abceis_information_loss_is_the_cross_entropy_of_its_scorer():
    # The score is x itself. So a row's own x passes with chance 3/4, and another's fails with 7/8.
    params = {"scorer": [(np.array([[1.0], [0]]), np.zeros(1))]}
    phi = np.ones((2, 1, 1))
    batch = {"x": np.log(3) * phi, "others": -np.log(7) * phi, "critics": [(phi[:1], 0)]}
    assert ABCEI()._penalty(params, phi, batch) == approx(-np.log(3 / 4) - np.log(7 / 8))


@pytest.mark.slow
def test_abcei_can_tell_which_row_a_representation_came_from():
    model, x, phi = fitted(ABCEI)
    own, other = (model._match(model.params_, rows, phi) for rows in (x, x[:, ::-1]))
    assert np.mean(own > other) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("weights", [{"cycle": 0.0}, {"rebuild": 0.0}])
def test_cbre_rebuilds_a_row_directly_and_after_a_round_trip(weights):
    model, x, phi = fitted(CBRE, balance=0.0, **weights)
    batch = {"x": x, "critics": init_mlp(np.random.default_rng(0), [16, 1], copies=1)}
    assert model._penalty(model.params_, phi, batch) < 1  # untrained, each arm misses by 1 or more


def test_ganites_generator_gains_what_the_discriminator_loses():
    # The generator says 2 for arm 0 and log 3 for arm 1, and the row really got 0 under arm 0.
    generator = {"shared": [], "heads": [(np.zeros((2, 4, 1)), np.array([[[2]], [[np.log(3)]]]))]}
    row = np.zeros((1, 1)), np.array([[1.0, 0]]), np.zeros((1, 1))  # x, the real arm, y
    # The discriminator's logits are the table itself, (0, log 3): it gives the real arm 1/4.
    discriminator = [(np.eye(3)[:, 1:], np.zeros(2))]
    model = GANITE(fooling=0.5)
    model.binary_ = False
    loss = model._generator_loss(generator, (row, discriminator))
    assert loss == approx((2 - 0) ** 2 - 0.5 * np.log(4))


def test_only_the_discriminator_teaches_ganite_an_unseen_outcome():
    model, x, _ = fitted(GANITE, steps=1)
    rng = np.random.default_rng(0)
    generator = {"shared": init_mlp(rng, [8, 6]), "heads": init_mlp(rng, [6, 6, 1], copies=2)}
    turn = (x[0], np.tile([1.0, 0.0], (300, 1)), x[0, :, :1]), init_mlp(rng, [7, 6, 2])

    def unseen_head_learns(fooling):
        g = grad(model.set_params(fooling=fooling)._generator_loss)(generator, turn)
        return flatten(tree_map(lambda w: w[1], g["heads"]))[0].any()

    assert unseen_head_learns(1.0) and not unseen_head_learns(0.0)


@pytest.mark.slow
def test_ganite_predicts_what_its_generator_filled_in():
    class Generous(GANITE):
        def _fit_generator(self, *args):
            generator = super()._fit_generator(*args)
            generator["heads"][-1][1][1] += 4  # arm 1's invented outcomes rise by 4 deviations
            return generator

    (X, _, y), plain, generous = shift(0), fitted(GANITE)[0], fitted(Generous)[0]
    # Half of arm 1's column is invented, so its mean rises by 2 deviations.
    assert generous.ate(X) - plain.ate(X) == approx(2 * y.std(), rel=0.25)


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
