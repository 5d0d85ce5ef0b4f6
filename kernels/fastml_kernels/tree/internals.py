"""Statistics of all of a tree's nodes, rebuilt from its leaves: values, impurities, importances."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, kernel
from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.nodes import Trees
from fastml_kernels.tree.plain import LEAF, PlainTree, unpack_tree
from fastml_kernels.tree.predict import LeafShares


class NodeTable(NamedTuple):
    """One tree, with its nodes numbered depth first."""

    tree: PlainTree
    value: np.ndarray  # (n_nodes, width)
    impurity: np.ndarray
    counts: np.ndarray
    weights: np.ndarray


@kernel
def _add_children(left: np.ndarray, right: np.ndarray, sums: np.ndarray) -> None:
    for node in range(len(left) - 1, -1, -1):
        for column in range(sums.shape[1] if left[node] != LEAF else 0):
            sums[node, column] += sums[left[node], column] + sums[right[node], column]


def sum_below(
    tree: PlainTree, at_leaves: np.ndarray, at_splits: np.ndarray | None = None
) -> np.ndarray:
    """Return, for each node, the sum of the entries of its subtree."""
    is_leaf = tree.left == LEAF
    sums = np.zeros((len(is_leaf), *at_leaves.shape[1:]))
    sums[is_leaf] = at_leaves
    if at_splits is not None:
        sums[~is_leaf] = at_splits
    _add_children(tree.left, tree.right, sums.reshape(len(sums), -1))
    return sums


@kernel
def _trace(left: np.ndarray, right: np.ndarray, parents: np.ndarray, depths: np.ndarray) -> None:
    for node in range(len(left)):
        if left[node] != LEAF:
            parents[left[node]] = parents[right[node]] = node
            depths[left[node]] = depths[right[node]] = depths[node] + 1


def parents_and_depths(tree: PlainTree) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's parent (0 at the root) and depth."""
    parents, depths = np.zeros((2, len(tree.left)), np.int64)
    _trace(tree.left, tree.right, parents, depths)
    return parents, depths


@kernel
def _list_ancestors(
    parents: np.ndarray, ends: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(ends)):
        node = ends[row]
        for at in range(starts[row + 1] - 1, starts[row] - 1, -1):
            out[at], node = node, parents[node]


