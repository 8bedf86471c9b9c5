"""MetaGP: learn a prior over arms from episodes, then adapt to each arm in closed form.

MAML learns starting weights, and adapts them by a few gradient steps. Here the thing learnt is a
Gaussian process prior, and adapting is Bayes' rule, which is exact and gives intervals.

    outcome of arm j = shared(x) + dⱼ·ownⱼ(x) + offsetⱼ + noiseⱼ

Read examples/metagp_from_scratch.py first. This file has the same likelihood and posterior, then a
kernel for many covariates, then the estimator, and last the way through many rows.
docs/metagp.md says what each addition earns. Binary outcomes are regressed and clipped.
Copy this file with nets.py and estimator.py.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, TypeAlias

import autograd.numpy as np
from numpy.random import Generator

from estimator import Array, Estimator, Ramps, Scale, rows_by_arm
from nets import Adam, History, check_loss, flatten, progress

Prior: TypeAlias = dict[str, Any]  # the kernel's hyperparameters by name, and "ramps"
Hyperprior: TypeAlias = dict[str, tuple[Array, Array]]  # each one's normal mean and deviation
_Kernel: TypeAlias = Callable[[Prior, Array, Array, Array, Array], Array]

_SCORE_LENGTH = 4.0  # the length scale of a curve in the score: a gentle bend
ARM_ROWS = 10  # an episode takes no more arms than it can give this many rows each
_TEMPERATURE = 0.25  # the share of their posterior variance with which priors are drawn


class Rows(NamedTuple):
    Z: Array
    arm: Array
    y: Array

    @property
    def binary(self) -> bool:
        return len(np.unique(self.y)) == 2

    def take(self, rows: Array) -> "Rows":
        return Rows(self.Z[rows], self.arm[rows], self.y[rows])


class Posterior(NamedTuple):
    """With v = kernel(new, known rows), the mean is v·weights; the variance falls by ‖v·root‖²."""

    prior: Prior
    known: Rows
    weights: Array
    root: Array


def neg_log_likelihood(K: Array, y: Array) -> Array:
    """-log N(y; 0, K) = ½·yᵀK⁻¹y + ½·log det K + ½·n·log 2π."""
    misfit = np.dot(y, np.linalg.solve(K, y))
    _, log_det = np.linalg.slogdet(K)
    return (misfit + log_det + len(y) * np.log(2 * np.pi)) / 2


def _exact_posterior(kernel: _Kernel, prior: Prior, rows: Rows, noise: Array) -> Posterior:
    """Bayes' rule. With C = K + noise, the mean is v·C⁻¹y and the variance falls by v·C⁻¹vᵀ."""
    C = kernel(prior, rows.Z, rows.arm, rows.Z, rows.arm) + np.diag(noise)
    root = _inverse_root(C)
    return Posterior(prior, rows, root @ (root.T @ rows.y), root)


def _inverse_root(C: Array) -> Array:
    """A matrix R with R·Rᵀ = C⁻¹."""
    return np.linalg.inv(np.linalg.cholesky(C).T)


