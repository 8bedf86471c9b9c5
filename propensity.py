"""The propensity score eⱼ(x), which is the probability that a row gets arm j, and overlap.

Overlap, or positivity, means that every kind of row has some chance of every arm. Without it, the
data cannot say what an arm would do for that kind of row.

The scores come from a logistic regression. A linear one cannot say that both the young and the old
are treated, or everyone over a limit on a risk score. So a search first adds features to it:
piecewise-linear functions of the covariates, their products, and steps in a weighted sum of
covariates. That search is the second half of the file, and you can skip it on a first reading.
Copy this file with estimator.py and nets.py.
"""

import warnings
from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from estimator import Array, Scale, check_rows, rows_by_arm
from nets import softmax

POOR_OVERLAP = 0.1  # overlap is poor once over this share of the rows is unsupported
FAR = 6.0  # standard deviations. Covariates are clipped here, so that no outlier steers a fit

# A ramp (column, low, high) is a piecewise-linear feature: it follows a column from low to high,
# and is flat outside. A wide ramp acts as a line, and a narrow one as a step. A term is a product
# of ramps, which lets columns interact.
Ramp: TypeAlias = tuple[int, float, float]
Term: TypeAlias = list[Ramp]


class OverlapWarning(UserWarning):
    """Many rows almost never get one of the arms, so a figure rests on the model alone."""


def fit_propensity(Z: Array, arm: Array, penalty: float) -> Callable[[Array], Array]:
    """Multinomial logistic regression, e(z) = softmax(b + z·W), with a ridge penalty on W."""
    design = np.insert(Z, 0, 1.0, axis=1)
    given = one_hot(arm)
    k = arm.max() + 1
    ridge = np.diag([0] + [penalty] * Z.shape[1])  # the intercept b is not penalised

    def loss(W: Array) -> float:
        return log_loss(softmax(design @ W), arm) + np.vdot(W, ridge @ W) / 2

    W = np.zeros((len(ridge), k))
    W[0] = np.log(given.mean(0))
    for _ in range(100):
        e = softmax(design @ W)
        slope = design.T @ (e - given) + ridge @ W
        # We take a Newton step for each arm separately. Since all arms move at once, each goes
        # only (k - 1)/k of the way, as in LogitBoost. With two arms, that is the exact Newton step.
        variances = (e * (1 - e) + 1e-9) * k / (k - 1)
        curvature = [design.T * variance @ design + ridge for variance in variances.T]
        step = np.linalg.solve(curvature, slope.T[..., None])[..., 0].T
        if np.vdot(step, slope) < 1e-3:
            break
        while loss(W - step) > loss(W):
            step /= 2
        W -= step
        W -= W.mean(1, keepdims=True)  # a slope that all arms share only adds to the penalty
    return lambda new: softmax(W[0] + new @ W[1:])


def one_hot(arm: Array) -> Array:
    """(n, k): 1 for the arm that a row got, and 0 for the others. Any codes from 0 will do."""
    return np.eye(arm.max() + 1)[arm]


def log_loss(e: Array, arm: Array) -> float:
    """The negative log likelihood: -Σ log e, for the arm that each row got."""
    return -np.log(e[np.arange(len(arm)), arm] + 1e-100).sum()


def deal_folds(rng: Generator, arms: Array, arm: Array, cluster: Array, folds: int) -> Array:
    """Each row's fold. A cluster stays together, so that no row is predicted from its own cluster.

    We sort the clusters by their rarest arm and deal them out like cards. Every fold then gets its
    share of each rare arm.
    """
    if not isinstance(folds, (int, np.integer)) or folds < 2:
        raise ValueError(f"folds must be an integer from 2, but is {folds!r}.")
    rarest = np.zeros(cluster.max() + 1)
    for j in np.argsort(-np.bincount(arm)):
        rarest[cluster[arm == j]] = j
    deck = np.lexsort([rng.random(len(rarest)), rarest])
    fold = (deck.argsort() % folds)[cluster]
    for label, rows in zip(arms.tolist(), rows_by_arm(arm), strict=True):
        if len(rows) - np.bincount(fold[rows]).max() < 2:
            raise ValueError(
                f"Arm {label!r} has {len(rows)} row(s) in {len(set(cluster[rows]))} cluster(s): "
                "too few to leave a fold out and fit the rest. Drop it or merge it with another."
            )
    return fold


