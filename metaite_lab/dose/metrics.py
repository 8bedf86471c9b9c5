"""The errors of estimated dose-response curves, where the true ones are known.

Each takes the estimate and the truth as (n, k, g): rows, arms, and an evenly spaced grid of doses.
The two policy errors measure regret: the estimate chooses a dose or an arm (the first on a tie),
and the truth says how much that choice loses. Higher outcomes count as better, so negate both
inputs if lower ones are.
"""

from typing import Any

import numpy as np

from estimator import Array


def _pair(curves: Any, truth: Any) -> tuple[Array, Array]:
    a = np.asarray(curves, dtype=float)
    b = np.asarray(truth, dtype=float)
    if a.shape != b.shape or a.ndim != 3 or a.size == 0 or a.shape[2] < 2:
        raise ValueError(
            "The curves and the truth must both be (rows, arms, 2 or more doses), "
            f"but are {a.shape} and {b.shape}."
        )
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ValueError("The curves or the truth have missing or infinite values.")
    return a, b


def _root_regret(a: Array, b: Array) -> float:
    chosen = np.take_along_axis(b, a.argmax(-1)[..., None], axis=-1)[..., 0]
    return float(np.sqrt(np.mean((b.max(-1) - chosen) ** 2)))


def rmise(curves: Any, truth: Any) -> float:
    """The root mean integrated squared error. The integral over doses is by the trapezoid rule."""
    a, b = _pair(curves, truth)
    squares = (a - b) ** 2
    return float(np.sqrt(np.mean(squares[..., 1:] + squares[..., :-1]) / 2))


def root_dpe(curves: Any, truth: Any) -> float:
    """√DPE, the dosage policy error: what each arm's chosen dose loses against its best one."""
    return _root_regret(*_pair(curves, truth))


def root_pe(curves: Any, truth: Any) -> float:
    """√PE, the policy error: what the chosen arm and dose lose against the best pair."""
    a, b = _pair(curves, truth)
    return _root_regret(a.reshape(len(a), -1), b.reshape(len(b), -1))
