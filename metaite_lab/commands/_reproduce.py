"""`metaite reproduce`: run a study's missing fits, then write its tables and its figure."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from metaite_lab import runner, studies


def _end_with_parent() -> None:
    """Make a worker stop when the command is killed; left alone, it would wait for ever."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


def _run(plan: runner.Study, out: Path, jobs: int) -> list[dict[str, str]]:
    if jobs == 1:
        return runner.run(plan, out)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _end_with_parent) as pool:
        return runner.run(plan, out, pool)


def reproduce(
    study: str,
    out: Path,
    quick: bool,
    jobs: int,
    repeats: int | None,
    full_grid: bool,
    full_size: bool,
) -> None:
    if full_grid and study != "ablation":
        raise ValueError("--full-grid belongs to the ablation study alone.")
    if full_size and study != "table2":
        raise ValueError("--full-size belongs to the table2 study alone.")
    options: dict[str, Any] = {"repeats": repeats, "quick": quick}
    if full_grid:
        options["full_grid"] = True
    if full_size:
        options["full_size"] = True
    make = getattr(studies, "dose_study" if study == "dose" else study)
    plan = make(**options)
    try:
        rows = _run(plan, out, jobs)
    except runner.OtherModels as why:
        rows = runner.saved_fits(plan, out, str(why))
    print(studies.write_up(study, rows, out, quick))
    print(f"\nSaved {study}.csv, {study}.md and {study}.png in {out}")
