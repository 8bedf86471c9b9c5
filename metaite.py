"""MetaITE: second-order MAML in which the treatment arms are the tasks.

One network f = h∘g is trained so that a gradient step on an arm's rows turns it into a model of
that arm. `MetaITE.paper()` is the algorithm of Zhou, Yao, Xu, Wang and Zhu (2022), whose equations
are cited below; `MetaITE()` changes a few settings so that it estimates effects well. Neither gives
intervals. Copy this file with nets.py, estimator.py and metaite_inputs.py, and with lowrank.py for
`fast=True`.
"""

import copy
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import autograd.numpy as np
from autograd import grad
from autograd.tracer import getval
from numpy.random import Generator

import nets
from estimator import Estimator, Ramps, rows_by_arm
from nets import Array, Params, Tree, tree_map


class Tasks(NamedTuple):
    """One outer step's data. Every x is (tasks, K, p) and every y is (tasks, K, 1)."""

    x_support: Array
    y_support: Array
    x_query: Array
    y_query: Array
    x_target: Array  # rows of the target arm, which MMD compares with the support rows


def adapt(
    params: Tree,
    loss: Callable[[Tree], Array],
    inner_lr: float,
    steps: int = 1,
    second_order: bool = True,
) -> Tree:
    """The inner loop, Eq. 6: θ ← θ - α·∇loss(θ), `steps` times."""
    for _ in range(steps):
        gradient = grad(loss)(params)  # itself a function of θ: hence the second order
        if not second_order:
            gradient = tree_map(getval, gradient)  # first-order MAML treats it as a constant
        params = tree_map(lambda w, g: w - inner_lr * g, params, gradient)
    return params


def meta_loss(
    params: Params, tasks: Tasks, s: "MetaITE", binary: bool, join: Callable = operator.add
) -> Array:
    """Eq. 12 under the settings s: μ·L_query + ε·L_support + γ·MMD² + weight decay."""
    query_loss, support_loss = _losses_after_adapting(params, tasks, s, binary)
    discrepancy = _discrepancy(params, tasks, s) if s.mmd_weight else 0.0
    fit = s.query_weight * query_loss + s.support_weight * support_loss
    penalty = s.mmd_weight * discrepancy + nets.weight_penalty(params, s.decay, s.sparsity)
    return join(fit, penalty)  # fit + penalty, unless nets.Objective weighs them


def meta_train(
    s: "MetaITE", Z: Array, arm: Array, y: Array, binary: bool, rng: Generator
) -> tuple[Params, nets.History]:
    """Algorithm 1: draw tasks, take an Adam step on the meta-loss (Eq. 10), repeat."""
    Z, y, arms = Z.astype("f"), y.astype("f")[:, None], rows_by_arm(arm)

    def next_tasks(_: Params, rng: Generator = rng) -> Tasks:
        support, query, target = draw_episode(rng, arms, s.tasks, s.shots, s.same_arm)
        return Tasks(Z[support], y[support], Z[query], y[query], Z[target])

    start = nets.init_mlp(rng, [Z.shape[1], *s.encoder, *s.head, 1], first_scale=s.first_scale)
    if s.fast:
        s = _checked(s, start, next_tasks(start, copy.deepcopy(rng)), binary)
    objective = nets.Objective(s.steps, s.relative_loss)
    loss = partial(meta_loss, s=s, binary=binary, join=objective)
    params, history = nets.train(
        loss, start, next_tasks, steps=s.steps, lr=s.outer_lr, average=s.average, blame=_BLAME
    )
    return params, history | {"fit": objective.fits}


def summed_loss(params: Params, x: Array, y: Array, binary: bool) -> Array:
    """Eqs. 5 and 9: the loss of the net on some rows."""
    return np.sum(nets.row_loss(nets.mlp(params, x), y, binary))


