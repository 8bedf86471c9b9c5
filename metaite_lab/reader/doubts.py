"""Questions that a column's look cannot settle, and that are put to the data instead."""

import re
from collections.abc import Sequence

import numpy as np

from estimator import Array
from metaite_lab.reader.cells import Cells, amount

_CODE = re.compile(r"-?(9+[678]?|99+\.9+|77+|88+)")  # what surveys write for "unknown"


def refuse_codes(cells: Cells, values: Array, real: Sequence[str]) -> None:
    """Stop at a number such as 99 that stands apart. `values` may go on past the column's own."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes = [level for level in [*levels[:3], *levels[-3:]] if _CODE.fullmatch(f"{level:.15g}")]
    rest = np.setdiff1d(levels, codes)
    vouched = [found[0] for word in cells.own(real) if (found := amount(word, "."))]
    for code in codes if len(rest) > 1 else []:
        gap = max(code - rest[-1], rest[0] - code)
        if counts[levels == code][0] >= 3:  # a heap needs less of a gap
            apart = gap > min(np.ptp(rest), 3 * np.diff(rest).max())
        else:
            apart = gap > max(np.ptp(rest), 9)
        if code not in vouched and (apart or code < 0 <= rest[0]):
            both = repr(f"{cells.name}={code:.15g}")
            cells.refuse(
                values[: len(cells.table.lines)] == code,
                f", which stands apart like a code for unknown. If it is one, use --missing {both}"
                f", or --missing {code:.15g} for all columns. If it is a value, use --real {both}.",
            )


def far(values: Array) -> Array:
    """(n,): whether a value is beyond the middle 90% by ten times their range."""
    low, high = np.quantile(np.unique(values[~np.isnan(values)]), [0.05, 0.95], method="nearest")
    return np.abs(values - np.clip(values, low, high)) > 10 * (high - low)


def _fit_line(X: Array, y: Array) -> tuple[Array, Array, int]:
    """Least squares: the standardised slopes, the residuals and their degrees of freedom."""
    Z = (X - X.mean(0)) / (X.std(0) + 1e-100)
    slopes, _, rank, _ = np.linalg.lstsq(Z, y - y.mean(), rcond=1e-8)
    return slopes, y - y.mean() - Z @ slopes, len(y) - int(rank) - 1


def _some(n: int, columns: int) -> Array:
    """As many rows as make a quick fit."""
    most = 1000 + 1_000_000 // (columns + 1)
    return np.random.default_rng(0).choice(n, min(n, most), replace=False)


def follows(y: Array, known: Array, extra: Array, share: float = 0.0) -> bool:
    """Whether extra columns explain over this share of y more than chance: an F test at 0.004."""
    rows = _some(len(y), known.shape[1] + extra.shape[1])
    _, before, had = _fit_line(known[rows], y[rows])
    _, after, left = _fit_line(np.hstack([known[rows], extra[rows]]), y[rows])
    noise = max(after @ after / max(left, 1), 1e-12 * y.var())
    by_chance = noise * (had - left + 3 * np.sqrt(2 * (had - left)) + 3)
    return left > 5 and before @ before - after @ after > by_chance + share * len(rows) * y.var()


def _dummies(values: Array) -> Array:
    """A column for each value that has five rows."""
    levels, counts = np.unique(values, return_counts=True)
    return values[:, None] == levels[counts >= 5]


def waves(values: Array) -> Array:
    """(n, 4): a trend and three slow waves along the values' order."""
    ranks = np.searchsorted(np.sort(values), values)
    return np.cos(np.outer(ranks / len(values), np.pi * np.arange(1, 5)))


