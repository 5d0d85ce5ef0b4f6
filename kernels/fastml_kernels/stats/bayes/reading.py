"""Read dense rows of any real dtype and either order, or CSR rows, without a converted copy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, helper, inline, plugin
from fastml_kernels.runtime.vector import (
    convert,
    load,
    load_first,
    minimum,
    smallest,
    splat,
    stack_array,
    store,
    total,
    transpose,
    where,
)
from fastml_kernels.runtime.vector.flat import prefetch_far
from fastml_kernels.stats.tables import as_table, unsigned

PAD = 8
_SQUARE = PAD * PAD
_AHEAD = 4096  # bytes
_VIEWED, _COPIED = 1 << 26, 1 << 20  # entries
_DTYPES = "dflqihbBHI"


class Reading(NamedTuple):
    """How a model takes its entries."""

    threshold: float = np.nan  # unless NaN, an entry reads as 1 above it and as 0 otherwise
    least: float = -np.inf  # a lower entry is invalid, as are NaN and infinity


@inline
def as_read(reading: Any, x: Any) -> Any:
    """Return an entry, or a vector of them, as the model takes it."""
    return x if np.isnan(reading.threshold) else where(x > reading.threshold, 1.0, 0.0)


@plugin
class DenseBlocks(NamedTuple):
    """A flattened array."""

    values: np.ndarray
    n_rows: int
    n_columns: int
    by_column: bool

    @helper
    def read(self, reading: Any, start: int, count: int, out: Any, stride: int) -> bool:
        """Write `count` rows as float64, `stride` apart; tell whether they were valid.

        `out` has room for a whole multiple of `PAD` rows, and `stride` is such a multiple too.
        """
        values, (n_rows, size) = self.values, (self.n_rows, self.n_columns)
        poison, lowest = splat(0.0, PAD), splat(0.0, PAD)
        if self.by_column:
            square = stack_array(_SQUARE, np.float64)
            for j in range(0, size, PAD):
                for r in range(0, count, PAD):
                    for c in range(PAD):
                        at = min(j + c, size - 1) * n_rows + start + r
                        prefetch_far(values, at + count)
                        x = convert(load_first(values, at, count - r, PAD), np.float64)
                        poison, lowest = poison + x * 0.0, minimum(lowest, x)
                        store(square, c * PAD, as_read(reading, x))
                    transpose(square, PAD)
                    for c in range(PAD):
                        store(out, (r + c) * stride + j, load(square, c * PAD, PAD))
        else:
            for r in range(count):
                for j in range(0, size, PAD):
                    at = (start + r) * size + j
                    prefetch_far(values, at + _AHEAD // values.itemsize)
                    x = (
                        load(values, at, PAD)
                        if j + PAD <= size
                        else load_first(values, at, size - j, PAD)
                    )
                    y = convert(x, np.float64)
                    poison, lowest = poison + y * 0.0, minimum(lowest, y)
                    store(out, r * stride + j, as_read(reading, y))
        return total(poison) == 0 and smallest(lowest) >= reading.least


class SparseBlocks(NamedTuple):
    """The arrays of a CSR matrix."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    n_rows: int
    n_columns: int


@inline
def is_valid(reading: Any, x: float) -> bool:
    """Tell whether one entry is allowed."""
    return (abs(x) < np.inf) & (x >= reading.least)


def _is_native(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in _DTYPES and X.dtype.isnative


def make_blocks(X: Any) -> DenseBlocks | SparseBlocks:
    """Check the form of a table and wrap it."""
    X = X if _is_native(X) else as_table(X)
    if scipy.sparse.issparse(X):
        arrays = frozen(X.data), unsigned(X.indices), frozen(X.indptr, np.uint64)
        return SparseBlocks(*arrays, *X.shape)
    by_column = X.flags.f_contiguous and not X.flags.c_contiguous
    return DenseBlocks(frozen(X.T if by_column else X).reshape(-1), len(X), X.shape[1], by_column)


def row_parts(X: Any) -> Iterator[tuple[slice, DenseBlocks | SparseBlocks]]:
    """Yield `make_blocks` of ranges of rows: short enough for Ctrl-C and, if copied, small."""
    if type(X) is not np.ndarray or (_is_native(X) and X.flags.f_contiguous and X.flags.aligned):
        yield slice(None), make_blocks(X)
        return
    in_place = _is_native(X) and X.flags.c_contiguous and X.flags.aligned
    step = (_VIEWED if in_place else _COPIED) // max(X.shape[1], 1) + 1
    for start in range(0, len(X), step):
        yield slice(start, start + step), make_blocks(X[start : start + step])


def padded(size: int) -> int:
    """Round up to a multiple of `PAD`."""
    return -(-size // PAD) * PAD


def rows_at_once(n_columns: int) -> int:
    """Return how many read rows stay in the first-level cache."""
    return PAD * min(8, 1 + 256 // n_columns)
