"""The exact best split of up to eight orderings of a node, for criteria built on sums.

A small node is sorted, all lanes at once, and scanned. A large one is dropped into bins that span
its own keys, which scores every split between two bins and bounds those inside each. Only bins
whose bound reaches the best gain so far are sorted and scanned; a crowded one is binned again.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import (
    convert,
    gather,
    iota,
    largest,
    leading_zeros,
    like,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    permute,
    reinterpret,
    splat,
    stack_array,
    store,
    store_compressed,
    where,
)
from fastml_kernels.tree.network import sort_keys, sort_lanes
from fastml_kernels.tree.nodes import LOW_HALF
from fastml_kernels.tree.state import (
    CENTRE,
    LANES,
    MEAN,
    NO_GAIN,
    Buffers,
    Channels,
    Lanes,
    TreeNode,
    admissible,
    better,
)

MAX_BINS = 256
CHUNK = 64  # rows that are binned together
_SORTED = 40  # nodes up to this size are sorted whole
_PADDING = ((1 << 31) - 1) << 32
_WINDOWS = 80  # each of the lanes has fewer than 8 crowded ranges
_U = np.uint64
# `sums` holds, for the rows left of a place, vectors of their weight, their count and each d.
_WEIGHT, _COUNT, _DS = 0, LANES, 2 * LANES

Best = tuple[float, int]


def buffer_sizes(n_rows: int, n_channels: int, bin_size: int) -> tuple[int, int, int]:
    """Return the lengths of `items`, `bins` and `sums`."""
    n_bins = min(MAX_BINS, max(16, (1 << 16) // n_channels)) + 3
    return (
        (n_rows // 8 + MAX_BINS + 1) * LANES,
        n_bins * bin_size,
        (n_bins + 1) * (n_channels + 4) * LANES,
    )


@inline
def _right_weight(node: TreeNode, left: Any) -> Any:
    return maximum(node.weight - left, node.weight * 2.0**-50)


@inline
def _gain(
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
    right = _right_weight(node, left)
    gain = targets.criterion.gain(terms, left, right) + node.rounder
    if node.constrained:
        allowed = admissible(node, count, left, d / left + centre, centre - d / right, sign)
        gain = where(allowed, gain, NO_GAIN)
    return gain


@helper
def _scan(
    targets: Any,
    payload: np.ndarray,
    node: TreeNode,
    channels: Channels,
    items: np.ndarray,
    length: int,
    sums: np.ndarray,
    sign: Any,
) -> tuple[Any, Any]:
    """Return each sorted lane's best gain and its last left key, starting from `sums`."""
    table, left, count = channels.table, load(sums, _WEIGHT, LANES), load(sums, _COUNT, LANES)
    item, best = load(items, 0, LANES), like(left, NO_GAIN)
    chosen = item
    for i in range(1, length):
        position, following = item & LOW_HALF, load(items, i * LANES, LANES)
        weight = gather(payload, position)
        left, count = left + weight, count + 1.0
        right, terms, d = _right_weight(node, left), like(left, 0.0), like(left, 0.0)
        for output in range(targets.outputs.number()):
            y = gather(payload, position + (output + 1) * payload.shape[1])
            first, stop = targets.span(channels, node, output)
            for c in range(first, stop):
                residual = targets.measure(table, c, y) - table[_U(c), MEAN]
                d = load(sums, _DS + c * LANES, LANES) + weight * residual
                store(sums, _DS + c * LANES, d)
                terms += targets.criterion.term(d, left, right, table[_U(c), CENTRE])
        centre = table[_U(node.n_channels - 1), CENTRE]
        gain = _gain(targets, node, centre, terms, left, count, d, sign)
        wins = (gain > best) & (following > (item | LOW_HALF)) & (following < _PADDING)
        best, chosen, item = where(wins, gain, best), where(wins, item, chosen), following
    return best, chosen >> 32


@helper
def _fill(
    targets: Any,
    payload: np.ndarray,
    node: TreeNode,
    channels: Channels,
    keys: np.ndarray,
    plan: np.ndarray,
    used: int,
    n_bins: int,
    bins: np.ndarray,
) -> None:
    """Add every row to its bin in each lane. `plan` has the lanes' offsets, bases and shifts."""
    size = targets.bin_size(node)
    for at in range(0, (n_bins + 1) * size, LANES):
        store(bins, at, splat(0.0, LANES))
    places, slots = stack_array(512, np.int32), stack_array(CHUNK, np.int32)
    amounts = stack_array(256, np.float64)
    for first in range(0, node.size, CHUNK):
        count = min(CHUNK, node.size - first)
        for part in range(targets.bin_parts(node)):
            targets.stage(payload, node, channels, part, first, count, slots, amounts)
            for lane in range(used):
                offset, base, shift = plan[lane], plan[LANES + lane], plan[2 * LANES + lane]
                for i in range(0, count, 16):
                    key = load(keys, offset + first + i, 16)
                    place = minimum(maximum((key - base) >> shift, 0), n_bins) * size
                    place += load(slots, i, 16) + lane * targets.cell_size()
                    store(places, lane * CHUNK + i, place)
            # Lanes take turns, so that a run of equal keys does not wait on its own sum.
            for i in range(0, count, 8):
                for lane in range(used):
                    for row in range(8):
                        at = places[_U(lane * CHUNK + i + row)]
                        amount = targets.staged(amounts, i + row)
                        store(bins, at, load(bins, at, len(amount)) + amount)


