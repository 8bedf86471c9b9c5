"""MetaITE with the dose as one more input."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from estimator import Array
from metaite import MetaITE
from metaite_lab.dose._base import DoseEstimator


class _AnyArms(MetaITE):
    _one_arm: ClassVar[bool] = True


@dataclass(eq=False, kw_only=True)
class DoseMetaITE(DoseEstimator):
    """The settings are MetaITE's. Each arm adapts one shared curve."""

    encoder: tuple[int, ...] = MetaITE.encoder
    head: tuple[int, ...] = MetaITE.head
    steps: int = MetaITE.steps
    shots: int = MetaITE.shots
    inner_lr: float = MetaITE.inner_lr
    outer_lr: float = MetaITE.outer_lr
    sparsity: float = MetaITE.sparsity
    _logistic: ClassVar[bool] = True

    def _fit(self, Z: Array, arm: Array, s: Array, y: Array, rng: Generator) -> None:
        self._inner = _AnyArms(**self.get_params()).fit(np.column_stack([Z, s]), t=arm, y=y)
        self.history_ = self._inner.history_

    def _predict(self, Z: Array, s: Array) -> Array:
        return self._inner.predict(np.column_stack([Z, s]))
