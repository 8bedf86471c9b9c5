"""What the model fitted on all rows says: its averages, and each row's effects."""

import math
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from doubly_robust import CrossFit, Estimate, fit_propensity, supported
from estimator import Array, Scale
from metaite_lab.commands._checks import Checks, collected_warnings, treatments
from metaite_lab.reader import Study


class Effects(NamedTuple):
    """The arrays are for the rows to be written. The dicts have every arm but the control."""

    averages: dict[int, dict[str, Estimate]]  # over "all" fitted rows, and the "treated"
    outcomes: Array  # (n, k)
    intervals: dict[int, Array]  # (2, n); none if the model gives none
    recommended: Array
    clear: Array
    supported: Array


def find_effects(model: Any, d: Study, checks: Checks | None, maximize: bool) -> Effects:
    """Without checks, no row is called clear or supported."""
    outcomes = model.predict(d.rows.X)
    fitted = outcomes if d.rows.X is d.X_fit else model.predict(d.X_fit)
    widening = checks.widening if checks else 1.0
    averages = {
        arm: {
            "all": _average(model, d, fitted, arm, np.arange(len(d.t)), widening),
            "treated": _average(model, d, fitted, arm, np.flatnonzero(d.t == arm), widening),
        }
        for arm in treatments(d)
    }
    intervals = {}
    if hasattr(model, "effect_interval"):
        for arm in treatments(d):
            intervals[arm] = _interval(model, d.rows.X, outcomes, d.control, arm, widening)
    recommended = outcomes.argmax(1) if maximize else outcomes.argmin(1)
    nowhere = np.zeros(len(outcomes), bool)
    effects = Effects(averages, outcomes, intervals, recommended, nowhere, nowhere)
    if checks:
        effects = effects._replace(supported=_supported(d, checks))
        effects = effects._replace(clear=_clear(model, d, checks, effects, maximize))
    return effects


def point(value: float) -> Estimate:
    """A figure with no interval."""
    return Estimate(float(value), math.nan, math.nan, math.nan, math.nan)


def _average(model: Any, d: Study, fitted: Array, arm: int, rows: Array, by: float) -> Estimate:
    value = np.mean(fitted[rows, arm] - fitted[rows, d.control])
    if not hasattr(model, "ate_interval"):
        return point(value)
    # A sample gives the interval's width, and spares predicting every row again.
    sample = np.random.default_rng(0).permutation(rows)[:2000]
    ends = np.array(model.ate_interval(d.X_fit[sample], T0=d.control, T1=arm))
    shift = value - np.mean(fitted[sample, arm] - fitted[sample, d.control])
    low, high = _widened(model, value, ends + shift, by)
    return point(value)._replace(low=low, high=high)


def _interval(model: Any, X: Array, outcomes: Array, T0: int, T1: int, by: float) -> Array:
    ends = np.array(model.effect_interval(X, T0=T0, T1=T1))
    return _widened(model, outcomes[:, T1] - outcomes[:, T0], ends, by)


def _widened(model: Any, centre: Array, ends: Array, by: float) -> Array:
    ends = centre + by * (ends - centre)
    return np.clip(ends, -1, 1) if model.binary_ else ends


def _supported(d: Study, checks: Checks) -> Array:
    """Rows like this one had each arm: by their propensities, and by the ranges of the columns."""
    propensity = fit_propensity(checks.found.Z, d.t, checks.found.penalty)
    likely = supported(propensity(Scale.of(d.X_fit).apply(d.rows.X)), d.t).all(1)
    for known in [d.X_fit, *(d.X_fit[d.t == arm] for arm in checks.gaps)]:
        slack = np.ptp(known, axis=0) / 10
        likely &= np.all(known.min(0) - slack <= d.rows.X, axis=1)
        likely &= np.all(known.max(0) + slack >= d.rows.X, axis=1)
    return likely


def _clear(model: Any, d: Study, checks: Checks, effects: Effects, maximize: bool) -> Array:
    """The supported rows whose recommended arm beats each other arm, by a 95% interval."""
    clear = effects.supported.copy()
    known = effects.intervals | {d.control: np.zeros((2, len(clear)))}
    for best, other in permutations(range(len(d.arms)), 2):
        higher, lower = (best, other) if maximize else (other, best)
        rows = clear & (effects.recommended == best)
        if effects.intervals:  # where those against the control are apart, no more is needed
            rows &= known[higher][0] <= known[lower][1]
        if not rows.any():
            continue
        outcomes = effects.outcomes[rows]
        if not effects.intervals:
            clear[rows] = _least_effect(checks.found, outcomes, lower, higher) > 0
        elif d.control in (best, other):
            clear[rows] = False
        else:
            low, _ = _interval(model, d.rows.X[rows], outcomes, lower, higher, checks.widening)
            clear[rows] = low > 0
    return clear


def _least_effect(found: CrossFit, outcomes: Array, T0: int, T1: int) -> Array:
    """For a model with no intervals: the lower bound of the line of real on predicted effects."""
    with collected_warnings():
        average, slope = found.average(T0=T0, T1=T1), found.heterogeneity(T0=T0, T1=T1)
    usual = np.mean(found.predictions[:, T1] - found.predictions[:, T0])
    excess = outcomes[:, T1] - outcomes[:, T0] - usual
    margin = np.hypot(average.value - average.low, excess * (slope.value - slope.low))
    return average.value + slope.value * excess - margin
