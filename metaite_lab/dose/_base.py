"""What all dose estimators share: the dose's checks and scale, and all that follows from a curve.

An estimator writes `_fit` and `_predict`. Both see standardised covariates and outcomes, and doses
s that run from 0 to 1 over the training range, on one scale for all arms. An arm that always had
the same dose, such as a placebo, has no curve: whatever dose is asked for, it is taken at its own.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from estimator import Array, Model, as_numbers, as_table, check_rows, rows_by_arm
from metaite_lab.dose._support import Support

_Self = TypeVar("_Self", bound="DoseEstimator")
_GRID_SIZE = 65


class Recommendation(NamedTuple):
    """Each row's best arm, and the dose of it; both (n,)."""

    arm: Array
    dose: Array


@dataclass(eq=False, kw_only=True)
class DoseEstimator(Model):
    """The interface. After `fit`, `arms_` has the sorted labels and `doses_` the grid of curves."""

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        raise NotImplementedError

    def _predict(self, Z: Array, s: Array) -> Array:
        """(n, k) standardised outcomes, or a logistic model's probabilities. s is (n,)."""
        raise NotImplementedError

    def _curves(self, Z: Array, grid: Array) -> Array:
        """(n, k, g): the same at every dose of a grid."""
        return np.stack([self._predict(Z, np.full(len(Z), s)) for s in grid], axis=-1)

    def _best(self, Z: Array, grid: Array, worth: Array) -> Array:
        """(n,): each row's choice among (n, k, g) arms and doses, as a place in the flat (k·g,).

        `worth` is the curves, negated to minimise, and -inf where a dose is not supported.
        """
        return worth.reshape(len(Z), -1).argmax(1)

    def fit(self: _Self, X: Any, *, t: Any = None, dose: Any, y: Any) -> _Self:
        """Learn from covariates (n, p), and n arms, doses (in any one unit) and outcomes.

        For a single drug, leave t out: all rows are then in arm 0.
        """
        arms = np.zeros(len(as_numbers(y, "y")), int) if t is None else t

        def fit(Z: Array, arm: Array, outcome: Array, rng: Generator) -> None:
            given = as_numbers(dose, "dose")
            check_rows(X=X, t=arms, dose=dose, y=y)
            by_arm = [np.unique(given[rows]) for rows in rows_by_arm(arm)]
            _check_doses(X, given, dict(zip(self.arms_.tolist(), by_arm, strict=True)))
            self.doses_ = np.linspace(given.min(), given.max(), _GRID_SIZE)
            self._seen = np.array([own[[0, -1]] for own in by_arm])
            self._levels = np.quantile(np.unique(given), self._scaled(self.doses_), method="lower")
            self._support = Support(Z, arm, self._scaled(given))
            self._warn_if_determined()
            self._fit(Z, arm, self._scaled(given), outcome, rng)

        fit(*self._standardise(X, arms, y), np.random.default_rng(self.seed))
        return self

    def predict(self, X: Any, *, dose: Any) -> Array:
        """(n, k): each row's expected outcome under every arm, at one dose or at one a row."""
        table, doses = self._rows_and_doses(X, dose)
        self._warn_if_unseen(doses)
        return self._to_units(self._in_chunks(self._at_doses, table, self._scaled(doses)))

    def curves(self, X: Any, *, doses: Any = None) -> Array:
        """(n, k, g): each row's curve under every arm, at the g `doses`; by default at `doses_`."""
        table = self._table(X)
        grid = self._grid(doses)
        self._warn_if_unseen(grid)
        return self._in_chunks(lambda Z: self._at_grid(self._curves, Z, grid), table)

    def supported(self, X: Any, *, doses: Any = None) -> Array:
        """(n, k, g): did rows like this one get that arm, at about that dose?

        Where they did not, a curve rests on the model's assumptions and not on the data.
        """
        table = self._table(X)
        s = self._scaled(self._grid(doses))
        return self._in_chunks(lambda Z: self._support.at(Z, s), table)

    def recommend(self, X: Any, *, maximize: bool = True) -> Recommendation:
        """Each row's best arm and dose, among those that are `supported` for it."""
        table = self._table(X)
        given = np.union1d(self._levels, self._seen)  # these come first, and so win a tie
        grid = np.append(given, np.setdiff1d(self.doses_, given))
        s = self._scaled(grid)
        in_range = (self._seen[:, :1] <= grid) & (grid <= self._seen[:, 1:])
        sign = 1 if maximize else -1

        def best(Z: Array) -> Array:
            curves = self._at_grid(self._curves, Z, grid)
            if not np.isfinite(curves).all():
                return curves  # _in_chunks refuses these
            worth = np.where(in_range & self._support.at(Z, s), sign * curves, -np.inf)
            return self._best(Z, s, worth)

        arm, at = np.divmod(self._in_chunks(best, table), len(grid))
        return Recommendation(self.arms_[arm], grid[at])

    def score(self, X: Any, *, t: Any = None, dose: Any, y: Any) -> float:
        """Minus the mean squared error on observed outcomes, each arm counting equally."""
        table, doses = self._rows_and_doses(X, dose)
        if t is None:
            if len(self.arms_) > 1:
                raise ValueError(f"Give each row's arm, with t=. There are {self.arms_.tolist()}.")
            t = np.repeat(self.arms_, len(table))
        predicted = self._in_chunks(self._at_doses, table, self._scaled(doses))
        score = self._score(self._to_units(predicted), t, y)
        check_rows(X=X, t=t, y=y)
        return score

    @property
    def _fixed(self) -> Array:
        """(k,): which arms always had the same dose."""
        return self._seen[:, 0] == self._seen[:, 1]

    def _at_doses(self, Z: Array, s: Array) -> Array:
        """`_predict`, with each arm that has one dose taken at that dose."""
        found = self._predict(Z, s)
        for j in np.flatnonzero(self._fixed):
            found[:, j] = self._predict(Z, np.full(len(Z), self._scaled(self._seen[j, 0])))[:, j]
        return found

    def _at_grid(self, curves: Callable[[Array, Array], Array], Z: Array, grid: Array) -> Array:
        """The same for curves(Z, s), which is (..., k, g), to and from the user's units."""
        found = curves(Z, self._scaled(np.append(grid, self._seen[self._fixed, 0])))
        for place, j in enumerate(np.flatnonzero(self._fixed), len(grid)):
            found[..., j, :] = found[..., j, [place]]
        return self._to_units(found[..., : len(grid)])

    def _scaled(self, doses: Array) -> Array:
        return (doses - self.doses_[0]) / (self.doses_[-1] - self.doses_[0])

    def _rows_and_doses(self, X: Any, dose: Any) -> tuple[Array, Array]:
        table = self._table(X)
        if np.ndim(dose) == 0:
            return table, np.repeat(as_numbers([dose], "dose"), len(table))
        doses = as_numbers(dose, "dose")
        check_rows(X=X, dose=dose)
        return table, doses

    def _grid(self, doses: Any) -> Array:
        if doses is None:
            return self.doses_
        if np.size(doses) == 0:
            raise ValueError("doses is empty. Give one or more, or leave it out.")
        return as_numbers(doses if np.ndim(doses) else [doses], "doses")

    def _warn_if_determined(self) -> None:
        """Of each arm whose dose the covariates all but fix."""
        for j in np.flatnonzero(~self._fixed):
            unexplained = self._support.arms[j].unexplained
            if unexplained < 0.1:
                where = f" in arm {self.arms_.tolist()[j]!r}" if len(self.arms_) > 1 else ""
                warnings.warn(
                    f"The covariates all but fix the dose{where}: they explain "
                    f"{1 - unexplained:.1%} of its variance. Rows that are alike had only a narrow "
                    "range of doses, so the data cannot tell the dose's effect from theirs. Do not "
                    "trust curves or bands beyond that range, which `supported` gives.",
                    stacklevel=5,
                )

    def _warn_if_unseen(self, doses: Array) -> None:
        """Of any dose beyond the training range, or well beyond the doses of one arm."""
        low, high = self.doses_[[0, -1]]
        ranges: list[Any] = [("the training range", low, high, 1e-9)]
        # Chance leaves a gap at each end of an arm's doses.
        ranges += [
            (f"those of arm {label!r}", *ends, 0.25)
            for label, ends, fixed in zip(self.arms_.tolist(), self._seen, self._fixed, strict=True)
            if not fixed
        ]
        for name, first, last, slack in ranges:
            beyond = np.maximum(first - doses, doses - last)
            if beyond.max() > slack * (high - low):
                warnings.warn(
                    f"The dose {doses[beyond.argmax()]:g} is outside {name}, {first:g} to "
                    f"{last:g}. The answer there is extrapolated.",
                    stacklevel=3,
                )
                return


