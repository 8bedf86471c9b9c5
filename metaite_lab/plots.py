"""The figures of the commands and the studies. A drawing function takes an `ax` and returns it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from metaite_lab.files import whole
from metaite_lab.tables import standard_error

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers do so in greyscale.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"]
_MARKERS = "os^Dv<>P"
_OURS = {"MetaITE": 1, "MetaGP": 2, "GP": 2, "MetaITE.paper": 3, "small paper": 3}


def look(index: int) -> dict[str, Any]:
    """The colour and marker of an arm, or of a line in a comparison."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def method_look(name: str, others: int = 0) -> dict[str, Any]:
    """Our methods keep their look in every figure, and the trivial baselines are grey."""
    trivial = name.startswith(("ZeroEffect", "ArmMeans", "baseline", "floor"))
    ours = name.removeprefix("Dose").removesuffix(", mean loss")
    return look(_OURS.get(ours, 6 if trivial else others))


def panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    """A figure of `count` axes, each of about `size` inches. It needs no screen."""
    rows = math.ceil(count / columns)
    columns = min(count, columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def save(figure: Figure, path: Path) -> None:
    with whole(path) as scratch:
        figure.savefig(scratch, dpi=110)


def label(ax: Any, title: str, x: str, y: str = "") -> Any:
    """Name the axes. The text may be a user's, so `$` is never read as mathematics."""
    ax.set_title(title, loc="left", fontsize=11, parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def name_rows(ax: Any, names: Sequence[str]) -> Any:
    """One row for each name, from the top down."""
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return ax


def errors(ax: Any, found: Mapping[str, Sequence[float]], title: str, metric: str) -> Any:
    """Each method's mean error ± one standard error. A label says if some fits are missing."""
    for row, (name, values) in enumerate(found.items()):
        if values:
            ax.errorbar(np.mean(values), row, xerr=standard_error(values), **method_look(name))
    ax.locator_params(axis="x", nbins=5)
    most = max(map(len, found.values()))
    unit = f"{metric}, mean ± s.e." if most > 1 else metric
    names = [f"{n} ({len(v)} of {most})" if len(v) < most else n for n, v in found.items()]
    return label(name_rows(ax, names), title, f"{unit} (lower is better)")
