"""The splitters, as plug-ins that turn a feature of a node's rows into integer keys.

Key 0 means missing, and the search tries every cut between two keys. For the best split the keys
are ranks. For a random split they are only 1 and 2, the sides of a drawn threshold, so both
splitters share the search, its rules and its treatment of missing values.

Lists of rows and of keys are filled up to a multiple of eight with copies of one of their entries.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.random import random_bits, random_uniform
from fastml_kernels.runtime.vector import (
    convert,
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
from fastml_kernels.runtime.vector.listed import gather_listed
from fastml_kernels.tree.state import LEVELS, MEAN, OUTPUT, as_int

UNSEARCHED = -1
_FEW_LEVELS = 32
_FEW_ROWS = 16  # too few to tell a column of many levels from noise
_U = np.uint64
_KEY_SCALE = 2.0**28


@inline
def list_rows(rows: np.ndarray, start: int, size: int, members: np.ndarray) -> None:
    """Copy a node's row numbers to `members`."""
    for i in range(0, size, 8):
        present = iota(np.int32, 8) < size - i
        store(members, i, where(present, load(rows, start + i, 8), rows[_U(start)]))


@plugin
class NoShortcut(NamedTuple):
    """Every feature is searched through the keys of all rows. `SparseShortcut` does better."""

    def enter(self, columns: Any, draw: Any, size: int, tried: int) -> None:
        pass

    def lacks(self, search: Any, feature: int) -> bool:
        return False

    def offer(self, search: Any, feature: int, seed: int, tag: int) -> int:
        return UNSEARCHED

    def finish(self, search: Any, best: Any) -> Any:
        return best


@plugin
class RankColumns(NamedTuple):
    """Ranks from 1 up, or a category's level + 1, packed one, two or four to a word."""

    words: np.ndarray  # int32, with one to spare
    layout: np.ndarray  # (n_features, 2): the first word, and log2 of the codes in a word
    shortcut: Any = NoShortcut()

    def over(self, words: np.ndarray, layout: np.ndarray) -> Any:
        return RankColumns(words, layout, self.shortcut)

    def dense(self) -> Any:
        return self

    def orders_levels(self) -> bool:
        return True

    def fetch(self, first: int, packing: int, rows: np.ndarray, at: int) -> Any:
        if packing == 0:
            return gather_listed(self.words, first, rows, at)
        if packing == 1:
            return gather_listed(self.words, first, rows, at, 2) & 0xFFFF
        return gather_listed(self.words, first, rows, at, 1) & 0xFF

    def load_keys(
        self, feature: int, seed: int, draw: Any, rows: np.ndarray, size: int, keys: np.ndarray
    ) -> tuple[int, int, float]:
        """Write the keys; return the least, the greatest, and the threshold if one was drawn."""
        least, top = splat(np.int32(2**31 - 1), 8), splat(np.int32(0), 8)
        first, packing = self.layout[_U(feature), 0], self.layout[_U(feature), 1]
        for i in range(0, size, 8):
            key = self.fetch(first, packing, rows, i)
            store(keys, i, key)
            least, top = minimum(least, key), maximum(top, key)
        return as_int(smallest(least)), as_int(largest(top)), np.nan


@plugin
class RandomColumns(NamedTuple):
    """Columns of values. Each level of a category draws its side."""

    words: np.ndarray  # float32 or float64
    layout: np.ndarray
    shortcut: Any = NoShortcut()

    def over(self, words: np.ndarray, layout: np.ndarray) -> Any:
        return RandomColumns(words, layout, self.shortcut)

    def dense(self) -> Any:
        return self

    def orders_levels(self) -> bool:
        return False

    def fetch(self, first: int, packing: int, rows: np.ndarray, at: int) -> Any:
        return gather_listed(self.words, first, rows, at)

    def load_keys(
        self, feature: int, seed: int, draw: Any, rows: np.ndarray, size: int, keys: np.ndarray
    ) -> tuple[int, int, float]:
        least, first = like(load(self.words, 0, 8), np.inf), self.layout[_U(feature), 0]
        top, missing, spare = -least, _U(0), draw.values
        for i in range(0, size, 8):
            x = self.fetch(first, 0, rows, i)
            store(spare, i, x)
            least, top, missing = minimum(least, x), maximum(top, x), missing | mask_bits(x != x)  # noqa: PLR0124
        low, high = np.float64(smallest(least)), np.float64(largest(top))
        share = random_uniform(seed, 0)
        threshold: float = np.float64(convert(low * (1.0 - share) + high * share, spare))
        threshold = threshold if low <= threshold < high else low
        if draw.traits[_U(feature), LEVELS] and low < high:
            _draw_sides(spare, size, seed)
            threshold = 0.5
        for i in range(0, size, 8):
            value, one = load(spare, i, 8), splat(np.int32(1), 8)
            store(keys, i, where(value > threshold, 2, where(value <= threshold, one, 0)))
        return (0 if missing else 1), as_int(low <= high) + as_int(low < high), threshold


