"""A student edits one formula. Training and prediction must both follow."""

import sys
import types
import warnings

import autograd.numpy as np
import pytest
from autograd import grad
from pytest import approx

import metagp
import metaite
import nets
from metagp import MetaGP
from metaite import MetaITE

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(80, 2)), np.arange(80) % 2
Y = X[:, 0] + T * (1 + X[:, 1]) + RNG.normal(0, 0.3, 80)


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


class Offsets(MetaGP):
    """Each arm is one number, with a prior variance that is learnt."""

    def kernel(self, prior, Z1, arm1, Z2, arm2):
        return np.exp(prior["mine"]) * (arm1[..., None] == arm2)

    def hyperprior(self, p, shares):
        return super().hyperprior(p, shares) | {"mine": (-6.0, 3.0)}

    def noise(self, prior, Z, arm):
        return np.full(len(Z), 0.5)


def test_a_swapped_kernel_is_learnt_and_gives_its_textbook_answers():
    y = 10.0 * T + X[:, 0].clip(-1, 1)
    model = Offsets(members=1, steps=40).fit(X, t=T, y=y)
    variance = np.exp(model._priors[0]["mine"])
    assert 0.1 < variance < 3  # it began at 0.002; standardised, the arms lie near -1 and 1
    after = 1 / (1 / variance + 40 / 0.5)  # of each arm's mean
    effect = (y[T == 1].mean() - y[T == 0].mean()) * after * 40 / 0.5
    half = 1.959964 * y.std() * np.sqrt(2 * after)
    assert model.effect(X) == approx(effect)
    assert approx(np.tile(model.ate_interval(X), (80, 1))) == np.array(model.effect_interval(X)).T
    assert model.ate_interval(X) == approx((effect - half, effect + half))


def test_a_kernel_that_ignores_the_arm_leaves_no_effect(monkeypatch):
    monkeypatch.setattr(metagp, "kernel", lambda prior, Z1, i, Z2, j: Z1 @ Z2.T)
    model = MetaGP(steps=5).fit(X, t=T, y=Y)
    assert model.effect(X) == approx(0) and np.array(model.effect_interval(X)) == approx(0)
    assert np.corrcoef(model.predict(X)[:, 0], Y)[0, 1] > 0.5


def test_the_kl_term_pulls_the_mean_to_0_and_the_variance_to_the_temperature():
    slopes = grad(lambda q: metagp._kl_divergence(*q))(np.array([3.0, np.log(2)]))
    assert slopes == approx([3, 2**2 - 0.25])


def test_the_likelihood_is_right_to_second_order():
    # With K = eˢ·I it is 5/2·e⁻ˢ + s + a constant, whose second derivative at 0 is 5/2.
    def f(s):
        return metagp.neg_log_likelihood(np.exp(s) * np.eye(2), np.array([1.0, 2.0]))

    assert grad(grad(f))(0.0) == approx(2.5)


def test_the_inner_rate_can_be_learnt():
    params = nets.init_mlp(np.random.default_rng(0), [2, 3, 1])
    x, y = X.reshape(4, 20, 2), Y.reshape(4, 20, 1)

    def loss(rate):
        s = MetaITE(inner_lr=rate, inner_steps=2)
        return metaite.meta_loss(params, metaite.Tasks(x, y, x, y, x), s, False)

    assert grad(loss)(0.05) == approx((loss(0.05 + 1e-3) - loss(0.05 - 1e-3)) / 2e-3, rel=1e-3)
