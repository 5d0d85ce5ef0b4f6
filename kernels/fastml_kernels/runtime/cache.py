"""The disk cache of compiled kernels.

Numba's own cache misses edits to callees in other files, ignores code-generation settings,
and shares one index between processes that may write at once. Here each signature has its
own file, replaced atomically, which holds a stamp of every source that the code came from.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize, types

PACKAGE = "fastml_kernels"
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rf"^\s*from ({PACKAGE}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def _read(module: str) -> tuple[str, list[str]]:
    """Return the digest of a module's source ("" if it has none) and what it may import."""
    stem = _ROOT.joinpath(*module.split("."))
    for path in stem.with_suffix(".py"), stem / "__init__.py":
        if path.is_file():
            source = path.read_text(encoding="utf-8")
            imported = []
            for base, names in _IMPORT.findall(source):
                # Only a package's names can be modules in their turn.
                is_package = _ROOT.joinpath(*base.split(".")).is_dir()
                inside = re.findall(r"\w+", names) if is_package else []
                imported += [base, *(f"{base}.{name}" for name in inside)]
            return _digest(source), imported
    return "", []


@functools.cache
def source_stamp(module: str) -> str | None:
    """Digest a module and all that it imports from this package; None for foreign modules.

    Call it while the module is imported, so that it describes the code that was loaded.
    """
    if module.partition(".")[0] != PACKAGE or not _read(module)[0]:
        return None
    reached, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name not in reached:
            reached.add(name)
            pending += _read(name)[1]
    return _digest("".join(_read(name)[0] for name in sorted(reached)))


def _argument_stamps(kinds: Iterable[types.Type]) -> Iterator[str | None]:
    """Yield a stamp for each argument type that brings code, None if it is a user's."""
    for kind in kinds:
        if isinstance(kind, types.BaseNamedTuple):
            cls = kind.instance_class
            yield None if "<locals>" in cls.__qualname__ else source_stamp(cls.__module__)
        if isinstance(kind, types.BaseTuple):
            yield from _argument_stamps(kind.types)
        elif isinstance(kind, types.Callable):
            yield None


class KernelCache(caching.NullCache):
    """Stands in for a dispatcher's `_cache`. Where nothing can be stored, it stores nothing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._stamp = source_stamp(function.__module__)

    @functools.cached_property
    def _format(self) -> Any:
        try:
            return caching.CompileResultCacheImpl(self._function)
        except RuntimeError:  # no writable directory
            return None

    def _locate(self, signature: Any, codegen: Any) -> tuple[Path, str] | None:
        """Return the file for a signature and the stamp that it must hold."""
        arguments = getattr(signature, "args", signature)
        stamps = [self._stamp, *_argument_stamps(arguments)]
        if None in stamps or self._format is None:
            return None
        settings = [getattr(numba.config, name) for name in _SETTINGS]
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        key = _digest(repr((arguments, codegen.magic_tuple(), settings, versions)))
        name = f"{self._function.__module__.rpartition('.')[2]}.{self._function.__name__}"
        return Path(self._format.locator.get_cache_path(), f"{name}.{key}.nbc"), repr(stamps)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        place = self._locate(signature, context.codegen())
        if place is None:
            return None
        path, stamp = place
        try:
            head, _, body = path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if head != _seal(stamp, body):
            return None
        return self._format.rebuild(context, pickle.loads(body))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        place = self._locate(signature, compiled.codegen)
        if place is None or not self._format.check_cachable(compiled):
            return
        path, stamp = place
        body = serialize.dumps(self._format.reduce(compiled))
        draft = path.with_suffix(f".{uuid.uuid4().hex[:12]}")
        try:
            draft.write_bytes(_seal(stamp, body) + b"\n" + body)
            os.replace(draft, path)
        except OSError:  # a full disk only costs the next process its compile time
            with contextlib.suppress(OSError):
                draft.unlink()


def _seal(stamp: str, body: bytes) -> bytes:
    """Tie the code to its sources; a stale or damaged file fails the comparison."""
    return hashlib.sha256(stamp.encode() + body).hexdigest().encode()
