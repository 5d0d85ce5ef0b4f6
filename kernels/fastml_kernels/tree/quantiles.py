"""Quantile regression (Meinshausen, 2006) from the targets that a forest's leaves keep.

Each tree has one vote, which it spreads evenly over the sample of its leaf. A leaf without a
sample is pure, and its value stands for all its targets.
"""

from typing import Any

import numpy as np

from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.predict import apply_trees

_BLOCK = 1 << 21  # targets that are sorted in one call


def _sample_table(forest: Forest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return all targets, and for each leaf the place of its first and their number."""
    values, starts = forest.leaves[0], forest.trees.leaf_starts
    sizes = np.zeros(len(values), np.int64)
    for tree, start, stop in zip(forest.statistics, starts, starts[1:], strict=False):
        sizes[start:stop] = 0 if tree.sample_sizes is None else tree.sample_sizes
    firsts = np.where(sizes > 0, len(values) + np.cumsum(sizes) - sizes, np.arange(len(values)))
    samples = [tree.sample for tree in forest.statistics if tree.sample is not None]
    return np.concatenate([values, *samples]), firsts, np.maximum(sizes, 1)


def _weighted_quantiles(targets: np.ndarray, votes: np.ndarray, needed: np.ndarray) -> np.ndarray:
    order = np.argsort(targets, axis=1)
    passed = np.cumsum(np.take_along_axis(votes, order, 1), axis=1)
    places = np.column_stack([(passed < amount).sum(axis=1) for amount in needed])
    return np.take_along_axis(targets, np.take_along_axis(order, places, 1), 1)


def leaf_quantiles(forest: Forest, X: Any, quantiles: Any, n_jobs: int | None = None) -> np.ndarray:
    """Return the least targets with each share of the votes at or below them.

    The shape is (n_rows, n_outputs, n_quantiles).
    """
    shares = np.asarray(quantiles, np.float64)
    if shares.ndim != 1 or not shares.size or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"quantiles must be numbers from 0 to 1, got {quantiles!r}.")
    if forest.n_classes:
        raise ValueError("Only a regression has quantiles.")
    needed = np.maximum(shares * forest.n_trees * (1 - 1e-10), 1e-300)
    first_leaves, targets = forest.trees.leaf_starts[:-1], forest.leaves[0]
    sampled = any(tree.sample is not None for tree in forest.statistics)
    widths = np.ones(forest.n_trees, np.int64)
    if sampled:
        targets, firsts, sizes = _sample_table(forest)
        widths = np.maximum.reduceat(sizes, first_leaves)
    owner = np.repeat(np.arange(forest.n_trees), widths)
    offset = np.arange(len(owner)) - (np.cumsum(widths) - widths)[owner]
    out = np.empty((X.shape[0], targets.shape[1], len(shares)))
    step = max(1, _BLOCK // len(owner))
    for start in range(0, len(out), step):
        rows = slice(start, start + step)
        places = apply_trees(forest.trees, X[rows], n_jobs) + first_leaves
        if sampled:
            size = sizes[places][:, owner]
            places, votes = firsts[places][:, owner] + offset % size, (offset < size) / size
        for output, own in enumerate(targets.T):
            if len(owner) > forest.n_trees:
                out[rows, output] = _weighted_quantiles(own[places], votes, needed)
            else:
                out[rows, output] = np.sort(own[places])[:, np.ceil(needed).astype(np.intp) - 1]
    return out
