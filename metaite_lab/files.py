"""Writing files that are either whole or absent, and whose text a spreadsheet will not run."""

import csv
import glob
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_DAY = 86_400  # seconds
# A signed number with its currency or unit. It has no operator, bracket or cell name to run.
_AMOUNT = re.compile(
    r"[+-]+|[+-][$\xa0-\u2fff ]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[A-Za-z%$/ \xa0-\u2fff]{0,30}"
)


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A scratch file beside `path`, which replaces it only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A killed process leaves its scratch file behind. A recent one may still be in use.
    for other in path.parent.glob(f".writing-{'?' * 12}-{glob.escape(path.name)}"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _DAY:
                other.unlink()
    scratch = path.with_name(f".writing-{uuid.uuid4().hex[:12]}-{path.name}")
    scratch.touch(0o600 if path.exists() else 0o666)
    try:
        yield scratch
        if path.exists():  # what was private stays private
            shutil.copymode(path, scratch)
            try:
                if os.name == "posix":
                    os.chown(scratch, -1, path.stat().st_gid)
            except OSError:  # we are not in the old group, and our own must not gain its rights
                scratch.chmod(path.stat().st_mode & ~0o070)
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
