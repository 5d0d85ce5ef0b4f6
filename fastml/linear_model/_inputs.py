"""The tables and weights that linear models fit on.

The first pass of a solver meets any NaN or infinity, so no pass is spent on looking for them.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.class_weight import compute_class_weight

from fastml._known_classes import codes_among
from fastml._tables import check_values, stored_input
from fastml._targets import encode_labels, label_array
from fastml._validation import fit_input, predict_input, row_weights
from fastml_kernels.descent.objective import NotFiniteError
from fastml_kernels.stats.tables import as_table

_LABEL_BLOCK = 2**18


def _is_plain_sparse(X: Any) -> bool:
    return scipy.sparse.issparse(X) and X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "biuf"


def fit_table(estimator: Any, X: Any, stored: bool = False) -> Any:
    """Check the X of `fit`, except for NaN and infinity, and record its width and names.

    With `stored`, a dense X keeps its dtype and layout.
    """
    if not _is_plain_sparse(X):
        if stored:
            return stored_input(estimator, X, sparse=True)
        return fit_input(estimator, X, sparse=True, check_finite=False)
    table = as_table(X, estimator.n_jobs)
    vars(estimator).pop("feature_names_in_", None)
    estimator.n_features_in_ = X.shape[1]
    return table


def predict_table(estimator: Any, X: Any, fitted: str = "coef_", stored: bool = False) -> Any:
    """Check an X against the fit, except for NaN and infinity."""
    state = vars(estimator)
    if fitted in state and "n_features_in_" not in state:  # the coefficients were set by hand
        estimator = type(estimator)()
        estimator.coef_, estimator.n_features_in_ = None, np.shape(state["coef_"])[-1]
    elif (
        _is_plain_sparse(X)
        and fitted in state
        and "feature_names_in_" not in state
        and X.shape[1] == state["n_features_in_"]
    ):
        return as_table(X, estimator.n_jobs)
    if stored:
        return stored_input(estimator, X, fitted, sparse=True)
    return as_table(predict_input(estimator, X, fitted, sparse=True, check_finite=False))


@contextlib.contextmanager
def naming_bad_values(X: Any, weights: np.ndarray | None = None) -> Iterator[None]:
    """Name the NaN or infinity in X that stops the block, or that hides in a row of no weight."""
    if weights is not None and not weights.all():
        check_values(X)
    try:
        yield
    except (NotFiniteError, FloatingPointError):
        check_values(X)
        raise NotFiniteError from None


def narrow_class_target(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `class_target` with codes of the narrowest dtype, made a block at a time."""
    y = label_array(y, n_rows)
    spans = [slice(start, start + _LABEL_BLOCK) for start in range(0, n_rows, _LABEL_BLOCK)]
    classes = np.unique(np.concatenate([encode_labels(y[span])[0] for span in spans]))
    codes = np.empty(n_rows, np.min_scalar_type(len(classes)))
    for span in spans:
        codes[span] = codes_among(classes, *encode_labels(y[span]))
    return classes, codes


def class_factors(class_weight: Any, classes: np.ndarray, codes: Any, weights: Any) -> np.ndarray:
    """Return the weight of each class for None, "balanced" or a dict by label."""
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not ((factors >= 0) & (factors < np.inf)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    return factors


def class_row_weights(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, sample_weight: Any
) -> np.ndarray | None:
    """Return checked sample weights times class weights, or None where both are."""
    weights = row_weights(sample_weight, len(codes))
    if class_weight is None:
        return weights
    factors = class_factors(class_weight, classes, codes, weights)[codes]
    return factors if weights is None else factors * weights


def require_two_classes(classes: np.ndarray) -> None:
    """Refuse labels that leave nothing to tell apart."""
    if len(classes) < 2:
        raise ValueError(f"At least 2 classes are needed, but y has only one class: {classes[0]}.")
