"""Turn arguments into the few forms for which kernels are compiled, or say what is wrong."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.runtime import frozen, kernel
from fastml_kernels.runtime.matrix import all_finite
from fastml_kernels.stats.tables import as_table

SMALL = 20_000  # simple operations, below which a serial kernel beats setting up a threaded one
FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@kernel
def _is_finite(X: np.ndarray) -> bool:
    finite = True
    for value in X.reshape(X.size):
        finite &= abs(value) < np.inf
    return finite


def table(X: Any, name: str, n_jobs: int | None = None, allow_nan: bool = False) -> Any:
    """Return a non-empty, finite, C-contiguous float matrix or CSR array."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOATS and 0 < X.size < SMALL:
        flags = X.flags  # most of a small call is its checks, so the usual case is kept short
        if flags.c_contiguous and flags.aligned and _is_finite(X):
            return X
    X = as_table(X, n_jobs)
    if 0 in X.shape:
        raise ValueError(f"{name} must have rows and columns, got shape {X.shape}.")
    if not all_finite(X if type(X) is np.ndarray else frozen(X.data), allow_nan, n_jobs):
        raise ValueError(f"{name} holds {'infinity' if allow_nan else 'NaN or infinity'}.")
    return X


def dense_table(X: Any, name: str, n_jobs: int | None = None, allow_nan: bool = False) -> Any:
    """Return `table`, and refuse a sparse one."""
    X = table(X, name, n_jobs, allow_nan)
    if type(X) is not np.ndarray:
        raise ValueError(f"{name} must be a dense array.")
    return X


def vector(values: ArrayLike, name: str, length: int) -> np.ndarray:
    """Return `length` finite read-only float64 numbers."""
    values = frozen(values, np.float64)
    if values.shape != (length,) or not all_finite(values):
        raise ValueError(f"{name} must hold {length} finite numbers.")
    return values


def integers(values: ArrayLike, name: str) -> np.ndarray:
    """Return a list of whole numbers as read-only int64."""
    values = np.asarray(values)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a 1-D array of integers.")
    return frozen(values, np.int64)


def separate(out: np.ndarray, *inputs: Any) -> np.ndarray:
    """Return `out`, unless writing it could change one of the inputs."""
    for array in inputs:
        if type(array) is np.ndarray and np.may_share_memory(out, array):
            raise ValueError("out must not overlap the input.")
    return out
