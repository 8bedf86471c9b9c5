"""DoseGP: MetaGP with the dose in its kernel.

Each of MetaGP's two parts, the shared and the arm's own, becomes

    g²·k(x, x') + Matérn(u, u')·(h² + k(x, x')) + l²·u·u'

that is, what the covariates do at any dose, a curve for everybody, a curve that changes with the
covariates, and a line. The dose has a factor to itself, so no number of covariates can drown it.

Doses may have a long tail. So u measures them by the spread of their bulk, where the curves must
bend, and the line carries the rise from there to the few that lie far out.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import autograd.numpy as np
from numpy.random import Generator

from metagp import Hyperprior, MetaGP, Prior, covariate_kernels, half_width
from metaite_lab.dose.interface import DoseEstimator
from nets import Array, progress


def _matern(u1: Array, u2: Array, log_rate: Array) -> Array:
    """The Matérn 5/2 kernel. It allows sharper peaks than the RBF kernel does."""
    r = np.abs(u1[:, None] - u2) * (5**0.5 * np.exp(log_rate))
    return (1 + r + r * r / 3) * np.exp(-r)


def _factors(prior: Prior, u1: Array, i: Array, u2: Array, j: Array) -> list[Array]:
    """What the arms i, j and the doses multiply k_shared(x, x'), k_own(x, x') and 1 by."""
    linked = prior["arm_rho"][i][..., None] * prior["arm_rho"][j]
    same = i[..., None] == j
    common = linked * _matern(u1, u2, prior["dose_rate"])
    private = same * _matern(u1, u2, prior["arm_dose_rate"][j])  # each arm bends at its own rate
    g2, h2, l2, offset = (np.exp(2 * prior[f"log_{name}"]) for name in ("g", "h", "l", "offset"))
    line = (linked * l2[0] + same * l2[1]) * np.outer(u1, u2)
    return [
        common + linked * g2[0],
        private + same * g2[1],
        common * h2[0] + private * h2[1] + line + same * offset,
    ]


class _WithDose(MetaGP):
    """Its rows are standardised covariates, and then the dose u."""

    def kernel(self, prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
        shared, own = covariate_kernels(prior, Z1[:, :-1], Z2[:, :-1], arm2)
        a, b, c = _factors(prior, Z1[:, -1], arm1, Z2[:, -1], arm2)
        return a * shared + b * own + c

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        k = len(shares)
        expected = super().hyperprior(p - 1, shares)
        del expected["volatility"]
        return expected | {
            "arm_rho": (np.ones(k), 0.2),
            "log_d": (-0.5, 1.0),
            "log_offset": (-1.0, 0.5),
            "arm_log_noise": (np.full(k, -1.0), 1.5),
            "dose_rate": (1.3, 0.7),
            "arm_dose_rate": (np.full(k, 1.3), 0.7),
            "log_g": (np.array([-1.0, -1.0]), 1.4),  # for the shared part and for the own
            "log_h": (np.array([0.0, -0.5]), 1.4),
            "log_l": (np.array([-1.0, -1.5]), 1.4),
        }

    def noise(self, prior: Prior, Z: Array, arm: Array) -> Array:
        return super().noise(prior | {"volatility": np.zeros(Z.shape[1])}, Z, arm)

    def learn(self, Z: Array, arm: Array, u: Array, y: Array, rng: Generator) -> None:
        self.arms_ = np.unique(arm)
        self._fit(np.column_stack([Z, u]), arm, y, rng)

    def at_doses(self, Z: Array, u: Array) -> Array:
        """(n, k): the means at each row's own dose."""
        return self._predict(np.column_stack([Z, u]))


