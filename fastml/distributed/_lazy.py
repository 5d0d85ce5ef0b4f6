"""Apply any fitted estimator to each block of a Dask table, when the result is computed."""

import uuid
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from dask.highlevelgraph import HighLevelGraph
from sklearn.utils.validation import check_is_fitted

from fastml.distributed._table import blocks_of, by_rows, is_frame


def as_dask_array(blocks: Sequence[Any], X: Any, example: Any) -> da.Array:
    """Join delayed results, one for each block of X; `example` is a result without rows."""
    heights = [np.nan] * X.npartitions if is_frame(X) else X.chunks[0]
    # `concatenate` would drop empty blocks, and the result would no longer line up with X.
    name, rest = f"result-{uuid.uuid4().hex}", example.shape[1:]
    layer: dict[Any, Any] = {
        (name, at, *[0] * len(rest)): block.key for at, block in enumerate(blocks)
    }
    graph = HighLevelGraph.from_collections(name, layer, blocks)
    return da.Array(graph, name, (tuple(heights), *((size,) for size in rest)), meta=example)


def _first_row(block: Any) -> Any:
    return block.iloc[:1] if hasattr(block, "iloc") else block[:1]


def _call(job: tuple[Any, str, Any], block: Any) -> Any:
    estimator, method, example = job
    return getattr(estimator, method)(block) if block.shape[0] else example


def _apply(estimator: Any, method: str, X: Any) -> Any:
    from fastml.distributed._neighbors import ShardedNeighbors

    X, function = by_rows(X), getattr(estimator, method)
    if isinstance(estimator, ShardedNeighbors):
        return function(X)
    check_is_fitted(estimator)
    blocks = blocks_of(X)
    # One real row shows the result's type, and any mismatch with the fit, at once.
    rows = (dask.delayed(_first_row)(block).compute() for block in blocks)
    row = next((row for row in rows if row.shape[0]), None)
    if row is None:
        raise ValueError("X has no rows.")
    example = function(row)
    is_pandas = hasattr(example, "iloc")
    if not (is_pandas or isinstance(example, np.ndarray) or scipy.sparse.issparse(example)):
        raise TypeError(
            f"{method} returns a {type(example).__name__}, which Dask cannot hold in blocks. "
            "It must return one array or one pandas DataFrame."
        )
    example = example.iloc[:0] if is_pandas else example[:0]
    job = dask.delayed((estimator, method, example), traverse=False)
    results = [dask.delayed(_call)(job, block) for block in blocks]
    if not is_pandas:
        return as_dask_array(results, X, example)
    import dask.dataframe as dd

    return dd.from_delayed(
        results, example, X.divisions if is_frame(X) else None, verify_meta=False
    )


def predict(estimator: Any, X: Any) -> da.Array:
    """Return `estimator.predict` of a Dask array or DataFrame, as a lazy Dask array."""
    return _apply(estimator, "predict", X)


def predict_proba(estimator: Any, X: Any) -> da.Array:
    """Return `estimator.predict_proba`, like `predict`."""
    return _apply(estimator, "predict_proba", X)


def decision_function(estimator: Any, X: Any) -> da.Array:
    """Return `estimator.decision_function`, like `predict`."""
    return _apply(estimator, "decision_function", X)


def transform(estimator: Any, X: Any) -> Any:
    """Return `estimator.transform` as a lazy Dask array, or a DataFrame if it gives frames."""
    return _apply(estimator, "transform", X)
