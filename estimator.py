"""The interface that every estimator shares, with its checks on input and its standardisation.

An estimator lists its settings as dataclass fields and writes two methods, `_fit` and `_predict`.
Both see standardised arrays (mean 0 and standard deviation 1) and arms numbered 0..k-1, so they
need hold nothing but mathematics. No value is dropped or corrected. This file needs no other file
of the project.

The answers are causal only under three assumptions. No hidden confounding (unconfoundedness):
nothing outside X drives both the arm and the outcome. Overlap (positivity): every kind of person
could have had every arm. No interference (part of SUTVA, the stable unit treatment value
assumption): one person's treatment does not change another's outcome.
"""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

Array = Any
_Model = TypeVar("_Model", bound="Model")
_Estimator = TypeVar("_Estimator", bound="Estimator")


@dataclass(eq=False, kw_only=True)
class Model:
    """The base of all estimators, for arms or for doses. It handles settings and units."""

    seed: int = 0
    _chunk: ClassVar[int] = 512  # rows predicted at a time, so memory stays near input plus output
    _logistic: ClassVar[bool] = False  # if True, a binary y is coded 0 and 1, for cross-entropy
    _linear: ClassVar[bool] = False  # if True, predictions are never floored at 0

    def __init_subclass__(cls) -> None:
        """Let a subclass change a default by a plain `steps = 5`, which a dataclass ignores."""
        if changed := {field.name: field.type for field in fields(cls) if field.name in vars(cls)}:
            cls.__annotations__ = changed | cls.__annotations__
            dataclass(eq=False, kw_only=True)(cls)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self: _Model, **settings: Any) -> _Model:
        """Change settings. Fit again afterwards."""
        if unknown := sorted(settings.keys() - self.get_params().keys()):
            raise ValueError(f"Unknown settings {unknown}. There are {list(self.get_params())}.")
        vars(self).update(settings)
        return self

    def clone(self: _Model) -> _Model:
        """An unfitted estimator with equal settings."""
        return type(self)(**copy.deepcopy(self.get_params()))

    def _standardise(self, X: Any, t: Any, y: Any) -> tuple[Array, Array, Array]:
        """Check the data, and return (Z, arm, y). Labels and units are stored, to convert back."""
        for field in fields(self):  # a list would otherwise fail deep inside the fit
            if field.type in (int, float) and np.ndim(value := getattr(self, field.name)):
                raise ValueError(f"The setting {field.name} must be one number, but is {value}.")
        table = as_table(X)
        self.arms_, arm = as_labels(t)
        outcome = as_numbers(y, "y")
        check_rows(X=X, t=t, y=y)
        self._order = _own_order(t)
        self._columns = list(getattr(X, "columns", []))
        _check_sizes(self.arms_.tolist(), np.bincount(arm))
        _check_columns(table, self._columns, arm, outcome)

        self._x_scale = Scale.of(table)
        self._x_range = np.array([table.min(0), table.max(0)], dtype=float)
        (self._y_centre,), (self._y_spread,) = Scale.of(outcome[:, None], limit=np.inf)
        low, high = outcome.min(), outcome.max()
        self.binary_ = len(np.unique(outcome)) == 2
        # An outcome whose least value is exactly 0 is a count or an amount, so predictions stop at
        # 0 too. One that is merely positive may go negative for new rows, and gets no floor. Nor
        # does a handful of rows, whose least value could be 0 by chance.
        floor = 0.0 if low == 0 and len(outcome) >= 30 and not self._linear else -np.inf
        self._y_bounds = (low, high) if self.binary_ else (floor, np.inf)
        if self.binary_ and self._logistic:
            self._y_centre, self._y_spread = low, high - low
        return self._x_scale.apply(table), arm, self._from_units(outcome)

    def _from_units(self, y: Array) -> Array:
        return (y - self._y_centre) / (self._y_spread or 1.0)

    def _to_units(self, scaled: Array) -> Array:
        return np.clip(scaled * self._y_spread + self._y_centre, *self._y_bounds)

    def _table(self, X: Any) -> Array:
        """Check new rows, and put their columns in the order that the fit had."""
        if not hasattr(self, "arms_"):
            raise ValueError(f"This {type(self).__name__} is not fitted. Call fit first.")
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
        """Standardise the table and return f(Z, *columns), working on a chunk of rows at a time."""
        result: Array = None
        for start in range(0, len(table), self._chunk):
            rows = slice(start, start + self._chunk)
            part = f(self._x_scale.apply(table[rows]), *(column[rows] for column in columns))
            if not np.isfinite(part).all():
                raise ValueError("A prediction is not finite. Look for extreme values in X.")
            if result is None:
                result = np.empty((len(table), *part.shape[1:]), part.dtype)
            result[rows] = part
        return result

    def _score(self, predicted: Array, X: Any, t: Any, y: Any) -> float:
        labels, group = as_labels(t)
        outcome = as_numbers(y, "y")
        check_rows(X=X, t=t, y=y)
        arm = np.array([arm_position(self.arms_, label) for label in labels.tolist()])[group]
        squares = (predicted[np.arange(len(arm)), arm] - outcome) ** 2
        return -float(np.mean(np.bincount(group, squares) / np.bincount(group)))


