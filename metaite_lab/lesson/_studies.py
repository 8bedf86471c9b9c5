"""The notebooks' two real studies. Offline, a simulated stand-in takes the place of each.

A stand-in has the columns of its study and a like design, so that every cell runs. Its numbers
say nothing about the real one.
"""

import numpy as np
from numpy.random import Generator

import data
from estimator import Array

_OFFLINE = "The files of {} cannot be fetched. THESE ROWS ARE SIMULATED, with {}."
_AT_ENTRY = "pidnum age wtkg gender karnof str2 symptom cd40 cd80"
_LATER = "arms treat cd420 cd820 offtrt cens days"


def job_training() -> data.Study:
    """NSW's trained men on the CPS survey, as `data.load_nsw` gives them."""
    try:
        return data.load_nsw()
    except OSError:
        print(_OFFLINE.format("NSW", "an effect of $1,794 on the trained"))
        return _simulate_job_training(np.random.default_rng(0))


def _simulate_job_training(rng: Generator) -> data.Study:
    """Men with poor prospects enrol, above all after a bad year."""
    t = np.repeat([1, 0], [185, 15_992])
    prospects = rng.normal(-1.8 * t, 1 - 0.5 * t)

    def earnings(luck: Array | float) -> Array:
        return np.maximum(0, rng.normal(14_000 + 8000 * prospects + luck, 3000))

    age = np.clip(np.round(rng.normal(33 + 4 * prospects, 9)), 16, 55)
    educ = np.clip(np.round(rng.normal(12 + prospects, 2.5)), 0, 18)
    race = data.draw_arms(rng, np.array([[7, 7, 86], [84, 6, 10]])[t])  # black, Hispanic, other
    married = rng.random(len(t)) < 0.71 - 0.52 * t
    re74 = earnings(0)
    re75 = earnings(-2000 * t)
    X = np.column_stack([age, educ, race == 0, race == 1, married, educ < 12, re74, re75])
    y = rng.gamma(4, (4000 + 0.3 * re74 + 0.45 * re75 + 1794 * t) / 4)
    columns = ("age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75")
    return data.Study(X, t, y, columns)


def hiv_trial() -> dict[str, Array]:
    """Sixteen columns of the trial ACTG175, by name."""
    try:
        table = np.genfromtxt(data.fetch("ACTG175.txt"), names=True)
    except OSError:
        print(_OFFLINE.format("ACTG175", "effects of 70, 38 and 42 cells for everybody"))
        return _simulate_hiv_trial(np.random.default_rng(0))
    found = {name: table[name] for name in _AT_ENTRY.split() + _LATER.split()}
    return found | {"arms": found["arms"].astype(int)}


def _simulate_hiv_trial(rng: Generator, n: int = 2139) -> dict[str, Array]:
    """Arms are drawn at random. What is measured later depends on the response to them."""
    arms = rng.integers(4, size=n)
    cd40 = rng.gamma(9, 39, n)
    cd80 = rng.gamma(4, 247, n)
    treated_before = rng.binomial(1, 0.59, n)
    response = np.array([0, 70, 38, 42])[arms] + rng.normal(0, 105, n)
    return {
        "pidnum": np.arange(n),
        "age": np.round(rng.gamma(16, 2.2, n)),
        "wtkg": rng.normal(75, 13, n),
        "gender": rng.binomial(1, 0.83, n),
        "karnof": rng.choice([80, 90, 100], n, p=[0.05, 0.35, 0.6]),
        "str2": treated_before,
        "symptom": rng.binomial(1, 0.17, n),
        "cd40": cd40,
        "cd80": cd80,
        "arms": arms,
        "treat": 1 * (arms > 0),
        "cd420": np.maximum(0, 115 + 0.7 * cd40 - 40 * treated_before + response),
        "cd820": np.maximum(0, rng.normal(200 + 0.7 * cd80 + response, 250)),
        "offtrt": 1 * (rng.normal(response, 300) < -70),
        "cens": 1 * (rng.normal(response, 200) < -120),
        "days": np.clip(rng.normal(850 + response / 2, 280), 14, 1231),
    }
