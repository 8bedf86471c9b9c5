"""Writing files that are either whole or absent, and whose text a spreadsheet will not run."""

import csv
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

EXCEL_UTF8 = "utf-8-sig"  # without the byte-order mark, Excel garbles accented letters
# A sign, then one number with its currency or unit: no operator, bracket or name of a cell.
_AMOUNT = re.compile(
    r"[+-]+|[+-][$\xa0-\u2fff ]*[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[A-Za-z%$/ \xa0-\u2fff]*"
)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, with the same permissions, for as long as the block lasts.

    tempfile would make it for its owner alone. On Windows, the files written there inherit that
    and keep it when they are moved, so colleagues could not open them in a shared folder.
    """
    scratch = folder / f".writing-{uuid.uuid4().hex[:12]}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)


def _move(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except PermissionError:
        raise PermissionError(
            f"{source.name} could not be replaced. If it is open in Excel or another program, "
            "close it and run the command again. The earlier files are as they were."
        ) from None


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which replaces `path` only if the block ends well."""
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        _move(scratch / path.name, path)


def check_folder(folder: Path, names: Sequence[str], inputs: Sequence[Path | None]) -> None:
    """Make the folder, and refuse now if these files could not be written, or are inputs."""
    for path in (folder.resolve() / name for name in names):
        if path.exists() and any(read and path.samefile(read) for read in inputs):
            raise ValueError(f"{path} is an input, and would be overwritten. Use another --out.")
        if path.is_dir():
            raise ValueError(f"{path} is a folder, so it cannot be written. Use another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(
            f"Cannot write to {folder}: {error.strerror}. Use another --out."
        ) from None


@contextmanager
def together(folder: Path) -> Iterator[Path]:
    """A scratch folder. If the block ends well, its files replace those of `folder`, all or none.

    Every old file leaves before the first new one comes, so not even a power cut can mix them.
    """
    with _scratch(folder) as scratch:
        yield scratch
        new = sorted(scratch.iterdir())
        old = [folder / path.name for path in new if (folder / path.name).is_file()]
        moves = [(path, scratch / f"old {path.name}") for path in old]
        moves += [(path, folder / path.name) for path in new]
        try:
            for source, target in moves:
                _move(source, target)
        except BaseException:
            for source, target in reversed(moves):
                if not source.exists():
                    target.replace(source)
            raise


def write_text(path: Path, text: str) -> None:
    with whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(path: Path, rows: Iterable[Sequence[Any]], encoding: str = "utf-8") -> None:
    with whole(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows(rows)


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that starts like a formula. An amount, as -$5, needs none."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _AMOUNT.fullmatch(cell.strip()) else cell
