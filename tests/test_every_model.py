"""A short fit of every model. `.ci/run` repeats it at the lowest versions that we allow."""

import numpy as np
import pytest

from metaite_lab import dose
from metaite_lab.cli import main
from metaite_lab.lowrank import FastMetaITE
from metaite_lab.models import MODELS, shrunk

RNG = np.random.default_rng(0)
X, T, DOSE = RNG.normal(size=(60, 3)), np.arange(60) % 2, RNG.random(60)
Y = X[:, 0] + T + DOSE + RNG.normal(0, 0.1, 60)
BASES = dose.DoseEstimator, dose.DoseAsColumn
FOR_DOSES = [kind for kind in vars(dose).values() if hasattr(kind, "curves") and kind not in BASES]


@pytest.mark.parametrize("y", [Y, Y > 1], ids=["numbers", "yes or no"])
@pytest.mark.parametrize("make", [*MODELS.values(), FastMetaITE.paper], ids=[*MODELS, "fast"])
def test_a_model_gives_each_row_an_outcome_for_each_arm(make, y):
    predicted = shrunk(make()).fit(X, t=T, y=y).predict(X)
    assert predicted.shape == (60, 2) and y.min() < predicted.mean() < y.max()


@pytest.mark.parametrize("kind", FOR_DOSES)
def test_a_dose_model_gives_each_row_a_curve_for_each_arm(kind):
    curves = shrunk(kind()).fit(X, t=T, dose=DOSE, y=Y).curves(X, doses=[0.3, 0.5, 0.7])
    assert curves.shape == (60, 2, 3) and Y.min() < curves.mean() < Y.max()


def test_the_command_reads_a_file_and_draws_its_findings(tmp_path):
    path, out = tmp_path / "trial.csv", tmp_path / "out"
    np.savetxt(path, np.c_[X, T, Y], "%.4g", ",", header="a,b,c,arm,y", comments="")
    roles = ["--treatment", "arm", "--outcome", "y", "--model", "OLS2"]
    assert main(["estimate", str(path), *roles, "--out", str(out)]) == 0
    assert next(out.glob("*.png")).read_bytes().startswith(b"\x89PNG")
