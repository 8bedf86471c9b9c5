"""The dose study is in `metaite_lab.studies`, and can be imported from here too."""

from metaite_lab.studies import dose_study

__all__ = ["dose_study"]
