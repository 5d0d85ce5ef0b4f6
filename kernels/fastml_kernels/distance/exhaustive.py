"""Passing over every pair with nothing packed: for few queries and for ready distances."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.sieves import SIFTED
from fastml_kernels.runtime import Team, inline, parallel, plugin
from fastml_kernels.runtime.vector import load_first, lowest_bit, mask_bits, minimum

_U = np.uint64
_PAIRS_PER_TASK = 1 << 14
_CACHED_VALUES = 1024  # for each of the rows sifted at once, while the queries pass over them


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

    def limit(self, distance: float) -> float:
        return distance

    def sift(self, q: int, i: tuple[int, ...], limit: float) -> int:
        row, at = self.values[_U(q - self.top)], i[0] - self.left
        return mask_bits(load_first(row, at, len(row) - at, SIFTED) <= limit)


@inline
def _share(task: int, n_tasks: int, start: int, stop: int) -> Any:
    size = stop - start
    return range(start + task * size // n_tasks, start + (task + 1) * size // n_tasks)


@parallel
def _offer(task: int, worker: int, sieve: Any, collector: Any, plan: tuple[int, ...]) -> None:
    top, bottom, left, right, n, n_groups, n_parts, part_rows, step = plan
    group, part = divmod(task, n_parts)
    points = _share(part, n_parts, left, right)
    for start in range(points.start, max(points.stop, points.start + 1), step):
        stop = min(points.stop, start + step)
        last = stop - 1
        for q in _share(group, n_groups, top, bottom):
            out = q + part * part_rows
            if left == 0 and start == points.start:
                collector.begin(out)
            limit = sieve.limit(collector.bound(out))
            for first in range(start, stop, SIFTED):
                rest = minimum(first + 1, last), minimum(first + 2, last), minimum(first + 3, last)
                passed = sieve.sift(q, (first,) + rest, limit)
                while passed and first + lowest_bit(passed) < stop:
                    i = first + lowest_bit(passed)
                    if collector.offer(worker, out, sieve.distance(q, i), i):
                        limit = sieve.limit(collector.bound(out))
                    passed &= passed - _U(1)
            if right == n and stop == points.stop:
                collector.end(out)


def offer_all(
    team: Team,
    sieve: Any,
    collector: Any,
    spans: tuple[int, int, int, int, int],
    n_parts: int = 1,
    part_rows: int = 0,
) -> None:
    """Offer a collector the spans (first query, stop, first point, stop, number of all points).

    `sieve` is a `Block` or comes from `make_sieve`. Part p of the points goes to the collector's
    rows from p * part_rows on.
    """
    n_groups = min(spans[1] - spans[0], -(-team.size // n_parts))
    step = spans[4] if type(sieve) is Block else SIFTED * (_CACHED_VALUES // sieve.X.shape[1] + 1)
    plan = *spans, n_groups, n_parts, part_rows, step
    _offer(team, n_groups * n_parts, sieve, collector, plan)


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
