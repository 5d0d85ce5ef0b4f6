"""Python's operators on vectors. Integers wrap; a product and a sum may fuse."""

import operator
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
    llvm_type,
    register,
    shaped,
    suffix,
)

_PAIRS = (Vector, Vector), (Vector, types.Any), (types.Any, Vector)
_ARITHMETIC = {  # for floating, signed and unsigned lanes
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", None, None),
    "and": (None, "and_", "and_"),
    "or": (None, "or_", "or_"),
    "xor": (None, "xor", "xor"),
    "lshift": (None, "shl", "shl"),
    "rshift": (None, "ashr", "lshr"),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _binary(name: str) -> Any:
    def define(x: types.Type, y: types.Type) -> Definition:
        if not (isinstance(x, Vector) or isinstance(y, Vector)):
            return None
        kind = common(x, y)
        if name in _COMPARISONS:
            floating = "fcmp_unordered" if name == "ne" else "fcmp_ordered"
            method = by_dtype(kind, floating, "icmp_signed", "icmp_unsigned")
            result, before, options = shaped(types.boolean, kind), [_COMPARISONS[name]], {}
        else:
            method = by_dtype(kind, *_ARITHMETIC[name])
            result, before, options = kind, [], by_dtype(kind, {"flags": ["contract"]}, {}, {})

        def emit(context: Any, builder: ir.IRBuilder, a: Any, b: Any) -> Any:
            a, b = coerce(context, builder, a, x, kind), coerce(context, builder, b, y, kind)
            return getattr(builder, method)(*before, a, b, **options)

        return (result, emit) if method else None

    return define


def _negate(x: types.Type) -> Definition:
    if not isinstance(x, Vector):
        return None
    zero = llvm_type(x)(None)
    return x, by_dtype(x, lambda _, b, v: b.fneg(v), *[lambda _, b, v: b.sub(zero, v)] * 2)


def _invert(x: types.Type) -> Definition:
    if not isinstance(x, Vector):
        return None
    return x, lambda _, builder, v: builder.xor(v, llvm_type(x)([-1] * x.count))


def _absolute(x: types.Type) -> Definition:
    if not isinstance(x, Vector):
        return None
    return x, by_dtype(
        x,
        lambda _, builder, v: call(builder, f"llvm.fabs.{suffix(x)}", v.type, v),
        lambda _, builder, v: call(builder, f"llvm.abs.{suffix(x)}", v.type, v, ir.IntType(1)(0)),
        lambda _, builder, v: v,
    )


def _length(x: types.Type) -> Definition:
    if not isinstance(x, Vector):
        return None
    return types.literal(x.count), lambda context, *_: context.get_constant(types.intp, x.count)


def _lane(x: types.Type, index: types.Type) -> Definition:
    if not (isinstance(x, Vector) and isinstance(index, types.Integer)):
        return None
    return x.dtype, lambda _, builder, v, i: builder.extract_element(v, i)


for _name in _ARITHMETIC:
    register(getattr(operator, f"__{_name}__"), _binary(_name), *_PAIRS)
    register(getattr(operator, f"__i{_name}__"), _binary(_name), *_PAIRS)
for _name in _COMPARISONS:
    register(getattr(operator, _name), _binary(_name), *_PAIRS)
register(operator.neg, _negate, (Vector,))
register(operator.invert, _invert, (Vector,))
register(abs, _absolute, (Vector,))
register(len, _length, (Vector,))
register(operator.getitem, _lane, (Vector, types.Integer))
