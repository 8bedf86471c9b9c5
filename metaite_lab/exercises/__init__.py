"""The self-checks of the notebooks and assignments. Each tries an answer on small, known cases."""

from collections.abc import Callable
from typing import Any

from metaite_lab.exercises.cases import EXERCISES
from metaite_lab.exercises.checker import Verdict, judge


def check(answer: Callable[..., Any]) -> Verdict:
    """Try the function or class that an exercise asked for. Its name says which exercise."""
    name = getattr(answer, "__name__", None)
    if name is None:
        return Verdict(False, "Give check the function itself: check(pehe), not check(pehe(a, b)).")
    if name not in EXERCISES:
        return Verdict(False, f"No exercise is named {name}. Keep the name that the stub had.")
    return judge(answer, EXERCISES[name])


def solved(*answers: Callable[..., Any]) -> bool:
    """Do all these answers pass? A cell that needs them asks first, and says what it waits for."""
    waiting = [getattr(a, "__name__", repr(a)) for a in answers if not check(a).passed]
    if waiting:
        print(f"This cell waits for: {', '.join(waiting)}. Run it again once they pass.")
    return not waiting
