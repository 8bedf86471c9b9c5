"""MetaGP against closed forms, scikit-learn's GP and planted effects."""

import pickle

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad
from autograd.misc import flatten
from pytest import approx
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

import metagp
from estimator import Ramps
from metagp import MetaGP
from metrics import root_pehe
from nets import sigmoid


def sample(rng, n=120):
    Z, arm = rng.normal(size=(n, 2)), np.arange(n) % 3
    return Z, arm, np.sin(Z[:, 0]) + arm * Z[:, 1] + rng.normal(0, 0.3, n)


def random_prior(rng, Z, k=3):
    expected = MetaGP().hyperprior(2, np.ones(k) / k)
    centre, unflatten = flatten({name: mean for name, (mean, _) in expected.items()})
    fixed = {"ramps": Ramps.of(Z, 3), "slab": rng.random((k, 3))}
    return unflatten(centre + rng.normal(0, 0.3, len(centre))) | fixed


def test_the_kernel_is_the_formula_of_the_manual_one_pair_of_rows_at_a_time():
    rng = np.random.default_rng(0)
    Z, arm, _ = sample(rng, 12)
    prior = random_prior(rng, Z)
    features = np.hstack([Z, prior["ramps"].apply(Z)[1]])
    column = [0, 1, 0, 0, 0, 1, 1, 1]
    kind = [0, 0, 1, 1, 1, 1, 1, 1]
    u = Z @ prior["score"] / 2**0.5

    def part(name, relevance, i, j):
        x, z = features[[i, j]] * np.exp(relevance[column] + prior[f"{name}_kinds"][kind])
        terms = np.exp(-np.sum((x - z) ** 2) / 2), x @ z, np.exp(-((u[i] - u[j]) ** 2) / 32)
        return np.exp(2 * prior[f"{name}_heights"]) @ terms

    def one(i, j):
        modifiers = prior["own_relevance"] + prior["arm_relevance"][arm[i]]
        own = part("own", prior["relevance"] + modifiers, i, j)
        sparse = prior["slab"][arm[i]] @ [1, *(Z[i] * Z[j])]
        d = np.exp(prior["log_d"] + prior["arm_log_d"][arm[i]])
        private = d**2 * own + np.exp(prior["log_offset"]) ** 2 + sparse
        return part("shared", prior["relevance"], i, j) + (arm[i] == arm[j]) * private

    K = metagp.kernel(prior, Z, arm, Z, arm)
    assert approx(np.array([[one(i, j) for j in range(12)] for i in range(12)])) == K
    in_each_arm = metagp.kernel(prior, Z, np.arange(3)[:, None], Z, arm)
    assert in_each_arm[arm, np.arange(12)] == approx(K)


def test_conditioning_and_the_likelihood_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    (Z, arm, y), new, k = sample(rng), rng.normal(size=(5, 2)), 9 * RBF(1.0) + DotProduct(1.0)
    theirs = GaussianProcessRegressor(k, alpha=0.1, optimizer=None).fit(Z, y)
    post = metagp._exact_posterior({}, metagp.Rows(Z, arm, y), k(Z) + 0.1 * np.eye(120))
    deviation = np.sqrt(k.diag(new) - np.sum((k(new, Z) @ post.root) ** 2, axis=1))
    expected = np.array(theirs.predict(new, return_std=True))
    assert np.array([k(new, Z) @ post.weights, deviation]) == approx(expected, abs=1e-6)
    likelihood = -metagp.neg_log_likelihood(k(Z) + 0.1 * np.eye(120), y)
    assert likelihood == approx(theirs.log_marginal_likelihood_value_)


