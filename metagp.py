"""MetaGP: learn a prior over arms from episodes, then adapt to each arm in closed form.

MAML learns an initialisation, and adapts it by a few gradient steps. Here the thing learnt is the
prior of a Gaussian process (GP), and adapting is Bayes' rule, which is exact and gives intervals.

    outcome of arm j = shared(x) + dⱼ·ownⱼ(x) + offsetⱼ + sparse lineⱼ(x) + noiseⱼ

Read examples/metagp_from_scratch.py first. This file has the same marginal likelihood and
posterior, then a kernel for many covariates, then the estimator, and last the approximation for
many rows. docs/metagp.md says what each addition earns. A binary outcome is regressed like any
other, and its predictions are clipped. Copy this file with nets.py and estimator.py.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, TypeAlias

import autograd.numpy as np
from numpy.random import Generator

from estimator import Array, Estimator, Ramps, Scale, arm_pair, rows_by_arm
from nets import Adam, History, check_loss, flatten, progress, softmax

Prior: TypeAlias = dict[str, Any]  # the hyperparameters by name, "ramps" and "slab"
Hyperprior: TypeAlias = dict[str, tuple[Array, Array]]  # each one's mean and standard deviation

_SCORE_LENGTH = 4.0  # the length scale of the RBF kernel in the score: long, so its curve is gentle
ARM_ROWS = 10  # an episode takes no more arms than it can give this many rows each
_TEMPERATURE = 0.25  # the share of their posterior variance with which priors are drawn
_SPIKE_AND_SLAB = np.array([0, 0.1, 0.3, 1]) ** 2  # a sparse coefficient's possible prior variances


class Rows(NamedTuple):
    Z: Array
    arm: Array
    y: Array

    def take(self, rows: Array) -> "Rows":
        return Rows(*(column[rows] for column in self))


class Posterior(NamedTuple):
    """With v = kernel(new, known rows), the mean is v·weights; the variance falls by ‖v·root‖²."""

    prior: Prior
    known: Rows
    weights: Array
    root: Array


def neg_log_likelihood(K: Array, y: Array) -> Array:
    """Minus the log marginal likelihood: ½·yᵀK⁻¹y + ½·log det K + ½·n·log 2π."""
    misfit = np.dot(y, np.linalg.solve(K, y))
    _, log_det = np.linalg.slogdet(K)
    return (misfit + log_det + len(y) * np.log(2 * np.pi)) / 2


def _exact_posterior(prior: Prior, rows: Rows, C: Array) -> Posterior:
    """Bayes' rule. With C = K + noise, the mean is v·C⁻¹y and the variance falls by v·C⁻¹vᵀ."""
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
    sparse = sparse_line(prior, _with_intercept(Z1), _with_intercept(Z2), arm2)
    same_arm = arm1[..., None] == arm2
    return shared + same_arm * (own + np.exp(2 * prior["log_offset"]) + sparse)


def covariate_kernels(prior: Prior, Z1: Array, Z2: Array, arm2: Array) -> tuple[Array, Array]:
    """The kernels of shared(x) and of dⱼ·ownⱼ(x), for the arm j of each row of Z2. Both (n, m).

    Each is the sum of an RBF kernel in the features, a linear kernel in them, and an RBF kernel in
    the score. The features are the covariates' values and their piecewise-linear ramps, which make
    a threshold easy to fit. Each covariate has a learnt weight, so that an irrelevant one can be
    switched off. This is called automatic relevance determination.
    """
    ramps = prior["ramps"]
    f1 = np.hstack([Z1, ramps.apply(Z1)[1]])
    f2 = np.hstack([Z2, ramps.apply(Z2)[1]])
    column = np.append(np.arange(Z1.shape[1]), ramps.column)  # each feature's covariate
    kind = np.repeat([0, 1], [Z1.shape[1], len(ramps.column)])  # a value or a ramp
    # The score is one learnt summary of a row, such as its risk. A curve in it needs few rows.
    gaps = ((Z1 @ prior["score"])[:, None] - Z2 @ prior["score"]) / Z1.shape[1] ** 0.5
    curve = np.exp(gaps * gaps / (-2 * _SCORE_LENGTH**2))

    def part(weights: Array, log_heights: Array) -> Array:
        """The features' `weights` have one row, or one for each row of Z2."""
        weighted = weights * f2
        line = f1 @ weighted.T
        # ‖f1 - f2‖²/2 = ‖f1‖²/2 + ‖f2‖²/2 - f1·f2, with each feature weighted.
        halves = f1**2 / 2 @ weights.T + np.sum(weighted * f2 / 2, axis=1)
        rbf = np.exp(line - halves)
        a, b, c = np.exp(2 * log_heights)
        return a * rbf + b * line + c * curve

    # A covariate that drives the outcome is the likeliest to modify an effect, and one that
    # modifies one arm's effect is likely to modify another's. So each level adds to the one before.
    relevance = prior["relevance"][None, column]
    shared_scales = relevance + prior["shared_kinds"][kind]
    modifiers = prior["own_relevance"] + prior["arm_relevance"]
    own_scales = relevance + modifiers[:, column] + prior["own_kinds"][kind]
    shared = part(np.exp(2 * shared_scales), prior["shared_heights"])
    own = part(np.exp(2 * own_scales)[arm2], prior["own_heights"])
    d2 = np.exp(2 * (prior["log_d"] + prior["arm_log_d"]))
    return shared, d2[arm2] * own


