"""The exercises of the notebooks and assignments. Every expected value can be worked by hand."""

import re
from typing import Any

import autograd.numpy as np
from autograd import grad
from numpy.random import default_rng

from metaite_lab.exercises.checker import Case, Exercise, NotDone


def _bowl(centre: float | list[float]) -> Any:
    def loss(w: Any) -> Any:
        return np.sum((w - np.array(centre)) ** 2)

    loss.__doc__ = f"lambda w: np.sum((w - {centre}) ** 2)"
    return loss


def _halves(f: Any, rng: Any, rows: Any) -> tuple[int, int, int, bool]:
    splits = [f(rng, rows.copy()) for _ in range(10)]
    support, query = splits[0]
    varies = len({frozenset(first) for first, _ in splits}) > 1
    return len(support), len(query), len({*support, *query} & set(rows)), varies


_TASKS = ((_bowl(1), _bowl(3)), (_bowl(3), _bowl(4)))
_ONES = [[1.0, 1.0], [1.0, 1.0]]
_LOG_2PI = np.log(2 * np.pi)
_LENGTH = (2 * np.log(4 / 3)) ** -0.5  # k = 3/4 at distance 1, which best explains y = (3/2, 1/2)

_TUTORIAL = {
    "average_effect": Exercise(
        "the average effect",
        Case(-1, outcomes=[[0, 2], [1, 3], [9, 2]]),
        hint="Which column holds the outcome with the drug? A helpful drug has a positive effect.",
    ),
    "adjusted_effect": Exercise(
        "the average effect",
        Case(2, group=[2, 2, 2, 2, 5, 5], t=[0, 0, 0, 1, 0, 1], y=[9, 9, 9, 10, 1, 5]),
        hint="Should a group of two count as much as one of four? Are the labels always 0 and 1?",
    ),
    "pehe": Exercise(
        "the error",
        Case(5, tau_hat=[1, 1], tau=[2, -6]),
        Case(3, tau_hat=[0, 2, 5], tau=[1, 1, 0]),
        hint="Read the formula from the inside out. In what order do root, mean and square come?",
    ),
    "descend": Exercise(
        "the last w",
        Case(2, loss=_bowl(1), w=9.0, lr=0.25, steps=3),
        Case(1.8, loss=_bowl(5), w=0.0, lr=0.1, steps=2),
        hint="Does a gradient point uphill or downhill? Do you compute it again after each step?",
    ),
    "meta_slope": Exercise(
        "the meta-gradient",
        Case(3, theta=6.0, c=0.0, alpha=0.25),
        Case(4, theta=3.0, c=1.0, alpha=1.0),
        hint="The chain rule has two factors. At which point is L' taken, and what is dφ/dθ?",
    ),
    "maml_loss": Exercise(
        ["the query loss", "its slope in theta"],
        Case((9, 3), theta=9.0, support_loss=_bowl(1), query_loss=_bowl(2), alpha=0.25),
        Case((4, -3.2), theta=0.0, support_loss=_bowl(5), query_loss=_bowl(3), alpha=0.1),
        hint="Which loss do you step on, and which do you return? Can grad see how φ depends on θ?",
        measure=lambda f, *args: (f(*args), grad(f)(*args)),
    ),
    "outer_loop": Exercise(
        "the last theta",
        Case(8, theta=9.0, tasks=_TASKS[:1], alpha=0.25, beta=0.5),
        Case(6, theta=9.0, tasks=_TASKS, alpha=0.25, beta=1.0),
        hint="Which function's gradient updates theta? Do you take one step for every task?",
    ),
    "split_arm": Exercise(
        ["the support set's size", "the query set's size", "the rows used", "whether it is random"],
        Case((3, 3, 6, True), rng=default_rng(0), rows=list(range(10, 16))),
        hint="Is the split random, and in the middle? Can a row fall in both halves?",
        measure=_halves,
    ),
    "my_mmd2": Exercise(
        "MMD²",
        Case(1.5 + np.exp(-4) / 2 - 2 / np.e, a=[-1.0, 1.0], b=[0.0, 0.0]),
        Case(2 - 2 * np.exp(-4), a=[0.0], b=[2.0, 2.0, 2.0]),
        hint="Does each of the three means run over all pairs? Which of them is counted twice?",
    ),
    "shrunken_mean": Exercise(
        "the shrunken mean",
        Case(5, y=[4.0, 8.0], prior_mean=2.0, between=3.0, within=2.0),
        hint="What is the variance of a mean of n rows? Towards which value should it shrink?",
    ),
    "posterior_mean": Exercise(
        "the mean at the new rows",
        Case([3, 2, -2], K=_ONES, K_new=[[1.0, 0], [1, 1], [0, 2]], y=[8.0, 0.0], noise=2.0),
        hint="Is `noise` σ or σ², and which entries of K get it? Where do you need @, and not *?",
    ),
    "posterior_variance": Exercise(
        "the variance at the new rows",
        Case([2.5, 2.875, 3], K=_ONES, K_new=[[1, 1], [0.5, 0.5], [0, 0]], before=3.0, noise=2.0),
        hint="Does each row of K_new give one number? Is it the curve's variance, without noise?",
    ),
    "neg_log_likelihood": Exercise(
        "the negative log marginal likelihood",
        Case(1 + np.log(3) / 2 + _LOG_2PI, C=[[2.0, 1.0], [1.0, 2.0]], y=[1.0, -1.0]),
        Case(1.5 * _LOG_2PI, C=np.eye(3), y=[0.0, 0.0, 0.0]),
        hint="Which of the three terms are halved? What is n, and what does slogdet return?",
    ),
    "learn_length": Exercise(
        "the length scale",
        Case(_LENGTH / 2, x=[1.0, 1.5], y=[1.5, 0.5], noise=0.25, lr=1.0, steps=80),
        hint="Is the gradient in ℓ or in log ℓ, and which is returned? Does C hold the noise?",
    ),
}

