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
# With 16 registers that tile loads more than it multiplies, and 4 rows by 3 vectors do better.
_TRIPLE = 3 * _NARROW if REGISTERS == 16 else 0


def padded(size: int) -> int:
    """Round up to a multiple of `PAD`."""
    return -(-size // PAD) * PAD


def tiled(size: int) -> int:
    """Round up to the columns that a product needs in its last two matrices; it varies by CPU."""
    return -(-size // _NARROW) * _NARROW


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
def _triple_tile(
    out: Any, at: int, a: Any, place: Any, b: Any, column: int, depth: int, sign: float
) -> None:
    k, down, along = place
    stride = out.shape[1]
    s0 = s1 = s2 = t0 = t1 = t2 = u0 = u1 = u2 = v0 = v1 = v2 = splat(0.0, _NARROW)
    for _ in range(depth):
        x0, x1, x2 = load(b, column), load(b, column + _NARROW), load(b, column + 2 * _NARROW)
        factor = load_one(a, k)
        s0, s1, s2 = s0 + x0 * factor, s1 + x1 * factor, s2 + x2 * factor
        factor = load_one(a, k + down)
        t0, t1, t2 = t0 + x0 * factor, t1 + x1 * factor, t2 + x2 * factor
        factor = load_one(a, k + 2 * down)
        u0, u1, u2 = u0 + x0 * factor, u1 + x1 * factor, u2 + x2 * factor
        factor = load_one(a, k + 3 * down)
        v0, v1, v2 = v0 + x0 * factor, v1 + x1 * factor, v2 + x2 * factor
        k, column = k + along, column + stride
    sums = s0, s1, s2, t0, t1, t2, u0, u1, u2, v0, v1, v2
    for r in range(12):
        cell = at + r // 3 * stride + r % 3 * _NARROW
        store(out, cell, load(out, cell) + sums[r] * sign)


@inline
def _widest_tile(
    out: Any, row: int, column: int, a: Any, place: Any, b: Any, depth: int, sign: float
) -> int:
    at = row * out.shape[1] + column
    if _TRIPLE and column + _TRIPLE <= out.shape[1]:
        for r in range(0, PAD, 4):
            half = place[0] + r * place[1], place[1], place[2]
            _triple_tile(out, at + r * out.shape[1], a, half, b, column, depth, sign)
        return column + _TRIPLE
    if _WIDE > _NARROW and column + _WIDE <= out.shape[1]:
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
