"""What trees say about the rows that their bags left out."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, helper, inline, parallel, threads
from fastml_kernels.runtime.random import random_below, stream_key
from fastml_kernels.runtime.vector import reinterpret
from fastml_kernels.tree.cells import as_cells
from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.internals import leaf_values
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
from fastml_kernels.tree.predict import sum_leaves

LeftOut = Iterable[tuple[int, np.ndarray]]  # a tree's number, and its rows
_PARTS = 16  # of a tree's rows; a fixed number, so that sums ignore the thread count


def out_of_bag_means(
    forest: Forest, X: Any, left_out: LeftOut, n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's average leaf values over the trees that left it out, and their number."""
    sums = np.zeros((X.shape[0], sum(forest.n_classes) or forest.leaves[0].shape[1]))
    votes = np.zeros(len(sums), np.int64)
    for t, rows in left_out:
        tree = forest.tree(t)
        sum_leaves(tree.trees, tree.leaves, X, sums, n_jobs, rows)
        votes[rows] += 1
    return sums / np.maximum(votes, 1)[:, None], votes


@inline
def _feature(tree: Trees, split: int) -> int:
    return (tree.nodes[split, 1] & LOW_HALF) >> FEATURE_SHIFT


@helper
def _child(tree: Trees, split: int, x: float) -> int:
    """Return the split, or ~leaf, to which a value of the split's feature leads."""
    test, word = tree.nodes[split, 0], tree.nodes[split, 1]
    right = word & MISSING_RIGHT != 0
    if word & CATEGORICAL and 0.0 <= x < 2.0**31:
        if word & POOLED:
            right ^= in_pooled_set(test, tree.pool, 0, np.int64(x))
        else:
            right ^= x < 64.0 and test >> np.int64(x) & 1 != 0
    elif not (word & CATEGORICAL or np.isnan(x)):
        right = x > reinterpret(test, np.float64)
    if word & (RIGHT_IS_LEAF if right else LEFT_IS_LEAF):
        return ~((word >> 32) + (right & word & LEFT_IS_LEAF))
    return split + (word >> 32 if right and not word & LEFT_IS_LEAF else 1)


@helper
def _loss(
    tree: Trees, cells: Any, at: int, row: int, feature: int, value: float, answers: Any
) -> float:
    """Return a row's loss when it goes on from `at`, with `value` in place of its `feature`."""
    predicted, truth, most = answers
    while at >= 0:
        tested = _feature(tree, at)
        at = _child(tree, at, value if tested == feature else cells.at(row, tested))
    loss = 0.0
    for output in range(truth.shape[1]):
        loss += min(most, (predicted[~at, output] - truth[row, output]) ** 2)
    return loss


@parallel
def _add_rises(
    part: int,
    _: int,
    tree: Trees,
    cells: Any,
    rows: np.ndarray,
    key: int,
    answers: Any,
    turned: np.ndarray,
    rises: np.ndarray,
) -> None:
    """Only the features on a row's path matter, each from the split where it first turns off.

    `rows` is in random order, so that a rotation of it, one for each feature, is a shuffle.
    """
    for i in range(part * len(rows) // _PARTS, (part + 1) * len(rows) // _PARTS):
        row, at = rows[i], 0
        usual = _loss(tree, cells, 0, row, -1, 0.0, answers)
        while at >= 0:
            feature = _feature(tree, at)
            following = _child(tree, at, cells.at(row, feature))
            if turned[part, feature] != i:
                donor = i + 1 + random_below(key, feature, len(rows) - 1)
                value = cells.at(rows[donor - len(rows) * (donor >= len(rows))], feature)
                other = _child(tree, at, value)
                if other != following:
                    loss = _loss(tree, cells, other, row, feature, value, answers)
                    turned[part, feature] = i
                    rises[part, feature] += loss - usual
            at = following


def _leaf_predictions(tree: Forest) -> np.ndarray:
    values = leaf_values(tree)
    if tree.n_classes:
        ends = itertools.pairwise(np.cumsum([0, *tree.n_classes]))
        values = np.column_stack([values[:, first:stop].argmax(axis=1) for first, stop in ends])
    return frozen(values, np.float64)


def permutation_losses(
    forest: Forest, X: Any, y: np.ndarray, left_out: LeftOut, seed: int, n_jobs: int | None = None
) -> np.ndarray:
    """Return how much each tree's mean loss on its rows rises when a feature is shuffled.

    y is (n_rows, n_outputs). The loss is 0 or 1 for a class, and else the squared error. The
    result is (n_trees, n_features).
    """
    cells, y, width = as_cells(X), frozen(y, np.float64), forest.trees.n_features
    n_outputs = len(forest.n_classes) or forest.leaves[0].shape[1]
    if X.shape[1] != width or y.shape != (X.shape[0], n_outputs):
        raise ValueError(f"X must have {width} features, and y {n_outputs} outputs for each row.")
    out = np.zeros((forest.n_trees, width))
    for t, rows in left_out:
        tree, key = forest.tree(t), stream_key(seed, t)
        if len(rows) < 2 or not len(tree.trees.nodes):
            continue
        if not 0 <= rows.min() <= rows.max() < len(y):
            raise ValueError(f"Rows must lie between 0 and {len(y) - 1}.")
        rows = frozen(np.random.default_rng(key % 2**64).permutation(rows), np.int64)
        answers = _leaf_predictions(tree), y, 1.0 if forest.n_classes else np.inf
        turned, rises = np.full((_PARTS, width), -1), np.zeros((_PARTS, width))
        with threads(n_jobs, work=1000 * len(rows)) as team:
            _add_rises(team, _PARTS, tree.trees, cells, rows, key, answers, turned, rises)
        out[t] = rises.sum(axis=0) / (len(rows) * n_outputs)
    return out
