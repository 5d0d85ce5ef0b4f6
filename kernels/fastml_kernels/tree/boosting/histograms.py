"""Sum the gradients of a node's rows by bin.

A group's histogram is laid out as (bin, column, 2), and a wide column's as (bin, 2), so a row adds
to a cell with one 16-byte store. Those stores bound the speed of the whole fit. The cells of a
batch of rows are worked out first, in vectors, and the next batches are fetched meanwhile.
"""

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.calls import fetch_add, keep_small
from fastml_kernels.runtime.vector import (
    convert,
    floor,
    iota,
    load,
    minimum,
    reinterpret,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one, prefetch_far
from fastml_kernels.tree.boosting.binning import GROUP, PANEL, PANEL_WIDTH
from fastml_kernels.tree.boosting.state import LINE, Growth

_BATCH = 32
_TERMS = 2 * _BATCH
_STAGE = _BATCH * PANEL_WIDTH
_CLAIM = 32 * _BATCH


@helper
def combine(cells: np.ndarray, target: int, source: int, count: int, sign: int) -> None:
    """Add or subtract `count` words, a multiple of 8."""
    keep_small()
    while count > 0:
        other = load(cells, source, LINE)
        store(cells, target, load(cells, target, LINE) + where(sign < 0, -other, other))
        target, source, count = target + LINE, source + LINE, count - LINE


@helper
def _add_row(cells: np.ndarray, origin: int, staged: np.ndarray, at: int, term: np.ndarray) -> None:
    for column in range(GROUP):
        cell = origin + load_one(staged, at + column)
        store(cells, cell, load(cells, cell, 2) + term)


@helper
def _add_rows(tree: Growth, start: int, stop: int, first: int, last: int, origin: int) -> None:
    """Add the listed rows from `start` to `stop` to the histogram at `origin`."""
    words, terms = stack_array(_BATCH, np.uint64), stack_array(_TERMS, np.int64)
    staged, table, units = stack_array(_STAGE, np.uint16), tree.table, tree.units
    rows, pairs, panels, cells = tree.work.rows, tree.pairs, table.panels, tree.work.histograms
    group = minimum(first, table.n_groups - 1)
    count, width = GROUP * (minimum(last, table.n_groups) - first), table.panel_width
    source = group // PANEL * table.stride * width + group % PANEL * GROUP
    base = origin + load_one(table.cell_starts, group - group % PANEL)
    places, final = load(table.cell_places, GROUP * group, PANEL_WIDTH), tree.work.counters[0] - 1
    # Rounding up keeps a small hessian from vanishing.
    is_w = (iota(np.int64, 8) & 1) == 1
    scales = where(is_w, -units.h_scale, -units.g_scale)
    one = where(is_w, 1 << units.hessian_bits, 0)
    while start < stop:
        size, i = minimum(_BATCH, stop - start), 0
        while i < size:
            row = load_one(rows, start + i)
            bins = convert(load(panels, source + row * width, PANEL_WIDTH), np.uint16)
            store(staged, i * PANEL_WIDTH, (bins << 4) + places)
            words[np.uint64(i)], i = load_one(pairs, row), i + 1
        for at in range(0, _BATCH, 4):
            scaled = convert(reinterpret(load(words, at, 4), np.float32), np.float64) * scales
            store(terms, 2 * at, one - convert(floor(scaled), np.int64))
        i = 0
        while i < size:
            row = load_one(rows, minimum(start + i + 2 * _BATCH, final))
            prefetch_far(panels, source + row * width)
            prefetch_far(pairs, row)
            term, at = load(terms, 2 * i, 2), i * PANEL_WIDTH
            while at < i * PANEL_WIDTH + count:
                _add_row(cells, base, staged, at, term)
                at += GROUP
            i += 1
        unit = first if first > table.n_groups else table.n_groups
        while unit < last:
            codes, column = table.wide_codes, (unit - table.n_groups) * table.stride
            own, i = origin + load_one(table.cell_starts, unit), 0
            while i < size:
                cell = own + 2 * load_one(codes, column + load_one(rows, start + i))
                store(cells, cell, load(cells, cell, 2) + load(terms, 2 * i, 2))
                i += 1
            unit += 1
        start += _BATCH


@helper
def sum_rows(tree: Growth, first: int, end: int, origin: int) -> int:
    """Build the histogram of the units from `first` to the end of its panel, and return that end.

    The wide columns go with the last panel. Threads that call this with the same `first` share the
    listed rows between them.
    """
    keep_small()
    cells, counters, starts = tree.work.histograms, tree.work.counters, tree.table.cell_starts
    last = (first | PANEL - 1) + 1
    last = where(last >= tree.table.n_groups, end, minimum(last, end))
    at, stop = origin + load_one(starts, first), origin + load_one(starts, last)
    while at < stop:
        store(cells, at, iota(np.int64, LINE) & 0)
        at += LINE
    n_rows = load_one(counters, 0)
    while True:
        at = fetch_add(counters, LINE * (first + 1), _CLAIM)
        if at >= n_rows:
            return last
        _add_rows(tree, at, minimum(at + _CLAIM, n_rows), first, last, origin)
