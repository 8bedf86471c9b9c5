"""Four networks that differ only in where the arm and the dose come in.

DoseMLP      net(x, arm, s)
DoseTARNet   head[arm](Φ(x, s))
DRNet        head[arm, range of s](block[arm](Φ(x)), s)
FlatDRNet    head[arm, range of s](block[arm, range of s](Φ(x)), s)

Here s is the dose, Φ is the encoder that all rows share, and [...] chooses one copy of a network.
"""

from dataclasses import dataclass
from typing import ClassVar

import autograd.numpy as np
from numpy.random import Generator

import nets
from estimator import hold_out
from metaite_lab.dose.interface import DoseEstimator
from nets import Array, Params, Tree, hidden, init_mlp, mlp


def _routed(layer: tuple[Array, Array], h: Array, route: Array) -> tuple[Params, Array]:
    """Rewrite a stacked layer as a plain one, in which row i goes through copy route[i] alone.

    The copies are laid end to end, and a one-hot mask puts each row's input in its own copy's
    place and zeros elsewhere. Returns that layer and its input.
    """
    W, b = layer
    used = np.unique(route)
    mask = (route[:, None] == used).astype("f")
    spread = np.reshape(mask[:, :, None] * h[:, None, :], (len(h), -1))
    return [(np.reshape(W[used], (-1, W.shape[-1])), mask @ b[used, 0])], spread


def _with_dose(h: Array, s: Array) -> Array:
    return np.concatenate([h, 2 * s[:, None] - 1], axis=1)


def _copies(layers: Params, count: int) -> Params:
    """The copies start equal, so they come to differ only where their data differ."""
    return nets.tree_map(lambda w: np.tile(w, (count, 1, 1)), layers)


@dataclass(eq=False, kw_only=True)
class DoseMLP(DoseEstimator):
    """One network reads the covariates, the arm and the dose. All arms share all weights.

    The other three inherit its training, which uses random minibatches and early stopping: the
    weights that did best on held-out rows are kept.
    """

    block: tuple[int, ...] = (48, 48)  # the widths of each block's layers
    steps: int = 1000
    lr: float = 0.003
    batch_rows: int = 128
    decay: float = 0.003
    sparsity: float = 0.05
    first_scale: float = 0.3
    average: float = 0.1
    held_out: float = 0.2
    _logistic: ClassVar[bool] = True

    def _init(self, rng: Generator, p: int, arm: Array, s: Array) -> Tree:
        """The initial weights, as {name: layers}. "first" is the block that reads x."""
        first = self._first(rng, p + len(self.arms_) + 1)
        return {"first": first, "head": init_mlp(rng, [self.block[-1], *self.block, 1])}

    def _forward(self, params: Tree, x: Array, arm: Array, s: Array) -> Array:
        """(n, 1): each row's outcome, or its logit, under its arm and dose."""
        x = np.hstack([x, np.eye(len(self.arms_), dtype="f")[arm]])
        return mlp(params["head"], hidden(params["first"], _with_dose(x, s)))

    def _first(self, rng: Generator, inputs: int) -> Params:
        return init_mlp(rng, [inputs, *self.block], first_scale=self.first_scale)

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        Z, s, y = (values.astype("f") for values in (Z, s, y[:, None]))
        train, held = hold_out(rng, arm, self.held_out)
        held = rng.permutation(held)[:2000]
        objective = nets.Objective(self.steps)

        def factual(params: Tree, rows: Array) -> Array:
            out = self._forward(params, Z[rows], arm[rows], s[rows])
            return nets.mean(nets.row_loss(out, y[rows], self.binary_))

        def loss(params: Tree, rows: Array) -> Array:
            later = [layer for name in params if name != "first" for layer in params[name]]
            layers = [*params["first"], *later]  # sparsity acts on the first layer alone
            penalty = nets.weight_penalty(layers, self.decay, self.sparsity)
            return objective(factual(params, rows), penalty)

        self.params_, self.history_ = nets.train(
            loss,
            self._init(rng, Z.shape[1], arm[train], s[train]),
            lambda _: rng.choice(train, self.batch_rows),
            steps=self.steps,
            lr=self.lr,
            average=self.average,
            held_out=(lambda params: factual(params, held)) if len(held) else None,
        )
        self.history_["fit"] = objective.fits

    def _predict(self, Z: Array, s: Array) -> Array:
        Z, s = Z.astype("f"), s.astype("f")
        arms = range(len(self.arms_))
        out = np.hstack([self._forward(self.params_, Z, np.full(len(Z), j), s) for j in arms])
        return nets.sigmoid(out.astype(float)) if self.binary_ else out.astype(float)


class DoseTARNet(DoseMLP):
    """A head for each arm. The dose is one more covariate, and is easily lost among many."""

    def _init(self, rng: Generator, p: int, arm: Array, s: Array) -> Tree:
        first = self._first(rng, p + 1)
        head = init_mlp(rng, [self.block[-1], *self.block, 1])
        return {"first": first, "heads": _copies(head, len(self.arms_))}

    def _forward(self, params: Tree, x: Array, arm: Array, s: Array) -> Array:
        h = hidden(params["first"], _with_dose(x, s))
        for layer in params["heads"][:-1]:
            h = hidden(*_routed(layer, h, arm))
        return mlp(*_routed(params["heads"][-1], h, arm))


@dataclass(eq=False, kw_only=True)
class DRNet(DoseMLP):
    """A block for each arm, then a head for each of its dose `ranges` (Schwab et al. 2020).

    The dose cannot get lost: it picks the head, and each of the head's layers is given it again.
    Nothing joins neighbouring heads, so a curve may jump where two ranges meet.
    """

    ranges: int = 5
    _block_per_range: ClassVar[bool] = False

    def _range(self, s: Array) -> Array:
        return np.clip(np.floor(self.ranges * s), 0, self.ranges - 1).astype(int)

    def _init(self, rng: Generator, p: int, arm: Array, s: Array) -> Tree:
        k = len(self.arms_)
        width = self.block[-1]
        # A range in which an arm has no rows borrows the nearest head of that arm that has some.
        seen = [np.unique(self._range(s[arm == j])) for j in range(k)]
        nearest = [own[np.abs(own - np.arange(self.ranges)[:, None]).argmin(1)] for own in seen]
        self._head_of = np.array(nearest) + self.ranges * np.arange(k)[:, None]
        first = self._first(rng, p)
        block = init_mlp(rng, [width, *self.block])
        sizes = zip([width, *self.block], [*self.block, 1], strict=True)
        head = [init_mlp(rng, [inputs + 1, outputs])[0] for inputs, outputs in sizes]
        blocks = _copies(block, k * self.ranges if self._block_per_range else k)
        return {"first": first, "blocks": blocks, "heads": _copies(head, k * self.ranges)}

    def _forward(self, params: Tree, x: Array, arm: Array, s: Array) -> Array:
        head = self._head_of[arm, self._range(s)]
        h = hidden(params["first"], x)  # shared by all, and blind to the dose
        for layer in params["blocks"]:
            h = hidden(*_routed(layer, h, head if self._block_per_range else arm))
        for layer in params["heads"][:-1]:
            h = hidden(*_routed(layer, _with_dose(h, s), head))
        return mlp(*_routed(params["heads"][-1], _with_dose(h, s), head))


class FlatDRNet(DRNet):
    """DRNet without its hierarchy: as deep, but an arm's dose ranges share nothing beyond Φ."""

    _block_per_range = True
