"""`metaite demo`: MetaITE beside the baselines, on one split of one data set."""

import sys
import time
from pathlib import Path

import numpy as np

import data
import metrics
from metaite_lab import plots
from metaite_lab.models import MODELS
from metaite_lab.tables import aligned

_METHODS = ["ZeroEffect", "ArmMeans", "OLS1", "OLS2", "KNN", "TARNet", "MetaITE", "MetaGP"]
_DATA = {
    "simulated": ("Simulated News, 4 arms", lambda seed: data.simulate_news(4, seed=seed)),
    "ihdp": ("IHDP, replicate 1", lambda seed: data.load_ihdp(seed=seed)),
    "twins": ("Twins, 2 arms", lambda seed: data.load_twins(2, seed=seed)),
    "twins4": ("Twins, 4 arms", lambda seed: data.load_twins(4, seed=seed)),
}


def _effects(outcomes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's effects against its first known arm, wherever the truth has both outcomes."""
    known = ~np.isnan(truth)
    rows = np.arange(len(truth))
    first = known.argmax(1)
    known[rows, first] = False
    return (outcomes - outcomes[rows, first, None])[known]


def demo(name: str, out: Path, seed: int) -> None:
    title, load = _DATA[name]
    d = load(seed)
    out.mkdir(parents=True, exist_ok=True)
    sizes = " / ".join(map(str, np.bincount(d.t)))
    print(f"{title}: {sizes} training rows, {d.X.shape[1]} covariates, {len(d.X_test)} test rows")
    tau = _effects(d.truth, d.truth)
    effects = {}
    errors = {}
    table = [["method", "√PEHE", "ATE error", "RMSE", "seconds"]]
    for count, method in enumerate(_METHODS, 1):
        print(f"[{count}/{len(_METHODS)}] fitting {method}", file=sys.stderr)
        start = time.perf_counter()
        predicted = MODELS[method](seed=seed).fit(d.X, t=d.t, y=d.y).predict(d.X_test)
        tau_hat = _effects(predicted, d.truth)
        effects[method] = tau_hat
        errors[method] = [metrics.root_pehe(tau_hat, tau)]
        figures = *errors[method], metrics.ate_error(tau_hat, tau), metrics.rmse(predicted, d.truth)
        table.append([method, *(f"{f:.4f}" for f in figures), f"{time.perf_counter() - start:.1f}"])
    print(f"\n{aligned(table)}\n")
    print("Lower is better. √PEHE is the error in one person's effect, ATE error that in the")
    print(
        "average effect, and RMSE that in the outcomes. One split is too few to rank close methods."
    )
    if np.isnan(d.truth).any():
        print("A pair shares its sex, so only two of a row's four outcomes exist and are scored.")

    figure, (left, right) = plots.panels(2, 2, (5.2, 3.9))
    figure.suptitle(f"{title}: {sizes} rows")
    plots.errors(
        left, errors, f"Lowest on this split: {min(errors, key=errors.__getitem__)}", "√PEHE"
    )
    shown = {method: effects[method] for method in ("TARNet", "MetaITE", "MetaGP")}
    if len(np.unique(tau)) > 3:
        plots.against_truth(right, tau, shown, "On the dashed line, an estimate is exact")
    else:  # a pair's own effect is -1, 0 or 1, so only the spread of the estimates can be shown
        ends = np.quantile(list(shown.values()), [0.005, 0.995])
        for method, effect in shown.items():
            colour = plots.method_look(method)["color"]
            right.hist(effect, 40, range=ends, histtype="step", color=colour, label=method)
        right.axvline(tau.mean(), color="k", ls="--", lw=1, label="true average")
        right.legend(frameon=False)
        plots.label(
            right, "What each method claims", "estimated effect on the risk of death", "pairs"
        )
    plots.save(figure, out / f"demo-{name}.png")
    print(f"Saved {out / f'demo-{name}.png'}")
