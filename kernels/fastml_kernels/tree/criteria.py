"""Criteria whose best prediction is the mean, as plug-ins.

A split is described, in each channel, by d, the weighted sum of the left rows' residuals from the
node's mean (`centre`); the right rows have -d. `left` and `right` are the sides' weights. Its gain
is `gain(sum of the channels' terms)`.

The bounds cover all splits whose d lies within `radius` of `middle` and whose sides weigh at
least `left` and `right`. A side also weighs at least |d| / reach, which keeps them finite.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.vector import like, log1p, maximum, reinterpret, where


@inline
def _root_below(x: Any) -> Any:
    """Return between 0.94 and 1 times the square root, by halving the exponent."""
    return reinterpret((reinterpret(x, np.int64) >> 1) + (1023 << 51), np.float64) * 0.94


@plugin
class Quadratic(NamedTuple):
    """Squared error and Gini impurity: gain = sum(d^2) (1 / left + 1 / right)."""

    unit: float = 1.0

    def loss(self, residual: Any, centre: Any) -> Any:
        return residual * residual

    def term(self, d: Any, left: Any, right: Any, centre: float) -> Any:
        return d * d

    def gain(self, terms: Any, left: Any, right: Any) -> Any:
        return terms * (left + right) / (left * right)

    def term_bound(
        self, middle: Any, radius: Any, left: Any, right: Any, centre: float, reach: float
    ) -> Any:
        d = abs(middle) + radius
        return d * d

    def gain_bound(self, terms: Any, left: Any, right: Any, reach: float) -> tuple[Any, Any]:
        """Return a numerator and a denominator."""
        least = _root_below(terms) * (1.0 / reach)
        left, right = maximum(left, least), maximum(right, least)
        return terms * (left + right), left * right


@helper
def _divergence(d: Any, expected: Any) -> Any:
    """Return s log(s / expected) - d for the sum s = expected + d."""
    ratio = d / expected
    return where((ratio > -1.0) & (expected > 0.0), (expected + d) * log1p(ratio), 0.0) - d


@inline
def _side_bound(d: Any, weight: Any, centre: float, reach: float) -> Any:
    # The divergence falls as the weight grows, and no sum is negative.
    return _divergence(d, maximum(maximum(weight, d * (1.0 / reach)) * centre, -d))


@plugin
class Logarithmic(NamedTuple):
    """Poisson deviance and entropy: each side with sum s gains s log(s / (its weight centre))."""

    unit: float = 1.0  # of the impurity, for one nat

    def loss(self, residual: Any, centre: Any) -> Any:
        return _divergence(residual, centre)

    def term(self, d: Any, left: Any, right: Any, centre: float) -> Any:
        return _divergence(d, left * centre) + _divergence(-d, right * centre)

    def gain(self, terms: Any, left: Any, right: Any) -> Any:
        return terms

    def term_bound(
        self, middle: Any, radius: Any, left: Any, right: Any, centre: float, reach: float
    ) -> Any:
        most = like(middle, 0.0)
        for d in middle - radius, middle + radius:
            both = _side_bound(d, left, centre, reach) + _side_bound(-d, right, centre, reach)
            most = maximum(most, both)
        return most

    def gain_bound(self, terms: Any, left: Any, right: Any, reach: float) -> tuple[Any, Any]:
        return terms, like(terms, 1.0)
