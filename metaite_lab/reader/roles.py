"""Which column plays which part, and each row's arm and outcome."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader import doubts
from metaite_lab.reader.cells import Cells, amount, amounts, answers, has_letters, is_missing
from metaite_lab.reader.columns import FEW, Categories, Numbers, decimal_marks, read_numbers
from metaite_lab.reader.table import Table, normal

MAX_ARMS = 20
MAX_TRIAL_ARMS = 500


class Options(NamedTuple):
    """The flags of `metaite estimate` that say how to read a file."""

    treatment: str
    outcome: str
    drop: Sequence[str] = ()
    covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    by: Sequence[str] = ()
    cluster: str | None = None
    block: Sequence[str] = ()
    randomized: bool = False
    skip_incomplete: bool = False
    control: str | None = None
    good: str | None = None
    missing: Sequence[str] = ()
    real: Sequence[str] = ()
    predict: Path | None = None
    encoding: str = "utf-8"


class Roles:
    """`named` has the positions of the columns that each flag names, and `used` the covariates'."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table = table
        self.options = options
        self.randomized = options.randomized or bool(options.block)
        flags = [
            "treatment",
            "outcome",
            "covariates",
            "drop",
            "by",
            "cluster",
            "block",
            "categorical",
        ]
        self.named = named = {flag: self._find(getattr(options, flag)) for flag in flags}
        clashes = [("treatment", flag) for flag in flags[1:-1]]
        clashes += [("outcome", flag) for flag in flags[2:]]
        for one, other in [*clashes, ("covariates", "drop")]:
            if named[one] & named[other]:
                raise ValueError(f"--{one} and --{other} must name different columns.")
        self._find([c.rpartition("=")[0] for c in (*options.missing, *options.real) if "=" in c])

        trial = named["treatment"] | named["outcome"]
        self.rest = set(range(len(table.names))) - trial - named["block"]
        self.asked_for = self.rest & (named["covariates"] | named["categorical"]) - named["drop"]
        others = self.rest - named["drop"] - named["cluster"] - _row_names(table)
        self.used = self.asked_for | (set() if options.covariates else others)
        self.marks = decimal_marks(table, (trial | self.used) - named["categorical"])

    def _find(self, names: str | Sequence[str] | None) -> set[int]:
        listed = [names] if isinstance(names, str) else names or []
        return {j for name in listed for j in self.table.find(name)}

    def cells(self, flag: str) -> Cells:
        """The column that a flag names. Several may have that name only if they are copies."""
        j, *others = sorted(self.named[flag])
        if any(self.table.column(other) != self.table.column(j) for other in others):
            name = self.table.names[j]
            raise ValueError(f"{self.table.path} has several columns {name!r}. Rename all but one.")
        return Cells(self.table, j, self.options.missing)


def _row_names(table: Table) -> set[int]:
    """The first column, if it has the heading that R or pandas gives to the rows' names."""
    heading = normal(table.header[0])
    unique = not heading and len(set(table.column(0))) == len(table.lines)
    return {0} if unique or heading in ("rownames", "unnamed: 0") else set()


class Trial(NamedTuple):
    kept: Array  # (n,): whether a row has an arm, an outcome and any cluster
    outcome: Numbers  # of every row
    arms: Categories  # of the kept rows
    y: Array  # of the kept rows
    control: str
    blocks: dict[str, Array]  # of the kept rows
    warnings: list[str]


def read_trial(roles: Roles) -> Trial:
    options = roles.options
    result = roles.cells("outcome")
    outcome = _outcome(result, roles.marks, options.good)
    doubts.refuse_codes(result, outcome.values, options.real)
    arm = doubts.minding_case(roles.cells("treatment"), outcome.values)
    literal = arm.j in roles.named["categorical"]
    no_arm = arm.absent()
    if literal or sum(not is_missing(word) for word in arm.words) == 1:  # or a ticked box
        no_arm = arm.where(lambda word: word in arm.missing or (literal and not word))

    gaps = {arm: no_arm, result: outcome.blank()}
    if options.cluster is not None:
        cluster = roles.cells("cluster")
        gaps[cluster] = cluster.absent()
    blocks = [Cells(roles.table, j, options.missing) for j in sorted(roles.named["block"])]
    gaps |= {block: block.absent() for block in blocks}
    for cells, rows in {} if options.skip_incomplete else gaps.items():
        declared = ~cells.gaps[cells.index] | cells.where(cells.missing.__contains__)
        why = f": a missing value, in {rows.sum():,} rows. Fill those in, or use --skip-incomplete."
        why += f" If NA or - names an arm, use --categorical {arm.name!r}." * (cells is arm)
        cells.refuse(rows & ~declared, why)
    kept = ~np.any([*gaps.values()], axis=0)
    arms = _arms(arm, kept, literal, MAX_TRIAL_ARMS if roles.randomized else MAX_ARMS)
    if np.ptp(outcome.values[kept]) == 0:
        raise ValueError(f"Column {result.name!r} is the same in every row, so no arm can differ.")

    warnings = []
    if not kept.all():
        counts = zip(arm.words, np.bincount(arm.index[~kept & ~no_arm]), strict=False)
        lost = "".join(f", {n:,} in arm {arm.spellings[word]!r}" for word, n in counts if n)
        warnings.append(
            f"Skipped {np.sum(~kept):,} incomplete rows{lost}. The answer is about the rest, and "
            "is biased if the arm or the outcome decided who went missing."
        )
    if len(np.unique(arm.index[kept])) > len(arms.labels):
        warnings.append(f"Equal amounts are one arm. --categorical {arm.name!r} parts them.")
    control = arms.labels[0] if options.control is None else _find_arm(arms.labels, options.control)
    codes = {block.name: np.unique(block.index[kept], return_inverse=True)[1] for block in blocks}
    return Trial(kept, outcome, arms, outcome.values[kept], control, codes, warnings)


