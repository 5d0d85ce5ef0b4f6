"""Sort each lane of a sequence of vectors, with Batcher's merge exchange."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
    convert,
    load,
    maximum,
    minimum,
    reinterpret,
    stack_array,
    store,
    transpose,
)
from fastml_kernels.runtime.vector.packing import unfused
from fastml_kernels.tree.state import LANES

# Items are compared as float64, for which every CPU has a vector minimum; biased, they are normal.
_BIAS = 1 << 52
PADDING = 0x7FE << 52  # above every item
_TABULATED = 64  # short loops mispredict, so short networks are read from a table


def _tabulate() -> tuple[np.ndarray, np.ndarray]:
    """Cut the network for _TABULATED items down to each length, in the order of `sort_lanes`."""
    pairs, top = [], _TABULATED // 2
    for p in (top >> k for k in range(top.bit_length())):
        for q in (2 * top >> k for k in range((top // p).bit_length())):
            distance, bit = (p, 0) if q > top else (q - p, p)
            pairs += [(i, i + distance) for i in range(_TABULATED - distance) if i & p == bit]
    full = np.array(pairs, np.uint8)
    networks = [full[full[:, 1] < length] for length in range(_TABULATED + 1)]
    return np.concatenate(networks), np.cumsum([0, *map(len, networks)])


_PAIRS, _STARTS = _tabulate()


@inline
def as_item(key: Any, position: Any) -> Any:
    """Join an int64 key of up to 2**30 + 2 and a position, which is the item's low half."""
    return (key << 32) + (position + _BIAS)


@inline
def item_key(item: Any) -> Any:
    """Return the key of an item."""
    return (item - _BIAS) >> 32


@inline
def _exchange(items: np.ndarray, i: int, j: int) -> None:
    # The fence keeps LLVM from making masked stores of this, which are slow on AMD.
    a = unfused(reinterpret(load(items, i * LANES, LANES), np.float64))
    b = unfused(reinterpret(load(items, j * LANES, LANES), np.float64))
    store(items, i * LANES, reinterpret(minimum(a, b), np.int64))
    store(items, j * LANES, reinterpret(maximum(b, a), np.int64))


@helper
def sort_lanes(items: np.ndarray, length: int) -> None:
    """Sort the first `length` vectors of `items`, lane by lane."""
    keep_small()
    if length <= _TABULATED:
        for pair in range(np.uint64(_STARTS[length]), np.uint64(_STARTS[length + 1])):
            _exchange(items, _PAIRS[pair, 0], _PAIRS[pair, 1])
        return
    top = _TABULATED
    while 2 * top < length:
        top *= 2
    p = top
    while p:
        q, distance, bit = 2 * top, p, 0
        while q > p:
            i = bit
            while i + distance < length:
                _exchange(items, i, i + distance)
                i += 1 + ((i + 1 ^ bit) & p)
            q >>= 1
            distance, bit = q - p, p
        p >>= 1


@inline
def sort_keys(keys: np.ndarray, stride: int, start: int, size: int, items: np.ndarray) -> None:
    """Fill `items` with each lane's keys and positions, in ascending order."""
    square = stack_array(64, np.int32)
    for first in range(0, size, LANES):
        for lane in range(LANES):
            store(square, lane * LANES, load(keys, lane * stride + first, LANES))
        transpose(square, LANES)
        for i in range(LANES):
            key = convert(load(square, i * LANES, LANES), np.int64)
            store(items, (first + i) * LANES, as_item(key, start + first + i))
    sort_lanes(items, size)
