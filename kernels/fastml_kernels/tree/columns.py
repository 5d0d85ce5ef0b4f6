"""The splitters, as plug-ins that turn a feature of a node's rows into integer keys.

Key 0 means missing, and the search tries every cut between two keys. For the best split the keys
are ranks. For a random split they are only 1 and 2, the sides of a drawn threshold, so both
splitters share the search, its rules and its treatment of missing values.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.random import random_bits, random_uniform
from fastml_kernels.runtime.vector import (
    convert,
    gather,
    iota,
    largest,
    like,
    load,
    mask_bits,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    where,
)
from fastml_kernels.tree.state import MEAN, OUTPUT, TreeNode

_U = np.uint64
_KEY_SCALE = 2.0**28


@inline
def load_rows(rows: np.ndarray, at: int, stop: int) -> Any:
    """Load 16 row numbers; lanes from `stop` on repeat the first, to stay inside the node."""
    return where(iota(np.int32, 16) < stop - at, load(rows, at, 16), rows[_U(at)])


@plugin
class RankColumns(NamedTuple):
    """Ranks from 1 up, or a category's level + 1, packed one, two or four to a word."""

    words: np.ndarray  # int32
    layout: np.ndarray  # (n_features, 2): the first word, and log2 of the codes in a word

    def over(self, words: np.ndarray, layout: np.ndarray) -> Any:
        return RankColumns(words, layout)

    def orders_levels(self) -> bool:
        return True

    def fetch(self, feature: int, rows: Any) -> Any:
        words, packing = self.words[self.layout[_U(feature), 0] :], self.layout[_U(feature), 1]
        if packing == 0:
            return gather(words, rows)
        shift = (rows << (5 - packing)) & 31
        return (gather(words, rows >> packing) >> shift) & ((1 << (32 >> packing)) - 1)

    def load_keys(
        self,
        feature: int,
        categorical: bool,
        seed: int,
        rows: np.ndarray,
        node: TreeNode,
        keys: np.ndarray,
        spare: np.ndarray,
    ) -> tuple[int, int, float]:
        """Write the keys; return the least, the greatest, and the threshold if one was drawn."""
        least, top = splat(np.int32(2**31 - 1), 16), splat(np.int32(0), 16)
        for i in range(0, node.size, 16):
            key = self.fetch(feature, load_rows(rows, node.start + i, node.start + node.size))
            store(keys, i, key)
            least, top = minimum(least, key), maximum(top, key)
        return np.int64(smallest(least)), np.int64(largest(top)), np.nan


@plugin
class RandomColumns(NamedTuple):
    """Columns of values. Each level of a category draws its side."""

    words: np.ndarray  # float32 or float64
    layout: np.ndarray

    def over(self, words: np.ndarray, layout: np.ndarray) -> Any:
        return RandomColumns(words, layout)

    def orders_levels(self) -> bool:
        return False

    def fetch(self, feature: int, rows: Any) -> Any:
        return gather(self.words[self.layout[_U(feature), 0] :], rows)

    def load_keys(
        self,
        feature: int,
        categorical: bool,
        seed: int,
        rows: np.ndarray,
        node: TreeNode,
        keys: np.ndarray,
        spare: np.ndarray,
    ) -> tuple[int, int, float]:
        least = like(load(self.words, 0, 16), np.inf)
        top, missing = -least, _U(0)
        for i in range(0, node.size, 16):
            x = self.fetch(feature, load_rows(rows, node.start + i, node.start + node.size))
            store(spare, i, convert(x, np.float64))
            least, top, missing = minimum(least, x), maximum(top, x), missing | mask_bits(x != x)  # noqa: PLR0124
        low, high, share = (
            np.float64(smallest(least)),
            np.float64(largest(top)),
            random_uniform(seed, 0),
        )
        threshold = low * (1.0 - share) + high * share
        threshold = threshold if low <= threshold < high else low
        if categorical and low < high:
            _draw_sides(spare, node.size, seed)
            threshold = 0.5
        for i in range(0, node.size, 16):
            value, one = load(spare, i, 16), splat(np.int32(1), 16)
            store(keys, i, where(value > threshold, 2, where(value <= threshold, one, 0)))
        return (0 if missing else 1), np.int64(low <= high) + np.int64(low < high), threshold


@helper
def _draw_sides(levels: np.ndarray, size: int, seed: int) -> None:
    """Replace levels, of which two differ, by random sides 0 and 1 that are not all the same."""
    seen, last = 0, 0
    while seen != 3:
        seen, seed, last = 0, seed + 1, -1
        while seen != 3 and last + 1 < size:
            last += 1
            if levels[last] >= 0.0:
                seen |= 1 << np.int64(random_bits(seed, levels[last]) >> _U(63))
    for i in range(0, size, 8):
        level = load(levels, i, 8)
        side = convert(random_bits(seed, maximum(like(level, 0.0), level)) >> 63, np.float64)
        store(levels, i, where(level >= 0.0, side, level))


@helper
def place_missing(keys: np.ndarray, size: int, top: int, last: bool) -> tuple[int, int, int]:
    """Give missing rows the key next to the others, after or before; return low, high and it."""
    least = splat(np.int32(top), 16)
    for i in range(0, size, 16):
        key = load(keys, i, 16)
        least = minimum(least, where(key == 0, top, key))
    low = np.int64(smallest(least))
    missing = top + 1 if last else low - 1
    for i in range(0, size, 16):
        key = load(keys, i, 16)
        store(keys, i, where(key == 0, missing, key))
    return min(low, missing), max(top, missing), missing


@helper
def order_levels(
    targets: Any,
    payload: np.ndarray,
    node: TreeNode,
    table: np.ndarray,
    c: int,
    keys: np.ndarray,
    low: int,
    high: int,
    sums: np.ndarray,
) -> tuple[int, int, int]:
    """Replace level codes by their rows' mean in channel c, as an integer; missing is a level.

    Returns the least and the greatest key, and that of the missing rows or -1.
    """
    dense = high - low < node.size
    for i in range(high - low + 1 if dense else node.size):
        store(sums, 2 * (low + i if dense else keys[_U(i)]), splat(0.0, 2))
    line = np.int64(table[c, OUTPUT]) + 1
    for i in range(node.size):
        at, level = _U(node.start + i), 2 * keys[_U(i)]
        residual = targets.measure(table, c, payload[_U(line), at]) - table[_U(c), MEAN]
        both = where(iota(np.int64, 2) == 0, 1.0, splat(residual, 2)) * payload[0, at]
        store(sums, level, load(sums, level, 2) + both)
    least, top, missing = (
        splat(np.int32(2**31 - 1), 8),
        splat(np.int32(0), 8),
        splat(np.int32(-1), 8),
    )
    for i in range(0, (node.size + 15) & -16, 8):
        code = load(keys, i, 8)
        mean = gather(sums, 2 * code + 1) / (gather(sums, 2 * code) * node.reach)
        mean = minimum(maximum(like(mean, -1.0), mean), 1.0)
        # The lowest bit parts one level from the rest, in case all means are equal.
        key = convert(mean * _KEY_SCALE + (_KEY_SCALE + 0.3), np.int32) * 2
        key = where(code == low, key + 1, key)
        store(keys, i, key)
        least, top, missing = minimum(least, key), maximum(top, key), where(code == 0, key, missing)
    return np.int64(smallest(least)), np.int64(largest(top)), np.int64(largest(missing))
