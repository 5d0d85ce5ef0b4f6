"""Correlations and variance inflation factors, from a summary of the rows."""

import numpy as np

from fastml_kernels.runtime import serial_blas
from fastml_kernels.stats.gram import Gram

_EPS = float(np.finfo(np.float64).eps)
_MOST_ROUNDING = 1e-8
_UPDATABLE = 1e5  # removing a column of greater inflation by an update would lose digits


def correlations(gram: Gram) -> np.ndarray:
    """Return Pearson's correlations; NaN for a constant column."""
    norms = np.sqrt(gram.scatter.diagonal())
    norms = np.where(norms > 0, norms, np.nan)
    matrix = np.clip(gram.scatter / np.outer(norms, norms), -1.0, 1.0)
    np.fill_diagonal(matrix, norms / norms)
    return matrix


def _prepared(gram: Gram, eps: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the varying columns, their correlations, and rounding's share of their variances."""
    live = np.flatnonzero(gram.scatter.diagonal() > 0)
    size = 1 + gram.weight * gram.mean[live] ** 2 / gram.scatter.diagonal()[live]
    rounding = np.minimum(eps * eps * size, _MOST_ROUNDING)
    return live, correlations(gram)[np.ix_(live, live)], rounding


def _invert(matrix: np.ndarray, rounding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pseudo-inverse, and the null vectors, each over the root of its rounding."""
    with serial_blas():
        values, vectors = np.linalg.eigh(matrix)
        floors = rounding @ vectors**2 + 16 * _EPS * values.max(initial=0)
        null = values <= floors
        inverse = vectors[:, ~null] / values[~null] @ vectors[:, ~null].T
    return inverse, vectors[:, null] / np.sqrt(floors[null])


def _dependent(inverse: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Tell which columns weigh more in the null space than rounding explains."""
    return np.square(null).sum(axis=1) > inverse.diagonal()


def inflation_factors(gram: Gram, eps: float = _EPS) -> np.ndarray:
    """Return 1 / (1 - R2) of each column's regression, with an intercept, on the others.

    It is infinite for a column that is constant, or a combination of others to within the rounding
    `eps` of the data.
    """
    live, matrix, rounding = _prepared(gram, eps)
    inverse, null = _invert(matrix, rounding)
    factors = np.full(len(gram.mean), np.inf)
    factors[live] = np.where(_dependent(inverse, null), np.inf, inverse.diagonal().clip(1))
    return factors


def _redundant(inverse: np.ndarray, null: np.ndarray) -> list[int]:
    """Return one column for each null vector, as late as can be, whose removal leaves none."""
    found = []
    null = null * _dependent(inverse, null)[:, None]
    for _ in range(null.shape[1]):
        weights = np.square(null).sum(axis=1)
        found.append(int(np.flatnonzero(weights >= 1e-6 * weights.max())[-1]))
        row = null[found[-1]]
        null = null - np.outer((null * row).sum(axis=1), row / (weights[found[-1]] or 1.0))
    return found


def prune_inflated(gram: Gram, limit: float, eps: float = _EPS) -> np.ndarray:
    """Return the columns left by removing the most inflated until none is above `limit`.

    Of equals, the last goes.
    """
    live, matrix, rounding = _prepared(gram, eps)
    kept, inverse = np.arange(len(live)), None
    while len(kept) > 1:
        if inverse is None:
            inverse, null = _invert(matrix[np.ix_(kept, kept)], rounding[kept])
            if null.size:
                kept, inverse = np.delete(kept, _redundant(inverse, null)), None
                continue
        factors = inverse.diagonal()
        if factors.max() <= limit * (1 + 1e-12):
            break
        worst = np.flatnonzero(factors >= factors.max() * (1 - 1e-9))[-1]
        rest = np.arange(len(kept)) != worst
        kept, row = kept[rest], inverse[worst, rest]
        stable = factors[worst] < _UPDATABLE
        inverse = inverse[rest][:, rest] - np.outer(row / factors[worst], row) if stable else None
    return live[kept]


def prune_correlated(matrix: np.ndarray, limit: float) -> np.ndarray:
    """Return the varying columns that correlate by at most `limit` with each kept before them."""
    kept = ~np.isnan(matrix.diagonal())
    for j in range(len(kept)):
        if kept[j]:
            kept[j + 1 :] &= np.abs(matrix[j, j + 1 :]) <= limit
    return np.flatnonzero(kept)
