"""The chance eⱼ(x) that a row gets arm j, and overlap: whether that chance is enough to judge by.

The chances come from a logistic regression. A line cannot say that the young and the old are
treated, or those over a limit on a risk score. So a search adds columns to the regression: bends
and products of the covariates, and steps in a weighted sum of them, whose weights it learns.
Copy this file with estimator.py and nets.py.
"""

import warnings
from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import numpy as np

from estimator import Array, Scale, check_rows, rows_by_arm
from nets import softmax

POOR_OVERLAP = 0.1  # overlap is poor once over this share of the rows is unsupported
FAR = 6.0  # deviations. The searches see a value beyond this as if it were there

# A ramp (column, low, high) follows a column from low to high, and is flat outside. A wide one is
# a line, and a narrow one a step. A term is a product of ramps.
Ramp: TypeAlias = tuple[int, float, float]
Term: TypeAlias = list[Ramp]


class OverlapWarning(UserWarning):
    """Many rows almost never get one of the arms, so a figure rests on the model alone."""


def fit_propensity(Z: Array, arm: Array, penalty: float) -> Callable[[Array], Array]:
    """Multinomial regression, e(z) = softmax(b + z·W), with the penalty `penalty`·‖W‖²/2."""
    design = np.insert(Z, 0, 1.0, axis=1)
    k = arm.max() + 1
    given = np.eye(k)[arm]
    ridge = np.diag([0.0] + [penalty] * Z.shape[1])  # b is free

    def loss(W: Array) -> float:
        return log_loss(softmax(design @ W), arm) + np.sum(W * (ridge @ W)) / 2

    W = np.zeros((design.shape[1], k))
    W[0] = np.log(given.mean(0))
    for _ in range(100):
        e = softmax(design @ W)
        slope = design.T @ (e - given) + ridge @ W
        # Newton's method for each arm apart. All arms move at once, so each goes (k - 1)/k of
        # the way, as in LogitBoost. With two arms, that is Newton's step for both together.
        variances = (e * (1 - e) + 1e-9) * k / (k - 1)
        curvature = [design.T * variance @ design + ridge for variance in variances.T]
        step = np.linalg.solve(curvature, slope.T[..., None])[..., 0].T
        if np.sum(step * slope) < 1e-3:
            break
        while loss(W - step) > loss(W):
            step /= 2
        W -= step
        W -= W.mean(1, keepdims=True)  # what all arms share changes no e, but is penalised
    return lambda new: softmax(W[0] + new @ W[1:])


def log_loss(e: Array, arm: Array) -> float:
    """-Σ log e, for the arm that each row got."""
    return -np.log(e[np.arange(len(arm)), arm] + 1e-100).sum()


def deal_folds(
    rng: np.random.Generator, arms: Array, arm: Array, cluster: Array, folds: int
) -> Array:
    """Each row's fold. Whole clusters are dealt like cards, in the order of their rarest arm."""
    if not isinstance(folds, (int, np.integer)) or folds < 2:
        raise ValueError(f"folds must be an integer from 2, but is {folds!r}.")
    rarest = np.zeros(cluster.max() + 1)
    for j in np.argsort(-np.bincount(arm)):
        rarest[cluster[arm == j]] = j
    deck = np.lexsort([rng.random(len(rarest)), rarest])
    fold = (np.argsort(deck) % folds)[cluster]
    for label, rows in zip(arms.tolist(), rows_by_arm(arm), strict=True):
        if len(rows) - np.bincount(fold[rows]).max() < 2:
            raise ValueError(
                f"Arm {label!r} has {len(rows)} row(s) in {len(set(cluster[rows]))} cluster(s): "
                "too few to leave a fold out and fit the rest. Drop it or merge it with another."
            )
    return fold


