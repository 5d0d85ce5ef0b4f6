"""One block of rows with its targets and weights, as a worker holds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from dask.sizeof import sizeof

from fastml._sklearn import safe_indexing
from fastml._targets import label_array


class Shard:
    """`cache` speeds up repeated passes. It is lost when a shard moves, so none may need it."""

    def __init__(self, X: Any, y: Any = None, weights: Any = None) -> None:
        self.X, self.y, self.weights = X, y, weights
        self.cache: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.X, self.y, self.weights)

    def __sizeof__(self) -> int:
        return sum(map(sizeof, (self.X, self.y, self.weights)))

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def mass(self) -> float:
        """The sum of the weights."""
        return float(self.n_rows if self.weights is None else self.weights.sum())

    def take(self, rows: np.ndarray) -> "Shard":
        """Return some of the rows."""
        parts = self.X, self.y, self.weights
        return Shard(*(None if part is None else safe_indexing(part, rows) for part in parts))


def make_shard(X: Any, y: Any, weights: Any) -> Shard:
    """Check that three blocks describe the same rows."""
    n_rows = X.shape[0]
    for name, part in ("y", y), ("sample_weight", weights):
        if part is not None and len(part) != n_rows:
            raise ValueError(
                f"A partition of X has {n_rows} rows, but that of {name} has {len(part)}. "
                "Partition them alike."
            )
    if y is not None:
        y = label_array(y, n_rows, multi_output=True) if n_rows else np.asarray(y)
    if weights is not None:
        weights = np.asarray(weights, np.float64)
        if weights.ndim != 1 or not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError("sample_weight must be one finite number for each row, not negative.")
    return Shard(scipy.sparse.csr_array(X) if scipy.sparse.issparse(X) else X, y, weights)


def stack(blocks: Sequence[Any]) -> Any:
    """Join arrays, sparse matrices or frames, one below the other."""
    if blocks[0] is None or len(blocks) == 1:
        return blocks[0]
    if scipy.sparse.issparse(blocks[0]):
        return scipy.sparse.vstack(blocks, "csr")
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from dask.dataframe.dispatch import concat  # keeps categories that differ between blocks

    return concat(list(blocks), ignore_index=True)


def join_shards(*shards: Shard) -> Shard:
    """Return the rows of all shards as one."""
    shards = tuple(shard for shard in shards if shard.n_rows) or shards[:1]
    return Shard(*(stack([getattr(s, name) for s in shards]) for name in ("X", "y", "weights")))
