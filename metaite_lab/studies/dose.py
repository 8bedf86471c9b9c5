"""The dose study, as a list of fits for the runner."""

import warnings
from typing import Any

import numpy as np

from estimator import Model
from metaite_lab import dose
from metaite_lab.runner import Source, Study
from metaite_lab.studies.plans import make_study

_MODELS = [
    dose.DoseKNN, dose.DoseForest, dose.DoseMLP, dose.DoseTARNet, dose.DRNet, dose.FlatDRNet,
    dose.DoseMetaITE, dose.DoseGP,
]  # fmt: skip


class _TrueAverage(Model):
    """A baseline that no real study has: each arm's true curve, averaged over the test rows."""


def _dataset(name: str, quick: bool, seed: int) -> dose.DoseDataset:
    corpus: dict[str, Any] = {"documents": 1000, "words": 250} if quick else {}
    if name == "custom":
        return dose.simulate_dose_custom(seed=seed, **corpus)
    if name == "rare arms":
        return dose.simulate_dose_news(4, seed=seed, sizes=[None, 80, 80, 80], **corpus)
    return dose.simulate_dose_news(int(name.removeprefix("News-")), seed=seed, **corpus)


def _measure(model: Any, d: dose.DoseDataset) -> dict[str, Any]:
    if isinstance(model, _TrueAverage):
        curves = np.broadcast_to(d.truth.mean(0), d.truth.shape)
    else:
        with warnings.catch_warnings():  # the errors cover all doses, seen in an arm or not
            warnings.simplefilter("ignore", dose.ExtrapolationWarning)
            curves = model.fit(d.X, t=d.t, dose=d.dose, y=d.y).curves(d.X_test, doses=d.doses)
    metrics: list[Any] = [dose.rmise, dose.root_dpe, dose.root_pe]
    found = {metric.__name__: metric(curves, d.truth) for metric in metrics}
    if "held_out" in getattr(model, "history_", {}):  # one of the four networks
        held_out = model.history_["held_out"]
        training = map(np.mean, np.array_split(model.history_["fit"], len(held_out)))
        for name, losses in (("training_loss", training), ("held_out_loss", held_out)):
            found[name] = " ".join(f"{loss:.3g}" for loss in losses)
    return found


def dose_study(*, repeats: int | None = None, quick: bool = False) -> Study:
    """Two baselines and every dose estimator, on News with doses, its variant, and rare arms."""
    names = ["News-2", "News-4", "News-8", "News-16", "custom", "rare arms"]
    sources = {name: Source(_dataset, (("name", name), ("quick", quick))) for name in names}
    models: dict[str, Model] = {
        "floor: arm means": dose.DoseArmMeans(),
        "floor: true average curve": _TrueAverage(),
    }
    models |= {make.__name__: make() for make in _MODELS}
    return make_study("dose", sources, models, repeats, quick, _measure)
