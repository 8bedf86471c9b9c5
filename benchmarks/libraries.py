"""The methods to beat, behind our interface, each with a fair setting."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from econml.dml import CausalForestDML
from econml.metalearners import XLearner
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from stochtree import BARTModel, BCFModel

from data import Dataset
from estimator import Array, Estimator, Model
from metaite_lab.mixed_model import mixed_model


class MixedModel(Model):
    """The plant breeders' method. It needs the oat trials' columns as they are."""

    def fit(self, X: Array, *, t: Array, y: Array) -> "MixedModel":
        self.rows = X, t, y
        return self

    def predict(self, X: Array) -> Array:
        return mixed_model(Dataset(*self.rows, X, None))


class _Peer(Estimator):
    _linear: ClassVar[bool] = True  # their answers get no floor at 0


class EconMLX(_Peer):
    """EconML gives effects alone. Outcomes are those plus a forest fitted to arm 0."""

    def _peer(self) -> Any:
        boosting = GradientBoostingRegressor(random_state=self.seed)
        return XLearner(models=boosting, propensity_model=LogisticRegression(max_iter=1000))

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Any) -> None:
        self.peer = self._peer()
        self.peer.fit(y, arm, X=Z)
        forest = RandomForestRegressor(50, min_samples_leaf=5, random_state=self.seed)
        self.base = forest.fit(Z[arm == 0], y[arm == 0])

    def _predict(self, Z: Array) -> Array:
        effects = [self.peer.effect(Z, T0=0, T1=j) for j in range(1, len(self.arms_))]
        return self.base.predict(Z)[:, None] + np.column_stack([np.zeros(len(Z)), *effects])


class EconMLForest(EconMLX):
    def _peer(self) -> Any:
        # Without these two, a leaf may lack a rare arm, and its effect is then wild.
        rare_arms = {"min_var_fraction_leaf": 0.1, "min_var_leaf_on_val": True}
        return CausalForestDML(
            discrete_treatment=True, n_jobs=1, random_state=self.seed, **rare_arms
        )

    def effect_interval(self, X: Array, T0: int, T1: int) -> Array:
        bounds = self.peer.effect_interval(self._x_scale.apply(X), T0=T0, T1=T1)
        return self._y_spread * np.array(bounds)


@dataclass(eq=False, kw_only=True)
class BART(_Peer):
    """One sum of trees in the covariates, the fitted propensities and the arm."""

    burn_in: int = 1500  # sweeps. With 100, BART's error is a tenth higher, but BCF's is the same

    def _fit(self, Z: Array, arm: Array, y: Array, rng: Any) -> None:
        self.propensity = LogisticRegression(max_iter=1000).fit(Z, arm)
        general = {"num_threads": 1, "random_seed": self.seed}
        chain = {"num_gfr": 10, "num_burnin": self.burn_in, "num_mcmc": 400}
        self._sample(
            Z, self._indicators(arm), self._chances(Z), y, chain | {"general_params": general}
        )

    def _indicators(self, arm: Array) -> Array:
        return np.eye(len(self.arms_))[arm, 1:]

    def _chances(self, Z: Array) -> Array:
        return self.propensity.predict_proba(Z)[:, 1:]

    def _sample(self, Z: Array, given: Array, chances: Array, y: Array, chain: Any) -> None:
        self.peer = BARTModel()
        self.peer.sample(X_train=np.hstack([Z, chances, given]), y_train=y, **chain)

    def _draws(self, Z: Array, j: int) -> Array:
        """(n, draws): the outcome under arm j."""
        given = self._indicators(np.full(len(Z), j))
        return self.peer.predict(np.hstack([Z, self._chances(Z), given]), terms="y_hat")

    def _predict(self, Z: Array) -> Array:
        return np.column_stack([self._draws(Z, j).mean(1) for j in range(len(self.arms_))])

    def effect_interval(self, X: Array, T0: int, T1: int) -> Array:
        Z = self._x_scale.apply(X)
        effects = self._y_spread * (self._draws(Z, T1) - self._draws(Z, T0))
        return np.quantile(effects, [0.025, 0.975], axis=1)


class BCF(BART):
    """One sum of trees for the untreated outcome, and a more cautious one for the effects."""

    def _sample(self, Z: Array, given: Array, chances: Array, y: Array, chain: Any) -> None:
        self.peer = BCFModel()
        self.peer.sample(X_train=Z, Z_train=given, y_train=y, propensity_train=chances, **chain)

    def _draws(self, Z: Array, j: int) -> Array:
        given = self._indicators(np.full(len(Z), j))
        return self.peer.predict(Z, given, self._chances(Z), terms="y_hat")
