"""MetaITE from scratch: learn a network that is a few gradient steps from a model of any drug.

The patients who got one treatment are an arm. MAML (model-agnostic meta-learning) uses the small
arms of thirty related drugs to learn an initialisation: weights that adapt quickly to any of them.
Ten patients are then enough to tell what a new drug does, and for whom.

The loss is that of Zhou, Yao, Xu, Wang and Zhu (2022). Their tasks adapt on one arm and are scored
on another, whereas ours stay in one arm. metaite.py adds Adam, regularisation and checks on input.
"""

from collections.abc import Callable
from functools import partial

import autograd.numpy as np
import matplotlib.pyplot as plt
from autograd import grad
from numpy import ndarray as Array
from numpy.random import Generator, default_rng

Params = dict[str, Array]  # the network's weights, by name
Rows = tuple[Array, Array]  # some patients' covariates x, (n, p), and their outcomes y, (n,)


def init_mlp(rng: Generator, inputs: int, width: int = 32) -> Params:
    return {
        "W1": rng.normal(0, inputs**-0.5, (inputs, width)),
        "b1": np.zeros(width),
        "W2": rng.normal(0, width**-0.5, (width, width)),
        "b2": np.zeros(width),
        "W3": rng.normal(0, width**-0.5, width),
        "b3": np.zeros(1),
    }


def encode(params: Params, x: Array) -> Array:
    return np.tanh(x @ params["W1"] + params["b1"])


def mlp(params: Params, x: Array) -> Array:
    hidden = np.tanh(encode(params, x) @ params["W2"] + params["b2"])
    return hidden @ params["W3"] + params["b3"]


def loss(params: Params, rows: Rows) -> Array:
    x, y = rows
    return np.mean((mlp(params, x) - y) ** 2)


def step_down(params: Params, gradient: Params, lr: float) -> Params:
    return {name: params[name] - lr * gradient[name] for name in params}


def adapt(params: Params, rows: Rows, steps: int, lr: float = 0.05) -> Params:
    """The inner loop: θ ← θ - α·∇loss(θ), on the rows of one arm."""
    for _ in range(steps):
        gradient = grad(loss)(params, rows)  # itself a function of θ: hence the second order
        params = step_down(params, gradient, lr)
    return params


def draw_task(rng: Generator, arms: list[Rows], shots: int = 10) -> tuple[Rows, Rows]:
    """A support set to adapt on, and a query set to be scored on, both from one random arm."""
    x, y = arms[rng.integers(len(arms))]
    support, query = rng.choice(len(y), (2, shots), replace=False)
    return (x[support], y[support]), (x[query], y[query])


def mmd2(a: Array, b: Array) -> Array:
    """The squared maximum mean discrepancy (MMD), which is a distance between two samples.

    It is large when rows are more similar to their own sample than to the other one.
    """

    def similarity(u: Array, v: Array) -> Array:
        gaps = u[:, None] - v  # for every pair of rows
        return np.mean(np.exp(-np.mean(gaps**2, axis=2)))

    return similarity(a, a) + similarity(b, b) - 2 * similarity(a, b)


def meta_loss(params: Params, support: Rows, query: Rows, x_rare: Array, steps: int) -> Array:
    """The paper's μ·L_query + ε·L_support + γ·MMD², with its weights 1, 0.9 and 1."""
    adapted = adapt(params, support, steps)
    x_support, _ = support
    imbalance = mmd2(encode(params, x_support), encode(params, x_rare))
    return loss(adapted, query) + 0.9 * loss(adapted, support) + imbalance


def meta_train(rng: Generator, objective: Callable, params: Params, arms: list[Rows]) -> Params:
    """The outer loop. The learning rate decays to 0, so the last tasks add little noise."""
    for lr in np.linspace(0.05, 0, 1000):
        support, query = draw_task(rng, arms)
        gradient = grad(objective)(params, support, query)  # through the grad in adapt
        params = step_down(params, gradient, lr)
    return params


def effect(start: Params, untreated: Rows, treated: Rows, x: Array, steps: int) -> Array:
    """Adapt to each of two arms, and subtract. This is causal if x holds all confounders."""
    return mlp(adapt(start, treated, steps), x) - mlp(adapt(start, untreated, steps), x)


def draw_drug(rng: Generator) -> Callable[[Array], Array]:
    """A drug's true effect. For every drug it depends on covariate 1, a marker in the blood."""
    size = rng.normal(0, 1.5)
    level = rng.normal(1, 0.5)
    return lambda x: size * np.tanh(2 * x[:, 1]) + level


def draw_arm(rng: Generator, drug: Callable, n: int) -> Rows:
    x = rng.uniform(-2, 2, (n, 8))
    x[:, 0] += rng.normal(0, 0.5)  # confounding: some arms get fitter patients than others
    without_drug = 2 * np.sin(1.5 * x[:, 0]) + x[:, 0] / 2
    return x, without_drug + drug(x) + rng.normal(0, 0.4, n)


def main(seed: int = 0) -> None:
    rng = default_rng(seed)
    untreated = draw_arm(rng, lambda x: 0, 300)
    arms = [untreated] + [draw_arm(rng, draw_drug(rng), 20) for _ in range(30)]
    x_rare, _ = arms[-1]  # the drugs are equally rare, so any will do
    fresh = init_mlp(rng, inputs=8)

    new_drugs = [draw_drug(rng) for _ in range(10)]  # the truth: for judging, never for fitting
    new_arms = [draw_arm(rng, drug, 10) for drug in new_drugs]
    x = rng.uniform(-2, 2, (200, 8))
    truth = np.array([drug(x) for drug in new_drugs])
    shown = np.argmax(np.std(truth, axis=1))  # the drug to draw: its effect varies most

    print("Root mean square error of a patient's effect, over ten new drugs:")
    for name, inner_steps, style in [("no inner loop", 0, "+"), ("MetaITE", 1, "o")]:
        objective = partial(meta_loss, x_rare=x_rare, steps=inner_steps)
        start = meta_train(rng, objective, fresh, arms)
        for steps in (1, 10, 50):  # for a fair comparison, both may adapt for longer
            found = np.array([effect(start, untreated, arm, x, steps) for arm in new_arms])
            error = np.sqrt(np.mean((found - truth) ** 2))
            print(f"{name:>13}, after step {steps:2}: {error:.2f}")
        plt.plot(x[:, 1], found[shown], style, label=f"{name}, {steps} steps")

    plt.plot(x[:, 1], truth[shown], "k.", label="the truth")
    plt.title("The new drug whose effect varies most, learnt from ten patients")
    plt.xlabel("marker")
    plt.ylabel("effect on a patient")
    plt.legend()
    plt.show()


if __name__ == "__main__":
    main()
