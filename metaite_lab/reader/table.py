"""From a text file, as people save it, to a header and the cells as they were typed."""

import csv
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 30_000_000
MAX_CHARACTERS = 1_000_000  # in one line, and in one cell


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def normal(text: str) -> str:
    """The form in which names and labels are compared: letter case and stray spaces are ignored."""
    return tidy(text).casefold()


def listed(items: Iterable[str], most: int = 12) -> str:
    """Items for a message, without repeats, and cut short if there are many."""
    shown = list(dict.fromkeys(items))
    return ", ".join(shown[:most]) + f" and {len(shown) - most:,} more" * (len(shown) > most)


class Table(NamedTuple):
    path: Path
    delimiter: str
    header: list[str]
    names: list[str]  # the header, made unique
    lines: list[int]  # the line of the file on which each row starts
    # The cells are stored 1,000 rows at a time, with each column's joined by NUL characters. A
    # separate string for each cell would take ten times the memory.
    blocks: list[list[str]]

    def find(self, name: str) -> list[int]:
        """The position of every column with this name."""
        both = enumerate(zip(self.header, self.names, strict=True))
        if found := [j for j, spellings in both if normal(name) in map(normal, spellings)]:
            return found
        names = listed(map(repr, self.names), 40)
        raise ValueError(f"{self.path} has no column {name!r}. Its columns are {names}.")

    def column(self, j: int, form: Callable[[str], str] = normal) -> list[str]:
        """A column's cells in a given form. Converting all at once is far quicker than each."""
        text = form("\0".join(block[j] for block in self.blocks))
        return text.replace(" \0", "\0").replace("\0 ", "\0").split("\0")

    def rows(self) -> Iterator[tuple[str, ...]]:
        for block in self.blocks:
            yield from zip(*(cells.split("\0") for cells in block[: len(self.header)]), strict=True)


def read_table(path: Path, wanted: Sequence[str], encoding: str = "utf-8") -> Table:
    """Read a table. The header and the delimiter are those that show the `wanted` column names."""
    text = _lines(path, encoding)
    top = list(islice(text, 60))
    delimiter, skip = _find_header(top, wanted)
    records = _records(chain(top[skip:], text), delimiter, skip, path)
    _, header = next(records, (0, []))
    if _width(header) > MAX_COLUMNS:
        raise ValueError(f"{path} has {_width(header):,} columns. The limit is {MAX_COLUMNS:,}.")
    rows = dict(islice(records, 1000))
    if not rows:
        raise ValueError(f"{path} has no rows of data. It needs a header, and then the rows.")
    # Unquoted decimal commas also make rows longer than the header, so we ask for R's quotes too.
    if (delimiter != "," or top[skip].startswith('"')) and _have_names([*rows.values()], header):
        header.insert(0, "")

    most = min(MAX_ROWS, MAX_CELLS // len(header))
    spaced = delimiter == " "
    lines: list[int] = []
    blocks = []
    while rows:
        for line, row in rows.items():
            # A short row lacks its last blanks, unless spaces separate it: then any may be lost.
            if any(map(str.strip, row[len(header) :])) or (spaced and len(row) < len(header)):
                raise ValueError(
                    f"Line {line} of {path} has {len(row)} cells, but the header has "
                    f"{len(header)}. Delete it if it is a note. A cell that holds the delimiter "
                    "needs quotes."
                )
            row[len(header) :] = [""] * (len(header) - len(row))
        blocks.append(["\0".join(cells) for cells in zip(*rows.values(), strict=True)])
        lines += rows
        if len(lines) > most:
            raise ValueError(f"{path} has over {most:,} rows, the limit for {len(header)} columns.")
        rows = dict(islice(records, 1000))
    header = header[: max(map(_width, [header, *blocks]))]
    return Table(path, delimiter, header, _unique(header), lines, blocks)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    try:
        with path.open(encoding=encoding, newline="") as file:
            while line := file.readline(MAX_CHARACTERS + 1):
                if "\0" in line:
                    raise UnicodeError
                if len(line) > MAX_CHARACTERS:
                    raise ValueError(
                        f"{path} has a line of over {MAX_CHARACTERS:,} characters, which is the "
                        f"limit for a line and for a cell. It begins {line[:40]!r}."
                    )
                yield line.removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text. Save a workbook or another program's data as CSV "
            "UTF-8, and unpack an archive. For text, name its --encoding: often cp1252 or utf-16."
        ) from None


def _split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    # The search for the header is not strict: it tries wrong delimiters, which make long cells.
    csv.field_size_limit(MAX_CHARACTERS if strict else MAX_BYTES)
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(top: list[str], wanted: Sequence[str]) -> tuple[str, int]:
    """The delimiter and line that show most of the wanted names. Ties go to the most cells."""
    names = set(map(normal, wanted))

    def rank(choice: tuple[str, int]) -> tuple[int, int]:
        delimiter, skip = choice
        rows = filter(any, _split(top[skip:], delimiter))
        row: list[str] = next(rows, [])
        shown = len(names.intersection(map(normal, row)))
        if delimiter != " ":
            return shown, sum(map(bool, row[1:]))
        # Spaces also split a title that mentions the names, but the next row has another width.
        as_wide = len(next(rows, [])) in (len(row), len(row) + 1)
        return (shown if as_wide else 0), 0

    starts = [skip for skip, line in enumerate(top[:50]) if line.strip()]
    return max(product(",;\t| ", starts), key=rank, default=(",", 0))


def _records(
    lines: Iterable[str], delimiter: str, skipped: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it starts."""
    reader = _split(lines, delimiter, strict=True)  # or an unclosed quote would swallow rows
    line = skipped + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        message = f"Line {line} of {path} cannot be read: {error}. Check its quotes."
        raise ValueError(message) from None


def _have_names(rows: list[list[str]], header: list[str]) -> bool:
    """R's write.table starts each row with its name, and gives that column no heading."""
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def _width(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((j for j in range(len(cells), 0, -1) if cells[j - 1].strip("\0 \t\xa0")), 0)


def _unique(header: list[str]) -> list[str]:
    """A second "age" is "age (2)", and a blank is "column 3"."""
    names: dict[str, str] = {}
    for place, cell in enumerate(header, 1):
        name = base = tidy(cell) or f"column {place}"
        copy = 1
        while normal(name) in names:
            copy += 1
            name = f"{base} ({copy})"
        names[normal(name)] = name
    return list(names.values())
