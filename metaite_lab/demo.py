"""`metaite demo`: MetaITE beside the baselines, on one split of one data set."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import data
import metrics
from estimator import Array
from metaite_lab import plots
from metaite_lab.mixed_model import mixed_model
from metaite_lab.models import MODELS
from metaite_lab.tables import aligned

_METHODS = ["ZeroEffect", "ArmMeans", "OLS1", "OLS2", "KNN", "TARNet", "MetaITE", "MetaGP"]
_DATA: dict[str, tuple[str, Callable[..., data.Dataset]]] = {
    "simulated": ("Simulated News", partial(data.simulate_news, 4)),
    "ihdp": ("IHDP", data.load_ihdp),
    "twins": ("Twins", partial(data.load_twins, 2)),
    "twins4": ("Twins", partial(data.load_twins, 4)),
    "oats": ("Iowa's oat trials", data.load_oats),
}
_MEANINGS = {
    "RMSE": "the error in the known outcomes; the paper's measure for more than two arms",
    "√PEHE": "the error in one individual's effect; the paper's measure for two arms",
    "ATE error": "the error in the average effect",
}


def demo(name: str, out: Path, seed: int) -> None:
    source, load = _DATA[name]
    d = load(seed=seed)
    out.mkdir(parents=True, exist_ok=True)
    sizes = np.bincount(d.t)
    shown = "/".join(map(str, sizes)) if len(sizes) <= 4 else f"{sizes.min()} to {sizes.max()}"
    title = f"{source}: {len(sizes)} arms of {shown} training rows"
    print(f"{title}, {d.X.shape[1]} covariates, {len(d.X_test)} test rows")

    predicted, errors, table = {}, {}, []
    for method in _METHODS + ["mixed model"] * (name == "oats"):
        print(f"fitting {method}", file=sys.stderr)
        start = time.perf_counter()
        if method in MODELS:
            predicted[method] = MODELS[method](seed=seed).fit(d.X, t=d.t, y=d.y).predict(d.X_test)
        else:
            predicted[method] = mixed_model(d)
        errors[method] = _errors(predicted[method], d.truth)
        figures = [f"{error:.3f}" for error in errors[method].values()]
        table.append([method, *figures, f"{time.perf_counter() - start:.1f}"])
    measures = {m: {method: errors[method][m] for method in errors} for m in errors["MetaITE"]}
    print(f"\n{aligned([['method', *measures, 'seconds'], *table])}\n")
    for measure, found in measures.items():
        print(f"{verdict(measure, found)}\n  {measure} is {_MEANINGS[measure]}.")
    print("Lower is better. One split is too few to rank close methods.")

    measures.pop("ATE error", None)
    figure, axes = plots.panels(len(measures) + 1, 3, (4.0, 3.6))
    figure.suptitle(title)
    for ax, (measure, found) in zip(axes, measures.items(), strict=False):
        ranked = {method: [found[method]] for method in sorted(found, key=found.__getitem__)}
        plots.errors(ax, ranked, f"Lowest: {_lowest(found)}", measure).margins(x=0.25)
        for row, [error] in enumerate(ranked.values()):
            ax.text(error, row, f"  {error:.3f}", va="center", fontsize=9)
    _estimates(axes[-1], {method: predicted[method] for method in _METHODS[-3:]}, d)
    plots.save(figure, out / f"demo-{name}.png")
    print(f"Saved {out / f'demo-{name}.png'}")


def verdict(measure: str, errors: dict[str, float]) -> str:
    """Who won, and how MetaITE fared. Errors that print alike are a tie."""
    ahead = sum(round(error, 3) < round(errors["MetaITE"], 3) for error in errors.values())
    ours = f"; MetaITE takes place {ahead + 1} of {len(errors)}" if ahead else ""
    return f"By {measure}, first place goes to {_lowest(errors)}{ours}."


def _lowest(errors: dict[str, float]) -> str:
    return " and ".join(m for m in errors if round(errors[m], 3) == round(min(errors.values()), 3))


def _effects(outcomes: Array, truth: Array) -> Array:
    """Each row's effects against its first known arm, wherever the truth has both outcomes."""
    known = ~np.isnan(truth)
    rows = np.arange(len(truth))
    first = known.argmax(1)
    known[rows, first] = False
    return (outcomes - outcomes[rows, first, None])[known]


def _errors(predicted: Array, truth: Array) -> dict[str, float]:
    found = {"RMSE": metrics.rmse(predicted, truth)}
    tau_hat, tau = _effects(predicted, truth), _effects(truth, truth)
    if len(tau):
        found["√PEHE"] = metrics.root_pehe(tau_hat, tau)
        found["ATE error"] = metrics.ate_error(tau_hat, tau)
    return found


def _estimates(ax: Any, predicted: dict[str, Array], d: data.Dataset) -> None:
    """Estimates against the truth: of effects where those are known, and otherwise of outcomes."""
    what, true = "effect", _effects(d.truth, d.truth)
    found = {method: _effects(outcomes, d.truth) for method, outcomes in predicted.items()}
    if not len(true):
        what, true = "outcome", d.truth[~np.isnan(d.truth)]
        found = {method: outcomes[~np.isnan(d.truth)] for method, outcomes in predicted.items()}
    if len(np.unique(true)) > 3:
        for method, estimates in found.items():
            look = plots.method_look(method)
            ax.plot(true[:500], estimates[:500], ls="", ms=3, alpha=0.55, label=method, **look)
        ax.axline((true.mean(), true.mean()), slope=1, color="k", ls="--", lw=1, label="exact")
        plots.label(ax, "Estimates against the truth", f"true {what}", f"estimated {what}")
    else:  # a pair of twins has an effect of -1, 0 or 1, so only the estimates' spread can be shown
        ends = np.quantile(list(found.values()), [0.005, 0.995])
        for method, estimates in found.items():
            colour = plots.method_look(method)["color"]
            ax.hist(estimates, 40, range=ends, histtype="step", color=colour, label=method)
        ax.axvline(true.mean(), color="k", ls="--", lw=1, label="true average")
        plots.label(ax, "What each method claims", "estimated effect on the risk of death", "pairs")
    ax.legend(frameon=False, markerscale=2)
