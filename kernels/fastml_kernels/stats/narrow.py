"""Narrow results from a dense float table: its product with a few vectors, or some of its columns.

A few rows at a time are centred and multiplied in cache, where BLAS would spend longer packing.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, parallel, plugin, threads
from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector import convert, load, load_first, store, store_first
from fastml_kernels.runtime.vector.flat import prefetch_far
from fastml_kernels.stats.products import PAD, add_product, add_transposed_tile, clear, zeros
from fastml_kernels.stats.rows import make_rows

_HEIGHT, _LANES = 32, REGISTER_BYTES // 8
_MOST_ENTRIES = 4096  # of the vectors, which then stay in the first-level cache
_LEAST_ROWS = 128
_U = np.uint64


@plugin
class _ByRow(NamedTuple):
    """A table in C order. A panel is (PAD, padded columns)."""

    rows: Any

    def multiply(self, first: int, count: int, matrix: Any, panel: Any, sums: Any) -> None:
        rows = self.rows
        for top in range(0, count, PAD):
            for r in range(min(PAD, count - top)):
                rows.pack(first + top + r, 1.0, panel, r)
            ahead = (first + top + _HEIGHT) * rows.n_columns
            for at in range(ahead, ahead + PAD * rows.n_columns, 64 // rows.values.itemsize):
                prefetch_far(rows.values, at)
            add_product(sums[top:], panel, PAD, matrix)


@plugin
class _ByColumn(NamedTuple):
    """The transpose of a table in Fortran order. A panel is (columns, _HEIGHT)."""

    columns: np.ndarray
    center: np.ndarray

    def multiply(self, first: int, count: int, matrix: Any, panel: Any, sums: Any) -> None:
        width, length = self.columns.shape
        for j in range(width):
            for top in range(0, count, PAD):
                at = j * length + first + top
                prefetch_far(self.columns, at + _HEIGHT)
                if top + PAD <= count:
                    x = load(self.columns, at, PAD)
                else:
                    x = load_first(self.columns, at, count - top, PAD)
                store(panel, j * _HEIGHT + top, convert(x, np.float64) - self.center[_U(j)])
        for top in range(0, count, PAD):
            column = 0
            while column < sums.shape[1]:
                column = add_transposed_tile(sums, top, column, panel, matrix, width, 1.0)


@parallel
def _multiply(task: int, worker: int, table: Any, matrix: Any, scratch: Any, out: Any) -> None:
    panel, sums, step, width = scratch[0][worker], scratch[1][worker], scratch[2], out.shape[1]
    stop = min(len(out), (task + 1) * step)
    for first in range(task * step, stop, _HEIGHT):
        count = min(_HEIGHT, stop - first)
        clear(sums)
        table.multiply(first, count, matrix, panel, sums)
        for r in range(count):
            for c in range(0, width, _LANES):
                found = convert(load(sums, r * sums.shape[1] + c, _LANES), out)
                at = (first + r) * width + c
                if at + _LANES <= stop * width:  # the next rows overwrite the excess
                    store(out, at, found)
                else:
                    store_first(out, at, width - c, found)


def _is_plain(X: np.ndarray) -> bool:
    return X.dtype in (np.float32, np.float64) and X.flags.forc and len(X) >= _LEAST_ROWS


def is_narrow(X: np.ndarray, vectors: np.ndarray) -> bool:
    """Tell whether `narrow_product` takes these, and beats BLAS."""
    is_few = len(vectors) <= 2 * X.itemsize  # BLAS has twice the lanes for float32
    return is_few and 0 < vectors.size <= _MOST_ENTRIES and _is_plain(X)


def narrow_product(X: np.ndarray, center: Any, vectors: np.ndarray, n_jobs: int | None) -> Any:
    """Return (X - center) @ vectors.T in the dtype of X, summed in float64."""
    table: Any
    if X.flags.c_contiguous:
        table = _ByRow(make_rows(X, center))
        depth = len(table.rows.center)
        panel = PAD, depth
    else:
        table = _ByColumn(frozen(X.T), frozen(np.broadcast_to(center, X.shape[1]), np.float64))
        depth = X.shape[1]
        panel = depth, _HEIGHT
    matrix = zeros(depth, -(-len(vectors) // _LANES) * _LANES)
    matrix[: X.shape[1], : len(vectors)] = vectors.T
    out = np.empty((len(X), len(vectors)), X.dtype)
    with threads(n_jobs, X.size + len(X) * matrix.size / PAD) as team:
        step = _HEIGHT * (4 + len(X) // (8 * team.size * _HEIGHT))
        scratch = zeros(team.size, *panel), zeros(team.size, _HEIGHT, matrix.shape[1]), step
        _multiply(team, -(-len(X) // step), table, frozen(matrix), scratch, out)
    return out


@parallel
def _pick(task: int, worker: int, X: Any, columns: Any, by_row: bool, step: int, out: Any) -> None:
    """Unless `by_row`, X and `out` are transposed."""
    n_rows = len(X) if by_row else X.shape[1]
    rows = range(_U(task * step), _U(min(n_rows, (task + 1) * step)))
    if by_row:
        for i in rows:
            for k in range(_U(len(columns))):
                out[i, k] = X[i, columns[k]]
    else:
        for k in range(_U(len(columns))):
            source, target = X[columns[k]], out[k]
            for i in rows:
                target[i] = source[i]


def take_columns(X: np.ndarray, kept: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """Return X[:, kept] for a boolean mask, in the dtype of X."""
    if not (_is_plain(X) and kept.dtype == bool and kept.shape == X.shape[1:]):
        return X[:, kept]
    columns, by_row = frozen(np.flatnonzero(kept), np.uint64), X.flags.c_contiguous
    out = np.empty((len(X), len(columns)), X.dtype, "C" if by_row else "F")
    source, target = (X, out) if by_row else (X.T, out.T)
    with threads(n_jobs, out.size) as team:
        _pick(team, team.size, frozen(source), columns, by_row, -(-len(X) // team.size), target)
    return out