@pytest.mark.parametrize("exact_rows, tolerance", [(120, 1e-7), (100, 0.03)])
def test_effects_and_their_average_match_the_joint_posterior_written_out(exact_rows, tolerance):
    X, arm, y = sample(np.random.default_rng(1))
    model = MetaGP(members=1, steps=20, exact_rows=exact_rows, inducing_rows=100).fit(X, t=arm, y=y)
    prior, Z = model._priors[0], (X - X.mean(0)) / X.std(0)
    both = np.vstack([Z[:6], Z[:6]]), np.repeat([1, 2], 6)
    noise = model.noise(prior, Z, arm)
    K = metagp.kernel(prior, Z, arm, Z, arm) + np.diag(noise)
    cross, minus = metagp.kernel(prior, *both, Z, arm), np.hstack([-np.eye(6), np.eye(6)])
    effect = minus @ cross @ np.linalg.solve(K, y - y.mean())
    joint = metagp.kernel(prior, *both, *both) - cross @ np.linalg.solve(K, cross.T)
    covariance, signs = y.var() * minus @ joint @ minus.T, 1.959964 * np.array([-1, 1])
    each = effect + np.outer(signs, np.diag(covariance) ** 0.5)
    assert model.effect(X[:6], T0=1, T1=2) == approx(effect, abs=tolerance)
    assert np.array(model.effect_interval(X[:6], T0=1, T1=2)) == approx(each, abs=tolerance)
    average = effect.mean() + signs * covariance.mean() ** 0.5
    assert model.ate_interval(X[:6], T0=1, T1=2) == approx(average, abs=tolerance)


class Idle(MetaGP):
    """It has numbers that its kernel never reads, so the outcomes say nothing about them."""

    def hyperprior(self, p, shares):
        return super().hyperprior(p, shares) | {"idle": (np.full(500, 3.0), 2.0)}

    def kernel(self, prior, Z1, arm1, Z2, arm2):
        return 1.0 * (arm1[..., None] == arm2)


def test_what_the_outcomes_leave_open_is_drawn_from_the_hyperprior_at_the_temperature():
    # The KL term alone is least at the hyperprior's mean, and a quarter of its variance of 2².
    X, arm, y = sample(np.random.default_rng(0), 12)
    drawn = Idle(members=2, steps=60).fit(X, t=arm, y=y)._priors[0]["idle"]
    assert drawn.mean() == approx(3, abs=0.15)
    assert drawn.std() == approx(1, abs=0.1)


@pytest.mark.slow
def test_intervals_hold_with_more_columns_than_rows():
    # No average from 25 rows an arm with noise 1 can be surer than ±1.96·√(2/25) = ±0.55.
    held = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, t = rng.normal(size=(50, 70)), np.arange(50) % 2
        low, high = MetaGP().fit(X, t=t, y=X[:, 0] + t + rng.normal(size=50)).ate_interval(X)
        assert high - low > 0.6 * 2 * 0.55
        held += low < 1 < high
    assert held >= 9


@pytest.mark.slow
def test_an_effect_that_a_few_rows_carry_is_kept():
    # 3% of the treated gain 10, and nothing in X tells who.
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(1000, 2)), np.arange(1000) % 2
    y = X[:, 0] + rng.normal(0, 0.5, 1000)
    y[np.flatnonzero(t)[:15]] += 10
    low, high = MetaGP().fit(X, t=t, y=y).ate_interval(X)
    assert (low + high) / 2 == approx(0.3, abs=0.1)
    assert (high - low) / 2 == approx(1.96 * np.sqrt((0.03 * 0.97 * 100 + 0.5) / 500), rel=0.3)


@pytest.mark.slow
def test_a_drug_that_does_nothing_to_a_rare_event_gets_small_effects():
    invented = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, t = rng.normal(size=(880, 15)), np.repeat([0, 1], [800, 80])
        y = rng.random(880) < 1 / (1 + np.exp(3 - 1.5 * X[:, 0]))
        invented.append(root_pehe(MetaGP().fit(X, t=t, y=y).effect(X), np.zeros(880)))
    assert np.mean(invented) < 0.05  # the plain difference has a standard error of 0.035


def test_a_slab_variance_is_the_mean_square_of_the_posterior_found_by_integration():
    # The estimate of β is q/s, with the variance 1/s. Weigh every β by its prior and likelihood.
    q, s = np.array([[12.0, 1.0, -30.0]]), np.array([[16.0, 25.0, 100.0]])
    beta = np.linspace(-8, 8, 16001)
    slab = np.mean([norm.pdf(beta, 0, sd) for sd in (0.1, 0.3, 1)], axis=0) * 0.001
    for column, inclusion in enumerate([0.5, 0.2, 0.2]):
        prior = inclusion * slab + (1 - inclusion) * (np.arange(16001) == 8000)
        posterior = prior * norm.pdf(q[0, column] / s[0, column], beta, s[0, column] ** -0.5)
        expected = np.average(beta**2, weights=posterior)
        assert metagp.slab_variances(q, s, 0.5)[0, column] == approx(expected)


