"""Gradients and steps of a linear model, and the moments of columns.

A linear model is one float64 vector `coef`, (d + 1,), whose last entry is the intercept.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import inline, kernel
from fastml_kernels.serial.checks import check_indices, check_weights, weight_of


@inline(reassociate=True)
def _score(row: np.ndarray, coef: np.ndarray) -> float:
    score = 0.0
    for j in range(len(row)):
        score += np.float64(row[j]) * coef[j]
    return score + coef[len(row)]


@inline
def _check_model(X: np.ndarray, y: np.ndarray, weights: Any, coef: np.ndarray) -> None:
    if y.shape != (len(X),) or coef.shape != (X.shape[1] + 1,):
        raise ValueError("expected X (n, d), y (n,) and coef (d + 1,)")
    check_weights(weights, len(X))


@kernel
def add_gradient(
    loss: Any, X: np.ndarray, y: np.ndarray, weights: Any, coef: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the weighted sum of the rows' losses, and add its gradient to `gradient` (d + 1,)."""
    _check_model(X, y, weights, coef)
    if gradient.shape != coef.shape:
        raise ValueError("gradient must have the shape of coef")
    total, d = 0.0, X.shape[1]
    for i in range(len(X)):
        weight = weight_of(weights, i)
        if weight:
            value, slope, _ = loss.terms(np.float64(y[i]), _score(X[i], coef))
            total += weight * value
            for j in range(d):
                gradient[j] += weight * slope * X[i, j]
            gradient[d] += weight * slope
    return total


@kernel
def descend_rows(
    loss: Any,
    X: np.ndarray,
    y: np.ndarray,
    weights: Any,
    rows: np.ndarray,
    rate: float,
    l2: float,
    coef: np.ndarray,
) -> float:
    """Make a stochastic step on each of `rows` in turn, and return the sum of the losses met.

    A step is coef -= rate * (weight * loss' * row + l2 * coef); the intercept has no penalty.
    """
    _check_model(X, y, weights, coef)
    check_indices(rows, len(X))
    total, d = 0.0, X.shape[1]
    for i in rows:
        weight = weight_of(weights, i)
        if weight:
            value, slope, _ = loss.terms(np.float64(y[i]), _score(X[i], coef))
            total += weight * value
            for j in range(d):
                coef[j] -= rate * (weight * slope * X[i, j] + l2 * coef[j])
            coef[d] -= rate * weight * slope
    return total


@kernel
def add_moments(X: np.ndarray, weights: Any, moments: np.ndarray) -> None:
    """Add the rows of X (n, d) to float64 `moments` (3, d), which start at zero. NaN is skipped.

    Its rows are each column's weight, mean, and sum of weighted squared deviations.
    """
    if moments.shape != (3, X.shape[1]):
        raise ValueError("expected X (n, d) and moments (3, d)")
    check_weights(weights, len(X))
    for i in range(len(X)):
        weight = weight_of(weights, i)
        for j in range(X.shape[1] if weight > 0 else 0):
            gap = X[i, j] - moments[1, j]
            if gap == gap:  # noqa: PLR0124  false for NaN
                before = moments[0, j]
                moments[0, j] = before + weight
                share = weight / moments[0, j]
                moments[1, j] += gap * share
                moments[2, j] += before * share * gap * gap
