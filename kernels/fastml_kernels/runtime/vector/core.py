"""The vector type, and `operation`, which defines an instruction on it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.imputils import lower_builtin
from numba.core.typing import templates
from numba.extending import models, register_model

# An operation's definition maps argument types to (result type, emit(context, builder, *values)).
Definition = tuple[types.Type, Callable[..., Any]] | None

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """The Numba type of `count` lanes of `dtype`."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


def llvm_type(kind: types.Type) -> ir.Type:
    """Return the LLVM type of a vector or scalar."""
    if isinstance(kind, Vector):
        return ir.VectorType(llvm_type(kind.dtype), kind.count)
    if isinstance(kind, types.Float):
        return ir.FloatType() if kind.bitwidth == 32 else ir.DoubleType()
    return ir.IntType(1 if isinstance(kind, types.Boolean) else kind.bitwidth)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, llvm_type(kind))


def register(function: Any, define: Callable[..., Definition], *patterns: tuple[Any, ...]) -> None:
    """Teach Numba `function`, for the argument types that `define` accepts."""

    class Template(templates.AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            definition = None if kws else define(*args)
            return None if definition is None else definition[0](*args)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        result, emit = define(*signature.args)  # type: ignore[misc]
        value = emit(context, builder, *values)
        return context.get_dummy_value() if result == types.void else value

    templates.infer_global(function, types.Function(Template))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def operation(define: Callable[..., Definition]) -> Callable[..., Any]:
    """Make a function for compiled code from its definition. Arguments go by position."""

    @functools.wraps(define)
    def function(*args: Any) -> Any:
        raise TypeError(f"{define.__name__} can only be called from compiled code")

    register(function, define, (types.VarArg(types.Any),))
    return function


def constant(kind: types.Type) -> int:
    """Return the value of an integer that must be known at compile time."""
    if not isinstance(kind, types.IntegerLiteral):
        raise errors.RequireLiteralValue(f"expected a constant integer, got {kind}")
    return int(kind.literal_value)


def element(kind: types.Type) -> types.Type:
    """Return the dtype of a vector, array or dtype argument, or a scalar's own type."""
    return getattr(kind, "dtype", None) or types.unliteral(kind)


def shaped(dtype: types.Type, model: types.Type) -> types.Type:
    """Return a vector of `dtype` as long as `model`, or the scalar if `model` is one."""
    return Vector(dtype, model.count) if isinstance(model, Vector) else dtype


def common(*kinds: types.Type) -> types.Type:
    """Return the type that operands are brought to: their vector, or else the first's type."""
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    if len(vectors) > 1:
        raise errors.TypingError(f"operands are different vectors: {kinds}; use convert")
    if vectors:
        return vectors.pop()
    floats = [kind for kind in kinds if isinstance(kind, types.Float)]
    return types.unliteral((floats or kinds)[0])


def coerce(context: Any, builder: ir.IRBuilder, value: Any, kind: Any, to: types.Type) -> Any:
    """Cast a scalar to the dtype of `to` and, for a vector, copy it into every lane."""
    if isinstance(kind, Vector):
        return value
    value = context.cast(builder, value, kind, element(to))
    if not isinstance(to, Vector):
        return value
    first = builder.insert_element(llvm_type(to)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, to.count)(None))


def pick(builder: ir.IRBuilder, first: Any, second: Any, order: Sequence[int]) -> Any:
    """Emit a shuffle of two vectors' lanes."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(list(order)))


def suffix(kind: types.Type) -> str:
    """Spell a type as LLVM does in the names of its intrinsics."""
    dtype = element(kind)
    name = f"f{dtype.bitwidth}" if isinstance(dtype, types.Float) else str(llvm_type(dtype))
    return f"v{kind.count}{name}" if isinstance(kind, Vector) else name


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: Any, **options: Any) -> Any:
    """Emit a call to an LLVM intrinsic."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


def by_dtype(kind: types.Type, floating: Any, signed: Any, unsigned: Any) -> Any:
    """Choose among three forms of an instruction; masks count as unsigned."""
    dtype = element(kind)
    if isinstance(dtype, types.Float):
        return floating
    return signed if getattr(dtype, "signed", False) else unsigned
