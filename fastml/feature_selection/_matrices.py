"""Covariances, correlations and variance inflation factors, each from one pass over the rows."""

from typing import Any

import numpy as np

from fastml._tables import as_stored, checked_gram
from fastml._validation import row_weights
from fastml_kernels.stats.blocks import float_dtype
from fastml_kernels.stats.collinearity import correlations, inflation_factors
from fastml_kernels.stats.gram import Gram


def rounding_of(X: Any) -> float:
    """Return the relative rounding of a table's values."""
    return float(np.finfo(float_dtype(X)).eps)


def _summary(X: Any, sample_weight: Any, n_jobs: int | None) -> Gram:
    X = as_stored(X, sparse=True)
    return checked_gram(X, None, row_weights(sample_weight, X.shape[0]), n_jobs)


def covariance_matrix(
    X: Any, *, sample_weight: Any = None, ddof: float = 1, n_jobs: int | None = None
) -> np.ndarray:
    """Return the float64 covariances, (n_features, n_features), of a dense or sparse table.

    Weights act as repeats: the sums of products are divided by the total weight less `ddof`.
    """
    gram = _summary(X, sample_weight, n_jobs)
    if not gram.weight - ddof > 1e-9 * gram.weight:
        raise ValueError(
            f"ddof={ddof} needs more than that many rows, or that much weight; X has "
            f"{gram.weight:g}. Pass ddof=0 with weights that sum to one."
        )
    return gram.scatter / (gram.weight - ddof)


def correlation_matrix(
    X: Any, *, sample_weight: Any = None, n_jobs: int | None = None
) -> np.ndarray:
    """Return Pearson's correlations, (n_features, n_features); NaN for a constant column."""
    return correlations(_summary(X, sample_weight, n_jobs))


def variance_inflation_factors(
    X: Any, *, sample_weight: Any = None, n_jobs: int | None = None
) -> np.ndarray:
    """Return 1 / (1 - R2) of each column's regression on the others, as (n_features,).

    The regression has an intercept, so do not add a column of ones. A column that is constant, or
    an exact combination of others, gets infinity.
    """
    X = as_stored(X, sparse=True)
    return inflation_factors(_summary(X, sample_weight, n_jobs), rounding_of(X))