def sparse_line(prior: Prior, H1: Array, H2: Array, arm2: Array) -> Array:
    """A linear kernel in the columns H. Arm j's coefficients have the prior variances slab[j].

    Most of those are near 0. The few that `slab_variances` finds evidence for are not, so the GP
    can follow one arm that stands out, or one small group that responds unlike the rest.
    """
    return H1 @ (prior["slab"][arm2] * H2).T


def _with_intercept(Z: Array) -> Array:
    return np.column_stack([np.ones(len(Z)), Z])


def slab_variances(q: Array, s: Array, slopes: float) -> Array:
    """(k, c): the mean square of each sparse coefficient β, given a spike-and-slab prior and y.

    For β's column h, q = hᵀC⁻¹y and s = hᵀC⁻¹h, where C is the covariance of y without the line.
    So q/s is β's least-squares estimate, and 1/s is that estimate's variance. Beforehand, β is
    either exactly 0 (the spike) or normal with one of three variances (the slab). About `slopes` of
    an arm's slopes are expected to be in the slab.
    """
    arms, p = len(q), q.shape[1] - 1
    # The first column holds the levels. We expect half of them in the slab, but no more than 8.
    inclusion = np.append(min(0.5, 8 / arms), np.full(p, slopes / (p + slopes)))[:, None]
    v = _SPIKE_AND_SLAB
    before = np.where(v > 0, inclusion / (len(v) - 1), 1 - inclusion)
    q, s = q[..., None], s[..., None]
    variance = v / (1 + v * s)  # of β's posterior, for each v
    mean = variance * q
    log_bayes_factor = (mean * q - np.log1p(v * s)) / 2  # of each v against the spike
    return np.sum(softmax(np.log(before) + log_bayes_factor) * (mean**2 + variance), axis=-1)


