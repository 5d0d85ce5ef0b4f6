"""How well each point fits its own cluster, beside the next best."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_random_state

from fastml._sklearn import Interval, validate_params
from fastml._targets import label_array
from fastml._validation import as_matrix
from fastml.metrics._measure import as_points
from fastml.metrics._pairwise import check_distances, pairwise_distances
from fastml_kernels.distance.silhouette import NORMS, cluster_distances

_MOST_SUMS = 1 << 25
_CHUNK_VALUES = 1 << 22
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


def _checked(X: Any, labels: Any, metric: Any) -> tuple[Any, np.ndarray]:
    if metric != "precomputed":
        X = as_points(X, allow_nan=metric == "nan_euclidean")
        return X, label_array(labels, X.shape[0])
    X = as_matrix(X, sparse=True)
    if check_distances(X, X.shape[0]).diagonal().max() > 100 * np.finfo(X.dtype).eps:
        raise ValueError("Precomputed distances must be zero on the diagonal.")
    return X, label_array(labels, X.shape[0])


def _chunked_sums(
    X: Any, order: np.ndarray, sizes: np.ndarray, metric: Any, options: dict[str, Any]
) -> Iterator[np.ndarray]:
    """Yield `cluster_distances` for a few points at a time, under any metric."""
    starts, step = np.cumsum(sizes) - sizes, max(96, _CHUNK_VALUES // len(order))
    points = None if metric == "precomputed" else X[order]
    for first in range(0, len(order), step):
        rows = X[order[first : first + step]]
        if points is None:
            chunk = (rows.toarray() if scipy.sparse.issparse(rows) else rows)[:, order]
        else:
            chunk = pairwise_distances(rows, points, metric, **options)
        np.fill_diagonal(chunk[:, first:], 0)
        yield np.add.reduceat(chunk, starts, axis=1, dtype=np.float64).T


def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", n_jobs: int | None = None, **kwds: Any
) -> np.ndarray:
    """Return (b - a) / max(a, b) for each row of X, as (n_samples,).

    a is the mean distance to the rest of the row's cluster, and b the least mean distance to
    another cluster. A row alone in its cluster gets zero. `metric` and `kwds` are those of
    `pairwise_distances`; with "precomputed", X holds the distances.
    """
    X, labels = _checked(X, labels, metric)
    order = np.argsort(labels, kind="stable")
    sizes = np.unique(labels, return_counts=True)[1]
    if not 1 < len(sizes) < len(order):
        raise ValueError(
            f"Number of labels is {len(sizes)}. A silhouette needs from 2 to n_samples - 1."
        )
    name = _ALIASES.get(metric, metric)
    direct = name in NORMS and not (kwds or scipy.sparse.issparse(X))
    direct = direct and (name != "cosine" or X.any(axis=1).all())
    if direct and len(sizes) * len(order) <= _MOST_SUMS:
        chunks: Any = [cluster_distances(X[order], sizes, name, n_jobs)]
    else:
        if metric == "seuclidean" and not kwds:
            kwds = {"V": X.var(axis=0, ddof=1, dtype=np.float64)}
        elif metric == "mahalanobis" and not kwds:
            kwds = {"VI": np.linalg.inv(np.atleast_2d(np.cov(X.T)))}
        chunks = _chunked_sums(X, order, sizes, metric, {"n_jobs": n_jobs, **kwds})
    clusters, out, done = np.repeat(np.arange(len(sizes)), sizes), np.empty(len(order)), 0
    for sums in chunks:
        rows = slice(done, done + sums.shape[1])
        own, others = (clusters[rows], np.arange(sums.shape[1])), sizes[clusters[rows]] - 1
        a = sums[own] / np.maximum(others, 1)
        sums /= sizes[:, None]
        sums[own] = np.inf
        b = sums.min(axis=0)
        out[order[rows]] = (b - a) / np.where((others > 0) & (a != b), np.maximum(a, b), np.inf)
        done = rows.stop
    return out


@validate_params(
    {"sample_size": [Interval(Integral, 1, None, closed="left"), None]},
    prefer_skip_nested_validation=True,
)
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    **kwds: Any,
) -> float:
    """Return the mean of `silhouette_samples`, over all rows or a random `sample_size` of them."""
    if sample_size is not None:
        X, labels = _checked(X, labels, metric)
        rows = check_random_state(random_state).permutation(len(labels))[:sample_size]
        X, labels = X[rows][:, rows] if metric == "precomputed" else X[rows], labels[rows]
    return float(silhouette_samples(X, labels, metric=metric, n_jobs=n_jobs, **kwds).mean())
