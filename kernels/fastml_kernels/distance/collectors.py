"""Collectors: what a search does with the points that it measures.

`bound` is the distance past which a query wants no more points, `offer` hands it one and tells
whether it was kept, and `wanted` is how many nearest points set the bound, or zero if it is fixed.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin

_U = np.uint64
_LIST_LENGTH = 32  # longer lists are kept as heaps
NOBODY = 2**31 - 1
POOL_STRIDE = 16  # one cache line apart


@inline
def _after(key: Any, tie: Any, other_key: Any, other_tie: Any) -> bool:
    return (key > other_key) | ((key == other_key) & (tie > other_tie))


@helper
def _sift(keys: np.ndarray, ties: np.ndarray, size: int, at: Any, key: Any, tie: Any) -> None:
    """Put a pair into the hole `at` of a heap whose root is its last pair in order."""
    while 2 * at + 1 < size:
        left, right = _U(2 * at + 1), _U(min(2 * at + 2, size - 1))
        child = left + _U(_after(keys[right], ties[right], keys[left], ties[left]))
        if not _after(keys[child], ties[child], key, tie):
            break
        keys[_U(at)], ties[_U(at)] = keys[child], ties[child]
        at = np.int64(child)
    keys[_U(at)], ties[_U(at)] = key, tie


@inline
def _insert(keys: np.ndarray, ties: np.ndarray, at: int, key: Any, tie: Any) -> None:
    """Put a pair into the sorted list that ends with the hole `at`."""
    while at > 0 and _after(keys[_U(at - 1)], ties[_U(at - 1)], key, tie):
        keys[_U(at)], ties[_U(at)] = keys[_U(at - 1)], ties[_U(at - 1)]
        at -= 1
    keys[_U(at)], ties[_U(at)] = key, tie


@helper
def _sort_heap(keys: np.ndarray, ties: np.ndarray) -> None:
    for last in range(len(keys) - 1, 0, -1):
        key, tie = keys[last], ties[last]
        keys[last], ties[last] = keys[0], ties[0]
        _sift(keys, ties, last, 0, key, tie)


@helper
def sort_pairs(keys: np.ndarray, ties: np.ndarray) -> None:
    """Sort two arrays together, by `keys` and then by `ties`."""
    if len(keys) <= _LIST_LENGTH:
        for at in range(1, len(keys)):
            _insert(keys, ties, at, keys[at], ties[at])
        return
    for at in range(len(keys) // 2 - 1, -1, -1):
        _sift(keys, ties, len(keys), at, keys[at], ties[at])
    _sort_heap(keys, ties)


@plugin
class NearestCollector(NamedTuple):
    """The k nearest points of each query, ties going to the lower index. Arrays are (m, k)."""

    distances: np.ndarray
    indices: np.ndarray

    def wanted(self) -> int:
        return self.indices.shape[1]

    def begin(self, q: int) -> None:
        for place in range(self.wanted()):
            self.distances[q, place], self.indices[q, place] = np.inf, NOBODY

    def last(self) -> int:
        """Return the place of the farthest point kept."""
        return self.wanted() - 1 if self.wanted() <= _LIST_LENGTH else 0

    def bound(self, q: int) -> float:
        return self.distances[_U(q), _U(self.last())]

    def offer(self, worker: int, q: int, distance: float, index: int) -> bool:
        distances, indices, last = self.distances[_U(q)], self.indices[_U(q)], self.last()
        if not _after(distances[_U(last)], indices[_U(last)], distance, index):
            return False
        if len(indices) <= _LIST_LENGTH:
            _insert(distances, indices, last, distance, index)
        else:
            _sift(distances, indices, len(indices), 0, distance, np.int64(index))
        return True

    def end(self, q: int) -> None:
        if self.wanted() > _LIST_LENGTH:
            _sort_heap(self.distances[q], self.indices[q])


@plugin
class RadiusCollector(NamedTuple):
    """Every point within a radius, appended to a pool for each worker.

    A full pool goes on counting, which tells the caller how much room to come back with.
    """

    radii: np.ndarray  # (m,)
    used: np.ndarray  # (workers, POOL_STRIDE)
    queries: np.ndarray  # (workers, room), like the next two
    indices: np.ndarray
    distances: np.ndarray

    def wanted(self) -> int:
        return 0

    def begin(self, q: int) -> None:
        pass

    def bound(self, q: int) -> float:
        return self.radii[q]

    def offer(self, worker: int, q: int, distance: float, index: int) -> bool:
        if not distance <= self.radii[q]:
            return False
        at = self.used[worker, 0]
        self.used[worker, 0] = at + 1
        if at < self.indices.shape[1]:
            self.queries[worker, at], self.indices[worker, at] = q, index
            self.distances[worker, at] = distance
        return True

    def end(self, q: int) -> None:
        pass
