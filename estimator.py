"""What all estimators share: input checks, scaling, and everything that follows from `predict`.

An estimator lists its settings as dataclass fields and writes two methods, `_fit` and `_predict`.
Both see clean, standardised arrays and arms numbered 0..k-1, so their mathematics stays bare.
This file needs no other file of the project.

The answers are causal only if nothing outside X drives both the arm and the outcome (no hidden
confounding), and if every kind of person could have had every arm (overlap). No check here can
establish the first.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
_Self = TypeVar("_Self", bound="Model")
_CHUNK = 512  # rows predicted at a time, so that memory stays near input plus output


def _is_number(value: Any) -> bool:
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


def as_numbers(values: Any, name: str) -> Array:
    """One column of finite numbers, as (n,) float64."""
    column = _column(values, name)
    if column.dtype.kind in "biuf":
        bad = ~np.isfinite(column)
    else:
        bad = np.array([column.dtype.kind in "mM" or not _is_number(v) for v in column.tolist()])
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
        if not (label.strip() if isinstance(label, str) else _is_number(label))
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


def _centre_and_spread(values: Array, name: str) -> tuple[Array, Array]:
    """Mean and deviation. A constant gets exactly 0, where np.std would give rounding noise."""
    with np.errstate(over="ignore", invalid="ignore"):
        varies = np.ptp(values, axis=0) > 0
        centre, spread = np.where(varies, values.mean(0), values[0]), varies * values.std(0)
    if not np.isfinite(spread).all():
        raise ValueError(f"{name} has values too large to square. Give it in larger units.")
    return centre, spread


def _check_setting(name: str, value: Any, default: Any) -> None:
    """A setting must be of its default's kind."""
    if isinstance(default, bool):
        ok, kind = value in (True, False), "True or False"
    elif isinstance(default, int):
        least = min(default, 1)
        ok, kind = isinstance(value, Integral) and int(value) >= least, f"an integer from {least}"
    elif isinstance(default, float):
        ok, kind = isinstance(value, Real) and 0 <= float(value) < math.inf, "a number from 0"
    else:
        ok = isinstance(value, (tuple, list)) and len(value) > 0
        ok = ok and all(isinstance(width, Integral) and int(width) > 0 for width in value)
        kind = "a tuple of layer widths, such as (64, 32)"
    if not ok:
        raise ValueError(f"{name} must be {kind}, but is {value!r}.")


@dataclass(eq=False, kw_only=True)
class Model:
    """Settings as scikit-learn handles them, and the way to and from standardised data."""

    seed: int = 0
    # Standardised covariates are clipped here. A code such as 98 for "unknown" lies tens of
    # deviations out, and one such row makes a gradient step diverge.
    _clip: ClassVar[float] = 4.0
    _logistic: ClassVar[bool] = False  # True keeps a binary y as 0 and 1, for cross-entropy
    _one_arm: ClassVar[bool] = False  # True accepts a single arm, where doses can be compared

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self: _Self, **settings: Any) -> _Self:
        """Change settings for the next `fit`."""
        if unknown := sorted(settings.keys() - self.get_params().keys()):
            raise ValueError(f"Unknown settings {unknown}. There are {list(self.get_params())}.")
        vars(self).update(settings)
        return self

    def clone(self: _Self) -> _Self:
        """An unfitted estimator with equal settings."""
        return replace(self)

    def _fit_with(self: _Self, fit: Callable[..., None], X: Any, t: Any, y: Any) -> _Self:
        """Check and standardise the data, then call fit(Z, arm, y, rng)."""
        for field in fields(self):
            if field.default is not None:
                _check_setting(field.name, getattr(self, field.name), field.default)
        table, (arms, arm), outcome = as_table(X), as_labels(t), as_numbers(y, "y")
        check_rows(X=X, t=t, y=y)
        for label, size in zip(arms.tolist(), np.bincount(arm), strict=True):
            if len(arms) < 2 and not self._one_arm:
                raise ValueError(f"All {size} rows are in arm {label!r}; an effect needs 2 arms.")
            if size < 2:
                raise ValueError(
                    f"Arm {label!r} has 1 row, and a fit needs at least 2. "
                    "Drop that arm or merge it with another."
                )
        before, settings = vars(self), self.get_params()
        self.__dict__ = settings  # a refit keeps nothing
        try:
            self.arms_, self.binary_ = arms, set(np.unique(outcome)) == {0, 1}
            self._columns = list(X.columns) if hasattr(X, "columns") else None
            self._x_scale = _centre_and_spread(np.ascontiguousarray(table, dtype=float), "X")
            as_is = self.binary_ and self._logistic
            self._y_scale = (0.0, 1.0) if as_is else _centre_and_spread(outcome, "y")
            scaled = (outcome - self._y_scale[0]) / (self._y_scale[1] or 1.0)
            fit(self._standardise(table), arm, scaled, np.random.default_rng(self.seed))
        except BaseException:
            self.__dict__ = before  # and a failed one loses nothing
            raise
        return self

    def _standardise(self, table: Array) -> Array:
        centre, spread = self._x_scale
        # A column that was constant taught nothing, so it stays 0 whatever it holds later.
        Z = (np.ascontiguousarray(table, dtype=float) - centre) / np.where(spread, spread, np.inf)
        return np.clip(Z, -self._clip, self._clip, out=Z)

    def _outcomes(self, scaled: Array) -> Array:
        """Back to the user's units."""
        outcomes = scaled * self._y_scale[1] + self._y_scale[0]
        return np.clip(outcomes, 0, 1) if self.binary_ else outcomes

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
        table, width = as_table(X), len(self._x_scale[0])
        if table.shape[1] != width:
            raise ValueError(f"X has {table.shape[1]} columns, but the fit had {width}.")
        return table

    def _in_chunks(self, f: Callable[..., Array], table: Array, *columns: Array) -> Array:
        """f(Z, *columns) for all rows."""
        result: Array = None
        for start in range(0, len(table), _CHUNK):
            rows = slice(start, start + _CHUNK)
            part = f(self._standardise(table[rows]), *(column[rows] for column in columns))
            if not np.isfinite(part).all():
                raise ValueError("A prediction is not finite. Look for extreme values in X.")
            if result is None:
                result = np.empty((len(table), *part.shape[1:]), part.dtype)
            result[rows] = part
        return result

    def _position(self, label: Any) -> int:
        arms = self.arms_.tolist()
        if np.ndim(label) or label not in arms:
            raise ValueError(f"There is no arm {label!r}. The arms are {arms}.")
        return arms.index(label)

    def _score(self, predicted: Array, t: Any, y: Any) -> float:
        (labels, group), outcome = as_labels(t), as_numbers(y, "y")
        check_rows(X=predicted, t=group, y=outcome)
        arm = np.array([self._position(label) for label in labels.tolist()])[group]
        squares = (predicted[np.arange(len(arm)), arm] - outcome) ** 2
        return -float(np.mean(np.bincount(group, squares) / np.bincount(group)))