@helper
def _draw_sides(levels: np.ndarray, size: int, seed: int) -> None:
    """Replace levels, of which two differ, by random sides 0 and 1 that are not all the same."""
    keep_small()
    seen, last = 0, 0
    while seen != 3:
        seen, seed, last = 0, seed + 1, -1
        while seen != 3 and last + 1 < size:
            last += 1
            if levels[last] >= 0.0:
                seen |= 1 << as_int(random_bits(seed, levels[last]) >> _U(63))
    for i in range(0, size, 8):
        level = load(levels, i, 8)
        side = convert(random_bits(seed, maximum(like(level, 0.0), level)) >> 63, levels)
        store(levels, i, where(level >= 0.0, side, level))


@helper
def place_missing(keys: np.ndarray, size: int, top: int, last: bool) -> tuple[int, int, int]:
    """Give missing rows the key next to the others, after or before; return low, high and it."""
    keep_small()
    least = splat(np.int32(top), 8)
    for i in range(0, size, 8):
        key = load(keys, i, 8)
        least = minimum(least, where(key == 0, top, key))
    low = as_int(smallest(least))
    missing = top + 1 if last else low - 1
    for i in range(0, size, 8):
        store(keys, i, load(keys, i, 8) | where(load(keys, i, 8) == 0, like(least, missing), 0))
    return min(low, missing), max(top, missing), missing


@helper
def order_levels(
    search: Any, c: int, keys: np.ndarray, low: int, high: int, n_levels: int
) -> tuple[int, int, int]:
    """Replace level codes by their rows' mean in channel c, as an integer; missing is a level.

    Chance alone lets L levels explain (L - 1) / (rows - 1) of the variance, so a column of many
    levels would win on noise. It keeps the order of its codes unless it explains twice that.
    Returns the least and the greatest key, and that of the missing rows or -1.
    """
    keep_small()
    payload, node, as_coded = search.payload, search.node, (low, high, as_int(low == 0) - 1)
    if n_levels > _FEW_LEVELS and node.size < _FEW_ROWS:
        return as_coded
    table, sums = search.channels.table, search.draw.spare
    dense, listed = high - low < node.size, 2 * high + 2
    for i in range(high - low + 1 if dense else node.size):
        store(sums, 2 * (low + i if dense else keys[_U(i)]), splat(0.0, 2))
    line, centre = as_int(table[c, OUTPUT]) + 1, table[_U(c), MEAN]
    count, squares = 0, 0.0
    for i in range(node.size):
        at, level = _U(node.start + i), 2 * keys[_U(i)]
        residual = search.targets.measure(table, c, payload[_U(line), at]) - centre
        both, before = where(iota(np.int64, 2) == 0, 1.0, splat(residual, 2)), load(sums, level, 2)
        both *= payload[0, at]
        store(sums, level, before + both)
        sums[_U(listed + count)], squares = level, squares + both[1] * residual
        count += before[0] == 0.0
    explained, whole, least, top = 0.0, 0.0, 2**31 - 1, 0
    for i in range(count):
        level = as_int(sums[_U(listed + i)])
        mean = sums[_U(level + 1)] / sums[_U(level)]
        explained, whole = explained + mean * sums[_U(level + 1)], whole + sums[_U(level + 1)]
        mean = minimum(maximum(-1.0, mean / node.reach), 1.0)
        # The lowest bit parts one level from the rest, in case all means are equal.
        key = as_int(mean * _KEY_SCALE + (_KEY_SCALE + 0.3)) * 2 + (level == 2 * low)
        sums[_U(level)], least, top = key, min(least, key), max(top, key)
    offset = whole * whole / node.weight
    by_chance = (explained - offset) * (node.size - 1) < (squares - offset) * 1.999 * (count - 1)
    if n_levels > _FEW_LEVELS and by_chance:
        return as_coded
    for i in range(0, node.size, 8):
        store(keys, i, convert(gather_listed(sums, 0, keys, i, 16), np.int32))
    return least, top, as_int(sums[0]) if low == 0 else -1
