"""Which column plays which part, and each row's arm and outcome."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader import columns
from metaite_lab.reader.cells import Cells, amount, amounts, are_answers, has_letters
from metaite_lab.reader.columns import Categories, Numbers, read_categories, read_numbers
from metaite_lab.reader.table import MAX_ROWS, Table, listed, normal

MAX_ARMS = 20
MAX_TRIAL_ARMS = 500


class Options(NamedTuple):
    """The flags of `metaite estimate` that say how to read a file. The first nine name columns."""

    treatment: str
    outcome: str
    count: str | None = None  # type: ignore[assignment]  # it hides tuple.count
    covariates: Sequence[str] = ()
    block: Sequence[str] = ()
    drop: Sequence[str] = ()
    by: Sequence[str] = ()
    cluster: str | None = None
    categorical: Sequence[str] = ()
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
        self.warnings: list[str] = []
        flags = options._fields[:9]
        self.named = named = {flag: self._find(getattr(options, flag)) for flag in flags}
        self.mentioned = set().union(*named.values())
        clashes = [(one, other) for k, one in enumerate(flags[:3]) for other in flags[k + 1 :]]
        for one, other in [*clashes, ("covariates", "drop")]:
            if named[one] & named[other] and (one, other) != ("treatment", "categorical"):
                raise ValueError(f"--{one} and --{other} must name different columns.")
        self._find([c.rpartition("=")[0] for c in (*options.missing, *options.real) if "=" in c])

        study = named["treatment"] | named["outcome"] | named["count"]
        self.rest = set(range(len(table.names))) - study - named["block"]
        self.used = self.rest & (named["covariates"] | named["categorical"]) - named["drop"]
        if not options.covariates:
            self.used |= self.rest - named["drop"] - named["cluster"] - _row_names(table)
        self.marks = columns.decimal_marks(table, (study | self.used) - named["categorical"])

    def _find(self, names: str | Sequence[str] | None) -> set[int]:
        names = [names] if isinstance(names, str) else names or []
        return {j for name in names for j in self.table.find(name)}

    def cells(self, j: int) -> Cells:
        return Cells(self.table, j, self.options.missing, literal=j in self.named["categorical"])

    def one(self, flag: str) -> Cells:
        """The one column that a flag names. Several may have that name only if they are copies."""
        j, *others = sorted(self.named[flag])
        if any(self.table.column(other) != self.table.column(j) for other in others):
            raise ValueError(f"There are several columns {self.table.names[j]!r}. Rename them.")
        return self.cells(j)


def _row_names(table: Table) -> set[int]:
    """The first column, if it has the heading that R or pandas gives to the rows' names."""
    heading = normal(table.header[0])
    unique = not heading and len(set(table.column(0))) == len(table.lines)
    return {0} if unique or heading in ("rownames", "unnamed: 0") else set()


class Study(NamedTuple):
    """Each column has a value for every row of the file, and `people` says which rows count."""

    people: Array  # each person's row. Skipped rows are absent, and --count repeats the others.
    arms: Categories
    outcome: Numbers
    clusters: Array | None
    blocks: dict[str, Array]


def read_study(roles: Roles) -> Study:
    options = roles.options
    result = roles.one("outcome")
    outcome = _outcome(result, roles.marks, options.good)
    columns.refuse_codes(result, outcome.values, options.real)
    treatment = roles.one("treatment")
    design = [treatment, *map(roles.cells, roles.named["cluster"] | roles.named["block"])]
    labels = {cells.j: read_categories(cells) for cells in design}
    arms = labels[treatment.j]

    counts = _counts(roles) if options.count else np.ones(len(arms.values), int)
    kept = counts.copy()
    for cells in [*design, result]:
        gaps = labels.get(cells.j, outcome).blank()
        declared = cells.each(cells.declared)
        kept[gaps | declared] = 0
        if not options.skip_incomplete:  # rows are skipped only at the user's word
            why = f": a missing value, in {gaps.sum():,} rows. Fill those in, delete any totals, "
            why += "or use --skip-incomplete. If it names an arm or a place, use --categorical."
            cells.refuse(gaps & ~declared, why)
    if (counts > kept).any():
        by_arm = zip(arms.labels, np.bincount(arms.values, counts - kept), strict=True)
        lost = listed(f"{n:,.0f} in arm {arm or '(blank)'!r}" for arm, n in by_arm if n)
        roles.warnings.append(
            f"Skipped {np.sum(counts - kept):,} incomplete rows, {lost}. The answer is about the "
            "rest, and is biased if the arm or the outcome decided who went missing."
        )
    people = np.repeat(np.arange(len(kept)), kept)
    arms = _arms(treatment, arms, people, roles)
    if np.ptp(outcome.values[people]) == 0:
        raise ValueError(f"Column {result.name!r} is the same in every row, so no arm can differ.")
    clusters = labels[roles.one("cluster").j].values if options.cluster else None
    blocks = {labels[j].name: labels[j].values for j in sorted(roles.named["block"])}
    return Study(people, arms, outcome, clusters, blocks)


