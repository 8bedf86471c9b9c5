"""The interface of every dose estimator: it checks and scales doses, and turns curves into advice.

An estimator writes `_fit` and `_predict`. Both see standardised covariates and outcomes, and doses
s that run from 0 to 1 over the training range, on one scale for all arms. An arm that always had
the same dose, such as a placebo, has no curve. It is always evaluated at that dose.
"""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from estimator import Array, Model, as_labels, as_numbers, as_table, check_rows, rows_by_arm
from metaite_lab.dose.support import Support

_Self = TypeVar("_Self", bound="DoseEstimator")


class Recommendation(NamedTuple):
    """Each row's best arm, and the dose of it; both (n,)."""

    arm: Array
    dose: Array


class ExtrapolationWarning(UserWarning):
    """The dose asked for lies outside the range that the model was fitted on."""


class DoseEstimator(Model):
    """After `fit`, `arms_` has the sorted labels, and `doses_` an even grid of 65 doses."""

    _takes_clusters: ClassVar[bool] = False
    _cluster: Array  # (n,): each training row's cluster, numbered from 1, or 0 if none were given

    def fit(
        self: _Self, X: Any, *, t: Any = None, dose: Any, y: Any, clusters: Any = None
    ) -> _Self:
        """Learn from covariates (n, p), and n arms, doses and outcomes. One drug needs no t.

        `clusters`, which only DoseGP takes, labels the rows that belong together, such as a site's.
        """
        t = np.zeros(len(as_table(X)), int) if t is None else t
        new = type(self)(**self.get_params())  # a refit keeps nothing, a failed one loses nothing
        Z, arm, outcome = new._standardise(X, t, y)
        given = as_numbers(dose, "dose")
        new._cluster = np.zeros(len(arm))
        if clusters is not None:
            if not self._takes_clusters:
                raise ValueError(f"{type(self).__name__} cannot allow for clusters. Use DoseGP.")
            new._cluster = 1 + as_labels(clusters, name="clusters")[1]
        check_rows(X=X, t=t, dose=dose, y=y, clusters=t if clusters is None else clusters)
        _check_doses(X, given)
        new._note_doses(Z, arm, given)
        new._fit(Z, arm, new._scaled(given), outcome, np.random.default_rng(self.seed))
        self.__dict__ = new.__dict__
        return self

    def _note_doses(self, Z: Array, arm: Array, given: Array) -> None:
        """Record which doses were given to whom, and warn if a curve cannot be learnt from them."""
        by_arm = [np.unique(given[rows]) for rows in rows_by_arm(arm)]
        self.doses_ = np.linspace(given.min(), given.max(), 65)
        self._low, self._high = np.transpose([own[[0, -1]] for own in by_arm])
        self._levels = np.quantile(np.unique(given), np.linspace(0, 1, 65), method="lower")
        self._support = Support(Z, arm, self._scaled(given))
        for j, label in enumerate(self.arms_.tolist()):
            for doubt in _doubts(label, by_arm[j], self._support.unexplained[j], given):
                warnings.warn(doubt, stacklevel=3)

    def predict(self, X: Any, *, dose: Any) -> Array:
        """(n, k): each row's expected outcome under every arm, at one dose or at one per row."""
        table = self._table(X)
        dose = dose if np.ndim(dose) else np.full(len(table), dose)
        check_rows(X=X, dose=dose)
        return self._to_units(self._in_chunks(self._at_doses, table, self._asked(dose, "dose")))

    def curves(self, X: Any, *, doses: Any = None) -> Array:
        """(n, k, g): each row's curve under every arm, at the g `doses`; by default at `doses_`."""
        table = self._table(X)
        grid = self._asked(doses)
        return self._in_chunks(lambda Z: self._to_units(self._curves(Z, grid)), table)

    def supported(self, X: Any, *, doses: Any = None) -> Array:
        """(n, k, g): did rows like this one get that arm, at about that dose?"""
        table = self._table(X)
        grid = self._asked(doses, warn=False)
        return self._in_chunks(lambda Z: self._support.at(Z, grid), table)

    def recommend(self, X: Any, *, maximize: bool = True) -> Recommendation:
        """Each row's best arm and dose, among those that are `supported` for it."""
        table = self._table(X)
        # The candidates are doses that were really given, and then the even grid. The first of a
        # tie wins, so a model with a stepped curve advises a dose that somebody had.
        levels = np.union1d(self._levels, [self._low, self._high])
        doses = np.append(levels, np.setdiff1d(self.doses_, levels))
        in_range = (self._low[:, None] <= doses) & (doses <= self._high[:, None])

        def best(Z: Array) -> Array:
            benefit = self._to_units(self._curves(Z, self._scaled(doses))) * (1 if maximize else -1)
            allowed = in_range & self._support.at(Z, self._scaled(doses))
            benefit = np.where(allowed, benefit, -np.inf).reshape(len(Z), -1)
            return np.column_stack([benefit.argmax(1), benefit.max(1)])  # _in_chunks refuses a NaN

        arm, at = np.divmod(self._in_chunks(best, table)[:, 0].astype(int), len(doses))
        return Recommendation(self.arms_[arm], doses[at])

    def score(self, X: Any, *, t: Any = None, dose: Any, y: Any) -> float:
        """Minus the mean squared error on observed outcomes, each arm counting equally."""
        with warnings.catch_warnings():  # only the arm that each row really had is scored
            warnings.simplefilter("ignore", ExtrapolationWarning)
            predicted = self.predict(X, dose=dose)
        if t is None and len(self.arms_) > 1:
            raise ValueError(f"Give each row's arm, with t=. There are {self.arms_.tolist()}.")
        t = np.repeat(self.arms_, len(predicted)) if t is None else t
        return self._score(predicted, X, t, y)

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        raise NotImplementedError

    def _predict(self, Z: Array, s: Array) -> Array:
        """(n, k) standardised outcomes, or a logistic model's probabilities. s is (n,)."""
        raise NotImplementedError

    def _at_doses(self, Z: Array, s: Array) -> Array:
        """As `_predict`, but an arm that only ever had one dose is evaluated at that dose."""
        found = self._predict(Z, s)
        for j in np.flatnonzero(self._low == self._high):
            found[:, j] = self._predict(Z, self._by_arm(s)[j])[:, j]
        return found

    def _curves(self, Z: Array, grid: Array) -> Array:
        """(n, k, g): `_at_doses` at every dose of a grid."""
        return np.stack([self._at_doses(Z, np.full(len(Z), s)) for s in grid], axis=-1)

    def _by_arm(self, s: Array) -> Array:
        """(k, g): the doses at which each arm is evaluated when s is asked for."""
        return np.where((self._low == self._high)[:, None], self._scaled(self._low)[:, None], s)

    def _scaled(self, doses: Array) -> Array:
        return (doses - self.doses_[0]) / np.ptp(self.doses_)

    def _asked(
        self,
        doses: Any,
        name: str = "doses",
        arms: Any = slice(None),
        slack: float = 0.25,
        warn: bool = True,
    ) -> Array:
        """Doses in the user's units, checked and scaled, with a warning if any is extrapolated.

        A sample leaves gaps at the ends of each arm's doses. So a dose gets no warning if it lies
        outside the range of one of the `arms` by less than `slack` times the whole range.
        """
        doses = self.doses_ if doses is None else doses
        doses = as_numbers(doses if np.ndim(doses) else [doses], name)
        if len(doses) == 0:
            raise ValueError(f"{name} is empty. Give one or more, or leave it out.")
        ranges = [("the training range", self.doses_[0], self.doses_[-1], 0.0)]
        for label, low, high in zip(
            self.arms_[arms].tolist(), self._low[arms], self._high[arms], strict=True
        ):
            if low < high:
                ranges.append((f"those of arm {label!r}", low, high, slack))
        for where, low, high, allowed in ranges:
            beyond = np.maximum(low - doses, doses - high)
            if warn and beyond.max() > (allowed + 1e-9) * np.ptp(self.doses_):
                message = f"The dose {doses[beyond.argmax()]:g} is outside {where}, {low:g} to "
                message += f"{high:g}. The answer there is extrapolated."
                warnings.warn(message, ExtrapolationWarning, stacklevel=3)
                break
        return self._scaled(doses)


