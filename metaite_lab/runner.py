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
from typing import Any, NamedTuple

from estimator import Model
from metaite_lab.files import write_csv, write_text

_FORMAT = 1
# Raise this whenever an estimator's answers change, so that old fits are not mixed with new ones.
_REVISION = 3
_COLUMNS = ["data", "model", "repeat", "seconds", "error"]


class Source(NamedTuple):
    """A data set, made where it is needed by make(seed=repeat, **dict(settings))."""

    make: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...] = ()


class Study(NamedTuple):
    """Fits to run, each a (data label, model label, repeat). The repeat seeds data and model.

    `measure(model, data)` fits the model and returns its figures by name. To run in other
    processes, it and each source's `make` must be functions that can be imported.
    """

    name: str
    sources: dict[str, Source]
    models: dict[str, Model]
    fits: list[tuple[str, str, int]]
    measure: Callable[[Any, Any], dict[str, Any]]


class OtherModels(ValueError):
    """The folder holds fits of other models under the study's labels."""


def run(study: Study, out: str | Path, executor: Executor | None = None) -> list[dict[str, str]]:
    """Run the fits that `out` does not hold yet, and return the study's rows, in its order.

    Without an executor they run in this process. A fit that raises becomes a row with an `error`.
    A folder from an earlier revision of the models is returned whole, and gains no fits.
    """
    path = Path(out) / f"{study.name}.csv"
    if not _claim(study, path):
        return saved_fits(study, out, f"{path} was made by an earlier version of the models.")
    rows = _by_fit(path)
    todo = [fit for fit in study.fits if fit not in rows]
    print(f"{study.name}: {len(todo)} of {len(study.fits)} fits to run", file=sys.stderr)
    for count, (fit, found) in enumerate(_finished(study, todo, executor), 1):
        _save(path, fit, found)
        data, model, repeat = fit
        outcome = f"FAILED: {found['error']}" if found["error"] else f"{found['seconds']} s"
        print(f"[{count}/{len(todo)}] {data}, {model}, repeat {repeat}: {outcome}", file=sys.stderr)
    rows = _by_fit(path)
    return [rows[fit] for fit in study.fits]


def saved_fits(study: Study, out: str | Path, why: str) -> list[dict[str, str]]:
    """All the rows that `out` holds, with those that the study still lists first, in its order."""
    print(
        f"{why} Its fits are shown as they are. To fit again, use another folder.", file=sys.stderr
    )
    rows = _by_fit(Path(out) / f"{study.name}.csv")
    return [rows[fit] for fit in dict.fromkeys([*study.fits, *rows]) if fit in rows]


def read_fits(path: str | Path) -> list[dict[str, str]]:
    """The rows of a study's CSV, as text. A figure that a fit does not have is empty."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for line, row in enumerate(rows, 2):
        if None in row or None in row.values() or not row.keys() >= {*_COLUMNS}:
            raise ValueError(f"Line {line} of {path} is not a row of a study's results.")
    return rows


def _by_fit(path: Path) -> dict[tuple[str, str, int], dict[str, str]]:
    rows = read_fits(path) if path.exists() else []
    return {(row["data"], row["model"], int(row["repeat"])): row for row in rows}


def _save(path: Path, fit: tuple[str, str, int], found: dict[str, str]) -> None:
    rows = _by_fit(path)  # read again, in case another run is adding other fits
    data, model, repeat = fit
    rows[fit] = {"data": data, "model": model, "repeat": str(repeat)} | found
    figures = {name for row in rows.values() for name in row} - set(_COLUMNS)
    columns = _COLUMNS + sorted(figures)
    body = [[rows[key].get(column, "") for column in columns] for key in sorted(rows)]
    write_csv(path, [columns, *body])


def _claim(study: Study, path: Path) -> bool:
    """Record what each label means, and refuse a folder in which it meant something else.

    Returns False, and records nothing, if the folder has fits of another revision.
    """
    meanings = {}
    for label, source in study.sources.items():
        meanings[f"data {label}"] = {"make": source.make.__name__, **dict(source.settings)}
    for label, model in study.models.items():
        meanings[f"model {label}"] = {"class": type(model).__name__, **model.get_params()}
    meanings = json.loads(json.dumps(meanings, default=str))  # as they will be read back
    record = path.with_suffix(".json")
    revision, before = _stored(record) if path.exists() else (_REVISION, {})
    if change := _first_change(before, meanings, "data"):
        raise ValueError(f"{path} holds results from other settings: {change} Use another folder.")
    if revision != _REVISION:
        return False
    if change := _first_change(before, meanings, "model"):
        raise OtherModels(f"{path} holds results from other settings: {change}")
    labels = sorted((meanings | before).items())
    lines = ",\n".join(f"  {json.dumps(label)}: {json.dumps(meaning)}" for label, meaning in labels)
    head = f'"format": {_FORMAT}, "revision": {_REVISION}'
    write_text(record, f'{{{head}, "settings": {{\n{lines}\n}}}}\n')
    return True


def _first_change(before: dict[str, Any], now: dict[str, Any], kind: str) -> str | None:
    for label in sorted(label for label in now if label in before and label.startswith(kind)):
        for name in now[label] | before[label]:
            old = before[label].get(name)
            new = now[label].get(name)
            if old != new:
                return f"{label} had {name}={old}, and now has {new}."
    return None


def _stored(record: Path) -> tuple[int, dict[str, Any]]:
    """The revision of a folder's fits, and the meaning of their labels."""
    if not record.exists():
        raise ValueError(f"{record.parent} has no {record.name} for its fits. Use another folder.")
    try:
        stored = json.loads(record.read_text(encoding="utf-8"))
        version = stored["format"]
        meanings = stored["settings"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{record} is not a study's settings. Use another folder.") from error
    if version != _FORMAT:
        raise ValueError(f"{record} has format {version}; this version reads {_FORMAT}.")
    return stored.get("revision", 1), meanings


def _finished(
    study: Study, todo: list[tuple[str, str, int]], executor: Executor | None
) -> Iterator[tuple[tuple[str, str, int], dict[str, str]]]:
    """Each fit with its figures, as it ends."""
    jobs = {f: (study.measure, study.sources[f[0]], study.models[f[1]], f[2]) for f in todo}
    if executor is None:
        yield from ((fit, _fit_one(*job)) for fit, job in jobs.items())
        return
    futures = {executor.submit(_fit_one, *job): fit for fit, job in jobs.items()}
    try:
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


@lru_cache(maxsize=2)
def _make(source: Source, seed: int) -> Any:
    return source.make(seed=seed, **dict(source.settings))


def _fit_one(
    measure: Callable[..., Any], source: Source, model: Model, seed: int
) -> dict[str, str]:
    data = _make(source, seed)  # a missing file is no fault of the model, so it stops the run
    start = time.thread_time()  # CPU time, so that a busy machine does not count
    error = ""
    try:
        found = measure(model.clone().set_params(seed=seed), data)
    except Exception as failure:
        found = {}
        error = f"{type(failure).__name__}: {failure}"
    figures = {name: v if isinstance(v, str) else f"{v:.6g}" for name, v in found.items()}
    return figures | {"seconds": f"{time.thread_time() - start:.1f}", "error": error}
