"""A file, taken through the reader's steps to X, t and y."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimator import Array, fixed_by_arm
from metaite_lab.reader import doubts
from metaite_lab.reader.cells import Cells, answers
from metaite_lab.reader.columns import (
    Column,
    Numbers,
    decimal_marks,
    read_as_fitted,
    read_categories,
    read_if_numbers,
)
from metaite_lab.reader.notes import describe, listed
from metaite_lab.reader.roles import Options, Roles, Trial, read_trial
from metaite_lab.reader.table import MAX_CELLS, MAX_COLUMNS, Table, read_table


class Rows(NamedTuple):
    """Every row of a file."""

    table: Table
    X: Array
    blanks: dict[str, Array]  # for each covariate of the file, which rows lack it
    decimal_commas: bool


class Sample(NamedTuple):
    """The rows that have an arm and an outcome, ready for `fit(X, t=t, y=y)`."""

    X: Array
    t: Array
    y: Array
    blanks: dict[str, Array]
    clusters: Array | None
    blocks: dict[str, Array]  # each row's block, counted from 0, in each column of --block
    randomized: bool  # by --randomized or by --block
    groups: dict[str, Array]  # each row's label in each column of --by
    arms: list[str]
    control: str
    outcome: str
    columns: list[str]  # the name of each column of X
    sources: list[str]  # and of the file's column that it came from
    rows: Rows  # to write effects for: the file's own, or those of --predict
    notes: list[str]  # what was made of the file

    def only(self, rows: Array) -> "Sample":
        return self._replace(
            X=self.X[rows],
            t=self.t[rows],
            y=self.y[rows],
            blanks={name: blank[rows] for name, blank in self.blanks.items()},
            clusters=None if self.clusters is None else self.clusters[rows],
            blocks={name: codes[rows] for name, codes in self.blocks.items()},
            groups={name: labels[rows] for name, labels in self.groups.items()},
        )


def read_sample(path: Path, options: Options) -> Sample:
    """Read a file for a fit, or raise a ValueError that names the cause."""
    table = read_table(path, [options.treatment, options.outcome], options.encoding)
    roles = Roles(table, options)
    trial = read_trial(roles)
    covariates, left_out = _covariates(roles, trial)
    own = _rows(table, covariates, covariates, roles.marks | {trial.outcome.mark})
    X = own.X if trial.kept.all() else own.X[trial.kept]
    sources = [column.name for column in covariates for _ in column.names_in_x()]
    blanks = {name: blank[trial.kept] for name, blank in own.blanks.items()}
    _refuse_leaks(
        X, ~np.any([*blanks.values()], axis=0), sources, trial, chosen=bool(options.covariates)
    )
    groups = {}
    for cells in (Cells(table, j, options.missing) for j in sorted(roles.named["by"])):
        by = read_categories(cells) if answers(cells.present) else _column(cells, roles, trial)
        groups[cells.name] = by.groups()[trial.kept]
    return Sample(
        X=X,
        t=np.array(trial.arms.labels, dtype=object)[trial.arms.values],
        y=trial.y,
        blanks=blanks,
        clusters=None if options.cluster is None else roles.cells("cluster").index[trial.kept],
        blocks=trial.blocks,
        randomized=roles.randomized,
        groups=groups,
        arms=trial.arms.labels,
        control=trial.control,
        outcome=trial.outcome.name,
        columns=[name for column in covariates for name in column.names_in_x()],
        sources=sources,
        rows=_new_rows(options.predict, roles, trial, covariates) if options.predict else own,
        notes=[*describe(roles, trial, covariates, left_out)],
    )


def _column(cells: Cells, roles: Roles, trial: Trial) -> Column:
    if cells.j in roles.named["categorical"] or not (column := read_if_numbers(cells, roles.marks)):
        return read_categories(doubts.minding_case(cells, trial.outcome.values))
    doubts.refuse_codes(cells, column.values, roles.options.real)
    return column


def _covariates(roles: Roles, trial: Trial) -> tuple[list[Column], dict[str, str]]:
    """The covariates; and the other columns, each with its reason unless the user gave it."""
    columns = []
    serials = []
    left_out = {}
    for j in sorted(roles.used):
        column = _column(Cells(roles.table, j, roles.options.missing), roles, trial)
        if np.ptp(column.values) == 0:
            left_out[column.name] = " (one value)"
        elif j not in roles.asked_for | roles.named["by"] and doubts.is_serial(column.values):
            serials.append(column)
        else:
            columns.append(column)
    for column in serials:  # an identifier, or time: that matters only if the outcome follows it
        t = trial.arms.values
        order = column.values[trial.kept]
        X = _as_x(len(trial.kept), columns, columns)[trial.kept]
        if roles.randomized or not doubts.follows(
            trial.y, np.hstack([X, trial.arms.in_x(t)]), doubts.waves(order)
        ):
            left_out[column.name] = " (it only numbers the rows)"
        elif np.count_nonzero(np.diff(t[np.argsort(order)])) < len(trial.arms.labels):
            raise ValueError(
                f"The arms come one after another along {column.name!r}, and the outcome drifts "
                "along it too. If it only numbers a sorted file, leave it out with --drop. If it "
                "is time, which may explain the difference, name it in --covariates."
            )
        else:
            columns.append(column)
    return columns, left_out | {roles.table.names[j]: "" for j in sorted(roles.rest - roles.used)}


def _refuse_leaks(X: Array, complete: Array, names: list[str], trial: Trial, chosen: bool) -> None:
    """A copy of the arm or of the outcome would leave the arms nothing to explain."""
    t = trial.arms.values
    for name, fixed in zip(names, fixed_by_arm(X, t), strict=True):
        if fixed:
            raise ValueError(f"Column {name!r} restates the arm. Leave it out with --drop.")
    leaks = doubts.giving_away(X, t, trial.y)
    if not leaks and 0 < complete.mean() < 1:  # a filled value spoils an exact relation
        leaks = doubts.giving_away(X[complete], t[complete], trial.y[complete])
    if leaks:
        named = listed(dict.fromkeys(repr(names[j]) for j in leaks))
        said = f"The outcome is given away by {named}."
        if not chosen:
            raise ValueError(
                f"{said} Use --drop for all that was measured after treatment. To keep what was "
                "known before it, name your columns with --covariates."
            )
        trial.warnings.append(f"{said} If that was measured after treatment, leave it out.")


def _new_rows(path: Path, roles: Roles, trial: Trial, fitted: list[Column]) -> Rows:
    """Another file's rows, with its columns matched by name."""
    table = read_table(path, [column.name for column in fitted], roles.options.encoding)
    numeric = [table.find(column.name)[0] for column in fitted if isinstance(column, Numbers)]
    saved_alike = table.delimiter == roles.table.delimiter
    marks = decimal_marks(table, numeric) or (roles.marks if saved_alike else set())
    columns = []
    gaps = []
    for known in fitted:
        cells = Cells(table, table.find(known.name)[0], roles.options.missing)
        column, filled = read_as_fitted(cells, marks, known)
        if isinstance(column, Numbers):
            doubts.refuse_codes(cells, np.r_[column.values, known.values], roles.options.real)
        columns.append(column)
        gaps += [f"{filled.sum():,} in {known.name!r}"] if filled.any() else []
    if gaps:
        trial.warnings.append(f"Usual values fill the blanks of {path.name}: {listed(gaps)}.")
    return _rows(table, columns, fitted, marks)


def _rows(table: Table, columns: list[Column], fitted: list[Column], marks: set[str]) -> Rows:
    n = len(table.lines)
    blanks = {known.name: column.blank() for column, known in zip(columns, fitted, strict=True)}
    marks = marks | {column.mark for column in columns if isinstance(column, Numbers)}
    marks |= decimal_marks(table, [j for j, top in enumerate(table.blocks[0]) if "," in top])
    return Rows(table, _as_x(n, columns, fitted), blanks, "," in marks)


def _as_x(n: int, columns: list[Column], fitted: list[Column]) -> Array:
    """(n, p). The fitted columns, which may be these same ones, say what fills a gap."""
    widths = [len(column.names_in_x()) for column in fitted]
    p = sum(widths)
    if p > MAX_COLUMNS or n * p > MAX_CELLS:
        raise ValueError(
            f"With one for each category and for missing values, there are {p:,} columns in {n:,} "
            f"rows. The limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Choose some "
            f"with --covariates, or try --drop {fitted[np.argmax(widths)].name!r}."
        )
    parts = [known.in_x(column.values) for column, known in zip(columns, fitted, strict=True)]
    return np.hstack([np.empty((n, 0)), *parts])
