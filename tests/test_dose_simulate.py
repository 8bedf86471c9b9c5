"""What the simulated dose data must show."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

import data
from metaite_lab.dose import (
    simulate_dose_custom,
    simulate_dose_news,
)

SMALL = {"documents": 1500, "words": 250}


@pytest.mark.parametrize("arms", [2, 4, 8, 16])
def test_true_news_curves_vary_with_the_dose_and_between_rows(arms):
    d = simulate_dose_news(arms, **SMALL)
    assert d.X.shape == (1200, 50) and d.truth.shape == (300, arms, 65)
    assert set(d.t) == set(range(arms)) and 0 <= d.dose.min() < d.dose.max() <= 1
    assert (d.truth.mean(0).std(axis=1) > 1).all() and d.truth.std(axis=0).mean() > 0.2


def test_news_outcomes_are_the_true_curves_plus_noise_that_averages_zero():
    kinds = np.random.default_rng(0).poisson(3, (4, 60))  # each test row has twins in training
    d = simulate_dose_news(2, counts=np.tile(kinds, (1000, 1)))
    twin = [np.abs(d.X_test - row).sum(1).argmin() for row in d.X]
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
