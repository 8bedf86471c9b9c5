"""A decision tree, and how to grow one. Where to split is for its user to say."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from estimator import Array

Split: TypeAlias = tuple[int, float] | None  # a column and a cut in it, or None for a leaf


class Tree(NamedTuple):
    """Node i sends x to node child[i] + (x[column[i]] > cut[i]). A leaf sends it to itself."""

    column: Array
    cut: Array
    child: Array

    def leaves(self, X: Array) -> Array:
        """(n,): the node at which each row ends."""
        rows = np.arange(len(X))
        node = np.zeros(len(X), int)
        while True:
            below = self.child[node] + (X[rows, self.column[node]] > self.cut[node])
            if (below == node).all():
                return node
            node = below


def grow(X: Array, rows: Array, choose: Callable[[Array], Split]) -> Tree:
    """Start from these rows of X, and split each node where choose(its rows) says."""
    members = [rows]
    nodes = []
    for i, rows in enumerate(members):  # the list grows as nodes split
        split = choose(rows)
        if split is None:
            nodes.append((0, np.inf, i))
            continue
        column, cut = split
        nodes.append((column, cut, len(members)))
        right = X[rows, column] > cut
        members += [rows[~right], rows[right]]
    return Tree(*map(np.array, zip(*nodes, strict=True)))


def halfway(values: Array, below: float) -> float:
    """The cut between `below` and the next of the values, never rounded up onto that one."""
    above = values[values > below].min()
    return min((below + above) / 2, np.nextafter(above, below))
