"""The kernel functions, each applied to inner products of rows that were centred and scaled."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import lanes, like, load, maximum, store, where
from fastml_kernels.runtime.vector.core import Definition, element, operation, shaped
from fastml_kernels.runtime.vector.elementary import _FORMATS, _horner

KINDS = RBF, LINEAR, POLYNOMIAL, SIGMOID, GIVEN = range(5)
KIND_NAMES = "rbf", "linear", "poly", "sigmoid", "precomputed"
# An RBF exponent is x . z - |x|**2 / 2 - |z|**2 / 2. Rows whose own term is larger than this
# would lose digits, so their distances are taken from differences.
FAR = 1e3
_LOG2_E = 1 / math.log(2)


class Similarity(NamedTuple):
    """Made by `make_similarity`."""

    kind: int
    scale: float  # of each of the two rows
    offset: float
    degree: int


def make_similarity(
    name: str = "rbf", gamma: float = 1.0, coef0: float = 0.0, degree: int = 3
) -> Similarity:
    """Describe exp(-gamma |x - z|**2), x . z, (gamma x . z + coef0)**degree or tanh of the same.

    `name` is one of `KIND_NAMES`.
    """
    if name not in KIND_NAMES or not (0 <= gamma < math.inf and degree >= 0):
        raise ValueError(f"Invalid kernel {name!r} with gamma={gamma} and degree={degree}.")
    kind = KIND_NAMES.index(name)
    if kind in (POLYNOMIAL, SIGMOID):
        return Similarity(kind, math.sqrt(gamma), float(coef0), int(degree))
    return Similarity(kind, math.sqrt(2 * _LOG2_E * gamma) if kind == RBF else 1.0, 0.0, 1)


def largest_value(function: Similarity, squared_norm: float) -> float:
    """Bound the kernel's size on scaled rows of at most this squared norm."""
    if function.kind in (RBF, SIGMOID):
        return 1.0
    with np.errstate(over="ignore"):
        return float(np.float64(squared_norm + abs(function.offset)) ** function.degree)


def float32_error(function: Similarity, squared_norm: float, n_terms: float) -> float:
    """Estimate, generously, the rounding error of one value from `n_terms` float32 products."""
    growth = 2.0**-24 * (1 + math.sqrt(n_terms) / 8)
    if function.kind == RBF:
        return growth * (1 + min(squared_norm / 2, FAR))
    if function.kind == SIGMOID:
        return growth * (1 + squared_norm + abs(function.offset))
    return growth * (1 + function.degree) * largest_value(function, squared_norm)


@functools.cache
def _exp2_coefficients(degree: int) -> list[float]:
    """Describe 2**x between -1/2 and 1/2 as 1 + x times a Chebyshev interpolant."""
    slope = np.polynomial.Chebyshev.interpolate(
        lambda t: np.expm1(t / _LOG2_E) / t, degree - 1, (-0.5, 0.5)
    )
    return [1.0, *map(float, slope.convert(kind=np.polynomial.Polynomial).coef)]


@operation
def _exp2_series(x: Any) -> Definition:
    return _horner(x, _exp2_coefficients(6 if element(x).bitwidth == 32 else 10))


@operation
def _shift_exponent(x: Any, rounded: Any) -> Definition:
    """Multiply by 2**n, for the whole number n in the low bits of `rounded`."""
    layout = _FORMATS[element(x)]

    def emit(context: Any, builder: Any, v: Any, n: Any) -> Any:
        whole = context.get_value_type(shaped(layout.integer, x))
        shift = builder.shl(builder.bitcast(n, whole), whole([layout.mantissa] * x.count))
        return builder.bitcast(builder.add(builder.bitcast(v, whole), shift), v.type)

    return x, emit


@inline
def _decay(t: Any, model: Any) -> Any:
    """Return 2**t for t up to about zero, in half the instructions of the general `exp`.

    It stops far enough above the subnormal numbers that products with it stay quick.
    """
    t = maximum(like(t, -64.0 if model.itemsize == 4 else -512.0), t)
    magic = 1.5 * 2.0**23 if model.itemsize == 4 else 1.5 * 2.0**52
    rounded = t + magic
    return _shift_exponent(_exp2_series(t - (rounded - magic)), rounded)


@helper
def apply_function(function: Any, values: Any, start: int, count: int, own: float) -> None:
    """Turn `count` inner products into kernel values; `own` is the row's RBF term."""
    width = lanes(values, 4)  # enough chains of products to hide their latency
    if function.kind == RBF:
        for at in range(start, start + count, width):
            store(values, at, _decay(load(values, at, width) + own, values))
    elif function.kind == SIGMOID:
        for at in range(start, start + count, width):
            t = load(values, at, width)
            e = _decay(abs(t) * (-2 * _LOG2_E), values)
            store(values, at, where(t < 0, e - 1.0, 1.0 - e) / (1.0 + e))
    elif function.kind == POLYNOMIAL:
        for at in range(start, start + count, width):
            t = load(values, at, width)
            power, rest = like(t, 1), function.degree
            while rest:
                if rest & 1:
                    power *= t
                t, rest = t * t, rest >> 1
            store(values, at, power)
