"""The MetaITE paper's four studies, as lists of fits for the runner."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

import data
import metrics
from estimator import Estimator, Model
from metaite import MetaITE
from metaite_lab.lowrank import FastMetaITE
from metaite_lab.models import MODELS, shrunk
from metaite_lab.runner import Source, Study

_TRIVIAL = ("ZeroEffect", "ArmMeans")
# The studies need hundreds of fits, and one at the published size takes minutes. So they use the
# published algorithm on a small net, trained briefly.
_SMALL: dict[str, Any] = {"encoder": (64, 32), "head": (32, 32), "steps": 500}
_CHANGES = {  # the settings that take their default values, one group after another
    "+ tasks within one arm": "same_arm",
    "+ mean loss, one long inner step": "sum_losses inner_steps inner_lr outer_lr shots head",
    "+ no support loss or MMD": "support_weight mmd_weight",
    "+ adapt on the whole arm": "adapt_rows",
    "+ relative loss, sparsity, small first layer": "relative_loss decay sparsity first_scale",
    "+ weight averaging": "average steps",
    "+ ranks and ramps": "ramps",
    "+ closed-form finish (the default)": "closed_form winsorise backtracking",
}
_SWEEPS: dict[str, list[Any]] = {
    "shots": [3, 5, 8],
    "tasks": [5, 10, 20],
    "inner_steps": [4, 8, 12],
    "encoder": [(64,), (32, 16), (64, 32), (256, 128), (64, 32, 32)],
    "head": [(32,), (32, 32), (128, 128), (32, 32, 32, 32)],
    "inner_lr": [1e-4, 1e-3, 1e-2],
    "outer_lr": [1e-4, 1e-3, 1e-2],
}


def _measure(model: Estimator, d: data.Dataset) -> dict[str, float]:
    predicted = model.fit(d.X, t=d.t, y=d.y).predict(d.X_test)
    found = {"rmse": metrics.rmse(predicted, d.truth)}
    if not np.isnan(d.truth).any():
        found["pehe"] = metrics.effect_error(predicted, d.truth)
    if d.truth.shape[1] == 2:
        tau_hat, tau = np.diff(predicted), np.diff(d.truth)
        found["ate_error"] = metrics.ate_error(tau_hat, tau)
        found |= {"ate": tau_hat.mean(), "true_ate": tau.mean()}
    return found


def _dataset(name: str, quick: bool, seed: int, percent: int | None = None) -> data.Dataset:
    """A data set of the paper. With `percent`, arm 0 is whole and the others keep that much."""
    if name == "IHDP":
        return data.load_ihdp(seed % 10 + 1, seed=seed)
    arms = 4 if name.endswith("4") else 2
    sizes = None if percent is None else [None] * arms
    if "News" in name:
        corpus: dict[str, Any] = {"documents": 1000, "words": 250} if quick else {}
        d = data.simulate_news(arms, seed=seed, sizes=sizes, **corpus)
    elif quick:
        d = data.simulate_twins(arms, seed=seed, sizes=sizes, n=1000)
    else:
        d = data.load_twins(arms, seed=seed, sizes=sizes)
    if percent is None:
        return d
    kept = [max(2, size * percent // 100) for size in np.bincount(d.t)[1:]]
    return data.thin(d, [None, *kept], seed)


def _source(name: str, quick: bool, **more: Any) -> Source:
    return Source(_dataset, (("name", name), ("quick", quick), *more.items()))


def make_study(
    name: str,
    sources: dict[str, Source],
    models: dict[str, Model],
    repeats: int | None,
    quick: bool,
    measure: Callable[..., Any] = _measure,
) -> Study:
    """Every model on every data set. Fits that share their data are neighbours."""
    models = {label: shrunk(model) for label, model in models.items()} if quick else models
    repeats = repeats or (1 if quick else 10)
    fits = [(d, m, repeat) for repeat in range(repeats) for d in sources for m in models]
    return Study(name, sources, models, fits, measure)


def _named(*names: str) -> dict[str, Model]:
    return {name: MODELS[name]() for name in names}


def _both_readings(label: str, **settings: Any) -> dict[str, Model]:
    """The paper leaves open whether a task's loss is a sum over its rows or a mean."""
    return {
        label: FastMetaITE.paper(**settings),
        f"{label}, mean loss": FastMetaITE.paper(sum_losses=False, **settings),
    }