def predict_adapted(
    params: Params,
    x_support: Array,
    y_support: Array,
    x: Array,
    rate: float,
    steps: int,
    binary: bool,
    second_order: bool = True,
) -> Array:
    """For each task: adapt on its support rows, then predict at its x.

    Each task gets its own copy of the weights, along a first axis. A copy meets only its own
    task's rows, so one gradient of the total loss adapts them all.
    """
    copies = tree_map(lambda w: w + np.zeros((len(x), 1, 1), "f"), params)
    support_loss = partial(summed_loss, x=x_support, y=y_support, binary=binary)
    return nets.mlp(adapt(copies, support_loss, rate, steps, second_order), x)


def _losses_after_adapting(
    params: Params, tasks: Tasks, s: "MetaITE", binary: bool
) -> tuple[Array, Array]:
    """L_query (Eq. 9) and L_support (Eqs. 7 and 8), each a mean over the tasks."""
    inner_loop = predict_adapted
    if s.fast:
        from lowrank import predict_adapted as inner_loop
    K = tasks.y_query.shape[1]
    divisor = 1 if s.sum_losses else K
    x = np.concatenate([tasks.x_query, tasks.x_support], axis=1)
    y = np.concatenate([tasks.y_query, tasks.y_support], axis=1)
    rate = s.inner_lr / divisor
    out = inner_loop(
        params, tasks.x_support, tasks.y_support, x, rate, s.inner_steps, binary, s.second_order
    )
    losses = nets.row_loss(out, y, binary) / (divisor * len(x))
    return np.sum(losses[:, :K]), np.sum(losses[:, K:])


def _discrepancy(params: Params, tasks: Tasks, s: "MetaITE") -> Array:
    """Eq. 11: MMD² between what the unadapted g makes of the support and the target rows."""
    g = partial(nets.hidden, params[: len(s.encoder)])
    return mmd2(g(tasks.x_support), g(tasks.x_target), width=s.encoder[-1] ** 0.5)


def mmd2(a: Array, b: Array, width: float = 1.0) -> Array:
    """Eq. 1: MMD² of the rows of a and b, with k(u, v) = exp(-‖u - v‖²/width²).

    This is the biased estimate, which is never negative. Leading axes are averaged over.
    """

    def mean_kernel(u: Array, v: Array) -> Array:
        return nets.mean(np.exp(nets.squared_distances(u, v) / -(width**2)))

    return mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)


def draw_episode(
    rng: Generator, arms: list[Array], tasks: int, shots: int, same_arm: bool
) -> tuple[Array, Array, Array]:
    """Row numbers for support, query and MMD's target, each (tasks, shots).

    `arms` holds each arm's row numbers. The target is the smallest arm, the last on a tie.
    """

    def sample(rows: Array) -> Array:
        return np.array([_draw(rng, rows, shots) for _ in range(tasks)])

    target = min(reversed(arms), key=len)
    if not same_arm:  # as published: adapt on one source arm, and be judged on the target arm
        sources = [rows for rows in arms if rows is not target]
        support, query = sample(sources[rng.integers(len(sources))]), sample(target)
        return support, query, query
    # The default: adapt on half of an arm, and be judged on its other half. Choosing arms in
    # proportion to √size hears the rare ones without learning their few rows by heart.
    weights = np.sqrt([len(rows) for rows in arms])
    support, query = np.zeros((2, tasks, shots), int)
    for task, j in enumerate(rng.choice(len(arms), tasks, p=weights / weights.sum())):
        rows = rng.choice(arms[j], min(len(arms[j]), 2 * shots), replace=False)
        support[task] = np.resize(rows[0::2], shots)  # a small arm's rows are repeated
        query[task] = np.resize(rows[1::2], shots)
    return support, query, rng.choice(target, (tasks, shots))


def _draw(rng: Generator, rows: Array, count: int) -> Array:
    return rng.choice(rows, count, replace=len(rows) < count)


