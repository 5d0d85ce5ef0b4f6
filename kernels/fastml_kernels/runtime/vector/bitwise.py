"""Masks as integers, and counting their bits."""

from typing import Any

from llvmlite import ir
from numba.core import types

from fastml_kernels.runtime.vector.core import (
    I64,
    Definition,
    Vector,
    call,
    constant,
    llvm_type,
    operation,
    suffix,
)

_ZERO_IS_DEFINED = ir.IntType(1)(0)


@operation
def mask_bits(mask: types.Type) -> Definition:
    """Return a uint64 whose bit i is lane i of a mask of up to 64 lanes."""
    packed = ir.IntType(mask.count)
    return types.uint64, lambda _, builder, m: builder.zext(builder.bitcast(m, packed), I64)


@operation
def mask_from_bits(bits: types.Type, width: types.Type) -> Definition:
    """Return the mask whose lane i is bit i."""
    kind = Vector(types.boolean, constant(width))

    def emit(context: Any, builder: ir.IRBuilder, value: Any, _: Any) -> Any:
        value = builder.trunc(builder.zext(value, I64), ir.IntType(kind.count))
        return builder.bitcast(value, llvm_type(kind))

    return kind, emit


def _count(name: str, x: types.Type, *flags: Any) -> Definition:
    def emit(context: Any, builder: ir.IRBuilder, v: Any) -> Any:
        counted = call(builder, f"llvm.{name}.{suffix(x)}", v.type, v, *flags)
        return counted if isinstance(x, Vector) else builder.zext(counted, I64)

    return (x if isinstance(x, Vector) else types.int64), emit


@operation
def lowest_bit(x: types.Type) -> Definition:
    """Return the place of the lowest set bit, or the width if none is set."""
    return _count("cttz", x, _ZERO_IS_DEFINED)


@operation
def leading_zeros(x: types.Type) -> Definition:
    """Return how many zeros stand above the highest set bit."""
    return _count("ctlz", x, _ZERO_IS_DEFINED)


@operation
def count_bits(x: types.Type) -> Definition:
    """Return how many bits are set."""
    return _count("ctpop", x)


@operation
def multiply_high(x: types.Type, y: types.Type) -> Definition:
    """Return the upper half of the 128-bit product of two uint64 scalars."""
    wide = ir.IntType(128)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, b: Any) -> Any:
        product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
        return builder.trunc(builder.lshr(product, wide(64)), I64)

    return (types.uint64, emit) if x == y == types.uint64 else None
