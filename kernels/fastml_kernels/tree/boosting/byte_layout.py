"""A boosted model as tests on columns of bytes, for trees of up to 256 leaves.

A split sends a row right if `byte & mask > bar`, as signed bytes. A numeric feature is coded by
the rank of its value among the model's thresholds, in two columns: missing values come first in
one and last in the other. A categorical feature has a bit for each of its splits.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.tree.boosting.model import BoostedTrees
from fastml_kernels.tree.boosting.ranks import MAX_EDGES, search_tables
from fastml_kernels.tree.nodes import (
    CATEGORICAL,
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    LOW_HALF,
    MISSING_RIGHT,
    POOLED,
    RIGHT_IS_LEAF,
    Trees,
)

TOGETHER = 4  # trees whose values are added in one pass
_BITS = 7  # of a signed byte
_MOST_SPLITS = 255
_FEATURES_PER_WALK = 8  # coding these costs as much as walking down one tree
_MOST_TABLE_BYTES = 1 << 26


class ByteLayout(NamedTuple):
    """Columns are the pairs of numeric ones, and then the categorical ones."""

    numbers: np.ndarray  # the feature of each pair of columns
    tables: np.ndarray  # their search tables, in the dtype of X
    categories: np.ndarray  # (columns, 3): feature, place in `sides`, levels
    sides: np.ndarray  # int8: each level's byte, and then that of any other value
    columns: np.ndarray  # int32 (n_splits,)
    tests: np.ndarray  # int8 (n_splits, 4): mask, bar, first leaf, first leaf on the right
    spans: np.ndarray  # (K, rounds padded to TOGETHER, 3): first split, end of splits, first value
    values: np.ndarray  # the leaves', and a zero for the trees that pad
    baseline: np.ndarray


def _within(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for groups of `sizes` items end to end, each item's group and place in it."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return groups, np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]


def _first_leaves(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first leaf of each split, and that of its right side."""
    links, left_is_leaf, places = words >> 32, words & LEFT_IS_LEAF, np.arange(len(words))
    above_leaf = np.flatnonzero(left_is_leaf)
    first = links[above_leaf[np.searchsorted(above_leaf, places)]]
    beside_leaf = words & (LEFT_IS_LEAF | RIGHT_IS_LEAF)
    return first, np.where(
        beside_leaf, links + left_is_leaf, first.take(places + links, mode="clip")
    )


def _listed_levels(trees: Trees, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sets of some categorical splits as pairs: place among `splits`, level."""
    tests, pooled = trees.nodes[splits, 0], trees.nodes[splits, 1] & POOLED != 0
    origins = trees.pool_starts[np.searchsorted(trees.starts, splits, "right") - 1] + (tests >> 32)
    owners, places = _within(np.where(pooled, (tests & LOW_HALF) >> 1, 2))
    words = tests[owners] >> 32 * (places & 1) & LOW_HALF
    words[pooled[owners]] = trees.pool[(origins[owners] + places)[pooled[owners]]]
    is_list = (pooled & (tests & 1 == 0))[owners]
    masks = np.flatnonzero(~is_list)
    bits = np.flatnonzero(
        np.unpackbits(words[masks].astype("<u4").view(np.uint8), bitorder="little")
    )
    masks = masks[bits >> 5]
    levels = 32 * places[masks] + (bits & 31)
    return np.append(owners[is_list], owners[masks]), np.append(words[is_list], levels)


def _numeric_tests(
    features: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair's feature and edges, and each split's pair and rank among those."""
    order = np.lexsort((thresholds, features))
    features, thresholds, is_new = features[order], thresholds[order], np.ones(len(order), bool)
    is_new[1:] = (features[1:] != features[:-1]) | (thresholds[1:] != thresholds[:-1])
    ranks = _within(np.bincount(features[is_new]))[1] % MAX_EDGES
    pairs, distinct = np.cumsum(ranks == 0) - 1, np.empty_like(order)
    distinct[order] = np.cumsum(is_new) - 1
    edges = np.full((np.count_nonzero(ranks == 0), MAX_EDGES + 1), np.inf)
    edges[pairs, ranks] = thresholds[is_new]
    return features[is_new][ranks == 0], edges, pairs[distinct], ranks[distinct]


def _categorical_tests(
    trees: Trees, splits: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """Return `categories` and `sides`, and the column and mask of splits in order of feature."""
    bits = _within(np.bincount(features))[1] % _BITS
    columns, masks = np.cumsum(bits == 0) - 1, (1 << bits).astype(np.int8)
    owners, levels = _listed_levels(trees, splits)
    n_levels = np.zeros(trees.n_features, np.int64)
    np.maximum.at(n_levels, features[owners], levels + 1)
    sizes = n_levels[features[bits == 0]] + 1
    if sizes.sum() > _MOST_TABLE_BYTES:
        return None
    unlisted = np.bincount(columns, masks * (trees.nodes[splits, 1] & MISSING_RIGHT != 0))
    sides, starts = np.repeat(unlisted.astype(np.int8), sizes), np.cumsum(sizes) - sizes
    np.bitwise_xor.at(sides, starts[columns[owners]] + levels, masks[owners])
    return np.column_stack([features[bits == 0], starts, sizes - 1]), sides, columns, masks


def byte_layout(model: BoostedTrees, dtype: np.dtype) -> ByteLayout | None:
    """Lay a model out for values of `dtype`; None where walking its trees suits it better."""
    trees, n_scores = model.trees, len(model.baseline)
    if np.diff(trees.starts).max(initial=0) > _MOST_SPLITS:
        return None
    words = trees.nodes[:, 1]
    features = (words & LOW_HALF) >> FEATURE_SHIFT
    numeric, sets = np.flatnonzero(~words & CATEGORICAL), np.flatnonzero(words & CATEGORICAL)
    sets = sets[np.argsort(features[sets], kind="stable")]
    if (categorical := _categorical_tests(trees, sets, features[sets])) is None:
        return None
    thresholds = trees.nodes[numeric, 0].view(np.float64)
    numbers, edges, pairs, ranks = _numeric_tests(features[numeric], thresholds)
    if len(numbers) > _FEATURES_PER_WALK * trees.n_trees:
        return None
    columns, tests = np.empty(len(words), np.int32), np.zeros((len(words), 4), np.int8)
    missing_right = words[numeric] & MISSING_RIGHT != 0
    columns[numeric], columns[sets] = 2 * pairs + missing_right, 2 * len(numbers) + categorical[2]
    tests[numeric, 0], tests[numeric, 1] = -1, ranks - missing_right - 127
    tests[sets, 0] = categorical[3]
    tests[:, 2], tests[:, 3] = _first_leaves(words)
    spans = np.full((-(-model.n_rounds // TOGETHER) * TOGETHER, n_scores, 3), len(model.values))
    bounds = trees.starts[:-1], trees.starts[1:], trees.leaf_starts[:-1]
    spans.reshape(-1, 3)[: trees.n_trees] = np.column_stack(bounds)
    return ByteLayout(
        numbers,
        search_tables(edges, dtype),
        *categorical[:2],
        columns,
        tests,
        spans.swapaxes(0, 1).copy(),
        np.append(model.values, 0.0),
        model.baseline.copy(),
    )
