"""A confounded study of 240 people, which the reader's tests recode and spoil."""

import csv

import numpy as np

from baselines import OLS1
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import read_sample

N = 240


def study(seed=0):
    """Smoking drives both the arm and y. The drug adds 1."""
    rng = np.random.default_rng(seed)
    age, income, smoker = rng.integers(20, 80, N), rng.integers(400, 9000, N), rng.integers(0, 2, N)
    region, drug = rng.choice(["EU", "Asia", "US"], N), rng.random(N) < 0.25 + 0.5 * smoker
    y = age / 20 + income / 3000 + 3 * smoker + 2 * (region == "US") + drug + rng.normal(size=N) - 6
    arm = np.where(drug, "drug", "control")
    return dict(age=age, income=income, smoker=smoker, region=region, arm=arm, y=y.round(2))


def reader(path):
    """A function that saves columns at this path, and reads them back."""

    def read(columns, delimiter=",", **options):
        with open(path, "w", encoding="utf-8", newline="") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file, delimiter=delimiter).writerows([list(columns), *rows])
        return read_sample(path, Options("arm", "y", **options))

    return read


def warnings(d):
    return [line for line in d.notes if line.startswith("Warning")]


def effect(d):
    return OLS1().fit(d.X, t=d.t != d.control, y=d.y).ate(d.X)
