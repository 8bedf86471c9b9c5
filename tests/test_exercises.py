"""The self-checks of the notebooks and assignments tell right from wrong, and say what is wrong."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from unittest.mock import Mock

import autograd.numpy as np
import nbformat
import pytest
from autograd import grad
from autograd.tracer import getval
from tutorial_seeds import CLAIMS, ROOT, solution

from estimator import Estimator
from metaite_lab.exercises import check, solved
from metaite_lab.exercises.cases import EXERCISES

# What a student might write, as a change to the solution.
MISTAKES = [
    ("average_effect", "[:, 1] - outcomes[:, 0]", "[:, 0] - outcomes[:, 1]"),
    ("adjusted_effect", "inside.mean() * gap", "gap / len(np.unique(group))"),
    ("adjusted_effect", "np.unique(group)", "(0, 1)"),
    ("pehe", "np.sqrt(np.mean((tau_hat - tau) ** 2))", "np.mean(np.abs(tau_hat - tau))"),
    ("descend", "w - lr", "w + lr"),
    ("meta_slope", " * (1 - 2 * alpha)", ""),
    ("maml_loss", "grad(support_loss)", "grad(query_loss)"),
    ("outer_loop", "grad(maml_loss)(theta, support_loss, query_loss, alpha)", "theta"),
    ("outer_loop", "in tasks", "in tasks[:1]"),
    ("split_arm", "rng.permutation(rows)", "rows"),
    ("split_arm", "len(rows) // 2", "5"),
    ("my_mmd2", "2 * k(a, b)", "k(a, b)"),
    ("shrunken_mean", "within / len(y)", "within"),
    ("shrunken_mean", "between / (", "within / len(y) / ("),
    ("shrunken_mean", "prior_mean + weight * (y.mean() - prior_mean)", "weight * y.mean()"),
    ("posterior_mean", "noise * np.eye", "noise**2 * np.eye"),
    ("posterior_variance", "before - k", "before + noise - k"),
    ("posterior_variance", "before - k", "1 - k"),
    ("neg_log_likelihood", "len(y) * ", "2 * "),
    ("neg_log_likelihood", "slogdet(C)[1]", "det(C)"),
    ("learn_length", "return np.exp(log_length)", "return log_length"),
    ("learn_length", "- lr", "+ lr"),
    ("conditional_effects", "np.unique(group)", "(0, 1)"),
    ("group_propensities", "t.max() + 1", "2"),
    ("weighted_means", "1 / e[", "e["),
    ("weighted_means", "e.shape[1]", "2"),
    ("dr_scores", "got * ", ""),
    ("balanced_error", "[squares[t == arm].mean() for arm in np.unique(t)]", "squares"),
    ("balanced_error", "np.unique(t)", "(0, 1)"),
    ("calibration_slope", " - predicted.mean()", ""),
    ("worst_bias", "np.sqrt(np.mean(weights**2))", "np.std(weights)"),
    ("worst_bias", "1 - c_d", "1 - c_y"),
    ("winners_curse", "truths[trials, winners]", "truths.max(axis=1)"),
    ("winners_curse", "estimates.argmax", "truths.argmax"),
    ("which_head", "np.floor(s * ranges)", "np.floor(s) * ranges"),
    ("best_pair", "max(axis=1)", "mean(axis=1)"),
    ("best_pair", "curves.max(axis=1)", "curves[:2].max(axis=1)"),
    ("inner_loop", "rates *", "np.mean(rates) *"),
    ("inner_loop", "theta = theta -", "theta -="),
    ("meta_objective", "np.exp(log_rates)", "log_rates"),
    ("rate_gradient", "theta - rates * support_gradient", "theta"),
    ("reptile_step", "theta + epsilon", "theta - epsilon"),
    ("TLearner", "np.unique(arm)", "(0, 1)"),
    ("imputed_effects", "mu1 - y", "y - mu1"),
    ("XLearner", "g = treated.sum()", "g = control.sum()"),
    ("XLearner", "(control.sum() + treated.sum())", "len(y)"),
    ("XLearner", "self.effect_learner", "self.outcome_learner"),
    ("covariates", '"cd80"', '"cd80", "offtrt"'),
    ("difference_of_means", "ddof=1", "ddof=0"),
    ("difference_of_means", "t == T0", "t != T1"),
    ("holm", "np.maximum.accumulate(scaled)", "scaled"),
    ("holm", "adjusted[order]", "adjusted[:]"),
    ("supported_claims", '"D"', '"D", "B"'),
    ("five_sentences", "could be missed.", "could be missed. Or not."),
]


def solutions_in(path):
    """The code of each of a notebook's solutions, by the name that it defines."""
    blocks = solution(ROOT / path) if "assignments" in path else []
    for cell in nbformat.read(ROOT / path, as_version=4).cells:
        if cell.source.startswith("<details>"):
            blocks += re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL)
    named = {re.search(r"(?:def|class) (\w+)|$", block)[1]: block for block in blocks}
    return {name: block for name, block in named.items() if name in EXERCISES}


SOLUTIONS = {path: solutions_in(path) for path in CLAIMS}


def define(*sources):
    names = dict(np=np, grad=grad, dataclass=dataclass, Callable=Callable, Estimator=Estimator)
    # In place of the notebooks' own, with which test_tutorial.py runs the same solutions.
    names |= dict(smoother=None, t=[0], found=Mock(), span=lambda estimate: "2 (1 to 3)")
    names |= dict(rbf=lambda a, b, length: np.exp(-((a[:, None] - b) ** 2) / (2 * length**2)))
    for source in sources:
        exec(source, names)
    return names


