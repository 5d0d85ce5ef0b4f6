"""Gathering the points of a radius search into compressed rows."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.distance.collectors import POOL_STRIDE, RadiusCollector, sort_pairs
from fastml_kernels.runtime import Team, kernel, parallel

_ROWS_PER_TASK = 64


class Neighborhoods(NamedTuple):
    """Query q has the points indices[starts[q] : starts[q + 1]], at those distances."""

    starts: np.ndarray
    indices: np.ndarray
    distances: np.ndarray


@kernel
def _scatter(pool: tuple[np.ndarray, ...], places: np.ndarray, out: Neighborhoods) -> None:
    queries, indices, distances = pool
    for i in range(len(queries)):
        at = places[queries[i]]
        out.indices[at], out.distances[at], places[queries[i]] = indices[i], distances[i], at + 1


@parallel
def _sort_rows(task: int, _: int, starts: np.ndarray, keys: np.ndarray, ties: np.ndarray) -> None:
    for q in range(task * _ROWS_PER_TASK, min(len(starts) - 1, (task + 1) * _ROWS_PER_TASK)):
        start, stop, ordered = starts[q], starts[q + 1], True
        for at in range(start + 1, stop):
            ordered &= keys[at - 1] < keys[at]
        if not ordered:
            sort_pairs(keys[start:stop], ties[start:stop])


class Pools:
    """Lends collectors for batches of queries, and keeps what they found."""

    def __init__(self, team: Team, radii: np.ndarray) -> None:
        self._team, self._radii = team, radii
        self._kept: list[tuple[np.ndarray, ...]] = []
        self._per_query = 64.0

    def collector(self, n_queries: int) -> RadiusCollector:
        """Return an empty collector, with room for twice what each worker may expect."""
        workers = self._team.size
        shape = workers, int(self._per_query * n_queries * min(1.1, 2 / workers)) + 1024
        pools = (np.empty(shape, dtype) for dtype in (np.int32, np.int32, np.float64))
        return RadiusCollector(self._radii, np.zeros((workers, POOL_STRIDE), np.int64), *pools)

    def keep(self, collector: RadiusCollector, n_queries: int) -> bool:
        """Keep a batch's points; return False if they did not fit, and the next collector will."""
        used = collector.used[:, 0].tolist()
        if max(used) > collector.indices.shape[1]:
            self._per_query = max(2 * self._per_query, 1.2 * sum(used) / n_queries)
            return False
        self._per_query = max(1.2 * sum(used) / n_queries, self._per_query / 2)
        self._kept += [tuple(part[w, :n] for part in collector[2:]) for w, n in enumerate(used)]
        return True

    def gather(self, by_distance: bool) -> Neighborhoods:
        """Return every query's points, by index or else by distance and then index."""
        m = len(self._radii)
        starts = np.zeros(m + 1, np.int64)
        for queries, _, _ in self._kept:
            np.add.at(starts[1:], queries, 1)
        np.cumsum(starts, out=starts)
        out = Neighborhoods(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))
        places = starts.copy()
        while self._kept:
            _scatter(self._kept.pop(0), places, out)
        order = (out.distances, out.indices) if by_distance else (out.indices, out.distances)
        _sort_rows(self._team, -(-m // _ROWS_PER_TASK), starts, *order)
        return out