def _checked(s: "MetaITE", params: Params, tasks: Tasks, binary: bool) -> "MetaITE":
    """s, or s without `fast` if lowrank.py's meta-gradient is not that of the code above."""
    plain, params = s.clone().set_params(fast=False), tree_map(np.float64, params)
    with np.errstate(all="ignore"):
        a, b = (nets.flatten(grad(meta_loss)(params, tasks, c, binary))[0] for c in (s, plain))
        disagree = np.linalg.norm(a - b) > 1e-5 * np.linalg.norm(b)
    if disagree:
        warnings.warn(
            "fast=True is ignored: lowrank.py disagrees with the plain inner loop, as it does "
            "after an edit to the net or to adapt. Set fast=False to silence this.",
            stacklevel=2,
        )
    return plain if disagree else s


def refit(params: Params, x: Array, y: Array, binary: bool) -> tuple[Params, Array]:
    """Finish adapting in closed form: ridge regression on what the net still gets wrong.

    It corrects the last layer, and adds a term x·skip that leans on the inputs which the net uses.
    This is one Newton step, with the curvature of squared error or of cross-entropy. Fits with and
    without that term, at many penalties, are averaged by their marginal likelihood. So a clean
    pattern is taken in full, and noise is left alone.
    """
    *layers, (W, b) = params
    out = nets.mlp(params, x)
    curvature = nets.sigmoid(out) * nets.sigmoid(-out) + 0.01 if binary else 2.0
    residual = -nets.row_loss_slope(out, y, binary) / curvature
    last = np.hstack([nets.hidden(layers, x), np.ones((len(x), 1))])
    inputs, target = np.sqrt(curvature) * np.hstack([last, x]), np.sqrt(curvature) * residual
    use = np.sqrt(np.linalg.norm(params[0][0], axis=1)) + 1e-9
    costs, fits = [], []
    for skip in (0 * use, use / use.max()):
        scales = np.concatenate([np.ones(last.shape[1]), skip])
        cost, weights = _ridge(scales * inputs, target[:, 0], known_noise=binary)
        costs.append(cost)
        fits.append(scales * weights)
    likelihood = np.exp(np.min(costs) - np.concatenate(costs))
    average = likelihood @ np.vstack(fits) / likelihood.sum()
    dW, db, skip = np.split(average[:, None], [len(W), len(W) + 1])
    return [*layers, (W + dW, b + db)], skip


def _ridge(inputs: Array, target: Array, known_noise: bool) -> tuple[Array, Array]:
    """For each penalty, minus the log marginal likelihood and a row of weights."""
    U, sigma, Vt = np.linalg.svd(inputs, full_matrices=False)
    along, penalties = target @ U, np.logspace(-4, 4, 33)[:, None]
    kept = sigma**2 / (sigma**2 + penalties)  # the share of each direction that is fitted
    left = np.maximum(target @ target - kept @ along**2, 1e-12)
    misfit = left if known_noise else len(target) * np.log(left)
    costs = (misfit - np.sum(np.log1p(-kept), axis=1)) / 2
    return costs, sigma * along / (sigma**2 + penalties) @ Vt


