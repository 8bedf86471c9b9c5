"""How often do DoseGP's 95% intervals hold the truth, and how far off are its curves and advice?

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/doses.py NAME [NAME ...]

`average` tries `average_curve` on small studies of one drug, whose dose follows covariates that
also drive the outcome. `study` tries `curve_interval` and `recommend` on the dose study's data.
`tail` has doses with a long tail, in the design of Hirano and Imbens (2004). The other names are
the randomised trials in `TRIALS`, each of which has one feature that is common in real data.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from estimator import Array
from metaite_lab.dose import DoseDataset, DoseGP, rmise, root_pe
from metaite_lab.studies import dose_study
from nets import sigmoid

ROWS = 200


class Problem(NamedTuple):
    """Observed rows, and expected(dose): each row's expected outcome at that dose."""

    X: Array
    dose: Array
    y: Array
    expected: Callable[[Array], Array]


def plateau(rng: Generator) -> Problem:
    """The sicker get more, and fare worse. The benefit levels off."""
    X = rng.normal(size=(ROWS, 5))
    severity = X[:, :3].sum(1) / 3**0.5
    dose = sigmoid(0.8 * severity + rng.normal(size=ROWS))

    def expected(dose: Array) -> Array:
        return 4 * dose / (0.3 + dose) - 1.5 * severity

    return Problem(X, dose, rng.normal(expected(dose), 1), expected)


def peak(rng: Generator) -> Problem:
    """Each person has a best dose. The confounding bends, so a line would miss it."""
    X = rng.uniform(-1, 1, (ROWS, 5))
    need = X[:, 0] ** 2 + np.sin(2 * X[:, 1]) / 2
    dose = sigmoid(1.5 * need - 0.5 + rng.normal(size=ROWS))

    def expected(dose: Array) -> Array:
        return 3 * np.exp(-(((dose - 0.5 - 0.15 * X[:, 2]) / 0.25) ** 2)) + 2 * need

    return Problem(X, dose, rng.normal(expected(dose), 0.5), expected)


def cure(rng: Generator) -> Problem:
    """The outcome is yes or no."""
    X = rng.normal(size=(ROWS, 5))
    dose = sigmoid(0.6 * X[:, 0] + 0.4 * X[:, 1] + rng.normal(size=ROWS))

    def expected(dose: Array) -> Array:
        return sigmoid(4 * dose - 2 - X[:, 0] - 0.5 * np.abs(X[:, 1]))

    return Problem(X, dose, rng.random(ROWS) < expected(dose), expected)


class Trial(NamedTuple):
    """The arguments of `fit` and of `average_curve`, and the true answer for the first arm."""

    rows: dict[str, Any]
    question: dict[str, Any]
    truth: Array


def observed(rng: Generator, dose: Array, effect: Array, **more: Array) -> dict[str, Any]:
    """Three covariates, of which one matters, and noise with a standard deviation of 0.5."""
    X = rng.normal(size=(len(dose), 3))
    return {"X": X, "dose": dose, "y": rng.normal(X[:, 0] / 2 + effect, 0.5), **more}


def heap(rng: Generator, curve: Callable[[Array], Array]) -> Trial:
    """Half of 400 rows took none. Each dose is compared with none."""
    dose = np.append(np.zeros(200), rng.uniform(1, 100, 200))
    doses = np.array([2, 10, 50, 90])
    return Trial(observed(rng, dose, curve(dose)), {"doses": doses, "versus": 0}, curve(doses))


def sites(rng: Generator) -> Trial:
    """Each of 20 sites gave one dose to all its 15 rows. Sites differ, and doses do nothing."""
    site = np.arange(300) // 15
    dose, level = rng.uniform(0, 100, 20)[site], rng.normal(size=20)[site]
    lowest, *doses = np.quantile(dose, [0.1, 0.3, 0.5, 0.7, 0.9])
    question = {"doses": doses, "versus": lowest}
    return Trial(observed(rng, dose, level, clusters=site), question, np.zeros(4))


def prices(rng: Generator, even: bool = False) -> Trial:
    """Sales are 200/price². Their noise is 40% of that, or else 8 at every price."""
    price = rng.uniform(1, 10, 400)
    sales = 200 / price**2
    y = rng.normal(sales, 8 if even else 0.4 * sales)
    doses = np.array([1.1, 1.5, 3, 8])
    rows = {"X": rng.normal(size=(400, 3)), "dose": price, "y": y}
    return Trial(rows, {"doses": doses}, 200 / doses**2)


def placebo(rng: Generator) -> Trial:
    """Half of 400 rows had a placebo. The drug adds 1 at any of its doses, from 10 to 100."""
    t = np.repeat(["drug", "placebo"], 200)
    dose = np.append(rng.uniform(10, 100, 200), np.zeros(200))
    question = {"doses": [15, 40, 70, 95], "T0": "placebo"}
    return Trial(observed(rng, dose, t == "drug", t=t), question, np.ones(4))


TRIALS: dict[str, Callable[[Generator], Trial]] = {
    "jump": partial(heap, curve=np.sign),
    "no-jump": partial(heap, curve=lambda dose: dose / 100),
    "sites": sites,
    "prices": prices,
    "even-prices": partial(prices, even=True),
    "placebo": placebo,
}


