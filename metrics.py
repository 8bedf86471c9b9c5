"""How wrong an estimate is, and whether the data could support one.

The errors need true outcomes that no real study has; they are for simulations, and never for
choosing a model. `check_overlap` needs only what was observed. This file stands alone.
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
    """Warn of each arm that a part of the population never gets. Returns {arm: that share}.

    Rows are ranked along each column, and along the mix of columns that best tells the arm from
    the rest. If a share s of all rows lies beyond the arm's last row, chance alone would leave
    such a gap in m rows with probability (1 - s)ᵐ. Gaps over 10% that beat chance are reported.
    A small arm can lack overlap and still pass: there is too little to go on.
    """
    table = np.asarray(X, dtype=float)
    labels = np.asarray(t)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or labels.shape not in [(len(table),), (len(table), 1)]:
        raise ValueError(
            f"X must be (n, p) and t (n,), but they are {table.shape}, {labels.shape}."
        )
    if not np.isfinite(table).all() or (labels != labels).any():
        raise ValueError("X or t has missing or infinite values. Fill or drop those first.")
    indexes = [getattr(given, "index", None) for given in (X, t)]
    if all(hasattr(index, "equals") for index in indexes) and not X.index.equals(t.index):
        raise ValueError("The indexes of X and t disagree. Align their rows.")
    if names is None:
        names = list(getattr(X, "columns", [f"column {j}" for j in range(table.shape[1])]))
    arms, arm = np.unique(labels.ravel(), return_inverse=True)
    Z = _standardised(table)
    mixes = [_mix_ranks(Z, arm), _mix_ranks(Z**2, arm)]  # a corner, or the middle
    found = {}
    for j, label in enumerate(arms.tolist()):
        own = table[arm == j]
        below = (table < own.min(0)).mean(0)
        above = (table > own.max(0)).mean(0)
        gaps = [(s, f"{n!r} below {v:g}") for s, n, v in zip(below, names, own.min(0), strict=True)]
        gaps += [
            (s, f"{n!r} above {v:g}") for s, n, v in zip(above, names, own.max(0), strict=True)
        ]
        share, where = max(gaps)
        beyond = max(ranks[arm == j, j].min() for ranks in mixes)
        if beyond > share + 0.05:  # if they are close, a named column is the more useful answer
            share = beyond
            where = "a certain mix of the columns"
        if share > 0.1 and (1 - share) ** len(own) < 0.01 / (len(arms) * (len(gaps) + 2)):
            found[label] = float(share)
            warnings.warn(
                f"Poor overlap: no row of arm {label!r} is like the {share:.0%} of rows with "
                f"{where}. Its outcomes there are extrapolated.",
                stacklevel=2,
            )
    return found


def _standardised(table: Array) -> Array:
    """Each column's outer 1% is pulled in first, or one wild cell would flatten the others."""
    low = np.quantile(table, 0.01, axis=0, method="higher")
    high = np.quantile(table, 0.99, axis=0, method="lower")
    inner = np.clip(table, low, high)
    return np.clip((inner - inner.mean(0)) / (inner.std(0) + 1e-300), -4, 4)


def _mix_ranks(Z: Array, arm: Array) -> Array:
    """(n, k): the share of rows that look less like arm j than this row does.

    Each half of the rows is ranked by a ridge regression fitted on the other half. Ranking the
    fitted rows themselves would set any small arm apart.
    """
    Z = Z - Z.mean(0)
    member = np.eye(arm.max() + 1)[arm]
    member -= member.mean(0)
    ranks = np.zeros(member.shape)
    by_arm = np.argsort(arm, kind="stable")
    for fit, rank in [(by_arm[::2], by_arm[1::2]), (by_arm[1::2], by_arm[::2])]:
        gram = Z[fit].T @ Z[fit] + (1 + 0.05 * len(fit)) * np.eye(Z.shape[1])
        scores = Z[rank] @ np.linalg.solve(gram, Z[fit].T @ member[fit])
        for j, score in enumerate(np.round(scores, 12).T):
            ranks[rank, j] = np.searchsorted(np.sort(score), score) / len(rank)
    return ranks
