"""What a new method has to beat: two means, two linear models, nearest neighbours and TARNet.

The other networks of the literature extend TARNet and live in metaite_lab/.
Copy this file with nets.py and estimator.py.
"""

from collections.abc import Callable
from dataclasses import dataclass

import autograd.numpy as np
from numpy.random import Generator

import nets
from estimator import Estimator, hold_out, rows_by_arm
from nets import Array, Tree, hidden, init_mlp, mean, mlp, row_loss


class ArmMeans(Estimator):
    """A naive baseline: each arm's mean, whatever the covariates. Confounding biases it."""

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._means = np.bincount(arm, y) / np.bincount(arm)

    def _predict(self, Z: Array) -> Array:
        return np.tile(self._means, (len(Z), 1))


class ZeroEffect(ArmMeans):
    """One mean for all arms. A method that does worse than this is inventing effects."""

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._means = np.full(len(self.arms_), y.mean())


class OLS1(Estimator):
    """Ordinary least squares with one model, y = w·x + b[arm]. Every row gets the same effect."""

    _linear = True

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        # The arm is one-hot encoded, since a single numbered column would put the arms in order.
        design = np.hstack([Z, np.eye(len(self.arms_))[arm]])
        self._w, self._b = np.split(np.linalg.lstsq(design, y, rcond=1e-10)[0], [Z.shape[1]])

    def _predict(self, Z: Array) -> Array:
        return (Z @ self._w)[:, None] + self._b


@dataclass(eq=False, kw_only=True)
class OLS2(Estimator):
    """A linear model for each arm, y = w[arm]·x + b[arm], with the penalty ridge·‖w‖².

    Fitting a separate model to each arm is called a T-learner.
    """

    ridge: float = 0.0
    _linear = True

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        p = Z.shape[1]
        lines = []
        for rows in rows_by_arm(arm):
            centre = Z[rows].mean(0)
            level = y[rows].mean()
            # Ridge is least squares with p more rows, each of which asks one weight to be 0.
            design = np.vstack([Z[rows] - centre, self.ridge**0.5 * np.eye(p)])
            target = np.append(y[rows] - level, np.zeros(p))
            w = np.linalg.lstsq(design, target, rcond=1e-10)[0]
            lines.append(np.append(w, level - centre @ w))
        self._W, self._b = np.split(np.transpose(lines), [p])

    def _predict(self, Z: Array) -> Array:
        return Z @ self._W + self._b


@dataclass(eq=False, kw_only=True)
class KNN(Estimator):
    """k-nearest neighbours: to predict an arm, average the closest rows that received it."""

    neighbours: int = 5
    _chunk = 64  # new rows at a time, since each needs its distance to every known row

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._known = [(Z[rows], y[rows]) for rows in rows_by_arm(arm)]

    def _predict(self, Z: Array) -> Array:
        columns = []
        for known, y in self._known:
            last = min(self.neighbours, len(y)) - 1
            distances = nets.squared_distances(Z, known)
            # Rows that are tied for the last place all count.
            near = distances <= np.partition(distances, last, axis=1)[:, [last]] + 1e-9
            columns.append(near @ y / near.sum(1))
        return np.transpose(columns)


def unit_length(phi: Array) -> Array:
    """Each row divided by its length. The 1e-10 keeps the gradient finite at 0."""
    return phi / np.sqrt(np.sum(phi * phi, axis=-1, keepdims=True) + 1e-10)


@dataclass(eq=False, kw_only=True)
class TARNet(Estimator):
    """The treatment-agnostic representation network of Shalit, Johansson and Sontag (2017).

    One encoder Φ learns a representation from the rows of all arms, and each arm has its own head,
    which predicts the outcome from that representation.

    Each batch has `batch_rows` rows of every arm, as (k, rows, p), since a plain random batch
    often misses a rare arm. The share `held_out` of each arm is kept for early stopping. To make
    the comparison fair, it is regularised as MetaITE() is: with the relative loss, the weight
    penalties, a small initialisation and Polyak averaging.
    """

    encoder: tuple[int, ...] = (64, 64)
    head: tuple[int, ...] = (32, 32)
    steps: int = 600
    lr: float = 0.003
    batch_rows: int = 32
    decay: float = 0.03
    sparsity: float = 0.15
    first_scale: float = 0.3
    average: float = 0.1
    held_out: float = 0.2
    _logistic = True

    def _init(self, rng: Generator, p: int, k: int) -> Tree:
        # The heads start equal, so the arms come to differ only where their data differ.
        head = init_mlp(rng, [self.encoder[-1], *self.head, 1])
        return {
            "encoder": init_mlp(rng, [p, *self.encoder], first_scale=self.first_scale),
            "heads": nets.tree_map(lambda w: np.tile(w, (k, 1, 1)), head),
        }

    def _represent(self, params: Tree, x: Array) -> Array:
        # Φ is normalised, or it could evade a penalty on the distance between arms by shrinking.
        return unit_length(hidden(params["encoder"], x))

    def _heads(self, params: Tree, phi: Array) -> Array:
        """(k, n, 1). Head j reads phi[j] if phi is (k, n, d), and all of it if phi is (n, d)."""
        return mlp(params["heads"], phi * phi.shape[-1] ** 0.5)  # entries of about unit size

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        """TARNet has no extra penalty. Each method that extends it puts its own here."""
        return 0.0

    def _loss(self, params: Tree, batch: Tree) -> Array:
        phi = self._represent(params, batch["x"])
        factual = mean(row_loss(self._heads(params, phi), batch["y"], self.binary_))
        decay = nets.weight_penalty(params["encoder"] + params["heads"], self.decay, self.sparsity)
        return self._objective(factual, decay) + self._penalty(params, phi, batch)

    def _batches(self, rng: Generator, Z: Array, arm: Array, y: Array) -> Callable[[Tree], Tree]:
        arms = rows_by_arm(arm)

        def next_batch(params: Tree) -> Tree:
            rows = np.array([r[rng.integers(len(r), size=self.batch_rows)] for r in arms])
            return {"rows": rows, "x": Z[rows], "y": y[rows, None]}

        return next_batch

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        if self.held_out >= 1:
            raise ValueError(f"held_out must be a share below 1, but is {self.held_out}.")
        Z = Z.astype("f")
        y = y.astype("f")
        train, held = hold_out(rng, arm, self.held_out)
        held = rng.permutation(held)
        # 500 validation rows of each arm are enough to tell which step is best.
        checks = [held[arm[held] == j][:500] for j in np.unique(arm[held])]

        def held_out_loss(params: Tree) -> float:
            total = 0.0
            for rows in checks:
                out = self._heads(params, self._represent(params, Z[rows]))[arm[rows[0]], :, 0]
                total += mean(row_loss(out, y[rows], self.binary_))
            return total / len(checks)

        self._objective = nets.Objective(self.steps)
        self.params_, self.history_ = nets.train(
            self._loss,
            self._init(rng, Z.shape[1], len(self.arms_)),
            self._batches(rng, Z[train], arm[train], y[train]),
            steps=self.steps,
            lr=self.lr,
            average=self.average,
            held_out=held_out_loss if checks else None,
        )
        self.history_["fit"] = self._objective.fits

    def _predict(self, Z: Array) -> Array:
        out = self._heads(self.params_, self._represent(self.params_, Z))[..., 0].T
        return nets.expected(out, self.binary_)
