"""The interface of every estimator: `fit`, and all that follows from `predict`.

An estimator lists its settings as dataclass fields and writes two methods, `_fit` and `_predict`.
Both see clean, standardised arrays and arms numbered 0..k-1, so their mathematics stays bare.
Copy this file with metaite_inputs.py, which does that cleaning.

The answers are causal only if nothing outside X drives both the arm and the outcome (no hidden
confounding), and if every kind of person could have had every arm (overlap). No check here can
establish the first.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

import metaite_inputs as inputs
from metaite_inputs import (
    Array,
    Model,
    Ramps,
    Scale,
    as_labels,
    as_numbers,
    as_table,
    check_rows,
    rows_by_arm,
)

__all__ = [
    "Estimator", "Model", "clone", "hold_out", "rows_by_arm",
    "Array", "Ramps", "Scale", "as_labels", "as_numbers", "as_table", "check_rows",
]  # fmt: skip

_Self = TypeVar("_Self", bound="Estimator")


@dataclass(eq=False, kw_only=True)
class Estimator(Model):
    """After `fit`, `arms_` holds the sorted labels: the order of all outputs.

    `get_params`, `set_params` and `clone` come from `Model`, and work as in scikit-learn.
    """

    def fit(self: _Self, X: Any, *, t: Any, y: Any) -> _Self:
        """Learn from covariates (n, p), arms (n,) and outcomes (n,). A y of 0 and 1 is binary."""
        return self._fit_with(self._fit, X, t, y)

    def predict(self, X: Any) -> Array:
        """(n, k): each row's expected outcome under every arm."""
        return self._in_chunks(lambda Z: self._to_units(self._predict(Z)), self._table(X))

    def effect(self, X: Any, *, T0: Any = None, T1: Any = None) -> Array:
        """(n,): the outcome under T1 minus that under T0, which defaults to arms_[0]."""
        j0, j1 = self._pair(T0, T1)
        predicted = self.predict(X)
        return predicted[:, j1] - predicted[:, j0]

    def ate(self, X: Any, *, T0: Any = None, T1: Any = None) -> float:
        """The average effect over the rows of X."""
        return float(self.effect(X, T0=T0, T1=T1).mean())

    def recommend(
        self, X: Any, *, maximize: bool = True, costs: Mapping[Any, float] | None = None
    ) -> Array:
        """(n,): each row's best arm, net of `costs` in the outcome's units; the first on a tie."""
        worth = self.predict(X) * (1 if maximize else -1)
        for label, cost in dict({} if costs is None else costs).items():
            if not inputs.is_number(cost):
                raise ValueError(f"The cost of arm {label!r} must be a number, but is {cost!r}.")
            worth[:, inputs.arm_position(self.arms_, label)] -= float(cost)
        return self.arms_[worth.argmax(1)]

    def score(self, X: Any, *, t: Any, y: Any) -> float:
        """Minus the mean squared error on observed outcomes, each arm counting equally."""
        score = self._score(self.predict(X), t, y)
        check_rows(X=X, t=t, y=y)
        return score

    def with_arm(self: _Self, label: Any, X: Any, *, y: Any) -> _Self:
        """A new estimator that also knows the arm `label`, adapted from its rows X and y."""
        Z, outcome = self._new_rows(label, X, y)
        wider = copy.copy(self)
        wider.arms_, positions = as_labels([*self.arms_.tolist(), label])
        wider._never_negative &= outcome.min() >= 0
        with wider._as_fitted():
            rng = np.random.default_rng(wider.seed)
            wider._add_arm(positions[-1], Z, self._from_units(outcome), rng)
        return wider

    def _fit(self, Z: Array, arm: Array, y: Array, rng: np.random.Generator) -> None:
        """Learn from standardised covariates and outcomes. Every estimator writes this."""
        raise NotImplementedError

    def _predict(self, Z: Array) -> Array:
        """(n, k) standardised outcomes, or a logistic model's probabilities. And this."""
        raise NotImplementedError

    def _add_arm(self, j: int, Z: Array, y: Array, rng: np.random.Generator) -> None:
        """Learn a new arm j. This is a shallow copy, so replace attributes; do not alter them."""
        raise ValueError(
            f"{type(self).__name__} cannot add an arm, as MetaITE and MetaGP can. "
            "Fit it again on all rows."
        )

    def _pair(self, T0: Any, T1: Any) -> tuple[int, int]:
        self._check_fitted()
        return inputs.arm_pair(self.arms_, T0, T1, self._declared_control)

    def _new_rows(self, label: Any, X: Any, y: Any) -> tuple[Array, Array]:
        """A new arm's standardised covariates, and its outcomes, once they pass the checks."""
        table = self._table(X)
        outcome = as_numbers(y, "y")
        check_rows(X=X, y=y)
        if np.ndim(label) or label in self.arms_.tolist():
            raise ValueError(f"{label!r} is not one new label. The arms are {self.arms_.tolist()}.")
        inputs.check_arm_size(label, len(outcome))
        if self.binary_ and not set(outcome) <= {0, 1}:
            raise ValueError("y must be 0 or 1 in the new arm, as it was in the fit.")
        if not self._y_spread:
            raise ValueError("y was constant in the fit, which left nothing to adapt. Fit again.")
        self._warn_if_outside(table, f"arm {label!r}")
        one_arm = np.zeros(len(outcome), int)
        return self._x_scale.apply(table), inputs.clip_outcomes(outcome, one_arm)


clone = Model.clone  # also as a function, like scikit-learn's


def hold_out(rng: np.random.Generator, arm: Array, share: float = 0.2) -> tuple[Array, Array]:
    """Row numbers to train on and to hold out. Every arm keeps at least 2 rows for training."""
    held = np.zeros(len(arm), bool)
    for rows in rows_by_arm(arm):
        count = min(round(share * len(rows)), len(rows) - 2)
        held[rng.permutation(rows)[: max(0, count)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
