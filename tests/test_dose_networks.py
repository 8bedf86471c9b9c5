"""Where the arm and the dose enter each of the four networks."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad
from dose_rows import rows
from pytest import approx

from metaite_lab import dose
from metaite_lab.dose import networks
from nets import mlp


@pytest.mark.slow
def test_the_mlp_does_not_mix_up_the_arm_and_the_dose():
    X, t, s = rows(500, 2)
    model = dose.DoseMLP(steps=400).fit(X, t=t, dose=s, y=5 * t + s)
    found = model.curves(X, doses=[0.1, 0.9]).mean(0)
    assert found == approx(np.array([[0.1, 0.9], [5.1, 5.9]]), abs=0.1)


def started(model, arm=(0, 1) * 10, s=None):
    """A network's starting weights, for two arms and three covariates."""
    s = np.linspace(0, 1, len(arm)) if s is None else s
    model.arms_ = np.arange(2)
    return model._init(np.random.default_rng(0), 3, np.array(arm), np.array(s))


def moved(model, params, arm, s):
    """For each stack of copies, those that rows of one arm and dose would train."""
    cell = np.ones((4, 3), "f"), np.full(4, arm), np.full(4, s, "f")
    gradient = grad(lambda p: anp.sum(model._forward(p, *cell)))(params)
    assert gradient.pop("first")[0][0].any()
    return {name: list(np.flatnonzero(g[0][0].any(axis=(1, 2)))) for name, g in gradient.items()}


@pytest.mark.parametrize(
    "model, arm, s, expected",
    [
        (dose.DoseTARNet(), 0, 0.5, {"heads": [0]}),
        (dose.DRNet(), 0, 0.0, {"blocks": [0], "heads": [0]}),
        (dose.DRNet(), 0, 0.3, {"blocks": [0], "heads": [1]}),  # the same block
        (dose.DRNet(), 1, 1.0, {"blocks": [1], "heads": [9]}),  # the top dose takes the last head
        (dose.FlatDRNet(), 0, 0.0, {"blocks": [0], "heads": [0]}),
        (dose.FlatDRNet(), 0, 0.3, {"blocks": [1], "heads": [1]}),  # a block of its own
    ],
)
def test_a_row_trains_only_the_path_of_its_arm_and_dose(model, arm, s, expected):
    assert moved(model, started(model), arm, s) == expected


@pytest.mark.parametrize("make", [dose.DRNet, dose.FlatDRNet])
def test_a_dose_on_a_border_belongs_to_the_range_above_it(make):
    # Four ranges over 20 to 100 mg meet at 40, 60 and 80. The top dose has no range above it.
    model = make(ranges=4, steps=1, held_out=0)
    model.fit(
        np.zeros(18), t=np.repeat([0, 1], 9), dose=np.r_[20:101:10, 20:101:10], y=[-1, 0, 1] * 6
    )
    W, b = model.params_["heads"][-1]
    model.params_["heads"][-1] = 0 * W, np.arange(8).reshape(b.shape)  # head i answers i
    mg = [20, 39.9, 40, 59.9, 60, 79.9, 80, 100]
    heads = model.curves([0], doses=mg)[0] / np.std([-1, 0, 1])
    assert heads == approx(np.array([[0, 0, 1, 1, 2, 2, 3, 3], [4, 4, 5, 5, 6, 6, 7, 7]]))


def test_a_range_without_rows_borrows_the_nearest_head_of_its_own_arm():
    model = dose.DRNet()
    params = started(model, arm=[0, 0, 1, 1], s=[0.1, 0.3, 0.5, 1.0])
    assert moved(model, params, 0, 0.9)["heads"] == [1]
    assert moved(model, params, 1, 0.1)["heads"] == [5 + 2]


@pytest.mark.slow
def test_drnet_follows_the_dose_inside_one_range():
    X, t, s = rows(500, 2)
    model = dose.DRNet(ranges=1, steps=400).fit(X, t=t, dose=s, y=s)
    assert model.curves(X, doses=[0.3, 0.4]).mean((0, 1)) == approx([0.3, 0.4], abs=0.02)


@pytest.mark.parametrize("model", [dose.DoseTARNet(), dose.DRNet()])
def test_an_edit_to_hidden_reaches_every_layer(model, monkeypatch):
    def without_activation(params, x):
        for W, b in params:
            x = x @ W + b
        return x

    params = started(model)
    x = np.outer([-3, 0, 3], np.ones(3)).astype("f")

    def bend():
        return np.diff(model._forward(params, x, np.zeros(3, int), np.zeros(3, "f"))[:, 0], 2)

    assert abs(bend()) > 0.01
    monkeypatch.setattr(networks, "hidden", without_activation)
    assert abs(bend()) < 1e-5  # the whole net is a straight line


def test_the_mask_sends_each_row_through_its_own_copy_of_a_layer():
    W = np.array([[[1], [2]], [[9], [9]], [[10], [20]]])
    b = np.array([[[0.5]], [[9]], [[-1]]])
    h = np.array([[1, 1], [1, 2], [0, 3]])
    found = mlp(*networks._routed((W, b), h, route=np.array([2, 0, 2])))
    assert found[:, 0] == approx([10 + 20 - 1, 1 + 4 + 0.5, 60 - 1])
