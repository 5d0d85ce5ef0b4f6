"""Scores of probabilities and decision values: ROC AUC, log loss and the margin."""

import itertools
import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_array

from fastml._sklearn import Interval, StrOptions, validate_params
from fastml._validation import require_finite, row_weights
from fastml.metrics._labels import (
    coded,
    indicators,
    is_table,
    listed,
    read_labels,
    sample_count,
    score_columns,
)
from fastml_kernels.runtime import frozen
from fastml_kernels.stats.scores import roc_area, summarise_probabilities


def _read_scores(y_score: Any, n_rows: int, name: str, dtypes: Any = ()) -> np.ndarray:
    """Return finite scores, (n_rows,) if they have one column."""
    dtypes = [np.float64, np.float32, *dtypes]
    y_score = np.asarray(y_score) if isinstance(y_score, list) else y_score
    scores = check_array(y_score, dtype=dtypes, ensure_2d=False, ensure_all_finite=False)
    if len(scores) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(scores)}]"
        )
    if scores.dtype.kind == "f":
        require_finite(frozen(scores.ravel("K")), name=name)
    return scores[:, 0] if scores.shape[1:] == (1,) else scores


def _binary_area(scores: Any, positive: Any, weights: Any, max_fpr: float | None = None) -> float:
    limit = max_fpr or 1.0
    area = roc_area(scores, positive, weights, limit)
    if np.isnan(area):
        message = "Only one class is present in y_true, so ROC AUC is not defined."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    if limit == 1:
        return area
    chance = limit * limit / 2  # McClish's scale: chance gives a half, and a perfect ranking one
    return (1 + (area - chance) / (limit - chance)) / 2


def _averaged_area(
    scores: np.ndarray, positive: np.ndarray, weights: Any, average: Any, max_fpr: Any
) -> Any:
    if average == "micro":
        repeated = None if weights is None else weights.repeat(scores.shape[1])
        return _binary_area(scores.ravel(), positive.ravel(), repeated, max_fpr)
    shares = None
    if average == "samples":
        scores, positive, weights, shares = scores.T, positive.T, None, weights
    elif average == "weighted":
        shares = (
            positive.sum(axis=0) if weights is None else np.einsum("i,ij->j", weights, positive)
        )
        if not shares.any():
            return 0.0
    columns = zip(scores.T, positive.T, strict=True)
    areas = np.array([_binary_area(*column, weights, max_fpr) for column in columns])
    if shares is not None:
        areas[shares == 0] = 0
    return areas if average is None else float(np.average(areas, weights=shares))


def _pairwise_area(scores: np.ndarray, columns: np.ndarray, weights: Any, average: Any) -> float:
    """Return Hand and Till's mean over the pairs of classes."""
    if average not in ("macro", "weighted"):
        raise ValueError("multi_class='ovo' needs an average of 'macro' or 'weighted'.")
    sizes, areas, shares = np.bincount(columns, weights), [], []
    for a, b in itertools.combinations(np.flatnonzero(sizes), 2):
        rows = np.flatnonzero((columns == a) | (columns == b))
        part = None if weights is None else weights[rows]
        areas.append(sum(roc_area(scores[rows, c], columns[rows] == c, part) for c in (a, b)) / 2)
        shares.append(sizes[a] + sizes[b] if average == "weighted" else 1)
    if not areas:
        return _binary_area(scores[:, 0], columns < 0, None)
    return float(np.average(areas, weights=shares))


