"""Runs an answer on an exercise's cases, and describes the first thing that is wrong."""

import copy
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Verdict(NamedTuple):
    """What `check` found. A notebook shows the message."""

    passed: bool
    message: str

    def __repr__(self) -> str:
        return self.message


class Case:
    """What an answer should give for some named arguments. It gets each list as an array."""

    def __init__(self, expected: Any, /, **inputs: Any) -> None:
        self.expected = expected
        self.inputs = {k: np.array(v) if isinstance(v, list) else v for k, v in inputs.items()}


class Exercise:
    """Some cases, and what to tell a student whose answer fails one of them.

    The check compares measure(answer, *inputs) with each case's expected value. By default that is
    just what the answer returns. `asks` names the value, or lists the names of several values.
    `mistakes` maps the wrong value that a typical mistake gives to a more specific hint.
    """

    def __init__(
        self,
        asks: str | list[str],
        *cases: Case,
        hint: str,
        mistakes: dict[str, str] | None = None,
        measure: Callable[..., Any] = lambda answer, *inputs: answer(*inputs),
    ) -> None:
        self.asks = asks
        self.cases = cases
        self.hint = hint
        self.mistakes = mistakes or {}
        self.measure = measure


class NotDone(Exception):
    """The answer is still a stub."""


class Wrong(Exception):
    """The answer is wrong. The arguments are a sentence that says how, and any wrong value."""


def judge(answer: Callable[..., Any], exercise: Exercise) -> Verdict:
    """Try the cases in order, and report the first that fails, with its inputs and a hint."""
    for case in exercise.cases:
        try:
            _compare(_run(answer, exercise, case), exercise.asks, case.expected)
        except NotDone:
            return Verdict(False, "Not done yet: it returns nothing.")
        except Wrong as wrong:
            given = [f"    {name} = {_text(value)}" for name, value in case.inputs.items()]
            opening = "Not yet. The check gave it" if given else "Not yet."
            hint = exercise.mistakes.get(wrong.args[-1], exercise.hint)
            return Verdict(False, "\n".join([opening, *given, wrong.args[0], f"Hint: {hint}"]))
    return Verdict(True, "Correct.")


def _run(answer: Callable[..., Any], exercise: Exercise, case: Case) -> Any:
    """Measure the answer on copies of the inputs, so that it cannot spoil the next check."""
    result = None

    def call(*args: Any, **settings: Any) -> Any:
        nonlocal result
        result = None  # and stays so if the answer raises
        result = answer(*args, **settings)
        if result is None or result is Ellipsis:
            raise NotDone
        return result

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a NaN or a lost gradient shows as a wrong value
            return exercise.measure(call, *copy.deepcopy(case.inputs).values())
    except NotDone:
        raise
    except Exception as error:
        if result is None or isinstance(answer, type):
            raise Wrong(_raised(error, answer)) from error
        raise Wrong(f"It returned {_text(result)}, which is the wrong kind of result.") from error


def _raised(error: Exception, answer: Callable[..., Any]) -> str:
    """The error, with the answer's own line in place of a traceback."""
    bodies = vars(answer).values() if isinstance(answer, type) else [answer]
    files = {body.__code__.co_filename for body in bodies if hasattr(body, "__code__")}
    frames = traceback.extract_tb(error.__traceback__)
    own = [f"in your line: {f.line}" for f in frames if f.filename in files and f.line]
    lines = [f"It raised {type(error).__name__}: {error}", *own[-1:]]
    if "ArrayBox" in str(error):
        lines.append("grad is tracing that ArrayBox, so do not use float() or -= on it.")
    return "\n".join(lines)


def _compare(result: Any, asks: str | list[str], expected: Any) -> None:
    if isinstance(asks, str):
        result, asks, expected = [result], [asks], [expected]
    if isinstance(result, np.ndarray):
        result = result.tolist()
    if not isinstance(result, (tuple, list)) or len(result) != len(asks):
        raise Wrong(f"It should return {' and '.join(asks)}, but returned {_text(result)}.")
    for value, name, wanted in zip(result, asks, expected, strict=True):
        fault = f"{name[0].upper()}{name[1:]} should be {_text(wanted)}, but is {_text(value)}"
        try:
            found = np.asarray(value).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            raise Wrong(f"{fault}, which is not a number or a rectangular array.") from None
        if found.shape != np.shape(wanted):
            raise Wrong(f"{fault}, of shape {found.shape} in place of {np.shape(wanted)}.")
        if not np.allclose(found, wanted, rtol=1e-5, atol=1e-6):
            raise Wrong(f"{fault}.", _text(value))


def _text(value: Any) -> str:
    """Seven digits, so that two values which differ beyond the tolerance never look the same."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if callable(value):  # a case's function is shown by its docstring
        return value.__doc__ or "a function"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_text, value[:16]))}{', …' if len(value) > 16 else ''}]"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)
