"""The two halves of a k-means iteration, for one block of rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.distance.kmeans.assigners import make_assigner
from fastml_kernels.distance.kmeans.space import Space
from fastml_kernels.distance.kmeans.sums import ClusterSums
from fastml_kernels.runtime import threads


def _assigned(X: Any, centres: ArrayLike, measure: bool, n_jobs: int | None) -> tuple[Any, Any]:
    space = Space(X)
    centres = space.inner(centres)
    with threads(n_jobs, space.work(len(centres))) as team:
        assigner = make_assigner(team, space, centres, repeated=False)
        assigner.assign(team, centres)
        squares = assigner.squares(team, centres) if measure else None
    if squares is not None and space.scale != 1:
        with np.errstate(over="ignore"):
            squares = squares / space.scale / space.scale
    return assigner.labels, squares


def nearest_labels(X: Any, centres: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
    """Return, as int32, which of the centres (k, d) is nearest to each row of X (n, d)."""
    return _assigned(X, centres, False, n_jobs)[0]


def nearest_centres(
    X: Any, centres: ArrayLike, n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `nearest_labels`, and each row's float64 squared distance to that centre."""
    return _assigned(X, centres, True, n_jobs)


def cluster_sums(
    X: Any,
    labels: ArrayLike,
    centres: ArrayLike,
    weights: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cluster's weighted sum of row - centre, (k, d), and its weight, (k,).

    Those of several blocks add up; a cluster's mean is its centre plus their quotient.
    """
    space = Space(X, weights)
    centres, labels = space.inner(centres), np.array(labels, np.int32)
    if labels.shape != (space.n,) or labels.min() < 0 or labels.max() >= len(centres):
        raise ValueError(f"labels must be {space.n} whole numbers from 0 to {len(centres) - 1}.")
    sums = ClusterSums(space, len(centres))
    with threads(n_jobs, space.work(0)) as team:
        sums.update(team, labels)
    gaps = space.origin[: space.d] - centres
    gaps *= sums.masses[:, None]
    gaps += sums.sums
    return gaps if space.scale == 1 else gaps / space.scale, sums.masses.copy()
