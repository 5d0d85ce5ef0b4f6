"""Distances, the k nearest, and the two halves of a k-means step. X may be sparse."""

import functools
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastml_kernels.api.checks import FLOATS, SMALL, dense_table, integers, separate, table
from fastml_kernels.distance import NeighborIndex, distance_matrix, kmeans
from fastml_kernels.distance.checks import as_output, as_weights
from fastml_kernels.serial.metrics import make_metric
from fastml_kernels.serial.points import (
    add_to_clusters,
    assign_centres,
    nearest_points,
    pair_distances,
    smallest_values,
)

Floats = NDArray[np.float64]
Outputs = tuple[np.ndarray | None, np.ndarray | None]
_metric = functools.lru_cache(64)(make_metric)


def _is_small(A: Any, B: Any) -> bool:
    return type(A) is type(B) is np.ndarray and len(A) * len(B) * (A.shape[1] + 8) < SMALL


def _pair(A: Any, B: Any, first: str, second: str, n_jobs: int | None) -> tuple[Any, Any]:
    A, B = table(A, first, n_jobs), table(B, second, n_jobs)
    if A.shape[1] != B.shape[1]:
        raise ValueError(f"{first} has {A.shape[1]} features, but {second} has {B.shape[1]}.")
    return A, B


def _outputs(out: Outputs | None, layouts: tuple[Any, Any], *inputs: Any) -> tuple[Any, Any]:
    if out is None:
        return np.empty(*layouts[0]), np.empty(*layouts[1])
    if not (isinstance(out, tuple) and len(out) == 2):
        raise ValueError("out must be a tuple of two arrays.")
    first = separate(as_output(out[0], *layouts[0]), *inputs)
    return first, separate(as_output(out[1], *layouts[1]), first, *inputs)


def _ranked(k: int, m: int, n: int) -> tuple[Any, Any]:
    if not ((type(k) is int or isinstance(k, numbers.Integral)) and 1 <= k <= n):
        raise ValueError(f"k must be a whole number from 1 to {n}, got {k!r}.")
    return ((m, k), np.float64), ((m, k), np.int64)


def distances(
    Q: Any,
    X: Any,
    metric: str = "euclidean",
    p: float = 2,
    *,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.floating]:
    """Return the distances, (m, n), from the rows of Q (m, d) to those of X (n, d).

    `metric` is "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski" with the
    exponent `p`, "cosine" or "hamming". `out` may be float64 or float32.
    """
    Q, X = _pair(Q, X, "Q", "X", n_jobs)
    shape = Q.shape[0], X.shape[0]
    if out is None:
        out = np.empty(shape)
    else:
        out = separate(as_output(out, shape, *FLOATS), Q, X)
    if not _is_small(Q, X):
        return distance_matrix(Q, X, metric, p, out=out, n_jobs=n_jobs)
    pair_distances(_metric(metric, p), Q, X, out)
    return out


def nearest(
    Q: Any,
    X: Any,
    k: int,
    metric: str = "euclidean",
    p: float = 2,
    *,
    out: Outputs | None = None,
    n_jobs: int | None = None,
) -> tuple[Floats, NDArray[np.int64]]:
    """Return the distances and indices, each (m, k), of the rows of X (n, d) nearest to Q (m, d).

    The search is exact, with ties going to the lower index. `NeighborIndex` keeps its preparation
    for many calls.
    """
    Q, X = _pair(Q, X, "Q", "X", n_jobs)
    found = _outputs(out, _ranked(k, Q.shape[0], X.shape[0]), Q, X)
    if not _is_small(Q, X):
        return NeighborIndex(X, metric, p).nearest(Q, k, out=found, n_jobs=n_jobs)
    nearest_points(_metric(metric, p), Q, X, *found)
    return found


def top_k(
    values: ArrayLike, k: int, *, out: Outputs | None = None
) -> tuple[Floats, NDArray[np.int64]]:
    """Return the k least entries of each row of `values` (m, n), ascending, and their columns."""
    matrix = dense_table(values, "values")
    found = _outputs(out, _ranked(k, *matrix.shape), matrix)
    smallest_values(matrix, *found)
    return found


def nearest_centres(
    X: Any, centres: ArrayLike, *, out: Outputs | None = None, n_jobs: int | None = None
) -> tuple[NDArray[np.int32], Floats]:
    """Return the nearest of the centres (k, d) to each row of X (n, d), and its squared gap."""
    X, points = _pair(X, dense_table(centres, "centres"), "X", "centres", n_jobs)
    shape = (X.shape[0],)
    labels, squares = _outputs(out, ((shape, np.int32), (shape, np.float64)), X, points)
    if _is_small(X, points):
        assign_centres(X, points, labels, squares)
    else:
        labels[:], squares[:] = kmeans.nearest_centres(X, points, n_jobs)
    return labels, squares


def cluster_sums(
    X: Any,
    labels: ArrayLike,
    centres: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    out: Outputs | None = None,
    n_jobs: int | None = None,
) -> tuple[Floats, Floats]:
    """Return each cluster's weighted sum of row - centre, (k, d), and its weight, (k,).

    Those of several blocks of rows add up. A cluster's mean is its centre plus their quotient.
    """
    X, points = _pair(X, dense_table(centres, "centres"), "X", "centres", n_jobs)
    labels = integers(labels, "labels")
    weights = None if weights is None else as_weights(weights, X.shape[0])
    layouts = (points.shape, np.float64), (points.shape[:1], np.float64)
    gaps, masses = _outputs(out, layouts, X, points, labels, weights)
    if type(X) is np.ndarray and X.size < SMALL:
        gaps[:] = masses[:] = 0
        add_to_clusters(X, labels, points, weights, gaps, masses)
    else:
        gaps[:], masses[:] = kmeans.cluster_sums(
            X, labels.clip(-1, len(points)), points, weights, n_jobs
        )
    return gaps, masses
