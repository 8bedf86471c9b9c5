"""Estimators that take the dose as one more column."""

import numpy as np
import pytest
from dose_rows import rows
from pytest import approx

from baselines import OLS2
from metaite_lab import dose


@pytest.mark.slow
@pytest.mark.parametrize("model", [dose.DoseForest(trees=30), dose.DoseMetaITE(steps=300)])
def test_an_estimator_that_compares_arms_finds_the_curve_of_a_single_drug(model):
    X, _, s = rows(500, 2)
    curves = model.fit(X, t=["A"] * 500, dose=s, y=s).curves(X[:50], doses=[0.2, 0.8])
    assert curves.mean(0) == approx(np.array([[0.2, 0.8]]), abs=0.07)


def test_the_forest_cuts_halfway_between_doses_and_recommends_one_that_was_given():
    X, t, _ = rows(300, 2)
    mg = np.resize([10, 20, 100], 300)
    model = dose.DoseForest(trees=10).fit(X, t=t, dose=mg, y=mg)
    assert model.curves(X, doses=[55, 65]).mean((0, 1)) == approx([20, 100], abs=1)
    assert set(model.recommend(X[:20]).dose) == {100}


def test_knn_keeps_the_dose_among_fifty_irrelevant_covariates():
    X, t, s = rows(2000, 50)

    def rise(model):
        return np.diff(model.fit(X, t=t, dose=s, y=10 * s).curves(X[:99], doses=[0.1, 0.9])).mean()

    assert rise(dose.DoseKNN()) > 7 and rise(dose.DoseKNN(dose_weight=0.001)) < 3  # truly 8


def test_any_estimator_can_be_given_the_dose_as_a_column():
    class DoseLines(dose.DoseAsColumn):
        inner = OLS2

    X, t, s = rows(20, 1)
    model = DoseLines().fit(X, t=t, dose=50 * s, y=X[:, 0] + np.where(t, -100 * s, 50 * s))
    assert model.curves([[1]], doses=[10, 30])[0] == approx(np.array([[11, 31], [-19, -59]]))
