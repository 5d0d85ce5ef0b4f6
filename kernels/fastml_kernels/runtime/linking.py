"""Optimise each kernel once, as a whole.

Numba optimises every function and turns it into machine code, then does both again in each
caller. Here a callee stays plain LLVM IR until the kernel that Python calls has linked it in.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler


class _CalleeLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):
    """For code without reference counts, which needs none of Numba's pruning passes."""

    _optimize_functions = _CalleeLibrary._optimize_functions

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class CalleeCompiler(compiler.Compiler):
    """Stops at LLVM IR."""

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class KernelCompiler(compiler.Compiler):
    """Makes machine code of a function and all its callees."""

    def compile_extra(self, function: Any) -> Any:
        if not self.state.flags.nrt:
            library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
            library.enable_object_caching()
            self.state.library = library
        return super().compile_extra(function)
