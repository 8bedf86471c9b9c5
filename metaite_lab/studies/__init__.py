"""The MetaITE paper's four studies (_plans.py, _reports.py), and the dose study (_dose*.py)."""

from metaite_lab.studies._dose import dose_study
from metaite_lab.studies._plans import ablation, robustness, sensitivity, table2
from metaite_lab.studies._reports import write_up

__all__ = ["table2", "robustness", "ablation", "sensitivity", "dose_study", "write_up"]
