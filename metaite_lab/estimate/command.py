"""The one way through `metaite estimate`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from doubly_robust import CrossFit, cross_fit
from estimator import Array, Estimator
from metagp import MetaGP
from metaite_lab.estimate.blanks import confounding_blanks, known
from metaite_lab.estimate.findings import Findings, find, unadjusted
from metaite_lab.estimate.report import report, say
from metaite_lab.estimate.rows import row_effects
from metaite_lab.estimate.sheets import check_folder, write
from metaite_lab.models import MODELS
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import Sample, read_sample

WIDE = 300  # columns; MetaGP's time grows in step with them


def estimate(
    file: Path, out: Path, model: str, seed: int, minimize: bool, randomized: bool, **reading: Any
) -> None:
    """All that can be refused is checked before the first fit."""
    options = Options(randomized=randomized, **reading)
    name = {name.lower(): name for name in MODELS}.get(model.lower())
    if name is None:
        raise ValueError(f"There is no model {model!r}. The models are {', '.join(MODELS)}.")
    if minimize and options.good is not None:
        raise ValueError("--good already says which outcome to aim for. Leave out --minimize.")
    sample = read_sample(file, options)
    randomized = sample.randomized
    check_folder(out, inputs=[file, options.predict or file])
    print(*(say(note, indent=0) for note in sample.notes), sep="\n")

    if not sample.columns:  # a model needs a column, even one that says nothing
        name = "ArmMeans"
        blank = sample.rows._replace(X=np.zeros((len(sample.rows.X), 1)))
        sample = sample._replace(X=np.zeros((len(sample.y), 1)), rows=blank)
    print(f"Fitting {name}, and checking it on rows that it did not see.\n")
    estimator = MODELS[name](seed=seed)
    if len(sample.columns) > WIDE and isinstance(estimator, MetaGP):
        print(f"Over {WIDE} columns take minutes, even with the shorter learning used here.\n")
        estimator = _light(estimator)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        found = _cross_fit(estimator, sample, randomized)
        aside = confounding_blanks(sample)
        if aside:
            sample = sample.only(known(sample.blanks, aside))
            found = _cross_fit(estimator, sample, randomized)
        estimator.fit(sample.X, t=sample.t, y=sample.y)
        about = sample.outcome, sample.arms, sample.control, bool(sample.columns)
        asked = Findings([], *about, not minimize, randomized, bool(aside))
        fitted = _outcomes(estimator, sample.X)
        findings = find(fitted, found, sample, asked)
        outcomes = fitted if sample.rows.X is sample.X else _outcomes(estimator, sample.rows.X)
        rows = row_effects(estimator, outcomes, found, sample, findings, aside)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(say(f"Warning: {message}", indent=0), end="\n\n")

    print(report(findings, rows))  # first, so that a file which cannot be written costs no answer
    write(out, findings, rows, sample.rows)


def _outcomes(model: Estimator, X: Array) -> dict[str, Array]:
    return dict(zip(model.arms_.tolist(), model.predict(X).T, strict=True))


def _light(model: Estimator) -> Estimator:
    """MetaGP with one member and shorter learning, so that four folds cost one fit."""
    if not isinstance(model, MetaGP):
        return model
    return model.clone().set_params(members=1, steps=min(model.steps, 40), episode_rows=200)


def _cross_fit(model: Estimator, sample: Sample, randomized: bool) -> CrossFit | None:
    shares = {arm: np.mean(sample.t == arm) for arm in sample.arms}
    try:
        found = cross_fit(
            _light(model),
            sample.X,
            t=sample.t,
            y=sample.y,
            clusters=sample.clusters,
            propensities=shares if randomized or not sample.columns else None,
            folds=4,
            seed=model.seed,
        )
    except ValueError as error:  # an arm can be large enough to fit, and too small to check
        warnings.warn(f"Nothing could be checked. {error}", stacklevel=1)
        return None
    return replace(found, columns=sample.columns) if sample.columns else unadjusted(found)
