"""Searching a k-d tree: nearer child first, skipping boxes past the limit, with vector leaves.

The tree works on the values of a `DirectScreen`. The k least of them bound the search, and only
the points still within the limit at the end are measured.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.candidates import (
    OVERHANG,
    Search,
    coded_query,
    empty_candidates,
    open_slot,
    settle,
    strike_out,
)
from fastml_kernels.distance.kdtree_build import CHILD, START, STOP, KdTree
from fastml_kernels.distance.norms import CHUNK, merge_chunk
from fastml_kernels.runtime import Team, helper, inline, parallel
from fastml_kernels.runtime.vector import (
    iota,
    load,
    load_first,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    shuffle,
    smallest,
    splat,
    store,
    where,
)

_U = np.uint64
_LEAF_LANES = 32
_QUERIES_PER_TASK = 128
_SLOT_STRIDE = 16  # keeps the workers' slots in different cache lines
_NODE_COST, _MEASURE_COST = 100, 100  # in coordinates of a leaf


class TreeWalk(NamedTuple):
    """The queries, and scratch for each worker."""

    queries: np.ndarray
    budget: int
    least: np.ndarray  # (workers, k or more), the least values so far, in order
    pending: np.ndarray  # (workers, depth or more), nodes to come back to
    gaps: np.ndarray  # the values of their boxes


@inline
def _box_value(norm: Any, boxes: np.ndarray, node: int, query: np.ndarray) -> Any:
    """Return the least value that a point in a node's box can have."""
    d = boxes.shape[2]
    merged = splat(query[0] - query[0], CHUNK)
    for j in range(0, d, CHUNK):
        q, low = load(query, j, CHUNK), load_first(boxes, 2 * node * d + j, d - j, CHUNK)
        high = load_first(boxes, (2 * node + 1) * d + j, d - j, CHUNK)
        merged = norm.merge(merged, norm.term(maximum(maximum(low - q, q - high), 0)))
    return merge_chunk(norm, merged)


@inline
def _rank(least: np.ndarray, k: int, value: Any) -> None:
    """Insert a value into a sorted list, dropping the last, without a branch."""
    before = splat(value - value, CHUNK)
    for at in range(0, k, CHUNK):
        current = load(least, at, CHUNK)
        store(least, at, maximum(shuffle(before, current, 7, 1, CHUNK), minimum(current, value)))
        before = current


@inline
def _list_leaf(search: Search, tree: KdTree, slot: int, at: int, stop: int, least: Any) -> None:
    """List those of the _LEAF_LANES points from `at` that are within the limit, and tighten it."""
    screen, waiting, k = search.screen, search.waiting, search.collector.wanted()
    query, limit = waiting.codes[_U(slot)], waiting.limits[_U(slot)]
    value, places = splat(query[0] - query[0], _LEAF_LANES), iota(np.int32, _LEAF_LANES)
    for j in range(_U(len(tree.columns))):
        value = screen.step(value, load(tree.columns[j], at, _LEAF_LANES), query[j])
    open_lanes = (value <= limit) & (places < stop - at)
    if not mask_bits(open_lanes):
        return
    values, rows, count = waiting.values[_U(slot)], waiting.rows[_U(slot)], waiting.counts[_U(slot)]
    if k:
        # Nearest first, so that only points among the k least take a turn.
        while mask_bits(open_lanes):
            best = smallest(where(open_lanes, value, np.inf))
            if not best < least[_U(k - 1)]:
                break
            lane = lowest_bit(mask_bits(open_lanes & (value == best)))
            values[_U(count)], rows[_U(count)] = best, tree.rows[_U(at + lane)]
            count, open_lanes = count + 1, open_lanes & (places != lane)
            _rank(least, k, best)
        bound = screen.limit_beside(coded_query(waiting, slot), np.float64(least[_U(k - 1)]))
        waiting.limits[_U(slot)] = minimum(limit, bound)
        open_lanes &= value <= waiting.limits[_U(slot)]
    bits = mask_bits(open_lanes)
    while bits:
        lane = lowest_bit(bits)
        values[_U(count)], rows[_U(count)] = value[lane], tree.rows[_U(at + lane)]
        count, bits = count + 1, bits & (bits - _U(1))
    waiting.counts[_U(slot)] = count


