"""Arrays in the form that kernels take."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

CACHE_LINE = 64


def frozen(array: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a C-contiguous, aligned, read-only view, copying only if there is no other way.

    Numba compiles again for each layout and write flag, so inputs pass through here.
    """
    view = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def aligned_empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`, starting on a cache line, so that vector loads never straddle two."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
