"""The table of rows: the columns that effects.csv adds to the user's own."""

import numpy as np

from estimator import Array, arm_position
from metaite_lab.estimate.blanks import known
from metaite_lab.estimate.findings import MANY_ARMS, Findings, Kind


def row_effects(findings: Findings, X: Array) -> dict[str, Array]:
    """The columns by name, for the rows X as the model reads them."""
    sample, model, found = findings.sample, findings.model, findings.found
    control = sample.control
    arms = sample.arms
    if len(arms) > MANY_ARMS:  # summary.csv has every arm's effect, and it is the same in all rows
        arms = [control, next(arm for arm in findings.ranking if arm != control)]
    at = [arm_position(model.arms_, arm) for arm in arms]
    own = sample.rows.X is sample.X
    predicted = (findings.fitted if own else model.predict(X))[:, at]
    # The model does not see the blocks, so it may take their noise for variation in an effect. A
    # trial by regression therefore gives all rows one effect, unless it has reason to do otherwise.
    varies = found and sample.columns and (findings.all(Kind.FIFTH) or not sample.blocks)
    constant = findings.trial and not varies
    outcomes = predicted
    if sample.blocks or constant:
        # The model says only how rows differ from each other. The levels are the table's means.
        outcomes = predicted - findings.fitted.mean(0)[at]
        outcomes = outcomes.mean(1, keepdims=True) if constant else outcomes
        outcomes = outcomes + [findings.mean(arm).value for arm in arms]
    if model.binary_:
        outcomes = outcomes.clip(sample.y.min(), sample.y.max())

    c = arms.index(control)
    effect = {arm: outcomes[:, j] - outcomes[:, c] for j, arm in enumerate(arms) if j != c}
    low = {}
    high = {}
    reach = np.ptp(sample.y) if model.binary_ else np.inf
    for arm in effect if hasattr(model, "effect_interval") and not constant else []:
        interval = np.array(model.effect_interval(X, T0=control, T1=arm))
        margins = interval - predicted[:, arms.index(arm)] + predicted[:, c]
        low[arm], high[arm] = np.clip(effect[arm] + findings.widening * margins, -reach, reach)

    # A trial knows its propensity scores. Any other study has them only if it could be checked.
    shares = [np.mean(sample.t == arm) if sample.randomized else np.nan for arm in arms]
    chances = np.tile(shares, (len(X), 1))
    if found and (own or not sample.randomized):
        chances = (found.propensities if own else found.chances(sample.rows.X))[:, at]
    least, most = sample.X.min(0), sample.X.max(0)
    inside = np.abs(sample.rows.X - (least + most) / 2) <= 0.6 * (most - least)
    supported = inside.all(1) & (chances > (found.cutoffs[at] if found else 0)).all(1)
    supported &= known(sample.rows.blanks, findings.aside)

    kinds = {"outcome": dict(zip(arms, outcomes.T, strict=True)), "effect": effect}
    kinds |= {"low": low, "high": high, "chance": dict(zip(arms, chances.T, strict=True))}
    columns = {f"{kind}[{arm}]": kinds[kind][arm] for kind in kinds for arm in kinds[kind]}
    best = outcomes.argmax(1) if findings.maximize else outcomes.argmin(1)
    columns["recommended"] = np.array(arms, dtype=object)[best]
    if constant:  # the shrunken means are the better guide
        columns["recommended"][:] = findings.ranking[0]
    columns["supported"] = np.where(supported, "yes", "no")
    return columns
