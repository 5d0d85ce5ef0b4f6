"""Score the cuts of up to eight orderings side by side, for criteria built on sums."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
    convert,
    count_bits,
    gather,
    iota,
    largest,
    like,
    load,
    mask_bits,
    maximum,
    reinterpret,
    splat,
    stack_array,
    store,
    total,
    where,
)
from fastml_kernels.runtime.vector.listed import gather_listed
from fastml_kernels.runtime.vector.packing import unfused
from fastml_kernels.tree.network import PADDING, item_key, sort_keys, sort_lanes
from fastml_kernels.tree.nodes import LOW_HALF
from fastml_kernels.tree.state import (
    CENTRE,
    LANES,
    MEAN,
    NO_GAIN,
    OUTPUT,
    Lanes,
    TreeNode,
    admissible,
    better,
)

SORTED = 40  # nodes up to this size are sorted whole
# `sums` holds, for the rows left of a place, vectors of their weight, their count and each d.
WEIGHT, COUNT, DS = 0, LANES, 2 * LANES
_U = np.uint64

Best = tuple[float, int]


@inline
def right_weight(node: TreeNode, left: Any) -> Any:
    return maximum(node.weight - left, node.weight * 2.0**-50)


@inline
def rounded_gain(
    targets: Any,
    node: TreeNode,
    centre: float,
    terms: Any,
    left: Any,
    count: Any,
    d: Any,
    sign: Any,
) -> Any:
    """Return the rounded gains; `centre` and `d` belong to the last channel."""
    right = right_weight(node, left)
    gain = targets.criterion.gain(terms, left, right) + node.rounder
    if node.constrained:
        allowed = admissible(node, count, left, d / left + centre, centre - d / right, sign)
        gain = where(allowed, gain, NO_GAIN)
    return gain


@helper
def _scan(search: Any, length: int, sign: Any) -> tuple[Any, Any]:
    """Return each sorted lane's best gain and its last left key, starting from `buffers.sums`."""
    keep_small()
    targets, payload, node, channels = search.targets, search.payload, search.node, search.channels
    items, sums = search.buffers.items, search.buffers.sums
    table, left, count = channels.table, load(sums, WEIGHT, LANES), load(sums, COUNT, LANES)
    item, best = load(items, 0, LANES), like(left, NO_GAIN)
    chosen = item
    for i in range(1, length):
        following, at = load(items, i * LANES, LANES), (i - 1) * LANES
        weight = gather_listed(payload, 0, items, at)
        left, count = left + weight, count + 1.0
        right, terms, d = right_weight(node, left), like(left, 0.0), like(left, 0.0)
        for output in range(targets.outputs.number()):
            y = gather_listed(payload, (output + 1) * payload.shape[1], items, at)
            first, stop = targets.span(channels, node, output)
            for c in range(first, stop):
                residual = targets.measure(table, c, y) - table[_U(c), MEAN]
                d = load(sums, DS + c * LANES, LANES) + weight * residual
                store(sums, DS + c * LANES, d)
                terms += targets.criterion.term(d, left, right, table[_U(c), CENTRE])
        centre = table[_U(node.n_channels - 1), CENTRE]
        gain = rounded_gain(targets, node, centre, terms, left, count, d, sign)
        wins = (gain > best) & (following > (item | LOW_HALF)) & (following < PADDING)
        best, chosen, item = where(wins, gain, best), where(wins, item, chosen), following
    return best, item_key(chosen)


@inline
def _clear_sums(search: Any) -> None:
    for at in range(0, DS + search.targets.channel_count(search.node) * LANES, LANES):
        store(search.buffers.sums, at, splat(0.0, LANES))


@inline
def scan_whole(search: Any, lanes: Lanes, best: Best) -> Best:
    """Sort and scan all the rows of a small node."""
    node = search.node
    sort_keys(search.buffers.keys, lanes.stride, node.start, node.size, search.buffers.items)
    _clear_sums(search)
    gain, cut = _scan(search, node.size, lanes.sign)
    gain = where(iota(np.int64, LANES) < lanes.used, gain, NO_GAIN)
    return better(node, best, gain, lanes.tag + cut)


