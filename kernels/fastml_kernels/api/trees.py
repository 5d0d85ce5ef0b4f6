"""Exact split search, tree growth and prediction, on dense tables with NaN for missing values."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastml_kernels.api.checks import dense_table, integers, separate
from fastml_kernels.distance.checks import as_output, as_weights
from fastml_kernels.resample.draws import Sampler
from fastml_kernels.tree import grow, predict
from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.internals import node_table
from fastml_kernels.tree.training import CLASS_CRITERIA, Rules, TrainingSet


class Split(NamedTuple):
    """Rows with X[:, feature] <= threshold go left. The gain is the fall in mean impurity."""

    feature: int
    threshold: float
    missing_left: bool
    gain: float


def grow_trees(
    X: ArrayLike,
    y: ArrayLike,
    criterion: str = "squared_error",
    weights: ArrayLike | None = None,
    *,
    seeds: ArrayLike = (0,),
    sampler: Sampler | None = None,
    n_jobs: int | None = None,
    **rules: Any,
) -> Forest:
    """Grow a tree for each seed on X (n, d), and on the sampler's bag of that number, if given.

    y, (n,) or (n, outputs), holds class numbers from zero under "gini" and "entropy", and values
    under "squared_error", "poisson" and "absolute_error". `rules` are `max_depth`, `max_features`,
    `min_samples_leaf` and scikit-learn's other limits on a tree, as counts.
    """
    matrix, targets, n_classes = dense_table(X, "X", n_jobs, allow_nan=True), np.asarray(y), None
    if criterion in CLASS_CRITERIA:
        if (
            targets.dtype.kind not in "iu"
            or not targets.size
            or targets.max() >= len(matrix) + 2**16
        ):
            raise ValueError(f"Under {criterion!r}, y must hold class numbers from zero.")
        n_classes = targets.max(axis=0).astype(np.int64) + 1
    data = TrainingSet(matrix, targets, criterion, n_classes, n_jobs=n_jobs)
    weights = None if weights is None else as_weights(weights, len(matrix))
    seeds = integers(seeds, "seeds")
    return grow.grow_trees(data, Rules(**rules), seeds, weights, sampler, n_jobs=n_jobs)


def best_split(
    X: ArrayLike,
    y: ArrayLike,
    criterion: str = "squared_error",
    weights: ArrayLike | None = None,
    *,
    min_samples_leaf: int = 1,
    n_jobs: int | None = None,
) -> Split | None:
    """Return the best split of all rows, or None if there is none. Arguments are `grow_trees`'s."""
    rules: dict = {"max_depth": 1, "min_samples_leaf": min_samples_leaf}
    nodes = node_table(grow_trees(X, y, criterion, weights, n_jobs=n_jobs, **rules))
    if len(nodes.impurity) == 1:
        return None
    tree, (whole, *sides) = nodes.tree, nodes.impurity * nodes.weights / nodes.weights[0]
    test = int(tree.feature[0]), float(tree.threshold[0]), bool(tree.missing_left[0])
    return Split(*test, float(whole - sum(sides)))


def _rows_for(forest: Forest, X: ArrayLike, n_jobs: int | None) -> np.ndarray:
    if not isinstance(forest, Forest):
        raise ValueError("forest must come from grow_trees.")
    return dense_table(X, "X", n_jobs, allow_nan=True)


def predict_trees(
    forest: Forest, X: ArrayLike, *, out: np.ndarray | None = None, n_jobs: int | None = None
) -> NDArray[np.float64]:
    """Return the trees' mean for X (n, d): values (n, outputs), or shares (n, classes)."""
    matrix = _rows_for(forest, X, n_jobs)
    width = sum(forest.n_classes) or forest.leaves[0].shape[1]
    out = separate(as_output(out, (len(matrix), width), np.float64), matrix)
    out[:] = 0
    predict.sum_leaves(forest.trees, forest.leaves, matrix, out, n_jobs)
    return np.divide(out, forest.n_trees, out=out)


def apply_trees(
    forest: Forest, X: ArrayLike, *, out: np.ndarray | None = None, n_jobs: int | None = None
) -> NDArray[np.int32]:
    """Return the leaf, counted from the left, that X (n, d) reaches in each tree: (n, n_trees)."""
    matrix = _rows_for(forest, X, n_jobs)
    leaves = predict.apply_trees(forest.trees, matrix, n_jobs)
    if out is None:
        return leaves
    out = separate(as_output(out, leaves.shape, np.int32), matrix)
    out[:] = leaves
    return out
