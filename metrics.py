"""How wrong an estimate is, and whether the data could support one.

The errors need true outcomes that no real study has; they are for simulations, and never for
choosing a model. They stand alone. `check_overlap` needs only what was observed, and calls
propensity.py.
"""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


def _pair(estimate: Any, truth: Any, *, table: bool, gaps: bool = False) -> tuple[Array, Array]:
    """Both as (n, k), refusing what would broadcast. Without `table`, k must be 1."""
    a, b = (np.asarray(values, dtype=float) for values in (estimate, truth))
    shapes = f"{a.shape} and {b.shape}"
    a, b = (values[:, None] if values.ndim == 1 else values for values in (a, b))
    if a.shape != b.shape or a.ndim != 2 or a.size == 0 or not (table or a.shape[1] == 1):
        wanted = "(n, k)" if table else "(n,)"
        raise ValueError(f"The estimate and the truth must both be {wanted}, but are {shapes}.")
    known = b[~np.isnan(b)] if gaps else b
    if not (known.size and np.isfinite(a).all() and np.isfinite(known).all()):
        raise ValueError("The estimate or the truth has missing or infinite values.")
    return a, b


def root_pehe(tau_hat: Any, tau: Any) -> float:
    """√PEHE = √mean (τ̂ - τ)²: the typical error in one person's effect. Inputs are (n,)."""
    a, b = _pair(tau_hat, tau, table=False)
    return float(np.sqrt(np.mean((a - b) ** 2)))


def ate_error(tau_hat: Any, tau: Any) -> float:
    """|mean τ̂ - mean τ|: the error in the average effect. Inputs are (n,)."""
    a, b = _pair(tau_hat, tau, table=False)
    return float(abs(np.mean(a - b)))


def effect_error(predicted: Any, truth: Any) -> float:
    """√PEHE of every arm against the first, pooled. Inputs are (n, k) outcomes."""
    a, b = _pair(predicted, truth, table=True)
    return root_pehe((a[:, 1:] - a[:, :1]).ravel(), (b[:, 1:] - b[:, :1]).ravel())


def rmse(predicted: Any, truth: Any) -> float:
    """The root mean squared error of (n, k) outcomes. NaN in the truth marks an unknown one."""
    a, b = _pair(predicted, truth, table=True, gaps=True)
    return float(np.sqrt(np.nanmean((a - b) ** 2)))


def policy_regret(predicted: Any, truth: Any, *, maximize: bool = True) -> float:
    """What is lost on average by giving each row its predicted best arm and not its true best."""
    a, b = (values if maximize else -values for values in _pair(predicted, truth, table=True))
    return float(np.mean(b.max(1) - b[np.arange(len(b)), a.argmax(1)]))


def check_overlap(X: Any, *, t: Any, names: Sequence[str] | None = None) -> dict[Any, float]:
    """Warn of each arm that a part of the population almost never gets. Returns {arm: that share}.

    The rule is that of propensity.py, on propensities fitted without any outcome.
    A small arm can lack overlap and still pass: there is too little to go on.
    """
    from estimator import as_labels, as_table, check_rows
    from propensity import POOR_OVERLAP, OverlapWarning, Propensity, deal_folds, overlap_cutoffs

    table = as_table(X)
    arms, arm = as_labels(t)
    check_rows(X=X, t=t)
    if names is None:
        names = list(getattr(X, "columns", [f"column {c}" for c in range(table.shape[1])]))
    judged = np.bincount(arm)[arm] >= 3  # to leave a fold out takes that many
    if len(set(arm[judged])) < 2:
        return {}
    table = table[judged]
    kept, arm = np.unique(arm[judged], return_inverse=True)
    rng = np.random.default_rng(0)
    cluster = np.arange(len(arm))
    fold = deal_folds(rng, arms[kept], arm, cluster, folds=5)
    e = Propensity(rng, table, arm, np.zeros(len(arm)), cluster, fold).out_of_fold
    lacking = np.mean(e <= overlap_cutoffs(e, arm, cluster), axis=0)
    shares = {}
    for j, label in enumerate(arms[kept].tolist()):
        if lacking[j] > POOR_OVERLAP:
            shares[label] = float(lacking[j])
            where = _beyond(table, table[arm == j], names, lacking[j])
            warnings.warn(
                f"Poor overlap: arm {label!r} is almost never given to {lacking[j]:.0%} of the "
                f"rows, those with {where}. Its outcomes there are extrapolated.",
                OverlapWarning,
                stacklevel=2,
            )
    return shares


def _beyond(table: Array, own: Array, names: Sequence[str], share: float) -> str:
    """The limit on one column that keeps about this share of rows out of an arm, if any does."""
    limits = []
    for name, column, low, high in zip(names, table.T, own.min(0), own.max(0), strict=True):
        limits.append((np.mean(column < low), f"{name!r} below {low:g}"))
        limits.append((np.mean(column > high), f"{name!r} above {high:g}"))
    kept_out, limit = max(limits)
    return limit if kept_out > share - 0.05 else "a certain mix of the columns"
