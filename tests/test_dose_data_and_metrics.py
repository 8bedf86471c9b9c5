"""The dose metrics on numbers worked by hand, and what the simulated data must show."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

import data
from metaite_lab.dose import rmise, root_dpe, root_pe, simulate_dose_custom, simulate_dose_news

S = np.linspace(0, 1, 65)
SMALL = {"documents": 1500, "words": 250}


def test_a_curve_that_is_3_too_high_has_rmise_3_and_still_picks_the_best_dose():
    truth = np.random.default_rng(0).normal(size=(4, 3, 65))
    assert rmise(truth + 3, truth) == approx(3)
    assert root_dpe(truth + 3, truth) == root_pe(truth + 3, truth) == 0


def test_a_curve_that_runs_backwards_picks_the_worst_dose():
    rising, falling = S[None, None], 1 - S[None, None]
    assert rmise(falling, rising) == approx((1 / 3) ** 0.5, abs=1e-3)  # ∫(1 - 2s)² ds = 1/3
    assert root_dpe(falling, rising) == root_pe(falling, rising) == 1


def test_the_two_ends_of_the_grid_count_half():
    assert rmise([[[2, 0, 0]]], np.zeros((1, 1, 3))) == approx(1)  # √(4/4)
    assert rmise([[[0, 2, 0]]], np.zeros((1, 1, 3))) == approx(2**0.5)  # √(4/2)


def test_the_estimate_makes_the_choice_and_the_truth_gives_its_worth():
    truth = [[[1, 5, 4], [0, 2, 9]]]
    estimate = [[[0, 0, 100], [0, 50, 0]]]  # picks the true 4 in arm 0, and the true 2 in arm 1
    assert root_dpe(estimate, truth) == approx(5)  # √((1² + 7²)/2)
    assert root_pe(estimate, truth) == 9 - 4
    # To minimise it picks each arm's first dose, which is truly the lowest; and of those, arm 0's.
    assert root_dpe(estimate, truth, maximize=False) == 0
    assert root_pe(estimate, truth, maximize=False) == 1 - 0


@pytest.mark.parametrize("metric", [rmise, root_dpe, root_pe])
def test_metrics_refuse_shapes_that_would_broadcast_and_missing_values(metric):
    with pytest.raises(ValueError, match=r"\(1, 2, 5\) and \(3, 2, 5\)"):
        metric(np.ones((1, 2, 5)), np.ones((3, 2, 5)))
    with pytest.raises(ValueError, match="missing"):
        metric([[[np.nan, 1]]], [[[0, 1]]])


@pytest.mark.parametrize("arms", [2, 4, 8, 16])
def test_true_news_curves_vary_with_the_dose_and_between_rows(arms):
    d = simulate_dose_news(arms, **SMALL)
    assert d.X.shape == (1200, 50) and d.truth.shape == (300, arms, 65)
    assert set(d.t) == set(range(arms)) and 0 <= d.dose.min() < d.dose.max() <= 1
    assert (d.truth.mean(0).std(axis=1) > 1).all() and d.truth.std(axis=0).mean() > 0.2


def test_news_outcomes_are_the_true_curves_plus_noise_that_averages_zero():
    kinds = np.random.default_rng(0).poisson(3, (4, 60))  # each test row has twins in training
    d = simulate_dose_news(2, counts=np.tile(kinds, (1000, 1)), raw=True)
    twin = [(d.X_test == row).all(1).argmax() for row in d.X]
    true = [np.interp(s, d.doses, d.truth[i, j]) for i, j, s in zip(twin, d.t, d.dose, strict=True)]
    noise = d.y - true
    assert abs(noise.mean()) < 3 * noise.std() / len(noise) ** 0.5 < 0.05 * np.mean(true)


def test_sizes_thin_the_training_rows_alone():
    whole, thin = (simulate_dose_news(2, sizes=s, **SMALL) for s in (None, [None, 30]))
    assert list(np.bincount(thin.t)) == [np.sum(whole.t == 0), 30]
    assert set(zip(thin.dose, thin.y, strict=True)) < set(zip(whole.dose, whole.y, strict=True))
    assert np.array_equal(thin.truth, whole.truth)
    with pytest.raises(ValueError, match="sizes needs 4"):
        simulate_dose_news(4, sizes=[None, 30])


def test_the_custom_variant_follows_its_formula_and_both_arms_have_all_doses():
    d = simulate_dose_custom(**SMALL)
    assert d.y == approx(abs(d.X.sum(1) / 50**0.5 + np.where(d.t, 2, -2) / (0.1 + d.dose)))
    assert d.truth[:, 1, 0] == approx(d.X_test.sum(1) / 50**0.5 + 20)
    assert all(np.histogram(d.dose[d.t == j], 5, (0, 1))[0].min() > 0 for j in (0, 1))


@pytest.mark.parametrize(
    "make",
    [
        partial(data.simulate_twins, n=600),
        partial(data.simulate_news, documents=400, words=60),
        partial(simulate_dose_news, documents=400, words=60),
    ],
)
def test_sizes_may_be_an_array_and_bad_ones_are_refused_by_name(make):
    assert list(np.bincount(make(sizes=np.array([50, 20])).t)) == [50, 20]
    for bad in (50, [], [50], [50, 0], [50, 2.5], "ab", np.ones((2, 2), int)):
        with pytest.raises(ValueError, match="sizes needs 2"):
            make(sizes=bad)