@dataclass(eq=False, kw_only=True)
class DoseGP(DoseEstimator):
    """The settings are MetaGP's. Curves need a lower lr and more inducing rows than outcomes do."""

    members: int = MetaGP.members
    steps: int = MetaGP.steps
    lr: float = 0.06
    episode_rows: int = MetaGP.episode_rows
    exact_rows: int = MetaGP.exact_rows
    inducing_rows: int = 1000
    _chunk: ClassVar[int] = 256

    def curve_interval(
        self, X: Any, *, doses: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n, k, g): a band around `curves`, which holds at each dose singly."""
        table = self._table(X)
        grid = self._asked(doses)

        def bounds(Z: Array) -> Array:
            centre = self._curves(Z, grid)
            half = self._half_widths(Z, np.eye(len(Z)), grid, np.eye(len(grid)), alpha)
            return self._to_units(np.stack([centre - half, centre + half], axis=1))

        both = self._in_chunks(bounds, table)
        return both[:, 0], both[:, 1]

    def average_curve(
        self, X: Any, *, doses: Any = None, versus: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array, Array]:
        """(value, low, high), each (k, g): the mean outcome if all rows of X got that dose.

        With `versus`, it is the difference from their mean outcome at that dose of the same arm.
        """
        table = self._table(X)
        grid = self._asked(doses)
        contrast = np.eye(len(grid))
        least, most = self._y_bounds
        if versus is not None:
            if np.ndim(versus):
                raise ValueError(f"versus must be one dose, but is {versus!r}.")
            contrast = np.column_stack([contrast, -np.ones(len(grid))])
            grid = np.append(grid, self._asked(versus, "versus"))
            least, most = least - most, most - least
        curves = self._in_chunks(lambda Z: self._to_units(self._curves(Z, grid)), table)
        value = curves.mean(0) @ contrast.T
        # The variance needs all pairs of rows. A sample of 1,000 overstates it very little.
        Z = self._x_scale.apply(table[np.random.default_rng(0).permutation(len(table))[:1000]])
        everybody = np.full((1, len(Z)), 1 / len(Z))
        half = self._half_widths(Z, everybody, grid, contrast, alpha)[0] * self._y_spread
        return value, np.clip(value - half, least, most), np.clip(value + half, least, most)

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._bulk = np.quantile(np.unique(s), [0.05, 0.5, 0.95])
        self._gp = _WithDose(**self.get_params())
        self._gp.learn(Z, arm, self._u(s), y, rng)
        self.history_ = self._gp.history_

    def _u(self, s: Array) -> Array:
        low, middle, high = self._bulk
        return (s - middle) / (high - low)

    def _predict(self, Z: Array, s: Array) -> Array:
        return self._gp.at_doses(Z, self._u(s))

    def _curves(self, Z: Array, grid: Array) -> Array:
        """The kernel is a sum of products, so k(x, x') is computed once for all arms and doses."""
        total = np.zeros((len(Z), len(self.arms_), len(grid)))
        for prior, known, weights, _ in self._gp.posteriors:
            shared, own = covariate_kernels(prior, Z, known.Z[:, :-1], known.arm)
            for j, u in enumerate(self._u(self._by_arm(grid))):
                a, b, c = _factors(prior, u, np.array([j]), known.Z[:, -1], known.arm)
                total[:, j] += shared @ (a * weights).T + own @ (b * weights).T + c @ weights
        return total / len(self._gp.posteriors)

    def _half_widths(
        self, Z: Array, groups: Array, grid: Array, contrast: Array, alpha: float
    ) -> Array:
        """(m, k, c): half an interval's width, for m averages of rows and c contrasts of doses.

        An average or a difference of a Gaussian process is one too, and its kernel is the same
        average or difference of the kernel. `groups` is (m, n), and `contrast` is (c, g).
        """
        members = []
        for prior, known, weights, root in self._gp.posteriors:
            across = covariate_kernels(prior, Z, known.Z[:, :-1], known.arm)
            shared, own = (groups @ K for K in across)
            mean, variance = np.zeros((2, len(groups), len(self.arms_), len(contrast)))
            for j, u in enumerate(self._u(self._by_arm(grid))):
                arm = np.array([j])
                among = covariate_kernels(prior, Z, Z, np.full(len(Z), j))
                by_group = [np.sum(groups @ K * groups, axis=1, keepdims=True) for K in among]
                a, b, c = (
                    np.diag(contrast @ f @ contrast.T) for f in _factors(prior, u, arm, u, arm)
                )
                before = a * by_group[0] + b * by_group[1] + c
                a, b, c = (contrast @ f for f in _factors(prior, u, arm, known.Z[:, -1], known.arm))
                for i in progress(len(contrast), "bands"):
                    v = a[i] * shared + b[i] * own + c[i]
                    mean[:, j, i] = v @ weights
                    variance[:, j, i] = before[:, i] - np.sum((v @ root) ** 2, axis=1)
            members.append((mean, np.maximum(variance, 0)))
        return half_width(members, alpha)
