"""Accuracy, regression errors and R2."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from fastml._targets import regression_target
from fastml._validation import row_weights
from fastml.metrics._labels import (
    Coded,
    coded,
    is_table,
    places_among,
    read_pair,
    require_same_kind,
    sample_count,
)
from fastml_kernels.stats.scores import Errors, mean_errors


def _matches(y_true: Any, y_pred: Any) -> np.ndarray:
    """Tell which rows have every label right."""
    truth, guess = read_pair(y_true, y_pred)
    if is_table(truth):
        require_same_kind(coded(truth.ravel()).classes, coded(guess.ravel()).classes)
        return (truth == guess).all(axis=1)
    if all(not isinstance(y, Coded) and y.dtype.kind in "biu" for y in (truth, guess)):
        return truth == guess
    truth, guess = coded(truth), coded(guess)
    require_same_kind(truth.classes, guess.classes)
    if np.array_equal(truth.classes, guess.classes):
        return truth.codes == guess.codes
    return truth.codes == places_among(guess.classes, truth.classes)[guess.codes]


def _share(chosen: np.ndarray, normalize: bool, sample_weight: Any) -> float:
    weights = row_weights(sample_weight, len(chosen))
    if weights is None:
        return float(np.count_nonzero(chosen) / (len(chosen) if normalize else 1))
    return float((weights * chosen).sum() / (weights.sum() if normalize else 1))


def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Return the weighted share of rows with every label right, or their total weight."""
    return _share(_matches(y_true, y_pred), normalize, sample_weight)


def zero_one_loss(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Return the error rate: the weighted share of rows with a wrong label, or their weight."""
    return _share(~_matches(y_true, y_pred), normalize, sample_weight)


error_rate = zero_one_loss


def _errors(y_true: Any, y_pred: Any, sample_weight: Any) -> Errors:
    n_rows = sample_count(y_true)
    truth, guess = (
        regression_target(y, n_rows, multi_output=True).reshape(n_rows, -1)
        for y in (y_true, y_pred)
    )
    if truth.shape != guess.shape:
        raise ValueError(
            "y_true and y_pred have different numbers of outputs: "
            f"{truth.shape[1]} and {guess.shape[1]}."
        )
    return mean_errors(truth, guess, row_weights(sample_weight, n_rows))


def _over_outputs(scores: np.ndarray, multioutput: Any) -> Any:
    if not isinstance(multioutput, str | None):
        if np.shape(multioutput) != scores.shape:
            raise ValueError(f"multioutput needs one weight for each of {len(scores)} outputs.")
        return float(np.average(scores, weights=multioutput))
    if multioutput not in (None, "raw_values", "uniform_average"):
        raise ValueError(f"Unknown multioutput {multioutput!r}.")
    return scores if multioutput == "raw_values" else float(scores.mean())


def mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the weighted mean of (y_true - y_pred)**2, for (n_samples[, n_outputs]) targets.

    `multioutput` is "raw_values", "uniform_average" or one weight for each output.
    """
    return _over_outputs(_errors(y_true, y_pred, sample_weight).squared, multioutput)


def root_mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the square root of each output's `mean_squared_error`, averaged as it is."""
    return _over_outputs(np.sqrt(_errors(y_true, y_pred, sample_weight).squared), multioutput)


def mean_absolute_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the weighted mean of |y_true - y_pred|, with the options of `mean_squared_error`."""
    return _over_outputs(_errors(y_true, y_pred, sample_weight).absolute, multioutput)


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
    _, error, spread = _errors(y_true, y_pred, sample_weight)
    if sample_count(y_true) < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        return float("nan")
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = 1 - error / spread
    if force_finite:
        scores = np.where(spread > 0, scores, error == 0)
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        multioutput = spread if spread.any() else None
    return _over_outputs(scores, multioutput)
