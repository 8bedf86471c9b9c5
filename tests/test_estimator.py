"""Writing one's own estimator, as docs/interface.md shows it."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest
from pytest import approx

from baselines import KNN, OLS2, ArmMeans
from estimator import Estimator
from metaite import MetaITE

X, T, Y = np.arange(12), np.arange(12) % 2, [0, 5, 1, 6, 2, 7, 3, 8, 4, 9, 35, 10]


def examples(root):
    page = (root / "docs/interface.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_manuals_estimator_has_the_whole_interface(root):
    names = {}
    exec(next(code for code in examples(root) if "(Estimator)" in code), names)
    model = names["ArmCentres"](statistic="median").fit(X, t=T, y=Y)
    assert model.predict(X[:1])[0] == approx([2.5, 7.5]) and model.recommend(X[:1]) == [1]
    assert model.clone().set_params(statistic="mean").fit(X, t=T, y=Y).ate(X) == approx(0)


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
    assert model.clone().fit(X, t=T, y=Y).predict(X[:1])[0] == approx([0, 5])
    assert not hasattr(model.inner, "arms_")


def test_what_init_sets_survives_a_fit_a_refit_and_a_clone():
    class Shifted(ArmMeans):
        def __init__(self, shift=1.0):
            super().__init__()
            self.shift, self.signs = shift, np.array([0, 1])

        def _predict(self, Z):
            return super()._predict(Z) + self.shift * self.signs

    model = Shifted(shift=2.0).fit(X, t=T, y=Y).fit(X, t=T, y=Y)
    assert model.get_params() == {"shift": 2.0}
    assert model.clone().fit(X, t=T, y=Y).ate(X) == model.ate(X) == approx(2 * np.std(Y))


def test_a_subclass_may_change_a_default_without_the_decorator():
    class Brief(MetaITE):
        steps = 5

    assert len(Brief().fit(X, t=T, y=Y).history_["loss"]) == 5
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
