"""MetaITE: model-agnostic meta-learning (MAML) in which the treatment arms are the tasks.

MAML learns an initialisation: weights θ from which a few gradient steps on an arm's rows give a
good model of that arm. Those steps are the inner loop, and the rows that they use are the support
set. The adapted network is then scored on other rows, the query set, and the outer loop changes θ
to improve that score. The network f is a flexible regression in two parts, f(x) = h(g(x)). The
encoder g turns the covariates into features, and the head h turns those into a prediction. The
difference between two arms' predictions is an individual treatment effect (ITE).

`MetaITE.paper()` is the algorithm of Zhou, Yao, Xu, Wang and Zhu (2022), whose equations are cited
below. `MetaITE()` changes some of its settings so that it estimates effects well. Neither gives
intervals. Copy this file with nets.py and estimator.py.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import autograd.numpy as np
from autograd import elementwise_grad, grad
from autograd.tracer import getval
from numpy.random import Generator

import nets
from estimator import Estimator, Ramps, rows_by_arm
from nets import Array, Params, Tree, tree_map


class Tasks(NamedTuple):
    """The data for one outer step. Every x is (tasks, K, p) and every y is (tasks, K, 1)."""

    x_support: Array
    y_support: Array
    x_query: Array
    y_query: Array
    x_target: Array  # rows of the smallest arm, which MMD compares with the support rows


def adapt(
    params: Tree,
    loss: Callable[[Tree], Array],
    inner_lr: float,
    steps: int = 1,
    second_order: bool = True,
) -> Tree:
    """The inner loop, Eq. 6: θ ← θ - α·∇loss(θ), `steps` times.

    The outer loop differentiates through these steps. The gradient is itself a function of θ, so
    that takes second derivatives of the loss. First-order MAML leaves them out.
    """
    for _ in range(steps):
        gradient = grad(loss)(params)
        if not second_order:
            gradient = tree_map(getval, gradient)  # autograd now treats it as a constant
        params = tree_map(lambda w, g: w - inner_lr * g, params, gradient)
    return params


def summed_loss(params: Params, x: Array, y: Array, binary: bool) -> Array:
    """Eqs. 5 and 9: the loss of the network, summed over some rows."""
    return np.sum(nets.row_loss(nets.mlp(params, x), y, binary))


def inner_loop(params: Params, x: Array, y: Array, s: "MetaITE", binary: bool) -> Params:
    """Adapt the network to the rows x and y, under the settings s.

    x and y may hold several tasks along a first axis. Each task then gets its own copy of the
    weights. A copy affects only its own task's loss, so one gradient of the total adapts them all.
    """
    copies = tree_map(lambda w: w + np.zeros((*x.shape[:-2], 1, 1), "f"), params)
    loss = partial(summed_loss, x=x, y=y, binary=binary)
    rate = s.inner_lr / s.divisor(x)
    return adapt(copies, loss, rate, s.inner_steps, s.second_order)


def mmd2(a: Array, b: Array, width: float = 1.0) -> Array:
    """Eq. 1: the squared maximum mean discrepancy (MMD) between the rows of a and those of b.

    MMD is a distance between two samples. It is large when rows are more similar to their own
    sample than to the other, by the RBF kernel k(u, v) = exp(-‖u - v‖²/width²). This is the biased
    estimate, which is never negative. If there are several tasks, it is their mean.
    """

    def mean_kernel(u: Array, v: Array) -> Array:
        return nets.mean(np.exp(nets.squared_distances(u, v) / -(width**2)))

    return mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)


def meta_loss(
    params: Params, tasks: Tasks, s: "MetaITE", binary: bool, join: Callable = np.add
) -> Array:
    """Eq. 12: μ·L_query + ε·L_support + γ·MMD² + weight decay, as a mean over the tasks.

    `join` adds the loss on the data to the penalties. Training passes a `nets.Objective` for it.
    """
    # Eqs. 7 to 9: adapt on the support set, and then take the loss on both sets.
    x = np.concatenate([tasks.x_query, tasks.x_support], axis=1)
    y = np.concatenate([tasks.y_query, tasks.y_support], axis=1)
    out = s.predict_adapted(params, tasks.x_support, tasks.y_support, x, binary)
    losses = nets.row_loss(out, y, binary) / (s.divisor(tasks.x_query) * len(x))
    K = tasks.x_query.shape[1]
    fit = s.query_weight * np.sum(losses[:, :K]) + s.support_weight * np.sum(losses[:, K:])

    penalty = nets.weight_penalty(params, s.decay, s.sparsity)
    # Eq. 11: the arms hold different kinds of people. If their features look alike all the same,
    # what the head learns from one arm should carry over to the people of another.
    if s.mmd_weight:
        g = partial(nets.hidden, params[: len(s.encoder)])
        width = s.encoder[-1] ** 0.5
        penalty = penalty + s.mmd_weight * mmd2(g(tasks.x_support), g(tasks.x_target), width)
    return join(fit, penalty)


def meta_train(
    s: "MetaITE", Z: Array, arm: Array, y: Array, binary: bool, rng: Generator
) -> tuple[Params, nets.History]:
    """Algorithm 1: draw tasks, take an Adam step on the meta-loss (Eq. 10), and repeat.

    Returns the learnt initialisation and the loss curves.
    """
    Z = Z.astype("f")
    y = y.astype("f")[:, None]
    arms = rows_by_arm(arm)

    current = s  # the same settings, except that `check_step` may shorten the inner step

    def next_tasks(params: Params) -> Tasks:
        nonlocal current
        support, query, target = draw_episode(rng, arms, s.tasks, s.shots, s.same_arm)
        step = len(objective.fits) + 1
        if step == s.steps or step % 20 == 1:
            # By the last step, adapting to an arm must not make the fit to that arm worse, beyond
            # rounding. The published tasks are exempt, because they are scored on another arm.
            limit = 1.0001 if step == s.steps and s.same_arm else np.inf
            current = check_step(params, Z[support], y[support], s, binary, limit)
        return Tasks(Z[support], y[support], Z[query], y[query], Z[target])

    objective = nets.Objective(s.steps, s.relative_loss)
    start = nets.init_mlp(rng, [Z.shape[1], *s.encoder, *s.head, 1], first_scale=s.first_scale)
    params, history = nets.train(
        lambda params, tasks: meta_loss(params, tasks, current, binary, objective),
        start,
        next_tasks,
        steps=s.steps,
        lr=s.outer_lr,
        average=s.average,
        blame=_BLAME,
    )
    return params, history | {"fit": objective.fits}


def draw_episode(
    rng: Generator, arms: list[Array], tasks: int, shots: int, same_arm: bool
) -> tuple[Array, Array, Array]:
    """Draw an episode, which is the batch of tasks for one outer step.

    `arms` holds each arm's row numbers. The result is row numbers too, each (tasks, shots): for the
    support sets, the query sets and the target arm. The paper calls the smallest arm the target and
    the others sources. If several are smallest, we take the last.
    """

    def sample(rows: Array) -> Array:
        return np.array([_draw(rng, rows, shots) for _ in range(tasks)])

    target = min(reversed(arms), key=len)
    if not same_arm:  # as published: adapt on one source arm, and score on the target arm
        sources = [rows for rows in arms if rows is not target]
        support = sample(sources[rng.integers(len(sources))])
        query = sample(target)
        return support, query, query
    # The default: adapt on some rows of an arm, and score on other rows of the same arm. Arms are
    # sampled with probability ∝ √size. Uniform sampling would overfit the rare arms, and sampling
    # by size would ignore them.
    sizes = np.array([len(rows) for rows in arms])
    weights = np.sqrt(sizes)
    # If the typical arm is too small to fill both sets, we use fewer shots and more tasks.
    half = round(weights @ sizes / weights.sum() / 2)
    if half < shots:
        tasks, shots = max(tasks, min(len(arms), tasks * shots // half)), half
    support, query = np.zeros((2, tasks, shots), int)
    for task, j in enumerate(rng.choice(len(arms), tasks, p=weights / weights.sum())):
        rows = rng.choice(arms[j], min(len(arms[j]), 2 * shots), replace=False)
        support[task] = np.resize(rows[0::2], shots)  # a small arm's rows are repeated
        query[task] = np.resize(rows[1::2], shots)
    return support, query, rng.choice(target, (tasks, shots))


def _draw(rng: Generator, rows: Array, count: int) -> Array:
    """Sample without replacement, unless there are too few rows for that."""
    return rng.choice(rows, count, replace=len(rows) < count)


@np.errstate(all="ignore")  # an overflow is reported below, in plainer words
def check_step(
    params: Params, x: Array, y: Array, s: "MetaITE", binary: bool, limit: float
) -> "MetaITE":
    """Try the inner loop on the rows x and y, and return the settings with which to go on.

    A gradient step is stable only while α·curvature < 2. A longer step jumps across the minimum
    and lands higher up. If that multiplies the median task's loss by over `limit`, we stop.

    Second-order MAML sees how the curvature affects the step, and so learns to keep it low.
    First-order MAML does not, and its curvature grows until the inner loop diverges. So for first
    order we backtrack: α is halved until even a step four times as long would lower the loss.
    """

    def loss(inner_lr: float) -> Array:
        adapted = inner_loop(params, x, y, replace(s, inner_lr=inner_lr), binary)
        return 1 + np.mean(nets.row_loss(nets.mlp(adapted, x), y, binary), -2)  # 1 avoids 0/0

    before = loss(0)
    nets.check_loss(np.max(before), np.inf)  # only a NaN gradient can spoil a step of length 0
    if s.backtracking and not s.second_order:
        while not np.median(loss(4 * s.inner_lr) / before) <= 1:  # "not <=" catches NaN too
            s = replace(s, inner_lr=s.inner_lr / 2)
    if not np.median(loss(s.inner_lr) / before) <= limit:
        raise ValueError(
            "The inner loop diverged: its steps raise the loss that they should lower. "
            f"Lower {_BLAME}, or look for extreme values in X."
        )
    return s


def refit(params: Params, x: Array, y: Array, binary: bool) -> tuple[Params, Array]:
    """Finish adapting in closed form, by ridge regression on the network's residuals.

    Ridge regression is least squares with a penalty on large coefficients. We regress on two sets
    of features. One is the last hidden layer, and its coefficients are added to the output layer's
    weights. The other is x itself, which adds a straight line that skips the network.
    Returns the corrected network, and that line's slopes: the output is mlp(params, x) + x·skip.
    """
    _check_row_loss(binary)
    *layers, (W, b) = params
    features = np.hstack([nets.hidden(layers, x), np.ones((len(x), 1)), x])

    # For a continuous outcome, we simply regress the residuals on those features. For a binary one,
    # each residual is divided by the loss's curvature (its second derivative), and each row is
    # weighted by it. That is one step of Newton's method for logistic regression.
    out = nets.mlp(params, x)
    mean = nets.expected(out, binary)
    curvature = mean * (1 - mean) + 0.01 if binary else 2.0  # 0.01 bounds the step near 0 and 1
    residual = (y - mean) / (curvature if binary else 1)
    root = np.sqrt(curvature)

    # We average over two priors. Under the first, there is no skip connection. Under the second,
    # an input may have a larger skip weight the more the network's first layer uses it.
    use = np.linalg.norm(params[0][0], axis=1) ** 0.5 + 1e-9
    priors = [np.append(np.ones(len(W) + 1), skip) for skip in (0 * use, use / use.max())]

    target = np.ravel(root * residual)
    correction = _bayesian_ridge(root * features, target, priors, binary)[:, None]
    dW, db, skip = np.split(correction, [len(W), len(W) + 1])

    # Ridge shrinks the intercept like any other coefficient, so with noisy outcomes it stays too
    # small however many rows there are. So the arm's level now gets a prior of its own, which
    # counts as 10 rows that agree with the model. A large arm keeps its mean, and a tiny one is
    # still shrunk. We find the level by bisection, since a sigmoid leaves no closed form.
    out = out + features @ correction
    goal = (y.sum() + 10 * nets.expected(out, binary).mean()) / (len(y) + 10)
    level = 0.0
    for step in 0.5 ** np.arange(-4, 40):
        level += step * np.sign(goal - nets.expected(out + level, binary).mean())
    return [*layers, (W + dW, b + db + level)], skip


def _bayesian_ridge(X: Array, y: Array, priors: list[Array], unit_noise: bool) -> Array:
    """Ridge coefficients, averaged over priors and penalties: Bayesian model averaging.

    Each fit is weighted by its marginal likelihood, which is the probability that it gave to y
    before seeing it. A clear pattern thus gets a small penalty, and pure noise a large one.
    A prior sets each coefficient's relative standard deviation: w ~ N(0, noise·prior²/penalty).
    The variance of the noise is 1 if `unit_noise` is true, and is estimated otherwise.
    """
    fits = []
    log_likelihoods = []
    for prior in priors:
        # The singular value decomposition rotates the features into uncorrelated ones, of lengths
        # sigma. Each then has a one-variable regression to itself, so a new penalty is cheap.
        U, sigma, Vt = np.linalg.svd(prior * X, full_matrices=False)
        along = y @ U
        for penalty in np.logspace(-4, 4, 33):
            slopes = sigma * along / (sigma**2 + penalty)
            fits.append(prior * (slopes @ Vt))
            unexplained = max(y @ y - (sigma * slopes) @ along, 1e-12)
            misfit = unexplained if unit_noise else len(y) * np.log(unexplained)
            complexity = np.sum(np.log1p(sigma**2 / penalty))
            log_likelihoods.append(-(misfit + complexity) / 2)
    return nets.softmax(np.array(log_likelihoods)) @ fits


@dataclass(eq=False, kw_only=True)
class MetaITE(Estimator):
    """The estimator. docs/paper.md gives the reason for each setting's two values."""

    # The paper's settings
    encoder: tuple[int, ...] = (64, 32)  # the widths of g
    head: tuple[int, ...] = (32,)  # the widths of h
    steps: int = 600  # steps of the outer loop
    tasks: int = 5  # tasks in each of those steps
    shots: int = 64  # K: the rows in a support set, and in a query set
    inner_steps: int = 1
    inner_lr: float = 0.04  # α
    outer_lr: float = 0.006  # β
    query_weight: float = 1.0  # μ
    support_weight: float = 0.0  # ε
    mmd_weight: float = 0.0  # γ
    decay: float = 0.015  # weight decay: a penalty on half the sum of squared weights
    sum_losses: bool = False  # sum the loss over a task's rows, in place of the mean
    adapt_rows: int = 0  # rows of an arm to adapt on before predicting; 0 is all of them
    second_order: bool = True

    # Our additions, mostly regularisation, which `paper` turns off
    same_arm: bool = True  # support and query come from one arm, not from source and target
    sparsity: float = 0.06  # a penalty that switches irrelevant inputs off (a group lasso)
    relative_loss: bool = True  # divide the loss by its recent size: see nets.Objective
    first_scale: float = 0.3  # shrinks the first layer's initial weights
    average: float = 0.1  # Polyak averaging of the weights: see nets.train
    ramps: bool = True  # add each covariate's rank, and piecewise-linear features of that rank
    closed_form: bool = True  # finish adapting with `refit`
    winsorise: bool = True  # meta-train on outcomes that are clipped at 5 standard deviations
    backtracking: bool = True  # shorten a first-order inner step that is too long: see `check_step`

    _logistic = True

    @classmethod
    def paper(cls, **overrides: Any) -> "MetaITE":
        """The algorithm and the settings as published. docs/paper.md lists our readings of them.

        One fit takes about a quarter of an hour. `metaite_lab.lowrank.FastMetaITE.paper()` runs the
        same algorithm in a third of the time. The quick way, which takes seconds, is to shrink the
        fit as well: `FastMetaITE.paper(encoder=(64, 32), head=(32, 32), steps=500)`.
        """
        return cls(
            encoder=(256, 128), head=(128, 128, 64, 64), steps=15_000, shots=8, adapt_rows=40,
            inner_steps=4, inner_lr=0.001, outer_lr=0.001, support_weight=0.9, mmd_weight=1.0,
            decay=0.05, sparsity=0.0, same_arm=False, sum_losses=True, relative_loss=False,
            first_scale=1.0, average=0.0, ramps=False, closed_form=False, winsorise=False,
            backtracking=False,
        ).set_params(**overrides)  # fmt: skip

    def divisor(self, x: Array) -> int:
        """What a task's summed loss is divided by: 1, or its number of rows."""
        return 1 if self.sum_losses else x.shape[-2]

    def predict_adapted(
        self, params: Params, x_support: Array, y_support: Array, x: Array, binary: bool
    ) -> Array:
        """For each task: adapt on its support rows, then predict at its x."""
        return nets.mlp(inner_loop(params, x_support, y_support, self, binary), x)

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._ramps = Ramps.of(Z, 5) if self.ramps else None
        x = self._inputs(Z)
        # Meta-training would overfit a huge outcome, so we winsorise: y is clipped at 5 standard
        # deviations, or at a linear model's prediction if that is further out. Afterwards each arm
        # adapts to its unclipped outcomes, so large values still count in full.
        limit = np.maximum(5, np.abs(Z @ np.linalg.lstsq(Z, y, rcond=None)[0]))
        clipped = np.clip(y, -limit, limit) if self.winsorise else y
        self.params_, self.history_ = meta_train(self, x, arm, clipped, self.binary_, rng)
        self._adapted = [self.adapt_to_arm(x[rows], y[rows], rng) for rows in rows_by_arm(arm)]

    def _add_arm(self, j: int, Z: Array, y: Array, rng: Generator) -> None:
        adapted = self.adapt_to_arm(self._inputs(Z), y, rng)
        self._adapted = [*self._adapted[:j], adapted, *self._adapted[j:]]

    def adapt_to_arm(self, x: Array, y: Array, rng: Generator) -> tuple[Params, Array]:
        """Algorithm 2: adapt the initialisation to one arm. Returns the network and its `skip`.

        This is done once for each arm, during `fit`, so repeated predictions agree.
        """
        rows = _draw(rng, np.arange(len(x)), self.adapt_rows) if self.adapt_rows else slice(None)
        x = x[rows]
        y = y[rows, None]
        s = check_step(self.params_, x, y, self, self.binary_, limit=10)
        params = inner_loop(self.params_, x, y, s, self.binary_)
        if self.closed_form:
            return refit(params, x, y, self.binary_)
        return params, np.zeros((x.shape[1], 1))

    def _inputs(self, Z: Array) -> Array:
        """The network's inputs. Ranks help with a skewed covariate, and ramps with a threshold."""
        if self._ramps is None:
            return Z
        ranks, ramps = self._ramps.apply(Z)
        graded = np.array([len(values) > 2 for values, _ in self._ramps.tables])  # not binary
        return np.hstack([Z, ranks[:, graded], ramps[:, graded[self._ramps.column]]])

    def _predict(self, Z: Array) -> Array:
        x = self._inputs(Z)
        out = np.hstack([nets.mlp(params, x) + x @ skip for params, skip in self._adapted])
        return nets.expected(out, self.binary_)


def _check_row_loss(binary: bool) -> None:
    """Warn if `row_loss` was edited into a loss that `refit` does not minimise.

    `refit` assumes a slope of prediction - y. Any multiple of that has the same minimum.
    """
    out = np.linspace(-5, 5, 20)
    y = np.arange(20.0) % 2
    ratio = elementwise_grad(nets.row_loss)(out, y, binary) / (nets.expected(out, binary) - y)
    if not np.allclose(ratio, ratio[0]):
        warnings.warn(
            f"refit minimises {'cross-entropy' if binary else 'squared error'}, and not the edited "
            "row_loss, so it predicts means. For your loss alone, set closed_form=False.",
            stacklevel=2,
        )


_BLAME = "inner_lr (or, if that does not help, outer_lr)"
