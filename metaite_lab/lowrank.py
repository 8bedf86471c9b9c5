"""FastMetaITE: MetaITE's inner loop, without building the adapted weights.

On K rows, a layer's gradient is aᵀd: its inputs a times the loss gradient d at its outputs.
Stack the a of all steps so far in A, and the α·d in D. The adapted layer is then

    W' = W - AᵀD        b' = b - Σ rows of D
    x·W' + b' = x·W + b - (x·Aᵀ + 1)·D          going up
    d·W'ᵀ     = d·Wᵀ    - (d·Dᵀ)·A              going down

A and D have a few dozen rows, so AᵀD is a low-rank update. All tasks share W, and so they share one
matrix product. The cost grows with K², which suits episodes but not whole arms.

autograd could differentiate this by itself, but it spends longer recording each small product than
numpy spends computing it. So each step here returns its result and a function `back`, which takes
the gradient at that result to the gradient at the step's input. autograd sees one operation.

These formulas hold only for ELU layers and plain gradient steps, but a student may edit the network
or `adapt`. So the first batch, and every 200th after it, also goes through MetaITE's own loop. If
the two disagree, MetaITE's loop is used from then on: training is slower, and follows the edit.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from autograd import elementwise_grad
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox

import nets
from metaite import MetaITE
from nets import Array, Params, elu

_Back: TypeAlias = Callable[[Array], Array]


class FastMetaITE(MetaITE):
    """The same model as MetaITE. It is faster with a large net and few shots, as in `paper()`."""

    _calls = 0
    _edited = False

    def predict_adapted(self, params: Params, *task: Any) -> Array:
        """As in MetaITE: `task` is x_support, y_support, x and binary."""
        if self._calls % 200 == 0:
            self._edited = self._edited or self._disagrees(params, task)
        self._calls += 1
        return (MetaITE.predict_adapted if self._edited else _fast)(self, params, *task)

    def _disagrees(self, params: Params, task: Any) -> bool:
        """Do the two inner loops give different gradients on this batch?

        The gradient of Σ output² depends on the outputs and on their derivatives, so an edit to
        either shows. It is taken in float64, where rounding cannot be mistaken for an edit.
        """
        vector, unflatten = nets.flatten(nets.tree_map(getval, params))
        gradient = elementwise_grad(lambda w, loop: loop(self, unflatten(w), *task) ** 2)
        plain = gradient(vector.astype(float), MetaITE.predict_adapted)
        try:
            fast = gradient(vector.astype(float), _fast)
        except ValueError:  # more is learnt than a list of (W, b), as in Meta-SGD
            return True
        return np.linalg.norm(fast - plain) > 1e-4 * np.linalg.norm(plain)


def _fast(
    s: MetaITE, params: Params, x_support: Array, y_support: Array, x: Array, binary: bool
) -> Array:
    """Each task's outputs at x, after the inner loop on its support rows, under the settings s.

    x_support is (tasks, K, p), y_support is (tasks, K, 1) and x is (tasks, m, p). The result can be
    differentiated once, with respect to params.
    """
    rate = s.inner_lr / s.divisor(x_support)
    _refuse_if_traced(x_support, y_support, x, rate)
    K = x_support.shape[1]
    rows = np.concatenate([x_support, x], axis=1)
    (W0, b0), *later = [(getval(W), getval(b)) for W, b in params]
    # Only the first layer meets the wide input, and that input is the same at every step.
    # So its products are taken once, and its D can be summed instead of stacked.
    first = _times(rows, W0) + b0
    gram = rows @ _t(x_support) + 1
    D0 = np.zeros_like(first[:, :K])
    layers = [_Layer(W, b, len(x), s.inner_steps * K, first.dtype) for W, b in later]
    backs = []

    for step in range(s.inner_steps):
        now = slice(step * K, (step + 1) * K)
        out, back_up = _chain([layer.up for layer in layers], first[:, :K] - gram[:, :K] @ D0, now)
        d = rate * _loss_slope(out, y_support, binary)
        d, back_down = _chain([layer.down for layer in reversed(layers)], d, now)
        D0 = D0 + d
        curvature = elementwise_grad(_loss_slope)(out, y_support, binary)
        backs.append((back_down, rate * curvature, back_up))
    out, back_out = _chain([layer.up for layer in layers], first[:, K:] - gram[:, K:] @ D0, None)

    def gradients(g_out: Array) -> list[Array]:
        for layer in layers:
            layer.reset()
        g_x = back_out(g_out)
        g_support = np.zeros_like(D0)
        g_D0 = -_t(gram[:, K:]) @ g_x
        # First-order MAML stops here. Second order goes on, back through every inner step.
        for back_down, scale, back_up in reversed(backs) if s.second_order else []:
            g = back_up(scale * back_down(g_D0))
            g_support = g_support + g
            g_D0 = g_D0 - gram[:, :K] @ g
        g_first = _flat(np.concatenate([g_support, g_x], axis=1))
        rest = [g for layer in layers for g in layer.gradients()]
        return [_flat(rows).T @ g_first, g_first.sum(0).reshape(b0.shape), *rest]

    return _recorded(out, gradients, *(weights for layer in params for weights in layer))


class _Layer:
    """A layer after the first, for all tasks: its W and b, its A and D, and their gradients."""

    def __init__(self, W: Array, b: Array, tasks: int, rows: int, dtype: Any) -> None:
        self.W = W
        self.b = b
        self.Wt = np.ascontiguousarray(W.T)
        self.A, self.D = (np.empty((tasks, rows, width), dtype) for width in W.shape)

    def reset(self) -> None:
        self.gA = np.zeros_like(self.A)
        self.gD = np.zeros_like(self.D)
        self.gb = np.zeros_like(self.b)
        self.left: list[Array] = []  # W's gradient is leftᵀ·right: one product, taken at the end
        self.right: list[Array] = []

    def gradients(self) -> tuple[Array, Array]:
        left, right = (_flat(np.concatenate(side, axis=1)) for side in (self.left, self.right))
        return left.T @ right, self.gb

    def up(self, z: Array, now: slice | None) -> tuple[Array, _Back]:
        """a = elu(z), then a·W' + b'. An inner step notes its a in the rows `now` of A."""
        a = elu(z)
        past = slice(now.start if now else None)
        A = self.A[:, past]
        D = self.D[:, past]
        overlap = a @ _t(A) + 1
        if now:
            self.A[:, now] = a

        def back(g: Array) -> Array:
            g_overlap = g @ _t(D)
            self.left.append(a)
            self.right.append(g)
            self.gb += g.sum((0, 1))
            self.gA[:, past] -= _t(g_overlap) @ a
            self.gD[:, past] -= _t(overlap) @ g
            g_a = _times(g, self.Wt) - g_overlap @ A
            return (g_a + self.gA[:, now] if now else g_a) * _elu_slope(a)

        return _times(a, self.W) + self.b - overlap @ D, back

    def down(self, d: Array, now: slice) -> tuple[Array, _Back]:
        """Backpropagate d to the layer below, d·W'ᵀ∘elu'(z), and note d in the rows `now` of D."""
        a = self.A[:, now]
        past = slice(now.start)
        A = self.A[:, past]
        D = self.D[:, past]
        self.D[:, now] = d
        overlap = d @ _t(D)
        slope = _elu_slope(a)
        e = _times(d, self.Wt) - overlap @ A

        def back(g: Array) -> Array:
            g_e = g * slope
            g_overlap = g_e @ _t(A)
            self.left.append(g_e)
            self.right.append(d)
            self.gA[:, now] += g * e * (a < 0)  # through the slope, which depends on a
            self.gA[:, past] -= _t(overlap) @ g_e
            self.gD[:, past] -= _t(g_overlap) @ d
            return _times(g_e, self.W) - g_overlap @ D + self.gD[:, now]

        return e * slope, back


def _chain(steps: list[Any], value: Array, now: slice | None) -> tuple[Array, _Back]:
    """The chain rule: run the steps in order, and their `back` functions in reverse."""
    backs = []
    for step in steps:
        value, back = step(value, now)
        backs.append(back)

    def back_through_all(g: Array) -> Array:
        for back in reversed(backs):
            g = back(g)
        return g

    return value, back_through_all


def _loss_slope(out: Array, y: Array, binary: bool) -> Array:
    return elementwise_grad(nets.row_loss)(out, y, binary)


def _elu_slope(a: Array) -> Array:
    """The slope of elu, from its output a."""
    return a * (a < 0) + 1


def _t(x: Array) -> Array:
    return x.swapaxes(1, 2)


def _flat(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _times(x: Array, W: Array) -> Array:
    """x·W for all tasks, as one product."""
    return (_flat(x) @ W).reshape(len(x), -1, W.shape[1])


@primitive
def _recorded(out: Array, gradients: Any, *weights: Array) -> Array:
    """Tells autograd that `out` depends on the weights, with the derivative `gradients`."""
    return out


def _recorded_vjp(wanted: Any, out: Array, args: Any, kwargs: Any) -> _Back:
    _, gradients, *weights = args

    def back(g: Array) -> list[Array]:
        _refuse_if_traced(g, *weights)  # a second derivative would still be tracing these
        return [found for i, found in enumerate(gradients(g), 2) if i in wanted]

    return back


def _refuse_if_traced(*values: Array) -> None:
    if any(map(isbox, values)):
        raise ValueError("FastMetaITE has only a first derivative by its weights. Use MetaITE.")


defvjp_argnums(_recorded, _recorded_vjp)
