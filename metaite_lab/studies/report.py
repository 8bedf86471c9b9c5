"""From any study's rows to its page: a table for each data set, and one figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metaite_lab import plots
from metaite_lab.files import write_text
from metaite_lab.tables import METRICS, Results, markdown, standard_error, summary

_KEY = (
    "A cell is mean ± standard error (median) over repeats, and lower is better. Repeat r seeds "
    'the data, its split and every model with r. "Minus" is the difference in the first error, on '
    'the repeats that both models have. A variant with the "mean loss" is set against the '
    "reference with that loss."
)
# Table 2 of Zhou, Yao, Xu, Wang and Zhu (2022). n.r. is their "not reported".
_PUBLISHED_COLUMNS = [
    ("Twins_bin", "pehe"), ("Twins_bin", "ate_error"), ("News_2", "pehe"),
    ("News_2", "ate_error"), ("Twins_4", "rmse"), ("News_4", "rmse"),
]  # fmt: skip
_PUBLISHED = {
    "OLS1": "0.3097 0.0079 16.1785 16.9774 0.2267 11.04542",
    "OLS2": "0.3175 0.0099 14.1958 12.6928 n.r. 16.3344",
    "KNN": "0.3101 0.0077 27.3473 26.3602 0.2359 8.75516",
    "BNN": "0.3179 0.0102 13.6390 12.1902 1.4939 9.45723",
    "TARNet": "0.3355 0.0101 19.0558 19.0550 0.1925 9.2592",
    "CFR-Wass": "0.3112 0.0078 19.2389 19.2375 0.1947 9.4580",
    "CFR-MMD": "0.3355 0.0101 19.2642 19.2628 0.1968 10.7841",
    "GANITE": "0.3228 0.0690 n.r. n.r. 0.2277 n.r.",
    "SITE": "0.3180 0.0069 20.5922 16.7775 0.2004 9.2265",
    "ABCEI": "n.r. n.r. n.r. n.r. 0.2090 n.r.",
    "CBRE": "0.3302 0.0107 19.5432 19.542 0.2093 11.9447",
    "MetaITE.paper": "0.3093 0.0062 17.1726 9.2552 0.1921 8.7303",
}


def write_up(name: str, rows: list[dict[str, str]], out: Path, caveats: Sequence[str] = ()) -> str:
    """Write NAME.md and NAME.png, each headed by the caveats, and return the Markdown."""
    results = Results(rows)
    parts = [f"# {name}", *(f"**{caveat}**" for caveat in caveats)]
    parts += [f"Made by `metaite reproduce {name}`. {_KEY}", f"![{name}]({name}.png)"]
    parts += [f"## {data}\n\n{_table(results, data, name == 'table2')}" for data in results.data]
    if failed := [row for row in rows if row["error"]]:
        lines = ["- {data}, {model}, repeat {repeat}: {error}".format_map(row) for row in failed]
        parts += ["## Failed fits", "\n".join(lines)]
    figure = _shrinking(results) if name == "robustness" else _comparison(results)
    if caveats:
        figure.suptitle("\n".join(caveats), fontsize=9, wrap=True, parse_math=False)
    plots.save(figure, out / f"{name}.png")
    page = "\n\n".join(parts) + "\n"
    write_text(out / f"{name}.md", page)
    return page


def _metrics(results: Results, data: str) -> list[str]:
    """The errors to show. The first is the paper's: √PEHE for two arms, and RMSE for four."""
    if "rmise" in results.rows[0]:
        return ["rmise", "root_dpe", "root_pe"]
    return ["rmse", "pehe"] if "_4" in data else ["pehe", "ate_error"]


def _table(results: Results, data: str, published: bool) -> str:
    main, *others = _metrics(results, data)
    models = list(results.by_model(data, main))
    references = ("DRNet", "small paper", "MetaITE.paper", models[0])
    reference = next(model for model in references if model in models)

    def gap(model: str) -> str:
        twin = f"{reference}, mean loss"
        other = twin if model.endswith(", mean loss") and model != twin else reference
        return summary([] if model == other else results.paired(data, model, other, main), False)

    columns = {"method": models, "fits": [str(len(results.fits(data, m))) for m in models]}
    for metric in [main, *(m for m in others if any(results.by_model(data, m).values()))]:
        columns[METRICS[metric]] = [results.cell(data, model, metric) for model in models]
        if metric == main:
            columns[f"minus {reference}"] = list(map(gap, models))
        if published and (data, metric) in _PUBLISHED_COLUMNS:
            j = _PUBLISHED_COLUMNS.index((data, metric))
            theirs = [_PUBLISHED.get("MetaITE.paper" if "paper" in m else m) for m in models]
            columns[f"published {METRICS[metric]}"] = [f.split()[j] if f else "" for f in theirs]
    return markdown([list(columns), *zip(*columns.values(), strict=True)])


def _comparison(results: Results) -> Any:
    """Each data set's errors, for at most the best 40 methods, and the loss curves if saved."""
    curves = results.data if "held_out_loss" in results.rows[0] else []
    size = 4 + max(map(len, results.models)) / 20, 1.2 + 0.22 * min(len(results.models), 40)
    figure, axes = plots.panels(len(results.data) + len(curves), 3, size)
    for ax, data in zip(axes, results.data, strict=False):
        metric = _metrics(results, data)[0]
        found = results.by_model(data, metric)
        best = sorted(found, key=lambda model: np.mean(found[model] or [np.inf]))[:40]
        shown = {model: found[model] for model in found if model in best}
        plots.errors(ax, shown, f"{data}:\nlowest is {best[0]}", METRICS[metric])
    for ax, data in zip(axes[len(results.data) :], curves, strict=True):
        _losses(ax, results, data)
    return figure


def _losses(ax: Any, results: Results, data: str) -> None:
    saved = {m: [f for f in results.fits(data, m) if f["held_out_loss"]] for m in results.models}
    for i, model in enumerate(model for model in saved if saved[model]):
        for column, line, name in (("training_loss", ":", None), ("held_out_loss", "-", model)):
            loss = np.mean([np.array(fit[column].split(), float) for fit in saved[model]], axis=0)
            done = 100 * np.arange(1, len(loss) + 1) / len(loss)
            ax.plot(done, loss, ls=line, ms=3, markevery=5, label=name, **plots.look(i))
    if ax.lines and data == results.data[0]:
        ax.legend(frameon=False, title="solid: held out; dotted: training", ncols=2)
    ax.set_ylim(0, 1.1)
    plots.label(ax, f"{data}, loss", "% of the steps", "squared error of standardised y")


def _shrinking(results: Results) -> Any:
    """For each data set, a line for each method as the arms shrink."""
    names = dict.fromkeys(data.split()[0] for data in results.data)
    figure, axes = plots.panels(len(names), 2, (5.5, 4.2))
    for ax, name in zip(axes, names, strict=True):
        levels = [data for data in results.data if data.startswith(name)]
        metric = _metrics(results, name)[0]
        shares = [level.split()[1] for level in levels]
        for i, model in enumerate(results.models):
            cells = [results.values(level, model, metric) or [np.nan] for level in levels]
            means, spreads = list(map(np.mean, cells)), list(map(standard_error, cells))
            line = ":" if model.endswith(("ZeroEffect", "mean loss")) else "-"
            look = plots.method_look(model, others=(0, 4, 5)[i % 3])
            ax.errorbar(shares, means, spreads, ls=line, ms=4, label=model, **look)
        y = f"{METRICS[metric]}, mean ± s.e."
        plots.label(ax, f"{name}: error as the other arms shrink", "share of their rows kept", y)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
