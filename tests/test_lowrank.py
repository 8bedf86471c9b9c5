"""The fast inner loop gives the plain one's numbers, before and after a student's edit."""

import autograd.numpy as np
import pytest
from autograd import grad
from autograd.tracer import getval
from pytest import approx

import metaite
import nets
from metaite import MetaITE, Tasks, meta_loss
from metaite_lab.dose import DoseMetaITE
from metaite_lab.lowrank import FastMetaITE

pytestmark = pytest.mark.filterwarnings("ignore:refit minimises")

RNG = np.random.default_rng(0)
X, T, DOSE = RNG.normal(size=(80, 2)), np.arange(80) % 2, RNG.random(80)
Y = X[:, 0] + T * (1 + X[:, 1]) + RNG.normal(0, 0.3, 80)


def problem(rng, widths, tasks, shots, binary=False):
    """Random weights as one vector, and loss(settings, vector) on one random batch."""
    vector, unflatten = nets.flatten(nets.init_mlp(rng, widths))
    x = rng.normal(size=(3, tasks, shots, widths[0]))
    y = rng.normal(size=(2, tasks, shots, 1))
    y = 1.0 * (y > 0) if binary else y
    batch = Tasks(x[0], y[0], x[1], y[1], x[2])
    vector = vector + rng.normal(0, 0.1, len(vector))
    return vector, lambda s, vector: meta_loss(unflatten(vector), batch, s, binary)


@pytest.mark.parametrize("seed", range(24))
def test_the_fast_meta_gradient_equals_the_plain_one(seed):
    rng = np.random.default_rng(seed)
    widths = (*rng.integers(1, 7, rng.integers(2, 6)), 1)
    vector, loss = problem(rng, widths, *rng.integers(1, 5, 2), binary=seed % 2)
    plain = (MetaITE, MetaITE.paper)[seed // 2 % 2](
        encoder=widths[1:2],
        inner_steps=rng.integers(1, 5),
        inner_lr=0.02,
        second_order=seed % 3 > 0,
    )
    fast = FastMetaITE(**plain.get_params())
    assert loss(fast, vector) == approx(loss(plain, vector), rel=1e-12)
    assert grad(loss, 1)(fast, vector) == approx(grad(loss, 1)(plain, vector), rel=1e-9, abs=1e-12)
    assert not fast._edited  # or the plain loop would have been compared with itself


def tanh_layers(params, x):
    for W, b in params:
        x = np.tanh(x @ W + b)
    return x


def half_steps(params, loss, inner_lr, *more, adapt=metaite.adapt):
    return adapt(params, loss, inner_lr / 2, *more)


def detached_steps(params, *more, adapt=metaite.adapt):
    """The adapted weights are as before, but the gradient no longer passes through the steps."""
    return nets.tree_map(lambda w, new: w + getval(new - w), params, adapt(params, *more))


def doubled_meta_loss(*args, meta_loss=metaite.meta_loss, **named):
    return 2 * meta_loss(*args, **named)


# Each edit, and whether the fast formulas cease to hold after it.
EDITS = {
    "none": (nets, "elu", nets.elu, False),
    "activation": (nets, "hidden", tanh_layers, True),
    "adapt": (metaite, "adapt", half_steps, True),
    "derivative alone": (metaite, "adapt", detached_steps, True),
    "loss": (nets, "row_loss", lambda out, y, binary: np.sqrt(1 + (out - y) ** 2), False),
    "meta-loss": (metaite, "meta_loss", doubled_meta_loss, False),
    "mmd": (metaite, "mmd2", lambda a, b, width: nets.mean((a - b) ** 2), False),
}


@pytest.mark.parametrize("edit", EDITS)
def test_both_inner_loops_fit_the_same_model_after_an_edit(edit, monkeypatch):
    module, name, edited, slower = EDITS[edit]
    monkeypatch.setattr(module, name, edited)
    fast, plain = (
        kind(steps=5, shots=8, mmd_weight=1.0).fit(X, t=T, y=Y) for kind in (FastMetaITE, MetaITE)
    )
    assert fast.history_["loss"] == approx(plain.history_["loss"], rel=1e-4)
    assert fast.predict(X) == approx(plain.predict(X), abs=1e-3)
    assert fast._edited == slower


def test_dose_metaite_trains_the_edited_network(monkeypatch):
    monkeypatch.setattr(nets, "hidden", tanh_layers)
    inner = DoseMetaITE(steps=5).fit(X, t=T, dose=DOSE, y=Y).inner_
    plain = MetaITE(**inner.get_params()).fit(np.column_stack([X, DOSE]), t=T, y=Y)
    assert inner.history_["loss"] == approx(plain.history_["loss"], rel=1e-4)


def test_an_edit_that_shows_only_later_in_training_is_noticed_then(monkeypatch):
    def capped_layers(params, x):
        for W, b in params:
            x = np.minimum(nets.elu(x @ W + b), 6)
        return x

    monkeypatch.setattr(nets, "hidden", capped_layers)
    vector, loss = problem(np.random.default_rng(0), (2, 3, 1), 1, 4)
    fast = FastMetaITE(inner_lr=1e-4)
    for _ in range(200):
        loss(fast, vector)  # small weights never reach the cap
    assert not fast._edited
    assert loss(fast, 10 * vector) == approx(loss(MetaITE(inner_lr=1e-4), 10 * vector))
    assert fast._edited


def test_a_learnt_inner_rate_gets_its_derivative_and_a_second_derivative_is_refused():
    vector, loss = problem(np.random.default_rng(0), (2, 3, 1), 4, 20)

    def at(rate):
        return loss(FastMetaITE(inner_lr=rate, inner_steps=2), vector)

    assert grad(at)(0.05) == approx((at(0.05 + 1e-4) - at(0.05 - 1e-4)) / 2e-4, rel=1e-3)
    with pytest.raises(ValueError, match="Use MetaITE"):
        grad(grad(lambda c: loss(FastMetaITE(), c * vector)))(1.0)
