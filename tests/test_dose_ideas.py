"""Each dose estimator's own idea, against planted curves, hand-worked cases and closed forms."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad
from pytest import approx

from baselines import OLS2
from metaite_lab import dose
from metaite_lab.dose import gp, networks
from nets import mlp


def rows(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, p)), rng.integers(2, size=n), rng.permutation(np.linspace(0, 1, n))


every_model = pytest.mark.parametrize(
    "model",
    [
        dose.DoseKNN(), dose.DoseForest(trees=30), dose.DoseMLP(steps=400),
        dose.DoseTARNet(steps=400), dose.DRNet(steps=400), dose.FlatDRNet(steps=400),
        dose.DoseMetaITE(steps=300), dose.DoseGP(members=1),
    ],
    ids=lambda model: type(model).__name__,
)  # fmt: skip


@pytest.mark.slow
@every_model
def test_every_model_finds_one_rising_and_one_falling_curve(model):
    X, t, s = rows(1000, 2)
    curves = model.fit(X, t=t, dose=s, y=np.where(t, 1 - s, s)).curves(X[:50], doses=[0.2, 0.8])
    assert curves.mean(0) == approx(np.array([[0.2, 0.8], [0.8, 0.2]]), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("model", [dose.DoseForest(trees=30), dose.DoseMetaITE(steps=300)])
def test_an_estimator_that_compares_arms_finds_the_curve_of_a_single_drug(model):
    X, _, s = rows(500, 2)
    curves = model.fit(X, t=["A"] * 500, dose=s, y=s).curves(X[:50], doses=[0.2, 0.8])
    assert curves.mean(0) == approx(np.array([[0.2, 0.8]]), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("model", [dose.DoseMLP(steps=400), dose.DoseGP(members=1)])
def test_a_placebo_does_not_borrow_the_drugs_curve(model):
    X, _, _ = rows(500, 2)
    mg = np.resize([0, 10, 20, 40, 80], 500)
    model.fit(X, t=np.where(mg, "drug", "placebo"), dose=mg, y=np.minimum(mg, 40) / 10)
    assert model.predict(X, dose=80).mean(0) == approx([4, 0], abs=0.4)


def test_the_forest_cuts_halfway_between_doses_and_recommends_one_that_was_given():
    X, t, _ = rows(300, 2)
    mg = np.resize([10, 20, 100], 300)
    model = dose.DoseForest(trees=10).fit(X, t=t, dose=mg, y=mg)
    assert model.curves(X, doses=[55, 65]).mean((0, 1)) == approx([20, 100], abs=1)
    assert set(model.recommend(X[:20]).dose) == {100}


@pytest.mark.slow
def test_the_mlp_does_not_mix_up_the_arm_and_the_dose():
    X, t, s = rows(500, 2)
    model = dose.DoseMLP(steps=400).fit(X, t=t, dose=s, y=5 * t + s)
    found = model.curves(X, doses=[0.1, 0.9]).mean(0)
    assert found == approx(np.array([[0.1, 0.9], [5.1, 5.9]]), abs=0.1)


def test_knn_keeps_the_dose_among_fifty_idle_covariates():
    X, t, s = rows(2000, 50)

    def rise(model):
        return np.diff(model.fit(X, t=t, dose=s, y=10 * s).curves(X[:99], doses=[0.1, 0.9])).mean()

    assert rise(dose.DoseKNN()) > 7 and rise(dose.DoseKNN(dose_weight=0.001)) < 3  # truly 8


def test_any_estimator_can_be_given_the_dose_as_a_column():
    class DoseLines(dose.DoseAsColumn):
        inner = OLS2

    X, t, s = rows(20, 1)
    model = DoseLines().fit(X, t=t, dose=50 * s, y=X[:, 0] + np.where(t, -100 * s, 50 * s))
    assert model.curves([[1]], doses=[10, 30])[0] == approx(np.array([[11, 31], [-19, -59]]))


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


def test_the_dose_kernel_is_matern_five_halves():
    r = 5**0.5 * 2 * 0.3
    assert gp._matern(np.array([0.1]), np.array([0.1, 0.4]), np.log(2))[0] == approx(
        [1, (1 + r + r**2 / 3) * np.exp(-r)]
    )


def test_every_hyperparameter_of_dose_gp_changes_its_covariance():
    X, t, s = rows(40, 2)
    inner = dose.DoseGP(members=1, steps=1).fit(X, t=t, dose=s, y=X[:, 0] + s)._gp
    prior, Z = inner.posteriors[0].prior, np.column_stack([X, s])

    def covariance(prior):
        return inner.kernel(prior, Z, t, Z, t) + np.diag(inner.noise(prior, Z, t))

    for name in prior.keys() - {"ramps"}:
        assert not np.allclose(covariance(prior | {name: prior[name] + 1}), covariance(prior)), name


def test_dose_gp_gives_the_textbook_posterior_of_its_kernel():
    X, t, s = rows(60, 3)
    y = X[:, 0] * s + t * np.sin(6 * s) + np.random.default_rng(1).normal(0, 0.2, 60)
    model = dose.DoseGP(members=1, steps=15).fit(X, t=t, dose=s, y=y)
    prior, Z = model._gp.posteriors[0].prior, (X - X.mean(0)) / X.std(0)
    u = (s - 0.5) / 0.9  # from the median, in units of the middle nine tenths
    seen, (low, high) = (np.column_stack([Z, u]), t), model.curve_interval(X[:4], doses=0.3)
    K = model._gp.kernel(prior, *seen, *seen) + np.diag(model._gp.noise(prior, *seen))
    for arm in (0, 1):
        new = np.column_stack([Z[:4], np.full(4, -0.2 / 0.9)]), np.full(4, arm)
        across, among = model._gp.kernel(prior, *new, *seen), model._gp.kernel(prior, *new, *new)
        mean = y.mean() + across @ np.linalg.solve(K, y - y.mean())
        half = 1.959964 * y.std() * np.diag(among - across @ np.linalg.solve(K, across.T)) ** 0.5
        assert model.predict(X[:4], dose=0.3)[:, arm] == approx(mean)
        assert low[:, arm, 0] == approx(mean - half) and high[:, arm, 0] == approx(mean + half)


@pytest.mark.slow
def test_dose_gps_bands_cover_the_truth_and_widen_where_no_dose_was_given():
    X, t, s = rows(300, 2)
    kept = abs(s - 0.5) > 0.2
    y = X[:, 0] + t + np.sin(6 * s) + np.random.default_rng(1).normal(0, 0.2, 300)
    model = dose.DoseGP().fit(X[kept], t=t[kept], dose=s[kept], y=y[kept])
    low, high = model.curve_interval(X[:40])
    truth = X[:40, :1, None] + np.arange(2)[:, None] + np.sin(6 * model.doses_)
    assert np.mean((low < truth) & (truth < high)) > 0.9
    width = (high - low).mean((0, 1))
    assert 1.5 * width[10] < width[32] < 2


@pytest.mark.slow
def test_a_few_huge_doses_do_not_flatten_the_curve_where_the_rest_lie():
    X, _, s = rows(200, 2)
    mg = np.append(4 * s[:-3], [40, 100, 300])
    y = mg + 2 * np.sin(3 * mg) + np.random.default_rng(1).normal(0, 0.3, 200)
    with pytest.warns(UserWarning, match="crowd around"):
        model = dose.DoseGP(members=1).fit(X, dose=mg, y=y)
    at = np.linspace(0.5, 3.5, 7)
    assert model.curves(X, doses=at).mean((0, 1)) == approx(at + 2 * np.sin(3 * at), abs=0.3)
