"""Sum the gradients of some rows by bin.

A group's histogram is laid out as (bin, column, 2), and a wide column's as (bin, 2), so a row adds
to a cell with one 16-byte store. Those stores bound the speed of the whole fit. To keep them in the
first-level cache, a chunk of rows passes over one group at a time, and meanwhile the next chunk is
fetched.
"""

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import (
    convert,
    floor,
    gather,
    iota,
    load,
    load_first,
    minimum,
    reinterpret,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one, prefetch_far
from fastml_kernels.tree.boosting.binning import GROUP, PANEL, BinnedTable
from fastml_kernels.tree.boosting.state import CHUNK, TreeUnits

_TERMS = 2 * CHUNK
_STAGE_ROW = GROUP * (CHUNK + 20)  # staggered, or the groups would share cache sets
_STAGE = PANEL * _STAGE_ROW


@helper
def clear(cells: np.ndarray) -> None:
    """Set cells to zero."""
    for at in range(np.uint64(len(cells))):
        cells[at] = 0


@helper
def combine(cells: np.ndarray, others: np.ndarray, subtract: bool) -> None:
    """Add or subtract the first of `others`."""
    for at in range(0, len(cells), 8):
        other = load(others, at, 8)
        store(cells, at, load(cells, at, 8) + where(subtract, -other, other))


@helper
def _to_integers(pairs: np.ndarray, rows: np.ndarray, units: TreeUnits, terms: np.ndarray) -> None:
    """Write (g, w) for each row. Rounding up keeps a small hessian from vanishing."""
    is_w = (iota(np.int64, 16) & 1) == 1
    scales, one = (
        where(is_w, -units.h_scale, -units.g_scale),
        where(is_w, 1, 0) << units.hessian_bits,
    )
    for at in range(0, len(rows), 8):
        some = gather(pairs, load_first(rows, at, len(rows) - at, 8))
        scaled = floor(convert(reinterpret(some, np.float32), np.float64) * scales)
        store(terms, 2 * at, one - convert(scaled, np.int64))


@helper
def accumulate(
    table: BinnedTable,
    pairs: np.ndarray,
    units: TreeUnits,
    rows: np.ndarray,
    first: int,
    last: int,
    histogram: np.ndarray,
) -> None:
    """Add `rows` to units `first` to `last`, among which the groups are of one panel.

    Each of `pairs` is a row's float32 gradient and hessian, read as one word.
    """
    terms, staged = stack_array(_TERMS, np.int64), stack_array(_STAGE, np.uint16)
    n_groups = min(last, table.n_groups) - first
    panel = table.panels[min(first, table.n_groups - 1) // PANEL]
    width, origin, places = panel.shape[1], first % PANEL * GROUP, iota(np.uint16, GROUP) * 2
    for start in range(0, len(rows), CHUNK):
        chunk = rows[start : start + CHUNK]
        _to_integers(pairs, chunk, units, terms)
        for group in range(n_groups):
            for i in range(len(chunk)):
                bins = load(panel, load_one(chunk, i) * width + origin + group * GROUP, GROUP)
                offsets = convert(bins, np.uint16) * 16 + places
                store(staged, group * _STAGE_ROW + i * GROUP, offsets)
        ahead = start + CHUNK
        for group in range(n_groups):
            cells = histogram[table.cell_starts[first + group] :]
            for i in range(len(chunk)):
                if i & 3 < 4 // n_groups:
                    row = load_one(rows, minimum(ahead, len(rows) - 1))
                    prefetch_far(panel, row * width)
                    prefetch_far(pairs, row)
                    ahead += 1
                term, at = load(terms, 2 * i, 2), group * _STAGE_ROW + i * GROUP
                for column in range(GROUP):
                    cell = load_one(staged, at + column)
                    store(cells, cell, load(cells, cell, 2) + term)
        for unit in range(max(first, table.n_groups), last):
            cells = histogram[table.cell_starts[unit] :]
            words = table.words[table.word_starts[unit + (GROUP - 1) * table.n_groups] :]
            for i in range(len(chunk)):
                row = load_one(chunk, i)
                at = 2 * (load_one(words, row >> 1) >> (row & 1) * 16 & 0xFFFF)
                store(cells, at, load(cells, at, 2) + load(terms, 2 * i, 2))
