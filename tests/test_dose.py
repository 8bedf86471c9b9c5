"""Every dose estimator, against planted curves."""

import numpy as np
import pytest
from dose_rows import rows
from pytest import approx

from metaite_lab import dose

every_model = pytest.mark.parametrize(
    "model",
    [
        dose.DoseKNN(), dose.DoseForest(trees=30), dose.DoseMLP(steps=400),
        dose.DoseTARNet(steps=400), dose.DRNet(steps=400), dose.FlatDRNet(steps=400),
        dose.DoseMetaITE(steps=300), dose.DoseGP(members=1),
    ],
    ids=lambda model: type(model).__name__,
)  # fmt: skip


@pytest.mark.slow
@every_model
def test_every_model_finds_one_rising_and_one_falling_curve(model):
    X, t, s = rows(1000, 2)
    curves = model.fit(X, t=t, dose=s, y=np.where(t, 1 - s, s)).curves(X[:50], doses=[0.2, 0.8])
    assert curves.mean(0) == approx(np.array([[0.2, 0.8], [0.8, 0.2]]), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("model", [dose.DoseMLP(steps=400), dose.DoseGP(members=1)])
def test_a_placebo_does_not_borrow_the_drugs_curve(model):
    X, _, _ = rows(500, 2)
    mg = np.resize([0, 10, 20, 40, 80], 500)
    model.fit(X, t=np.where(mg, "drug", "placebo"), dose=mg, y=np.minimum(mg, 40) / 10)
    assert model.predict(X, dose=80).mean(0) == approx([4, 0], abs=0.4)