class Propensity:
    """Learns the propensity scores. `out_of_fold` is (n, k), from fits to each row's other folds.

    y only helps to choose the features, since those that also predict the outcome matter most.
    """

    def __init__(
        self, rng: Generator, X: Array, arm: Array, y: Array, cluster: Array, fold: Array
    ) -> None:
        self.scale = steady_scale(X)
        self.Z = self.scale.apply(X).clip(-FAR, FAR)
        self.arm = arm
        some = rng.permutation(len(y))[:20_000]  # enough to find the columns that matter
        outcome = steady_scale(y[:, None]).apply(y[some, None]).clip(-FAR, FAR)
        self.searched = _worth_searching(self.Z[some], arm[some], outcome)
        self.added = _choose_columns(self.Z[some], self.searched, arm[some], outcome, cluster[some])

        # We lower the penalty until held-out rows are predicted worse, and keep that last value.
        # The penalty that predicts best would shrink the confounders' slopes, and so leave bias.
        design = _design(self.Z, _extended(self.Z[:, self.searched], self.added), self.added)
        given = one_hot(arm)
        e = self.out_of_fold = np.empty(given.shape)
        previous = np.inf
        for self.penalty in 4.0 ** np.arange(5, -2, -1):
            for f in set(fold):
                seen = fold != f
                e[~seen] = fit_propensity(design[seen], arm[seen], self.penalty)(design[~seen])
            if (loss := log_loss(e, arm)) > previous:
                break
            previous = loss

        # Where arms vary within clusters, each cluster's scores should average to its shares of
        # the arms. Once they do, the arms weigh about the same in each cluster, so the cluster's
        # own level cancels out of an effect. An arm that nobody in a cluster got has a score of 0.
        if _varies_within(given, cluster).any():
            e *= _by_cluster(given, cluster) / _by_cluster(e, cluster)
            e /= e.sum(1, keepdims=True)

    def predict(self, X: Array) -> Array:
        """(m, k): new rows' scores, from a fit to all rows. X may lack the cluster means."""
        n = len(self.Z)
        new = np.tile(self.scale.centre, (len(X), 1))  # those of an average cluster
        new[:, : X.shape[1]] = X
        Z = np.vstack([self.Z, self.scale.apply(new).clip(-FAR, FAR)])
        design = _design(Z, _extended(Z[:, self.searched], self.added, n), self.added)
        return fit_propensity(design[:n], self.arm, self.penalty)(design[n:])


def cluster_means(X: Array, arm: Array, cluster: Array) -> Array:
    """(n, m): columns to add to X, so that a model adjusts for what a cluster's rows share.

    A clinic with sicker patients may also treat more of them, and no column need record that. But
    its share of each arm gives it away, and its means of the covariates may too (Mundlak 1978;
    Arkhangelsky and Imbens 2024). Arms and clusters are numbered from 0. m may be 0.
    """
    table = np.column_stack([X, one_hot(arm)[:, 1:]])
    means = _by_cluster(table, cluster)
    within = _varies_within(table, cluster)
    count = len(set(cluster))
    # A mean has only one value for each cluster, so a few clusters cannot bear many means. We keep
    # those that differ between clusters by clearly more than chance would make them.
    wanted = means.var(0) > table.var(0) * count / len(X) * (1 + 4 / count**0.5)
    # If arms vary within many small clusters, such as pairs, we keep all means. Given the pair's
    # share, a row's arm then depends on how its covariates compare with its partner's.
    wanted |= count > 20 * len(within) and any(within[X.shape[1] :])
    # If only one arm meets in groups, a mean that equals the row's own value gives the arm away.
    wanted &= all(np.bincount(arm, np.bincount(cluster)[cluster] > 1))
    return means[:, wanted & within]


def _by_cluster(table: Array, cluster: Array) -> Array:
    """The table, with each value replaced by the mean of its cluster."""
    sums = np.zeros(table.shape)
    np.add.at(sums, cluster, table)
    return sums[cluster] / np.bincount(cluster)[cluster, None]


def _varies_within(table: Array, cluster: Array) -> Array:
    """For each column: does a tenth of its variance lie within clusters?

    If not, its cluster mean merely restates it. Where whole clusters got one arm, for example, the
    share of an arm is the arm itself, and to adjust for it would leave nothing to compare. Nor do
    we compare within clusters if most rows are alone in theirs, since most rows would be lost.
    """
    grouped = len(set(cluster)) < 0.75 * len(cluster)
    return grouped & (_by_cluster(table, cluster).var(0) < 0.9 * table.var(0))


