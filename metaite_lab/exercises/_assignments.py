"""The self-checks of the three assignments in docs/assignments."""

import re
from typing import Any

import autograd.numpy as np
from autograd import grad

from metaite_lab.exercises._checker import Case, Exercise, Formula, NotDone


def _bowl(*centre: float) -> Formula:
    text = f"lambda w: np.sum((w - np.array({list(centre)})) ** 2)"
    return Formula(text, lambda w: np.sum((w - np.array(centre)) ** 2))


def _adapting(f: Any, theta: Any, *rest: Any) -> tuple[Any, bool, Any]:
    given = theta.copy()
    adapted = f(given, *rest)
    gradient = grad(lambda start: np.sum(f(start, *rest)))(theta)
    return adapted, np.array_equal(given, theta), gradient


def _with_both_gradients(f: Any, *args: Any) -> tuple[Any, Any, Any]:
    return f(*args), grad(f, 0)(*args), grad(f, 1)(*args)


_START = {"theta": [9.0, 0.0], "rates": [0.25, 0.1]}
_TASK = {"support_loss": _bowl(1, 5), "query_loss": _bowl(2, 3)}

_INNER_LOOP = {
    "inner_loop": Exercise(
        ["the adapted theta", "whether the caller's theta is intact", "the result's gradient"],
        Case(([5, 1], True, [0.5, 0.8]), **_START, loss=_bowl(1, 5), steps=1),
        Case(([3, 1.8], True, [0.25, 0.64]), **_START, loss=_bowl(1, 5), steps=2),
        hint="Each weight moves by its own rate times its own slope.",
        mistakes={
            "[13, -1]": "That is uphill. Which way does a gradient point?",
            "[5, 1]": "That is one step, and the check asked for two.",
            "[1, 2]": "The second step used the first one's gradient.",
            "False": "-= changes the caller's array in place. Write theta = theta - ... instead.",
            "[1, 1]": "The value is right, but grad cannot see how the step depends on theta.",
        },
        measure=_adapting,
    ),
    "meta_objective": Exercise(
        ["the query loss", "its gradient in theta", "its gradient in log_rates"],
        Case((13, [3, -3.2], [-24, -4]), theta=[9.0, 0.0], log_rates=np.log([0.25, 0.1]), **_TASK),
        hint="Your inner_loop wants the rates themselves, and not their logarithms, for one step.",
        mistakes={
            "58": "That is the query loss before adapting.",
            "32": "That is the support loss. A task is judged on rows that it did not adapt on.",
            "18.01": "The inner step went down the query loss, which it must not see.",
        },
        measure=_with_both_gradients,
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
        Case([7, 2], theta=[9.0, 1.0], rate=0.25, loss=_bowl(1, 5), steps=1, epsilon=0.5),
        Case([7.5, 1.75], theta=[9.0, 1.0], rate=0.25, loss=_bowl(1, 5), steps=2, epsilon=0.25),
        hint="Adapt with your inner_loop, and go the share epsilon of the way to where it ended.",
        mistakes={
            "[11, 0]": "That moves away from the adapted weights.",
            "[5, 3]": "That is the whole way. Is epsilon unused, or did -= change theta in place?",
        },
    ),
}


def _fit_line(Z: Any, y: Any) -> Any:
    slope, intercept = np.polyfit(Z[:, 0], y, 1)
    return lambda new: intercept + slope * new[:, 0]


def _predictions(make: Any, X: Any, t: Any, y: Any, *learners: Any) -> Any:
    settings = dict(zip(["outcome_learner", "effect_learner"], learners, strict=False))
    model = make(**settings).fit(X, t=t, y=y)
    if model._predict(np.zeros((1, 1))) is None:
        raise NotDone
    return model.predict([0, 3])


