"""DoseGP: MetaGP with the dose in its kernel.

Each of MetaGP's two parts, the shared and the arm's own, becomes

    g²·k(x, x') + Matérn(s, s')·(h² + k(x, x'))

that is, what the covariates do at any dose, a curve for everybody, and a curve that changes with
the covariates. The dose has a factor to itself, so no number of covariates can drown it.
"""

import math
from dataclasses import dataclass
from typing import Any

import autograd.numpy as np
from numpy.random import Generator

import metagp
from estimator import as_numbers
from metagp import Hyperprior, MetaGP, Prior
from metaite_lab.dose._base import DoseEstimator
from nets import Array, progress

_BLOCK = 512  # points whose variances are worked out at a time


def _matern(s1: Array, s2: Array, log_rate: Array) -> Array:
    """The Matérn 5/2 kernel. It allows sharper peaks than the RBF kernel does."""
    r = np.abs(s1[:, None] - s2) * (5**0.5 * np.exp(log_rate))
    return (1 + r + r * r / 3) * np.exp(-r)


def _factors(prior: Prior, s1: Array, i: Array, s2: Array, j: Array) -> list[Array]:
    """What the arms and doses multiply k_shared(x, x'), k_own(x, x') and 1 by."""
    linked = prior["arm_rho"][i][:, None] * prior["arm_rho"][j]
    same = i[:, None] == j
    common = linked * _matern(s1, s2, prior["dose_rate"])
    private = same * _matern(s1, s2, prior["arm_dose_rate"][j])  # each arm bends at its own rate
    g2, h2, offset = (np.exp(2 * prior[name]) for name in ("log_g", "log_h", "log_offset"))
    return [
        common + linked * g2[0],
        private + same * g2[1],
        common * h2[0] + private * h2[1] + same * offset,
    ]


