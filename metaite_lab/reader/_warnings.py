"""Signs of a mistake in columns that could be read. Each warning names its cure."""

import re
from collections.abc import Iterator

import numpy as np

from estimator import Array
from metaite_lab.reader._cells import Cells, is_missing
from metaite_lab.reader._columns import FEW, Categories, Column, Numbers
from metaite_lab.reader._roles import Trial

_UNKNOWN = re.compile(r"-?(9+[678]?|77+|88+)")  # the codes that surveys write for "unknown"
_NAME_OF_LABEL = re.compile(  # but "paid" and "lipid" are no identifiers
    r"(\bid|(?<![aou])(?<!lip)(?<!ac)id|subject|patient|person|participant|respondent|customer"
    r"|code|\bzip|\bsite|clinic|cent(er|re)|region|\bstate|county) ?(no|nr|num|number)?$"
)
_CLUSTER = "If rows that share a value are one person or place, use --cluster"


def about_arms(arms: Categories) -> Iterator[str]:
    for label, size in zip(arms.labels, np.bincount(arms.values), strict=True):
        if size < 5:
            yield (
                f"Arm {label!r} has only {size} rows, too few to check its overlap. "
                "Is its label mistyped, or are they totals?"
            )


def about_outliers(column: Numbers, lines: list[int]) -> Iterator[str]:
    """Outliers; and codes such as 99 and -999, however many, if a wide gap sets them apart."""
    known = column.values[~np.isnan(column.values)]
    far = np.zeros(len(column.values), bool)
    levels = np.unique(known)
    codes = [level for level in [*levels[:3], *levels[-3:]] if _UNKNOWN.fullmatch(f"{level:.15g}")]
    rest = np.setdiff1d(levels, codes)
    for code in codes:
        if len(rest) > 1 and np.abs(rest - code).min() > np.ptp(rest):
            far |= column.values == code
    if far.any():
        rows = np.flatnonzero(far)
        shown = ", ".join(f"{column.values[i]:.12g} on line {lines[i]}" for i in rows[:3])
        more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
        others = column._replace(values=column.values[~far])
        yield (
            f"{column.name!r} has {shown}{more}, far from its other values ({others}). "
            "Correct a slip, and blank a code for unknown."
        )


def about_text(column: Categories) -> Iterator[str]:
    """Many categories that start with a digit are dates, or quantities typed in several ways."""
    digits = [label for label in column.labels if re.match(r"\W*\d", label)]
    if len(digits) > 2 * FEW:
        yield (
            f"{column.name!r} is read as {len(column.labels)} categories, such as {digits[0]!r}. "
            "Write a quantity or a date as a plain number, or confirm this with --categorical."
        )


def about_labels(column: Column, trial: Trial, clustered: bool) -> str | None:
    """The first sign, if any, that text or whole numbers name a row, an arm or a place."""
    known = ~np.isnan(column.values[trial.kept])
    values = column.values[trial.kept][known]
    if len(values) < FEW or (values % 1).any():
        return None
    levels, codes = np.unique(values, return_inverse=True)
    name = repr(column.name)
    if len(levels) == len(values):
        crowded = len(values) ** 2 > 10 * np.ptp(values)  # by chance, some would have been equal
        said = f"{name} is a different whole number in every row. --drop it if it is an identifier."
        return said if crowded or _is_label(column.name) else None
    repeated = not clustered and _repeated_identifier(column.name, codes)
    if repeated and len(levels) > len(values) / 5:
        return f"{name} looks like a repeated identifier. {_CLUSTER} {name}; otherwise --drop it."
    numeric = isinstance(column, Numbers)
    for j, arm in enumerate(trial.arms.labels):
        in_arm = trial.arms.values[known] == j
        if in_arm.sum() >= 5 and not (numeric and clustered) and _fixes_arm(codes, 1 * in_arm):
            restates = "If it restates the arm, leave it out with --drop"
            return f"{name} gives away who is in arm {arm!r}. {restates}. {_CLUSTER} {name}."
    y = trial.outcome.values[trial.kept][known]
    if numeric and len(levels) >= 3 and (repeated or _is_label(column.name) or _jumps(codes, y)):
        advice = f"If so, use --categorical {name}. {_CLUSTER} {name}"
        return f"{name} may be a code, not a quantity. {advice}."
    return None


def about_unused(cells: Cells, trial: Trial) -> Iterator[str]:
    """Leaving out a column of people or clinics does not make their rows independent."""
    known = ~cells.where(is_missing)[trial.kept]
    codes = cells.codes[trial.kept][known]
    t = trial.arms.values[known]
    name = repr(cells.name)
    if any(len(np.unique(codes[t == j])) < 2 for j in range(len(trial.arms.labels))):
        return  # at most, it restates an arm
    if _fixes_arm(codes, t):
        yield f"{name} fixes the arm. {_CLUSTER} {name}."
    elif _repeated_identifier(cells.name, codes):
        yield f"{name} looks like a repeated identifier. {_CLUSTER} {name}."


def _is_label(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name)
    return bool(_NAME_OF_LABEL.search(spaced.lower().strip()))


