"""Not only which treatment, but how much: dose-response curves. docs/doses.md is the manual.

Read _base.py for the interface, then _networks.py for DRNet, _gp.py for DoseGP, and _support.py for
the doses that a row can be advised.
"""

from metaite_lab.dose._base import DoseEstimator, Recommendation
from metaite_lab.dose._data import DoseDataset, simulate_dose_custom, simulate_dose_news
from metaite_lab.dose._forest import DoseForest
from metaite_lab.dose._gp import DoseGP
from metaite_lab.dose._meta import DoseMetaITE
from metaite_lab.dose._metrics import rmise, root_dpe, root_pe
from metaite_lab.dose._networks import DoseMLP, DoseTARNet, DRNet, FlatDRNet
from metaite_lab.dose._simple import DoseArmMeans, DoseKNN
from metaite_lab.forest import CausalForest

__all__ = [
    "DRNet", "FlatDRNet", "DoseTARNet", "DoseMLP", "DoseKNN", "DoseForest", "DoseGP", "DoseMetaITE",
    "DoseArmMeans", "CausalForest", "DoseEstimator", "Recommendation",
    "DoseDataset", "simulate_dose_news", "simulate_dose_custom", "rmise", "root_dpe", "root_pe",
]  # fmt: skip
