"""Advice stays within the doses that were given to rows like this one."""

import numpy as np
import pytest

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
    with pytest.warns(UserWarning, match="almost determine the dose") as caught:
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
