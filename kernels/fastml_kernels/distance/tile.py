"""The register tile: TILE_ROWS queries against one panel of points.

A panel holds a few registers' worth of coded points, feature by feature, so one load serves
every query of the tile and no sum ever leaves its lane.
"""

from typing import Any

import numpy as np

from fastml_kernels.distance.coding import code_row, padded
from fastml_kernels.runtime import Team, aligned_empty, inline, parallel
from fastml_kernels.runtime.target import REGISTER_BYTES, REGISTERS
from fastml_kernels.runtime.vector import lanes, load, store

TILE_ROWS = 6
TILE_REGISTERS = REGISTERS // 8  # for each row; the rest hold the panel and a query
_PANELS_PER_TASK = 32
_U = np.uint64  # unsigned indices skip Numba's wrap-around


@inline
def sweep(screen: Any, panel: int, codes: np.ndarray, slot: int) -> tuple[Any, ...]:
    """Return one vector for each of the queries codes[slot : slot + TILE_ROWS].

    Each starts from `screen.starts` and takes `screen.step` over the features.
    """
    panels = screen.panels
    width = lanes(panels, TILE_REGISTERS)
    a = b = c = d = e = f = load(screen.starts, panel * width, width)
    first, row = panel * panels.shape[1] * width, _U(slot)
    for unit in range(panels.shape[1]):
        x, j = load(panels, first + unit * width, width), _U(unit)
        a = screen.step(a, x, codes[row, j])
        b = screen.step(b, x, codes[row + _U(1), j])
        c = screen.step(c, x, codes[row + _U(2), j])
        d = screen.step(d, x, codes[row + _U(3), j])
        e = screen.step(e, x, codes[row + _U(4), j])
        f = screen.step(f, x, codes[row + _U(5), j])
    return a, b, c, d, e, f


@inline
def store_tile(out: np.ndarray, tile: tuple[Any, ...]) -> None:
    """Store the rows of a tile one after the other."""
    width = len(tile[0])
    store(out, 0, tile[0])
    store(out, width, tile[1])
    store(out, 2 * width, tile[2])
    store(out, 3 * width, tile[3])
    store(out, 4 * width, tile[4])
    store(out, 5 * width, tile[5])


def empty_panels(shape: tuple[int, int], dtype: Any, per_unit: int = 1) -> tuple[Any, Any]:
    """Return (panels, starts) for a matrix of `shape`, with `per_unit` features in an element."""
    width = TILE_REGISTERS * REGISTER_BYTES // np.dtype(dtype).itemsize
    count = -(-shape[0] // width)
    panels = aligned_empty((count, -(-shape[1] // per_unit), width), dtype)
    starts = aligned_empty((count, width), dtype)
    panels[-1], starts[-1] = 0, 0
    return panels, starts


def scalar_dtype(screen: Any) -> np.dtype:
    """Return the dtype for a screen's codes and values outside the tile: 32 bits or more."""
    return np.dtype(np.int32) if screen.panels.itemsize < 4 else screen.panels.dtype


def empty_codes(screen: Any, n_slots: int) -> np.ndarray:
    """Return zeroed room for coded rows."""
    return np.zeros((n_slots, padded(screen.panels.shape[1])), scalar_dtype(screen))


@parallel
def _pack(
    task: int, worker: int, screen: Any, X: np.ndarray, codes: np.ndarray, rounding: np.ndarray
) -> None:
    panels = screen.panels
    width, worst = panels.shape[2], 0.0
    for panel in range(task * _PANELS_PER_TASK, min(len(panels), (task + 1) * _PANELS_PER_TASK)):
        count = min(width, len(X) - panel * width)
        for lane in range(count):
            row = code_row(screen, X, panel * width + lane, codes, worker * width + lane)
            screen.starts[panel, lane] = screen.start(row)
            worst = max(worst, row.rounding)
        for unit in range(_U(panels.shape[1])):
            for place in range(_U(count)):
                panels[_U(panel), unit, place] = codes[_U(worker * width) + place, unit]
    rounding[task] = worst


def pack(team: Team, screen: Any, X: np.ndarray) -> float:
    """Fill a screen's panels and starts from X; return the largest rounding error of a row."""
    count, _, width = screen.panels.shape
    rounding = np.empty(-(-count // _PANELS_PER_TASK))
    _pack(team, len(rounding), screen, X, empty_codes(screen, team.size * width), rounding)
    return float(rounding.max())