class Propensity:
    """Learns the chances. `out_of_fold` is (n, k): each row's, from a fit to the other folds.

    y only helps to choose the regression's columns: those that move the outcome too matter most.
    """

    def __init__(
        self, rng: np.random.Generator, X: Array, arm: Array, y: Array, cluster: Array, fold: Array
    ) -> None:
        self.scale = steady_scale(X)
        self.Z = np.clip(self.scale.apply(X), -FAR, FAR)
        self.arm = arm
        some = rng.permutation(len(y))[:20_000]  # enough to find the columns that matter
        outcome = np.clip(steady_scale(y[:, None]).apply(y[some, None]), -FAR, FAR)
        self.searched = _worth_searching(self.Z[some], arm[some], outcome)
        self.added = _choose_columns(self.Z[some], self.searched, arm[some], outcome, cluster[some])

        # Lower the penalty until unseen rows are predicted worse, and keep that last one. The
        # penalty that predicts best shrinks the confounders' slopes, which leaves bias in effects.
        design = _design(self.Z, _extended(self.Z[:, self.searched], self.added), self.added)
        e = self.out_of_fold = np.empty((len(arm), arm.max() + 1))
        previous = np.inf
        for self.penalty in 4.0 ** np.arange(5, -2, -1):
            for f in np.unique(fold):
                seen = fold != f
                e[~seen] = fit_propensity(design[seen], arm[seen], self.penalty)(design[~seen])
            if (loss := log_loss(e, arm)) > previous:
                break
            previous = loss

    def predict(self, X: Array) -> Array:
        """(m, k): the chances of new rows, from a fit to all rows."""
        n = len(self.Z)
        Z = np.vstack([self.Z, np.clip(self.scale.apply(X), -FAR, FAR)])
        design = _design(Z, _extended(Z[:, self.searched], self.added, n), self.added)
        return fit_propensity(design[:n], self.arm, self.penalty)(design[n:])


def known(given: Any, index: Any, arms: Array, arm: Array, cluster: Array) -> Array:
    """The user's propensities, as (n, k)."""
    labels = arms.tolist()
    shape = (len(arm), len(arms))
    wanted = f"propensities must hold a chance for each of the arms {labels}"
    # A data frame's columns, a Series' index or a dict's keys count if any of them names an arm.
    names = list(getattr(given, "columns", given.keys() if hasattr(given, "keys") else []))
    keys = [next((n for n in names if n in (label, str(label))), None) for label in labels]
    if 0 < keys.count(None) < len(keys) and names != list(range(len(keys))):
        raise ValueError(f"{wanted}, but names {names}.")
    try:
        e = np.array(given, float) if None in keys else np.array([given[k] for k in keys], float).T
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, but is no array of numbers.") from None
    if e.shape not in (shape[1:], shape):
        raise ValueError(f"{wanted}, as {shape[1:]} or {shape}, but has the shape {e.shape}.")
    if hasattr(given, "columns"):
        check_rows(X=index, propensities=given)
    e = np.broadcast_to(e, shape).copy()
    if not (np.all(e >= 0) and np.allclose(e.sum(1), 1, atol=0.02)):  # 0.33 may stand for a third
        raise ValueError("propensities must lie from 0 to 1, and sum to 1 over the arms.")
    if impossible := np.sum(e[np.arange(len(arm)), arm] == 0):
        raise ValueError(f"propensities give {impossible} row(s) no chance of the arm they got.")

    shares = np.bincount(arm) / len(arm)
    deviations = np.array([np.bincount(cluster, np.sqrt(p * np.abs(1 - p))) for p in e.T])
    error = np.linalg.norm(deviations, axis=1) / len(arm)  # if whole clusters drew their lots
    if np.any(np.abs(shares - e.mean(0)) > 4 * error + 0.01):
        raise ValueError(
            f"propensities give the arms {labels} the chances {e.mean(0).round(3).tolist()}, but "
            f"their shares of t are {shares.round(3).tolist()}. Check their order, or pass "
            "clusters= if whole groups drew one lot."
        )
    if np.ptp(e, axis=0).any() and log_loss(e, arm) > -np.log(shares[arm]).sum() + len(arms) + 10:
        message = f"The propensities do not fit t. Are their columns in the order {labels}?"
        warnings.warn(message, stacklevel=3)
    return e


