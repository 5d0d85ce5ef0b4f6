"""The exact best split of up to eight orderings of a node, for criteria built on sums.

A small node is sorted, all lanes at once, and scanned. A large one is dropped into bins that span
its own keys, which scores every split between two bins and bounds those inside each. Only bins
whose bound reaches the best gain so far are sorted and scanned; a crowded one is binned again.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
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
    where,
)
from fastml_kernels.runtime.vector.listed import store_packed
from fastml_kernels.tree.network import as_item
from fastml_kernels.tree.scan import (
    COUNT,
    DS,
    SORTED,
    WEIGHT,
    Best,
    right_weight,
    rounded_gain,
    scan_halves,
    scan_picked,
    scan_whole,
)
from fastml_kernels.tree.state import (
    CENTRE,
    LANES,
    NO_GAIN,
    Lanes,
    TreeNode,
    better,
)

MAX_BINS = 256
CHUNK = 64  # rows that are binned together
_FEW_CHANNELS = 6
_WINDOWS = 80  # each of the lanes has fewer than 8 crowded ranges
_U = np.uint64


def buffer_sizes(n_rows: int, n_channels: int, bin_size: int) -> tuple[int, int, int]:
    """Return the lengths of `items`, `bins` and `sums`."""
    n_bins = min(MAX_BINS, max(16, (1 << 16) // n_channels)) + 3
    return (
        (n_rows // 8 + MAX_BINS + 1) * LANES,
        n_bins * bin_size,
        (n_bins + 1) * (n_channels + 4) * LANES,
    )


@inline
def _add(bins: np.ndarray, at: int, amount: Any) -> None:
    store(bins, at, load(bins, at, len(amount)) + amount)


@helper
def _fill(search: Any, plan: np.ndarray, used: int, n_bins: int) -> None:
    """Add every row to its bin in each lane. `plan` has the lanes' offsets, bases and shifts."""
    keep_small()
    targets, payload, node, channels = search.targets, search.payload, search.node, search.channels
    keys, bins = search.buffers.keys, search.buffers.bins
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
            for i in range(0, count, 4):
                for lane in range(used):
                    at = lane * CHUNK + i
                    _add(bins, places[_U(at)], targets.staged(amounts, i))
                    _add(bins, places[_U(at + 1)], targets.staged(amounts, i + 1))
                    _add(bins, places[_U(at + 2)], targets.staged(amounts, i + 2))
                    _add(bins, places[_U(at + 3)], targets.staged(amounts, i + 3))


@helper
def _score_bins(
    search: Any, n_bins: int, last: Any, sums: np.ndarray, sign: Any
) -> tuple[Any, Any]:
    """Return each lane's best gain between bins, and the bin before it.

    Line b of `sums` receives the sums left of bin b, then the bin's bound as a fraction.
    """
    keep_small()
    targets, node, bins = search.targets, search.node, search.buffers.bins
    table, criterion, line = search.channels.table, targets.criterion, (node.n_channels + 4) * LANES
    zero = splat(0.0, LANES)
    for at in range(0, line, LANES):
        store(sums, at, zero)
    left, count, best, chosen = zero, zero, zero + NO_GAIN, like(last, 0)
    for b in range(n_bins):
        at, source = b * line, b * targets.bin_size(node)
        weight, rows = targets.bin_totals(bins, source, node)
        before, left, count = left, left + weight, count + rows
        right, terms, bounds, d = right_weight(node, left), zero, zero, zero
        for c in range(targets.channel_count(node)):
            change, swing = targets.bin_channel(bins, source, table, c, weight)
            d, centre = load(sums, at + DS + c * LANES, LANES), table[_U(c), CENTRE]
            middle = d + change * 0.5
            bounds += criterion.term_bound(middle, swing * 0.5, before, right, centre, node.reach)
            d += change
            store(sums, at + line + DS + c * LANES, d)
            terms += criterion.term(d, left, right, centre)
        store(sums, at + line + WEIGHT, left)
        store(sums, at + line + COUNT, count)
        numerator, denominator = criterion.gain_bound(bounds, before, right, node.reach)
        store(sums, at + line - 2 * LANES, where((weight > 0.0) & (last >= b), numerator, -np.inf))
        store(sums, at + line - LANES, denominator)
        centre = table[_U(node.n_channels - 1), CENTRE]
        gain = rounded_gain(targets, node, centre, terms, left, count, d, sign)
        wins = (gain > best) & (last > b)
        best, chosen = where(wins, gain, best), where(wins, b, chosen)
    return best, chosen


@helper
def _pick(
    keys: np.ndarray, offset: int, size: int, low: int, width: int, picks: np.ndarray
) -> tuple[int, int, int]:
    """List the rows whose key is in [low, low + width); return their count, least and top key."""
    keep_small()
    count, place = 0, iota(np.int32, 8)
    for i in range(0, size, 8):
        inside = reinterpret(load(keys, offset + i, 8) - low, np.uint32) < width
        count += store_packed(picks, count, mask_bits(inside & (place < size)), place)
        place += 8
    least, top, i = low + width, low, 0
    while i < count:
        key = keys[_U(offset + picks[_U(i)])]
        least, top, i = min(least, key), max(top, key), i + 1
    return count, least, top


@inline
def _bin_bits(node: TreeNode, sums: np.ndarray) -> int:
    """Choose about 2 sqrt(size) bins, for which a bound is close to the gains of pure noise."""
    most = min(MAX_BINS, len(sums) // ((node.n_channels + 4) * LANES) - 4)
    return min(63 - leading_zeros(most), (67 - leading_zeros(node.size)) >> 1)


@helper
def _search_bins(search: Any, lanes: Lanes, best: Best) -> Best:
    keep_small()
    node, buffers = search.node, search.buffers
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
        _fill(search, plan, used, n_bins)
        gain, chosen = _score_bins(search, n_bins, last, sums, sign)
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
                    items[_U(i * LANES + queued)] = as_item(
                        np.int64(keys[_U(offset + row)]), node.start + row
                    )
                    i += 1
                i = 0
                while i < line:
                    starting[_U(i + queued)] = sums[_U(b * line + i + k)]
                    i += LANES
                queue[queued], queue[LANES + queued] = count, tag[k]
                queue[2 * LANES + queued] = sign[k]
                queued += 1
                if queued == LANES:
                    best = scan_picked(search, queue, queued, best)
                    queued = 0
        if queued:
            best = scan_picked(search, queue, queued, best)
    return best


@inline
def search_sums(search: Any, lanes: Lanes, best: Best) -> Best:
    """Return the best (gain, tag) among `best` and every split of the lanes."""
    one_cut = (lanes.high - lanes.low == 1) | (iota(np.int64, LANES) >= lanes.used)
    if mask_bits(~one_cut) == 0 and search.targets.orderings(search.node) <= _FEW_CHANNELS:
        return scan_halves(search, lanes, best)
    if search.node.size > SORTED:
        return _search_bins(search, lanes, best)
    return scan_whole(search, lanes, best)
