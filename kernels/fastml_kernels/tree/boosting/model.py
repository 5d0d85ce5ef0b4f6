"""A boosted model in the tree engine's node format, and the way there from grown trees."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, kernel
from fastml_kernels.tree.boosting.binning import BinMeanings
from fastml_kernels.tree.nodes import (
    FEATURE_SHIFT,
    MISSING_RIGHT,
    Trees,
    join_trees,
    lay_out,
    slice_trees,
    store_levels,
)


class BoostedTrees(NamedTuple):
    """Rounds of K trees. Score k is `baseline[k]` plus the leaves of trees k, k + K, and so on."""

    trees: Trees
    values: np.ndarray  # (n_leaves,)
    gains: np.ndarray  # (n_splits,): the fall in the loss that each split promised
    baseline: np.ndarray  # (K,)

    @property
    def n_rounds(self) -> int:
        return self.trees.n_trees // len(self.baseline)

    def rounds(self, start: int, stop: int) -> "BoostedTrees":
        """Return some of the rounds, sharing their memory."""
        first, last = start * len(self.baseline), stop * len(self.baseline)
        trees = slice_trees(self.trees, first, last)
        low, high = self.trees.starts[first], self.trees.starts[last]
        values = self.values[low + first : high + last]
        return BoostedTrees(trees, values, self.gains[low:high], self.baseline)

    def followed_by(self, other: "BoostedTrees") -> "BoostedTrees":
        """Return this model with the rounds of another."""
        return BoostedTrees(
            join_trees([self.trees, other.trees]),
            np.concatenate([self.values, other.values]),
            np.concatenate([self.gains, other.gains]),
            self.baseline,
        )


def constant_model(baseline: np.ndarray, n_features: int) -> BoostedTrees:
    """Return a model of no rounds."""
    nodes, pool = frozen(np.empty((0, 2), np.int64)), frozen([], np.uint32)
    trees = Trees(nodes, frozen([0], np.int64), pool, frozen([0], np.int64), n_features)
    return BoostedTrees(trees, np.empty(0), np.empty(0), baseline)


@kernel
def _lay_out_all(
    children: np.ndarray,
    roots: np.ndarray,
    starts: np.ndarray,
    nodes: np.ndarray,
    order: np.ndarray,
    leaves: np.ndarray,
) -> None:
    for tree in range(len(roots)):
        first = starts[tree]
        lay_out(children, roots[tree], nodes[first:], order[first:], leaves[first + tree :])


@kernel
def _store_sets(
    nodes: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    picks: np.ndarray,
    spans: np.ndarray,
    bin_levels: np.ndarray,
    members: np.ndarray,
    pool: np.ndarray,
    pool_starts: np.ndarray,
) -> None:
    """Give each split with `counts` picks its set. Its bins have the levels in its `spans`."""
    for tree in range(len(starts) - 1):
        used = np.int64(0)
        for split in range(starts[tree], starts[tree + 1]):
            if counts[split] == 0:
                continue
            levels = bin_levels[spans[split, 0] : spans[split, 1]]
            for level in levels[: 0 if nodes[split, 1] & MISSING_RIGHT else len(levels)]:
                members[level >> 5] |= 1 << (level & 31)
            for place in range(counts[split]):
                pick = np.int64(picks[split, place])
                if pick:
                    members[levels[pick - 1] >> 5] ^= 1 << (levels[pick - 1] & 31)
            words = members[: 2 + (levels[-1] >> 5)]
            used = store_levels(words, nodes[split], pool[pool_starts[tree] :], used)
        pool_starts[tree + 1] = pool_starts[tree] + used


def _level_sets(
    nodes: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    counts: np.ndarray,
    picks: np.ndarray,
    meanings: BinMeanings,
) -> tuple[np.ndarray, np.ndarray]:
    """Turn the splits with a positive count of picks into tests of levels; return their pool."""
    pool_starts = np.zeros_like(starts)
    if not counts.any():
        return np.empty(0, np.uint32), pool_starts
    binned, level_starts = np.flatnonzero(meanings.level_bins), meanings.level_starts
    bin_starts = np.searchsorted(binned, level_starts)
    bin_levels = binned - np.repeat(level_starts[:-1], np.diff(bin_starts))
    spans = np.column_stack([bin_starts[features], bin_starts[features + 1]])
    words = np.diff(level_starts) // 32 + 2
    pool = np.empty(words[features[counts > 0]].sum(), np.uint32)
    members = np.zeros(words.max(), np.uint32)
    _store_sets(nodes, starts, counts, picks, spans, bin_levels, members, pool, pool_starts)
    return pool[: pool_starts[-1]].copy(), pool_starts


def pack_grown(
    grown: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    column_features: np.ndarray,
    meanings: BinMeanings,
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Pack grown trees of `sizes` nodes, end to end. Also return leaf values and split gains."""
    roots, left = np.cumsum(sizes) - sizes, grown["left"]
    numbers = np.arange(len(grown), dtype=np.int32)
    numbers = np.where(left > 0, numbers, ~numbers)
    first_child = left + np.repeat(roots, sizes)
    children = numbers.take(np.column_stack([first_child, first_child + 1]), mode="clip")
    starts = np.append(0, np.cumsum(sizes // 2))
    nodes = np.empty((starts[-1], 2), np.int64)
    order, leaves = np.empty(len(nodes), np.int32), np.empty(len(nodes) + len(sizes), np.int32)
    _lay_out_all(children, numbers[roots], starts, nodes, order, leaves)
    features, cuts = column_features[grown["column"][order]], grown["cut"][order]
    last_bins = cuts >> 1
    thresholds = np.where(last_bins > 0, meanings.edges[features, last_bins - 1], -np.inf)
    nodes[:, 0] = thresholds.view(np.int64)
    nodes[:, 1] |= features << FEATURE_SHIFT | MISSING_RIGHT * (cuts & 1)
    counts = last_bins * (np.diff(meanings.level_starts)[features] > 0)
    pool, pool_starts = _level_sets(nodes, starts, features, counts, picks[order], meanings)
    arrays = frozen(nodes), frozen(starts), frozen(pool), frozen(pool_starts)
    return Trees(*arrays, len(meanings.edges)), grown["value"][leaves], grown["gain"][order]
