"""Every estimator without doses, under the name that tables and the command line use."""

from typing import Any

from baselines import KNN, OLS1, OLS2, ArmMeans, TARNet, ZeroEffect
from estimator import Model
from metagp import MetaGP
from metaite import MetaITE
from metaite_lab.adversarial import ABCEI, CBRE, GANITE
from metaite_lab.balancing import BNN, CFRMMD, SITE, CFRWass
from metaite_lab.forest import CausalForest
from metaite_lab.lowrank import FastMetaITE

MODELS: dict[str, Any] = {
    "ZeroEffect": ZeroEffect,
    "ArmMeans": ArmMeans,
    "OLS1": OLS1,
    "OLS2": OLS2,
    "KNN": KNN,
    "BNN": BNN,
    "TARNet": TARNet,
    "CFR-Wass": CFRWass,
    "CFR-MMD": CFRMMD,
    "GANITE": GANITE,
    "SITE": SITE,
    "ABCEI": ABCEI,
    "CBRE": CBRE,
    "MetaITE.paper": FastMetaITE.paper,
    "MetaITE": MetaITE,
    "MetaGP": MetaGP,
    "CausalForest": CausalForest,
}


def shrunk(model: Model) -> Model:
    """The same model with so little training that it only shows that the code runs."""
    small = {"steps": 10, "members": 1, "episode_rows": 64, "trees": 4}
    settings = model.get_params()
    return model.clone().set_params(**{name: small[name] for name in small if name in settings})
