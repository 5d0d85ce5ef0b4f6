"""Sieves: screens that read the rows as they lie, with nothing packed.

`sift` returns a bit for each of four points, clear if it surely lies past the `limit` that a
distance gives. Sums are in the dtype of `doubt`, their relative error. One that overflows, or that
has lost its digits, lets its point pass.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import CosineMetric
from fastml_kernels.distance.norms import CHUNK
from fastml_kernels.distance.screens import direct_dtype
from fastml_kernels.runtime import inline, plugin
from fastml_kernels.runtime.vector import (
    convert,
    like,
    load_first,
    mask_bits,
    minimum,
    shuffle,
    splat,
    sqrt,
    total,
)

SIFTED = 4
_LEAST_SQUARES, _MOST_SQUARES = 1e-25, 1e30
_EPSILON: dict[type, Any] = {dtype: np.finfo(dtype).eps for dtype in (np.float32, np.float64)}


@inline
def _chunks(sieve: Any, q: int, i: tuple[int, ...], j: int, count: int) -> tuple[Any, ...]:
    """Return `count` features of four points and a query."""
    X, d, dtype = sieve.X, sieve.X.shape[1], sieve.doubt
    return (
        convert(load_first(X, i[0] * d + j, count, CHUNK), dtype),
        convert(load_first(X, i[1] * d + j, count, CHUNK), dtype),
        convert(load_first(X, i[2] * d + j, count, CHUNK), dtype),
        convert(load_first(X, i[3] * d + j, count, CHUNK), dtype),
        convert(load_first(sieve.Q, q * d + j, count, CHUNK), dtype),
    )


@inline
def _summed(sieve: Any, q: int, i: tuple[int, ...], sums: tuple[Any, ...]) -> tuple[Any, ...]:
    """Take `sieve.add` over the features. A constant count makes the loads plain ones."""
    d = sieve.X.shape[1]
    for j in range(0, d - CHUNK + 1, CHUNK):
        sums = sieve.add(sums, _chunks(sieve, q, i, j, CHUNK))
    if d % CHUNK:
        sums = sieve.add(sums, _chunks(sieve, q, i, d - d % CHUNK, d % CHUNK))
    return sums


@inline
def _merge_halves(norm: Any, a: Any, b: Any) -> Any:
    return norm.merge(shuffle(a, b, 0, 2, CHUNK), shuffle(a, b, 1, 2, CHUNK))


@inline
def _merge_each(norm: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Merge the lanes of each of four chunks into one lane of the result."""
    pairs = _merge_halves(norm, _merge_halves(norm, a, b), _merge_halves(norm, c, d))
    return norm.merge(shuffle(pairs, pairs, 0, 2, SIFTED), shuffle(pairs, pairs, 1, 2, SIFTED))


@plugin
class NormSieve(NamedTuple):
    """Merges the norm's own terms."""

    metric: Any
    X: np.ndarray
    Q: np.ndarray
    doubt: Any

    def distance(self, q: int, i: int) -> float:
        return self.metric.measure(self.X, i, self.Q, q)

    def limit(self, distance: float) -> Any:
        reach = self.metric.reach(distance, self.X.shape[1]) * (1 + self.doubt)
        underflow = 1e-36 * self.X.shape[1] if self.doubt > 1e-5 else 1e-290
        return like(self.doubt, self.metric.norm.power(reach) + underflow)

    def add(self, sums: Any, x: Any) -> Any:
        norm, y = self.metric.norm, x[4]
        a, b = norm.merge(sums[0], norm.term(x[0] - y)), norm.merge(sums[1], norm.term(x[1] - y))
        c, d = norm.merge(sums[2], norm.term(x[2] - y)), norm.merge(sums[3], norm.term(x[3] - y))
        return a, b, c, d

    def sift(self, q: int, i: tuple[int, ...], limit: Any) -> int:
        zero = splat(like(self.doubt, 0), CHUNK)
        a, b, c, d = _summed(self, q, i, (zero, zero, zero, zero))
        return mask_bits(~(_merge_each(self.metric.norm, a, b, c, d) > limit))


@plugin
class CosineSieve(NamedTuple):
    """Compares x.q with |x| |q| times the least cosine."""

    metric: Any
    X: np.ndarray
    Q: np.ndarray
    doubt: Any

    def distance(self, q: int, i: int) -> float:
        return self.metric.measure(self.X, i, self.Q, q)

    def limit(self, distance: float) -> Any:
        return like(self.doubt, 1 - distance - 2 * self.doubt)

    def add(self, sums: Any, x: Any) -> Any:
        (a, b, c, d, aa, bb, cc, dd, yy), y = sums, x[4]
        a, b, c, d = a + x[0] * y, b + x[1] * y, c + x[2] * y, d + x[3] * y
        aa, bb, cc, dd = aa + x[0] * x[0], bb + x[1] * x[1], cc + x[2] * x[2], dd + x[3] * x[3]
        return a, b, c, d, aa, bb, cc, dd, yy + y * y

    def sift(self, q: int, i: tuple[int, ...], limit: Any) -> int:
        o = splat(like(self.doubt, 0), CHUNK)
        a, b, c, d, aa, bb, cc, dd, yy = _summed(self, q, i, (o, o, o, o, o, o, o, o, o))
        own, other = _merge_each(self.metric.norm, aa, bb, cc, dd), splat(total(yy), SIFTED)
        sound = (minimum(own, other) > _LEAST_SQUARES) & (own + other < _MOST_SQUARES)
        products = _merge_each(self.metric.norm, a, b, c, d)
        return mask_bits(~(sound & (products < sqrt(own) * sqrt(other) * limit)))


def make_sieve(metric: Any, X: np.ndarray, Q: np.ndarray) -> NormSieve | CosineSieve:
    """Return the sieve of a metric, in float32 where that holds both tables exactly."""
    dtype = np.float64 if Q.dtype == np.float64 else direct_dtype(metric, X)
    kind = CosineSieve if type(metric) is CosineMetric else NormSieve
    return kind(metric, X, Q, _EPSILON[dtype] * (X.shape[1] + 2000))
