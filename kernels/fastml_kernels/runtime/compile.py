"""The decorators that compile a function: `kernel`, `helper` and `inline`.

Compiled code releases the GIL, follows NumPy's rules for division, and neither allocates nor
counts references. Views and tuples of arrays are therefore free, but a function cannot return
an array: Python allocates, and results leave through arguments.
"""

import functools
import gc
import os
from collections.abc import Callable
from typing import Any

import numpy.ma  # noqa: F401  Numba would import it on first use, outside the lock held in a fork
from numba.core import sigutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from fastml_kernels.runtime.cache import KernelCache
from fastml_kernels.runtime.linking import CalleeCompiler, KernelCompiler

Function = Callable[..., Any]

if hasattr(os, "register_at_fork"):
    # A fork in mid-compilation would leave the child a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def _options(reassociate: bool, allocates: bool, forceinline: bool) -> dict[str, Any]:
    # Each is spelt out, or a callee would inherit it from whichever caller compiles first.
    return {
        "nopython": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "fastmath": {"reassoc", "contract", "nsz"} if reassociate else False,
        "forceinline": forceinline,
        "_nrt": allocates,
    }


class Callee(CPUDispatcher):
    """A function that exists only inside the kernels that call it."""

    def __init__(self, function: Function, options: dict[str, Any]) -> None:
        options = {**options, "no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=CalleeCompiler)

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.__name__} can only be called from compiled code")

    def get_call_template(self, args: Any, kws: Any) -> Any:
        if not self.targetoptions["forceinline"]:
            # Otherwise each constant argument compiles a copy of its own.
            args = tuple(types.unliteral(kind) for kind in args)
        return super().get_call_template(args, kws)

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled
        self.targetctx.insert_user_function(compiled.fndesc, compiled.fndesc, [compiled.library])

    def get_overload(self, signature: Any) -> Any:
        return self.overloads[tuple(sigutils.normalize_signature(signature)[0])].fndesc


class Kernel(CPUDispatcher):
    """A function that Python can call, cached on disk. Compiled callers get it as a `Callee`."""

    def __init__(self, function: Function, options: dict[str, Any]) -> None:
        self._callee = Callee(function, options)
        options = {**options, "nogil": True}
        super().__init__(function, targetoptions=options, pipeline_class=KernelCompiler)
        self._cache = KernelCache(function)

    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        # Collections over the whole heap would take a tenth of the time, and free little.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if was_enabled:
                gc.enable()

    @property
    def _numba_type_(self) -> types.Dispatcher:
        return types.Dispatcher(self._callee)

    def __reduce__(self) -> str:
        return self.__qualname__


def _decorator(kind: type, forceinline: bool) -> Function:
    def decorate(
        function: Function | None = None, *, reassociate: bool = False, allocates: bool = False
    ) -> Any:
        options = _options(reassociate, allocates, forceinline)
        wrap = functools.partial(kind, options=options)
        return wrap if function is None else wrap(function)

    return decorate


# Each is used bare or with options. `reassociate=True` lets LLVM reorder floating-point sums, and
# so vectorise them; NaN and infinity keep their meaning. `allocates=True` allows new arrays, at the
# price of reference counting, and must be set on the callers too.
kernel = _decorator(Kernel, forceinline=False)
helper = _decorator(Callee, forceinline=False)
inline = _decorator(Callee, forceinline=True)
