"""Dense and sparse rows as k-means reads them, in float64, against a table of centres.

to_eight  the squared distances from a row to eight centres, from `first` on; dense rows repeat
          the first four lanes where the table ends with them
to_one    the squared distance to one
add_to    add a multiple of row - origin to a row of sums; returns lanes that total its square
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import row_chunk
from fastml_kernels.distance.norms import CHUNK, SquareNorm, merge_chunk
from fastml_kernels.distance.sparse import CsrRows
from fastml_kernels.runtime import inline, plugin
from fastml_kernels.runtime.vector import load, prefetch, shuffle, splat, store, where

_U = np.uint64
EIGHT = 8
_ROUNDING = 2e-14  # of |x|^2 + |c|^2, in a sparse row's squared distance


@inline
def _add_square(total: Any, x: Any, table: np.ndarray, at: int) -> Any:
    gap = x - load(table, at, CHUNK)
    return total + gap * gap


@inline
def _pair_sums(a: Any, b: Any) -> Any:
    return shuffle(a, b, 0, 2, CHUNK) + shuffle(a, b, 1, 2, CHUNK)


@plugin
class DensePoints(NamedTuple):
    """The table has a row for each centre, padded to whole chunks, and seven spare rows."""

    X: np.ndarray
    origin: np.ndarray

    def to_four(self, i: int, table: np.ndarray, first: int) -> Any:
        """Return two lanes for each centre, which add up to its squared distance."""
        a = b = c = d = splat(0.0, CHUNK)
        row = table.shape[1]
        for j in range(0, self.X.shape[1], CHUNK):
            x, at = row_chunk(self.X, i, j), first * row + j
            a, b = _add_square(a, x, table, at), _add_square(b, x, table, at + row)
            c, d = _add_square(c, x, table, at + 2 * row), _add_square(d, x, table, at + 3 * row)
        return _pair_sums(_pair_sums(a, b), _pair_sums(c, d))

    def to_eight(self, i: int, table: np.ndarray, first: int) -> Any:
        low = high = self.to_four(i, table, first)
        if first + EIGHT + 4 <= len(table):
            high = self.to_four(i, table, first + 4)
        return _pair_sums(low, high)

    def to_one(self, i: int, table: np.ndarray, centre: Any) -> float:
        total = splat(0.0, CHUNK)
        for j in range(0, self.X.shape[1], CHUNK):
            total = _add_square(total, row_chunk(self.X, i, j), table, centre * table.shape[1] + j)
        return merge_chunk(SquareNorm(), total)

    def add_to(self, i: int, weight: float, sums: np.ndarray) -> Any:
        squares = splat(0.0, CHUNK)
        for j in range(0, self.X.shape[1], CHUNK):
            x = row_chunk(self.X, i, j) - load(self.origin, j, CHUNK)
            store(sums, j, load(sums, j, CHUNK) + x * weight)
            squares += x * x
        return squares

    def prefetch(self, i: int) -> None:
        d, line = self.X.shape[1], 64 // self.X.itemsize
        for j in range(0, min(d, 8 * line), line):
            prefetch(self.X, i * d + j)
        prefetch(self.X, i * d + d - 1)


@plugin
class SparsePoints(NamedTuple):
    """The table is (centres / 8, features + 1, 8), with |c|^2 last; `first` is a multiple of 8."""

    rows: CsrRows

    def to_eight(self, i: int, table: np.ndarray, first: int) -> Any:
        rows, lines = self.rows, table[_U(first >> 3)]
        start, stop = rows.starts[_U(i)], rows.starts[_U(i + 1)]
        even = odd = splat(0.0, EIGHT)
        for at in range(start, stop):  # two sums in turn halve the wait for each
            even, odd = odd, even + load(lines, rows.columns[at] * EIGHT, EIGHT) * rows.values[at]
        both = load(lines, lines.size - EIGHT, EIGHT) + rows.totals[_U(i)]
        squares = both - 2 * (even + odd)
        return where(squares < both * _ROUNDING, 0.0, squares)

    def to_one(self, i: int, table: np.ndarray, centre: int) -> float:
        return self.to_eight(i, table, centre)[centre & 7]

    def add_to(self, i: int, weight: float, sums: np.ndarray) -> Any:
        rows = self.rows
        for at in range(rows.starts[_U(i)], rows.starts[_U(i + 1)]):
            sums[rows.columns[at]] += weight * rows.values[at]
        return splat(rows.totals[_U(i)] / CHUNK, CHUNK)

    def prefetch(self, i: int) -> None:
        prefetch(self.rows.values, self.rows.starts[_U(i)])
        prefetch(self.rows.columns, self.rows.starts[_U(i)])
