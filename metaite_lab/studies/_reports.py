"""From a study's rows to its Markdown tables and its figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metaite_lab import plots
from metaite_lab.files import write_text
from metaite_lab.results import METRICS, Results, summary
from metaite_lab.studies import _dose_report
from metaite_lab.tables import markdown

SMOKE = "A quick run on small simulated data: these figures are only a smoke test."

# Table 2 of Zhou, Yao, Xu, Wang and Zhu (2022). None is their "not reported".
_PUBLISHED_COLUMNS = [
    ("Twins_bin", "pehe"), ("Twins_bin", "ate_error"), ("News_2", "pehe"),
    ("News_2", "ate_error"), ("Twins_4", "rmse"), ("News_4", "rmse"),
]  # fmt: skip
_PUBLISHED: dict[str, Sequence[float | None]] = {
    "OLS1": (0.3097, 0.0079, 16.1785, 16.9774, 0.2267, 11.04542),
    "OLS2": (0.3175, 0.0099, 14.1958, 12.6928, None, 16.3344),
    "KNN": (0.3101, 0.0077, 27.3473, 26.3602, 0.2359, 8.75516),
    "BNN": (0.3179, 0.0102, 13.6390, 12.1902, 1.4939, 9.45723),
    "TARNet": (0.3355, 0.0101, 19.0558, 19.0550, 0.1925, 9.2592),
    "CFR-Wass": (0.3112, 0.0078, 19.2389, 19.2375, 0.1947, 9.4580),
    "CFR-MMD": (0.3355, 0.0101, 19.2642, 19.2628, 0.1968, 10.7841),
    "GANITE": (0.3228, 0.0690, None, None, 0.2277, None),
    "SITE": (0.3180, 0.0069, 20.5922, 16.7775, 0.2004, 9.2265),
    "ABCEI": (None, None, None, None, 0.2090, None),
    "CBRE": (0.3302, 0.0107, 19.5432, 19.542, 0.2093, 11.9447),
    "MetaITE.paper": (0.3093, 0.0062, 17.1726, 9.2552, 0.1921, 8.7303),
}


def _main_metric(data: str) -> str:
    """The paper's: √PEHE for two arms, RMSE for four."""
    return "rmse" if "_4" in data else "pehe"


def _published(data: str, model: str, metric: str) -> str:
    model = "MetaITE.paper" if "paper" in model else model  # at either size, in either reading
    if model not in _PUBLISHED:
        return ""
    value = _PUBLISHED[model][_PUBLISHED_COLUMNS.index((data, metric))]
    return "n.r." if value is None else str(value)


def _in_the_reading_of(model: str, reference: str) -> str:
    """A variant with the mean loss is compared with the reference that has it too."""
    twin = f"{reference}, mean loss"
    return twin if model.endswith(", mean loss") and model != twin else reference


def _table(results: Results, data: str, reference: str, published: bool = False) -> str:
    main = _main_metric(data)
    models = [model for model in results.models if results.fits(data, model)]
    columns = {"method": models, "fits": [str(len(results.fits(data, m))) for m in models]}
    for metric in dict.fromkeys([main, "pehe", "ate_error"]):
        if any(results.by_model(data, metric).values()) or metric == main:
            columns[METRICS[metric]] = [results.cell(data, m, metric) for m in models]
        if metric == main:
            others = {m: _in_the_reading_of(m, reference) for m in models}
            gaps = [[] if m == o else results.paired(data, m, o, main) for m, o in others.items()]
            columns[f"minus {reference}"] = [summary(gap, median=False) for gap in gaps]
        if published and (data, metric) in _PUBLISHED_COLUMNS:
            columns[f"published {METRICS[metric]}"] = [_published(data, m, metric) for m in models]
    return f"## {data}\n\n" + markdown([list(columns), *zip(*columns.values(), strict=True)])


def _comparison(results: Results, name: str) -> tuple[list[str], Any]:
    reference = "small paper" if "small paper" in results.models else "MetaITE.paper"
    height = 1.2 + 0.22 * min(len(results.models), 40)
    figure, axes = plots.panels(len(results.data), 3, (4.4 if name == "table2" else 6.5, height))
    for ax, data in zip(axes, results.data, strict=True):
        found = results.by_model(data, _main_metric(data))
        ranked = sorted(found, key=lambda model: np.mean(found[model] or [np.inf]))
        shown = {model: found[model] for model in (found if len(found) <= 40 else ranked[:40])}
        space = "\n" if len(ranked[0]) > 20 else " "
        title = f"{data}:{space}lowest is {ranked[0]}"
        plots.errors(ax, shown, title, METRICS[_main_metric(data)])
    return [_table(results, data, reference, name == "table2") for data in results.data], figure


def _robustness(results: Results) -> tuple[list[str], Any]:
    names = dict.fromkeys(data.split()[0] for data in results.data)
    tables = []
    figure, axes = plots.panels(len(names), 2, (5.5, 4.2))
    for ax, name in zip(axes, names, strict=True):
        levels = [data for data in results.data if data.startswith(name)]
        metric = _main_metric(name)
        shares = [level.split()[1] for level in levels]
        body = [[m, *(results.cell(level, m, metric) for level in levels)] for m in results.models]
        tables.append(f"## {name}, {METRICS[metric]}\n\n" + markdown([["method", *shares], *body]))
        found = {m: [results.values(level, m, metric) for level in levels] for m in results.models}
        plots.sweep(ax, range(len(levels)), found).set_xticks(range(len(levels)), shares)
        y = f"{METRICS[metric]}, mean ± s.e."
        plots.label(ax, f"{name}: error as the other arms shrink", "share of their rows kept", y)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return tables, figure


def write_up(name: str, rows: list[dict[str, str]], out: Path, quick: bool = False) -> str:
    """From the rows of a study, write NAME.md and NAME.png, and return the Markdown."""
    results = Results(rows)
    if name == "dose":
        tables, figure = _dose_report.report(results)
    elif name == "robustness":
        tables, figure = _robustness(results)
    else:
        tables, figure = _comparison(results, name)
    failures = [
        f"- {row['data']}, {row['model']}, repeat {row['repeat']}: {row['error']}"
        for row in results.rows
        if row["error"]
    ]
    key = (
        f"Made by `metaite reproduce {name}` from `{name}.csv`. A cell is mean ± standard error "
        "(median) over repeats, and lower is better. Repeat r seeds the data, its split and every "
        'model with r. A "minus" column is the difference on the repeats that both models have.'
    )
    if any(model.endswith(", mean loss") for model in results.models):
        key += " A variant of the paper's algorithm is compared within its own reading of the loss."
    parts = [f"# {name}", *([f"**{SMOKE}**"] if quick else []), key, f"![{name}]({name}.png)"]
    parts += tables + (["## Failed fits", "\n".join(failures)] if failures else [])
    if quick:
        figure.suptitle(SMOKE)
    plots.save(figure, out / f"{name}.png")
    write_text(out / f"{name}.md", "\n\n".join(parts) + "\n")
    return "\n\n".join(parts)
