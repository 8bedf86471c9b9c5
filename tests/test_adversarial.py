"""The one idea of each adversarial network, in a test that fails when that idea is taken out."""

import numpy as np
import pytest
from autograd import grad
from pytest import approx
from shifted_arms import fitted, shift

from metaite_lab import adversarial
from metaite_lab.adversarial import ABCEI, CBRE, GANITE
from nets import flatten, init_mlp, tree_map


def gap(phi):
    return np.linalg.norm(phi[0].mean(0) - phi[-1].mean(0)) / np.sqrt(np.vstack(phi).var(0).sum())


def test_a_critic_pays_for_a_slope_other_than_one():
    critic = [(np.array([[[3.0], [4.0]]]), np.zeros((1, 1, 1)))]  # linear, with a slope of 5
    phi = np.array([[[1.0, 1.0]], [[0.0, 0.0]]])  # it scores the two arms 7 and 0
    assert adversarial._critic_loss(critic, (phi, phi[:1])) == approx(10 * (5 - 1) ** 2 - 7)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [ABCEI, CBRE])
def test_the_critic_draws_the_arms_together(cls):
    without, with_it = (gap(fitted(cls, balance=b)[2]) for b in (0.0, 10.0))
    assert with_it < 0.75 * without


def test_abceis_information_loss_is_the_cross_entropy_of_its_scorer():
    # The score is x itself. So a row's own x passes with chance 3/4, and another's fails with 7/8.
    params = {"scorer": [(np.array([[1.0], [0]]), np.zeros(1))]}
    phi = np.ones((2, 1, 1))
    batch = {"x": np.log(3) * phi, "others": -np.log(7) * phi, "critics": [(phi[:1], 0)]}
    assert ABCEI()._penalty(params, phi, batch) == approx(-np.log(3 / 4) - np.log(7 / 8))


@pytest.mark.slow
def test_abcei_can_tell_which_row_a_representation_came_from():
    model, x, phi = fitted(ABCEI)
    own, other = (model._match(model.params_, rows, phi) for rows in (x, x[:, ::-1]))
    assert np.mean(own > other) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("weights", [{"cycle": 0.0}, {"rebuild": 0.0}])
def test_cbre_rebuilds_a_row_directly_and_after_a_round_trip(weights):
    model, x, phi = fitted(CBRE, balance=0.0, **weights)
    batch = {"x": x, "critics": init_mlp(np.random.default_rng(0), [16, 1], copies=1)}
    assert model._penalty(model.params_, phi, batch) < 1  # untrained, each arm misses by 1 or more


def test_ganites_generator_gains_what_the_discriminator_loses():
    # The generator says 2 for arm 0 and log 3 for arm 1, and the row really got 0 under arm 0.
    generator = {"shared": [], "heads": [(np.zeros((2, 4, 1)), np.array([[[2]], [[np.log(3)]]]))]}
    row = np.zeros((1, 1)), np.array([[1.0, 0]]), np.zeros((1, 1))  # x, the real arm, y
    # The discriminator's logits are the table itself, (0, log 3): it gives the real arm 1/4.
    discriminator = [(np.eye(3)[:, 1:], np.zeros(2))]
    model = GANITE(fooling=0.5)
    model.binary_ = False
    loss = model._generator_loss(generator, (row, discriminator))
    assert loss == approx((2 - 0) ** 2 - 0.5 * np.log(4))


def test_only_the_discriminator_teaches_ganite_an_unseen_outcome():
    model, x, _ = fitted(GANITE, steps=1)
    rng = np.random.default_rng(0)
    generator = {"shared": init_mlp(rng, [8, 6]), "heads": init_mlp(rng, [6, 6, 1], copies=2)}
    turn = (x[0], np.tile([1.0, 0.0], (300, 1)), x[0, :, :1]), init_mlp(rng, [7, 6, 2])

    def unseen_head_learns(fooling):
        g = grad(model.set_params(fooling=fooling)._generator_loss)(generator, turn)
        return flatten(tree_map(lambda w: w[1], g["heads"]))[0].any()

    assert unseen_head_learns(1.0) and not unseen_head_learns(0.0)


@pytest.mark.slow
def test_ganite_predicts_what_its_generator_filled_in():
    class Generous(GANITE):
        def _fit_generator(self, *args):
            generator = super()._fit_generator(*args)
            generator["heads"][-1][1][1] += 4  # arm 1's invented outcomes rise by 4 deviations
            return generator

    (X, _, y), plain, generous = shift(0), fitted(GANITE)[0], fitted(Generous)[0]
    # Half of arm 1's column is invented, so its mean rises by 2 deviations.
    assert generous.ate(X) - plain.ate(X) == approx(2 * y.std(), rel=0.25)