@validate_params(
    {
        "average": [StrOptions({"micro", "macro", "samples", "weighted"}), None],
        "max_fpr": [Interval(Real, 0.0, 1, closed="right"), None],
        "multi_class": [StrOptions({"raise", "ovr", "ovo"})],
    },
    prefer_skip_nested_validation=True,
)
def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """Return the chance that a positive row outscores a negative one; a tie counts as half.

    Parameters
    ----------
    y_true : (n_samples,) labels, or (n_samples, n_labels) of 0 and 1
    y_score : (n_samples,) for the greater of two classes, or a column for each class or label
    average : "macro", "weighted", "micro", "samples" or None
        As in `precision_recall_fscore_support`.
    sample_weight : (n_samples,) or None
    max_fpr : float or None
        Use the curve up to this false positive rate, scaled so that chance still gives a half.
    multi_class : "ovr" or "ovo"
        With more than two classes: each against the rest, or each against each.
    labels : list or None
        The class of each column; by default the sorted classes of y_true.
    """
    n_rows = sample_count(y_true)
    truth, weights = read_labels(y_true, n_rows), row_weights(sample_weight, n_rows)
    scores = _read_scores(y_score, n_rows, "y_score", [np.int64])
    if is_table(truth):
        if scores.shape != truth.shape:
            raise ValueError(f"y_score has shape {scores.shape}, but y_true {truth.shape}.")
        return _averaged_area(scores, indicators(truth), weights, average, max_fpr)
    truth = coded(truth)
    if scores.ndim == 1 and len(truth.classes) <= 2:
        return _binary_area(scores, truth.codes == 1, weights, max_fpr)
    n_columns = 1 if scores.ndim == 1 else scores.shape[1]
    if multi_class == "raise" and max(n_columns, len(truth.classes)) > 2:
        raise ValueError("With more than two classes, multi_class must be in ('ovo', 'ovr').")
    columns = score_columns(truth, n_columns, labels)
    if n_columns == 2:
        return _binary_area(scores[:, 1], columns == 1, weights, max_fpr)
    if max_fpr not in (None, 1) or average == "samples":
        raise ValueError("More than two classes allow neither max_fpr nor average='samples'.")
    if multi_class == "ovo":
        return _pairwise_area(scores, columns, weights, average)
    return _averaged_area(scores, (columns == np.arange(n_columns)[:, None]).T, weights, average, 1)


def log_loss(
    y_true: Any,
    y_proba: Any,
    *,
    normalize: bool = True,
    sample_weight: Any = None,
    labels: Any = None,
) -> float:
    """Return the weighted mean, or the sum, of -log(the probability given to the true class).

    `y_proba` has a column for each class, in sorted order, or is a vector for the greater of two.
    Pass the classes as `labels` if y_true lacks some. Probabilities are held within their dtype's
    epsilon of 0 and 1, so that the loss is finite.
    """
    n_rows = sample_count(y_true)
    truth, weights = read_labels(y_true, n_rows), row_weights(sample_weight, n_rows)
    proba = _read_scores(y_proba, n_rows, "y_proba")
    n_columns = 2 if proba.ndim == 1 else proba.shape[1]
    if is_table(truth):
        if truth.shape[1] != n_columns:
            raise ValueError(f"y_proba is for {n_columns} classes, but y_true {truth.shape[1]}.")
        rows, columns = np.nonzero(indicators(truth))
    else:
        classes = None if labels is None else np.sort(listed(labels))
        if classes is not None and not np.array_equal(classes, listed(labels)):
            message = f"The columns of y_proba are taken to be the sorted labels, {classes}."
            warnings.warn(message, UserWarning, stacklevel=2)
        rows, columns = slice(None), score_columns(coded(truth), n_columns, classes)  # type: ignore[assignment]
    found = summarise_probabilities(
        proba[rows], columns, None if weights is None else weights[rows]
    )
    if found.least < 0 or found.greatest > 1:
        wrong = found.least if found.least < 0 else found.greatest
        raise ValueError(f"y_proba must hold probabilities from 0 to 1, but holds {wrong}.")
    if found.imbalance > np.sqrt(np.finfo(proba.dtype).eps):
        warnings.warn("The y_proba values do not sum to one.", UserWarning, stacklevel=2)
    return float(
        found.loss / (1 if not normalize else n_rows if weights is None else weights.sum())
    )


def classification_margin(y_true: Any, y_score: Any, *, labels: Any = None) -> np.ndarray:
    """Return each row's score for its true class less its best other score, (n_samples,).

    A positive margin is a right answer. `y_score` holds probabilities, vote shares or decision
    values, with a column for each of `labels` (by default the sorted classes). A vector is read as
    a decision value, positive for the second class; so pass both columns of probabilities.
    """
    n_rows = sample_count(y_true)
    truth, scores = coded(read_labels(y_true, n_rows)), _read_scores(y_score, n_rows, "y_score")
    if scores.ndim == 1:
        return np.where(score_columns(truth, 2, labels), scores, -scores).astype(np.float64)
    own, others = (np.arange(n_rows), score_columns(truth, scores.shape[1], labels)), scores.copy()
    others[own] = -np.inf
    return np.subtract(scores[own], others.max(axis=1), dtype=np.float64)
