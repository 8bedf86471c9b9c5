"""ABCEI, CBRE and GANITE: networks that train against an opponent.

Each opponent has its own weights and its own Adam, and takes its turn while the next batch is
drawn. To the main loss its weights are constants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import autograd.numpy as np
from autograd import elementwise_grad
from numpy.random import Generator

import nets
from baselines import TARNet
from nets import Adam, Array, Params, Tree, hidden, init_mlp, mean, mlp, row_loss


def _score_gap(critics: Params, phi: Array) -> Array:
    """Δ = mean D(Φ₀) - mean D(Φⱼ), averaged over the critics, one for each j ≥ 1."""
    return mean(mlp(critics, phi[0]) - mlp(critics, phi[1:]))


def _critic_loss(critics: Params, batch: tuple[Array, Array]) -> Array:
    """Widen Δ, with a slope near 1 between the arms. Δ then measures a Wasserstein distance."""
    phi, between = batch
    gradients = elementwise_grad(mlp, 1)(critics, between)  # at each row, with respect to that row
    slopes = np.sqrt(np.sum(gradients**2, axis=-1) + 1e-10)
    return 10 * mean((slopes - 1) ** 2) - _score_gap(critics, phi)


@dataclass(eq=False, kw_only=True)
class _Criticised(TARNet):
    """TARNet whose encoder works to hide the arm from a critic."""

    balance: float = 1.0
    critic: tuple[int, ...] = (32,)
    helper: tuple[int, ...] = (64,)
    _critic_steps: ClassVar[int] = 1

    def _batches(self, rng: Generator, Z: Array, arm: Array, y: Array) -> Callable[[Tree], Tree]:
        draw = super()._batches(rng, Z, arm, y)
        sizes = [self.encoder[-1], *self.critic, 1]
        critics = Adam(init_mlp(rng, sizes, copies=len(self.arms_) - 1), betas=(0.5, 0.9))

        def next_batch(params: Tree) -> Tree:
            batch = draw(params)
            phi = self._represent(params, batch["x"])
            for _ in range(self._critic_steps):
                between = phi[0] + rng.random(phi[1:, :, :1].shape, "f") * (phi[1:] - phi[0])
                critics.step(_critic_loss, (phi, between), self.lr)
            others = Z[rng.permutation(batch["rows"].ravel())].reshape(batch["x"].shape)
            return batch | {"critics": critics.params, "others": others}

        return next_batch

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        return self.balance * _score_gap(batch["critics"], phi)


@dataclass(eq=False, kw_only=True)
class ABCEI(_Criticised):
    """A critic balances Φ; a mutual-information term stops Φ from forgetting x to please it.

    Du and others 2021. The scorer must tell a row's own x from another row's, given its Φ.
    """

    information: float = 1.0
    _critic_steps: ClassVar[int] = 3

    def _init(self, rng: Generator, p: int, k: int) -> Tree:
        scorer = init_mlp(rng, [p + self.encoder[-1], *self.helper, 1])
        return super()._init(rng, p, k) | {"scorer": scorer}

    def _match(self, params: Tree, x: Array, phi: Array) -> Array:
        return mlp(params["scorer"], np.concatenate([x, phi * phi.shape[-1] ** 0.5], axis=-1))

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        own = self._match(params, batch["x"], phi)
        other = self._match(params, batch["others"], phi)
        confusion = mean(np.logaddexp(0, -own) + np.logaddexp(0, other))
        return super()._penalty(params, phi, batch) + self.information * confusion


@dataclass(eq=False, kw_only=True)
class CBRE(_Criticised):
    """A critic balances Φ; each arm's decoder must rebuild x, also after a trip through another's.

    Zhou and others 2021.
    """

    rebuild: float = 1.0
    cycle: float = 1.0

    def _init(self, rng: Generator, p: int, k: int) -> Tree:
        decoders = init_mlp(rng, [self.encoder[-1], *self.helper, p], copies=k)
        return super()._init(rng, p, k) | {"decoders": decoders}

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        others = list(range(1, len(phi)))
        own, partner = [0] * len(others) + others, others + [0] * len(others)  # each pair, twice

        def decode(arms: list[int], code: Array) -> Array:
            decoders = nets.tree_map(lambda w: w[arms], params["decoders"])
            return mlp(decoders, code * code.shape[-1] ** 0.5)

        def miss(code: Array) -> Array:
            """The rms error of the rebuilt x, summed over a pair's two arms."""
            squares = (batch["x"][own] - decode(own, code)) ** 2
            return 2 * mean(np.sqrt(np.sum(squares, axis=(1, 2)) / squares[0].size + 1e-10))

        returned = self._represent(params, decode(partner, phi[own]))
        lost = self.rebuild * miss(phi[own]) + self.cycle * miss(returned)
        return super()._penalty(params, phi, batch) + lost


