"""The routes of a search, from the quickest to the one that never gives up.

Each is built on first need and kept. A route that exceeds its budget on this data is dropped for
the next. All give the same neighbours.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance import screens
from fastml_kernels.distance.coding import bounding_box
from fastml_kernels.distance.exhaustive import offer_all
from fastml_kernels.distance.kdtree import search_tree
from fastml_kernels.distance.kdtree_build import build_tree
from fastml_kernels.distance.norms import MismatchNorm, SquareNorm, SumNorm
from fastml_kernels.distance.scan import scan
from fastml_kernels.distance.sieves import make_sieve
from fastml_kernels.distance.survey import intrinsic_dimension
from fastml_kernels.runtime import Team

_SCREENS = screens.byte_screen, screens.dot_screen, screens.direct_screen
_FEW_FEATURES, _MOST_TREE_FEATURES, _MOST_TREE_DIMENSION = 8, 128, 9.0
_LEAST_TREE_ROWS, _MOST_TREE_NEIGHBORS = 2048, 512
_NANOSECONDS_PER_COORDINATE = 0.15  # in a leaf of the tree
_LEAST_ORDERED_QUERIES = 20_000
_SMALL_JOB = 1_500_000
_UNSCREENED_QUERIES = 24  # about what building a screen costs


class Route(NamedTuple):
    """A screen, with the tree built on it or its place among the scans."""

    screen: Any
    tree: Any
    rung: int


UNSCREENED = Route(None, None, -1)


def is_small(X: np.ndarray, n_queries: int) -> bool:
    """Tell whether sifting every pair takes less time than setting up a scan."""
    return n_queries * len(X) * (X.shape[1] + 32) < _SMALL_JOB


class Routes:
    """Chooses, builds and runs the routes over one set of points."""

    first_batch = 48  # queries for each thread; few, since they try the route out

    def __init__(self, X: np.ndarray, metric: Any) -> None:
        self._X, self._metric = X, metric
        self._lock = threading.Lock()
        self._box: Any = None
        self._scan: Route | None = None
        self._tree: Route | None = None
        self._tree_may_pay = len(X) >= _LEAST_TREE_ROWS and X.shape[1] <= _MOST_TREE_FEATURES
        self._n_queries = 0

    def best(self, team: Team, n_queries: int, k: int) -> Route:
        """Return the route for a batch of queries."""
        self._n_queries += n_queries
        if self._n_queries <= _UNSCREENED_QUERIES or is_small(self._X, n_queries):
            return UNSCREENED
        if self._tree_may_pay and k <= _MOST_TREE_NEIGHBORS:
            if self._tree is None:
                self._consider_tree(team)
            if route := self._tree:
                return route
        return self._scan or self._next_scan(team, 0)

    def after(self, team: Team, failed: Route) -> Route:
        """Return the route that replaces one that ran over its budget."""
        if failed.tree:
            self._tree_may_pay, self._tree = False, None
        return self._next_scan(team, failed.rung + 1)

    def order(self, team: Team, route: Route, Q: np.ndarray, m: int) -> np.ndarray:
        """Return the order in which to take the queries: for a tree, near ones together."""
        if route.tree and min(m, len(self._X)) >= _LEAST_ORDERED_QUERIES:
            screen = route.screen
            return build_tree(team, screen.coder, Q, screen.panels.dtype, 128)[0].rows[:m]
        return np.arange(m, dtype=np.int32)

    def run(self, team: Team, route: Route, job: Any, queries: np.ndarray, n_parts: int) -> bool:
        """Search for some queries of a job (Q, collector, k); return False if over budget."""
        (n, d), (Q, collector, k) = self._X.shape, job
        sieve = make_sieve(self._metric, self._X, Q)
        if route is UNSCREENED:
            spans = int(queries[0]), int(queries[-1]) + 1, 0, n, n
            offer_all(team, sieve, collector, spans, n_parts, len(Q))
            return True
        search = route.screen, sieve, collector
        n_queries = len(queries) + 8  # a few odd queries do not condemn a route
        if route.tree:
            budget = (self._scan_nanoseconds() + 400 * (k + 10)) / _NANOSECONDS_PER_COORDINATE
            return search_tree(team, search, route.tree, queries, k, n_queries * budget)
        # Past this many needless measurements, the next screen is the cheaper one.
        budget = 4 * k + 64 + n / (40 + 3000 / d) if route.rung + 1 < len(_SCREENS) else math.inf
        return scan(team, search, queries, k, n_parts, n_queries * budget)

    def _scan_nanoseconds(self) -> float:
        """Estimate the cost of scanning for one query."""
        n, d = self._X.shape
        return n * (
            0.03 + d * {SquareNorm: 0.004, SumNorm: 0.008}.get(type(self._metric.norm), 0.04)
        )

    def _consider_tree(self, team: Team) -> None:
        X, (n, d) = self._X, self._X.shape
        building = n * (d + 1) * math.log2(n / 32) * 0.4
        wide = d > _FEW_FEATURES
        if self._n_queries * self._scan_nanoseconds() < (3 * building + 1e7 if wide else building):
            return
        with self._lock:
            mismatches = isinstance(self._metric.norm, MismatchNorm)
            if wide and (mismatches or intrinsic_dimension(X) > _MOST_TREE_DIMENSION):
                self._tree_may_pay = False
            elif self._tree is None:
                self._build_tree(team)

    def _build_tree(self, team: Team) -> None:
        X, metric, self._scan = self._X, self._metric, None
        dtype = screens.direct_dtype(metric, X)
        screen = screens.unpacked_direct_screen(metric, (1, X.shape[1]), self._bounds(team), dtype)
        self._tree = Route(screen, build_tree(team, screen.coder, X, dtype, 64), -1)

    def _next_scan(self, team: Team, rung: int) -> Route:
        with self._lock:
            while self._scan is None or self._scan.rung < rung:
                self._scan = None
                build: Callable[..., Any] = _SCREENS[rung]
                screen = build(team, self._metric, self._X, self._bounds(team))
                if screen is None:
                    rung += 1
                else:
                    self._scan = Route(screen, None, rung)
            return self._scan

    def _bounds(self, team: Team) -> np.ndarray:
        if self._box is None:
            self._box = bounding_box(team, self._metric, self._X)
        return self._box