def paths(tree: PlainTree, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes from the root to each of `ends`, as the indices and pointers of CSR."""
    parents, depths = parents_and_depths(tree)
    starts = np.concatenate([[0], np.cumsum(depths[ends] + 1)])
    nodes = np.empty(starts[-1], np.int64)
    _list_ancestors(parents, frozen(ends, np.int64), starts, nodes)
    return nodes, starts


@kernel
def _clip(
    left: np.ndarray, right: np.ndarray, signs: np.ndarray, value: np.ndarray, bounds: np.ndarray
) -> None:
    for node in range(len(left)):
        lower, upper = bounds[node, 0], bounds[node, 1]
        value[node] = min(max(value[node], lower), upper)
        if left[node] != LEAF:
            middle = min(max(0.5 * value[left[node]] + 0.5 * value[right[node]], lower), upper)
            for child, sign in (left[node], signs[node]), (right[node], -signs[node]):
                bounds[child, 0] = middle if sign < 0 else lower
                bounds[child, 1] = middle if sign > 0 else upper


def clip_values(tree: PlainTree, signs: np.ndarray, value: np.ndarray) -> None:
    """Make predictions monotonic: the sides of a constrained split stay apart at their middle."""
    clipped, bounds = value[:, -1].copy(), np.tile([-np.inf, np.inf], (len(value), 1))
    _clip(
        tree.left,
        tree.right,
        np.asarray(signs, np.int64)[np.maximum(tree.feature, 0)],
        clipped,
        bounds,
    )
    value[:, 0] = 1 - clipped  # the first of two classes, or else overwritten
    value[:, -1] = clipped


def leaf_nodes(trees: Trees) -> np.ndarray:
    """Return each leaf's number among the nodes of its own tree."""
    own = (np.flatnonzero(unpack_tree(trees, t).left == LEAF) for t in range(trees.n_trees))
    return np.concatenate(list(own))


def leaf_values(forest: Forest) -> np.ndarray:
    """Return every leaf's prediction or class shares, shape (n_leaves, width)."""
    if not isinstance(forest.leaves, LeafShares):
        return forest.leaves.values
    codes, mixed, _ = forest.leaves
    values = (codes[:, None] == np.arange(mixed.shape[1])).astype(float)
    values[codes < 0] = mixed[~codes[codes < 0]]
    return values


def _x_log_ratio(x: np.ndarray, base: np.ndarray | float) -> np.ndarray:
    return x * np.log(np.divide(x, base, out=np.ones_like(x), where=x > 0))


def _merged_impurity(
    forest: Forest, tree: PlainTree, value: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A split's summed impurity is its leaves', plus what its subtree's splits gained."""
    outputs, at_leaves = len(forest.n_classes), forest.statistics[0].impurity
    if at_leaves is None and forest.criterion == "gini":
        return (value * (1 - value)).sum(axis=1) / outputs
    if at_leaves is None:
        return np.abs(_x_log_ratio(value, 1.0).sum(axis=1)) / (outputs * math.log(2))
    above, is_leaf = value[parents_and_depths(tree)[0]], tree.left == LEAF
    apart = value - above
    loss = _x_log_ratio(value, above) - apart if forest.criterion == "poisson" else apart**2
    gained = loss.mean(axis=1) * weights
    gains = gained[tree.left[~is_leaf]] + gained[tree.right[~is_leaf]]
    return sum_below(tree, at_leaves * weights[is_leaf], gains) / weights


def node_table(forest: Forest, index: int = 0) -> NodeTable:
    """Unpack one tree of a forest."""
    forest = forest.tree(index)
    tree, stored = unpack_tree(forest.trees), forest.statistics[0]
    is_leaf, at_leaves = tree.left == LEAF, leaf_values(forest)
    counts, weights = sum_below(tree, np.column_stack([stored.counts, stored.weights])).T.copy()
    if stored.splits is None:
        shares = weights / weights[0]
        value = sum_below(tree, at_leaves * shares[is_leaf, None]) / shares[:, None]
        value[is_leaf] = at_leaves
        impurity = _merged_impurity(forest, tree, value, shares)
    else:
        value, impurity = np.empty((len(is_leaf), at_leaves.shape[1])), np.empty(len(is_leaf))
        value[is_leaf], impurity[is_leaf] = at_leaves, stored.impurity
        value[~is_leaf], impurity[~is_leaf] = stored.splits[:, :-1], stored.splits[:, -1]
    return NodeTable(tree, value, impurity, counts.astype(np.intp), weights)


def importances(table: NodeTable, n_features: int) -> np.ndarray:
    """Return the impurity that each feature's splits remove, for each unit of the root's weight."""
    tree, risk = table.tree, table.impurity * (table.weights / table.weights[0])
    splits = np.flatnonzero(tree.left != LEAF)
    gains = risk[splits] - risk[tree.left[splits]] - risk[tree.right[splits]]
    return np.bincount(tree.feature[splits], np.maximum(gains, 0), n_features).astype(float)


def pruning_path(table: NodeTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the prices of a leaf at which subtrees fall, and the leaves' impurity after each.

    Each subtree keeps a heap of the steps in which it falls, dearest first. Its root falls at
    its average gain a split, and takes with it the steps that would come later.
    """
    tree, risk = table.tree, table.impurity * (table.weights / table.weights[0])
    left, right, risks = tree.left.tolist(), tree.right.tolist(), risk.tolist()
    heaps: dict[int, list[tuple[float, int, float]]] = {}
    for node in np.flatnonzero(tree.left != LEAF)[::-1].tolist():
        small, heap = sorted((heaps.pop(left[node], []), heaps.pop(right[node], [])), key=len)
        for step in small:
            heapq.heappush(heap, step)
        gain, splits = max(0.0, risks[node] - risks[left[node]] - risks[right[node]]), 1
        while heap and -heap[0][0] >= gain / splits:
            _, more_splits, more_gain = heapq.heappop(heap)
            gain, splits = gain + more_gain, splits + more_splits
        heapq.heappush(heap, (-gain / splits, splits, gain))
        heaps[node] = heap
    steps = np.array([(0.0, 0, risk[tree.left == LEAF].sum()), *sorted(heaps.get(0, []))[::-1]])
    return np.abs(steps[:, 0]), np.cumsum(steps[:, 2])
