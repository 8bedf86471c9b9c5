"""What `metaite estimate` made of the user's file, told before anything is fitted."""

from collections.abc import Iterator

import numpy as np

from metaite_lab.reader import Study

_WIDTH = 100


def describe(study: Study) -> str:
    """The columns, the arms and the warnings."""
    return "\n".join([*_lines(study), *(f"Warning: {text}" for text in study.warnings)])


def _lines(study: Study) -> Iterator[str]:
    values = np.unique(study.y)
    kind = f"a number, {study.trial.outcome}"
    if values.tolist() == [0, 1]:
        kind = "yes or no, so effects are changes in probability"
    elif len(values) == 2:
        kind = f"two values, {values[0]:g} and {values[1]:g}, of which {values[1]:g} counts as high"
    yield f"Read {len(study.X):,} rows from {study.sheet.path.name}."
    yield f"Outcome {study.outcome!r}: {kind}."
    sizes = [f"{arm!r}: {np.sum(study.t == j):,} rows" for j, arm in enumerate(study.arms)]
    sizes[study.control] += " (the control; see --control)"
    yield from _listed("Arms", sizes)
    taken = [f"{name} ({how})" for name, how in study.taken.items()]
    yield from _listed("Covariates", taken or ["none"])
    if study.left_out:
        left_out = study.left_out.items()
        named = [name if why == "dropped" else f"{name} ({why})" for name, why in left_out]
        yield from _listed("Left out", named)


def _listed(title: str, items: list[str]) -> Iterator[str]:
    """Lines that break between items, and never inside one."""
    line = f"{title}: {items[0]}"
    for item in items[1:]:
        if len(line) + len(item) + 3 > _WIDTH:
            yield f"{line},"
            line = f"  {item}"
        else:
            line += f", {item}"
    yield f"{line}."