def half_width(moments: list[tuple[Array, Array]], alpha: float) -> Array:
    """Half the width of an interval, from each member's posterior mean and variance.

    The variance of a mixture is that between its members plus that within them.
    """
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1 (0.05 gives 95%), but is {alpha}.")
    means, variances = np.swapaxes(moments, 0, 1)
    between = means.var(0) / _TEMPERATURE  # as if drawn at full variance
    return -NormalDist().inv_cdf(alpha / 2) * np.sqrt(between + variances.mean(0))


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
    # The members range from expecting a slope or two in each arm's sparse line to expecting none.
    # Where the evidence for a slope is weak they disagree, and the interval widens.
    _slopes = (1.5, 0.01)

    def kernel(self, prior: Prior, Z1: Array, arm1: Array, Z2: Array, arm2: Array) -> Array:
        """Override this to swap the kernel."""
        return kernel(prior, Z1, arm1, Z2, arm2)

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        """A normal prior for each hyperparameter, from p covariates and the arms' shares of rows.

        A large arm largely defines the shared curve, so it is expected to differ from it least.
        All but the score are logarithms. A name that begins with arm_ has a row for each arm.
        Extend this to give your kernel numbers of its own to learn.
        """
        k = len(shares)
        kinds = np.array([-1.0, 0.0])  # values and ramps
        heights = np.array([0.0, -0.5, -1.0])  # of the RBF kernel, the linear one and the score's
        return {
            "relevance": (np.full(p, -0.5 - np.log(p) / 2), 1.3),  # 1 / each length scale
            "own_relevance": (np.zeros(p), 1.0),
            "arm_relevance": (np.zeros((k, p)), 1.3 * (1 - shares[:, None])),
            "score": (np.zeros(p), 0.3),  # the fit centres it on a ridge regression
            "shared_kinds": (kinds, 1.0),
            "own_kinds": (kinds, 1.0),
            "shared_heights": (heights, 2.0),
            # A curve in the score is too simple to fit noise, so its height may range further.
            "own_heights": (heights, np.array([0.7, 0.7, 2.0])),
            # d can fall far if effects are the same for all, which is unlikely with many arms.
            "log_d": (-1.5 + 1 / k, 1 + 2 / k),
            "arm_log_d": (-shares, 0.0),  # a standard deviation of 0 keeps it from being learnt
            # This is the spread of the arms' levels, which only many arms can teach.
            "log_offset": (0.0, np.log(k) ** 0.5 / 2),
            "log_noise": (-1.0, 1.5),
            "arm_log_noise": (np.full(k, -np.log(k) / 3), 1.5),  # most of many arms add little
        }

    def noise(self, prior: Prior, Z: Array, arm: Array) -> Array:
        """Each row's noise variance: a part that all arms have, plus its arm's own.

        So an arm with a few wild outcomes can be far noisier, but none is far quieter by luck. The
        noise ignores Z on purpose. Otherwise the rows with large outcomes would count for less,
        and those are the rows in which a percentage lift is largest.
        """
        common = np.exp(2 * prior["log_noise"])
        own = common * np.exp(2 * prior["arm_log_noise"])[arm]
        return common + own + 1e-5  # which keeps K + σ²I invertible on noiseless data

    def sparse_columns(self, Z: Array) -> Array:
        """(n, c): the columns of the sparse line, which are a constant and the covariates."""
        return _with_intercept(Z)

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._rows = Rows(Z, arm, y)
        arms = rows_by_arm(arm)
        exact = len(y) <= max(self.exact_rows, self.inducing_rows)
        blocks = 1 if exact else -(-len(y) // self.inducing_rows)
        # Unusual rows are preferred as inducing rows, so that a small group is not left without.
        leverage = np.mean(self.sparse_columns(Z) ** 2, axis=1)
        try:
            with np.errstate(over="raise", invalid="raise"):
                typical, *self._priors = self._learn_priors(rng, arms)
                q, s = self._evidence(typical, np.array_split(rng.permutation(len(y)), blocks))
                for i, slopes in enumerate(np.geomspace(*self._slopes, self.members)):
                    self._priors[i]["slab"] = slab_variances(q, s, slopes)
                self._inducing = [
                    None if exact else _share_evenly(rng, arms, self.inducing_rows, leverage)
                    for _ in self._priors
                ]
                _ = self.posteriors  # adapt now, so that a failure is one of the fit
        except (FloatingPointError, np.linalg.LinAlgError) as error:
            raise ValueError(f"The fit diverged ({error}). Lower lr.") from error

    def _learn_priors(self, rng: Generator, arms: list[Array]) -> list[Prior]:
        """The outer loop. It returns the typical prior, and then one for each member.

        A rare arm has too few rows to determine every hyperparameter, so we learn a normal
        distribution q over them. This is variational inference. Adam maximises the evidence lower
        bound (ELBO): the expected log marginal likelihood of an episode, minus the KL divergence
        of q from the hyperprior. The typical prior is q's mean, and the members are draws from q.
        """
        Z = self._rows.Z
        expected = self._hyperprior_for_rows()
        centre, unflatten = flatten({name: mean for name, (mean, _) in expected.items()})
        deviation, _ = flatten({name: 0 * mean + sd for name, (mean, sd) in expected.items()})
        fixed = {
            "ramps": Ramps.of(Z[:, : len(expected["score"][0])], 10),
            "slab": np.zeros((len(arms), self.sparse_columns(Z).shape[1])),  # it is chosen later
        }

        def draw(q: Array, normal: Array) -> Prior:
            mean, log_spread = q  # both in units of the hyperprior's standard deviation
            vector = centre + deviation * (mean + np.exp(log_spread) * normal)
            return unflatten(vector) | fixed

        def loss(q: Array, episode: tuple[Rows, float]) -> Array:
            (Z, arm, y), weight = episode
            C = self._covariance(draw(q, next(normals)), Z, arm)
            return weight * neg_log_likelihood(C, y) + _kl_divergence(*q)

        start = np.array([np.zeros(len(centre)), np.full(len(centre), np.log(0.1))])
        adam = Adam(start, betas=(0.8, 0.99))
        normals = _mirrored_normals(rng, len(centre))
        self.history_: History = {"loss": []}
        for step in progress(self.steps, "learning a prior"):
            episode = self._episode(rng, arms)
            lr = self.lr * min(1, 2 - 2 * step / self.steps)  # falls to 0 in the second half
            self.history_["loss"].append(adam.step(loss, episode, lr))
            check_loss(self.history_["loss"][-1], 1e6 * len(Z), "lr")
        normals = _mirrored_normals(rng, len(centre))
        members = [next(normals) if self.members > 1 else 0.0 for _ in range(self.members)]
        return [draw(adam.params, normal) for normal in [0.0, *members]]

    def _evidence(self, prior: Prior, blocks: list[Array]) -> Array:
        """q and s for `slab_variances`, from all rows, since an episode hardly sees a small group.

        Many rows are taken in blocks, as if those were independent, and their evidence is added.
        """
        q, s = np.zeros((2, *prior["slab"].shape))
        for Z, arm, y in map(self._rows.take, blocks):
            inverse = np.linalg.inv(self._covariance(prior, Z, arm))
            for j in np.unique(arm):
                own = arm == j
                H = self.sparse_columns(Z[own])
                q[j] += inverse[own] @ y @ H
                s[j] += np.sum(H * (inverse[own][:, own] @ H), axis=0)
        return q, s

    def _covariance(self, prior: Prior, Z: Array, arm: Array) -> Array:
        """C, the covariance of the rows' outcomes: the kernel plus the noise."""
        return self.kernel(prior, Z, arm, Z, arm) + np.diag(self.noise(prior, Z, arm))

    def _hyperprior_for_rows(self) -> Hyperprior:
        """The hyperprior, with the score centred on a regression if there are rows enough."""
        Z, arm, _ = self._rows
        expected = self.hyperprior(Z.shape[1], np.bincount(arm) / len(arm))
        zeros, deviation = expected["score"]
        if len(Z) >= 5 * len(zeros):
            expected["score"] = _ridge_score(self._rows, len(zeros)), deviation
        else:  # any score could be made to fit the noise, and the intervals would collapse
            expected["score"] = zeros, 0.0
        return expected

    def _episode(self, rng: Generator, arms: list[Array]) -> tuple[Rows, float]:
        """A minibatch of rows, and the weight that scales its log likelihood up to all the data.

        Where there are many arms, an episode takes only some of them, since two rows of each could
        not tell an arm's level from its noise. The weight counts every arm as no larger than the
        smallest, because more rows of a large arm say nothing of how a rare one differs.
        """
        most = max(2, self.episode_rows // ARM_ROWS)
        taken = arms if len(arms) <= most else [arms[j] for j in rng.permutation(len(arms))[:most]]
        rows = _share_evenly(rng, taken, self.episode_rows)
        weight = len(arms) / len(taken) * max(1, min(map(len, taken)) * len(taken) / len(rows))
        n, p = self._rows.Z.shape
        weight *= n / (n + p)  # with more columns than rows, the prior could be made to fit noise
        # A normal likelihood takes a rare event for strong evidence, so binary rows count half.
        return self._rows.take(rows), weight / 2 if self.binary_ else weight

    def _adapt(self, prior: Prior, inducing: Array | None) -> Posterior:
        """The inner loop: exact, or through the inducing rows if there are any."""
        Z, arm, _ = self._rows
        if inducing is None:
            return _exact_posterior(prior, self._rows, self._covariance(prior, Z, arm))
        noise = self.noise(prior, Z, arm)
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

    def _effects(self, Z: Array, pair: Array, groups: Array, alpha: float) -> tuple[Array, Array]:
        """Two arms' mean outcomes, (2, m), and half the width of their difference's interval.

        Each of the m rows of `groups` weights the rows of Z, to pick one or to average them all.
        """
        outcomes = 0
        members = []
        for prior, known, weights, root in self.posteriors:
            both = groups @ self._in_arms(prior, Z, pair, known.Z, known.arm)
            v = both[1] - both[0]  # the covariance of the effects with the known outcomes
            k00, k10 = self._in_arms(prior, Z, pair, Z, np.full(len(Z), pair[0]))
            k01, k11 = self._in_arms(prior, Z, pair, Z, np.full(len(Z), pair[1]))
            before = np.sum(groups @ (k00 + k11 - k01 - k10) * groups, axis=1)  # the prior variance
            members.append((v @ weights, np.maximum(before - np.sum((v @ root) ** 2, axis=1), 0)))
            outcomes += both @ weights
        return outcomes / len(members), half_width(members, alpha)

    def effect_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[Array, Array]:
        """(low, high), each (n,), for the expected effect in people with that row's covariates."""
        table = self._table(X)
        pair = np.array(arm_pair(self.arms_, T0, T1))

        def bounds(Z: Array) -> Array:
            outcomes, half = self._effects(Z, pair, np.eye(len(Z)), alpha)
            return self._around(outcomes[..., None], half).T

        low, high = self._in_chunks(bounds, table).T
        return low, high

    def ate_interval(
        self, X: Any, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[float, float]:
        """(low, high) for the average effect over the rows of X."""
        table = self._table(X)
        pair = np.array(arm_pair(self.arms_, T0, T1))
        # This variance needs all pairs of rows. A sample of 1,000 overstates it very little.
        Z = self._x_scale.apply(table[np.random.default_rng(0).permutation(len(table))[:1000]])
        _, [half] = self._effects(Z, pair, np.full((1, len(Z)), 1 / len(Z)), alpha)
        low, high = self._around(self._in_chunks(self._predict, table)[:, pair].T, half).tolist()
        return low, high

    def _around(self, outcomes: Array, half: Array) -> Array:
        """The bounds of an effect, from two arms' standardised outcomes, averaged over a last axis.

        A floor can cut two outcomes to 0, and their effect with them. The floor may be wrong
        there, so the interval spans the effects with it and without it.
        """
        control, treated = self._to_units(outcomes).mean(-1)
        spread = self._y_spread
        effects = np.array([treated - control, spread * (outcomes[1] - outcomes[0]).mean(-1)])
        low, high = self._y_bounds
        if self.binary_:  # the fit has one noise level, but the noise grows as a risk nears a half
            middle = (control + treated) / 2
            spread = np.maximum(spread, np.sqrt(np.abs((middle - low) * (high - middle))))
        bounds = np.array([effects.min(0) - half * spread, effects.max(0) + half * spread])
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

    This is tempering. At full weight, q stays so wide that a real pattern in a rare arm is often
    not found.
    """
    return np.sum((mean**2 + np.exp(2 * log_spread)) / 2 - _TEMPERATURE * log_spread)


def _mirrored_normals(rng: Generator, size: Any) -> Iterator[Array]:
    """Antithetic normal draws: each is followed by its negative, so their errors cancel."""
    while True:
        normal = rng.normal(size=size)
        yield from (normal, -normal)


def _share_evenly(rng: Generator, arms: list[Array], total: int, odds: Array = None) -> Array:
    """`total` random rows, as evenly over the arms as their sizes allow, and 2 or more of each."""
    chosen = []
    for done, rows in enumerate(sorted(arms, key=len)):
        size = min(len(rows), max(2, total // (len(arms) - done)))
        p = None if odds is None else odds[rows] / odds[rows].sum()
        chosen.append(rng.choice(rows, size, replace=False, p=p))
        total -= size
    return np.concatenate(chosen)


def _ridge_score(rows: Rows, p: int) -> Array:
    """The weights of a ridge regression within arms, scaled to give a score of variance 1."""
    within = rows.Z[:, :p].copy()
    for own in rows_by_arm(rows.arm):
        within[own] -= within[own].mean(0)
    w = np.linalg.solve(within.T @ within + 10 * np.eye(p), rows.y @ within)
    return w * p**0.5 / (np.std(within @ w) + 1e-9)


def _projected_posterior(
    kernel: Callable, prior: Prior, rows: Rows, noise: Array, inducing: Array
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
