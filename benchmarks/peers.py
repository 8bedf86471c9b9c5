"""Accuracy and coverage beside stochtree, EconML and a mixed model, on the same data.

    pip install -e ".[bench]"
    python benchmarks/peers.py DIR

DIR/peers.csv keeps each fit as it ends, and DIR/peers.md gets the tables. The libraries take an
hour and do not depend on our models, so their fits are a study of their own, DIR/libraries.csv.
"""

import sys
from pathlib import Path

import numpy as np
from libraries import BART, BCF, EconMLForest, EconMLX, MixedModel
from suites import PLAIN, PROBLEMS, SUITES, WORLDS, measure

from baselines import OLS1, OLS2, ArmMeans, ZeroEffect
from estimator import Model
from metagp import MetaGP
from metaite import MetaITE
from metaite_lab import runner
from metaite_lab.tables import Results, markdown

LIBRARIES: dict[str, Model] = {
    "EconML X-learner": EconMLX(),
    "EconML forest": EconMLForest(),
    "BART": BART(),
    "BCF": BCF(burn_in=100),
}
MODELS: dict[str, Model] = {
    "ZeroEffect": ZeroEffect(),
    "ArmMeans": ArmMeans(),
    "OLS1": OLS1(),
    **LIBRARIES,
    "MetaITE": MetaITE(),
    "MetaGP": MetaGP(),
}
ON_OATS: dict[str, Model] = {
    "mixed model": MixedModel(),
    **{name: MODELS[name] for name in ["ArmMeans", "OLS1", "BART", "MetaITE", "MetaGP"]},
    "MetaITE, no inner loop": MetaITE(inner_lr=0.0),
}


def plans() -> list[runner.Study]:
    """BCF is too slow for twenty arms, and is left out of that world."""
    fits = [
        (data, model, repeat)
        for repeat in range(10)
        for data in (SUITES | WORLDS if repeat < 3 else SUITES)
        for model in MODELS
        if (data, model) != ("many", "BCF")
    ]
    theirs = [fit for fit in fits if fit[1] in LIBRARIES]
    ours = [fit for fit in fits if fit[1] not in LIBRARIES]
    ours += [("oats", model, repeat) for repeat in range(3) for model in ON_OATS]
    ours += [(data, m, repeat) for repeat in range(3) for data in PLAIN for m in ("OLS2", "MetaGP")]
    models = MODELS | ON_OATS | {"OLS2": OLS2()}
    return [
        runner.Study("peers", PROBLEMS, {m: models[m] for _, m, _ in ours}, ours, measure),
        runner.Study("libraries", SUITES | WORLDS, LIBRARIES, theirs, measure),
    ]


def mean(results: Results, data: str, model: str, metric: str) -> float:
    return float(np.mean(results.values(data, model, metric) or [np.nan]))


def by_data(figures: dict[str, list[float]], names: list[str]) -> str:
    """A row for each model that has figures."""
    body = [
        [model, *(f"{value:.2f}".replace("nan", "-") for value in row)]
        for model, row in figures.items()
        if not np.isnan(row).all()
    ]
    return markdown([["method", *names], *body])


def oats_table(results: Results) -> str:
    usual = np.array(results.values("oats", "mixed model", "miss"))
    table = [["method", "RMSE", "over the mixed model's", "better in"]]
    for model in ON_OATS:
        errors = np.array(results.values("oats", model, "miss"))
        ratio = f"{errors.mean() / usual.mean():.3f}"
        better = f"{np.sum(errors < usual)} of {len(usual)}"
        table.append([model, results.cell("oats", model, "miss"), ratio, better])
    return markdown(table)


def tables(results: Results) -> dict[str, str]:
    def means(metric: str, names: list[str]) -> dict[str, list[float]]:
        return {m: [mean(results, data, m, metric) for data in names] for m in MODELS}

    errors = [[m, *(results.cell(data, m, "miss") for data in SUITES)] for m in MODELS]
    misses = means("miss", list(WORLDS))
    best = np.nanmin([misses[library] for library in LIBRARIES], axis=0)
    ratios = {model: list(row / best) for model, row in misses.items()}
    for row in ratios.values():
        row.append(np.exp(np.nanmean(np.log(row))))
    plain = [["trial", "error of OLS2", "error of MetaGP", "coverage", "of the average", "width"]]
    for data in PLAIN:
        shown = [("OLS2", "miss")]
        shown += [("MetaGP", m) for m in ("miss", "covered", "covered_average", "width")]
        plain.append([data, *(f"{mean(results, data, *pair):.2f}" for pair in shown)])
    known = [data for data in SUITES | WORLDS if data != "actg"]  # a real trial has no true effects
    return {
        "Error on the suites": markdown([["method", *SUITES], *errors]),
        "Error on the oat trials": oats_table(results),
        "Error on the worlds, over the best library's": by_data(ratios, [*WORLDS, "all"]),
        "Plain trials": markdown(plain),
        "Coverage of 95% intervals": by_data(means("covered", known), known),
        "Coverage in the smallest arm": by_data(means("covered_smallest", known), known),
        "Coverage of the average effect": by_data(means("covered_average", known), known),
        "Width of 95% intervals": by_data(means("width", known), known),
    }


if __name__ == "__main__":
    out = Path(sys.argv[1])
    results = Results([row for study in plans() for row in runner.run(study, out)])
    parts = [f"## {title}\n\n{table}" for title, table in tables(results).items()]
    key = "Made by `benchmarks/peers.py`. [accuracy.md](../accuracy.md) explains it."
    text = "\n\n".join(["# peers", key, *parts]) + "\n"
    (out / "peers.md").write_text(text, encoding="utf-8")
    print(text)
