"""Time and memory, as ratios in one run. Set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 first.

python benchmarks/speed.py gradient    # one meta-gradient, by four routes; needs ".[bench]"
python benchmarks/speed.py rows        # how a fit grows with the rows
"""

import argparse
import os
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
        "lowrank.py": ours(PAPER),
        "plain autograd": ours(MetaITE.paper(fast=False)),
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
            ratio = median / np.median(times["lowrank.py"])
            print(f"{features:5} features  {name:15}{1e3 * median:8.1f} ms {ratio:6.2f}x")


def time_rows() -> None:
    """Tracing slows Python, so memory is that of a one-step fit: more steps hardly add any."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 20))
    t = rng.integers(3, size=len(X))
    y = np.sin(X[:, 0]) + t * X[:, 1] + rng.normal(size=len(X))
    for model in (MetaITE(), MetaGP()):
        name = type(model).__name__
        brief = model.clone().set_params(steps=1)
        costs = []
        for n in (6000, 60_000):
            taken = seconds(partial(model.fit, X[:n], t=t[:n], y=y[:n]))
            memory = megabytes(partial(brief.fit, X[:n], t=t[:n], y=y[:n]))
            costs.append(np.array([taken, memory]))
            slower, larger = costs[-1] / costs[0]
            print(
                f"{name} {n} rows: {taken:.1f} s ({slower:.1f}x), {memory:.0f} MB ({larger:.1f}x)"
            )
        memory = megabytes(partial(brief.predict, X))
        print(f"{name} predicts a million rows in {memory:.0f} MB; the output is 24, the input 160")


if __name__ == "__main__":
    parts = {"gradient": time_gradient, "rows": time_rows}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts, nargs="?", default="gradient")
    parts[parser.parse_args().part]()
