"""From a tree's parameters and a user's data to what the tree engine takes."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_class_weight

from fastml._sklearn import Interval, RealNotInt, StrOptions
from fastml._targets import encode_labels, label_array, regression_target
from fastml._validation import row_weights
from fastml.tree._table import CATEGORICAL_CONSTRAINT, copy_table, fit_table, level_counts
from fastml_kernels.tree.forest import Forest
from fastml_kernels.tree.training import Rules, TrainingSet

CLASS_CRITERIA = [StrOptions({"gini", "entropy", "log_loss"})]
REAL_CRITERIA = [StrOptions({"squared_error", "friedman_mse", "absolute_error", "poisson"})]
_SYNONYMS = {"log_loss": "entropy", "friedman_mse": "squared_error"}
_SHARE = Interval(RealNotInt, 0, 1, closed="right")

# The parameters that a forest hands on to its trees, besides the criterion.
TREE_CONSTRAINTS: dict[str, list[Any]] = {
    "max_depth": [Interval(Integral, 1, None, closed="left"), None],
    "min_samples_split": [Interval(Integral, 2, None, closed="left"), _SHARE],
    "min_samples_leaf": [
        Interval(Integral, 1, None, closed="left"),
        Interval(RealNotInt, 0, 1, closed="neither"),
    ],
    "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
    "max_features": [
        Interval(Integral, 1, None, closed="left"),
        _SHARE,
        StrOptions({"sqrt", "log2"}),
        None,
    ],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
    "min_impurity_decrease": [Interval(Real, 0, None, closed="left")],
    "ccp_alpha": [Interval(Real, 0, None, closed="left")],
    "monotonic_cst": ["array-like", None],
    "categorical_features": CATEGORICAL_CONSTRAINT,
    "random_state": ["random_state"],
    "n_jobs": [Integral, None],
}


def read_data(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Check the input of `fit`, and record its columns, outputs and classes on the estimator.

    Returns the matrix, the values or class numbers (n_rows, n_outputs), and the rows' weights.
    """
    matrix = fit_table(estimator, X)
    n_rows = matrix.shape[0]
    if is_classifier(estimator):
        labels = label_array(y, n_rows, multi_output=True).reshape(n_rows, -1)
        classes, codes = zip(*map(encode_labels, labels.T), strict=True)
        counts, targets = np.array([len(own) for own in classes]), np.column_stack(codes)
        estimator.classes_ = classes[0] if len(classes) == 1 else list(classes)
        estimator.n_classes_ = counts[0] if len(classes) == 1 else counts
    else:
        targets = regression_target(y, n_rows, multi_output=True).reshape(n_rows, -1)
    estimator.n_outputs_ = targets.shape[1]
    return matrix, targets, row_weights(sample_weight, n_rows)


def class_lists(estimator: Any) -> list[np.ndarray]:
    """Return a fitted classifier's classes for each output."""
    return [estimator.classes_] if estimator.n_outputs_ == 1 else estimator.classes_


def balancing_weights(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the factor for each row that gives its output's classes equal total weights."""
    factors = np.ones(len(codes))
    for column in codes.T:
        totals = np.bincount(column, weights)
        mean = totals.sum() / np.count_nonzero(totals)
        factors *= np.divide(mean, totals, out=np.zeros(len(totals)), where=totals > 0)[column]
    return factors


def with_class_weight(
    estimator: Any, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Multiply the rows' weights by those of their classes."""
    chosen = getattr(estimator, "class_weight", None)
    if chosen is None:
        return weights
    if isinstance(chosen, str):
        factors = balancing_weights(codes, weights)
    else:
        tables = chosen if isinstance(chosen, list) else [chosen]
        if len(tables) != codes.shape[1] or not all(isinstance(own, dict) for own in tables):
            raise ValueError(
                f"class_weight must have a dict for each of the {codes.shape[1]} outputs."
            )
        factors = np.ones(len(codes))
        for table, classes, column in zip(tables, class_lists(estimator), codes.T, strict=True):
            factors *= compute_class_weight(table, classes=classes, y=classes)[column]
    product = factors if weights is None else factors * weights
    if not (product.min() >= 0 and 0 < product.max() < np.inf):
        raise ValueError("class_weight must be finite, not negative, and leave some row a weight.")
    return product


def training_set(estimator: Any, matrix: Any, targets: np.ndarray) -> TrainingSet:
    """Code what `read_data` returned, for any number of trees."""
    return TrainingSet(
        matrix,
        targets,
        _SYNONYMS.get(estimator.criterion, estimator.criterion),
        getattr(estimator, "n_classes_", None),
        level_counts(estimator),
        estimator.splitter,
        estimator.n_jobs,
    )


def features_tried(max_features: Any, n_features: int) -> int:
    """Return how many features each node draws."""
    if max_features is None:
        return n_features
    if isinstance(max_features, Integral):
        return int(max_features)
    if isinstance(max_features, str):
        return max(1, int((math.sqrt if max_features == "sqrt" else math.log2)(n_features)))
    return max(1, int(max_features * n_features))


def tree_rules(estimator: Any, n_rows: int, n_features: int) -> Rules:
    """Return the stopping rules; shares refer to `n_rows`, the rows of positive weight."""

    def count(rows: Any) -> int:
        return int(rows) if isinstance(rows, Integral) else math.ceil(rows * n_rows)

    signs = estimator.monotonic_cst
    return Rules(
        features_tried(estimator.max_features, n_features),
        estimator.max_depth,
        count(estimator.min_samples_split),
        count(estimator.min_samples_leaf),
        estimator.min_weight_fraction_leaf,
        estimator.min_impurity_decrease,
        estimator.max_leaf_nodes,
        estimator.ccp_alpha,
        None if signs is None else np.asarray(signs),
    )


def present_rows(weights: np.ndarray | None, n_rows: int) -> int:
    """Return the number of rows of positive weight."""
    return n_rows if weights is None else int(np.count_nonzero(weights))


def adopt(tree: Any, grown: Forest, source: Any) -> Any:
    """Make `tree` the fitted estimator of one grown tree; `source` went through `read_data`."""
    copy_table(source, tree)
    for name in {"classes_", "n_classes_", "n_outputs_"} & vars(source).keys():
        setattr(tree, name, getattr(source, name))
    tree.max_features_ = features_tried(tree.max_features, grown.trees.n_features)
    tree._forest = grown
    vars(tree).pop("_view", None)
    return tree
