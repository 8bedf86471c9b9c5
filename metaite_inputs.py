"""From what a user gives an estimator to what its mathematics needs: clean, standardised arrays.

In order: the checks, the arms' labels, scaling and outliers, ramps, and then `Model`, which takes
every estimator's data through them. You need not read this file to understand a method. It needs
no other file of the project.
"""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
_Self = TypeVar("_Self", bound="Model")


def as_numbers(values: Any, name: str) -> Array:
    """One column of finite numbers, as (n,) float64."""
    column = _column(values, name)
    if column.dtype.kind in "biuf":
        bad = ~np.isfinite(column)
    else:
        bad = np.array([column.dtype.kind in "mM" or not is_number(v) for v in column.tolist()])
    if bad.any():
        raise ValueError(
            f"{name} is missing, infinite or not a number in {bad.sum()} of {len(bad)} rows, such "
            f"as '{column[bad][0]}' at position {bad.argmax()}. Fill, encode or drop those first."
        )
    return column.astype(float)


def as_labels(t: Any) -> tuple[Array, Array]:
    """The sorted labels in t, and each row's position among them."""
    labels = _column(t, "t").tolist()
    missing = {
        label
        for label in set(labels)
        if not (label.strip() if isinstance(label, str) else is_number(label))
    }
    if missing:
        count = sum(label in missing for label in labels)
        raise ValueError(f"t has no label (text or a number) in {count} of {len(labels)} rows.")
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("t mixes text and numbers. Use one kind of label for all arms.")
    position = {label: j for j, label in enumerate(sorted(set(labels)))}
    return np.array(list(position)), np.array([position[label] for label in labels], dtype=int)


def as_table(X: Any) -> Array:
    """X as (n, p), checked a column at a time. An array is not copied."""
    table = _as_array(X)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"X must have rows and columns, (n, p), but is {table.shape}.")
    with np.errstate(all="ignore"):  # one NaN or inf spoils the sum, so a finite sum clears all
        if table.dtype.kind not in "biuf" or not np.isfinite(table.sum(dtype=float)):
            for j, name in enumerate(getattr(X, "columns", range(table.shape[1]))):
                as_numbers(table[:, j], f"Column {name!r} of X")
    return table


def check_rows(**inputs: Any) -> None:
    """Refuse inputs whose lengths, or whose data frame indexes, disagree."""
    lengths = {name: len(value) for name, value in inputs.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The inputs must have the same number of rows, but have {lengths}.")
    indexes = {n: v.index for n, v in inputs.items() if hasattr(getattr(v, "index", 0), "equals")}
    for name, index in indexes.items():
        first = next(iter(indexes))
        if not index.equals(indexes[first]):
            raise ValueError(f"The indexes of {first} and {name} disagree. Align their rows.")


def is_number(value: Any) -> bool:
    """Whether a value can be read as a finite number."""
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False


def _as_array(values: Any) -> Array:
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(object), np.nan)
    # A list becomes objects, or numpy would turn ["a", nan] into the labels "a" and "nan".
    return np.asarray(values, dtype=None if hasattr(values, "shape") else object)


def _column(values: Any, name: str) -> Array:
    column = _as_array(values)
    if column.ndim == 0 or column.shape[1:] not in [(), (1,)]:
        raise ValueError(f"{name} must be one column, (n,) or (n, 1), but is {column.shape}.")
    return column.reshape(-1)


def check_arm_size(label: Any, size: int) -> None:
    """Refuse an arm that is too small to fit."""
    if size < 2:
        raise ValueError(
            f"Arm {label!r} has 1 row, and a fit needs at least 2. "
            "Drop that arm or merge it with another."
        )


def rows_by_arm(arm: Array) -> list[Array]:
    """For arms numbered 0..k-1, the row numbers of each."""
    return [np.flatnonzero(arm == j) for j in range(arm.max() + 1)]


def arm_position(arms: Array, label: Any) -> int:
    """Where a label stands among the sorted labels `arms`."""
    labels = arms.tolist()
    if np.ndim(label) or label not in labels:
        raise ValueError(f"There is no arm {label!r}. The arms are {labels}.")
    return labels.index(label)


