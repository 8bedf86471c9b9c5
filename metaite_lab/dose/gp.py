"""DoseGP: MetaGP with the dose in its kernel.

MetaGP's kernel has a part that all arms share and a part that is each arm's own. Here the covariate
kernel k(x, x') of each part becomes

    k(x, x')·(g² + bend)  +  (h²·bend + shape)

The first bracket is what the covariates do: at every dose alike (g²), or differently from dose to
dose. The second is a curve for everybody. Because the dose has a factor to itself, no number of
covariates can drown it out. Two kernels in the dose make the curves:

- `bend` is a Matérn kernel, which gives a curve that is equally smooth at all doses.
- `shape` is a linear kernel in a few fixed shapes. They are a straight line, and decays from the
  lowest and from the highest dose. Real curves are often far steeper at one end than elsewhere, and
  the fastest decay is a jump, such as that between smoking nothing and smoking a little. The
  shapes are the same for everybody, since a line that varied with the covariates would run off
  wherever doses are rare.

MetaGP's offset and sparse line are added to that, and so is a random intercept for each cluster,
which is a level that the cluster's rows share. Read metagp.py first.
"""

from dataclasses import dataclass
from operator import mul
from typing import Any, ClassVar

import autograd.numpy as np
from numpy.random import Generator

from estimator import arm_position
from metagp import Hyperprior, MetaGP, Posterior, Prior, covariate_kernels, half_width, sparse_line
from metaite_lab.dose.interface import DoseEstimator
from nets import Array

# How fast each shape decays, over doses that run from 0 to 1. The first is so fast that it is 1 at
# the end itself and 0 at any other dose. Epidemiologists call that a spike at zero.
_RATES = np.array([1e9, 40, 12, 4])
# A curve that is steep at an end may be steeper still at the very end, where too few rows lie to
# show it. So the decays of rate 12 and 4 each lend half their variance to the next faster one.
_SHARING = np.eye(9) + np.diag([0, 0, 1, 1, 0, 0, 1, 1], -1) / 2


def _matern(u1: Array, u2: Array, log_rate: Array) -> Array:
    """The Matérn 5/2 kernel. It allows sharper peaks than the RBF kernel does."""
    r = np.abs(u1[:, None] - u2) * (5**0.5 * np.exp(log_rate))
    return (1 + r + r * r / 3) * np.exp(-r)


def _decays(s: Array) -> Array:
    """(n, 8): exp(-rate·distance) for each rate, from the lowest dose and from the highest."""
    s = np.clip(s, 0, 1)[:, None]
    return np.exp(-np.hstack([s * _RATES, (1 - s) * _RATES]))


def _in_bulk(u: Array) -> Array:
    """A small group's slope levels off where doses are rare, or a few rows there would set it."""
    return np.clip(u, -0.5, 0.5)


