"""k-means on one small batch of rows at a time."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from fastml._progress import progress
from fastml._sklearn import Interval, fit_context
from fastml._validation import require_finite, row_weights
from fastml.cluster._base import POSITIVE, KMeansBase, centre_dtype, dense_rows
from fastml_kernels.distance.kmeans import cluster_sums
from fastml_kernels.stats.moments import column_moments

_ROWS_PER_CENTRE = 10  # seen between two looks for starved centres


class MiniBatchKMeans(KMeansBase):
    """k-means in which each centre is the running mean of the batch rows that it has won.

    `fit` starts from `init_size` rows, by default three batches, and then draws batches of
    `batch_size` in proportion to their weights. It stops after `max_iter` passes' worth, when the
    smoothed inertia has not improved for `max_no_improvement` batches, or by `tol`, as in `KMeans`.
    A centre that has won under `reassignment_ratio` of the largest share moves to a random row.
    `n_init="auto"` means one start for k-means++ and three otherwise.
    """

    _parameter_constraints = {
        **KMeansBase._parameter_constraints,
        "batch_size": [POSITIVE],
        "compute_labels": ["boolean"],
        "max_no_improvement": [Interval(Integral, 0, None, closed="left"), None],
        "init_size": [POSITIVE, None],
        "reassignment_ratio": [Interval(Real, 0, None, closed="left")],
    }

    n_steps_: int
    _centres: np.ndarray

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init, self.init_size = (
            n_clusters,
            init,
            n_init,
            init_size,
        )
        self.max_iter, self.tol, self.max_no_improvement = max_iter, tol, max_no_improvement
        self.batch_size, self.reassignment_ratio = batch_size, reassignment_ratio
        self.verbose, self.compute_labels = verbose, compute_labels
        self.random_state, self.n_jobs = random_state, n_jobs

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, (n_rows, n_features), dense or sparse."""
        X, weights = self._begin(X, sample_weight, self._count_starts(3))
        n = X.shape[0] if weights is None else int(np.count_nonzero(weights))
        size, shares = min(self.batch_size, n), None if weights is None else np.cumsum(weights)
        tol = self.tol and self.tol * column_moments(X, weights, self.n_jobs).variance.mean()
        n_steps, patience = self.max_iter * n // size, self.max_no_improvement
        smoothed, least, stalled = 0.0, math.inf, 0
        with progress(self.verbose, n_steps, "batch") as advance:
            for step in range(n_steps):
                draws = self._rng.random(size)
                rows = (
                    draws * n
                    if shares is None
                    else shares.searchsorted(draws * shares[-1], "right")
                )
                inertia, shift = self._step(X[rows.astype(np.intp)], None)
                advance(1)
                # The first batch measures the start, not the fit.
                smoothed += (inertia / size - smoothed) * (
                    1 if step < 2 else min(1, 2 * size / (n + 1))
                )
                if step:
                    stalled, least = 0 if smoothed < least else stalled + 1, min(least, smoothed)
                    if 0 < tol >= shift or (patience is not None and stalled >= patience):
                        break
        self.n_iter_ = -(-self.n_steps_ * size // n)
        self.inertia_ = smoothed * (n if shares is None else shares[-1])
        return self._finish(X, weights)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the centres from one batch; the first also starts them."""
        if "cluster_centers_" in vars(self):
            X = self._queries(X, check_finite=True)
            weights = row_weights(sample_weight, X.shape[0])
            # The fitted centres may be rounded; if they have been edited, they count.
            edited = self.cluster_centers_ != self._centres.astype(self.cluster_centers_.dtype)
            self._centres = np.where(edited, self.cluster_centers_, self._centres)
        else:
            X, weights = self._begin(X, sample_weight, 1, choose=False)
        self._step(X, weights)
        return self._finish(X, weights)

    def _begin(self, X: Any, sample_weight: Any, n_starts: int, choose: bool = True) -> Any:
        """Check the first input and set the start: if `choose`, the best on a sample."""
        self.__dict__.pop("cluster_centers_", None)
        X, weights = self._training_data(X, sample_weight)
        if X.dtype.kind == "f":
            require_finite(X, n_jobs=self.n_jobs)
        self._rng, self._dtype = check_random_state(self.random_state), np.dtype(centre_dtype(X))
        present = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        size = self.init_size or 3 * min(self.batch_size, len(present))
        size = min(size if size >= self.n_clusters else 3 * self.n_clusters, len(present))

        def sample() -> Any:
            rows = present[self._rng.randint(0, len(present), size)]
            return X[rows], None if weights is None else weights[rows]

        judges, judge_weights = sample() if choose else (X, weights)
        samples = (sample() if size < len(present) else (X, weights) for _ in range(n_starts))
        starts = [self._start(rows, own_weights, self._rng) for rows, own_weights in samples]
        if n_starts > 1:
            starts.sort(key=lambda centres: self._inertia(judges, judge_weights, centres)[1])
        self._centres, self._masses = starts[0].astype(np.float64), np.zeros(self.n_clusters)
        self.n_steps_ = self._rows_unchecked = 0
        return X, weights

    def _step(self, X: Any, weights: np.ndarray | None) -> tuple[float, float]:
        """Learn from a batch; return its inertia before, and the centres' squared moves."""
        before = self._centres
        labels, inertia = self._inertia(X, weights, before)
        gaps, masses = cluster_sums(X, labels, before, weights, self.n_jobs)
        self._rows_unchecked += X.shape[0]
        due = not self._masses.all() or self._rows_unchecked >= _ROWS_PER_CENTRE * len(masses)
        self._masses = self._masses + masses
        gaps /= np.where(masses > 0, self._masses, 1)[:, None]
        self._centres = np.add(gaps, before, out=gaps)
        if due:
            self._rows_unchecked = 0
            self._move_starved(
                X, np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
            )
        self.n_steps_ += 1
        return inertia, float(((self._centres - before) ** 2).sum()) if self.tol else 0.0

    def _move_starved(self, X: Any, present: np.ndarray) -> None:
        masses = self._masses
        count = np.count_nonzero(masses < min(1, self.reassignment_ratio) * masses.max())
        starved = np.sort(np.argsort(masses, kind="stable")[: min(count, len(present) // 2)])
        if len(starved):
            rows = present[self._rng.choice(len(present), len(starved), replace=False)]
            self._centres[starved] = dense_rows(X, rows)
            masses[starved] = np.delete(masses, starved).min()

    def _finish(self, X: Any, weights: np.ndarray | None) -> Self:
        centres = self._centres.astype(self._dtype)
        if self.compute_labels:
            self.labels_, self.inertia_ = self._inertia(X, weights, centres)
        self.cluster_centers_ = centres
        return self