def _fixes_arm(codes: Array, t: Array) -> bool:
    """Whether rows that share a code always share their arm, more often than chance allows."""
    levels = len(np.unique(codes))
    chance = (np.bincount(t).max() / len(t)) ** (len(t) - levels)
    return chance < 1e-4 and len(np.unique(codes * (t.max() + 1) + t)) == levels


def _repeated_identifier(name: str, codes: Array) -> bool:
    """Many codes, some repeated, that are named as an identifier or come in runs of one length."""
    counts = np.unique(codes, return_counts=True)[1]
    many = max(FEW, len(codes) / 20) <= len(counts) < len(codes)
    in_runs = np.ptp(counts) == 0 and np.count_nonzero(np.diff(codes)) == len(counts) - 1
    return bool(many and (in_runs or _is_label(name)))


def _jumps(codes: Array, y: Array) -> bool:
    """Whether y differs from value to value, and as much between neighbours as between any two.

    Along a quantity, neighbours are alike. Both differences are in units of y's noise, as F is.
    """
    counts = np.bincount(codes)
    n = len(y)
    k = len(counts)
    if k < 4 or n - k < FEW:
        return False
    y = _ranks(y)  # so that a long tail makes no jump
    means = np.bincount(codes, y) / counts
    noise = np.sum((y - means[codes]) ** 2) / (n - k)
    any_two = np.sum(counts * (means - y.mean()) ** 2) / (k - 1)
    neighbours = np.mean(np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1]))
    beyond_chance = neighbours > noise * np.exp(4 * np.sqrt(3 / k + 2 / (n - k)))
    matters = (neighbours - noise) * k / n > 0.1 * y.var()
    return bool(beyond_chance and matters and neighbours > 0.7 * any_two)


def _ranks(values: Array) -> Array:
    return np.searchsorted(np.sort(values), values)


def leaking(X: Array, t: Array, y: Array, complete: Array) -> list[int]:
    """The columns of X that fix y: one by its order, or several by a sum, product or ratio."""
    rows = np.random.default_rng(0).permutation(len(y))[:5000]  # any sample shows an exact relation
    if alone := [j for j, x in enumerate(X[rows].T) if _in_step(x, y[rows])]:
        return alone
    enough = X.shape[1] + 15
    if complete[rows].sum() >= enough:  # a filled value would spoil an exact sum
        rows = rows[complete[rows]]
    X, t, y = (values[rows] for values in (X, t, y))
    if len(y) < enough or np.ptp(y) == 0 or not X.size:
        return []
    logs = _log_if_positive(X)
    for columns, outcome in [(X, y), (logs, y), (logs, _log_if_positive(y))]:
        weights, left = _linear_fit(columns, outcome)
        noise = np.sqrt(left @ left / (len(y) - len(weights) - 1))
        if noise < 0.04:
            by_arm = max(abs(left[t == j].sum()) / np.sqrt(np.sum(t == j)) for j in np.unique(t))
            if by_arm > 2.5 * noise > 1e-5:
                return []  # the columns are strong, but the arms still show beside them
            return np.flatnonzero(np.abs(weights) > 0.1 * np.abs(weights).max()).tolist()
    return []


def _in_step(x: Array, y: Array) -> bool:
    """Whether no two rows are ordered one way by x and the other way by y, or the reverse."""
    if min(np.sum(v != np.median(v)) for v in (x, y)) < 10:
        return False
    r = np.corrcoef(_ranks(x), _ranks(y))[0, 1]
    return bool(abs(r) > 0.7 and (np.diff(y[np.lexsort((y, np.sign(r) * x))]) >= 0).all())


def _log_if_positive(values: Array) -> Array:
    return np.log(values, out=values.copy(), where=(values > 0).all(0))


def _linear_fit(X: Array, y: Array) -> tuple[Array, Array]:
    """The weights, and what is left of y in quartile ranges, which a long tail does not inflate."""
    Z = (X - X.mean(0)) / (X.std(0) + 1e-100)
    y = (y - y.mean()) / y.std()
    weights = np.linalg.solve(Z.T @ Z + 1e-8 * len(y) * np.eye(Z.shape[1]), Z.T @ y)
    spread = np.ptp(np.quantile(y, [0.25, 0.75])) or 1.0
    return weights, (y - Z @ weights) / spread


def about_new(column: Numbers, fitted: Numbers) -> Iterator[str]:
    """How a column of the rows to predict for is unlike the fitted one."""
    name = repr(fitted.name)
    if column.gaps and not fitted.gaps:
        yield f"{name}: {filled(column, fitted)}"
    if column.unit != fitted.unit and np.nan_to_num(column.values).any():
        now, then = (f"in {c.unit}" if c.unit else "without a unit" for c in (column, fitted))
        yield f"{name} is {now}, but was {then} in the fit. No number is converted"
    low, high = np.nanquantile(fitted.values, [0, 1])
    if count := np.sum(np.abs(column.values - (low + high) / 2) > 0.6 * (high - low)):
        yield f"{name} is well outside the fit's range ({fitted}) in {count:,} of the rows"


def filled(column: Numbers, fitted: Numbers) -> str:
    count = np.isnan(column.values).sum()
    spelt = ", ".join(map(repr, column.gaps))
    return f"{count:,} missing ({spelt}) filled with the median, {np.nanmedian(fitted.values):g}"