def _outcome(cells: Cells, marks: set[str], good: str | None) -> Numbers:
    """Numbers. Of two words, the good one is 1; and so is a tick among blanks."""
    words = cells.present[:3] + ["none"] * ("none" in cells.words)
    if len(words) == 1 < len(cells.words) and answers(words).get(words[0]) != 0:
        ticked = cells.where(words[0].__eq__) * 1.0
        ticked[cells.where(cells.missing.__contains__)] = np.nan
        return Numbers(f"{cells.name} = {cells.spellings[words[0]]}", ticked)
    if good is not None:
        if len(words) != 2 or normal(good) not in words:
            raise ValueError(f"--good must be one of only two values in column {cells.name!r}.")
        values = cells.by_row({word: float(word == normal(good)) for word in words}, np.nan)
        return Numbers(f"{cells.name} = {cells.spellings[normal(good)]}", values)
    units = {(amount(word, ".") or amount(word, ",") or (0, word))[1] for word in words}
    if len(words) == len(units) == 2 and not answers(words) and all(map(has_letters, units)):
        one, other = (cells.spellings[word] for word in sorted(words))
        raise ValueError(
            f"Column {cells.name!r} is {one!r} or {other!r}. Which is the good result? Say "
            f"--good {one!r} or --good {other!r}."
        )
    return read_numbers(cells, marks, "An outcome is all numbers, or two words.")


def _arms(cells: Cells, kept: Array, literal: bool, most: int) -> Categories:
    """The arms of the kept rows, in order.

    If all labels are numbers, and are not `literal`, 1 and 1.0 are one arm and 2 comes before 10.
    """
    counts = np.bincount(cells.index[kept])
    words = [cells.words[i] for i in np.argsort(-counts, kind="stable") if counts[i]]
    keys = max(([key for key in amounts(words, mark) if key] for mark in ".,"), key=len)
    if literal or len(keys) < len(words) or any(has_letters(unit) for _, unit in keys):
        keys = [(0.0, word) for word in words]
    same: dict[tuple[float, str], list[str]] = {key: [] for key in sorted(keys)}
    for word, key in zip(words, keys, strict=True):
        same[key].append(word)
    arm = cells.by_row({word: j for j, spelt in enumerate(same.values()) for word in spelt})

    dose = " If it is a dose, cut it into ranges, or see docs/doses.md." * (len(same) > FEW)
    if not 2 <= len(same) <= most:
        raise ValueError(
            f"Column {cells.name!r} has {len(same):,} distinct values in {kept.sum():,} usable "
            f"rows, but a treatment needs 2 to {MAX_ARMS} arms, or up to {MAX_TRIAL_ARMS} in a "
            f"trial with --randomized or --block.{dose}"
        )
    alone = kept & (np.bincount(arm[kept])[arm] == 1)
    cells.refuse(alone, f", an arm of 1 row. An arm needs 2: correct, merge or delete it.{dose}")
    labels = [cells.spellings[spelt[0]] or "(blank)" for spelt in same.values()]
    return Categories(cells.name, arm[kept], labels)


def _find_arm(arms: list[str], label: str) -> str:
    """The arm that the user means: by its spelling, or else by its value."""
    for form in (str, normal, lambda text: amount(normal(text), ".")):
        known = list(map(form, arms))
        if form(label) is not None and form(label) in known:
            return arms[known.index(form(label))]
    raise ValueError(f"There is no arm {label!r}. The arms are {', '.join(map(repr, arms))}.")
