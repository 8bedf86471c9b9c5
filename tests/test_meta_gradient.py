"""Finite differences vouch for the plain meta-gradient."""

import io
import itertools
import sys

import numpy as np
import pytest
from autograd import grad
from pytest import approx

import nets
from metaite import MetaITE, Tasks, _bayesian_ridge, draw_episode, meta_loss, mmd2, refit
from metrics import root_pehe


def problem(seed, binary, widths=(3, 4, 3, 2, 1), tasks=2, shots=3):
    rng = np.random.default_rng(seed)
    vector, unflatten = nets.flatten(nets.init_mlp(rng, widths))
    x = [rng.normal(size=(tasks, shots, widths[0])) for _ in range(3)]
    y = [rng.normal(size=(tasks, shots, 1)) for _ in range(2)]
    y = [1.0 * (part > 0) for part in y] if binary else y
    episode = Tasks(x[0], y[0], x[1], y[1], x[2])
    start = vector + rng.normal(0, 0.1, len(vector))
    return start, lambda s: lambda v: meta_loss(unflatten(v), episode, s, binary)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("make", [MetaITE, MetaITE.paper])
def test_the_plain_meta_gradient_matches_finite_differences(make, binary, finite_differences):
    vector, loss = problem(0, binary)
    s = make(encoder=(4, 3), inner_steps=2, inner_lr=0.05, mmd_weight=0.7)
    numeric = finite_differences(loss(s), vector)
    assert grad(loss(s))(vector) == approx(numeric, abs=1e-6)
    assert grad(loss(s.set_params(second_order=False)))(vector) != approx(numeric, abs=1e-3)


def test_the_meta_loss_has_the_papers_terms():
    # Positive inputs pass an ELU unchanged, so with no inner step this net is f(x) = 2x.
    params = [(np.array([[w]]), np.zeros((1, 1))) for w in (1.0, 2.0)]
    column = lambda *values: np.array(values, float).reshape(1, -1, 1)  # noqa: E731
    tasks = Tasks(column(1, 1), column(0, 0), column(2, 2), column(1, 1), column(2, 2))
    s = MetaITE.paper(encoder=(1,), inner_lr=0.0, query_weight=0.5, mmd_weight=3.0)
    query, support, mmd, decay = 2 * 3**2, 2 * 2**2, 2 - 2 * np.exp(-1), (1 + 4) / 2
    expected = 0.5 * query + 0.9 * support + 3 * mmd + 0.05 * decay
    assert meta_loss(params, tasks, s, False) == approx(expected)


def test_the_width_of_mmds_kernel_is_the_root_of_the_number_of_features():
    # g copies x into 4 features. Rows at 1 and 2 then lie ‖u - v‖² = 4 apart, so k = exp(-4/4).
    params = [(np.ones((1, 4)), np.zeros((1, 4))), (np.zeros((4, 1)), np.zeros((1, 1)))]
    one = np.ones((1, 1, 1))
    s = MetaITE(encoder=(4,), query_weight=0.0, mmd_weight=1.0, decay=0.0, sparsity=0.0)
    assert meta_loss(params, Tasks(one, one, one, one, 2 * one), s, False) == approx(2 - 2 / np.e)


def test_softmax_is_exact_where_exp_would_overflow_and_has_a_gradient():
    logits = np.array([[1000, 1000 + np.log(3)], [-1000, 0]])
    assert nets.softmax(logits) == approx(np.array([[0.25, 0.75], [0, 1]]))
    assert grad(lambda z: nets.softmax(z)[0])(logits[0]) == approx([0.25 * 0.75, -0.25 * 0.75])


def test_mmd_matches_its_definition_and_has_a_gradient_at_zero():
    a, b = np.split(np.random.default_rng(0).normal(size=(8, 2)), [3])

    def k(us, vs):
        return np.mean([np.exp(-np.sum((u - v) ** 2) / 4) for u, v in itertools.product(us, vs)])

    assert mmd2(a, b, width=2) == approx(k(a, a) + k(b, b) - 2 * k(a, b))
    assert grad(mmd2)(np.zeros((3, 2)), np.zeros((3, 2))) == approx(0)