def known(given: Any, index: Any, arms: Array, arm: Array, cluster: Array) -> Array:
    """The propensities that a user gave, as (n, k). Those that contradict the data are refused."""
    labels = arms.tolist()
    shape = len(arm), len(arms)
    wanted = f"propensities must hold a probability for each of the arms {labels}"
    # A data frame's columns, a Series' index or a dict's keys count if any of them names an arm.
    names = list(getattr(given, "columns", getattr(given, "keys", list)()))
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
    e = np.full(shape, e)
    if not (e.min() >= 0 and np.allclose(e.sum(1), 1, atol=0.02)):  # 0.33 may stand for a third
        raise ValueError("propensities must lie from 0 to 1, and sum to 1 over the arms.")
    if impossible := sum(e[np.arange(len(arm)), arm] == 0):
        raise ValueError(f"propensities give {impossible} row(s) no chance of the arm they got.")

    # Each arm's share of the rows should lie within four standard errors of its mean propensity.
    shares = np.bincount(arm) / len(arm)
    deviations = [np.bincount(cluster, np.sqrt(p * abs(1 - p))) for p in e.T]
    error = np.linalg.norm(deviations, axis=1) / len(arm)  # as if whole clusters were randomised
    if any(abs(shares - e.mean(0)) > 4 * error + 0.01):
        raise ValueError(
            f"propensities give the arms {labels} the means {e.mean(0).round(3).tolist()}, but "
            f"their shares of t are {shares.round(3).tolist()}. Check their order, or pass "
            "clusters= if whole groups were randomised together."
        )
    # Propensities that vary by row should predict the arms at least as well as the shares do.
    if np.ptp(e, axis=0).any() and log_loss(e, arm) > -np.log(shares[arm]).sum() + len(arms) + 10:
        message = f"The propensities do not fit t. Are their columns in the order {labels}?"
        warnings.warn(message, stacklevel=3)
    return e


