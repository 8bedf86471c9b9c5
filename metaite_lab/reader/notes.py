"""What was made of a file, in words; and warnings, which change nothing in the fit."""

from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np

from metaite_lab.reader import doubts
from metaite_lab.reader.cells import Cells
from metaite_lab.reader.columns import Column, Numbers
from metaite_lab.reader.roles import Roles, Trial

_MANY = 12


def listed(items: Collection[str]) -> str:
    more = f" and {len(items) - _MANY:,} more" if len(items) > _MANY else ""
    return ", ".join([*items][:_MANY]) + more


def describe(
    roles: Roles, trial: Trial, covariates: list[Column], left_out: dict[str, str]
) -> Iterator[str]:
    yield f"Read {len(trial.kept):,} rows from {roles.table.path.name}."
    yield f"Outcome: {trial.outcome.name!r}, {trial.outcome._replace(values=trial.y)}."
    sizes = np.bincount(trial.arms.values)
    arms = ", ".join(map("{!r} has {:,} rows".format, trial.arms.labels, sizes))
    if len(sizes) > _MANY:
        arms = f"{len(sizes)}, with {sizes.min():,} to {sizes.max():,} rows each"
    yield f"Arms: {arms}. The control is {trial.control!r} (see --control)."
    if trial.blocks:
        yield f"Blocks: {listed([f'{n} ({b.max() + 1:,})' for n, b in trial.blocks.items()])}."
    changed_first = sorted(covariates, key=lambda column: len(column.names_in_x()) == 1)
    yield f"Covariates: {listed([f'{c.name} ({c})' for c in changed_first]) or 'none'}."
    if left_out:
        yield f"Left out: {listed([name + why for name, why in left_out.items()])}."
    for warning in [*trial.warnings, *_signs(roles, trial, covariates)]:
        yield f"Warning: {warning}"


def _signs(roles: Roles, trial: Trial, covariates: list[Column]) -> Iterator[str]:
    numbers = [column for column in covariates if isinstance(column, Numbers)]
    far = []
    for name, values, *_ in [trial.outcome, *numbers]:
        if len(rows := np.flatnonzero(doubts.far(values))):
            first = f"{values[rows[0]]:.12g} on line {roles.table.lines[rows[0]]}"
            far.append(f"{len(rows):,} in {name!r} ({first})")
    if far:
        yield f"Far values count as they stand: {listed(far)}."
    if codes := [repr(c.name) for c in numbers if doubts.jumps(c.values[trial.kept], trial.y)]:
        yield f"Codes, and not quantities? Then use --categorical or --cluster: {listed(codes)}."
    unused = (Cells(roles.table, j, ()) for j in sorted(roles.rest - roles.used))
    for name, values, *_ in chain(covariates, ((c.name, c.index) for c in unused)):
        if not roles.options.cluster and doubts.fixes_arm(values[trial.kept], trial.arms.values):
            yield f"{name!r} fixes the arm. If it names a person or place, use --cluster {name!r}."
