"""From JSON values and arrays to a model. Nothing in the file is trusted."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from fastml._saving.kinds import constant_named, kind_named

_NOT_FINITE = {"nan": np.nan, "inf": np.inf, "-inf": -np.inf}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Reader:
    """`array(number)` reads one of the file's arrays."""

    def __init__(self, array: Callable[[Any], np.ndarray]) -> None:
        self._array = functools.cache(array)
        self._built: dict[int, Any] = {}

    def decode(self, value: Any) -> Any:
        """Undo `Writer.encode`."""
        if type(value) is list:
            return [self.decode(item) for item in value]
        if type(value) is not dict:
            return value
        built = self._tagged(value)
        if "id" in value:
            self._built[value["id"]] = built
        return built

    def _tagged(self, value: dict[str, Any]) -> Any:
        match value:
            case {"array": number}:
                return self._array(number)
            case {"class": str(name), "state": dict(state)}:
                kind = kind_named(name)
                return kind.put_together({key: self.decode(part) for key, part in state.items()})
            case {"same": int(number)}:
                return self._built[number]
            case {"float": str(name)}:
                return _NOT_FINITE[name]
            case {"dict": list(pairs)}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"scalar": [str(dtype), item]} if np.dtype(dtype).kind in "biufU":
                return np.dtype(dtype).type(self.decode(item))
            case {"item": {"array": number}}:
                return self._array(number).reshape(())[()]
            case {"objects": list(items), "shape": list(shape)}:
                return np.fromiter(self.decode(items), object, len(items)).reshape(shape)
            case {
                "csr": list(parts),
                "shape": [int(height), int(width)],
                "matrix": bool(is_matrix),
            }:
                return _sparse(self.decode(parts), (height, width), is_matrix)
            case {"constant": str(name)}:
                return constant_named(name)
        for tag, collect in _COLLECTIONS.items():
            if type(value.get(tag)) is list:
                return collect(self.decode(value[tag]))
        raise ValueError(f"a value with the keys {sorted(value)[:5]} has no meaning")


def _sparse(parts: list[Any], shape: tuple[int, int], is_matrix: bool) -> Any:
    values, columns, starts = parts
    if values.dtype.kind not in "biuf" or columns.dtype.kind != "i" or starts.dtype.kind != "i":
        raise ValueError("a sparse matrix has the wrong dtypes")
    if (starts[1:] < starts[:-1]).any():
        raise ValueError("the rows of a sparse matrix are out of order")
    matrix = (scipy.sparse.csr_matrix if is_matrix else scipy.sparse.csr_array)(tuple(parts), shape)
    matrix.check_format(full_check=True)
    return matrix
