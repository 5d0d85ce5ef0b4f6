"""The Box-Cox and Yeo-Johnson transforms, and their exponents of greatest likelihood.

Both are g(a, u) = (exp(a u) - 1) / a. Box-Cox has u = log x and a = lambda. Yeo-Johnson has
u = log(1 + x) and a = lambda where x >= 0, and u = -log(1 - x) and a = lambda - 2 elsewhere.

Measuring u from a pivot amid the data changes g by a scale and a shift alone, and keeps the digits
that the plain formula loses on years or time stamps. A column with no positive value is mirrored,
which turns lambda into 2 - lambda.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, inline, parallel, plugin, threads
from fastml_kernels.runtime.vector import exp, like, load, log, log1p, maximum, store, where
from fastml_kernels.stats.blocks import float_dtype, row_blocks
from fastml_kernels.stats.columnwise import (
    WIDTH,
    Parameters,
    chunk,
    map_columns,
    pattern,
    rows_per_run,
)
from fastml_kernels.stats.moments import Moments
from fastml_kernels.stats.tables import count_blocks

_SIGN, _PIVOT, _POWER, _ORIGIN, _SLOPE, _MEAN, _SCALE = range(7)
_N_SUMS = 9
_SERIES = tuple(1 / (math.factorial(k) * (k + 3)) for k in reversed(range(9)))
_LARGEST_EXPONENT = 300.0  # the square of its exp still fits in float64
_SAMPLED_ROWS = 4096
_MOST_STEPS = 100


class PowerMap(NamedTuple):
    """A fitted transform: (sign g(sign x) - mean) / scale. Arrays have an entry for each column."""

    offset: float  # added before the logarithm: 0 for Box-Cox, 1 for Yeo-Johnson
    sign: np.ndarray
    pivot: np.ndarray
    mean: np.ndarray
    scale: np.ndarray


@inline
def _integrals(w: Any) -> Any:
    """Return exp(w) and the integrals of t**k exp(w t) over [0, 1], for k = 0, 1, 2."""
    e, series = exp(maximum(w, -700.0)), like(w, 0.0)
    for coefficient in _SERIES:
        series = series * w + coefficient
    # The recurrence is stable downwards near zero, and upwards elsewhere.
    small, inverse = abs(w) < 0.125, 1.0 / w
    down = (e - w * series) * 0.5
    zeroth = where(small, e - w * down, (e - 1.0) * inverse)
    first = where(small, down, (e - zeroth) * inverse)
    return e, zeroth, first, where(small, series, (e - 2.0 * first) * inverse)


@inline
def _logarithm(x: Any, offset: float, parameters: Any) -> Any:
    """Return u, a, and the mask of the lanes on the negative branch."""
    x = x * parameters.get(_SIGN)
    negative = x < 0.0
    pivot, power = where(negative, 0.0, parameters.get(_PIVOT)), parameters.get(_POWER)
    inverse = 1.0 / (pivot + offset)
    ratio, excess = (abs(x) + offset) * inverse, (abs(x) - pivot) * inverse
    u = log(ratio) + where(abs(excess) < 0.5, (excess - (ratio - 1.0)) / ratio, 0.0)
    return where(negative, -u, u), where(negative, power - 2.0, power), negative


@plugin
class _Forward(NamedTuple):
    offset: float

    def apply(self, x: Any, parameters: Any) -> Any:
        u, a, negative = _logarithm(x, self.offset, parameters)
        g = u * _integrals(a * u)[1]
        g = where(negative, parameters.get(_ORIGIN) + parameters.get(_SLOPE) * g, g)
        return (g * parameters.get(_SIGN) - parameters.get(_MEAN)) / parameters.get(_SCALE)


@plugin
class _Inverse(NamedTuple):
    offset: float

    def apply(self, y: Any, parameters: Any) -> Any:
        g = (y * parameters.get(_SCALE) + parameters.get(_MEAN)) * parameters.get(_SIGN)
        origin, power = parameters.get(_ORIGIN), parameters.get(_POWER)
        negative = g < origin
        g = where(negative, (g - origin) / parameters.get(_SLOPE), g)
        a, pivot = where(negative, power - 2.0, power), where(negative, 0.0, parameters.get(_PIVOT))
        u = where(a == 0.0, g, log1p(a * g) / a)
        u = where(negative, -u, u)
        e, growth, _, _ = _integrals(u)
        base = pivot + self.offset
        x = where(abs(u) < 0.5, pivot + base * (u * growth), base * e - self.offset)
        return where(negative, -x, x) * parameters.get(_SIGN)


@parallel
def _sum_runs(task: int, worker: int, values: Any, offset: float, table: Any, out: Any) -> None:
    """Sum 1, u, and g with its derivatives in lambda, in the products that a variance needs."""
    run, sums = table.shape[1] - WIDTH, out[task]
    n_runs = -(-len(values) // run)
    for number in range(task * n_runs // len(out), (task + 1) * n_runs // len(out)):
        count = min(run, len(values) - number * run)
        for j in range(0, count, WIDTH):
            x = chunk(values, number * run + j, count - j)
            u, a, _ = _logarithm(x, offset, Parameters(table, j, False))
            known = x == x  # noqa: PLR0124  false for NaN
            u = where(known, u, 0.0)
            _, zeroth, first, second = _integrals(a * u)
            g, g1, g2 = u * zeroth, u * u * first, u * u * u * second
            terms = where(known, like(u, 1.0), 0.0), u, g, g1, g2, g * g, g * g1, g1 * g1, g * g2
            for k in range(_N_SUMS):
                at = k * sums.shape[1] + j
                store(sums, at, load(sums, at, WIDTH) + terms[k])


def _means(X: np.ndarray, offset: float, parameters: Any, n_jobs: int | None) -> np.ndarray:
    """Return the means of the terms of `_sum_runs` but the first, (8, n_columns)."""
    n_columns, repeats = X.shape[1], rows_per_run(*X.shape)
    table, total = pattern(parameters, n_columns, repeats), np.zeros((_N_SUMS, n_columns))
    for _, block in row_blocks(X, n_jobs):
        work = 20 * block.size
        sums = np.zeros((count_blocks(work, 20 * table.size), _N_SUMS, table.shape[1]))
        with threads(n_jobs, work) as team:
            _sum_runs(team, len(sums), block.ravel(), offset, table, sums)
        total += sums.sum(axis=0)[:, :-WIDTH].reshape(_N_SUMS, repeats, n_columns).sum(axis=1)
    return total[1:] / total[0]


def _minimise(
    X: np.ndarray, frame: Any, power: np.ndarray, bounds: Any, tolerance: float, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the exponents, and the mean and variance of g there.

    log(var g) / 2 - lambda mean(u) is convex, so Newton's steps inside a shrinking bracket find
    its minimum.
    """
    (offset, sign, pivot), (low, high) = frame, bounds
    for remaining in reversed(range(_MOST_STEPS)):
        u, g, g1, g2, gg, gg1, g1g1, gg2 = _means(X, offset, (sign, pivot, power), n_jobs)
        variance = gg - g * g
        pull = (gg1 - g * g1) / variance
        slope = pull - u
        curvature = (g1g1 - g1 * g1 + gg2 - g * g2) / variance - 2 * pull * pull
        low, high = np.where(slope < 0, power, low), np.where(slope > 0, power, high)
        target = power - slope / curvature
        reach = tolerance / np.sqrt(np.abs(curvature))
        moving = (np.abs(target - power) > reach) & (high - low > reach)
        if not (moving.any() and remaining):
            break
        inside = (low < target) & (target < high)
        power = np.where(moving, np.where(inside, target, (low + high) / 2), power)
    return power, g, variance


