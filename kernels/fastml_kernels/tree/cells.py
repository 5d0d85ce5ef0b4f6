"""A float matrix in either memory order, as one type for compiled code."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, plugin


@plugin
class Cells(NamedTuple):
    """X[i, j] is `values[i * row_step + j * column_step]`."""

    values: np.ndarray
    row_step: int
    column_step: int

    def at(self, row: int, column: int) -> float:
        return np.float64(self.values[np.uint64(row * self.row_step + column * self.column_step)])


def as_cells(X: np.ndarray) -> Cells:
    """View a float32 or float64 matrix; only one that is neither C nor Fortran is copied."""
    if X.ndim != 2 or X.dtype not in (np.float32, np.float64):
        raise ValueError(f"X must be a 2-D float32 or float64 array, got {X.ndim}-D {X.dtype}.")
    if X.flags.f_contiguous and not X.flags.c_contiguous:
        return Cells(frozen(X.ravel("F")), 1, X.shape[0])
    return Cells(frozen(X.ravel()), X.shape[1], 1)
