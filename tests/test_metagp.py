"""MetaGP against closed forms, scikit-learn's GP and planted effects."""

import numpy as np
import pytest
from autograd import grad
from pytest import approx
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

import metagp
from metagp import MetaGP
from metrics import root_pehe
from nets import flatten


def prior(p, k, **changes):
    return metagp._from_beliefs(metagp._beliefs(p, k), lambda centre, _: centre) | changes


def random_prior(rng, p, k):
    vector, unflatten = flatten(prior(p, k))
    return unflatten(vector + rng.normal(0, 0.4, len(vector)))


def sample(rng, n=120):
    Z, arm = rng.normal(size=(n, 2)), np.arange(n) % 3
    return Z, arm, np.sin(Z[:, 0]) + arm * Z[:, 1] + rng.normal(0, 0.3, n)


def test_with_offsets_alone_each_arm_has_the_textbook_normal_posterior():
    # Prior variance 1 and noise variance 1: n rows give the mean Σy/(n + 1), variance 1/(n + 1).
    flat = prior(1, 2, rho=np.zeros(2), log_d=np.full(2, -50.0), log_c=0.0, log_noise=0.0)
    arm, y = np.array([0, 0, 0, 1]), np.array([1.0, 2, 5, 6])
    post = metagp._adapt(flat, np.zeros((4, 1)), arm, y, np.arange(4))
    assert metagp._means(post, np.ones((1, 1)))[0] == approx([8 / 4, 6 / 2], abs=1e-4)
    mean, variance = metagp._moments(post, np.ones((1, 1)), np.array([-1.0, 1]), False)
    assert [*mean, *variance] == approx([1, 1 / 4 + 1 / 2], abs=1e-4)


def test_one_arm_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    (Z, _, y), new, arm = sample(rng), rng.normal(size=(5, 2)), np.zeros(120, int)
    ours = prior(2, 1, log_d=np.full(1, -50.0), log_c=-50.0)
    ours["shared"] |= {"log_s": np.log([0.5, 2]), "log_a": np.log(3), "log_l": 0.0, "log_b": -50.0}
    kernel, noise = 9 * RBF(1.0) + DotProduct(1e-9), np.exp(-2) + 1e-5
    theirs = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(Z * [0.5, 2], y)
    post = metagp._adapt(ours, Z, arm, y, np.arange(120))
    mean, variance = metagp._moments(post, new, np.ones(1), False)
    expected = theirs.predict(new * [0.5, 2], return_std=True)
    assert np.array([mean, variance**0.5]) == approx(np.array(expected), abs=1e-6)
    K = metagp._kernel(ours, Z, arm, Z, arm) + noise * np.eye(120)
    assert -metagp.neg_log_likelihood(K, y) == approx(theirs.log_marginal_likelihood_value_)


@pytest.mark.parametrize("kept, tolerance", [(120, 1e-8), (100, 0.01)])
def test_effects_and_their_average_match_the_joint_posterior_written_out(kept, tolerance):
    rng = np.random.default_rng(1)
    (Z, arm, y), new, ours = sample(rng), rng.normal(size=(6, 2)), random_prior(rng, 2, 3)
    both = np.vstack([new, new]), np.repeat([1, 2], 6)
    K = metagp._kernel(ours, Z, arm, Z, arm) + np.diag(metagp._noise(ours, arm))
    cross, minus = metagp._kernel(ours, *both, Z, arm), np.hstack([-np.eye(6), np.eye(6)])
    mean = cross @ np.linalg.solve(K, y)
    joint = metagp._kernel(ours, *both, *both) - cross @ np.linalg.solve(K, cross.T)
    effect, covariance = minus @ mean, minus @ joint @ minus.T
    post, signs = metagp._adapt(ours, Z, arm, y, np.arange(kept)), np.array([0.0, -1, 1])
    assert metagp._means(post, new)[:, 1:].T.ravel() == approx(mean, abs=tolerance)
    each, average = (np.array(metagp._moments(post, new, signs, a)) for a in (False, True))
    assert each == approx(np.array([effect, np.diag(covariance)]), abs=tolerance)
    assert average == approx([effect.mean(), covariance.mean()], abs=tolerance)


def test_the_likelihoods_gradient_matches_finite_differences(finite_differences):
    rng = np.random.default_rng(0)
    (Z, arm, y), (vector, unflatten) = sample(rng, 60), flatten(random_prior(rng, 2, 3))

    def loss(vector):
        ours = unflatten(vector)
        noise = np.eye(60) * metagp._noise(ours, arm)
        return metagp.neg_log_likelihood(metagp._kernel(ours, Z, arm, Z, arm) + noise, y)

    assert grad(loss)(vector) == approx(finite_differences(loss, vector), abs=1e-5)


def test_episodes_are_shared_as_evenly_as_the_arms_allow():
    arm = np.repeat([0, 1, 2], [500, 10, 200])
    rows = metagp._share_evenly(np.random.default_rng(0), metagp.rows_by_arm(arm), 100)
    assert list(np.bincount(arm[np.unique(rows)])) == [45, 10, 45]


@pytest.fixture(scope="module", params=[2000, 100], ids=["exact", "projected"])
def fitted(request):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(600, 3)), np.repeat([0, 1], [550, 50])
    y = 100 * (np.sin(2 * X[:, 0]) + t * (1 + X[:, 1]) + rng.normal(0, 0.3, 600))
    model = MetaGP(episode_rows=128, exact_rows=request.param, inducing_rows=150)
    return model.fit(X, t=t, y=y), X, 100 * (1 + X[:, 1])


def test_a_planted_effect_is_found_and_covered(fitted):
    model, X, tau = fitted
    (low, high), (least, most) = model.effect_interval(X), model.ate_interval(X)
    assert root_pehe(model.effect(X), tau) < tau.std() / 4
    assert np.mean((low < tau) & (tau < high)) > 0.85
    assert least < tau.mean() < most
    assert 2 * 1.96 * 30 / 50**0.5 * 0.8 < most - least < 0.8 * np.mean(high - low)


def test_intervals_follow_alpha_and_the_order_of_the_arms(fitted):
    model, X, _ = fitted
    low, high = model.effect_interval(X)
    assert np.array(model.effect_interval(X, T0=1, T1=0)) == approx(np.array([-high, -low]))
    assert np.ptp(model.effect_interval(X, alpha=0.1), axis=0) == approx(
        (high - low) * 1.644854 / 1.959964
    )
    assert model.ate_interval(X[:1]) == approx((low[0], high[0]))
    assert model.ate_interval(np.tile(X, (5, 1))) == approx(model.ate_interval(X), abs=1)
    with pytest.raises(ValueError, match="alpha must"):
        model.effect_interval(X, alpha=95)
    with pytest.raises(ValueError, match="not fitted"):
        model.clone().ate_interval(X)


def test_bounds_on_a_yes_or_no_outcome_stay_within_one():
    X, t = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) % 2
    model = MetaGP(steps=10).fit(X, t=t, y=np.where(np.arange(12) == 0, 1, t))
    low, high = model.effect_interval(100 * X, alpha=1e-9)
    assert low.min() >= -1 and high.max() == 1 and model.ate_interval(X, alpha=1e-9)[1] == 1