_LINE = Formula("a learner that fits a straight line", _fit_line)
_MEAN = Formula("a learner that fits a constant", lambda Z, y: lambda new: y.mean() + 0 * new[:, 0])
# The arms lie on the lines y = x, y = 2x + 1 and y = 5 - x.
_TWO_ARMS = {"X": [0, 1, 1, 2, 2, 4], "t": [0, 0, 0, 0, 1, 1], "y": [0, 1, 1, 2, 5, 9]}
_THREE_ARMS = {
    "X": [0, 1, 1, 2, 2, 4, 0, 1, 1, 6],
    "t": [0, 0, 0, 0, 1, 1, 2, 2, 2, 2],
    "y": [0, 1, 1, 2, 5, 9, 5, 4, 4, -1],
}
_LINE_AND_MEAN = {"outcome_learner": _LINE, "effect_learner": _MEAN}

_X_LEARNER = {
    "TLearner": Exercise(
        "predict([0, 3])",
        Case([[0, 1], [3, 7]], **_TWO_ARMS, outcome_learner=_LINE),
        Case([[1, 7, 3], [1, 7, 3]], **_THREE_ARMS, outcome_learner=_MEAN),
        hint="In _fit, call self.outcome_learner on each arm's rows, and keep the functions. In "
        "_predict, return (n, k): np.column_stack puts their answers side by side.",
        measure=_predictions,
    ),
    "imputed_effects": Exercise(
        "each row's imputed effect",
        Case([5, 4, -2], treated=[False, True, False], y=[1, 7, 4], mu0=[2, 3, 3], mu1=[6, 6, 2]),
        hint="Both are treated minus untreated. A treated row has its own y and a predicted "
        "control outcome; a control row has a predicted treated outcome and its own y.",
    ),
    "XLearner": Exercise(
        "predict([0, 3])",
        Case([[0, 10 / 3], [3, 19 / 3]], **_TWO_ARMS, **_LINE_AND_MEAN),
        Case([[0, 10 / 3, 2], [3, 19 / 3, 5]], **_THREE_ARMS, **_LINE_AND_MEAN),
        Case([[0, 1, 5], [3, 7, 2]], **_THREE_ARMS, outcome_learner=_LINE, effect_learner=_LINE),
        hint="For each arm j, use the rows of arms 0 and j alone. With g the share of arm j among "
        "those, the effect is g·(the fit to arm 0's rows) + (1 - g)·(the fit to arm j's rows).",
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
        "Keep all that describes a patient and was known before the arm was drawn, and no more.",
    ),
    "difference_of_means": Exercise(
        ["the difference", "its standard error"],
        Case((2, 5), t=[0, 0, 1, 1, 2, 2], y=[1, 7, 2, 10, 20, 20], T0=0, T1=1),
        Case((-14, 4), t=[0, 0, 1, 1, 2, 2], y=[1, 7, 2, 10, 20, 20], T0=2, T1=1),
        hint="Use the rows of T0 and T1 alone. Each mean has the variance var(ddof=1) / its rows; "
        "add the two variances, and then take the root.",
    ),
    "holm": Exercise(
        "the adjusted p",
        Case([0.08, 0.03, 0.2], p=[0.04, 0.01, 0.2]),
        Case([0.04, 1, 0.04, 1], p=[0.011, 0.7, 0.01, 0.6]),
        hint="Sort, multiply by m, m - 1, ..., 1, take the running maximum (np.maximum.accumulate) "
        "and cap at 1. Then put the values back in the order that they came in.",
    ),
    "supported_claims": _choice(
        ["A", "D"],
        ["B", "C", "E", "F"],
        "whether claim {} is among them",
        "For each claim, find the figure that bears it out. Failing to find a difference is not "
        "finding that there is none, and the outcome is a blood count at 20 weeks.",
    ),
    "five_sentences": Exercise(
        [
            "the number of sentences",
            "whether it mentions randomisation",
            "whether it names the outcome, CD4",
            "whether it has an interval, written like '12 to 34'",
        ],
        Case((5, True, True, True)),
        hint="Return one string. This check sees only its form; the list below judges the rest.",
        measure=_form_of_report,
    ),
}

ASSIGNMENTS = _INNER_LOOP | _X_LEARNER | _REAL_STUDY
