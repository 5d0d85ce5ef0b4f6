"""Points that passed a screen and wait to be measured.

Measuring means a trip to memory, so it is put off. When a query's list fills, the most promising
points go first; the tighter limit that they give then strikes out most of the others.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.coding import CodedRow, code_row
from fastml_kernels.distance.sieves import SIFTED
from fastml_kernels.distance.tile import empty_codes, scalar_dtype
from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import (
    count_bits,
    iota,
    lanes,
    largest,
    like,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
    where,
)
from fastml_kernels.runtime.vector.packing import compress

_U = np.uint64
OVERHANG = 96  # room for one more panel, and for a whole vector stored at the end
_LEAST_SIFTED_FEATURES = 48  # narrower rows are as quickly measured


class Candidates(NamedTuple):
    """Scratch for the queries in progress, one slot each."""

    codes: np.ndarray  # (slots, units)
    sums: np.ndarray  # (slots, 4), a CodedRow
    limits: np.ndarray  # (slots,)
    counts: np.ndarray  # (slots,)
    values: np.ndarray  # (slots, room), the screen's
    rows: np.ndarray  # (slots, room)


class Search(NamedTuple):
    """What is searched, for which queries, into what."""

    screen: Any
    sieve: Any  # holds the points X and the queries Q
    collector: Any
    waiting: Candidates


def empty_candidates(screen: Any, n_slots: int, capacity: int) -> Candidates:
    """Return scratch whose lists hold `capacity` points before they must be settled."""
    dtype, shape = scalar_dtype(screen), (n_slots, capacity + OVERHANG)
    return Candidates(
        empty_codes(screen, n_slots),
        np.empty((n_slots, 4)),
        np.zeros(n_slots, dtype),
        np.empty(n_slots, np.int64),
        np.empty(shape, dtype),
        np.empty(shape, np.int32),
    )


@inline
def coded_query(waiting: Candidates, slot: int) -> CodedRow:
    """Return the sums that `open_slot` recorded."""
    sums = waiting.sums[_U(slot)]
    return CodedRow(sums[0], sums[1], sums[2], sums[3])


@helper
def open_slot(search: Search, slot: int, q: int, out: int) -> None:
    """Code query q into a slot, with an empty list; `out` is its row in the collector."""
    screen, waiting = search.screen, search.waiting
    query = code_row(screen, search.sieve.Q, q, waiting.codes, slot)
    for unit in range(screen.panels.shape[1]):
        waiting.codes[slot, unit] = screen.flip(waiting.codes[slot, unit])
    sums = waiting.sums[slot]
    sums[0], sums[1], sums[2], sums[3] = query
    search.collector.begin(out)
    waiting.counts[slot] = 0
    waiting.limits[slot] = screen.limit(query, search.collector.bound(out))


@inline
def append(
    values: np.ndarray, rows: np.ndarray, count: int, mask: Any, value: Any, row: Any
) -> int:
    """Add the lanes of `value` and `row` that a mask selects to a list; return its new length."""
    store(values, count, compress(mask, value))
    store(rows, count, compress(mask, row))
    return count + count_bits(mask_bits(mask))


@helper
def strike_out(waiting: Candidates, slot: int, first: int) -> None:
    """Drop a list's points before place `first`, and those that the limit has overtaken."""
    values, rows, count, left = waiting.values[slot], waiting.rows[slot], waiting.counts[slot], 0
    for at in range(first, count, lanes(values)):
        value, row = load(values, at), load(rows, at, lanes(values))
        keep = (value <= waiting.limits[slot]) & (iota(np.int32, lanes(values)) < count - at)
        left = append(values, rows, left, keep, value, row)
    waiting.counts[slot] = left


@helper
def _cut(values: np.ndarray, count: int, wanted: int) -> Any:
    """Return, by bisection, a value that `wanted` or a few more of the list do not exceed."""
    width = lanes(values)
    for at in range(count, count + width):
        values[at] = values[0]
    least = most = splat(values[0], width)
    for at in range(0, count, width):
        least, most = minimum(least, load(values, at)), maximum(most, load(values, at))
    low, high = smallest(least), largest(most)
    for _ in range(12 if count > wanted + 2 else 0):
        guess, below = like(low, low / 2 + high / 2), 0
        for at in range(0, count, width):
            listed = iota(np.int32, width) < count - at
            below += count_bits(mask_bits((load(values, at) <= guess) & listed))
        low, high = where(below < wanted, guess, low), where(below < wanted, high, guess)
        if wanted <= below <= wanted + wanted // 8 + 1:
            break
    return high


@helper
def _measure_up_to(search: Search, worker: int, slot: int, q: int, out: int, cut: Any) -> int:
    """Measure the listed points with values up to `cut`; return how many were not kept."""
    X, sieve, waiting, collector = search.sieve.X, search.sieve, search.waiting, search.collector
    values, rows, count = waiting.values[slot], waiting.rows[slot], waiting.counts[slot]
    # Bring them to the front; the list's order does not matter.
    chosen = 0
    for at in range(_U(count)):
        value, row = values[at], rows[at]
        values[at], rows[at] = values[_U(chosen)], rows[_U(chosen)]
        values[_U(chosen)], rows[_U(chosen)] = value, row
        chosen += value <= cut
    d, line, wasted, last = X.shape[1], 64 // X.itemsize, 0, chosen - 1
    lead = 4 * SIFTED if d <= line else SIFTED
    for first in range(-lead, chosen, SIFTED):
        for ahead in range(first + lead, min(chosen, first + lead + SIFTED)):
            for j in range(0, min(d, 16 * line) + line - 1, line):
                prefetch(X, rows[_U(ahead)] * d + min(j, d - 1))
        if first < 0:
            continue
        passed, bound = _U(2**SIFTED - 1), collector.bound(out)
        if d >= _LEAST_SIFTED_FEATURES and bound < np.inf:
            second, third = _U(minimum(first + 1, last)), _U(minimum(first + 2, last))
            four = rows[_U(first)], rows[second], rows[third], rows[_U(minimum(first + 3, last))]
            passed = sieve.sift(q, four, sieve.limit(bound))
        wasted += min(SIFTED, chosen - first)
        while passed and first + lowest_bit(passed) < chosen:
            index = np.int64(rows[_U(first + lowest_bit(passed))])
            wasted -= collector.offer(worker, out, sieve.distance(q, index), index)
            passed &= passed - _U(1)
    waiting.limits[slot] = search.screen.limit(coded_query(waiting, slot), collector.bound(out))
    strike_out(waiting, slot, chosen)
    return wasted


@helper
def settle(search: Search, worker: int, slot: int, q: int, out: int, most_left: int) -> int:
    """Measure points until at most `most_left` wait; return how many were measured in vain."""
    waiting, wanted, wasted = search.waiting, search.collector.wanted(), 0
    while waiting.counts[slot] > most_left:
        count = waiting.counts[slot]
        cut = _cut(waiting.values[slot], count, wanted or count)
        wasted += _measure_up_to(search, worker, slot, q, out, cut)
        wanted *= 4
    return wasted
