"""The ways in which users break estimators, tried on every estimator."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.base
from pytest import approx

from baselines import OLS1, OLS2, ArmMeans, TARNet
from estimator import hold_out
from metagp import MetaGP
from metaite import MetaITE
from metaite_lab.models import MODELS
from metrics import check_overlap

TINY = dict(steps=3, encoder=(6,), head=(5,), members=2, episode_rows=24, batch_rows=4)
RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(45, 3)), np.arange(45) % 3
Y = X[:, 0] + T + RNG.normal(size=45)
FRAME = pd.DataFrame(X, columns=["age", "weight", "height"])


def tiny(name, **settings):
    model = MODELS[name](**settings)
    return model.set_params(**{k: v for k, v in TINY.items() if k in model.get_params()})


@pytest.fixture(params=MODELS)
def model(request):
    return tiny(request.param)


# For what all estimators inherit, one of each family is enough.
each_family = pytest.mark.parametrize("model", ["KNN", "MetaITE", "MetaGP"], indirect=True)


def answers(model, X=X, t=T, y=Y):
    return model.clone().fit(X, t=t, y=y).predict(X)


@pytest.mark.parametrize("labels", [["b", "c", "a"], [7, 10, 2], [0.5, 1.5, -1.0]])
@each_family
def test_any_labels_work_and_outputs_follow_their_sorted_order(model, labels):
    model.fit(X, t=[labels[j] for j in T], y=Y)
    assert model.arms_.tolist() == sorted(labels)
    assert np.array_equal(model.predict(X), answers(model, t=(T + 1) % 3))
    assert model.recommend(X).tolist() == [sorted(labels)[j] for j in model.predict(X).argmax(1)]
    assert np.array_equal(
        model.recommend(X, maximize=False), model.arms_[model.predict(X).argmin(1)]
    )


def test_answers_come_in_your_labels_and_your_units():
    dose, arm, euros = [0, 1, 0, 1], ["pill", "pill", "diet", "diet"], [5000, 5000, 2000, 9000]
    model = OLS2().fit(dose, t=arm, y=euros)
    assert model.effect([0, 1], T0="pill", T1="diet") == approx([-3000, 4000])
    assert list(model.recommend([0, 1])) == ["pill", "diet"]


ORDER = ["placebo", "unused", "drug", "another"]
NAMES = np.where(T > 0, "drug", "placebo")
ORDERED = pd.Categorical(NAMES, ORDER, ordered=True)


@pytest.mark.parametrize(
    "t",
    [
        ORDERED,
        pd.Series(ORDERED),
        pd.DataFrame({"t": ORDERED}),
        pl.Series(NAMES, dtype=pl.Enum(ORDER)),
    ],
)
def test_ordered_categories_keep_their_own_order(t):
    assert OLS1().fit(X, t=t, y=X[:, 0] + (T > 0)).ate(X) == approx(1)
    model = MetaITE(steps=1).fit(X, t=t, y=Y).with_arm("a new one", X, y=Y)
    wider = model.with_arm("unused", X, y=Y + 100)
    assert wider.arms_.tolist() == ["placebo", "unused", "drug", "a new one"]
    assert np.array_equal(wider.predict(X)[:, [0, 2, 3]], model.predict(X))


@pytest.mark.parametrize(
    "t", [pd.Categorical(NAMES, ORDER), pl.Series(NAMES, dtype=pl.Categorical)]
)
def test_categories_with_no_order_sort_by_spelling(t):
    assert OLS1().fit(X, t=t, y=Y).arms_.tolist() == ["drug", "placebo"]


DAYS = pd.date_range("2020-01-01", periods=3)[T]


@pytest.mark.parametrize(
    "t",
    [
        pd.cut(pd.Series(8 * T + 1), [0, 5, 10, 20]),
        pd.Series(DAYS),
        pd.Series(DAYS.as_unit("ns")),
        pd.Series(DAYS.tz_localize("UTC")),
        pd.Series(DAYS.date),
        pd.Series(DAYS.to_period("D")),
        pd.Series(DAYS - DAYS[0]),
    ],
)
def test_ranges_and_dates_are_labels(t):
    model = OLS1().fit(X, t=t, y=X[:, 0] + T)
    assert model.ate(X, T1=t[2]) == approx(2) and model.recommend(X[:1])[0] == t[2]
    with pytest.raises(ValueError, match="no label in 1 of 45"):
        model.fit(X, t=t.where(t.index > 0), y=Y)


@pytest.mark.parametrize(
    "column, cause",
    [(Y, "equals y"), (T, "depends on t"), (7 - 2 * T, "depends on t"), (T == 1, "depends on t")],
)
def test_a_column_that_repeats_the_arm_or_the_outcome_is_refused_by_name(column, cause):
    with pytest.raises(ValueError, match=f"'extra' of X {cause}"):
        OLS1().fit(FRAME.assign(extra=column), t=np.array(["a", "b", "c"])[T], y=Y)


@pytest.mark.parametrize("no, yes", [(0, 11.6), (-1, 1), (1, 2)])
def test_any_outcome_with_two_values_is_yes_or_no(model, no, yes):
    far = np.vstack([X, 30 * X])
    chance = model.fit(X, t=T, y=Y > 1).predict(far)
    predicted = model.fit(X, t=T, y=np.where(Y > 1, yes, no)).predict(far)
    assert predicted == approx(no + (yes - no) * chance, abs=1e-3)


@each_family
def test_any_pair_of_arms_can_be_compared(model):
    predicted = model.fit(X, t=np.array(["a", "b", "c"])[T], y=Y).predict(X)
    assert np.array_equal(model.effect(X, T0="c", T1="b"), predicted[:, 1] - predicted[:, 2])
    assert model.ate(X, T1="c") == approx(np.mean(predicted[:, 2] - predicted[:, 0]))
    with pytest.raises(ValueError, match=r"no arm 'placebo'.*\['a', 'b', 'c'\]"):
        model.effect(X, T0="placebo", T1="a")
    with pytest.raises(ValueError, match="T1="):
        model.effect(X)


@each_family
def test_with_two_arms_the_other_one_is_meant(model):
    model.fit(X, t=T > 0, y=Y)
    assert np.array_equal(model.effect(X, T0=True), -model.effect(X))


def test_tiny_arms_sorted_by_arm_are_fitted_and_one_row_is_refused(model):
    assert answers(model, t=np.repeat([0, 1, 2], [40, 3, 2])).shape == (45, 3)
    assert answers(model, X[:4], [0, 0, 1, 1], Y[:4]).shape == (4, 2)
    with pytest.raises(ValueError, match="'surgery' has 1 row"):
        model.fit(X, t=["pill"] * 44 + ["surgery"], y=Y)
    with pytest.raises(ValueError, match="All 45 rows are in arm 'pill'"):
        model.fit(X, t=["pill"] * 45, y=Y)


def test_a_split_keeps_every_arm():
    arm = np.repeat([0, 1, 2], [50, 3, 2])
    train, held = hold_out(np.random.default_rng(0), arm)
    assert list(np.bincount(arm[train])) == [40, 2, 2]
    assert sorted([*train, *held]) == list(range(55))


def test_an_arm_in_one_corner_gives_finite_answers_and_a_warning(model):
    t = np.where(X[:, 1] > 0.5, "new", "old")
    assert np.isfinite(answers(model, t=t)).all()
    with pytest.warns(UserWarning) as caught:
        check_overlap(FRAME, t=t)
    assert "arm 'new'" in str(caught[0].message) and "'weight' below" in str(caught[0].message)


@each_family
def test_columns_are_taken_as_vectors_and_other_shapes_are_refused(model):
    assert np.array_equal(answers(model, t=T[:, None], y=Y[:, None]), answers(model))
    for t, y, cause in [(T, np.c_[Y, Y], "y must"), (np.c_[T, T], Y, "t must"), (T, Y[1:], "44")]:
        with pytest.raises(ValueError, match=cause):
            model.fit(X, t=t, y=y)
    with pytest.raises(ValueError, match="2 columns, but the fit had 3"):
        model.fit(X, t=T, y=Y).predict(X[:, :2])
    with pytest.raises(TypeError):
        model.fit(X, T, Y)


@each_family
def test_data_frames_are_matched_by_name_and_their_indexes_must_agree(model):
    index = np.arange(45)[::-1] * 7
    frame, t, y = FRAME.set_axis(index), pd.Series(T, index), pd.Series(Y, index)
    model.fit(frame, t=t, y=y)
    assert np.array_equal(model.predict(frame[["height", "age", "weight"]]), answers(model))
    with pytest.raises(ValueError, match="lacks the columns .'weight'."):
        model.predict(frame[["age", "height"]])
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="indexes of X and y disagree"):
            call(frame, t=t, y=y.sort_index())


@pytest.mark.parametrize("bad", [np.nan, np.inf, None, pd.NA])
@each_family
def test_missing_values_are_refused_with_their_column_and_count(model, bad):
    frame, t, y = FRAME.astype(object), T.astype(str).tolist(), Y.tolist()
    frame.loc[[3, 9], "weight"] = t[0] = y[0] = bad
    model.fit(FRAME, t=T, y=Y)
    for call, cause in [
        (lambda: model.fit(frame, t=T, y=Y), "'weight'.* 2 of 45 rows"),
        (lambda: model.predict(frame), "'weight'.* 2 of 45 rows"),
        (lambda: model.fit(X, t=t, y=Y), "t has no label.* 1 of 45 rows"),
        (lambda: model.fit(X, t=T, y=y), "y is missing.* 1 of 45 rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize(
    "inputs, cause",
    [
        ({"X": np.where(X > 2, np.nan, X)}, "Column . of X is missing"),
        ({"X": np.ma.masked_greater(X, 2)}, "Column . of X is missing"),
        ({"X": FRAME.assign(sex="f")}, "'sex' of X .* not a number"),
        ({"X": X * 1j}, "not a number"),
        ({"X": X * 1e200}, "too large"),
        ({"X": X[:0]}, "must have rows"),
        ({"t": ["a", 1, 2] * 15}, "mixes kinds of label"),
        ({"t": ["a", "b", " "] * 15}, "no label"),
        ({"y": np.arange(45).astype("datetime64[ns]")}, "not a number"),
    ],
)
def test_other_bad_input_is_refused_by_its_cause(inputs, cause):
    with pytest.raises(ValueError, match=cause):
        answers(ArmMeans(), **inputs)


def test_constant_columns_constant_outcomes_and_repeated_rows_are_harmless(model):
    model.fit(np.c_[X, np.full(45, 0.1)], t=T, y=Y)
    assert np.array_equal(*(model.predict(np.c_[X, np.full(45, v)]) for v in (0.1, 1e6)))
    assert (answers(model, y=np.full(45, 0.7)) == 0.7).all()
    assert np.isfinite(answers(model, X=np.ones((45, 3)))).all()


@each_family
def test_equal_values_give_equal_answers_whatever_their_type(model):
    flags, outcome = X > 0, Y > 1
    expected = answers(model, flags.astype(float), y=outcome.astype(float))
    for kind in (bool, np.uint8, np.float32):
        assert np.array_equal(answers(model, flags.astype(kind), y=outcome.astype(kind)), expected)


def test_units_do_not_matter(model):
    rescaled = answers(model, X * [1e6, 1e-6, 1] + [0, 0, 100], y=Y * 1e6 + 5e6)
    assert (rescaled - 5e6) / 1e6 == approx(answers(model), abs=1e-4)  # nets train in float32


@pytest.mark.parametrize(
    "model, setting",
    [
        (MetaITE(inner_lr=20.0, steps=40), "inner_lr"),
        (MetaITE(inner_lr=5.0, steps=2), "inner_lr"),
        (MetaITE(outer_lr=100.0, steps=40), "outer_lr"),
        (MetaITE.paper(inner_lr=0.5, steps=5), "inner_lr"),
        (TARNet(lr=100.0, steps=40), "Lower lr"),
        (MetaGP(lr=100.0), "Lower lr"),
    ],
)
def test_divergence_names_the_setting_to_lower(model, setting):
    with pytest.raises(ValueError, match=f"diverged.*{setting}"):
        model.fit(X, t=T, y=Y)
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(X)


def test_a_rare_event_stays_a_probability_far_from_the_data(model):
    predicted = model.fit(X, t=T, y=Y > 3.2).predict(np.vstack([X, 1e4 * X]))
    assert model.binary_ and predicted.min() >= 0 and predicted.max() <= 1


def test_the_global_generator_is_neither_read_nor_changed(model):
    np.random.seed(1)
    first, draw = answers(model), np.random.random()
    assert np.array_equal(answers(model), first)
    assert draw == np.random.RandomState(1).random()


def test_another_seed_gives_another_fit():
    for name in ("MetaITE", "TARNet", "MetaGP"):
        assert not np.array_equal(answers(tiny(name, seed=1)), answers(tiny(name)))


def test_another_process_gives_the_same_answers_and_is_silent_in_a_pipe(child_env):
    models, t = [tiny(name) for name in MODELS], np.array(["x", "y", "z"])[T]
    program = (
        "import pickle, sys; models, X, t, y = pickle.load(sys.stdin.buffer);"
        "pickle.dump([m.fit(X, t=t, y=y) for m in models], sys.stdout.buffer)"
    )
    sent = pickle.dumps((models, X, t, Y))
    done = subprocess.run(
        [sys.executable, "-c", program], input=sent, capture_output=True, env=child_env
    )
    assert done.stderr == b""
    for name, here, there in zip(MODELS, models, pickle.loads(done.stdout), strict=True):
        assert np.array_equal(here.fit(X, t=t, y=Y).predict(X), there.predict(X))
        if name == "MetaGP":
            bounds = [model.effect_interval(X, T1="z") for model in (here, there)]
            assert np.array_equal(*bounds)


def test_a_clone_is_unfitted_and_a_refit_keeps_nothing(model):
    model.set_params(seed=3).fit(FRAME[["age"]], t=T > 0, y=Y > 0)
    for copy in (model.clone(), sklearn.base.clone(model)):
        assert copy.get_params() == model.get_params() and not hasattr(copy, "arms_")
    assert np.array_equal(model.fit(X, t=T, y=Y).predict(FRAME), answers(model))


def test_a_failed_fit_loses_nothing():
    model = MetaITE(steps=3).fit(FRAME, t=T, y=Y)
    before = model.predict(FRAME)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(outer_lr=1e4).fit(X[:, :2], t=T > 0, y=5 * Y)
    assert np.array_equal(model.predict(FRAME), before)


def test_a_row_is_answered_alike_in_any_company_and_after_any_call(model):
    predicted = model.fit(X, t=T, y=Y).predict(X)
    assert model.predict(np.tile(X, (50, 1)))[-45:] == approx(predicted, abs=1e-9)
    assert model.predict(X[7:8]) == approx(predicted[7:8], abs=1e-9)


def test_changing_the_training_arrays_later_changes_nothing(model):
    x, t, y = X.copy(), T.copy(), Y.copy()
    before = model.fit(x, t=t, y=y).predict(X)
    x[:], t[:], y[:] = 0, 0, 0
    assert np.array_equal(model.predict(X), before)


@each_family
def test_many_rows_are_predicted_in_chunks(model):
    def working_memory(rows):
        many = np.zeros((rows, 3), "f")
        tracemalloc.start()
        size = model.predict(many).nbytes
        if isinstance(model, MetaGP):
            size = max(size, 3 * sum(end.nbytes for end in model.effect_interval(many, T1=1)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - size

    model.fit(X, t=T, y=Y)
    assert working_memory(14_000) < working_memory(2_000) + 100_000  # one more copy is 288 kB


@each_family
def test_the_score_is_the_same_measure_for_every_estimator(model):
    t = np.repeat([0, 1, 2], [35, 5, 5])
    squares = (model.fit(X, t=T, y=Y).predict(X)[np.arange(45), t] - Y) ** 2
    expected = -(squares[:35].mean() + squares[35:40].mean() + squares[40:].mean()) / 3
    assert model.score(X, t=t, y=Y) == approx(expected)
    with pytest.raises(ValueError, match="no arm 3"):
        model.score(X, t=T + 1, y=Y)


def test_a_share_to_hold_out_is_not_a_count():
    with pytest.raises(ValueError, match="held_out must"):
        TARNet(held_out=20).fit(X, t=T, y=Y)


def test_an_unknown_setting_is_refused():
    with pytest.raises(ValueError, match="Unknown settings .'alpha'."):
        MetaITE.paper(alpha=1)
