"""The Gram pass by BLAS, for tables that are small, thin, float32, or too wide for the cache."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import serial_blas
from fastml_kernels.stats.blocks import table_gram
from fastml_kernels.stats.gram import Gram
from fastml_kernels.stats.moments import WORST_SHIFT
from fastml_kernels.stats.shares import cut, map_shares

_THIN, _WIDE = 8, 320
_SMALL = 1 << 15  # values that do not repay planning a compiled pass
_RUN = 1024  # the fewest rows in one product
_CACHED_VALUES = 1 << 15
_INTERRUPTIBLE = 1 << 34  # multiplications between two returns to the calling thread


def blas_gram(X: np.ndarray, dtype: Any, n_jobs: int | None = None) -> tuple[Gram, np.ndarray]:
    """Summarise a dense table: short runs of shifted rows in `dtype`, and their sums in float64.

    The rounding scales with each column's sum of squares about the shift, which is returned too.
    """
    n_rows, width = X.shape
    run = max(_RUN, min(n_rows, _CACHED_VALUES // width))
    ones = np.ones(run, dtype)
    sums, sample = np.zeros((width + 1, width)), X[:: n_rows // 128 | 1].astype(np.float64)

    @np.errstate(all="ignore")
    def add_up(rows: np.ndarray) -> np.ndarray:
        found, room = np.zeros(sums.shape), np.empty_like(rows[:run], dtype)
        for start in range(0, len(rows), run):
            block = room[: len(rows) - start]
            np.subtract(rows[start : start + run], shift, out=block)
            found[:-1] += block.T @ block
            found[-1] += ones[: len(block)] @ block
        return found

    with serial_blas(), np.errstate(all="ignore"):
        # Clipping makes a constant column exactly zero.
        shift = sample.mean(axis=0).clip(sample.min(axis=0), sample.max(axis=0)).astype(dtype)
        for part in np.array_split(X, 1 + X.size * (width + 100) // _INTERRUPTIBLE):
            shares = [part[share] for share in cut(len(part), run // 2, 4 * sums.size)]
            sums += sum(map_shares(add_up, shares, part.size * (2 + width / 16), n_jobs))
        scatter = sums[:-1] - np.outer(sums[-1], sums[-1]) / n_rows
        return Gram(float(n_rows), shift + sums[-1] / n_rows, scatter), sums.diagonal()


def _suits_blas(X: np.ndarray) -> bool:
    is_thin = X.flags.f_contiguous and X.shape[1] < _THIN  # transposing would take longer
    return is_thin or X.shape[1] > _WIDE or X.size < _SMALL


def plain_gram(X: Any, n_jobs: int | None = None) -> Gram:
    """Return `table_gram` of unweighted rows without targets, by the quicker route."""
    if isinstance(X, np.ndarray) and X.size and _suits_blas(X):
        gram, shifted = blas_gram(X, np.float64, n_jobs)
        if not (shifted / WORST_SHIFT > gram.scatter.diagonal()).any():
            return gram
    return table_gram(X, n_jobs=n_jobs)
