"""A table as kernel machines take it: in float64, with its centre and size known."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.descent.svm.similarity import GIVEN, LINEAR, RBF, Similarity
from fastml_kernels.runtime import frozen
from fastml_kernels.stats.rows import subtract_center
from fastml_kernels.stats.tables import as_table, typical_row

_CACHED = 1 << 15  # entries that NumPy handles at once


class Points(NamedTuple):
    """A checked float64 table, and what the choice of precision needs to know of it."""

    values: Any  # a sparse one has its centre subtracted
    center: np.ndarray
    squared_norm: float  # the largest, centred and scaled
    n_terms: float  # in an inner product


def float64_table(X: Any) -> Any:
    """Return a checked float64 table: read-only if dense, with sorted columns if sparse."""
    X = as_table(X)
    if isinstance(X, np.ndarray):
        return frozen(X, np.float64)
    X = X.astype(np.float64, copy=False)
    return X if X.has_sorted_indices else X.sorted_indices()


def _given_points(K: Any) -> Points:
    if scipy.sparse.issparse(K) or K.shape[0] != K.shape[1]:
        raise ValueError(f"A precomputed kernel must be a dense square matrix, got {K.shape}.")
    sample = slice(None, None, len(K) // 32 + 1)
    peak = float(max(np.abs(K[sample]).max(), np.abs(K.diagonal()).max()))
    if np.abs(K[sample] - K[:, sample].T).max() > 1e-6 * peak:
        K = frozen((K + K.T) / 2)  # the objective sees only this part
    return Points(K, np.zeros(0), peak, 0)


def entry_variance(X: Any) -> float:
    """Return the variance of all entries of a dense or sparse table, taken together."""
    X = as_table(X)
    values = X.data if scipy.sparse.issparse(X) else X.reshape(-1)
    count = X.shape[0] * X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.sum(dtype=np.float64) / count
        gaps = (values[at : at + _CACHED] - mean for at in range(0, len(values), _CACHED))
        squares = sum(np.einsum("i,i", gap, gap) for gap in gaps)
        return float((squares + (count - len(values)) * mean * mean) / count)


def make_points(X: Any, function: Similarity) -> Points:
    """Centre a table of finite rows, if the kernel's machine is blind to a shift."""
    if function.kind == GIVEN:
        return _given_points(as_table(X))
    X = float64_table(X)
    center = np.zeros(X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        if scipy.sparse.issparse(X):
            if function.kind in (RBF, LINEAR):
                center = typical_row(X, np.arange(X.shape[0]))
                X = float64_table(subtract_center(X, center))
            squares, n_terms = X.power(2).sum(axis=1).max(), X.nnz / X.shape[0]
        else:
            if function.kind in (RBF, LINEAR):
                center = X[:: len(X) // 256 + 1].mean(axis=0)
            step, n_terms = _CACHED // X.shape[1] + 1, X.shape[1]
            parts = (X[at : at + step] - center for at in range(0, len(X), step))
            squares = max(np.einsum("ij,ij->i", part, part).max() for part in parts)
        return Points(X, center, float(squares * function.scale**2), n_terms)
