"""The MetaITE paper's four studies and the dose study: their plans, their report, their command."""

from metaite_lab.studies.command import reproduce
from metaite_lab.studies.dose import dose_study
from metaite_lab.studies.plans import ablation, robustness, sensitivity, table2

__all__ = ["table2", "robustness", "ablation", "sensitivity", "dose_study", "reproduce"]