def _check_doses(X: Any, given: Array, by_arm: dict[Any, Array]) -> None:
    """Refuse doses that can give no curve, and warn of those that would give a poor one."""
    if given.min() == given.max():
        raise ValueError(f"Every dose is {given[0]:g}; a curve needs doses that differ.")
    table = as_table(X)
    for name, column in zip(getattr(X, "columns", range(table.shape[1])), table.T, strict=True):
        if np.array_equal(column, given):
            raise ValueError(f"Column {name!r} of X is the dose. Give it as dose= alone.")
    lopsided = []
    narrow = []
    for label, own in by_arm.items():
        low, high = own[[0, -1]]
        middle = np.median(own)
        if low == high != 0:
            warnings.warn(
                f"Arm {label!r} always had the dose {low:g}, so it has no curve. Whatever dose "
                f"you ask for, its answer is for {low:g}.",
                stacklevel=5,
            )
        elif len(own) >= 5 and min(middle - low, high - middle) < 0.05 * (high - low):
            lopsided.append(
                f"Arm {label!r} has doses from {low:g} to {high:g}, but half of them crowd at one "
                f"end: their median is {middle:g}. If the other end is a typo or a code for "
                "unknown, correct it. If the doses rise by factors, give their logarithm."
            )
        elif 0 < high - low < 0.1 * np.ptp(given):
            narrow.append(
                f"Arm {label!r} has doses from {low:g} to {high:g} alone, too little of the whole "
                f"range, {given.min():g} to {given.max():g}, to show a curve. If the arms have "
                "scales of their own, give each dose as a share of that arm's usual dose."
            )
    for message in lopsided or narrow:  # one stray dose makes all other arms look narrow
        warnings.warn(message, stacklevel=5)
