"""The exercises of the three notebooks. Every expected value can be worked by hand."""

from typing import Any

import numpy as np
from autograd import grad

from metaite_lab.exercises._checker import Case, Exercise, Formula


def _bowl(centre: float) -> Formula:
    return Formula(f"lambda w: (w - {centre}) ** 2", lambda w: (w - centre) ** 2)


def _value_and_slope(f: Any, *args: Any) -> tuple[Any, Any]:
    return f(*args), grad(f)(*args)


def _halves(f: Any, rng: Any, rows: Any) -> tuple[int, int, int, bool]:
    splits = [f(rng, rows.copy()) for _ in range(10)]
    support, query = splits[0]
    varies = len({frozenset(first) for first, _ in splits}) > 1
    return len(support), len(query), len({*support, *query} & set(rows)), varies


_TASKS = ((_bowl(1), _bowl(3)), (_bowl(3), _bowl(4)))
_ONES = [[1.0, 1.0], [1.0, 1.0]]
_IDENTITY = np.eye(3).tolist()
_LOG_2PI = np.log(2 * np.pi)
_LENGTH = (2 * np.log(4 / 3)) ** -0.5  # k = 3/4 at distance 1, which best explains y = (3/2, 1/2)

TUTORIAL = {
    "average_effect": Exercise(
        "the average effect",
        Case(1, outcomes=[[1, 4], [5, 4]]),
        Case(-1, outcomes=[[0, 2], [1, 3], [9, 2]]),
        hint="Subtract within each row, drug (column 1) minus no drug (column 0). Then average.",
    ),
    "adjusted_effect": Exercise(
        "the average effect",
        Case(2, group=[0, 0, 0, 0, 1, 1], t=[0, 0, 0, 1, 0, 1], y=[9, 9, 9, 10, 1, 5]),
        Case(4, group=[2, 2, 5, 5, 7, 7], t=[0, 1, 0, 1, 0, 1], y=[1, 5, 3, 9, 6, 8]),
        hint="Take the difference of means inside each group, and weight it by the group's share "
        "of all patients. There may be any number of groups, with any labels.",
    ),
    "pehe": Exercise(
        "the error",
        Case(5, tau_hat=[1, 1], tau=[2, -6]),
        Case(3, tau_hat=[0, 2, 5], tau=[1, 1, 0]),
        hint="Square each person's error, then take the mean, and only then the root.",
    ),
    "descend": Exercise(
        "the last w",
        Case(5, loss=_bowl(1), w=9.0, lr=0.25, steps=1),
        Case(2, loss=_bowl(1), w=9.0, lr=0.25, steps=3),
        Case(1.8, loss=_bowl(5), w=0.0, lr=0.1, steps=2),
        hint="Step against the gradient, grad(loss)(w), and take it again at each new w.",
    ),
    "meta_slope": Exercise(
        "the meta-gradient",
        Case(3, theta=6.0, c=0.0, alpha=0.25),
        Case(4, theta=3.0, c=1.0, alpha=1.0),
        Case(0, theta=4.0, c=2.0, alpha=0.5),
        hint="The chain rule has two factors: the slope 2(φ - c), taken at φ and not at θ, and "
        "dφ/dθ. Leaving out the second is first-order MAML.",
    ),
    "maml_loss": Exercise(
        ["the query loss", "its slope in theta"],
        Case((9, 3), theta=9.0, support_loss=_bowl(1), query_loss=_bowl(2), alpha=0.25),
        Case((4, -3.2), theta=0.0, support_loss=_bowl(5), query_loss=_bowl(3), alpha=0.1),
        hint="Step on the support loss, and return the query loss at the adapted value φ. Keep "
        "the step inside the function, in plain arithmetic, so that grad can pass through it.",
        measure=_value_and_slope,
    ),
    "outer_loop": Exercise(
        "the last theta",
        Case(8, theta=9.0, tasks=_TASKS[:1], alpha=0.25, beta=0.5),
        Case(6, theta=9.0, tasks=_TASKS, alpha=0.25, beta=1.0),
        hint="For each task in turn, step by beta against the gradient of your maml_loss at the "
        "current theta. Only that step moves theta: the adapted value is thrown away.",
    ),
    "split_arm": Exercise(
        [
            "the support's size",
            "the query's size",
            "the count of rows used",
            "whether the split changes between calls",
        ],
        Case((5, 5, 10, True), rng=np.random.default_rng(0), rows=list(range(10, 20))),
        Case((3, 3, 6, True), rng=np.random.default_rng(0), rows=list(range(10, 16))),
        hint="Call rng.permutation once, and cut the copy that it returns in the middle.",
        measure=_halves,
    ),
    "my_mmd2": Exercise(
        "MMD²",
        Case(1.5 + np.exp(-4) / 2 - 2 / np.e, a=[-1.0, 1.0], b=[0.0, 0.0]),
        Case(2 - 2 * np.exp(-4), a=[0.0], b=[2.0, 2.0, 2.0]),
        hint="np.exp(-(u[:, None] - v) ** 2) gives k for all pairs. Keep the pairs of a point "
        "with itself, and count the term across the two sets twice.",
    ),
    "posterior_mean": Exercise(
        "the mean at the new rows",
        Case([3, 2, -2], K=_ONES, K_new=[[1.0, 0], [1, 1], [0, 2]], y=[8.0, 0.0], noise=2.0),
        Case([4], K=_IDENTITY, K_new=[[1.0, 0.5, 0.0]], y=[3.0, 6.0, 9.0], noise=0.5),
        hint="`noise` is already a variance. Add it to the diagonal alone, with np.eye, and use "
        "np.linalg.solve. The product of matrices is @, and not *.",
    ),
    "posterior_variance": Exercise(
        "the variance at the new rows",
        Case([0.5, 0.875, 1], K=_ONES, K_new=[[1, 1], [0.5, 0.5], [0, 0]], before=1.0, noise=2.0),
        Case([1.5], K=_IDENTITY, K_new=[[1.0, 0.0, 0.0]], before=2.0, noise=1.0),
        hint="Return one number for each row k of K_new: `before`, less k @ np.linalg.solve(C, k). "
        "The noise belongs in C alone.",
    ),
    "neg_log_likelihood": Exercise(
        "the surprise",
        Case(2 + np.log(2) + _LOG_2PI, C=[[1.0, 0.0], [0.0, 4.0]], y=[0.0, 4.0]),
        Case(1 + np.log(3) / 2 + _LOG_2PI, C=[[2.0, 1.0], [1.0, 2.0]], y=[1.0, -1.0]),
        Case(1.5 * _LOG_2PI, C=_IDENTITY, y=[0.0, 0.0, 0.0]),
        hint="All three terms are halved. np.linalg.slogdet(C) returns a sign, and then log det C.",
    ),
    "learn_length": Exercise(
        "the length scale",
        Case(_LENGTH, x=[0.0, 1.0], y=[1.5, 0.5], noise=0.25, lr=1.0, steps=80),
        Case(_LENGTH / 2, x=[1.0, 1.5], y=[1.5, 0.5], noise=0.25, lr=1.0, steps=80),
        hint="Write the surprise as a function of log ℓ alone, which builds C = K + noise·I. Go "
        "down its gradient from 0.0. Return ℓ, and not its logarithm.",
    ),
}