@dataclass(eq=False, kw_only=True)
class GANITE(TARNet):
    """A generator invents each row's missing outcomes, and a TARNet learns the completed table.

    Yoon, Jordon and van der Schaar 2018. A discriminator guesses which outcome is the real one,
    and the generator tries to fool it. Like the authors' code, and unlike their paper, this has
    no noise input and no second discriminator.
    """

    fooling: float = 1.0
    game_lr: float = 0.001  # for generator and discriminator; at TARNet's rate they run away
    helper: tuple[int, ...] = (30, 30)

    def _complete(self, generator: Tree, batch: Tree) -> tuple[Array, Array]:
        """The generator's raw (n, k) outputs, and the table with each real outcome in its place."""
        x, real, y = batch
        shared = hidden(generator["shared"], np.concatenate([x, real, y], axis=1))
        out = mlp(generator["heads"], shared)[:, :, 0].T
        return out, real * y + (1 - real) * (nets.sigmoid(out) if self.binary_ else out)

    @staticmethod
    def _guess_loss(discriminator: Params, seen: Tree) -> Array:
        x, real, table = seen
        logits = mlp(discriminator, np.concatenate([x, table], axis=1))
        logits = logits - np.max(logits, axis=1, keepdims=True)
        return mean(np.log(np.sum(np.exp(logits), axis=1)) - np.sum(real * logits, axis=1))

    def _generator_loss(self, generator: Tree, turn: Tree) -> Array:
        (x, real, y), discriminator = turn
        out, table = self._complete(generator, (x, real, y))
        factual = np.sum(real * row_loss(out, y, self.binary_)) / len(y)
        return factual - self.fooling * self._guess_loss(discriminator, (x, real, table))

    def _fit_generator(self, rng: Generator, draw: Callable[[Tree], Tree], p: int) -> Tree:
        k = len(self.arms_)
        real = np.repeat(np.eye(k, dtype="f"), self.batch_rows, axis=0)
        discriminator = Adam(init_mlp(rng, [p + k, *self.helper, k]))

        def next_turn(generator: Tree) -> Tree:
            for _ in range(2):
                drawn = draw(generator)
                batch = drawn["x"].reshape(-1, p), real, drawn["y"].reshape(-1, 1)
                table = self._complete(generator, batch)[1]
                discriminator.step(self._guess_loss, (batch[0], real, table), self.game_lr)
            return batch, discriminator.params

        start = {
            "shared": init_mlp(rng, [p + k + 1, *self.helper]),
            "heads": init_mlp(rng, [self.helper[-1], self.helper[-1], 1], copies=k),
        }
        how: dict[str, Any] = {"steps": self.steps, "lr": self.game_lr, "average": self.average}
        return nets.train(self._generator_loss, start, next_turn, blame="game_lr", **how)[0]

    def _batches(self, rng: Generator, Z: Array, arm: Array, y: Array) -> Callable[[Tree], Tree]:
        draw = super()._batches(rng, Z, arm, y)
        generator = self._fit_generator(rng, draw, Z.shape[1])
        real = np.eye(len(self.arms_), dtype="f")[arm]
        table = self._complete(generator, (Z, real, y[:, None]))[1]

        def next_batch(params: Tree) -> Tree:
            # Every head sees the same rows, each with its own column of the completed table.
            rows = draw(params)["rows"].ravel()
            return {"x": Z[rows], "y": table[rows].T[:, :, None]}

        return next_batch