@helper
def _walk(search: Search, tree: KdTree, walk: TreeWalk, worker: int, q: int) -> int:
    """Answer one query; return its cost."""
    waiting, slot, norm = search.waiting, worker * _SLOT_STRIDE, search.screen.coder.metric.norm
    least, pending, gaps = walk.least[worker], walk.pending[worker], walk.gaps[worker]
    open_slot(search, slot, q, q)
    for at in range(0, search.collector.wanted(), CHUNK):
        store(least, at, where(iota(np.int32, CHUNK) >= 0, np.inf, load(least, at, CHUNK)))
    query, capacity = waiting.codes[slot], waiting.rows.shape[1] - OVERHANG
    pending[0], gaps[0], height, cost = 0, 0, 1, 0
    while height:
        height -= 1
        node, gap = np.int64(pending[_U(height)]), gaps[_U(height)]
        while gap <= waiting.limits[_U(slot)] and tree.nodes[_U(node), CHILD]:
            left = np.int64(tree.nodes[_U(node), CHILD])
            first = _box_value(norm, tree.boxes, left, query)
            second = _box_value(norm, tree.boxes, left + 1, query)
            node, gap = left + (second < first), minimum(first, second)
            pending[_U(height)], gaps[_U(height)] = 2 * left + 1 - node, maximum(first, second)
            height += gaps[_U(height)] <= waiting.limits[_U(slot)]
            cost += _NODE_COST
        if gap <= waiting.limits[_U(slot)]:
            start: Any = np.int64(tree.nodes[_U(node), START])
            stop: Any = np.int64(tree.nodes[_U(node), STOP])
            cost += (stop - start) * len(tree.columns)
            for at in range(start, stop, _LEAF_LANES):
                _list_leaf(search, tree, slot, at, stop, least)
                if waiting.counts[_U(slot)] > capacity:
                    strike_out(waiting, slot, 0)
                    cost += _MEASURE_COST * settle(search, worker, slot, q, q, capacity // 2)
    strike_out(waiting, slot, 0)
    cost += _MEASURE_COST * settle(search, worker, slot, q, q, 0)
    search.collector.end(q)
    return cost


@parallel
def _walk_all(
    task: int, worker: int, search: Search, tree: KdTree, walk: TreeWalk, costs: np.ndarray
) -> None:
    queries, cost = walk.queries, 0
    for i in range(task * len(queries) // len(costs), (task + 1) * len(queries) // len(costs)):
        if cost <= walk.budget:
            cost += _walk(search, tree, walk, worker, np.int64(queries[i]))
    costs[task] = cost


def search_tree(
    team: Team, search: Any, built: Any, queries: np.ndarray, k: int, budget: float
) -> bool:
    """Search (screen, sieve, collector) for the given rows of Q in a (tree, depth).

    Returns False, with the work unfinished, if it costs more than reading `budget` coordinates.
    """
    tree, depth = built
    dtype, shape = tree.columns.dtype, (team.size, depth + 32)
    walk = TreeWalk(
        queries,
        int(min(budget, 2**62)),
        np.empty((team.size, k + 32), dtype),
        np.empty(shape, np.int32),
        np.empty(shape, dtype),
    )
    waiting = empty_candidates(search[0], (team.size - 1) * _SLOT_STRIDE + 1, 96 + 3 * k)
    costs = np.empty(max(team.size, len(queries) // _QUERIES_PER_TASK), np.int64)
    _walk_all(team, len(costs), Search._make((*search, waiting)), tree, walk, costs)
    return sum(costs.tolist()) <= budget
