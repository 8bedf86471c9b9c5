"""Tables: a study's figures by data set and model, and text for a terminal or for Markdown."""

from collections.abc import Sequence

import numpy as np

METRICS = {
    "pehe": "√PEHE", "ate_error": "ATE error", "rmse": "RMSE",
    "rmise": "RMISE", "root_dpe": "√DPE", "root_pe": "√PE",
}  # fmt: skip


class Results:
    """A study's rows, looked up by data set, model and metric."""

    def __init__(self, rows: list[dict[str, str]]) -> None:
        self.rows = rows
        self.data = list(dict.fromkeys(row["data"] for row in rows))
        self.models = list(dict.fromkeys(row["model"] for row in rows))
        self._cells: dict[tuple[str, str], list[dict[str, str]]] = {}
        for row in rows:
            self._cells.setdefault((row["data"], row["model"]), []).append(row)

    def fits(self, data: str, model: str) -> list[dict[str, str]]:
        return self._cells.get((data, model), [])

    def values(self, data: str, model: str, metric: str) -> list[float]:
        return [float(row[metric]) for row in self.fits(data, model) if row.get(metric)]

    def by_model(self, data: str, metric: str) -> dict[str, list[float]]:
        return {m: self.values(data, m, metric) for m in self.models if self.fits(data, m)}

    def paired(self, data: str, model: str, other: str, metric: str) -> list[float]:
        """The model's figure minus the other's, on each repeat that both have."""
        theirs = {row["repeat"]: row.get(metric) for row in self.fits(data, other)}
        pairs = [(row.get(metric), theirs.get(row["repeat"])) for row in self.fits(data, model)]
        return [float(mine) - float(their) for mine, their in pairs if mine and their]

    def cell(self, data: str, model: str, metric: str) -> str:
        failed = sum(bool(row["error"]) for row in self.fits(data, model))
        return summary(self.values(data, model, metric)) + (f", {failed} failed" if failed else "")


def standard_error(values: Sequence[float]) -> float:
    """Of the mean; 0 for a single value, which has no spread to show."""
    return float(np.std(values, ddof=1) / len(values) ** 0.5) if len(values) > 1 else 0.0


def summary(values: Sequence[float], median: bool = True) -> str:
    """mean ± standard error (median)."""
    if not len(values):
        return "-"
    size = max(abs(value) for value in values)
    digits = 1 + sum(size < bound for bound in (100, 1, 0.1))  # smaller figures get more decimals
    text = f"{np.mean(values):.{digits}f}"
    if len(values) > 1:
        text += f" ± {standard_error(values):.{digits}f}"
        text += f" ({np.median(values):.{digits}f})" if median else ""
    return text


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
