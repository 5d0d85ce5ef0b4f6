"""Find the best splits of a node and its sibling.

Only the smaller of the two has its rows summed; the other's histogram is the parent's less that.
Threads share the rows of a tall node and merge their sums, or else they share the columns. Each
keeps to the same rows and columns while it can, since moving them between caches is slow.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import Team, helper, parallel
from fastml_kernels.runtime.calls import fetch_add, keep_small
from fastml_kernels.runtime.vector import load, maximum, minimum, store, where
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.binning import GROUP, QUAD
from fastml_kernels.tree.boosting.carry import add_step
from fastml_kernels.tree.boosting.constraints import allow_columns
from fastml_kernels.tree.boosting.histograms import clear, combine, panel_end, sum_rows
from fastml_kernels.tree.boosting.partition import count_rows, fill_root, list_rows, split_part
from fastml_kernels.tree.boosting.splits import best_leaf, search_category, search_group
from fastml_kernels.tree.boosting.state import LEAST_LIST, LINE, MOST_PICKS, Growth

_SHARED_ROWS = 2048  # from which a node's rows are worth partitioning on several threads
_TALL = 4096  # rows from which merging histograms costs less than each thread reading every row
_ROUNDING = 1e-12  # a gain within this share of the node's score is noise
_U = np.uint64


@helper
def _search_unit(tree: Growth, node: Any, side: int, unit: int, bar: float) -> float:
    keep_small()
    table, cells = tree.table, tree.work.histograms
    start = node.slot * table.n_cells + load_one(table.cell_starts, unit)
    size = load_one(table.cell_starts, unit + 1) - load_one(table.cell_starts, unit)
    is_group, first = unit < table.n_groups, unit + (GROUP - 1) * minimum(unit, table.n_groups)
    size, step = where(is_group, size >> 1, size), where(is_group, 2 * QUAD, 2)
    if node.depth == 0:  # every unit gives the root the same sums
        at, sums = start + step, load(cells, start, 2)
        while at < start + size:
            at, sums = at + step, sums + load(cells, at, 2)
        node.g, node.w = sums[0], sums[1]
    floor = minimum(best_leaf(node.g, node.w, node, tree.units)[1], 0.0)
    if is_group:
        bar = search_group(tree, node, side, unit, floor, bar)
    for lane in range(where(is_group, GROUP, 1)):
        place = side * len(table.features) + first + lane
        if load_one(table.is_category, first + lane) * load_one(tree.work.allowed, place):
            at = start + lane // QUAD * size
            search_category(tree, node, place, at + 2 * (lane % QUAD), at + size, step, floor)
    return bar


@helper
def _claim_part(tree: Growth, task: int, n_tasks: int) -> int:
    """Return the next of the task's own parts, or else one of another's, or -1."""
    keep_small()
    for turn in range(n_tasks):
        owner, n_parts = (task + turn) % n_tasks, tree.plan.n_parts
        part = n_parts * owner // n_tasks + fetch_add(tree.work.counters, LINE * (owner + 1), 1)
        if part < n_parts * (owner + 1) // n_tasks:
            return part
    return -1


@parallel
def _share_rows(
    task: int, _: int, n_tasks: int, tree: Growth, parent: int, listed: int, sums: bool
) -> None:
    """Split the rows of `parent`, and list those of `listed`; -1 skips either step.

    With `sums`, each task has a list of its own, which it adds to a histogram of its own.
    """
    keep_small()
    size, n_units, origin = tree.table.n_cells, len(tree.table.cell_starts) - 1, 0
    start = stop = task * tree.plan.list_size
    if sums:
        origin = size * where(task, len(tree.work.owners) - 1 + task, tree.nodes[_U(listed)].slot)
        clear(tree.work.histograms, origin, origin + size)
    part, limit = 0, start + tree.plan.list_size
    while part >= 0:
        part = _claim_part(tree, task, n_tasks)
        if (part >= 0) & (parent >= 0):
            split_part(tree, parent, part, task)
        if (part >= 0) & (tree.nodes[_U(0)].left == 0):
            fill_root(tree, part)
        if (part >= 0) & (listed >= 0):
            if not sums:
                count = count_rows(tree, listed, part)
                stop = fetch_add(tree.work.counters, 0, count)
                limit = stop + count
            stop = list_rows(tree, listed, part, stop, limit)
        if sums & ((part < 0) | (stop - start >= LEAST_LIST)):
            unit = np.int64(0)
            while unit < n_units:
                first, unit = unit, panel_end(tree, unit, n_units)
                sum_rows(tree, first, unit, origin, start, stop)
            stop = start


@parallel
def _search(task: int, _: int, tree: Growth, small: int, large: int, n_sums: int) -> None:
    """Finish and search the task's units.

    `n_sums` counts the histograms to merge; 0 sums the listed rows, and -1 takes a carried root.
    """
    keep_small()
    starts, cells, size = tree.table.cell_starts, tree.work.histograms, tree.table.n_cells
    node, other = tree.nodes[_U(small)], tree.nodes[_U(where(large < 0, small, large))]
    origin, extras = node.slot * size, (len(tree.work.owners) - 1) * size
    first, end = load_one(tree.plan.unit_starts, task), load_one(tree.plan.unit_starts, task + 1)
    ready, bar, other_bar = where(n_sums != 0, end, first), 0.0, 0.0
    for unit in range(first, end):
        start = load_one(starts, unit)
        count = load_one(starts, unit + 1) - start
        if unit == ready:
            ready = panel_end(tree, unit, end)
            clear(cells, origin + start, origin + load_one(starts, ready))
            sum_rows(tree, unit, ready, origin, 0, load_one(tree.work.counters, 0))
        for extra in range(1, n_sums):
            combine(cells, origin + start, extras + extra * size + start, count, 1)
        if (tree.rules.row_hessian > 0.0) & (small == 0):
            own, kept = origin + start, len(cells) - size + start
            target, source = (kept, own) if n_sums >= 0 else (own, kept)
            clear(cells, target, target + count)
            combine(cells, target, source, count, 1)
        if node.gain > 0.0:
            bar = _search_unit(tree, node, 0, unit, bar)
        if large >= 0:
            combine(cells, other.slot * size + start, origin + start, count, -1)
            if other.gain > 0.0:
                other_bar = _search_unit(tree, other, 1, unit, other_bar)
        for side in range((tree.rules.row_hessian > 0.0) * ((small > 0) + (large > 0))):
            add_step(tree, other if side else node, start, count)


@helper
def _take_slot(tree: Growth, index: int, spared: int) -> None:
    """Give a node a free histogram, or that of the leaf least likely to be split."""
    keep_small()
    owners, nodes, slot, lowest = tree.work.owners, tree.nodes, 0, np.inf
    for other in range(len(owners)):
        owner = load_one(owners, other)
        gain = where(owner == spared, np.inf, nodes[_U(owner)].gain) if owner >= 0 else 0.0
        slot, lowest = where(gain < lowest, other, slot), minimum(lowest, gain)
    if load_one(owners, slot) >= 0:
        nodes[_U(load_one(owners, slot))].slot = -1
    owners[_U(slot)], nodes[_U(index)].slot = index, slot


@helper
def rank(tree: Growth, index: int) -> None:
    """Replay a node's matches in the tournament, whose winner is `queue[1]`."""
    keep_small()
    queue, nodes = tree.work.queue, tree.nodes
    node, place = nodes[_U(index)], len(nodes) + index
    best = queue[_U(place)] = where((node.gain > 0.0) & (node.left == 0), index, -1)
    while place > 1:
        rival, place = load_one(queue, place ^ 1), place >> 1
        if (best >= 0) & (rival >= 0):
            lead = nodes[_U(rival)].gain - nodes[_U(best)].gain
            best = where((lead > 0.0) | (lead == 0.0) & (rival < best), rival, best)
        best = queue[_U(place)] = where(best < 0, rival, best)


