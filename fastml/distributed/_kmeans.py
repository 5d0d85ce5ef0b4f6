"""k-means: the one-machine loops of seeding and of Lloyd, on rows that several workers hold.

A shard's bounds, labels and distances to the seeds live in its cache. One that has moved builds
them again from the centres, so a lost worker costs time and changes no result.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.utils import check_random_state

from fastml._progress import progress
from fastml._validation import as_matrix
from fastml.cluster._base import centre_dtype, dense_rows, naming_the_fault
from fastml.distributed._held import HeldTable
from fastml.distributed._seeding import greedy_centres, space_of
from fastml.distributed._shard import Shard
from fastml.distributed._table import Table
from fastml_kernels.distance.kmeans import nearest_labels
from fastml_kernels.distance.kmeans.assigners import make_assigner
from fastml_kernels.distance.kmeans.lloyd import Clustering, farthest_rows, iterate
from fastml_kernels.distance.kmeans.sums import ClusterSums
from fastml_kernels.runtime import SERIAL


class _Tally(NamedTuple):
    """Each cluster's sums, taken from its centre."""

    moved: bool
    counts: np.ndarray
    masses: np.ndarray
    gaps: np.ndarray  # (k, n_features): the weighted sum of row - centre
    squares: float  # the weighted sum of squared distances to the first centre

    def merge(self, other: "_Tally") -> "_Tally":
        return _Tally(self.moved or other.moved, *map(operator.add, self[1:], other[1:]))


class _Labelled:
    """A shard's rows, with their labels under the centres that it saw last."""

    def __init__(self, shard: Shard, centres: np.ndarray) -> None:
        self.space = space = space_of(shard)
        self.assigner = make_assigner(SERIAL, space, space.inner(centres), repeated=True)
        self.sums = ClusterSums(space, len(centres))
        self.centres: Any = None
        self.tally: _Tally | None = None

    @staticmethod
    def at(shard: Shard, start: int, centres: np.ndarray) -> "_Labelled":
        if shard.cache.get("start") != start:
            shard.cache.pop("seeder", None)
            shard.cache.update(start=start, labelled=_Labelled(shard, centres))
        own = shard.cache["labelled"]
        inner = own.space.inner(centres)
        if not np.array_equal(inner, own.centres):
            moves = None if own.centres is None else ((inner - own.centres) ** 2).sum(axis=1)
            with naming_the_fault(shard.X):
                own.assigner.assign(SERIAL, inner, moves)
            own.centres, own.tally = inner, None
        return own


def _relabel(start: int, centres: np.ndarray, shard: Shard) -> _Tally:
    own = _Labelled.at(shard, start, centres)
    if own.tally is None:
        space, sums = own.space, own.sums
        moved = sums.update(SERIAL, own.assigner.labels)
        offsets = space.origin[: space.d] - own.centres
        gaps, first = sums.sums + offsets * sums.masses[:, None], offsets[0]
        squares = sums.squares.sum() + first @ (2 * sums.sums.sum(0) + first * sums.masses.sum())
        sizes = sums.counts.copy(), sums.masses.copy()
        own.tally = _Tally(moved, *sizes, gaps / space.scale, squares / space.scale / space.scale)
    return own.tally


def _farthest(start: int, centres: np.ndarray, count: int, shard: Shard) -> list[tuple[Any, ...]]:
    """Return (squared distance, row, label, weight) of the rows farthest from their centres."""
    own = _Labelled.at(shard, start, centres)
    rows, squares = farthest_rows(SERIAL, own.space, own.assigner, own.centres, count)
    weights = np.ones(len(rows)) if shard.weights is None else shard.weights[rows]
    squares, points = squares / own.space.scale / own.space.scale, dense_rows(shard.X, rows)
    return list(zip(squares, points, own.assigner.labels[rows], weights, strict=True))


def _keep_farthest(count: int, first: list, second: list) -> list:
    return sorted(first + second, key=lambda row: -row[0])[:count]


def _inertia(start: int, centres: np.ndarray, shard: Shard) -> float:
    own = _Labelled.at(shard, start, centres)
    return own.space.weighted_sum(own.assigner.squares(SERIAL, own.centres))


