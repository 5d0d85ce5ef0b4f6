"""A float matrix in either memory order or as CSR, behind one interface for compiled code."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, inline, plugin
from fastml_kernels.runtime.vector import prefetch

_U = np.uint64


@plugin
class Cells(NamedTuple):
    """X[i, j] is `values[i * row_step + j * column_step]`."""

    values: np.ndarray
    row_step: int
    column_step: int

    def at(self, row: int, column: int) -> float:
        return np.float64(self.values[_U(row * self.row_step + column * self.column_step)])

    def foresee(self, row: int, column: int) -> None:
        prefetch(self.values, row * self.row_step + column * self.column_step)

    def open(self, rows: np.ndarray, origins: np.ndarray, tile: np.ndarray) -> tuple[Any, int]:
        """Return (values, step) such that X[rows[i], j] is `values[origins[i] + j * step]`."""
        for i in range(len(rows)):
            origins[i] = rows[i] * self.row_step
        return self.values, self.column_step

    def close(self, rows: np.ndarray, tile: np.ndarray) -> None:
        """Leave `tile` as zeros again."""


@inline
def bisect(ascending: np.ndarray, at: int, length: int, wanted: int) -> int:
    """Return the last place among `length` from `at` with no more than `wanted`, or else `at`."""
    while length > 1:
        half = length >> 1
        at += half & (ascending[_U(at + half)] + ~wanted) >> 63  # LLVM would branch on a comparison
        length -= half
    return at


@plugin
class SparseCells(NamedTuple):
    """CSR with sorted, distinct columns. See `Cells` for the methods."""

    values: np.ndarray
    columns: np.ndarray  # int32
    starts: np.ndarray  # int64
    width: int

    def at(self, row: int, column: int) -> float:
        first, stop = self.starts[_U(row)], self.starts[_U(row + 1)]
        at = _U(bisect(self.columns, first, stop - first, column))
        return np.float64(self.values[at]) if first < stop and self.columns[at] == column else 0.0

    def foresee(self, row: int, column: int) -> None:
        prefetch(self.starts, row)

    def open(self, rows: np.ndarray, origins: np.ndarray, tile: np.ndarray) -> tuple[Any, int]:
        for i in range(len(rows)):
            origins[i] = i * self.width
            for at in range(self.starts[rows[i]], self.starts[rows[i] + 1]):
                tile[_U(i * self.width + self.columns[_U(at)])] = self.values[_U(at)]
        return tile, 1

    def close(self, rows: np.ndarray, tile: np.ndarray) -> None:
        for i in range(len(rows)):
            for at in range(self.starts[rows[i]], self.starts[rows[i] + 1]):
                tile[_U(i * self.width + self.columns[_U(at)])] = 0.0


def _sparse_cells(X: Any) -> SparseCells:
    if X.format != "csr":
        raise ValueError(f"A sparse X must be CSR, got {X.format}.")
    starts, (n, width) = frozen(X.indptr, np.int64), X.shape
    columns = X.indices[: starts[-1]]
    if (
        starts.shape != (n + 1,)
        or (np.diff(starts, prepend=0, append=min(len(X.data), len(X.indices))) < 0).any()
        or not 0 <= columns.min(initial=0) <= columns.max(initial=0) < width
        or not X.has_canonical_format
    ):
        raise ValueError("A sparse X must have sorted, distinct indices that are in range.")
    return SparseCells(frozen(X.data), frozen(columns, np.int32), starts, int(width))


def as_cells(X: Any) -> Any:
    """View a float32 or float64 matrix; only one that is not C, Fortran or CSR is copied."""
    if X.ndim != 2 or X.dtype not in (np.float32, np.float64):
        raise ValueError(f"X must be a 2-D float32 or float64 array, got {X.ndim}-D {X.dtype}.")
    if not isinstance(X, np.ndarray):
        return _sparse_cells(X)
    if X.flags.f_contiguous and not X.flags.c_contiguous:
        return Cells(frozen(X.ravel("F")), 1, X.shape[0])
    return Cells(frozen(X.ravel()), X.shape[1], 1)
