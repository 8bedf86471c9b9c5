"""The examples and the package are written apart, so each is the other's independent answer."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import autograd.numpy
import matplotlib.pyplot as plt
import numpy as np
import pytest
from autograd import grad
from numpy.random import default_rng

import metagp
import metaite
import nets

EXAMPLES = Path(__file__).parent.parent / "examples"

# Each variant of MAML, as a student would type it: a line of the file, and what to add below it.
INNER_GRADIENT = "# itself a function of θ: hence the second order\n"
FIRST_ORDER = {
    "from autograd import grad\n": "from autograd.tracer import getval\n",
    INNER_GRADIENT: "        gradient = {name: getval(gradient[name]) for name in params}\n",
}
ANIL = {
    INNER_GRADIENT: '        gradient = {**gradient, "W1": 0, "b1": 0, "W2": 0, "b2": 0}\n',
}
META_SGD = {
    "    fresh = init_mlp(rng, inputs=8)\n": (
        '    fresh |= {"rate " + name: np.ones_like(fresh[name]) for name in fresh}\n'
    ),
    INNER_GRADIENT: (
        '        gradient = {n: params.get("rate " + n, 0) * gradient[n] for n in params}\n'
    ),
}


def load(method, edits=None):
    source = (EXAMPLES / f"{method}_from_scratch.py").read_text(encoding="utf-8")
    for line, added in (edits or {}).items():
        assert source.count(line) == 1
        source = source.replace(line, line + added)
    names = {"__name__": method}
    exec(source, names)
    return SimpleNamespace(**names)


maml = load("metaite")
gp = load("metagp")


@pytest.fixture
def task():
    """Weights, support rows, query rows, and the covariates of a rare arm."""
    rng = default_rng(0)
    support, query, (x_rare, _) = (maml.draw_arm(rng, maml.draw_drug(rng), 10) for _ in range(3))
    return maml.init_mlp(rng, inputs=8, width=5), support, query, x_rare


def as_layers(params):
    """The example's weights, as the package keeps them."""
    return [
        (params["W1"], params["b1"][None]),
        (params["W2"], params["b2"][None]),
        (params["W3"][:, None], params["b3"][None]),
    ]


def test_the_package_has_the_examples_mmd():
    rng = default_rng(0)
    a = rng.normal(0, 1, (7, 4))
    b = rng.normal(1, 2, (11, 4))
    assert metaite.mmd2(a, b, width=4**0.5) == pytest.approx(maml.mmd2(a, b))


@pytest.mark.parametrize(("edits", "second_order"), [({}, True), (FIRST_ORDER, False)])
@pytest.mark.parametrize("steps", [1, 3])
def test_the_package_has_the_examples_meta_gradient(task, steps, edits, second_order, monkeypatch):
    monkeypatch.setattr(nets, "elu", autograd.numpy.tanh)  # the example's activation
    params, (x_support, y_support), (x_query, y_query), x_rare = task
    arrays = x_support, y_support[:, None], x_query, y_query[:, None], x_rare
    tasks = metaite.Tasks(*(array[None] for array in arrays))
    settings = metaite.MetaITE.paper(
        encoder=(5,), head=(5,), inner_lr=0.05, sum_losses=False, decay=0.0
    )
    settings.set_params(inner_steps=steps, second_order=second_order)

    found = grad(metaite.meta_loss)(as_layers(params), tasks, settings, False)
    expected = grad(load("metaite", edits).meta_loss)(*task, steps)
    assert np.allclose(nets.flatten(found)[0], nets.flatten(as_layers(expected))[0])


def test_one_edit_gives_anil_which_adapts_the_last_layer_alone(task):
    params, support, _, _ = task
    adapted = load("metaite", ANIL).adapt(params, support, steps=2)
    assert [name for name in params if np.any(adapted[name] != params[name])] == ["W3", "b3"]


def test_two_edits_give_meta_sgd_whose_rates_have_a_gradient(task):
    # φ = θ - α·r·g, so at r = 1 the query loss has the slope -α·g·(its gradient at φ) in r.
    params, support, query, _ = task
    edited = load("metaite", META_SGD)
    rates = {"rate " + name: np.ones_like(params[name]) for name in params}
    found = grad(lambda start: edited.loss(edited.adapt(start, support, 1), query))(params | rates)
    before = grad(maml.loss)(params, support)
    after = grad(maml.loss)(maml.adapt(params, support, 1), query)
    for name in params:
        assert np.allclose(found["rate " + name], -0.05 * before[name] * after[name])


PRIOR = {"shared": 0.3, "own": -0.7, "length": -0.2, "noise": -1.0}


@pytest.fixture
def rows():
    """x, t and y, already standardised as the package would do."""
    rng = default_rng(0)
    x = rng.uniform(-3, 3, 40)
    t = np.repeat([0, 1], [30, 10])
    y = np.sin(x) + t * x / 2 + rng.uniform(-0.5, 0.5, 40)
    return (x - x.mean()) / x.std(), t, (y - y.mean()) / y.std()


def test_the_package_has_the_examples_likelihood(rows):
    x, t, y = rows
    found = metagp.neg_log_likelihood(gp.outcome_covariance(PRIOR, x, t), y)
    assert found == pytest.approx(gp.surprise(PRIOR, x, t, y))


class GPWithTheExamplesPrior(metagp.MetaGP):
    def kernel(self, prior, Z1, arm1, Z2, arm2):
        in_arm = partial(gp.kernel, PRIOR, Z1[:, 0], x2=Z2[:, 0], t2=arm2)
        return in_arm(arm1) if arm1.ndim == 1 else np.array([in_arm(arm) for arm in arm1])

    def noise(self, prior, Z, arm):
        return np.full(len(Z), np.exp(PRIOR["noise"]))


def test_the_package_has_the_examples_posterior(rows):
    x, t, y = rows
    new = np.linspace(-1.5, 1.5, 9)
    mean, variance = gp.effect_posterior(PRIOR, x, t, y, new)
    model = GPWithTheExamplesPrior(steps=1, members=1).fit(x, t=t, y=y)
    low, high = model.effect_interval(new)
    assert np.allclose(model.effect(new), mean)
    assert np.allclose((high - low) / 2, 1.959964 * np.sqrt(variance))


def least_error(printed, name):
    return min(float(error) for error in re.findall(rf"{name}.*: (\S+)", printed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "ours", "rival"),
    [("metaite", "MetaITE", "no inner loop"), ("metagp", "MetaGP", "a line for each arm")],
)
def test_an_example_runs_alone_and_beats_its_rival(method, ours, rival, tmp_path, monkeypatch):
    path = shutil.copy(EXAMPLES / f"{method}_from_scratch.py", tmp_path)
    imported = re.findall(r"^(?:from|import) (\w+)", Path(path).read_text("utf-8"), re.MULTILINE)
    assert set(imported) <= {"numpy", "autograd", "matplotlib", *sys.stdlib_module_names}

    monkeypatch.setenv("MPLBACKEND", "agg")
    printed = subprocess.check_output([sys.executable, "-I", path], cwd=tmp_path, text=True)
    assert least_error(printed, ours) < 0.7 * least_error(printed, rival)


@pytest.mark.slow
def test_the_file_edited_to_meta_sgd_beats_no_inner_loop_on_another_seed(capsys, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", plt.close)
    load("metaite", META_SGD).main(seed=1)
    printed = capsys.readouterr().out
    assert least_error(printed, "MetaITE") < 0.7 * least_error(printed, "no inner loop")
