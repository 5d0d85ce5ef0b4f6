"""The passes that check an input matrix and put it in row order, on all cores."""

import numpy as np
from numpy.typing import DTypeLike

from fastml_kernels.runtime import frozen, kernel, parallel, threads

_BLOCK = 1 << 16  # elements in one task
_TILE = 64


@kernel
def _is_clean(values: np.ndarray, allow_nan: bool) -> bool:
    bad = False
    for i in range(len(values)):
        value = values[np.uint64(i)]
        bad |= (abs(value) == np.inf) | ((value != value) & (not allow_nan))  # noqa: PLR0124
    return not bad


@parallel
def _mark_clean(task: int, _: int, values: np.ndarray, allow_nan: bool, clean: np.ndarray) -> None:
    clean[task] = _is_clean(values[task * _BLOCK : (task + 1) * _BLOCK], allow_nan)


def all_finite(values: np.ndarray, allow_nan: bool = False, n_jobs: int | None = None) -> bool:
    """Tell whether a `frozen` float array is free of infinity and, unless allowed, of NaN."""
    flat = values.reshape(-1)
    if len(flat) <= _BLOCK:
        return _is_clean(flat, allow_nan)
    clean = np.empty(-(-len(flat) // _BLOCK), np.bool_)
    with threads(n_jobs, work=len(flat) / 2) as team:
        _mark_clean(team, len(clean), flat, allow_nan, clean)
    return bool(clean.all())


@parallel
def _transpose_rows(task: int, _: int, columns: np.ndarray, rows: int, out: np.ndarray) -> None:
    n, d = out.shape
    for top in range(task * rows, min(n, (task + 1) * rows), _TILE):
        for left in range(0, d, _TILE):
            for i in range(np.uint64(top), np.uint64(min(n, top + _TILE))):
                for j in range(np.uint64(left), np.uint64(min(d, left + _TILE))):
                    out[i, j] = columns[j, i]


def row_major(X: np.ndarray, dtype: DTypeLike, n_jobs: int | None = None) -> np.ndarray:
    """Return `frozen(X, dtype)`, several times sooner where X is stored by column."""
    by_column = X.flags.f_contiguous and not X.flags.c_contiguous
    if not (by_column and X.size > 16 * _BLOCK and X.dtype in (np.float32, np.float64, np.int64)):
        return frozen(X, dtype)
    out = np.empty(X.shape, dtype)
    rows = _TILE * -(-4 * _BLOCK // (_TILE * X.shape[1]))
    with threads(n_jobs, work=X.size) as team:
        _transpose_rows(team, -(-len(X) // rows), frozen(X.T), rows, out)
    return frozen(out)