class _WithDose(MetaGP):
    """A row of Z holds the standardised covariates, then the cluster, and last the dose s.

    Clusters are numbered from 1, and a row with a 0 there is in none. Predictions are for a
    typical cluster, whose intercept is 0.
    """

    # A straight line in the dose is a poor guess at most curves, so it needs strong evidence.
    _slopes = (0.01, 0.01)

    def learn(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self.binary_ = len(np.unique(y)) == 2
        self._bulk = np.quantile(np.unique(Z[:, -1]), [0.05, 0.5, 0.95])
        self._fit(Z, arm, y, rng)

    def _u(self, s: Array) -> Array:
        """Doses in units of their middle nine tenths, so that a long tail cannot squash them."""
        low, middle, high = self._bulk
        return (s - middle) / (high - low)

    def in_covariates(self, prior: Prior, X1: Array, X2: Array, arm2: Array) -> list[Array]:
        """The kernel is a sum of five products. These are their (n, m) factors in the covariates.

        The products are the shared first bracket, the own first bracket, both second brackets,
        and the two halves of the sparse line.
        """
        H1, H2 = map(super().sparse_columns, (X1, X2))
        lines = [sparse_line({"slab": half}, H1, H2, arm2) for half in np.hsplit(prior["slab"], 2)]
        return [*covariate_kernels(prior, X1, X2, arm2), np.ones_like(lines[0]), *lines]

    def in_doses(self, prior: Prior, s1: Array, i: Array, s2: Array, j: Array) -> list[Array]:
        """And these are their factors in the doses s1 and s2, of the arms i and j."""
        u1, u2 = self._u(s1), self._u(s2)
        F1, F2 = np.column_stack([u1, _decays(s1)]), np.column_stack([u2, _decays(s2)])

        def part(link: Array, log_rate: Array, name: str) -> tuple[Array, Array]:
            """The two brackets of the formula at the top of this file."""
            g2, h2 = np.exp(2 * prior[f"{name}_gh"])
            bend = _matern(u1, u2, log_rate)
            shape = F1 * (np.exp(2 * prior[f"{name}_shapes"]) @ _SHARING) @ F2.T
            return link * (g2 + bend), link * (h2 * bend + shape)

        # Each arm follows the shared part more or less closely, and bends at a rate of its own.
        linked = prior["arm_rho"][i][..., None] * prior["arm_rho"][j]
        same = i[..., None] == j
        shared, shared_curve = part(linked, prior["dose_rate"], "shared")
        own, own_curve = part(same, prior["arm_dose_rate"][j], "own")
        curves = shared_curve + own_curve + same * np.exp(2 * prior["log_offset"])
        return [shared, own, curves, same, same * np.outer(_in_bulk(u1), _in_bulk(u2))]

    def kernel(self, prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
        covariates = self.in_covariates(prior, Z1[:, :-2], Z2[:, :-2], arm2)
        doses = self.in_doses(prior, Z1[:, -1], arm1, Z2[:, -1], arm2)
        same_cluster = (Z1[:, -2, None] == Z2[:, -2]) & (Z2[:, -2] > 0)
        return sum(map(mul, covariates, doses)) + same_cluster * np.exp(2 * prior["log_cluster"])

    def sparse_columns(self, Z: Array) -> Array:
        """MetaGP's, and each of them times the dose: a small group may have a slope of its own."""
        H = super().sparse_columns(Z[:, :-2])
        return np.hstack([H, H * _in_bulk(self._u(Z[:, -1:]))])

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        k = len(shares)
        # Most curves need no decay, and a few need a large one. So a decay's height is expected to
        # be tiny, but its hyperprior is wide. The first shape is the line.
        shapes = np.array([-1.0] + [-3.5] * 8)
        deviations = np.array([1.4] + [2.3] * 8)
        return super().hyperprior(p - 2, shares) | {
            "arm_rho": (np.ones(k), 0.2),
            "own_relevance": (0.0, 0.0),  # not learnt: each arm's curve has modifiers of its own
            "log_d": (-0.5, 1.0),
            "log_offset": (-1.0, 0.5),
            "log_cluster": (-1.0, 1.0),
            "arm_log_noise": (np.full(k, -1.0), 1.5),
            "log_noise_share": (-2.0, 0.7),
            "dose_rate": (1.3, 0.7),
            "arm_dose_rate": (np.full(k, 1.3), 0.7),
            "shared_gh": (np.array([-1.0, 0.0]), 1.4),  # the logs of g and h
            "own_gh": (np.array([-1.0, -0.5]), 1.4),
            "shared_shapes": (shapes, deviations),
            "own_shapes": (shapes - 0.5, deviations),
        }

    def noise(self, prior: Prior, Z: Array, arm: Array) -> Array:
        """The arm's noise, plus a learnt share of the decays: where sales soar, so does the noise.

        Noise that could follow any curve in the dose would explain a sharp peak as a noisy patch.
        """
        heights = np.exp(2 * (prior["shared_shapes"][1:] + prior["log_noise_share"]))
        at_ends = _decays(Z[:, -1]) ** 2 @ heights
        return super().noise(prior, Z, arm) + at_ends + prior.get("lost_intercepts", 0)

    def _adapt(self, prior: Prior, inducing: Array | None) -> Posterior:
        """A cluster that has no inducing row loses its intercept, which must then count as noise.

        An intercept that m rows share misleads no more than noise of m times its variance in each.
        """
        cluster = self._rows.Z[:, -2].astype(int)
        m = np.bincount(cluster)[cluster] * ~np.isin(cluster, cluster[inducing])
        lost = {"lost_intercepts": m * np.exp(2 * prior["log_cluster"])}
        return super()._adapt(prior | lost, inducing)


@dataclass(eq=False, kw_only=True)
class DoseGP(DoseEstimator):
    """Dose-response curves with intervals.

    The settings mean what they do in MetaGP. A whole curve is harder to learn than one outcome, so
    the learning rate is lower and there are more inducing rows.
    """

    members: int = MetaGP.members
    steps: int = MetaGP.steps
    lr: float = 0.06
    episode_rows: int = MetaGP.episode_rows
    exact_rows: int = MetaGP.exact_rows
    inducing_rows: int = 1000
    _chunk: ClassVar[int] = 256
    _takes_clusters: ClassVar[bool] = True

    def curve_interval(
        self, X: Any, *, doses: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n, k, g): a pointwise band around `curves`.

        Pointwise means that it holds at any one dose, and not at all doses at once.
        """
        table = self._table(X)
        grid = self._asked(doses)

        def bounds(Z: Array) -> Array:
            centre = self._to_units(self._curves(Z, grid))  # floored first, so some width is left
            half = self._half_widths(Z, np.eye(len(Z)), grid, self._cells(grid), alpha)
            return np.clip(np.stack([centre - half, centre + half], axis=1), *self._y_bounds)

        both = self._in_chunks(bounds, table)
        return both[:, 0], both[:, 1]

    def average_curve(
        self, X: Any, *, doses: Any = None, versus: Any = None, T0: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array, Array]:
        """(value, low, high), each (k, g): the mean outcome if all rows of X got that arm and dose.

        Given a reference dose `versus`, a reference arm `T0`, or both, it is the difference from
        the mean outcome there. Whichever of the two is left out is the same on both sides.
        """
        table = self._table(X)
        grid = self._asked(doses)
        arm = slice(None) if T0 is None else [arm_position(self.arms_, T0)]
        asked = dose = slice(len(grid))
        if versus is not None:
            if np.ndim(versus):
                raise ValueError(f"versus must be one dose, but is {versus!r}.")
            grid = np.append(grid, self._asked(versus, "versus", arm, slack=0))
            dose = slice(-1, None)
        cells = self._cells(grid)
        contrast = cells[:, asked]
        least, most = self._y_bounds
        if versus is not None or T0 is not None:
            contrast = contrast - cells[arm, dose]
            least, most = least - most, most - least
        curves = self._in_chunks(lambda Z: self._to_units(self._curves(Z, grid)), table)
        value = contrast @ curves.mean(0).ravel()
        # The variance needs all pairs of rows. A sample of 1,000 overstates it very little.
        Z = self._x_scale.apply(table[np.random.default_rng(0).permutation(len(table))[:1000]])
        half = self._half_widths(Z, np.full((1, len(Z)), 1 / len(Z)), grid, contrast, alpha)[0]
        return value, *np.clip([value - half, value + half], least, most)

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._gp = _WithDose(**self.get_params())
        self._gp.learn(np.column_stack([Z, self._cluster, s]), arm, y, rng)
        self.history_ = self._gp.history_

    def _predict(self, Z: Array, s: Array) -> Array:
        return np.einsum("iji->ij", self._curves(Z, s))  # each row's curves, at its own dose

    def _cells(self, grid: Array) -> Array:
        """(k, g, k·g): a cell is one arm at one dose. These weights pick out each cell alone."""
        return np.eye(len(self.arms_) * len(grid)).reshape(len(self.arms_), len(grid), -1)

    def _factors(self, post: Posterior, Z: Array, grid: Array) -> tuple[list, list]:
        """The kernel with the known rows: its factors for each row of Z, and for each cell.

        So k(x, x') is computed once for all arms and doses.
        """
        prior, known, *_ = post
        covariates = self._gp.in_covariates(prior, Z, known.Z[:, :-2], known.arm)
        return covariates, self._gp.in_doses(prior, *self._flat(grid), known.Z[:, -1], known.arm)

    def _flat(self, grid: Array) -> tuple[Array, Array]:
        """The dose and the arm of each cell."""
        return self._by_arm(grid).ravel(), np.repeat(range(len(self.arms_)), len(grid))

    def _curves(self, Z: Array, grid: Array) -> Array:
        total = sum(
            K @ (F * post.weights).T
            for post in self._gp.posteriors
            for K, F in zip(*self._factors(post, Z, grid), strict=True)
        )
        return np.reshape(total, (len(Z), -1, len(grid))) / len(self._gp.posteriors)

    def _half_widths(
        self, Z: Array, groups: Array, grid: Array, contrast: Array, alpha: float
    ) -> Array:
        """(m, k, g): half an interval's width, for m averages of rows and k·g contrasts of cells.

        An average or a difference of a Gaussian process is one too, and its kernel is the same
        average or difference of the kernel. `groups` is (m, n), and `contrast` is (k, g, cells).
        """
        s, arm = self._flat(grid)
        W = np.vstack(contrast)
        members = []
        for post in self._gp.posteriors:
            # The prior variance. An arm's own kernel differs from arm to arm, hence the loop.
            doses = W @ np.array(self._gp.in_doses(post.prior, s, arm, s, arm)) * W
            before = 0
            for j in range(len(self.arms_)):
                among = groups @ np.array(self._gp.in_covariates(post.prior, Z, Z, [j] * len(Z)))
                before += doses[..., arm == j].sum(-1).T @ np.sum(among * groups, -1)
            # Then what the known rows teach, one contrast at a time to bound the memory.
            covariates, doses = map(np.array, self._factors(post, Z, grid))
            across = groups @ covariates
            mean, learnt = np.zeros((2, len(W), len(groups)))
            for c, factors in enumerate(np.swapaxes(W @ doses, 0, 1)):
                v = np.einsum("tmn,tn->mn", across, factors)
                mean[c], learnt[c] = v @ post.weights, np.sum((v @ post.root) ** 2, axis=1)
            members.append((mean, np.maximum(before - learnt, 0)))
        half = half_width(members, alpha) * self._y_spread
        return half.T.reshape(len(groups), len(contrast), -1)
