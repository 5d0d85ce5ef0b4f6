"""From a model to JSON values and a list of arrays. `reader` is the way back."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from fastml._saving.archive import ARRAY_KINDS
from fastml._saving.kinds import constant_name, kind_of

_COLLECTIONS: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset"}
_UNDER_WAY = object()


class Writer:
    """An array or object that the model holds twice is stored once."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._seen: dict[int, tuple[Any, Any]] = {}  # holds each object, so its id stays its own

    def encode(self, value: Any, place: str) -> Any:
        """Return a value as JSON. `place` names it in an error."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is list:
            return self._items(value, place)
        if kind in _COLLECTIONS:
            return {_COLLECTIONS[kind]: self._items(value, place)}
        if kind is dict:
            pairs = [
                (self.encode(k, place), self.encode(v, f"{place}[{k!r}]")) for k, v in value.items()
            ]
            return {"dict": pairs}
        if isinstance(value, np.generic):
            if value.dtype.kind in "biufU" and value.dtype != np.longdouble:
                return {"scalar": [value.dtype.str, self.encode(value.item(), place)]}
            return {"item": self.encode(np.asarray(value), place)}
        if id(value) in self._seen:
            known = self._seen[id(value)][1]
            if known is _UNDER_WAY:
                raise TypeError(f"Cannot save {place}, which contains itself.")
            return known
        self._seen[id(value)] = value, _UNDER_WAY
        encoded = self._object(value, place)
        self._seen[id(value)] = value, {"same": encoded["id"]} if "id" in encoded else encoded
        return encoded

    def _items(self, values: Any, place: str) -> list[Any]:
        return [self.encode(value, f"{place}[{at}]") for at, value in enumerate(values)]

    def _object(self, value: Any, place: str) -> dict[str, Any]:
        number = len(self._seen)
        if type(value) in (np.ndarray, np.memmap):
            if value.dtype == object:
                items = self._items(value.ravel().tolist(), place)
                return {"objects": items, "shape": value.shape, "id": number}
            if value.dtype.kind not in ARRAY_KINDS or value.dtype == np.longdouble != np.float64:
                raise TypeError(f"Cannot save {place}, an array of dtype {value.dtype}.")
            self.arrays.append(np.asarray(value))
            return {"array": len(self.arrays) - 1}
        if scipy.sparse.issparse(value) and value.ndim == 2:
            rows = value.tocsr()
            parts = self._items([rows.data, rows.indices, rows.indptr], place)
            is_matrix = isinstance(value, scipy.sparse.spmatrix)
            return {"csr": parts, "shape": list(map(int, value.shape)), "matrix": is_matrix}
        if (name := constant_name(value)) is not None:
            return {"constant": name}
        if (kind := kind_of(value)) is None:
            named = value if hasattr(value, "__qualname__") else type(value)
            raise TypeError(
                f"Cannot save {place}: {getattr(named, '__module__', None)}.{named.__qualname__} "
                "is not among the classes and functions that a fastml file can hold."
            )
        try:
            state = kind.take_apart(value)
        except ValueError as error:  # `load` would refuse it
            raise ValueError(f"Cannot save {place}: {error}") from error
        fields = {name: self.encode(part, f"{place}.{name}") for name, part in state.items()}
        return {"class": kind.name, "state": fields, "id": number}
