"""From a text file, as people save it, to a header and the cells as they were typed."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 30_000_000
END = "\0"  # stands between packed cells. No text file holds it.
_BLOCK = 1000  # rows packed together
_NOT_TEXT = {
    ".xlsx .xlsm .xlsb .xls .ods .numbers": "a spreadsheet workbook: save the sheet as CSV UTF-8",
    ".gz": "a gzip archive: unpack it first",
    ".zip .bz2 .xz .7z": "a compressed archive: unpack it first",
    ".dta": "a Stata file: save it as CSV, with Stata's `export delimited`",
    ".sav .sas7bdat .rds .rda .rdata .parquet": "another program's data file: export it as CSV",
}
_Records = Iterator[tuple[int, list[str]]]  # rows, each with the line on which it starts


def normal(text: str) -> str:
    """The form in which names and labels are compared: letter case and stray spaces are ignored."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


class Table(NamedTuple):
    """Cells as they were typed. `lines` has the line of the file on which each row starts."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str

    @property
    def names(self) -> list[str]:
        """The header, made unique: a second "age" is "age (2)", and a blank is "column 3"."""
        return _unique_names(self.header)

    def find(self, name: str) -> list[int]:
        """The position of every column with this name."""
        return _find(self, name)

    def column(self, j: int) -> list[str]:
        return [row[j] for row in self.rows]


class Sheet(NamedTuple):
    """A Table in a fraction of the memory: a block of rows has one string for each column."""

    path: Path
    header: list[str]
    names: list[str]
    blocks: list[list[str]]
    lines: list[int]
    delimiter: str

    def find(self, name: str) -> list[int]:
        return _find(self, name)

    def column(self, j: int) -> list[str]:
        return END.join(block[j] for block in self.blocks).split(END)

    def rows(self) -> Iterator[list[str]]:
        for block in self.blocks:
            columns = [packed.split(END) for packed in block]
            yield from map(list, zip(*columns, strict=True))


def read_table(path: str | Path, wanted: Sequence[str], encoding: str = "utf-8") -> Table:
    """Read a table. The header and the delimiter are those that show the `wanted` column names."""
    sheet = read_sheet(Path(path), wanted, encoding)
    return Table(sheet.path, sheet.header, list(sheet.rows()), sheet.lines, sheet.delimiter)


def read_sheet(path: Path, wanted: Sequence[str], encoding: str) -> Sheet:
    csv.field_size_limit(MAX_BYTES)  # or a long note would be refused
    text = _read_text(path, encoding)
    delimiter, skip = _find_header(text, wanted)
    records = _records(text, delimiter, skip, path)
    _, header = next(records, (0, []))
    if _width(header) > MAX_COLUMNS:
        raise ValueError(f"{path} has {_width(header):,} columns. The limit is {MAX_COLUMNS:,}.")
    first = list(islice(records, 50))
    if not first:
        raise ValueError(f"{path} has no rows of data. It needs a header, then a row a person.")
    # Bare decimal commas also make rows too long, so among commas R's quotes must be there too.
    like_r = delimiter != "," or next(islice(_lines(text), skip, None)).startswith('"')
    if like_r and _have_row_names([row for _, row in first], header):
        header.insert(0, "")
    records = _checked(chain(first, records), header, path)
    blocks = []
    lines: list[int] = []
    while batch := list(islice(records, _BLOCK)):
        starts, rows = zip(*batch, strict=True)
        lines += starts
        blocks.append([END.join(column) for column in zip(*rows, strict=True)])
    width = max(_width(header), *(_width(block) for block in blocks))
    blocks = [block[:width] for block in blocks]
    return Sheet(path, header[:width], _unique_names(header[:width]), blocks, lines, delimiter)


def _read_text(path: Path, encoding: str) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    advice = "Name its encoding with --encoding (often cp1252 or utf-16), or save it as CSV UTF-8."
    for suffixes, what in _NOT_TEXT.items():
        if path.suffix.lower() in suffixes.split():
            advice = f"It is {what}."
    try:
        text = path.read_bytes().decode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"Line {line} of {path} is not {encoding} text. {advice}") from None
    if END in text:
        raise ValueError(f"{path} is not {encoding} text. {advice}")
    return text.removeprefix("\ufeff")


def _lines(text: str) -> Iterator[str]:
    """One line at a time. io.StringIO would copy the text, at four bytes a letter."""
    return (line[0] for line in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text))


def _split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(text: str, wanted: Sequence[str]) -> tuple[str, int]:
    """The delimiter and the line that show the most wanted names, and then the most cells."""
    top = list(islice(_lines(text), 60))
    names = set(map(normal, wanted))

    def rank(choice: tuple[str, int]) -> tuple[int, int]:
        delimiter, skip = choice
        rows = filter(any, _split(top[skip:], delimiter))
        row: list[str] = next(rows, [])
        shown = len(names.intersection(map(normal, row)))
        if delimiter != " ":
            return shown, sum(map(bool, row[1:]))
        # Spaces split a title too, which may mention the names. But no row below is as wide.
        as_wide = len(next(rows, [])) in (len(row), len(row) + 1)
        return (shown if as_wide else 0), 0

    starts = [skip for skip, line in enumerate(top[:50]) if line.strip()]
    return max(product(",;\t| ", starts), key=rank, default=(",", 0))


def _records(text: str, delimiter: str, skip: int, path: Path) -> _Records:
    """The rows that are not empty, after `skip` lines."""
    # Strict, or an unclosed quote would swallow the rows after it in silence.
    reader = _split(islice(_lines(text), skip, None), delimiter, strict=True)
    line = skip + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = skip + reader.line_num + 1
    except csv.Error as error:
        message = f"Line {line} of {path} cannot be read: {error}. Check its quotes."
        raise ValueError(message) from None


def _have_row_names(rows: list[list[str]], header: list[str]) -> bool:
    """R's write.table starts each row with its name, and gives that column no heading."""
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def _width(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return max((j for j, cell in enumerate(cells, 1) if re.search(r"[^\s\0]", cell)), default=0)


def _checked(records: _Records, header: list[str], path: Path) -> _Records:
    """Rows that fit the header and the limits, each made as long as the header."""
    named = _width(header)
    most = min(MAX_ROWS, MAX_CELLS // named)
    for count, (line, row) in enumerate(records, 1):
        if len(row) < named or any(map(str.strip, row[len(header) :])):
            raise ValueError(
                f"Line {line} of {path} has {len(row)} cells, but the header has {named}. Delete "
                "it if it is a totals row or a note. A cell that holds the delimiter needs quotes."
            )
        if count > most:
            raise ValueError(f"{path} has over {most:,} rows, the limit for {named} columns.")
        yield line, row[: len(header)] + [""] * (len(header) - len(row))


def _unique_names(header: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for place, cell in enumerate(header, 1):
        name = base = " ".join(cell.split()) or f"column {place}"
        copy = 1
        while normal(name) in names:
            copy += 1
            name = f"{base} ({copy})"
        names[normal(name)] = name
    return list(names.values())


def _find(table: Table | Sheet, name: str) -> list[int]:
    both = enumerate(zip(table.header, table.names, strict=True))
    if found := [j for j, spellings in both if normal(name) in map(normal, spellings)]:
        return found
    shown = ", ".join(map(repr, table.names[:40])) + (", ..." if len(table.names) > 40 else "")
    raise ValueError(f"{table.path} has no column {name!r}. Its columns are {shown}.")
