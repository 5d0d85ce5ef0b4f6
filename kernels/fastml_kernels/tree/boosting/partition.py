"""Which rows each node holds.

Rows come in runs of 32, and a node keeps a bit mask for each run in which it has any. A split then
costs one vector comparison a run, and reads its column in order. Held-out rows and those left out
of a subsample follow the splits like the rest; `GrowthRules.fitted` keeps them out of the sums.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.calls import fetch_add, keep_small
from fastml_kernels.runtime.random import random_uniform
from fastml_kernels.runtime.vector import (
    convert,
    count_bits,
    iota,
    lanes,
    load,
    mask_bits,
    mask_from_bits,
    minimum,
    prefetch,
    store,
    store_first,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.runtime.vector.packing import compress
from fastml_kernels.tree.boosting.binning import GROUP, RUN
from fastml_kernels.tree.boosting.state import LINE, MOST_PICKS, Growth
from fastml_kernels.tree.nodes import LOW_HALF

_AHEAD = 48  # runs
_WINDOW = 4096  # scores that stay in cache while all leaves add to them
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
def _split(tree: Growth, index: int, part: int, worker: int) -> None:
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
    middle, at = start + n_left, first_spare
    while at < right:
        store_first(runs, middle + at - first_spare, right - at, load(spare, at, LINE))
        at += LINE
    at = 2 * (node.left * n_parts + part)
    spans[_U(at)], spans[_U(at + 1)] = start, left
    spans[_U(at + 2 * n_parts)], spans[_U(at + 2 * n_parts + 1)] = (
        middle,
        middle + right - first_spare,
    )


@helper
def list_rows(tree: Growth, index: int, part: int) -> None:
    """Append a part's fitted rows of a node to the workspace's `rows`."""
    keep_small()
    runs, rows, fitted = tree.work.runs, tree.work.rows, tree.rules.fitted
    span, width, count = 2 * (index * tree.plan.n_parts + part), lanes(rows), 0
    start, stop = load_one(tree.work.spans, span), load_one(tree.work.spans, span + 1)
    for at in range(start, stop):
        count += count_bits(load_one(runs, at) & load_one(fitted, load_one(runs, at) >> 37))
    place = fetch_add(tree.work.counters, 0, count)
    for at in range(start, stop):
        bits = load_one(runs, at) & load_one(fitted, load_one(runs, at) >> 37)
        some, done = iota(np.int32, width) + (load_one(runs, at) >> 32), 0
        while done < RUN:
            count = count_bits(bits & (1 << width) - 1)
            store_first(rows, place, count, compress(mask_from_bits(bits, width), some))
            place, bits, some, done = place + count, bits >> width, some + width, done + width


@parallel
def share_rows(part: int, worker: int, tree: Growth, parent: int, listed: int) -> None:
    """Split the rows of `parent`, and list those of `listed`; -1 skips either step."""
    keep_small()
    if parent >= 0:
        _split(tree, parent, part, worker)
    if listed == 0:
        first = part * tree.plan.part_runs
        start, runs, spans = first * RUN, tree.work.runs, tree.work.spans
        count = minimum(tree.plan.part_runs, len(tree.rules.fitted) - first)
        for run in range(count):
            runs[_U(start + run)] = start + run * RUN << 32 | LOW_HALF
        spans[_U(2 * part)], spans[_U(2 * part + 1)] = start, start + count
    if listed >= 0:
        list_rows(tree, listed, part)


@parallel
def add_leaf_values(part: int, _: int, tree: Growth, size: int, raw: Any) -> None:
    """Add each leaf's value to the scores of its rows. This uses up the spans."""
    keep_small()
    runs, spans, nodes, plan = tree.work.runs, tree.work.spans, tree.nodes, tree.plan
    end = part * plan.part_runs * RUN
    while end < (part + 1) * plan.part_runs * RUN:
        end += _WINDOW + RUN * size
        for index in range(size):
            span, node = 2 * (index * plan.n_parts + part), nodes[_U(index)]
            at, value = load_one(spans, span), node.value
            stop = where(node.left == 0, load_one(spans, span + 1), at)
            while at < stop and load_one(runs, at) >> 32 < end:
                run = load_one(runs, at)
                scores = load(raw, run >> 32, RUN)
                store(raw, run >> 32, where(mask_from_bits(run, RUN), scores + value, scores))
                at += 1
            spans[_U(span)] = at
