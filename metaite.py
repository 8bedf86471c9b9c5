"""MetaITE: second-order MAML in which the treatment arms are the tasks.

One network f = h∘g is trained so that a few gradient steps on an arm's rows turn it into a model
of that arm. `MetaITE.paper()` is the algorithm of Zhou, Yao, Xu, Wang and Zhu (2022), whose
equations are cited below; `MetaITE()` changes a few settings so that it estimates effects well.
Neither gives intervals. Copy this file with nets.py, lowrank.py and estimator.py.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import autograd.numpy as np
from autograd import grad
from autograd.tracer import getval
from numpy.random import Generator

import lowrank
import nets
from estimator import Estimator, rows_by_arm
from nets import Array, Params, Tree, hidden, mean, mlp, row_loss, tree_map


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


def summed_loss(params: Params, x: Array, y: Array, binary: bool) -> Array:
    """Eqs. 5 and 9: the loss of the net on some rows."""
    return np.sum(row_loss(mlp(params, x), y, binary))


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
    """For each task: adapt on its support rows, then predict at its x. lowrank.py is faster."""
    outputs = []
    for xs, ys, rows in zip(x_support, y_support, x, strict=True):
        support_loss = partial(summed_loss, x=xs, y=ys, binary=binary)
        outputs.append(mlp(adapt(params, support_loss, rate, steps, second_order), rows))
    return np.stack(outputs)


def mmd2(a: Array, b: Array, width: float = 1.0) -> Array:
    """Eq. 1: MMD² of the rows of a and b, with k(u, v) = exp(-‖u - v‖²/width²).

    This is the biased estimate, which is never negative. Leading axes are averaged over.
    """
    m, n, both = a.shape[-2], b.shape[-2], np.concatenate([a, b], axis=-2)
    similarity = np.exp(nets.squared_distances(both, both) * (-1 / width**2))
    # These signs give mean k(a, a) + mean k(b, b) - 2·mean k(a, b) in one sum.
    signs = np.repeat([1 / m, -1 / n], [m, n]).astype(similarity.dtype)
    return mean(similarity * np.outer(signs, signs)) * (m + n) ** 2


def meta_loss(
    params: Params, tasks: Tasks, s: "MetaITE", binary: bool, join: Callable = operator.add
) -> Array:
    """Eq. 12 under the settings s: μ·L_query + ε·L_support + γ·MMD² + weight decay."""
    x, y, K = tasks.x_query, tasks.y_query, tasks.y_query.shape[1]
    weights = [s.query_weight] * K
    if s.support_weight:  # L_support is taken after adapting, as in Eqs. 7 and 8
        x, y = np.hstack([x, tasks.x_support]), np.hstack([y, tasks.y_support])
        weights += [s.support_weight] * K
    per_row = 1 if s.sum_losses else 1 / K
    inner_loop = lowrank.predict_adapted if s.fast else predict_adapted
    how = s.inner_lr * per_row, s.inner_steps, binary, s.second_order
    out = inner_loop(params, tasks.x_support, tasks.y_support, x, *how)
    fit = per_row * mean(np.array(weights, out.dtype) @ row_loss(out, y, binary))
    penalty = nets.weight_penalty(params, s.decay, s.sparsity)
    if s.mmd_weight:  # Eq. 11, on the unadapted g
        z = hidden(params[: len(s.encoder)], np.hstack([tasks.x_support, tasks.x_target]))
        penalty += s.mmd_weight * mmd2(z[:, :K], z[:, K:], width=s.encoder[-1] ** 0.5)
    return join(fit, penalty)


def meta_train(
    s: "MetaITE", Z: Array, arm: Array, y: Array, binary: bool, rng: Generator
) -> tuple[Params, nets.History]:
    """Algorithm 1: draw tasks, take an Adam step on the meta-loss, repeat."""
    Z, y, arms = Z.astype("f"), y.astype("f")[:, None], rows_by_arm(arm)

    def next_tasks(_: Params) -> Tasks:
        support, query, target = draw_episode(rng, arms, s.tasks, s.shots, s.same_arm)
        return Tasks(Z[support], y[support], Z[query], y[query], Z[target])

    objective = nets.Objective(s.steps, s.relative_loss)
    params, history = nets.train(
        partial(meta_loss, s=s, binary=binary, join=objective),
        nets.init_mlp(rng, [Z.shape[1], *s.encoder, *s.head, 1], first_scale=s.first_scale),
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
    """Row numbers for support, query and MMD's target, each (tasks, shots).

    `arms` holds each arm's row numbers. The target is the smallest arm, the last on a tie.
    """
    target = min(reversed(arms), key=len)
    if not same_arm:  # as published: adapt on one source arm, and be judged on the target arm
        sources = [rows for rows in arms if rows is not target]
        support, query = (
            np.array([rng.choice(rows, shots, replace=len(rows) < shots) for _ in range(tasks)])
            for rows in (sources[rng.integers(len(sources))], target)
        )
        return support, query, query
    # The default: adapt on half of an arm, and be judged on its other half. Choosing arms in
    # proportion to √size hears the rare ones without learning their few rows by heart.
    weights, pairs = np.sqrt([len(rows) for rows in arms]), []
    for j in rng.choice(len(arms), tasks, p=weights / weights.sum()):
        n = min(len(arms[j]), 32 * shots)  # enough of a big arm, at a cost that does not grow
        shuffled, draws = rng.choice(arms[j], n, replace=False), rng.random((2, shots))
        pairs.append(shuffled[(draws * [[n // 2], [n - n // 2]] + [[0], [n // 2]]).astype(int)])
    support, query = np.swapaxes(np.array(pairs), 0, 1)
    return support, query, target[rng.integers(len(target), size=(tasks, shots))]


def refit(params: Params, x: Array, y: Array, binary: bool) -> tuple[Params, Array]:
    """Finish adapting in closed form: ridge regression on what the net still gets wrong.

    It corrects the last layer, and may add a term x·skip for covariates that matter in this arm
    alone. The marginal likelihood picks the penalties, so a clean pattern is taken in full and
    noise is left alone. For a binary outcome this is one Newton step.
    """
    (W, b), out = params[-1], mlp(params, x)
    expected = nets.sigmoid(out) if binary else out
    weight = np.sqrt(expected * (1 - expected) + 0.01) if binary else 1.0
    last, residual = hidden(params[:-1], x), ((y - expected) / weight)[:, 0]
    penalties, candidates = np.logspace(-4, 4, 33)[:, None], []
    for skip in (0.0, 0.03, 0.3):
        inputs = weight * np.hstack([last, np.ones((len(x), 1)), skip * x])
        U, sigma, Vt = np.linalg.svd(inputs, full_matrices=False)
        along, fitted = residual @ U, sigma**2 / (sigma**2 + penalties)
        left = np.maximum(residual @ residual - fitted @ along**2, 1e-12)
        # Minus twice the log likelihood. A binary outcome's noise is known; another's is fitted.
        costs = (left if binary else len(x) * np.log(left)) - np.sum(np.log1p(-fitted), axis=1)
        change = sigma * along / (sigma**2 + penalties[costs.argmin()]) @ Vt
        candidates.append((costs.min(), skip, change[:, None]))
    _, skip, change = min(candidates, key=lambda candidate: candidate[0])
    dW, db, direct = np.split(change, [len(W), len(W) + 1])
    return [*params[:-1], (W + dW, b + db)], skip * direct


@dataclass(eq=False, kw_only=True)
class MetaITE(Estimator):
    """The estimator. docs/paper.md gives the reason for each setting's two values."""

    encoder: tuple[int, ...] = (64, 32)  # the widths of g
    head: tuple[int, ...] = (32, 32)  # the widths of h
    steps: int = 1000  # outer steps
    tasks: int = 5  # tasks in each
    shots: int = 16  # K: support rows, and query rows, in a task
    inner_steps: int = 4
    inner_lr: float = 0.03  # α
    outer_lr: float = 0.003  # β
    query_weight: float = 1.0  # μ
    support_weight: float = 0.0  # ε
    mmd_weight: float = 0.0  # γ
    decay: float = 0.02  # on half the squared weights
    sparsity: float = 0.06  # on the length of each covariate's first-layer weights
    same_arm: bool = True  # support and query come from one arm, not from source and target
    sum_losses: bool = False  # sum the loss over a task's rows, in place of the mean
    relative_loss: bool = True  # divide the loss by its recent size: see nets.Objective
    first_scale: float = 0.3  # shrinks the first layer's starting weights
    average: float = 0.1  # average the last weights: see nets.train
    adapt_rows: int = 0  # rows of an arm to adapt on before predicting; 0 is all of them
    closed_form: bool = True  # finish adapting with `refit`
    second_order: bool = True
    fast: bool = True  # use lowrank.py
    _logistic: ClassVar[bool] = True

    @classmethod
    def paper(cls, **overrides: Any) -> "MetaITE":
        """The algorithm and the settings as published."""
        return cls(**_PAPER).set_params(**overrides)

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        self.params_, self.history_ = meta_train(self, Z, arm, y, self.binary_, rng)
        self._adapted = []
        for rows in rows_by_arm(arm):  # Algorithm 2, done once so that predictions repeat
            if self.adapt_rows:
                rows = rng.choice(rows, self.adapt_rows, replace=len(rows) < self.adapt_rows)
            self._adapted.append(self._adapt_to(Z[rows], y[rows, None]))

    def _adapt_to(self, x: Array, y: Array) -> tuple[Params, Array]:
        loss = partial(summed_loss, x=x, y=y, binary=self.binary_)
        rate = self.inner_lr / (1 if self.sum_losses else len(x))
        with np.errstate(all="ignore"):
            params = adapt(self.params_, loss, rate, self.inner_steps)
            # Descent may wobble, but it has no business ending far above where it began.
            nets.check_loss(loss(params) / len(x), 10 + 10 * loss(self.params_) / len(x), _BLAME)
        if self.closed_form:
            return refit(params, x, y, self.binary_)
        return params, np.zeros((x.shape[1], 1))

    def _predict(self, Z: Array) -> Array:
        out = np.hstack([mlp(params, Z) + Z @ skip for params, skip in self._adapted])
        return nets.sigmoid(out) if self.binary_ else out


_BLAME = "inner_lr (or, if that does not help, outer_lr)"
_PAPER: dict[str, Any] = dict(
    encoder=(256, 128), head=(128, 128, 64, 64), steps=15_000, shots=8, adapt_rows=40,
    inner_lr=0.001, outer_lr=0.001, support_weight=0.9, mmd_weight=1.0, decay=0.05, sparsity=0.0,
    same_arm=False, sum_losses=True, relative_loss=False, first_scale=1.0, average=0.0,
    closed_form=False,
)  # fmt: skip
