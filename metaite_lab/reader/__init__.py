"""From a user's file to arrays. A file passes through the modules in this order:

_sheet     cuts its text into a header and cells
_cells     says what a cell means: a number, yes or no, or nothing
_columns   makes numbers or categories of a column
_roles     finds the columns that the user named, and each row's arm and outcome
_warnings  looks for signs of a mistake in what could be read

Each imports only from those before it. _study takes a file through them all.
"""

from metaite_lab.reader._roles import Roles
from metaite_lab.reader._sheet import (
    MAX_BYTES,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_ROWS,
    Table,
    normal,
    read_table,
)
from metaite_lab.reader._study import Study, read_new_rows, read_study

__all__ = [
    "read_study", "read_new_rows", "Roles", "Study",
    "read_table", "Table", "normal", "MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS",
]  # fmt: skip