@helper
def scan_halves(search: Any, lanes: Lanes, best: Best) -> Best:
    """Score lanes of two keys, such as a random split makes, by plain sums over the rows."""
    keep_small()
    targets, payload, node, table = (
        search.targets,
        search.payload,
        search.node,
        search.channels.table,
    )
    keys, sums, spare, size = search.buffers.keys, search.buffers.sums, search.draw.spare, node.size
    lows, half, summed = stack_array(LANES, np.int64), size + 8, targets.orderings(node)
    store(lows, 0, lanes.low)
    zero = terms = d = splat(0.0, LANES)
    _clear_sums(search)
    for lane in range(lanes.used if node.min_count > 1 else 0):
        rows = 0
        for i in range(0, size, 8):
            goes_left = load(keys, lane * lanes.stride + i, 8) == lows[_U(lane)]
            rows += count_bits(mask_bits(goes_left & (iota(np.int32, 8) < size - i)))
        sums[_U(COUNT + lane)] = rows
    for c in range(summed):
        line = (np.int64(table[_U(c), OUTPUT]) + 1) * payload.shape[1] + node.start
        for i in range(0, size, 8):
            present, w = iota(np.int64, 8) < size - i, load(payload, node.start + i, 8)
            residual = targets.measure(table, c, load(payload, line + i, 8)) - table[_U(c), MEAN]
            store(spare, i, where(present, w, 0.0))
            store(spare, half + i, where(present, w * residual, 0.0))
        for lane in range(lanes.used):
            weight, moved, offset, low = zero, zero, lane * lanes.stride, lows[_U(lane)]
            for i in range(0, size, 8):
                goes_left = load(keys, offset + i, 8) == low
                weight += where(goes_left, load(spare, i, 8), 0.0)
                moved += where(goes_left, load(spare, half + i, 8), 0.0)
            sums[_U(WEIGHT + lane)], sums[_U(DS + c * LANES + lane)] = total(weight), total(moved)
    left, count = load(sums, WEIGHT, LANES), load(sums, COUNT, LANES)
    for c in range(targets.channel_count(node)):
        d = load(sums, DS + c * LANES, LANES) if c < summed else -d  # the second of two classes
        terms += targets.criterion.term(d, left, right_weight(node, left), table[_U(c), CENTRE])
    centre = table[_U(node.n_channels - 1), CENTRE]
    gain = rounded_gain(targets, node, centre, terms, left, count, d, lanes.sign)
    gain = where(iota(np.int64, LANES) < lanes.used, gain, NO_GAIN)
    return better(node, best, gain, lanes.tag + lanes.low)


@helper
def scan_picked(search: Any, queue: np.ndarray, queued: int, best: Best) -> Best:
    """Sort and scan the queued lanes of items; `queue` has their lengths, tags and signs."""
    keep_small()
    items = search.buffers.items
    lengths = where(iota(np.int64, LANES) < queued, load(queue, 0, LANES), 0)
    length = largest(lengths)
    for i in range(length):
        item = unfused(reinterpret(load(items, i * LANES, LANES), np.float64))
        store(items, i * LANES, where(lengths > i, reinterpret(item, np.int64), PADDING))
    sort_lanes(items, length)
    gain, cut = _scan(search, length, convert(load(queue, 2 * LANES, LANES), np.float64))
    return better(search.node, best, gain, load(queue, LANES, LANES) + cut)


@helper
def scan_tails(search: Any, queue: np.ndarray, queued: int, best: Best) -> Best:
    """Like `scan_picked`, for lanes that hold the start or, if `queue` says so, the end of a node.

    The sums before an end are the node's less the lane's. So the lane's first item, which lies
    left of all its cuts, may name any row; and so may the last item of a start.
    """
    keep_small()
    targets, payload, node, channels = search.targets, search.payload, search.node, search.channels
    items, sums, table = search.buffers.items, search.buffers.sums, channels.table
    _clear_sums(search)
    for lane in range(queued):
        if queue[3 * LANES + lane]:
            sums[WEIGHT + lane], sums[COUNT + lane] = node.weight, node.size - queue[lane]
    ends = (iota(np.int64, LANES) < queued) & (load(queue, 3 * LANES, LANES) != 0)
    lengths = where(ends, load(queue, 0, LANES), 0)
    for i in range(largest(lengths)):
        position = where(lengths > i, load(items, i * LANES, LANES) & LOW_HALF, node.start)
        weight = where(lengths > i, gather(payload, position), 0.0)
        store(sums, WEIGHT, load(sums, WEIGHT, LANES) - weight)
        for output in range(targets.outputs.number()):
            y = gather(payload, position + (output + 1) * payload.shape[1])
            first, stop = targets.span(channels, node, output)
            for c in range(first, stop):
                residual = targets.measure(table, c, y) - table[_U(c), MEAN]
                store(sums, DS + c * LANES, load(sums, DS + c * LANES, LANES) - weight * residual)
    return scan_picked(search, queue, queued, best)
