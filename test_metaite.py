"""The lesson as tests: each states one fact, in the tutorial's order, on numbers you can check.

Run `pytest -v test_metaite.py` and read the names. The thorough tests are in tests/.
"""

import autograd.numpy as np
from autograd import grad
from numpy.random import default_rng
from pytest import approx, mark

from baselines import KNN, OLS1, OLS2, ArmMeans, TARNet
from doubly_robust import cross_fit, scores
from estimator import Estimator
from metagp import MetaGP, neg_log_likelihood
from metaite import MetaITE, adapt, draw_episode, mmd2
from metrics import ate_error, policy_regret, rmse, root_pehe
from nets import mlp

# Effects, and how wrong an estimate of them is


def test_errors_in_individual_effects_can_cancel_in_the_average():
    tau, tau_hat = [3, -1, 3, -1], [1, 1, 1, 1]  # everyone is off by 2, half of them each way
    assert ate_error(tau_hat, tau) == 0
    assert root_pehe(tau_hat, tau) == 2


def test_regret_counts_only_the_errors_that_change_a_decision():
    truth = [[1, 4], [5, 3]]
    assert policy_regret([[0, 99], [99, 0]], truth) == 0  # wild, but it picks the right arms
    assert policy_regret([[1, 4], [3.9, 4]], truth) == 1  # the second row loses 2


# Confounding


def test_a_difference_of_means_can_have_the_wrong_sign():
    # The drug adds 1, but went to the sickest: y = 10 - 2·severity + drug.
    severity, drug, y = [0, 1, 2, 3], [0, 0, 1, 1], [10, 8, 7, 5]
    assert ArmMeans().fit(severity, t=drug, y=y).ate(severity) == approx(6 - 9)
    assert OLS1().fit(severity, t=drug, y=y).ate(severity) == approx(1)


def test_one_line_gives_everyone_the_same_effect_and_a_line_per_arm_does_not():
    x, t, y = [-1, 1, -1, 1], [0, 0, 1, 1], [1, -1, -1, 1]  # the true effect is 2x
    assert OLS1().fit(x, t=t, y=y).effect([-1, 1]) == approx([0, 0])
    assert OLS2().fit(x, t=t, y=y).effect([-1, 1]) == approx([-2, 2])


def test_neighbours_come_from_the_arm_that_is_asked_about():
    model = KNN(neighbours=1).fit([0, 1, 8, 9], t=["a", "a", "b", "b"], y=[0, 1, 80, 90])
    assert model.predict([0])[0] == approx([0, 80])


# Networks


def test_an_mlp_is_matrix_products_with_elus_between():
    params = [(np.array([[1.0, -1.0]]), np.zeros((1, 2))), (np.ones((2, 1)), np.ones((1, 1)))]
    # x = 2 gives the hidden units 2 and e⁻² - 1. Their sum, plus the bias 1, is 2 + e⁻².
    assert mlp(params, np.array([[2.0]])).item() == approx(2 + np.exp(-2))


def two_arms(seed, rare=30):
    """Arm 0 follows sin(2x). Arm 1 adds 2, and has few rows."""
    rng = default_rng(seed)
    x, t = rng.uniform(-2, 2, 300 + rare), np.repeat([0, 1], [300, rare])
    return x, t, np.sin(2 * x) + 2 * t + rng.normal(0, 0.1, len(x))


def test_tarnet_finds_a_planted_effect():
    x, t, y = two_arms(seed=0, rare=300)
    assert TARNet(steps=150).fit(x, t=t, y=y).ate(x) == approx(2, abs=0.1)  # the noise of one row


# MAML with one parameter


def square(theta):
    return theta**2


def test_an_inner_step_is_plain_gradient_descent():
    # The slope of θ² is 2θ, so with α = 1/4 each step halves θ.
    assert adapt(8.0, square, inner_lr=0.25, steps=3) == 1


def test_the_meta_gradient_flows_through_the_inner_step():
    # θ' = θ/2, so the loss after adapting is θ²/4, and its slope at θ = 6 is 3.
    assert grad(lambda theta: square(adapt(theta, square, 0.25)))(6.0) == 3