@dataclass(eq=False, kw_only=True)
class Estimator(Model):
    """The interface. After `fit`, `arms_` holds the sorted labels: the order of all outputs."""

    def _fit(self, Z: Array, arm: Array, y: Array, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _predict(self, Z: Array) -> Array:
        """(n, k) standardised outcomes, or a logistic model's probabilities."""
        raise NotImplementedError

    def fit(self: "_Fitted", X: Any, *, t: Any, y: Any) -> "_Fitted":
        """Learn from covariates (n, p), arms (n,) and outcomes (n,). A y of 0 and 1 is binary."""
        return self._fit_with(self._fit, X, t, y)

    def predict(self, X: Any) -> Array:
        """(n, k): each row's expected outcome under every arm."""
        return self._in_chunks(lambda Z: self._outcomes(self._predict(Z)), self._table(X))

    def effect(self, X: Any, *, T0: Any = None, T1: Any = None) -> Array:
        """(n,): the outcome under T1 minus that under T0, which defaults to arms_[0]."""
        (j0, j1), predicted = self._pair(T0, T1), self.predict(X)
        return predicted[:, j1] - predicted[:, j0]

    def ate(self, X: Any, *, T0: Any = None, T1: Any = None) -> float:
        """The average effect over the rows of X."""
        return float(self.effect(X, T0=T0, T1=T1).mean())

    def recommend(self, X: Any, *, maximize: bool = True) -> Array:
        """(n,): the label of each row's best arm; the first of them on a tie."""
        predicted = self.predict(X)
        return self.arms_[predicted.argmax(1) if maximize else predicted.argmin(1)]

    def score(self, X: Any, *, t: Any, y: Any) -> float:
        """Minus the mean squared error on observed outcomes, each arm counting equally."""
        score = self._score(self.predict(X), t, y)
        check_rows(X=X, t=t, y=y)
        return score

    def _pair(self, T0: Any, T1: Any) -> tuple[int, int]:
        self._check_fitted()
        j0 = 0 if T0 is None else self._position(T0)
        if T1 is None and len(self.arms_) > 2:
            raise ValueError(
                f"Say which arm to compare, with T1=. There are {self.arms_.tolist()}."
            )
        return j0, 1 - j0 if T1 is None else self._position(T1)


_Fitted = TypeVar("_Fitted", bound=Estimator)
clone = Model.clone  # also as a function, like scikit-learn's


def rows_by_arm(arm: Array) -> list[Array]:
    """For arms numbered 0..k-1, the row numbers of each."""
    return [np.flatnonzero(arm == j) for j in range(arm.max() + 1)]


def hold_out(rng: np.random.Generator, arm: Array, share: float = 0.2) -> tuple[Array, Array]:
    """Row numbers to train on and to hold out. Every arm keeps at least 2 rows for training."""
    held = np.zeros(len(arm), bool)
    for rows in rows_by_arm(arm):
        held[rng.permutation(rows)[: max(0, min(round(share * len(rows)), len(rows) - 2))]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
