"""Networks as plain functions: an MLP, its loss, and the loop that trains it.

The functions take weights and return new ones; only `Adam` and `Objective` remember earlier steps.
autograd takes every derivative, so an edit to a formula here changes training and prediction alike.
There is no dropout and no batch normalisation. This file needs no other file of the project.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import autograd.numpy as np
from autograd import value_and_grad
from autograd.tracer import getval
from numpy.random import Generator

Array: TypeAlias = Any  # a numpy array, or the box in which autograd traces one
Params: TypeAlias = list[tuple[Array, Array]]  # one (W, b) for each layer
Tree: TypeAlias = Any  # arrays, nested in lists, tuples and dicts
History: TypeAlias = dict[str, list[float]]


# The network


def elu(z: Array) -> Array:
    """z where z > 0, and eᶻ - 1 elsewhere."""
    negative = z * (z < 0)  # the gradient of np.minimum would turn float32 into float64
    return z - negative + np.expm1(negative)


def hidden(params: Params, x: Array) -> Array:
    """Layers that all end in the activation: (..., inputs) to (..., units)."""
    for W, b in params:
        x = elu(x @ W + b)
    return x


def mlp(params: Params, x: Array) -> Array:
    """Hidden layers, then a linear one: (..., inputs) to (..., outputs)."""
    *layers, (W, b) = params
    return hidden(layers, x) @ W + b


def init_mlp(
    rng: Generator, sizes: Sequence[int], copies: int | None = None, first_scale: float = 1.0
) -> Params:
    """W ~ N(0, 1/√fan-in) and b = 0, in float32, which trains about twice as fast.

    `copies=k` stacks k independent nets along a first axis; `@` then runs them all at once.
    A `first_scale` below 1 starts the net nearly linear, so it bends only where the data ask.
    """
    stack = () if copies is None else (copies,)
    params: Params = []
    for inputs, outputs in pairwise(sizes):
        scale = 1.0 if params else first_scale
        W = scale * rng.normal(0, inputs**-0.5, (*stack, inputs, outputs))
        b = np.zeros((*stack, 1, outputs))
        params.append((W.astype("f"), b.astype("f")))
    return params


# The loss


def row_loss(out: Array, y: Array, binary: bool) -> Array:
    """Each row's cross-entropy, softplus(out) - y·out, or its squared error."""
    return np.logaddexp(0, out) - y * out if binary else (out - y) ** 2


def sigmoid(z: Array) -> Array:
    """1 / (1 + e⁻ᶻ), written so that it cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * z)


def expected(out: Array, binary: bool) -> Array:
    """The expected outcome for a network's output, which for a binary outcome is a logit."""
    return sigmoid(out) if binary else out


def softmax(logits: Array, axis: int = -1) -> Array:
    """eᶻ / Σ eᶻ along an axis. The largest z is taken off first, so that it cannot overflow."""
    odds = np.exp(logits - np.max(getval(logits), axis=axis, keepdims=True))
    return odds / np.sum(odds, axis=axis, keepdims=True)


def weight_penalty(params: Params, decay: float, sparsity: float = 0.0) -> Array:
    """Weight decay, decay/2·Σ W², plus a group lasso that switches idle covariates off."""
    squares = [W * W for W, _ in params]
    lengths = np.sqrt(np.sum(squares[0], axis=-1) + 1e-8)  # of each covariate's weights
    return decay / 2 * sum(map(np.sum, squares)) + sparsity * np.sum(lengths)


# The loop