def kernel(prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
    """The covariance of the expected outcomes of (n, p) rows Z1 and (m, p) rows Z2, as (n, m).

    `arm1` may also be (k, 1). That puts all of Z1 in each of k arms, and gives (k, n, m).
    """
    shared, own = covariate_kernels(prior, Z1, Z2, arm2)
    same_arm = arm1[..., None] == arm2
    return shared + same_arm * (own + np.exp(2 * prior["log_offset"]))


def covariate_kernels(prior: Prior, Z1: Array, Z2: Array, arm2: Array) -> tuple[Array, Array]:
    """The kernels of shared(x) and of dⱼ·ownⱼ(x), for the arm j of each row of Z2. Both (n, m).

    Each is a surface in the features, plus a line in them, plus a curve in the score. The features
    are the covariates' values, and ramps between their quantiles, which make thresholds easy.
    """
    ramps = prior["ramps"]
    f1 = np.hstack([Z1, ramps.apply(Z1)[1]])
    f2 = np.hstack([Z2, ramps.apply(Z2)[1]])
    column = np.append(np.arange(Z1.shape[1]), ramps.column)  # each feature's covariate
    kind = np.repeat([0, 1], [Z1.shape[1], len(ramps.column)])  # a value or a ramp
    gaps = _score(prior, Z1)[:, None] - _score(prior, Z2)
    curve = np.exp(gaps * gaps / (-2 * _SCORE_LENGTH**2))

    def part(weights: Array, log_heights: Array) -> Array:
        """The features' `weights` have one row, or one for each row of Z2."""
        weighted = weights * f2
        line = f1 @ weighted.T
        # ‖f1 - f2‖²/2 = ‖f1‖²/2 + ‖f2‖²/2 - f1·f2, with each feature weighted.
        halves = f1**2 / 2 @ weights.T + np.sum(weighted * f2 / 2, axis=1)
        surface = np.exp(line - halves)
        a, b, c = np.exp(2 * log_heights)
        return a * surface + b * line + c * curve

    # What drives the outcome is the likeliest to change an effect, so each arm starts from that.
    relevance = prior["relevance"][None, column]
    shared_scales = relevance + prior["shared_kinds"][kind]
    own_scales = relevance + prior["arm_relevance"][:, column] + prior["own_kinds"][kind]
    shared = part(np.exp(2 * shared_scales), prior["shared_heights"])
    own = part(np.exp(2 * own_scales)[arm2], prior["own_heights"])
    d2 = np.exp(2 * (prior["log_d"] + prior["arm_log_d"]))
    return shared, d2[arm2] * own


def _score(prior: Prior, Z: Array) -> Array:
    """One learnt summary of a row, such as its risk. A curve in one number needs few rows."""
    return np.dot(Z, prior["score"]) / Z.shape[1] ** 0.5


def hyperprior(p: int, shares: Array) -> Hyperprior:
    """What we expect before any outcomes, from p covariates and each arm's share of the rows.

    The larger its share, the less an arm can differ from what the arms have in common. All but the
    score are on a log scale. A name that begins with arm_ has a row for each arm.
    """
    k = len(shares)
    kinds = np.array([-1.0, 0.0])  # values and ramps
    heights = np.array([0.0, -0.5, -1.0])  # the surface, the line and the curve
    return {
        "relevance": (np.full(p, -0.5 - np.log(p) / 2), 1.3),  # 1 / each covariate's length scale
        "arm_relevance": (np.zeros((k, p)), 1.3 * (1 - shares[:, None])),
        "score": (np.zeros(p), 0.3),  # around a ridge regression
        "shared_kinds": (kinds, 1.0),
        "own_kinds": (kinds, 1.0),
        "shared_heights": (heights, 2.0),
        "own_heights": (heights, np.array([0.7, 0.7, 2.0])),  # a curve alone can hardly fit noise
        # d can fall far if effects are the same for all, which is unlikely with many arms.
        "log_d": (-1.5 + 1 / k, 1 + 2 / k),
        "arm_log_d": (-shares, 0.0),  # with no deviation, it is not learnt
        "log_offset": (0.0, np.log(k) ** 0.5 / 2),  # the levels' spread: it takes many to learn it
        "log_noise": (-1.0, 1.5),
        "arm_log_noise": (np.full(k, -np.log(k) / 3), 1.5),  # of many arms, most add little
        "noise_slope": (np.zeros(p), 0.3 / p**0.5),
    }


def half_width(moments: Iterable[tuple[Array, Array]], alpha: float) -> Array:
    """Half the width of an interval, from each member's mean and variance."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.05 gives 95%), but is {alpha}.")
    means, variances = zip(*moments, strict=True)
    between = np.var(np.array(means), axis=0) / _TEMPERATURE  # as if drawn at full variance
    within = np.mean(np.array(variances), axis=0)
    return -NormalDist().inv_cdf(alpha / 2) * np.sqrt(within + between)


@dataclass(eq=False, kw_only=True)
class MetaGP(Estimator):
    """A mixture of `members` Gaussian processes, whose priors are learnt in `steps` episodes."""

    members: int = 4
    steps: int = 100
    lr: float = 0.13
    episode_rows: int = 320
    exact_rows: int = 2000  # up to this many rows, adapting is exact
    inducing_rows: int = 800  # beyond, it goes through this many of them
    _chunk: ClassVar[int] = 128  # an interval needs the kernel among all the rows of a chunk

    def kernel(self, prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
        """Override this to swap the kernel."""
        return kernel(prior, Z1, arm1, Z2, arm2)

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        """Extend this to give your kernel numbers of its own to learn."""
        return hyperprior(p, shares)

    def noise(self, prior: Prior, Z: Array, arm: Array) -> Array:
        """Each row's noise variance: what all arms have, plus its arm's own, along a trend in Z.

        So an arm with a few wild outcomes is far noisier, and no arm is far quieter by luck.
        """
        common = np.exp(2 * (prior["log_noise"] + np.dot(Z, prior["noise_slope"])))
        own = common * np.exp(2 * prior["arm_log_noise"])[arm]
        return common + own + 1e-5  # which keeps K + σ²I invertible on noiseless data

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._rows = Rows(Z, arm, y)
        arms = rows_by_arm(arm)
        exact = len(y) <= max(self.exact_rows, self.inducing_rows)
        try:
            with np.errstate(over="raise", invalid="raise"):
                self._priors = self._learn_priors(rng, arms)
                self._inducing = [
                    None if exact else _share_evenly(rng, arms, self.inducing_rows)
                    for _ in self._priors
                ]
                _ = self.posteriors  # adapt now, so that a failure is one of the fit
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise ValueError(f"The fit diverged ({error}). Lower lr.") from error

    def _learn_priors(self, rng: Generator, arms: list[Array]) -> list[Prior]:
        """The outer loop: Adam on how surprising an episode's outcomes are under the prior.

        A rare arm cannot fix every hyperparameter. So each gets a normal distribution q, which a
        KL term ties to the hyperprior (variational inference). The members are draws from q.
        """
        Z = self._rows.Z
        expected = self._hyperprior_for_rows()
        centre, unflatten = flatten({name: mean for name, (mean, _) in expected.items()})
        deviation, _ = flatten({name: 0 * mean + sd for name, (mean, sd) in expected.items()})
        ramps = Ramps.of(Z[:, : len(expected["score"][0])], 10)

        def draw(q: Array, normal: Array) -> Prior:
            mean, log_spread = q  # both in units of the hyperprior's deviation
            vector = centre + deviation * (mean + np.exp(log_spread) * normal)
            return unflatten(vector) | {"ramps": ramps}

        def loss(q: Array, episode: tuple[Rows, float]) -> Array:
            (Z, arm, y), worth = episode
            prior = draw(q, next(normals))
            C = self.kernel(prior, Z, arm, Z, arm) + np.diag(self.noise(prior, Z, arm))
            return worth * neg_log_likelihood(C, y) + _kl_divergence(*q)

        start = np.array([np.zeros(len(centre)), np.full(len(centre), np.log(0.1))])
        adam = Adam(start, betas=(0.8, 0.99))
        normals = _mirrored_normals(rng, len(centre))
        self.history_: History = {"loss": []}
        for step in progress(self.steps, "learning a prior"):
            episode = self._episode(rng, arms)
            lr = self.lr * min(1, 2 - 2 * step / self.steps)  # falls to 0 in the second half
            self.history_["loss"].append(adam.step(loss, episode, lr))
            check_loss(self.history_["loss"][-1], 1e6 * len(Z), "lr")
        if self.members == 1:
            return [draw(adam.params, 0.0)]
        normals = _mirrored_normals(rng, len(centre))
        return [draw(adam.params, next(normals)) for _ in range(self.members)]

    def _hyperprior_for_rows(self) -> Hyperprior:
        """The hyperprior, with the score centred, and what these rows cannot teach held at 0."""
        Z, arm, _ = self._rows
        expected = self.hyperprior(Z.shape[1], np.bincount(arm) / len(arm))
        zeros, deviation = expected["score"]
        if len(Z) >= 5 * len(zeros):
            expected["score"] = _ridge_score(self._rows, len(zeros)), deviation
        else:  # any score could be made to fit the noise, and the intervals would collapse
            expected["score"] = zeros, 0.0
        # Where an event is rare, noise and effects are both small. Trusting those rows more would
        # make the effects look small everywhere.
        if self._rows.binary and "noise_slope" in expected:
            expected["noise_slope"] = zeros, 0.0
        return expected

    def _episode(self, rng: Generator, arms: list[Array]) -> tuple[Rows, float]:
        """Some rows, and how many such episodes the data are worth.

        Two rows of an arm cannot tell its level from its noise, so many arms take turns. Rows left
        out of the larger arms add no worth, since they say nothing of how the smallest one differs.
        """
        most = max(2, self.episode_rows // ARM_ROWS)
        taken = arms if len(arms) <= most else [arms[j] for j in rng.permutation(len(arms))[:most]]
        rows = _share_evenly(rng, taken, self.episode_rows)
        worth = len(arms) / len(taken) * max(1, min(map(len, taken)) * len(taken) / len(rows))
        n, p = self._rows.Z.shape
        worth *= n / (n + p)  # with more columns than rows, the prior could be made to fit noise
        # A normal likelihood finds a rare event too surprising, and would invent a pattern for it.
        return self._rows.take(rows), worth / 2 if self._rows.binary else worth

    def _adapt(self, prior: Prior, inducing: Array | None) -> Posterior:
        """The inner loop: exact, or through the inducing rows if there are any."""
        noise = self.noise(prior, self._rows.Z, self._rows.arm)
        if inducing is None:
            return _exact_posterior(self.kernel, prior, self._rows, noise)
        return _projected_posterior(self.kernel, prior, self._rows, noise, inducing)

    @cached_property
    def posteriors(self) -> list[Posterior]:
        return list(map(self._adapt, self._priors, self._inducing))

    def _predict(self, Z: Array) -> Array:
        arms = np.arange(len(self.arms_))
        total = np.zeros((len(arms), len(Z)))
        for prior, known, weights, _ in self.posteriors:
            for some in np.array_split(arms, 1 + len(arms) // 32):  # to bound the memory
                total[some] += self._in_arms(prior, Z, some, known.Z, known.arm) @ weights
        return total.T / len(self.posteriors)

    def _in_arms(self, prior: Prior, Z: Array, arms: Array, Z2: Array, arm2: Array) -> Array:
        """(k, n, m): the kernel with all of Z in each of `arms`."""
        found = self.kernel(prior, Z, arms[:, None], Z2, arm2)
        return np.broadcast_to(found, (len(arms), len(Z), len(Z2)))

    def _moments(self, post: Posterior, Z: Array, pair: Array, average: bool) -> tuple[Any, Any]:
        """Two arms' means, and the variance of the effect: at each row, or of the rows' average."""
        control, treated = self._in_arms(post.prior, Z, pair, post.known.Z, post.known.arm)
        k00, k10 = self._in_arms(post.prior, Z, pair, Z, np.full(len(Z), pair[0]))
        k01, k11 = self._in_arms(post.prior, Z, pair, Z, np.full(len(Z), pair[1]))
        v = treated - control  # the covariance of the effects with the known outcomes
        among = k00 + k11 - k01 - k10  # and with each other, before any outcome
        before = among.mean() if average else np.diag(among)
        learnt = np.sum(((v.mean(0) if average else v) @ post.root) ** 2, axis=-1)
        means = np.array([control @ post.weights, treated @ post.weights])
        return means, np.maximum(before - learnt, 0)

    def effect_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n,), for the expected effect in people with that row's covariates."""
        pair = np.array(self._pair(T0, T1))

        def bounds(Z: Array) -> Array:
            members = [self._moments(post, Z, pair, False) for post in self.posteriors]
            control, treated = self._to_units(np.mean([means for means, _ in members], axis=0))
            half = half_width([(m[1] - m[0], variance) for m, variance in members], alpha)
            return self._around(control, treated, half).T

        low, high = self._in_chunks(bounds, self._table(X)).T
        return low, high

    def ate_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[float, float]:
        """(low, high) for the average effect over the rows of X."""
        pair = np.array(self._pair(T0, T1))
        table = self._table(X)
        # This variance needs all pairs of rows. A sample of 1,000 overstates it very little.
        Z = self._x_scale.apply(table[np.random.default_rng(0).permutation(len(table))[:1000]])
        members = [self._moments(post, Z, pair, True) for post in self.posteriors]
        half = half_width([(np.mean(m[1] - m[0]), variance) for m, variance in members], alpha)
        control, treated = self.predict(X)[:, pair].mean(0)
        low, high = self._around(control, treated, half)
        return float(low), float(high)

    def _around(self, control: Array, treated: Array, half: Array) -> Array:
        """The effect's bounds, in the outcome's units."""
        spread = self._y_spread
        low, high = self._y_bounds
        if self.binary_:  # the fit has one noise level, but the noise grows as a risk nears a half
            middle = (control + treated) / 2
            spread = np.maximum(spread, np.sqrt(np.abs((middle - low) * (high - middle))))
        bounds = treated - control + np.array([-half * spread, half * spread])
        return np.clip(bounds, low - high, high - low)

    def _add_arm(self, j: int, Z: Array, y: Array, rng: Generator) -> None:
        """Fit again on all rows. The old prior would be sure that the new arm is like the rest."""
        old = self._rows._replace(arm=self._rows.arm + (self._rows.arm >= j))
        Z, arm, y = map(np.concatenate, zip(old, (Z, np.full(len(y), j), y), strict=True))
        # The new rows may lie far from the old ones, so all are standardised again.
        X = Z * self._x_scale.spread + self._x_scale.centre
        self._x_scale = Scale.of(X)
        self._y_centre += self._y_spread * y.mean()
        self._y_spread *= y.std()
        self._fit(self._x_scale.apply(X), arm, (y - y.mean()) / y.std(), rng)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle leaves out the posteriors: they are large, and can be redone."""
        return {name: value for name, value in vars(self).items() if name != "posteriors"}


def _kl_divergence(mean: Array, log_spread: Array) -> Array:
    """KL(q ‖ N(0, 1)) up to a constant, with q's entropy weighted by the temperature.

    At full weight, q stays so wide that a real pattern in a rare arm is often not found.
    """
    return np.sum((mean**2 + np.exp(2 * log_spread)) / 2 - _TEMPERATURE * log_spread)


def _mirrored_normals(rng: Generator, size: Any) -> Iterator[Array]:
    """Normal draws, each followed by its negative, so that their errors cancel."""
    while True:
        normal = rng.normal(size=size)
        yield from (normal, -normal)


def _share_evenly(rng: Generator, arms: list[Array], total: int) -> Array:
    """`total` random rows, as evenly over the arms as their sizes allow, and 2 or more of each."""
    chosen = []
    for done, rows in enumerate(sorted(arms, key=len)):
        size = min(len(rows), max(2, total // (len(arms) - done)))
        chosen.append(rng.choice(rows, size, replace=False))
        total -= size
    return np.concatenate(chosen)


def _ridge_score(rows: Rows, p: int) -> Array:
    """The weights of a ridge regression within arms, scaled to give a score of deviation 1."""
    within = rows.Z[:, :p].copy()
    for own in rows_by_arm(rows.arm):
        within[own] -= within[own].mean(0)
    w = np.linalg.solve(within.T @ within + 10 * np.eye(p), rows.y @ within)
    return w * p**0.5 / (np.std(within @ w) + 1e-9)


def _projected_posterior(
    kernel: _Kernel, prior: Prior, rows: Rows, noise: Array, inducing: Array
) -> Posterior:
    """For many rows: Bayesian linear regression on each row's kernel with the inducing rows.

    This is the projected process of Rasmussen and Williams (2006, section 8.3.4). All rows count.
    """
    known = rows.take(inducing)
    K = kernel(prior, known.Z, known.arm, known.Z, known.arm)
    jitter = 1e-6 * np.mean(np.diag(K))  # it cannot fit closer than this, so it counts as noise too
    gram = np.zeros(K.shape)
    moment = np.zeros(len(K))
    for block in np.array_split(np.arange(len(rows.y)), 1 + len(rows.y) // 256):
        sigma = np.sqrt(noise[block] + jitter)
        v = kernel(prior, rows.Z[block], rows.arm[block], known.Z, known.arm) / sigma[:, None]
        gram += v.T @ v
        moment += v.T @ (rows.y[block] / sigma)
    # In this basis the coefficients are independent. Each has the prior precision 1, and the rows
    # add `precision` to it.
    whiten = _inverse_root(K + jitter * np.eye(len(K)))
    precision, directions = np.linalg.eigh(whiten.T @ gram @ whiten)
    precision = np.maximum(precision, 0)
    basis = whiten @ directions
    weights = basis @ (moment @ basis / (1 + precision))
    return Posterior(prior, known, weights, basis * np.sqrt(precision / (1 + precision)))
