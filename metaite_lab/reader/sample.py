"""A file, taken through the reader's steps to X, t and y."""

import re
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from estimator import Array, fixed_by_arm
from metaite_lab.reader import columns, doubts
from metaite_lab.reader.cells import Cells, are_answers
from metaite_lab.reader.columns import Categories, Column, Numbers
from metaite_lab.reader.roles import Options, Roles, Study, find_arm, read_study
from metaite_lab.reader.table import MAX_CELLS, MAX_COLUMNS, Table, listed, read_table


class Rows(NamedTuple):
    """Every row of a file."""

    table: Table
    X: Array
    blanks: dict[str, Array]  # for each covariate of the file, which rows lack it
    decimal_commas: bool


class Sample(NamedTuple):
    """The people who have an arm and an outcome, ready for `fit(X, t=t, y=y)`."""

    X: Array
    t: Array
    y: Array
    clusters: Array | None
    blanks: dict[str, Array]
    blocks: dict[str, Array]  # a code for each row's block, in each column of --block
    groups: dict[str, Array]  # each row's label in each column of --by
    randomized: bool  # by --randomized or by --block
    arms: list[str]
    control: str
    outcome: str
    columns: list[str]  # the name of each column of X
    sources: list[str]  # and of the file's column that it came from
    rows: Rows  # the rows to write effects for: the file's own, or those of --predict
    notes: list[str]  # what was made of the file

    def only(self, rows: Array) -> "Sample":
        """The sample of these rows: a mask, or positions."""
        part: dict[str, Any] = {"X": self.X[rows], "t": self.t[rows], "y": self.y[rows]}
        for field in ("blanks", "blocks", "groups"):
            part[field] = {name: values[rows] for name, values in getattr(self, field).items()}
        clusters = None if self.clusters is None else self.clusters[rows]
        return self._replace(**part, clusters=clusters)


def read_sample(path: Path, options: Options) -> Sample:
    """Read a file for a fit, or raise a ValueError that names the cause."""
    table = read_table(path, [options.treatment, options.outcome], options.encoding)
    roles = Roles(table, options)
    study = read_study(roles)
    people, arms, outcome = study.people, study.arms, study.outcome
    control = find_arm(arms.labels, options.control or arms.labels[0])

    # First each column is read alone.
    fitted, serials, groups = [], [], {}
    left_out = [table.names[j] for j in sorted(roles.rest - roles.used)]
    for cells in map(roles.cells, sorted(roles.used | roles.named["by"])):
        by = cells.j in roles.named["by"]
        if by and are_answers(cells.present):  # "yes" and "no" name groups better than 1 and 0
            column: Column = columns.read_categories(cells)
        else:
            column = columns.read_column(cells, roles.marks, options.real)
        if by:
            groups[cells.name] = column._replace(values=column.values[people]).groups()
        if np.ptp(column.values) == 0:
            left_out.append(f"{cells.name} (one value)")
        elif cells.j not in roles.mentioned and doubts.numbers_rows(column.values):
            left_out.append(f"{cells.name} (it only numbers the rows)")
            serials.append(column)
        elif cells.j in roles.used:
            fitted.append(column)
    names = [(name, c.name) for c in fitted for name in c.encode(c.values[:0])]
    sources = [source for _, source in names]
    if len(sources) > min(MAX_COLUMNS, MAX_CELLS / max(len(people), len(table.lines))):
        raise ValueError(
            f"One-hot encoding gives {len(sources):,} columns. The limits are {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Choose some with --covariates, or try --drop "
            f"{mode(sources)!r}."
        )
    rows = _rows(table, fitted, fitted, roles.marks)
    sample = Sample(
        X=rows.X,
        t=np.array(arms.labels, dtype=object)[arms.values],
        y=outcome.values,
        clusters=study.clusters,
        blanks=rows.blanks,
        blocks=study.blocks,
        groups={},
        randomized=roles.randomized,
        arms=arms.labels,
        control=control,
        outcome=outcome.name,
        columns=[name for name, _ in names],
        sources=sources,
        rows=_new_rows(options.predict, roles, fitted) if options.predict else rows,
        notes=[],
    )
    if not np.array_equal(people, range(len(rows.X))):
        sample = sample.only(people)

    # Only now are the columns looked at together.
    _stop_and_ask(roles, study, sample, serials)
    sizes = map("{!r} has {:,} rows".format, arms.labels, np.bincount(arms.values[people]))
    lists = {
        "Blocks": [f"{name} ({len(set(codes)):,})" for name, codes in study.blocks.items()],
        "Covariates": [f"{column.name} ({column})" for column in fitted] or ["none"],
        "Left out": left_out,
    } | _signs(roles, study, fitted)
    notes = [
        f"Read {len(table.lines):,} rows from {path.name}.",
        f"Outcome: {sample.outcome!r}, {outcome._replace(values=sample.y)}.",
        f"Arms: {listed(sizes, 6)}. The control is {control!r} (see --control).",
        *(f"{title}: {listed(items)}." for title, items in lists.items() if items),
        *map("Warning: {}".format, roles.warnings),
    ]
    return sample._replace(groups=groups, notes=notes)


