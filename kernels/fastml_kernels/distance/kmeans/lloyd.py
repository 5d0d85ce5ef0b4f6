"""Lloyd's algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


def _fill_empty(
    team: Team, space: Space, assigner: Assigner, centres: np.ndarray, empty: np.ndarray
) -> None:
    """Give each empty cluster one of the rows farthest from their centres."""
    squares = assigner.squares(team, centres)
    squares = squares * (space.weights > 0) if len(space.weights) else squares
    far = np.argpartition(squares, -min(len(empty), space.n))[-len(empty) :]
    far = far[np.lexsort((far, -squares[far]))]
    own = centres[assigner.labels[far]]
    rounding = 1e-20 * (own - space.origin[: space.d]) ** 2 + 1e-30 * own**2
    far = far[squares[far] > rounding.sum(axis=1)]
    assigner.relabel(far, empty[: len(far)])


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
    centres, moves, n_iter, moved = space.inner(np.array(centres, dtype)), None, 0, True
    with threads(n_jobs, space.work(len(centres))) as team:
        assigner = make_assigner(team, space, centres, repeated=True)
        sums = ClusterSums(space, len(centres))
        while n_iter < max_iter:
            assigner.assign(team, centres, moves)
            moved = sums.update(team, assigner.labels)
            if not sums.counts.all():
                _fill_empty(team, space, assigner, centres, np.flatnonzero(sums.counts == 0))
                moved |= sums.update(team, assigner.labels)
            if n_iter == 0:
                tol = tol and tol * sums.variance()
            n_iter += 1
            on_step()
            if not moved:
                break
            means = sums.means(centres)
            if dtype is np.float32:  # the labels must go with the centres as they are returned
                means = space.inner(space.outer(means).astype(dtype))
            centres, gaps = means, means - centres
            moves = np.einsum("ij,ij->i", gaps, gaps)
            if moves.sum() <= tol:
                break
        if moved:
            assigner.assign(team, centres, moves)
        inertia = space.weighted_sum(assigner.squares(team, centres))
    return Clustering(space.outer(centres).astype(dtype), assigner.labels, inertia, n_iter)
