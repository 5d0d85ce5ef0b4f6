"""Summarise a table of any dtype and layout in bounded memory: a map over row blocks, a merge."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import aligned_empty, frozen, parallel, threads
from fastml_kernels.runtime.vector import load, prefetch, stack_array, store, store_first, transpose
from fastml_kernels.stats.column_runs import moments_by_column
from fastml_kernels.stats.gram import Gram, gram_summary
from fastml_kernels.stats.moments import Moments, column_moments
from fastml_kernels.stats.tables import row_weights

_VIEWED_ROWS = 1 << 18  # a pass keeps a few numbers for each row
_COPIED_VALUES = 1 << 21
_SMALL = 1 << 16  # values that are quicker to transpose than to plan a pass over
_SIDE, _SQUARE = 8, 64
_TASK_ROWS = 512


def float_dtype(X: Any) -> type:
    """Return float32 for a float32 table, and float64 for any other."""
    return np.float32 if X.dtype == np.float32 else np.float64


@parallel
def _gather_rows(task: int, worker: int, columns: Any, first: int, out: Any) -> None:
    """Copy the rows from `first` of a table stored by column to `out`, in square tiles."""
    (width, length), square = columns.shape, stack_array(_SQUARE, out)
    start, stop = task * _TASK_ROWS, min(len(out), (task + 1) * _TASK_ROWS)
    whole = stop - (stop - start) % _SIDE
    for j in range(0, width, _SIDE):
        for i in range(start, whole, _SIDE):
            for k in range(_SIDE):
                at = min(j + k, width - 1) * length + first + i
                prefetch(columns, at + _SIDE * length)
                store(square, k * _SIDE, load(columns, at, _SIDE))
            transpose(square, _SIDE)
            for k in range(_SIDE):
                store_first(out, (i + k) * width + j, width - j, load(square, k * _SIDE, _SIDE))
    for i in range(whole, stop):
        for j in range(width):
            out[i, j] = columns[j, first + i]


def row_blocks(
    X: Any, n_jobs: int | None = None, least_rows: int = 64
) -> Iterator[tuple[slice, Any]]:
    """Yield (rows, X[rows]) as C-ordered floats; a block is valid until the next is asked for.

    A table already in that form is viewed, and a sparse one is a single block.
    """
    if scipy.sparse.issparse(X):
        yield slice(None), X
        return
    (n_rows, width), dtype = X.shape, float_dtype(X)
    native = X.dtype == dtype and X.flags.aligned
    viewed = native and X.flags.c_contiguous
    step = _VIEWED_ROWS if viewed else min(_VIEWED_ROWS, max(least_rows, _COPIED_VALUES // width))
    room = None if viewed else aligned_empty((min(step, n_rows), width), dtype)
    for start in range(0, n_rows, step):
        rows = slice(start, min(n_rows, start + step))
        block = X[rows] if room is None else room[: rows.stop - start]
        if not viewed and native and X.flags.f_contiguous and X.size > _COPIED_VALUES // 8:
            with threads(n_jobs, block.size) as team:
                _gather_rows(team, -(-len(block) // _TASK_ROWS), frozen(X.T), start, block)
        elif not viewed:
            block[:] = X[rows]
        yield rows, frozen(block)


def _weighted(blocks: Iterator[tuple[slice, Any]], weights: Any, n_rows: int) -> Iterator[Any]:
    """Add each block's weights, leaving out the blocks that have none."""
    if weights is not None:
        weights = row_weights(weights, n_rows)
    if not (n_rows if weights is None else weights.any()):
        raise ValueError("There is no row of positive weight.")
    for rows, block in blocks:
        if weights is None or weights[rows].any():
            yield rows, block, None if weights is None else weights[rows]


def table_moments(X: Any, weights: Any = None, n_jobs: int | None = None) -> Moments:
    """Return `column_moments` without ever converting or copying the whole of X."""
    if weights is None and isinstance(X, np.ndarray) and X.size:
        by_column = X.flags.f_contiguous and X.flags.aligned and X.dtype == float_dtype(X)
        if by_column or X.size <= _SMALL:
            return moments_by_column(X.astype(float_dtype(X), "F", copy=False), n_jobs)
    blocks = _weighted(row_blocks(X, n_jobs), weights, X.shape[0])
    with np.errstate(invalid="ignore", over="ignore"):
        parts = (column_moments(block, part, n_jobs) for _, block, part in blocks)
        return functools.reduce(Moments.merge, parts)


def table_gram(X: Any, Y: Any = None, weights: Any = None, n_jobs: int | None = None) -> Gram:
    """Return `gram_summary` without ever converting or copying the whole of X."""
    blocks = _weighted(row_blocks(X, n_jobs, 16 * X.shape[1]), weights, X.shape[0])
    with np.errstate(invalid="ignore", over="ignore"):
        parts = (
            gram_summary(block, None if Y is None else Y[rows], part, n_jobs)
            for rows, block, part in blocks
        )
        return functools.reduce(Gram.merge, parts)
