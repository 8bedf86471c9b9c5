"""What holds for every dose estimator: shapes, units, checks and warnings."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from metaite_lab import dose
from metaite_lab.models import shrunk

pytestmark = pytest.mark.filterwarnings("error")

ALL = [
    dose.DoseArmMeans, dose.DoseKNN, dose.DoseForest, dose.DoseMLP, dose.DoseTARNet, dose.DRNet,
    dose.FlatDRNet, dose.DoseMetaITE, dose.DoseGP,
]  # fmt: skip


@pytest.fixture(params=ALL, ids=lambda make: make.__name__)
def model(request):
    return shrunk(request.param())


@pytest.fixture
def trial():
    """Two drugs, at 10 to 50 mg."""
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(120, 3)), np.tile(["zinc", "iron"], 60)
    mg = np.append([10, 10, 50, 50], rng.uniform(10, 50, 116))
    y = X[:, 0] + np.where(t == "iron", mg, 60 - mg) / 10 + rng.normal(0, 0.1, 120)
    return {"X": X, "t": t, "dose": mg, "y": y}


def test_predict_and_curves_agree(model, trial):
    X = trial["X"][:7]
    curves = model.fit(**trial).curves(X)
    assert list(model.arms_) == ["iron", "zinc"] and model.doses_ == approx(np.linspace(10, 50, 65))
    assert curves.shape == (7, 2, 65)
    assert model.predict(X, dose=30) == approx(curves[:, :, 32], abs=1e-4)
    assert model.curves(X, doses=[50, 10]) == approx(curves[:, :, [64, 0]], abs=1e-4)
    own = 9 * np.arange(7)
    assert model.predict(X, dose=model.doses_[own]) == approx(curves[range(7), :, own], abs=1e-4)


@pytest.mark.parametrize("make", [dose.DoseKNN, dose.DoseForest, dose.DRNet])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_advice_is_the_best_supported_choice(make, trial, sign):
    model = shrunk(make())
    X = trial["X"][:7]
    arm, mg = model.fit(**trial).recommend(X, maximize=sign > 0)
    doses = np.append(mg, model.doses_)
    worth = sign * model.curves(X, doses=doses)
    worth[~model.supported(X, doses=doses)] = -np.inf
    chosen = worth[range(7), (arm == "zinc") * 1, range(7)]
    assert (chosen >= worth.max(axis=(1, 2)) - 1e-4).all()


def test_the_units_of_doses_and_outcomes_do_not_matter(model, trial):
    X = trial["X"][:7]
    in_mg = model.fit(**trial).predict(X, dose=23.1)
    advice = model.recommend(X).dose
    model.fit(**trial | {"dose": trial["dose"] / 1024, "y": 1024 * trial["y"]})
    assert model.predict(X, dose=23.1 / 1024) == approx(1024 * in_mg)
    assert model.recommend(X).dose == approx(advice / 1024)


def test_a_dose_outside_the_training_range_is_answered_with_a_warning(model, trial):
    model.fit(**trial).predict(trial["X"][:2], dose=[10, 50])
    with pytest.warns(UserWarning, match="dose 51 is outside the training range, 10 to 50"):
        assert np.isfinite(model.predict(trial["X"][:2], dose=[20, 51])).all()
    with pytest.warns(UserWarning, match="dose 0 is outside"):
        assert np.isfinite(model.curves(trial["X"][:2], doses=[0, 20])).all()


def test_yes_and_no_outcomes_give_probabilities(model, trial):
    curves = model.fit(**trial | {"y": trial["y"] > 5}).curves(100 * trial["X"][:9])
    assert 0 <= curves.min() < curves.max() <= 1


def test_a_pickle_and_a_refitted_clone_answer_as_before(model, trial):
    before = model.fit(**trial).predict(trial["X"], dose=20)
    for copy in (pickle.loads(pickle.dumps(model)), model.clone().fit(**trial)):
        assert np.array_equal(copy.predict(trial["X"], dose=20), before)


def test_a_placebo_of_two_rows_is_taken_at_dose_zero_whatever_is_asked(model, trial):
    trial["t"][:2], trial["dose"][:2] = "none", 0
    curves = model.fit(**trial).curves(trial["X"][:3], doses=[20, 30])
    assert curves.shape == (3, 3, 2) and np.isfinite(curves).all()
    assert np.array_equal(curves[:, 1, 0], curves[:, 1, 1])
    at_doses = model.predict(trial["X"][:3], dose=[10, 30, 50])[:, 1]
    assert at_doses == approx(curves[:, 1, 0], abs=1e-4)


def test_a_comparator_at_one_dose_is_taken_at_that_dose_and_fit_says_so(trial):
    zinc = trial["t"] == "zinc"
    trial["dose"][zinc] = 20
    with pytest.warns(UserWarning, match="Arm 'zinc' always had the dose 20"):
        model = dose.DoseGP(members=1, steps=30).fit(**trial | {"y": trial["dose"]})
    assert model.curves(trial["X"][:1])[0, 1] == approx(np.full(65, 20), abs=0.5)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"dose": [np.nan] + [1.0] * 119}, "dose is missing.* in 1 of 120 rows"),
        ({"dose": ["5 mg"] * 120}, "such as '5 mg'"),
        ({"dose": np.ones((120, 2))}, "dose must be one column"),
        ({"dose": np.arange(119)}, "same number of rows"),
        ({"dose": np.full(120, 5)}, "Every dose is 5"),
        (
            {"dose": pd.Series(range(120))[::-1], "y": pd.Series(range(120))},
            "indexes of dose and y",
        ),
        ({"X": pd.DataFrame({"mg": range(120)}), "dose": range(120)}, "'mg' of X is the dose"),
        ({"t": ["a"] + ["b"] * 119}, "Arm 'a' has 1 row"),
    ],
)
def test_bad_input_is_refused_by_name_and_the_last_fit_is_kept(trial, change, message):
    model = dose.DoseKNN().fit(**trial)
    with pytest.raises(ValueError, match=message):
        model.fit(**trial | change)
    assert model.doses_[-1] == 50


def test_bad_questions_are_refused_by_name(trial):
    with pytest.raises(ValueError, match="not fitted"):
        dose.DoseKNN().curves(trial["X"])
    model = dose.DoseKNN().fit(**trial)
    with pytest.raises(ValueError, match="same number of rows"):
        model.predict(trial["X"], dose=[10, 20])
    with pytest.raises(ValueError, match="dose is missing"):
        model.predict(trial["X"], dose=np.nan)
    with pytest.raises(ValueError, match="doses is empty"):
        model.curves(trial["X"], doses=[])


def test_an_arm_is_never_recommended_at_a_dose_beyond_its_own(trial):
    iron = trial["t"] == "iron"
    trial["dose"][iron] = np.linspace(10, 21, 60)
    trial["y"] = np.where(iron, trial["dose"], 0)  # more would seem better still
    model = dose.DoseGP(members=1, steps=30).fit(**trial)
    arms, doses = model.recommend(trial["X"][:3])
    assert list(arms) == ["iron"] * 3 and doses == approx([21] * 3)
    with pytest.warns(UserWarning, match="outside those of arm 'iron', 10 to 21"):
        model.predict(trial["X"], dose=45)


def test_arms_on_scales_of_their_own_get_a_warning(trial):
    trial["dose"][trial["t"] == "zinc"] /= 100
    with pytest.warns(UserWarning, match="0.1 to 50, but those of arm 'zinc' crowd .* scales"):
        dose.DoseKNN().fit(**trial)


@pytest.mark.parametrize("stray, ends", [(5000, "10 to 5000"), (-999, "-999 to 50")])
def test_a_stray_dose_is_shown_in_a_warning(trial, stray, ends):
    trial["dose"][4] = stray
    with pytest.warns(UserWarning, match=f"doses run from {ends}, .* a typo") as caught:
        dose.DoseKNN().fit(**trial)
    assert caught[0].filename == __file__


def test_doses_that_rise_by_factors_get_advice_and_each_can_be_recommended(trial):
    mg = np.resize([1, 3, 10, 30, 100, 300, 1000], 120)  # the even grid goes from 1 to 16.6
    with pytest.warns(UserWarning, match="give their logarithm"):
        model = dose.DoseKNN(neighbours=3).fit(np.zeros(120), t=trial["t"], dose=mg, y=mg == 10)
    assert model.recommend([0]).dose == [10]


def test_the_score_is_minus_the_squared_error_with_each_arm_counting_equally():
    rows = {"X": range(6), "t": [0, 0, 0, 0, 1, 1], "dose": [1, 2] * 3, "y": [0, 0, 2, 2, 0, 6]}
    assert dose.DoseArmMeans().fit(**rows).score(**rows) == approx(-(1 + 9) / 2)


def test_if_every_arm_had_one_dose_each_answers_for_its_own(trial):
    iron = trial["t"] == "iron"
    with pytest.warns(UserWarning, match="'iron' always had the dose 20"):
        model = dose.DoseKNN().fit(**trial | {"dose": 20 * iron, "y": 5 * iron})
    assert model.predict(trial["X"][:1], dose=10)[0] == approx([5, 0])


def test_a_single_drug_needs_no_t(trial):
    named = dose.DoseKNN().fit(**trial | {"t": ["iron"] * 120})
    t = trial.pop("t")
    unnamed = dose.DoseKNN().fit(**trial)
    assert np.array_equal(unnamed.curves(trial["X"]), named.curves(trial["X"]))
    assert unnamed.score(**trial) == named.score(**trial, t=["iron"] * 120)
    with pytest.raises(ValueError, match="Give each row's arm"):
        dose.DoseKNN().fit(**trial, t=t).score(**trial)


def test_the_models_work_beside_a_students_own_data_and_metrics(tmp_path, child_env):
    for name in ("data.py", "metrics.py"):
        (tmp_path / name).write_text("raise SystemExit('imported')", encoding="utf-8")
    code = "from metaite_lab.dose import *\n"
    code += "DoseGP(steps=1).fit([1, 3, 2], dose=[1, 2, 3], y=[0, 1, 4])"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=child_env, check=True)
