"""Grow trees leaf by leaf, always splitting the leaf with the highest gain.

Of two siblings only the smaller has its rows summed; the other's histogram is the parent's less
that. Threads share the rows of a tall node and merge their sums, or else they share the columns.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime import Team, helper, parallel
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.runtime.vector import leading_zeros, load, minimum
from fastml_kernels.tree.boosting.binning import GROUP, PANEL, BinnedTable
from fastml_kernels.tree.boosting.constraints import allow_columns, pass_bounds
from fastml_kernels.tree.boosting.histograms import accumulate, clear, combine
from fastml_kernels.tree.boosting.partition import add_leaf_values, list_rows, split_rows
from fastml_kernels.tree.boosting.splits import best_leaf, search_category, search_group
from fastml_kernels.tree.boosting.state import GrowthRules, TreeUnits, Workspace, workspace_of

_TALL = 4096  # rows from which merging histograms costs less than each thread reading every row
_ROUNDING = 1.0 + 1e-12  # a gain within this factor of the node's score is noise


@helper
def _sum_rows(
    table: BinnedTable,
    work: Workspace,
    pairs: np.ndarray,
    units: TreeUnits,
    index: int,
    parts: tuple[int, int],
    first: int,
    end: int,
    histogram: np.ndarray,
) -> int:
    """Build a node's histogram of the units from `first` to the end of its panel; return that."""
    last = (first // PANEL + 1) * PANEL
    last = end if last >= table.n_groups else min(last, end)
    clear(histogram[table.cell_starts[first] : table.cell_starts[last]])
    for part in range(parts[0], parts[1]):
        rows = work.rows[part, work.spans[index, part, 0] : work.spans[index, part, 1]]
        accumulate(table, pairs, units, rows, first, last, histogram)
    return last


@parallel
def _sum_part(
    part: int,
    _: int,
    table: BinnedTable,
    work: Workspace,
    pairs: np.ndarray,
    units: TreeUnits,
    index: int,
    slot: int,
) -> None:
    histogram = work.histograms[len(work.owners) + part - 1 if part else slot]
    first, end = np.int64(0), len(table.cell_starts) - 1
    while first < end:
        first = _sum_rows(table, work, pairs, units, index, (part, part + 1), first, end, histogram)


@helper
def _search_unit(
    table: BinnedTable,
    rules: GrowthRules,
    work: Workspace,
    units: TreeUnits,
    node: Any,
    side: int,
    unit: int,
    bar: float,
) -> float:
    cells = work.histograms[node.slot, table.cell_starts[unit] : table.cell_starts[unit + 1]]
    allowed, scores, found = work.allowed[side], work.scores[side], work.found[side]
    width = GROUP if unit < table.n_groups else 1
    first = unit + (GROUP - 1) * min(unit, table.n_groups)
    if node.depth == 0:  # every unit gives the root the same sums
        g = w = 0
        for at in range(0, len(cells), 2 * width):
            g, w = g + cells[at], w + cells[at + 1]
        node.g, node.w = g, w
    scores[first] = 0.0
    if width == GROUP:
        searched = (load(allowed, first, GROUP) != 0) & (load(table.is_category, first, GROUP) == 0)
        signs = load(rules.signs, first, GROUP)
        bar = search_group(cells, node, units, signs, searched, bar, scores, found, first)
    for column in range(first, first + width):
        if table.is_category[column] and allowed[column]:
            own, picks = cells[2 * (column - first) :], work.picks[side, column]
            scores[column] = search_category(
                own, 2 * width, node, units, rules.support, picks, found, column
            )
    return bar


@parallel
def _search(
    task: int,
    _: int,
    table: BinnedTable,
    rules: GrowthRules,
    work: Workspace,
    pairs: np.ndarray,
    units: TreeUnits,
    nodes: np.ndarray,
    siblings: tuple[int, int],
    n_tasks: int,
    summed: bool,
) -> None:
    """Finish and search one share of the histograms of a node and, if not -1, of its sibling."""
    n_units, n_parts = len(table.cell_starts) - 1, len(work.rows)
    first, end = n_units * task // n_tasks, n_units * (task + 1) // n_tasks
    histogram, ready = work.histograms[nodes[siblings[0]].slot], first
    bar = other_bar = 0.0
    for unit in range(first, end):
        if unit == ready and not summed:
            parts = np.int64(0), n_parts
            ready = _sum_rows(table, work, pairs, units, siblings[0], parts, unit, end, histogram)
        start, stop = table.cell_starts[unit], table.cell_starts[unit + 1]
        for extra in range(len(work.owners), len(work.histograms) if summed else 0):
            combine(histogram[start:stop], work.histograms[extra, start:], False)
        for side in range(1 + (siblings[1] >= 0)):
            node = nodes[siblings[side]]
            if side:
                combine(work.histograms[node.slot, start:stop], histogram[start:], True)
            if node.gain > 0.0:
                bar = _search_unit(table, rules, work, units, node, side, unit, bar)
            if siblings[1] >= 0:
                bar, other_bar = other_bar, bar


@helper
def _rank(queue: np.ndarray, nodes: np.ndarray, index: int) -> None:
    """Replay a node's matches in the tournament, whose winner is `queue[1]`."""
    place = len(queue) // 2 + index
    queue[place] = index if nodes[index].gain > 0.0 and not nodes[index].left else -1
    while place > 1:
        a, b = queue[place], queue[place ^ 1]
        if a < 0 or (b >= 0 and (nodes[b].gain, a) > (nodes[a].gain, b)):
            a = b
        place >>= 1
        queue[place] = a


@helper
def _take_slot(owners: np.ndarray, nodes: np.ndarray, index: int) -> None:
    """Give a node a free histogram, or that of the leaf least likely to be split."""
    slot, lowest = 0, np.inf
    for other in range(len(owners)):
        gain = nodes[owners[other]].gain if owners[other] >= 0 else 0.0
        if gain < lowest:
            slot, lowest = other, gain
    if owners[slot] >= 0:
        nodes[owners[slot]].slot = -1
    owners[slot], nodes[index].slot = index, slot


@helper
def _examine(
    team: Team,
    table: BinnedTable,
    rules: GrowthRules,
    work: Workspace,
    pairs: np.ndarray,
    units: TreeUnits,
    nodes: np.ndarray,
    picks: np.ndarray,
    siblings: tuple[int, int],
    key: int,
) -> None:
    """Find the best split of a node, and of a sibling that holds their parent's histogram.

    A node that may be split comes with an infinite gain.
    """
    index, n_units, n_parts = siblings[0], len(table.cell_starts) - 1, len(work.rows)
    for side in range(1 + (siblings[1] >= 0)):
        allow_columns(rules, nodes, siblings[side], key, work.allowed[side])
    _take_slot(work.owners, nodes, index)
    count = nodes[index].w >> units.hessian_bits
    by_rows = n_parts > 1 and count >= _TALL and n_units < 2 * PANEL * team.size
    if by_rows:
        _sum_part(team, n_parts, table, work, pairs, units, index, np.int64(nodes[index].slot))
    n_tasks = min(team.size, n_units)
    _search(team, n_tasks, table, rules, work, pairs, units, nodes, siblings, n_tasks, by_rows)
    for side in range(1 + (siblings[1] >= 0)):
        node, scores, found = nodes[siblings[side]], work.scores[side], work.found[side]
        node.value, own = best_leaf(node.g, node.w, node, units)
        best = 0
        for column in range(len(scores)):
            if (scores[column], table.features[best]) > (scores[best], table.features[column]):
                best = column
        node.gain = scores[best] - own if node.gain > 0 and scores[best] > own * _ROUNDING else 0.0
        node.column, node.cut = best, found[0, best]
        node.left_g, node.left_w = found[1, best], found[2, best]
        for place in range(picks.shape[1]):
            picks[siblings[side], place] = work.picks[side, best, place]
        _rank(work.queue, nodes, siblings[side])


@helper
def _start_node(node: Any, parent: int, depth: int, g: int, w: int) -> None:
    node.g, node.w, node.parent, node.depth = g, w, parent, depth
    node.left, node.slot, node.gain = 0, -1, np.inf


@helper
def _choose_units(rules: GrowthRules, n_rows: int, totals: np.ndarray) -> TreeUnits:
    """Scale by powers of two, so that equal gradients and hessians stay equal and exact."""
    bits = leading_zeros(np.int64(n_rows)) - 1
    g_scale = math.ldexp(1.0, 61 - math.frexp(totals[0])[1])
    h_scale = math.ldexp(1.0, bits - 1 - math.frexp(totals[1])[1])
    least = minimum(rules.min_samples_leaf, n_rows) << bits
    min_hessian = max(rules.min_hessian * h_scale, 1.0)
    return TreeUnits(
        g_scale, h_scale, bits, least, min_hessian, rules.l1 * g_scale, rules.l2 * h_scale
    )


@helper
def _grow(
    team: Team,
    table: BinnedTable,
    rules: GrowthRules,
    work: Workspace,
    pairs: np.ndarray,
    units: TreeUnits,
    nodes: np.ndarray,
    picks: np.ndarray,
    key: int,
) -> int:
    """Grow one tree on the rows listed for its root, and return its number of nodes."""
    for slot in range(len(work.owners)):
        work.owners[slot] = -1
    for place in range(len(work.queue)):
        work.queue[place] = -1
    _start_node(nodes[0], -1, 0, 0, table.n_train << units.hessian_bits)
    nodes[0].upper = rules.max_step * units.g_scale / units.h_scale
    nodes[0].lower = -nodes[0].upper
    small, large, size = np.int64(0), np.int64(-1), 1
    while True:
        while small >= 0:
            derived = large >= 0 and nodes[large].slot >= 0
            siblings = small, large if derived else -1
            _examine(team, table, rules, work, pairs, units, nodes, picks, siblings, key)
            small, large = -1 if derived else large, -1
        index = work.queue[1]
        if index < 0 or size == len(nodes):
            return size
        node, left, right = nodes[index], nodes[size], nodes[size + 1]
        node.left = size
        _rank(work.queue, nodes, index)
        crew = team if node.w >> units.hessian_bits >= _TALL else Team(1, 0, 0)
        split_rows(crew, len(work.rows), table, work, index, node, picks[index])
        _start_node(left, index, node.depth + 1, node.left_g, node.left_w)
        _start_node(right, index, node.depth + 1, node.g - left.g, node.w - left.w)
        size += 2
        is_open = size < len(nodes) and left.depth < rules.max_depth
        for child in nodes[size - 2 : size]:
            child.value = best_leaf(child.g, child.w, node, units)[0]
            if not (is_open and child.w >> 1 >= units.least_w):
                child.gain = 0.0
        pass_bounds(node, left, right, rules.signs[node.column])
        large = size - 1 - (left.w > right.w)
        if node.slot >= 0:
            work.owners[node.slot], nodes[large].slot = large, node.slot
        if nodes[large].gain > 0.0:
            small = 2 * size - 3 - large
        else:
            large = -1


@parallel
def grow_trees(
    task: int,
    worker: int,
    team: Team,
    table: BinnedTable,
    rules: GrowthRules,
    works: Workspace,
    key: int,
    adds: bool,
    first: int,
    pairs: np.ndarray,
    totals: np.ndarray,
    nodes: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    raw: np.ndarray,
) -> None:
    """Grow, with `team`, the tree for row `first + task` of `pairs`, and perhaps add it to `raw`.

    `totals[tree]` bounds the sums of |gradients| and of hessians. The tree is left in the first
    `sizes[tree]` of `nodes[tree]` and `picks[tree]`. One without a split has the value zero.
    """
    tree, work = first + task, workspace_of(works, worker)
    units, own = _choose_units(rules, table.n_train, totals[tree]), nodes[tree]
    list_rows(team, len(work.rows), table, work, rules.subsample, key)
    key = stream_key(~key, tree)
    size = sizes[tree] = _grow(team, table, rules, work, pairs[tree], units, own, picks[tree], key)
    for node in own[:size]:
        node.value *= rules.learning_rate * units.h_scale / units.g_scale * (size > 1)
        node.gain *= 0.5 * units.h_scale / units.g_scale / units.g_scale
    if adds:
        add_leaf_values(team, len(work.rows), work, own[:size], raw[tree])
