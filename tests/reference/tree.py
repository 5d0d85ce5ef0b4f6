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


def impurity(criterion, y, w):
    """Return the weighted sum of the rows' losses, averaged over the columns of y."""
    total = 0.0
    for column in y.T:
        if criterion in ("gini", "entropy"):
            shares = np.bincount(column.astype(int), w) / w.sum()
            shares = shares[shares > 0]
            total += w.sum() * shares @ (1 - shares if criterion == "gini" else -np.log2(shares))
        elif criterion == "absolute_error":
            order = np.argsort(column)
            median = column[order][np.searchsorted(np.cumsum(w[order]), w.sum() / 2)]
            total += w @ np.abs(column - median)
        elif criterion == "poisson":
            positive = column > 0
            ratio = column[positive] / np.average(column, weights=w)
            total += (w * column)[positive] @ np.log(ratio)
        else:
            total += w @ (column - np.average(column, weights=w)) ** 2
    return total / y.shape[1]


def all_splits(x, categorical=False):
    """Yield the left side of every split of a column."""
    missing, distinct = np.isnan(x), np.unique(x)
    if categorical:
        for chosen in range(1, 2 ** (len(distinct) - 1)):
            yield np.isin(x, distinct[(chosen >> np.arange(len(distinct))) & 1 == 1])
        return
    for value in distinct[:-1]:
        yield x <= value
    for value in distinct[:-2] if missing.any() else []:
        yield (x <= value) | missing


def fit_and_predict(X, y, Q):
    """Grow a whole Gini tree by sorting at every node, and return its labels for Q."""
    labels, ones = np.empty(len(Q), y.dtype), np.eye(y.max() + 1)[y]
    waiting = [(np.arange(len(X)), np.arange(len(Q)))]
    while waiting:
        rows, queries = waiting.pop()
        labels[queries] = np.bincount(y[rows]).argmax()
        order = rows[np.argsort(X[rows], axis=0)]
        x, counts = np.take_along_axis(X, order, 0), ones[order].cumsum(axis=0)
        sides = counts[:-1], counts[-1] - counts[:-1]
        purity = sum((side**2).sum(axis=2) / side.sum(axis=2) for side in sides) * (x[1:] > x[:-1])
        if np.ptp(y[rows]) and purity.any():
            i, j = np.unravel_index(purity.argmax(), purity.shape)
            left = Q[queries, j] <= (float(x[i, j]) + float(x[i + 1, j])) / 2
            waiting += [(order[: i + 1, j], queries[left]), (order[i + 1 :, j], queries[~left])]
    return labels
