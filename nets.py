"""Networks as plain functions: an MLP, its losses, and the Adam loop that trains it.

Weights go in and new weights come out; nothing is changed in place. There is no
dropout and no batch normalisation, so a row's output never depends on other rows.
This file needs no other file of the project.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import autograd.numpy as np
import numpy
from autograd import value_and_grad
from autograd.extend import SparseObject, defvjp, defvjp_argnums, primitive, vspace
from autograd.tracer import getval
from numpy.random import Generator

Array: TypeAlias = Any  # a numpy array, or the box in which autograd traces one
Params: TypeAlias = list[tuple[Array, Array]]  # one (W, b) for each layer
Tree: TypeAlias = Any  # arrays, nested in lists, tuples and dicts
History: TypeAlias = dict[str, list[float]]


def init_mlp(
    rng: Generator, sizes: Sequence[int], copies: int | None = None, first_scale: float = 1.0
) -> Params:
    """W ~ N(0, 1/√fan-in) and b = 0, in float32, which trains about twice as fast.

    `copies=k` stacks k independent nets along a first axis; `@` then runs them all at once.
    A `first_scale` below 1 starts the net nearly linear, so it bends only where the data ask.
    """
    stack = () if copies is None else (copies,)
    params: Params = []
    for m, n in pairwise(sizes):
        W = rng.normal(0, m**-0.5, (*stack, m, n)) * (1.0 if len(params) else first_scale)
        params.append((W.astype("f"), np.zeros((*stack, 1, n), "f")))
    return params


@primitive
def elu(z: Array) -> Array:
    """z where z > 0, and eᶻ - 1 elsewhere."""
    return numpy.maximum(z, numpy.expm1(numpy.minimum(z, 0)))


@primitive
def elu_slope(a: Array) -> Array:
    """The slope of elu, from its *output* a: 1 where a > 0, and eᶻ = a + 1 elsewhere."""
    return numpy.minimum(a, 0) + 1


# Stating the two derivatives lets autograd record one operation in place of five.
defvjp(elu, lambda a, z: lambda g: g * elu_slope(a))
defvjp(elu_slope, lambda slope, a: lambda g: g * (a < 0))


@primitive
def dense(x: Array, W: Array, b: Array) -> Array:
    """x·W + b. Either x or (W, b), or both, may be a stack."""
    return x @ W + b


def _dense_vjp(wanted: Any, z: Array, args: Any, kwargs: Any) -> Callable[[Array], Any]:
    x, W, _ = args

    def gradient(i: int, g: Array) -> Array:
        if i == 0:
            g_x = g @ W.swapaxes(-1, -2)
            return g_x.sum(axis=0) if g_x.ndim > x.ndim else g_x
        a = x
        if W.ndim < x.ndim:  # one W served the whole stack
            a, g = x.reshape(-1, W.shape[0]), g.reshape(-1, W.shape[1])
        return a.swapaxes(-1, -2) @ g if i == 1 else g.sum(axis=-2, keepdims=True)

    return lambda g: [gradient(i, g) for i in wanted]


defvjp_argnums(dense, _dense_vjp)


def hidden(params: Params, x: Array) -> Array:
    """Layers that all end in an ELU: (..., inputs) to (..., units)."""
    for W, b in params:
        x = elu(dense(x, W, b))
    return x


def mlp(params: Params, x: Array) -> Array:
    """Hidden layers, then a linear one: (..., inputs) to (..., outputs)."""
    return dense(hidden(params[:-1], x), *params[-1])


def sigmoid(z: Array) -> Array:
    """1 / (1 + e⁻ᶻ), written so that it cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * z)


def row_loss(out: Array, y: Array, binary: bool) -> Array:
    """Each row's cross-entropy, softplus(out) - y·out, or its squared error."""
    return np.logaddexp(0, out) - y * out if binary else (out - y) ** 2


def row_loss_slope(out: Array, y: Array, binary: bool) -> Array:
    """The derivative of `row_loss` with respect to `out`."""
    return sigmoid(out) - y if binary else 2 * (out - y)


def mean(values: Array) -> Array:
    """The mean of all values. The gradient of np.mean would turn float32 into float64."""
    return np.sum(values) / values.size


@primitive
def _sum_of_squares(*arrays: Array) -> Array:
    return sum(numpy.vdot(W, W) for W in arrays)


defvjp_argnums(_sum_of_squares, lambda wanted, _, Ws, __: lambda g: [2 * g * Ws[i] for i in wanted])


def weight_penalty(params: Params, decay: float, sparsity: float = 0.0) -> Array:
    """decay/2·Σ W², plus sparsity·Σ ‖one covariate's weights‖, which switches idle ones off."""
    penalty = decay / 2 * _sum_of_squares(*(W for W, _ in params))
    if sparsity:
        penalty += sparsity * np.sum(np.sqrt(np.sum(params[0][0] ** 2, axis=-1) + 1e-8))
    return penalty


class Objective:
    """Joins the loss on the data and a penalty, step after step. The losses are kept in `fits`.

    Plainly, that is their sum. With `relative`, the loss is first divided by its own running mean.
    The penalty then weighs much where outcomes are noisy and little where they are clean, as a
    prior does in Bayes' rule, so one amount of it serves both kinds of data. It is also phased in
    over the first quarter of the steps: until a pattern is found, all of it looks like noise.
    """

    def __init__(self, steps: int, relative: bool = True) -> None:
        self.steps, self.relative, self.size = steps, relative, 1.0
        self.fits: list[float] = []

    def __call__(self, fit: Array, penalty: Array) -> Array:
        self.fits.append(float(getval(fit)))
        if not self.relative:
            return fit + penalty
        self.size += 0.02 * (min(10 * self.size, self.fits[-1]) + 1e-4 - self.size)
        return fit / self.size + min(1.0, 4 * len(self.fits) / self.steps) * penalty


