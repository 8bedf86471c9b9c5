"""A file and the roles of its columns, taken through the reader's steps to X, t and y."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimator import Array
from metaite_lab.reader import _doubts
from metaite_lab.reader._arrays import as_groups, as_x, labels_in_x, per_row
from metaite_lab.reader._cells import BadCell, Cells, is_missing
from metaite_lab.reader._columns import (
    Column,
    Numbers,
    as_categories,
    as_covariate,
    as_grouping,
    as_known,
    decimal_marks,
)
from metaite_lab.reader._leaks import leaking, ranks
from metaite_lab.reader._roles import Places, Roles, find_places
from metaite_lab.reader._sheet import Sheet
from metaite_lab.reader._text import read_sheet
from metaite_lab.reader._trial import Trial, as_trial, beside_the_table

_WIDTH = 100


class Rows(NamedTuple):
    """The rows to write effects for. `cells()` goes through them as they were typed."""

    path: Path
    X: Array
    header: list[str]
    cells: Callable[[], Iterator[list[str]]]


class Study(NamedTuple):
    """A file, ready for `fit(study.X_fit, t=study.t, y=study.y)`.

    X has every row of the file. All the other arrays lack the rows that were skipped.
    """

    sheet: Sheet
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
        return self.trial.arms.codes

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
        return self.new_rows or Rows(self.sheet.path, self.X, self.sheet.header, self.sheet.rows)

    @property
    def description(self) -> str:
        """The columns, the arms and the warnings, ready to print."""
        return "\n".join([*_describe(self), *(f"Warning: {text}" for text in self.warnings)])

    @property
    def labels(self) -> list[str]:
        """The name of each column of X."""
        return [label for column in self.covariates for label in labels_in_x(column)]

    @property
    def sources(self) -> list[str]:
        """The file's column that each came from."""
        return [column.name for column in self.covariates for _ in labels_in_x(column)]

    @property
    def taken(self) -> dict[str, str]:
        """How each covariate was read, in words."""
        taken = {column.name: str(column) for column in self.covariates}
        for column in self.covariates:
            if isinstance(column, Numbers) and column.gaps:
                taken[column.name] += f"; {_doubts.filled(column, column)}, and marked"
        return taken


def read_study(
    path: Path, roles: Roles, encoding: str = "utf-8", predict: Path | None = None
) -> Study:
    """Read a file for a fit, or raise a ValueError that names the cause."""
    sheet = read_sheet(path, [roles.treatment, roles.outcome], encoding)
    places = find_places(sheet, roles)
    try:
        study = _typed(sheet, places, roles.skip_incomplete)
    except BadCell as error:
        hint = beside_the_table(Cells(sheet, places.treatment), error.row)
        raise ValueError(f"{hint}{error}") from None
    study = study._replace(warnings=[*study.trial.warnings, *_warnings(study, places)])
    if roles.control is not None:
        study = study._replace(control=study.trial.find_arm(roles.control))
    if predict:
        new, X, warnings = read_new_rows(predict, study, encoding)
        rows = Rows(new.path, X, new.header, new.rows)
        study = study._replace(new_rows=rows, warnings=study.warnings + warnings)
    return study


def _typed(sheet: Sheet, places: Places, skip_incomplete: bool) -> Study:
    marks = decimal_marks(sheet, [places.treatment, places.outcome, *places.covariates])
    arm, outcome = Cells(sheet, places.treatment), Cells(sheet, places.outcome)
    trial = as_trial(arm, outcome, marks, places.treatment in places.categorical, skip_incomplete)

    def typed(j: int) -> Column:
        cells = Cells(sheet, j)
        return as_categories(cells) if j in places.categorical else as_covariate(cells, marks)

    covariates, left_out = [], {sheet.names[j]: why for j, why in places.left_out.items()}
    for column in map(typed, places.covariates):
        if np.ptp(per_row(column)) == 0:
            left_out[column.name] = "it has one value"
        else:
            covariates.append(column)
    if not covariates:
        raise ValueError(f"No column of {sheet.path} is left to describe the individuals.")
    by = [as_grouping(Cells(sheet, j), marks, j in places.categorical) for j in places.by]
    groups = {column.name: as_groups(column)[trial.kept] for column in by}
    clusters = None if places.cluster is None else _clusters(Cells(sheet, places.cluster), trial)
    X = as_x(covariates, covariates)
    return Study(sheet, marks, trial, covariates, X, clusters, groups, left_out, [])


def _clusters(cells: Cells, trial: Trial) -> Array:
    why = ", but with --cluster every row needs a cluster. Give a lone row a value of its own."
    cells.refuse(cells.where(is_missing) & trial.kept, why)
    return np.unique(cells.codes[trial.kept], return_inverse=True)[1]


def _warnings(study: Study, places: Places) -> Iterator[str]:
    sheet, (kept, arms, outcome, *_) = study.sheet, study.trial
    y, clustered = outcome.values[kept], study.clusters is not None
    y_ranks, complete = ranks(y), kept.copy()
    confirmed = [sheet.names[j] for j in places.categorical]
    yield from _doubts.far_values(outcome, sheet.lines)
    for column in study.covariates:
        if isinstance(column, Numbers):
            complete &= ~np.isnan(column.values)
            yield from _doubts.far_values(column, sheet.lines)
        elif column.name not in confirmed:
            yield from _doubts.about_text(column)
        if doubt := _doubts.about_covariate(column, kept, arms, y_ranks, clustered):
            yield doubt
    for j in [] if clustered else places.left_out:
        yield from _doubts.about_unused(Cells(sheet, j), kept, arms)
    if found := leaking(study.X[kept], arms.codes, y, complete[kept]):
        names = ", ".join(map(repr, dict.fromkeys(study.sources[j] for j in found)))
        yield (
            f"The outcome is given away by {names}, which leaves the arms nothing to explain. "
            "Leave out, with --drop, all that was measured after treatment."
        )


def read_new_rows(path: Path, study: Study, encoding: str) -> tuple[Sheet, Array, list[str]]:
    """Another file, its X with columns matched by name, and warnings about it."""
    sheet = read_sheet(path, [column.name for column in study.covariates], encoding)
    places = [sheet.find(column.name)[0] for column in study.covariates]
    saved_alike = sheet.delimiter == study.sheet.delimiter
    marks = decimal_marks(sheet, places) or (study.marks if saved_alike else set())
    columns, doubts = [], []
    for j, fitted in zip(places, study.covariates, strict=True):
        columns.append(as_known(Cells(sheet, j), fitted, marks))
        doubts += [f"In {path.name}, {doubt}." for doubt in _doubts.about_new(columns[-1], fitted)]
    return sheet, as_x(columns, study.covariates), doubts


def _describe(study: Study) -> Iterator[str]:
    kept, arms, outcome, _ = study.trial
    values = np.unique(outcome.values[kept])
    kind = f"a number, {outcome}"
    if values.tolist() == [0, 1]:
        kind = "yes or no, so effects are changes in probability"
    elif len(values) == 2:
        kind = f"two values, {values[0]:g} and {values[1]:g}, of which {values[1]:g} counts as high"
    yield f"Read {len(kept):,} rows from {study.sheet.path.name}."
    yield f"Outcome {outcome.name!r}: {kind}."
    sizes = [f"{arm!r}: {np.sum(arms.codes == j):,} rows" for j, arm in enumerate(arms.labels)]
    sizes[study.control] += " (the control; see --control)"
    yield from _listed("Arms", sizes)
    yield from _listed("Covariates", [f"{name} ({how})" for name, how in study.taken.items()])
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
