"""The network, Adam and the training loop, against hand-worked numbers and finite differences."""

import io
import itertools
import sys

import numpy as np
import pytest
from autograd import grad
from pytest import approx

import nets


def test_softmax_is_exact_where_exp_would_overflow_and_has_a_gradient():
    logits = np.array([[1000, 1000 + np.log(3)], [-1000, 0]])
    assert nets.softmax(logits) == approx(np.array([[0.25, 0.75], [0, 1]]))
    assert grad(lambda z: nets.softmax(z)[0])(logits[0]) == approx([0.25 * 0.75, -0.25 * 0.75])


def test_adams_first_step_is_the_learning_rate_whatever_the_slope():
    adam = nets.Adam({"w": np.array([1.0, 1.0])})
    adam.step(lambda p, _: 1000 * p["w"][0] - 0.1 * p["w"][1], None, lr=0.25)
    assert adam.params["w"] == approx([0.75, 1.25], abs=1e-5)


def test_adams_second_step_remembers_the_first_slope():
    # After slopes of 1 and -1, m = 0.9·0.1 - 0.1, which is -1/19 once divided by 1 - 0.9².
    adam = nets.Adam(np.zeros(1))
    for slope in (1.0, -1.0):
        adam.step(lambda w, slope: slope * w[0], slope, lr=1.0)
    assert adam.params == approx([-1 + 1 / 19], abs=1e-5)


@pytest.mark.parametrize(
    "x_shape, copies", [((4, 3), None), ((2, 4, 3), None), ((4, 3), 2), ((2, 4, 3), 2)]
)
def test_gradients_hold_for_stacked_nets(x_shape, copies, finite_differences):
    rng = np.random.default_rng(0)
    vector, unflatten = nets.flatten(
        [rng.normal(size=x_shape), nets.init_mlp(rng, [3, 2, 1], copies)]
    )

    def loss(vector):
        x, params = unflatten(vector)
        return nets.mean(nets.mlp(params, x) ** 2) + nets.weight_penalty(params, 0.3, 0.2)

    assert grad(loss)(vector) == approx(finite_differences(loss, vector), abs=1e-7)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(terminal, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(nets.time, "monotonic", itertools.count().__next__)
    assert list(nets.progress(5, "training")) == [0, 1, 2, 3, 4]
    assert ("training 3/5" in stream.getvalue()) == terminal
