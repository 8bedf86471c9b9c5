"""Not only which treatment, but how much: dose-response curves. docs/doses.md is the manual.

Read interface.py first. The models are in column.py, networks.py (DRNet) and gp.py (DoseGP), and
support.py finds the doses that a row can be advised.
"""

from metaite_lab.dose.column import DoseArmMeans, DoseAsColumn, DoseForest, DoseKNN, DoseMetaITE
from metaite_lab.dose.gp import DoseGP
from metaite_lab.dose.interface import DoseEstimator, ExtrapolationWarning, Recommendation
from metaite_lab.dose.metrics import rmise, root_dpe, root_pe
from metaite_lab.dose.networks import DoseMLP, DoseTARNet, DRNet, FlatDRNet
from metaite_lab.dose.simulate import DoseDataset, simulate_dose_custom, simulate_dose_news

__all__ = [
    "DRNet", "FlatDRNet", "DoseTARNet", "DoseMLP", "DoseKNN", "DoseForest", "DoseGP", "DoseMetaITE",
    "DoseArmMeans", "DoseAsColumn", "DoseEstimator", "ExtrapolationWarning", "Recommendation",
    "DoseDataset", "simulate_dose_news", "simulate_dose_custom", "rmise", "root_dpe", "root_pe",
]  # fmt: skip
