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


class Formula(NamedTuple):
    """A function to pass to an answer, with the text that stands for it in a message."""

    text: str
    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


class Case:
    """What an answer should give for some named arguments."""

    def __init__(self, expected: Any, /, **inputs: Any) -> None:
        self.expected = expected
        self.inputs = inputs


class Exercise:
    """`asks` names the value or values that the answer returns, or else measure(answer, *inputs).

    `mistakes` has a sharper hint for each wrong value that a typical mistake gives.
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

    def hint_for(self, fault: str) -> str:
        for wrong_value, hint in self.mistakes.items():
            if fault.endswith(f"but is {wrong_value}."):
                return hint
        return self.hint


class NotDone(Exception):
    """The answer is still a stub."""


def judge(answer: Callable[..., Any], exercise: Exercise) -> Verdict:
    for case in exercise.cases:
        try:
            fault = _attempt(answer, exercise, case)
        except NotDone:
            return Verdict(False, "Not done yet: it returns nothing.")
        if fault:
            given = [f"    {name} = {_text(value)}" for name, value in case.inputs.items()]
            opening = "Not yet. The check gave it" if given else "Not yet."
            hint = f"Hint: {exercise.hint_for(fault)}"
            return Verdict(False, "\n".join([opening, *given, fault, hint]))
    return Verdict(True, "Correct.")


def _attempt(answer: Callable[..., Any], exercise: Exercise, case: Case) -> str:
    """What is wrong with the answer on this case, or "" if nothing is."""
    result = None

    def call(*args: Any, **settings: Any) -> Any:
        nonlocal result
        result = None  # and stays so if the answer raises
        result = answer(*args, **settings)
        if result is None or result is Ellipsis:
            raise NotDone
        return result

    arguments = [_fresh(value) for value in case.inputs.values()]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a NaN or a lost gradient shows as a wrong value
            found = exercise.measure(call, *arguments)
        return _fault(found, exercise.asks, case.expected)
    except NotDone:
        raise
    except Exception as error:
        if result is None or isinstance(answer, type):
            return _raised(error, answer)
        return f"It returned {_text(result)}, which is not the kind of result that was asked for."


def _raised(error: Exception, answer: Callable[..., Any]) -> str:
    """The error, with the answer's own line in place of a traceback."""
    lines = [f"It raised {type(error).__name__}: {error}"]
    bodies = vars(answer).values() if isinstance(answer, type) else [answer]
    files = {body.__code__.co_filename for body in bodies if hasattr(body, "__code__")}
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame.line for frame in frames if frame.filename in files and frame.line]
    if own:
        lines.append(f"in your line: {own[-1]}")
    if "ArrayBox" in str(error):
        lines.append(
            "An ArrayBox is a value that grad is following. It cannot pass through float(), or be "
            "changed in place."
        )
    return "\n".join(lines)


def _fresh(value: Any) -> Any:
    """A copy, so that an answer which changes its arguments cannot spoil the next check."""
    if isinstance(value, list):
        return np.array(value)
    return copy.deepcopy(value)


def _fault(result: Any, asks: str | list[str], expected: Any) -> str:
    """A sentence on the first value that is not as expected, or "" if all are."""
    if isinstance(asks, str):
        return _fault([result], [asks], [expected])
    if not isinstance(result, (tuple, list, np.ndarray)) or len(result) != len(asks):
        return f"It should return {' and '.join(asks)}, but returned {_text(result)}."
    for value, name, wanted in zip(result, asks, expected, strict=True):
        opening = f"{name[0].upper()}{name[1:]} should be {_text(wanted)}"
        found = _numbers(value)
        if found is None and _ragged(value):
            return f"{opening}, but is {_text(value)}, whose rows differ in length."
        if found is None:
            return f"{opening}, but is {_text(value)}, which is no number or array of numbers."
        if found.shape != np.shape(wanted):
            return f"{opening}, {_shape(wanted)}, but is {_text(value)}, {_shape(found)}."
        if not np.allclose(found, wanted, rtol=1e-5, atol=1e-6):
            return f"{opening}, but is {_text(value)}."
    return ""


def _numbers(value: Any) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


def _ragged(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    return len({len(row) for row in value if isinstance(row, (list, tuple)) or np.ndim(row)}) > 1


def _shape(value: Any) -> str:
    return f"of shape {np.shape(value)}" if np.ndim(value) else "a single number"


def _text(value: Any) -> str:
    """Seven digits, so that two values which differ beyond the tolerance never look the same."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, Formula):
        return value.text
    if isinstance(value, np.random.Generator):
        return "a random generator"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(key)}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        shown = [_text(item) for item in value[:16]]
        if len(value) > 16:
            shown.append("…")
        return f"[{', '.join(shown)}]"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)