def steady_scale(table: Array) -> Scale:
    """Means and spreads that one typing error cannot move, as each column's ends are clipped."""
    ends = -(-len(table) // 100)
    low, high = np.sort(table, axis=0)[[ends, -1 - ends]]
    return Scale.of(np.where(low < high, table.clip(low, high), table))


def overlap_cutoffs(e: Array, arm: Array, cluster: Array) -> Array:
    """(k,): a row is supported for arm j if its propensity score is above the j-th of these.

    The cutoff is usually a tenth of the arm's share of all rows. But where a rule shuts rows out of
    an arm, a logistic regression gives them small scores that may still pass it. So we also count
    who really got the arm, from the lowest score up, and raise the cutoff to where that count falls
    furthest short of a tenth. It must also be two standard deviations below what e predicts.
    """
    cutoffs = np.bincount(arm) / len(arm) / 10
    weight = 1 / np.bincount(cluster)[cluster]  # a cluster counts once
    for j, score in enumerate(e.T):
        levels, level = np.unique(score, return_inverse=True)
        rows, count, expected = (
            np.bincount(level, weight * v).cumsum() for v in (1, arm == j, score)
        )
        shortfall = rows * (count[-1] / rows[-1]) / 10 - count
        i = shortfall.argmax()
        if shortfall[i] > 0 and count[i] < expected[i] - 2 * expected[i] ** 0.5:
            cutoffs[j] = max(cutoffs[j], levels[i])
    return cutoffs


# The search for features. Each one that it adds is a term, or else a weighted sum of the columns
# before it, which is stored as its array of weights.


def _extended(Z: Array, added: list[Term | Array], fitted: int | None = None) -> Array:
    """Z, its squares (so that sums can curve) and added features. Rows past `fitted` are new."""
    table = np.column_stack([Z, (Z**2 - 1) / 2, np.zeros((len(Z), len(added)))])
    for c, new in enumerate(added, start=2 * Z.shape[1]):
        is_term = isinstance(new, list)
        table[:, c] = _heights(table, new, fitted).prod(1) if is_term else table[:, :c] @ new
    return table


def _design(Z: Array, table: Array, added: list[Term | Array]) -> Array:
    """The regression's columns. A term has passed a test, so we enlarge it to penalise it less."""
    lines = Z.clip(-2.5, 2.5)  # a line that ran on into a long tail would give huge weights 1/e
    terms = [c for c, new in enumerate(added, -len(added)) if isinstance(new, list)]
    return np.column_stack([lines, 4 * table[:, terms]])


def _worth_searching(Z: Array, arm: Array, y: Array) -> Array:
    """The 100 columns whose values, or absolute values, correlate most with arm and outcome."""
    targets = np.column_stack([one_hot(arm), y])
    targets = Scale.of(targets).apply(targets)
    relation = ((Z.T @ targets) ** 2 + (abs(Z).T @ targets) ** 2).sum(1)
    # A column that is nearly constant, such as the indicator of one school in 80, is skipped.
    common = np.flatnonzero(np.ptp(np.percentile(Z, [3, 97], axis=0), axis=0))
    return np.sort(common[np.argsort(-relation[common])[:100]])


def _heights(table: Array, ramps: Sequence[Ramp], fitted: int | None = None) -> Array:
    """(n, ramps): the ramps' values, standardised over all rows, or over the first `fitted`."""
    column, low, high = np.reshape(ramps, (-1, 3)).T
    heights = table[:, column.astype(int)].clip(low, high)
    return (heights - heights[:fitted].mean(0)) / (heights[:fitted].std(0) + 1e-9)


def _choose_columns(
    Z: Array, searched: Array, arm: Array, y: Array, cluster: Array
) -> list[Term | Array]:
    """Forward selection, as in Friedman's MARS: add the best feature while it beats chance.

    A feature is rated by how much it explains of both the arm and the outcome. One that we leave
    out is then weak on both, and causes little bias (Belloni, Chernozhukov and Hansen 2014).
    """
    added: list[Term | Array] = []
    S = Z[:, searched]
    ramps, parents = _first_guesses(S)
    while ramps and len(added) < 20:
        table = _extended(S, added)
        search = _Search(table, _design(Z, table, added), arm, y, cluster)
        # A new term is a ramp times a simpler term, its parent, which may be one that we added.
        tried = parents + [term for term in added if isinstance(term, list) and len(term) < 3]
        rating, term = max(search.best(parent, ramps) for parent in search.shortlist(tried, ramps))
        # We allow one sum for each arm, since sums of sums could single out any group of rows.
        wanted = sum(not isinstance(new, list) for new in added) <= arm.max()
        sums = [_learn_sum(search, *start) for start in search.starts(S) if wanted]
        sum_rating, weights, steps = max(sums, key=lambda found: found[0], default=(-1, [], []))
        # By chance alone, the best of many guesses has a z² near 2·log(guesses). We are stricter
        # with the first feature, as if there were 20 times as many, so that a trial keeps none.
        guesses = len(tried) * len(ramps) * (arm.max() + 1) * (1 if added else 20)
        too_small = np.sqrt(np.bincount(arm).min() / 2)  # a weaker feature causes no real bias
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

    A soft step has a gradient far from its border, and a sharp one places the border well. So we
    raise the sharpness while Gauss-Newton steps move w and b. Returns the best round's rating, its
    w, and the two ends of a ramp for each step.
    """
    used = np.argsort(-abs(start))[:40]  # the columns with the largest initial weights
    Z, w, b = search.table[:, used], start[used], borders * np.std(search.table @ start)
    best: tuple[Any, ...] = (-np.inf,)
    for sharpness in np.geomspace(2, max(10, len(Z) / 30), 16):
        spread = max((Z @ w).std(), 1e-3)
        w, b = w / spread, b / spread
        steps = np.tanh(sharpness * ((Z @ w)[:, None] - b))
        new = search.unexplained(steps)
        slopes = np.linalg.solve(new.T @ new + 1e-3 * np.eye(len(b)), new.T @ search.targets)
        # There are several targets (arms and outcome). We fit the blend that is explained best.
        explained, blends = np.linalg.eigh(search.targets.T @ new @ slopes)
        heights = slopes @ blends[:, -1]
        cost = 4 * sum(w**2 / (w**2 + 0.003))  # each weight that is not near 0 fits some noise
        if explained[-1] - cost > best[0]:
            best = explained[-1] - cost, cost, steps @ heights, w, b, sharpness

        errors = search.targets @ blends[:, -1] - new @ heights
        rise = sharpness * (1 - steps**2) * heights
        J = np.column_stack([rise.sum(1, keepdims=True) * Z, -rise])  # ∂(fit)/∂w, ∂(fit)/∂b
        # This penalty is steep near 0, so it turns off the weights of irrelevant columns.
        ridge = np.r_[2 / (w**2 + 0.05 / sharpness**1.5), np.ones_like(b)]
        pull = J.T @ errors - ridge * np.r_[w, 0 * b]
        move = np.linalg.solve(J.T @ J + np.diag(ridge + 1e-6), pull)
        w, b = np.split(np.r_[w, b] + move, [len(w)])
    _, cost, shape, w, b, sharpness = best
    weights = np.bincount(used, w, minlength=len(start))
    return search.rate(shape[:, None])[0] - cost, weights, b[:, None] + np.r_[-1.2, 1.2] / sharpness


def _first_guesses(Z: Array) -> tuple[list[Ramp], list[Term]]:
    """The ramps to try, one wide and several narrow for each column, and the first parents."""
    wide = []
    narrow = []
    for c, knots in enumerate(map(_knots, Z.T)):
        tail = len(knots) // 4
        wide.append((c, knots[tail], knots[-1 - tail]))
        narrow += [(c, low, high) for low, high in pairwise(knots)]
    parents = [[ramp] for ramp in wide]
    if len(wide) < 15:  # few enough columns to try three at once
        parents += map(list, combinations(wide, 2))
    return sorted({*wide, *narrow}), parents


def _moved(table: Array, ramp: Ramp) -> list[Ramp]:
    """Rivals of a ramp: itself, itself with one end moved, and each step along its column."""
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
    """Rates a new feature by z², the squared z-score that its slope would get if it were added.

    Its targets are the residuals of each arm and of the outcome, given the features so far.
    """

    def __init__(self, table: Array, design: Array, arm: Array, y: Array, cluster: Array) -> None:
        self.table = table
        self.cluster = cluster
        self.design = np.insert(design, 0, 1.0, axis=1)
        gram = self.design.T @ self.design
        self.solver = np.linalg.pinv(gram, rcond=1e-10, hermitian=True) @ self.design.T
        given = one_hot(arm)
        arm_residuals = self.unexplained(given - fit_propensity(design, arm, 1.0)(design))
        # The arm's own effect is taken out of y, or a term would be rated for it twice.
        effects = np.linalg.lstsq(self.unexplained(given), self.unexplained(y), rcond=1e-8)[0]
        untreated = y - given @ effects
        self.residuals = np.column_stack(
            [arm_residuals, self.unexplained(untreated)]
        ).T  # (k + 1, n)
        # Each target is scaled by its noise. An arm counts half, since the arms mirror one another.
        units = np.sqrt([2] * len(effects) + [1]) * self.residuals.std(1) + 1e-6
        self.targets = self.residuals.T / units
        self.whole = (
            np.column_stack([given, untreated]) / units
        )  # the targets before any regression
        # A row's variance is taken halfway between its squared residual and the mean one. Either
        # alone gives false alarms when an arm is rare.
        self.noise = (self.residuals**2 + self.residuals.var(1, keepdims=True)) / 2 + 1e-20
        self.noise /= max(1 - len(gram) / len(arm), 1e-9)  # residuals understate the noise

    def unexplained(self, columns: Array) -> Array:
        """The residuals of these columns, after a regression on the features so far."""
        return columns - self.design @ (self.solver @ columns)

    def _rating(self, z2: Array) -> Array:
        """The z² of the arm that a feature explains best, plus the z² of the outcome.

        The outcome's part is limited, because a feature that predicts no arm is no confounder.
        """
        of_arm = z2[:-1].max(0)
        return of_arm + np.minimum(z2[-1], 2 * of_arm)

    def starts(self, Z: Array) -> list[tuple[Array, Array]]:
        """Initial weights and borders for a sum: where the targets rise most, and curve most."""
        table = self.table
        gram = table.T @ table + len(table) / 100 * np.eye(table.shape[1])
        slopes = np.linalg.solve(gram, table.T @ (self.whole - self.whole.mean(0)))
        # The outcome can help to find the arms' direction, or mislead, so we try with and without.
        arms, both = (
            np.linalg.svd(S, full_matrices=False)[0][:, 0] for S in (slopes[:, :-1], slopes)
        )
        curvatures = (Z.T * target @ Z for target in self.targets.T)  # as in Li (1992)
        bend = np.linalg.eigh(sum(H @ H for H in curvatures))[1][:, -1]
        bend = np.pad(bend, (0, len(arms) - len(bend)))
        one, two = np.r_[0.0], np.r_[-0.8, 0.8]
        return [(arms, one), (both, one), (arms, two), (bend, two)]

    def shortlist(self, parents: list[Term], ramps: list[Ramp]) -> list[Term]:
        """The parents worth a full rating: the empty one, and the best three by a quick rating."""
        P = np.array([_heights(self.table, parent).prod(1) for parent in parents])
        H = _heights(self.table, ramps)
        sums = np.array([P * r @ H for r in self.residuals])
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
        z2 = (self.residuals @ new) ** 2 / (self.noise @ (new**2 + 1e-6))
        i = self._rating(z2).argmax()
        # Rows of one cluster may err together, so we lower z² to its cluster-robust value.
        errors = self.residuals * new[:, i]
        together = np.square([np.bincount(self.cluster, row) for row in errors]).sum(1)
        deflation = (errors**2).sum(1) / (together + 1e-100)
        return self._rating(z2[:, i] * deflation.clip(max=1)), i
