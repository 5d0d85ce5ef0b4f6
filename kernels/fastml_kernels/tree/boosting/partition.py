"""Which rows each node holds.

Rows come in runs of 32, and a node keeps a bit mask for each run in which it has any. A split then
costs one vector comparison a run, and reads its column in order. Held-out rows and those left out
of a subsample follow the splits like the rest; `GrowthRules.fitted` keeps them out of the sums.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.random import random_uniform
from fastml_kernels.runtime.vector import (
    convert,
    count_bits,
    iota,
    lanes,
    load,
    lowest_bit,
    mask_bits,
    mask_from_bits,
    minimum,
    prefetch,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.runtime.vector.packing import compress
from fastml_kernels.tree.boosting.binning import GROUP, RUN
from fastml_kernels.tree.boosting.state import LINE, MOST_PICKS, Growth
from fastml_kernels.tree.nodes import LOW_HALF

_AHEAD = 48  # runs
_WINDOW = 8192  # rows that are marked at a time
_MARKS = 256
_U = np.uint64


def all_rows(n_train: int, n_rows: int) -> np.ndarray:
    """Return the bits, by run, of the first `n_train` rows."""
    return (1 << np.clip(n_train - np.arange(0, n_rows, RUN), 0, RUN)) - 1


@parallel
def draw_rows(task: int, _: int, n_tasks: int, key: int, share: float, bits: np.ndarray) -> None:
    """Keep each row of `bits` with probability `share`."""
    for run in range(len(bits) * task // n_tasks, len(bits) * (task + 1) // n_tasks):
        kept = random_uniform(key, iota(np.int64, RUN) + run * RUN) < share
        bits[run] &= np.int64(mask_bits(kept))


@helper
def split_part(tree: Growth, index: int, part: int, worker: int) -> None:
    """Hand a node's rows in one part to its children."""
    keep_small()
    table, work, node, n_parts = tree.table, tree.work, tree.nodes[index], tree.plan.n_parts
    runs, spare, spans, picks = work.runs, work.spare, work.spans, tree.picks
    codes, wide_codes = table.codes, table.wide_codes
    wide = node.column - GROUP * table.n_groups
    origin = where(wide < 0, node.column, wide) * table.stride
    first_pick = index * MOST_PICKS
    end_pick = first_pick + (node.cut >> 1) * load_one(table.is_category, node.column)
    # Less one, the missing values' code wraps round to the far right.
    missing_right, last_left = node.cut & 1, (node.cut >> 1) - (node.cut & 1)
    at = start = left = load_one(spans, 2 * (index * n_parts + part))
    stop, n_left = load_one(spans, 2 * (index * n_parts + part) + 1), 0
    right = first_spare = worker * (tree.plan.part_runs + LINE)
    while at < stop:
        run = load_one(runs, at)
        if wide < 0:
            prefetch(codes, origin + (load_one(runs, minimum(at + _AHEAD, stop - 1)) >> 32))
            bins = convert(load(codes, origin + (run >> 32), RUN), np.uint16)
        else:
            bins = load(wide_codes, origin + (run >> 32), RUN)
        goes_left = bins - missing_right <= last_left
        if end_pick > first_pick:
            pick, nearest = first_pick, bins | missing_right
            while pick < end_pick:
                nearest, pick = minimum(nearest, bins ^ load_one(picks, pick)), pick + 1
            goes_left = nearest == 0
        bits = run & np.int64(mask_bits(goes_left))
        runs[_U(left)], spare[_U(right)] = run & ~LOW_HALF | bits, run ^ bits
        left, right = left + (bits != 0), right + (bits != run & LOW_HALF)
        at, n_left = at + 1, n_left + count_bits(bits)
    middle = start + n_left
    for at in range(right - first_spare):
        runs[_U(middle + at)] = load_one(spare, first_spare + at)
    at = 2 * (node.left * n_parts + part)
    spans[_U(at)], spans[_U(at + 1)] = start, left
    spans[_U(at + 2 * n_parts)], spans[_U(at + 2 * n_parts + 1)] = (
        middle,
        middle + right - first_spare,
    )


@helper
def _list_run(rows: np.ndarray, place: int, first: int, bits: int) -> int:
    width = lanes(rows)
    for done in range(0, RUN, width):
        chosen = compress(mask_from_bits(bits >> done, width), iota(np.int32, width))
        store(rows, place, chosen + first + done)
        place += count_bits(bits >> done & (1 << width) - 1)
    return place


