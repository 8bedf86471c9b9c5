"""Outliers must not swamp the other rows, and honest long tails must be kept."""

import numpy as np
import pytest
from pytest import approx

from baselines import KNN, OLS1, OLS2, TARNet
from estimator import Ramps, Scale
from metagp import MetaGP
from metaite import MetaITE
from nets import sigmoid

GP = MetaGP(steps=50, episode_rows=200)
ITE = MetaITE(steps=150, fast=True)


def models(*models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def confounded(seed, n=400):
    """x drives both the arm and the outcome. The effect is 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    t = (rng.random(n) < sigmoid(X[:, 0])).astype(int)
    return X, t, 2 * X[:, 0] + t + rng.normal(0, 0.5, n)


def scaled(column):
    table = np.array(column, float)[:, None]
    return Scale.of(table).apply(table)[:, 0]


@pytest.mark.parametrize("codes", [[99999], [-9999, 1e9], [99999] * 40])
@pytest.mark.parametrize("values", [np.arange(200), np.arange(2000) % 2], ids=["graded", "binary"])
def test_codes_far_from_the_values_do_not_flatten_a_column(values, codes):
    assert scaled([*values, *codes])[: len(values)].std() > 0.7


@pytest.mark.parametrize(
    "column",
    [
        np.exp(np.linspace(-3, 3, 300) ** 3 / 5),
        [0, 1, 100] * 50,
        [0] * 999 + [1],
        [0] * 500 + [0.5, 30, 40, 50, 60, 70],
    ],
    ids=["skewed", "doses", "rare", "mostly zero"],
)
def test_an_honest_column_is_only_shifted_and_shrunk(column):
    assert np.corrcoef(column, scaled(column))[0, 1] == approx(1)
    assert np.abs(scaled(column)).max() <= 6 + 1e-9


def test_ranks_ignore_skew_and_tied_values_share_one():
    Z = np.column_stack([2.0 ** np.arange(101), np.arange(101) > 79])
    ranks, ramps = Ramps.of(Z, 4).apply(Z)
    assert ranks[:, 0] / 12**0.5 == approx((np.arange(101) - 50) / 101)
    assert ranks[[0, 100], 1] / 12**0.5 + 0.5 == approx([40 / 101, 90.5 / 101])
    assert ramps[30] - ramps[0] == approx([1, 0.2, 0, 0, 0])  # 4 ramps, and 1 for yes or no


@pytest.mark.slow
@models(OLS1(), OLS2(), TARNet(steps=120), ITE, GP)
def test_one_cell_of_99999_does_not_bring_the_confounding_back(model):
    X, t, y = confounded(0)
    X[0, 0] = 99999
    with pytest.warns(UserWarning, match="1 of 400 rows, such as 99999 in column 0"):
        assert model.fit(X, t=t, y=y).ate(X) == approx(1, abs=0.25)  # the naive estimate is 2.7


@models(OLS1(), OLS2())
@pytest.mark.parametrize("far", [[1000], [-1000, 2000, 5000]])
@pytest.mark.parametrize("slope", [2, 0.001])
def test_a_line_is_exact_when_the_outcome_follows_a_far_covariate(model, far, slope):
    x = np.array([*range(40), *far])
    t = np.arange(len(x)) % 2
    with pytest.warns(UserWarning, match="leaves those rows out"):
        assert model.fit(x, t=t, y=slope * x + t).effect(x) == approx(1)
    assert model.predict([20])[0] == approx([20 * slope, 20 * slope + 1])


def test_a_line_keeps_an_arm_whose_rows_are_all_outliers():
    x = [*range(40), 9999, 9999]
    with pytest.warns(UserWarning, match="The model takes such a value"):
        model = OLS2().fit(x, t=[0] * 40 + [1, 1], y=[0] * 40 + [4, 6])
    assert model.ate(x) == approx(5)


def test_a_long_tail_gets_no_warning(recwarn):
    X = np.random.default_rng(0).lognormal(0, 1, (400, 30))
    KNN().fit(X, t=np.arange(400) % 2, y=X[:, 0])
    assert not recwarn


@models(MetaITE(steps=30), MetaGP(steps=3, members=1))
def test_a_new_arm_gets_a_warning_only_if_its_rows_lie_outside_those_of_the_fit(model, recwarn):
    X, t, y = confounded(0, n=200)
    model.fit(X, t=t, y=y)
    for seed in range(10):
        new, _, y = confounded(seed + 1, n=3 + 4 * seed)
        model.with_arm(2, new + [1.5, 0], y=y)  # strongly confounded, but with overlap
    assert not recwarn
    with pytest.warns(UserWarning, match="39 of the 39 rows of arm 2 lie outside.* column 1 ran"):
        model.with_arm(2, new - [0, 8], y=y)


def test_a_step_that_overshoots_on_a_new_arm_is_shortened():
    X, t, y = confounded(0)
    model = MetaITE(steps=60, inner_steps=3, fast=True).fit(X, t=t, y=y)
    with pytest.warns(UserWarning, match="lie outside"):
        wider = model.with_arm(2, X[:30] + 8, y=y[:30] + 16)
    assert wider.predict(X[:30] + 8)[:, 2].mean() == approx(y[:30].mean() + 16, abs=0.5)


@pytest.mark.slow
@models(ITE, GP)
def test_the_tail_of_a_skewed_confounder_gets_the_effect_of_all_other_rows(model):
    rng = np.random.default_rng(0)
    spend = rng.lognormal(0, 1.3, 400)
    t = rng.random(400) < sigmoid(np.log(spend))
    effect = model.fit(spend, t=t, y=spend + t + rng.normal(0, 0.5, 400)).effect(spend)
    assert np.median(effect) == approx(1, abs=0.25)
    assert np.quantile(np.abs(effect - 1), 0.99) < 0.7
    assert effect[spend > np.quantile(spend, 0.9)].mean() == approx(1, abs=0.5)
    assert effect.min() > 0  # even at a spend of 54, where the median is 1


@pytest.mark.slow
@models(KNN(), TARNet(steps=120), ITE, GP)
def test_three_outcomes_of_minus_999_get_a_warning_and_little_say(model):
    X, t, y = confounded(0)
    y[np.flatnonzero(t)[:3]] = -999
    with pytest.warns(UserWarning, match="3 of 400 rows, such as -999"):
        assert model.fit(X, t=t, y=y).ate(X) == approx(1, abs=0.4)  # they move a mean by 15


def test_a_large_effect_in_a_rare_arm_is_no_outlier(recwarn):
    X, _, y = confounded(0)
    t = np.arange(400) < 3
    assert KNN().fit(X, t=t, y=y + 1000 * t).ate(X) == approx(1000, abs=5) and not recwarn


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_gp_discounts_outcomes_that_lie_tens_of_deviations_out(seed):
    X, t, y = confounded(seed)
    y[np.flatnonzero(t)[:4]] += [15, 20, 25, 30]  # they move the arm's mean by 0.45
    assert GP.fit(X, t=t, y=y).ate(X) == approx(1, abs=0.2)


@pytest.mark.slow
@models(ITE, GP)
@pytest.mark.parametrize("buyers", [1.0, 0.2])
def test_spending_keeps_its_mean(model, buyers):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(1000, 2)), np.arange(1000) % 2
    y = (rng.random(1000) < buyers) * rng.lognormal(0.5 * t, 1.2)  # the median is under half of it
    means = [y[t == 0].mean(), y[t == 1].mean()]
    assert model.fit(X, t=t, y=y).predict(X).mean(0) == approx(means, rel=0.15)


@pytest.mark.slow
@models(TARNet(steps=50), ITE, GP)
def test_a_count_is_never_predicted_below_zero(model):
    X, t, _ = confounded(0)
    y = np.random.default_rng(1).poisson(np.exp(1.2 * X[:, 0] - 1 + 0.3 * t))
    assert model.fit(X, t=t, y=y).predict(2 * X).min() >= 0


@pytest.mark.slow
def test_intervals_for_a_rare_event_cover_the_riskiest_rows():
    covered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, t = rng.normal(size=(1000, 3)), np.arange(1000) % 2
        risk = sigmoid(-3.5 + 1.2 * X[:, :1] + np.array([0, 0.7]))
        GP.fit(X, t=t, y=rng.random(1000) < risk[np.arange(1000), t])
        top = np.argsort(X[:, 0])[-100:]
        (low, high), tau = GP.effect_interval(X[top]), np.diff(risk[top])[:, 0]
        covered.append(np.mean((low < tau) & (tau < high)))
    assert np.mean(covered) > 0.8
