"""Distances, the k nearest, and the two halves of a k-means step."""

from typing import Any

import numpy as np

from fastml_kernels.distance.collectors import NOBODY, NearestCollector
from fastml_kernels.distance.exhaustive import Block, Pairs
from fastml_kernels.distance.metrics import merged_terms
from fastml_kernels.distance.norms import SquareNorm
from fastml_kernels.runtime import inline, kernel
from fastml_kernels.serial.checks import check_indices, check_weights, weight_of


@kernel
def pair_distances(metric: Any, Q: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` (m, n) with the distances from the rows of Q (m, d) to those of X (n, d)."""
    if Q.shape[1] != X.shape[1] or out.shape != (len(Q), len(X)):
        raise ValueError("expected Q (m, d), X (n, d) and out (m, n)")
    for q in range(len(Q)):
        for i in range(len(X)):
            out[q, i] = metric.measure(X, i, Q, q)


@inline
def _keep_nearest(source: Any, m: int, n: int, distances: Any, indices: Any) -> None:
    if len(indices) != m or distances.shape != indices.shape or not 0 < indices.shape[1] <= n:
        raise ValueError("both outputs must have the shape (m, k), with k from 1 to n")
    found = NearestCollector(distances, indices)
    for q in range(m):
        found.begin(q)
        for i in range(n):
            found.offer(0, q, source.distance(q, i), i)
        found.end(q)
        if indices[q, indices.shape[1] - 1] == NOBODY:
            raise ValueError("fewer than k values of a row are numbers")


@kernel
def nearest_points(
    metric: Any, Q: np.ndarray, X: np.ndarray, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Find the k rows of X (n, d) nearest to each of Q (m, d); ties go to the lower index.

    `distances` is float64 and `indices` int64, each (m, k), nearest first.
    """
    if Q.shape[1] != X.shape[1]:
        raise ValueError("expected Q (m, d) and X (n, d)")
    _keep_nearest(Pairs(metric, X, Q), len(Q), len(X), distances, indices)


@kernel
def smallest_values(table: np.ndarray, values: np.ndarray, indices: np.ndarray) -> None:
    """Find the k least entries in each row of a table (m, n), as `nearest_points` does."""
    _keep_nearest(Block(table, 0, 0), len(table), table.shape[1], values, indices)


@kernel
def assign_centres(
    X: np.ndarray, centres: np.ndarray, labels: np.ndarray, squares: np.ndarray
) -> None:
    """Write which of the centres (k, d) is nearest to each row of X (n, d), the first in a tie.

    `labels` (n,) holds integers, and `squares` (n,) receives the squared distances.
    """
    if (
        not len(centres)
        or centres.shape[1] != X.shape[1]
        or not len(labels) == len(squares) == len(X)
    ):
        raise ValueError("expected X (n, d), centres (k, d), labels (n,) and squares (n,)")
    for i in range(len(X)):
        best, least = 0, merged_terms(SquareNorm(), X, i, centres, 0, 1.0)
        for centre in range(1, len(centres)):
            square = merged_terms(SquareNorm(), X, i, centres, centre, 1.0)
            if square < least:
                best, least = centre, square
        labels[i], squares[i] = best, least


@kernel
def add_to_clusters(
    X: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    weights: Any,
    gaps: np.ndarray,
    masses: np.ndarray,
) -> None:
    """Add each weighted row - centre to its cluster's `gaps` (k, d), its weight to `masses` (k,).

    A cluster's mean is its centre plus gaps / mass.
    """
    k, d = centres.shape
    if X.shape != (len(labels), d) or gaps.shape != (k, d) or masses.shape != (k,):
        raise ValueError("expected X (n, d), labels (n,), centres and gaps (k, d), and masses (k,)")
    check_weights(weights, len(X))
    check_indices(labels, k)
    for i in range(len(X)):
        label, weight = labels[i], weight_of(weights, i)
        masses[label] += weight
        for j in range(d):
            gaps[label, j] += weight * (np.float64(X[i, j]) - centres[label, j])
