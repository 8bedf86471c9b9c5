"""MetaGP: learn a prior over arms from episodes, then adapt to each arm in closed form.

MAML learns starting weights, and adapts them by a few gradient steps. Here the thing learnt is a
Gaussian process prior, and adapting is Bayes' rule, which is exact and gives intervals.

    outcome of arm j = size(x)·(ρⱼ·shared(x) + dⱼ·ownⱼ(x) + offsetⱼ + noiseⱼ)

The big arms pin down shared(x), so a rare arm's few rows need only tell how it differs. Learning,
prediction and intervals all call the one function `kernel`. Binary outcomes are regressed and
clipped. Copy this file with nets.py, estimator.py and metaite_inputs.py.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, TypeAlias

import autograd.numpy as np
from numpy.random import Generator

from estimator import Estimator, Ramps, rows_by_arm
from nets import Adam, Array, History, check_loss, flatten, progress

Prior: TypeAlias = dict[str, Any]  # the kernel's hyperparameters by name, and "ramps"
Hyperprior: TypeAlias = dict[str, tuple[Array, Array]]  # each one's normal mean and deviation
_Kernel: TypeAlias = Callable[[Prior, Array, Array, Array, Array], Array]

# The members are drawn with this share of q's variance, as wider draws predict worse. Intervals
# divide the variance between members by it again.
_TEMPERATURE = 0.25


def kernel(prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
    """The covariance of the expected outcomes of (n, p) rows Z1 and (m, p) rows Z2, as (n, m).

    `arm1` may also be (k, 1). That puts all of Z1 in each of k arms, and gives (k, n, m).
    """
    shared, own = covariate_kernels(prior, Z1, Z2, arm2)
    size1, size2 = _size(prior, Z1), _size(prior, Z2)
    linked = (size1 * prior["arm_rho"][arm1])[..., None] * (size2 * prior["arm_rho"][arm2])
    same_arm = size1[:, None] * size2 * (arm1[..., None] == arm2)
    return linked * shared + same_arm * (own + np.exp(2 * prior["log_offset"]))


def covariate_kernels(prior: Prior, Z1: Array, Z2: Array, arm2: Array) -> tuple[Array, Array]:
    """The kernels of shared(x) and of dⱼ·ownⱼ(x), for the arm j of each row of Z2. Both (n, m)."""
    (x1, column, kind), (x2, _, _) = _features(prior, Z1), _features(prior, Z2)
    u1, u2 = _score(prior, Z1)[:, None], _score(prior, Z2)[None, :]
    score_products, score_squares = u1 * u2, (u1 - u2) ** 2

    def part(name: str, relevance: Array, group: Array) -> Array:
        """RBF and linear kernels, in the features and in the score. Each group has its scales."""
        scales = np.exp(2 * (relevance[:, column] + prior[f"{name}_kinds"][kind]))
        scaled = group @ scales * x2
        products = x1 @ scaled.T
        halves = (x1**2 / 2 @ scales.T) @ group.T + np.sum(scaled * x2 / 2, axis=1)
        a, b, c, d = np.exp(2 * prior[f"{name}_heights"])
        rate = np.exp(2 * prior[f"{name}_rate"])
        in_features = a * np.exp(products - halves) + b * products  # the exponent is -‖x1 - x2‖²/2
        in_score = c * np.exp(-rate / 2 * score_squares) + d * score_products
        return in_features + in_score

    # What drives the outcome is the likeliest to change an effect, so each arm starts from that.
    relevance = prior["relevance"][None, :]
    own_relevance = relevance + prior["own_relevance"] + prior["arm_relevance"]
    d2 = np.exp(2 * (prior["log_d"] + prior["arm_log_d"]))
    shared = part("shared", relevance, np.ones((len(Z2), 1)))
    return shared, d2[arm2] * part("own", own_relevance, np.eye(len(d2))[arm2])


def _features(prior: Prior, Z: Array) -> tuple[Array, Array, Array]:
    """Each covariate as three kinds: itself, its rank and its ramps. With their column and kind."""
    ramps, p = prior["ramps"], Z.shape[1]
    features = [Z, *ramps.apply(Z)]
    column = np.concatenate([np.arange(p), np.arange(p), ramps.column])
    return np.hstack(features), column, np.repeat([0, 1, 2], [p, p, len(ramps.column)])


def _score(prior: Prior, Z: Array) -> Array:
    """One learnt summary of a row, such as its risk. A curve in one number needs few rows."""
    return np.dot(Z, prior["score"]) / Z.shape[1] ** 0.5


def _size(prior: Prior, Z: Array) -> Array:
    """For events, counts and amounts, both effects and noise grow with the score."""
    return np.exp(2 * prior["growth"] * np.tanh(_score(prior, Z) / 2))


def hyperprior(p: int, shares: Array) -> Hyperprior:
    """What we expect before any outcomes, from p covariates and each arm's share of the rows.

    The larger its share, the less an arm can differ from what the arms have in common. A name that
    begins with arm_ has a row for each arm.
    """
    each, per_arm = np.zeros(p), np.zeros(len(shares))
    found: Hyperprior = {
        "relevance": (each - 0.5 - np.log(p) / 2, 1.3),  # of each covariate, as a log scale
        "own_relevance": (each, 0.5),
        "arm_relevance": (np.outer(per_arm, each), 1.3 * (1 - shares[:, None])),
        "score": (each, 0.3),  # around a ridge regression
        "growth": (0.0, 0.5),
        "arm_rho": (per_arm + 1, 0.05),
        "log_d": (-1.0, 1.5),  # low if effects are the same for all
        "arm_log_d": (-shares, 0.5),
        "log_offset": (-1.0, 0.5),
        "log_noise": (-1.0, 1.5),
        "arm_log_noise": (per_arm, 0.4),
        "noise_slope": (each, 0.3 / p**0.5),
    }
    for part in ("shared", "own"):
        found[f"{part}_kinds"] = np.array([-1.0, -0.5, 0.0]), 1.0
        found[f"{part}_heights"] = np.array([0.0, -0.5, -1.0, -1.5]), 2.0
        found[f"{part}_rate"] = -1.0, 0.7
    return found


def neg_log_likelihood(K: Array, y: Array) -> Array:
    """-log N(y; 0, K) = ½·yᵀK⁻¹y + ½·log det K + ½·n·log 2π."""
    misfit = np.dot(y, np.linalg.solve(K, y))
    return (misfit + np.linalg.slogdet(K)[1] + len(y) * np.log(2 * np.pi)) / 2


class _Rows(NamedTuple):
    """Training rows. `doubt` multiplies a row's noise variance, and is 1 but for outliers."""

    Z: Array
    arm: Array
    y: Array
    doubt: Array

    def take(self, rows: Array) -> "_Rows":
        return _Rows(*(column[rows] for column in self))


