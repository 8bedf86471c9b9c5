"""BNN, CFR and SITE: TARNet plus a penalty that makes the arms' representations alike.

In each class phi is (k, rows, d), one slice for each arm. With more than two arms, a penalty on
two arms is averaged over the pairs (0, j).
"""

from collections.abc import Callable
from dataclasses import dataclass

import autograd.numpy as np
from autograd.tracer import getval
from numpy.random import Generator

from baselines import TARNet, unit_length
from doubly_robust import fit_propensity
from metaite import mmd2
from nets import Array, Tree, hidden, init_mlp, mean, mlp, squared_distances


@dataclass(eq=False, kw_only=True)
class BNN(TARNet):
    """The balancing network: one head reads [Φ, arm], and the arms' mean Φ are drawn together.

    Johansson, Shalit and Sontag 2016.
    """

    balance: float = 1.0

    def _init(self, rng: Generator, p: int, k: int) -> Tree:
        head = init_mlp(rng, [self.encoder[-1] + k, *self.head, 1])
        return super()._init(rng, p, k) | {"heads": head}

    def _heads(self, params: Tree, phi: Array) -> Array:
        k = len(self.arms_)
        n, d = phi.shape[-2:]
        arm = np.tile(np.eye(k, dtype=phi.dtype)[:, None], (1, n, 1))
        phi = phi if phi.ndim == 3 else np.tile(phi, (k, 1, 1))
        # Φ has length 1 and so has the indicator: the arm is as loud as all the covariates.
        return mlp(params["heads"], np.concatenate([phi, arm], axis=-1) * (d / 2) ** 0.5)

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        centres = np.sum(phi, axis=1) / phi.shape[1]
        gaps = np.sqrt(np.sum((centres[1:] - centres[:1]) ** 2, axis=1) + 1e-10)
        return self.balance * mean(gaps) / 2


@dataclass(eq=False, kw_only=True)
class CFRMMD(TARNet):
    """TARNet plus Gaussian MMD², which sees a difference in shape as well as in mean.

    Shalit, Johansson and Sontag 2017. Their code has the unbiased estimate; this is the biased one,
    which is never negative, with a width of 1 to suit a Φ of length 1.
    """

    balance: float = 1.0

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        return self.balance * mmd2(phi[:1], phi[1:])


def wasserstein(a: Array, b: Array) -> Array:
    """The cost of carrying the rows of a onto those of b, by ten Sinkhorn iterations."""
    distances = np.sqrt(squared_distances(a, b) + 1e-10)
    fixed = getval(distances)  # the plan is a constant; the gradient flows through distances alone
    m, n = fixed.shape[-2:]
    scale = fixed.mean((-2, -1), keepdims=True)
    G = np.exp(-10 * fixed / scale) + 1e-6
    u = np.ones_like(G[..., :1]) / m
    for _ in range(10):
        v = 1 / (n * (u * G).sum(-2, keepdims=True))
        u = 1 / (m * (G * v).sum(-1, keepdims=True))
    return mean(u * G * v * distances) * (m * n)


@dataclass(eq=False, kw_only=True)
class CFRWass(TARNet):
    """TARNet plus the Wasserstein distance, which keeps growing where MMD² levels off.

    Shalit, Johansson and Sontag 2017.
    """

    balance: float = 1.0

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        return self.balance * wasserstein(phi[:1], phi[1:])


def _propensity(control: Array, treated: Array) -> Callable[[Array], Array]:
    """A function from rows to their chance of being treated, had the arms been of one size.

    SITE looks for rows near 0.5, and a rare arm would otherwise pull all of them to 0.
    """
    sizes = np.array([len(control), len(treated)])
    chances = fit_propensity(np.vstack([control, treated]), np.repeat([0, 1], sizes), penalty=1.0)

    def propensity(rows: Array) -> Array:
        odds = chances(rows) / sizes
        return odds[..., 1] / odds.sum(-1)

    return propensity


def _hard_rows(control: Array, treated: Array) -> Array:
    """Where SITE's rows A, B, C, C', F, F' lie among the propensities [control, treated]."""

    def extreme_pair(e: Array, far_from: float) -> tuple[int, int]:
        far = int(np.abs(e - far_from).argmax())
        distance = np.abs(e - e[far])
        distance[far] = np.inf
        return far, int(distance.argmin())

    A = np.abs(treated - 0.5).argmin()
    B = np.abs(control - 0.5).argmin()
    C, C2 = extreme_pair(control, treated[A])
    F, F2 = extreme_pair(treated, control[B])
    m = len(control)
    return np.array([m + A, B, C, C2, m + F, m + F2])


_PAIRS = np.array([[2, 4, 2, 0, 1], [3, 5, 4, 2, 4]])  # by column: CC', FF', CF, AC and BF


@dataclass(eq=False, kw_only=True)
class SITE(TARNet):
    """TARNet plus two losses on six hard rows of each batch (Yao and others 2018).

    `similarity` keeps rows of like propensity alike. `middle` draws the arms to a common middle.
    """

    similarity: float = 1.0
    middle: float = 1.0
    helper: tuple[int, ...] = (32,)

    def _init(self, rng: Generator, p: int, k: int) -> Tree:
        width = self.helper[-1]
        return super()._init(rng, p, k) | {
            "views": init_mlp(rng, [self.encoder[-1], *self.helper], copies=2),
            "judge": init_mlp(rng, [2 * width, width, 1]),
        }

    def _batches(self, rng: Generator, Z: Array, arm: Array, y: Array) -> Callable[[Tree], Tree]:
        draw = super()._batches(rng, Z, arm, y)
        m = self.batch_rows
        models = [_propensity(Z[arm == 0], Z[arm == j]) for j in range(1, len(self.arms_))]

        def next_batch(params: Tree) -> Tree:
            batch = draw(params)
            hard = []
            target = []
            for j, propensity in enumerate(models, 1):
                e = propensity(batch["x"][[0, j]])
                six = _hard_rows(*e)
                left, right = e.ravel()[six[_PAIRS]]
                target.append(0.5 + 0.375 * abs(left + right - 1) - 0.5 * abs(left - right))
                hard.append(np.where(six < m, six, six + (j - 1) * m))
            return batch | {"hard": np.array(hard), "target": np.ravel(target).astype("f")}

        return next_batch

    def _penalty(self, params: Tree, phi: Array, batch: Tree) -> Array:
        phi = np.reshape(phi, (-1, phi.shape[-1]))
        hard = batch["hard"]
        left, right = (phi[hard[:, side].ravel()] for side in _PAIRS)
        both = np.stack([np.abs(left - right), (left + right) / 2])
        views = unit_length(hidden(params["views"], both))
        learnt = mlp(params["judge"], np.concatenate([views[0], views[1]], axis=1))[:, 0]
        gap = np.array([0.5, -0.5, -0.5, 0, 0.5, 0], "f") @ phi[hard]  # (A + F)/2 - (B + C)/2
        unlike = np.sum((learnt - batch["target"]) ** 2)
        return (self.similarity * unlike + self.middle * np.sum(gap**2)) / len(hard)
