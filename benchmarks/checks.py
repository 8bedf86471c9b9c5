"""How often the doubly robust checks are right. Run it from the project's root:

    PYTHONPATH=. python benchmarks/checks.py nulls coverage clusters ratios trials [--runs N]
    PYTHONPATH=. python benchmarks/checks.py doubleml
    PYTHONPATH=. python benchmarks/checks.py nsw 401k star hillstrom shuffles [--out DIR]

The simulations use OLS2, a wrong model in most of them, so the propensities must carry the answer.
The public studies go through `metaite estimate`, and each leaves its files and its report.txt in a
folder of DIR. Times are CPU seconds. The status is 1 if a claim about a public study fails.
"""

import argparse
import csv
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from trials import trials

import data
from baselines import OLS2
from doubly_robust import CrossFit, cross_fit
from estimator import Array
from intervals import quotient, total
from metaite_lab import cli
from metaite_lab.tables import markdown
from nets import sigmoid

# Studies in which the treatment does nothing


class Null(NamedTuple):
    """The risk adds to the outcome, and `pull` times it to the log odds of being treated."""

    risk: Callable[[Array], Array]
    pull: float = 1.0
    log_odds: float = 0.0
    buyers: float = 0.0  # if above 0, the outcome is what this share of the rows spends
    rows: int = 1000
    columns: int = 6
    cluster_rows: int = 1  # a cluster shares its first three columns and its arm
    third_arm: float = 0.0  # the share of rows that get another arm, at random


def both_ends(X: Array) -> Array:
    return 2.0 * (abs(X[:, :3].sum(1)) > 1.2)


def overweight(X: Array) -> Array:
    """The columns stand for height, and for weight, in metres and kilograms."""
    return 2.0 * ((78 + 14 * X[:, 1]) / (1.7 + 0.1 * X[:, 0]) ** 2 > 28)


NULLS = {
    "a plain trial": Null(lambda X: X[:, 0], pull=0),
    "a line": Null(lambda X: X[:, 0]),
    "a wave": Null(lambda X: 1.5 * np.sin(2.5 * X[:, 0])),
    "two thresholds": Null(lambda X: 2.0 * (X[:, 0] > 0.4) * (X[:, 1] < -0.2), log_odds=-1),
    "a ring": Null(lambda X: 2.0 * (np.hypot(X[:, 0], X[:, 1]) > 1.2), log_odds=-1),
    "a threshold in a sum of columns": Null(lambda X: 2.0 * (X[:, :4].sum(1) > 0.5), log_odds=-1),
    "both ends of such a sum": Null(both_ends, log_odds=-1),
    "the same, among 30 columns": Null(both_ends, log_odds=-1, columns=30),
    "the same, in three arms and 200 clusters": Null(
        both_ends, log_odds=-1, cluster_rows=5, third_arm=0.25
    ),
    "weight over height squared, among 12": Null(overweight, log_odds=-1, columns=12),
    "three columns multiplied": Null(lambda X: 1.5 * np.tanh(2 * X[:, :3].prod(1))),
    "a parabola, in 300 rows": Null(lambda X: np.minimum(X[:, 0] ** 2, 3) - 1, rows=300),
    "a small arm with few buyers": Null(lambda X: 0 * X[:, 0], log_odds=-2.5, buyers=0.04),
    "no overlap": Null(lambda X: np.sign(X[:, 0] * X[:, 1]), pull=50),
}


def false_findings(null: Null, seed: int) -> list[bool]:
    rng = np.random.default_rng(seed)
    cluster = np.arange(null.rows) // null.cluster_rows
    X = rng.normal(size=(null.rows, null.columns))
    X[:, :3] = X[cluster, :3]
    risk = null.risk(X)
    t = 1 * (rng.random(null.rows)[cluster] < sigmoid(null.log_odds + null.pull * risk))
    y = risk + rng.normal(size=null.rows)
    if null.buyers:
        y = np.exp(y) * (rng.random(null.rows) < null.buyers)
    t[rng.random(null.rows)[cluster] < null.third_arm] = 2
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        found = cross_fit(OLS2(), X, t=t, y=y, clusters=cluster)
        tests = [found.average(T1=1), found.heterogeneity(T1=1), found.policy_gain()]
    return [test.p < 0.05 and not caught for test in tests] + [bool(caught)]


