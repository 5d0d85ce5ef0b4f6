"""The product under every layer, in float32 or float64, on parts of flat arrays.

The left factor is read one number at a time, so it may be transposed at no cost. The right factor
and the result are read in vectors, so their rows are padded to whole cache lines.
"""

from typing import Any

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.target import REGISTERS
from fastml_kernels.runtime.vector import convert, lanes, load, splat, store
from fastml_kernels.runtime.vector.claim import claim
from fastml_kernels.runtime.vector.flat import load_one, prefetch_far

HEIGHT = 6
_WIDEST = REGISTERS // 8  # in registers: the sums take three quarters of them
DEPTH = 136  # so that a strip of the right factor stays in the first-level cache


@inline
def _tile(left: Any, right: Any, out: Any, n_rows: int, depth: int, adds: bool, width: int) -> None:
    a, k, down, along = left
    b, at, step = right
    # Rows past the last repeat it, and are not stored.
    last = n_rows - 1
    d1, d2, d3 = min(1, last) * down, min(2, last) * down, min(3, last) * down
    d4, d5 = min(4, last) * down, min(5, last) * down
    s0 = s1 = s2 = s3 = s4 = s5 = splat(convert(0, b), width)
    # Much of this was last touched by another core, so it is asked for a tile or a strip early.
    c, to, out_step = out
    for r in range(HEIGHT):
        for j in range(0, width, 64 // c.itemsize):
            claim(c, to + min(r, last) * out_step + j)
    for _ in range(depth):
        prefetch_far(b, at + width)
        x = load(b, at, width)
        s0 += x * load_one(a, k)
        s1 += x * load_one(a, k + d1)
        s2 += x * load_one(a, k + d2)
        s3 += x * load_one(a, k + d3)
        s4 += x * load_one(a, k + d4)
        s5 += x * load_one(a, k + d5)
        k, at = k + along, at + step
    sums = s0, s1, s2, s3, s4, s5
    for r in range(HEIGHT):
        if r < n_rows:
            store(c, to, sums[r] + load(c, to, width) if adds else sums[r])
        to += out_step


@inline
def _strip(left: Any, right: Any, out: Any, n_rows: int, depth: int, adds: bool, width: int) -> int:
    a, k, down, along = left
    c, at, step = out
    for row in range(0, n_rows, HEIGHT):
        part, target = (a, k + row * down, down, along), (c, at + row * step, step)
        _tile(part, right, target, n_rows - row, depth, adds, width)
    return width


@helper
def multiply(left: Any, right: Any, out: Any, n_rows: int, depth: int, n_columns: int) -> None:
    """Write the product of an (n_rows, depth) and a (depth, n_columns) matrix.

    `left` is (array, offset, step between rows, step between columns); the others are (array,
    offset, step between rows). No entry's sum depends on how the rows are split between calls.
    A sum is taken in equal parts of at most `DEPTH` terms, which are then added in order.
    """
    a, a_at, down, along = left
    b, b_at, b_step = right
    c, c_at, c_step = out
    n_parts = -(-depth // DEPTH)
    for part in range(n_parts):
        first = part * depth // n_parts
        size, column, adds = (part + 1) * depth // n_parts - first, 0, part > 0
        rows = a, a_at + first * along, down, along
        while column < n_columns:
            strip, target = (b, b_at + first * b_step + column, b_step), (c, c_at + column, c_step)
            if n_columns - column > (_WIDEST - 1) * lanes(b):
                column += _strip(rows, strip, target, n_rows, size, adds, lanes(b, _WIDEST))
            elif n_columns - column > lanes(b):
                column += _strip(rows, strip, target, n_rows, size, adds, lanes(b, 2))
            else:
                column += _strip(rows, strip, target, n_rows, size, adds, lanes(b))