@dataclass(eq=False, kw_only=True)
class MetaITE(Estimator):
    """The estimator. docs/paper.md gives the reason for each setting's two values."""

    encoder: tuple[int, ...] = (64, 32)  # the widths of g
    head: tuple[int, ...] = (32,)  # the widths of h
    steps: int = 600  # outer steps
    tasks: int = 5  # tasks in each
    shots: int = 64  # K: support rows, and query rows, in a task
    inner_steps: int = 1
    inner_lr: float = 0.04  # α
    outer_lr: float = 0.006  # β
    query_weight: float = 1.0  # μ
    support_weight: float = 0.0  # ε
    mmd_weight: float = 0.0  # γ
    decay: float = 0.015  # on half the squared weights
    sparsity: float = 0.06  # on the length of each input's first-layer weights
    same_arm: bool = True  # support and query come from one arm, not from source and target
    sum_losses: bool = False  # sum the loss over a task's rows, in place of the mean
    relative_loss: bool = True  # divide the loss by its recent size: see nets.Objective
    first_scale: float = 0.3  # shrinks the first layer's starting weights
    average: float = 0.1  # average the last weights: see nets.train
    ramps: bool = True  # the net also sees each covariate's rank, and soft thresholds in it
    adapt_rows: int = 0  # rows of an arm to adapt on before predicting; 0 is all of them
    closed_form: bool = True  # finish adapting with `refit`
    second_order: bool = True
    fast: bool = False  # use lowrank.py, which pays with a large net and few shots
    _logistic: ClassVar[bool] = True

    @classmethod
    def paper(cls, **overrides: Any) -> "MetaITE":
        """The algorithm and the settings as published."""
        return cls(**_PAPER).set_params(**overrides)

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self._ramps = Ramps.of(Z, 5 if self.ramps else 0)
        x = self._inputs(Z)
        # The net would learn an outlier by heart, so y is clipped at 5 deviations, or where a line
        # in the covariates says that it should lie. Adapting sees y whole, and so keeps its mean.
        line = Z @ np.linalg.lstsq(Z, y, rcond=None)[0]
        limit = np.maximum(5, np.abs(line))
        clipped = np.clip(y, -limit, limit)
        self.params_, self.history_ = meta_train(self, x, arm, clipped, self.binary_, rng)
        self._adapted = [self._adapt_to(x[rows], y[rows], rng) for rows in rows_by_arm(arm)]

    def _add_arm(self, j: int, Z: Array, y: Array, rng: Generator) -> None:
        self._adapted = list(self._adapted)
        self._adapted.insert(j, self._adapt_to(self._inputs(Z), y, rng))

    def _adapt_to(self, x: Array, y: Array, rng: Generator) -> tuple[Params, Array]:
        """Algorithm 2, done once for each arm so that predictions repeat."""
        rows = _draw(rng, np.arange(len(x)), self.adapt_rows) if self.adapt_rows else slice(None)
        x, y = x[rows], y[rows, None]
        loss = partial(summed_loss, x=x, y=y, binary=self.binary_)
        rate = self.inner_lr / (1 if self.sum_losses else len(x))
        with np.errstate(all="ignore"):
            params = adapt(self.params_, loss, rate, self.inner_steps)
            before, after = loss(self.params_) / len(x), loss(params) / len(x)
        nets.check_loss(after, 10 + 10 * before, _BLAME)
        if self.closed_form:
            return refit(params, x, y, self.binary_)
        return params, np.zeros((x.shape[1], 1))

    def _inputs(self, Z: Array) -> Array:
        """Ranks spread out the bulk of a skewed covariate, and ramps make a threshold easy."""
        ranks, ramps = self._ramps.apply(Z)
        graded = np.bincount(self._ramps.column, minlength=Z.shape[1]) > 1  # not yes or no
        return np.hstack([Z, ranks[:, graded], ramps[:, graded[self._ramps.column]]])

    def _predict(self, Z: Array) -> Array:
        x = self._inputs(Z)
        out = np.hstack([nets.mlp(params, x) + x @ skip for params, skip in self._adapted])
        return nets.sigmoid(out) if self.binary_ else out


_BLAME = "inner_lr (or, if that does not help, outer_lr)"
_PAPER: dict[str, Any] = dict(
    encoder=(256, 128), head=(128, 128, 64, 64), steps=15_000, shots=8, adapt_rows=40,
    inner_steps=4, inner_lr=0.001, outer_lr=0.001, support_weight=0.9, mmd_weight=1.0,
    decay=0.05, sparsity=0.0, same_arm=False, sum_losses=True, relative_loss=False,
    first_scale=1.0, average=0.0, ramps=False, closed_form=False, fast=True,
)  # fmt: skip
