"""The best cut of one sorted column, and the way of rows down grown trees."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import inline, kernel
from fastml_kernels.runtime.vector import stack_array
from fastml_kernels.serial.checks import check_indices, check_weights, weight_of
from fastml_kernels.tree.descend import descend
from fastml_kernels.tree.nodes import Trees

_BLOCK = 256
_ORIGINS = _BLOCK + 8


@kernel
def best_cut(
    criterion: Any, x: np.ndarray, Y: np.ndarray, weights: Any, order: np.ndarray, room: np.ndarray
) -> tuple[float, float]:
    """Return (threshold, gain) of the best cut x <= threshold of a node, or (NaN, 0) if none gains.

    x (n,) is a column, and `order` lists the node's rows by ascending x. Y (n, c) holds targets or
    one-hot classes. The gain is the fall in the weighted sum of impurities: squared error or Gini
    under `Quadratic`, half the Poisson deviance or entropy in nats under `Logarithmic`. `room` is
    float64 scratch, (2, c).
    """
    if x.shape != (len(Y),) or room.shape != (2, Y.shape[1]):
        raise ValueError("expected x (n,), Y (n, c) and room (2, c)")
    check_weights(weights, len(Y))
    check_indices(order, len(Y))
    means, left_sums, mass = room[0], room[1], 0.0
    for c in range(len(means)):
        means[c] = left_sums[c] = 0.0
    for i in order:
        if weight_of(weights, i) > 0:
            mass += weight_of(weights, i)
            for c in range(len(means)):
                means[c] += (Y[i, c] - means[c]) * (weight_of(weights, i) / mass)
    threshold, best, left, below = np.nan, 0.0, 0.0, -np.inf
    for i in order:
        weight, value = weight_of(weights, i), np.float64(x[i])
        if not weight > 0:
            continue
        if not value >= below:
            raise ValueError("order must list the rows by ascending x, without NaN")
        if left > 0 and value > below:
            terms = 0.0
            for c in range(len(means)):
                terms += criterion.term(left_sums[c], left, mass - left, means[c])
            gain, middle = criterion.gain(terms, left, mass - left), below / 2 + value / 2
            if best < gain < np.inf:
                threshold, best = middle if middle < value else below, gain
        left, below = left + weight, value
        for c in range(len(means)):
            left_sums[c] += weight * (Y[i, c] - means[c])
    return threshold, best


@inline
def _descend_block(trees: Trees, tree: int, X: Any, start: int, rows: Any, leaves: Any) -> int:
    """Put the leaves of the block of rows from `start` in `leaves`, and return their number."""
    count, width = min(_BLOCK, len(X) - start), X.shape[1]
    if count * width >= 2**32 or len(trees.nodes) >= 2**31:
        raise ValueError("X must have fewer than 2**24 features, and the trees 2**31 splits")
    for at in range(count):
        rows[at] = at * width
    descend(trees, tree, 1, X.reshape(X.size)[start * width :], 1, rows, count, leaves)
    return count


@kernel
def find_leaves(trees: Trees, X: np.ndarray, out: np.ndarray) -> None:
    """Write the leaf, counted from the left, of each row of X (n, d) to `out` (n, n_trees)."""
    if X.shape[1] != trees.n_features or out.shape != (len(X), len(trees.starts) - 1):
        raise ValueError("expected X (n, n_features) and out (n, n_trees)")
    rows, leaves = stack_array(_ORIGINS, np.int32), stack_array(_BLOCK, np.int32)
    for start in range(0, len(X), _BLOCK):
        for tree in range(out.shape[1]):
            for at in range(_descend_block(trees, tree, X, start, rows, leaves)):
                out[start + at, tree] = leaves[at]


@kernel
def add_leaf_values(trees: Trees, values: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` (n, c) the `values` (all leaves, c) of the leaves that X (n, d) reaches."""
    n_trees = len(trees.starts) - 1
    if X.shape[1] != trees.n_features or out.shape != (len(X), values.shape[1]):
        raise ValueError("expected X (n, n_features), values (leaves, c) and out (n, c)")
    if len(values) != trees.starts[n_trees] + n_trees:
        raise ValueError("values must have one row for each leaf of the trees")
    rows, leaves = stack_array(_ORIGINS, np.int32), stack_array(_BLOCK, np.int32)
    for start in range(0, len(X), _BLOCK):
        for tree in range(n_trees):
            own = values[trees.starts[tree] + tree :]
            for at in range(_descend_block(trees, tree, X, start, rows, leaves)):
                for c in range(values.shape[1]):
                    out[start + at, c] += own[leaves[at], c]
