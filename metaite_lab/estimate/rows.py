"""The table of rows: what effects.csv adds to the user's own columns."""

from typing import Any

import numpy as np

from doubly_robust import CrossFit
from estimator import Array, arm_position
from metaite_lab.estimate.blanks import known
from metaite_lab.estimate.findings import Findings
from metaite_lab.reader.sample import Sample


def row_effects(
    model: Any,
    predicted: dict[str, Array],
    found: CrossFit | None,
    sample: Sample,
    findings: Findings,
    aside: list[str],
) -> dict[str, Array]:
    """Columns by name. Without checks, no row has chances or is supported."""
    X = sample.rows.X
    outcome = {arm: predicted[arm] for arm in sample.arms}
    outcomes = np.column_stack([*outcome.values()])
    effect = {arm: outcome[arm] - outcome[sample.control] for arm in findings.treatments}
    low = {}
    high = {}
    widening = max([1.0, *(f.value for f in findings.all("widening"))])
    reach = np.ptp(sample.y) if model.binary_ else np.inf
    for arm in effect if hasattr(model, "effect_interval") else []:
        margins = np.array(model.effect_interval(X, T0=sample.control, T1=arm)) - effect[arm]
        low[arm], high[arm] = np.clip(effect[arm] + widening * margins, -reach, reach)

    chances = np.full(outcomes.shape, np.nan)
    supported = np.zeros(len(X), bool)
    if found:
        chances = found.propensities if X is sample.X else found.chances(X)
        least, most = sample.X.min(0), sample.X.max(0)
        slack = (most - least) / 10
        inside = ((least - slack <= X) & (most + slack >= X)).all(1)
        supported = inside & (chances > found.cutoffs).all(1)
        supported &= known(sample.rows.blanks, aside)
    chance = {arm: chances[:, arm_position(model.arms_, arm)] for arm in sample.arms}

    kinds = {"outcome": outcome, "effect": effect, "low": low, "high": high, "chance": chance}
    columns = {f"{kind}[{arm}]": kinds[kind][arm] for kind in kinds for arm in kinds[kind]}
    best = outcomes.argmax(1) if findings.maximize else outcomes.argmin(1)
    columns["recommended"] = np.array(sample.arms, dtype=object)[best]
    columns["supported"] = np.where(supported, "yes", "no")
    return columns