_TWO_CHANCES = [[0.5, 0.5], [0.75, 0.25]]
_CHANCES = [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5], [0.1, 0.8, 0.1], [0.4, 0.4, 0.2]]
_SCORES = [[1, 2, 3], [1, 2, 5], [1, 7, 3], [1, 2, -2]]

BELIEVING = {
    "conditional_effects": Exercise(
        "the effect in each group",
        Case([4, -1], group=[0, 0, 0, 1, 1], t=[0, 0, 1, 0, 1], y=[1, 3, 6, 5, 4]),
        Case([0, 3, 8], group=[7, 7, 2, 2, 5, 5], t=[1, 0, 0, 1, 0, 1], y=[9, 1, 4, 4, 2, 5]),
        hint="Loop over np.unique(group). In each, subtract the mean of arm 0 from that of arm 1.",
    ),
    "group_propensities": Exercise(
        "the table of propensities",
        Case([[0.5, 0.5], [0.5, 0.5], [0, 1], [0, 1]], group=[0, 0, 1, 1], t=[0, 1, 1, 1]),
        Case([[0.5, 0.25, 0.25]] * 4 + [[0, 1, 0]], group=[3, 3, 3, 3, 8], t=[0, 0, 1, 2, 1]),
        hint="Row i, column j is the share of arm j among the rows of i's group. Each row of the "
        "result adds up to 1.",
    ),
    "weighted_means": Exercise(
        "each arm's weighted mean",
        Case([5, 1], t=[0, 0, 1], y=[3, 6, 1], e=[[0.5, 0.5], [0.25, 0.75], [0.5, 0.5]]),
        Case([1, 4, 12], t=[0, 2, 1, 2], y=[1, 7, 4, 14], e=_CHANCES),
        hint="A row of arm j weighs 1 / e[row, j]. Divide each arm's weighted sum by the sum of "
        "its weights, and not by its number of rows.",
    ),
    "dr_scores": Exercise(
        "the table of scores",
        Case([[3, 2], [3, 0]], mu=[[1.0, 2.0], [3.0, 4.0]], e=_TWO_CHANCES, t=[0, 1], y=[2, 3]),
        Case(_SCORES, mu=[[1.0, 2.0, 3.0]] * 4, e=_CHANCES, t=[0, 2, 1, 2], y=[1, 4, 6, 2]),
        hint="Start from mu. Only in the column of the arm that a row got, add its residual "
        "divided by its propensity. np.eye(k)[t] marks those cells.",
    ),
    "balanced_error": Exercise(
        "the error",
        Case(5, predicted=[[1, 9]] * 3 + [[9, 3]], t=[0, 0, 0, 1], y=[2, 2, 2, 6]),
        Case(3, predicted=[[1, 2, 3]] * 4, t=[0, 1, 2, 2], y=[1, 4, 4, 6]),
        hint="Compare y with the column of the arm that the row received. Average the squares "
        "inside each arm first, and then over all the arms.",
    ),
    "calibration_slope": Exercise(
        "the slope",
        Case(0.5, predicted=[1.0, 2.0, 3.0], score=[5.0, 9.0, 6.0]),
        Case(-1, predicted=[0.0, 0.0, 2.0, 2.0], score=[4, 2, 0, 2]),
        hint="Subtract its mean from `predicted`, to get c. The slope is Σ c·score / Σ c².",
    ),
    "worst_bias": Exercise(
        "the bias",
        Case(15, residuals=[3.0, -3.0], weights=[2.0, 14.0], c_y=0.25, c_d=0.5),
        Case(1.2, residuals=[1.0, 1.0, -5.0], weights=[4.0] * 3, c_y=0.04, c_d=0.2),
        hint="σ and ν are roots of mean squares, not deviations. Only c_d appears below the line.",
    ),
}

DOSES = {
    "which_head": Exercise(
        "each range",
        Case([0, 0, 1, 2, 4], s=[0.0, 0.19, 0.39, 0.5, 1.0], ranges=5),
        Case([0, 0, 1, 1, 1], s=[0.0, 0.3, 0.5, 0.9, 1.0], ranges=2),
        hint="Multiply by `ranges`, and then round down. Mind the dose 1: it belongs to the last "
        "range, and not to one beyond it.",
    ),
    "best_pair": Exercise(
        ["the best arm", "its best dose"],
        Case((1, 20), curves=[[4, 3, 4], [0, 5, 4.5]], doses=[10, 20, 40]),
        Case((2, 15), curves=[[1, 2], [6, 6], [0, 9]], doses=[5, 15]),
        hint="Look for the highest point of all, and not for the arm that is best on average. "
        "Return the dose itself, and not its place in the grid.",
    ),
}