@helper
def _keep_best(tree: Growth, index: int, side: int) -> None:
    """Note in a node the best split of its columns, the first feature's among equals."""
    keep_small()
    work, features, node = tree.work, tree.table.features, tree.nodes[_U(index)]
    scores, first, best, top = work.scores, side * len(features), 0, 0.0
    for column in range(len(features)):
        score = load_one(scores, first + column) * (load_one(work.allowed, first + column) != 0)
        earlier = load_one(features, column) < load_one(features, best)
        if (score > top) | (score == top) & earlier:
            best, top = column, score
    node.value, own = best_leaf(node.g, node.w, node, tree.units)
    gain = top - maximum(own, 0.0)
    node.gain = where((node.gain > 0.0) & (gain > abs(own) * _ROUNDING), gain, 0.0)
    node.column, node.cut = best, load_one(work.found, first + best)
    node.left_g = load_one(work.found, len(scores) + first + best)
    node.left_w = load_one(work.found, 2 * len(scores) + first + best)
    if load_one(tree.table.is_category, best):
        picks = load(work.picks, (first + best) * MOST_PICKS, MOST_PICKS)
        store(tree.picks, index * MOST_PICKS, picks)
    rank(tree, index)


@helper
def examine(team: Team, tree: Growth, parent: int, small: int, large: int, carried: bool) -> None:
    """Split the rows of `parent`, then search `small` and its sibling with the parent's histogram.

    -1 stands for no node. One that may be split comes with an infinite gain.
    """
    keep_small()
    nodes, bits, n_sides = tree.nodes, tree.units.hessian_bits, (small >= 0) + (large >= 0)
    for side in range(n_sides):
        allow_columns(tree, where(side == 0, small, large), side)
    n_rows = nodes[_U(where(parent < 0, maximum(small, 0), parent))].w >> bits
    n_tasks, sums = where(n_rows < _SHARED_ROWS, 1, minimum(team.size, tree.plan.n_parts)), False
    if small >= 0:
        _take_slot(tree, small, large)
        sums = tree.plan.shares_rows & (nodes[_U(small)].w >> bits >= _TALL) & (not carried)
    for counter in range(n_tasks + 1):
        tree.work.counters[_U(counter * LINE)] = 0
    _share_rows(team, n_tasks, n_tasks, tree, parent, where(carried, -1, small), sums)
    _search(
        team,
        (len(tree.plan.unit_starts) - 1) * (small >= 0),
        tree,
        small,
        large,
        n_tasks * sums - carried,
    )
    for side in range(n_sides):
        _keep_best(tree, where(side == 0, small, large), side)
