"""Argument checks of the public entries: compiled code trusts shapes and indices."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, DTypeLike

from fastml_kernels.runtime import frozen
from fastml_kernels.stats.tables import as_table

_STORED = np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8)
MOST_ROWS = 2**31 - 2**13  # rows are numbered in int32


def as_rows(X: Any, name: str, n_features: int | None = None) -> Any:
    """Return a read-only matrix of float64, float32 or uint8, or a checked CSR array."""
    dense = type(X) is np.ndarray or not scipy.sparse.issparse(X)
    X = np.asarray(X) if dense else as_table(X)
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be a non-empty 2-D array of numbers, got shape {X.shape}.")
    if n_features is not None and X.shape[1] != n_features:
        raise ValueError(f"{name} has {X.shape[1]} features, but {n_features} are expected.")
    if X.shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {X.shape[0]} rows; the limit is {MOST_ROWS}.")
    return frozen(X, None if X.dtype in _STORED else np.float64) if dense else X


def as_weights(weights: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one read-only float64 weight for each row, or an empty array for equal weights."""
    if weights is None:
        return frozen(np.empty(0))
    weights = frozen(weights, np.float64)
    if weights.shape != (n_rows,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(f"weights must be {n_rows} finite numbers, none negative, not all zero.")
    return weights


def as_output(out: Any, shape: tuple[int, ...], *dtypes: DTypeLike) -> np.ndarray:
    """Return `out` if a kernel can fill it, or for None a new array of the first dtype."""
    if out is None:
        return np.empty(shape, dtypes[0])
    if not (
        isinstance(out, np.ndarray)
        and out.shape == shape
        and out.dtype in dtypes
        and out.flags.carray
    ):
        kinds = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise ValueError(f"out must be a writable C-contiguous {kinds} array of shape {shape}.")
    return np.asarray(out)
