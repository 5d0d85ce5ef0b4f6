"""Sum the gradients of a node's rows by bin.

A group's histogram is two quads of columns, each laid out as (bin, column, 2), and a wide column's
is (bin, 2), so a row adds to a cell with one 16-byte store. Those stores bound the speed of the
whole fit, and they are quickest in the first-level cache. Where a panel's busy cells fit there,
each row is added to all columns at once; otherwise a batch of rows passes one quad at a time.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
    convert,
    floor,
    iota,
    load,
    minimum,
    reinterpret,
    stack_array,
    store,
    transpose,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one, prefetch_far
from fastml_kernels.tree.boosting.binning import GROUP, PANEL, PANEL_WIDTH, QUAD
from fastml_kernels.tree.boosting.integers import as_integer
from fastml_kernels.tree.boosting.state import BATCH, LINE, Growth

_TERMS = 2 * BATCH
_FEW = 32  # rows whose cells are worked out at a time
_SIDE = PANEL_WIDTH // QUAD
_FEW_QUADS = _FEW * _SIDE
_SQUARE = _SIDE * _SIDE
_QUAD_STEP = BATCH + LINE  # not a power of two, which would crowd the cache's sets
_BATCH_QUADS = _SIDE * _QUAD_STEP
_LEAST_BY_QUAD = 128  # rows


@helper
def combine(cells: np.ndarray, target: int, source: int, count: int, sign: int) -> None:
    """Add or subtract `count` words, a multiple of 8."""
    keep_small()
    while count > 0:
        other = load(cells, source, LINE)
        store(cells, target, load(cells, target, LINE) + where(sign < 0, -other, other))
        target, source, count = target + LINE, source + LINE, count - LINE


@helper
def _add(cells: np.ndarray, cell: int, term: Any) -> None:
    store(cells, cell, load(cells, cell, 2) + term)


@helper
def _take_eight(
    pairs: np.ndarray, rows: np.ndarray, start: int, words: np.ndarray, at: int
) -> None:
    for i in range(8):
        words[np.uint64(at + i)] = load_one(pairs, load_one(rows, start + i))


@helper
def _take_terms(tree: Growth, start: int, size: int, terms: np.ndarray) -> None:
    """Write the (g, w) of `size` listed rows, and zeros up to a multiple of eight."""
    keep_small()
    rows, pairs, units = tree.work.rows, tree.pairs, tree.units
    if tree.rules.row_hessian:
        w = (1 << units.hessian_bits) + np.int64(tree.rules.row_hessian * units.h_scale)
        for i in range(size):
            g = np.int64(load_one(pairs, load_one(rows, start + i)))
            store(terms, 2 * i, where(iota(np.int64, 2) == 0, g, w))
    else:
        words, is_w = stack_array(BATCH, np.uint64), (iota(np.int64, 8) & 1) == 1
        scales = where(is_w, -units.h_scale, -units.g_scale)
        one = where(is_w, 1 << units.hessian_bits, 0)
        for i in range(0, size, 8):
            _take_eight(pairs, rows, start + i, words, i)
        for i in range(0, size, 4):
            floats = reinterpret(load(words, i, 4), np.float32)
            # Rounding up keeps a small hessian from vanishing.
            store(terms, 2 * i, one - as_integer(floor(convert(floats, np.float64) * scales)))
    for i in range(size, size + 7 & -8):
        store(terms, 2 * i, iota(np.int64, 2) & 0)


@helper
def _add_quad(cells: np.ndarray, origin: int, staged: np.ndarray, at: int, term: Any) -> None:
    """Add to the four cells whose places one staged word holds: loads are scarcer than shifts."""
    places = load_one(staged, at)
    for column in range(QUAD):
        _add(cells, origin + (places >> 16 * column & 0xFFFF), term)


@helper
def _add_by_row(tree: Growth, batch: Any, terms: np.ndarray, base: int) -> None:
    keep_small()
    (start, size, ahead, first, count, source), staged = batch, stack_array(_FEW_QUADS, np.int64)
    rows, pairs, panels, cells = tree.work.rows, tree.pairs, tree.table.panels, tree.work.histograms
    width, places = tree.table.panel_width, load(tree.table.cell_places, first, PANEL_WIDTH)
    for done in range(0, size, _FEW):
        few, i = minimum(_FEW, size - done), 0
        while i < few:
            bins = load(panels, source + load_one(rows, start + done + i) * width, PANEL_WIDTH)
            store(
                staged, i * _SIDE, reinterpret((convert(bins, np.uint16) << 3) + places, np.int64)
            )
            i += 1
        i = 0
        while i < few:
            row = load_one(rows, ahead + done + i)
            prefetch_far(panels, source + row * width)
            prefetch_far(pairs, row)
            term, at = load(terms, 2 * (done + i), 2), i * _SIDE
            while at < i * _SIDE + count // QUAD:
                _add_quad(cells, base, staged, at, term)
                _add_quad(cells, base, staged, at + 1, term)
                at += 2
            i += 1


@helper
def _stage_square(tree: Growth, start: int, source: int, staged: np.ndarray, at: int) -> None:
    """Stage the cells of eight listed rows, so that each quad's lie together."""
    square, rows, panels = stack_array(_SQUARE, np.int32), tree.work.rows, tree.table.panels
    for i in range(_SIDE):
        bins = load(
            panels, source + load_one(rows, start + i) * tree.table.panel_width, PANEL_WIDTH
        )
        store(square, i * _SIDE, reinterpret(bins, np.int32))
    transpose(square, _SIDE)
    columns = (iota(np.uint16, PANEL_WIDTH) & QUAD - 1) << 1
    for quad in range(_SIDE):
        bins = convert(reinterpret(load(square, quad * _SIDE, _SIDE), np.uint8), np.uint16)
        store(staged, quad * _QUAD_STEP + at, reinterpret(bins << 3 | columns, np.int64))