def test_the_evidence_for_the_slab_is_that_of_generalised_least_squares():
    X, arm, y = sample(np.random.default_rng(2), 30)
    model = MetaGP(members=1, steps=2).fit(X, t=arm, y=y)
    prior, (Z, _, y) = model._priors[0], model._rows
    C = metagp.kernel(prior | {"slab": np.zeros((3, 3))}, Z, arm, Z, arm)
    C += np.diag(model.noise(prior, Z, arm))
    H = np.hstack([(arm == j)[:, None] * np.c_[np.ones(30), Z] for j in range(3)])
    q, s = y @ np.linalg.solve(C, H), np.diag(H.T @ np.linalg.solve(C, H))
    assert prior["slab"] == approx(metagp.slab_variances(q.reshape(3, 3), s.reshape(3, 3), 1.5))


def harmed(rows=8000, share=0.01):
    """The drug adds 0.2, but takes 2 from the flagged rows."""
    rng = np.random.default_rng(0)
    X, t = np.c_[rng.normal(size=(rows, 3)), rng.random(rows) < share], np.arange(rows) % 2
    return X, t, X[:, 0] + t * (0.2 - 2.2 * X[:, 3]) + rng.normal(size=rows), X[X[:, 3] == 1]


def test_a_small_harmed_group_is_found_though_few_rows_can_be_inducing_rows():
    X, t, y, flagged = harmed(4000, 0.02)
    small = MetaGP(members=1, steps=15, episode_rows=100, exact_rows=200, inducing_rows=200)
    low, high = small.fit(X, t=t, y=y).effect_interval(flagged)
    assert np.mean((low < -2) & (high > -2)) > 0.9 and not small.recommend(flagged).any()
    assert small.recommend(X[X[:, 3] == 0]).mean() > 0.9


@pytest.mark.slow
def test_a_new_arm_that_harms_a_small_group_is_not_recommended_to_it():
    X, t, y, flagged = harmed()
    old = MetaGP(members=2, steps=40).fit(X[t == 0], t=np.arange(4000) % 2, y=y[t == 0])
    new = old.with_arm(2, X[t == 1], y=y[t == 1])
    # About 40 flagged rows in each arm give a standard error of 0.25.
    assert new.ate(flagged, T0=0, T1=2) == approx(-2, abs=0.6)
    assert 2 not in new.recommend(flagged)


@pytest.mark.slow
def test_a_percentage_lift_on_a_skewed_outcome_is_found_as_the_arms_means_find_it():
    found, plain = [], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, t = np.repeat(rng.normal(size=(500, 2)), 2, axis=0), np.arange(1000) % 2
        usual = np.exp(X[:, 0])
        y = usual * (1 + t / 2) * rng.lognormal(-0.32, 0.8, 1000)
        found.append(MetaGP().fit(X, t=t, y=y).ate(X))
        plain.append(y[t == 1].mean() - y[t == 0].mean())  # unbiased, since the arms share their X
    assert np.mean(found) == approx(np.mean(plain), rel=0.2)


@pytest.mark.slow
def test_the_interval_of_one_standout_among_twenty_arms_holds_its_lead():
    held = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, t = rng.normal(size=80), np.arange(80) % 20
        model = MetaGP().fit(X, t=t, y=X + 2 * (t == 7) + rng.normal(size=80))
        low, high = model.effect_interval(X, T0=0, T1=7)
        held += np.mean((low < 2) & (high > 2))
    assert held / 6 > 0.85


@pytest.mark.parametrize("least", [0.5, 0.0])
def test_a_floor_never_hides_an_effect_beyond_the_data(least):
    # Outcomes are positive, and in the second case one is 0, which brings the floor.
    x, t = np.linspace(0, 1, 60), np.arange(60) % 2
    y = least + 10 * x + 2 * t + np.append(0, np.random.default_rng(0).normal(0, 0.05, 59))
    model = MetaGP(steps=40).fit(x, t=t, y=y)
    assert model.effect([-0.4]) == approx(2 if least else 0, abs=0.3)
    for low, high in (model.effect_interval([-0.4]), model.ate_interval([-0.4])):
        assert low < 2 < high