def trial(name: str, repeats: int) -> None:
    """The intervals at four doses, together and one by one, and the error of the estimates."""
    found = []
    for seed in range(repeats):
        rows, question, truth = TRIALS[name](np.random.default_rng(seed))
        answer = DoseGP(seed=seed).fit(**rows).average_curve(rows["X"], **question)
        found.append(np.array(answer)[:, 0] - truth)
    errors, low, high = np.swapaxes(found, 0, 1)
    coverage = describe([judge(*bounds, 0) for bounds in zip(low, high, strict=True)])
    by_dose = np.mean((low <= 0) & (high >= 0), axis=0)
    print(
        f"{name}: {coverage}; by dose {by_dose}; RMSE {np.mean(errors**2) ** 0.5:.4f}", flush=True
    )


def average(repeats: int) -> None:
    """At the deciles of the doses given; and for their differences from the first decile."""
    print("problem: coverage and mean width of the curve, and of the differences")
    for make in (plateau, peak, cure):
        curve = []
        differences = []
        for seed in range(repeats):
            d = make(np.random.default_rng(seed))
            doses = np.quantile(d.dose, np.arange(1, 10) / 10)
            truth = np.array([d.expected(dose).mean() for dose in doses])
            model = DoseGP(seed=seed).fit(d.X, dose=d.dose, y=d.y)
            _, low, high = model.average_curve(d.X, doses=doses)
            curve.append(judge(low, high, truth))
            _, low, high = model.average_curve(d.X, doses=doses[1:], versus=doses[0])
            differences.append(judge(low, high, truth[1:] - truth[0]))
        print(f"{make.__name__}: {describe(curve)}; {describe(differences)}", flush=True)


def tail(repeats: int) -> None:
    """1,000 rows, and 300 new ones, judged between the 5th and 95th percentiles of the doses."""
    bands = []
    errors = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        X = rng.exponential(size=(1300, 2))
        total = X.sum(1)
        dose = rng.exponential(1 / total)
        y = dose + total * np.exp(-dose * total) + rng.normal(size=1300)
        model = DoseGP(seed=seed).fit(X[:1000], dose=dose[:1000], y=y[:1000])
        low, high = np.quantile(dose[:1000], [0.05, 0.95])
        doses = np.linspace(low, high, 17)
        new = total[1000:, None, None]
        truth = doses + new * np.exp(-doses * new)
        errors.append(rmise(model.curves(X[1000:], doses=doses), truth))
        bands.append(judge(*model.curve_interval(X[1000:1030], doses=doses), truth[:30]))
    error = np.std(errors, ddof=1) / repeats**0.5
    print(f"RMISE {np.mean(errors):.3f} ± {error:.3f}, by seed {np.round(errors, 2)}")
    print(f"the bands' coverage {describe(bands)}")


def study(repeats: int) -> None:
    """Advice is for 200 test rows. Bands are for 10, at 17 doses of every arm, supported or not."""
    print("data: the bands' coverage and width; √PE of the curves' highest point, and of recommend")
    for name, source in dose_study().sources.items():
        bands = []
        errors = []
        for seed in range(repeats):
            d = source.make(seed=seed, **dict(source.settings))
            d = d._replace(X_test=d.X_test[:200], truth=d.truth[:200])
            model = DoseGP(seed=seed).fit(d.X, t=d.t, dose=d.dose, y=d.y)
            low, high = model.curve_interval(d.X_test[:10], doses=d.doses[::4])
            bands.append(judge(low, high, d.truth[:10, :, ::4]))
            curves = model.curves(d.X_test, doses=d.doses)
            errors.append((root_pe(curves, d.truth), advice_error(model, d)))
        free, advised = np.mean(errors, axis=0)
        print(f"{name}: {describe(bands)}; {free:.3f}, {advised:.3f}", flush=True)


def advice_error(model: DoseGP, d: DoseDataset) -> float:
    """√PE of `recommend`. Between the doses of the grid, the truth is interpolated."""
    choices = zip(d.truth, *model.recommend(d.X_test), strict=True)
    worth = [np.interp(dose, d.doses, curves[arm]) for curves, arm, dose in choices]
    return float(np.sqrt(np.mean((d.truth.max(axis=(1, 2)) - worth) ** 2)))


def judge(low: Array, high: Array, truth: Array) -> tuple[float, float]:
    """The share of the intervals that hold the truth, and their mean width."""
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low)


def describe(repeats: list[tuple[float, float]]) -> str:
    coverage, width = np.transpose(repeats)
    error = np.std(coverage, ddof=1) / len(coverage) ** 0.5
    return f"{coverage.mean():.2f} ± {error:.2f}, width {width.mean():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=["average", "study", "tail", *TRIALS])
    parser.add_argument("--repeats", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in given.names:
        if name == "average":
            average(given.repeats or 10)
        elif name == "tail":
            tail(given.repeats or 8)
        elif name == "study":
            study(given.repeats or 5)
        else:
            trial(name, given.repeats or 20)


if __name__ == "__main__":
    main()