def _log_from(pivot: Any, x: np.ndarray, offset: float) -> np.ndarray:
    excess = (np.abs(x) - pivot) / (pivot + offset)
    far = np.log(np.abs(x) + offset) - np.log(pivot + offset)
    return np.where(x < 0, -1, 1) * np.where(np.abs(excess) < 0.5, np.log1p(excess), far)


def _bounds(ends: np.ndarray, pivot: Any, offset: float, limit: float) -> np.ndarray:
    """Return the least and greatest exponent for which a u stays below `limit`."""
    u = _log_from(pivot, ends, offset)
    # On a side where nothing grows, the optimum lies within rows / (the range of u).
    floor = (u[1] - u[0]) * 1e-12
    least = np.where(ends[0] < 0, 2, 0) - limit / np.maximum(-u[0], floor)
    return np.array([least, limit / np.maximum(u[1], floor)])


def _plain_bounds(ends: np.ndarray, pivot: np.ndarray, offset: float, dtype: type) -> np.ndarray:
    """Return the exponents between which the plain formula neither overflows nor flattens."""
    info = np.finfo(dtype)  # type: ignore[var-annotated]
    low, high = _bounds(ends, 1 - offset, offset, math.log(info.max) / 2)
    middle = np.log(pivot + offset)
    flat = math.log(1000 * info.eps) / middle  # leaves three digits
    return np.array(
        [
            np.where(middle > 0, np.maximum(low, flat), low),
            np.where(middle < 0, np.minimum(high, flat), high),
        ]
    )


