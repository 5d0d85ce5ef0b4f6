"""For kernels made of many functions: shared state that is cheap to pass, and less code to compile.

Numba passes a tuple of arrays as one argument for each field of each array, and the time to compile
a call grows with their number. A reference to the tuple is a single pointer.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing import templates
from numba.extending import models, register_model

from fastml_kernels.runtime.vector.core import I64, Definition, operation
from fastml_kernels.runtime.vector.memory import _address, _check_access


class _Reference(types.Type):
    def __init__(self, target: types.BaseNamedTuple) -> None:
        self.target = target
        super().__init__(f"&{target}")


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = _Reference

    def generic_resolve(self, owner: _Reference, name: str) -> Any:
        fields = owner.target.fields
        return owner.target[fields.index(name)] if name in fields else None


@lower_getattr_generic(_Reference)
def _load_field(context: Any, builder: ir.IRBuilder, kind: Any, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)))


@operation
def refer(state: types.Type) -> Definition:
    """Return a reference to a named tuple, with its fields, valid until this function returns."""
    return _Reference(state), lambda _, builder, value: cgutils.alloca_once_value(builder, value)


@operation
def keep_small() -> Definition:
    """Ask LLVM neither to unroll nor to vectorise this function's loops, nor to inline it."""

    def emit(context: Any, builder: ir.IRBuilder) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.void, emit


@operation
def fetch_add(array: types.Type, offset: types.Type, amount: types.Type) -> Definition:
    """Add an int64 to a counter that threads share, and return its value before."""
    _check_access(array, types.int64)

    def emit(context: Any, builder: ir.IRBuilder, a: Any, at: Any, n: Any) -> Any:
        address = _address(context, builder, (array, offset), a, at, I64(1))
        return builder.atomic_rmw("add", address, n, "monotonic")

    return types.int64, emit