class Estimator(Model):
    """Predicts each row's outcome under every arm. All outputs follow the order of `arms_`."""

    min_arms = 2  # one will do for a model that compares doses

    def fit(self: _Estimator, X: Any, *, t: Any, y: Any) -> _Estimator:
        """Learn from covariates X (n, p), arms t (n,) and outcomes y (n,).

        An outcome that takes only two values is treated as binary.
        """
        # We fit a fresh copy. So nothing survives from an earlier fit, unless this one fails.
        new = type(self)(**self.get_params())
        Z, arm, outcome = new._standardise(X, t, y)
        if len(labels := new.arms_.tolist()) < self.min_arms:
            raise ValueError(f"All {len(arm)} rows are in arm {labels[0]!r}; an effect needs 2.")
        new._fit(Z, arm, outcome, np.random.default_rng(self.seed))
        self.__dict__ = new.__dict__
        return self

    def predict(self, X: Any) -> Array:
        """(n, k): each row's expected outcome under every arm."""
        return self._in_chunks(lambda Z: self._to_units(self._predict(Z)), self._table(X))

    def effect(self, X: Any, *, T0: Any = None, T1: Any = None) -> Array:
        """(n,): each row's expected outcome under T1 minus that under T0, by default arms_[0].

        This is the conditional average treatment effect (CATE): the mean effect among people with
        these covariates. The paper calls it the individual treatment effect (ITE).
        """
        predicted = self.predict(X)
        j0, j1 = arm_pair(self.arms_, T0, T1)
        return predicted[:, j1] - predicted[:, j0]

    def ate(self, X: Any, *, T0: Any = None, T1: Any = None) -> float:
        """The average treatment effect (ATE) over the rows of X."""
        return float(self.effect(X, T0=T0, T1=T1).mean())

    def recommend(
        self, X: Any, *, maximize: bool = True, costs: Mapping[Any, float] | None = None
    ) -> Array:
        """(n,): each row's best arm after `costs`, in the outcome's units. Ties go to the first."""
        net = self.predict(X) * (1 if maximize else -1)
        for label, cost in dict({} if costs is None else costs).items():
            net[:, arm_position(self.arms_, label)] -= as_numbers([cost], f"{label!r}'s cost")
        return self.arms_[net.argmax(1)]

    def score(self, X: Any, *, t: Any, y: Any) -> float:
        """Minus the mean squared error on observed outcomes, each arm counting equally."""
        return self._score(self.predict(X), X, t, y)

    def with_arm(self: _Estimator, label: Any, X: Any, *, y: Any) -> _Estimator:
        """A new estimator that also knows the arm `label`, from its rows X and y."""
        table = self._table(X)
        outcome = as_numbers(y, "y")
        check_rows(X=X, y=y)
        _check_sizes([label], [len(outcome)])
        if np.ndim(label) or label in self.arms_.tolist():
            raise ValueError(f"{label!r} is not one new label. The arms are {self.arms_.tolist()}.")
        low, high = self._y_bounds
        if self.binary_ and not set(outcome) <= {low, high}:
            raise ValueError(f"y must be {low:g} or {high:g} in the new arm, as it was in the fit.")
        if not self._y_spread:
            raise ValueError("y was constant in the fit, which left nothing to adapt. Fit again.")
        self._warn_if_outside(table, label)

        wider = copy.copy(self)
        wider._order = [*self._order, label] if self._order else []
        wider.arms_, positions = as_labels([*self.arms_.tolist(), label], wider._order)
        wider._y_bounds = (low if outcome.min() >= low else -np.inf, high)
        rng = np.random.default_rng(self.seed)
        wider._add_arm(positions[-1], self._x_scale.apply(table), self._from_units(outcome), rng)
        return wider

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        """Learn from standardised covariates and outcomes. Every estimator writes this."""
        raise NotImplementedError

    def _predict(self, Z: Array) -> Array:
        """(n, k) standardised outcomes, or probabilities. Every estimator writes this too."""
        raise NotImplementedError

    def _add_arm(self, j: int, Z: Array, y: Array, rng: Generator) -> None:
        """Learn a new arm j. `self` is a shallow copy, so replace attributes, never alter them."""
        raise ValueError(f"{type(self).__name__} cannot add an arm. Fit it again on all rows.")

    def _warn_if_outside(self, table: Array, label: Any) -> None:
        """Warn if over a quarter of a new arm lies well outside the fit's range in some column."""
        low, high = self._x_range
        counts = np.sum(np.abs(table.astype(float) - (low + high) / 2) > 0.6 * (high - low), axis=0)
        if counts[j := int(counts.argmax())] > max(1, len(table) / 4):
            warnings.warn(
                f"{counts[j]} of the {len(table)} rows of arm {label!r} lie outside those of the "
                f"fit, where column {self._columns[j] if self._columns else j!r} ran from "
                f"{low[j]:g} to {high[j]:g}. Its effects are extrapolated.",
                stacklevel=3,
            )


