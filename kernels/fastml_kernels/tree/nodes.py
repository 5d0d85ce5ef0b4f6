"""The node format: 16 bytes for each split, and nothing for a leaf.

A tree's splits lie in depth-first order and its leaves are numbered from left to right. A split
is two int64 words. The first is its test: the bits of a float64 threshold (x <= threshold goes
left) or a set of category levels. The second is `link << 32 | feature << 5 | flags`, where

- if neither child is a leaf, the left child comes next and the right one is `link` further on;
- otherwise `link` is the number of the first leaf child, and a child that is a split comes next.

A set lists the levels that part from the missing values, so unseen levels go with those. Levels
below 64 fit in the test word as a mask. Other sets lie in the tree's pool of 32-bit words, as a
bit mask or a sorted list, whichever is shorter; the test is `offset << 32 | length << 1 | is_mask`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, helper, inline
from fastml_kernels.runtime.vector import count_bits, lowest_bit
from fastml_kernels.tree.cells import bisect

LEFT_IS_LEAF, RIGHT_IS_LEAF, MISSING_RIGHT, CATEGORICAL, POOLED = 1, 2, 4, 8, 16
FEATURE_SHIFT = 5
MAX_FEATURES = 1 << 26
LOW_HALF = (1 << 32) - 1


class Trees(NamedTuple):
    """Trees laid end to end. Tree t has leaves `starts[t] + t` to `starts[t + 1] + t` of all."""

    nodes: np.ndarray  # int64 (n_splits, 2)
    starts: np.ndarray  # int64 (n_trees + 1,)
    pool: np.ndarray  # uint32
    pool_starts: np.ndarray  # int64 (n_trees + 1,)
    n_features: int

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1

    @property
    def leaf_starts(self) -> np.ndarray:
        """Where each tree's leaves start among all leaves, shape (n_trees + 1,)."""
        return self.starts + np.arange(len(self.starts))

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, tuple(self)  # unpickled arrays are writable, which would compile again


def _restore(*fields: np.ndarray) -> Trees:
    nodes, starts, pool, pool_starts = map(frozen, fields[:4])
    return Trees(nodes, starts, pool, pool_starts, int(fields[4]))


def one_tree(nodes: np.ndarray, pool: np.ndarray, n_features: int) -> Trees:
    """Wrap the nodes and the pool of a single tree."""
    starts, pool_starts = frozen([0, len(nodes)], np.int64), frozen([0, len(pool)], np.int64)
    return Trees(frozen(nodes), starts, frozen(pool), pool_starts, int(n_features))


def slice_trees(trees: Trees, start: int, stop: int) -> Trees:
    """Return trees `start` to `stop`, sharing their memory."""
    if not 0 <= start <= stop <= trees.n_trees:
        raise ValueError(f"There are no trees {start} to {stop} among {trees.n_trees}.")
    splits, words = trees.starts[start : stop + 1], trees.pool_starts[start : stop + 1]
    nodes, pool = trees.nodes[splits[0] : splits[-1]], trees.pool[words[0] : words[-1]]
    return Trees(
        nodes, frozen(splits - splits[0]), pool, frozen(words - words[0]), trees.n_features
    )


def join_starts(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays of running offsets, each of which starts at zero."""
    sizes = np.concatenate([[0], *(part[1:] - part[:-1] for part in parts)])
    return frozen(np.cumsum(sizes, dtype=np.int64))


def join_trees(parts: Sequence[Trees]) -> Trees:
    """Lay several groups of trees end to end."""
    return Trees(
        frozen(np.concatenate([part.nodes for part in parts])),
        join_starts([part.starts for part in parts]),
        frozen(np.concatenate([part.pool for part in parts])),
        join_starts([part.pool_starts for part in parts]),
        max(part.n_features for part in parts),
    )


@helper
def lay_out(
    children: np.ndarray, root: int, nodes: np.ndarray, order: np.ndarray, leaves: np.ndarray
) -> int:
    """Write a tree's links and leaf flags into `nodes`, and return how many splits it has.

    `root` and `children[split, side]` are a split's number, or ~leaf. `order` and `leaves` receive
    those numbers in the format's order.
    """
    n_splits = n_leaves = 0
    child, parent, side, waiting = np.int64(root), -1, 0, -1
    while True:
        if child >= 0:
            if side == 1 and not nodes[parent, 1] & LEFT_IS_LEAF:
                nodes[parent, 1] |= (n_splits - parent) << 32
            # Splits whose right side is still to come are chained through their test words.
            order[n_splits], nodes[n_splits, 0], nodes[n_splits, 1] = child, waiting, 0
            parent = waiting = n_splits
            side = 0
            n_splits += 1
        else:
            if parent >= 0:
                link = 0 if nodes[parent, 1] & LEFT_IS_LEAF else n_leaves
                nodes[parent, 1] |= link << 32 | LEFT_IS_LEAF << side
            leaves[n_leaves] = ~child
            n_leaves += 1
            if waiting < 0:
                return n_splits
            parent, side, waiting = waiting, 1, nodes[waiting, 0]
        child = np.int64(children[order[parent], side])


@helper
def store_levels(members: np.ndarray, node: np.ndarray, pool: np.ndarray, used: int) -> int:
    """Make `node` test for the levels in a uint32 bit mask of two words or more, and clear it.

    Returns the new length of the pool, which grows by no more than the number of levels.
    """
    count = length = 0
    for word in range(len(members)):
        count += count_bits(members[word])
        length = word + 1 if members[word] else length
    node[1] |= CATEGORICAL if length <= 2 else CATEGORICAL | POOLED
    if length <= 2:
        node[0] = np.int64(members[0]) | np.int64(members[1]) << 32
    else:
        node[0] = used << 32 | min(count, length) << 1 | (length <= count)
    for word in range(length):
        bits = np.int64(members[word])
        members[word] = 0
        if 2 < length <= count:
            pool[used] = bits
            used += 1
        elif length > 2:
            while bits:
                pool[used] = 32 * word + lowest_bit(bits)
                used += 1
                bits &= bits - 1
    return used


@inline
def in_pooled_set(test: int, pool: np.ndarray, pool_start: int, level: int) -> bool:
    """Tell whether a non-negative `level` is in the pooled set that `test` describes."""
    at, length = pool_start + (test >> 32), (test & LOW_HALF) >> 1
    if test & 1:
        return level >> 5 < length and pool[at + (level >> 5)] >> (level & 31) & 1 != 0
    return pool[bisect(pool, at, length, level)] == level
