"""Checked rows and weights, in coordinates where their squares keep their digits."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from fastml_kernels.distance.checks import as_rows, as_weights
from fastml_kernels.distance.coding import middle, padded, unit_scale
from fastml_kernels.distance.kmeans.points import EIGHT, DensePoints, SparsePoints
from fastml_kernels.distance.norms import SquareNorm
from fastml_kernels.distance.sparse import csr_rows
from fastml_kernels.runtime import aligned_empty, frozen
from fastml_kernels.stats.rows import subtract_center
from fastml_kernels.stats.tables import typical_row

_SAMPLE = 31


class NotFiniteError(ValueError):
    """A row has no finite distance to any centre."""

    def __init__(self, *_: Any) -> None:
        super().__init__("X contains NaN, infinity or values too far apart to square in float64.")


def _entries(X: Any, rows: np.ndarray) -> np.ndarray:
    """Return where some rows' values lie in a CSR array; SciPy's indexing takes far longer."""
    starts, counts = X.indptr[rows], X.indptr[rows + 1] - X.indptr[rows]
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


class Space:
    """Rows are (X - shift) * scale. Only extreme values and sparse offsets make that a copy.

    Sums are taken from `origin`, a point amid the rows.
    """

    def __init__(self, X: Any, weights: ArrayLike | None = None) -> None:
        X = as_rows(X, "X")
        self.n, self.d = X.shape
        self.weights = as_weights(weights, self.n)
        self.is_dense = type(X) is np.ndarray
        self.origin, self.shift, self.scale = np.zeros(padded(self.d)), np.zeros(self.d), 1.0
        sample = np.flatnonzero(self.weights) if len(self.weights) else range(self.n)
        sample = np.array(sample[:: len(sample) // _SAMPLE + 1])
        if X.dtype == np.float64:
            values = X[sample] if self.is_dense else X.data[_entries(X, sample)]
            size = abs(values).max(initial=0)
            if 0 < size < 1e-50 or 1e50 < size < np.inf:
                self.scale = unit_scale(size)
                X = as_rows(X * self.scale, "X")
        self.points: Any
        if self.is_dense:
            self.origin[: self.d] = middle(X[sample])
            self.points = DensePoints(X, self.origin)
        else:
            if np.bincount(X.indices[_entries(X, sample)], minlength=1).max() == len(sample):
                self.shift = typical_row(X, sample)  # only a full column can be an offset
                X = subtract_center(X, self.shift)
            self.points = SparsePoints(csr_rows(SquareNorm(), X.data, X.indices, X.indptr))
        self.X = X

    def inner(self, centres: ArrayLike) -> np.ndarray:
        """Check centres, (k, n_features), and return them in float64 in these coordinates."""
        centres = np.asarray(centres, np.float64)
        if centres.shape[1:] != (self.d,) or not len(centres) or not np.isfinite(centres).all():
            raise ValueError(
                f"Centres must be finite, of shape (k, {self.d}); got {centres.shape}."
            )
        return centres * self.scale - self.shift if self._is_moved() else centres

    def outer(self, centres: np.ndarray) -> np.ndarray:
        """Undo `inner`."""
        return (centres + self.shift) / self.scale if self._is_moved() else centres

    def _is_moved(self) -> bool:
        return self.scale != 1 or (not self.is_dense and bool(self.shift.any()))

    def rows(self, indices: np.ndarray) -> np.ndarray:
        """Return some rows as a dense array."""
        return self.X[indices] if self.is_dense else self.X[indices].toarray()

    def as_points(self, rows: np.ndarray) -> Any:
        """Wrap a few dense rows, in these coordinates, as `points` wraps X."""
        if self.is_dense:
            return DensePoints(frozen(rows, self.X.dtype), self.origin)
        X = as_rows(scipy.sparse.csr_array(rows.astype(self.X.dtype)), "rows")
        return SparsePoints(csr_rows(SquareNorm(), X.data, X.indices, X.indptr))

    def table(self, centres: np.ndarray) -> np.ndarray:
        """Lay centres out as `points` reads them."""
        k, d = centres.shape
        if self.is_dense:
            table = aligned_empty((k + EIGHT - 1, padded(d)), np.float64)
            table[k:], table[:k, d:], table[:k, :d] = 0, 0, centres
            return frozen(table)
        table = aligned_empty((-(-k // EIGHT), d + 1, EIGHT), np.float64)
        table[-1] = 0
        for lines, first in zip(table, range(0, k, EIGHT), strict=True):
            some = centres[first : first + EIGHT].astype(np.float64, copy=False)
            lines[:d, : len(some)], lines[d, : len(some)] = (
                some.T,
                np.einsum("ij,ij->i", some, some),
            )
        return frozen(table)

    def weighted_sum(self, squares: np.ndarray) -> float:
        """Return the inertia, in the user's units, of rows at these squared distances."""
        total = np.einsum("i,i", squares, self.weights) if len(self.weights) else squares.sum()
        return float(total) / self.scale / self.scale

    def work(self, k: int) -> float:
        """Estimate the simple operations of a pass against k centres."""
        return (self.X.size + 24 * self.n) * (1 + k / EIGHT) / 2
