"""The bootstrap and the ensembles in plain NumPy."""

import numpy as np


def bootstrap_distribution(samples, statistic, n_resamples, rng):
    """Return the statistic of each resample of paired samples."""
    n = len(samples[0])
    draws = (rng.integers(0, n, n) for _ in range(n_resamples))
    return np.array([statistic(*(sample[rows] for sample in samples)) for rows in draws])


def jackknife(samples, statistic):
    return np.array(
        [statistic(*(np.delete(sample, i) for sample in samples)) for i in range(len(samples[0]))]
    )


def weighted_median(values, weights):
    """Return the weighted median of each column of values (n_members, n_rows)."""
    order = np.argsort(values, axis=0)
    mass = np.cumsum(weights[order], axis=0)
    place = (mass >= mass[-1] / 2).argmax(axis=0)
    return np.take_along_axis(values, order, axis=0)[place, np.arange(values.shape[1])]


def bagged_neighbors(X, y, queries, k, bags):
    """Return the mean share of each class among the k nearest rows of each bag."""
    distances = ((queries[:, None] - X) ** 2).sum(axis=2)
    shares = np.zeros((len(queries), y.max() + 1))
    for rows in map(np.sort, bags):
        nearest = rows[np.argsort(distances[:, rows], axis=1, kind="stable")[:, :k]]
        shares += np.eye(y.max() + 1)[y[nearest]].mean(axis=1)
    return shares / len(bags)


def stump(X, y, weights):
    """Return the feature, threshold and the two sides' classes of the best Gini split."""
    best = -np.inf, 0, 0.0, 0, 0
    for feature, column in enumerate(X.T):
        order = np.argsort(column)
        left = np.cumsum(np.eye(y.max() + 1)[y[order]] * weights[order, None], axis=0)
        left, right = left[:-1], left[-1] - left[:-1]
        purity = (left**2).sum(1) / left.sum(1) + (right**2).sum(1) / right.sum(1)
        purity[np.diff(column[order]) == 0] = -np.inf
        i = purity.argmax()
        if purity[i] > best[0]:
            threshold = column[order[i : i + 2]].mean()
            best = purity[i], feature, threshold, left[i].argmax(), right[i].argmax()
    return best[1:]


def samme(X, y, n_rounds, learning_rate=1.0):
    """Boost stumps; return the members' weights and the predictions for X."""
    n_classes, weights = y.max() + 1, np.full(len(y), 1 / len(y))
    alphas, votes = [], np.zeros((len(y), n_classes))
    for _ in range(n_rounds):
        feature, threshold, left, right = stump(X, y, weights)
        guess = np.where(X[:, feature] <= threshold, left, right)
        error = weights[guess != y].sum()
        alphas.append(learning_rate * np.log((1 - error) / error * (n_classes - 1)))
        votes[np.arange(len(y)), guess] += alphas[-1]
        weights = weights * np.exp(alphas[-1] * (guess != y))
        weights /= weights.sum()
    return np.array(alphas), votes.argmax(axis=1)
