"""`tree_`: a fitted tree as read-only arrays with one entry for each node."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml._sklearn import configured_sparse_type
from fastml_kernels.runtime import frozen
from fastml_kernels.tree import apply_trees
from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.internals import importances, node_table, parents_and_depths, paths
from fastml_kernels.tree.plain import LEAF


class Tree:
    """The arrays of scikit-learn's `Tree`, with the nodes numbered depth first.

    `value` has shape (node_count, n_outputs, max_n_classes), and holds class shares or
    predictions. At a split on a category, `threshold` is NaN, and `categories(node)` lists the
    levels that go the other way than missing values do.
    """

    def __init__(self, grown: Forest, levels: dict[int, np.ndarray]) -> None:
        self._grown, self._levels, self._table = grown, levels, node_table(grown)
        tree, value, impurity, counts, weights = self._table
        self.n_features, self.node_count = grown.trees.n_features, len(tree.left)
        self.n_classes = np.array(grown.n_classes or [1] * value.shape[1], np.intp)
        self.n_outputs, self.max_n_classes = len(self.n_classes), int(self.n_classes.max())
        self.n_leaves = self.node_count // 2 + 1
        self.max_depth = int(parents_and_depths(tree)[1].max())
        self.children_left, self.children_right = frozen(tree.left), frozen(tree.right)
        self.feature, self.threshold = frozen(tree.feature), frozen(tree.threshold)
        self.missing_go_to_left = frozen(tree.missing_left, np.uint8)
        self.impurity, self.n_node_samples = frozen(impurity), frozen(counts)
        self.weighted_n_node_samples = frozen(weights)
        padded = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        padded[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = value
        self.value = frozen(padded)

    def categories(self, node: int) -> np.ndarray | None:
        """Return the levels that part from the missing values, or None if no category splits."""
        numbers = self._table.tree.levels.get(node)
        return None if numbers is None else self._levels[int(self.feature[node])][numbers]

    def apply(self, X: Any, n_jobs: int | None = None) -> np.ndarray:
        """Return the leaf that each row of a float matrix reaches, shape (n_rows,)."""
        leaves = np.flatnonzero(self.children_left == LEAF)
        return leaves[apply_trees(self._grown.trees, X, n_jobs)[:, 0]]

    def decision_path(self, X: Any, n_jobs: int | None = None) -> Any:
        """Return CSR (n_rows, node_count), with ones at the nodes that each row passes."""
        nodes, starts = paths(self._table.tree, self.apply(X, n_jobs))
        shape = X.shape[0], self.node_count
        return configured_sparse_type(sparse.csr_array((np.ones_like(nodes), nodes, starts), shape))

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Return the impurity that each feature's splits remove, by default as shares."""
        removed = importances(self._table, self.n_features)
        return removed / removed.sum() if normalize and removed.any() else removed
