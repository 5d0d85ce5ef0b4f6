"""Flat arrays read as scalars or squares, and a prefetch that spares the first-level cache."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from fastml_kernels.runtime.vector.core import I32, I64, Definition, call, operation
from fastml_kernels.runtime.vector.memory import _address, _check_access


@operation
def load_one(array: types.Type, offset: types.Type) -> Definition:
    """Load the element at an offset from the start of a contiguous array of any dimension."""
    _check_access(array)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any) -> Any:
        return builder.load(_address(context, builder, (array, offset), a, at, I64(1)))

    return array.dtype, emit


@operation
def prefetch_far(array: types.Type, offset: types.Type) -> Definition:
    """Like `prefetch`, into the second-level cache, which keeps more requests in flight."""

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any) -> None:
        address = _address(context, builder, (array, offset), a, at, I64(0))
        address = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    return types.void, emit


@operation
def as_square(array: types.Type, side: types.Type) -> Definition:
    """View the start of a contiguous array as a `side` x `side` matrix."""
    _check_access(array)
    kind = array.copy(ndim=2)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, n: Any) -> Any:
        data = _address(context, builder, (array, types.int64), a, I64(0), builder.mul(n, n))
        view, item = context.make_array(kind)(context, builder), I64(array.dtype.bitwidth // 8)
        populate_array(view, data, [n, n], [builder.mul(n, item), item], item, None)
        return view._getvalue()

    return kind, emit
