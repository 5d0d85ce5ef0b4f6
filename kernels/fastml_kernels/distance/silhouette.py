"""Each point's total distance to each cluster, with every pair measured once and none stored.

Points come sorted by cluster and are cut into blocks. Round r takes the pairs of blocks whose
numbers add up to r, modulo their count. No two of its tasks share a point, so the sums need no
locks and come out the same on any number of threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.norms import MaxNorm, SquareNorm, SumNorm
from fastml_kernels.distance.tile import TILE_REGISTERS, TILE_ROWS, empty_panels, store_tile, sweep
from fastml_kernels.runtime import aligned_empty, frozen, helper, parallel, plugin, threads
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    lanes,
    load,
    stack_array,
    store,
    total,
    where,
)

# name: (norm, whether to take its root). Cosine is the squared distance between unit rows, halved.
NORMS = {
    "euclidean": (SquareNorm(), True),
    "sqeuclidean": (SquareNorm(), False),
    "cosine": (SquareNorm(), False),
    "manhattan": (SumNorm(), True),
    "chebyshev": (MaxNorm(), True),
}
_BLOCK = 64 * TILE_ROWS  # whole tiles and whole panels, on every CPU
_U = np.uint64


@plugin
class _Points(NamedTuple):
    """Differences are taken before they are squared, so an offset costs no digits."""

    norm: Any
    rooted: bool
    panels: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    clusters: np.ndarray
    ends: np.ndarray  # of each cluster's points

    def step(self, merged: Any, x: Any, q: Any) -> Any:
        return self.norm.merge(merged, self.norm.term(x - q))


@helper
def _add_tile(points: _Points, tile: Any, panel: int, top: int, both: bool, sums: Any) -> None:
    width, n_points = lanes(tile, TILE_REGISTERS), len(points.clusters)
    left, count = panel * width, min(TILE_ROWS, n_points - top)
    for row in range(count):
        merged = load(tile, row * width, width)
        distances = points.norm.root(merged) if points.rooted else merged
        store(tile, row * width, distances)
        at = points.clusters[_U(top + row)] * sums.shape[1] + left
        store(sums, at, load(sums, at, width) + convert(distances, np.float64))
    start, places = left, iota(tile, width)
    while both and start < min(n_points, left + width):
        cluster = _U(points.clusters[_U(start)])
        stop = points.ends[cluster]
        inside = (places >= start - left) & (places < stop - left)
        for row in range(count):
            sums[cluster, _U(top + row)] += total(where(inside, load(tile, row * width, width), 0))
        start = stop


@parallel
def _add_blocks(task: int, worker: int, points: _Points, pairs: Any, sums: Any) -> None:
    first, second = pairs[task, 0] * _BLOCK, pairs[task, 1] * _BLOCK
    width, tile = points.panels.shape[2], stack_array(_BLOCK, points.panels)
    for panel in range(second // width, min(len(points.panels), (second + _BLOCK) // width)):
        for top in range(first, min(len(points.clusters), first + _BLOCK), TILE_ROWS):
            store_tile(tile, sweep(points, panel, points.rows, top))
            _add_tile(points, tile, panel, top, first != second, sums)


def _packed(X: np.ndarray, sizes: np.ndarray, metric: str) -> _Points:
    n_points, n_features = X.shape
    rows = np.zeros((n_points + _BLOCK, n_features), X.dtype)
    # A power of two is an exact factor; it keeps the squares in range.
    np.ldexp(X, -math.frexp(max(X.max(), -X.min()))[1], out=rows[:n_points])
    if metric == "cosine":
        rows[:n_points] = X / np.abs(X).max(axis=1, keepdims=True)
        rows[:n_points] /= np.linalg.norm(rows[:n_points], axis=1, keepdims=True)
    panels, starts = empty_panels((n_points, n_features), X.dtype)
    panels[:] = rows[: starts.size].reshape(len(panels), -1, n_features).transpose(0, 2, 1)
    starts[:] = 0
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    return _Points(*NORMS[metric], panels, starts, rows, clusters, np.cumsum(sizes))


def cluster_distances(
    X: np.ndarray, sizes: np.ndarray, metric: str = "euclidean", n_jobs: int | None = None
) -> np.ndarray:
    """Return the total distance, (n_clusters, n_points), in some unit, to each cluster's points.

    X holds `sizes[0]` rows of the first cluster, then those of the second, and so on. The cosine
    metric needs rows that are not zero.
    """
    X = frozen(X, np.float32 if X.dtype == np.float32 else np.float64)
    if metric not in NORMS or X.ndim != 2 or not X.size or np.sum(sizes) != len(X):
        raise ValueError(f"Expected a metric of {list(NORMS)}, and sizes that cover a 2-D table.")
    points, blocks = _packed(X, sizes, metric), np.arange(-(-len(X) // _BLOCK))
    sums = aligned_empty((len(sizes), points.starts.size), np.float64)
    sums[:] = 0
    with threads(n_jobs, X.size * _BLOCK / 16) as team:
        for number in blocks:
            pairs = np.column_stack([blocks, (number - blocks) % len(blocks)])
            pairs = pairs[pairs[:, 0] <= pairs[:, 1]]
            _add_blocks(team, len(pairs), points, pairs, sums)
    return sums[:, : len(X)]