class _Posterior(NamedTuple):
    """With v = kernel(new, known rows), the mean is v·weights; the variance falls by ‖v·root‖²."""

    prior: Prior
    known: _Rows
    weights: Array
    root: Array


def _condition(
    kernel: _Kernel, prior: Prior, rows: _Rows, variance: Array, kept: Array
) -> _Posterior:
    """Condition the prior on all rows: exactly, or through the `kept` rows if those are fewer."""
    known = rows.take(kept)
    K = kernel(prior, known.Z, known.arm, known.Z, known.arm)
    if len(kept) == len(rows.y):
        root = _inverse_root(K + np.diag(variance[kept])).T
        return _Posterior(prior, known, root @ (known.y @ root), root)
    # The projected process: Bayesian linear regression on the features v·L⁻ᵀ, where K = L·Lᵀ.
    jitter = 1e-6 * np.mean(np.diag(K))  # it cannot fit closer than this, so it counts as noise too
    gram, moment = np.zeros(K.shape), np.zeros(len(K))
    for block in _blocks(len(rows.y)):
        sigma = np.sqrt(variance[block] + jitter)
        v = kernel(prior, rows.Z[block], rows.arm[block], known.Z, known.arm) / sigma[:, None]
        gram += v.T @ v
        moment += v.T @ (rows.y[block] / sigma)
    whiten = _inverse_root(K + jitter * np.eye(len(K))).T
    strength, directions = np.linalg.eigh(whiten.T @ gram @ whiten)
    strength, basis = np.maximum(strength, 0), whiten @ directions
    weights = basis @ (moment @ basis / (1 + strength))
    return _Posterior(prior, known, weights, basis * np.sqrt(strength / (1 + strength)))