def nulls(runs: int) -> None:
    rows = [["what confounds", "finds an effect", "variation", "a gain", "warns"]]
    for name, null in NULLS.items():
        rates = np.mean([false_findings(null, seed) for seed in range(runs)], axis=0)
        rows.append([name, *(f"{rate:.3f}" for rate in rates)])
    print(markdown(rows))


# Studies with an effect, rare arms and clusters


class World(NamedTuple):
    shares: tuple[float, ...] = (0.78, 0.18, 0.04)  # of 1,000 rows
    cluster_rows: int = 1
    slope: float = 0.0  # of the last arm's effect along a covariate


WORLDS = {
    "an arm of 40 rows": World(),
    "the same, in 8 clusters": World(cluster_rows=5),
    "two arms given to 40 clusters": World((0.5, 0.5), cluster_rows=25),
    "two arms, and an effect that varies": World((0.5, 0.5), slope=0.5),
}


def covered(world: World, seed: int, n: int = 1000) -> list[bool]:
    """The last arm adds 1 on average: over all rows, over its own, and over a group."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(n) // world.cluster_rows
    count = cluster.max() + 1
    confounder = rng.normal(size=count)
    X = np.column_stack([confounder[cluster], rng.normal(size=(n, 4))])
    # The rare arm keeps its size: each arm in turn goes to the clusters that lean most to it.
    last = len(world.shares) - 1
    arm = np.zeros(count, int)
    for j in range(last, 0, -1):
        leaning = np.where(arm, -np.inf, 0.6 * confounder + rng.logistic(size=count))
        arm[np.argsort(-leaning)[: round(world.shares[j] * count)]] = j
    t = arm[cluster]
    noise = 0.5 * rng.normal(size=count)[cluster] + 0.87 * rng.normal(size=n)
    y = X[:, 0] + X[:, 0] ** 2 / 2 + X[:, 2] + noise + (t == last) * (1 + world.slope * X[:, 1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        found = cross_fit(OLS2(), X, t=t, y=y, clusters=cluster, seed=seed)
        averages = [found.average(T1=last, among=among) for among in ["all", "treated"]]
        averages.append(found.by_group(X[:, 3] > 0, T1=last)[True])
    return [average.low <= 1 <= average.high for average in averages]


def covered_where_supported(seed: int, n: int = 1000) -> bool:
    """Low values of a covariate are almost never treated, and would gain least."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    t = rng.logistic(size=n) < 2.5 * X[:, 0] - 1.5
    effect = 1 + X[:, 0]
    y = X[:, 0] + X[:, 0] ** 2 / 2 + t * effect + rng.normal(size=n)
    found = cross_fit(OLS2(), X, t=t, y=y, seed=seed)
    average = found.average(among="supported")
    return average.low <= effect[found.target(among="supported")].mean() <= average.high


def covered_with_few_events(seed: int, risks: tuple[float, float]) -> list[bool]:
    """A trial of 400 rows and 20: the small arm's risk, and the difference."""
    rng = np.random.default_rng(seed)
    t = np.repeat([0, 1], [400, 20])
    y = rng.random(420) < np.array(risks)[t]
    found = cross_fit(OLS2(), rng.normal(size=420), t=t, y=y, propensities=[20 / 21, 1 / 21])
    truths = [(found.mean(1), risks[1]), (found.average(), risks[1] - risks[0])]
    return [figure.low <= truth <= figure.high for figure, truth in truths]


def coverage(runs: int) -> None:
    rows = [["study", "holds the truth: all rows", "the treated", "a group"]]
    for name, world in WORLDS.items():
        rates = np.mean([covered(world, seed) for seed in range(runs)], axis=0)
        rows.append([name, *(f"{rate:.3f}" for rate in rates)])
    print(markdown(rows))
    print(f"The supported rows: {np.mean([*map(covered_where_supported, range(runs))]):.3f}")
    for risks in [(0.3, 0.05), (0.7, 0.95)]:
        rates = np.mean([covered_with_few_events(seed, risks) for seed in range(runs)], axis=0)
        print(f"Risks of {risks}: the small arm's mean {rates[0]:.3f}, the average {rates[1]:.3f}")


# Clusters whose rows share a level that no column records


