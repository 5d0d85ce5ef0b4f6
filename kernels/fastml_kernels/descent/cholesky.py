"""Cholesky factors of positive semi-definite matrices, for use inside compiled steps."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import load, splat, store, total
from fastml_kernels.stats.products import PAD, add_transposed_tile

_DAMPING = 1e-13  # relative to the diagonal, so it does not depend on units


@helper
def _subtract_row(matrix: Any, row: int, factor: float, out: Any, at: int) -> None:
    """Subtract factor * matrix[row], from the diagonal's block on, from the row at out[at]."""
    for j in range(row - row % PAD, len(matrix), PAD):
        x = load(matrix, row * len(matrix) + j, PAD)
        store(out, at + j, load(out, at + j, PAD) - x * factor)


@helper
def factorize(matrix: Any, inverses: Any) -> None:
    """Replace the upper triangle of a padded matrix by U, where U.T U is the damped matrix.

    The diagonal of U is stored as `inverses`, and zeros take its place. A coordinate without
    curvature gets an inverse of zero, so solutions leave it at zero.
    """
    size = len(matrix)
    for j in range(size):
        inverses[j] = _DAMPING * matrix[j, j]
    for first in range(0, size, PAD):
        column = first
        while column < size:
            column = add_transposed_tile(matrix, first, column, matrix, matrix, first, -1.0)
        for j in range(first, first + PAD):
            pivot = max(matrix[j, j], 0.0) + inverses[j]
            inverses[j] = 1.0 / np.sqrt(pivot) if pivot > 1e-290 else 0.0
            for k in range(first, size):
                matrix[j, np.uint64(k)] *= inverses[j] if k > j else 0.0
            for k in range(j + 1, first + PAD):
                _subtract_row(matrix, j, matrix[j, k], matrix, k * size)


@helper
def solve(factor: Any, inverses: Any, x: Any) -> None:
    """Replace x by the solution of U.T U solution = x."""
    size = len(factor)
    for j in range(size):
        x[j] *= inverses[j]
        _subtract_row(factor, j, x[j], x, 0)
    for j in range(size - 1, -1, -1):
        known = splat(0.0, PAD)
        for k in range(size - PAD, j - PAD, -PAD):
            known += load(factor, j * size + k, PAD) * load(x, k, PAD)
        x[j] = (x[j] - total(known)) * inverses[j]