def steady_scale(table: Array) -> Scale:
    """Centres and spreads that one typing error cannot move: they ignore each column's ends."""
    ends = -(-len(table) // 100)
    low, high = np.sort(table, axis=0)[[ends, -1 - ends]]
    return Scale.of(np.where(low < high, np.clip(table, low, high), table))


def overlap_cutoffs(e: Array, arm: Array, cluster: Array) -> Array:
    """(k,): a row is supported for arm j if its chance is above the j-th of these.

    That is a tenth of the arm's share, or more: a regression only fades where a rule shuts rows
    out. So count from the lowest chance up, and stop where the rows that got the arm are furthest
    below that tenth. Believe it only if they are also two deviations below what e predicts.
    """
    cutoffs = np.bincount(arm) / len(arm) / 10
    worth = 1 / np.bincount(cluster)[cluster]  # a cluster counts once
    for j, chance in enumerate(e.T):
        levels, level = np.unique(chance, return_inverse=True)
        rows = np.cumsum(np.bincount(level, worth))
        count = np.cumsum(np.bincount(level, worth * (arm == j)))
        expected = np.cumsum(np.bincount(level, worth * chance))
        shortfall = rows * (count[-1] / rows[-1]) / 10 - count
        i = shortfall.argmax()
        if shortfall[i] > 0 and count[i] < expected[i] - 2 * np.sqrt(expected[i]):
            cutoffs[j] = max(cutoffs[j], levels[i])
    return cutoffs


# The regression's columns. An added one is a term, or a sum: weights for the columns before it.


def _extended(Z: Array, added: list[Term | Array], fitted: int | None = None) -> Array:
    """Z, its squares, which let a sum curve, and the added columns. Rows past `fitted` are new."""
    table = np.column_stack([Z, (Z**2 - 1) / 2, np.zeros((len(Z), len(added)))])
    for c, new in enumerate(added, start=2 * Z.shape[1]):
        is_term = isinstance(new, list)
        table[:, c] = _heights(table, new, fitted).prod(1) if is_term else table[:, :c] @ new
    return table


def _design(Z: Array, table: Array, added: list[Term | Array]) -> Array:
    """Lines and terms. A term has beaten chance, so it is enlarged, and feels the penalty less."""
    lines = np.clip(Z, -2.5, 2.5)  # one that went on into a long tail would end in huge weights
    terms = [i - len(added) for i, new in enumerate(added) if isinstance(new, list)]
    return np.column_stack([lines, 4 * table[:, terms]])


def _worth_searching(Z: Array, arm: Array, y: Array) -> Array:
    """Up to 100 columns: those whose values or sizes go most with the arm and the outcome."""
    targets = np.column_stack([np.eye(arm.max() + 1)[arm], y])
    targets = Scale.of(targets).apply(targets)
    relation = np.sum((Z.T @ targets) ** 2 + (np.abs(Z).T @ targets) ** 2, axis=1)
    # A column with one value in nearly all rows, such as one school of 80, is too thin to bend.
    common = np.flatnonzero(np.ptp(np.percentile(Z, [3, 97], axis=0), axis=0))
    return np.sort(common[np.argsort(-relation[common])[:100]])


def _heights(table: Array, ramps: Sequence[Ramp], fitted: int | None = None) -> Array:
    """(n, ramps), standardised over all rows, or over the first `fitted`."""
    column, low, high = np.reshape(ramps, (-1, 3)).T
    heights = np.clip(table[:, column.astype(int)], low, high)
    return (heights - heights[:fitted].mean(0)) / (heights[:fitted].std(0) + 1e-9)


def _choose_columns(
    Z: Array, searched: Array, arm: Array, y: Array, cluster: Array
) -> list[Term | Array]:
    """Add the best term or sum, as in Friedman's MARS, for as long as it does better than chance.

    Each is rated by what it explains of the arm and of the outcome. One that is left out is then
    weak on both, and so makes little bias (Belloni, Chernozhukov and Hansen 2014).
    """
    added: list[Term | Array] = []
    ramps, parents = _first_guesses(Z[:, searched])
    while ramps and len(added) < 20:
        table = _extended(Z[:, searched], added)
        search = _Search(table, _design(Z, table, added), arm, y, cluster)
        # The new term is a parent times a ramp. A term that was found can be a parent too.
        tried = parents + [term for term in added if isinstance(term, list) and len(term) < 3]
        rating, term = max(search.best(parent, ramps) for parent in search.shortlist(tried, ramps))
        # One sum for each arm will do. Sums upon sums could single out any small group of rows.
        wanted = sum(not isinstance(new, list) for new in added) <= arm.max()
        sums = [_learn_sum(search, *start) for start in search.starts(Z[:, searched]) if wanted]
        sum_rating, weights, steps = max(sums, key=lambda found: found[0], default=(-1, [], []))
        # Chance gives the best of many guesses a z² near 2·log(guesses). The first column must beat
        # 20 times as many, so that a trial keeps none.
        guesses = len(tried) * len(ramps) * (arm.max() + 1) * (1 if added else 20)
        too_small = np.sqrt(np.bincount(arm).min() / 2)  # to move an average by much of its error
        if max(rating, sum_rating) < max(2 * np.log(guesses), too_small):
            break
        for _ in range(2 * len(term)):  # move the ends of each ramp in turn
            rating, term = search.best(term[1:], _moved(table, term[0]))
        if rating > sum_rating:
            added.append(term)
        else:
            c = len(weights)  # the sum's place in the table
            added += [weights, *([(c, low, high)] for low, high in steps)]
            ramps += [(c, *ends) for ends in pairwise(_knots(table @ weights))]
    return added


def _learn_sum(search: "_Search", start: Array, borders: Array) -> tuple[float, Array, Array]:
    """Learn the weights w of a sum s, and the borders b of soft steps, tanh(sharpness·(s - b)).

    Soft steps feel a border from afar and sharp ones place it well, so the sharpness rises as
    Gauss-Newton moves w and b. Returns the best round's rating, w, and each step's ends.
    """
    used = np.argsort(-np.abs(start))[:40]  # the columns that the start favours
    Z, w, b = search.table[:, used], start[used], borders * search.table.dot(start).std()
    best: tuple[Any, ...] = (-np.inf,)
    for sharpness in np.geomspace(2, max(10, len(Z) / 30), 16):
        spread = max((Z @ w).std(), 1e-3)
        w, b = w / spread, b / spread
        steps = np.tanh(sharpness * ((Z @ w)[:, None] - b))
        new = search.unexplained(steps)
        slopes = np.linalg.solve(new.T @ new + 1e-3 * np.eye(len(b)), new.T @ search.targets)
        # The steps are fitted to that blend of the arms and the outcome which they explain best.
        explained, blends = np.linalg.eigh(search.targets.T @ new @ slopes)
        heights = slopes @ blends[:, -1]
        cost = 4 * np.sum(w**2 / (w**2 + 0.003))  # each weight that is not near 0 fits some noise
        if explained[-1] - cost > best[0]:
            best = explained[-1] - cost, cost, steps @ heights, w, b, sharpness

        errors = search.targets @ blends[:, -1] - new @ heights
        rise = sharpness * (1 - steps**2) * heights
        J = np.column_stack([rise.sum(1, keepdims=True) * Z, -rise])  # ∂(fit)/∂w, ∂(fit)/∂b
        # A penalty that is steep near 0 turns idle weights off, ever more so as the steps sharpen.
        ridge = np.r_[2 / (w**2 + 0.05 / sharpness**1.5), np.ones(len(b))]
        pull = J.T @ errors - ridge * np.r_[w, 0 * b]
        move = np.linalg.solve(J.T @ J + np.diag(ridge + 1e-6), pull)
        w, b = w + move[: len(w)], b + move[len(w) :]
    _, cost, shape, w, b, sharpness = best
    weights = np.bincount(used, w, minlength=len(start))
    return search.rate(shape[:, None])[0] - cost, weights, b[:, None] + np.r_[-1.2, 1.2] / sharpness


def _first_guesses(Z: Array) -> tuple[list[Ramp], list[Term]]:
    """Each column's wide ramp and some narrow ones; and the parents to multiply them by."""
    wide: list[Ramp] = []
    narrow: list[Ramp] = []
    for c, knots in enumerate(map(_knots, Z.T)):
        tail = len(knots) // 4
        wide.append((c, knots[tail], knots[-1 - tail]))
        narrow += [(c, low, high) for low, high in pairwise(knots)]
    parents = [[ramp] for ramp in wide]
    if len(wide) < 15:  # few enough columns to try three at once
        parents += map(list, combinations(wide, 2))
    return sorted({*wide, *narrow}), parents


def _moved(table: Array, ramp: Ramp) -> list[Ramp]:
    """The ramp, the same with either end moved, and each step along its column."""
    c, low, high = ramp
    knots = _knots(table[:, c], range(0, 101, 2))
    ends = [(low, high), *pairwise(knots)]
    ends += [(knot, high) for knot in knots if knot < high]
    ends += [(low, knot) for knot in knots if knot > low]
    return [(c, start, end) for start, end in ends]


def _knots(
    column: Array, percents: Sequence[int] = (0, 3, 10, 30, 50, 70, 90, 97, 100)
) -> list[float]:
    return np.unique(np.percentile(column, percents, method="lower")).tolist()


class _Search:
    """Rates new columns by z², the squared z-score of their slope in a least-squares regression."""

    def __init__(self, table: Array, design: Array, arm: Array, y: Array, cluster: Array) -> None:
        self.table = table
        self.cluster = cluster
        self.design = np.insert(design, 0, 1.0, axis=1)
        gram = self.design.T @ self.design
        self.solver = np.linalg.pinv(gram, rcond=1e-10, hermitian=True) @ self.design.T
        given = np.eye(arm.max() + 1)[arm]
        surprises = self.unexplained(given - fit_propensity(design, arm, 1.0)(design))
        # The arm's own effect is taken out of y, or a term would be rated for it twice.
        effects = np.linalg.lstsq(self.unexplained(given), self.unexplained(y), rcond=1e-8)[0]
        untreated = y - given @ effects
        self.left = np.column_stack([surprises, self.unexplained(untreated)]).T  # (k + 1, n)
        # In units of their noise. An arm counts for less, since one arm's gain is another's loss.
        units = np.r_[np.full(given.shape[1], 2**0.5), 1] * self.left.std(1) + 1e-6
        self.targets = self.left.T / units
        self.whole = np.column_stack([given, untreated]) / units  # with what the design explains
        # Halfway between a row's own variance and the mean one: a rare arm fools either alone.
        self.noise = (self.left**2 + self.left.var(1, keepdims=True)) / 2 + 1e-20
        self.noise /= max(1 - len(gram) / len(arm), 1e-9)  # the design has fitted some of it

    def unexplained(self, columns: Array) -> Array:
        return columns - self.design @ (self.solver @ columns)

    def _rating(self, z2: Array) -> Array:
        """z² of the arm that a term explains best, plus that of the outcome, within a limit."""
        of_arm = z2[:-1].max(0)
        return of_arm + np.minimum(z2[-1], 2 * of_arm)  # what moves no arm confounds nothing

    def starts(self, Z: Array) -> list[tuple[Array, Array]]:
        """Weights and borders: the directions in which the targets rise most, and bend most."""
        table = self.table
        gram = table.T @ table + len(table) / 100 * np.eye(table.shape[1])
        slopes = np.linalg.solve(gram, table.T @ (self.whole - self.whole.mean(0)))
        # The outcome sharpens the arms' direction, unless it also follows a line of its own.
        arms = np.linalg.svd(slopes[:, :-1], full_matrices=False)[0][:, 0]
        both = np.linalg.svd(slopes, full_matrices=False)[0][:, 0]
        curvatures = (Z.T * target @ Z for target in self.targets.T)  # Li's Hessian directions
        bend = np.linalg.eigh(sum(H @ H for H in curvatures))[1][:, -1]
        bend = np.pad(bend, (0, len(arms) - len(bend)))
        one, two = np.zeros(1), np.array([-0.8, 0.8])
        return [(arms, one), (both, one), (arms, two), (bend, two)]

    def shortlist(self, parents: list[Term], ramps: list[Ramp]) -> list[Term]:
        """No parent, and the three that do best in a quick look which ignores the design."""
        P = np.array([_heights(self.table, parent).prod(1) for parent in parents])
        H = _heights(self.table, ramps)
        sums = np.array([P * left @ H for left in self.left])
        variances = np.array([P**2 * noise @ H**2 for noise in self.noise])
        ratings = self._rating(sums**2 / (variances + 1e-100)).max(1)
        return [[], *(parents[i] for i in np.argsort(-ratings)[:3])]

    def best(self, parent: Term, ramps: list[Ramp]) -> tuple[float, Term]:
        """The parent times the ramp that suits it best, and the rating of that term."""
        base = _heights(self.table, parent).prod(1, keepdims=True)
        rating, i = self.rate(base * _heights(self.table, ramps))
        return rating, [*parent, ramps[i]]

    def rate(self, columns: Array) -> tuple[float, int]:
        """The rating of the best of these columns, and its position."""
        new = self.unexplained(columns)
        z2 = (self.left @ new) ** 2 / (self.noise @ (new**2 + 1e-6))
        i = int(self._rating(z2).argmax())
        # Rows that are alike within a cluster add less than they seem to.
        errors = self.left * new[:, i]
        together = np.array([np.sum(np.bincount(self.cluster, row) ** 2) for row in errors])
        worth = np.sum(errors**2, axis=1) / (together + 1e-100)
        return float(self._rating(z2[:, i] * np.minimum(worth, 1))), i
