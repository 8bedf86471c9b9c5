"""How wrong an estimate is, and whether the data could support one.

The errors need true outcomes, which no real study has. So they are for simulations, and must never
be used to choose a model. They need no other file. `check_overlap` uses only what was observed,
and needs propensity.py, nets.py and estimator.py.
"""

import warnings
from typing import Any

import numpy as np

Array = Any


def _pair(estimate: Any, truth: Any, *, table: bool, gaps: bool = False) -> tuple[Array, Array]:
    """Both inputs as (n, k) arrays. Unequal shapes are refused, as numpy would broadcast them.

    Without `table`, k must be 1. With `gaps`, the truth may hold NaN.
    """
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
    """√PEHE = √mean (τ̂ - τ)²: the typical error in one person's effect. Inputs are (n,).

    PEHE stands for the precision in estimating heterogeneous effects. Lower is better.
    """
    a, b = _pair(tau_hat, tau, table=False)
    return float(np.sqrt(np.mean((a - b) ** 2)))


def ate_error(tau_hat: Any, tau: Any) -> float:
    """|mean τ̂ - mean τ|: the error in the average treatment effect. Inputs are (n,)."""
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


def check_overlap(X: Any, *, t: Any) -> dict[Any, float]:
    """Check overlap (positivity): warn of each arm that some kinds of row almost never get.

    Returns the share of such rows for each of those arms. The rule is that of propensity.py, and
    its propensity scores, each row's probabilities of the arms, are fitted without any outcome.
    A small arm can lack overlap and still pass, because its few rows cannot show the gap.
    """
    from estimator import as_labels, as_table, check_rows
    from propensity import POOR_OVERLAP, OverlapWarning, Propensity, deal_folds, overlap_cutoffs

    table = as_table(X)
    arms, arm = as_labels(t)
    check_rows(X=X, t=t)
    judged = np.bincount(arm)[arm] >= 3  # cross-fitting needs 3 rows of an arm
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
            warnings.warn(
                f"Poor overlap: arm {label!r} is almost never given to {lacking[j]:.0%} of the "
                "rows. Its outcomes there are extrapolated.",
                OverlapWarning,
                stacklevel=2,
            )
    return shares
