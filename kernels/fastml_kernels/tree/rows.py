"""Moving a node's rows: the partition after a split, and the copy of a subtree into cache."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    store_compressed,
    store_first,
    total,
    where,
)
from fastml_kernels.tree.columns import load_rows

_U = np.uint64


@inline
def _partition_line(
    line: np.ndarray, start: int, size: int, keys: np.ndarray, cut: int, spare: np.ndarray
) -> int:
    left = right = 0
    for i in range(0, size, 8):
        values, present = load(line, start + i, 8), iota(np.int32, 8) < size - i
        goes_left = load(keys, i, 8) <= cut
        left += store_compressed(line, start + left, present & goes_left, values)
        right += store_compressed(spare, right, present & ~goes_left, values)
    for i in range(0, right, 8):
        store_first(line, start + left + i, right - i, load(spare, i, 8))
    return left


@helper
def partition(
    rows: np.ndarray,
    payload: np.ndarray,
    start: int,
    size: int,
    keys: np.ndarray,
    cut: int,
    spare_rows: np.ndarray,
    spare_values: np.ndarray,
) -> tuple[int, float, int, int]:
    """Move the rows with key <= cut to the front, keeping their order, which is X's.

    Returns their number and weight, and the two rows whose keys lie next to the cut.
    """
    weight, below, above = splat(0.0, 8), splat(0, 8), splat((1 << 63) - 1, 8)
    for i in range(0, size, 8):
        key, present = load(keys, i, 8), iota(np.int32, 8) < size - i
        item = convert(key, np.int64) << 32 | convert(load(rows, start + i, 8), np.int64)
        left, right = present & (key <= cut), present & (key > cut)
        below, above = (
            where(left, maximum(below, item), below),
            where(right, minimum(above, item), above),
        )
        weight += where(left, load(payload, start + i, 8), 0.0)
    for line in range(len(payload)):
        _partition_line(payload, line * payload.shape[1] + start, size, keys, cut, spare_values)
    count = _partition_line(rows, start, size, keys, cut, spare_rows)
    return count, total(weight), np.int32(largest(below)), np.int32(smallest(above))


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
    stride = (stop - start + 15) & -16 | 16
    for k in range(len(features)):
        feature = features[k]
        block.layout[feature, 0], block.layout[feature, 1] = k * stride, 0
        for i in range(0, stop - start, 16):
            store(
                block.words,
                k * stride + i,
                columns.fetch(feature, load_rows(rows, start + i, stop)),
            )
    for i in range(0, stop - start, 16):
        store(origins, i, load(rows, start + i, 16))
        store_first(rows, start + i, stop - start - i, iota(np.int32, 16) + i)


@helper
def leave_block(rows: np.ndarray, start: int, stop: int, origins: np.ndarray) -> None:
    """Give the rows their numbers in X again."""
    while start < stop:
        rows[_U(start)] = origins[_U(rows[_U(start)])]
        start += 1
