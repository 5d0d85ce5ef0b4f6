"""Making vectors, rearranging their lanes and reducing them to scalars."""

from typing import Any

from llvmlite import ir
from numba.core import types

from fastml_kernels.runtime.vector.core import (
    I32,
    Definition,
    Vector,
    by_dtype,
    call,
    coerce,
    constant,
    element,
    llvm_type,
    operation,
    pick,
    suffix,
)


@operation
def splat(value: types.Type, width: types.Type) -> Definition:
    """Return `width` lanes of a scalar, in its own type."""
    kind = Vector(element(value), constant(width))
    return kind, lambda context, builder, v, _: coerce(context, builder, v, value, kind)


@operation
def iota(dtype: types.Type, width: types.Type) -> Definition:
    """Return the lanes 0, 1, ..., width - 1."""
    kind = Vector(element(dtype), constant(width))
    return kind, lambda *_: llvm_type(kind)(list(range(kind.count)))


@operation
def shuffle(
    x: types.Type, y: types.Type, start: types.Type, step: types.Type, width: types.Type
) -> Definition:
    """Return `width` lanes of `x` and `y` laid end to end, from `start` by `step`; all constant."""
    order = [constant(start) + constant(step) * lane for lane in range(constant(width))]
    return Vector(x.dtype, len(order)), lambda _, builder, a, b, *__: pick(builder, a, b, order)


@operation
def permute(table: types.Type, places: types.Type) -> Definition:
    """Return table[places[i] % len(table)] in each lane i; the length is a power of two."""
    kind = Vector(table.dtype, places.count)

    def emit(context: Any, builder: ir.IRBuilder, t: Any, at: Any) -> Any:
        at = builder.and_(at, llvm_type(places)([table.count - 1] * places.count))
        result = llvm_type(kind)(ir.Undefined)
        for lane in map(I32, range(kind.count)):  # LLVM folds this into one instruction
            value = builder.extract_element(t, builder.extract_element(at, lane))
            result = builder.insert_element(result, value, lane)
        return result

    return kind, emit


@operation
def transpose(square: types.Type, side: types.Type) -> Definition:
    """Transpose, in place, the `side` x `side` block at the start of a contiguous array."""
    count = constant(side)
    row_type = llvm_type(Vector(square.dtype, count))
    low = [lane // 2 + count * (lane % 2) for lane in range(count)]
    high = [lane + count // 2 for lane in low]

    def emit(context: Any, builder: ir.IRBuilder, array: Any, _: Any) -> None:
        data = context.make_array(square)(context, builder, array).data
        first = builder.bitcast(data, row_type.as_pointer())
        places = [builder.gep(first, [I32(row)]) for row in range(count)]
        rows = [builder.load(place, align=1) for place in places]
        # Interleaving the two halves log2(side) times swaps the row and lane indices.
        for _ in range(count.bit_length() - 1):
            pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
            rows = [pick(builder, a, b, order) for a, b in pairs for order in (low, high)]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=1)

    return types.void, emit


def _fold(x: types.Type, combine: Any) -> Definition:
    """Reduce by halves, an order that is the same on every CPU for the same lane count."""
    if not isinstance(x, Vector):
        return x, lambda _, builder, v: v

    def emit(context: Any, builder: ir.IRBuilder, v: Any) -> Any:
        count = x.count
        if count & (count - 1):
            raise ValueError(f"cannot reduce {x}: the lane count must be a power of two")
        while count > 1:
            count //= 2
            halves = (pick(builder, v, v, range(at, at + count)) for at in (0, count))
            v = combine(builder, Vector(x.dtype, count), *halves)
        return builder.extract_element(v, I32(0))

    return x.dtype, emit


def _extreme(order: str, name: str) -> Any:
    def combine(builder: ir.IRBuilder, kind: Vector, a: Any, b: Any) -> Any:
        sign = by_dtype(kind, None, "s", "u")
        if sign is None:
            return builder.select(builder.fcmp_ordered(order, b, a), b, a)
        return call(builder, f"llvm.{sign}{name}.{suffix(kind)}", a.type, a, b)

    return combine


@operation
def total(x: types.Type) -> Definition:
    """Return the sum of the lanes, in their dtype."""
    return _fold(x, lambda builder, _, a, b: by_dtype(x, builder.fadd, *[builder.add] * 2)(a, b))


@operation
def smallest(x: types.Type) -> Definition:
    """Return the smallest lane."""
    return _fold(x, _extreme("<", "min"))


@operation
def largest(x: types.Type) -> Definition:
    """Return the largest lane."""
    return _fold(x, _extreme(">", "max"))
