"""Send rows down trees, without a branch that depends on the data.

A walker is one row in one tree. A queue of them advances a level at a time, eight to a vector,
and those that reach a leaf make room for new ones. Walkers do not wait for each other, so deep
paths waste no lanes and cache misses overlap, whether there are many rows or many trees.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    load,
    lowest_bit,
    mask_bits,
    mask_from_bits,
    minimum,
    reinterpret,
    splat,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.listed import gather_listed, gather_pairs, store_packed
from fastml_kernels.runtime.vector.packing import unfused
from fastml_kernels.tree.nodes import (
    CATEGORICAL,
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    MISSING_RIGHT,
    POOLED,
    Trees,
    in_pooled_set,
)

_QUEUE = 192
_ROOM = _QUEUE + 16
_ARRIVALS = 2 * _ROOM
_U = np.uint64
_NO_LEVEL = 2.0**31 - 1


@inline
def _all_ones(mask: Any) -> Any:
    """Return -1 in a mask's lanes and else 0; the fence keeps LLVM from narrowing them again."""
    return reinterpret(
        unfused(reinterpret(where(mask, splat(np.int32(-1), 8), 0), np.float32)), np.int32
    )


@inline
def _special_sides(
    trees: Trees, first_tree: int, n_rows: int, place: Any, test: Any, word: Any, x: Any
) -> Any:
    """Return the lanes that go right, when some are missing or categorical."""
    missing_right = (word & MISSING_RIGHT) != 0
    right = where(x != x, missing_right, x > reinterpret(test, np.float64))  # noqa: PLR0124
    level = convert(where((x >= 0.0) & (x < _NO_LEVEL), x, _NO_LEVEL), np.int64)
    pooled = (word & POOLED) != 0
    listed = mask_bits((level < 64) & (((test >> (level & 63)) & 1) != 0) & ~pooled)
    lanes = mask_bits(pooled)
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - np.uint64(1)
        start = trees.pool_starts[first_tree + np.uint32(place[lane]) // np.uint32(n_rows)]
        found = in_pooled_set(test[lane], trees.pool, start, level[lane])
        listed |= np.uint64(found) << np.uint64(lane)
    return where((word & CATEGORICAL) != 0, mask_from_bits(listed, 8) ^ missing_right, right)


@helper
def descend(
    trees: Trees,
    first_tree: int,
    n_trees: int,
    values: np.ndarray,
    step: int,
    origins: np.ndarray,
    n_rows: int,
    leaves: np.ndarray,
) -> None:
    """Set `leaves[t * n_rows + i]` to the leaf of row i in tree first_tree + t.

    Feature j of row i is `values[origins[i] + j * step]`; `origins` has eight entries to spare.
    Such offsets, and those in `trees.nodes`, must fit in 32 bits.
    """
    # The walkers: their split's offset, their row's origin, and their place in `leaves`.
    splits, rows = stack_array(_ROOM, np.int32), stack_array(_ROOM, np.int32)
    places, cells = stack_array(_ROOM, np.int32), stack_array(_ROOM, np.int32)
    tests, sides = stack_array(_ROOM, np.int64), stack_array(_ROOM, np.int32)
    words, links = stack_array(_ROOM, np.int32), stack_array(_ROOM, np.int32)
    arrived, reached = stack_array(_ARRIVALS, np.int32), stack_array(_ARRIVALS, np.int32)
    found = stack_array(_ROOM, values)
    tree = row = active = done = 0
    size = (trees.starts[first_tree + n_trees] - trees.starts[first_tree]) // n_trees
    levels = 1 + (size > 8) + (size > 128)  # between two tidyings
    while active or tree < n_trees:
        while tree < n_trees and active < _QUEUE:
            root, place = trees.starts[_U(first_tree + tree)], tree * n_rows + row
            count = min(8, n_rows - row)
            if root < trees.starts[_U(first_tree + tree + 1)]:
                store(splits, active, splat(np.int32(2 * root), 8))
                store(rows, active, load(origins, row, 8))
                store(places, active, iota(np.int32, 8) + place)
                active += count
            else:
                for offset in range(count):
                    leaves[_U(place + offset)] = 0
            row += count
            if row == n_rows:
                tree, row = tree + 1, 0
        # Spare lanes repeat the first walker, so that they read nothing out of bounds.
        store(splits, active, splat(splits[0], 8))
        store(rows, active, splat(rows[0], 8))
        store(places, active, splat(places[0], 8))
        # Short loops overlap better than one long one, and gathers want their offsets in memory.
        for _ in range(levels):
            for at in range(0, active, 8):
                test, both = gather_pairs(trees.nodes, splits, at)
                word = convert(both, np.int32)
                store(tests, at, test)
                store(words, at, word)
                store(links, at, convert(both >> 32, np.int32))
                store(cells, at, load(rows, at, 8) + (word >> FEATURE_SHIFT) * step)
            for at in range(0, active, 8):
                store(found, at, gather_listed(values, 0, cells, at))
            for at in range(0, active, 8):
                x, test = load(found, at, 8), load(tests, at, 8)
                word, wide = load(words, at, 8), convert(x, np.float64)
                right = _all_ones(wide > reinterpret(test, np.float64))
                if mask_bits((x != x) | ((word & CATEGORICAL) != 0)):  # noqa: PLR0124
                    place = load(places, at, 8)
                    right = _all_ones(
                        _special_sides(trees, first_tree, n_rows, place, test, word, wide)
                    )
                # A walker next to its leaf stays where it is, until the queue is tidied.
                ends = (word << (right + 31)) >> 31  # RIGHT_IS_LEAF or LEFT_IS_LEAF
                jump = ((load(links, at, 8) - 1) & right & ((word & LEFT_IS_LEAF) - 1)) + 1
                store(splits, at, load(splits, at, 8) + (jump + jump & ~ends))
                store(sides, at, right)
        kept = 0
        for at in range(0, active, 8):
            word, right, place = load(words, at, 8), load(sides, at, 8), load(places, at, 8)
            present = _U((1 << minimum(active - at, 8)) - 1)
            ended = mask_bits((word << (right + 31)) < 0) & present
            store_packed(reached, done, ended, load(links, at, 8) + (word & right & LEFT_IS_LEAF))
            done += store_packed(arrived, done, ended, place)
            store_packed(splits, kept, ended ^ present, load(splits, at, 8))
            store_packed(rows, kept, ended ^ present, load(rows, at, 8))
            kept += store_packed(places, kept, ended ^ present, place)
        active = kept
        if done >= _QUEUE or not active:
            for at in range(done):
                leaves[_U(arrived[at])] = reached[at]
            done = 0
