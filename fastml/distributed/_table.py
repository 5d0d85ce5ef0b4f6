"""A training set as lazy shards, and the map and merge of one pass over them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client

from fastml._targets import class_target, encode_labels
from fastml.distributed._shard import Shard, make_shard

Merge = Callable[[Any, Any], Any]
_FAN_IN = 8


def is_frame(X: Any) -> bool:
    """Tell a Dask DataFrame or Series from an array."""
    return hasattr(X, "map_partitions")


def by_rows(X: Any) -> Any:
    """Return a Dask table each of whose blocks holds whole rows."""
    if not (is_frame(X) or isinstance(X, da.Array)):
        raise TypeError(
            f"X must be a Dask array or DataFrame, got {type(X).__name__}. "
            "Use the estimator's own methods for data in memory."
        )
    if X.ndim != 2 and not is_frame(X):
        raise ValueError(f"X must be 2-D, got {X.ndim} dimensions.")
    return X if is_frame(X) or X.numblocks[1] == 1 else X.rechunk({1: -1})


def blocks_of(X: Any) -> list[Any]:
    """Return the delayed blocks of a collection that is cut by rows alone."""
    return list(X.to_delayed() if is_frame(X) else X.to_delayed().ravel())


def _row_chunks(X: Any) -> tuple[int, ...]:
    if is_frame(X) or np.isnan(X.shape[0]):
        return tuple(map(int, dask.compute(*(block.shape[0] for block in blocks_of(X)))))
    return X.chunks[0]


def _aligned(part: Any, X: Any, name: str) -> Any:
    """Cut targets or weights where X is cut."""
    if part is None:
        return None
    if dask.is_dask_collection(part) and (is_frame(part) or np.isnan(part.shape[0])):
        part = part if part.ndim == 1 else by_rows(part)
        if part.npartitions == X.npartitions:
            return part
        part = part.to_dask_array(lengths=True) if is_frame(part) else part.compute_chunk_sizes()
    if not isinstance(part, da.Array):
        part = np.asarray(part)
        part = da.from_array(part, chunks=-1, name=False) if part.ndim else part
    chunks = _row_chunks(X)
    if part.shape[:1] != (sum(chunks),):
        raise ValueError(f"X has {sum(chunks)} rows, but {name} has shape {part.shape}.")
    return part.rechunk((chunks, *part.shape[1:]))


def _packed(X: Any, names: list[str], *parts: Any) -> Any:
    import pandas as pd

    given = dict(zip(names, parts, strict=True))
    return pd.Series([make_shard(X, given.get("y"), given.get("weights"))], dtype=object)


def _lazy_shards(X: Any, y: Any, weights: Any) -> list[Any]:
    given = {name: part for name, part in (("y", y), ("weights", weights)) if part is not None}
    if is_frame(X) and given and all(map(is_frame, given.values())):
        # One graph for all three: computed apart, a shuffle could leave each in its own order.
        options: dict = {"meta": (None, object), "enforce_metadata": False}
        packed = X.map_partitions(
            _packed, list(given), *given.values(), align_dataframes=False, **options
        )
        return [dask.delayed(operator.methodcaller("item"))(one) for one in blocks_of(packed)]
    columns = ([None] * X.npartitions if p is None else blocks_of(p) for p in (X, y, weights))
    return [dask.delayed(make_shard)(*blocks) for blocks in zip(*columns, strict=True)]


def fold(merge: Merge, *parts: Any) -> Any:
    """Merge, in order, the parts that are not None."""
    known = [part for part in parts if part is not None]
    return functools.reduce(merge, known) if known else None


def merge_tree(merge: Merge, parts: Sequence[Any]) -> Any:
    """Return the delayed merge of delayed parts, a few at a time."""
    step = dask.delayed(functools.partial(fold, merge), name="merge", pure=False)
    while len(parts) > 1:
        parts = [step(*parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    return parts[0]


def _summarise(function: Callable[[Shard], Any], shard: Shard) -> Any:
    return function(shard) if shard.mass else None


def labels_in(y: Any) -> np.ndarray | None:
    """Return the sorted classes of a block of labels, or None if it is empty."""
    return class_target(y, len(y))[0] if len(y) else None


def unite_labels(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the sorted classes of two blocks."""
    return encode_labels(np.concatenate([a, b]))[0]


class Table:
    """X, y and weights, cut alike. A pass streams them, and holds only a few shards at a time."""

    def __init__(self, client: Client, X: Any, y: Any = None, weights: Any = None) -> None:
        X = by_rows(X)
        if X.ndim != 2:
            raise ValueError("X must be a DataFrame or a 2-D array, got a Series.")
        self.client, self.n_features = client, len(X.columns) if is_frame(X) else X.shape[1]
        self._names = list(X.columns) if is_frame(X) else [None]
        self._y = _aligned(y, X, "y")
        self.shards = _lazy_shards(X, self._y, _aligned(weights, X, "sample_weight"))

    def total(self, function: Callable[[Shard], Any], merge: Merge) -> Any:
        """Return the merged results of a function on each shard that has weight."""
        # As a node of its own, the function and what it holds are sent to each worker once.
        shared = dask.delayed(function, traverse=False)
        parts = [dask.delayed(_summarise)(shared, shard) for shard in self.shards]
        return self._result(merge_tree(merge, parts))

    def classes(self) -> np.ndarray:
        """Return the sorted labels, from a pass over y alone."""
        parts = [dask.delayed(labels_in)(block) for block in blocks_of(self._y)]
        return self._result(merge_tree(unite_labels, parts))

    def record_features(self, estimator: Any) -> None:
        """Set `n_features_in_` and, for named columns, `feature_names_in_`."""
        estimator.n_features_in_ = int(self.n_features)
        if all(isinstance(name, str) for name in self._names):
            estimator.feature_names_in_ = np.array(self._names, object)

    def _result(self, delayed: Any) -> Any:
        result = self.client.compute(delayed, optimize_graph=False).result()
        if result is None:
            raise ValueError("X has no row of positive weight.")
        return result