_PROPENSITIES = [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5], [0.1, 0.8, 0.1], [0.4, 0.4, 0.2]]
_SCORES = [[1, 2, 3], [1, 2, 5], [1, 7, 3], [1, 2, -2]]

_BELIEVING = {
    "conditional_effects": Exercise(
        "the effect in each group",
        Case([0, 3, 8], group=[7, 7, 2, 2, 5, 5], t=[1, 0, 0, 1, 0, 1], y=[9, 1, 4, 4, 2, 5]),
        hint="Which rows does each difference of means use? Are the labels always 0 and 1?",
    ),
    "group_propensities": Exercise(
        "the table of propensity scores",
        Case([[0.5, 0.25, 0.25]] * 4 + [[0, 1, 0]], group=[3, 3, 3, 3, 8], t=[0, 0, 1, 2, 1]),
        hint="In row i's group, what share got arm j? What should each row of the result sum to?",
    ),
    "weighted_means": Exercise(
        "each arm's weighted mean",
        Case([1, 4, 12], t=[0, 2, 1, 2], y=[1, 7, 4, 14], e=_PROPENSITIES),
        hint="Should a row with a small propensity count more or less? What do you divide by?",
    ),
    "dr_scores": Exercise(
        "the table of AIPW scores",
        Case(_SCORES, mu=[[1.0, 2.0, 3.0]] * 4, e=_PROPENSITIES, t=[0, 2, 1, 2], y=[1, 4, 6, 2]),
        hint="For which arm does a row have a residual? What is left in the other arms' columns?",
    ),
    "balanced_error": Exercise(
        "the error",
        Case(5, predicted=[[1, 9]] * 3 + [[9, 3]], t=[0, 0, 0, 1], y=[2, 2, 2, 6]),
        Case(3, predicted=[[1, 2, 3]] * 4, t=[0, 1, 2, 2], y=[1, 4, 4, 6]),
        hint="Which column can y be compared with? Should a big arm count more than a rare one?",
    ),
    "calibration_slope": Exercise(
        "the slope",
        Case(0.5, predicted=[1.0, 2.0, 3.0], score=[5.0, 9.0, 6.0]),
        Case(-1, predicted=[0.0, 0.0, 2.0, 2.0], score=[4, 2, 0, 2]),
        hint="What is the slope of a least-squares line? Does that line have to pass through 0?",
    ),
    "worst_bias": Exercise(
        "the bias",
        Case(15, residuals=[3.0, -3.0], weights=[2.0, 14.0], c_y=0.25, c_d=0.5),
        Case(1.2, residuals=[1.0, 1.0, -5.0], weights=[4.0] * 3, c_y=0.04, c_d=0.2),
        hint="σ and ν are root mean squares, so subtract no mean. Is c_d in the denominator?",
    ),
    "winners_curse": Exercise(
        "the winner's average error",
        Case(2, estimates=[[5, 1, 4], [0, 3, 7]], truths=[[2, 3, 4], [1, 2, 6]]),
        hint="Is the winner chosen by its estimate or by its truth? Are both values the winner's?",
    ),
}

