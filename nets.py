"""Neural networks as plain functions: a multilayer perceptron (MLP), its loss, and its training.

The functions take weights and return new ones; only `Adam` and `Objective` remember earlier steps.
autograd takes every derivative, so an edit to a formula here changes training and prediction alike.
There is no dropout and no batch normalisation. This file needs no other file of the project.
"""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import autograd.numpy as np
from autograd import value_and_grad
from autograd.tracer import getval
from numpy.random import Generator

Array = Any  # a numpy array, or the box in which autograd traces one
Params = list[tuple[Array, Array]]  # one (W, b) for each layer
Tree = Any  # arrays, nested in lists, tuples and dicts
History = dict[str, list[float]]


# The network


def elu(z: Array) -> Array:
    """The exponential linear unit, our activation: z where z > 0, and eᶻ - 1 elsewhere."""
    negative = z * (z < 0)  # the gradient of np.minimum would turn float32 into float64
    return z - negative + np.expm1(negative)


def hidden(params: Params, x: Array) -> Array:
    """Hidden layers, each followed by the activation: (..., inputs) to (..., units)."""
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
    """Random initial weights: W has the standard deviation 1/√(the layer's inputs), and b is 0.

    `sizes` lists the width of the input, of each hidden layer and of the output. The weights are
    float32, which trains about twice as fast as float64.

    `copies=k` stacks k independent networks along a first axis; `@` then runs them all at once.
    A `first_scale` below 1 makes the network nearly linear at first, so it learns a non-linearity
    only where the data support one.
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
    """Each row's squared error or, for a binary y, its cross-entropy log(1 + e^out) - y·out."""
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
    """Regularisation: weight decay, which is decay/2·Σ W², plus a group lasso.

    The group lasso penalises the length of each input's vector of first-layer weights. That can
    shrink the whole vector to 0, which switches an irrelevant covariate off.
    """
    squares = [W * W for W, _ in params]
    lengths = np.sqrt(np.sum(squares[0], axis=-1) + 1e-8)  # 1e-8 keeps the gradient finite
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

    `next_batch(params)` supplies each step's data. It sees the current weights, so a method can do
    work of its own there, such as training an adversary.

    `average=0.1` turns on Polyak averaging: the result is a running mean of the weights over about
    the last 10% of the steps, which cancels the noise of single batches.

    `held_out(params)` turns on early stopping: this validation loss is taken every 20 steps, and
    the weights with the lowest one are returned.

    If the loss diverges, the error advises lowering the setting named in `blame`.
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
    """Gradient descent with momentum, where each weight's step is scaled by its own gradients.

    This is the optimiser of Kingma and Ba (2014), with gradient clipping added.
    """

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
        if length > 10 * usual > 0:  # gradient clipping, so that one batch cannot wreck a fit
            g = g * (10 * usual / length)
        self.count += 1
        self.m = b1 * self.m + (1 - b1) * g
        self.v = b2 * self.v + (1 - b2) * g * g
        # Bias correction: m and v began at 0, so their first values are too small.
        rate = float(lr) * (1 - b2**self.count) ** 0.5 / (1 - b1**self.count)
        self.vector = self.vector - rate * self.m / (np.sqrt(self.v) + 1e-8)
        # Round the tiniest weights to 0, since arithmetic on subnormal numbers is very slow.
        self.vector = self.vector + 1e-7 - 1e-7
        return float(value)


class Objective:
    """Adds a penalty to the loss on the data, at each step. Those losses are kept in `fits`.

    With `relative`, the loss is first divided by its own running mean, which estimates the variance
    of the noise. The penalty then counts for much where outcomes are noisy and for little where
    they are clean, as a prior does in Bayes' rule, so one strength suits both kinds of data.

    The penalty is then also phased in over the first quarter of the steps. Until the network has
    found a pattern the whole outcome looks like noise, and a full penalty would stop it learning.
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
        latest = min(self.fits[-1], 10 * self.size) + 1e-4  # ignore spikes, and never reach 0
        self.size += 0.02 * (latest - self.size)
        warm_up = min(1.0, 4 * len(self.fits) / self.steps)
        return fit / self.size + warm_up * penalty


# Tools that the methods share


def tree_map(f: Callable[..., Any], *trees: Tree) -> Tree:
    """Apply f to the matching arrays of several trees, which must all be nested alike."""
    first = getval(trees[0])
    if isinstance(first, dict):
        return {key: tree_map(f, *(tree[key] for tree in trees)) for key in sorted(first)}
    if isinstance(first, (list, tuple)):
        return type(first)(tree_map(f, *(tree[i] for tree in trees)) for i in range(len(first)))
    return f(*trees)


def flatten(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """All of a tree's numbers as one vector, and a function that turns a vector back into a tree.

    autograd.misc.flatten does the same, but makes a small network train about half as fast.
    """
    arrays: list[Array] = []
    tree_map(lambda array: arrays.append(np.ravel(array)), tree)
    ends = list(accumulate(map(len, arrays), initial=0))

    def unflatten(vector: Array) -> Tree:
        spans = pairwise(ends)
        return tree_map(lambda like: vector[slice(*next(spans))].reshape(np.shape(like)), tree)

    return np.concatenate(arrays), unflatten


def squared_distances(a: Array, b: Array) -> Array:
    """‖aᵢ - bⱼ‖² for (..., m, d) and (..., n, d), kept from rounding to below 0."""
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
    """Like range(steps), but shows a counter after a second, in a terminal or a notebook."""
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