@helper
def _score_bins(
    targets: Any,
    node: TreeNode,
    channels: Channels,
    bins: np.ndarray,
    n_bins: int,
    last: Any,
    sums: np.ndarray,
    sign: Any,
) -> tuple[Any, Any]:
    """Return each lane's best gain between bins, and the bin before it.

    Line b of `sums` receives the sums left of bin b, then the bin's bound as a fraction.
    """
    table, criterion, line = channels.table, targets.criterion, (node.n_channels + 4) * LANES
    zero = splat(0.0, LANES)
    for at in range(0, line, LANES):
        store(sums, at, zero)
    left, count, best, chosen = zero, zero, zero + NO_GAIN, like(last, 0)
    for b in range(n_bins):
        at, source = b * line, b * targets.bin_size(node)
        weight, rows = targets.bin_totals(bins, source, node)
        before, left, count = left, left + weight, count + rows
        right, terms, bounds, d = _right_weight(node, left), zero, zero, zero
        for c in range(targets.channel_count(node)):
            change, swing = targets.bin_channel(bins, source, table, c, weight)
            d, centre = load(sums, at + _DS + c * LANES, LANES), table[_U(c), CENTRE]
            middle = d + change * 0.5
            bounds += criterion.term_bound(middle, swing * 0.5, before, right, centre, node.reach)
            d += change
            store(sums, at + line + _DS + c * LANES, d)
            terms += criterion.term(d, left, right, centre)
        store(sums, at + line + _WEIGHT, left)
        store(sums, at + line + _COUNT, count)
        numerator, denominator = criterion.gain_bound(bounds, before, right, node.reach)
        store(sums, at + line - 2 * LANES, where((weight > 0.0) & (last >= b), numerator, -np.inf))
        store(sums, at + line - LANES, denominator)
        centre = table[_U(node.n_channels - 1), CENTRE]
        gain = _gain(targets, node, centre, terms, left, count, d, sign)
        wins = (gain > best) & (last > b)
        best, chosen = where(wins, gain, best), where(wins, b, chosen)
    return best, chosen


@helper
def _pick(
    keys: np.ndarray, offset: int, size: int, low: int, width: int, picks: np.ndarray
) -> tuple[int, int, int]:
    """List the rows whose key is in [low, low + width); return their count, least and top key."""
    count, lane = 0, iota(np.int32, 16)
    for i in range(0, size, 16):
        inside = reinterpret(load(keys, offset + i, 16) - low, np.uint32) < width
        count += store_compressed(picks, count, inside & (lane + i < size), lane + i)
    least, top, i = low + width, low, 0
    while i < count:
        key = keys[_U(offset + picks[_U(i)])]
        least, top, i = min(least, key), max(top, key), i + 1
    return count, least, top


@helper
def _scan_picked(
    targets: Any,
    payload: np.ndarray,
    node: TreeNode,
    channels: Channels,
    items: np.ndarray,
    queue: np.ndarray,
    queued: int,
    sums: np.ndarray,
    best: Best,
) -> Best:
    """Sort and scan the queued bins; `queue` has their lengths, tags and signs."""
    lengths = where(iota(np.int64, LANES) < queued, load(queue, 0, LANES), 0)
    length = largest(lengths)
    for i in range(length):
        store(items, i * LANES, where(lengths > i, load(items, i * LANES, LANES), _PADDING))
    sort_lanes(items, length)
    sign = convert(load(queue, 2 * LANES, LANES), np.float64)
    gain, cut = _scan(targets, payload, node, channels, items, length, sums, sign)
    return better(node, best, gain, load(queue, LANES, LANES) + cut)


