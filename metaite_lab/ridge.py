"""Ridge regression: the weights w with the least ‖y - X·w‖² + penalty·‖w‖².

There is no intercept, so centre X and y first. y is (n,), or (n, c) for c regressions at once.
"""

import numpy as np

from estimator import Array


def ridge_from_products(XX: Array, Xy: Array, penalty: float) -> Array:
    """The weights, from XᵀX and Xᵀy. Stacks of (p, p) and (p, c) give a stack of weights."""
    return np.linalg.solve(XX + penalty * np.eye(XX.shape[-1]), Xy)
