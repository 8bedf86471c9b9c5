"""Which column plays which part, and each row's arm, outcome and cluster."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader._cells import (
    Cells,
    amount,
    amounts,
    answers,
    has_letters,
    is_gap,
    is_missing,
    unit_of,
)
from metaite_lab.reader._columns import FEW, Categories, Numbers, as_numbers
from metaite_lab.reader._sheet import Table, normal

MAX_ARMS = 20
_NEGATION = re.compile(r"(^|[^a-z])(no|un)")  # as in 0_no, not cured and unchecked


class Roles(NamedTuple):
    """Columns by name. The fields are the flags of `metaite estimate`."""

    treatment: str
    outcome: str
    drop: Sequence[str] = ()
    covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    by: Sequence[str] = ()
    cluster: str | None = None
    skip_incomplete: bool = False
    control: str | None = None


class Trial(NamedTuple):
    kept: Array  # (n,): whether a row is complete
    arms: Categories  # of the kept rows
    outcome: Numbers  # of every row
    warnings: list[str]

    def find_arm(self, label: str) -> int:
        """The position of the arm that the user means: by its spelling, or else by its value."""
        for form in (normal, lambda text: amount(normal(text), ".")):
            known = [form(arm) for arm in self.arms.labels]
            if form(label) is not None and form(label) in known:
                return known.index(form(label))
        arms = ", ".join(map(repr, self.arms.labels))
        raise ValueError(f"There is no arm {label!r}. The arms are {arms}.")


def find_all(sheet: Table, names: str | Sequence[str] | None) -> set[int]:
    listed = [names] if isinstance(names, str) else names or []
    return {j for name in listed for j in sheet.find(name)}


def cells_of(sheet: Table, name: str) -> Cells:
    """Columns may share this name only if they are copies."""
    first, *others = found = sheet.find(name)
    if any(sheet.column(j) != sheet.column(first) for j in others):
        count = len(found)
        raise ValueError(f"{sheet.path} has {count} columns named {name!r}. Rename all but one.")
    return Cells(sheet, first)


def find_covariates(sheet: Table, roles: Roles) -> tuple[list[int], dict[int, str]]:
    """The covariates, and the reason why each other column, but arm and outcome, is left out."""
    flags = ["treatment", "outcome", "covariates", "drop", "by", "cluster", "categorical"]
    named = {flag: find_all(sheet, getattr(roles, flag)) for flag in flags}
    clashes = [("treatment", flag) for flag in flags[1:-1]]
    clashes += [("outcome", flag) for flag in flags[2:]]
    for one, other in [*clashes, ("covariates", "drop")]:
        if named[one] & named[other]:
            raise ValueError(f"--{one} and --{other} must name different columns.")

    asked_for = named["covariates"] | (named["categorical"] - named["drop"])
    rest = sorted(set(range(len(sheet.names))) - named["treatment"] - named["outcome"])
    left_out = {}
    for j in sorted(set(rest) - asked_for):
        if j in named["cluster"]:
            left_out[j] = "the clusters"
        elif j in named["drop"] or roles.covariates:
            left_out[j] = "dropped"
        elif j not in named["by"] and _names_rows(sheet, j):
            left_out[j] = "it only counts or names the rows; --covariates can keep it"
    return [j for j in rest if j not in left_out], left_out


def _names_rows(sheet: Table, j: int) -> bool:
    """A count from 0 or 1, or a first column under the heading that R or pandas gives row names."""
    heading = normal(sheet.header[j])
    if j == 0 and heading in ("", "rownames", "unnamed: 0"):
        return bool(heading) or len(set(sheet.column(j))) == len(sheet.rows)
    start = 0 if sheet.rows[0][j].strip() == "0" else 1
    return all(row[j].strip() == str(i) for i, row in enumerate(sheet.rows, start))


def read_trial(sheet: Table, roles: Roles, marks: set[str]) -> tuple[Trial, Array | None]:
    """The arms and the outcome, and each kept row's cluster as a whole number."""
    arm = cells_of(sheet, roles.treatment)
    outcome = cells_of(sheet, roles.outcome)
    cluster = None if roles.cluster is None else cells_of(sheet, roles.cluster)
    literal = bool(find_all(sheet, roles.treatment) & find_all(sheet, roles.categorical))
    no_arm = ~arm.where(bool) if literal else arm.where(is_missing)
    warnings = _tick_box(arm)
    if warnings:
        no_arm[:] = False
    y, about_y = _outcome(outcome, marks)

    needed = [(arm, no_arm, f" If NA or - names an arm, use --categorical {arm.name!r}.")]
    needed.append((outcome, np.isnan(y.values), ""))
    if cluster:
        needed.append((cluster, cluster.where(is_missing), " Here every row needs a cluster."))
    kept = ~np.any([missing for _, missing, _ in needed], axis=0)
    for cells, missing, advice in [] if roles.skip_incomplete else needed:
        why = f": a missing value, in {missing.sum():,} of {len(missing):,} rows in all."
        cure = "Fill those in, or leave them out with --skip-incomplete."
        cells.refuse(missing, f"{why} {cure}{advice}")

    arms, merged = _arms(arm, kept, literal)
    _check_arms(arm, arms, kept)
    if np.ptp(y.values[kept]) == 0:
        raise ValueError(f"Column {outcome.name!r} is the same in every row, so no arm can differ.")
    if not kept.all():
        warnings.insert(0, _about_skipped(_arms(arm, ~no_arm, literal)[0], no_arm, kept))
    y.values[~kept] = np.nan
    clusters = np.unique(cluster.codes[kept], return_inverse=True)[1] if cluster else None
    return Trial(kept, arms, y, warnings + about_y + merged), clusters