def _labels(start: int, centres: np.ndarray, shard: Shard) -> np.ndarray:
    if shard.mass:
        return _Labelled.at(shard, start, centres).assigner.labels.copy()
    with naming_the_fault(shard.X):
        return nearest_labels(shard.X, centres, n_jobs=1)


class _SharedClusters:
    """The `Clusters` of one start."""

    def __init__(self, held: HeldTable, start: int, dtype: Any) -> None:
        self._held, self._start, self._dtype = held, start, dtype

    def relabel(self, centres: np.ndarray, moves: np.ndarray | None) -> bool:
        tally = self._held.total(functools.partial(_relabel, self._start, centres), _Tally.merge)
        moved, counts, masses, gaps, squares = tally
        if moves is None:
            mean = (gaps.sum(axis=0) + masses @ (centres - centres[0])) / masses.sum()
            self._variance = max(0.0, squares / masses.sum() - mean @ mean) / len(mean)
        counts, masses, gaps = counts.copy(), masses.copy(), gaps.copy()
        if len(empty := np.flatnonzero(counts == 0)):
            far = self._held.total(
                functools.partial(_farthest, self._start, centres, len(empty)),
                functools.partial(_keep_farthest, len(empty)),
            )
            for new, (_, row, old, weight) in zip(empty, far, strict=False):
                for label, sign in (old, -1), (new, 1):
                    counts[label] += sign
                    masses[label] += sign * weight
                    gaps[label] += sign * weight * (row - centres[label])
                moved = True
        self._moves = gaps / np.where(counts > 0, masses, np.inf)[:, None]
        return moved

    def means(self, centres: np.ndarray) -> np.ndarray:
        return (centres + self._moves).astype(self._dtype).astype(np.float64)

    def variance(self) -> float:
        return self._variance


def _as_points(shard: Shard) -> Shard:
    return Shard(as_matrix(shard.X, sparse=True, check_finite=False), None, shard.weights)


def _count_present(shard: Shard) -> int:
    return shard.n_rows if shard.weights is None else int(np.count_nonzero(shard.weights))


def _first_centres(estimator: Any, held: HeldTable, example: Any, rng: Any) -> np.ndarray:
    k = estimator.n_clusters
    if not isinstance(estimator.init, str):
        return estimator._start(example, None, rng)
    if estimator.init == "k-means++":
        return greedy_centres(held, k, rng)
    rows = held.rows_at(rng.random(k)).X  # a row drawn twice leaves an empty cluster to be filled
    return as_matrix(rows.toarray() if scipy.sparse.issparse(rows) else rows)


def fit_kmeans(estimator: Any, table: Table) -> Any:
    """Two short passes for each k-means++ seed, and one for each iteration."""
    if callable(estimator.init):
        raise ValueError("A function as init would need all of X; pass its centres instead.")
    held, k = HeldTable(table, _as_points), estimator.n_clusters
    if (n_present := held.total(_count_present, operator.add)) < k:
        raise ValueError(f"n_samples={n_present} should be >= n_clusters={k}.")
    example, rng = held.rows_at(np.zeros(1)).X, check_random_state(estimator.random_state)
    dtype, n_starts, best = centre_dtype(example), estimator._count_starts(10), None
    with progress(estimator.verbose, n_starts * estimator.max_iter, "iteration") as advance:
        for start in range(n_starts):
            centres = np.array(_first_centres(estimator, held, example, rng), np.float64)
            clusters, limits = (
                _SharedClusters(held, start, dtype),
                (estimator.max_iter, estimator.tol),
            )
            centres, _, n_iter = iterate(clusters, centres, *limits, lambda: advance(1))
            advance(estimator.max_iter - n_iter)
            inertia = held.total(functools.partial(_inertia, start, centres), operator.add)
            if best is None or estimator._is_better(inertia, best.inertia):
                parts = held.each(functools.partial(_labels, start, centres), held.sizes)
                labels = np.concatenate(list(parts.values()))
                best = Clustering(centres.astype(dtype), labels, inertia, n_iter)
    table.record_features(estimator)
    return estimator._keep(best)
