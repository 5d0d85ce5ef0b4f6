"""Searching through small blocks of the distance matrix, where no screen applies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.distance.exhaustive import Block, offer_all
from fastml_kernels.distance.routes import UNSCREENED, Route
from fastml_kernels.distance.sparse import CsrRows, SparseSpace, cut
from fastml_kernels.runtime import Team, frozen

_BLOCK_SIZE = 1 << 21
_MOST_QUERIES = 1024

# (team, all queries, a slice of them, a slice of the points) -> that block of distances
Measure = Callable[[Team, Any, slice, slice], np.ndarray]


class BlockRoutes:
    """Stands in for `Routes`, with a single route."""

    first_batch = _MOST_QUERIES  # each block returns to Python anyway

    def __init__(self, measure: Measure, n_points: int) -> None:
        self._measure, self._n = measure, n_points

    def best(self, team: Team, n_queries: int, k: int) -> Route:
        return UNSCREENED

    def order(self, team: Team, route: Route, Q: Any, n_queries: int) -> np.ndarray:
        return np.arange(n_queries, dtype=np.int32)

    def run(self, team: Team, route: Route, job: Any, queries: np.ndarray, n_parts: int) -> bool:
        Q, collector, k = job
        stop, part_rows = int(queries[-1]) + 1, len(collector.indices) // n_parts if k else 0
        width = _BLOCK_SIZE // min(len(queries), _MOST_QUERIES)
        for top in range(int(queries[0]), stop, _MOST_QUERIES):
            for left in range(0, self._n, width):
                bottom, right = min(stop, top + _MOST_QUERIES), min(self._n, left + width)
                values = self._measure(team, Q, slice(top, bottom), slice(left, right))
                if values.shape != (bottom - top, right - left):
                    raise ValueError(f"The metric returned a block of shape {values.shape}.")
                spans = top, bottom, left, right, self._n
                block = Block(frozen(values, np.float64), top, left)
                offer_all(team, block, collector, spans, n_parts, part_rows)
        return True


def sparse_measure(space: SparseSpace) -> Measure:
    """Return the blocks of queries from `space.rows` against the space's points."""

    def measure(team: Team, Q: CsrRows, rows: slice, points: slice) -> np.ndarray:
        out = np.empty((rows.stop - rows.start, points.stop - points.start))
        X = cut(space.points, points.start, points.stop)
        space.distances(team, cut(Q, rows.start, rows.stop), X, out)
        return out

    return measure
