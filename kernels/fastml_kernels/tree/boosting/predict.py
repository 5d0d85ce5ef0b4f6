"""Predict with a boosted model. Each of three routes adds the same numbers in the same order.

A few rows walk down the trees one by one. More are scored in blocks by their bytes or, if the
trees are too large or too few for that, by the tree engine's predictor.
"""

import numpy as np

from fastml_kernels.runtime import aligned_empty, frozen, kernel, paced, threads
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import reinterpret
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.byte_layout import ByteLayout, byte_layout
from fastml_kernels.tree.boosting.byte_scores import BLOCK, TASK, score_blocks
from fastml_kernels.tree.boosting.links import IDENTITY, apply_link
from fastml_kernels.tree.boosting.model import BoostedTrees
from fastml_kernels.tree.cells import as_cells
from fastml_kernels.tree.nodes import (
    CATEGORICAL,
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    LOW_HALF,
    MISSING_RIGHT,
    POOLED,
    RIGHT_IS_LEAF,
    in_pooled_set,
)
from fastml_kernels.tree.predict import LeafValues, sum_leaves

FEW_ROWS = 6
_NO_LEVEL = 2.0**31 - 1
_TESTS_IN_A_CALL = 2e9  # rows x splits
_U = np.uint64


def linked(scores: np.ndarray, link: int, width: int) -> np.ndarray:
    """Return the link of scores (n, K), which zeros in front first bring to `width` columns."""
    out = np.zeros((len(scores), width))
    out[:, width - scores.shape[1] :] = scores
    apply_link(link, out)
    return out


@kernel
def _walk(
    nodes: np.ndarray,
    starts: np.ndarray,
    pool: np.ndarray,
    values: np.ndarray,
    X: np.ndarray,
    link: int,
    out: np.ndarray,
) -> bool:
    """Fill a zeroed `out`, and tell whether X is free of infinity.

    `starts` has those of the splits and of the pools side by side. `values` ends with the baseline.
    """
    keep_small()
    n_trees, width, finite = len(starts) - 1, X.shape[1], True
    n_scores = len(values) - len(nodes) - n_trees
    for at in range(X.size):
        finite &= abs(load_one(X, at)) != np.inf
    for at in range(len(X) * n_scores):
        row, tree = at // n_scores, at % n_scores
        score, column = load_one(values, len(values) - n_scores + tree), tree - n_scores
        while tree < n_trees:
            split = first = load_one(starts, 2 * tree)
            leaf = 0 if first == load_one(starts, 2 * tree + 2) else -1
            while leaf < 0:
                test, word = load_one(nodes, 2 * split), load_one(nodes, 2 * split + 1)
                x = load_one(X, row * width + ((word & LOW_HALF) >> FEATURE_SHIFT))
                right = x > reinterpret(test, np.float64)
                if word & CATEGORICAL or np.isnan(x):
                    level = np.int64(x if 0 <= x < _NO_LEVEL else _NO_LEVEL)
                    right = level < 64 and test >> level & 1 != 0
                    if word & POOLED:
                        right = in_pooled_set(test, pool, load_one(starts, 2 * tree + 1), level)
                    right ^= word & MISSING_RIGHT != 0
                if not right:
                    leaf, split = (word >> 32 if word & LEFT_IS_LEAF else -1), split + 1
                elif word & RIGHT_IS_LEAF:
                    leaf = (word >> 32) + (word & LEFT_IS_LEAF)
                else:
                    split += 1 if word & LEFT_IS_LEAF else word >> 32
            score += load_one(values, first + tree + leaf)
            tree += n_scores
        out[_U(row), _U(out.shape[1] + column)] = score
    apply_link(link, out)
    return finite


class Predictor:
    """A model laid out for prediction. `link` and `width` are those of `linked`."""

    def __init__(self, model: BoostedTrees) -> None:
        trees, values, _, baseline = self.model = model
        fits = np.shape(values) == (len(trees.nodes) + trees.n_trees,) and np.ndim(baseline) == 1
        if not (fits and len(baseline) and trees.n_trees % len(baseline) == 0):
            raise ValueError("A model needs a value for each leaf, and a baseline for each score.")
        self._n_scores, self._n_features = len(baseline), (trees.n_features,)
        # Numba recognises writable arrays sooner.
        starts = np.column_stack([trees.starts, trees.pool_starts])
        self._walked = trees.nodes.copy(), starts, trees.pool.copy(), np.append(values, baseline)
        self._layouts: dict[np.dtype, ByteLayout | None] = {}

    def few_scores(self, X: np.ndarray, link: int, width: int) -> np.ndarray | None:
        """Score the rows of a numeric array, or return None for a wrong shape or infinity."""
        if X.shape[1:] != self._n_features:
            return None
        out = np.zeros((len(X), max(width, self._n_scores)))
        return out if _walk(*self._walked, X.astype(np.float64, "C"), link, out) else None

    def scores(
        self, X: np.ndarray, n_jobs: int | None = None, link: int = IDENTITY, width: int = 0
    ) -> np.ndarray:
        """Score a float32 or float64 matrix of finite numbers and NaN."""
        trees, values, _, baseline = self.model
        cells, width = as_cells(X), max(width, self._n_scores)
        if X.shape[1] != trees.n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the model has {trees.n_features}.")
        if len(X) <= FEW_ROWS and (out := self.few_scores(X, link, width)) is not None:
            return out
        if X.dtype not in self._layouts:
            self._layouts[X.dtype] = byte_layout(self.model, X.dtype)
        if (layout := self._layouts[X.dtype]) is None:
            out, leaves = np.tile(baseline, (len(X), 1)), frozen(values[:, None])
            sum_leaves(trees, LeafValues(leaves, self._n_scores), X, out, n_jobs)
            return linked(out, link, width)
        out, n_tests = np.zeros((len(X), width)), len(X) * len(values)
        with threads(n_jobs, n_tests / 4) as team:
            n_columns = 2 * len(layout.numbers) + len(layout.categories)
            scratch = aligned_empty((team.size, n_columns * BLOCK), np.int8)
            ranges = (
                paced(len(X), TASK * team.size) if n_tests > _TESTS_IN_A_CALL else [(0, len(X))]
            )
            for start, stop in ranges:
                part = out[start:stop]
                score_blocks(team, -(-len(part) // TASK), layout, cells, start, scratch, link, part)
        return out
