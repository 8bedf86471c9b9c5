"""How often the analysis of small trials is right. Run it from the project's root:

    PYTHONPATH=. python benchmarks/checks.py trials [--runs N]

Each design is simulated with all arms equal, and again with one arm that is better. The first table
counts false and true findings for that arm against the control, beside three textbook variances.
The second asks whether the interval of the arm that came first holds that arm's true mean.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estimator import Array
from intervals import satterthwaite, t_estimate
from metaite_lab.regression import Trial, regression
from metaite_lab.tables import markdown


class Design(NamedTuple):
    """Arm 0 is the control, and the last arm gains `effect`. The rows' noise has variance 1."""

    arm: Array
    block: Array | None
    cluster: Array | None
    effect: float
    noisy: tuple[int, ...] = ()  # arms whose noise is three times as large
    shared: float = 0.0  # the standard deviation of what an arm's rows share in a block or cluster
    risk: float = 0.0  # if above 0, the outcome is binary, and this is the control's risk
    sales: bool = False  # each event then has a lognormal size


Layout: TypeAlias = tuple[Array, Any, Any]  # each row's arm, block and cluster


def blocked(arms: int, blocks: int, rows: int = 1) -> Layout:
    cell = np.arange(arms * blocks).repeat(rows)
    return cell % arms, cell // arms, None


def clustered(arms: int, sizes: Array) -> Layout:
    cluster = np.arange(len(sizes)).repeat(sizes)
    return cluster % arms, None, cluster


def sized(*sizes: int) -> Layout:
    return np.arange(len(sizes)).repeat(sizes), None, None


