"""MetaITE's meta-gradient, its tasks, its closed form, and the edits that a student makes."""

import itertools
import sys
import types
import warnings

import autograd.numpy as np
import pytest
from autograd import grad
from pytest import approx

import metaite
import nets
from metaite import MetaITE, Tasks, _bayesian_ridge, draw_episode, meta_loss, mmd2, refit
from metrics import root_pehe

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(80, 2)), np.arange(80) % 2
Y = X[:, 0] + T * (1 + X[:, 1]) + RNG.normal(0, 0.3, 80)


# The meta-loss and its gradient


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


def test_mmd_matches_its_definition_and_has_a_gradient_at_zero():
    a, b = np.split(np.random.default_rng(0).normal(size=(8, 2)), [3])

    def k(us, vs):
        return np.mean([np.exp(-np.sum((u - v) ** 2) / 4) for u, v in itertools.product(us, vs)])

    assert mmd2(a, b, width=2) == approx(k(a, a) + k(b, b) - 2 * k(a, b))
    assert grad(mmd2)(np.zeros((3, 2)), np.zeros((3, 2))) == approx(0)


def test_the_inner_rate_can_be_learnt():
    params = nets.init_mlp(np.random.default_rng(0), [2, 3, 1])
    x, y = X.reshape(4, 20, 2), Y.reshape(4, 20, 1)

    def loss(rate):
        s = MetaITE(inner_lr=rate, inner_steps=2)
        return metaite.meta_loss(params, metaite.Tasks(x, y, x, y, x), s, False)

    assert grad(loss)(0.05) == approx((loss(0.05 + 1e-3) - loss(0.05 - 1e-3)) / 2e-3, rel=1e-3)


# Tasks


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


# The closed form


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


@pytest.mark.parametrize("binary", [False, True])
def test_refit_ignores_the_scale_of_the_loss_and_warns_of_another_shape(binary, monkeypatch):
    params = nets.init_mlp(np.random.default_rng(0), [2, 4, 1])
    y = 1.0 * (Y[:, None] > 0) if binary else Y[:, None] + 3

    def refitted():
        new, skip = metaite.refit(params, X, y, binary)
        return nets.mlp(new, X) + X @ skip

    expected = refitted()
    row_loss = nets.row_loss
    monkeypatch.setattr(nets, "row_loss", lambda *args: 3 * row_loss(*args))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert refitted() == approx(expected)
    monkeypatch.setattr(nets, "row_loss", lambda out, y, binary: np.abs(out - y))
    with pytest.warns(UserWarning, match="not the edited row_loss.*closed_form=False"):
        assert np.mean(y > refitted()) == approx(0.5, abs=0.2)


def test_an_unknown_noise_is_integrated_out_of_the_marginal_likelihood():
    # The prior on the noise is flat in its logarithm, so a sum over that grid is the integral.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6, 2))
    y, noise = X[:, 0] + rng.normal(0, 0.5, 6), np.logspace(-6, 6, 500)
    fitted, densities = [], []
    for penalty in np.logspace(-4, 4, 33):
        C = X @ X.T / penalty + np.eye(6)
        fitted.append(y - np.linalg.solve(C, y))
        density = np.exp(-y @ np.linalg.solve(C, y) / (2 * noise)) / noise ** (6 / 2)
        densities.append(density.sum() / np.linalg.det(C) ** 0.5)
    found = X @ _bayesian_ridge(X, y, [np.ones(2)], unit_noise=False)
    assert found == approx(np.average(fitted, axis=0, weights=densities))


def test_one_newton_step_finds_a_small_logistic_slope():
    # The network says 1/2, and the rates at x = -1 and 1 are 0.45 and 0.55: a slope of 0.2.
    params = [(np.zeros((1, 2)), np.zeros((1, 2))), (np.zeros((2, 1)), np.zeros((1, 1)))]
    x = np.repeat([[-1.0], [1.0]], 10_000, axis=0)
    y = 1.0 * (np.arange(20_000)[:, None] % 20 < 10 + x)
    assert refit(params, x, y, True)[1].item() == approx(np.log(0.55 / 0.45), rel=0.06)


@pytest.mark.parametrize("binary", [False, True])
def test_a_large_arm_keeps_its_mean(binary):
    # One row in fifty has a large cost, or an event. The network expects almost twice that.
    params = [(np.zeros((1, 2)), np.zeros((1, 2))), (np.zeros((2, 1)), np.zeros((1, 1)))]
    params[1][1][:] = np.log(0.035 / 0.965) if binary else 0.035
    x, y = np.zeros((500, 1)), 1.0 * (np.arange(500)[:, None] % 50 == 0)

    predicted = nets.expected(nets.mlp(refit(params, x, y, binary)[0], x), binary)
    assert predicted.mean() == approx(0.02, abs=y.std() / 500**0.5 / 5)