_DOSES = {
    "which_head": Exercise(
        "each range",
        Case([0, 0, 1, 2, 4], s=[0.0, 0.19, 0.39, 0.5, 1.0], ranges=5),
        Case([0, 0, 1, 1, 1], s=[0.0, 0.3, 0.5, 0.9, 1.0], ranges=2),
        hint="Do you round before or after scaling? To which range does the dose 1 belong?",
    ),
    "best_pair": Exercise(
        ["the best arm", "its best dose"],
        Case((1, 20), curves=[[4, 3, 4], [0, 5, 4.5]], doses=[10, 20, 40]),
        Case((2, 15), curves=[[1, 2], [6, 6], [0, 9]], doses=[5, 15]),
        hint="Must the arm that is best on average hold the highest point? Do you return a dose?",
    ),
}


def _adapting(f: Any, theta: Any, *rest: Any) -> tuple[Any, bool, Any]:
    given = theta.copy()
    adapted = f(given, *rest)
    gradient = grad(lambda start: np.sum(f(start, *rest)))(theta)
    return adapted, np.array_equal(given, theta), gradient


_START = {"theta": [9.0, 0.0], "rates": [0.25, 0.1]}
_TASK = {"support_loss": _bowl([1, 5]), "query_loss": _bowl([2, 3])}

_INNER_LOOP = {
    "inner_loop": Exercise(
        ["the adapted theta", "whether the caller's theta is intact", "the result's gradient"],
        Case(([5, 1], True, [0.5, 0.8]), **_START, loss=_bowl([1, 5]), steps=1),
        Case(([3, 1.8], True, [0.25, 0.64]), **_START, loss=_bowl([1, 5]), steps=2),
        hint="Does each weight move by its own learning rate, times its own partial derivative?",
        mistakes={
            "[13, -1]": "That is uphill. Which way does a gradient point?",
            "[5, 1]": "That is one step, and the check asked for two.",
            "[1, 2]": "The second step used the first one's gradient.",
            "False": "Does your update change the caller's array in place, as -= does?",
            "[1, 1]": "The value is right, but grad cannot see how the step depends on theta.",
        },
        measure=_adapting,
    ),
    "meta_objective": Exercise(
        ["the query loss", "its gradient in theta", "its gradient in log_rates"],
        Case((13, [3, -3.2], [-24, -4]), theta=[9.0, 0.0], log_rates=np.log([0.25, 0.1]), **_TASK),
        hint="Does your inner_loop want rates, or their logarithms? And for how many steps?",
        mistakes={
            "58": "That is the query loss before adapting.",
            "32": "That is the support loss. A task is scored on rows that it did not adapt on.",
            "18.01": "The inner step went down the query loss, which it must not see.",
        },
        measure=lambda f, *args: (f(*args), grad(f, 0)(*args), grad(f, 1)(*args)),
    ),
    "rate_gradient": Exercise(
        "the gradient in the rates",
        Case([-96, -40], **_START, **_TASK),
        hint="Which adapted weights move when one rate does, and how fast? Use the chain rule.",
        mistakes={
            "[96, 40]": "Only the sign is wrong. Which way does a larger rate move a weight?",
            "[-224, -60]": "At which weights is the query loss taken?",
            "[-24, -4]": "That is the gradient in the logarithms of the rates.",
        },
    ),
    "reptile_step": Exercise(
        "the new theta",
        Case([7, 2], theta=[9.0, 1.0], rate=0.25, loss=_bowl([1, 5]), steps=1, epsilon=0.5),
        Case([7.5, 1.75], theta=[9.0, 1.0], rate=0.25, loss=_bowl([1, 5]), steps=2, epsilon=0.25),
        hint="Where does the inner loop end, and what share of the way there should theta move?",
        mistakes={
            "[11, 0]": "That moves away from the adapted weights.",
            "[5, 3]": "That is the whole way. Is epsilon unused, or did -= change theta in place?",
        },
    ),
}


def _line(Z: Any, y: Any) -> Any:
    """a learner that fits a straight line"""
    return lambda new: np.polyval(np.polyfit(Z[:, 0], y, 1), new[:, 0])


def _mean(Z: Any, y: Any) -> Any:
    """a learner that fits a constant"""
    return lambda new: np.full(len(new), y.mean())


def _predictions(make: Any, X: Any, t: Any, y: Any, *learners: Any) -> Any:
    settings = dict(zip(["outcome_learner", "effect_learner"], learners, strict=False))
    model = make(**settings).fit(X, t=t, y=y)
    if model._predict(np.zeros((1, 1))) is None:
        raise NotDone
    return model.predict([0, 3])


