"""What both k-means estimators share: their start, and the uses of fitted centres."""

import contextlib
import functools
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)

from fastml._mapped import in_blocks, in_row_order
from fastml._sklearn import Interval, StrOptions
from fastml._validation import as_matrix, fit_input, predict_input, require_finite, row_weights
from fastml.metrics._measure import as_points
from fastml_kernels.distance import distance_matrix
from fastml_kernels.distance.kmeans import (
    NotFiniteError,
    greedy_seeds,
    nearest_centres,
    nearest_labels,
)

POSITIVE = Interval(Integral, 1, None, closed="left")


def dense_rows(X: Any, indices: np.ndarray) -> np.ndarray:
    """Return some rows of checked input as a float array."""
    rows = X[indices].toarray() if scipy.sparse.issparse(X) else X[indices]
    return rows.astype(centre_dtype(X), copy=False)


def centre_dtype(X: Any) -> type:
    """Return the dtype of the centres for checked input."""
    return np.float32 if X.dtype == np.float32 else np.float64


@contextlib.contextmanager
def naming_the_fault(X: Any) -> Iterator[None]:
    """The kernels' own passes find NaN and infinity; this says which of them X holds."""
    try:
        yield
    except NotFiniteError:
        require_finite(X)
        raise


def require_rows(X: Any, weights: np.ndarray | None, n_clusters: int) -> None:
    """Raise ValueError if fewer rows have a positive weight than there are clusters."""
    n = X.shape[0] if weights is None else np.count_nonzero(weights)
    if n < n_clusters:
        raise ValueError(f"n_samples={n} should be >= n_clusters={n_clusters}.")


class KMeansBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Subclasses set `cluster_centers_`."""

    _parameter_constraints: dict[str, list[Any]] = {
        "n_clusters": [POSITIVE],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), POSITIVE],
        "max_iter": [POSITIVE],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }
    n_clusters: int
    init: Any
    n_init: Any
    n_jobs: int | None
    cluster_centers_: np.ndarray

    def _training_data(self, X: Any, sample_weight: Any) -> tuple[Any, np.ndarray | None]:
        X = as_points(in_row_order(X), functools.partial(fit_input, self), check_finite=False)
        weights = row_weights(sample_weight, X.shape[0])
        require_rows(X, weights, self.n_clusters)
        return X, weights

    def _queries(self, X: Any, check_finite: bool = False) -> Any:
        check = functools.partial(predict_input, self, fitted="cluster_centers_")
        return as_points(X, check, check_finite=check_finite)

    def _count_starts(self, random_starts: int) -> int:
        if not (isinstance(self.init, str) or callable(self.init)):
            return 1
        if self.n_init != "auto":
            return self.n_init
        return 1 if self.init == "k-means++" else random_starts

    def _start(self, X: Any, weights: np.ndarray | None, rng: Any) -> np.ndarray:
        """Return the first centres."""
        (n, d), k = X.shape, self.n_clusters
        if isinstance(self.init, str):
            if self.init == "k-means++":
                return dense_rows(X, greedy_seeds(X, k, rng, weights, n_jobs=self.n_jobs))
            shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
            centres = dense_rows(X, rng.choice(n, k, replace=False, p=shares))
            require_finite(centres)
            return centres
        given = self.init(X, k, random_state=rng) if callable(self.init) else self.init
        centres = as_matrix(given, dtype=centre_dtype(X), name="init")
        for size, wanted, name in (
            (len(centres), k, "the number of clusters"),
            (centres.shape[1], d, "the number of features of the data"),
        ):
            if size != wanted:
                raise ValueError(
                    f"The shape of the initial centers {centres.shape} "
                    f"does not match {name} {wanted}."
                )
        return centres

    def _inertia(self, X: Any, weights: Any, centres: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the labels of checked rows, and the weighted sum of their squared distances."""
        with naming_the_fault(X):
            labels, squares = nearest_centres(X, centres, self.n_jobs)
        return labels, float((squares if weights is None else squares * weights).sum())

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @in_blocks
    def predict(self, X: Any) -> np.ndarray:
        """Return the nearest centre of each row, the first in a tie."""
        X = self._queries(X)
        with naming_the_fault(X):
            return nearest_labels(X, self.cluster_centers_, self.n_jobs)

    def transform(self, X: Any) -> np.ndarray:
        """Return the distances to the centres, (n_rows, n_clusters)."""
        X, centres = self._queries(X, check_finite=True), self.cluster_centers_
        out = np.empty((X.shape[0], len(centres)), np.result_type(centre_dtype(X), centres))
        return distance_matrix(X, centres, out=out, n_jobs=self.n_jobs)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the weighted sum of squared distances to the nearest centres."""
        X = self._queries(X)
        return -self._inertia(X, row_weights(sample_weight, X.shape[0]), self.cluster_centers_)[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
