"""The sums behind regression errors and log loss, and the area under a ROC curve."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, inline, kernel, parallel, threads
from fastml_kernels.runtime.vector import load, log, maximum, minimum, splat, stack_array, total
from fastml_kernels.stats.moments import WORST_SHIFT
from fastml_kernels.stats.shares import map_shares
from fastml_kernels.stats.tables import as_table, count_blocks, row_weights

_U = np.uint64
_LANES, _BATCH = 8, 256
_NONE = frozen(np.empty(0))


class Errors(NamedTuple):
    """Weighted means, one for each output."""

    absolute: np.ndarray
    squared: np.ndarray
    variance: np.ndarray  # of the truth


@inline
def _gap(a: float, b: float) -> float:
    """Subtract, where the caller's reassociation cannot merge the terms into its sums."""
    return a - b


@parallel(reassociate=True)
def _sum_errors(task: int, worker: int, pair: Any, weights: Any, shifts: Any, out: Any) -> None:
    column, block = divmod(task, out.shape[1])
    truth, guess, shift = pair[0][column], pair[1][column], shifts[column]
    start, stop = block * len(truth) // out.shape[1], (block + 1) * len(truth) // out.shape[1]
    whole = absolute = squared = first = second = 0.0
    for i in range(_U(start), _U(stop)):
        weight = weights[i] if len(weights) else 1.0
        error, gap = _gap(truth[i], guess[i]), _gap(truth[i], shift)
        whole += weight
        absolute += weight * abs(error)
        squared += weight * error * error
        first += weight * gap
        second += weight * gap * gap
    for k, value in enumerate((whole, absolute, squared, first, second)):
        out[column, block, k] = value


