"""Moving a node's rows: the partition after a split, and the copy of a subtree into cache."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
    convert,
    largest,
    load,
    mask_bits,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    total,
    where,
)
from fastml_kernels.runtime.vector.listed import store_packed
from fastml_kernels.tree.columns import list_rows
from fastml_kernels.tree.state import as_int

_U = np.uint64
_TOP = 2**31 - 1


@inline
def _partition_line(line: np.ndarray, keys: np.ndarray, cut: int, spare: np.ndarray) -> None:
    left = 0
    for i in range(len(line)):
        line[_U(left)] = spare[_U(i - left)] = line[i]
        left += keys[i] <= cut
    for i in range(len(line) - left):
        line[_U(left + i)] = spare[i]


@helper
def partition(search: Any, rows: np.ndarray, cut: int) -> tuple[int, float, Any, Any]:
    """Move the node's rows with key <= cut to the front, keeping their order, which is X's.

    Returns their number and weight, and the two rows whose keys lie next to the cut.
    """
    keep_small()
    payload, start, size = search.payload, search.node.start, search.node.size
    keys, later, spare = search.buffers.keys, search.buffers.picks, search.draw.spare
    for line in range(2, search.targets.n_outputs() + 1):
        _partition_line(payload[line, start : start + size], keys, cut, spare)
    # Rows that go right wait in `later`, with their weights in `spare` and their targets after.
    line, half, whole, left = payload.shape[1], size + 8, size & -8, 0
    weight, below, above = 0.0, -1, _TOP << 32
    if whole:
        weights, lower, upper = splat(0.0, 8), splat(np.int32(-1), 8), splat(np.int32(_TOP), 8)
        lower_row, upper_row = upper, upper
        for i in range(0, whole, 8):
            key, row = load(keys, i, 8), load(rows, start + i, 8)
            w, y = load(payload, start + i, 8), load(payload, line + start + i, 8)
            own, other = where(key > cut, -1, key), where(key > cut, key, _TOP)
            lower_row, lower = where(own > lower, row, lower_row), maximum(lower, own)
            upper_row, upper = where(other < upper, row, upper_row), minimum(upper, other)
            weights, right = weights + where(key > cut, 0.0, w), mask_bits(key > cut)
            store_packed(later, i - left, right, row)
            store_packed(spare, i - left, right, w)
            store_packed(spare, half + i - left, right, y)
            store_packed(payload, start + left, ~right, w)
            store_packed(payload, line + start + left, ~right, y)
            left += store_packed(rows, start + left, ~right, row)
        weight = total(weights)
        below = largest(convert(lower, np.int64) << 32 | convert(lower_row, np.int64))
        above = smallest(convert(upper, np.int64) << 32 | convert(upper_row, np.int64))
    for i in range(whole, size):
        at, to, aside = _U(start + i), _U(start + left), _U(i - left)
        row, w, y, goes_left = rows[at], payload[0, at], payload[1, at], keys[_U(i)] <= cut
        rows[to], payload[0, to], payload[1, to] = row, w, y
        later[aside], spare[aside], spare[_U(half) + aside] = row, w, y
        item, side = as_int(keys[_U(i)]) << 32 | row, as_int(goes_left)
        below, above = max(below, item | side - 1), min(above, item | -side & _TOP << 32)
        weight, left = weight + w * side, left + side
    right = size - left
    for i in range(0, right if right >= 8 else 0, 8):
        i = min(i, right - 8)
        store(rows, start + left + i, load(later, i, 8))
        store(payload, start + left + i, load(spare, i, 8))
        store(payload, line + start + left + i, load(spare, half + i, 8))
    for i in range(right & 7 if right < 8 else 0):
        to = _U(start + left + i)
        rows[to], payload[0, to], payload[1, to] = later[i], spare[i], spare[_U(half + i)]
    return left, weight, np.int32(below), np.int32(above)


@helper
def enter_block(
    columns: Any,
    block: Any,
    features: np.ndarray,
    rows: np.ndarray,
    start: int,
    stop: int,
    origins: np.ndarray,
) -> None:
    """Copy the rows' features into `block` and renumber them; `origins` keeps the old numbers."""
    keep_small()
    stride = (stop - start + 15) & -16 | 16
    list_rows(rows, start, stop - start, origins)
    for k in range(len(features)):
        feature = features[k]
        first, packing = columns.layout[feature, 0], columns.layout[feature, 1]
        block.layout[feature, 0], block.layout[feature, 1] = k * stride, 0
        for i in range(0, stop - start, 8):
            store(block.words, k * stride + i, columns.fetch(first, packing, origins, i))
    for i in range(stop - start):
        rows[_U(start + i)] = i


@helper
def leave_block(rows: np.ndarray, start: int, stop: int, origins: np.ndarray) -> None:
    """Give the rows their numbers in X again."""
    while start < stop:
        rows[_U(start)] = origins[_U(rows[_U(start)])]
        start += 1