class Design(NamedTuple):
    sizes: Array  # the rows in each cluster
    whole: float = 0.0  # the share of clusters whose rows all get one arm
    third_arm: float = 0.0  # the share of rows that get another arm, at random
    matched: bool = False  # whether each pair has one row of each arm


DESIGNS = {
    "40 sites of 20 rows": Design(np.full(40, 20)),
    "40 sites of 2 to 90 rows": Design(np.geomspace(2, 90, 40).astype(int)),
    "8 sites of 100 rows": Design(np.full(8, 100)),
    "400 pairs": Design(np.full(400, 2)),
    "400 pairs, each with both arms": Design(np.full(400, 2), matched=True),
    "a panel: 160 people, 5 times": Design(np.full(160, 5)),
    "the same, with three arms": Design(np.full(160, 5), third_arm=0.2),
    "40 sites, each wholly in one arm": Design(np.full(40, 20), whole=1),
    "1 to 30 rows, a third wholly in one arm": Design(np.tile([1, 2, 5, 30], 20), whole=1 / 3),
}


def clustered_study(design: Design, seed: int, pull: float, effect: float) -> tuple[Array, ...]:
    """X, t, y and clusters. A cluster's level adds to y, and `pull` times it to the log odds."""
    rng = np.random.default_rng(seed)
    count = len(design.sizes)
    cluster = np.repeat(np.arange(count), design.sizes)
    n = len(cluster)
    X = rng.normal(size=(n, 3))
    X[:, 1] += rng.normal(size=count)[cluster]
    level = lean = rng.normal(size=count)[cluster]
    if design.whole == 1:
        # No method can tell a hidden level from the arm here, so the confounder is a site's mean.
        lean = 0.7 * (np.bincount(cluster, X[:, 1]) / design.sizes)[cluster]
        level = lean + 0.4 * level
    own = 0.7 * X[:, 0] - 0.4 + rng.logistic(size=n)
    whole = (rng.random(count) < design.whole)[cluster]
    t = 1 * (pull * lean + np.where(whole, rng.logistic(size=count)[cluster], own) > 0)
    if design.matched:
        t = 1 * (own > own[np.arange(n) ^ 1])  # the row that leans more than its partner
    t[rng.random(n) < design.third_arm] = 2
    return X, t, X[:, 0] + X[:, 1] + level + effect * (t == 1) + rng.normal(size=n), cluster


