"""DoseGP against closed forms, and on the kinds of data that people bring."""

import numpy as np
import pandas as pd
import pytest
from dose_rows import rows
from pytest import approx

from benchmarks.doses import TRIALS
from metaite_lab import dose
from metaite_lab.dose import gp

pytestmark = pytest.mark.filterwarnings("error")


def test_the_dose_kernel_is_matern_five_halves():
    r = 5**0.5 * 2 * 0.3
    assert gp._matern(np.array([0.1]), np.array([0.1, 0.4]), np.log(2))[0] == approx(
        [1, (1 + r + r**2 / 3) * np.exp(-r)]
    )


def test_every_hyperparameter_of_dose_gp_changes_its_covariance():
    X, t, s = rows(40, 2)
    inner = dose.DoseGP(members=1, steps=1).fit(X, t=t, dose=s, y=X[:, 0] + s)._gp
    prior, Z = inner.posteriors[0].prior, np.column_stack([X, 1 + t, s])

    def covariance(prior):
        return inner.kernel(prior, Z, t, Z, t) + np.diag(inner.noise(prior, Z, t))

    for name in prior.keys() - {"ramps"}:
        assert not np.allclose(covariance(prior | {name: prior[name] + 1}), covariance(prior)), name


def test_dose_gp_gives_the_textbook_posterior_of_its_kernel():
    X, t, s = rows(60, 3)
    y = X[:, 0] * s + t * np.sin(6 * s) + np.random.default_rng(1).normal(0, 0.2, 60)
    model = dose.DoseGP(members=1, steps=15).fit(X, t=t, dose=s, y=y)
    prior, Z = model._gp.posteriors[0].prior, (X - X.mean(0)) / X.std(0)
    seen, (low, high) = (np.column_stack([Z, 0 * s, s]), t), model.curve_interval(X[:4], doses=0.3)
    K = model._gp.kernel(prior, *seen, *seen) + np.diag(model._gp.noise(prior, *seen))
    for arm in (0, 1):
        new = np.column_stack([Z[:4], np.tile([0, 0.3], (4, 1))]), np.full(4, arm)
        across, among = model._gp.kernel(prior, *new, *seen), model._gp.kernel(prior, *new, *new)
        mean = y.mean() + across @ np.linalg.solve(K, y - y.mean())
        half = 1.959964 * y.std() * np.diag(among - across @ np.linalg.solve(K, across.T)) ** 0.5
        assert model.predict(X[:4], dose=0.3)[:, arm] == approx(mean)
        assert low[:, arm, 0] == approx(mean - half) and high[:, arm, 0] == approx(mean + half)


@pytest.mark.slow
def test_dose_gps_bands_cover_the_truth_and_widen_where_no_dose_was_given():
    X, t, s = rows(300, 2)
    kept = abs(s - 0.5) > 0.2
    y = X[:, 0] + t + np.sin(6 * s) + np.random.default_rng(1).normal(0, 0.2, 300)
    model = dose.DoseGP().fit(X[kept], t=t[kept], dose=s[kept], y=y[kept])
    low, high = model.curve_interval(X[:40])
    truth = X[:40, :1, None] + np.arange(2)[:, None] + np.sin(6 * model.doses_)
    assert np.mean((low < truth) & (truth < high)) > 0.9
    width = (high - low).mean((0, 1))
    assert 1.5 * width[10] < width[32] < 2


@pytest.mark.slow
def test_a_few_huge_doses_do_not_flatten_the_curve_where_the_rest_lie():
    X, _, s = rows(200, 2)
    mg = np.append(4 * s[:-3], [40, 100, 300])
    y = mg + 2 * np.sin(3 * mg) + np.random.default_rng(1).normal(0, 0.3, 200)
    with pytest.warns(UserWarning, match="crowd around"):
        model = dose.DoseGP(members=1).fit(X, dose=mg, y=y)
    at = np.linspace(0.5, 3.5, 7)
    assert model.curves(X, doses=at).mean((0, 1)) == approx(at + 2 * np.sin(3 * at), abs=0.3)


