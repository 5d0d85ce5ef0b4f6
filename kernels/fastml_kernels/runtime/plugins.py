"""Plug-ins: named tuples whose methods compiled code can call.

A kernel that takes a plug-in is compiled, and cached, once for each plug-in class, with the
methods inlined. The fields carry the plug-in's parameters or arrays.
"""

import functools
import inspect
import itertools
from typing import Any, TypeVar

from numba.core import types
from numba.core.imputils import lower_builtin
from numba.core.typing import templates

from fastml_kernels.runtime.cache import source_stamp
from fastml_kernels.runtime.compile import Callee, inline

Class = TypeVar("Class", bound=type)

_methods: dict[tuple[type, str], Callee] = {}
_names: set[str] = set()
_serial = itertools.count()


def plugin(cls: Class) -> Class:
    """Make the public methods of a `NamedTuple` class callable from compiled code.

    A bare method is compiled as `inline`; decorate it with `inline` or `helper` to set options.
    """
    # Numba tells named tuples apart by their class's name alone.
    if cls.__name__ in _names or "<locals>" in cls.__qualname__:
        cls.__name__ = f"{cls.__name__}_{next(_serial)}"
    _names.add(cls.__name__)
    source_stamp(cls.__module__)
    for name, member in vars(cls).items():
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, Callee)):
            _methods[cls, name] = member if isinstance(member, Callee) else inline(member)
            _lower_method(name)
    return cls


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, owner: types.BaseNamedTuple, name: str) -> Any:
        method = _methods.get((owner.instance_class, name))
        return None if method is None else types.BoundFunction(_template(method, name), owner)


@functools.cache
def _template(method: Callee, name: str) -> type:
    class Call(templates.AbstractTemplate):
        key = (plugin, name)
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            function = types.Dispatcher(method)
            return function.get_call_type(self.context, (self.this, *args), kws).as_method()

    return Call


@functools.cache
def _lower_method(name: str) -> None:
    @lower_builtin((plugin, name), types.BaseNamedTuple, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        owner = signature.args[0]
        if len(args) < len(signature.args):  # Numba leaves out a receiver without fields
            args = [context.get_constant_undef(owner), *args]
        method = _methods[owner.instance_class, name]
        return context.get_function(types.Dispatcher(method), signature)(builder, args)