def findings(X: Array, t: Array, y: Array, cluster: Array) -> list[bool]:
    """Is an effect found, with or without a warning? By cross_fit, and by a plain regression.

    The regression is the control. It has cluster-robust errors, but ignores what clusters share.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        ours = cross_fit(OLS2(), X, t=t, y=y, clusters=cluster).average(T1=1)
    others = np.column_stack([np.ones(len(t)), X, t == 2])
    d, rest = (v - others @ np.linalg.lstsq(others, v, rcond=None)[0] for v in (1.0 * (t == 1), y))
    return [ours.p < 0.05, total([quotient(d * rest, d**2, cluster)]).p < 0.05]


def clusters(runs: int) -> None:
    """False findings where clusters confound, and the power to find 0.3 where they do not."""
    rows = [["clusters", "false findings", "regression", "power", "regression"]]
    for name, design in DESIGNS.items():
        rows.append([name])
        for pull, effect in [(1.2, 0.0), (0.0, 0.3)]:
            found = [findings(*clustered_study(design, seed, pull, effect)) for seed in range(runs)]
            rows[-1] += [f"{rate:.2f}" for rate in np.mean(found, axis=0)]
    print(markdown(rows))


# Risk ratios when events are rare


def score_test_accepts(events: Array, sizes: Array, ratio: float) -> bool:
    """Koopman's test: Pearson's χ², at the likeliest pair of risks that has this ratio."""
    b = ratio * (sizes[1] + events[0]) + sizes[0] + events[1]
    a = ratio * sizes.sum()
    risks = (b - np.sqrt(b**2 - 4 * a * events.sum())) / (2 * a) * np.array([1, ratio])
    return np.sum((events - sizes * risks) ** 2 / (sizes * risks * (1 - risks))) < 1.96**2


def ratios(runs: int) -> None:
    """Trials of 1,000 controls and 100 treated. An arm with no event has no ratio."""
    rows = [["events expected", "has a ratio", "holds the truth", "score interval", "conflicts"]]
    sizes = np.array([1000, 100])
    t = np.repeat([0, 1], sizes)
    for expected in [(100, 1), (10, 1), (1, 1), (1, 10), (100, 2), (100, 5), (100, 20), (800, 95)]:
        risks = expected / sizes
        truth = risks[1] / risks[0]
        verdicts = []
        for rng in map(np.random.default_rng, range(runs)):
            y = rng.random(len(t)) < risks[t]
            X = rng.normal(size=(len(t), 2))
            found = cross_fit(OLS2(), X, t=t, y=y, propensities=sizes / len(t))
            with suppress(ValueError):
                ratio = found.ratio()
                theirs = score_test_accepts(np.bincount(t, y), sizes, truth)
                conflict = found.average().p < 0.05 and ratio.low <= 1 <= ratio.high
                verdicts.append([ratio.low <= truth <= ratio.high, theirs, conflict])
        rates = [len(verdicts) / runs, *np.mean(verdicts, axis=0)]
        rows.append(["{} and {}".format(*expected), *(f"{rate:.2f}" for rate in rates)])
    print(markdown(rows))


# DoubleML, on the same out-of-fold predictions


def from_doubleml(found: CrossFit, among: str) -> list[float]:
    import doubleml  # only this part needs it

    peer = doubleml.DoubleMLIRM(
        doubleml.DoubleMLData.from_arrays(found.Z, found.y, found.arm),
        doubleml.utils.DMLDummyRegressor(),
        doubleml.utils.DMLDummyClassifier(),
        score="ATE" if among == "all" else "ATTE",
        normalize_ipw=among == "all",
    )
    given = {
        "ml_g0": found.predictions[:, [0]],
        "ml_g1": found.predictions[:, [1]],
        "ml_m": found.propensities[:, [1]],
    }
    peer.fit(external_predictions={"d": given}).sensitivity_analysis()
    return [peer.coef[0], peer.se[0], peer.sensitivity_params["rv"][0]]


def beside_doubleml() -> None:
    """We differ a little by design: in leverage, a floor under e, and the mean squared weight."""
    rows = [["rows", "among", "average", "theirs", "s.e.", "theirs", "robustness", "theirs"]]
    for n in [500, 5000]:
        rng = np.random.default_rng(n)
        X = rng.normal(size=(n, 5))
        t = 1 * (rng.logistic(size=n) < 0.6 * X[:, 0] - 0.5)
        y = X[:, 0] + (X[:, 0] > 0) + t * (0.5 + 0.3 * X[:, 0]) + rng.normal(size=n)
        found = cross_fit(OLS2(), X, t=t, y=y)
        for among in ["all", "treated"]:
            average = found.average(among=among)
            ours = [average.value, average.se, found.robustness(among=among).value]
            pairs = np.column_stack([ours, from_doubleml(found, among)])
            rows.append([f"{n:,}", among, *(f"{value:.4f}" for value in pairs.ravel())])
    print(markdown(rows))


# Public studies whose answers are known

Claims = Iterator[tuple[bool, str]]


class Figure(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


class Run(NamedTuple):
    report: str
    averages: dict[tuple[str, str], Figure]  # the doubly robust ones, by arm and among
    seconds: float


def estimate(file: Path, out: Path, model: str, *options: str) -> Run:
    out.mkdir(parents=True, exist_ok=True)
    start = time.process_time()
    with (out / "report.txt").open("w", encoding="utf-8") as report, redirect_stdout(report):
        if cli.main(["estimate", str(file), "--out", str(out), "--model", model, *options]):
            sys.exit(1)
    seconds = time.process_time() - start
    averages = {}
    with (out / "summary.csv").open(encoding="utf-8-sig") as sheet:
        for row in csv.DictReader(sheet):
            if row["figure"] == "doubly robust":
                numbers = (float(row[name] or "nan") for name in Figure._fields)
                averages[row["arm"], row["among"]] = Figure(*numbers)
    said = " ".join((out / "report.txt").read_text(encoding="utf-8").split())
    return Run(said, averages, seconds)


def nsw(out: Path, model: str) -> Claims:
    X, t, y, columns = data.load_nsw()
    header = ",".join([*columns, "treat", "re78"])
    np.savetxt(out / "nsw.csv", np.column_stack([X, t, y]), "%g", ",", header=header, comments="")
    run = estimate(out / "nsw.csv", out / "nsw", model, "--treatment", "treat", "--outcome", "re78")
    treated = run.averages["1", "treated"]
    yield treated.low < 1794 < treated.high, f"on the treated, {treated} holds 1,794"
    leads = "work? On the treated" in run.report and "all rows unsupported" in run.report
    yield leads, f"that comes first, and the all-rows average is marked; {run.seconds:.0f} s"


def savings(out: Path, model: str) -> Claims:
    options = ["--treatment", "e401k", "--outcome", "nettfa"]
    options += ["--covariates", "inc", "age", "marr", "male", "fsize", "pira"]
    run = estimate(data.fetch("k401ksubs.csv"), out / "401k", model, *options)
    found = run.averages["1", "all"]
    # DoubleML with random forests gives 7.7 (5.2 to 10.3).
    yield 5.2 < found.value < 10.3 and found.low > 0, f"a plan adds {found}; {run.seconds:.0f} s"


def star(out: Path, model: str) -> Claims:
    options = ["--treatment", "classk", "--outcome", "tmathssk", "--control", "regular"]
    options += ["--by", "sex", "--drop", "treadssk"]
    options += ["--categorical", "schidkn"]  # pupils were randomised within their school
    run = estimate(data.fetch("Star.csv"), out / "star", model, *options)
    small = run.averages["small.class", "all"]
    boys = run.averages["small.class", "sex=boy"]
    girls = run.averages["small.class", "sex=girl"]
    # A regression with an intercept for each school gives 9.4.
    yield abs(small.value - 9.4) < 1.5, f"small classes add {small}; {run.seconds:.0f} s"
    yield boys.value > girls.value, f"more for boys, {boys}, than for girls, {girls}"


def hillstrom(out: Path, model: str) -> Claims:
    options = ["--treatment", "segment", "--outcome", "visit", "--control", "No E-Mail"]
    options += ["--drop", "conversion", "spend", "--randomized"]
    run = estimate(data.fetch("hillstrom.csv"), out / "mail", model, *options)
    _, found, rest = run.report.partition("'Womens E-Mail': yes")
    named = bool(found) and " womens=1 " in rest
    yield named, f"the women's mail varies, and `womens` is named; {run.seconds:.0f} s"


def shuffles(out: Path, model: str) -> Claims:
    """ACTG175, with its arms shuffled, so that no finding can be true."""
    header, *rows = (line.split() for line in data.fetch("ACTG175.txt").read_text().splitlines())
    table = np.array(rows)
    arms = header.index("arms")
    options = ["--treatment", "arms", "--outcome", "cd420", "--drop", "pidnum", "treat"]
    options += ["offtrt", "cd496", "r", "cd820", "cens", "days"]
    reports = []
    for seed in range(20):
        table[:, arms] = np.random.default_rng(seed).permutation(table[:, arms])
        np.savetxt(out / "placebo.csv", np.vstack([header, table]), "%s", ",")
        reports.append(estimate(out / "placebo.csv", out / "placebo", model, *options).report)
    gains = sum("row by row? Yes" in report for report in reports)
    varies = sum("': yes." in report for report in reports)
    yield max(gains, varies) <= 3, f"of 20, {gains} claim a gain and {varies} variation"


SIMULATED = {
    "nulls": nulls,
    "coverage": coverage,
    "clusters": clusters,
    "ratios": ratios,
    "trials": trials,
}
PUBLIC = {"nsw": nsw, "401k": savings, "star": star, "hillstrom": hillstrom, "shuffles": shuffles}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=[*SIMULATED, "doubleml", *PUBLIC])
    parser.add_argument("--runs", type=int, default=200, help="of each simulated study")
    parser.add_argument("--out", type=Path, default=Path("metaite-checks"))
    parser.add_argument("--model", default="MetaGP", help="for the public studies")
    options = parser.parse_args()
    failed = False
    for part in options.parts:
        if part in SIMULATED:
            SIMULATED[part](options.runs)
        elif part == "doubleml":
            beside_doubleml()
        else:
            options.out.mkdir(parents=True, exist_ok=True)
            for holds, claim in PUBLIC[part](options.out, options.model):
                print(f"{'ok' if holds else 'FAILS':5} {part}: {claim}", flush=True)
                failed |= not holds
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
