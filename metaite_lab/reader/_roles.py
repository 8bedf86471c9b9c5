"""Which column plays which part, from the names that the user gave."""

from collections.abc import Sequence
from typing import NamedTuple

from metaite_lab.reader._sheet import END, Sheet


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


class Places(NamedTuple):
    """Columns by position."""

    treatment: int
    outcome: int
    covariates: list[int]
    categorical: set[int]
    by: list[int]
    cluster: int | None
    left_out: dict[int, str]  # with the reason


def find_places(sheet: Sheet, roles: Roles) -> Places:
    def every(names: Sequence[str]) -> set[int]:
        return {j for name in names for j in sheet.find(name)}

    treatment, outcome = _one(sheet, roles.treatment), _one(sheet, roles.outcome)
    cluster = None if roles.cluster is None else _one(sheet, roles.cluster)
    by = [_one(sheet, name) for name in roles.by]
    dropped, listed, categorical = map(every, [roles.drop, roles.covariates, roles.categorical])
    fixed = every([roles.treatment, roles.outcome])
    others = {
        "drop": dropped,
        "covariates": listed,
        "by": {*by},
        "cluster": set() if cluster is None else {cluster},
    }
    clashes = {f"--treatment, --outcome and --{flag}": fixed & c for flag, c in others.items()}
    clashes["--treatment and --outcome"] = {treatment} & {outcome}
    clashes["--outcome and --categorical"] = {outcome} & categorical
    clashes["--covariates and --drop"] = listed & dropped
    for flags, shared in clashes.items():
        if shared:
            raise ValueError(f"{flags} must name different columns.")

    def reason(j: int) -> str:
        if j in listed | categorical - dropped:
            return ""
        if j == cluster:
            return "the clusters"
        if j in dropped or listed:
            return "dropped"
        return "row names" if j == 0 and _has_row_names(sheet) else ""

    reasons = {j: reason(j) for j in range(len(sheet.names)) if j not in fixed}
    covariates = [j for j, why in reasons.items() if not why]
    left_out = {j: why for j, why in reasons.items() if why}
    return Places(treatment, outcome, covariates, categorical, by, cluster, left_out)


def _one(sheet: Sheet, name: str) -> int:
    first, *others = found = sheet.find(name)
    if any(sheet.packed(j) != sheet.packed(first) for j in others):
        raise ValueError(
            f"{sheet.path} has {len(found)} columns named {name!r}. Rename all but one."
        )
    return first


def _has_row_names(sheet: Sheet) -> bool:
    """R and pandas write them first, under no heading."""
    return not sheet.header[0].strip() and len({*sheet.packed(0).split(END)}) == len(sheet.lines)
