"""Packed trees as members of an ensemble."""

import numpy as np

from fastml_kernels.resample.stumps import Stumps
from fastml_kernels.runtime import frozen
from fastml_kernels.tree.forest import Forest, Statistics
from fastml_kernels.tree.nodes import (
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    LOW_HALF,
    MISSING_RIGHT,
    RIGHT_IS_LEAF,
    Trees,
)
from fastml_kernels.tree.predict import LeafShares


def stump_forest(stumps: Stumps, n_features: int) -> Forest:
    """Pack stumps as trees. A missing value goes to the heavier side."""
    count, _, n_classes = stumps.weights.shape
    masses, starts = stumps.weights.sum(axis=2), np.arange(count + 1)
    flags = LEFT_IS_LEAF | RIGHT_IS_LEAF | MISSING_RIGHT * (masses[:, 1] > masses[:, 0])
    words = stumps.thresholds.view(np.int64), stumps.features << FEATURE_SHIFT | flags
    no_sets = frozen([], np.uint32), frozen(0 * starts)
    trees = Trees(frozen(np.column_stack(words)), frozen(starts), *no_sets, n_features)
    shares = (stumps.weights / masses[..., None]).reshape(-1, n_classes)
    leaves = LeafShares(
        frozen(np.tile([~0, ~1], count), np.int32), frozen(shares), frozen(2 * starts)
    )
    statistics = [Statistics(*sides, None) for sides in zip(stumps.counts, masses, strict=True)]
    return Forest(trees, leaves, statistics, "gini", (n_classes,))


def leaf_classes(leaves: LeafShares) -> LeafShares:
    """Give each leaf wholly to its first heaviest class."""
    codes = leaves.codes.copy()
    is_mixed = codes < 0
    if is_mixed.any():
        firsts = np.repeat(leaves.mixed_starts[:-1], np.diff(leaves.mixed_starts))
        codes[is_mixed] = leaves.mixed.argmax(axis=1)[firsts + ~codes[is_mixed]]
    return LeafShares(frozen(codes), leaves.mixed[:0], frozen(0 * leaves.mixed_starts))


def on_columns(forest: Forest, columns: np.ndarray) -> Forest:
    """Return the same trees for an X of only these sorted columns, which hold all that they use."""
    nodes = forest.trees.nodes.copy()
    features = (nodes[:, 1] & LOW_HALF) >> FEATURE_SHIFT
    nodes[:, 1] += (np.searchsorted(columns, features) - features) << FEATURE_SHIFT
    return forest._replace(
        trees=forest.trees._replace(nodes=frozen(nodes), n_features=len(columns))
    )