class _WithDose(MetaGP):
    """Its rows are standardised covariates, and then the dose."""

    _outlier = 10  # noise is often far larger at a curve's peak, and those rows are needed

    def kernel(self, prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
        shared, own = metagp.covariate_kernels(prior, Z1[:, :-1], Z2[:, :-1], arm2)
        a, b, c = _factors(prior, Z1[:, -1], arm1, Z2[:, -1], arm2)
        return a * shared + b * own + c

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        k = len(shares)
        expected = super().hyperprior(p - 1, shares)
        del expected["noise_slope"]
        return expected | {
            "arm_rho": (np.ones(k), 0.2),
            "log_d": (-0.5, 1.0),
            "log_offset": (-1.0, 0.5),
            "dose_rate": (1.5, 0.7),
            "arm_dose_rate": (np.full(k, 1.5), 0.7),
            "log_g": (np.array([-1.0, -1.0]), 1.4),  # for the shared part and for the own
            "log_h": (np.array([0.0, -0.5]), 1.4),
        }

    def noise(self, prior: Prior, Z: Array, arm: Array) -> Array:
        """One level for each arm: a trend in the covariates can pass their effects off as noise."""
        return super().noise(prior | {"noise_slope": np.zeros(Z.shape[1])}, Z, arm)

    def learn(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self.arms_ = np.unique(arm)
        self._fit(np.column_stack([Z, s]), arm, y, rng)

    def at_doses(self, Z: Array, s: Array) -> Array:
        """(n, k): the means at each row's own dose."""
        rows = np.column_stack([Z, s])
        means = np.zeros((len(self.arms_), len(Z)))
        for prior, known, weights, _ in self.posteriors:
            for j in self.arms_:
                means[j] += self.kernel(prior, rows, np.array([j]), known.Z, known.arm) @ weights
        return means.T / len(self.posteriors)

    def _pairs(self, grid: Array) -> tuple[Array, Array]:
        """The dose and the arm of all k·g pairs, arm by arm."""
        return np.tile(grid, len(self.arms_)), np.repeat(self.arms_, len(grid))

    def on_grid(self, Z: Array, grid: Array) -> Array:
        """(n, k, g): the means at every dose of a grid.

        The kernel is a sum of products, so k(x, x') is computed once for all arms and doses.
        """
        total = 0.0
        for prior, known, weights, _ in self.posteriors:
            shared, own = metagp.covariate_kernels(prior, Z, known.Z[:, :-1], known.arm)
            a, b, c = _factors(prior, *self._pairs(grid), known.Z[:, -1], known.arm)
            total += (shared * weights) @ a.T + (own * weights) @ b.T + c @ weights
        return np.reshape(total, (len(Z), len(self.arms_), len(grid))) / len(self.posteriors)

    def half_widths(self, Z: Array, grid: Array, wanted: Array, alpha: float) -> Array:
        """(n, k, g): half the width of each band where `wanted`, and 0 elsewhere."""
        s, arm = self._pairs(grid)
        row, pair = np.nonzero(wanted.reshape(len(Z), -1))
        points = np.column_stack([Z, np.zeros(len(Z))])  # the prior variance is that of any dose
        members = []
        for prior, known, weights, root in self.posteriors:
            shared, own = metagp.covariate_kernels(prior, Z, known.Z[:, :-1], known.arm)
            a, b, c = _factors(prior, s, arm, known.Z[:, -1], known.arm)
            before = np.zeros((len(Z), len(self.arms_)))
            for j in np.unique(arm[pair]):
                in_arm = np.full(len(Z), j)
                before[:, j] = np.diag(self.kernel(prior, points, in_arm, points, in_arm))
            mean = np.zeros(len(row))
            variance = before[row, arm[pair]]
            for block in progress(math.ceil(len(row) / _BLOCK), "bands"):
                at = slice(block * _BLOCK, (block + 1) * _BLOCK)
                v = a[pair[at]] * shared[row[at]] + b[pair[at]] * own[row[at]] + c[pair[at]]
                mean[at] = v @ weights
                variance[at] -= np.sum((v @ root) ** 2, axis=1)
            members.append((mean, np.maximum(variance, 0)))
        half = np.zeros(wanted.shape)
        half[wanted] = metagp.half_width(members, alpha)
        return half

    def average_half_width(self, Z: Array, j: int, s: Array, versus: Array, alpha: float) -> Array:
        """(g,): the same for the rows' average in arm j, less that at the dose `versus`, if any.

        An average or a difference of a Gaussian process is one too, and its kernel is the same
        average or difference of the kernel. `versus` is (0,) or (1,).
        """
        contrast = np.hstack([np.eye(len(s)), -np.ones((len(s), len(versus)))])
        s = np.append(s, versus)
        arm = np.full(len(s), j)
        members = []
        for prior, known, weights, root in self.posteriors:
            shared, own = metagp.covariate_kernels(prior, Z, known.Z[:, :-1], known.arm)
            a, b, c = _factors(prior, s, arm, known.Z[:, -1], known.arm)
            v = contrast @ (a * shared.mean(0) + b * own.mean(0) + c)
            shared, own = metagp.covariate_kernels(prior, Z, Z, np.full(len(Z), j))
            a, b, c = _factors(prior, s, arm, s, arm)
            before = contrast @ (a * shared.mean() + b * own.mean() + c) @ contrast.T
            variance = np.diag(before) - np.sum((v @ root) ** 2, axis=1)
            members.append((v @ weights, np.maximum(variance, 0)))
        return metagp.half_width(members, alpha)


@dataclass(eq=False, kw_only=True)
class DoseGP(DoseEstimator):
    """The settings are MetaGP's. Curves need a lower lr and more inducing rows than outcomes do."""

    members: int = MetaGP.members
    steps: int = MetaGP.steps
    lr: float = 0.06
    episode_rows: int = MetaGP.episode_rows
    exact_rows: int = MetaGP.exact_rows
    inducing_rows: int = 1000

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._gp = _WithDose(**self.get_params())
        self._gp.learn(Z, arm, s, y, rng)
        self.history_ = self._gp.history_

    def _predict(self, Z: Array, s: Array) -> Array:
        return self._gp.at_doses(Z, s)

    def _curves(self, Z: Array, grid: Array) -> Array:
        return self._gp.on_grid(Z, grid)

    def _best(self, Z: Array, grid: Array, worth: Array) -> Array:
        """The best of many wild guesses is too high, so wild doses are passed over.

        Bands are slow, so an arm's doses are looked at only once that arm is in the lead.
        """
        unchecked = np.ones(worth.shape[:2], bool)
        while True:
            leading = worth.max(2).argmax(1)[:, None] == np.arange(len(self.arms_))
            due = leading & unchecked
            if not due.any():
                return super()._best(Z, grid, worth)
            rows = due.any(1)
            candidates = np.where(due[..., None], worth, -np.inf)[rows]
            wild = self._wild(Z[rows], grid, candidates)
            worth[rows] = np.where(wild, -np.inf, worth[rows])
            unchecked &= ~due

    def _wild(self, Z: Array, grid: Array, worth: Array) -> Array:
        """(n, k, g): the doses that could win, but whose band is far wider than the safest's.

        A row's safest dose is the one whose band has the best worse end. To advise that one always
        would be too timid: it would give up a peak for a slope that is a little better known.
        """

        def highest(values: Array) -> Array:
            return values.max(axis=(1, 2), keepdims=True)

        def bands(wanted: Array) -> tuple[Array, Array]:
            half = self._gp.half_widths(Z, grid, wanted, 0.05) * self._y_spread
            return half, np.where(wanted, worth - half, -np.inf)

        _, favourite_low = bands(worth == highest(worth))
        half, low = bands(worth >= highest(favourite_low))  # no other dose can be the safest
        safest_half = highest(half * (low == highest(low)))
        return half > 2 * safest_half

    def curve_interval(
        self, X: Any, *, doses: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n, k, g): a band around `curves`, which holds at each dose singly."""
        table = self._table(X)
        grid = self._grid(doses)
        self._warn_if_unseen(grid)

        def bounds(Z: Array, s: Array) -> Array:
            centre = self._curves(Z, s)
            half = self._gp.half_widths(Z, s, np.ones(centre.shape, bool), alpha)
            return np.stack([centre - half, centre + half], axis=1)

        both = self._in_chunks(lambda Z: self._at_grid(bounds, Z, grid), table)
        return both[:, 0], both[:, 1]

    def average_curve(
        self, X: Any, *, doses: Any = None, versus: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array, Array]:
        """(value, low, high), each (k, g): the mean outcome if all rows of X got that dose.

        With `versus`, it is the difference from their mean outcome at that dose of the same arm.
        """
        table = self._table(X)
        grid = self._grid(doses)
        if np.ndim(versus):
            raise ValueError(f"versus must be one dose, but is {versus!r}.")
        reference = np.zeros(0) if versus is None else as_numbers([versus], "versus")
        asked = np.append(grid, reference)
        self._warn_if_unseen(asked)
        value = self._in_chunks(lambda Z: self._at_grid(self._curves, Z, asked), table).mean(0)
        # The variance needs all pairs of rows. A sample of 1,000 overstates it very little.
        Z = self._x_scale.apply(table[np.random.default_rng(0).permutation(len(table))[:1000]])
        half = np.zeros((len(self.arms_), len(grid)))
        for j, fixed in enumerate(self._fixed):
            s = self._scaled(np.full(len(asked), self._seen[j, 0]) if fixed else asked)
            half[j] = self._gp.average_half_width(Z, j, s[: len(grid)], s[len(grid) :], alpha)
        half *= self._y_spread
        if versus is None:
            low, high = self._to_units(self._from_units(np.array([value - half, value + half])))
        else:
            value = value[:, :-1] - value[:, -1:]
            limit = 1 if self.binary_ else np.inf
            low, high = np.clip(np.array([value - half, value + half]), -limit, limit)
        return value, low, high