@np.errstate(invalid="ignore", over="ignore")
def mean_errors(truth: Any, guess: Any, weights: Any = None, n_jobs: int | None = None) -> Errors:
    """Compare two tables of shape (n_rows, n_outputs). A constant truth has no variance at all."""
    pair = frozen(np.transpose(truth), np.float64), frozen(np.transpose(guess), np.float64)
    if pair[0].ndim != 2 or pair[0].shape != pair[1].shape or not pair[0].size:
        raise ValueError("Expected two 2-D tables of one shape, with at least one value.")
    n_outputs, n_rows = pair[0].shape
    weights = _NONE if weights is None else row_weights(weights, n_rows)
    shifts = pair[0][:, weights.argmax() if len(weights) else 0].copy()
    sums = np.empty((n_outputs, count_blocks(n_rows, 0), 5))
    for _ in range(2):
        with threads(n_jobs, pair[0].size) as team:
            _sum_errors(team, sums.size // 5, pair, weights, shifts, sums)
        totals = sums.sum(axis=1).T
        absolute, squared, first, second = totals[1:] / totals[0]
        variance = np.maximum(second - first * first, 0.0)
        if not (first * first > WORST_SHIFT * variance).any():
            break
        shifts += first
    return Errors(absolute, squared, variance)


class Probabilities(NamedTuple):
    """What one pass over predicted probabilities finds."""

    loss: float  # the weighted sum of -log(probability of the true class)
    least: float
    greatest: float
    imbalance: float  # the largest distance of a row's sum from one


@parallel
def _sum_losses(task: int, worker: int, proba: Any, data: Any, eps: float, out: Any) -> None:
    (columns, weights), width = data, _U(proba.shape[1])
    given, factors = stack_array(_BATCH, np.float64), stack_array(_BATCH, np.float64)
    loss, least, greatest, imbalance = splat(0.0, _LANES), np.inf, -np.inf, 0.0
    stop = (task + 1) * len(proba) // len(out)
    for first in range(task * len(proba) // len(out), stop, _BATCH):
        for k in range(_BATCH):
            i, whole, low, high = _U(min(first + k, stop - 1)), 0.0, np.inf, -np.inf
            for j in range(width):
                p = np.float64(proba[i, j])
                whole, low, high = whole + p, minimum(low, p), maximum(high, p)
            least, greatest = minimum(least, low), maximum(greatest, high)
            if width == 1:
                given[_U(k)] = abs(1.0 - columns[i] - whole)
            else:
                given[_U(k)] = proba[i, _U(columns[i])]
                imbalance = maximum(imbalance, abs(whole - 1))
            factors[_U(k)] = (weights[i] if len(weights) else 1.0) * (first + k < stop)
        for k in range(0, _BATCH, _LANES):
            clipped = minimum(maximum(load(given, k, _LANES), eps), 1 - eps)
            loss -= log(clipped) * load(factors, k, _LANES)
    out[task, 0], out[task, 1], out[task, 2], out[task, 3] = total(loss), least, greatest, imbalance


def summarise_probabilities(
    proba: np.ndarray, columns: Any, weights: Any = None, n_jobs: int | None = None
) -> Probabilities:
    """Score a table of probabilities, or a vector for class 1, against each row's true column."""
    proba, columns = (
        as_table(proba[:, None] if proba.ndim == 1 else proba),
        frozen(columns, np.int32),
    )
    n_classes = max(2, proba.shape[1])
    if columns.shape != (len(proba),) or columns.view(np.uint32).max(initial=0) >= n_classes:
        raise ValueError(f"Expected a column number below {n_classes} for each row.")
    data = columns, _NONE if weights is None else row_weights(weights, len(proba))
    out = np.empty((count_blocks(proba.size, 0), 4))
    with threads(n_jobs, 4 * proba.size) as team:
        _sum_losses(team, len(out), proba, data, float(np.finfo(proba.dtype).eps), out)
    return Probabilities(out[:, 0].sum(), out[:, 1].min(), out[:, 2].max(), out[:, 3].max())


class Ranked(NamedTuple):
    """One class's scores, ascending, and their weights, which are empty if all are one."""

    scores: np.ndarray
    weights: np.ndarray

    @property
    def total(self) -> float:
        return float(self.weights.sum() if len(self.weights) else len(self.scores))


@kernel
def _area(positive: Ranked, negative: Ranked, limit: float) -> float:
    """Sum, over the highest `limit` weight of negatives, the weight of the positives above each.

    Tied scores make a sloping stretch of the curve.
    """
    i, j, above, passed, area = len(positive.scores), len(negative.scores), 0.0, 0.0, 0.0
    while j > 0 and passed < limit:
        score, tied, width = negative.scores[_U(j - 1)], 0.0, 0.0
        while j > 0 and negative.scores[_U(j - 1)] == score:
            j -= 1
            width += negative.weights[_U(j)] if len(negative.weights) else 1.0
        while i > 0 and positive.scores[_U(i - 1)] > score:
            i -= 1
            above += positive.weights[_U(i)] if len(positive.weights) else 1.0
        while i > 0 and positive.scores[_U(i - 1)] == score:
            i -= 1
            tied += positive.weights[_U(i)] if len(positive.weights) else 1.0
        used = min(width, limit - passed)
        area += used * (above + (tied * used / (2 * width) if tied and width else 0.0))
        above, passed = above + tied, passed + width
    return area


def _ranked(scores: np.ndarray, chosen: np.ndarray, weights: np.ndarray | None) -> Ranked:
    rows = np.flatnonzero(chosen)
    scores = scores[rows]
    if weights is None:
        scores.sort()
        return Ranked(frozen(scores), _NONE)
    order = scores.argsort()
    return Ranked(frozen(scores[order]), frozen(weights[rows][order]))


def roc_area(
    scores: Any, positive: Any, weights: Any = None, limit: float = 1.0, n_jobs: int | None = None
) -> float:
    """Return the area under the ROC curve up to a false positive rate; NaN if a class is absent."""
    scores, positive = np.asarray(scores), np.asarray(positive, bool)
    if scores.ndim != 1 or scores.shape != positive.shape:
        raise ValueError("Expected one score and one flag for each row.")
    if scores.dtype not in (np.float32, np.int64):
        scores = scores.astype(np.float64, copy=False)
    if np.isnan(scores.max(initial=0)):
        raise ValueError("The scores contain NaN.")
    weights = None if weights is None else row_weights(weights, len(scores))
    sides = map_shares(
        lambda side: _ranked(scores, side, weights), [positive, ~positive], 20 * len(scores), n_jobs
    )
    pairs = sides[0].total * sides[1].total
    return _area(*sides, limit * sides[1].total) / pairs if pairs else np.nan