# The arms lie on the lines y = x, y = 2x + 1 and y = 5 - x.
_TWO_ARMS = {"X": [0, 1, 1, 2, 2, 4], "t": [0, 0, 0, 0, 1, 1], "y": [0, 1, 1, 2, 5, 9]}
_THREE_ARMS = {
    "X": [0, 1, 1, 2, 2, 4, 0, 1, 1, 6],
    "t": [0, 0, 0, 0, 1, 1, 2, 2, 2, 2],
    "y": [0, 1, 1, 2, 5, 9, 5, 4, 4, -1],
}
_LINE_AND_MEAN = {"outcome_learner": _line, "effect_learner": _mean}

_X_LEARNER = {
    "TLearner": Exercise(
        "predict([0, 3])",
        Case([[0, 1], [3, 7]], **_TWO_ARMS, outcome_learner=_line),
        Case([[1, 7, 3], [1, 7, 3]], **_THREE_ARMS, outcome_learner=_mean),
        hint="Which rows does each arm's model see? Does _predict give a column for every arm?",
        measure=_predictions,
    ),
    "imputed_effects": Exercise(
        "each row's imputed effect",
        Case([5, 4, -2], treated=[False, True, False], y=[1, 7, 4], mu0=[2, 3, 3], mu1=[6, 6, 2]),
        hint="Which of a row's two outcomes is observed? Is each effect treated minus untreated?",
    ),
    "XLearner": Exercise(
        "predict([0, 3])",
        Case([[0, 10 / 3], [3, 19 / 3]], **_TWO_ARMS, **_LINE_AND_MEAN),
        Case([[0, 10 / 3, 2], [3, 19 / 3, 5]], **_THREE_ARMS, **_LINE_AND_MEAN),
        Case([[0, 1, 5], [3, 7, 2]], **_THREE_ARMS, outcome_learner=_line, effect_learner=_line),
        hint="g is a share of which rows, and which fit does it weight? Which learner fits τ?",
        measure=_predictions,
    ),
}


def _choice(wanted: list[str], unwanted: list[str], wording: str, hint: str) -> Exercise:
    """An answer without arguments must return the `wanted` names, and no others."""
    names = unwanted + wanted

    def measure(f: Any) -> list[Any]:
        chosen = set(f())
        return [len(chosen - set(names))] + [name in chosen for name in names]

    asks = ["the number of unknown names"] + [wording.format(name) for name in names]
    expected = [0] + [name in wanted for name in names]
    return Exercise(asks, Case(expected), hint=hint, measure=measure)


def _form_of_report(f: Any) -> tuple[int, bool, bool, bool]:
    text = " ".join(f().lower().split())
    sentences = re.split(r"[.!?] ", re.sub(r"\b(e\.g|i\.e|s\.e|vs|et al)\.", "", text))
    interval = re.search(r"\d (to|and) [-+−]?\d", text)
    return len(sentences), "random" in text, "cd4" in text, interval is not None


_REAL_STUDY = {
    "covariates": _choice(
        ["age", "wtkg", "gender", "karnof", "str2", "symptom", "cd40", "cd80"],
        ["pidnum", "arms", "treat", "cd420", "cd820", "offtrt", "cens", "days"],
        "whether {!r} is among them",
        "Which columns describe a patient, and were measured before randomisation?",
    ),
    "difference_of_means": Exercise(
        ["the difference", "its standard error"],
        Case((2, 5), t=[0, 0, 1, 1, 2, 2], y=[1, 7, 2, 10, 20, 20], T0=0, T1=1),
        Case((-14, 4), t=[0, 0, 1, 1, 2, 2], y=[1, 7, 2, 10, 20, 20], T0=2, T1=1),
        hint="Which rows belong to neither arm? Do you add standard errors, or variances?",
    ),
    "holm": Exercise(
        "the adjusted p",
        Case([0.08, 0.03, 0.2], p=[0.04, 0.01, 0.2]),
        Case([0.04, 1, 0.04, 1], p=[0.011, 0.7, 0.01, 0.6]),
        hint="Can a larger p end up below a smaller one, or above 1? Do you restore their order?",
    ),
    "supported_claims": _choice(
        ["A", "D"],
        ["B", "C", "E", "F"],
        "whether claim {} is among them",
        "Which result supports each claim? Is finding no difference the same as there being none?",
    ),
    "five_sentences": Exercise(
        [
            "the number of sentences",
            "whether it mentions randomisation",
            "whether it names the outcome, CD4",
            "whether it has an interval, written like '12 to 34'",
        ],
        Case((5, True, True, True)),
        hint="Is it one string, and would a doctor find in it all that the list below asks for?",
        measure=_form_of_report,
    ),
}

EXERCISES = _TUTORIAL | _BELIEVING | _DOSES | _INNER_LOOP | _X_LEARNER | _REAL_STUDY
