"""The one idea of each balancing network, in a test that fails when that idea is taken out."""

import numpy as np
import pytest
from pytest import approx
from shifted_arms import fitted

from metaite import mmd2
from metaite_lab import balancing
from metaite_lab.balancing import BNN, CFRMMD, SITE, CFRWass, wasserstein


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls, distance",
    [
        (BNN, lambda phi: np.linalg.norm(phi[0].mean(0) - phi[-1].mean(0))),
        (CFRMMD, lambda phi: mmd2(phi[0], phi[-1])),
        (CFRWass, lambda phi: wasserstein(phi[0], phi[-1])),
    ],
)
def test_a_balancing_penalty_halves_the_distance_that_it_measures(cls, distance):
    without, with_it = (distance(fitted(cls, k=3, balance=b)[2]) for b in (0.0, 10.0))
    assert with_it < without / 2


def test_wasserstein_keeps_growing_where_mmd_levels_off():
    cloud = np.random.default_rng(0).normal(size=(100, 2))
    moved = [cloud + [distance, 0] for distance in (10, 20)]
    assert [wasserstein(cloud, other) for other in moved] == approx([10, 20], rel=0.05)
    assert mmd2(cloud, moved[0]) == approx(mmd2(cloud, moved[1]))


def test_site_picks_the_six_hard_rows():
    e = np.array([[0.05, 0.1, 0.3, 0.45], [0.55, 0.7, 0.9, 0.95]])
    assert list(e.ravel()[balancing._hard_rows(*e)]) == [0.55, 0.45, 0.05, 0.1, 0.95, 0.9]


def test_sites_middle_loss_is_the_gap_between_two_midpoints():
    model = SITE(encoder=(1,), similarity=0.0)
    phi = np.array([1.0, 2, 4, 8, 16, 32]).reshape(2, 3, 1)  # A, B, C, C', F and F'
    batch = {"hard": np.arange(6)[None], "target": np.zeros(5)}
    found = model._penalty(model._init(np.random.default_rng(0), 1, 2), phi, batch)
    assert found == approx(((1 + 16) / 2 - (2 + 4) / 2) ** 2)


def test_sites_propensity_is_not_swayed_by_a_rare_arm():
    rng = np.random.default_rng(0)
    propensity = balancing._propensity(rng.normal(-1, 1, (20000, 1)), rng.normal(1, 1, (1000, 1)))
    e = propensity(np.array([[0.0], [1.0]]))
    assert np.log(e / (1 - e)) == approx([0, 2], abs=0.15)  # the log ratio of the densities is 2x


@pytest.mark.slow
@pytest.mark.parametrize("name", ["similarity", "middle"])
def test_each_of_sites_losses_is_halved_by_its_own_weight(name):
    def loss(weight):
        model, x, _ = fitted(SITE, **{"similarity": 0.0, "middle": 0.0, name: weight})
        arm = np.repeat([0, 1], 300)
        draw = model._batches(np.random.default_rng(2), np.vstack(x), arm, arm)
        params, batches = model.params_, [draw(None) for _ in range(30)]
        model.set_params(**{name: 1.0})
        return sum(model._penalty(params, model._represent(params, b["x"]), b) for b in batches)

    assert loss(3.0) < loss(0.0) / 2