@helper
def count_rows(tree: Growth, index: int, part: int) -> int:
    """Return how many fitted rows a node has in a part."""
    keep_small()
    runs, fitted, span, count = (
        tree.work.runs,
        tree.rules.fitted,
        index * tree.plan.n_parts + part,
        0,
    )
    for at in range(load_one(tree.work.spans, 2 * span), load_one(tree.work.spans, 2 * span + 1)):
        count += count_bits(load_one(runs, at) & load_one(fitted, load_one(runs, at) >> 37))
    return count


@helper
def list_rows(tree: Growth, index: int, part: int, place: int, limit: int) -> int:
    """List those rows from `place`, writing nothing from `limit` on, and return their end."""
    keep_small()
    runs, rows, fitted = tree.work.runs, tree.work.rows, tree.rules.fitted
    span = index * tree.plan.n_parts + part
    for at in range(load_one(tree.work.spans, 2 * span), load_one(tree.work.spans, 2 * span + 1)):
        first = load_one(runs, at) >> 32
        bits = load_one(runs, at) & load_one(fitted, first >> 5)
        if place + RUN <= limit:
            place = _list_run(rows, place, first, bits)
        else:
            while bits:
                rows[_U(place)], place, bits = first + lowest_bit(bits), place + 1, bits & bits - 1
    return place


@helper
def fill_root(tree: Growth, part: int) -> None:
    """Give the root all rows of a part."""
    keep_small()
    first = part * tree.plan.part_runs
    start, runs, spans = first * RUN, tree.work.runs, tree.work.spans
    count = minimum(tree.plan.part_runs, len(tree.rules.fitted) - first)
    for run in range(count):
        runs[_U(start + run)] = start + run * RUN << 32 | LOW_HALF
    spans[_U(2 * part)], spans[_U(2 * part + 1)] = start, start + count


@helper
def _add_marked(
    raw: np.ndarray, first: int, marks: np.ndarray, at: int, values: np.ndarray
) -> None:
    for i in range(LINE):
        raw[_U(first + at + i)] += load_one(values, load_one(marks, at + i))


@helper
def _add_in_part(tree: Growth, part: int, size: int, raw: np.ndarray) -> None:
    """Let leaves mark their rows with a byte, which then picks each row's value."""
    keep_small()
    marks, values = stack_array(_WINDOW, np.uint8), stack_array(_MARKS, np.float64)
    shifts, words = stack_array(_MARKS, np.uint64), tree.pairs
    runs, spans, nodes, plan = tree.work.runs, tree.work.spans, tree.nodes, tree.plan
    end = minimum((part + 1) * plan.part_runs * RUN, tree.table.stride)
    values[0], shifts[0] = 0.0, 0
    for first_node in range(0, size, _MARKS - 1):
        for first in range(part * plan.part_runs * RUN, end, _WINDOW):
            count = minimum(_WINDOW, end - first)
            for at in range(0, count, RUN):
                store(marks, at, iota(np.uint8, RUN) & 0)
            for mark in range(1, minimum(_MARKS, size - first_node + 1)):
                index = first_node + mark - 1
                span, node = 2 * (index * plan.n_parts + part), nodes[_U(index)]
                at, values[_U(mark)], shifts[_U(mark)] = (
                    load_one(spans, span),
                    node.value,
                    node.shift,
                )
                stop = where(node.left == 0, load_one(spans, span + 1), at)
                while at < stop and (load_one(runs, at) >> 32) - first < count:
                    place, chosen = (load_one(runs, at) >> 32) - first, load_one(runs, at)
                    before = load(marks, place, RUN)
                    store(marks, place, where(mask_from_bits(chosen, RUN), mark, before))
                    at += 1
                spans[_U(span)] = at
            for at in range(0, count, LINE):
                _add_marked(raw, first, marks, at, values)
                if tree.rules.row_hessian:
                    _add_marked(words, first, marks, at, shifts)


@parallel
def add_leaf_values(task: int, _: int, n_tasks: int, tree: Growth, size: int, raw: Any) -> None:
    """Add each leaf's value to the scores of its rows. This uses up the spans."""
    keep_small()
    n_parts = tree.plan.n_parts
    for part in range(n_parts * task // n_tasks, n_parts * (task + 1) // n_tasks):
        _add_in_part(tree, part, size, raw)
