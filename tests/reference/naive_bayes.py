"""Naive Bayes in plain NumPy. Each function fits on (X, y) and returns joint log densities of Q."""

import numpy as np


def _by_class(log_density, X, y, weights):
    weights = np.ones(len(y)) if weights is None else weights
    X = np.asarray(X, float)
    members = (y == label for label in np.unique(y))
    return np.column_stack(
        [np.log(weights[m].sum() / weights.sum()) + log_density(X[m], weights[m]) for m in members]
    )


def gaussian(X, y, Q, weights=None, smoothing=1e-9):
    def moments(X, w):
        mean = np.average(np.asarray(X, float), axis=0, weights=w)
        return mean, np.average((X - mean) ** 2, axis=0, weights=w)

    floor = smoothing * moments(X, weights)[1].max()

    def log_density(X, w):
        mean, variance = moments(X, w)
        variance += floor
        return -(np.log(2 * np.pi * variance) + (Q - mean) ** 2 / variance).sum(axis=1) / 2

    return _by_class(log_density, X, y, weights)


def multinomial(X, y, Q, weights=None, alpha=1.0):
    return _by_class(
        lambda X, w: Q @ np.log((w @ X + alpha) / (w @ X + alpha).sum()), X, y, weights
    )


def bernoulli(X, y, Q, weights=None, alpha=1.0):
    def log_density(X, w):
        p = (w @ (X > 0) + alpha) / (w.sum() + 2 * alpha)
        return np.where(Q > 0, np.log(p), np.log(1 - p)).sum(axis=1)

    return _by_class(log_density, X, y, weights)


def categorical(X, y, Q, weights=None, alpha=1.0):
    sizes = X.max(axis=0).astype(int) + 1

    def log_density(X, w):
        counts = (np.bincount(x, w, n) + alpha for x, n in zip(X.T.astype(int), sizes, strict=True))
        return sum(np.log(c / c.sum())[q] for c, q in zip(counts, Q.T.astype(int), strict=True))

    return _by_class(log_density, X, y, weights)
