"""Every value counts as given, and one typing error in X must not swamp the other rows."""

import numpy as np
import pytest
from pytest import approx

from baselines import KNN, OLS1, OLS2, TARNet
from estimator import Ramps, Scale
from metagp import MetaGP
from metaite import MetaITE
from metaite_lab.lowrank import FastMetaITE
from nets import sigmoid

GP = MetaGP(steps=50, episode_rows=200)
ITE = FastMetaITE(steps=150)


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


@pytest.mark.parametrize(
    "column",
    [
        np.exp(np.linspace(-3, 3, 300) ** 3 / 5),
        [0, 1, 100] * 50,
        [0] * 999 + [1],
        [*range(200), 99999],
    ],
    ids=["skewed", "doses", "rare", "one far value"],
)
def test_a_column_is_only_shifted_and_shrunk(column):
    assert np.corrcoef(column, scaled(column))[0, 1] == approx(1)
    assert np.abs(scaled(column)).max() <= 6 + 1e-9


def test_ranks_ignore_skew_and_tied_values_share_one():
    Z = np.column_stack([2.0 ** np.arange(101), np.arange(101) > 79])
    ranks, ramps = Ramps.of(Z, 4).apply(Z)
    assert ranks[:, 0] / 12**0.5 == approx((np.arange(101) - 50) / 101)
    assert ranks[[0, 100], 1] / 12**0.5 + 0.5 == approx([40 / 101, 90.5 / 101])
    assert ramps[30] - ramps[0] == approx([1, 0.2, 0, 0, 0])  # 4 ramps, and 1 for yes or no


@pytest.mark.slow
@models(ITE, GP)
@pytest.mark.parametrize("confounder", ["graded", "yes in a tenth"])
def test_one_cell_of_99999_does_not_bring_the_confounding_back(model, confounder):
    X, t, y = confounded(0)
    if confounder != "graded":
        y -= 2 * X[:, 0]
        X[:, 0] = t & (X[:, 1] > 0.7) | (X[:, 0] > 2)
        y += 8 * X[:, 0]
    X[0, 0] = 99999
    assert y[t == 1].mean() - y[t == 0].mean() > 2
    assert model.fit(X, t=t, y=y).ate(X) == approx(1, abs=0.25)


def test_each_arms_line_is_exact_beyond_its_own_rows():
    model = OLS2().fit([0, 1, 8, 9], t=[0, 0, 1, 1], y=[1, 3, 2, 1])  # 1 + 2x, and 10 - x
    assert model.predict([5])[0] == approx([11, 5])


def test_a_line_counts_its_far_rows():
    # Only the two large accounts respond, by 80. A line through them and the rest says so.
    x, t = np.array([0] * 40 + [1000] * 2), np.arange(42) % 2
    y = x + t * 0.08 * x
    assert OLS2().fit(x, t=t, y=y).effect([0, 1000]) == approx([0, 80], abs=1e-6)
    assert OLS1().fit(x, t=t, y=y).ate(x) == approx(80 / 21)


@models(OLS2(), pytest.param(GP, marks=pytest.mark.slow))
def test_a_new_row_far_out_is_answered_where_it_lies(model):
    X, t, y = confounded(0)
    assert model.fit(X, t=t, y=y + t * (X[:, 1] - 1)).effect([[0, 50]]) == approx(50, rel=0.25)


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


def test_a_step_that_overshoots_on_a_new_arm_is_refused():
    X, t, y = confounded(0)
    model = MetaITE(steps=20).fit(X, t=t, y=y)
    X[0, 0] = 99999
    with pytest.raises(ValueError, match="extreme values in X"):
        model.with_arm(2, X[:30], y=y[:30])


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
@models(KNN(), ITE, GP)
def test_rare_large_outcomes_count_in_full(model):
    # A drug costs 200, and prevents the admissions of 20,000 that 1 in 40 others have.
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(800, 2)), np.arange(800) % 2
    y = rng.normal(1000, 50, 800) + 200 * t + 20_000 * (np.arange(800) % 80 == 0)
    assert model.fit(X, t=t, y=y).ate(X) == approx(200 - 500, abs=150)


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
