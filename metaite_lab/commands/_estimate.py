"""`metaite estimate`: effects from the user's own file, and whether to believe them."""

from pathlib import Path
from typing import NamedTuple

from metaite_lab import plots
from metaite_lab._files import EXCEL_UTF8, check_folder, together, write_csv
from metaite_lab._models import MODELS
from metaite_lab.commands._checks import (
    FOLDS,
    Checks,
    check,
    collected_warnings,
    cross_fit_lightly,
    find_gaps,
)
from metaite_lab.commands._description import describe
from metaite_lab.commands._effects import Effects, find_effects
from metaite_lab.commands._picture import picture
from metaite_lab.commands._report import Report
from metaite_lab.commands._sheets import effect_rows, summary_rows
from metaite_lab.reader import Roles, Study, normal, read_study

_WRITTEN = ["effects.csv", "summary.csv", "effects.png"]


def estimate(
    file: Path,
    treatment: str,
    outcome: str,
    out: Path,
    drop: list[str],
    covariates: list[str],
    categorical: list[str],
    skip_incomplete: bool,
    by: list[str],
    cluster: str | None,
    control: str | None,
    minimize: bool,
    model: str,
    predict: Path | None,
    encoding: str,
    seed: int,
) -> None:
    """Read, analyse, report. Everything that can be refused is checked before the first fit."""
    roles = Roles(
        treatment, outcome, drop, covariates, categorical, by, cluster, skip_incomplete, control
    )
    name = _model_name(model)
    study = read_study(file, roles, encoding, predict)
    check_folder(out, _WRITTEN, inputs=[file, predict])
    print(describe(study))

    findings = _analyse(study, name, seed, maximize=not minimize)

    _report(study, findings, out)


class _Findings(NamedTuple):
    effects: Effects
    checks: Checks | None
    why_unchecked: str
    maximize: bool


def _model_name(typed: str) -> str:
    for name in MODELS:
        if normal(name) == normal(typed):
            return name
    raise ValueError(f"There is no model {typed!r}. The models are {', '.join(MODELS)}.")


def _analyse(study: Study, name: str, seed: int, maximize: bool) -> _Findings:
    gaps, warnings = find_gaps(study)
    for warning in warnings:
        print(f"Warning: {warning}")

    print(f"Fitting {name} on all rows, and {FOLDS} more times to check it on unseen ones.\n")
    with collected_warnings() as warnings:
        fitted = MODELS[name](seed=seed).fit(study.X_fit, t=study.t, y=study.y)
    for warning in warnings:
        print(f"Warning: {warning}\n")
    try:
        found = cross_fit_lightly(fitted, study)
    except ValueError as error:  # an arm can be large enough to fit, and too small to check
        return _Findings(find_effects(fitted, study, None, maximize), None, str(error), maximize)
    checks = check(found, study, gaps, maximize)
    return _Findings(find_effects(fitted, study, checks, maximize), checks, "", maximize)


def _report(study: Study, findings: _Findings, out: Path) -> None:
    """The words come first, so that a file that cannot be written does not cost the answer."""
    effects, checks, why_unchecked, maximize = findings
    report = Report(study, study.outcome, effects, maximize)
    print(report.checked(checks) if checks else report.unchecked(why_unchecked))
    with together(out) as scratch:
        write_csv(scratch / "effects.csv", effect_rows(study, effects), EXCEL_UTF8)
        write_csv(scratch / "summary.csv", summary_rows(study, effects, checks), EXCEL_UTF8)
        plots.save(picture(study, study.outcome, effects, checks), scratch / "effects.png")
    print(f"Saved effects.csv ({len(study.rows.X):,} rows), summary.csv and effects.png in {out}")