@pytest.fixture(scope="module")
def small():
    """One member, so that the posterior is one Gaussian process. Arm 0 is a placebo."""
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(90, 2)), np.arange(90) % 3
    mg = np.where(t, rng.uniform(0, 10, 90), 0)
    y = X[:, 0] + t * np.sin(mg / 3) + rng.normal(0, 0.3, 90)
    model = dose.DoseGP(members=1, steps=15).fit(X, t=t, dose=mg, y=y, clusters=np.arange(90) // 10)
    return model, X, t, mg, y


@pytest.mark.parametrize(
    "reference, cell",
    [
        ({}, None),
        ({"versus": 2}, (2, 2)),
        ({"T0": 1}, (1, 7)),
        ({"T0": 1, "versus": 2}, (1, 2)),
        ({"T0": 0}, (0, 0)),  # the placebo is taken at its own dose
        ({"T0": 0, "versus": 0}, (0, 0)),
    ],
)
def test_the_average_curve_is_the_textbook_posterior_of_an_average(small, reference, cell):
    """Arm 2 at 7 mg, minus the reference's `cell`, which is an arm and a dose."""
    model, X, t, mg, y = small
    gp, Z = model._gp, (X - X.mean(0)) / X.std(0)
    prior = gp.posteriors[0].prior
    arms, doses = np.repeat(np.transpose([(2, 7), cell or (2, 7)]), 9, axis=1)
    seen = np.column_stack([Z, 1 + np.arange(90) // 10, mg / mg.max()]), t
    new = np.column_stack([np.tile(Z[:9], (2, 1)), np.zeros(18), doses / mg.max()]), arms
    K = gp.kernel(prior, *seen, *seen) + np.diag(gp.noise(prior, *seen))
    w = np.repeat([1, -1 if cell else 0], 9) / 9
    across = w @ gp.kernel(prior, *new, *seen)
    mean = w.sum() * y.mean() + across @ np.linalg.solve(K, y - y.mean())
    variance = w @ gp.kernel(prior, *new, *new) @ w - across @ np.linalg.solve(K, across)
    half = 1.644853627 * y.std() * variance**0.5
    found = np.array(model.average_curve(X[:9], doses=[5, 7], alpha=0.1, **reference))
    assert found.shape == (3, 3, 2)
    assert found[:, 2, 1] == approx([mean, mean - half, mean + half])


def test_a_reference_dose_outside_an_arms_own_range_gets_a_warning(small):
    model, X, *_ = small
    with pytest.warns(dose.ExtrapolationWarning, match="dose 0 is outside those of arm 1"):
        model.average_curve(X, doses=5, versus=0)
    with pytest.warns(dose.ExtrapolationWarning, match="dose 0 is outside those of arm 2"):
        model.average_curve(X, doses=5, versus=0, T0=2)
    with pytest.raises(ValueError, match="no arm 'placebo'"):
        model.average_curve(X, T0="placebo")


def test_a_dose_does_not_differ_from_itself_and_a_placebo_has_no_curve(small):
    model, X, *_ = small
    found = np.array(model.average_curve(X, doses=[2, 7], versus=2))
    assert found[:, :, 0] == approx(0, abs=1e-6) and found[:, 0] == approx(0, abs=1e-6)
    with pytest.warns(UserWarning, match="dose 20 is outside"):
        model.average_curve(X, doses=5, versus=20)
    for bad in ([1, 2], np.nan, "none"):
        with pytest.raises(ValueError, match="versus"):
            model.average_curve(X, versus=bad)


def test_the_average_of_a_yes_or_no_outcome_stays_a_probability():
    rng = np.random.default_rng(0)
    x, s = rng.normal(size=60), rng.random(60)
    model = dose.DoseGP(steps=10).fit(x, dose=s, y=s > 0.5)
    _, low, high = model.average_curve(x)
    assert low.min() == 0 and high.max() == 1
    assert np.max(model.average_curve(x, versus=s.min())) == 1


@pytest.mark.slow
def test_the_average_curve_adjusts_for_what_drove_the_dose():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    mg = X[:, 0] + rng.normal(0, 1, 300)
    y = mg - 3 * X[:, 0] + rng.normal(0, 0.5, 300)
    assert np.polyfit(mg, y, 1)[0] < 0  # more seems worse
    model = dose.DoseGP().fit(X, dose=mg, y=y)
    _, low, high = np.ravel(model.average_curve(X, doses=1, versus=-1))
    assert 1.5 < low < 2 < high < 2.5


@pytest.mark.slow
def test_pregnant_women_are_not_told_to_smoke(public):
    births = pd.read_csv(public("bwght.csv")).dropna(subset="motheduc")
    X = births[["faminc", "motheduc", "parity", "male", "white"]]
    model = dose.DoseGP().fit(X, dose=births.cigs, y=births.bwght)
    assert np.mean(model.recommend(X).dose == 0) >= 0.99
    assert not model.supported(X, doses=50).any()


def test_a_floor_at_zero_leaves_every_interval_some_width():
    x, s = np.random.default_rng(0).random((2, 60))
    y = np.maximum(10 * x + s - 1, 0)
    model = dose.DoseGP(members=1, steps=20).fit(x, dose=s, y=y)
    assert model.predict([-1], dose=0.5) == 0
    for low, high in model.curve_interval([-1]), model.average_curve([-1])[1:]:
        assert np.all(low == 0) and np.all(high > 0.05)


def test_bad_clusters_are_refused_by_name():
    X, _, s = rows(20, 1)
    with pytest.raises(ValueError, match="clusters has no label in 1 of 20"):
        dose.DoseGP().fit(X, dose=s, y=s, clusters=["a"] * 19 + [None])
    with pytest.raises(ValueError, match="'clusters': 19"):
        dose.DoseGP().fit(X, dose=s, y=s, clusters=["a"] * 19)
    with pytest.raises(ValueError, match="DRNet cannot allow for clusters"):
        dose.DRNet().fit(X, dose=s, y=s, clusters=["a"] * 20)


# The kinds of data that people bring. benchmarks/doses.py measures their coverage on 20 seeds.


def answer(name, **settings):
    """(value, low, high) for one of the benchmark's trials, and the truth."""
    given, question, truth = TRIALS[name](np.random.default_rng(0))
    model = dose.DoseGP(**settings).fit(**given)
    return *np.array(model.average_curve(given["X"], **question))[:, 0], truth


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jump", "placebo"])
def test_a_small_dose_is_told_from_none(name):
    value, low, high, truth = answer(name)
    # The truth is 1 at every dose. A smooth curve through the jump would give 0.3 at the smallest.
    assert value == approx(truth, abs=0.25) and np.all(low > 0.4) and np.all(high - low < 0.75)


@pytest.mark.slow
def test_a_heap_at_zero_does_not_make_a_straight_line_jump():
    # A free jump would have the standard error of a line's end through 200 rows, against the mean
    # of 200 others: 0.5·√(4/200 + 1/200) = 0.08. Its interval would be 0.31 wide.
    value, low, high, truth = answer("no-jump")
    assert value[0] == approx(truth[0], abs=0.04) and high[0] - low[0] < 0.2


def test_a_small_groups_slope_levels_off_where_doses_are_rare():
    X, _, s = rows(200, 2)
    inner = dose.DoseGP(members=1, steps=1).fit(X, dose=s**4, y=X[:, 0] + s)._gp
    Z = np.column_stack([np.ones((4, 2)), np.zeros(4), [0.1, 0.2, 0.9, 1.0]])
    slope = inner.sparse_columns(Z)[:, -1]
    assert slope[0] < slope[1] < slope[2] == slope[3]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prices", "even-prices"])
def test_a_steep_fall_is_followed_and_only_uneven_noise_narrows_the_far_end(name):
    value, low, high, truth = answer(name)
    assert np.all(np.abs(value - truth) < 0.75 * (high - low))  # three standard errors
    assert (high[-1] - low[-1] < 1.5) == (name == "prices")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"exact_rows": 0, "inducing_rows": 20}])
def test_sites_with_one_dose_each_count_as_twenty_rows(settings):
    # A line through 20 points of standard deviation 1 has a standard error of 0.6 over this span.
    # The prior takes a little off that. Through 300 independent rows, the width would be 0.6.
    _, low, high, _ = answer("sites", **settings)
    assert np.all((low < 0) & (high > 0)) and 1.2 < high[-1] - low[-1] < 5


@pytest.mark.slow
def test_the_harm_to_a_flagged_one_percent_of_many_rows_is_found():
    rng = np.random.default_rng(0)
    X, s = rng.normal(size=(8000, 5)), rng.random(8000)
    X[:, 4] = flag = rng.random(8000) < 0.01
    y = X[:, 0] + X[:, 1] / 2 + s * (0.2 - 3.2 * flag) + rng.normal(size=8000)
    model = dose.DoseGP().fit(X, dose=s, y=y)
    value, low, high = np.ravel(model.average_curve(X[flag], doses=0.9, versus=0.1))
    assert low < -2.4 < high < 0 and value == approx(-2.4, abs=0.7)