def test_the_level_of_a_tiny_arm_is_shrunk():
    params = [(np.zeros((1, 2)), np.zeros((1, 2))), (np.zeros((2, 1)), np.zeros((1, 1)))]
    x, y = np.zeros((3, 1)), np.array([[-2.0], [1.0], [4.0]])  # a mean of 1 ± 1.7
    assert 0 < nets.mlp(refit(params, x, y, False)[0], x).mean() < 0.6


@pytest.mark.parametrize("binary, expected", [(False, 1 / 2), (True, 3 / 4)])
def test_the_prior_on_a_level_counts_as_ten_rows(binary, expected, monkeypatch):
    # Ten outcomes of 1 meet ten of what the network expects: 0, or a probability of 1/2.
    monkeypatch.setattr(metaite, "_bayesian_ridge", lambda X, *_: np.zeros(X.shape[1]))
    params = [(np.zeros((1, 2)), np.zeros((1, 2))), (np.zeros((2, 1)), np.zeros((1, 1)))]
    x, y = np.zeros((10, 1)), np.ones((10, 1))
    assert nets.expected(nets.mlp(refit(params, x, y, binary)[0], x), binary) == approx(expected)


def test_noisy_outcomes_do_not_shrink_the_difference_between_large_arms():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=1000), np.arange(1000) % 2
    y = rng.normal(1000, 50, 1000) + 200 * t + 20_000 * (np.arange(1000) < 50 - 24 * t)
    predicted = MetaITE(steps=20).fit(x, t=t, y=y).predict(x)
    for arm in (0, 1):
        own = y[t == arm]
        assert predicted[t == arm, arm].mean() == approx(own.mean(), abs=own.std() / 500**0.5 / 5)


# The length of the inner step

LINE = [(np.zeros((1, 1)), np.zeros((1, 1)))]  # w·x + b, at w = b = 0


@pytest.mark.parametrize(
    "settings, expected",
    [({}, 1 / 512), ({"second_order": True}, 1 / 8), ({"backtracking": False}, 1 / 8)],
)
def test_first_order_halves_its_step_until_four_times_that_step_is_stable(settings, expected):
    # With x = ±10 the curvature in w is 200. Four times α is stable below 2/200, so α < 1/400.
    x = np.array([[-10.0], [10.0]])
    s = MetaITE(**{"inner_lr": 1 / 8, "second_order": False} | settings)
    assert metaite.check_step(LINE, x, x, s, False, np.inf).inner_lr == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_first_order_learns_the_example_of_the_readme(seed):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(540, 5)), np.repeat([0, 1], [500, 40])
    risk = X[:, 0] * X[:, 1]
    y = risk + t * (1 + 2 * risk) + rng.normal(0, 0.2, 540)
    model = MetaITE(second_order=False, seed=seed).fit(X, t=t, y=y)
    assert root_pehe(model.effect(X), 1 + 2 * risk) < 1  # one effect for all would score 2


def test_backtracking_reaches_both_training_and_prediction():
    assert fit(second_order=False, inner_lr=50.0).ate(X) == approx(1 + X[:, 1].mean(), abs=0.3)
    with pytest.raises(ValueError, match="diverged"):
        fit(second_order=False, inner_lr=50.0, backtracking=False)


