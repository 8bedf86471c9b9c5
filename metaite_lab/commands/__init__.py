"""The work behind each command. Each reads, computes, then reports."""

from metaite_lab.commands._estimate import estimate
from metaite_lab.demo import demo
from metaite_lab.studies import reproduce

__all__ = ["demo", "estimate", "reproduce"]
