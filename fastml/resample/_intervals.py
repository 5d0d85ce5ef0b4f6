"""Confidence intervals from a bootstrap distribution, whose last axis runs over resamples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri


def quantiles_at(distribution: NDArray, levels: NDArray) -> NDArray:
    """Interpolate each distribution (..., n_resamples) at its own levels (..., n_levels)."""
    ordered = np.sort(distribution, axis=-1)
    levels = np.broadcast_to(levels, (*ordered.shape[:-1], levels.shape[-1]))
    undefined = np.isnan(levels) | np.isnan(ordered[..., -1:])
    rank = np.where(undefined, 0, levels) * (ordered.shape[-1] - 1)
    low = np.take_along_axis(ordered, np.floor(rank).astype(np.intp), axis=-1)
    high = np.take_along_axis(ordered, np.ceil(rank).astype(np.intp), axis=-1)
    with np.errstate(invalid="ignore"):
        between = np.where(low == high, low, low + (rank - np.floor(rank)) * (high - low))
    return np.where(undefined, np.nan, between)


def acceleration(jackknives: Sequence[NDArray]) -> NDArray:
    """Return sum(u^3) / (6 sum(u^2)^1.5), or 0 where no observation has any influence.

    Each jackknife (..., n) holds the statistic without each observation of one sample, and
    u = (n - 1) / n * (mean - jackknife).
    """
    parts = []
    for values in jackknives:
        shifted = values - values[..., :1]  # exact zeros where all are equal
        parts.append((1 - 1 / values.shape[-1]) * (shifted.mean(axis=-1, keepdims=True) - shifted))
    influence = np.concatenate(parts, axis=-1)
    size = np.abs(influence).max(axis=-1, keepdims=True)
    influence /= np.where(size == 0, 1, size)
    squares = influence * influence
    return (squares * influence).sum(axis=-1) / (6 * np.maximum(squares.sum(axis=-1), 1) ** 1.5)


def bca_levels(distribution: NDArray, estimate: NDArray, skew: NDArray, levels: NDArray) -> NDArray:
    """Move the levels to Phi(z0 + (z0 + z) / (1 - skew (z0 + z))), with z = Phi^-1(level).

    z0 is the normal quantile of the share of resamples below the estimate, ties counting half.
    """
    n_resamples = distribution.shape[-1]
    point = estimate[..., None]
    below = ((distribution < point).sum(axis=-1) + (distribution <= point).sum(axis=-1)) / 2
    bias = ndtri(np.clip(below, 0.5, n_resamples - 0.5) / n_resamples)[..., None]
    shifted = bias + ndtri(levels)
    # Past its pole the formula would jump to the other tail; the limit is the end of this one.
    return ndtr(bias + shifted / np.maximum(1 - skew[..., None] * shifted, 1e-12))
