"""The dose metrics, on numbers worked by hand."""

import numpy as np
import pytest
from pytest import approx

from metaite_lab.dose import (
    rmise,
    root_dpe,
    root_pe,
)

S = np.linspace(0, 1, 65)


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
    assert root_dpe(-np.array(estimate), -np.array(truth)) == 0
    assert root_pe(-np.array(estimate), -np.array(truth)) == 1 - 0


@pytest.mark.parametrize("metric", [rmise, root_dpe, root_pe])
def test_metrics_refuse_shapes_that_would_broadcast_and_missing_values(metric):
    with pytest.raises(ValueError, match=r"\(1, 2, 5\) and \(3, 2, 5\)"):
        metric(np.ones((1, 2, 5)), np.ones((3, 2, 5)))
    with pytest.raises(ValueError, match="missing"):
        metric([[[np.nan, 1]]], [[[0, 1]]])
