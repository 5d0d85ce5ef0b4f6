"""Trees as plain arrays with one entry for each node, to and from the packed format."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, kernel
from fastml_kernels.tree.nodes import (
    CATEGORICAL,
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    LOW_HALF,
    MAX_FEATURES,
    MISSING_RIGHT,
    POOLED,
    RIGHT_IS_LEAF,
    Trees,
    lay_out,
    one_tree,
    slice_trees,
    store_levels,
)

LEAF, UNDEFINED = -1, -2


class PlainTree(NamedTuple):
    """One tree. Node 0 is the root, and children have higher numbers than their parent."""

    left: np.ndarray  # LEAF at a leaf
    right: np.ndarray
    feature: np.ndarray  # UNDEFINED at a leaf
    threshold: np.ndarray  # x <= threshold goes left; NaN at a categorical split
    missing_left: np.ndarray
    levels: Mapping[int, np.ndarray]  # categorical node -> the levels that part from the missing


@kernel
def _lay_out(
    children: np.ndarray, nodes: np.ndarray, order: np.ndarray, leaves: np.ndarray
) -> None:
    lay_out(children, 0 if len(nodes) else ~0, nodes, order, leaves)


@kernel
def _store_set(
    levels: np.ndarray, members: np.ndarray, node: np.ndarray, pool: np.ndarray, used: int
) -> int:
    for level in levels:
        members[level >> 5] |= 1 << (level & 31)
    return store_levels(members, node, pool, used)


def pack_tree(tree: PlainTree, n_features: int) -> tuple[Trees, np.ndarray]:
    """Check and pack a tree. Also return the node number of each leaf, in the packed order."""
    return pack_nodes(tree, n_features)[:2]


def pack_nodes(tree: PlainTree, n_features: int) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Like `pack_tree`, and also return the node number of each split."""
    left, right, feature = (np.asarray(column, np.int64) for column in tree[:3])
    size = len(left)
    if size == 0 or any(np.shape(column) != (size,) for column in tree[:5]):
        raise ValueError("A tree's arrays must have one entry for each node.")
    splits = np.flatnonzero(left != LEAF)
    below = np.stack([left[splits], right[splits]])
    if (below <= splits).any() or not np.array_equal(np.sort(below, None), np.arange(1, size)):
        raise ValueError("Every node but the root must have one parent, with a lower number.")
    if not ((feature[splits] >= 0) & (feature[splits] < min(n_features, MAX_FEATURES))).all():
        raise ValueError(f"A split's feature must lie between 0 and {n_features - 1}.")
    children = np.zeros((size, 2), np.int32)
    children[splits] = np.where(left[below] == LEAF, ~below, below).T
    nodes = np.empty((len(splits), 2), np.int64)
    order, leaves = np.empty(len(splits), np.int32), np.empty(len(splits) + 1, np.int32)
    _lay_out(children, nodes, order, leaves)
    nodes[:, 0] = np.asarray(tree.threshold, np.float64)[order].view(np.int64)
    nodes[:, 1] |= feature[order] << FEATURE_SHIFT
    nodes[:, 1] |= MISSING_RIGHT * ~np.asarray(tree.missing_left, bool)[order]
    pool, used = np.empty(sum(map(len, tree.levels.values())), np.uint32), 0
    for place, node in enumerate(order.tolist() if tree.levels else []):
        if node in tree.levels:
            levels = frozen(tree.levels[node], np.int64)
            if levels.ndim != 1 or ((levels < 0) | (levels >= 2**31 - 1)).any():
                raise ValueError("Category levels must be a list of non-negative 32-bit integers.")
            members = np.zeros(levels.max(initial=63) // 32 + 1, np.uint32)
            used = _store_set(levels, members, nodes[place], pool, used)
    return one_tree(nodes, pool[:used], n_features), leaves, order


@kernel
def _link(nodes: np.ndarray, left: np.ndarray, right: np.ndarray, places: np.ndarray) -> None:
    """Number all nodes depth first; `places` receives the number of each split."""
    places[:1] = 0
    for split in range(len(nodes)):
        word, node = nodes[split, 1], places[split]
        left[node] = node + 1
        if word & LEFT_IS_LEAF:
            right[node] = node + 2
            if not word & RIGHT_IS_LEAF:
                places[split + 1] = node + 2
            continue
        places[split + 1] = node + 1
        if word & RIGHT_IS_LEAF:  # node - split leaves come before the subtree
            right[node] = node + 2 * ((word >> 32) - (node - split))
        else:
            right[node] = places[split + (word >> 32)] = node + 2 * (word >> 32)


def _levels(test: int, word: int, pool: np.ndarray) -> np.ndarray:
    if word & POOLED:
        stored = pool[test >> 32 :][: (test & LOW_HALF) >> 1]
        if not test & 1:
            return stored.astype(np.intp)
    else:
        stored = np.array([test & LOW_HALF, test >> 32 & LOW_HALF])
    return np.flatnonzero(np.unpackbits(stored.astype("<u4").view(np.uint8), bitorder="little"))


class _Sets(Mapping[int, np.ndarray]):
    """The level sets of a packed tree, each decoded when it is asked for."""

    def __init__(self, numbers: np.ndarray, nodes: np.ndarray, pool: np.ndarray) -> None:
        self._numbers, self._nodes, self._pool = numbers, nodes, pool

    def __getitem__(self, node: int) -> np.ndarray:
        at = np.searchsorted(self._numbers, node)
        if at == len(self) or self._numbers[at] != node:
            raise KeyError(node)
        test, word = self._nodes[at].tolist()
        return _levels(test, word, self._pool)

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers.tolist())

    def __len__(self) -> int:
        return len(self._numbers)


def unpack_tree(trees: Trees, index: int = 0) -> PlainTree:
    """Return one tree with its nodes numbered depth first, which keeps its leaves in order."""
    tree = slice_trees(trees, index, index + 1)
    nodes, size = tree.nodes, 2 * len(tree.nodes) + 1
    left, right = np.full((2, size), LEAF, np.int64)
    places = np.empty(len(nodes), np.int64)
    _link(nodes, left, right, places)
    words = nodes[:, 1]
    categorical = words & CATEGORICAL != 0
    feature, threshold = np.full(size, UNDEFINED, np.int64), np.full(size, float(UNDEFINED))
    missing_left = np.zeros(size, bool)
    feature[places] = (words & LOW_HALF) >> FEATURE_SHIFT
    threshold[places] = np.where(categorical, np.nan, nodes[:, 0].view(np.float64))
    missing_left[places] = words & MISSING_RIGHT == 0
    sets = _Sets(places[categorical], nodes[categorical], tree.pool)
    return PlainTree(left, right, feature, threshold, missing_left, sets)
