"""One meta-gradient at the published size, by four routes, as ratios in one run.

    pip install -e ".[bench]"
    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/speed.py

All routes use float32 and one core, take the whole published meta-loss, and must agree.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from autograd import grad

import data
import nets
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
        p, rate = params, PAPER.inner_lr
        for _ in range(PAPER.inner_steps):
            steps = zip(p, grad(loss)(p, xs, ys), strict=True)
            p = [(W - rate * gW, b - rate * gb) for (W, b), (gW, gb) in steps]
        a, b = through(params[:2], xs), through(params[:2], xt)
        mmd = similarity(a, a) + similarity(b, b) - 2 * similarity(a, b)
        return loss(p, xq, yq) + PAPER.support_weight * loss(p, xs, ys) + PAPER.mmd_weight * mmd

    return vmap(task)(*tasks).mean() + PAPER.decay / 2 * sum((W * W).sum() for W, _ in params)


def routes(features: int) -> dict[str, Callable[[], Any]]:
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


def main() -> None:
    if hasattr(os, "sched_setaffinity"):  # JAX heeds no thread setting
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    for features in (30, 3477):
        found = routes(features)
        first, *others = (nets.flatten(nets.tree_map(np.asarray, f()))[0] for f in found.values())
        for other in others:
            np.testing.assert_allclose(other, first, atol=1e-3 * abs(first).max())
        times: dict[str, list[float]] = {name: [] for name in found}
        for _ in range(5):  # in turns, so that a busy moment hurts all alike
            for name, step in found.items():
                for _ in range(4):
                    start = time.process_time()
                    step()
                    times[name].append(time.process_time() - start)
        for name, seconds in times.items():
            ratio = np.median(seconds) / np.median(times["lowrank.py"])
            print(
                f"{features:5} features  {name:15}{1e3 * np.median(seconds):8.1f} ms {ratio:6.2f}x"
            )
    d, start = data.load_ihdp(), time.process_time()
    MetaITE().fit(d.X, t=d.t, y=d.y)
    print(f"MetaITE() on IHDP: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
