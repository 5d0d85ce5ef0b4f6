"""Hold BLAS and LAPACK to one thread, whose results do not depend on the thread count."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  loads SciPy's own BLAS

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Holders:
    """The limit is the whole process's, so the last thread to leave is the one to lift it."""

    def __init__(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.before: list[tuple[Any, int]] = []


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_holders, "lock", threading.Lock()))


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Run a `with` block with single-threaded BLAS; blocks may nest and overlap."""
    with _holders.lock:
        if _holders.count == 0:
            _holders.before = [(library, library.num_threads) for library in _libraries()]
            for library in _libraries():
                library.set_num_threads(1)
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if _holders.count == 0:
                for library, n_threads in _holders.before:
                    library.set_num_threads(n_threads)
