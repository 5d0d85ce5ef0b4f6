"""Moving vectors to and from arrays. Under NUMBA_BOUNDSCHECK every access is checked."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, errors, types
from numba.np.arrayobj import populate_array

from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector.core import (
    I32,
    I64,
    Definition,
    Vector,
    call,
    coerce,
    constant,
    element,
    llvm_type,
    operation,
    suffix,
)


def _native_lanes(kind: types.Type) -> int:
    return int(REGISTER_BYTES * 8 // element(kind).bitwidth)


def _loaded(array: types.Type, count: types.Type | None) -> Vector:
    return Vector(array.dtype, _native_lanes(array) if count is None else constant(count))


def _check_access(array: types.Type, stored: types.Type | None = None) -> None:
    if not (isinstance(array, types.Array) and array.layout == "C"):
        raise errors.TypingError(f"vectors need a C-contiguous array, got {array}")
    if stored is not None and not (array.mutable and array.dtype == element(stored)):
        raise errors.TypingError(f"cannot store {stored} in {array}")


def _address(
    context: Any, builder: ir.IRBuilder, kinds: tuple[Any, Any], array: Any, offset: Any, span: Any
) -> Any:
    """Emit the address of `span` elements at `offset`."""
    view = context.make_array(kinds[0])(context, builder, array)
    offset = context.cast(builder, offset, kinds[1], types.int64)
    if config.BOUNDSCHECK:
        beyond = builder.icmp_signed(">", builder.add(offset, span), view.nitems)
        outside = builder.or_(builder.icmp_signed("<", offset, I64(0)), beyond)
        failed = builder.and_(outside, builder.icmp_signed(">", span, I64(0)))
        with cgutils.if_unlikely(builder, failed):
            context.call_conv.return_user_exc(builder, IndexError, ("vector is out of bounds",))
    return builder.gep(view.data, [offset])


def _leading(context: Any, builder: ir.IRBuilder, count: Any, kind: Any, width: int) -> Any:
    """Emit `count` clipped to [0, width], and the mask of that many first lanes."""
    count = context.cast(builder, count, kind, types.int64)
    count = call(builder, "llvm.smin.i64", I64, count, I64(width))
    count = call(builder, "llvm.smax.i64", I64, count, I64(0))
    places = Vector(types.int32, width)
    bound = coerce(context, builder, count, types.int64, places)
    return count, builder.icmp_signed("<", llvm_type(places)(list(range(width))), bound)


@operation
def lanes(dtype: types.Type, registers: types.Type | None = None) -> Definition:
    """Return, as a constant, how many elements of an array's dtype fill `registers` (1)."""
    count = _native_lanes(dtype) * (1 if registers is None else constant(registers))
    return types.literal(count), lambda *_: I64(count)


@operation
def load(array: types.Type, offset: types.Type, width: types.Type | None = None) -> Definition:
    """Load `width` lanes, one register by default."""
    _check_access(array)
    kind = _loaded(array, width)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, *_: Any) -> Any:
        address = _address(context, builder, (array, offset), a, at, I64(kind.count))
        return builder.load(builder.bitcast(address, llvm_type(kind).as_pointer()), align=1)

    return kind, emit


@operation
def load_first(
    array: types.Type, offset: types.Type, count: types.Type, width: types.Type | None = None
) -> Definition:
    """Load only the first `count` lanes, which may be any integer; the others are zero."""
    _check_access(array)
    kind = _loaded(array, width)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, n: Any, *_: Any) -> Any:
        n, mask = _leading(context, builder, n, count, kind.count)
        address = _address(context, builder, (array, offset), a, at, n)
        name, zeros = f"llvm.masked.load.{suffix(kind)}.p0", llvm_type(kind)(None)
        return call(builder, name, zeros.type, address, I32(1), mask, zeros)

    return kind, emit


@operation
def store(array: types.Type, offset: types.Type, vector: types.Type) -> Definition:
    """Store every lane."""
    _check_access(array, vector)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, v: Any) -> None:
        address = _address(context, builder, (array, offset), a, at, I64(vector.count))
        builder.store(v, builder.bitcast(address, v.type.as_pointer()), align=1)

    return types.void, emit


@operation
def store_first(
    array: types.Type, offset: types.Type, count: types.Type, vector: types.Type
) -> Definition:
    """Store only the first `count` lanes, which may be any integer."""
    _check_access(array, vector)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, n: Any, v: Any) -> None:
        n, mask = _leading(context, builder, n, count, vector.count)
        address = _address(context, builder, (array, offset), a, at, n)
        name = f"llvm.masked.store.{suffix(vector)}.p0"
        call(builder, name, ir.VoidType(), v, address, I32(1), mask)

    return types.void, emit


@operation
def store_compressed(
    array: types.Type, offset: types.Type, mask: types.Type, vector: types.Type
) -> Definition:
    """Store the lanes that `mask` selects side by side, and return how many they are."""
    _check_access(array, vector)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, m: Any, v: Any) -> Any:
        kept = builder.ctpop(builder.bitcast(m, ir.IntType(vector.count)))
        kept = builder.zext(kept, I64)
        address = _address(context, builder, (array, offset), a, at, kept)
        call(builder, f"llvm.masked.compressstore.{suffix(vector)}", ir.VoidType(), v, address, m)
        return kept

    return types.int64, emit


@operation
def gather(array: types.Type, offsets: types.Type) -> Definition:
    """Load one element for each lane of `offsets`; int32 offsets are the quickest."""
    _check_access(array)
    kind = Vector(array.dtype, offsets.count)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any) -> Any:
        if config.BOUNDSCHECK:
            for lane in range(kind.count):
                one = builder.extract_element(at, I32(lane))
                _address(context, builder, (array, offsets.dtype), a, one, I64(1))
        if not offsets.dtype.signed:
            at = builder.zext(at, ir.VectorType(I64, kind.count))
        data = context.make_array(array)(context, builder, a).data
        addresses = builder.gep(data, [I64(0)])  # llvmlite only builds these for a scalar index
        addresses.indices, addresses.type = [at], ir.VectorType(data.type, kind.count)
        everywhere = ir.VectorType(ir.IntType(1), kind.count)([1] * kind.count)
        name, zeros = f"llvm.masked.gather.{suffix(kind)}.v{kind.count}p0", llvm_type(kind)(None)
        return call(builder, name, zeros.type, addresses, I32(1), everywhere, zeros)

    return kind, emit


@operation
def prefetch(array: types.Type, offset: types.Type) -> Definition:
    """Ask for the cache line of an element; an offset outside the array does no harm."""

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any) -> None:
        address = _address(context, builder, (array, offset), a, at, I64(0))
        address = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void, emit


@operation
def stack_array(size: types.Type, dtype: types.Type) -> Definition:
    """Return a small uninitialised array of constant size that lasts until its function returns."""
    kind, count = types.Array(element(dtype), 1, "C"), constant(size)

    def emit(context: Any, builder: ir.IRBuilder, *_: Any) -> Any:
        item = context.get_data_type(kind.dtype)
        data = cgutils.alloca_once(builder, item, size=count)
        data.align = 64
        array = context.make_array(kind)(context, builder)
        width = I64(context.get_abi_sizeof(item))
        populate_array(array, data, [I64(count)], [width], width, None)
        return array._getvalue()

    return kind, emit
