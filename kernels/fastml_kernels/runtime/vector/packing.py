"""Packing selected lanes together, and arithmetic on bytes packed in wider lanes."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastml_kernels.runtime.target import FEATURES, REGISTER_BYTES
from fastml_kernels.runtime.vector.core import (
    I32,
    I64,
    Definition,
    Vector,
    call,
    coerce,
    llvm_type,
    operation,
    pick,
    suffix,
)

_I8 = ir.IntType(8)
_BITS = 8 * REGISTER_BYTES
_HAS_VNNI = ("avx512vnni" if _BITS == 512 else "avxvnni") in FEATURES

HAS_BYTE_ARITHMETIC = "avx2" in FEATURES
# Without VNNI, products are summed in pairs in 16 bits, which larger bytes would saturate.
LARGEST_DOT_BYTE = 255 if _HAS_VNNI else 127
PREFERS_BYTE_PAIRS = _BITS == 256 and not _HAS_VNNI


@operation
def compress(mask: types.Type, x: types.Type) -> Definition:
    """Move the selected lanes to the front, in order; the others are left with any value."""

    def by_instruction(context: Any, builder: ir.IRBuilder, m: Any, v: Any) -> Any:
        name = f"llvm.experimental.vector.compress.{suffix(x)}"
        return call(builder, name, v.type, v, m, v)

    def by_table(context: Any, builder: ir.IRBuilder, m: Any, v: Any) -> Any:
        rows = (
            sorted(range(x.count), key=lambda i: ~bits >> i & 1) for bits in range(1 << x.count)
        )
        table = cgutils.make_bytearray(bytes(lane for row in rows for lane in row))
        table = context.insert_unique_const(builder.module, f".compress{x.count}", table)
        table = builder.bitcast(table, ir.VectorType(_I8, x.count).as_pointer())
        bits = builder.zext(builder.bitcast(m, ir.IntType(x.count)), I64)
        order = builder.load(builder.gep(table, [bits]), align=1)
        order = builder.zext(order, ir.VectorType(I32, x.count))
        result = v
        for lane in map(I32, range(x.count)):
            value = builder.extract_element(v, builder.extract_element(order, lane))
            result = builder.insert_element(result, value, lane)
        return result

    return x, by_table if _BITS < 512 and x.count <= 8 else by_instruction


@operation
def unfused(x: types.Type) -> Definition:
    """Return x, rounded: a product that passes through here fuses with no sum."""
    return x, lambda _, builder, v: call(builder, f"llvm.arithmetic.fence.{suffix(x)}", v.type, v)


def _by_register(kind: Vector, word: types.Type, add: Any) -> Definition:
    """Define (total, x, word) by `add` on each register's worth of lanes, read as bytes."""
    one = Vector(kind.dtype, _BITS // kind.dtype.bitwidth)
    words = one if kind.dtype.bitwidth > 16 else Vector(types.int32, _BITS // 32)
    as_bytes = ir.VectorType(_I8, REGISTER_BYTES)

    def emit(context: Any, builder: ir.IRBuilder, total: Any, x: Any, y: Any) -> Any:
        y = builder.bitcast(coerce(context, builder, y, word, words), as_bytes)
        parts = []
        for at in range(0, kind.count, one.count):
            t, part = (pick(builder, z, z, range(at, at + one.count)) for z in (total, x))
            parts.append(add(builder, t, builder.bitcast(part, as_bytes), y))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [pick(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    return kind, emit


def _x86(name: str) -> str:
    return f"llvm.x86.avx512.{name}.512" if _BITS == 512 else f"llvm.x86.avx2.{name}"


@operation
def add_byte_dot(total: types.Type, x: types.Type, word: types.Type) -> Definition:
    """Add, in each int32 lane, its four unsigned bytes of `x` times the signed bytes of `word`."""

    def add(builder: ir.IRBuilder, t: Any, a: Any, b: Any) -> Any:
        if _HAS_VNNI:
            return call(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", t.type, t, a, b)
        pairs = llvm_type(Vector(types.int16, _BITS // 16))
        first, second = ("pmaddubs.w", "pmaddw.d") if _BITS == 512 else ("pmadd.ub.sw", "pmadd.wd")
        products = call(builder, _x86(first), pairs, a, b)
        return builder.add(
            t, call(builder, _x86(second), t.type, products, pairs([1] * pairs.count))
        )

    return _by_register(total, word, add)


@operation
def add_byte_pairs(total: types.Type, x: types.Type, word: types.Type) -> Definition:
    """Add, in each int16 lane, its two signed bytes of `x` times the unsigned ones of `word`.

    `word` is an int32 that holds the pair twice. The sums wrap around.
    """

    def add(builder: ir.IRBuilder, t: Any, a: Any, b: Any) -> Any:
        return builder.add(t, call(builder, _x86("pmadd.ub.sw"), t.type, b, a))

    return _by_register(total, word, add)


@operation
def add_byte_gaps(total: types.Type, x: types.Type, word: types.Type) -> Definition:
    """Add, in each int64 lane, the absolute differences of its eight bytes from `word`'s."""
    return _by_register(
        total, word, lambda b, t, p, q: b.add(t, call(b, _x86("psad.bw"), t.type, p, q))
    )
