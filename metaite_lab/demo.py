"""`metaite demo`: MetaITE beside the baselines, on one split of one data set."""

import time
from collections import defaultdict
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

_METHODS = {
    "ZeroEffect": "one mean for everybody, so no arm has any effect",
    "ArmMeans": "each arm's mean outcome, which ignores the covariates",
    "OLS1": "one linear regression, which gives everybody the same effect",
    "OLS2": "a separate linear regression for each arm",
    "KNN": "the mean of the 5 most similar rows in each arm (nearest neighbours)",
    "TARNet": "a neural network with shared layers, and a head for each arm",
    "MetaITE": "a neural network that is meta-trained (MAML) to adapt to an arm's few rows",
    "MetaGP": "a Gaussian process whose prior is learnt from all the arms",
}
_FOR_OATS = {"mixed model": "the plant breeders' regression, with random effects for varieties"}
_DATA: dict[str, tuple[str, Callable[..., data.Dataset]]] = {
    "simulated": ("Simulated News", partial(data.simulate_news, 4)),
    "ihdp": ("IHDP", data.load_ihdp),
    "twins": ("Twins", partial(data.load_twins, 2)),
    "twins4": ("Twins", partial(data.load_twins, 4)),
    "oats": ("Iowa's oat trials", data.load_oats),
}
_MEANINGS = {
    "RMSE": "the root mean square error of the outcomes; the paper's measure for over two arms",
    "√PEHE": "the root mean square error of each row's effect; the paper's measure for two arms",
    "ATE error": "the error in the average treatment effect",
}


def demo(name: str, out: Path, seed: int) -> None:
    """Fit every method, print its errors on the test rows, and save a figure in `out`."""
    source, load = _DATA[name]
    d = load(seed=seed)
    out.mkdir(parents=True, exist_ok=True)
    sizes = np.bincount(d.t)
    shown = "/".join(map(str, sizes)) if len(sizes) <= 4 else f"{sizes.min()} to {sizes.max()}"
    title = f"{source}: {len(sizes)} arms of {shown} training rows"
    print(f"{title}, {d.X.shape[1]} covariates, {len(d.X_test)} test rows")

    predicted, table = {}, []
    measures: dict[str, dict[str, float]] = defaultdict(dict)
    for method, meaning in (_METHODS | _FOR_OATS if name == "oats" else _METHODS).items():
        print(f"  Fitting {method}: {meaning}.", flush=True)
        start = time.perf_counter()
        if method in MODELS:
            predicted[method] = MODELS[method](seed=seed).fit(d.X, t=d.t, y=d.y).predict(d.X_test)
        else:
            predicted[method] = mixed_model(d)
        errors = _errors(predicted[method], d.truth)
        for measure, error in errors.items():
            measures[measure][method] = error
        figures = [f"{error:.3f}" for error in errors.values()]
        table.append([method, *figures, f"{time.perf_counter() - start:.1f}"])
    print(f"\n{aligned([['method', *measures, 'seconds'], *table])}\n")
    for measure, found in measures.items():
        print(f"{verdict(measure, found)}\n  {measure} is {_MEANINGS[measure]}.")
    print("Lower is better. One split is too few to rank close methods.")

    measures.pop("ATE error", None)
    figure, axes = plots.panels(len(measures) + 1, 3, (4.0, 3.6))
    figure.suptitle(title)
    for ax, (measure, found) in zip(axes, measures.items(), strict=False):
        ranked = {method: [found[method]] for method in sorted(found, key=found.__getitem__)}
        # One huge error would squash the others, so the axis ends at twice the median error.
        end = 2 * np.median(list(found.values()))
        plots.errors(ax, ranked, f"Lowest: {_lowest(found)}", measure).set_xlim(0, end)
        for row, [error] in enumerate(ranked.values()):
            if error < end:
                ax.text(error, row, f"  {error:.3f}", va="center")
            else:
                ax.text(end, row, f"off the scale: {error:.3f} →", va="center", ha="right")
    _estimates(axes[-1], predicted, d.truth)
    plots.save(figure, path := out / f"demo-{name}.png")
    print(f"Saved {path}")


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


def _estimates(ax: Any, predicted: dict[str, Array], truth: Array) -> None:
    """Plot estimated against true effects or, if no effect is known, estimated against true y."""
    what = "effect" if len(_effects(truth, truth)) else "outcome"

    def shown(outcomes: Array) -> Array:
        return _effects(outcomes, truth) if what == "effect" else outcomes[~np.isnan(truth)]

    true = shown(truth)
    found = {method: shown(predicted[method]) for method in ("TARNet", "MetaITE", "MetaGP")}
    if len(np.unique(true)) > 3:
        for method, estimates in found.items():
            look = plots.method_look(method)
            ax.plot(true[:500], estimates[:500], ls="", ms=3, alpha=0.55, label=method, **look)
        ax.axline((true.mean(), true.mean()), slope=1, color="k", ls="--", label="exact")
        plots.label(ax, "Estimates against the truth", f"true {what}", f"estimated {what}")
    else:  # a pair of twins has an effect of -1, 0 or 1, so only the estimates' spread can be shown
        ends = np.quantile(list(found.values()), [0.005, 0.995])
        for method, estimates in found.items():
            colour = plots.method_look(method)["color"]
            ax.hist(estimates, 40, range=ends, histtype="step", color=colour, label=method)
        ax.axvline(true.mean(), color="k", ls="--", label="true average")
        plots.label(ax, "What each method claims", "estimated effect on the risk of death", "pairs")
    ax.legend(frameon=False, markerscale=2)
