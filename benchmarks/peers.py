"""Accuracy, coverage and time beside stochtree and EconML, on the same data in one run.

    pip install -e ".[bench]"
    python benchmarks/peers.py DIR

DIR/peers.csv keeps each fit as it ends, and DIR/peers.md gets the tables.
"""

import sys
from pathlib import Path

import numpy as np
from libraries import BART, BCF, EconMLForest, EconMLX
from suites import SUITES, WORLDS, measure

from baselines import OLS1, ArmMeans, ZeroEffect
from estimator import Model
from metagp import MetaGP
from metaite import MetaITE
from metaite_lab import runner
from metaite_lab.balancing import CFRWass
from metaite_lab.tables import Results, markdown

LIBRARIES: dict[str, Model] = {
    "EconML X-learner": EconMLX(),
    "EconML forest": EconMLForest(),
    "BART": BART(),
    "BCF": BCF(burn_in=100),
}
LONG_BCF = "BCF, 1,500 sweeps"  # a check that the shorter chain has settled
MODELS: dict[str, Model] = {
    "ZeroEffect": ZeroEffect(),
    "ArmMeans": ArmMeans(),
    "OLS1": OLS1(),
    **LIBRARIES,
    "CFR-Wass": CFRWass(),
    "MetaITE": MetaITE(),
    "MetaGP": MetaGP(),
}


def plan(repeats: int = 10, world_repeats: int = 3) -> runner.Study:
    """BCF is too slow for twenty arms, and is left out of that world.

    Its long chain is slower still, so that gets one repeat, and none on the two largest worlds.
    """
    fits = [
        (data, model, repeat)
        for repeat in range(repeats)
        for data in (SUITES | WORLDS if repeat < world_repeats else SUITES)
        for model in MODELS
        if (data, model) != ("many", "BCF")
    ]
    fits += [
        (data, LONG_BCF, 0) for data in SUITES | WORLDS if data not in ("many", "large", "wide")
    ]
    return runner.Study("peers", SUITES | WORLDS, MODELS | {LONG_BCF: BCF()}, fits, measure)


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


def long_chain(results: Results) -> str:
    names = [data for data in SUITES | WORLDS if results.fits(data, LONG_BCF)]
    ratios = [
        results.values(data, LONG_BCF, "miss")[0] / results.values(data, "BCF", "miss")[0]
        for data in names
    ]
    return by_data({"BCF": [*ratios, np.exp(np.mean(np.log(ratios)))]}, [*names, "all"])


def tables(results: Results) -> dict[str, str]:
    def means(metric: str, names: list[str]) -> dict[str, list[float]]:
        return {m: [mean(results, data, m, metric) for data in names] for m in MODELS}

    errors = [[m, *(results.cell(data, m, "miss") for data in SUITES)] for m in MODELS]
    misses = means("miss", list(WORLDS))
    best = np.nanmin([misses[library] for library in LIBRARIES], axis=0)
    ratios = {model: list(row / best) for model, row in misses.items()}
    for row in ratios.values():
        row.append(np.exp(np.nanmean(np.log(row))))
    known = [data for data in SUITES | WORLDS if data != "actg"]  # a real trial has no true effects
    return {
        "Error on the suites": markdown([["method", *SUITES], *errors]),
        "Error on the worlds, over the best library's": by_data(ratios, [*WORLDS, "all"]),
        "Coverage of 95% intervals": by_data(means("covered", known), known),
        "Coverage in the smallest arm": by_data(means("covered_smallest", known), known),
        "Coverage of the average effect": by_data(means("covered_average", known), known),
        "Width of 95% intervals": by_data(means("width", known), known),
        "CPU seconds of a fit": by_data(means("fit_seconds", known), known),
        "BCF's error with 1,500 sweeps of burn-in, over that with 100": long_chain(results),
    }


if __name__ == "__main__":
    out = Path(sys.argv[1])
    parts = [f"## {k}\n\n{v}" for k, v in tables(Results(runner.run(plan(), out))).items()]
    key = "Made by `benchmarks/peers.py`. [accuracy.md](../accuracy.md) explains it."
    text = "\n\n".join(["# peers", key, *parts]) + "\n"
    (out / "peers.md").write_text(text, encoding="utf-8")
    print(text)
