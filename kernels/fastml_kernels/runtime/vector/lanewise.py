"""Functions applied to each lane of a vector, or to a scalar.

Scalar operands take the type of the vector beside them, or else of the first float among them,
so `maximum(x, 0.0)` keeps a float32 `x` in float32.
"""

from typing import Any

from llvmlite import ir
from numba.core import types

from fastml_kernels.runtime.vector.core import (
    Definition,
    Vector,
    by_dtype,
    call,
    coerce,
    common,
    element,
    llvm_type,
    operation,
    shaped,
    suffix,
)


def _extreme(order: str, x: types.Type, y: types.Type) -> Definition:
    kind = common(x, y)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, b: Any) -> Any:
        a, b = coerce(context, builder, a, x, kind), coerce(context, builder, b, y, kind)
        compare = by_dtype(kind, builder.fcmp_ordered, builder.icmp_signed, builder.icmp_unsigned)
        return builder.select(compare(order, b, a), b, a)

    return kind, emit


@operation
def minimum(x: types.Type, y: types.Type) -> Definition:
    """Return the smaller; `x` if either is NaN."""
    return _extreme("<", x, y)


@operation
def maximum(x: types.Type, y: types.Type) -> Definition:
    """Return the larger; `x` if either is NaN."""
    return _extreme(">", x, y)


@operation
def where(mask: types.Type, x: types.Type, y: types.Type) -> Definition:
    """Return `x` where `mask` holds and `y` elsewhere, without a branch."""
    kind = common(x, y)
    if isinstance(mask, Vector):
        kind = shaped(element(kind), mask)

    def emit(context: Any, builder: ir.IRBuilder, m: Any, a: Any, b: Any) -> Any:
        m = coerce(context, builder, m, mask, types.boolean)
        a, b = coerce(context, builder, a, x, kind), coerce(context, builder, b, y, kind)
        return builder.select(m, a, b)

    return kind, emit


@operation
def like(model: types.Type, value: types.Type) -> Definition:
    """Return the scalar `value` in the type of `model`, a vector or a scalar."""
    kind = types.unliteral(model)
    return kind, lambda context, builder, _, v: coerce(context, builder, v, value, kind)


def _unary(name: str, x: types.Type) -> Definition:
    if not isinstance(element(x), types.Float):
        return None
    return x, lambda _, builder, v: call(builder, f"llvm.{name}.{suffix(x)}", v.type, v)


@operation
def sqrt(x: types.Type) -> Definition:
    """Return the square root."""
    return _unary("sqrt", x)


@operation
def rint(x: types.Type) -> Definition:
    """Round to the nearest whole number, halves to even."""
    return _unary("rint", x)


@operation
def floor(x: types.Type) -> Definition:
    """Round down."""
    return _unary("floor", x)


@operation
def convert(x: types.Type, dtype: types.Type) -> Definition:
    """Cast each lane to `dtype`, given as a dtype or as an array or vector that has it."""
    source, target = element(x), element(dtype)
    kind = shaped(target, x)
    width = getattr(source, "bitwidth", 1)
    if isinstance(source, types.Float) != isinstance(target, types.Float):
        method = by_dtype(source, by_dtype(target, None, "fptosi", "fptoui"), "sitofp", "uitofp")
    elif width < target.bitwidth:
        method = by_dtype(source, "fpext", "sext", "zext")
    elif width > target.bitwidth:
        method = by_dtype(source, "fptrunc", "trunc", "trunc")
    else:
        method = "bitcast"
    return kind, lambda _, builder, v, __: getattr(builder, method)(v, llvm_type(kind))


@operation
def reinterpret(x: types.Type, dtype: types.Type) -> Definition:
    """Read the same bits as `dtype`; a vector's lane count follows from the widths."""
    kind = target = element(dtype)
    if isinstance(x, Vector):
        kind = Vector(target, x.count * x.dtype.bitwidth // target.bitwidth)
    return kind, lambda _, builder, v, __: builder.bitcast(v, llvm_type(kind))
