"""What each part of a model earns: the error without it, over the error with it.

    python benchmarks/parts.py metaite DIR [--everywhere]
    python benchmarks/parts.py metagp DIR [--everywhere]

DIR keeps each fit as it ends. A part is tried on a few problems, or with --everywhere on all.
"""

import argparse
from dataclasses import dataclass
from typing import TypeAlias
from unittest.mock import patch

import numpy as np
from suites import PROBLEMS, measure

import metagp
from estimator import Array, Model
from metagp import Hyperprior, MetaGP
from metaite import MetaITE
from metaite_lab import runner
from metaite_lab.tables import Results, markdown

Parts: TypeAlias = dict[str, tuple[Model, list[str]]]  # the model without it, and its problems


@dataclass(eq=False, kw_only=True)
class Fixed(MetaGP):
    """MetaGP, with some hyperparameters held at their prior means."""

    ending: str = ""  # the groups whose names end so
    off: int | None = None  # or only their entry with this number, which is switched off

    def hyperprior(self, p: int, shares: Array) -> Hyperprior:
        expected = super().hyperprior(p, shares)
        for name, (mean, deviation) in expected.items():
            if name.endswith(self.ending) and self.off is None:
                expected[name] = mean, 0.0
            elif name.endswith(self.ending):
                kept = np.arange(len(mean)) != self.off
                expected[name] = np.where(kept, mean, -20.0), deviation * kept
        return expected


class AllArmsAtOnce(MetaGP):
    """Every episode has a few rows of every arm."""

    def _fit(self, Z: Array, arm: Array, y: Array, rng: np.random.Generator) -> None:
        with patch.object(metagp, "ARM_ROWS", 1):
            super()._fit(Z, arm, y, rng)


class NoSparseLine(MetaGP):
    """Every coefficient of the sparse line stays at 0."""

    def _fit(self, Z: Array, arm: Array, y: Array, rng: np.random.Generator) -> None:
        with patch.object(metagp, "slab_variances", lambda q, s, slopes: 0 * q):
            super()._fit(Z, arm, y, rng)


THREE = ["ihdp", "ihdp30", "large"]
METAITE_PARTS: Parts = {
    "the inner loop": (MetaITE(inner_lr=0.0), [*THREE, "arms4", "steps", "constant", "many"]),
    "the closed-form finish": (MetaITE(closed_form=False), THREE),
    "ranks and ramps": (MetaITE(ramps=False), THREE),
    "sparsity": (MetaITE(sparsity=0.0), THREE),
    "the relative loss": (MetaITE(relative_loss=False), THREE),
    "weight averaging": (MetaITE(average=0.0), THREE),
    "the small first layer": (MetaITE(first_scale=1.0), THREE),
}
METAGP_PARTS: Parts = {
    "the sparse line": (NoSparseLine(), ["harmed", "standout"]),
    "the shared relevance of effects": (Fixed(ending="own_relevance"), ["slight"]),
    "the RBF kernel": (Fixed(ending="heights", off=0), ["unlike"]),
    "ramps": (Fixed(ending="kinds", off=1), ["steps"]),
    "the curve in the score": (Fixed(ending="heights", off=2), ["ihdp30"]),
    "a learnt d": (Fixed(ending="log_d"), ["constant"]),
    "episodes of whole arms": (AllArmsAtOnce(), ["oats"]),
    "each arm's noise": (Fixed(ending="arm_log_noise"), ["uneven"]),
}


def table(name: str, whole: Model, parts: Parts, out: str, everywhere: bool) -> str:
    models = {"nothing": whole} | {part: model for part, (model, _) in parts.items()}
    pairs = [(p, part) for part in parts for p in (PROBLEMS if everywhere else parts[part][1])]
    controls = [(problem, "nothing") for problem in dict(pairs)]
    fits = [(*pair, repeat) for repeat in range(3) for pair in controls + pairs]
    results = Results(runner.run(runner.Study(name, PROBLEMS, models, fits, measure), out))
    rows = [["without", "problem", "error", "worse in", "coverage without, and with"]]
    for problem, part in pairs:
        without, within = (results.values(problem, model, "miss") for model in (part, "nothing"))
        logs = np.log(without) - np.log(within)
        covered = (results.values(problem, model, "covered") for model in (part, "nothing"))
        coverage = ", ".join(f"{np.mean(shares):.2f}" for shares in covered if shares)
        error = f"{np.exp(logs.mean()):.2f}"
        rows.append([part, problem, error, f"{np.sum(logs > 0)} of 3", coverage])
    return markdown(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["metaite", "metagp"])
    parser.add_argument("out", metavar="DIR")
    parser.add_argument("--everywhere", action="store_true")
    args = parser.parse_args()
    if args.model == "metaite":
        print(table("parts", MetaITE(), METAITE_PARTS, args.out, args.everywhere))
    else:
        print(table("metagp-parts", MetaGP(), METAGP_PARTS, args.out, args.everywhere))
