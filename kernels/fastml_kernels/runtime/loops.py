"""The two ways to start a team's workers: Numba's `prange`, and plain parked threads."""

import ctypes
import functools
import multiprocessing
from typing import Any

import numba
import numpy as np
from numba import prange, types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from threadpoolctl import ThreadpoolController

from fastml_kernels.runtime.cache import KernelCache
from fastml_kernels.runtime.compile import Function, helper
from fastml_kernels.runtime.launch import call_worker

# One row of the board for each plain thread: two locks, and the work that it is handed.
_START, _DONE, _WORKER, _FRAME, _INDEX = range(5)
_ROW = 8
_SPINS = 4000  # tens of microseconds, about what a sleep and a wake-up would cost

# CPython's locks are portable and need no GIL.
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


@intrinsic
def _words(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.int64)
    return pointer(types.int64), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


@helper
def _wait(lock: int) -> None:
    for _ in range(_SPINS):
        if _acquire(lock, 0):
            return
    _acquire(lock, 1)


def _prange_loop(n_workers: int, worker: int, frame: int, board: int) -> int:
    for index in prange(n_workers):
        call_worker(worker, index, frame)
    return 0


def _plain_loop(n_workers: int, worker: int, frame: int, board: int) -> int:
    cells = _words(board)
    for row in range(_ROW, n_workers * _ROW, _ROW):
        cells[row + _WORKER], cells[row + _FRAME] = worker, frame
        _release(cells[row + _START])
    call_worker(worker, 0, frame)
    for row in range(_ROW, n_workers * _ROW, _ROW):
        _wait(cells[row + _DONE])
    return 0


def _serve(row: int) -> int:
    cells = _words(row)
    while cells[_INDEX]:
        _wait(cells[_START])
        call_worker(cells[_WORKER], cells[_INDEX], cells[_FRAME])
        _release(cells[_DONE])
    return 0


@functools.cache
def _native(function: Function, **options: bool) -> CFunc:
    signature = (types.int64,) * function.__code__.co_argcount, types.int64
    compiled = CFunc(function, signature, locals={}, options=options)
    compiled._cache = KernelCache(function)
    compiled.compile()
    return compiled


@functools.cache
def threading_layer() -> str:
    """Start Numba's threads and return their kind, undoing the side effects of the start."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    with ThreadpoolController().select(user_api="openmp").limit():
        numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    return str(numba.threading_layer())


@functools.cache
def prange_loop() -> int:
    """Return the address of the loop that runs workers under `prange`."""
    threading_layer()
    return int(_native(_prange_loop, parallel=True).address)


class PlainThreads:
    """Native threads that sleep between jobs and last as long as the process."""

    def __init__(self) -> None:
        shape = numba.config.NUMBA_NUM_THREADS, _ROW
        # Never freed: the threads outlive the interpreter's objects.
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
            ("PyMem_RawMalloc", ctypes.pythonapi)
        )
        self.board = allocate(8 * shape[0] * shape[1])
        self._rows = np.ctypeslib.as_array(
            ctypes.cast(self.board, ctypes.POINTER(ctypes.c_int64)), shape
        )
        self.loop = _native(_plain_loop).address
        self._size = 1

    def grow(self, size: int) -> int:
        """Start threads until `size` can work, the caller included; return how many can."""
        while self._size < size:
            row = self._rows[self._size]
            row[[_START, _DONE, _INDEX]] = _taken_lock(), _taken_lock(), self._size
            start = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
                ("PyThread_start_new_thread", ctypes.pythonapi)
            )
            if start(_native(_serve).address, row.ctypes.data) == -1:
                break
            self._size += 1
        return min(size, self._size)


def _taken_lock() -> int:
    api = ctypes.pythonapi
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))()
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", api))(lock, 0)
    return int(lock)
