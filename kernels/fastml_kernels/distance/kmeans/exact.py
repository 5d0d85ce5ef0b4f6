"""Nearest centres by measuring every one: for small jobs and sparse rows."""

from typing import Any

import numpy as np

from fastml_kernels.distance.kmeans.points import EIGHT
from fastml_kernels.distance.kmeans.space import NotFiniteError, Space
from fastml_kernels.runtime import Team, paced, parallel
from fastml_kernels.runtime.vector import iota, lowest_bit, mask_bits, smallest, where

_U = np.uint64
_ROWS_PER_TASK = 4096
_WORK_PER_CALL = 1e8


@parallel
def _assign(task: int, _: int, points: Any, table: Any, plan: Any, labels: Any, least: Any) -> None:
    first_task, size, k = plan
    top = (first_task + task) * size
    for first in range(0, k, EIGHT):
        for i in range(top, min(len(labels), top + size)):
            squares = where(
                iota(np.int64, EIGHT) < k - first, points.to_eight(i, table, first), np.inf
            )
            best = smallest(squares)
            nearer = (first == 0) | (best < least[_U(i)])
            label = first + (lowest_bit(mask_bits(squares == best)) & (EIGHT - 1))
            labels[_U(i)] = where(nearer, label, labels[_U(i)])
            least[_U(i)] = where(nearer, best, least[_U(i)])


@parallel
def _measure(task: int, _: int, points: Any, table: Any, labels: Any, squares: Any) -> None:
    for i in range(task * _ROWS_PER_TASK, min(len(squares), (task + 1) * _ROWS_PER_TASK)):
        squares[_U(i)] = points.to_one(i, table, np.int64(labels[_U(i)]))


def own_squares(team: Team, space: Space, centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's squared distance to the centre of its label."""
    squares, n_tasks = np.empty(space.n), -(-space.n // _ROWS_PER_TASK)
    _measure(team, n_tasks, space.points, space.table(centres), labels, squares)
    return squares


class ExactAssigner:
    """Keeps `labels` at each row's nearest centre, the first in a tie."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self.labels, self._least = np.zeros(space.n, np.int32), np.zeros(space.n)

    def assign(self, team: Team, centres: np.ndarray, moves: np.ndarray | None = None) -> None:
        """Relabel the rows. `moves` are the centres' squared shifts since the last call."""
        space, k = self._space, len(centres)
        size = min(_ROWS_PER_TASK, -(-space.n // (2 * team.size)))
        n_tasks, table = -(-space.n // size), space.table(centres)
        for start, stop in paced(
            n_tasks, team.size + int(n_tasks * _WORK_PER_CALL / space.work(k))
        ):
            plan = start, size, k
            _assign(team, stop - start, space.points, table, plan, self.labels, self._least)
        if not self._least.max() < np.inf:
            raise NotFiniteError

    def squares(self, team: Team, centres: np.ndarray) -> np.ndarray:
        """Return each row's squared distance to its centre, as of the last `assign`."""
        return self._least

    def relabel(self, rows: np.ndarray, labels: np.ndarray) -> None:
        """Hand some rows to other centres."""
        self.labels[rows] = labels
