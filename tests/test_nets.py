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


def test_a_gradient_is_clipped_at_ten_times_the_usual_length():
    def after(slopes):
        adam = nets.Adam(np.zeros(1))
        for slope in slopes:
            adam.step(lambda w, slope: slope * w[0], slope, lr=1.0)
        return adam.params

    assert after([1.0, 1000.0, 1.0]) == approx(after([1.0, 10.0, 1.0]))
    assert after([1.0, 5.0, 1.0]) != approx(after([1.0, 10.0, 1.0]))


@pytest.mark.parametrize("average, expected", [(0.0, 3), (0.5, 7 / 3), (1.0, 2)])
def test_polyak_averaging_runs_from_the_last_weight_to_the_mean_of_all(average, expected):
    # On a constant slope, Adam visits 1, 2 and 3. At 0.5 those count in the ratio 1 : 2 : 3.
    found, _ = nets.train(lambda w, _: -w[0], np.zeros(1), id, steps=3, lr=1.0, average=average)
    assert found == approx([expected], abs=1e-4)


def test_the_group_lasso_takes_the_length_of_each_inputs_weights():
    params = [(np.array([[3.0, 4.0], [0.0, 0.0]]), np.ones(2)), (np.ones((2, 1)), np.ones(1))]
    assert nets.weight_penalty(params, decay=0, sparsity=1) == approx(5, abs=1e-3)
    assert nets.weight_penalty(params, decay=2) == approx(9 + 16 + 1 + 1)


def test_the_penalty_is_phased_in_over_a_quarter_of_the_steps():
    objective = nets.Objective(steps=12)
    assert [objective(1.0, 30.0) for _ in range(4)] == approx([11, 21, 31, 31], abs=1e-3)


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
