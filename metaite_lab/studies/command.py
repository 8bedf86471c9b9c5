"""`metaite reproduce`: run a study's missing fits, then write its tables and its figure."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from metaite_lab import runner
from metaite_lab.studies.dose import dose_study
from metaite_lab.studies.plans import ablation, robustness, sensitivity, table2
from metaite_lab.studies.report import write_up

PLANS: dict[str, Callable[..., runner.Study]] = {
    plan.__name__: plan for plan in (table2, robustness, ablation, sensitivity)
} | {"dose": dose_study}
SMOKE = "A quick run on small simulated data: these figures are only a smoke test."


def reproduce(
    study: str,
    out: Path,
    quick: bool,
    jobs: int,
    repeats: int | None,
    full_grid: bool,
    full_size: bool,
) -> None:
    if (full_grid and study != "ablation") or (full_size and study != "table2"):
        raise ValueError("--full-grid belongs to ablation alone, and --full-size to table2.")
    more = {"full_grid": True} if full_grid else {"full_size": True} if full_size else {}
    plan = PLANS[study](repeats=repeats, quick=quick, **more)
    if outdated := runner.other_models(plan, out):
        rows = runner.saved_fits(plan, out)
    elif jobs == 1:
        rows = runner.run(plan, out)
    else:
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(jobs, spawn, _end_with_parent) as pool:
            rows = runner.run(plan, out, pool)
    caveats = [SMOKE] if quick else []
    if outdated:
        caveats.append(f"{outdated} They are shown as they are. To fit again, use another folder.")
    print(write_up(study, rows, out, caveats))
    print(f"Saved {study}.csv, {study}.md and {study}.png in {out}")


def _end_with_parent() -> None:
    """Make a worker stop when the command is killed; left alone, it would wait for ever."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
