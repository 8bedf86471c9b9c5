"""The checks behind the notebooks' exercises. Each tries an answer on small, known cases."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from autograd import grad


class Verdict(NamedTuple):
    """What `check` found. A notebook shows the message."""

    passed: bool
    message: str

    def __repr__(self) -> str:
        return self.message


class _NotDone(Exception):
    pass


class _Exercise(NamedTuple):
    attempt: Callable[[Any], Any]  # from the reader's function to something to compare
    expected: Any
    hint: str


def _arrays(*cases: list[Any]) -> Callable[[Any], Any]:
    """Call the answer on each case's arguments."""
    return lambda f: [f(*map(np.array, case)) for case in cases]


def _maml(f: Any) -> list[float]:
    def loss(theta: float) -> Any:
        return f(theta, lambda w: (w - 1) ** 2, lambda w: (w - 2) ** 2, 0.25)

    return [loss(9.0), grad(loss)(9.0)]


def _halves(f: Any) -> list[bool]:
    splits = [f(np.random.default_rng(seed), np.arange(10, 20)) for seed in range(10)]
    apart = all(len(a) == 5 and sorted([*a, *b]) == list(range(10, 20)) for a, b in splits)
    return [apart, len({frozenset(a) for a, _ in splits}) > 1]


_EXERCISES = {
    "average_effect": _Exercise(
        _arrays([[[1, 4], [5, 4]]], [[[0, 2], [1, 3], [9, 2]]]),
        [1, -1],
        "Subtract within each row, drug (column 1) minus no drug (column 0). Then take the mean.",
    ),
    "adjusted_effect": _Exercise(
        _arrays([[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 0, 1], [9, 9, 9, 10, 1, 5]]),
        [2],
        "Take the difference of means inside each group, and weight it by the group's share of "
        "all patients. A plain mean of the groups overrates a small one.",
    ),
    "pehe": _Exercise(
        _arrays([[1, 1], [2, -6]]),
        [5],
        "Square each person's error, then take the mean, and only then the root.",
    ),
    "descend": _Exercise(
        lambda f: [f(lambda w: (w - 1) ** 2, 9.0, 0.25, steps) for steps in (1, 3)],
        [5, 2],
        "Step against the gradient, and take a new gradient at the new w in every step.",
    ),
    "meta_slope": _Exercise(
        _arrays([6.0, 0.0, 0.25], [3.0, 1.0, 1.0], [4.0, 2.0, 0.5]),
        [3, 4, 0],
        "The chain rule has two factors: the slope at φ, which is 2(φ - c), and dφ/dθ. "
        "Leaving out the second is first-order MAML.",
    ),
    "maml_loss": _Exercise(
        _maml,
        [9, 3],
        "Step on the support loss, and return the query loss at the new θ. Keep the step inside "
        "the function, in plain arithmetic, so that grad can pass through it.",
    ),
    "split_arm": _Exercise(
        _halves,
        [True, True],
        "Shuffle the rows with rng.permutation, then cut them in the middle. No row may be in "
        "both halves, and another rng must give other halves.",
    ),
    "my_mmd2": _Exercise(
        _arrays([[-1.0, 1.0], [0.0, 0.0]], [[0.0], [2.0, 2.0, 2.0]]),
        [1.5 + np.exp(-4) / 2 - 2 / np.e, 2 - 2 * np.exp(-4)],
        "u[:, None] - v gives all pairs. Keep the pairs of a point with itself, and count the "
        "term across the two sets twice.",
    ),
    "balanced_error": _Exercise(
        _arrays([[[1, 9], [1, 9], [1, 9], [9, 3]], [0, 0, 0, 1], [2, 2, 2, 6]]),
        [5],
        "Compare y with the column of the arm that the row received. Average the squares inside "
        "each arm first, and then over the arms.",
    ),
    "posterior_mean": _Exercise(
        _arrays([[[1.0, 1.0], [1.0, 1.0]], [[1.0, 0.0], [1.0, 1.0], [0.0, 2.0]], [8.0, 0.0], 2.0]),
        [[3, 2, -2]],
        "`noise` is already a variance. Add it to the diagonal alone, with np.eye.",
    ),
    "which_head": _Exercise(
        _arrays([[0.0, 0.19, 0.39, 0.5, 1.0], 5], [[0.0, 0.3, 0.5, 0.9, 1.0], 2]),
        [[0, 0, 1, 2, 4], [0, 0, 1, 1, 1]],
        "Multiply by `ranges`, and then round down. Mind the dose 1: it belongs to the last range, "
        "and not to one beyond it.",
    ),
    "best_pair": _Exercise(
        _arrays([[[4, 3, 4], [0, 5, 4.5]], [10, 20, 40]], [[[1, 2, 9], [3, 3, 3]], [10, 20, 40]]),
        [[1, 20], [0, 40]],
        "Look for the highest point of all, and not for the arm that is best on average. Return "
        "the dose itself, and not its place in the grid.",
    ),
}


def check(answer: Callable[..., Any]) -> Verdict:
    """Try the function that an exercise asked for. It is known by its name."""
    if answer.__name__ not in _EXERCISES:
        raise ValueError(f"No exercise is named {answer.__name__}. There are {list(_EXERCISES)}.")
    attempt, expected, hint = _EXERCISES[answer.__name__]

    def call(*args: Any) -> Any:
        if (result := answer(*args)) is None:
            raise _NotDone
        return result

    try:
        found = np.array(attempt(call), dtype=float)
    except _NotDone:
        return Verdict(False, "Not done yet: the function returns nothing.")
    except Exception as error:
        return Verdict(False, f"Not yet: it raised {type(error).__name__}: {error}\nHint: {hint}")
    if found.shape == np.shape(expected) and np.allclose(found, expected):
        return Verdict(True, "Correct.")
    gave, wanted = found.round(3).tolist(), np.round(np.array(expected, float), 3).tolist()
    return Verdict(False, f"Not yet: the test cases gave {gave}, not {wanted}.\nHint: {hint}")
