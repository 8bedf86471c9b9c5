"""`metaite estimate`: effects from the user's own file, and whether to believe them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from metaite_lab import plots
from metaite_lab.commands._checks import (
    FOLDS,
    Checks,
    check,
    collected_warnings,
    cross_fit_lightly,
    unlike_a_lottery,
)
from metaite_lab.commands._description import describe
from metaite_lab.commands._effects import Effects, find_effects
from metaite_lab.commands._picture import picture
from metaite_lab.commands._report import Report, say
from metaite_lab.commands._sheets import effect_rows, summary_rows
from metaite_lab.files import EXCEL_UTF8, check_folder, together, write_csv
from metaite_lab.models import MODELS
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
    randomized: bool = False,
) -> None:
    """Read, analyse, report. Everything that can be refused is checked before the first fit."""
    roles = Roles(
        treatment, outcome, drop, covariates, categorical, by, cluster, skip_incomplete, control
    )
    name = _model_name(model)
    study = read_study(file, roles, encoding, predict)
    check_folder(out, _WRITTEN, inputs=[file, predict])
    print(describe(study))

    findings = _analyse(study, name, seed, not minimize, randomized)

    _report(study, findings, out)


class _Findings(NamedTuple):
    effects: Effects
    checks: Checks | None
    words: str


def _model_name(typed: str) -> str:
    for name in MODELS:
        if normal(name) == normal(typed):
            return name
    raise ValueError(f"There is no model {typed!r}. The models are {', '.join(MODELS)}.")


def _analyse(study: Study, name: str, seed: int, maximize: bool, randomized: bool) -> _Findings:
    if study.labels:
        print(f"Fitting {name} on all rows, and {FOLDS} more times to check it on unseen ones.\n")
    else:
        print("With no covariates, this is a plain comparison of the arms' means.\n")
        study = _with_a_constant_column(study)
        name = "ArmMeans"
    with collected_warnings() as warnings:
        model = MODELS[name](seed=seed).fit(study.X_fit, t=study.t, y=study.y)
    _warn(warnings)
    try:
        with collected_warnings() as warnings:
            found = cross_fit_lightly(model, study, randomized)
    except ValueError as error:  # an arm can be large enough to fit, and too small to check
        effects = find_effects(model, study, None, maximize)
        words = Report(study, effects, maximize, randomized).unchecked(str(error))
        return _Findings(effects, None, words)
    _warn([text for text in warnings if "exact repeats" in text])  # the rest echo the first fit
    checks = check(found, study, maximize)
    if randomized:
        _warn(unlike_a_lottery(checks, study))
    effects = find_effects(model, study, checks, maximize)
    return _Findings(effects, checks, Report(study, effects, maximize, randomized).checked(checks))


def _with_a_constant_column(study: Study) -> Study:
    """A model needs a column, even one that says nothing."""
    rows = study.rows._replace(X=np.zeros((len(study.rows.X), 1)))
    return study._replace(X=np.zeros((len(study.X), 1)), new_rows=rows)


def _warn(messages: list[str]) -> None:
    for message in messages:
        print(say(f"Warning: {message}", indent=0), end="\n\n")


def _report(study: Study, findings: _Findings, out: Path) -> None:
    """The words come first, so that a file that cannot be written does not cost the answer."""
    effects, checks, words = findings
    print(words)
    with together(out) as scratch:
        write_csv(scratch / "effects.csv", effect_rows(study, effects), EXCEL_UTF8)
        write_csv(scratch / "summary.csv", summary_rows(study, effects, checks), EXCEL_UTF8)
        plots.save(picture(study, effects, checks), scratch / "effects.png")
    print(f"Saved effects.csv ({len(study.rows.X):,} rows), summary.csv and effects.png in {out}")