def _tick_box(cells: Cells) -> list[str]:
    """One value and blanks mean yes and no. Returns the warning that says so, if they are that."""
    ticks = [word for word in cells.words if not is_missing(word)]
    if len(ticks) != 1 or len(cells.words) == 1:
        return []
    tick = cells.spellings[ticks[0]]
    return [f"{cells.name!r} is {tick!r} or missing, which is taken as yes or no."]


def _outcome(cells: Cells, marks: set[str]) -> tuple[Numbers, list[str]]:
    """Numbers, with 1 and 0 for a tick box or two words; and what the user must know of that."""
    results = [word for word in cells.words if not is_gap(word) or word == "none"]
    means_no = any(answers([word]).get(word) == 0 for word in results)
    if not means_no and (warnings := _tick_box(cells)):
        return Numbers(cells.name, 1.0 - cells.where(is_missing), "", []), warnings
    if not _are_two_words(cells, results):
        advice = "An outcome is all numbers, or two words such as yes and no."
        return as_numbers(cells, marks, advice), []
    low, high = sorted(results, key=lambda word: (not _NEGATION.search(word), word))
    typed = cells.spellings
    warning = (
        f"{cells.name!r} is {typed[low]!r} or {typed[high]!r}. Effects are changes in the chance "
        f"of {typed[high]!r}. If that is the worse result, use --minimize."
    )
    values = cells.by_row({low: 0.0, high: 1.0}, np.nan)
    return Numbers(f"{cells.name} = {typed[high]}", values, "", []), [warning]


def _are_two_words(cells: Cells, results: list[str]) -> bool:
    """Neither yes and no, nor amounts of one unit. A word in a single row is more likely a slip."""
    if len(results) != 2 or answers(results) or not all(map(has_letters, results)):
        return False
    first, second = map(unit_of, results)
    repeated = all(cells.where(word.__eq__).sum() > 1 for word in results)
    return repeated and (first is None or first != second)


def _arms(cells: Cells, kept: Array, literal: bool) -> tuple[Categories, list[str]]:
    """The arms of the kept rows, in order, and a warning for spellings that were merged.

    If all labels are numbers, and are not `literal`, 1 and 1.0 are one arm and 2 comes before 10.
    """
    counts = np.bincount(cells.codes[kept])
    words = [cells.words[i] for i in np.argsort(-counts, kind="stable") if counts[i]]
    keys = max(([key for key in amounts(words, mark) if key] for mark in ".,"), key=len)
    if literal or len(keys) < len(words) or any(has_letters(unit) for _, unit in keys):
        keys = [(0.0, word) for word in words]
    same: dict[tuple[float, str], list[str]] = {key: [] for key in sorted(keys)}
    for word, key in zip(words, keys, strict=True):
        same[key].append(word)
    codes = cells.by_row({word: j for j, members in enumerate(same.values()) for word in members})
    spelt = [[cells.spellings[word] or "(blank)" for word in members] for members in same.values()]
    advice = f"are taken as one arm. --categorical {cells.name!r} parts them."
    merged = [f"{' and '.join(map(repr, labels))} {advice}" for labels in spelt if len(labels) > 1]
    return Categories(cells.name, codes[kept], [labels[0] for labels in spelt]), merged


def _check_arms(cells: Cells, arms: Categories, kept: Array) -> None:
    count = len(arms.labels)
    dose = " If it is a dose, cut it into a few ranges, or see docs/doses.md for its curve."
    dose = dose if count > FEW else ""
    if not 2 <= count <= MAX_ARMS:
        among = "" if kept.all() else " in the rows that are complete"
        raise ValueError(
            f"Column {cells.name!r} has {count:,} distinct values{among}, but a treatment needs "
            f"2 to {MAX_ARMS} arms.{dose or ' Is it the right column?'}"
        )
    alone = np.zeros(len(kept), dtype=bool)
    alone[kept] = np.bincount(arms.values)[arms.values] == 1
    why = ", an arm of 1 row. An arm needs at least 2: correct, merge or delete it."
    cells.refuse(alone, why + dose)


def _about_skipped(given: Categories, no_arm: Array, kept: Array) -> str:
    """`given` has the arm of every row that has one."""
    counts = []
    for j, label in enumerate(given.labels):
        skipped = ~kept[~no_arm][given.values == j]
        counts.append(f"{skipped.sum():,} of {len(skipped):,} in arm {label!r}")
    if no_arm.any():
        counts.append(f"{no_arm.sum():,} with no arm")
    return (
        f"Skipped {np.sum(~kept):,} incomplete rows: {', '.join(counts)}. The answer is about the "
        "rest, and is biased if the arm or the outcome decided who went missing."
    )
