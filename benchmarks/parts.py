"""What each part of a model earns: the error without it, over the error with it.

    python benchmarks/parts.py metaite DIR
    python benchmarks/parts.py metagp DIR [--everywhere]
    python benchmarks/parts.py new-arm DIR

DIR keeps each fit as it ends. An idea of MetaGP is tried on the problem that it is meant for, or
with --everywhere on all of them.
"""

import argparse
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Any
from unittest.mock import patch

import numpy as np
from suites import SUITES, WORLDS, measure

import data
import metagp
from estimator import Array, Model
from metagp import Hyperprior, MetaGP
from metaite import MetaITE
from metaite_lab import runner
from metaite_lab.tables import Results, markdown

PROBLEMS = ["ihdp", "ihdp30", "arms4", "steps", "constant", "many", "large", "wide"]
METAITE_WITHOUT: dict[str, Model] = {
    "nothing": MetaITE(),
    "the inner loop": MetaITE(inner_lr=0.0),
    "the closed-form finish": MetaITE(closed_form=False),
    "ranks and ramps": MetaITE(ramps=False),
    "sparsity": MetaITE(sparsity=0.0),
    "the relative loss": MetaITE(relative_loss=False),
    "averaged weights": MetaITE(average=0.0),
    "the small start": MetaITE(first_scale=1.0),
}


@dataclass(eq=False, kw_only=True)
class Reduced(MetaGP):
    """MetaGP without one idea."""

    fixed: str = ""  # the groups whose names end so are not learnt
    off: int = -1  # and their entry with this number is switched off, in place of that
    without: str = ""  # a part of the fit

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        expected = super().hyperprior(p, 0 * shares if self.without == "shares" else shares)
        for name, (mean, deviation) in expected.items():
            if self.fixed and f"_{name}".endswith(self.fixed):
                if self.off < 0:
                    expected[name] = mean, 0.0
                else:
                    kept = np.arange(len(mean)) != self.off
                    expected[name] = np.where(kept, mean, -20.0), deviation * kept
        return expected

    def _fit(self, Z: Array, arm: Array, y: Array, rng: np.random.Generator) -> None:
        patches: dict[str, Any] = {
            "outliers": patch.object(metagp, "_inflation", lambda z, _: np.ones(len(z))),
            "temperature": patch.object(metagp, "_TEMPERATURE", 1.0),
            "weight": patch.object(MetaGP, "_evidence_weight", lambda *_: 1.0),
            "mirror": patch.object(metagp, "_mirrored_normals", plain_normals),
        }
        with patches.get(self.without, nullcontext()):
            super()._fit(Z, arm, y, rng)


def plain_normals(rng: np.random.Generator, size: Any) -> Any:
    return (rng.normal(size=size) for _ in count())


METAGP_WITHOUT: dict[str, tuple[Model, list[str]]] = {  # with the problems that each is meant for
    "learnt relevances": (Reduced(fixed="_relevance"), ["steps"]),
    "each arm's own relevances": (Reduced(fixed="_arm_relevance"), ["steps"]),
    "ramps": (Reduced(fixed="_kinds", off=1), ["steps"]),
    "learnt weights of values and ramps": (Reduced(fixed="_kinds"), ["constant"]),
    "the surface": (Reduced(fixed="_heights", off=0), ["arms4", "unlike"]),
    "the line": (
        Reduced(fixed="_heights", off=1),
        ["smooth", "steps", "constant", "skewed", "large"],
    ),
    "the curve in the score": (Reduced(fixed="_heights", off=2), ["ihdp30"]),
    "a learnt score": (Reduced(fixed="_score"), ["ihdp30", "ihdp"]),
    "learnt heights": (Reduced(fixed="_heights"), ["ihdp30"]),
    "a learnt d": (Reduced(fixed="_log_d"), ["constant"]),
    "the arms' shares": (Reduced(without="shares"), ["steps"]),
    "each arm's noise": (Reduced(fixed="_arm_log_noise"), ["uneven"]),
    "the trend in the noise": (Reduced(fixed="_noise_slope"), ["uneven"]),
    "more noise for outliers": (Reduced(without="outliers"), ["heavy"]),
    "the weight of an episode": (Reduced(without="weight"), ["large"]),
    "the temperature": (Reduced(without="temperature"), ["smooth"]),
    "mirrored draws": (Reduced(without="mirror"), ["ihdp30", "constant"]),
    "several members": (MetaGP(members=1), ["smooth"]),
}


