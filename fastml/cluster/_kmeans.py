"""k-means on all rows at once."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._progress import progress
from fastml._sklearn import StrOptions, fit_context
from fastml._validation import row_weights
from fastml.cluster._base import KMeansBase, dense_rows, naming_the_fault, require_rows
from fastml.metrics._measure import as_points
from fastml_kernels.distance.kmeans import Clustering, greedy_seeds, lloyd

_BETTER = 1 - 1e-12  # the same clusters in another order differ by rounding alone


class KMeans(KMeansBase):
    """Finds `n_clusters` centres that leave a small sum of squared distances, `inertia_`.

    `init` is "k-means++" (greedy), "random", an array of centres, or a function of
    (X, n_clusters, random_state). The best of `n_init` starts is kept; "auto" means one for
    k-means++ and ten otherwise. A run stops when no row changes cluster, or when the centres'
    squared moves add up to `tol` times the mean variance of the features. An empty cluster takes
    the row farthest from its centre. `algorithm` and `copy_x` are hints: X is never changed.
    """

    _parameter_constraints = {
        **KMeansBase._parameter_constraints,
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.random_state = max_iter, tol, random_state
        self.verbose, self.copy_x, self.algorithm, self.n_jobs = verbose, copy_x, algorithm, n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, (n_rows, n_features), dense or sparse."""
        self.__dict__.pop("cluster_centers_", None)
        X, weights = self._training_data(X, sample_weight)
        rng, n_starts, best = check_random_state(self.random_state), self._count_starts(10), None
        bar = progress(self.verbose, n_starts * self.max_iter, "iteration")
        with naming_the_fault(X), bar as advance:
            for _ in range(n_starts):
                run = lloyd(
                    X,
                    self._start(X, weights, rng),
                    weights,
                    max_iter=self.max_iter,
                    tol=self.tol,
                    on_step=lambda: advance(1),
                    n_jobs=self.n_jobs,
                )
                advance(self.max_iter - run.n_iter)
                if best is None or self._is_better(run.inertia, best.inertia):
                    best = run
        assert best is not None
        return self._keep(best)

    @staticmethod
    def _is_better(inertia: float, best: float) -> bool:
        return inertia < best * _BETTER

    def _keep(self, best: Clustering) -> Self:
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = best
        if (n_found := np.count_nonzero(np.bincount(self.labels_))) < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({n_found}) found smaller than n_clusters "
                f"({self.n_clusters}): X may hold too few distinct rows.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the greedy k-means++ centres, (n_clusters, n_features), and their rows in X.

    Each is the best of `n_local_trials` candidates. `x_squared_norms` is a hint, and not needed.
    """
    X = as_points(X)
    weights, rng = row_weights(sample_weight, X.shape[0]), check_random_state(random_state)
    require_rows(X, weights, n_clusters)
    seeds = greedy_seeds(X, n_clusters, rng, weights, n_trials=n_local_trials, n_jobs=n_jobs)
    return dense_rows(X, seeds), seeds