def table2(*, repeats: int | None = None, quick: bool = False, full_size: bool = False) -> Study:
    """All methods on all data sets. `full_size` adds the paper's net at its published size."""
    names = ["Twins_bin", "News_2", "Twins_4", "News_4"] + ([] if quick else ["IHDP"])
    sources = {name: _source(name, quick) for name in names}
    models = _named(*(name for name in MODELS if name != "CausalForest" and "Meta" not in name))
    models |= _both_readings("MetaITE.paper") if full_size else {}
    models |= _both_readings("small paper", **_SMALL) | _named("MetaITE", "MetaGP")
    return make_study("table2", sources, models, repeats, quick)


def robustness(*, repeats: int | None = None, quick: bool = False) -> Study:
    """Arm 0 stays whole while the others shrink from 100% to 5%."""
    sources = {
        f"{name} {percent}%": _source(name, quick, percent=percent)
        for name in ("Twins_bin", "News_4")
        for percent in (100, 50, 20, 10, 5)
    }
    models = _named(*_TRIVIAL, "TARNet", "CFR-Wass", "CBRE")
    models |= _both_readings("small paper", **_SMALL) | _named("MetaITE", "MetaGP")
    return make_study("robustness", sources, models, repeats, quick)


def ablation(*, repeats: int | None = None, quick: bool = False, full_grid: bool = False) -> Study:
    """μ, ε and γ one at a time or on the paper's grid; the order; and the way to the default."""
    models = _named(*_TRIVIAL) | _both_readings("small paper", **_SMALL)
    tenths = [step / 10 for step in range(11)]
    weights = product(tenths, repeat=3) if full_grid else [(0, 0.9, 1), (1, 0, 1), (1, 0.9, 0)]
    for m, e, g in weights:
        terms = {"query_weight": float(m), "support_weight": float(e), "mmd_weight": float(g)}
        label = f"μ={m:g} ε={e:g} γ={g:g}"
        both = _both_readings(label, **_SMALL, **terms)
        models |= {label: both[label]} if full_grid else both
    models["small paper, first order"] = FastMetaITE.paper(**_SMALL, second_order=False)
    settings = dict(_SMALL)
    for label, names in _CHANGES.items():
        settings |= {name: getattr(MetaITE, name) for name in names.split()}
        models[label] = (MetaITE if "shots" in settings else FastMetaITE).paper(**settings)
    models["default, no inner loop"] = MetaITE(inner_lr=0.0)
    models["default, first order"] = MetaITE(second_order=False)
    for weight in (0.01, 0.1, 1.0):
        models[f"default, ε={weight:g}"] = MetaITE(support_weight=weight)
        models[f"default, γ={weight:g}"] = MetaITE(mmd_weight=weight)
    sources = {name: _source(name, quick) for name in ("News_2", "News_4")}
    return make_study("ablation", sources, models, repeats, quick)


def sensitivity(*, repeats: int | None = None, quick: bool = False) -> Study:
    """Each of the published algorithm's other settings, one at a time."""
    models = _named(*_TRIVIAL) | _both_readings("small paper", **_SMALL)
    for name, values in _SWEEPS.items():
        for value in values:
            if value != getattr(models["small paper"], name):
                models |= _both_readings(f"{name}={value}", **_SMALL | {name: value})
    sources = {"News_4": _source("News_4", quick)}
    return make_study("sensitivity", sources, models, repeats, quick)
