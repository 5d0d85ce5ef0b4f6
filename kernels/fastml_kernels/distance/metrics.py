"""Metrics, and the float64 distance between two rows that every route must agree with."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.norms import (
    CHUNK,
    MaxNorm,
    MismatchNorm,
    PowerNorm,
    SquareNorm,
    SumNorm,
    merge_chunk,
)
from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.vector import (
    convert,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    sqrt,
    total,
)
from fastml_kernels.runtime.vector.packing import unfused

METRICS = "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming"
SAFE_SUM = 1e-280  # a smaller sum of powers may have lost terms to underflow


@inline
def row_chunk(X: np.ndarray, i: int, j: int) -> Any:
    """Return X[i, j : j + CHUNK] as float64 lanes, zero past the row's end."""
    d = X.shape[1]
    if j + CHUNK <= d:
        return convert(load(X, i * d + j, CHUNK), np.float64)
    return convert(load_first(X, i * d + j, d - j, CHUNK), np.float64)


@helper
def merged_terms(norm: Any, X: np.ndarray, i: int, Q: np.ndarray, q: int, scale: float) -> float:
    """Merge term((X[i] - Q[q]) scale), unfused and in NumPy's order so that ties stay ties."""
    d, result = X.shape[1], 0.0
    whole = d - d % CHUNK
    if whole:
        lanes = splat(0.0, CHUNK)
        for j in range(0, whole, CHUNK):
            x = convert(load(X, i * d + j, CHUNK), np.float64)
            gap = x - convert(load(Q, q * d + j, CHUNK), np.float64)
            lanes = norm.merge(lanes, unfused(norm.term(gap * scale)))
        result = merge_chunk(norm, lanes)
    for j in range(whole, d):
        result = norm.merge(result, norm.term((np.float64(X[i, j]) - np.float64(Q[q, j])) * scale))
    return result


@helper
def norm_distance(norm: Any, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
    """Return the norm of X[i] - Q[q], also where its terms overflow or underflow."""
    merged = merged_terms(norm, X, i, Q, q, 1.0)
    if SAFE_SUM < merged < math.inf:
        return norm.root(merged)
    widest = merged_terms(MaxNorm(), X, i, Q, q, 1.0)
    if widest == 0 or widest == math.inf:
        return widest
    scale = 1 / maximum(widest, 1e-308)
    return norm.root(merged_terms(norm, X, i, Q, q, scale)) / scale


@helper
def _products(X: np.ndarray, i: int, a: float, Q: np.ndarray, q: int, b: float) -> Any:
    """Return x.x, x.y and y.y for x = a X[i] and y = b Q[q]."""
    xx = xy = yy = splat(0.0, CHUNK)
    for j in range(0, X.shape[1], CHUNK):
        x, y = row_chunk(X, i, j) * a, row_chunk(Q, q, j) * b
        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
    return total(xx), total(xy), total(yy)


@helper
def _shrinkage(X: np.ndarray, i: int) -> float:
    """Return the factor that brings a row's largest value to about one."""
    widest = splat(1e-308, CHUNK)
    for j in range(0, X.shape[1], CHUNK):
        widest = maximum(widest, abs(row_chunk(X, i, j)))
    return 1 / largest(widest)


@helper
def unit_factor(X: np.ndarray, i: int) -> float:
    """Return 1 / |X[i]|, or zero for a row of zeros."""
    scale, squares = 1.0, _products(X, i, 1.0, X, i, 1.0)[0]
    if not SAFE_SUM < squares < math.inf:
        scale = _shrinkage(X, i)
        squares = _products(X, i, scale, X, i, scale)[0]
    return minimum(scale / sqrt(squares), 1e308) if squares else 0.0


@plugin
class NormMetric(NamedTuple):
    """The norm of the difference between two rows, or its square."""

    norm: Any
    squared: bool

    def measure(self, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
        """Return the distance between X[i] and Q[q]."""
        if self.squared:
            return merged_terms(self.norm, X, i, Q, q, 1.0)
        return norm_distance(self.norm, X, i, Q, q)

    def row_factor(self, X: np.ndarray, i: int) -> float:
        """Return what to multiply a row by before taking the norm of a difference."""
        return 1.0

    def reach(self, distance: float, n_features: int) -> float:
        """Return a bound on that norm for rows within `distance`."""
        return sqrt(distance + 1e-300) if self.squared else distance

    def finish(self, merged: Any, unscale: float) -> Any:
        """Return the distance from the merged terms of rows multiplied by 1 / unscale."""
        return merged * unscale * unscale if self.squared else self.norm.root(merged) * unscale


@plugin
class CosineMetric(NamedTuple):
    """1 - x.y / (|x| |y|), half the squared distance between unit rows; 1 for a row of zeros."""

    norm: SquareNorm

    @helper
    def measure(self, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
        xx, xy, yy = _products(X, i, 1.0, Q, q, 1.0)
        if not (1e-140 < xx < 1e140 and 1e-140 < yy < 1e140):
            xx, xy, yy = _products(X, i, _shrinkage(X, i), Q, q, _shrinkage(Q, q))
        return minimum(maximum(1 - xy / sqrt(xx * yy), 0.0), 2.0) if xx * yy else 1.0

    def row_factor(self, X: np.ndarray, i: int) -> float:
        return unit_factor(X, i)

    def reach(self, distance: float, n_features: int) -> float:
        return sqrt(2 * (distance + (n_features + 8) * 4e-16))

    def finish(self, merged: Any, unscale: float) -> Any:
        return minimum(merged * (unscale * unscale / 2), 2.0)


EUCLIDEAN = NormMetric(SquareNorm(), False)


def make_metric(name: str, n_features: int, p: float = 2) -> Any:
    """Return the plug-in for one of METRICS; `p` is Minkowski's exponent, from 1 to infinity."""
    if name not in METRICS:
        raise ValueError(f"Unknown metric {name!r}; choose from {', '.join(METRICS)}.")
    if name == "cosine":
        return CosineMetric(SquareNorm())
    if name == "hamming":
        return NormMetric(MismatchNorm(n_features), False)
    p = {"manhattan": 1, "chebyshev": math.inf, "minkowski": p}.get(name, 2)
    if not (isinstance(p, numbers.Real) and p >= 1):
        raise ValueError(f"p must be a number of at least 1, got {p!r}.")
    norms = {1: SumNorm(), 2: SquareNorm(), math.inf: MaxNorm()}
    return NormMetric(norms.get(p, PowerNorm(float(p))), name == "sqeuclidean")