def train(
    loss: Callable[[Tree, Any], Array],
    params: Tree,
    next_batch: Callable[[Tree], Any],
    *,
    steps: int,
    lr: float,
    average: float = 0.0,
    held_out: Callable[[Tree], float] | None = None,
    blame: str = "lr",
) -> tuple[Tree, History]:
    """Minimise loss(params, batch) with Adam. Returns the weights and the loss curves.

    `next_batch` sees the current weights, so an adversary can take its turn there.
    `average=0.1` keeps a running mean of the weights that looks back about 10% of the steps
    taken, which cancels the noise of the last batches. With `held_out`, the weights that scored
    best on it are returned; it is asked every 20 steps. `blame` is named on divergence.
    """
    adam = Adam(params)
    smooth = best = adam.vector
    history: History = {"loss": []} if held_out is None else {"loss": [], "held_out": []}
    with np.errstate(all="ignore"):  # check_loss reports an overflow, in plainer words
        for step in progress(steps, "training"):
            batch = next_batch(adam.params)
            history["loss"].append(adam.step(loss, batch, lr))
            share = 1 / (1 + average * step)
            smooth = smooth + share * (adam.vector - smooth) if average else adam.vector
            if step % 20 == 19 or step == steps - 1:
                limit = min(1e6, 100 * (1 + abs(history["loss"][0])))
                recent = np.sort(history["loss"][-20:])  # NaN sorts last
                check_loss(recent[len(recent) // 2], limit, blame)  # the median lets a spike pass
                if held_out is not None:
                    history["held_out"].append(float(held_out(adam.unflatten(smooth))))
                if held_out is None or history["held_out"][-1] <= min(history["held_out"]):
                    best = smooth
    return adam.unflatten(best), history


class Adam:
    """Gradient descent with momentum, where each weight's step is scaled by its own gradients."""

    def __init__(self, params: Tree, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.vector, self.unflatten = flatten(params)
        self.betas = betas
        self.count = 0
        self.m = self.v = 0.0  # running means of the gradient and of its square

    @property
    def params(self) -> Tree:
        """The current weights."""
        return self.unflatten(self.vector)

    def step(self, loss: Callable[[Tree, Any], Array], batch: Any, lr: float) -> float:
        """Take one step down loss(params, batch). Returns the loss before it.

        If the gradient is not finite, no step is taken. The result is then inf if the loss has
        exploded too, and NaN if the gradient alone has failed, so `check_loss` can tell which.
        """
        value, g = value_and_grad(lambda vector: loss(self.unflatten(vector), batch))(self.vector)
        b1, b2 = self.betas
        length = float(np.linalg.norm(g))
        if not np.isfinite(length):
            return np.nan if value < 1e6 else np.inf
        usual = float(np.sum(self.v) / (1 - b2**self.count)) ** 0.5 if self.count else 0.0
        if length > 10 * usual > 0:  # so that one batch cannot wreck a fit
            g = g * (10 * usual / length)
        self.count += 1
        self.m = b1 * self.m + (1 - b1) * g
        self.v = b2 * self.v + (1 - b2) * g * g
        rate = float(lr) * (1 - b2**self.count) ** 0.5 / (1 - b1**self.count)  # m and v began at 0
        self.vector = self.vector - rate * self.m / (np.sqrt(self.v) + 1e-8)
        self.vector = self.vector + 1e-7 - 1e-7  # rounds to 0 what would turn subnormal, and slow
        return float(value)


class Objective:
    """Joins the loss on the data and a penalty, step after step. The losses are kept in `fits`.

    Plainly, that is their sum. With `relative`, the loss is first divided by its own running mean.
    The penalty then weighs much where outcomes are noisy and little where they are clean, as a
    prior does in Bayes' rule, so one amount of it serves both kinds of data. It is also phased in
    over the first quarter of the steps: until a pattern is found, all of it looks like noise.
    """

    def __init__(self, steps: int, relative: bool = True) -> None:
        self.steps = steps
        self.relative = relative
        self.size = 1.0  # the running mean of the loss
        self.fits: list[float] = []

    def __call__(self, fit: Array, penalty: Array) -> Array:
        self.fits.append(float(getval(fit)))
        if not self.relative:
            return fit + penalty
        latest = min(self.fits[-1], 10 * self.size) + 1e-4  # neither a spike nor 0
        self.size += 0.02 * (latest - self.size)
        warm_up = min(1.0, 4 * len(self.fits) / self.steps)
        return fit / self.size + warm_up * penalty


# Tools that the methods share


def tree_map(f: Callable[..., Any], *trees: Tree) -> Tree:
    """Apply f to the matching arrays of trees that have the same shape."""
    first = getval(trees[0])
    if isinstance(first, dict):
        return {key: tree_map(f, *(tree[key] for tree in trees)) for key in sorted(first)}
    if isinstance(first, (list, tuple)):
        return type(first)(tree_map(f, *(tree[i] for tree in trees)) for i in range(len(first)))
    return f(*trees)


def flatten(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """A tree as one vector, and the way back. autograd.misc.flatten slows a small net by half."""
    arrays: list[Array] = []
    tree_map(lambda array: arrays.append(np.ravel(array)), tree)
    ends = list(accumulate(map(len, arrays), initial=0))

    def unflatten(vector: Array) -> Tree:
        spans = pairwise(ends)
        return tree_map(lambda like: vector[slice(*next(spans))].reshape(np.shape(like)), tree)

    return np.concatenate(arrays), unflatten


def squared_distances(a: Array, b: Array) -> Array:
    """‖aᵢ - bⱼ‖² for (..., m, d) and (..., n, d), floored because rounding can go below 0."""
    b = np.swapaxes(b, -1, -2)
    aa = np.sum(a * a, axis=-1, keepdims=True)
    bb = np.sum(b * b, axis=-2, keepdims=True)
    squares = aa + bb - 2 * a @ b
    return squares * (squares > 0)


def mean(values: Array) -> Array:
    """The mean of all values. The gradient of np.mean would turn float32 into float64."""
    return np.sum(values) / values.size


def check_loss(loss: float, limit: float, setting: str = "lr") -> None:
    """Stop a fit whose loss has passed the limit, or whose gradient has failed, shown by NaN."""
    if np.isnan(loss):
        raise ValueError(
            "The loss is finite, but its gradient is not, so the size of the steps is not to "
            "blame. Look in the formulas that you edited for a root, a logarithm or a division "
            "that meets 0."
        )
    if loss > limit:
        raise ValueError(f"The fit diverged: its loss reached {loss:.3g}. Lower {setting}.")


def progress(steps: int, label: str) -> Iterator[int]:
    """range(steps), with a counter once it takes over a second and a person may be watching."""
    watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    watched = watched and multiprocessing.parent_process() is None
    line = ""
    due = time.monotonic() + 1
    try:
        for step in range(steps):
            if watched and time.monotonic() > due:
                line = f"{label} {step}/{steps}"
                due = time.monotonic() + 0.5
                print(line, end="\r", file=sys.stderr, flush=True)
            yield step
    finally:
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)