def minding_case(cells: Cells, y: Array) -> Cells:
    """The column with its letter case if that tells rows apart, as in AA and Aa; or as it is."""
    exact = Cells(cells.table, cells.j, cells.codes, keep_case=True)
    if len(exact.words) == len(cells.words) or len(cells.words) > 1000:
        return cells
    rows = np.flatnonzero(~np.isnan(y))
    rows = rows[_some(len(rows), len(exact.words))]
    apart = follows(y[rows], _dummies(cells.index[rows]), _dummies(exact.index[rows]))
    return exact if apart or len(cells.words) == 1 else cells


def is_serial(values: Array) -> bool:
    """Whether these whole numbers all differ, though so crowded that chance would repeat some."""
    n = len(values)
    crowded = np.ptp(values) < max(n, n * n / 20)
    return crowded and (values == values.round()).all() and len(np.unique(values)) == n


def jumps(values: Array, y: Array) -> bool:
    """Whether y jumps between neighbouring values, as it does between the codes of schools."""
    rows = _some(len(y), 500)
    values, y = values[rows], y[rows]
    smooth = np.column_stack([values, waves(values)])
    return (values == values.round()).all() and follows(y, smooth, _dummies(values), share=0.05)


def giving_away(X: Array, t: Array, y: Array) -> list[int]:
    """The columns of X that fix y: one by its order, or several by a sum, product or ratio."""
    if alone := [j for j, x in enumerate(X.T) if _in_step(x, y)]:
        return alone
    rows = _some(len(y), X.shape[1])
    X, t, y = X[rows], t[rows], y[rows]
    if len(y) < X.shape[1] + 15 or not np.ptp(y):
        return []
    logs, log_y = (np.log(v, out=v.copy(), where=(v > 0).all(0)) for v in (X, y))
    for columns, outcome in [(X, y), (logs, y), (logs, log_y)]:
        slopes, left, df = _fit_line(columns, outcome)
        noise = np.sqrt(left @ left / df)
        spread = np.ptp(np.quantile(outcome, [0.25, 0.75])) or outcome.std()
        if noise < 0.04 * spread:
            by_arm = np.abs(np.bincount(t, left)) / np.sqrt(np.maximum(np.bincount(t), 1))
            if by_arm.max() > 2.5 * noise > 1e-5 * spread:
                return []  # the columns are strong, but the arms still show beside them
            return np.flatnonzero(np.abs(slopes) > 0.1 * np.abs(slopes).max()).tolist()
    return []


def _in_step(x: Array, y: Array) -> bool:
    """Whether one is a cut or a rescaling of the other: they order no two rows differently."""
    x = x * np.sign(np.dot(x - x.mean(), y - y.mean()))
    for n in (500, len(y)):  # a quick look settles it for most columns
        if (np.diff(y[np.lexsort((y[:n], x[:n]))]) < 0).any():
            return False
    rare = min(np.sum(v != np.median(v)) for v in (x, y))
    if rare < 3 or rare * (1 + np.log(n / rare)) < 14:  # chance could put so few rows in order
        return False
    low, high = y[x == x.min()], y[x > x.min()]
    most = np.sort(max(low, high, key=len))
    if len(np.unique(x)) == 2 and 0 < most.std() + np.diff(most).max() < high.min() - low.max():
        return False  # two kinds of row, far apart: a cut would leave no gap
    # Ties agree with any order, so count the pairs of rows that differ: in x, in y, in either.
    in_x, in_y, in_either = (
        n * n - np.sum(np.unique(v, return_counts=True)[1] ** 2) for v in (x, y, x + 1j * y)
    )
    return bool(in_x + in_y - in_either > 0.99 * min(in_x, in_y) > 0)


def fixes_arm(values: Array, t: Array) -> bool:
    """Whether each arm has several values to itself, which repeat more than chance allows."""
    rows = _some(len(t), 20)
    values, t = values[rows], t[rows]
    levels, first, level = np.unique(values, return_index=True, return_inverse=True)
    chance = (np.bincount(t).max() / len(t)) ** (len(t) - len(levels))
    return chance < 1e-4 and (t == t[first][level]).all() and np.bincount(t[first])[t].min() > 1
