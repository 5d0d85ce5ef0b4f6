"""The metrics as flat tuples, since Numba cannot hand a nested one into a `prange` loop."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance import metrics
from fastml_kernels.distance.metrics import CosineMetric, NormMetric
from fastml_kernels.distance.norms import MaxNorm, MismatchNorm, PowerNorm, SquareNorm, SumNorm
from fastml_kernels.runtime import plugin


@plugin
class _Euclidean(NamedTuple):
    squared: bool

    def measure(self, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
        return NormMetric(SquareNorm(), self.squared).measure(X, i, Q, q)


@plugin
class _Minkowski(NamedTuple):
    p: float

    def measure(self, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
        if self.p == 1:
            return metrics.norm_distance(SumNorm(), X, i, Q, q)
        if self.p == np.inf:
            return metrics.norm_distance(MaxNorm(), X, i, Q, q)
        return metrics.norm_distance(PowerNorm(self.p), X, i, Q, q)


@plugin
class _Cosine(NamedTuple):
    unused: float = 0.0

    def measure(self, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
        return CosineMetric(SquareNorm()).measure(X, i, Q, q)


@plugin
class _Hamming(NamedTuple):
    unused: float = 0.0

    def measure(self, X: np.ndarray, i: int, Q: np.ndarray, q: int) -> float:
        return metrics.norm_distance(MismatchNorm(X.shape[1]), X, i, Q, q)


def make_metric(name: str = "euclidean", p: float = 2) -> Any:
    """Return a metric for the serial kernels; `p` is Minkowski's exponent, from 1 to infinity."""
    metrics.make_metric(name, 1, p)  # checks both
    if name in ("cosine", "hamming"):
        return _Cosine() if name == "cosine" else _Hamming()
    p = {"manhattan": 1, "chebyshev": np.inf, "minkowski": p}.get(name, 2)
    return _Euclidean(name == "sqeuclidean") if p == 2 else _Minkowski(float(p))