@helper
def _add_eight(cells: np.ndarray, own: int, staged: Any, at: int, terms: Any, i: int) -> None:
    for k in range(_SIDE):
        _add_quad(cells, own, staged, at + k, load(terms, 2 * (i + k), 2))


@helper
def _add_by_quad(tree: Growth, batch: Any, terms: np.ndarray, base: int) -> None:
    keep_small()
    (start, size, ahead, first, count, source), staged = batch, stack_array(_BATCH_QUADS, np.int64)
    rows, pairs, panels, cells = tree.work.rows, tree.pairs, tree.table.panels, tree.work.histograms
    width = tree.table.panel_width
    for i in range(0, size, _SIDE):
        _stage_square(tree, start + i, source, staged, i)
    for quad in range(count // QUAD):
        own, i = base + load_one(tree.table.cell_places, first + quad * QUAD), 0
        while i < size:
            # Each pass asks for its share of the next batch.
            row = load_one(rows, ahead)
            prefetch_far(panels, source + row * width)
            prefetch_far(pairs, row)
            _add_eight(cells, own, staged, quad * _QUAD_STEP + i, terms, i)
            ahead, i = ahead + 1, i + _SIDE


@helper
def _add_wide(tree: Growth, unit: int, start: int, size: int, terms: Any, origin: int) -> None:
    keep_small()
    table, rows, cells = tree.table, tree.work.rows, tree.work.histograms
    codes, column = table.wide_codes, (unit - table.n_groups) * table.stride
    own = origin + load_one(table.cell_starts, unit)
    for i in range(size):
        code = load_one(codes, column + load_one(rows, start + i))
        _add(cells, own + 2 * code, load(terms, 2 * i, 2))


@helper
def clear(cells: np.ndarray, at: int, stop: int) -> None:
    """Zero some words, a multiple of 8."""
    keep_small()
    while at < stop:
        store(cells, at, iota(np.int64, LINE) & 0)
        at += LINE


@helper
def panel_end(tree: Growth, first: int, end: int) -> int:
    """Return where the panel of unit `first` ends, or `end`. Wide columns go with the last."""
    last = (first | PANEL - 1) + 1
    return where(last >= tree.table.n_groups, end, minimum(last, end))


@helper
def sum_rows(tree: Growth, first: int, last: int, origin: int, start: int, stop: int) -> None:
    """Add the listed rows from `start` to `stop` to some units of one panel."""
    keep_small()
    table, terms = tree.table, stack_array(_TERMS, np.int64)
    group = minimum(first, table.n_groups - 1)
    count, panel = GROUP * (minimum(last, table.n_groups) - first), group // PANEL
    source = panel * table.stride * table.panel_width + group % PANEL * GROUP
    base = origin + load_one(table.cell_starts, panel * PANEL)
    while start < stop:
        size = minimum(BATCH, stop - start)
        batch = start, size, start + size, GROUP * group, count, source
        _take_terms(tree, start, size, terms)
        if load_one(table.scatters, panel) & (size >= _LEAST_BY_QUAD) & (count > GROUP):
            _add_by_quad(tree, batch, terms, base)
        elif count > 0:
            _add_by_row(tree, batch, terms, base)
        for unit in range(where(first > table.n_groups, first, table.n_groups), last):
            _add_wide(tree, unit, start, size, terms, origin)
        start += BATCH