def answer_to(name, right="", wrong=""):
    """An exercise's solution, with one change, beside the others of its notebook."""
    (path,) = (path for path in SOLUTIONS if name in SOLUTIONS[path])
    numpy = re.search(r"import \S*numpy as np", (ROOT / path).read_text(encoding="utf-8"))[0]
    changed = SOLUTIONS[path][name].replace(right, wrong)
    return define(numpy, *SOLUTIONS[path].values(), changed)[name]


@pytest.mark.parametrize("name", EXERCISES)
def test_the_solution_passes_and_has_a_mistake_to_test(name):
    assert check(answer_to(name)).message == "Correct."
    assert name in [mistake[0] for mistake in MISTAKES]


@pytest.mark.parametrize(("name", "right", "wrong"), MISTAKES)
def test_a_typical_mistake_gets_a_hint(name, right, wrong):
    verdict = check(answer_to(name, right, wrong))
    assert not verdict.passed and "Hint" in verdict.message


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"),
    [
        ("inner_loop", "theta - rates", "theta + rates", "uphill"),
        ("inner_loop", "range(steps)", "range(1)", "asked for two"),
        ("inner_loop", "grad(loss)(theta)", "grad(loss)(np.array([9.0, 0.0]) + 0 * theta)", "see"),
        ("inner_loop", "theta = theta -", "theta -=", "in place"),
        ("meta_objective", "support_loss, 1", "support_loss, 0", "before adapting"),
        ("meta_objective", "return query_loss", "return support_loss", "the support loss"),
        ("meta_objective", "support_loss, 1", "query_loss, 1", "must not see"),
        ("rate_gradient", "return -", "return ", "Only the sign"),
        ("rate_gradient", "theta - rates * support_gradient", "theta", "At which weights"),
        ("rate_gradient", "return -", "return -rates * ", "logarithms"),
        ("reptile_step", "theta + epsilon", "theta - epsilon", "away from"),
        ("reptile_step", "epsilon * ", "", "the whole way"),
    ],
)
def test_the_first_assignments_hint_fits_the_mistake(name, right, wrong, hint):
    assert hint in check(answer_to(name, right, wrong)).message.partition("Hint:")[2]


def test_a_message_shows_the_input_and_names_the_value():
    def pehe(tau_hat, tau):
        return np.mean(np.abs(tau_hat - tau))

    lines = check(pehe).message.splitlines()
    assert lines[1:4] == [
        "    tau_hat = [1, 1]",
        "    tau = [2, -6]",
        "The error should be 5, but is 4.",
    ]


def test_a_first_order_answer_is_told_that_only_its_slope_is_wrong():
    def maml_loss(theta, support_loss, query_loss, alpha):
        return query_loss(theta - alpha * grad(support_loss)(getval(theta)))

    assert "Its slope in theta should be 3, but is 6." in check(maml_loss).message


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("5.0002", "should be 5, but is 5.0002."),
        ("[5]", "should be 5, but is [5], of shape (1,) in place of ()."),
        ("'5'", "but is '5', which is not a number"),
        ("{0: 5}", "but is {0: 5}, which is not a number"),
        ("[np.ones(2), np.ones(1)]", "but is [[1, 1], [1]], which is not a number or a rect"),
        ("np.sqrt(-1.0)", "but is nan."),
        ("c", "It raised NameError"),
        ("...", "Not done yet"),
    ],
)
def test_a_near_miss_never_looks_like_the_right_answer(body, said):
    assert said in check(define(f"def pehe(a, b): return {body}")["pehe"]).message


@pytest.mark.parametrize("name", EXERCISES)
def test_no_result_makes_the_check_itself_fail(name):
    for result in ["text", -7, [[1, 2], [3]], {"a": 1}, print, np.array(0.5), []]:
        message = check(Mock(return_value=result, __name__=name)).message
        assert message.startswith("Not yet") and "Hint" in message and "It raised" not in message


def test_an_error_is_shown_with_the_answers_own_line():
    def maml_loss(theta, support_loss, query_loss, alpha):
        adapted = float(theta - alpha * grad(support_loss)(theta))
        return query_loss(adapted)

    @dataclass(eq=False, kw_only=True)
    class TLearner(Estimator):
        outcome_learner: Callable

        def _fit(self, Z, arm, y, rng):
            self.first = y[len(y)]

    message = check(maml_loss).message
    assert "in your line: adapted = float(" in message and "grad is tracing" in message
    assert "in your line: self.first = y[len(y)]" in check(TLearner).message


def test_a_misused_check_says_how_to_use_it():
    assert "the function itself" in check(2.5).message
    assert "No exercise is named <lambda>" in check(lambda: 0).message


def test_an_answer_that_changes_its_input_does_not_spoil_the_next_check():
    def pehe(tau_hat, tau):
        tau_hat -= tau
        return np.sqrt(np.mean(tau_hat**2))

    assert check(pehe).passed and check(pehe).passed


def test_a_cell_that_waits_names_what_it_waits_for(capsys):
    done = answer_to("pehe")
    stub = define("def holm(p): ...")["holm"]
    assert solved(done) and not solved(done, stub)
    assert "waits for: holm." in capsys.readouterr().out