def arm_pair(arms: Array, T0: Any, T1: Any, declared: Any = None) -> tuple[int, int]:
    """The positions of T0 and T1. T0 defaults to the first arm, and T1 to the other of two.

    `declared` is what `declared_control` found. A default against it would reverse an effect's
    sign, and so gets a warning.
    """
    labels = arms.tolist()
    if T0 is None and declared not in (None, labels[0]):
        warnings.warn(
            f"The control is {labels[0]!r}, the first arm when sorted, though the order of t "
            f"begins with {declared!r}. Say which you mean, with T0=.",
            stacklevel=4,
        )
    if T1 is None and len(labels) > 2:
        raise ValueError(f"Say which arm to compare, with T1=. There are {labels}.")
    j0 = 0 if T0 is None else arm_position(arms, T0)
    j1 = 1 - j0 if T1 is None else arm_position(arms, T1)
    return j0, j1


def declared_control(t: Any, arms: Array) -> Any:
    """The first arm of an ordered pandas Categorical; None for any other t."""
    kind: Any = getattr(t, "dtype", None)
    declared = kind.categories if getattr(kind, "ordered", False) else []
    return next((label for label in declared if label in arms.tolist()), None)


def fences(values: Array, gap: float = 10.0) -> tuple[float, float]:
    """(low, high), outside which a value is an outlier. They are infinite if there is none.

    Outliers are a few values beyond a gap that is `gap` times as wide as the others' range. A code
    such as 99999 lies beyond such a gap, and the tail of a skewed column does not.
    """
    return -_upper_fence(-values, gap), _upper_fence(values, gap)


def _upper_fence(column: Array, gap: float) -> float:
    values, counts = np.unique(column, return_counts=True)
    span = values[:-1] - values[(len(values) - 1) // 3]  # from inside the bulk up to each gap
    values_beyond = np.arange(len(values) - 1, 0, -1)
    few = values_beyond <= min(len(values) / 3, max(3, len(values) / 50))
    if len(values) < 20:  # among so few, a common value is a level, as in the doses 0, 1 and 100
        few &= np.cumsum(counts)[:-1] >= 0.95 * len(column)
    wide = (span > 0) & (np.diff(values) > gap * span)
    return (values[:-1] + span / 4)[few & wide].min(initial=np.inf)


def clip_outcomes(y: Array, arm: Array) -> Array:
    """Clip outliers in y. Each is measured from its arm's median, so a large effect is not one."""
    median = np.array([np.median(y[rows]) for rows in rows_by_arm(arm)])[arm]
    low, high = fences(y - median)
    clipped = np.clip(y, median + low, median + high)
    if len(outliers := y[clipped != y]):
        warnings.warn(
            f"y is far from all its other values in {len(outliers)} of {len(y)} rows, such as "
            f"{outliers[0]:g}. The model takes those as lying just beyond the others.",
            stacklevel=2,
        )
    return clipped


class Scale(NamedTuple):
    """Standardises columns, after clipping their outliers to `low` and `high`."""

    centre: Array
    spread: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, table: Array, limit: float = 6.0) -> "Scale":
        """Learn from (n, p) values. The results will lie within ±limit.

        A long tail is shrunk to fit, and not cut off, so what is linear in a column stays linear.
        """
        found = []
        for column in np.transpose(table):
            column = column.astype(float)
            low, high = fences(column)
            column = np.clip(column, low, high)
            if column.min() == column.max():  # np.std would give rounding noise
                found.append((column[0], 0.0, column[0], column[0]))
                continue
            centre, spread = _mean_and_deviation(column)
            spread = max(spread, np.abs(column - centre).max() / limit)
            reach = limit * spread
            found.append((centre, spread, max(low, centre - reach), min(high, centre + reach)))
        return cls(*np.transpose(found))

    def apply(self, table: Array) -> Array:
        """A column that was constant taught nothing, so it stays 0 whatever it holds later."""
        Z = np.clip(np.ascontiguousarray(table, dtype=float), self.low, self.high)
        Z -= self.centre
        Z /= np.where(self.spread, self.spread, 1)
        return Z