def squared_distances(a: Array, b: Array) -> Array:
    """‖aᵢ - bⱼ‖² for (..., m, d) and (..., n, d), floored because rounding can go below 0."""
    aa, bb = np.sum(a * a, axis=-1, keepdims=True), np.sum(b * b, axis=-1, keepdims=True)
    return np.maximum(aa + np.swapaxes(bb, -1, -2) - 2 * (a @ np.swapaxes(b, -1, -2)), 0)


def tree_map(f: Callable[..., Any], *trees: Tree) -> Tree:
    """Apply f to the matching arrays of trees that have the same shape."""
    first = getval(trees[0])
    if isinstance(first, dict):
        return {key: tree_map(f, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, (list, tuple)):
        return type(first)(tree_map(f, *(tree[i] for tree in trees)) for i in range(len(first)))
    return f(*trees)


def flatten(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """All of a tree's numbers as one vector, and the function that makes such a vector a tree."""
    parts: list[Array] = []

    def place(array: Array) -> slice:
        start = sum(part.size for part in parts)
        parts.append(np.asarray(array))
        return slice(start, start + parts[-1].size)

    places, shaped = tree_map(place, tree), tree_map(np.asarray, tree)
    vector = np.concatenate([part.ravel() for part in parts])
    return vector, lambda v: tree_map(lambda at, like: _piece(v, at, like.shape), places, shaped)


@primitive
def _piece(vector: Array, at: slice, shape: tuple[int, ...]) -> Array:
    return vector[at].reshape(shape)


def _piece_vjp(piece: Array, vector: Array, at: slice, shape: Any) -> Callable[[Array], Any]:
    # Add each piece's gradient where it belongs. autograd's own slicing is many times slower.
    def add(g: Array, total: Array) -> Array:
        total[at] += g.ravel()
        return total

    return lambda g: SparseObject(vspace(vector), partial(add, g))


defvjp(_piece, _piece_vjp)


class Adam:
    """Gradient descent with momentum, where each weight's step is scaled by its own gradients."""

    def __init__(self, params: Tree, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.vector, self.unflatten = flatten(params)
        self.betas, self.count, self.m, self.v = betas, 0, 0.0, 0.0

    @property
    def params(self) -> Tree:
        """The current weights."""
        return self.unflatten(self.vector)

    def step(self, loss: Callable[[Tree, Any], Array], batch: Any, lr: float) -> float:
        """Take one step down loss(params, batch). Returns the loss before it."""
        value, g = value_and_grad(lambda vector: loss(self.unflatten(vector), batch))(self.vector)
        (b1, b2), size = self.betas, float(numpy.vdot(g, g))
        # One freak batch must not wreck the fit, as an outlying outcome can: a gradient that
        # overflowed is dropped, and one over ten times the usual length is cut to that.
        if not size < np.inf:
            return np.inf
        usual = float(numpy.sum(self.v)) / (1 - b2**self.count) if self.count else np.inf
        if size > 100 * usual > 0:
            g = g * (100 * usual / size) ** 0.5
        self.count += 1
        self.m, self.v = b1 * self.m + (1 - b1) * g, b2 * self.v + (1 - b2) * g * g
        rate = float(lr) * (1 - b2**self.count) ** 0.5 / (1 - b1**self.count)  # m and v began at 0
        # A weight that only decays would become subnormal, and those numbers compute very slowly.
        # Adding and removing 1e-7 rounds anything under 1e-14 to zero.
        self.vector = self.vector - rate * self.m / (np.sqrt(self.v) + 1e-8) + 1e-7 - 1e-7
        return float(value)


def check_loss(loss: float, limit: float, setting: str) -> None:
    """Stop a fit whose loss is NaN or has passed the limit."""
    if not loss <= limit:
        raise ValueError(f"The fit diverged: its loss reached {loss:.3g}. Lower {setting}.")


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
            history["loss"].append(adam.step(loss, next_batch(adam.params), lr))
            share = 1 / (1 + average * step)
            smooth = smooth + share * (adam.vector - smooth) if average else adam.vector
            if step % 20 != 19 and step != steps - 1:
                continue
            # A spike that passes is no divergence, so the median of the last steps is judged.
            limit = min(1e6, 100 * (1 + abs(history["loss"][0])))
            check_loss(numpy.median(history["loss"][-20:]), limit, blame)
            if held_out is not None:
                history["held_out"].append(float(held_out(adam.unflatten(smooth))))
            if held_out is None or history["held_out"][-1] <= min(history["held_out"]):
                best = smooth
    return adam.unflatten(best), history


def progress(steps: int, label: str) -> Iterator[int]:
    """range(steps), with a counter once it takes over a second and a person may be watching."""
    watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    watched = watched and multiprocessing.parent_process() is None
    line, due = "", time.monotonic() + 1
    try:
        for step in range(steps):
            if watched and time.monotonic() > due:
                line, due = f"{label} {step}/{steps}", time.monotonic() + 0.5
                print(line, end="\r", file=sys.stderr, flush=True)
            yield step
    finally:
        if line:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)
