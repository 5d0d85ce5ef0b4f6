"""Scalar access by offset, as vectors have it, and a prefetch that spares the first-level cache."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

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
