"""Scaling, projection and scores, straight from their definitions."""

import numpy as np


def standardized(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def min_max_scaled(X):
    return (X - X.min(axis=0)) / np.ptp(X, axis=0)


def quadratic(X):
    first, second = np.triu_indices(X.shape[1])
    return np.column_stack([np.ones(len(X)), X, X[:, first] * X[:, second]])


def principal_squares(X, count):
    return np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[1][:count] ** 2


def confusion(truth, guess):
    classes = np.union1d(truth, guess)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (classes.searchsorted(truth), classes.searchsorted(guess)), 1)
    return counts


def macro_f1(truth, guess):
    counts = confusion(truth, guess)
    return (2 * counts.diagonal() / (counts.sum(axis=0) + counts.sum(axis=1))).mean()


def roc_area(truth, scores):
    negatives, positives = np.sort(scores[truth == 0]), scores[truth == 1]
    below = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
    return below.mean() / 2 / len(negatives)


def log_loss(truth, p):
    return -np.log(np.where(truth == 1, p, 1 - p)).mean()


def silhouette(X, labels):
    distances = np.array([np.linalg.norm(X - row, axis=1) for row in X])
    member = labels[:, None] == np.unique(labels)
    sums, sizes = distances @ member, member.sum(axis=0)
    own = (sums / (sizes - 1))[member]
    other = np.where(member, np.inf, sums / sizes).min(axis=1)
    return ((other - own) / np.maximum(own, other)).mean()