@inline
def _bin_bits(node: TreeNode, sums: np.ndarray) -> int:
    """Choose about 2 sqrt(size) bins, for which a bound is close to the gains of pure noise."""
    most = min(MAX_BINS, len(sums) // ((node.n_channels + 4) * LANES) - 4)
    return min(63 - leading_zeros(most), (67 - leading_zeros(node.size)) >> 1)


@helper
def _search_bins(
    targets: Any,
    payload: np.ndarray,
    node: TreeNode,
    channels: Channels,
    buffers: Buffers,
    lanes: Lanes,
    best: Best,
) -> Best:
    keys, items, lane = buffers.keys, buffers.items, iota(np.int64, LANES)
    line, bits = (node.n_channels + 4) * LANES, _bin_bits(node, buffers.sums)
    starting, sums = buffers.sums, buffers.sums[line:]
    plan, queue = stack_array(24, np.int64), stack_array(24, np.int64)
    # Key ranges that wait to be binned: their lane, least key and top key.
    windows, waiting = stack_array(240, np.int64), lanes.used
    store(windows, 0, lane)
    store(windows, _WINDOWS, lanes.low)
    store(windows, 2 * _WINDOWS, lanes.high)
    while waiting:
        used = min(waiting, LANES)
        waiting -= used
        source = where(lane < used, load(windows, waiting, LANES), 0)
        low = load(windows, _WINDOWS + waiting, LANES)
        span = where(lane < used, load(windows, 2 * _WINDOWS + waiting, LANES) - low, 0)
        # The least key, often a heap of zeros, has bin 0 to itself.
        shift = maximum(64 - bits - leading_zeros(maximum(span - 1, 0)), 0)
        base = low + 1 - (like(low, 1) << shift)
        last = (low + span - base) >> shift
        n_bins, tag, sign = (
            largest(last) + 1,
            permute(lanes.tag, source),
            permute(lanes.sign, source),
        )
        store(plan, 0, source * lanes.stride)
        store(plan, LANES, base)
        store(plan, 2 * LANES, shift)
        _fill(targets, payload, node, channels, keys, plan, used, n_bins, buffers.bins)
        gain, chosen = _score_bins(targets, node, channels, buffers.bins, n_bins, last, sums, sign)
        best = better(node, best, gain, tag + low + (chosen << shift))
        coarse, queued = mask_bits(shift > 0), 0
        for b in range(1, n_bins if coarse else 0):
            needed = best[0] - node.rounder * (1.0 + 2.0**-51) if best[0] >= 0.0 else 0.0
            bound = load(sums, (b + 1) * line - 2 * LANES, LANES)
            hopeful = (
                mask_bits(bound >= load(sums, (b + 1) * line - LANES, LANES) * needed) & coarse
            )
            while hopeful:
                k = lowest_bit(hopeful)
                hopeful &= hopeful - _U(1)
                offset, width = plan[k], 1 << plan[2 * LANES + k]
                first = plan[LANES + k] + b * width
                count, least, top = _pick(keys, offset, node.size, first, width, buffers.picks)
                if least >= top:
                    continue
                if count > max(MAX_BINS, node.size >> 3):
                    windows[waiting], windows[_WINDOWS + waiting] = source[k], least
                    windows[2 * _WINDOWS + waiting] = top
                    waiting += 1
                    continue
                i = 0
                while i < count:
                    row = buffers.picks[_U(i)]
                    items[_U(i * LANES + queued)] = keys[_U(offset + row)] << 32 | node.start + row
                    i += 1
                i = 0
                while i < line:
                    starting[_U(i + queued)] = sums[_U(b * line + i + k)]
                    i += LANES
                queue[queued], queue[LANES + queued] = count, tag[k]
                queue[2 * LANES + queued] = sign[k]
                queued += 1
                if queued == LANES:
                    best = _scan_picked(
                        targets, payload, node, channels, items, queue, queued, starting, best
                    )
                    queued = 0
        if queued:
            best = _scan_picked(
                targets, payload, node, channels, items, queue, queued, starting, best
            )
    return best


@inline
def search_sums(
    targets: Any,
    payload: np.ndarray,
    node: TreeNode,
    channels: Channels,
    buffers: Buffers,
    lanes: Lanes,
    best: Best,
) -> Best:
    """Return the best (gain, tag) among `best` and every split of the lanes."""
    if node.size > _SORTED:
        return _search_bins(targets, payload, node, channels, buffers, lanes, best)
    sort_keys(buffers.keys, lanes.stride, node.start, node.size, buffers.items)
    sums = buffers.sums
    for at in range(0, _DS + targets.channel_count(node) * LANES, LANES):
        store(sums, at, splat(0.0, LANES))
    gain, cut = _scan(targets, payload, node, channels, buffers.items, node.size, sums, lanes.sign)
    gain = where(iota(np.int64, LANES) < lanes.used, gain, NO_GAIN)
    return better(node, best, gain, lanes.tag + cut)
