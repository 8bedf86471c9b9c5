"""The errors against hand-worked numbers, and the overlap check against planted gaps."""

import warnings

import numpy as np
import pytest
from pytest import approx

import metrics


def test_errors_over_several_arms_by_hand():
    predicted, truth = [[1, 2, 3], [1, 1, 1]], [[0, 1, 6], [1, 1, 1]]
    assert metrics.effect_error(predicted, truth) == 2  # one of four effects is off by 4
    assert metrics.rmse(predicted, [[np.nan, 5, np.nan], [1, 1, 1]]) == 1.5  # one of four, by 3
    assert metrics.policy_regret([[0, 1]], [[5, 2]], maximize=False) == 3


@pytest.mark.parametrize("metric", [metrics.root_pehe, metrics.ate_error])
def test_a_metric_never_broadcasts_or_returns_nan(metric):
    assert metric([[1], [2]], [4, 5]) == 3
    for bad in ([1, 2, 3], [[1, 2], [3, 4]], [1, np.nan], 1, []):
        with pytest.raises(ValueError):
            metric(bad, [4, 5])


def test_the_overlap_check_sees_a_corner_that_no_single_column_shows():
    X = np.random.default_rng(0).normal(size=(2000, 8))
    t = (X.sum(1) > 1) & (np.arange(2000) % 5 == 0)
    with pytest.warns(UserWarning, match="arm True is almost never"):
        found = metrics.check_overlap(X, t=t)
    assert found == {True: approx(np.mean(X.sum(1) <= 1), abs=0.2)}


def test_the_overlap_check_is_quiet_on_randomised_trials_with_rare_arms():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for rng in map(np.random.default_rng, range(20)):
            X = np.c_[rng.normal(size=(600, 15)), rng.random((600, 10)) < 0.1, np.ones(600)]
            assert metrics.check_overlap(X, t=np.repeat([0, 1, 2, 3], [545, 30, 20, 5])) == {}
