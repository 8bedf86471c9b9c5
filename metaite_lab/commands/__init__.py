"""The work behind each command. Each reads, computes, then reports."""

from metaite_lab.commands._estimate import estimate
from metaite_lab.commands._reproduce import reproduce
from metaite_lab.demo import demo

__all__ = ["demo", "estimate", "reproduce"]
