"""Time and memory, as ratios in one run. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 first.

python benchmarks/speed.py gradient    # one meta-gradient, by four routes; needs ".[bench]"
python benchmarks/speed.py fits        # how a fit grows with the rows, and with the arms
python benchmarks/speed.py edit FILE   # MetaGP beside the one in FILE, another copy of metagp.py
"""

import argparse
import os
import runpy
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from autograd import grad

import nets
from metagp import MetaGP
from metaite import MetaITE, Tasks, meta_loss
from metaite_lab.lowrank import FastMetaITE

PAPER = MetaITE.paper()


def peer_loss(xp: Any, elu: Any, grad: Any, vmap: Any, params: Any, tasks: Any) -> Any:
    """The published meta-loss as one would write it in torch or JAX, with explicit weights."""

    def through(layers: Any, x: Any) -> Any:
        for W, b in layers:
            x = elu(x @ W + b)
        return x

    def loss(p: Any, x: Any, y: Any) -> Any:
        return ((through(p[:-1], x) @ p[-1][0] + p[-1][1] - y) ** 2).sum()

    def similarity(a: Any, b: Any) -> Any:
        squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
        return xp.exp(-squares / a.shape[1]).mean()

    def task(xs: Any, ys: Any, xq: Any, yq: Any, xt: Any) -> Any:
        p = params
        rate = PAPER.inner_lr
        for _ in range(PAPER.inner_steps):
            steps = zip(p, grad(loss)(p, xs, ys), strict=True)
            p = [(W - rate * gW, b - rate * gb) for (W, b), (gW, gb) in steps]
        a = through(params[:2], xs)
        b = through(params[:2], xt)
        mmd = similarity(a, a) + similarity(b, b) - 2 * similarity(a, b)
        return loss(p, xq, yq) + PAPER.support_weight * loss(p, xs, ys) + PAPER.mmd_weight * mmd

    return vmap(task)(*tasks).mean() + PAPER.decay / 2 * sum((W * W).sum() for W, _ in params)


def routes(features: int) -> dict[str, Callable[[], Any]]:
    import jax
    import torch

    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    params = nets.init_mlp(rng, [features, *PAPER.encoder, *PAPER.head, 1])
    widths = (features, 1, features, 1, features)
    tasks = [rng.normal(0, (30 / max(w, 30)) ** 0.5, (5, 8, w)).astype("f") for w in widths]
    vector, unflatten = nets.flatten(params)

    def ours(s: MetaITE) -> Callable[[], Any]:
        gradient = grad(lambda v: meta_loss(unflatten(v), Tasks(*tasks), s, False))
        return lambda: unflatten(gradient(vector))

    func = torch.func
    by_torch = func.grad(partial(peer_loss, torch, torch.nn.functional.elu, func.grad, func.vmap))
    by_jax = jax.jit(jax.grad(partial(peer_loss, jax.numpy, jax.nn.elu, jax.grad, jax.vmap)))
    tensors, arrays = (nets.tree_map(f, [params, tasks]) for f in (torch.tensor, jax.numpy.array))
    return {
        "FastMetaITE": ours(FastMetaITE.paper()),
        "MetaITE": ours(PAPER),
        "torch.func": lambda: by_torch(*tensors),
        "JAX, compiled": lambda: jax.block_until_ready(by_jax(*arrays)),
    }


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def megabytes(work: Callable[[], Any]) -> float:
    """The peak that tracemalloc sees, which leaves out the input."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def time_gradient() -> None:
    """All routes use float32 and one core, take the whole published meta-loss, and must agree."""
    if hasattr(os, "sched_setaffinity"):  # JAX heeds no thread setting
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for features in (30, 3477):
        found = routes(features)
        first, *others = (nets.flatten(nets.tree_map(np.asarray, f()))[0] for f in found.values())
        for other in others:
            np.testing.assert_allclose(other, first, atol=1e-3 * abs(first).max())
        times: dict[str, list[float]] = {name: [] for name in found}
        for _ in range(5):  # in turns, so that a busy moment hurts all alike
            for name, step in found.items():
                times[name] += [seconds(step) for _ in range(4)]
        for name, taken in times.items():
            median = np.median(taken)
            ratio = median / np.median(times["FastMetaITE"])
            print(f"{features:5} features  {name:15}{1e3 * median:8.1f} ms {ratio:6.2f}x")


def cost(kind: Any, rows: int, arms: int) -> tuple[float, float]:
    """A fit's seconds and megabytes. Tracing slows Python, so memory is that of a one-step fit."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 20))
    t = np.arange(rows) % arms
    y = np.sin(X[:, 0]) + rng.normal(size=arms)[t] * X[:, 1] + rng.normal(size=rows)
    taken = seconds(partial(kind().fit, X, t=t, y=y))
    return taken, megabytes(partial(kind(steps=1).fit, X, t=t, y=y))


def time_edit(file: str) -> None:
    other = runpy.run_path(file)["MetaGP"]
    for rows in (1000, 20_000):
        time_ratio, memory_ratio = np.divide(cost(MetaGP, rows, 3), cost(other, rows, 3))
        print(f"{rows:6} rows: {time_ratio:.2f}x the time and {memory_ratio:.2f}x the memory")


def time_fits() -> None:
    for rows, arms in [(1000, 3), (6000, 3), (60_000, 3), (1000, 100), (10_000, 1000)]:
        for kind in (MetaITE, MetaGP):
            taken, memory = cost(kind, rows, arms)
            print(f"{kind.__name__:8}{rows:6} rows {arms:5} arms {taken:6.1f} s {memory:5.0f} MB")


if __name__ == "__main__":
    parts: dict[str, Any] = {"gradient": time_gradient, "fits": time_fits, "edit": time_edit}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts, nargs="?", default="gradient")
    parser.add_argument("file", nargs="*")
    args = parser.parse_args()
    parts[args.part](*args.file)
