"""What the model fitted on all rows says: its averages, and each row's effects."""

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from doubly_robust import CrossFit, Estimate
from estimator import Array
from metaite_lab.commands._checks import Checks, collected_warnings, is_point, point, treatments
from metaite_lab.reader import Study


class Effects(NamedTuple):
    """The arrays are for the rows to be written. The dicts have every arm but the control."""

    averages: dict[int, dict[str, Estimate]]  # over "all" fitted rows, and the "treated"
    overconfident: bool  # the model's own interval for an average was too narrow to be believed
    outcomes: Array  # (n, k)
    intervals: dict[int, Array]  # (2, n); none if the model gives none
    recommended: Array
    clear: Array
    supported: Array


def find_effects(model: Any, study: Study, checks: Checks | None, maximize: bool) -> Effects:
    """Without checks, no row is called clear or supported."""
    X = study.rows.X
    outcomes = model.predict(X)
    fitted = outcomes if X is study.X_fit else model.predict(study.X_fit)
    widening = checks.widening if checks else 1.0
    averages = {arm: _averages(model, study, fitted, arm, widening) for arm in treatments(study)}
    intervals = {}
    if hasattr(model, "effect_interval"):
        for arm in treatments(study):
            intervals[arm] = _interval(model, X, outcomes, study.control, arm, widening)
    recommended = outcomes.argmax(1) if maximize else outcomes.argmin(1)
    nowhere = np.zeros(len(X), bool)
    effects = Effects(averages, False, outcomes, intervals, recommended, nowhere, nowhere)
    if checks:
        effects = _held_to_checks(model, effects, checks)
        effects = effects._replace(supported=_supported(study, checks))
        effects = effects._replace(clear=_clear(model, study, checks, effects, maximize))
    return effects


def _averages(
    model: Any, study: Study, fitted: Array, arm: int, widening: float
) -> dict[str, Estimate]:
    effect = fitted[:, arm] - fitted[:, study.control]
    targets = {"all": np.arange(len(effect)), "treated": np.flatnonzero(study.t == arm)}
    averages = {}
    for among, rows in targets.items():
        average = point(effect[rows].mean())
        if hasattr(model, "ate_interval"):
            # A sample gives the interval's width, and spares predicting every row again.
            sample = np.random.default_rng(0).permutation(rows)[:2000]
            ends = np.array(model.ate_interval(study.X_fit[sample], T0=study.control, T1=arm))
            average = _between(model, average, widening * (ends - effect[sample].mean()))
        averages[among] = average
    return averages


def _held_to_checks(model: Any, effects: Effects, checks: Checks) -> Effects:
    """An average has no interval without overlap, nor one far narrower than unseen rows allow."""
    averages = {arm: dict(by_rows) for arm, by_rows in effects.averages.items()}
    overconfident = False
    for c in checks.comparisons:
        for among, checked in c.averages.items():
            own = averages[c.arm][among]
            if is_point(checked):
                averages[c.arm][among] = point(own.value)
            elif own.high - own.low < (checked.high - checked.low) / 3:
                margins = np.array([checked.low, checked.high]) - checked.value
                averages[c.arm][among] = _between(model, own, margins)
                overconfident = True
    return effects._replace(averages=averages, overconfident=overconfident)


def _between(model: Any, average: Estimate, margins: Array) -> Estimate:
    low, high = _possible(model, average.value + margins)
    return average._replace(low=low, high=high)


def _interval(model: Any, X: Array, outcomes: Array, T0: int, T1: int, widening: float) -> Array:
    effect = outcomes[:, T1] - outcomes[:, T0]
    ends = np.array(model.effect_interval(X, T0=T0, T1=T1))
    return _possible(model, effect + widening * (ends - effect))


def _possible(model: Any, effects: Array) -> Array:
    return np.clip(effects, -1, 1) if model.binary_ else effects


def _supported(study: Study, checks: Checks) -> Array:
    """Rows like this one had each arm. A new row far outside the fitted ones is like none."""
    X = study.rows.X
    known = study.X_fit
    slack = np.ptp(known, axis=0) / 10
    inside = np.all((known.min(0) - slack <= X) & (known.max(0) + slack >= X), axis=1)
    if checks.known_chances:
        return inside
    chances = checks.found.chances(X)
    return inside & (chances > checks.found.cutoffs).all(1)


def _clear(model: Any, study: Study, checks: Checks, effects: Effects, maximize: bool) -> Array:
    """Supported rows whose arm the checks bear out, and whose own lead is beyond its interval."""
    clear = effects.supported & np.isin(effects.recommended, checks.choice.borne_out)
    against_control = effects.intervals | {study.control: np.zeros((2, len(clear)))}
    for best, other in permutations(range(len(study.arms)), 2):
        higher = best if maximize else other
        lower = other if maximize else best
        rows = clear & (effects.recommended == best)  # those still in question
        if effects.intervals:  # where those against the control are apart, no more is needed
            rows &= against_control[higher][0] <= against_control[lower][1]
        if not rows.any():
            continue
        outcomes = effects.outcomes[rows]
        if not effects.intervals:
            clear[rows] = _least_effect(checks.found, outcomes, lower, higher) > 0
        elif study.control in (best, other):
            clear[rows] = False
        else:
            low, _ = _interval(model, study.rows.X[rows], outcomes, lower, higher, checks.widening)
            clear[rows] = low > 0
    return clear


def _least_effect(found: CrossFit, outcomes: Array, T0: int, T1: int) -> Array:
    """For a model with no intervals: the lower bound of the line of real on predicted effects."""
    with collected_warnings():
        average = found.average(T0=T0, T1=T1)
        slope = found.heterogeneity(T0=T0, T1=T1)
    usual = np.mean(found.predictions[:, T1] - found.predictions[:, T0])
    excess = outcomes[:, T1] - outcomes[:, T0] - usual
    margin = np.hypot(average.value - average.low, excess * (slope.value - slope.low))
    return average.value + slope.value * excess - margin
