"""Gathers and packing stores that are quick without AVX-512 too.

Lacking the instructions, LLVM takes a `gather` apart lane by lane, and a `store_compressed` with a
branch for each lane. Offsets that lie in memory need no taking apart, and a store that may
overwrite what follows needs no branch.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types

from fastml_kernels.runtime.target import VECTOR_PATH
from fastml_kernels.runtime.vector.core import (
    I32,
    I64,
    Definition,
    Vector,
    call,
    constant,
    llvm_type,
    operation,
    pick,
    suffix,
)
from fastml_kernels.runtime.vector.memory import _address, _check_access

_LANES = 8
_I8 = ir.IntType(8)


def _offsets(context: Any, builder: ir.IRBuilder, kinds: Any, offsets: Any, at: Any) -> list[Any]:
    """Emit the low 32 bits, unsigned, of eight integers in an array."""
    first = _address(context, builder, kinds, offsets, at, I64(_LANES))
    loaded = (builder.load(builder.gep(first, [I64(lane)])) for lane in range(_LANES))
    return [builder.zext(builder.trunc(offset, I32), I64) for offset in loaded]


@operation
def gather_listed(
    array: types.Type,
    base: types.Type,
    offsets: types.Type,
    at: types.Type,
    step: types.Type | None = None,
) -> Definition:
    """Load array[base + offsets[at + lane]] in eight lanes; an offset's low 32 bits count.

    With a constant `step`, offsets count that many bytes in place of elements.
    """
    _check_access(array)
    _check_access(offsets)
    kind, size = Vector(array.dtype, _LANES), array.dtype.bitwidth // 8
    unit = size if step is None else constant(step)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, b: Any, o: Any, i: Any, *_: Any) -> Any:
        b = context.cast(builder, b, base, types.int64)
        first = _address(context, builder, (array, types.int64), a, b, I64(0))
        start, result = builder.bitcast(first, cgutils.voidptr_t), llvm_type(kind)(ir.Undefined)
        for lane, offset in enumerate(_offsets(context, builder, (offsets, at), o, i)):
            offset = builder.mul(offset, I64(unit))
            if config.BOUNDSCHECK:
                last = builder.add(b, builder.udiv(builder.add(offset, I64(size - 1)), I64(size)))
                _address(context, builder, (array, types.int64), a, last, I64(1))
            address = builder.bitcast(builder.gep(start, [offset]), first.type)
            result = builder.insert_element(result, builder.load(address, align=1), I32(lane))
        return result

    return kind, emit


@operation
def gather_pairs(array: types.Type, offsets: types.Type, at: types.Type) -> Definition:
    """Return `gather_listed` from base 0 and from base 1, with one load for each pair."""
    _check_access(array)
    _check_access(offsets)
    kind = types.UniTuple(Vector(array.dtype, _LANES), 2)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, o: Any, i: Any) -> Any:
        pointer, parts = llvm_type(Vector(array.dtype, 2)).as_pointer(), []
        for offset in _offsets(context, builder, (offsets, at), o, i):
            address = _address(context, builder, (array, types.int64), a, offset, I64(2))
            parts.append(builder.load(builder.bitcast(address, pointer), align=1))
        # Even and odd pairs lie apart, so that no element has to cross between 128-bit halves.
        fours = [pick(builder, parts[k], parts[k + 2], range(4)) for k in (0, 4, 1, 5)]
        even, odd = (pick(builder, fours[k], fours[k + 1], range(8)) for k in (0, 2))
        orders = ([k + field + j for k in range(0, 8, 2) for j in (0, 8)] for field in (0, 1))
        return context.make_tuple(builder, kind, [pick(builder, even, odd, own) for own in orders])

    return kind, emit


def _permute_by_table(context: Any, builder: ir.IRBuilder, part: Any, bits: Any) -> Any:
    """Emit the move of an AVX2 register's chosen lanes to its front."""
    count, words = part.type.count, ir.VectorType(I32, _LANES)
    width = _LANES // count
    rows = (sorted(range(count), key=lambda i: ~chosen >> i & 1) for chosen in range(1 << count))
    table = bytes(lane * width + k for row in rows for lane in row for k in range(width))
    name = f".pack{count}"  # a module keeps one constant of each name
    table = context.insert_unique_const(builder.module, name, cgutils.make_bytearray(table))
    table = builder.bitcast(table, ir.VectorType(_I8, _LANES).as_pointer())
    order = builder.zext(builder.load(builder.gep(table, [bits]), align=1), words)
    return call(builder, "llvm.x86.avx2.permd", words, builder.bitcast(part, words), order)


@operation
def store_packed(
    array: types.Type, offset: types.Type, bits: types.Type, vector: types.Type
) -> Definition:
    """Store the lanes whose `bits` are set side by side, and return how many they are.

    The vector has eight lanes of 32 or 64 bits. All eight places from `offset` may be overwritten.
    """
    _check_access(array, vector)
    each = {"AVX-512": _LANES, "AVX2": 256 // vector.dtype.bitwidth}.get(VECTOR_PATH, 1)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, chosen: Any, v: Any) -> Any:
        first, kept = _address(context, builder, (array, offset), a, at, I64(_LANES)), I64(0)
        chosen = context.cast(builder, chosen, bits, types.int64)
        for lane in range(0, _LANES, each):
            own = builder.and_(builder.lshr(chosen, I64(lane)), I64((1 << each) - 1))
            part = pick(builder, v, v, range(lane, lane + each))
            if VECTOR_PATH == "AVX-512":
                mask = builder.bitcast(builder.trunc(own, _I8), ir.VectorType(ir.IntType(1), each))
                name = f"llvm.experimental.vector.compress.{suffix(vector)}"
                part = call(builder, name, v.type, v, mask, v)
            elif VECTOR_PATH == "AVX2":
                part = _permute_by_table(context, builder, part, own)
            target = builder.bitcast(builder.gep(first, [kept]), part.type.as_pointer())
            builder.store(part, target, align=1)
            kept = builder.add(kept, builder.ctpop(own))
        return kept

    return (types.int64, emit) if vector.count == _LANES else None
