"""Grown trees: what prediction needs, end to end, and each tree's statistics in few bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen
from fastml_kernels.tree.nodes import Trees, join_starts, join_trees, slice_trees
from fastml_kernels.tree.plain import PlainTree, pack_nodes
from fastml_kernels.tree.predict import LeafShares, LeafValues, sum_leaves


class Statistics(NamedTuple):
    """One tree's leaves. Those of its splits follow from them, unless `splits` has them."""

    counts: np.ndarray
    weights: np.ndarray
    impurity: np.ndarray | None  # None where it follows from the class shares
    splits: np.ndarray | None = None  # (n_splits, width + 1): values, then impurity
    sample: np.ndarray | None = None  # (n_targets, n_outputs), from the leaves that are not pure
    sample_sizes: np.ndarray | None = None


class Forest(NamedTuple):
    """One or more trees. A leaf holds its class shares, output after output, or its prediction."""

    trees: Trees
    leaves: LeafValues | LeafShares
    statistics: Sequence[Statistics]
    criterion: str
    n_classes: tuple[int, ...]  # for each output; empty in regression

    @property
    def n_trees(self) -> int:
        return self.trees.n_trees

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, tuple(self)  # unpickled arrays are writable, which would compile again

    def tree(self, t: int) -> "Forest":
        """Return tree t, sharing its memory."""
        trees, starts, leaves = slice_trees(self.trees, t, t + 1), self.trees.starts, self.leaves
        own = leaves[0][starts[t] + t : starts[t + 1] + t + 1]
        if isinstance(leaves, LeafShares):
            mixed = leaves.mixed[leaves.mixed_starts[t] : leaves.mixed_starts[t + 1]]
            leaves = LeafShares(own, mixed, frozen([0, len(mixed)], np.int64))
        else:
            leaves = LeafValues(own)
        return Forest(trees, leaves, [self.statistics[t]], self.criterion, self.n_classes)

    def mean(self, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Return the trees' average leaf values for each row, shape (n_rows, width)."""
        out = sum_leaves(self.trees, self.leaves, X, None, n_jobs)
        return out if self.n_trees == 1 else np.divide(out, self.n_trees, out=out)


def _restore(trees: Trees, leaves: Any, *rest: Any) -> Forest:
    fields = (frozen(x) if isinstance(x, np.ndarray) else x for x in leaves)
    return Forest(trees, leaves._make(fields), *rest)


def narrow(values: np.ndarray) -> np.ndarray:
    """Return the same numbers in the smallest dtype that holds them exactly."""
    top = values.max(initial=0)
    with np.errstate(all="ignore"):
        for dtype in np.min_scalar_type(int(min(top, 2**32 - 1))), np.dtype(np.float32):
            small = values.astype(dtype)
            if (small == values).all():
                return small
    return values


def join_forests(parts: Sequence[Forest]) -> Forest:
    """Lay forests for the same task end to end."""
    first = parts[0]
    tasks = {(part.n_classes, part.leaves[0].shape[1:], part.trees.n_features) for part in parts}
    if len(tasks) > 1:
        raise ValueError("Trees can only be joined if their features, outputs and classes agree.")
    if len(parts) == 1:
        return first
    own = frozen(np.concatenate([part.leaves[0] for part in parts]))
    leaves: LeafValues | LeafShares = LeafValues(own)
    if first.n_classes:
        mixed: list[Any] = [part.leaves[1:] for part in parts]
        rows = frozen(np.concatenate([values for values, _ in mixed]))
        leaves = LeafShares(own, rows, join_starts([starts for _, starts in mixed]))
    statistics = [tree for part in parts for tree in part.statistics]
    trees = join_trees([part.trees for part in parts])
    return Forest(trees, leaves, statistics, first.criterion, first.n_classes)


def forest_from_nodes(
    tree: PlainTree,
    n_features: int,
    criterion: str,
    n_classes: Sequence[int] | None,
    value: np.ndarray,
    impurity: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
) -> Forest:
    """Pack one tree from arrays with an entry for each node; `value` is (n_nodes, width)."""
    classes = () if n_classes is None else tuple(map(int, np.ravel(n_classes)))
    trees, leaf_nodes, split_nodes = pack_nodes(tree, n_features)
    size = len(tree.left)
    if value.ndim != 2 or any(len(column) != size for column in (value, impurity, counts, weights)):
        raise ValueError("A tree's statistics must have one entry for each node.")
    if classes and value.shape[1] != sum(classes):
        raise ValueError(f"value must have a column for each of the {sum(classes)} classes.")
    rows = frozen(value[leaf_nodes], np.float64)
    leaves: LeafValues | LeafShares = LeafValues(rows)
    if classes:
        codes = frozen(~np.arange(len(rows)), np.int32)
        leaves = LeafShares(codes, rows, frozen([0, len(rows)], np.int64))
    splits = np.column_stack([value[split_nodes], impurity[split_nodes]])
    statistics = Statistics(counts[leaf_nodes], weights[leaf_nodes], impurity[leaf_nodes], splits)
    return Forest(trees, leaves, [statistics], criterion, classes)