def run(
    name: str, models: dict[str, Model], pairs: list[tuple[str, str]], out: str, score: Any
) -> Results:
    fits = [(problem, model, repeat) for repeat in range(3) for problem, model in pairs]
    if name == "metagp-parts":  # only IHDP's later replicates have steep outcomes
        fits += [(*pair, repeat) for repeat in range(3, 10) for pair in pairs if pair[0] == "ihdp"]
    return Results(runner.run(runner.Study(name, SUITES | WORLDS, models, fits, score), out))


def log_ratios(results: Results, problem: str, part: str) -> Array:
    errors = results.values(problem, part, "miss")
    return np.log(errors) - np.log(results.values(problem, "nothing", "miss"))


def metaite_table(out: str) -> list[list[str]]:
    pairs = [(problem, part) for problem in PROBLEMS for part in METAITE_WITHOUT]
    results = run("parts", METAITE_WITHOUT, pairs, out, measure)
    table = [["without", *PROBLEMS, "all", "worse in"]]
    for part in list(METAITE_WITHOUT)[1:]:
        logs = np.array([log_ratios(results, problem, part) for problem in PROBLEMS])
        ratios = [f"{np.exp(mean):.2f}" for mean in [*logs.mean(1), logs.mean()]]
        table.append([part, *ratios, f"{np.sum(logs > 0)} of {logs.size}"])
    return table


def metagp_table(out: str, everywhere: bool) -> list[list[str]]:
    models: dict[str, Model] = {"nothing": MetaGP()}
    pairs = []
    for part, (model, problems) in METAGP_WITHOUT.items():
        models[part] = model
        pairs += [(problem, part) for problem in (SUITES | WORLDS if everywhere else problems)]
    whole = [(problem, "nothing") for problem in dict(pairs)]
    results = run("metagp-parts", models, whole + pairs, out, measure)
    table = [["without", "problem", "error", "worse in"]]
    for problem, part in pairs:
        logs = log_ratios(results, problem, part)
        worse = f"{np.sum(logs > 0)} of {logs.size}"
        table.append([part, problem, f"{np.exp(logs.mean()):.2f}", worse])
    return table


def add_five_arms(model: Any, d: data.Dataset) -> dict[str, float]:
    """Train on 15 arms and add the last five. The error is theirs, here and after a refit."""

    def miss(fitted: Any) -> float:
        errors = fitted.predict(d.X_test) - d.truth
        return float(np.sqrt(np.mean((errors[:, 15:] - errors[:, :1]) ** 2)))

    old = d.t < 15
    wider = model.clone().fit(d.X[old], t=d.t[old], y=d.y[old])
    for arm in range(15, 20):
        wider = wider.with_arm(arm, d.X[d.t == arm], y=d.y[d.t == arm])
    return {"added": miss(wider), "refitted": miss(model.fit(d.X, t=d.t, y=d.y))}


def new_arm_table(out: str) -> list[list[str]]:
    models: dict[str, Model] = {
        "MetaITE": MetaITE(),
        "MetaITE, inner_lr=0": MetaITE(inner_lr=0.0),
        "MetaGP": MetaGP(),
    }
    results = run("new-arm", models, [("many", model) for model in models], out, add_five_arms)
    table = [["model", "with_arm", "fitted again"]]
    for model in models:
        table.append([model, *(results.cell("many", model, way) for way in ("added", "refitted"))])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["metaite", "metagp", "new-arm"])
    parser.add_argument("out", metavar="DIR")
    parser.add_argument("--everywhere", action="store_true")
    args = parser.parse_args()
    if args.what == "metaite":
        table = metaite_table(args.out)
    elif args.what == "metagp":
        table = metagp_table(args.out, args.everywhere)
    else:
        table = new_arm_table(args.out)
    print(markdown(table))


if __name__ == "__main__":
    main()
