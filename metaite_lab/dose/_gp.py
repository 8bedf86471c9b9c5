"""DoseGP: MetaGP with the dose in its kernel.

Each of MetaGP's two parts, the shared and the arm's own, becomes

    g²·k(x, x') + near(s, s')·(h² + k(x, x'))

that is, what the covariates do at any dose, a curve for everybody, and a curve that changes with
the covariates. The dose has a factor to itself, so no number of covariates can drown it.
"""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as np
from numpy.random import Generator

import metagp
from metaite_lab.dose._base import DoseEstimator
from nets import Array, Tree, progress


def _near(s1: Array, s2: Array, log_q: Array) -> Array:
    """The Matérn 5/2 kernel. It allows sharper peaks than a Gaussian bump does."""
    r = np.abs(s1[:, None] - s2) * (5**0.5 * np.exp(log_q))
    return (1 + r + r * r / 3) * np.exp(-r)


def _factors(prior: Tree, s1: Array, i: Array, s2: Array, j: Array) -> list[Array]:
    """What the arms and doses multiply k_shared(x, x'), k_own(x, x') and 1 by."""
    shared, own, (rho, d2, c2) = prior["shared"], prior["own"], metagp._sizes(prior)
    linked, same = rho[i][:, None] * rho[j], i[:, None] == j
    common = linked * _near(s1, s2, shared["log_q"])
    private = same * d2[j] * _near(s1, s2, own["log_q"][j])  # each arm bends at its own rate
    return [
        common + linked * np.exp(2 * shared["log_g"]),
        private + same * (d2[j] * np.exp(2 * own["log_g"])),
        common * np.exp(2 * shared["log_h"]) + private * np.exp(2 * own["log_h"]) + same * c2,
    ]


def _kernel(prior: Tree, Z1: Array, i: Array, Z2: Array, j: Array) -> Array:
    """The last column of Z is the dose."""
    x1 = Z1[:, :-1]
    shared, own = metagp._parts(prior, x1, x1 if Z2 is Z1 else Z2[:, :-1])
    a, b, c = _factors(prior, Z1[:, -1], i, Z2[:, -1], j)
    return a * shared + b * own + c


def _beliefs(p: int, k: int) -> Tree:
    """p counts the dose's column."""
    beliefs = metagp._beliefs(p - 1, k) | {"log_d": (np.full(k, -0.5), 0.5)}
    for part, log_q in (("shared", 1.5), ("own", np.full(k, 1.5))):
        beliefs[part] |= {"log_g": (-1.0, 1.4), "log_h": (0.0, 1.4), "log_q": (log_q, 0.7)}
    return beliefs


class _WithDose(metagp.MetaGP):
    _kernel, _beliefs = staticmethod(_kernel), staticmethod(_beliefs)


def _on_grid(post: Any, Z: Array, grid: Array, variance: bool = False) -> Any:
    """One member's (n, k, g) means, or its means and variances.

    The kernel is a sum of products, so k(x, x') is computed once for all arms and doses.
    """
    prior, k = post.prior, len(post.prior["rho"])
    s, arm = np.tile(grid, k), np.repeat(np.arange(k), len(grid))
    shared, own = metagp._parts(prior, Z, post.Z[:, :-1])
    a, b, c = _factors(prior, s, arm, post.Z[:, -1], post.arm)
    means = (shared * post.weights) @ a.T + (own * post.weights) @ b.T + c @ post.weights
    if not variance:
        return means.reshape(len(Z), k, -1)
    by_row = np.column_stack([*map(np.diag, metagp._parts(prior, Z, Z)), np.ones(len(Z))])
    each_arm = np.zeros(k), np.arange(k)  # a dose is as near to itself as any other is
    before = by_row @ np.array([np.diag(f) for f in _factors(prior, *each_arm, *each_arm)])
    learnt = [
        np.sum(((a * shared[i] + b * own[i] + c) @ post.root) ** 2, axis=1)
        for i in progress(len(Z), "bands")
    ]
    variances = np.maximum(before[:, arm] - np.array(learnt), 0)
    return means.reshape(len(Z), k, -1), variances.reshape(len(Z), k, -1)


@dataclass(eq=False, kw_only=True)
class DoseGP(DoseEstimator):
    """The settings are MetaGP's. Curves need more inducing rows than outcomes do."""

    members: int = 4
    steps: int = 60
    lr: float = 0.1
    episode_rows: int = 256
    exact_rows: int = 2000
    inducing_rows: int = 1000

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        gp = _WithDose(**self.get_params())
        gp._fit(np.column_stack([Z, s]), arm, y, rng)
        self._posteriors, self.history_ = gp._posteriors, gp.history_

    def _predict(self, Z: Array, s: Array) -> Array:
        means = np.zeros((len(Z), len(self.arms_)))
        for post in self._posteriors:
            shared, own = metagp._parts(post.prior, Z, post.Z[:, :-1])
            for j in range(len(self.arms_)):
                a, b, c = _factors(post.prior, s, np.array([j]), post.Z[:, -1], post.arm)
                means[:, j] += (a * shared + b * own + c) @ post.weights
        return means / len(self._posteriors)

    def _curves(self, Z: Array, grid: Array) -> Array:
        return sum(_on_grid(post, Z, grid) for post in self._posteriors) / len(self._posteriors)

    def curve_interval(
        self, X: Any, *, doses: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n, k, g): a band around `curves`, which holds at each dose singly."""
        table, grid = self._table(X), self._grid(doses)
        self._warn_if_unseen(grid)

        def bounds(Z: Array, s: Array) -> Array:
            found = [_on_grid(post, Z, s, True) for post in self._posteriors]
            centre = sum(means for means, _ in found) / len(found)
            half = metagp._mixture_width(found, alpha)
            return np.stack([centre - half, centre + half], axis=1)

        both = self._in_chunks(lambda Z: self._at_grid(bounds, Z, grid), table)
        return both[:, 0], both[:, 1]