def _inverse_root(K: Array) -> Array:
    """L⁻¹, where K = L·Lᵀ. numpy has no triangular solve, and halving beats its general one."""
    if len(K) <= 48:
        return np.linalg.inv(np.linalg.cholesky(K))
    h, R = len(K) // 2, np.zeros(K.shape)
    R[:h, :h] = top = _inverse_root(K[:h, :h])
    side = K[h:, :h] @ top.T
    R[h:, h:] = bottom = _inverse_root(K[h:, h:] - side @ side.T)
    R[h:, :h] = -bottom @ side @ top
    return R


def _blocks(count: int, size: int = 256) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def _share_evenly(rng: Generator, arms: list[Array], total: int) -> Array:
    """`total` random rows, as evenly over the arms as their sizes allow, and 2 or more of each."""
    chosen = []
    for done, rows in enumerate(sorted(arms, key=len)):
        size = min(len(rows), max(2, total // (len(arms) - done)))
        chosen.append(rng.choice(rows, size, replace=False))
        total -= size
    return np.concatenate(chosen)


def _ridge_score(rows: _Rows, p: int) -> Array:
    """The weights of a ridge regression within arms, scaled to give a score of deviation 1."""
    within = rows.Z[:, :p].copy()
    for own in rows_by_arm(rows.arm):
        within[own] -= within[own].mean(0)
    w = np.linalg.solve(within.T @ within + 10 * np.eye(p), rows.y @ within)
    return w * p**0.5 / (np.std(within @ w) + 1e-9)


def _doubt(residuals: Array, limit: float) -> Array:
    """More noise for outliers, unless the outcome is skewed: its tail is then part of its mean."""
    z = residuals - np.median(residuals)
    z = z / (1.48 * np.median(np.abs(z)) + 1e-9)  # in deviations that outliers cannot inflate
    fewer, more = sorted([np.sum(z > 2), np.sum(z < -2)])
    if more > 2 * fewer + 3:
        return np.ones(len(z))
    return np.maximum(1, np.abs(z) / limit) ** 3


def _mirrored_normals(rng: Generator, size: Any) -> Iterator[Array]:
    """Normal draws, each followed by its negative, so that their errors cancel."""
    while True:
        normal = rng.normal(size=size)
        yield from (normal, -normal)


def half_width(moments: Iterable[tuple[Array, Array]], alpha: float) -> Array:
    """Half the width of an interval, from each member's mean and variance."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.05 gives 95%), but is {alpha}.")
    means, variances = map(np.array, zip(*moments, strict=True))
    variance = np.mean(variances, axis=0) + np.var(means, axis=0) / _TEMPERATURE
    return -NormalDist().inv_cdf(alpha / 2) * np.sqrt(variance)


@dataclass(eq=False, kw_only=True)
class MetaGP(Estimator):
    """A mixture of `members` Gaussian processes, whose priors are learnt in `steps` episodes."""

    members: int = 4
    steps: int = 100
    lr: float = 0.13
    episode_rows: int = 320
    exact_rows: int = 2000  # up to this many rows, adapting is exact
    inducing_rows: int = 800  # beyond, it goes through this many of them
    _outlier: ClassVar[float] = 3  # a row that misses by more deviations than this is doubted
    _chunk: ClassVar[int] = 128  # an interval needs the kernel among all the rows of a chunk

    def kernel(self, prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
        """Override this to swap the kernel."""
        return kernel(prior, Z1, arm1, Z2, arm2)

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        """Extend this to give your kernel numbers of its own to learn."""
        return hyperprior(p, shares)

    def noise(self, prior: Prior, Z: Array, arm: Array) -> Array:
        """Each row's noise variance. The 1e-5 keeps K + σ²I invertible on noiseless data."""
        by_row = prior["arm_log_noise"][arm] + np.dot(Z, prior["noise_slope"])
        return (_size(prior, Z) * np.exp(prior["log_noise"] + by_row)) ** 2 + 1e-5

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._rows = _Rows(Z, arm, y, np.ones(len(y)))
        try:
            with np.errstate(over="raise", invalid="raise"):
                self._priors = self._learn_priors(rng)
                self._kept = [self._keep(rng) for _ in self._priors]
                _ = self._posteriors  # adapt now, so that a failure is one of the fit
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise ValueError(f"The fit diverged ({error}). Lower lr.") from error

    def _learn_priors(self, rng: Generator) -> list[Prior]:
        """The outer loop: Adam on how surprising an episode's outcomes are under the prior.

        A rare arm cannot fix every hyperparameter. So each gets a normal distribution q, by
        variational inference, and the members' priors are draws from it.
        """
        Z, arms = self._rows.Z, rows_by_arm(self._rows.arm)
        expected = self.hyperprior(Z.shape[1], np.bincount(self._rows.arm) / len(Z))
        p = len(expected["score"][0])
        centres = {name: mean for name, (mean, _) in expected.items()}
        centre, unflatten = flatten(centres | {"score": _ridge_score(self._rows, p)})
        deviation, _ = flatten([0 * mean + deviation for mean, deviation in expected.values()])
        ramps = Ramps.of(Z[:, :p], 10)

        def draw(q: Array, normal: Array) -> Prior:
            mean, log_spread = q  # both in units of the hyperprior's deviation
            vector = centre + deviation * (mean + np.exp(log_spread) * normal)
            return unflatten(vector) | {"ramps": ramps}

        def loss(q: Array, batch: tuple[_Rows, Array]) -> Array:
            (Z, arm, y, doubt), normal = batch
            prior = draw(q, normal)
            K = self.kernel(prior, Z, arm, Z, arm) + np.diag(self.noise(prior, Z, arm) * doubt)
            weight = min(map(len, arms)) / np.bincount(arm).min()  # above 1 if no arm is rare
            mean, log_spread = q
            divergence = (mean**2 + np.exp(2 * log_spread)) / 2 - _TEMPERATURE * log_spread
            return weight * neg_log_likelihood(K, y) + np.sum(divergence)

        adam = Adam(np.outer([0, np.log(0.1)], np.ones(len(centre))), betas=(0.8, 0.99))
        normals = _mirrored_normals(rng, len(centre))
        self.history_: History = {"loss": []}
        for step in progress(self.steps, "learning a prior"):
            if step in (0, self.steps // 3):  # early, or the prior learns to explain them
                self._doubt_outliers(draw(adam.params, 0.0), rng)
            episode = self._rows.take(_share_evenly(rng, arms, self.episode_rows))
            lr = self.lr * min(1, 2 - 2 * step / self.steps)
            self.history_["loss"].append(adam.step(loss, (episode, next(normals)), lr))
            check_loss(self.history_["loss"][-1], 1e6 * len(Z), "lr")
        if self.members == 1:
            return [draw(adam.params, 0.0)]
        normals = _mirrored_normals(rng, len(centre))
        return [draw(adam.params, next(normals)) for _ in range(self.members)]

    def _doubt_outliers(self, prior: Prior, rng: Generator) -> None:
        Z, arm, y, _ = self._rows
        if np.mean(y == np.median(y)) >= 0.5:  # among events, or mostly zeros, none is an outlier
            return
        self._rows = self._rows._replace(doubt=np.ones(len(y)))  # every row gets a new hearing
        _, known, weights, _ = self._adapt(prior, self._keep(rng))
        residuals = y.copy()
        for rows in _blocks(len(y)):
            residuals[rows] -= self.kernel(prior, Z[rows], arm[rows], known.Z, known.arm) @ weights
        residuals /= np.sqrt(self.noise(prior, Z, arm))
        self._rows = self._rows._replace(doubt=_doubt(residuals, self._outlier))

    def _keep(self, rng: Generator) -> Array:
        n = len(self._rows.y)
        size = n if n <= self.exact_rows else self.inducing_rows
        return _share_evenly(rng, rows_by_arm(self._rows.arm), size)

    def _adapt(self, prior: Prior, kept: Array) -> _Posterior:
        """The inner loop."""
        Z, arm, _, doubt = self._rows
        return _condition(self.kernel, prior, self._rows, self.noise(prior, Z, arm) * doubt, kept)

    @cached_property
    def _posteriors(self) -> list[_Posterior]:
        return list(map(self._adapt, self._priors, self._kept))

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle leaves out the posteriors: they are large, and can be redone."""
        return {name: value for name, value in vars(self).items() if name != "_posteriors"}

    def _add_arm(self, j: int, Z: Array, y: Array, rng: Generator) -> None:
        """The new arm's own hyperparameters are drawn from the hyperprior. The others stay."""
        old = self._rows._replace(arm=self._rows.arm + (self._rows.arm >= j))
        new = _Rows(Z, np.full(len(y), j), y, np.ones(len(y)))
        self._rows = _Rows(*map(np.concatenate, zip(old, new, strict=True)))
        self._priors = [dict(prior) for prior in self._priors]
        self._kept = [self._keep(rng) for _ in self._priors]
        for name, (mean, deviation) in self.hyperprior(Z.shape[1], np.zeros(1)).items():
            if name.startswith("arm_"):
                normals = _mirrored_normals(rng, mean.shape)
                for prior in self._priors:
                    drawn = mean + deviation * next(normals)
                    prior[name] = np.concatenate([prior[name][:j], drawn, prior[name][j:]])

    def _in_arms(self, prior: Prior, Z: Array, arms: Array, Z2: Array, arm2: Array) -> Array:
        """(k, n, m): the kernel with all of Z in each of `arms`."""
        found = self.kernel(prior, Z, arms[:, None], Z2, arm2)
        return np.broadcast_to(found, (len(arms), len(Z), len(Z2)))

    def _predict(self, Z: Array) -> Array:
        arms = np.arange(len(self.arms_))
        total = np.zeros((len(arms), len(Z)))
        for prior, known, weights, _ in self._posteriors:
            total += self._in_arms(prior, Z, arms, known.Z, known.arm) @ weights
        return total.T / len(self._posteriors)

    def _moments(self, post: _Posterior, Z: Array, pair: Array, average: bool) -> tuple[Any, Any]:
        """Two arms' means, and the variance of the effect: at each row, or of the rows' average."""
        control, treated = self._in_arms(post.prior, Z, pair, post.known.Z, post.known.arm)
        (k00, k10), (k01, k11) = (
            self._in_arms(post.prior, Z, pair, Z, np.full(len(Z), j)) for j in pair
        )
        v, before = treated - control, k00 + k11 - k01 - k10
        v, before = (v.mean(0), before.mean()) if average else (v, np.diag(before))
        after = np.maximum(before - np.sum((v @ post.root) ** 2, axis=-1), 0)
        return np.array([control @ post.weights, treated @ post.weights]), after

    def effect_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n,), for the expected effect in people with that row's covariates."""
        pair = np.array(self._pair(T0, T1))

        def bounds(Z: Array) -> Array:
            members = [self._moments(post, Z, pair, False) for post in self._posteriors]
            control, treated = self._to_units(np.mean([means for means, _ in members], axis=0))
            half = half_width([(m[1] - m[0], variance) for m, variance in members], alpha)
            return self._around(treated - control, half).T

        low, high = self._in_chunks(bounds, self._table(X)).T
        return low, high

    def ate_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[float, float]:
        """(low, high) for the average effect over the rows of X."""
        pair, table = np.array(self._pair(T0, T1)), self._table(X)
        # This variance needs all pairs of rows. A sample of 1,000 overstates it very little.
        Z = self._x_scale.apply(table[np.random.default_rng(0).permutation(len(table))[:1000]])
        members = [self._moments(post, Z, pair, True) for post in self._posteriors]
        half = half_width([(np.mean(m[1] - m[0]), variance) for m, variance in members], alpha)
        low, high = self._around(self.ate(X, T0=self.arms_[pair[0]], T1=self.arms_[pair[1]]), half)
        return float(low), float(high)

    def _around(self, effect: Array, half: Array) -> Array:
        limit, half = 1 if self.binary_ else np.inf, half * self._y_spread
        return np.clip(np.array([effect - half, effect + half]), -limit, limit)
