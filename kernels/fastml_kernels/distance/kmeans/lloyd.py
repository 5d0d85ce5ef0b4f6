"""Lloyd's algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.distance.kmeans.assigners import Assigner, make_assigner
from fastml_kernels.distance.kmeans.space import Space
from fastml_kernels.distance.kmeans.sums import ClusterSums
from fastml_kernels.runtime import Team, threads


class Clustering(NamedTuple):
    """Each label names the row's nearest centre; inertia is the weighted sum of their squares."""

    centres: np.ndarray  # (k, n_features), float32 for float32 rows and otherwise float64
    labels: np.ndarray  # (n,) int32
    inertia: float
    n_iter: int


class Clusters(Protocol):
    """Rows with a label each, on this machine or on many."""

    def relabel(self, centres: np.ndarray, moves: np.ndarray | None) -> bool:
        """Give rows to their nearest centres and fill empty clusters; tell whether any moved."""

    def means(self, centres: np.ndarray) -> np.ndarray:
        """Return the clusters' means; an empty one keeps its place in `centres`."""

    def variance(self) -> float:
        """Return the weighted variance of all rows, averaged over the features."""


def iterate(
    clusters: Clusters, centres: np.ndarray, max_iter: int, tol: float, on_step: Callable[[], Any]
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """Return the last centres, their squared moves if the labels lag behind, and the iterations."""
    moves, n_iter = None, 0
    while n_iter < max_iter:
        moved = clusters.relabel(centres, moves)
        if n_iter == 0:
            tol = tol and tol * clusters.variance()
        n_iter += 1
        on_step()
        if not moved:
            return centres, None, n_iter
        means = clusters.means(centres)
        centres, gaps = means, means - centres
        moves = np.einsum("ij,ij->i", gaps, gaps)
        if moves.sum() <= tol:
            break
    return centres, moves, n_iter


def farthest_rows(
    team: Team, space: Space, assigner: Assigner, centres: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` rows that lie farthest from their centres, and the squared distances."""
    squares = assigner.squares(team, centres)
    squares = squares * (space.weights > 0) if len(space.weights) else squares
    far = np.argpartition(squares, -min(count, space.n))[-count:]
    far = far[np.lexsort((far, -squares[far]))]
    own = centres[assigner.labels[far]]
    rounding = 1e-20 * (own - space.origin[: space.d]) ** 2 + 1e-30 * own**2
    far = far[squares[far] > rounding.sum(axis=1)]
    return far, squares[far]


class _LocalClusters:
    def __init__(self, team: Team, space: Space, centres: np.ndarray, dtype: type) -> None:
        self._team, self._space, self._dtype = team, space, dtype
        self.assigner = make_assigner(team, space, centres, repeated=True)
        self._sums = ClusterSums(space, len(centres))

    def relabel(self, centres: np.ndarray, moves: np.ndarray | None) -> bool:
        team, assigner, sums = self._team, self.assigner, self._sums
        assigner.assign(team, centres, moves)
        moved = sums.update(team, assigner.labels)
        if not sums.counts.all():
            empty = np.flatnonzero(sums.counts == 0)
            far = farthest_rows(team, self._space, assigner, centres, len(empty))[0]
            assigner.relabel(far, empty[: len(far)])
            moved |= sums.update(team, assigner.labels)
        return moved

    def means(self, centres: np.ndarray) -> np.ndarray:
        space, means = self._space, self._sums.means(centres)
        # The labels must go with the centres as they are returned.
        is_narrow = self._dtype is np.float32
        return space.inner(space.outer(means).astype(np.float32)) if is_narrow else means

    def variance(self) -> float:
        return self._sums.variance()


def lloyd(
    X: Any,
    centres: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    max_iter: int = 300,
    tol: float = 1e-4,
    on_step: Callable[[], object] = lambda: None,
    n_jobs: int | None = None,
) -> Clustering:
    """Move centres (k, d) to the means of their nearest rows of X (n, d), again and again.

    It stops when no row changes cluster, or when the centres' squared moves add up to at most
    `tol` times the mean variance of the features. `on_step` is called after each iteration.
    """
    space = Space(X, weights)
    dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
    centres = space.inner(np.array(centres, dtype))
    with threads(n_jobs, space.work(len(centres))) as team:
        clusters = _LocalClusters(team, space, centres, dtype)
        centres, moves, n_iter = iterate(clusters, centres, max_iter, tol, on_step)
        assigner = clusters.assigner
        if moves is not None or n_iter == 0:
            assigner.assign(team, centres, moves)
        inertia = space.weighted_sum(assigner.squares(team, centres))
    return Clustering(space.outer(centres).astype(dtype), assigner.labels, inertia, n_iter)
