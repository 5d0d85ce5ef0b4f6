"""Losses of a target y and a raw prediction z.

A loss is a plug-in with one method, `terms(y, z)`, which returns the loss and its first and second
derivatives in z. It takes scalars or vectors of one float type, and is inlined, so a term that the
caller ignores costs nothing. Class labels are 0 and 1.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import is_jitted, overload

from fastml_kernels.runtime import inline, plugin
from fastml_kernels.runtime.vector import (
    exp,
    like,
    load,
    log,
    log1p,
    maximum,
    minimum,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.core import Vector

_LOWEST_EXPONENT = -80.0  # beyond it float32 turns subnormal, and slow


@inline
def _sign(y: Any) -> Any:
    return where(y > 0.5, like(y, 1), like(y, -1))


@plugin
class SquaredError(NamedTuple):
    """(z - y)**2 / 2."""

    unused: float = 0.0

    def terms(self, y: Any, z: Any) -> Any:
        error = z - y
        return error * error * like(z, 0.5), error, like(z, 1)


@plugin
class LogLoss(NamedTuple):
    """log(1 + exp(z)) - y z, for y in [0, 1]."""

    unused: float = 0.0

    def terms(self, y: Any, z: Any) -> Any:
        one = like(z, 1)
        odds = exp(maximum(-abs(z), _LOWEST_EXPONENT))
        likelier = one / (one + odds)
        rarer = odds * likelier
        value = log1p(odds) + where(z > 0, one - y, -y) * z
        return value, where(z > 0, (one - y) - rarer, rarer - y), rarer * likelier


@plugin
class Hinge(NamedTuple):
    """max(0, margin - s z), with s = 2 y - 1. A margin of zero gives the perceptron."""

    margin: float = 1.0

    def terms(self, y: Any, z: Any) -> Any:
        short = like(z, self.margin) - _sign(y) * z
        return maximum(short, 0.0), where(short >= 0, -_sign(y), 0.0), like(z, 0)


@plugin
class SquaredHinge(NamedTuple):
    """max(0, margin - s z)**2, with s = 2 y - 1."""

    margin: float = 1.0

    def terms(self, y: Any, z: Any) -> Any:
        short = maximum(like(z, self.margin) - _sign(y) * z, 0.0)
        return short * short, like(z, -2) * _sign(y) * short, where(short > 0, like(z, 2), 0.0)


@plugin
class ModifiedHuber(NamedTuple):
    """The squared hinge down to s z = -1, and its tangent -4 s z below."""

    unused: float = 0.0

    def terms(self, y: Any, z: Any) -> Any:
        short = maximum(like(z, 1) - _sign(y) * z, 0.0)
        capped = minimum(short, 2.0)
        curvature = where((short > 0) & (short < 2), like(z, 2), 0.0)
        return capped * (short + short - capped), like(z, -2) * _sign(y) * capped, curvature


@plugin
class Huber(NamedTuple):
    """(z - y)**2 / 2 within `epsilon` of y, and its tangent beyond."""

    epsilon: float

    def terms(self, y: Any, z: Any) -> Any:
        error = z - y
        capped = minimum(maximum(error, -self.epsilon), self.epsilon)
        curvature = where(capped == error, like(z, 1), 0.0)
        return capped * (error - capped * like(z, 0.5)), capped, curvature


@plugin
class EpsilonInsensitive(NamedTuple):
    """max(0, |z - y| - epsilon)."""

    epsilon: float

    def terms(self, y: Any, z: Any) -> Any:
        excess = maximum(abs(z - y) - like(z, self.epsilon), 0.0)
        return excess, where(excess > 0, where(z > y, like(z, 1), -1.0), 0.0), like(z, 0)


@plugin
class SquaredEpsilonInsensitive(NamedTuple):
    """max(0, |z - y| - epsilon)**2."""

    epsilon: float

    def terms(self, y: Any, z: Any) -> Any:
        excess = z - y - minimum(maximum(z - y, -self.epsilon), self.epsilon)
        return excess * excess, excess + excess, where(excess != 0, like(z, 2), 0.0)


@plugin
class Poisson(NamedTuple):
    """Half the deviance of a count y >= 0 whose mean is exp(z): exp(z) - y + y (log y - z)."""

    unused: float = 0.0

    def terms(self, y: Any, z: Any) -> Any:
        mean = exp(maximum(z, _LOWEST_EXPONENT))
        return mean - y + where(y > 0, y * (log(y) - z), 0.0), mean - y, mean


@inline
def softmax(scores: Any, n_classes: int, at: int, labels: Any, width: int) -> Any:
    """Turn the scores of `width` rows into probabilities p, and return their multinomial losses.

    `scores` has shape (classes, rows), and columns `at` to `at + width` change in place. `labels`
    is a vector of class numbers, in the same float type. The gradient in score k is
    p[k] - (label == k), and the second derivative in scores k and l is p[k] ((k == l) - p[l]).
    """
    stride = scores.shape[1]
    highest = own = load(scores, at, width)
    for k in range(1, n_classes):
        score = load(scores, k * stride + at, width)
        highest, own = maximum(highest, score), where(labels == k, score, own)
    mass = like(own, 0)
    for k in range(n_classes):
        odds = exp(maximum(load(scores, k * stride + at, width) - highest, _LOWEST_EXPONENT))
        store(scores, k * stride + at, odds)
        mass += odds
    share = 1.0 / mass
    for k in range(n_classes):
        store(scores, k * stride + at, load(scores, k * stride + at, width) * share)
    return log(mass) + (highest - own)


@functools.cache
def custom_loss(function: Callable[[float, float], tuple[float, float, float]]) -> Any:
    """Make a loss of a scalar function(y, z) -> (value, first derivative, second derivative).

    A plain function is compiled by Numba. Kernels that use the loss compile once in each process.
    """
    scalar = function if is_jitted(function) else numba.njit(function)
    try:
        example = scalar(1.0, 0.5)
    except (numba.TypingError, TypeError) as error:
        raise ValueError(f"The loss must be a Numba function of (y, z): {error}") from error
    if not (isinstance(example, tuple) and len(example) == 3):
        raise ValueError("The loss must return (value, first derivative, second derivative).")

    def one(y: Any, z: Any) -> Any:
        value, first, second = scalar(np.float64(y), np.float64(z))
        return like(z, value), like(z, first), like(z, second)

    one_lane = inline(one)

    def apply(y: Any, z: Any) -> Any:
        """Stand for the function on scalars or on each lane of vectors."""

    @overload(apply, jit_options={"_nrt": False})
    def choose(y, z):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        if not isinstance(z, Vector):
            return lambda y, z: one_lane(y, z)
        width, room = z.count, 3 * z.count

        def each_lane(y, z):  # type: ignore[no-untyped-def]
            out = stack_array(room, z)
            for k in range(width):
                out[k], out[width + k], out[2 * width + k] = one_lane(y[k], z[k])
            return load(out, 0, width), load(out, width, width), load(out, 2 * width, width)

        return each_lane

    @plugin
    class CustomLoss(NamedTuple):
        unused: float = 0.0

        def terms(self, y: Any, z: Any) -> Any:
            return apply(y, z)

    return CustomLoss()