def _beyond(table: Array, low: Array, high: Array, slack: Array) -> Array:
    """(n, p): which values lie more than `slack` outside their column's range."""
    values = np.asarray(table, dtype=float)
    return (values < low - slack) | (values > high + slack)


def _mean_and_deviation(values: Array) -> tuple[float, float]:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.mean()
        deviation = values.std()
    if not np.isfinite(deviation):
        raise ValueError("X or y has values too large to square. Give them in larger units.")
    return mean, deviation


class Ramps(NamedTuple):
    """Describes each column by its rank, and by ramps: soft thresholds in that rank.

    Ramp i rises from 0 to 1 as the rank in column[i] goes from start[i] to end[i].
    """

    tables: list[tuple[Array, Array]]  # for each column, some of its values and their ranks
    column: Array
    start: Array
    end: Array

    @classmethod
    def of(cls, Z: Array, count: int) -> "Ramps":
        """Up to `count` ramps a column, between its quantiles. Tied values share a rank."""
        tables = []
        cuts = []
        for percentiles in np.sort(Z, axis=0)[np.arange(101) * (len(Z) - 1) // 100].T:
            values, where, ties = np.unique(percentiles, return_inverse=True, return_counts=True)
            ranks = (np.cumsum(ties) - ties / 2) / 101
            tables.append((values, ranks))
            cuts.append(ranks[where[np.linspace(0, 100, count + 1).astype(int)]])
        ends = np.array(cuts)
        column, i = np.nonzero(np.diff(ends))
        return cls(tables, column, ends[column, i], ends[column, i + 1])

    def apply(self, Z: Array) -> tuple[Array, Array]:
        """The ranks and the ramps, each with a mean near 0 and a column's variance near 1."""
        ranks = np.transpose([np.interp(z, *at) for z, at in zip(Z.T, self.tables, strict=True)])
        heights = np.clip((ranks[:, self.column] - self.start) / (self.end - self.start), 0, 1)
        means = 1 - (self.start + self.end) / 2
        count = np.bincount(self.column)[self.column]
        return 12**0.5 * (ranks - 0.5), 2 * (heights - means) / count**0.5


@dataclass(eq=False, kw_only=True)
class Model:
    """Settings as scikit-learn handles them, and the way to and from standardised data."""

    seed: int = 0
    _chunk: ClassVar[int] = 512  # rows predicted at a time, so memory stays near input plus output
    _linear: ClassVar[bool] = False  # True keeps means and lines straight: y is never clipped
    _drops_outliers: ClassVar[bool] = False  # True leaves out the rows in which X has an outlier
    _logistic: ClassVar[bool] = False  # True keeps a binary y as 0 and 1, for cross-entropy
    _one_arm: ClassVar[bool] = False  # True accepts a single arm, where doses can be compared

    def __new__(cls, *args: Any, **given: Any) -> Any:
        """Note which settings were given, for `__post_init__`."""
        model = super().__new__(cls)
        if given:
            vars(model)["_given"] = set(given)
        return model

    def __post_init__(self) -> None:
        """Heed a subclass's plain `steps = 5`, which dataclasses overlook."""
        given = vars(self).pop("_given", ())
        for field in fields(self):
            stated = getattr(type(self), field.name, field.default)
            if stated is not field.default and field.name not in given:
                setattr(self, field.name, stated)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name: the fields, and the arguments of a hand-written __init__."""
        names = [field.name for field in fields(self)]
        names += [n for n in inspect.signature(type(self).__init__).parameters if n in vars(self)]
        return {name: getattr(self, name) for name in names}

    def set_params(self: _Self, **settings: Any) -> _Self:
        """Change settings for the next `fit`. Until then, the answers stay as they are."""
        if unknown := sorted(settings.keys() - self.get_params().keys()):
            raise ValueError(f"Unknown settings {unknown}. There are {list(self.get_params())}.")
        vars(self).update(settings)
        return self

    def clone(self: _Self) -> _Self:
        """An unfitted estimator with equal settings."""
        fresh = copy.copy(self)
        fresh.__dict__ = copy.deepcopy(self._unfitted())
        return fresh

    def _unfitted(self) -> dict[str, Any]:
        """The attributes that no fit added."""
        learnt = vars(self).get("_learnt", ())
        return {name: value for name, value in vars(self).items() if name not in learnt}

    @contextmanager
    def _as_fitted(self) -> Iterator[None]:
        """Put back the settings of the fit for a while, since any newer ones are for the next."""
        newer = self.get_params()
        vars(self).update(vars(self).get("_fitted_settings", {}))
        try:
            yield
        finally:
            vars(self).update(newer)

    def _fit_with(self: _Self, fit: Callable[..., None], X: Any, t: Any, y: Any) -> _Self:
        """Check and standardise the data, then call fit(Z, arm, y, rng)."""
        for field in fields(self):
            _check_setting(field.name, getattr(self, field.name), field.default)
        before = vars(self)
        unfitted = self._unfitted()
        self.__dict__ = dict(unfitted)  # a refit keeps nothing
        try:
            fit(*self._standardise(X, t, y), np.random.default_rng(self.seed))
        except BaseException:
            self.__dict__ = before  # and a failed one loses nothing
            raise
        self._fitted_settings = self.get_params()
        self._learnt = {"_learnt", *vars(self)} - unfitted.keys()
        return self

    def _standardise(self, X: Any, t: Any, y: Any) -> tuple[Array, Array, Array]:
        """(Z, arm, y) for a fit. The labels and the units are kept, for the way back."""
        table = as_table(X).astype(float, copy=False)
        self.arms_, arm = as_labels(t)
        outcome = as_numbers(y, "y")
        check_rows(X=X, t=t, y=y)
        labels = self.arms_.tolist()
        if len(labels) < 2 and not self._one_arm:
            raise ValueError(f"All {len(arm)} rows are in arm {labels[0]!r}; an effect needs 2.")
        for label, size in zip(labels, np.bincount(arm), strict=True):
            check_arm_size(label, size)
        self._declared_control = declared_control(t, self.arms_)
        self._columns = list(X.columns) if hasattr(X, "columns") else None
        scale = self._x_scale = Scale.of(table, np.inf) if self._linear else Scale.of(table)
        self._x_range = np.clip([table.min(0), table.max(0)], scale.low, scale.high)
        kept = self._rows_to_fit(table, arm)
        outcome = outcome if self._linear else clip_outcomes(outcome, arm)
        self._learn_units(outcome)
        return scale.apply(table[kept]), arm[kept], self._from_units(outcome[kept])

    def _rows_to_fit(self, table: Array, arm: Array) -> Any:
        """Warn of outliers in X. Once clipped, such a row may no longer match its outcome."""
        scale = self._x_scale
        outliers = _beyond(table, scale.low, scale.high, slack=1e-6 * scale.spread)
        far = outliers.any(1)
        if not far.any():
            return slice(None)
        left = np.bincount(arm, ~far)
        drop = self._drops_outliers and np.all(left >= np.maximum(2, np.bincount(arm) / 2))
        row, column = np.argwhere(outliers)[0]
        warnings.warn(
            f"X is far from all its other values in {far.sum()} of {len(far)} rows, such as "
            f"{table[row, column]:g} in column {self._column_name(column)!r}. The model "
            + ("leaves those rows out of its fit, and " if drop else "")
            + "takes such a value as lying just beyond the others.",
            stacklevel=2,
        )
        return ~far if drop else slice(None)

    def _warn_if_outside(self, table: Array, name: str) -> None:
        """Warn if over a quarter of these rows lie well outside the fit's range in some column."""
        low, high = self._x_range
        counts = _beyond(table, low, high, slack=(high - low) / 10).sum(0)
        if counts.max() > max(1, len(table) / 4):
            column = counts.argmax()
            warnings.warn(
                f"{counts.max()} of the {len(table)} rows of {name} lie outside those of the fit, "
                f"where column {self._column_name(column)!r} ran from {low[column]:g} to "
                f"{high[column]:g}. No other arm has such rows, so its effects are extrapolated.",
                stacklevel=4,
            )

    def _column_name(self, column: int) -> Any:
        return self._columns[column] if self._columns else int(column)

    def _learn_units(self, y: Array) -> None:
        self.binary_ = set(np.unique(y)) == {0, 1}
        self._y_centre: float
        self._y_centre, self._y_spread = _mean_and_deviation(y) if np.ptp(y) else (y[0], 0.0)
        if self.binary_ and self._logistic:
            self._y_centre = 0.0
            self._y_spread = 1.0
        # Counts and amounts cannot be negative. A handful of rows may all be positive by chance.
        self._never_negative = y.min() >= 0 and len(y) >= 30 and not self._linear

    def _from_units(self, y: Array) -> Array:
        return (y - self._y_centre) / (self._y_spread or 1.0)

    def _to_units(self, scaled: Array) -> Array:
        outcomes = scaled * self._y_spread + self._y_centre
        if self.binary_:
            return np.clip(outcomes, 0, 1)
        return np.maximum(outcomes, 0) if self._never_negative else outcomes

    def _check_fitted(self) -> None:
        if not hasattr(self, "arms_"):
            raise ValueError(f"This {type(self).__name__} is not fitted. Call fit first.")

    def _table(self, X: Any) -> Array:
        """New rows, with their columns in the order of the fit."""
        self._check_fitted()
        if self._columns and list(getattr(X, "columns", self._columns)) != self._columns:
            if absent := [name for name in self._columns if name not in list(X.columns)]:
                raise ValueError(f"X lacks the columns {absent}, which the fit had.")
            X = X[self._columns]
        table = as_table(X)
        width = len(self._x_scale.centre)
        if table.shape[1] != width:
            raise ValueError(f"X has {table.shape[1]} columns, but the fit had {width}.")
        return table

    def _in_chunks(self, f: Callable[..., Array], table: Array, *columns: Array) -> Array:
        """f(Z, *columns) for all rows, under the settings of the fit."""
        result: Array = None
        for start in range(0, len(table), self._chunk):
            rows = slice(start, start + self._chunk)
            with self._as_fitted():
                part = f(self._x_scale.apply(table[rows]), *(column[rows] for column in columns))
            if not np.isfinite(part).all():
                raise ValueError("A prediction is not finite. Look for extreme values in X.")
            if result is None:
                result = np.empty((len(table), *part.shape[1:]), part.dtype)
            result[rows] = part
        return result

    def _score(self, predicted: Array, t: Any, y: Any) -> float:
        labels, group = as_labels(t)
        outcome = as_numbers(y, "y")
        check_rows(X=predicted, t=group, y=outcome)
        arm = np.array([arm_position(self.arms_, label) for label in labels.tolist()])[group]
        squares = (predicted[np.arange(len(arm)), arm] - outcome) ** 2
        return -float(np.mean(np.bincount(group, squares) / np.bincount(group)))


def _check_setting(name: str, value: Any, default: Any) -> None:
    """A setting must be of its default's kind, if that is a flag, a number or layer widths."""
    if isinstance(default, bool):
        kind = "True or False"
        ok = value in (True, False)
    elif isinstance(default, int) and default >= 0:
        least = min(default, 1)
        kind = f"an integer from {least}"
        ok = isinstance(value, Integral) and int(value) >= least
    elif isinstance(default, float) and 0 <= default < math.inf:
        kind = "a number from 0"
        ok = isinstance(value, Real) and 0 <= float(value) < math.inf
    elif _are_widths(default):
        kind = "a tuple of layer widths, such as (64, 32)"
        ok = _are_widths(value)
    else:
        return
    if not ok:
        raise ValueError(f"{name} must be {kind}, but is {value!r}.")


def _are_widths(value: Any) -> bool:
    if not isinstance(value, (tuple, list)) or not value:
        return False
    return all(isinstance(width, Integral) and int(width) > 0 for width in value)
