"""The fits that a study saved, as the tables, the lessons and the benchmarks look them up."""

from collections.abc import Sequence

import numpy as np

from metaite_lab import plots

METRICS = {
    "pehe": "√PEHE", "ate_error": "ATE error", "rmse": "RMSE", "ate": "estimated ATE",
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


def summary(values: Sequence[float], median: bool = True) -> str:
    """mean ± standard error (median)."""
    if not len(values):
        return "-"
    size = max(abs(value) for value in values)
    digits = 1 + sum(size < bound for bound in (100, 1, 0.1))  # smaller figures get more decimals
    text = f"{np.mean(values):.{digits}f}"
    if len(values) > 1:
        text += f" ± {plots.standard_error(values):.{digits}f}"
        text += f" ({np.median(values):.{digits}f})" if median else ""
    return text
