"""The steps of `metaite estimate`, from the user's file to the report and the three files."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from baselines import OLS1
from doubly_robust import CrossFit, cross_fit
from estimator import Estimator, as_labels
from metagp import MetaGP
from metaite_lab.estimate.blanks import confounding_blanks, known
from metaite_lab.estimate.findings import MANY_ARMS, Findings, unadjusted
from metaite_lab.estimate.report import report, say
from metaite_lab.estimate.rows import row_effects
from metaite_lab.estimate.sheets import check_folder, write
from metaite_lab.models import MODELS
from metaite_lab.reader.roles import Options
from metaite_lab.reader.sample import Sample, read_sample
from metaite_lab.regression import MANY_BLOCKS, crossed, means_by, regression
from propensity import POOR_OVERLAP, cluster_means, one_hot

WIDE = 300  # columns; MetaGP's time grows in proportion to them
SMALL_ARM = 30  # rows; a trial with a smaller arm is answered by regression


def estimate(file: Path, out: Path, model: str, seed: int, minimize: bool, **reading: Any) -> None:
    """Read, check, fit, report and write. Bad options and files are refused before any fit."""
    options = Options(**reading)
    name = {name.lower(): name for name in MODELS}.get(model.lower())
    if name is None:
        raise ValueError(f"There is no model {model!r}. The models are {', '.join(MODELS)}.")
    if minimize and options.good is not None:
        raise ValueError("--good already says which outcome to aim for. Leave out --minimize.")
    sample = read_sample(file, options)
    check_folder(out, inputs=[file, options.predict or file])
    print(*(say(note, indent=0) for note in sample.notes), sep="\n", end="\n\n")

    estimator = MODELS[name](seed=seed)
    if not sample.columns:  # a model needs a column, even one that says nothing
        estimator = OLS1(seed=seed)
        blank = sample.rows._replace(X=np.zeros((len(sample.rows.X), 1)))
        X = blank.X if sample.rows.X is sample.X else np.zeros((len(sample.y), 1))
        sample = sample._replace(X=X, rows=blank)
    elif len(sample.columns) > WIDE and isinstance(estimator, MetaGP):
        print(f"Over {WIDE} columns take minutes, even with the shorter learning used here.\n")
        estimator = _light(estimator)
    elif len(sample.arms) <= MANY_ARMS:
        print(f"Fitting {name}, and checking it on rows that it did not see.\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        findings, rows = _analyse(estimator, sample, not minimize)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(say(f"Warning: {message}", indent=0), end="\n\n")

    print(report(findings, rows))  # first, so that a file which cannot be written costs no answer
    write(out, findings, rows)


def _analyse(model: Estimator, sample: Sample, maximize: bool) -> tuple[Findings, dict[str, Any]]:
    """The table of findings, and the table of rows."""
    found = before = _cross_fit(model, sample)
    if aside := {column: sample.blanks[column] for column in confounding_blanks(sample)}:
        sample = sample.only(known(sample.blanks, aside))
        found = _cross_fit(model, sample)

    trial = None
    if sample.randomized and (not found or np.bincount(found.arm).min() < SMALL_ARM):
        # The cross-fit knows of exact repeats of a row, which form clusters too.
        clusters = found.cluster if found and not sample.blocks else sample.clusters
        blocks = [*sample.blocks.values()]
        trial = regression(t=sample.t, y=sample.y, blocks=blocks, X=sample.X, clusters=clusters)
        model = model if found else OLS1(seed=model.seed)  # an unchecked model only guesses

    X, new = sample.X, sample.rows.X
    if found and not sample.randomized:
        # The model adjusts for what a cluster's rows share, as the cross-fit did. Rows that
        # were not fitted are put in an average cluster.
        shared = cluster_means(X, found.arm, found.cluster)
        usual = shared if new is X else np.tile(shared.mean(0), (len(new), 1))
        X, new = np.hstack([X, shared]), np.hstack([new, usual])
    fitted = model.fit(X, t=sample.t, y=sample.y).predict(X)
    findings = Findings(sample, model, fitted, found, trial, maximize, aside, before)
    return findings, row_effects(findings, new)


def _light(model: Estimator) -> Estimator:
    """MetaGP with one member and shorter learning, so that four folds cost about one full fit."""
    if not isinstance(model, MetaGP):
        return model
    return model.clone().set_params(members=1, steps=min(model.steps, 40), episode_rows=200)


def _cross_fit(model: Estimator, sample: Sample) -> CrossFit | None:
    """The doubly robust checks, or None if the arms or the blocks cannot support them."""
    if len(sample.arms) > MANY_ARMS:
        return None
    # In a trial, a row's propensity scores are the arms' shares of its stratum, which is its
    # combination of blocks. Without blocks, all rows are in one stratum.
    stratum = crossed(np.zeros(len(sample.y), int), *sample.blocks.values())
    shares = means_by(one_hot(as_labels(sample.t)[1]), stratum)[stratum]
    if np.mean(shares.min(1) == 0) > POOR_OVERLAP:  # incomplete blocks, or a Latin square
        return None
    # The model sees each block's means of the covariates, so that it learns the slopes within
    # blocks. It cannot learn each block's level, which stays in the residuals. There it cancels if
    # the blocks are the clusters. A few large blocks are too few clusters, so we subtract it below.
    X = np.hstack([sample.X, means_by(sample.X, stratum)[stratum]]) if sample.blocks else sample.X
    clusters = sample.clusters
    large = np.bincount(stratum).mean() >= 10
    coarser = clusters is None or len(set(clusters)) > stratum.max()
    if stratum.any() and coarser and (stratum.max() + 1 >= MANY_BLOCKS or not large):
        clusters = stratum
    # Outside a trial, the propensity scores are learnt if there is anything to learn them from.
    given = sample.randomized or not sample.columns and clusters is None
    try:
        found = cross_fit(
            _light(model),
            X,
            t=sample.t,
            y=sample.y,
            clusters=clusters,
            propensities=shares if given else None,
            folds=4,
            seed=model.seed,
        )
    except ValueError as error:  # an arm can be large enough to fit, and too small to check
        if not sample.randomized:
            warnings.warn(f"Nothing could be checked. {error}", stacklevel=1)
        return None
    if sample.columns:
        found = replace(found, columns=sample.columns)
    elif given:
        found = replace(unadjusted(found), propensities=shares)
    levels = means_by(found.residuals, stratum)[stratum, None]
    return replace(found, predictions=found.predictions + large * levels)
