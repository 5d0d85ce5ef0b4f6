"""The thread gate: how many threads a call may use, and whether `prange` is safe to start them."""

import contextlib
import functools
import numbers
import os
import threading
from pathlib import Path
from typing import Any

import numba
import threadpoolctl

from fastml_kernels.runtime.launch import SERIAL, Team
from fastml_kernels.runtime.loops import PlainThreads, prange_loop, threading_layer

_WORK_PER_THREAD = 100_000  # simple operations that repay waking one more thread
_FORKED_WITHOUT_EXEC = 0x40  # a flag of Linux processes


class _Limit(threadpoolctl.LibController):
    """Shows the gate to threadpoolctl, which might otherwise find no OpenMP library to limit."""

    user_api, internal_api = "openmp", "fastml"
    filename_prefixes = ("libllvmlite", "llvmlite")
    _asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    value = max(1, int(_asked)) if _asked.isdigit() else numba.config.NUMBA_NUM_THREADS

    def get_num_threads(self) -> int:
        return _Limit.value

    def set_num_threads(self, num_threads: int) -> None:
        _Limit.value = num_threads

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Limit)


@functools.cache
def _limits() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers)


def _forked_before_import() -> bool:
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


class _Process:
    """What a forked child must not inherit."""

    def __init__(self, forked: bool) -> None:
        # GNU OpenMP does not survive a fork.
        self.may_prange = not forked and os.environ.get("FASTML_THREADING") != "threads"
        self.busy = threading.RLock()

    @functools.cached_property
    def plain_threads(self) -> PlainThreads:
        return PlainThreads()


def _after_fork() -> None:
    global _process
    _process = _Process(forked=True)


_process = _Process(_forked_before_import())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def thread_count(n_jobs: int | None = None) -> int:
    """Return how many threads `n_jobs` gets: None or -1 for all allowed, -2 for all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a nonzero integer, got {n_jobs!r}.")
    allowed = min([numba.config.NUMBA_NUM_THREADS, *(pool.num_threads for pool in _limits())])
    if hasattr(os, "sched_getaffinity"):
        allowed = min(allowed, len(os.sched_getaffinity(0)))
    if n_jobs is None:
        return int(max(1, allowed))
    return int(max(1, min(allowed, n_jobs) if n_jobs > 0 else allowed + 1 + n_jobs))


def uses_prange() -> bool:
    """Tell whether a call from this thread would run under `prange` or on plain threads."""
    if not _process.may_prange or threading.current_thread() is not threading.main_thread():
        return False
    # The workqueue layer aborts the process if two threads are inside prange at once.
    return threading_layer() != "workqueue" or threading.active_count() == 1


class threads:
    """Lend a `Team` for a `with` block.

    `work` estimates the simple operations in one parallel call: small jobs stay on the calling
    thread. So does a call made while another Python thread holds the team.
    """

    __slots__ = ("_lock", "_restore", "_size")

    def __init__(self, n_jobs: int | None = None, work: float = float("inf")) -> None:
        if work < 2 * _WORK_PER_THREAD and n_jobs != 0:
            self._size = 1
        else:
            self._size = int(min(thread_count(n_jobs), work / _WORK_PER_THREAD))
        self._lock: Any = None
        self._restore = 0

    def __enter__(self) -> Team:
        if self._size == 1 or not _process.busy.acquire(blocking=False):
            return SERIAL
        self._lock = _process.busy
        try:
            if not uses_prange():
                plain = _process.plain_threads
                return Team(plain.grow(self._size), plain.loop, plain.board)
            loop, current = prange_loop(), numba.get_num_threads()
            if self._size < current:
                self._restore = current
                numba.set_num_threads(self._size)
            return Team(min(self._size, current), loop, 0)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        if self._restore:
            numba.set_num_threads(self._restore)
        if self._lock is not None:
            self._lock.release()
