"""The three files: whether they may be written, and writing them."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from estimator import Array
from metaite_lab.estimate.findings import Findings
from metaite_lab.estimate.picture import draw
from metaite_lab.files import as_text, whole

_OURS = {  # how each file begins, if this command wrote it
    "effects.csv": rb'(?s).*?[,;]"?effect\[.*?[,;]recommended[,;]supported\r?\n',
    "summary.csv": rb"\xef\xbb\xbffigure,arm,among,value,low,high,p\r?\n",
    "effects.png": rb"(?s)\x89PNG.{,99}Software\0metaite",
}


def check_folder(out: Path, inputs: Sequence[Path]) -> None:
    """Refuse now if the files could not be written, or would replace the user's own."""
    for path in (out.resolve() / name for name in _OURS):
        if path.exists() and any(map(path.samefile, inputs)):
            raise ValueError(f"{path} is an input, and would be overwritten. Use another --out.")
        if path.exists() and not _is_ours(path):
            raise ValueError(f"{path} is not this command's own. Move it, or use another --out.")
    try:
        with whole(out / ".writing-probe"):
            pass
        (out / ".writing-probe").unlink(missing_ok=True)  # another run may have been quicker
    except OSError as error:
        raise ValueError(f"Cannot write to {out}: {error.strerror}. Use another --out.") from None


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(_OURS[path.name], file.read(500_000)))


def write(out: Path, findings: Findings, columns: dict[str, Array]) -> None:
    """Write under scratch names, and rename no file into its place until all three are whole."""
    rows = findings.sample.rows
    header = ["figure", "arm", "among", "value", "low", "high", "p"]
    lines = [(f.figure.value, f.arm, f.where, *f[3:7]) for f in findings.table]
    added = zip(*columns.values(), strict=True)
    joined = (own + new for own, new in zip(rows.table.rows(), added, strict=True))
    mark = "," if rows.decimal_commas else "."
    delimiter = ";" if rows.decimal_commas and rows.table.delimiter != "," else ","
    picture, numbered = draw(findings)
    with (
        whole(out / "summary.csv") as summary,
        whole(out / "effects.png") as png,
        whole(out / "effects.csv") as effects,
    ):
        _write_sheet(summary, [header, *lines])
        picture.savefig(png, dpi=110, metadata={"Software": "metaite"})
        _write_sheet(effects, chain([[*rows.table.header, *columns]], joined), delimiter, mark)
    print(f"Saved effects.csv ({len(rows.X):,} rows), summary.csv and effects.png in {out}")
    for label, number in numbered.items():
        print(f"The picture's font cannot show {label!r}, which is {number} there.")


def _write_sheet(
    path: Path, rows: Iterable[Sequence[Any]], delimiter: str = ",", mark: str = "."
) -> None:
    def text(cell: Any) -> str:
        if isinstance(cell, str):
            return as_text(cell)
        return "" if math.isnan(cell) else f"{cell:.10g}".replace(".", mark)

    # Without the byte-order mark, Excel garbles accented letters.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(map(text, row) for row in rows)
