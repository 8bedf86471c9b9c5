"""Dose estimators that need no training: a baseline, and nearest neighbours."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from baselines import nearest_mean
from estimator import Array, rows_by_arm
from metaite_lab.dose._base import DoseEstimator


class DoseArmMeans(DoseEstimator):
    """A baseline: each arm's mean outcome, whatever the covariates and the dose."""

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._means = np.bincount(arm, y) / np.bincount(arm)

    def _predict(self, Z: Array, s: Array) -> Array:
        return np.tile(self._means, (len(Z), 1))


@dataclass(eq=False, kw_only=True)
class DoseKNN(DoseEstimator):
    """The mean of an arm's nearest rows. The dose counts `dose_weight` times all covariates.

    As one plain column among fifty, it would hardly change who is near, and curves would be flat.
    """

    neighbours: int = 10
    dose_weight: float = 1.0

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._stretch = np.sqrt(self.dose_weight * (Z.var(0).sum() or 1.0)) / s.std()
        self._known = [(self._join(Z[rows], s[rows]), y[rows]) for rows in rows_by_arm(arm)]

    def _join(self, Z: Array, s: Array) -> Array:
        return np.column_stack([Z, self._stretch * s])

    def _predict(self, Z: Array, s: Array) -> Array:
        new = self._join(Z, s)
        return np.column_stack([nearest_mean(new, x, y, self.neighbours) for x, y in self._known])
