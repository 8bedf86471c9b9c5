"""Groups of rows for `metaite estimate`: how to cut them, and whether their effects differ."""

import math

import numpy as np

from doubly_robust import Estimate
from estimator import Array
from metaite_lab.reader import Study


def equality_p(estimates: list[Estimate]) -> float:
    """Cochran's Q test: do the estimates scatter more than their errors explain?"""
    if len(estimates) < 2:
        return math.nan
    values = np.array([e.value for e in estimates])
    errors = np.array([max(e.high - e.value, e.value - e.low) / 1.96 for e in estimates])
    errors += 1e-9 * (np.abs(values).max() or 1)  # outcomes without noise leave only rounding
    centre = np.average(values, weights=(errors.min() / errors) ** 2)
    return _chi2_tail(float(np.sum(((values - centre) / errors) ** 2)), df=len(values) - 1)


def _chi2_tail(q: float, df: int) -> float:
    """P(χ² > q). Each two more degrees of freedom add one term."""
    if q == 0:
        return 1.0
    tail = math.erfc(math.sqrt(q / 2)) if df % 2 else 0.0
    for power in np.arange(df % 2, df, 2) / 2:
        tail += math.exp(power * math.log(q / 2) - q / 2 - math.lgamma(power + 1))
    return min(tail, 1.0)


def fifths(effect: Array, fold: Array, target: Array) -> Array:
    """0 to 4, by the effect among the target rows. Folds differ by chance, so each is cut apart."""
    tie_breaks = np.random.default_rng(0).random(len(effect))
    effect = effect + 1e-9 * np.ptp(effect) * tie_breaks
    fifth = np.zeros(len(effect), int)
    for f in np.unique(fold[target]):
        rows = fold == f
        cuts = np.quantile(effect[rows & target], [0.2, 0.4, 0.6, 0.8])
        fifth[rows] = np.searchsorted(cuts, effect[rows])
    return fifth


def exploratory_splits(study: Study, effect: Array, target: Array) -> dict[str, Array]:
    """The three columns whose halves differ most in predicted effect, with each row's half."""
    effect = effect[target] - effect[target].mean()
    explained = {}
    for j, column in enumerate(study.X_fit[target].T):
        upper = column > _middle(column)
        if upper.any():
            explained[j] = effect[upper].sum() ** 2 / (upper.sum() * (~upper).sum())
    chosen: dict[str, int] = {}  # a category's best dummy stands for it
    for j in sorted(explained, key=lambda j: -explained[j]):
        chosen.setdefault(study.sources[j], j)
    return dict(_halves(study, j, target) for j in list(chosen.values())[:3])


def _middle(values: Array) -> float:
    """The median, or the value next below it if no row lies above."""
    lower = values[values < values.max()]
    return min(np.quantile(values, 0.5, method="lower"), lower.max(initial=values.min()))


def _halves(study: Study, j: int, target: Array) -> tuple[str, Array]:
    """The name of column j, and the name of each row's half of it."""
    column = study.X_fit[:, j]
    middle = _middle(column[target])
    upper = column > middle
    name = study.labels[j]
    source = study.sources[j]
    if name.startswith(f"{source} = "):
        category = name.removeprefix(f"{source} = ")
        return source, np.where(upper, category, f"not {category}")
    if len(np.unique(column)) == 2:
        return name, np.where(upper, f"{column.max():g}", f"{column.min():g}")
    return name, np.where(upper, f"over {middle:g}", f"{middle:g} or less")
