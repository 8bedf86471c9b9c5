"""What every estimator owes its user, tried with the ways in which users break estimators."""

import pickle
import re
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.base
from pytest import approx

import nets
from baselines import KNN, OLS1, OLS2, ArmMeans, TARNet
from estimator import Estimator, Ramps, Scale, hold_out
from metagp import MetaGP
from metaite import MetaITE
from metaite_lab.lowrank import FastMetaITE
from metaite_lab.models import MODELS
from metrics import check_overlap
from nets import sigmoid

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
    assert "arm 'new'" in str(caught[0].message)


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


@pytest.mark.parametrize("name, setting", [("MetaITE", "inner_lr"), ("KNN", "neighbours")])
def test_a_list_in_place_of_one_number_is_refused_by_name(name, setting):
    with pytest.raises(ValueError, match=f"{setting} must be one number"):
        tiny(name).set_params(**{setting: [1, 2]}).fit(X, t=T, y=Y)


def test_an_unknown_setting_is_refused():
    with pytest.raises(ValueError, match="Unknown settings .'alpha'."):
        MetaITE.paper(alpha=1)


# Every value counts as given, and one typing error in X must not swamp the other rows.


GP = MetaGP(steps=50, episode_rows=200)
ITE = FastMetaITE(steps=150)


def models(*models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def confounded(seed, n=400):
    """x drives both the arm and the outcome. The effect is 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    t = (rng.random(n) < sigmoid(X[:, 0])).astype(int)
    return X, t, 2 * X[:, 0] + t + rng.normal(0, 0.5, n)


def scaled(column):
    table = np.array(column, float)[:, None]
    return Scale.of(table).apply(table)[:, 0]


@pytest.mark.parametrize(
    "column",
    [
        np.exp(np.linspace(-3, 3, 300) ** 3 / 5),
        [0, 1, 100] * 50,
        [0] * 999 + [1],
        [*range(200), 99999],
    ],
    ids=["skewed", "doses", "rare", "one far value"],
)
def test_a_column_is_only_shifted_and_shrunk(column):
    assert np.corrcoef(column, scaled(column))[0, 1] == approx(1)
    assert np.abs(scaled(column)).max() <= 6 + 1e-9


def test_ranks_ignore_skew_and_tied_values_share_one():
    Z = np.column_stack([2.0 ** np.arange(101), np.arange(101) > 79])
    ranks, ramps = Ramps.of(Z, 4).apply(Z)
    assert ranks[:, 0] / 12**0.5 == approx((np.arange(101) - 50) / 101)
    assert ranks[[0, 100], 1] / 12**0.5 + 0.5 == approx([40 / 101, 90.5 / 101])
    assert ramps[:, :4].mean(0) == approx(0, abs=0.01)
    assert ramps[30] - ramps[0] == approx([1, 0.2, 0, 0, 0])  # 4 ramps, and 1 for yes or no


@pytest.mark.slow
@models(ITE, GP)
@pytest.mark.parametrize("confounder", ["graded", "yes in a tenth"])
def test_one_cell_of_99999_does_not_bring_the_confounding_back(model, confounder):
    X, t, y = confounded(0)
    if confounder != "graded":
        y -= 2 * X[:, 0]
        X[:, 0] = t & (X[:, 1] > 0.7) | (X[:, 0] > 2)
        y += 8 * X[:, 0]
    X[0, 0] = 99999
    assert y[t == 1].mean() - y[t == 0].mean() > 2
    assert model.fit(X, t=t, y=y).ate(X) == approx(1, abs=0.25)


@models(OLS2(), pytest.param(GP, marks=pytest.mark.slow))
def test_a_new_row_far_out_is_answered_where_it_lies(model):
    X, t, y = confounded(0)
    assert model.fit(X, t=t, y=y + t * (X[:, 1] - 1)).effect([[0, 50]]) == approx(50, rel=0.25)


@models(MetaITE(steps=30), MetaGP(steps=3, members=1))
def test_a_new_arm_gets_a_warning_only_if_its_rows_lie_outside_those_of_the_fit(model, recwarn):
    X, t, y = confounded(0, n=200)
    model.fit(X, t=t, y=y)
    for seed in range(10):
        new, _, y = confounded(seed + 1, n=3 + 4 * seed)
        model.with_arm(2, new + [1.5, 0], y=y)  # strongly confounded, but with overlap
    assert not recwarn
    with pytest.warns(UserWarning, match="39 of the 39 rows of arm 2 lie outside.* column 1 ran"):
        model.with_arm(2, new - [0, 8], y=y)


def test_a_step_that_overshoots_on_a_new_arm_is_refused():
    X, t, y = confounded(0)
    model = MetaITE(steps=20).fit(X, t=t, y=y)
    X[0, 0] = 99999
    with pytest.raises(ValueError, match="extreme values in X"):
        model.with_arm(2, X[:30], y=y[:30])


@pytest.mark.slow
@models(ITE, GP)
def test_the_tail_of_a_skewed_confounder_gets_the_effect_of_all_other_rows(model):
    rng = np.random.default_rng(0)
    spend = rng.lognormal(0, 1.3, 400)
    t = rng.random(400) < sigmoid(np.log(spend))
    effect = model.fit(spend, t=t, y=spend + t + rng.normal(0, 0.5, 400)).effect(spend)
    assert np.median(effect) == approx(1, abs=0.25)
    assert np.quantile(np.abs(effect - 1), 0.99) < 0.7
    assert effect[spend > np.quantile(spend, 0.9)].mean() == approx(1, abs=0.5)
    assert effect.min() > 0  # even at a spend of 54, where the median is 1


@pytest.mark.slow
@models(KNN(), ITE, GP)
def test_rare_large_outcomes_count_in_full(model):
    # A drug costs 200, and prevents the admissions of 20,000 that 1 in 40 others have.
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(800, 2)), np.arange(800) % 2
    y = rng.normal(1000, 50, 800) + 200 * t + 20_000 * (np.arange(800) % 80 == 0)
    assert model.fit(X, t=t, y=y).ate(X) == approx(200 - 500, abs=150)


@pytest.mark.slow
@models(ITE, GP)
@pytest.mark.parametrize("buyers", [1.0, 0.2])
def test_spending_keeps_its_mean(model, buyers):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(1000, 2)), np.arange(1000) % 2
    y = (rng.random(1000) < buyers) * rng.lognormal(0.5 * t, 1.2)  # the median is under half of it
    means = [y[t == 0].mean(), y[t == 1].mean()]
    assert model.fit(X, t=t, y=y).predict(X).mean(0) == approx(means, rel=0.15)


@pytest.mark.slow
@models(TARNet(steps=50), ITE, GP)
def test_a_count_is_never_predicted_below_zero(model):
    X, t, _ = confounded(0)
    y = np.random.default_rng(1).poisson(np.exp(1.2 * X[:, 0] - 1 + 0.3 * t))
    assert model.fit(X, t=t, y=y).predict(2 * X).min() >= 0


# with_arm: MetaITE adapts to a new arm with no meta-training, and MetaGP fits again.


OTHER_RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(OTHER_RNG.normal(size=(200, 2)), columns=["age", "weight"])
DRUG = np.repeat(["b", "d"], 100)
OUTCOME = np.sin(PEOPLE["age"]) + 2 * (DRUG == "d") + OTHER_RNG.normal(0, 0.1, 200)
NEW = PEOPLE[:15]
NEW_Y = np.sin(NEW["age"]) + 1 + OTHER_RNG.normal(0, 0.1, 15)


@pytest.fixture(
    scope="module", params=[MetaITE(steps=100), MetaGP(steps=30, episode_rows=90)], ids=type
)
def fitted(request):
    return request.param.fit(PEOPLE, t=DRUG, y=OUTCOME)


@pytest.mark.parametrize("label", ["a", "c", "electrotherapy"])
def test_the_new_arm_takes_its_sorted_place_and_its_planted_effect_is_found(
    fitted, label, monkeypatch
):
    if isinstance(fitted, MetaITE):
        monkeypatch.delattr(nets.Adam, "step")  # nothing may be trained
    wider = fitted.with_arm(label, NEW[["weight", "age"]], y=NEW_Y)
    assert wider.arms_.tolist() == sorted(["b", "d", label])
    assert wider.ate(PEOPLE, T0="b", T1=label) == approx(1, abs=0.15)
    assert wider.ate(PEOPLE, T0="b", T1="d") == approx(2, abs=0.15)


def test_the_original_stays_as_it_was_and_the_new_one_is_an_estimator_like_any_other(fitted):
    before = pickle.dumps(fitted), fitted.predict(PEOPLE)
    wider = fitted.with_arm("a", NEW, y=NEW_Y).with_arm("c", NEW, y=NEW_Y + 1)
    assert np.array_equal(fitted.predict(PEOPLE), before[1]) and pickle.dumps(fitted) == before[0]
    assert np.array_equal(pickle.loads(pickle.dumps(wider)).predict(PEOPLE), wider.predict(PEOPLE))
    assert vars(wider.clone()) == vars(fitted.clone()) == fitted.get_params()


@pytest.mark.parametrize(
    "label, rows, y, cause",
    [
        ("b", NEW, NEW_Y, "not one new label"),
        (["a", "c"], NEW, NEW_Y, "not one new label"),
        (3, NEW, NEW_Y, "mixes kinds of label"),
        (None, NEW, NEW_Y, "no label"),
        ("a", NEW[:1], NEW_Y[:1], "1 row"),
        ("a", NEW[["age"]], NEW_Y, "lacks the columns"),
        ("a", NEW, NEW_Y[::-1], "indexes"),
        ("a", NEW, [np.nan] * 15, "y is missing"),
    ],
)
def test_its_input_is_checked(fitted, label, rows, y, cause):
    with pytest.raises(ValueError, match=cause):
        fitted.with_arm(label, rows, y=y)


def test_what_cannot_take_a_new_arm_says_why():
    for model, cause in [
        (OLS1().fit(PEOPLE, t=DRUG, y=OUTCOME), "OLS1 cannot add an arm"),
        (MetaITE(), "not fitted"),
        (MetaITE(steps=1).fit(PEOPLE, t=DRUG, y=OUTCOME > 1), "must be 0 or 1"),
        (MetaITE(steps=1).fit(PEOPLE, t=DRUG, y=0 * OUTCOME), "constant"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.with_arm("a", NEW, y=NEW_Y)


# Writing one's own estimator, as docs/interface.md shows it.


FEW_X, FEW_T, FEW_Y = np.arange(12), np.arange(12) % 2, [0, 5, 1, 6, 2, 7, 3, 8, 4, 9, 35, 10]


def examples(root):
    page = (root / "docs/interface.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_manuals_estimator_has_the_whole_interface(root):
    names = {}
    exec(next(code for code in examples(root) if "(Estimator)" in code), names)
    model = names["ArmCentres"](statistic="median").fit(FEW_X, t=FEW_T, y=FEW_Y)
    assert model.predict(FEW_X[:1])[0] == approx([2.5, 7.5]) and model.recommend(FEW_X[:1]) == [1]
    assert model.clone().set_params(statistic="mean").fit(FEW_X, t=FEW_T, y=FEW_Y).ate(
        FEW_X
    ) == approx(0)


def test_the_manuals_search_finds_that_noise_needs_many_neighbours(root):
    rng = np.random.default_rng(0)
    names = {"X": rng.normal(size=(400, 2)), "t": np.arange(400) % 2, "y": rng.normal(size=400)}
    exec(next(code for code in examples(root) if "hold_out" in code), names)
    assert names["best"].neighbours == 25


def test_a_setting_may_be_another_estimator_or_a_list():
    @dataclass(eq=False, kw_only=True)
    class Wrapped(Estimator):
        inner: Estimator = field(default_factory=ArmMeans)
        notes: list = field(default_factory=list)

        def _fit(self, Z, arm, y, rng):
            self.inner.fit(Z, t=arm, y=y)

        def _predict(self, Z):
            return self.inner.predict(Z)

    model = Wrapped(inner=KNN(neighbours=1), notes=["mine"])
    assert model.clone().fit(FEW_X, t=FEW_T, y=FEW_Y).predict(FEW_X[:1])[0] == approx([0, 5])
    assert not hasattr(model.inner, "arms_")


def test_what_init_sets_survives_a_fit_a_refit_and_a_clone():
    class Shifted(ArmMeans):
        def __init__(self, shift=1.0):
            super().__init__()
            self.shift, self.signs = shift, np.array([0, 1])

        def _predict(self, Z):
            return super()._predict(Z) + self.shift * self.signs

    model = Shifted(shift=2.0).fit(FEW_X, t=FEW_T, y=FEW_Y).fit(FEW_X, t=FEW_T, y=FEW_Y)
    assert model.get_params() == {"shift": 2.0}
    assert (
        model.clone().fit(FEW_X, t=FEW_T, y=FEW_Y).ate(FEW_X)
        == model.ate(FEW_X)
        == approx(2 * np.std(FEW_Y))
    )


def test_a_subclass_may_change_a_default_without_the_decorator():
    class Brief(MetaITE):
        steps = 5

    assert len(Brief().fit(FEW_X, t=FEW_T, y=FEW_Y).history_["loss"]) == 5
    assert Brief(steps=MetaITE.steps).clone().steps == MetaITE.steps != 5

    @dataclass(eq=False, kw_only=True)
    class Briefer(Brief):
        shots = 4
        mine: int = 3

    settings = Briefer(seed=1).clone().get_params()
    assert [settings[name] for name in ("steps", "shots", "mine", "seed")] == [5, 4, 3, 1]


def test_costs_count_against_an_arm_whichever_way_is_better():
    model = ArmMeans().fit([0, 0, 0, 0], t=["pill", "pill", "knife", "knife"], y=[1, 1, 4, 4])
    assert [model.recommend([0], costs={"knife": c})[0] for c in (2.9, 3.1)] == ["knife", "pill"]
    lowest = [model.recommend([0], maximize=False, costs={"pill": c})[0] for c in (2.9, 3.1)]
    assert lowest == ["pill", "knife"]
    for costs, cause in [({"diet": 1}, "no arm 'diet'"), ({"pill": np.nan}, "cost.* not a number")]:
        with pytest.raises(ValueError, match=cause):
            model.recommend([0], costs=costs)


@pytest.mark.parametrize("least, expected", [(1, [-9, -7]), (0, [0, 0])])
def test_predictions_are_floored_at_zero_only_if_zeros_were_observed(least, expected):
    class Line(OLS2):
        _linear = False

    x, t = np.arange(40) // 2, np.arange(40) % 2
    assert Line().fit(x, t=t, y=least + x + 2 * t).predict([-10])[0] == approx(expected)
