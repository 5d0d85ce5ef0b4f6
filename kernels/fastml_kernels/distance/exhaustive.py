"""Offering every point to a collector, with no screen: for small jobs and ready distances."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import Team, inline, parallel, plugin

_U = np.uint64
_PAIRS_PER_TASK = 1 << 14


@plugin
class Pairs(NamedTuple):
    """Distances measured as they are asked for."""

    metric: Any
    X: np.ndarray
    Q: np.ndarray

    def distance(self, q: int, i: int) -> float:
        return self.metric.measure(self.X, i, self.Q, q)


@plugin
class Block(NamedTuple):
    """The distances of the queries from `top` on to the points from `left` on."""

    values: np.ndarray
    top: int
    left: int

    def distance(self, q: int, i: int) -> float:
        return self.values[_U(q - self.top), _U(i - self.left)]


@inline
def _share(task: int, n_tasks: int, start: int, stop: int) -> Any:
    size = stop - start
    return range(start + task * size // n_tasks, start + (task + 1) * size // n_tasks)


@parallel
def _offer(task: int, worker: int, source: Any, collector: Any, plan: tuple[int, ...]) -> None:
    top, bottom, left, right, n, n_groups, n_parts, part_rows = plan
    group, part = divmod(task, n_parts)
    for q in _share(group, n_groups, top, bottom):
        out = q + part * part_rows
        if left == 0:
            collector.begin(out)
        bound = collector.bound(out)
        for i in _share(part, n_parts, left, right):
            distance = source.distance(q, i)
            if distance <= bound and collector.offer(worker, out, distance, i):
                bound = collector.bound(out)
        if right == n:
            collector.end(out)


def offer_all(
    team: Team,
    source: Pairs | Block,
    collector: Any,
    spans: tuple[int, int, int, int, int],
    n_parts: int = 1,
    part_rows: int = 0,
) -> None:
    """Offer a collector the spans (first query, stop, first point, stop, number of all points).

    Part p of the points goes to the collector's rows from p * part_rows on.
    """
    top, bottom, left, right, _ = spans
    n_groups = min(bottom - top, (bottom - top) * (right - left) // _PAIRS_PER_TASK + 1)
    _offer(team, n_groups * n_parts, source, collector, (*spans, n_groups, n_parts, part_rows))


@parallel
def _measure(task: int, _: int, pairs: Pairs, n_tasks: int, out: np.ndarray) -> None:
    m, n = out.shape
    for i in _share(task, n_tasks, 0, n) if n >= m else range(n):
        for q in range(m) if n >= m else _share(task, n_tasks, 0, m):
            out[_U(q), _U(i)] = pairs.distance(q, i)


def measure_all(team: Team, pairs: Pairs, out: np.ndarray) -> None:
    """Fill out[q, i], one pair at a time."""
    n_tasks = out.size // _PAIRS_PER_TASK + team.size
    _measure(team, n_tasks, pairs, n_tasks, out)
