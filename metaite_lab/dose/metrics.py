"""How wrong estimated dose-response curves are.

Each takes the estimate and the truth as (n, k, g): rows, arms, and an evenly spaced grid of doses.
The estimate only chooses a dose or an arm, the first on a tie. The truth says what that is worth.
"""

from typing import Any

import numpy as np

from estimator import Array


def _pair(curves: Any, truth: Any, maximize: bool = True) -> tuple[Array, Array]:
    a = np.asarray(curves, dtype=float)
    b = np.asarray(truth, dtype=float)
    if a.shape != b.shape or a.ndim != 3 or a.size == 0 or a.shape[2] < 2:
        raise ValueError(
            "The curves and the truth must both be (rows, arms, 2 or more doses), "
            f"but are {a.shape} and {b.shape}."
        )
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ValueError("The curves or the truth have missing or infinite values.")
    return (a, b) if maximize else (-a, -b)


def _root_regret(a: Array, b: Array) -> float:
    chosen = np.take_along_axis(b, a.argmax(-1)[..., None], axis=-1)[..., 0]
    return float(np.sqrt(np.mean((b.max(-1) - chosen) ** 2)))


def rmise(curves: Any, truth: Any) -> float:
    """The root of the squared error, averaged over rows, arms and (by trapezoids) doses."""
    a, b = _pair(curves, truth)
    squares = (a - b) ** 2
    return float(np.sqrt(np.mean(squares[..., 1:] + squares[..., :-1]) / 2))


def root_dpe(curves: Any, truth: Any, *, maximize: bool = True) -> float:
    """√DPE, the dosage policy error: what each arm's chosen dose loses against its best one."""
    return _root_regret(*_pair(curves, truth, maximize))


def root_pe(curves: Any, truth: Any, *, maximize: bool = True) -> float:
    """√PE, the policy error: what the chosen arm and dose lose against the best pair."""
    a, b = _pair(curves, truth, maximize)
    return _root_regret(a.reshape(len(a), -1), b.reshape(len(b), -1))
