"""Neighbour queries and graphs."""

import itertools
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import Interval, StrOptions, fit_context
from fastml.neighbors._base import NEIGHBOR_COUNT, SEARCH_CONSTRAINTS, NeighborsBase
from fastml.neighbors._graph import graph_within
from fastml_kernels.distance import Neighborhoods


class NearestNeighbors(NeighborsBase):
    """Finds the `n_neighbors` nearest points, or all within `radius`, exactly.

    `metric` is a name, "precomputed" or a function of two rows; `p` is Minkowski's exponent and
    `metric_params` holds any other parameter. `algorithm` and `leaf_size` are hints, since every
    route gives the same answer. `n_jobs=None` uses every core.
    """

    _parameter_constraints = {
        **SEARCH_CONSTRAINTS,
        "n_neighbors": NEIGHBOR_COUNT,
        "radius": [Interval(Real, 0, None, closed="both"), None],
    }

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the points X, (n_points, n_features)."""
        self._fit_points(X)
        return self

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return object arrays of each query's distances and indices, by index or by distance.

        A point at exactly `radius` counts. Without X, each fitted point is a query and is not its
        own neighbour.
        """
        starts, indices, distances = self._within(X, radius, sort_results)
        spans = list(itertools.starmap(slice, itertools.pairwise(starts.tolist())))

        def split(flat: np.ndarray) -> np.ndarray:
            return np.fromiter(map(flat.__getitem__, spans), object, len(spans))

        return (split(distances), split(indices)) if return_distance else split(indices)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as CSR, (n_queries, n_points), of ones or of distances."""
        return self._graph(*self._within(X, radius, sort_results), mode)

    def _within(self, X: Any, radius: Any, by_distance: bool) -> Neighborhoods:
        Q, is_graph = self._queries(X)
        measure, index = self._search
        radius = measure.searched(self.radius if radius is None else radius)
        if is_graph:
            starts, indices, distances = graph_within(Q, radius, by_distance)
        else:
            found = index.within(Q, radius, by_distance=by_distance, n_jobs=self.n_jobs)
            starts, indices, distances = found
        if X is None:
            own = np.flatnonzero(indices == np.repeat(np.arange(Q.shape[0]), np.diff(starts)))
            starts = starts - np.searchsorted(own, starts)
            indices, distances = np.delete(indices, own), np.delete(distances, own)
        return Neighborhoods(starts, indices, measure.reported(distances))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into the sparse graph of their nearest points, for `metric="precomputed"`.

    In "distance" mode each row holds `n_neighbors + 1` entries, since a fitted point finds itself.
    The other parameters are those of `NearestNeighbors`.
    """

    _parameter_constraints = {
        **SEARCH_CONSTRAINTS,
        "n_neighbors": NEIGHBOR_COUNT,
        "mode": [StrOptions({"distance", "connectivity"})],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the points X, (n_points, n_features)."""
        self._fit_points(X)
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """Return the CSR graph, (n_queries, n_points)."""
        check_is_fitted(self)
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


def _fitted(X: Any, mode: str, include_self: bool | str, search: Any) -> tuple[Any, Any]:
    """Return a model over X and its queries. "auto" includes a point itself in connectivity."""
    model = X if isinstance(X, NearestNeighbors) else NearestNeighbors(**search).fit(X)
    if not (mode == "connectivity" if include_self == "auto" else include_self):
        return model, None
    return model, model._points if model is X else X


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    include_self: bool | str = False,
    **search: Any,
) -> Any:
    """Return the CSR graph of each row's nearest rows; `search` goes to `NearestNeighbors`."""
    model, Q = _fitted(X, mode, include_self, search)
    return model.kneighbors_graph(Q, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    include_self: bool | str = False,
    **search: Any,
) -> Any:
    """Return the CSR graph of the rows within `radius`; `search` goes to `NearestNeighbors`."""
    model, Q = _fitted(X, mode, include_self, search)
    return model.radius_neighbors_graph(Q, radius, mode)
