"""What every neighbours estimator shares: the fitted points, and the search for the k nearest."""

import functools
import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import HasMethods, Interval, StrOptions, configured_sparse_type
from fastml._validation import fit_input, predict_input
from fastml.metrics._measure import METRIC_NAMES, Measure, as_points, make_measure
from fastml.metrics._pairwise import check_distances
from fastml.neighbors._graph import graph_nearest
from fastml_kernels.distance import NeighborIndex

_NAMED_EXPONENTS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
SEARCH_CONSTRAINTS: dict[str, list[Any]] = {
    "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
    "leaf_size": [Interval(Integral, 1, None, closed="left")],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric": [StrOptions(METRIC_NAMES), callable, HasMethods("pairwise")],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
}
NEIGHBOR_COUNT = [Interval(Integral, 1, None, closed="left"), None]


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    """Holds the points, without copying an array that the kernels can read as it is."""

    metric: Any
    metric_params: dict[str, Any] | None
    p: float | None
    n_jobs: int | None

    def _fit_points(self, X: Any, y: Any = None) -> None:
        self.__dict__.pop("_points", None)
        self.__dict__.pop("_search", None)
        metric, params = self.metric, dict(self.metric_params or {})
        X = as_points(X, functools.partial(fit_input, self), allow_nan=metric == "nan_euclidean")
        if metric == "precomputed":
            check_distances(X, X.shape[0])
        if metric in ("minkowski", "p"):
            p = params.pop("p", 2 if self.p is None else self.p)
            if p in _NAMED_EXPONENTS and params.get("w") is None:
                metric = _NAMED_EXPONENTS[p]
                params.pop("w", None)
            else:
                params = {"p": p, "w": None, **params}
        self.effective_metric_, self.effective_metric_params_ = metric, params
        self.n_samples_fit_ = X.shape[0]
        self._fit_targets(y)
        self._search = self._prepare(X)
        self._points = X

    def _fit_targets(self, y: Any) -> None:
        pass

    def _prepare(self, X: Any) -> tuple[Measure, NeighborIndex]:
        measure = make_measure(self.effective_metric_, self.effective_metric_params_, X)
        return measure, NeighborIndex(measure.rows(X), measure.metric, measure.p)

    @functools.cached_property
    def _search(self) -> tuple[Measure, NeighborIndex]:
        return self._prepare(self._points)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_search"}

    def __sklearn_is_fitted__(self) -> bool:
        return "_points" in vars(self)

    def _queries(self, X: Any) -> tuple[Any, bool]:
        """Return checked queries, None giving the points, and whether they are a sparse graph."""
        if X is None:
            check_is_fitted(self)
            Q = self._search[1].X
        else:
            check = functools.partial(predict_input, self, fitted="_points")
            Q = as_points(X, check, allow_nan=self.metric == "nan_euclidean")
            Q = self._search[0].rows(Q)
        if self.effective_metric_ != "precomputed":
            return Q, False
        return check_distances(Q, self.n_samples_fit_), scipy.sparse.issparse(Q)

    def _neighbor_count(self) -> int:
        return self.n_neighbors

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and indices, each (n_queries, k), of the nearest points in order.

        Without X, each fitted point is a query and is not its own neighbour.
        """
        Q, is_graph = self._queries(X)
        k, own = self._neighbor_count() if n_neighbors is None else n_neighbors, X is None
        if not isinstance(k, int | np.integer):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if k <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        if k + own > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if own else '<='} n_samples_fit, but n_neighbors = "
                f"{k}, n_samples_fit = {self.n_samples_fit_}, n_samples = {Q.shape[0]}"
            )
        measure, index = self._search
        if is_graph:
            distances, indices = graph_nearest(Q, k + own)
        else:
            distances, indices = index.nearest(Q, k + own, n_jobs=self.n_jobs)
        if own:
            others = indices != np.arange(len(indices))[:, None]
            others[others.all(axis=1), -1] = False  # earlier copies crowded the point out
            distances, indices = (part[others].reshape(-1, k) for part in (distances, indices))
        return (measure.reported(distances), indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as CSR, (n_queries, n_points), of ones or, by `mode`, distances."""
        distances, indices = self.kneighbors(X, n_neighbors)
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(starts, indices.ravel(), distances.ravel(), mode)

    def _graph(self, starts: Any, indices: Any, distances: Any, mode: str) -> Any:
        if mode not in ("connectivity", "distance"):
            raise ValueError(
                f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" '
                "instead"
            )
        values = distances if mode == "distance" else np.ones(len(indices))
        shape = len(starts) - 1, self.n_samples_fit_
        dtype = scipy.sparse.get_index_dtype(maxval=max(len(indices), *shape))
        graph = scipy.sparse.csr_array((values, indices.astype(dtype), starts.astype(dtype)), shape)
        return configured_sparse_type(graph)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
