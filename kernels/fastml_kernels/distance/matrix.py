"""The full matrix of distances between dense rows.

Wide rows under a square norm go through |x|^2 - 2 x.q + |q|^2, centred. An entry in which that
cancels, or in which any norm underflows, is measured again on its own.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance import screens
from fastml_kernels.distance.coding import bounding_box, code_row
from fastml_kernels.distance.exhaustive import Pairs, measure_all
from fastml_kernels.distance.metrics import SAFE_SUM, CosineMetric
from fastml_kernels.distance.norms import PowerNorm, SquareNorm
from fastml_kernels.distance.tile import (
    TILE_REGISTERS,
    TILE_ROWS,
    empty_codes,
    empty_panels,
    pack,
    store_tile,
    sweep,
)
from fastml_kernels.runtime import Team, helper, paced, parallel
from fastml_kernels.runtime.vector import (
    convert,
    lanes,
    load,
    load_first,
    lowest_bit,
    mask_bits,
    power,  # noqa: F401  Minkowski's root
    stack_array,
    store,
    store_first,
    transpose,
)

_U = np.uint64
_GROUP = 16 * TILE_ROWS
_TILE_LANES = TILE_ROWS * 64
_CACHED_BYTES = 1 << 18  # of panels, while a group of queries passes over them
_MOST_DIRECT_FEATURES = 12
_CANCELLED = 1e-4  # share of |x|^2 + |q|^2 below which a square has lost too many digits
_FEW_ROWS, _SMALL_JOB = 3, 400_000
_MIRROR_ROWS = 64


class _Sheet(NamedTuple):
    """The terms of a pair merge to gain * tile + expanded * |q|^2, where gain = 1 + expanded."""

    screen: Any
    X: np.ndarray
    Q: np.ndarray
    out: np.ndarray
    expanded: float
    underflow: float
    upper: bool  # leave out the panels before the diagonal
    codes: np.ndarray
    squares: np.ndarray


@helper
def _write_tile(sheet: _Sheet, tile: np.ndarray, panel: int, top: int, slot: int) -> None:
    screen, out = sheet.screen, sheet.out
    metric, width = screen.coder.metric, lanes(tile, TILE_REGISTERS)
    left, unscale = panel * width, 1 / screen.coder.scale
    doubt = load(screen.starts, left, width) * (2 * _CANCELLED) + sheet.underflow
    for row in range(min(TILE_ROWS, len(out) - top)):
        squares, q = sheet.squares[_U(slot + row)], top + row
        merged = load(tile, row * width, width) * (1 + sheet.expanded) + squares
        distances = convert(metric.finish(merged, unscale), out)
        if left + width <= out.shape[1]:
            store(out, q * out.shape[1] + left, distances)
        else:
            store_first(out, q * out.shape[1] + left, out.shape[1] - left, distances)
        doubted = mask_bits(~(merged >= doubt + squares * _CANCELLED))
        while doubted and left + lowest_bit(doubted) < out.shape[1]:
            i = left + lowest_bit(doubted)
            out[q, i] = metric.measure(sheet.X, i, sheet.Q, q)
            doubted &= doubted - _U(1)


@parallel
def _fill(task: int, worker: int, sheet: _Sheet, first_group: int, n_parts: int) -> None:
    screen, panels, first = sheet.screen, sheet.screen.panels, worker * _GROUP
    group, part = divmod(task, n_parts)
    top = (first_group + group) * _GROUP
    count = min(_GROUP, len(sheet.Q) - top)
    for i in range(count):
        query = code_row(screen, sheet.Q, top + i, sheet.codes, first + i)
        sheet.squares[first + i] = np.nan if query.outside else query.squares * sheet.expanded
    low, high = part * len(panels) // n_parts, (part + 1) * len(panels) // n_parts
    step = _CACHED_BYTES // (panels.shape[1] * panels.shape[2] * panels.itemsize) + 1
    tile = stack_array(_TILE_LANES, panels)
    for block in range(max(low, sheet.upper * top // panels.shape[2]), high, step):
        for i in range(0, count, TILE_ROWS):
            for panel in range(block, min(high, block + step)):
                store_tile(tile, sweep(screen, panel, sheet.codes, first + i))
                _write_tile(sheet, tile, panel, top + i, first + i)


@parallel
def _mirror(task: int, _: int, out: np.ndarray) -> None:
    """Fill some rows up to the diagonal from the columns above it."""
    n, side, square = len(out), lanes(out), stack_array(256, out)
    first, last = task * _MIRROR_ROWS, min(n, (task + 1) * _MIRROR_ROWS)
    for left in range(0, first, side):
        for top in range(first, last, side):
            for r in range(side):
                store(square, r * side, load_first(out, (left + r) * n + top, n - top))
            transpose(square, side)
            for r in range(min(side, n - top)):
                store(out, (top + r) * n + left, load(square, r * side))
    for i in range(first, last):
        for j in range(first, i):
            out[i, j] = out[j, i]


def _sheet(team: Team, metric: Any, Q: np.ndarray, X: np.ndarray, out: np.ndarray) -> _Sheet:
    box, wide = bounding_box(team, metric, X), X.shape[1] > _MOST_DIRECT_FEATURES
    screen: Any
    if (
        wide
        and isinstance(metric.norm, SquareNorm)
        and (coder := screens.central_coder(metric, X, box))
    ):
        # A cosine's error is absolute, so float32 serves a float32 result.
        dtype = out.dtype if isinstance(metric, CosineMetric) else np.float64
        screen = screens.DotScreen(coder, *empty_panels(X.shape, dtype), 0.0)
    else:
        screen = screens.unpacked_direct_screen(metric, X.shape, box, np.float64)
    pack(team, screen, X)
    expanded = float(isinstance(screen, screens.DotScreen))
    least = max(SAFE_SUM, 1e8 * float(np.finfo(screen.panels.dtype).tiny))
    underflow = least if isinstance(metric.norm, SquareNorm | PowerNorm) else 0.0
    scratch = empty_codes(screen, team.size * _GROUP), np.empty(team.size * _GROUP)
    return _Sheet(screen, X, Q, out, expanded, underflow, wide and Q is X, *scratch)


def dense_distances(team: Team, metric: Any, Q: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    """Fill out[q, i] with the distance between Q[q] and X[i]."""
    if min(out.shape) <= _FEW_ROWS or out.size * (X.shape[1] + 32) < _SMALL_JOB:
        measure_all(team, Pairs(metric, X, Q), out)
        return
    sheet, n_groups = _sheet(team, metric, Q, X, out), -(-len(Q) // _GROUP)
    n_parts = 2 * team.size if n_groups < 8 * team.size else 1
    for start, stop in paced(n_groups, 2 * team.size):
        _fill(team, (stop - start) * n_parts, sheet, start, n_parts)
    if sheet.upper:
        _mirror(team, -(-len(out) // _MIRROR_ROWS), out)
    if isinstance(metric, CosineMetric):  # a row of zeros has no unit row
        out[_zero_rows(Q)], out[:, _zero_rows(X)] = 1, 1


def _zero_rows(X: np.ndarray) -> np.ndarray:
    suspects = np.flatnonzero(X[:, X.shape[1] // 2] == 0)
    return suspects[~X[suspects].any(axis=1)]