def _stop_and_ask(roles: Roles, study: Study, sample: Sample, serials: list[Column]) -> None:
    """Stop where only the user can know what a column is. If the user has said, only warn."""

    def ask(answered: object, question: str) -> None:
        if not answered:
            raise ValueError(question)
        roles.warnings.append(question)

    for j in [] if roles.options.count else doubts.count_columns(roles):
        name = repr(roles.table.names[j])
        ask(
            j in roles.mentioned,
            f"This looks like a frequency table. If {name} says how many people each row stands "
            f"for, use --count {name}. If a row is one person, name it in --covariates or --drop.",
        )
    t = study.arms.values[study.people]
    for name, fixed in zip(sample.sources, fixed_by_arm(sample.X, t), strict=True):
        if fixed:
            raise ValueError(f"Column {name!r} restates the arm. Leave it out with --drop.")

    rows = doubts.some_rows(*sample.X.shape)
    X, y = sample.X[rows], sample.y[rows]
    for column in [] if sample.randomized else serials:  # nothing can confound a trial
        known = np.c_[X, t[rows, None] == np.unique(t)]
        if doubts.follows(y, known, doubts.waves(column.values[study.people[rows]])):
            raise ValueError(
                f"Column {column.name!r} numbers the rows, and the outcome follows it. If the rows "
                "were sorted and then numbered, leave it out with --drop. If it is a time, such "
                "as the day, it may be a confounder: name it in --covariates with the others."
            )
    # A filled-in value spoils an exact relation, so the complete rows get a look of their own.
    blank = np.any([y != y, *(blank[rows] for blank in sample.blanks.values())], axis=0)
    leaks = doubts.giving_away(X, y)
    if leaks := leaks or (blank.any() and doubts.giving_away(X[~blank], y[~blank])):
        named = listed(repr(sample.sources[j]) for j in leaks)
        ask(
            roles.options.covariates,
            f"The outcome is given away by {named}. Use --drop for whatever was measured after "
            "treatment, and --count for a number of people. To keep what was known before "
            "treatment, name your columns with --covariates.",
        )


def _signs(roles: Roles, study: Study, fitted: list[Column]) -> dict[str, list[str]]:
    """Warnings that the user may have meant something else, each with the columns concerned."""
    some = study.people[doubts.some_rows(len(study.people), 500)]
    t, y = study.arms.values[study.people], study.outcome.values[some]
    numbers = [c for c in fitted if isinstance(c, Numbers) and not roles.randomized]
    texts = [c for c in fitted if isinstance(c, Categories) and c.blank().any()]
    unused = map(roles.cells, sorted(roles.rest - roles.used))
    every = {c.name: c.index for c in unused} | {c.name: c.values for c in fitted}
    every = {} if roles.options.cluster else every
    return {
        "Warning: These count as missing. If one is a real category, use --categorical": [
            f"{label!r} in {c.name!r}" for c in texts for label in c.labels[: c.gaps] if label
        ],
        "Warning: If these numbers are codes, and not quantities, use --categorical": [
            repr(c.name) for c in numbers if doubts.jumps(c.values[some], y)
        ],
        "Warning: Each value of these has one arm. For people or places, use --cluster": [
            repr(c) for c, x in every.items() if doubts.fixes_arm(x[study.people], t)
        ],
    }


def _new_rows(path: Path, roles: Roles, fitted: list[Column]) -> Rows:
    """The rows of the --predict file, with its columns matched by name."""
    options = roles.options
    table = read_table(path, [column.name for column in fitted], options.encoding)
    places = [table.find(column.name)[0] for column in fitted]
    saved_alike = table.delimiter == roles.table.delimiter
    marks = columns.decimal_marks(table, places) or (roles.marks if saved_alike else set())
    new = []
    for j, known in zip(places, fitted, strict=True):
        cells = Cells(table, j, options.missing)
        new.append(columns.read_as_fitted(cells, marks, known, options.real))
        if any(map(cells.no_label, cells.words)) and not known.blank().any():
            roles.warnings.append(f"A usual value fills the blanks of {known.name!r} in {path}.")
    return _rows(table, new, fitted, marks)


def _rows(table: Table, own: list[Column], fitted: list[Column], marks: set[str]) -> Rows:
    """Encode a file's columns. The `fitted` ones give the categories, and the medians for gaps."""
    parts = [np.empty((len(table.lines), 0))]
    blanks = {}
    for column, known in zip(own, fitted, strict=True):
        parts += known.encode(column.values).values()
        blanks[known.name] = column.blank()
    # Results get decimal commas if the file shows them, or hints at them and shows no points.
    hint = not marks and table.delimiter != "," and re.search(r"\d,\d", "".join(table.blocks[0]))
    return Rows(table, np.column_stack(parts), blanks, "," in marks or bool(hint))
