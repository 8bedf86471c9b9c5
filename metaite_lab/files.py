"""Writing files that are either whole or absent, and whose text a spreadsheet will not run."""

import csv
import glob
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A sign, then one number with its currency or unit: no operator, bracket or name of a cell.
_AMOUNT = re.compile(
    r"[+-]+|[+-][$\xa0-\u2fff ]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[A-Za-z%$/ \xa0-\u2fff]*"
)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A scratch file beside `path`, which takes its place only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in path.parent.glob(f".writing-{'?' * 12}-{glob.escape(path.name)}"):
        left_by_a_kill.unlink()
    scratch = path.with_name(f".writing-{uuid.uuid4().hex[:12]}-{path.name}")
    scratch.touch(0o600 if path.exists() else 0o666)
    try:
        yield scratch
        if path.exists():  # what was private stays private
            shutil.copymode(path, scratch)
            if path.stat().st_gid != scratch.stat().st_gid:
                shutil.chown(scratch, group=path.stat().st_gid)
        try:
            scratch.replace(path)
        except PermissionError:
            advice = "If it is open in Excel, close it and run the command again."
            raise PermissionError(f"{path} could not be replaced. {advice}") from None
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with whole(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that starts like a formula. An amount, as -$5, needs none."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _AMOUNT.fullmatch(cell.strip()) else cell
