"""Combine a table of predictions, (n_rows, n_members), row by row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.runtime import frozen, helper, parallel, threads
from fastml_kernels.runtime import vector as v

_ROWS = 256  # in one task


def _member_weights(table: np.ndarray, weights: ArrayLike) -> np.ndarray:
    shares = frozen(weights, np.float64)
    if table.ndim != 2 or table.shape[1] == 0 or shares.shape != table.shape[1:]:
        raise ValueError(f"Got weights of shape {shares.shape} for predictions of {table.shape}.")
    if not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise ValueError("weights must be finite, not negative and not all zero.")
    return shares


@parallel
def _add_votes(task: int, _: int, codes: Any, weights: Any, totals: Any) -> None:
    first, stop = np.uint64(task * _ROWS), np.uint64(min(len(codes), (task + 1) * _ROWS))
    for member in range(np.uint64(len(weights))):  # outermost, so that no sum waits on the last
        for row in range(first, stop):
            code = np.uint64(codes[row, member])
            if code >= np.uint64(totals.shape[1]):
                raise ValueError("a vote is not the number of a class")
            totals[row, code] += weights[member]


def vote_totals(
    codes: ArrayLike, weights: ArrayLike, n_classes: int, n_jobs: int | None = None
) -> np.ndarray:
    """Return the weight of the members that vote for each class, (n_rows, n_classes)."""
    table = frozen(codes, np.int32)
    shares = _member_weights(table, weights)
    totals = np.zeros((len(table), n_classes))
    with threads(n_jobs, work=table.size) as team:
        _add_votes(team, -(-len(table) // _ROWS), table, shares, totals)
    return totals


def plurality(
    codes: ArrayLike, weights: ArrayLike, n_classes: int, n_jobs: int | None = None
) -> np.ndarray:
    """Return the class of most weight in each row; a tie goes to the lowest."""
    return vote_totals(codes, weights, n_classes, n_jobs).argmax(axis=1)


@helper
def _median(values: np.ndarray, weights: np.ndarray, half: float) -> float:
    """Narrow the range (low, high] that holds the median, by vector passes that move nothing."""
    low, high, pivot = -np.inf, np.inf, values[len(values) // 2]
    while True:
        mass = v.splat(0.0, 8)
        under, over = v.splat(-np.inf, 8), v.splat(np.inf, 8)
        for at in range(0, len(values), 8):
            x = v.load_first(values, at, len(values) - at, 8)
            w = v.load_first(weights, at, len(values) - at, 8)
            mass += v.where(x <= pivot, w, 0.0)
            under = v.maximum(under, v.where((x <= pivot) & (w > 0.0), x, -np.inf))
            over = v.minimum(over, v.where((x > pivot) & (w > 0.0), x, np.inf))
        if v.total(mass) >= half:
            high = v.largest(under)
        else:
            low = v.smallest(over)
        if not low < high:
            return min(low, high)
        pivot = _between(values, low, high)


@helper
def _between(values: np.ndarray, low: float, high: float) -> float:
    """Return a value in [low, high), from inside the range if there is one."""
    for at in range(0, len(values), 8):
        x = v.load_first(values, at, len(values) - at, 8)
        inside = (x > low) & (x < high) & (v.iota(np.int64, 8) < len(values) - at)
        if v.mask_bits(inside):
            return values[at + v.lowest_bit(v.mask_bits(inside))]
    return low


@parallel
def _medians(task: int, _: int, values: Any, weights: Any, half: float, out: Any) -> None:
    for row in range(task * _ROWS, min(len(values), (task + 1) * _ROWS)):
        out[row] = _median(values[row], weights, half)


def weighted_median(values: ArrayLike, weights: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
    """Return each row's least value that has half of the weight at or below it."""
    table = frozen(values, np.float64)
    shares = _member_weights(table, weights)
    if not np.isfinite(table).all():
        raise ValueError("The predictions contain NaN or infinity.")
    out = np.empty(len(table))
    half = 0.5 * shares.sum() * (1 - 1e-14)  # equal weights reach exactly half, however they round
    with threads(n_jobs, work=4 * table.size) as team:
        _medians(team, -(-len(table) // _ROWS), table, shares, half, out)
    return out