# Arms, numbered 0..k-1


def rows_by_arm(arm: Array) -> list[Array]:
    """The row numbers of each arm."""
    return [np.flatnonzero(arm == j) for j in range(arm.max() + 1)]


def hold_out(rng: Generator, arm: Array, share: float = 0.2) -> tuple[Array, Array]:
    """A split stratified by arm: rows to train on, at least 2 an arm, and rows to hold out."""
    held = np.zeros(len(arm), bool)
    for rows in rows_by_arm(arm):
        count = min(round(share * len(rows)), len(rows) - 2)
        held[rng.permutation(rows)[: max(0, count)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def arm_position(arms: Array, label: Any) -> int:
    """Where a label stands among the labels `arms`."""
    labels = arms.tolist()
    if np.ndim(label) or label not in labels:
        raise ValueError(f"There is no arm {label!r}. The arms are {labels}.")
    return labels.index(label)


def arm_pair(arms: Array, T0: Any, T1: Any) -> tuple[int, int]:
    """The positions of T0 and T1. T0 defaults to the first arm, and T1 to the other of two."""
    if T1 is None and len(arms) > 2:
        raise ValueError(f"Say which arm to compare, with T1=. There are {arms.tolist()}.")
    j0 = 0 if T0 is None else arm_position(arms, T0)
    return j0, 1 - j0 if T1 is None else arm_position(arms, T1)


# Covariates, as a model sees them


class Scale(NamedTuple):
    """Standardises columns: it subtracts each one's centre, and divides by its spread."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, table: Array, limit: float = 6.0) -> "Scale":
        """Learn from (n, p) values. The spread is usually the standard deviation.

        A column with a long tail gets a larger spread, which brings all its values within ±limit.
        Clipping the tail would do that too, but would make a linear relation non-linear.
        """
        columns = np.ascontiguousarray(table.T, dtype=float)
        low, high = columns.min(1), columns.max(1)
        if np.any(np.maximum(high, -low) > 1e150):
            raise ValueError("X or y has values too large to square. Give them in larger units.")
        centre = np.clip(columns.mean(1), low, high)  # exact for a constant column
        spread = np.maximum(columns.std(1), np.maximum(high - centre, centre - low) / limit)
        return cls(centre, spread * (low < high))

    def apply(self, table: Array) -> Array:
        """Standardise. A column that was constant in the fit becomes 0, whatever it holds now."""
        Z = np.ascontiguousarray(table, dtype=float) - self.centre
        return Z / np.where(self.spread, self.spread, np.inf)


class Ramps(NamedTuple):
    """Describes each column by its rank, and by piecewise-linear features of that rank, or ramps.

    Ramp i rises from 0 to 1 as the rank in column[i] goes from start[i] to end[i], so it acts as a
    soft threshold. Ranks are robust: one huge typing error squeezes all other values of a
    standardised column together, but hardly changes their ranks.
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
        """The ranks and the ramps, each centred and scaled to about the size of a column of Z."""
        ranks = np.transpose([np.interp(z, *at) for z, at in zip(Z.T, self.tables, strict=True)])
        heights = np.clip((ranks[:, self.column] - self.start) / (self.end - self.start), 0, 1)
        means = 1 - (self.start + self.end) / 2
        count = np.bincount(self.column)[self.column]
        return 12**0.5 * (ranks - 0.5), 2 * (heights - means) / count**0.5


# The checks on what a user gives. A first reading can stop here.


def as_numbers(values: Any, name: str) -> Array:
    """One column of finite numbers, as (n,) float64."""
    column = _column(values, name)
    plain = column.dtype.kind in "biuf"
    bad = ~(np.isfinite(column) if plain else np.array([*map(_is_number, column.tolist())], bool))
    if bad.any():
        raise ValueError(
            f"{name} is missing, infinite or not a number in {bad.sum()} of {len(bad)} rows, such "
            f"as '{column[bad][0]}' at position {bad.argmax()}. Fill, encode or drop those first."
        )
    return column.astype(float)


def as_table(X: Any) -> Array:
    """X as (n, p), checked a column at a time. An array is not copied."""
    table = _as_array(X)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"X must have rows and columns, (n, p), but is {table.shape}.")
    if table.dtype.kind in "biuf" and np.isfinite([table.min(), table.max()]).all():
        return table
    named = zip(getattr(X, "columns", range(table.shape[1])), table.T, strict=True)
    return np.column_stack([as_numbers(column, f"Column {name!r} of X") for name, column in named])


def as_labels(t: Any, order: Sequence[Any] = (), name: str = "t") -> tuple[Array, Array]:
    """The sorted labels in t, and each row's position among them. Categories keep their order."""
    labels = _column(t, name).tolist()
    if missing := set(filter(_is_missing, set(labels))):
        count = sum(label in missing for label in labels)
        raise ValueError(f"{name} has no label in {count} of {len(labels)} rows.")
    try:
        arms = sorted(set(labels))
    except TypeError:
        raise ValueError(f"{name} mixes kinds of label, such as text and numbers.") from None
    if order := order or _own_order(t):
        arms.sort(key=order.index)
    position = {label: j for j, label in enumerate(arms)}
    return np.array(arms), np.array([position[label] for label in labels], dtype=int)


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


def fixed_by_arm(table: Array, arm: Array) -> list[bool]:
    """For each column, whether it differs between the arms and never within one."""
    first_of_arm = np.unique(arm, return_index=True)[1][arm]
    return [np.array_equal(x, x[first_of_arm]) and x.min() < x.max() for x in table.T]


def _check_sizes(labels: list[Any], sizes: Array) -> None:
    for label, size in zip(labels, sizes, strict=True):
        if size < 2:
            raise ValueError(f"Arm {label!r} has 1 row, and needs 2. Drop it, or merge it.")


def _check_columns(table: Array, names: list[Any], arm: Array, y: Array) -> None:
    """Refuse a column that is y, or that is t in any coding, since it would absorb the effect."""
    named = zip(names or range(table.shape[1]), table.T, fixed_by_arm(table, arm), strict=True)
    for name, column, fixed in named:
        if np.array_equal(column, y) and np.ptp(y):
            raise ValueError(f"Column {name!r} of X equals y. Leave it out of X.")
        if fixed:
            raise ValueError(f"Column {name!r} of X depends on t alone. Leave it out of X.")


def _own_order(t: Any) -> list[Any]:
    """The categories of an ordered pandas Categorical or a polars Enum; none for any other t."""
    kind: Any = next(iter(t.dtypes)) if hasattr(t, "columns") else getattr(t, "dtype", None)
    ordered = getattr(kind, "ordered", type(kind).__name__ == "Enum")
    return _column(kind.categories, "t").tolist() if ordered else []


def _is_missing(label: Any) -> bool:
    """None, blank, infinite, or not equal to itself: NaN, NaT and pandas' NA."""
    if isinstance(label, Real):
        return not math.isfinite(label)
    return label is None or str(label == label) != "True" or not str(label).strip()


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(float(value))
    except (TypeError, ValueError):
        return False


def _as_array(values: Any) -> Array:
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(object), np.nan)
    # A list becomes objects, or numpy would turn ["a", nan] into the labels "a" and "nan".
    array = np.asarray(values, dtype=None if hasattr(values, "shape") else object)
    in_nanoseconds = array.dtype.str.endswith("[ns]")  # such dates would be taken for integers
    return array.astype(f"{array.dtype.kind}8[us]") if in_nanoseconds else array


def _column(values: Any, name: str) -> Array:
    column = _as_array(values)
    if column.ndim == 0 or column.shape[1:] not in [(), (1,)]:
        raise ValueError(f"{name} must be one column, (n,) or (n, 1), but is {column.shape}.")
    return column.reshape(-1)