@pytest.mark.parametrize("inner_lr", [1.5, 5.0])
def test_an_inner_step_that_makes_the_fit_worse_is_refused_though_nothing_explodes(inner_lr):
    # The curvature in the last bias is 2, so any α above 1 overshoots. Here the network is that
    # bias alone, and the arms have one mean, so the loss rises only a little.
    model = MetaITE(encoder=(), head=(), ramps=False, inner_lr=inner_lr, steps=10)
    with pytest.raises(ValueError, match="raise the loss.*Lower inner_lr"):
        model.fit(np.ones(400), t=np.arange(400) % 2, y=np.arange(400) // 2)


@pytest.mark.parametrize(
    "scaled",
    [lambda g: g / (np.sqrt(g * g) + 1e-8), np.sqrt],
    ids=["the meta-gradient fails", "the inner step fails"],
)
def test_a_gradient_that_is_not_finite_is_not_blamed_on_the_step(scaled, monkeypatch):
    def adapt(params, loss, inner_lr, *more):
        return nets.tree_map(lambda w, g: w - inner_lr * scaled(g), params, grad(loss)(params))

    monkeypatch.setattr(metaite, "adapt", adapt)
    with pytest.raises(ValueError, match="its gradient is not") as error:
        MetaITE(inner_lr=1e-9, steps=3).fit(np.c_[X, np.ones(80)], t=T, y=Y)
    assert "inner_lr" not in str(error.value)


@pytest.mark.parametrize(
    "make, x, largest",
    [(MetaITE, 0, 5), (MetaITE, 1e9, 79**0.5), (MetaITE.paper, 0, 79**0.5)],
)
def test_the_default_alone_winsorises_what_no_covariate_explains(make, x, largest, monkeypatch):
    seen = []

    def meta_train(s, Z, arm, y, *more, train=metaite.meta_train):
        seen.append(y.max())
        return train(s, Z, arm, y, *more)

    monkeypatch.setattr(metaite, "meta_train", meta_train)
    # One outcome that differs from 79 others lies √79 standard deviations from the mean.
    make(steps=0, encoder=(4,), head=()).fit(np.append(x, X[1:, 0]), t=T, y=np.append(1e9, Y[1:]))
    assert seen == approx([largest])


# Planted effects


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


# A student edits one formula. Training and prediction must both follow.


def tanh_layers(params, x):
    for W, b in params:
        x = np.tanh(x @ W + b)
    return x


def smooth_absolute_error(out, y, binary):
    return np.sqrt(1 + (out - y) ** 2)


def half_steps(params, loss, inner_lr, *more, adapt=metaite.adapt):
    return adapt(params, loss, inner_lr / 2, *more)


EDITS = {
    "activation": (nets, "hidden", tanh_layers),
    "elu": (nets, "elu", np.sin),
    "loss": (nets, "row_loss", smooth_absolute_error),
    "adapt": (metaite, "adapt", half_steps),
}


def fit(**settings):
    return MetaITE(steps=10, **settings).fit(X, t=T, y=Y)


def weights(model):
    return nets.flatten(model.params_)[0]


@pytest.mark.filterwarnings("ignore:refit minimises")
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_trained_weights_and_what_the_same_weights_predict(edit, monkeypatch):
    before = fit()
    predicted = before.with_arm(2, X, y=Y).predict(X)[:, 2]
    monkeypatch.setattr(*EDITS[edit])
    assert weights(fit()) != approx(weights(before), abs=1e-3)
    assert before.with_arm(2, X, y=Y).predict(X)[:, 2] != approx(predicted, abs=1e-3)


def test_an_adapt_that_takes_half_steps_is_half_the_rate(monkeypatch):
    expected = fit(inner_lr=0.02).predict(X)
    monkeypatch.setattr(*EDITS["adapt"])
    assert fit(inner_lr=0.04).predict(X) == approx(expected)


def test_with_no_activation_the_model_is_a_straight_line(monkeypatch):
    monkeypatch.setattr(nets, "elu", lambda z: z)
    left, middle, right = fit(ramps=False).predict([[-1, 2], [0, 1], [1, 0]])
    assert middle == approx((left + right) / 2, abs=1e-5)


META_SGD = {  # a learnt rate for every weight: each text of metaite.py, and what takes its place
    "    for _ in range(steps):\n": "    params, rates = params\n    for _ in range(steps):\n",
    "w, g: w - inner_lr * g, params, gradient)": (
        "w, g, r: w - inner_lr * r * g, params, gradient, rates)"
    ),
    "    penalty = nets.": "    params, _ = params\n    penalty = nets.",
    "    params, history": "    start = start, tree_map(np.ones_like, start)\n    params, history",
}


@pytest.mark.parametrize("settings", [{}, {"mmd_weight": 1.0, "closed_form": False}])
def test_four_edited_lines_give_meta_sgd(settings, root, monkeypatch):
    source = (root / "metaite.py").read_text(encoding="utf-8")
    for old, new in META_SGD.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    edited = types.ModuleType("edited")
    monkeypatch.setitem(sys.modules, "edited", edited)
    exec(source, vars(edited))

    # Until the rates have moved from 1, it is MAML.
    untrained = edited.MetaITE(steps=0, **settings).fit(X, t=T, y=Y)
    assert untrained.predict(X) == approx(MetaITE(steps=0, **settings).fit(X, t=T, y=Y).predict(X))
    model = edited.MetaITE(steps=60, **settings).fit(X, t=T, y=Y)
    start, rates = model.params_
    assert np.std(nets.flatten(rates)[0]) > 0.01
    assert model.ate(X) == approx(1 + X[:, 1].mean(), abs=0.3)
    # Prediction uses those rates: at 0, nothing tells two arms apart.
    model.set_params(closed_form=False).params_ = start, nets.tree_map(np.zeros_like, rates)
    assert model.with_arm(2, X, y=Y).with_arm(3, X, y=-Y).ate(X, T0=2, T1=3) == 0
