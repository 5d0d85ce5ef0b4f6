"""Accuracy and R2."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from fastml._targets import encode_labels, label_array, regression_target
from fastml._validation import row_weights


def _pair(read: Any, y_true: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
    """Read both as (n_rows, n_outputs)."""
    n_rows = np.shape(y_true)[0] if np.ndim(y_true) else 0
    if n_rows == 0:
        raise ValueError("y_true must hold at least one sample.")
    truth, guess = (
        read(y, n_rows, multi_output=True).reshape(n_rows, -1) for y in (y_true, y_pred)
    )
    if truth.shape != guess.shape:
        raise ValueError(
            "y_true and y_pred have different numbers of outputs: "
            f"{truth.shape[1]} and {guess.shape[1]}."
        )
    return truth, guess


def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Return the weighted share of rows with every label right, or their total weight."""
    truth, guess = _pair(label_array, y_true, y_pred)
    for labels in truth, guess:
        if labels.dtype.kind in "fO":
            encode_labels(labels.ravel())  # refuses fractions and missing labels
    if (truth.dtype.kind in "OUST") != (guess.dtype.kind in "OUST"):
        raise ValueError("Mix of label input types (string and number) in y_true and y_pred.")
    right = (truth == guess).all(axis=1) if truth.shape[1] > 1 else truth[:, 0] == guess[:, 0]
    weights = row_weights(sample_weight, len(right))
    hits = np.count_nonzero(right) if weights is None else weights[right].sum()
    whole = len(right) if weights is None else weights.sum()
    return float(hits / whole if normalize else hits)


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """Return 1 - (squared error) / (squared deviation of y_true from its mean).

    `multioutput` is "raw_values", "uniform_average", "variance_weighted" or one weight for each
    output. A constant y_true scores 1 if predicted exactly and else 0, or NaN and -inf without
    `force_finite`.
    """
    truth, guess = _pair(regression_target, y_true, y_pred)
    weights = row_weights(sample_weight, len(truth))
    if len(truth) < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        return float("nan")
    # Measured from one of its own values, a constant column has a deviation of exactly zero.
    deviation = truth - truth[0 if weights is None else weights.argmax()]
    deviation -= np.average(deviation, axis=0, weights=weights)
    error, spread = (_sum_of_squares(part, weights) for part in (truth - guess, deviation))
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = 1 - error / spread
    if force_finite:
        scores = np.where(spread > 0, scores, error == 0)
    if not isinstance(multioutput, str | None):
        if np.shape(multioutput) != scores.shape:
            raise ValueError(f"multioutput needs one weight for each of {len(scores)} outputs.")
        return float(np.average(scores, weights=multioutput))
    if multioutput == "raw_values":
        return scores
    if multioutput not in (None, "uniform_average", "variance_weighted"):
        raise ValueError(f"Unknown multioutput {multioutput!r}.")
    by_variance = multioutput == "variance_weighted" and spread.any()
    return float(np.average(scores, weights=spread if by_variance else None))


def _sum_of_squares(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return np.einsum("ij,ij->j", values, values)
    return np.einsum("ij,ij,i->j", values, values, weights)
