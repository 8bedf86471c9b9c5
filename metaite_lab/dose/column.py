"""Any estimator becomes one for doses, if it is given the dose as one more covariate."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from baselines import KNN, ArmMeans
from estimator import Array, Estimator
from metaite_lab.dose.interface import DoseEstimator
from metaite_lab.forest import CausalForest
from metaite_lab.lowrank import FastMetaITE


class DoseAsColumn(DoseEstimator):
    """Fits the class `inner`, with the dose as the last column of X. All settings are passed on."""

    inner: ClassVar[type[Estimator]]

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self.inner_ = self.inner(**self.get_params())
        self.inner_.min_arms = 1
        self.history_ = getattr(self.inner_.fit(self._join(Z, s), t=arm, y=y), "history_", {})

    def _predict(self, Z: Array, s: Array) -> Array:
        return self.inner_.predict(self._join(Z, s))

    def _join(self, Z: Array, s: Array) -> Array:
        # If no arm has a curve, the dose only repeats the arm, and such a column is refused.
        return np.column_stack([Z, s * np.any(self._low < self._high)])


class DoseArmMeans(DoseAsColumn):
    """A baseline: each arm's mean outcome, whatever the covariates and the dose."""

    inner = ArmMeans


@dataclass(eq=False, kw_only=True)
class _StretchedKNN(KNN):
    dose_weight: float = 1.0

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Generator) -> None:
        *covariates, dose = Z.var(0)
        stretch = np.sqrt(self.dose_weight * (sum(covariates) or 1.0) / (dose or 1.0))
        self._stretch = np.append(np.ones(len(covariates)), stretch)
        super()._fit(Z * self._stretch, arm, y, rng)

    def _predict(self, Z: Array) -> Array:
        return super()._predict(Z * self._stretch)


@dataclass(eq=False, kw_only=True)
class DoseKNN(DoseAsColumn):
    """The mean of an arm's nearest rows. The dose weighs `dose_weight` times all covariates.

    As one plain column among fifty, the dose would hardly change which rows are nearest, and the
    curves would be flat.
    """

    inner = _StretchedKNN
    neighbours: int = 10
    dose_weight: float = 1.0


class _ForestThatTriesTheDose(CausalForest):
    _always_tried = 1


@dataclass(eq=False, kw_only=True)
class DoseForest(DoseAsColumn):
    """The settings are CausalForest's. A node tries some of the covariates, and always the dose."""

    inner = _ForestThatTriesTheDose
    trees: int = CausalForest.trees
    leaf_rows: int = CausalForest.leaf_rows


class _MetaITEForCurves(FastMetaITE):
    inner_steps = 4
    decay = 0.02
    ramps = False


@dataclass(eq=False, kw_only=True)
class DoseMetaITE(DoseAsColumn):
    """MetaITE, with a deeper net and more inner steps, since the arms' curves differ in shape."""

    inner = _MetaITEForCurves
    encoder: tuple[int, ...] = (64, 32)
    head: tuple[int, ...] = (32, 32)
    steps: int = 1000
    shots: int = 16
    inner_lr: float = 0.03
    outer_lr: float = 0.003
    sparsity: float = FastMetaITE.sparsity