@pytest.mark.parametrize(
    "sizes, binary, weight",
    [
        ([20, 20], False, 1),  # the episode is all the data
        ([150, 150], False, 3),  # it is a third of each arm
        ([150, 150], True, 1.5),
        ([1000, 100], False, 2),  # it is half of the smaller arm, which is what counts
        ([1000, 10], False, 1),  # it has the whole of the smaller arm
        (40 * [10], False, 4),  # it is ten whole arms of the forty
    ],
)
def test_an_episodes_weight_scales_it_up_to_the_data(sizes, binary, weight):
    arm = np.repeat(np.arange(len(sizes)), sizes)
    n = len(arm)
    model = MetaGP(episode_rows=100)
    model._rows, model.binary_ = metagp.Rows(np.zeros((n, 10)), arm, np.zeros(n)), binary
    _, found = model._episode(np.random.default_rng(0), metagp.rows_by_arm(arm))
    assert found == approx(weight * n / (n + 10))  # ten columns discount it a little


def test_the_members_disagreement_widens_an_interval():
    # Means of ±1 have the variance 1, which counts 4 times. With their own 5, that is 3².
    assert metagp.half_width([(-1, 2), (1, 8)], 0.05) == approx(3 * 1.959964)


def test_a_pickle_is_little_more_than_the_training_rows():
    X, t = np.random.default_rng(0).normal(size=(1000, 4)), np.arange(1000) % 2
    model = MetaGP(steps=2, members=2).fit(X, t=t, y=X[:, 0] + t)
    saved = pickle.dumps(model)
    assert len(saved) < 4 * X.nbytes
    loaded = pickle.loads(saved)
    assert np.array_equal(loaded.effect_interval(X[:5]), model.effect_interval(X[:5]))


def test_episodes_are_shared_as_evenly_as_the_arms_allow():
    arm = np.repeat([0, 1, 2], [500, 10, 200])
    rows = metagp._share_evenly(np.random.default_rng(0), metagp.rows_by_arm(arm), 100)
    assert list(np.bincount(arm[np.unique(rows)])) == [45, 10, 45]


def test_many_arms_take_turns_and_come_whole():
    seen = []

    class Watched(MetaGP):
        def noise(self, prior, Z, arm):
            seen.append(np.bincount(arm, minlength=30))
            return super().noise(prior, Z, arm)

    X, y = np.random.default_rng(0).normal(size=(2, 240))
    Watched(steps=20, members=1, episode_rows=100).fit(X, t=np.arange(240) % 30, y=y)
    episodes = np.array(seen[:20])
    assert all(sorted(counts) == 20 * [0] + 10 * [8] for counts in episodes)
    assert episodes.any(0).all()


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.2, 1.5])
def test_the_levels_of_many_arms_are_shrunk_as_if_their_spread_were_known(spread):
    # Six rows with noise 1 leave a level's variance at 1 / (1/spread² + 6).
    rng = np.random.default_rng(0)
    X, t, levels = rng.normal(size=360), np.arange(360) % 60, rng.normal(0, spread, 60)
    y = X + levels[t] + rng.normal(size=360)
    found = MetaGP(episode_rows=200).fit(X, t=t, y=y).predict(X).mean(0)
    # The sparse line lets a few arms escape the shrinkage, which costs a little where none should.
    assert np.std(found - levels) < 1.25 * (1 / spread**2 + 6) ** -0.5


@pytest.fixture(scope="module", params=[2000, 100], ids=["exact", "projected"])
def fitted(request):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(600, 3)), np.repeat([0, 1], [550, 50])
    y = 100 * (np.sin(2 * X[:, 0]) + t * (1 + X[:, 1]) + rng.normal(0, 0.3, 600))
    model = MetaGP(steps=50, episode_rows=128, exact_rows=request.param, inducing_rows=150)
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


@pytest.mark.parametrize("no, yes", [(0, 11.6), (1, 2), (-500, 300)])
def test_any_two_values_get_the_intervals_of_0_and_1_in_their_own_units(no, yes):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=60), np.arange(60) % 2
    event = rng.normal(X, 0.5) > 1.2
    plain, coded = (MetaGP(steps=5).fit(X, t=t, y=y) for y in (event, np.where(event, yes, no)))
    for alpha in (0.05, 1e-12):  # the second reaches the limits
        expected = (yes - no) * np.array(plain.effect_interval(3 * X, alpha=alpha))
        assert np.array(coded.effect_interval(3 * X, alpha=alpha)) == approx(expected, rel=1e-4)
    assert coded.ate_interval(X) == approx((yes - no) * np.array(plain.ate_interval(X)), rel=1e-4)


# Edits and new arms


def two_arms():
    rng = np.random.default_rng(0)
    X, T = rng.normal(size=(80, 2)), np.arange(80) % 2
    return X, T, X[:, 0] + T * (1 + X[:, 1]) + rng.normal(0, 0.3, 80)


