"""MetaITE with the dose as one more input."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from estimator import Array
from metaite import MetaITE
from metaite_lab.dose._base import DoseEstimator
from metaite_lab.lowrank import FastMetaITE


class _AnyArms(FastMetaITE):
    min_arms = 1


@dataclass(eq=False, kw_only=True)
class DoseMetaITE(DoseEstimator):
    """Each arm adapts one shared curve. The settings mean what MetaITE's do.

    Arms' curves differ in shape, so the net is deeper than MetaITE's and takes more inner steps.
    """

    encoder: tuple[int, ...] = (64, 32)
    head: tuple[int, ...] = (32, 32)
    steps: int = 1000
    shots: int = 16
    inner_lr: float = 0.03
    outer_lr: float = 0.003
    sparsity: float = MetaITE.sparsity
    _logistic: ClassVar[bool] = True

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        inner = _AnyArms(inner_steps=4, decay=0.02, ramps=False, **self.get_params())
        self._inner = inner.fit(np.column_stack([Z, s]), t=arm, y=y)
        self.history_ = self._inner.history_

    def _predict(self, Z: Array, s: Array) -> Array:
        return self._inner.predict(np.column_stack([Z, s]))
