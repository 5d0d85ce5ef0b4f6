"""Sort each lane of a sequence of vectors, with Batcher's merge exchange."""

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import convert, gather, iota, load, maximum, minimum, store
from fastml_kernels.tree.state import LANES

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
def _exchange(items: np.ndarray, i: int, j: int) -> None:
    a, b = load(items, i * LANES, LANES), load(items, j * LANES, LANES)
    store(items, i * LANES, minimum(a, b))
    store(items, j * LANES, maximum(a, b))


@helper
def sort_lanes(items: np.ndarray, length: int) -> None:
    """Sort the first `length` vectors of `items`, lane by lane."""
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
    """Fill `items` with each lane's key << 32 | position, in ascending order."""
    firsts = iota(np.int64, LANES) * stride
    for i in range(size):
        store(items, i * LANES, convert(gather(keys, firsts + i), np.int64) << 32 | start + i)
    sort_lanes(items, size)