def _check_doses(X: Any, given: Array) -> None:
    if given.min() == given.max():
        raise ValueError(f"Every dose is {given[0]:g}; a curve needs doses that differ.")
    table = as_table(X)
    for name, column in zip(getattr(X, "columns", range(table.shape[1])), table.T, strict=True):
        if np.array_equal(column, given):
            raise ValueError(f"Column {name!r} of X is the dose. Give it as dose= alone.")


def _doubts(label: Any, own: Array, unexplained: float, whole: Array) -> Iterator[str]:
    """Warnings that an arm has no curve, or a poor one.

    `own` holds the arm's distinct doses, and `whole` the doses of all arms. `unexplained` is the
    share of the variance of the arm's dose that the covariates do not predict.
    """
    low, middle, high = np.quantile(own, [0, 0.5, 1])
    if low == high:
        if low != 0:
            yield f"Arm {label!r} always had the dose {low:g}. Its predictions are for that dose."
        return
    shorter_half = min(middle - low, high - middle) if len(own) >= 5 else (high - low) / 2
    if shorter_half < 0.05 * np.ptp(whole):
        yield (
            f"The doses run from {whole.min():g} to {whole.max():g}, but those of arm {label!r} "
            f"crowd around {middle:g}. If an end is a typo or a code for unknown, correct it. If "
            "doses rise by factors, give their logarithm. If the arms have scales of their own, "
            "give each dose as a share of that arm's usual dose."
        )
    if unexplained < 0.1:
        yield (
            f"The covariates almost determine the dose in arm {label!r}: they explain "
            f"{1 - unexplained:.1%} of its variance, so the data cannot tell the dose's effect "
            "from theirs. Do not trust curves or bands beyond the doses that `supported` gives."
        )