def _counts(roles: Roles) -> Array:
    """(n,): how many people each row stands for."""
    cells = roles.one("count")
    advice = "A count must be a whole number of people, from 0."
    counts = read_numbers(cells, roles.marks, advice, unit="").values
    cells.refuse(counts != np.abs(counts.round()), f". {advice}")
    if counts.sum() > MAX_ROWS:
        raise ValueError(f"The counts add up to {counts.sum():,.0f}. The limit is {MAX_ROWS:,}.")
    return counts.astype(int)


def _outcome(cells: Cells, marks: set[str], good: str | None) -> Numbers:
    """Numbers. Of two words the good one is 1, and so is a tick among blanks."""
    words = cells.present[:3] + ["none"] * ("none" in cells.words)
    if len(words) == 1 < len(cells.words) and amounts(words, ".") != [(0, "")]:
        good = words[0]
        words = [word for word in cells.words if not cells.declared(word)]
    elif good is None:
        texts = {(amount(word) or (0, word))[1] for word in words}  # of a number, only its unit
        worded = all(map(has_letters, texts)) and not are_answers(words)
        if worded and len(words) == len(texts) == 2:
            raise ValueError(
                "Column {0!r} is {1!r} or {2!r}. Which is the good result? Say --good {1!r} or "
                "--good {2!r}.".format(cells.name, *map(cells.spellings.get, sorted(words)))
            )
        return read_numbers(cells, marks, "An outcome is all numbers, or two words.")
    elif len(words) != 2 or (good := normal(good)) not in words:
        raise ValueError(f"--good must be one of only two values in column {cells.name!r}.")
    values = cells.each(lambda word: float(word == good) if word in words else np.nan)
    return Numbers(f"{cells.name} = {cells.spellings[good]}", values)


def _arms(cells: Cells, column: Categories, people: Array, roles: Roles) -> Categories:
    """The arms that people got, in order. Among numbers, 2 comes before 10, and 1.0 is 1."""
    got = np.unique(column.values[people])
    words = [column.form(column.labels[k]) for k in got]
    keys = max(([key for key in amounts(words, mark) if key] for mark in ".,"), key=len)
    if cells.literal or len(keys) < len(got) or any(has_letters(unit) for _, unit in keys):
        keys = [(0.0, word) for word in words]
    order = sorted(set(keys))
    dose = " If the treatment is a dose, cut it into ranges, or see docs/doses.md."
    if not 2 <= len(order) <= (MAX_TRIAL_ARMS if roles.randomized else MAX_ARMS):
        raise ValueError(
            f"Column {cells.name!r} has {len(order):,} distinct values in {len(people):,} usable "
            f"rows, but a treatment needs 2 to {MAX_ARMS} arms, or up to {MAX_TRIAL_ARMS} in a "
            f"trial with --randomized or --block.{dose}"
        )
    if len(order) < len(got):
        roles.warnings.append("Equal amounts are one arm. To keep them apart, use --categorical.")
    place = np.full(len(column.labels), -1)
    place[got] = [*map(order.index, keys)]
    arm = place[column.values]
    alone = np.isin(arm, np.flatnonzero(np.bincount(arm[people]) == 1))
    cells.refuse(alone, f", an arm of 1 row. An arm needs 2: correct, merge or delete it.{dose}")
    labels = [column.labels[got[keys.index(key)]] or "(blank)" for key in order]
    return column._replace(values=arm, labels=labels)


def find_arm(arms: list[str], label: str) -> str:
    """The arm that the user means: by its spelling, or else by its value."""
    for form in (str, normal, amount):
        for arm in arms:
            if form(arm) == form(label) is not None:
                return arm
    raise ValueError(f"There is no arm {label!r}. The arms are {listed(map(repr, arms), 20)}.")
