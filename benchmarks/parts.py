"""What each part of MetaITE() earns: the error without it, over the error with it.

python benchmarks/parts.py DIR
"""

import sys

import numpy as np
from suites import SUITES, WORLDS, measure

from estimator import Model
from metaite import MetaITE
from metaite_lab import runner
from metaite_lab._results import Results
from metaite_lab._tables import markdown

WITHOUT: dict[str, Model] = {
    "nothing": MetaITE(),
    "the inner loop": MetaITE(inner_lr=0.0),
    "the closed-form finish": MetaITE(closed_form=False),
    "ranks and ramps": MetaITE(ramps=False),
    "sparsity": MetaITE(sparsity=0.0),
    "the relative loss": MetaITE(relative_loss=False),
    "averaged weights": MetaITE(average=0.0),
    "the small start": MetaITE(first_scale=1.0),
}
PROBLEMS = ["ihdp", "ihdp30", "arms4", "steps", "constant", "many", "large", "wide"]


def plan(repeats: int = 3) -> runner.Study:
    fits = [(d, m, repeat) for repeat in range(repeats) for d in PROBLEMS for m in WITHOUT]
    return runner.Study("parts", SUITES | WORLDS, WITHOUT, fits, measure)


if __name__ == "__main__":
    results = Results(runner.run(plan(), sys.argv[1]))
    errors = np.array([[results.values(d, m, "miss") for d in PROBLEMS] for m in WITHOUT])
    table = [["without", *PROBLEMS, "all", "worse in"]]
    for part, logs in zip(list(WITHOUT)[1:], np.log(errors[1:] / errors[0]), strict=True):
        ratios = [f"{np.exp(mean):.2f}" for mean in [*logs.mean(1), logs.mean()]]
        table.append([part, *ratios, f"{np.sum(logs > 0)} of {logs.size}"])
    print(markdown(table))
