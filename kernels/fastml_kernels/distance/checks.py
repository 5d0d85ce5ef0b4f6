"""Argument checks of the public entries: compiled code trusts shapes and indices."""

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.runtime import frozen

_STORED = np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8)
MOST_ROWS = 2**31 - 2**10  # rows are numbered in int32


def as_rows(X: ArrayLike, name: str, n_features: int | None = None) -> np.ndarray:
    """Return a read-only matrix of float64, float32 or uint8. Its values must be finite."""
    X = np.asarray(X)
    if X.ndim != 2 or X.size == 0 or X.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be a non-empty 2-D array of numbers, got shape {X.shape}.")
    if n_features is not None and X.shape[1] != n_features:
        raise ValueError(f"{name} has {X.shape[1]} features, but {n_features} are expected.")
    if len(X) > MOST_ROWS:
        raise ValueError(f"{name} has {len(X)} rows; the limit is {MOST_ROWS}.")
    return frozen(X, None if X.dtype in _STORED else np.float64)


def as_weights(weights: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one read-only float64 weight for each row, or an empty array for equal weights."""
    if weights is None:
        return frozen(np.empty(0))
    weights = frozen(weights, np.float64)
    if weights.shape != (n_rows,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(f"weights must be {n_rows} finite numbers, none negative, not all zero.")
    return weights
