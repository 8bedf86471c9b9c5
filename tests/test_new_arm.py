"""with_arm: MetaITE adapts to a new arm with no meta-training, and MetaGP fits again."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import nets
from baselines import OLS1
from metagp import MetaGP
from metaite import MetaITE

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["age", "weight"])
T = np.repeat(["b", "d"], 100)
Y = np.sin(X["age"]) + 2 * (T == "d") + RNG.normal(0, 0.1, 200)
NEW = X[:15]
NEW_Y = np.sin(NEW["age"]) + 1 + RNG.normal(0, 0.1, 15)


@pytest.fixture(
    scope="module", params=[MetaITE(steps=100), MetaGP(steps=30, episode_rows=90)], ids=type
)
def model(request):
    return request.param.fit(X, t=T, y=Y)


@pytest.mark.parametrize("label", ["a", "c", "electrotherapy"])
def test_the_new_arm_takes_its_sorted_place_and_its_planted_effect_is_found(
    model, label, monkeypatch
):
    if isinstance(model, MetaITE):
        monkeypatch.delattr(nets.Adam, "step")  # nothing may be trained
    wider = model.with_arm(label, NEW[["weight", "age"]], y=NEW_Y)
    assert wider.arms_.tolist() == sorted(["b", "d", label])
    assert wider.ate(X, T0="b", T1=label) == approx(1, abs=0.15)
    assert wider.ate(X, T0="b", T1="d") == approx(2, abs=0.15)


@pytest.mark.parametrize("far", [0, 1000])
def test_the_gp_answers_for_an_arm_unlike_the_others_as_a_new_fit_does(far):
    new_y = np.sin(NEW["age"]) + 2 * NEW["weight"] + far
    gp = MetaGP(steps=10, members=2)
    added = gp.fit(X[70:130], t=T[70:130], y=Y[70:130]).with_arm("c", NEW, y=new_y)
    gp.fit(np.vstack([X[70:130], NEW]), t=[*T[70:130], *15 * "c"], y=[*Y[70:130], *new_y])
    expected = np.array(gp.effect_interval(X, T0="b", T1="c"))
    assert np.array(added.effect_interval(X, T0="b", T1="c")) == approx(expected, abs=1e-4)


def test_the_original_stays_as_it_was_and_the_new_one_is_an_estimator_like_any_other(model):
    before = pickle.dumps(model), model.predict(X)
    wider = model.with_arm("a", NEW, y=NEW_Y).with_arm("c", NEW, y=NEW_Y + 1)
    assert np.array_equal(model.predict(X), before[1]) and pickle.dumps(model) == before[0]
    assert np.array_equal(pickle.loads(pickle.dumps(wider)).predict(X), wider.predict(X))
    assert vars(wider.clone()) == vars(model.clone()) == model.get_params()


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
def test_its_input_is_checked(model, label, rows, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.with_arm(label, rows, y=y)


def test_what_cannot_take_a_new_arm_says_why():
    for model, cause in [
        (OLS1().fit(X, t=T, y=Y), "OLS1 cannot add an arm"),
        (MetaITE(), "not fitted"),
        (MetaITE(steps=1).fit(X, t=T, y=Y > 1), "must be 0 or 1"),
        (MetaITE(steps=1).fit(X, t=T, y=0 * Y), "constant"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.with_arm("a", NEW, y=NEW_Y)
