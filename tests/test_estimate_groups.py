"""Cutting rows into groups, and comparing the groups' effects."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from intervals import Estimate
from metaite_lab.estimate.groups import equality_p, fifths


@pytest.mark.parametrize("values", [[0, 3], [0, 1, 2], [1, 1, 1], [0, 2, 1, 5], range(9)])
def test_groups_are_compared_by_chi_squared(values):
    estimates = [Estimate(v, 1, v - 1.96, v + 1.96, 1) for v in values]
    expected = stats.chi2.sf(len(values) * np.var(values), len(values) - 1)
    assert equality_p(estimates) == approx(expected, rel=1e-4)


def test_rows_are_ranked_within_their_own_fold():
    effect = np.r_[np.arange(10), 100 + np.arange(10)]
    fifth = fifths(effect, fold=np.repeat([0, 1], 10), target=np.ones(20, bool))
    assert fifth.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4] * 2
