"""Turn the leaves' average values into what `predict` and `predict_proba` return."""

from typing import Any

import numpy as np


def class_shares(estimator: Any, means: np.ndarray) -> Any:
    """Return (n_rows, n_classes), or a list of those for several outputs."""
    if estimator.n_outputs_ == 1:
        return means
    return np.split(means, np.cumsum(estimator.n_classes_)[:-1], axis=1)


def log_shares(shares: Any) -> Any:
    """Return the logarithms of `class_shares`; that of zero is -inf."""
    with np.errstate(divide="ignore"):
        return [np.log(own) for own in shares] if isinstance(shares, list) else np.log(shares)


def likeliest(estimator: Any, means: np.ndarray) -> np.ndarray:
    """Return the labels, (n_rows,) or (n_rows, n_outputs)."""
    if estimator.n_outputs_ == 1:
        return estimator.classes_.take(means.argmax(axis=1))
    pairs = zip(estimator.classes_, class_shares(estimator, means), strict=True)
    return np.column_stack([classes.take(shares.argmax(axis=1)) for classes, shares in pairs])


def predicted_values(means: np.ndarray) -> np.ndarray:
    """Return a regression's predictions, (n_rows,) or (n_rows, n_outputs)."""
    return means[:, 0] if means.shape[1] == 1 else means