def test_first_order_maml_drops_the_factor_that_the_inner_step_brings():
    # It takes dθ'/dθ for 1 where it is 1/2, and so reports the slope at θ' = 3, which is 6.
    assert grad(lambda theta: square(adapt(theta, square, 0.25, second_order=False)))(6.0) == 6


def test_first_order_maml_points_the_wrong_way_when_the_inner_step_overshoots():
    # With α = 3/4, θ' = -θ/2. The true slope is 3 again, but the slope at θ' = -3 is -6.
    assert grad(lambda theta: square(adapt(theta, square, 0.75)))(6.0) == 3
    assert grad(lambda theta: square(adapt(theta, square, 0.75, second_order=False)))(6.0) == -6


# Arms as tasks

ARMS = [np.arange(0, 100), np.arange(100, 110)]  # rows 100 to 109 are the rare arm


def test_a_published_task_adapts_on_one_arm_and_is_scored_on_another():
    support, query, _ = draw_episode(default_rng(0), ARMS, tasks=50, shots=4, same_arm=False)
    assert support.max() < 100 <= query.min()


def test_a_default_task_is_scored_on_other_rows_of_the_same_arm():
    supports, queries, _ = draw_episode(default_rng(0), ARMS, tasks=50, shots=4, same_arm=True)
    for support, query in zip(supports, queries, strict=True):
        assert len({row < 100 for row in [*support, *query]}) == 1
        assert not set(support) & set(query)


def test_mmd_tells_apart_two_sets_with_the_same_mean():
    wide, narrow = np.array([[-1.0], [1.0]]), np.array([[0.0], [0.0]])
    # Within wide, k averages (1 + e⁻⁴)/2; within narrow it is 1; across, it is e⁻¹.
    assert mmd2(wide, narrow) == approx((1 + np.exp(-4)) / 2 + 1 - 2 * np.exp(-1))
    assert mmd2(wide, wide) == approx(0)


# MetaITE


def test_the_published_loss_rewards_being_wrong_about_the_source_arm():
    # The model is one number. The source arm's outcome is 0, and the target arm's is 2.
    def adapted(theta, outcome):
        return adapt(theta, lambda w: square(w - outcome), inner_lr=0.25)

    def published_loss(theta):
        return square(adapted(theta, outcome=0) - 2)

    # Its best initialisation is 4. Adapted to the source, it predicts the target's 2.
    assert published_loss(4.0) == 0
    assert adapted(4.0, outcome=0) == 2


@mark.parametrize("steps, slope", [(0, 0), (1, 1 / 2), (2, 3 / 4)])
def test_an_arm_is_predicted_by_the_initialisation_adapted_to_its_rows(steps, slope):
    # With no hidden layer the network is w·x + b, and here it starts at w = b = 0. Arm 1 has y = x,
    # so with α = 1/4 each step takes w half of the way to 1. In arm 0, w heads for -2.
    line = MetaITE(encoder=(), head=(), first_scale=0, steps=0, ramps=False, closed_form=False)
    line.set_params(inner_lr=0.25, inner_steps=steps)
    line.fit([-1, 1, -1, 1], t=[0, 0, 1, 1], y=[2, -2, -1, 1])
    assert line.predict([1])[0] == approx([-2 * slope, slope])


def error_on_related_arms(seed, **settings):
    """Twelve arms of 20 rows. Each is a multiple of one curve, which no arm can learn alone."""
    rng = default_rng(seed)
    x, t, strength = rng.uniform(-2, 2, 240), np.arange(240) % 12, np.linspace(-2, 2, 12)
    truth = np.outer(np.sin(3 * x), strength)
    y = truth[np.arange(240), t] + rng.normal(0, 0.3, 240)
    model = MetaITE(steps=150, shots=10, outer_lr=0.01, seed=seed, **settings)
    return rmse(model.fit(x, t=t, y=y).predict(x), truth)


@mark.parametrize("seed", range(3))
def test_training_through_the_inner_loop_beats_adapting_only_afterwards(seed):
    # The control trains one net on all arms. Both then adapt to each arm in the same closed form.
    assert error_on_related_arms(seed) < 0.85 * error_on_related_arms(seed, inner_lr=0.0)


