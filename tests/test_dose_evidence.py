"""Advice stays within the doses that were given, and the average curve says how sure it is."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from metaite_lab import dose

pytestmark = pytest.mark.filterwarnings("error")


def support(X, mg, t=None):
    """The outcome plays no part in it, so the quickest model will do."""
    return dose.DoseArmMeans().fit(X, t=t, dose=mg, y=np.zeros(len(mg)))


@pytest.mark.parametrize("n, p", [(40, 1), (300, 200), (2000, 5)])
def test_randomised_doses_are_supported_for_everybody_and_fit_is_quiet(n, p):
    for rng in map(np.random.default_rng, range(5)):
        X = rng.normal(size=(n, p))
        model = support(X, rng.uniform(0, 100, n), t=np.arange(n) % 2)
        assert model.supported(X, doses=[30, 50, 70]).all()


@pytest.mark.parametrize("arms, sizes", [(2, None), (4, [None, 20, 20, 20]), (16, None)])
def test_fit_is_quiet_on_news(arms, sizes):
    d = dose.simulate_dose_news(arms, sizes=sizes, documents=2000, words=250)
    assert support(d.X, d.dose, d.t).supported(d.X_test).any(axis=(1, 2)).all()


@pytest.mark.parametrize(
    "formula",
    [lambda X: X[:, 0], lambda X: np.abs(X[:, 0] - 0.5) * 2, lambda X: X.mean(1) * 2],
    ids=["one column", "a bend", "a sum of all columns"],
)
def test_a_dose_set_by_a_formula_gets_a_warning_and_advice_stays_near_it(formula):
    rng = np.random.default_rng(0)
    X, new = rng.random((400, 8)), rng.random((100, 8))
    mg = 80 * formula(X) + rng.normal(0, 0.5, 400)
    with pytest.warns(UserWarning, match="all but fix the dose") as caught:
        model = dose.DoseKNN().fit(X, dose=mg, y=mg)  # more seems better for everybody
    assert caught[0].filename == __file__
    assert np.abs(model.recommend(new).dose - 80 * formula(new)).mean() < 5


def test_the_warning_names_the_one_arm_whose_dose_follows_a_formula():
    rng = np.random.default_rng(0)
    x, t = rng.random(200), np.tile(["iron", "zinc"], 100)
    with pytest.warns(UserWarning, match="in arm 'zinc'") as caught:
        support(x, np.where(t == "zinc", x, rng.random(200)), t)
    assert len(caught) == 1


def test_nobody_is_told_to_cut_more_cigarettes_than_people_like_them_could():
    rng = np.random.default_rng(0)
    smoked = rng.choice([2, 5, 10, 20, 30, 40], 1200)
    X = np.column_stack([smoked, rng.normal(size=(1200, 5))])
    cut = np.round(smoked * rng.uniform(-1, 1, 1200))  # its mean is 0 for all; its limit is not
    advice = dose.DoseKNN().fit(X, dose=cut, y=cut).recommend(X[:200]).dose
    assert advice[smoked[:200] <= 5].max() < 6 and advice[smoked[:200] == 40].min() > 25


def test_a_gap_between_levels_and_a_dose_that_one_row_had_are_not_supported():
    model = support(np.ones(301), np.append(np.resize([0, 10, 30], 300), 50))
    doses = np.array([-5, 0, 10, 20, 30, 50])
    assert list(doses[model.supported([1], doses=doses)[0, 0]]) == [0, 10, 30]


def test_an_arm_is_not_advised_to_a_kind_of_row_that_never_had_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    t = np.where((X[:, 0] > 0) & (rng.random(600) < 0.5), "new", "old")
    model = dose.DoseArmMeans().fit(X, t=t, dose=rng.random(600), y=t == "new")
    assert list(model.recommend([[-1, 0], [1, 0]]).arm) == ["old", "new"]


@pytest.fixture(scope="module")
def small():
    """One member, so that the posterior is one Gaussian process. Arm 0 is a placebo."""
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(90, 2)), np.arange(90) % 3
    mg = np.where(t, rng.uniform(0, 10, 90), 0)
    y = X[:, 0] + t * np.sin(mg / 3) + rng.normal(0, 0.3, 90)
    return dose.DoseGP(members=1, steps=15).fit(X, t=t, dose=mg, y=y), X, t, mg, y


@pytest.mark.parametrize("versus, weights", [(None, [1, 0]), (2, [1, -1])])
def test_the_average_curve_is_the_textbook_posterior_of_an_average(small, versus, weights):
    model, X, t, mg, y = small
    gp, Z = model._gp, (X - X.mean(0)) / X.std(0)
    prior = gp.posteriors[0].prior
    low, middle, high = np.quantile(np.unique(mg), [0.05, 0.5, 0.95])

    def in_bulk(mg):
        return (mg - middle) / (high - low)

    seen = np.column_stack([Z, in_bulk(mg)]), t
    new = np.column_stack([np.tile(Z[:9], (2, 1)), in_bulk(np.repeat([7, 2], 9))]), np.full(18, 2)
    K = gp.kernel(prior, *seen, *seen) + np.diag(gp.noise(prior, *seen))
    w = np.repeat(weights, 9) / 9
    across = w @ gp.kernel(prior, *new, *seen)
    mean = w.sum() * y.mean() + across @ np.linalg.solve(K, y - y.mean())
    variance = w @ gp.kernel(prior, *new, *new) @ w - across @ np.linalg.solve(K, across)
    half = 1.644853627 * y.std() * variance**0.5
    found = np.array(model.average_curve(X[:9], doses=[5, 7], versus=versus, alpha=0.1))
    assert found.shape == (3, 3, 2)
    assert found[:, 2, 1] == approx([mean, mean - half, mean + half])


def test_a_dose_does_not_differ_from_itself_and_a_placebo_has_no_curve(small):
    model, X, *_ = small
    found = np.array(model.average_curve(X, doses=[2, 7], versus=2))
    assert found[:, :, 0] == approx(0, abs=1e-6) and found[:, 0] == approx(0, abs=1e-6)
    with pytest.warns(UserWarning, match="dose 20 is outside"):
        model.average_curve(X, doses=5, versus=20)
    for bad in ([1, 2], np.nan, "none"):
        with pytest.raises(ValueError, match="versus"):
            model.average_curve(X, versus=bad)


def test_the_average_of_a_yes_or_no_outcome_stays_a_chance():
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
