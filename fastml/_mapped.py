"""Read a memory-mapped array without ever converting the whole of it in memory."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

_BLOCK_VALUES = 1 << 21
Method = TypeVar("Method", bound=Callable[..., Any])


def _is_large_map(X: Any) -> bool:
    return isinstance(X, np.memmap) and X.ndim == 2 and X.size > _BLOCK_VALUES


def _blocks(X: np.ndarray) -> list[slice]:
    step = _BLOCK_VALUES // X.shape[1] + 1
    return [slice(start, start + step) for start in range(0, len(X), step)]


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def in_blocks(method: Method) -> Method:
    """Make a method with one result for each row of X take a memory map a block at a time.

    The result is an array, or a list or tuple of them.
    """

    @functools.wraps(method)
    def blockwise(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        # An array among the options is routed metadata, which goes with all the rows.
        if not (isinstance(X, np.memmap) and _is_large_map(X)) or any(
            map(np.ndim, options.values())
        ):
            return method(self, X, *args, **options)
        outs: list[np.ndarray] = []
        for rows in _blocks(X):
            result = method(self, np.asarray(X[rows]), *args, **options)
            parts = _as_list(result)
            outs = outs or [np.empty((len(X), *part.shape[1:]), part.dtype) for part in parts]
            for out, part in zip(outs, parts, strict=True):
                out[rows] = part
        return type(result)(outs) if isinstance(result, list | tuple) else outs[0]

    return cast(Method, blockwise)


def in_row_order(X: Any) -> Any:
    """For a fit of many passes: convert a map that kernels cannot read into a temporary file."""
    if not _is_large_map(X) or X.dtype.kind not in "fiub":
        return X
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if X.flags.c_contiguous and X.flags.aligned and X.dtype in (dtype, np.uint8):
        return np.asarray(X)
    with tempfile.TemporaryFile() as file:
        for rows in _blocks(X):  # a full disk fails a write, where it would crash a map
            file.write(np.ascontiguousarray(X[rows], dtype).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r", shape=X.shape))
