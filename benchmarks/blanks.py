"""False findings when covariates have blanks: python benchmarks/blanks.py

Each study has 1,500 rows, eight covariates and a treatment that does nothing. It is written to a
file, and read as `metaite estimate` reads it. The effect is then estimated by linear regression,
once on all rows with their blanks filled in, and once without the rows that
`metaite_lab/estimate/blanks.py` sets aside. A false finding is a 95% interval that misses 0.
"""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import statsmodels.api as sm

from estimator import Array
from metaite_lab.estimate.blanks import confounding_blanks, known
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import Sample, read_sample

ROWS = 1500
ONE = [1.0]  # only the first column is a confounder
# The share of blanks in each of the first columns, and how strongly each of them confounds.
DESIGNS = {
    "confounder 3%": ([0.03], ONE),
    "confounder 10%": ([0.1], ONE),
    "confounder 60%": ([0.6], ONE),
    "confounder 30%, irrelevant column 80%": ([0.3, 0.8], ONE),
    "all eight columns 20%": ([0.2] * 8, ONE),
    "eight weak confounders 10%": ([0.1] * 8, [0.35] * 8),
    "a weak confounder 50%": ([0.5], [0.35]),
    "irrelevant columns alone 30%": ([0.0] + [0.3] * 7, ONE),
    "irrelevant column alone 80%": ([0.0, 0.8], ONE),
    "permuted arm, all eight columns 20%": ([0.2] * 8, ONE),
    "permuted arm, strongest column 60%": ([0.6], ONE),
}


def study(name: str, seed: int, path: Path) -> Sample:
    rng = np.random.default_rng(seed)
    shares, strengths = DESIGNS[name]
    X = rng.normal(size=(ROWS, 8))
    risk = X[:, : len(strengths)] @ strengths
    t = rng.random(ROWS) < 1 / (1 + np.exp(-risk))
    y = risk + rng.normal(size=ROWS)
    if name.startswith("permuted"):
        t = rng.permutation(t)
    X[:, : len(shares)][rng.random((ROWS, len(shares))) < shares] = np.nan
    with path.open("w", newline="") as file:
        rows = np.column_stack([X, t, y]).round(1).tolist()
        csv.writer(file).writerows([[*"abcdefgh", "arm", "y"], *rows])
    return read_sample(path, Options("arm", "y"))


def finds_effect(sample: Sample, rows: Array) -> bool:
    varying = sample.X[:, np.ptp(sample.X[rows], axis=0) > 0]
    design = np.column_stack([sample.t != sample.control, np.ones(ROWS), varying])
    return bool(sm.OLS(sample.y[rows], design[rows]).fit().pvalues[0] < 0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    print("| blanks | false findings, filled in | with the rule | runs that set rows aside |")
    print("| --- | --- | --- | --- |")
    everyone = np.ones(ROWS, bool)
    with TemporaryDirectory() as folder:
        for name in DESIGNS:
            runs = []
            for seed in range(repeats):
                sample = study(name, seed, Path(folder, "study.csv"))
                kept = everyone & known(sample.blanks, confounding_blanks(sample))
                runs.append([*(finds_effect(sample, r) for r in (everyone, kept)), not kept.all()])
            print("| {} | {:.2f} | {:.2f} | {:.2f} |".format(name, *np.mean(runs, 0)), flush=True)


if __name__ == "__main__":
    main()
