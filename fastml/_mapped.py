"""Predict from a memory-mapped array without ever converting the whole of it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_BLOCK_VALUES = 1 << 21


def in_blocks(method: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Make a method with one result for each row of X take a memory map a block at a time."""

    @functools.wraps(method)
    def blockwise(self: Any, X: Any, *args: Any) -> np.ndarray:
        if not isinstance(X, np.memmap) or X.ndim != 2 or X.size <= _BLOCK_VALUES:
            return method(self, X, *args)
        step = _BLOCK_VALUES // X.shape[1] + 1
        first = method(self, np.asarray(X[:step]), *args)
        out = np.empty((len(X), *first.shape[1:]), first.dtype)
        out[:step] = first
        for at in range(step, len(X), step):
            out[at : at + step] = method(self, np.asarray(X[at : at + step]), *args)
        return out

    return blockwise
