"""exp and log by polynomials, for vectors and scalars, to within a few units in the last place.

LLVM calls the C library for these, one lane at a time.
"""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import types

from fastml_kernels.runtime.compile import inline
from fastml_kernels.runtime.vector.core import (
    Definition,
    call,
    coerce,
    element,
    llvm_type,
    operation,
    shaped,
    suffix,
)
from fastml_kernels.runtime.vector.lanewise import like, maximum, minimum, rint, where

# log 2 in two parts, so that its product with an exponent is exact even without fused operations.
_LOG2_HIGH = 0.693145751953125
_LOG2_LOW = 1.4286068203094172321e-6


class _Format(NamedTuple):
    integer: types.Integer
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {
    types.float32: _Format(types.int32, 23, 127, 8, 5),
    types.float64: _Format(types.int64, 52, 1023, 14, 11),
}


def _horner(x: types.Type, coefficients: list[float]) -> Definition:
    def emit(context: Any, builder: ir.IRBuilder, v: Any) -> Any:
        result, *rest = (_constant(context, builder, c, x) for c in reversed(coefficients))
        for coefficient in rest:
            result = call(builder, f"llvm.fmuladd.{suffix(x)}", v.type, result, v, coefficient)
        return result

    return x, emit


def _constant(context: Any, builder: ir.IRBuilder, value: float, kind: types.Type) -> Any:
    dtype = element(kind)
    return coerce(context, builder, context.get_constant(dtype, value), dtype, kind)


@operation
def _exp_series(x: types.Type) -> Definition:
    return _horner(x, [1 / math.factorial(k) for k in range(_FORMATS[element(x)].exp_terms)])


@operation
def _atanh_series(x: types.Type) -> Definition:
    """Return 2 atanh(s) / s, given s squared."""
    return _horner(x, [2 / (2 * k + 1) for k in range(_FORMATS[element(x)].log_terms)])


@operation
def _exp_reach(x: types.Type) -> Definition:
    """Return a bound past which exp is zero or infinite."""
    layout = _FORMATS[element(x)]
    reach = (layout.bias + layout.mantissa + 3) * math.log(2)
    return x, lambda context, builder, _: _constant(context, builder, reach, x)


@operation
def _times_power_of_two(x: types.Type, power: types.Type) -> Definition:
    """Return x 2**power, in two factors so that each is a normal number."""
    layout = _FORMATS[element(x)]
    whole = shaped(layout.integer, x)

    def emit(context: Any, builder: ir.IRBuilder, v: Any, n: Any) -> Any:
        def number(value: int) -> Any:
            return _constant(context, builder, value, whole)

        # Adding 1.5 * 2**mantissa leaves a whole number in the low bits.
        magic = _constant(context, builder, 1.5 * 2.0**layout.mantissa, x)
        n = builder.sub(
            builder.bitcast(builder.fadd(n, magic), llvm_type(whole)),
            builder.bitcast(magic, llvm_type(whole)),
        )
        half = builder.ashr(n, number(1))
        for part in half, builder.sub(n, half):
            bits = builder.shl(builder.add(part, number(layout.bias)), number(layout.mantissa))
            v = builder.fmul(v, builder.bitcast(bits, v.type))
        return v

    return x, emit


@operation
def _split_exponent(x: types.Type) -> Definition:
    """Return (m, e) with x = m 2**e and m between sqrt(1/2) and sqrt(2), for positive x."""
    layout = _FORMATS[element(x)]
    whole, pair = shaped(layout.integer, x), types.UniTuple(x, 2)

    def emit(context: Any, builder: ir.IRBuilder, v: Any) -> Any:
        def real(value: float) -> Any:
            return _constant(context, builder, value, x)

        subnormal = builder.fcmp_ordered("<", v, real(2.0 ** (1 - layout.bias)))
        v = builder.select(subnormal, builder.fmul(v, real(2.0**layout.mantissa)), v)
        bits, root = (builder.bitcast(z, llvm_type(whole)) for z in (v, real(math.sqrt(0.5))))
        shift = _constant(context, builder, layout.mantissa, whole)
        exponent = builder.ashr(builder.sub(bits, root), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), v.type)
        exponent = builder.sitofp(
            builder.trunc(exponent, llvm_type(shaped(types.int32, x))), v.type
        )
        exponent = builder.fsub(exponent, builder.select(subnormal, real(layout.mantissa), real(0)))
        return context.make_tuple(builder, pair, [mantissa, exponent])

    return pair, emit


@inline
def exp(x: Any) -> Any:
    """Return 2**n exp(x - n log 2) for the nearest n. Subnormal results are slow: clip x first."""
    x = minimum(maximum(x, -_exp_reach(x)), _exp_reach(x))
    n = rint(x * like(x, 1 / math.log(2)))
    rest = x - n * like(x, _LOG2_HIGH) - n * like(x, _LOG2_LOW)
    return _times_power_of_two(_exp_series(rest), n)


@inline
def log(x: Any) -> Any:
    """Return e log 2 + 2 atanh((m - 1) / (m + 1)) for x = m 2**e."""
    mantissa, exponent = _split_exponent(x)
    s = (mantissa - like(x, 1)) / (mantissa + like(x, 1))
    y = s * _atanh_series(s * s) + exponent * like(x, _LOG2_LOW) + exponent * like(x, _LOG2_HIGH)
    edge = where(x == 0, like(x, -math.inf), where(x > 0, x, math.nan))
    return where((x > 0) & (x < math.inf), y, edge)


@inline
def log1p(x: Any) -> Any:
    """Return log(1 + x), putting back the digits that the sum rounds away."""
    rounded = x + like(x, 1)
    lost = (x - (rounded - like(x, 1))) / rounded
    return log(rounded) + where(lost == lost, lost, 0)  # noqa: PLR0124  NaN at -1 and infinity
