"""Trees in naive NumPy."""

import numpy as np


def goes_left(tree, node, x):
    if node in tree.levels:
        return np.isin(x, tree.levels[node]) != tree.missing_left[node]
    return np.where(np.isnan(x), tree.missing_left[node], x.astype(float) <= tree.threshold[node])


def walk(tree, X):
    """Return the node at which each row ends."""
    at = np.zeros(len(X), int)
    for node in np.flatnonzero(tree.left >= 0):
        rows = np.flatnonzero(at == node)
        left = goes_left(tree, node, X[rows, tree.feature[node]])
        at[rows] = np.where(left, tree.left[node], tree.right[node])
    return at
