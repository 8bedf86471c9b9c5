"""Overlap (positivity) for doses: which arms and doses did rows like this one really get?

Rows count as alike unless the data show that they were treated differently. So a decision tree
sorts them into groups, and splits only where the two sides' treatments differ significantly. In a
randomised trial all rows stay in one group. Where a formula set the dose, the groups are small,
and each has a narrow range of doses. Outcomes play no part. Doses s run from 0 to 1.
"""

from collections.abc import Callable

import numpy as np

from estimator import Array, rows_by_arm
from metaite_lab.forest import Split, candidate_cuts, grow, halfway
from metaite_lab.ridge import ridge_from_products

_LEAST_ROWS = 10  # in a group


class Support:
    """One tree groups all rows by their arms, and one for each arm groups its rows by the dose."""

    def __init__(self, Z: Array, arm: Array, s: Array) -> None:
        self._shares = np.bincount(arm) / len(arm)
        self._by_arm = _Groups(Z, np.eye(arm.max() + 1)[arm], lambda in_arm: in_arm.argmax(1))
        self._by_dose = [_Groups(Z[own], s[own, None], _dose_classes) for own in rows_by_arm(arm)]
        self.unexplained = [groups.unexplained for groups in self._by_dose]

    def at(self, Z: Array, grid: Array) -> Array:
        """(n, k, g): did rows like these get that arm, at about that dose?"""
        has_arm = self._by_arm.judge(Z, self._has_arm)
        has_dose = [groups.judge(Z, lambda s: _near(s, grid)) for groups in self._by_dose]
        return has_arm[:, :, None] & np.stack(has_dose, axis=1)

    def _has_arm(self, in_arm: Array) -> Array:
        """(k,): does a group have at least a tenth of the rows of each arm that it should have?

        One row is added to each count, since a small group can miss a rare arm by chance.
        """
        return in_arm.sum(0) + 1 >= 0.1 * self._shares * len(in_arm)


def _near(given: Array, grid: Array) -> Array:
    """(g,): is each dose within a group's range, and close to 3 rows and 1% of the group?"""
    given = np.sort(given, axis=None)
    inside = (given[0] - 0.01 <= grid) & (grid <= given[-1] + 0.01)
    reach = max(0.05, 5 * np.ptp(given) / len(given))  # few rows leave wide gaps by chance
    close = np.searchsorted(given, grid + reach, "right") - np.searchsorted(given, grid - reach)
    return inside & (close >= max(min(3, len(given)), 0.01 * len(given)))


def _dose_classes(s: Array) -> Array:
    """Sort doses into the lowest tenth, the two middle parts and the highest tenth.

    With those classes, a split can find a change in the doses' spread as well as in their mean.
    """
    cuts = np.quantile(s, [0.1, 0.5, 0.9])
    # A common dose that falls on a cut, such as 0 when most had none, gets a class to itself.
    common = [cut for cut in cuts if np.mean(s == cut) >= 0.1]
    return np.ravel(np.searchsorted(cuts, s) + np.searchsorted(common, s, "right"))


class _Groups:
    """The leaves of a tree whose splits tell classes(targets) apart.

    A tree is poor at sums of many columns, so it may also split on a linear fit to the targets.
    `unexplained` is 1 - R² for the first target, by the better of the tree and the linear fit.
    """

    def __init__(self, Z: Array, targets: Array, classes: Callable[[Array], Array]) -> None:
        self._targets = targets
        self._centre = Z.mean(0)
        centred = targets - targets.mean(0)
        variance = targets.var(0) + 1e-12
        slopes, fitted = _leave_one_out(Z - self._centre, centred)
        left_by_line = np.mean((centred - fitted) ** 2, axis=0) / variance
        useful = left_by_line < 0.95
        self._slopes = slopes[:, useful]
        X = np.hstack([Z, fitted[:, useful]])
        self._tree = grow(X, np.arange(len(X)), lambda i: _clear_split(X[i], classes(targets[i])))
        self._leaf = self._tree.leaves(X)
        means = np.bincount(self._leaf, targets[:, 0]) / np.maximum(np.bincount(self._leaf), 1)
        left_by_tree = np.var(targets[:, 0] - means[self._leaf]) / variance[0]
        self.unexplained = min(left_by_line[0], left_by_tree)

    def judge(self, Z: Array, rule: Callable[[Array], Array]) -> Array:
        """For each new row, rule(the targets of the known rows in its group)."""
        found = self._tree.leaves(np.hstack([Z, (Z - self._centre) @ self._slopes]))
        leaves, place = np.unique(found, return_inverse=True)
        return np.array([rule(self._targets[self._leaf == leaf]) for leaf in leaves])[place]


def _leave_one_out(Z: Array, targets: Array) -> tuple[Array, Array]:
    """A ridge regression's slopes, and its leave-one-out predictions. Both inputs are centred."""
    pull = ridge_from_products(Z.T @ Z, Z.T, 1.0)
    slopes = pull @ targets
    leverage = np.sum(Z * pull.T, axis=1, keepdims=True) + 1 / len(Z)  # 1/n is the mean's part
    return slopes, targets - (targets - Z @ slopes) / (1 - leverage)


def _clear_split(x: Array, classes: Array) -> Split:
    """The split with the best likelihood ratio for the classes, or None if chance explains it."""
    members = classes[:, None] == np.unique(classes)
    total = members.sum(0)
    if len(x) < 2 * _LEAST_ROWS or len(total) == 1:
        return None
    cuts = candidate_cuts(x, _LEAST_ROWS)
    left = np.array([(x <= cut).T @ members.astype(float) for cut in cuts])
    right = total - left
    gain = _log_likelihood(left) + _log_likelihood(right) - _log_likelihood(total)
    gain[right.sum(-1) < _LEAST_ROWS] = 0
    # The threshold rises with the number of splits tried (a Bonferroni correction) and of classes.
    if gain.max() < np.log(gain.size) + len(total) + 3:
        return None
    place, column = np.unravel_index(gain.argmax(), gain.shape)
    return int(column), halfway(x[:, column], cuts[place, column])


def _log_likelihood(counts: Array) -> Array:
    """Σ count·log(share), over the classes on the last axis."""
    shares = np.maximum(counts, 1) / np.maximum(counts.sum(-1, keepdims=True), 1)
    return np.sum(counts * np.log(shares), axis=-1)
