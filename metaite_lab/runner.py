"""One runner for all studies. It keeps each fit as it ends, so a killed run loses none.

A study named NAME keeps two files in its folder: NAME.csv, with a row for each fit, and NAME.json,
with the format's version, the models' revision and the settings behind every label in those rows.
"""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, as_completed
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from estimator import Model
from metaite_lab.files import write_csv, write_text

FORMAT = 1
REVISION = 5  # raise it when an estimator's answers change, or old fits will mix with new ones
_COLUMNS = ["data", "model", "repeat", "seconds", "error"]

Fit: TypeAlias = tuple[str, str, int]  # the labels of a data set and of a model, and the repeat
Row: TypeAlias = dict[str, str]


class Source(NamedTuple):
    """A data set, made where it is needed by make(seed=repeat, **dict(settings))."""

    make: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...] = ()


class Study(NamedTuple):
    """Fits to run. The repeat seeds both the data and the model.

    `measure(model, data)` fits the model and returns its figures by name. To run in other
    processes, it and each source's `make` must be functions that can be imported.
    """

    name: str
    sources: dict[str, Source]
    models: dict[str, Model]
    fits: list[Fit]
    measure: Callable[[Any, Any], dict[str, Any]]


def run(study: Study, out: str | Path, executor: Executor | None = None) -> list[Row]:
    """Run the fits that `out` does not hold yet, and return the study's rows, in its order.

    Without an executor they run in this process. A fit that raises becomes a row with an `error`.
    A folder from another revision of the models is returned whole, and gains no fits.
    """
    path = Path(out, f"{study.name}.csv")
    revision, before = _stored(path)
    if why := other_models(study, out):
        if revision == REVISION:
            raise ValueError(f"{why} Use another folder than {out}.")
        print(f"{why} To fit again, use another folder than {out}.", file=sys.stderr)
        return saved_fits(study, out)
    record = {"format": FORMAT, "revision": REVISION, "settings": before | _settings(study)}
    write_text(path.with_suffix(".json"), json.dumps(record, indent=1) + "\n")
    rows = _by_fit(path)
    todo = [fit for fit in study.fits if fit not in rows]
    print(f"{study.name}: {len(todo)} of {len(study.fits)} fits to run", file=sys.stderr)
    for count, ((data, model, repeat), found) in enumerate(_finished(study, todo, executor), 1):
        rows = _by_fit(path)  # read again, in case another run is adding other fits
        rows[data, model, repeat] = {"data": data, "model": model, "repeat": str(repeat)} | found
        columns = _COLUMNS + sorted({name for row in rows.values() for name in row} - {*_COLUMNS})
        write_csv(path, [columns, *([rows[f].get(c, "") for c in columns] for f in sorted(rows))])
        outcome = f"FAILED: {found['error']}" if found["error"] else f"{found['seconds']} s"
        print(f"[{count}/{len(todo)}] {data}, {model}, repeat {repeat}: {outcome}", file=sys.stderr)
    rows = _by_fit(path)
    return [rows[fit] for fit in study.fits]


def other_models(study: Study, out: str | Path) -> str:
    """How the models behind the fits in `out` differ from the study's, or "" if they do not.

    A folder with fits on other data is refused.
    """
    path = Path(out, f"{study.name}.csv")
    revision, before = _stored(path)
    changes = [
        f"{label} had {name}={before[label].get(name)}, and now has {now.get(name)}."
        for label, now in _settings(study).items()
        for name in now | before.get(label, {})
        if label in before and before[label].get(name) != now.get(name)
    ]
    if changes and changes[0].startswith("data"):
        raise ValueError(f"{path} holds fits on other data: {changes[0]} Use another folder.")
    if revision != REVISION:
        return "These fits are from another version of the models."
    return f"These fits are from other settings: {changes[0]}" if changes else ""


def saved_fits(study: Study, out: str | Path) -> list[Row]:
    """All the rows that `out` holds, with those that the study still lists first, in its order."""
    rows = _by_fit(Path(out, f"{study.name}.csv"))
    return [rows[fit] for fit in dict.fromkeys([*study.fits, *rows]) if fit in rows]


def read_fits(path: str | Path) -> list[Row]:
    """The rows of a study's CSV, as text. A figure that a fit does not have is empty."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for line, row in enumerate(rows, 2):
        if None in row or None in row.values() or not row.keys() >= {*_COLUMNS}:
            raise ValueError(f"Line {line} of {path} is not a row of a study's results.")
    return rows


def _by_fit(path: Path) -> dict[Fit, Row]:
    rows = read_fits(path) if path.exists() else []
    return {(row["data"], row["model"], int(row["repeat"])): row for row in rows}


def _settings(study: Study) -> dict[str, Any]:
    """What each label stands for, the data's first, as JSON will give it back."""
    found = {}
    for label, source in study.sources.items():
        found[f"data {label}"] = {"make": source.make.__name__, **dict(source.settings)}
    for label, model in study.models.items():
        found[f"model {label}"] = {"class": type(model).__name__, **model.get_params()}
    return json.loads(json.dumps(found, default=str))


def _stored(path: Path) -> tuple[int, dict[str, Any]]:
    """The revision and the settings behind the fits in this CSV. With no fits, any will do."""
    if not _by_fit(path):
        return REVISION, {}
    record = path.with_suffix(".json")
    try:
        stored = json.loads(record.read_text(encoding="utf-8"))
        version, settings = stored["format"], stored["settings"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} has no readable {record.name}. Use another folder.") from error
    if version != FORMAT:
        raise ValueError(f"{record} has format {version}; this version reads {FORMAT}.")
    return stored.get("revision", 1), settings


def _finished(study: Study, fits: list[Fit], pool: Executor | None) -> Iterator[tuple[Fit, Row]]:
    """Each fit with its figures, as it ends."""
    jobs = {f: (study.measure, study.sources[f[0]], study.models[f[1]], f[2]) for f in fits}
    if pool is None:
        yield from ((fit, _fit_one(*job)) for fit, job in jobs.items())
        return
    futures = {pool.submit(_fit_one, *job): fit for fit, job in jobs.items()}
    try:
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


@lru_cache(maxsize=2)
def _make(source: Source, seed: int) -> Any:
    return source.make(seed=seed, **dict(source.settings))


def _fit_one(measure: Callable[..., Any], source: Source, model: Model, seed: int) -> Row:
    data = _make(source, seed)  # a missing file is no fault of the model, so it stops the run
    start = time.thread_time()  # CPU time, so that a busy machine does not count
    try:
        found = measure(model.clone().set_params(seed=seed), data) | {"error": ""}
    except Exception as failure:
        found = {"error": f"{type(failure).__name__}: {failure}"}
    figures = {name: v if isinstance(v, str) else f"{v:.6g}" for name, v in found.items()}
    return figures | {"seconds": f"{time.thread_time() - start:.1f}"}
