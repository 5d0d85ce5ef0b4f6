"""Products of a centred table with a few vectors, without centring or copying the table.

Dense products are single-threaded BLAS calls on fixed blocks, side by side, so their results do
not depend on the thread count. Vectors are the rows of an array.
"""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, parallel, serial_blas, threads
from fastml_kernels.runtime.vector import convert, load, store_first
from fastml_kernels.stats.narrow import is_narrow, narrow_product
from fastml_kernels.stats.products import PAD, padded, zeros
from fastml_kernels.stats.rows import make_rows, subtract_center
from fastml_kernels.stats.shares import cut, map_shares
from fastml_kernels.stats.tables import CheckedCSR, as_table, count_blocks

_CACHED_VALUES = 1 << 16
_LEAST_ROWS = 128  # in one BLAS call, which packs the vectors anew
_DEPTH = 1 << 13  # columns in one BLAS call, which bounds a shifted or converted block
_UNTHREADED = 1 << 16  # multiplications that BLAS keeps on the calling thread
_FAR = 100  # a squared mean of this many variances would cost a digit


def far_columns(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Tell which columns must be centred before a product, and not after it."""
    return mean * mean > _FAR * variance


def _dense_product(
    X: np.ndarray, matrix: np.ndarray, shift: Any, offset: Any, n_jobs: int | None
) -> np.ndarray:
    """Return (X - shift) @ matrix - offset, in the matrix's dtype; `shift` broadcasts."""
    out = np.empty((len(X), matrix.shape[1]), matrix.dtype)
    step = max(_LEAST_ROWS, _CACHED_VALUES // max(1, *matrix.shape))

    @np.errstate(invalid="ignore", over="ignore")
    def fill(share: slice) -> None:
        for start in range(share.start, share.stop, step):
            rows = slice(start, min(start + step, share.stop))
            for left in range(0, max(1, len(matrix)), _DEPTH):
                part = slice(left, left + _DEPTH)
                block = X[rows, part]
                if shift is not None:
                    own = shift[rows] if shift.ndim == 2 else shift[part]
                    block = np.subtract(block, own, dtype=out.dtype)
                block = block.astype(out.dtype, copy=False)
                if left:
                    out[rows] += block @ matrix[part]
                else:
                    np.matmul(block, matrix[part], out=out[rows])
            if offset is not None:
                out[rows] -= offset

    work = X.size * matrix.shape[1]
    if work < _UNTHREADED:
        fill(slice(0, len(X)))
    else:
        with serial_blas():
            map_shares(fill, cut(len(X), step), X.size + work / 16, n_jobs)
    return out


@parallel
def _sparse_groups(task: int, worker: int, rows: Any, groups: Any, n_blocks: int, out: Any) -> None:
    """A group is `PAD` columns of the matrix, so an entry reads one cache line. Its last row is
    what the sums start from."""
    group, block = divmod(task, n_blocks)
    matrix, width = groups[group], out.shape[1]
    for i in range(block * len(out) // n_blocks, (block + 1) * len(out) // n_blocks):
        sums = load(matrix, rows.n_columns * PAD, PAD)
        for k in range(*rows.span(i)):
            j, x = rows.entry(i, k)
            sums += load(matrix, np.int64(j) * PAD, PAD) * x
        store_first(out, i * width + group * PAD, width - group * PAD, convert(sums, out))


def _sparse_product(rows: Any, vectors: np.ndarray, offset: Any, n_jobs: int | None) -> np.ndarray:
    groups = zeros(padded(len(vectors)) // PAD, rows.n_columns + 1, PAD)
    for group, first in zip(groups, range(0, len(vectors), PAD), strict=True):
        part = vectors[first : first + PAD]
        group[:-1, : len(part)] = part.T
        group[-1, : len(part)] = 0 if offset is None else -offset[first : first + PAD]
    out, n_blocks = np.empty((rows.n_rows, len(vectors))), count_blocks(len(rows.values), 0)
    with threads(n_jobs, len(rows.values) * len(groups)) as team:
        _sparse_groups(team, len(groups) * n_blocks, rows, frozen(groups), n_blocks, out)
    return out


class Centered:
    """X minus a row. The `far` columns are shifted before each product, and all else after it."""

    def __init__(
        self, X: Any, center: np.ndarray, far: np.ndarray, dtype: Any, n_jobs: int | None = None
    ) -> None:
        self.shape, self.n_jobs, self.sparse = X.shape, n_jobs, scipy.sparse.issparse(X)
        self.dtype = np.dtype(np.float64 if self.sparse else dtype)
        self.center = center
        self.table, self.shift, self.rest = X, None, center if center.any() else None
        if far.any():
            self.shift = np.where(far, center, 0).astype(self.dtype)
            self.rest = center - self.shift
        if self.sparse:
            self.table = as_table(X, n_jobs)
            if self.shift is not None:
                self.table = CheckedCSR(subtract_center(self.table, self.shift))

    @functools.cached_property
    def _rows(self) -> Any:
        return make_rows(self.table)

    @functools.cached_property
    def _columns(self) -> Any:
        return make_rows(CheckedCSR(self.table.T.tocsr()))

    def forward(self, vectors: np.ndarray) -> np.ndarray:
        """Return (X - center) @ vectors.T, of shape (n_rows, n_vectors)."""
        if vectors.shape[1:] != self.shape[1:]:
            raise ValueError(f"Expected vectors of length {self.shape[1]}, got {vectors.shape}.")
        if not self.sparse and self.table.dtype == self.dtype and is_narrow(self.table, vectors):
            return narrow_product(self.table, self.center, vectors, self.n_jobs)
        offset = None if self.rest is None else np.einsum("ij,j->i", vectors, self.rest)
        if self.sparse:
            return _sparse_product(self._rows, vectors, offset, self.n_jobs)
        offset = None if offset is None else offset.astype(self.dtype)
        matrix = vectors.T.astype(self.dtype, copy=False)
        return _dense_product(self.table, matrix, self.shift, offset, self.n_jobs)

    def backward(self, vectors: np.ndarray) -> np.ndarray:
        """Return (X - center).T @ vectors.T, of shape (n_columns, n_vectors)."""
        if vectors.shape[1:] != self.shape[:1]:
            raise ValueError(f"Expected vectors of length {self.shape[0]}, got {vectors.shape}.")
        if self.sparse:
            out = _sparse_product(self._columns, vectors, None, self.n_jobs)
        else:
            shift = None if self.shift is None else self.shift[:, None]
            matrix = vectors.T.astype(self.dtype, copy=False)
            out = _dense_product(self.table.T, matrix, shift, None, self.n_jobs)
        if self.rest is not None:
            sums = vectors.sum(axis=1, dtype=np.float64)
            out -= np.outer(self.rest.astype(self.dtype), sums.astype(self.dtype))
        return out

    def row_products(self) -> np.ndarray:
        """Return the float64 inner products of the centred rows, (n_rows, n_rows)."""
        if self.sparse:
            table = self.table.astype(np.float64)
            products = (table @ table.T).toarray()
            if self.rest is not None:
                along = table @ self.rest - np.square(self.rest).sum() / 2
                products -= along + along[:, None]
            return products
        center, step = self.center, 2 * self.shape[0] + 256

        def square(columns: slice) -> np.ndarray:
            block = self.table[:, columns] - center[columns]
            return block @ block.T

        def add_up(share: slice) -> np.ndarray:
            starts = range(share.start, share.stop, step)
            parts = (square(slice(at, min(at + step, share.stop))) for at in starts)
            return functools.reduce(np.add, parts)

        shares = cut(self.shape[1], 256, self.shape[0] ** 2)
        with serial_blas():
            work = self.table.size * self.shape[0] / 32
            return functools.reduce(np.add, map_shares(add_up, shares, work, self.n_jobs))


def inner_products(a: np.ndarray, b: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """Return a @ b.T for two sets of long vectors. Call it under `serial_blas`."""
    shares = cut(a.shape[1], max(1024, len(a)))
    parts = map_shares(lambda s: a[:, s] @ b[:, s].T, shares, b.size * (1 + len(a) / 16), n_jobs)
    return functools.reduce(np.add, parts)


def combine(
    factors: np.ndarray, vectors: np.ndarray, onto: Any = None, n_jobs: int | None = None
) -> np.ndarray:
    """Return factors @ vectors, plus `onto` if given. Call it under `serial_blas`."""
    out = np.empty((len(factors), vectors.shape[1]))

    def fill(share: slice) -> None:
        np.matmul(factors, vectors[:, share], out=out[:, share])
        if onto is not None:
            out[:, share] += onto[:, share]

    map_shares(fill, cut(out.shape[1], 1024), vectors.size * (1 + len(factors) / 16), n_jobs)
    return out