@np.errstate(all="ignore")
def fit_power(
    X: np.ndarray, moments: Moments, box_cox: bool, standardize: bool, n_jobs: int | None = None
) -> tuple[np.ndarray, PowerMap]:
    """Return each column's exponent, and the map, for a dense table with these `moments`.

    NaN is skipped, and a constant column gets an exponent of one. Without `standardize` the map is
    the plain formula, and exponents stay where the table's dtype can hold its results.
    """
    if box_cox and (moments.minimum <= 0).any():
        raise ValueError("The Box-Cox transformation needs strictly positive data.")
    offset, varied = 0.0 if box_cox else 1.0, moments.minimum < moments.maximum
    sign = np.where((moments.maximum <= 0) & varied, -1.0, 1.0)
    ends = np.sort([sign * moments.minimum, sign * moments.maximum], axis=0)
    sample = frozen(X[:: max(1, len(X) // _SAMPLED_ROWS) | 1], float_dtype(X))
    few = np.sort(sign * sample[:: len(sample) // 64 | 1], axis=0)  # NaN comes last
    median = few[np.isfinite(few).sum(axis=0) // 2, np.arange(X.shape[1])]
    pivot = np.where(np.isnan(median), sign * moments.mean, median)
    pivot = np.where(ends[0] < 0, 0.0, pivot)
    bounds = _bounds(ends, pivot, offset, _LARGEST_EXPONENT)
    if not standardize:
        bounds = bounds.clip(*_plain_bounds(ends, pivot, offset, float_dtype(X)))
    bounds = np.where(varied, bounds, 1.0)
    frame, power = (offset, sign, pivot), np.where(ends[0] < 0, 1.0, 0.0).clip(*bounds)
    if len(sample) < len(X):
        power = _minimise(sample, frame, power, bounds, 1e-3, n_jobs)[0]
    power, mean, variance = _minimise(X, frame, power, bounds, 1e-9, n_jobs)
    lambdas, ones = np.where(sign < 0, 2 - power, power), np.ones(X.shape[1])
    if not standardize:
        return lambdas, PowerMap(offset, ones, ones - offset, 0 * ones, ones)
    scale = np.where(varied & (variance > 0), np.sqrt(variance), 1 / (pivot + offset))
    return lambdas, PowerMap(offset, sign, pivot, sign * mean, scale)


@np.errstate(all="ignore")
def apply_power(
    X: np.ndarray,
    lambdas: np.ndarray,
    fitted: PowerMap,
    *,
    inverse: bool = False,
    in_place: bool = False,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, bool]:
    """Return `map_columns` of the transform or its inverse; NaN marks a value outside the range."""
    offset, sign, pivot, mean, scale = fitted
    power, u = np.where(sign < 0, 2 - lambdas, lambdas), -np.log1p(pivot)
    # The negative branch joins the other at x = 0, with this value and slope.
    exponent = np.clip(power * u, -700, 700)
    origin = np.where(power == 0, u, np.expm1(exponent) / power) if offset else -np.inf
    parameters = sign, pivot, power, origin, np.exp(exponent), mean, scale
    function = _Inverse(offset) if inverse else _Forward(offset)
    return map_columns(function, X, parameters, in_place, n_jobs)
