"""From the dose study's rows to its Markdown tables and its figure."""

from typing import Any

import numpy as np

from metaite_lab import plots
from metaite_lab.results import METRICS, Results, summary
from metaite_lab.tables import markdown

_NETWORKS = ["DoseMLP", "DoseTARNet", "DRNet", "FlatDRNet"]
_METRICS = ["rmise", "root_dpe", "root_pe"]


def _by_data(results: Results, names: list[str], models: list[str], metric: str) -> list[list[str]]:
    body = [[model, *(results.cell(name, model, metric) for name in names)] for model in models]
    return [["method", *names], *body]


def _by_metric(results: Results, name: str) -> list[list[str]]:
    table = [["method", *(METRICS[metric] for metric in _METRICS), "RMISE minus DRNet"]]
    for model in results.models:
        gaps = [] if model == "DRNet" else results.paired(name, model, "DRNet", "rmise")
        cells = [results.cell(name, model, metric) for metric in _METRICS]
        table.append([model, *cells, summary(gaps, median=False)])
    return table


def _gaps(results: Results, names: list[str], model: str, other: str) -> list[str]:
    cells = [summary(results.paired(name, model, other, "rmise"), median=False) for name in names]
    return [f"{model} minus {other}", *cells]


def _losses(ax: Any, results: Results, name: str) -> None:
    for model, look in zip(_NETWORKS, (0, 4, 1, 3), strict=True):
        fits = [row for row in results.fits(name, model) if not row["error"]]
        if not fits:
            continue
        for column, style in (("training_loss", ":"), ("held_out_loss", "-")):
            loss = np.mean([np.array(row[column].split(), float) for row in fits], axis=0)
            done = 100 * np.arange(1, len(loss) + 1) / len(loss)
            shown = {"label": model} if style == "-" else {"marker": None}
            ax.plot(done, loss, ls=style, ms=3, markevery=5, **plots.look(look) | shown)
    ax.set_ylim(0, 1.1)
    plots.label(ax, f"{name}, loss", "% of the steps", "squared error of standardised y")


def report(results: Results) -> tuple[list[str], Any]:
    """The source's tables, the hierarchy's and the rare arms', and one figure with loss curves."""
    news = [name for name in results.data if name.startswith("News")]
    baselines = [model for model in results.models if model.startswith("floor")]
    tables = {
        f"News, {METRICS[metric]}": _by_data(results, news, results.models, metric)
        for metric in _METRICS
    }
    pairs = [("DRNet", "DoseTARNet"), ("DRNet", "DoseMLP"), ("DoseTARNet", "DoseMLP")]
    pairs += [("DoseMetaITE", "DRNet"), ("DoseGP", baselines[-1])]
    tables["News, RMISE"] += [_gaps(results, news, *pair) for pair in pairs]
    tables["The hierarchy, RMISE"] = [
        *_by_data(results, results.data, [*baselines, "DRNet", "FlatDRNet"], "rmise"),
        _gaps(results, results.data, "FlatDRNet", "DRNet"),
    ]
    tables["The custom variant"] = _by_metric(results, "custom")
    tables["Rare arms: News-4 with three arms of 80 rows"] = _by_metric(results, "rare arms")
    figure, axes = plots.panels(2 * len(results.data), 3, (5, 3.2))
    for ax, loss_ax, name in zip(axes, axes[len(results.data) :], results.data, strict=False):
        plots.errors(ax, results.by_model(name, "rmise"), name, "RMISE")
        _losses(loss_ax, results, name)
        if loss_ax.lines and name == results.data[0]:
            loss_ax.legend(frameon=False, title="solid: held out; dotted: training", ncols=2)
    return [f"## {title}\n\n{markdown(table)}" for title, table in tables.items()], figure
