"""The two least float32 values of some rows in each group of centres.

A value is (|x|^2 + |c|^2) (1 - doubt) / 2 - x.c on centred and scaled coordinates, which never
exceeds half the squared distance. Rows are turned into the lanes of a register tile, and each
value carries its centre's place in the group in its last bits, so `minimum` finds both at once.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.tile import TILE_REGISTERS, TILE_ROWS, sweep
from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.vector import (
    convert,
    lanes,
    load,
    load_first,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    splat,
    stack_array,
    store,
    transpose,
)

_U = np.uint64


class CodedCentres(NamedTuple):
    """Centres in slots, group after group."""

    origin: np.ndarray  # in the rows' float dtype, padded
    scale: float
    doubt: float
    codes: np.ndarray  # (slots, features + 1); the last is -|c|^2 (1 - doubt) / 2
    n_centres: int
    group_size: int
    place_mask: int


@plugin
class RowPanel(NamedTuple):
    """One panel of rows for each worker, whose last feature is 1."""

    panels: np.ndarray
    starts: np.ndarray

    def step(self, total: Any, x: Any, c: Any) -> Any:
        return total - x * c


@helper
def _turn(X: Any, centres: CodedCentres, rows: np.ndarray, panel: Any, starts: Any) -> None:
    """Code the first of X[rows] into a panel's lanes, repeating the last row if they run out."""
    side, width, d = lanes(starts), lanes(starts, TILE_REGISTERS), X.shape[1]
    square, last = stack_array(256, starts), len(rows) - 1
    for first in range(0, min(width, len(rows)), side):
        squares = splat(np.float32(0), side)
        for j in range(0, d, side):
            origin = load(centres.origin, j, side)
            for lane in range(side):
                prefetch(X, rows[_U(min(first + lane + width, last))] * d + j)
                x = load_first(X, rows[_U(min(first + lane, last))] * d + j, d - j, side)
                store(
                    square,
                    lane * side,
                    convert((convert(x, origin) - origin) * centres.scale, square),
                )
            transpose(square, side)
            for unit in range(min(side, d - j)):
                x = load(square, unit * side)
                store(panel, (j + unit) * width + first, x)
                squares += x * x
        store(starts, first, squares * ((1 - centres.doubt) / 2))


@inline
def _enter(least: Any, value: Any, mask: int, place: int) -> Any:
    tagged = reinterpret((reinterpret(value, np.int32) & ~mask) | place, np.float32)
    return minimum(least[0], tagged), minimum(least[1], maximum(least[0], tagged))


@helper
def _scatter(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    width = lanes(values, TILE_REGISTERS)
    if len(rows) >= width and rows[width - 1] - rows[0] == width - 1:
        store(out, rows[0], load(values, 0, width))
    else:
        for lane in range(_U(min(width, len(rows)))):
            out[_U(rows[lane])] = values[lane]


@helper
def rank(
    X: np.ndarray,
    rows: np.ndarray,
    centres: CodedCentres,
    groups: tuple[int, int],
    scratch: RowPanel,
    worker: int,
    out: np.ndarray,
) -> None:
    """For a range of groups g, put the least values of X[r] in out[2 g, r] and out[2 g + 1, r].

    `rows` lists the r in order. out[-1, r] gets |x|^2 (1 - doubt) / 2.
    """
    starts, mask = scratch.starts[worker], centres.place_mask
    width, spill = lanes(starts, TILE_REGISTERS), stack_array(128, starts)
    for at in range(0, len(rows), width):
        _turn(X, centres, rows[at:], scratch.panels[worker], starts)
        _scatter(starts, rows[at:], out[len(out) - 1])
        for group in range(groups[0], groups[1]):
            first = group * centres.group_size
            least = splat(np.float32(np.inf), width), splat(np.float32(np.inf), width)
            for place in range(0, min(centres.group_size, centres.n_centres - first), TILE_ROWS):
                a, b, c, d, e, f = sweep(scratch, worker, centres.codes, first + place)
                least = _enter(_enter(least, a, mask, place), b, mask, place + 1)
                least = _enter(_enter(least, c, mask, place + 2), d, mask, place + 3)
                least = _enter(_enter(least, e, mask, place + 4), f, mask, place + 5)
            store(spill, 0, least[0])
            store(spill, width, least[1])
            _scatter(spill, rows[at:], out[2 * group])
            _scatter(spill[width:], rows[at:], out[2 * group + 1])