def test_the_score_needs_no_counterfactuals_and_weights_each_arm_equally():
    model = ArmMeans().fit([0, 0, 0, 0], t=[0, 0, 1, 1], y=[0, 0, 5, 5])
    # Three rows of arm 0 are exact, and the one row of arm 1 is off by 2: -(0 + 4)/2.
    assert model.score([0, 0, 0, 0], t=[0, 0, 0, 1], y=[0, 0, 0, 7]) == approx(-2)


# MetaGP


def test_a_prior_is_judged_by_the_marginal_likelihood_of_the_outcomes():
    # The negative log density of one outcome, 2, with variance 4 is ½·2²/4 + ½·log(2π·4).
    assert neg_log_likelihood(np.array([[4.0]]), np.array([2.0])) == approx(
        0.5 + 0.5 * np.log(8 * np.pi)
    )


class OneLevelPerArm(MetaGP):
    """Nothing is left to learn: each arm is one number of variance 1, seen with noise 2."""

    def kernel(self, prior, Z1, arm1, Z2, arm2):
        return 1.0 * (arm1[..., None] == arm2)

    def noise(self, prior, Z, arm):
        return np.full(len(Z), 2.0)


def test_a_posterior_weighs_the_prior_and_the_rows_by_their_precisions():
    y = [-1.4, -0.2, 0.2, 1.4]  # already standardised. The arms' means are -0.8 and 0.8.
    model = OneLevelPerArm(steps=1, members=1).fit([0, 1, 0, 1], t=[0, 0, 1, 1], y=y)
    # The prior says 0 with precision 1, and two rows say ±0.8 with precision 2·½: halfway, then.
    assert model.predict([0])[0] == approx([-0.4, 0.4])
    # Precisions add, so each arm keeps the variance ½. The effect is 0.8, with the variance ½ + ½.
    assert model.ate_interval([0]) == approx((0.8 - 1.96, 0.8 + 1.96), abs=1e-3)


def test_an_interval_is_wider_where_the_rare_arm_has_no_rows():
    x, t, y = two_arms(seed=0, rare=60)
    seen = (t == 0) | (x < 0)
    model = MetaGP(steps=40, episode_rows=100).fit(x[seen], t=t[seen], y=y[seen])
    low, high = model.effect_interval([-1.0, 2.0])
    assert low[0] < 2 < high[0]
    assert high[1] - low[1] > 2 * (high[0] - low[0])


# Checking an answer


def test_the_doubly_robust_score_adds_the_weighted_residual_to_the_prediction():
    # The model expects 3 without the drug and 5 with it. This patient had a propensity score of ¼
    # for the drug, did get it, and reached 6. So the AIPW (augmented inverse probability weighting)
    # scores are Γ = (3, 5 + (6 - 5)/¼).
    mu, e = np.array([[3.0, 5.0]]), np.array([[0.75, 0.25]])
    assert scores(mu, e, arm=np.array([1]), y=np.array([6.0]))[0] == approx([3, 9])


class AlwaysTen(Estimator):
    """A useless model, which predicts 10 for everyone under both arms."""

    def fit(self, X, *, t, y):
        return self

    def predict(self, X):
        return np.full((len(X), 2), 10.0)


def test_right_propensities_correct_a_wrong_model():
    # The drug adds 2 and sickness subtracts 8. It went to ¼ of the well and ¾ of the sick.
    sick = np.repeat([0, 0, 1, 1], [30, 10, 10, 30])
    drug = np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    y = 13 - 8 * sick + 2 * drug
    known = np.where(sick[:, None], [0.25, 0.75], [0.75, 0.25])
    X = np.column_stack([sick, np.arange(80)])  # the second column tells the patients apart
    found = cross_fit(AlwaysTen(), X, t=drug, y=y, propensities=known)
    assert found.scores[30] == approx([10, 10 + (15 - 10) / 0.25])  # well, and given the drug
    assert found.average().value == approx(2)
    assert y[drug == 1].mean() - y[drug == 0].mean() == -2  # the naive answer
