"""`x ** y` on vectors, lane by lane: as exact as the scalar operator, and no quicker."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types

from fastml_kernels.runtime.vector.core import Definition, Vector, call, coerce, register, suffix


def _power(x: types.Type, y: types.Type) -> Definition:
    def emit(context: Any, builder: ir.IRBuilder, a: Any, b: Any) -> Any:
        return call(builder, f"llvm.pow.{suffix(x)}", a.type, a, coerce(context, builder, b, y, x))

    return (x, emit) if isinstance(x, Vector) else None


register(operator.pow, _power, (Vector, types.Any))
