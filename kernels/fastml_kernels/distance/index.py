"""Exact neighbour search."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from fastml_kernels.distance.blocks import BlockRoutes, sparse_measure
from fastml_kernels.distance.checks import as_output, as_rows
from fastml_kernels.distance.collectors import NOBODY, NearestCollector
from fastml_kernels.distance.exhaustive import offer_all
from fastml_kernels.distance.metrics import make_metric
from fastml_kernels.distance.radius import Neighborhoods, Pools
from fastml_kernels.distance.routes import Routes, is_small
from fastml_kernels.distance.sieves import make_sieve
from fastml_kernels.distance.sparse import SparseSpace
from fastml_kernels.distance.survey import first_copies, typical_copies
from fastml_kernels.runtime import SERIAL, frozen, paced, threads

_FEW_QUERIES = 24  # for each thread; with fewer, the threads share out the points instead


class NeighborIndex:
    """Finds the neighbours that float64 brute force finds, ties going to the lower index.

    X, dense or sparse of shape (n, n_features), is not copied and must not change. Its values and
    the queries' must be finite. `metric` is one of METRICS; or a function that returns the
    matrix of distances between two blocks of rows; or "precomputed", for which a query is its
    distances to all n points. One index serves many threads at once.
    """

    def __init__(
        self, X: Any, metric: str | Callable[[Any, Any], np.ndarray] = "euclidean", p: float = 2
    ) -> None:
        self.X = X = as_rows(X, "X")
        self._arguments, self._width, n = (metric, p), X.shape[1], X.shape[0]
        self._space: SparseSpace | None = None
        self._routes: Any
        self._metric = None  # set for dense rows under a compiled metric
        if callable(metric):
            self._routes = BlockRoutes(lambda _, Q, rows, points: metric(Q[rows], X[points]), n)
        elif metric == "precomputed":
            self._routes, self._width = BlockRoutes(lambda _, Q, *block: Q[block], n), n
        elif scipy.sparse.issparse(X):
            self._space = SparseSpace(make_metric(metric, X.shape[1], p), X)
            self._routes = BlockRoutes(sparse_measure(self._space), n)
        else:
            self._metric = make_metric(metric, X.shape[1], p)
            self._routes = Routes(X, self._metric)

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighborIndex, (self.X, *self._arguments)  # routes are laid out for this CPU

    def nearest(
        self, Q: Any, k: int, *, out: Any = (None, None), n_jobs: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the float64 distances and int64 indices, each (m, k), of the nearest points."""
        (Q, m), n = self._queries(Q), self.X.shape[0]
        if not (isinstance(k, int | np.integer) and 1 <= k <= n):
            raise ValueError(f"k must be a whole number from 1 to {n}, got {k!r}.")
        shape = m, int(k)
        found = NearestCollector(
            as_output(out[0], shape, np.float64), as_output(out[1], shape, np.int64)
        )
        if self._metric is not None and is_small(self.X, m):
            offer_all(SERIAL, make_sieve(self._metric, self.X, Q), found, (0, m, 0, n, n))
        elif self._is_crowded(*shape):
            rows = first_copies(self.X, int(k))
            NeighborIndex(self.X[rows], *self._arguments)._search(Q, found, n_jobs)
            found.indices[:] = rows.take(found.indices, mode="clip")
        else:
            self._search(Q, found, n_jobs)
        if (found.indices[0, -1] if m == 1 else found.indices[:, -1].max()) == NOBODY:
            raise ValueError("Too few distances are numbers: the rows or the metric give NaN.")
        return found.distances, found.indices

    def within(
        self, Q: Any, radius: ArrayLike, *, by_distance: bool = False, n_jobs: int | None = None
    ) -> Neighborhoods:
        """Return the points within a radius (one, or one for each query), by index or distance."""
        (Q, m), routes = self._queries(Q), self._routes
        radii = np.asarray(radius, np.float64)
        if radii.shape not in ((), (m,)) or not radii.min() >= 0:
            raise ValueError("radius must be one number, or one for each query, and not negative.")
        with threads(n_jobs, self._work(m, 10)) as team:
            pools = Pools(team, frozen(np.broadcast_to(radii, m)))
            route = routes.best(team, m, 0)
            order = routes.order(team, route, Q, m)
            for start, stop in paced(m, routes.first_batch * team.size):
                while True:
                    collector = pools.collector(stop - start)
                    if not routes.run(team, route, (Q, collector, 0), order[start:stop], 1):
                        route = routes.after(team, route)
                    elif pools.keep(collector, stop - start):
                        break
            return pools.gather(by_distance)

    def _queries(self, Q: Any) -> tuple[Any, int]:
        """Return the queries in the points' format, and their number."""
        Q = as_rows(Q, "Q", self._width)
        if self._space:
            return self._space.rows(Q), Q.shape[0]
        if type(Q) is not np.ndarray and not callable(self._arguments[0]):
            Q = frozen(Q.toarray())
        return Q, Q.shape[0]

    def _work(self, n_queries: int, k: int) -> float:
        return (self.X.size + self.X.shape[0]) * (1 + n_queries / 32) + n_queries * (k + 10) * 100

    @functools.cached_property
    def _copies(self) -> float:
        return typical_copies(self.X)

    def _is_crowded(self, n_queries: int, k: int) -> bool:
        """Tell whether it pays to set aside the copies of a row past the k-th, which never win."""
        if self._metric is None or n_queries * len(self.X) < 1e7 or n_queries < 16:
            return False
        return self._copies > 2 * k + 8 and n_queries * self._copies > len(self.X) / 4

    def _search(self, Q: Any, out: NearestCollector, n_jobs: int | None) -> None:
        (m, k), routes = out.indices.shape, self._routes
        with threads(n_jobs, self._work(m, k)) as team:
            route = routes.best(team, m, k)
            many = route.tree or m >= _FEW_QUERIES * team.size or self.X.shape[0] < 1024 * team.size
            n_parts, found = 1 if many else team.size, out
            if n_parts > 1:
                found = NearestCollector(*(np.empty((n_parts * m, k), a.dtype) for a in out))
            order = routes.order(team, route, Q, m)
            for start, stop in paced(m, routes.first_batch * team.size):
                while not routes.run(team, route, (Q, found, k), order[start:stop], n_parts):
                    route = routes.after(team, route)
        if n_parts > 1:
            distances, indices = (a.reshape(-1, m, k).swapaxes(0, 1).reshape(m, -1) for a in found)
            best = np.arange(m)[:, None], np.lexsort((indices, distances))[:, :k]
            out.distances[:], out.indices[:] = distances[best], indices[best]