def test_arms_are_drawn_by_the_root_of_their_size_and_the_target_is_the_last_smallest():
    arms = [np.arange(0, 900), np.arange(900, 1000), np.arange(1000, 1100)]
    support, _, target = draw_episode(np.random.default_rng(0), arms, 3000, 2, True)
    assert np.mean(support < 900) == approx(30 / 50, abs=0.03)
    assert target.min() >= 1000


@pytest.mark.parametrize(
    "sizes, shape",
    [([8] * 100, (80, 4)), ([8] * 12, (12, 4)), ([8, 8], (5, 4)), ([900] + [8] * 10, (5, 64))],
)
def test_small_arms_give_more_tasks_of_fewer_shots(sizes, shape):
    arms = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    support, query, _ = draw_episode(np.random.default_rng(0), arms, 5, 64, True)
    assert support.shape == query.shape == shape
    if max(sizes) == 8:  # no row is repeated
        assert all(len({*a, *b}) == 8 for a, b in zip(support, query, strict=True))


def test_the_closed_form_takes_a_clean_pattern_and_leaves_noise_alone():
    rng = np.random.default_rng(0)
    params, x = nets.init_mlp(rng, [5, 2, 1]), rng.normal(size=(200, 5))

    def change(residual):
        new, skip = refit(params, x, nets.mlp(params, x) + residual, binary=False)
        return nets.mlp(new, x) + x @ skip - nets.mlp(params, x)

    assert change(3 + x[:, 4:]) == approx(3 + x[:, 4:], abs=0.01)
    assert np.std(change(rng.normal(size=(200, 1)))) < 0.1


def test_the_closed_form_weighs_each_penalty_by_the_density_that_it_gives_y():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 2)), rng.normal(size=6)
    covariances = [X @ X.T / penalty + np.eye(6) for penalty in np.logspace(-4, 4, 33)]
    densities = [
        np.exp(-y @ np.linalg.solve(C, y) / 2) / np.linalg.det(C) ** 0.5 for C in covariances
    ]
    fitted = [y - np.linalg.solve(C, y) for C in covariances]
    found = X @ _bayesian_ridge(X, y, [np.ones(2)], unit_noise=True)
    assert found == approx(np.average(fitted, axis=0, weights=densities))


def planted(outcomes, noise, steps=200):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(1000, 6)), (rng.random(1000) < 0.15).astype(int)
    truth = np.column_stack(outcomes(*X.T))
    model = MetaITE(steps=steps).fit(X, t=t, y=noise(rng, truth[np.arange(1000), t]))
    return model.effect(X), np.diff(truth)[:, 0]


@pytest.mark.slow
def test_the_penalties_do_not_smother_a_pattern_with_no_linear_part():
    estimate, tau = planted(
        lambda a, b, c, *_: (np.sin(2 * a) * b, np.sin(2 * a) * b + c**2),
        lambda rng, mean: rng.normal(mean, 0.3),
        steps=MetaITE.steps,
    )
    assert root_pehe(estimate, tau) < tau.std() / 2


@pytest.mark.slow
def test_a_few_huge_outcomes_do_not_make_the_default_diverge():
    estimate, tau = planted(
        lambda a, *_: (np.exp(1.5 * a), 2 * np.exp(1.5 * a)),
        lambda rng, mean: mean * rng.lognormal(-0.125, 0.5, len(mean)),
    )
    assert root_pehe(estimate, tau) < root_pehe(0 * tau, tau)


@pytest.mark.slow
def test_an_effect_on_a_yes_or_no_outcome_is_found():
    estimate, tau = planted(
        lambda a, *_: (nets.sigmoid(a - 1), nets.sigmoid(a + 1)),
        lambda rng, chance: rng.random(len(chance)) < chance,
    )
    assert estimate.mean() == approx(tau.mean(), abs=0.1)  # 2.5 standard errors of 150 rows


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
