"""What the notebooks use, so that their cells hold ideas and not axis settings."""

from metaite_lab.lesson._doses import (
    births,
    dose_average,
    dose_band,
    dose_counts,
    dose_curves,
    dose_rows,
    incentives,
)
from metaite_lab.lesson._drawings import (
    arrow,
    axes,
    band,
    bars,
    bundle,
    causal_graph,
    curves,
    histograms,
    intervals,
    lines,
    matrix,
    patients,
    rows,
    samples,
    seeds,
    study,
    task,
)
from metaite_lab.lesson._studies import hiv_trial, job_training
from metaite_lab.lesson._text import Source, plain_warnings

__all__ = [
    "Source", "arrow", "axes", "band", "bars", "bundle", "causal_graph", "curves", "dose_band",
    "dose_curves", "dose_rows", "histograms", "hiv_trial", "intervals", "job_training", "lines",
    "matrix", "patients", "plain_warnings", "rows", "samples", "seeds", "study", "task",
    "births", "dose_average", "dose_counts", "incentives",
]  # fmt: skip
