"""A file, taken through the reader's steps to X, t and y."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader import _warnings
from metaite_lab.reader._cells import Cells, answers
from metaite_lab.reader._columns import (
    Column,
    Numbers,
    as_categories,
    as_covariate,
    as_fitted,
    as_numbers,
    decimal_marks,
)
from metaite_lab.reader._roles import Roles, Trial, cells_of, find_all, find_covariates, read_trial
from metaite_lab.reader._sheet import MAX_CELLS, MAX_COLUMNS, Table, read_table


class Rows(NamedTuple):
    """The rows to write effects for."""

    table: Table
    X: Array


class Study(NamedTuple):
    """A file, ready for `fit(study.X_fit, t=study.t, y=study.y)`.

    X has every row of the file. All the other arrays lack the rows that were skipped.
    """

    sheet: Table
    marks: set[str]
    trial: Trial
    covariates: list[Column]
    X: Array
    clusters: Array | None
    groups: dict[str, Array]
    left_out: dict[str, str]  # with the reason
    warnings: list[str]
    control: int = 0  # a position in `arms`
    new_rows: Rows | None = None

    @property
    def X_fit(self) -> Array:
        return self.X if self.trial.kept.all() else self.X[self.trial.kept]

    @property
    def t(self) -> Array:
        """Each row's position in `arms`."""
        return self.trial.arms.values

    @property
    def y(self) -> Array:
        return self.trial.outcome.values[self.trial.kept]

    @property
    def arms(self) -> list[str]:
        return self.trial.arms.labels

    @property
    def outcome(self) -> str:
        """What y is, for a report."""
        return self.trial.outcome.name

    @property
    def rows(self) -> Rows:
        return self.new_rows or Rows(self.sheet, self.X)

    @property
    def labels(self) -> list[str]:
        """The name of each column of X."""
        return [label for column in self.covariates for label in column.labels_in_x()]

    @property
    def sources(self) -> list[str]:
        """The file's column that each came from."""
        return [column.name for column in self.covariates for _ in column.labels_in_x()]

    @property
    def taken(self) -> dict[str, str]:
        """How each covariate was read, in words."""
        taken = {column.name: str(column) for column in self.covariates}
        for column in self.covariates:
            if isinstance(column, Numbers) and column.gaps:
                taken[column.name] += f"; {_warnings.filled(column, column)}, and marked"
        return taken


def read_study(
    path: Path, roles: Roles, encoding: str = "utf-8", predict: Path | None = None
) -> Study:
    """Read a file for a fit, or raise a ValueError that names the cause."""
    sheet = read_table(path, [roles.treatment, roles.outcome], encoding)
    used, unused = find_covariates(sheet, roles)
    as_text = find_all(sheet, roles.categorical)
    categorical = [sheet.names[j] for j in as_text]
    read = {*used, *find_all(sheet, [roles.treatment, roles.outcome])}
    marks = decimal_marks(sheet, read - as_text)
    trial, clusters = read_trial(sheet, roles, marks)
    control = 0 if roles.control is None else trial.find_arm(roles.control)

    def typed(cells: Cells) -> Column:
        return as_categories(cells) if cells.name in categorical else as_covariate(cells, marks)

    covariates = []
    left_out = {sheet.names[j]: why for j, why in unused.items()}
    for column in (typed(Cells(sheet, j)) for j in used):
        if np.ptp(column.values) == 0:
            left_out[column.name] = "it has one value"
        else:
            covariates.append(column)
    X = _as_x(len(sheet.lines), covariates, covariates)

    groups = {}
    for cells in (cells_of(sheet, name) for name in roles.by):
        column = as_categories(cells) if answers(cells.present) else typed(cells)  # "Yes", not 1
        groups[cells.name] = column.groups()[trial.kept]

    study = Study(sheet, marks, trial, covariates, X, clusters, groups, left_out, [], control)
    study.warnings.extend([*trial.warnings, *_find_warnings(study, categorical)])
    if predict:
        new, X, warnings = read_new_rows(predict, study, encoding)
        study = study._replace(new_rows=Rows(new, X))
        study.warnings.extend(warnings)
    return study


def _as_x(n: int, columns: list[Column], fitted: list[Column]) -> Array:
    """(n, p). The fitted columns, which may be these same ones, say what fills a gap."""
    widths = [len(column.labels_in_x()) for column in fitted]
    p = sum(widths)
    if p > MAX_COLUMNS or n * p > MAX_CELLS:
        raise ValueError(
            f"With one for each category and for missing values, there are {p:,} columns in {n:,} "
            f"rows. The limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Choose some "
            f"with --covariates, or try --drop {fitted[np.argmax(widths)].name!r}."
        )
    parts = [known.in_x(column.values) for column, known in zip(columns, fitted, strict=True)]
    return np.hstack([np.empty((n, 0)), *parts])


def _find_warnings(study: Study, categorical: list[str]) -> Iterator[str]:
    sheet = study.sheet
    clustered = study.clusters is not None
    complete = study.trial.kept.copy()
    yield from _warnings.about_arms(study.trial.arms)
    yield from _warnings.about_outliers(study.trial.outcome, sheet.lines)
    for column in study.covariates:
        if isinstance(column, Numbers):
            complete &= ~np.isnan(column.values)
            yield from _warnings.about_outliers(column, sheet.lines)
        elif column.name not in categorical:
            yield from _warnings.about_text(column)
        if warning := _warnings.about_labels(column, study.trial, clustered):
            yield warning
    for name in [] if clustered else study.left_out:
        yield from _warnings.about_unused(Cells(sheet, sheet.names.index(name)), study.trial)
    if found := _warnings.leaking(study.X_fit, study.t, study.y, complete[study.trial.kept]):
        names = ", ".join(map(repr, dict.fromkeys(study.sources[j] for j in found)))
        yield (
            f"The outcome is given away by {names}, which leaves the arms nothing to explain. "
            "Leave out, with --drop, all that was measured after treatment."
        )


def read_new_rows(path: Path, study: Study, encoding: str) -> tuple[Table, Array, list[str]]:
    """Another file, its X with columns matched by name, and warnings about it."""
    sheet = read_table(path, [column.name for column in study.covariates], encoding)
    places = [sheet.find(column.name)[0] for column in study.covariates]
    numeric = [j for j, c in zip(places, study.covariates, strict=True) if isinstance(c, Numbers)]
    saved_alike = sheet.delimiter == study.sheet.delimiter
    marks = decimal_marks(sheet, numeric) or (study.marks if saved_alike else set())
    columns: list[Column] = []
    warnings = []
    for j, fitted in zip(places, study.covariates, strict=True):
        column: Column
        if isinstance(fitted, Numbers):
            column = as_numbers(Cells(sheet, j), marks, "Correct it, or leave it blank.")
            said = list(_warnings.about_new(column, fitted))
        else:
            column, said = as_fitted(Cells(sheet, j), fitted)
        columns.append(column)
        warnings += [f"In {path.name}, {text}." for text in said]
    return sheet, _as_x(len(sheet.lines), columns, study.covariates), warnings