FIVE = {
    "20 arms × 4 blocks": Design(*blocked(20, 4), 2),
    "40 arms × 2 blocks": Design(*blocked(40, 2), 3),
    "12 pairs": Design(*blocked(2, 12), 1.2),
    "6 arms × 12 blocks, two of them noisy": Design(*blocked(6, 12), 2.7, noisy=(4, 5)),
    "200 controls, and 6 noisy rows": Design(*sized(200, 6), 4, noisy=(1,)),
}
OTHERS = {
    "20 arms × 8 blocks, five of them noisy": Design(*blocked(20, 8), 3.5, noisy=(1, 2, 3, 4, 19)),
    "arms of 60, 30, 8 and 6, the last two noisy": Design(*sized(60, 30, 8, 6), 4, noisy=(2, 3)),
    "2 arms × 10 blocks × 2 rows, with interaction": Design(*blocked(2, 10, 2), 1.7, shared=1),
    "24 arms × 12 blocks × 3 rows, with interaction": Design(*blocked(24, 12, 3), 1.4, shared=1),
    "12 arms × 5 blocks × 3 rows, with interaction": Design(*blocked(12, 5, 3), 2, shared=1),
    "8 arms × 3 clusters of 6": Design(*clustered(8, np.full(24, 6)), 2.6, shared=1),
    "2 arms × 7 clusters of 1 to 7": Design(*clustered(2, np.arange(14) // 2 + 1), 2, shared=1),
    "binary: 400 rows and 20, risk 0.1": Design(*sized(400, 20), 0.3, risk=0.1),
    "binary: 2 arms of 25, risk 0.3": Design(*sized(25, 25), 0.4, risk=0.3),
    "binary: 30 arms of 100, risk 0.03": Design(*sized(*[100] * 30), 0.12, risk=0.03),
    "binary: 300 rows and 8 arms of 5, risk 0.05": Design(*sized(300, *[5] * 8), 0.7, risk=0.05),
    "sales: 600 rows and 20, 5% buy": Design(*sized(600, 20), 0.5, risk=0.05, sales=True),
}


def simulate(design: Design, means: Array, rng: np.random.Generator) -> tuple[Array, Trial]:
    """The outcomes of one trial whose arms have these true means, and their analysis."""
    arm, n = design.arm, len(design.arm)
    y = means[arm] + rng.normal(size=n) * np.where(np.isin(arm, design.noisy), 3, 1)
    for labels in (design.block, design.cluster):
        if labels is not None:
            y += design.shared * rng.normal(size=(n, len(means)))[labels, arm]
    blocks = [] if design.block is None else [design.block]
    for block in blocks:
        level = 2 * rng.normal(size=n)[block]
        y += level - level.mean()
    if design.risk:
        y = (rng.random(n) < means[arm]) * (rng.lognormal(-0.5, 1, n) if design.sales else 1.0)
    return y, regression(t=arm, y=y, blocks=blocks, clusters=design.cluster)


def textbook(design: Design) -> Callable[[Array], list[float]]:
    """p for the last arm against the control: with the variance pooled, by HC2, and moderated."""
    k = design.arm.max() + 1
    columns = np.eye(k)[design.arm]
    if design.block is not None:
        columns = np.hstack([columns, np.eye(design.block.max() + 1)[design.block]])
    inverse = np.linalg.pinv(columns)
    w = inverse[k - 1] - inverse[0]
    M = np.eye(len(w)) - columns @ inverse  # the residuals are M·y
    left = np.diag(M)
    own_df = satterthwaite(np.linalg.eigvalsh(M * (w**2 / left) @ M))  # Bell and McCaffrey's
    df = np.bincount(design.arm, left)
    shares = np.bincount(design.arm, w**2)

    def p_values(y: Array) -> list[float]:
        squares = (M @ y) ** 2
        pooled = squares.sum() / df.sum()
        moderated = shares * (np.bincount(design.arm, squares) + 4 * pooled) / (df + 4)
        variances = [
            (pooled * w @ w, df.sum()),
            (w**2 @ (squares / left), own_df),
            (moderated.sum(), min(satterthwaite(moderated, df + 4), df.sum())),
        ]
        return [t_estimate(w @ y, variance**0.5, df).p for variance, df in variances]

    return p_values


def findings(design: Design, runs: int, peers: bool) -> list[str]:
    """The rates of false and of true findings: the contrast, the overall test, and the peers."""
    k = design.arm.max() + 1
    others = textbook(design) if peers else lambda y: []
    rates = []
    for effect in (0, design.effect):
        rng = np.random.default_rng(0)
        p = []
        for _ in range(runs):
            y, trial = simulate(design, design.risk + effect * np.eye(k)[-1], rng)
            p.append([trial.difference(T0=0, T1=k - 1).p, trial.any_difference().p, *others(y)])
        rates.append(np.mean(np.array(p) < 0.05, axis=0))
    return [f"{false:.3f}, {true:.2f}" for false, true in zip(*rates, strict=True)]


def winners(design: Design, runs: int) -> list[str]:
    """How often the winner's shrunken interval holds its truth, and (its plain one)."""
    k = design.arm.max() + 1
    rng = np.random.default_rng(2)
    cells = []
    for spread, standout in [(0, 0), (1 / 6, 0), (1 / 2, 0), (0, 1)]:
        held = []
        for _ in range(runs):
            means = design.effect * (spread * rng.normal(size=k) + standout * np.eye(k)[-1])
            if design.risk:
                means = np.clip(design.risk + means, 0.005, 0.995)
            trial = simulate(design, means, rng)[1]
            winner, shrunken = next(iter(trial.shrunken().items()))
            held.append([e.low <= means[winner] <= e.high for e in (shrunken, trial.mean(winner))])
        cells.append("{:.2f} ({:.2f})".format(*np.mean(held, axis=0)))
    return cells


def trials(runs: int) -> None:
    rows = [["false, true findings", "ours", "overall test", "pooled", "HC2", "moderated"]]
    rows += [[name, *findings(design, runs, peers=True)] for name, design in FIVE.items()]
    rows += [[name, *findings(design, runs, False), "", "", ""] for name, design in OTHERS.items()]
    print(markdown(rows), end="\n\n", flush=True)
    rows = [["winner held: shrunken (plain)", "all equal", "close", "far apart", "one standout"]]
    for name, design in (FIVE | OTHERS).items():
        if design.arm.max() > 1:  # two arms get no ranking
            rows.append([name, *winners(design, runs // 4)])
    print(markdown(rows))
