"""A prefetch for cache lines that are about to be written."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastml_kernels.runtime.vector.core import I32, I64, Definition, call, operation
from fastml_kernels.runtime.vector.memory import _address


@operation
def claim(array: types.Type, offset: types.Type) -> Definition:
    """Take an element's cache line from the other cores now, so that a store need not wait."""

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any) -> None:
        address = _address(context, builder, (array, offset), a, at, I64(0))
        address = builder.bitcast(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(1), I32(3), I32(1))

    return types.void, emit