class Offsets(MetaGP):
    """Each arm is one number, with a prior variance that is learnt."""

    def kernel(self, prior, Z1, arm1, Z2, arm2):
        return anp.exp(prior["mine"]) * (arm1[..., None] == arm2)

    def hyperprior(self, p, shares):
        return super().hyperprior(p, shares) | {"mine": (-6.0, 3.0)}

    def noise(self, prior, Z, arm):
        return np.full(len(Z), 0.5)


def test_a_swapped_kernel_is_learnt_and_gives_its_textbook_answers():
    X, T, _ = two_arms()
    y = 10.0 * T + X[:, 0].clip(-1, 1)
    model = Offsets(members=1, steps=40).fit(X, t=T, y=y)
    variance = anp.exp(model._priors[0]["mine"])
    assert 0.1 < variance < 3  # it began at 0.002; standardised, the arms lie near -1 and 1
    after = 1 / (1 / variance + 40 / 0.5)  # of each arm's mean
    effect = (y[T == 1].mean() - y[T == 0].mean()) * after * 40 / 0.5
    half = 1.959964 * y.std() * np.sqrt(2 * after)
    assert model.effect(X) == approx(effect)
    assert approx(np.tile(model.ate_interval(X), (80, 1))) == np.array(model.effect_interval(X)).T
    assert model.ate_interval(X) == approx((effect - half, effect + half))


def test_a_kernel_that_ignores_the_arm_leaves_no_effect(monkeypatch):
    X, T, Y = two_arms()
    monkeypatch.setattr(metagp, "kernel", lambda prior, Z1, i, Z2, j: Z1 @ Z2.T)
    model = MetaGP(steps=5).fit(X, t=T, y=Y)
    assert model.effect(X) == approx(0) and np.array(model.effect_interval(X)) == approx(0)
    assert np.corrcoef(model.predict(X)[:, 0], Y)[0, 1] > 0.5


def test_the_kl_term_pulls_the_mean_to_0_and_the_variance_to_the_temperature():
    slopes = grad(lambda q: metagp._kl_divergence(*q))(np.array([3.0, np.log(2)]))
    assert slopes == approx([3, 2**2 - 0.25])


def test_the_likelihood_is_right_to_second_order():
    # With K = eˢ·I it is 5/2·e⁻ˢ + s + a constant, whose second derivative at 0 is 5/2.
    def f(s):
        return metagp.neg_log_likelihood(anp.exp(s) * np.eye(2), np.array([1.0, 2.0]))

    assert grad(grad(f))(0.0) == approx(2.5)


@pytest.mark.parametrize("far", [0, 1000])
def test_the_gp_answers_for_an_arm_unlike_the_others_as_a_new_fit_does(far):
    rng = np.random.default_rng(0)
    X, T = rng.normal(size=(200, 2)), np.repeat(["b", "d"], 100)
    Y, new = np.sin(X[:, 0]) + 2 * (T == "d") + rng.normal(0, 0.1, 200), X[:15]
    new_y = np.sin(new[:, 0]) + 2 * new[:, 1] + far
    gp = MetaGP(steps=10, members=2)
    added = gp.fit(X[70:130], t=T[70:130], y=Y[70:130]).with_arm("c", new, y=new_y)
    gp.fit(np.vstack([X[70:130], new]), t=[*T[70:130], *15 * "c"], y=[*Y[70:130], *new_y])
    expected = np.array(gp.effect_interval(X, T0="b", T1="c"))
    assert np.array(added.effect_interval(X, T0="b", T1="c")) == approx(expected, abs=1e-4)


@pytest.mark.slow
def test_intervals_for_a_rare_event_cover_the_riskiest_rows():
    gp, covered = MetaGP(steps=50, episode_rows=200), []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, t = rng.normal(size=(1000, 3)), np.arange(1000) % 2
        risk = sigmoid(-3.5 + 1.2 * X[:, :1] + np.array([0, 0.7]))
        gp.fit(X, t=t, y=rng.random(1000) < risk[np.arange(1000), t])
        top = np.argsort(X[:, 0])[-100:]
        (low, high), tau = gp.effect_interval(X[top]), np.diff(risk[top])[:, 0]
        covered.append(np.mean((low < tau) & (tau < high)))
    assert np.mean(covered) > 0.8
