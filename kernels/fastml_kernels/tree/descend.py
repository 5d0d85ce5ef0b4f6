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
    gather,
    iota,
    load,
    load_first,
    lowest_bit,
    mask_bits,
    mask_from_bits,
    maximum,
    minimum,
    reinterpret,
    stack_array,
    store,
    store_compressed,
    where,
)
from fastml_kernels.tree.cells import Cells
from fastml_kernels.tree.nodes import (
    CATEGORICAL,
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    LOW_HALF,
    MISSING_RIGHT,
    POOLED,
    RIGHT_IS_LEAF,
    Trees,
    in_pooled_set,
)

_QUEUE = 192
_ROOM = _QUEUE + 16
_NO_LEVEL = 2.0**31 - 1


@inline
def _special_sides(
    trees: Trees, first_tree: int, n_rows: int, walker: Any, test: Any, word: Any, x: Any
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
        start = trees.pool_starts[first_tree + np.uint32(walker[lane] >> 32) // np.uint32(n_rows)]
        found = in_pooled_set(test[lane], trees.pool, start, level[lane])
        listed |= np.uint64(found) << np.uint64(lane)
    return where((word & CATEGORICAL) != 0, mask_from_bits(listed, 8) ^ missing_right, right)


@helper
def descend(
    trees: Trees,
    first_tree: int,
    n_trees: int,
    cells: Cells,
    rows: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Set `leaves[t * len(rows) + i]` to the leaf of `rows[i]` in tree first_tree + t."""
    walkers = stack_array(_ROOM, np.int64)  # place in `leaves` << 32 | split
    origins = stack_array(_ROOM, np.int64)  # where the row starts in `cells`
    arrived = stack_array(_ROOM, np.int64)  # place in `leaves` << 32 | leaf
    nodes, lane, column_step = trees.nodes, iota(np.int64, 8), cells.column_step & LOW_HALF
    n_rows, tree, row, active = len(rows), 0, 0, 0
    while active or tree < n_trees:
        while tree < n_trees and active < _QUEUE:
            root, place = trees.starts[first_tree + tree], tree * n_rows + row
            count = min(8, n_rows - row)
            if root < trees.starts[first_tree + tree + 1]:
                store(walkers, active, (lane + place) << 32 | root)
                store(origins, active, load_first(rows, row, count, 8) * cells.row_step)
                active += count
            else:
                for offset in range(count):
                    leaves[place + offset] = 0
            row += count
            if row == n_rows:
                tree, row = tree + 1, 0
        # Spare lanes repeat the last walker, so that they read nothing out of bounds.
        store(walkers, active, lane * 0 + walkers[maximum(active - 1, 0)])
        store(origins, active, lane * 0 + origins[maximum(active - 1, 0)])
        kept = done = 0
        for at in range(0, active, 8):
            walker, origin = load(walkers, at, 8), load(origins, at, 8)
            split = (walker & LOW_HALF) << 1
            test, word = gather(nodes, split), gather(nodes, split + 1)
            feature = (word & LOW_HALF) >> FEATURE_SHIFT
            x = convert(gather(cells.values, origin + feature * column_step), np.float64)
            right = x > reinterpret(test, np.float64)
            if mask_bits((x != x) | ((word & CATEGORICAL) != 0)):  # noqa: PLR0124
                right = _special_sides(trees, first_tree, n_rows, walker, test, word, x)
            link, present = word >> 32, lane < minimum(active - at, 8)
            at_leaf = (word & where(right, RIGHT_IS_LEAF, LEFT_IS_LEAF)) != 0
            jumps = right & ((word & LEFT_IS_LEAF) == 0)
            leaf = (walker & ~LOW_HALF) + where(right, link + (word & LEFT_IS_LEAF), link)
            done += store_compressed(arrived, done, present & at_leaf, leaf)
            store_compressed(origins, kept, present & ~at_leaf, origin)
            kept += store_compressed(
                walkers, kept, present & ~at_leaf, walker + where(jumps, link, 1)
            )
        active = kept
        for at in range(done):
            leaves[np.uint64(arrived[at] >> 32)] = arrived[at] & LOW_HALF
