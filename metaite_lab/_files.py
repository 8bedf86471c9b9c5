"""Writing files that are either whole or absent, and whose text a spreadsheet will not run."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_SIGNED_NUMBER = re.compile(r"[+-](\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which replaces `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[Any]], encoding: str = "utf-8") -> None:
    with whole(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows(rows)


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that starts like a formula. A signed number stays one."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _SIGNED_NUMBER.fullmatch(cell.strip()) else cell
