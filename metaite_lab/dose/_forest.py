"""The honest causal forest, with the dose as one more column."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from estimator import Array
from metaite_lab.dose._base import DoseEstimator
from metaite_lab.forest import CausalForest


class _WithDose(CausalForest):
    _always_tried: ClassVar[int] = 1


@dataclass(eq=False, kw_only=True)
class DoseForest(DoseEstimator):
    """The settings are CausalForest's. A node tries some of the covariates, and always the dose."""

    trees: int = CausalForest.trees
    leaf_rows: int = CausalForest.leaf_rows

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._forest = _WithDose(**self.get_params())
        self._forest._fit(np.column_stack([Z, s]), arm, y, rng)

    def _predict(self, Z: Array, s: Array) -> Array:
        return self._forest._predict(np.column_stack([Z, s]))
