"""The register tile under every small matrix product: Gram matrices, scores and Cholesky factors.

Matrices are C-contiguous float64, with both sides padded to a multiple of `PAD`.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import aligned_empty, helper, inline
from fastml_kernels.runtime.target import REGISTER_BYTES, REGISTERS
from fastml_kernels.runtime.vector import load, splat, store
from fastml_kernels.runtime.vector.flat import load_one

PAD = 8  # the same on every CPU, so padded arrays can be pickled
_NARROW = REGISTER_BYTES // 8
_WIDE = _NARROW * REGISTERS // 16  # eight rows of sums take half of the registers


def padded(size: int) -> int:
    """Round up to a multiple of `PAD`."""
    return -(-size // PAD) * PAD


def zeros(*shape: int) -> np.ndarray:
    """Return float64 zeros that start on a cache line."""
    array = aligned_empty(shape, np.float64)
    array.fill(0.0)
    return array


@inline
def _tile(
    out: Any, at: int, a: Any, place: Any, b: Any, column: int, depth: int, sign: float, width: int
) -> None:
    k, down, along = place
    stride = out.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0, width)
    for step in range(depth):
        x = load(b, step * stride + column, width)
        s0 += x * load_one(a, k)
        s1 += x * load_one(a, k + down)
        s2 += x * load_one(a, k + 2 * down)
        s3 += x * load_one(a, k + 3 * down)
        s4 += x * load_one(a, k + 4 * down)
        s5 += x * load_one(a, k + 5 * down)
        s6 += x * load_one(a, k + 6 * down)
        s7 += x * load_one(a, k + 7 * down)
        k += along
    sums = s0, s1, s2, s3, s4, s5, s6, s7
    for r in range(8):
        store(out, at, load(out, at, width) + sums[r] * sign)
        at += stride


@inline
def _widest_tile(
    out: Any, row: int, column: int, a: Any, place: Any, b: Any, depth: int, sign: float
) -> int:
    at = row * out.shape[1] + column
    if column + _WIDE <= out.shape[1]:
        _tile(out, at, a, place, b, column, depth, sign, _WIDE)
        return column + _WIDE
    _tile(out, at, a, place, b, column, depth, sign, _NARROW)
    return column + _NARROW


@helper
def add_transposed_tile(
    out: Any, row: int, column: int, a: Any, b: Any, depth: int, sign: float
) -> int:
    """Add one tile of sign * a[:depth].T @ b[:depth] to `out`; return the column where it ends."""
    return _widest_tile(out, row, column, a, (row, 1, a.shape[1]), b, depth, sign)


@helper
def add_product(out: Any, a: Any, n_rows: int, b: Any) -> None:
    """Add a @ b to `out`, for `n_rows` rounded up to a multiple of eight."""
    depth = a.shape[1]
    for row in range(0, n_rows, PAD):
        column = 0
        while column < out.shape[1]:
            place = row * depth, depth, 1
            column = _widest_tile(out, row, column, a, place, b, depth, 1.0)


@helper
def clear(array: Any) -> None:
    """Set to zero a contiguous array whose size is a multiple of `PAD`."""
    for at in range(0, array.size, PAD):
        store(array, at, splat(0.0, PAD))


@helper(reassociate=True)
def inner(a: Any, b: Any) -> float:
    """Return the dot product of two vectors."""
    result = 0.0
    for j in range(len(a)):
        result += a[j] * b[j]
    return result


@helper
def add_multiple(out: Any, factor: float, x: Any) -> None:
    """Add factor * x to `out`; both are contiguous, of a size that is a multiple of `PAD`."""
    for at in range(0, out.size, PAD):
        store(out, at, load(out, at, PAD) + load(x, at, PAD) * factor)


@helper
def assign(out: Any, x: Any) -> None:
    """Copy x to `out`, under the conditions of `add_multiple`."""
    for at in range(0, out.size, PAD):
        store(out, at, load(x, at, PAD))
