"""Exact neighbour search."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.distance.checks import as_rows
from fastml_kernels.distance.collectors import NOBODY, NearestCollector
from fastml_kernels.distance.metrics import make_metric
from fastml_kernels.distance.radius import Neighborhoods, Pools
from fastml_kernels.distance.routes import Routes
from fastml_kernels.distance.survey import first_copies, typical_copies
from fastml_kernels.runtime import frozen, paced, threads

_FIRST_BATCH = 48  # queries for each thread; small, since it tries the route out
_FEW_QUERIES = 24  # for each thread; with fewer, the threads share out the points instead


class NeighborIndex:
    """Finds the neighbours that float64 brute force finds, ties going to the lower index.

    X, of shape (n, n_features), is not copied and must not change. Its values and the queries'
    must be finite. One index serves many threads at once.
    """

    def __init__(self, X: ArrayLike, metric: str = "euclidean", p: float = 2) -> None:
        self.X = as_rows(X, "X")
        self._arguments = metric, p
        self._routes = Routes(self.X, make_metric(metric, self.X.shape[1], p))
        self._copies: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighborIndex, (self.X, *self._arguments)  # routes are laid out for this CPU

    def nearest(self, Q: ArrayLike, k: int, n_jobs: int | None = None) -> tuple[Any, Any]:
        """Return the float64 distances and int64 indices, each (m, k), of the nearest points."""
        Q = as_rows(Q, "Q", self.X.shape[1])
        if not (isinstance(k, numbers.Integral) and 1 <= k <= len(self.X)):
            raise ValueError(f"k must be a whole number from 1 to {len(self.X)}, got {k!r}.")
        k = int(k)
        if self._is_crowded(len(Q), k):
            rows = first_copies(self.X, k)
            distances, indices = NeighborIndex(self.X[rows], *self._arguments)._search(Q, k, n_jobs)
            return distances, rows[indices]
        return self._search(Q, k, n_jobs)

    def within(
        self, Q: ArrayLike, radius: ArrayLike, by_distance: bool = False, n_jobs: int | None = None
    ) -> Neighborhoods:
        """Return the points within a radius (one, or one for each query), by index or distance."""
        Q = as_rows(Q, "Q", self.X.shape[1])
        radii = np.asarray(radius, np.float64)
        if radii.shape not in ((), (len(Q),)) or not radii.min() >= 0:
            raise ValueError("radius must be one number, or one for each query, and not negative.")
        routes = self._routes
        with threads(n_jobs, self._work(len(Q), 10)) as team:
            pools = Pools(team, frozen(np.broadcast_to(radii, len(Q))))
            route = routes.best(team, len(Q), 0)
            order = routes.order(team, route, Q)
            for start, stop in paced(len(Q), _FIRST_BATCH * team.size):
                while True:
                    collector = pools.collector(stop - start)
                    if not routes.run(team, route, (Q, collector, 0), order[start:stop], 1):
                        route = routes.after(team, route)
                    elif pools.keep(collector, stop - start):
                        break
            return pools.gather(by_distance)

    def _work(self, n_queries: int, k: int) -> float:
        return self.X.size * (1 + n_queries / 32) / 2 + n_queries * (k + 10) * 100

    def _is_crowded(self, n_queries: int, k: int) -> bool:
        """Tell whether it pays to set aside the copies of a row past the k-th, which never win."""
        if n_queries * len(self.X) < 1e7 or n_queries < 16:
            return False
        if self._copies is None:
            self._copies = typical_copies(self.X)
        return self._copies > 2 * k + 8 and n_queries * self._copies > len(self.X) / 4

    def _search(self, Q: np.ndarray, k: int, n_jobs: int | None) -> tuple[Any, Any]:
        m, routes = len(Q), self._routes
        with threads(n_jobs, self._work(m, k)) as team:
            route = routes.best(team, m, k)
            n_parts = 1 if route.tree or m >= _FEW_QUERIES * team.size else team.size
            found = NearestCollector(
                np.empty((n_parts * m, k)), np.empty((n_parts * m, k), np.int64)
            )
            order = routes.order(team, route, Q)
            for start, stop in paced(m, _FIRST_BATCH * team.size):
                while not routes.run(team, route, (Q, found, k), order[start:stop], n_parts):
                    route = routes.after(team, route)
        distances, indices = found if n_parts == 1 else _merge_parts(found, n_parts)
        if indices[:, -1].max() == NOBODY:
            raise ValueError("X or Q contains NaN or infinity.")
        return distances, indices


def _merge_parts(found: NearestCollector, n_parts: int) -> tuple[Any, Any]:
    distances, indices = (np.hstack(np.split(part, n_parts)) for part in found)
    best = np.lexsort((indices, distances))[:, : found.indices.shape[1]]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(indices, best, 1)
