"""Distances, neighbours and k-means in obvious float64 NumPy."""

import numpy as np


def distances(Q, X, metric="euclidean", p=2):
    Q, X = np.asarray(Q, np.float64), np.asarray(X, np.float64)
    if metric == "cosine":
        lengths = np.sqrt(np.outer((Q * Q).sum(axis=1), (X * X).sum(axis=1)))
        return np.clip(1 - Q @ X.T / np.where(lengths, lengths, 1), 0, 2)
    norm = {
        "euclidean": lambda gaps: np.sqrt((gaps**2).sum(axis=1)),
        "sqeuclidean": lambda gaps: (gaps**2).sum(axis=1),
        "manhattan": lambda gaps: gaps.sum(axis=1),
        "chebyshev": lambda gaps: gaps.max(axis=1),
        "minkowski": lambda gaps: (gaps**p).sum(axis=1) ** (1 / p),
        "hamming": lambda gaps: (gaps != 0).mean(axis=1),
    }[metric]
    return np.array([norm(np.abs(X - q)) for q in Q])


def nearest(Q, X, k, metric="euclidean", p=2):
    matrix = distances(Q, X, metric, p)
    indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, indices, axis=1), indices


def lloyd(X, centres, n_iter, weights=None):
    """Return the centres after n_iter updates, and the labels and inertia that go with them."""
    X, centres = np.asarray(X, np.float64), np.array(centres, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(n_iter):
        labels = distances(centres, X, "sqeuclidean").argmin(axis=0)
        for j in np.unique(labels):
            centres[j] = np.average(X[labels == j], axis=0, weights=weights[labels == j])
    squares = distances(centres, X, "sqeuclidean")
    return centres, squares.argmin(axis=0), weights @ squares.min(axis=0)
