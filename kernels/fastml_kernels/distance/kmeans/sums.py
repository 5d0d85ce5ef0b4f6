"""Each cluster's sums, kept up to date from the rows that change label.

The rows are cut into a fixed number of parts, and each sum takes its part's rows in order, so the
result does not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.coding import padded
from fastml_kernels.distance.kmeans.space import Space
from fastml_kernels.distance.norms import CHUNK
from fastml_kernels.runtime import Team, aligned_empty, helper, parallel
from fastml_kernels.runtime.vector import (
    count_bits,
    iota,
    lanes,
    load,
    load_first,
    mask_bits,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.packing import compress
from fastml_kernels.stats.tables import count_blocks

_U = np.uint64
# A cluster's row ends in three chunks: weighted squares, their traffic, and these four numbers.
_MASS, _COUNT, _MASS_TRAFFIC, _TRANSFERS = range(4)
_TAIL = 3 * CHUNK
_BATCH, _AHEAD = 1024, 8
_LIST = _BATCH + 16
_WORN = 1e4  # traffic, over what remains, at which rounding errors begin to show


class _Ledger(NamedTuple):
    points: Any
    weights: np.ndarray
    labels: np.ndarray
    previous: np.ndarray
    totals: np.ndarray  # (parts, clusters, padded features + _TAIL)


@helper
def _book(ledger: _Ledger, rows: np.ndarray, labels: np.ndarray, sign: float, totals: Any) -> None:
    end, place = totals.shape[1] - _TAIL, iota(np.int64, CHUNK)
    for at in range(len(rows)):
        ledger.points.prefetch(np.int64(rows[_U(min(at + _AHEAD, len(rows) - 1))]))
        i = np.int64(rows[_U(at)])
        weight = ledger.weights[_U(i)] if len(ledger.weights) else 1.0
        if weight:
            sums = totals[_U(labels[_U(i)])]
            squares = ledger.points.add_to(i, sign * weight, sums) * weight
            store(sums, end, load(sums, end, CHUNK) + squares * sign)
            store(sums, end + CHUNK, load(sums, end + CHUNK, CHUNK) + squares)
            tally = where((place & 1) == 0, weight, 1.0) * where(place < _MASS_TRAFFIC, sign, 1.0)
            store(sums, end + 2 * CHUNK, load(sums, end + 2 * CHUNK, CHUNK) + tally)


@parallel
def _transfer(task: int, _: int, ledger: _Ledger, n_shares: int) -> None:
    """Book one part's changes for one share of the clusters."""
    part, share = divmod(task, n_shares)
    n, (n_parts, k, _) = len(ledger.labels), ledger.totals.shape
    low, high, stop = share * k // n_shares, (share + 1) * k // n_shares, (part + 1) * n // n_parts
    rows, side = stack_array(_LIST, np.int32), lanes(ledger.labels)
    for top in range(part * n // n_parts, stop, _BATCH):
        for leaving in range(2):
            own = ledger.previous if leaving else ledger.labels
            other, listed = ledger.labels if leaving else ledger.previous, 0
            for at in range(top, min(stop, top + _BATCH), side):
                label = load_first(own, at, stop - at)
                chosen = (
                    (label != load_first(other, at, stop - at)) & (label >= low) & (label < high)
                )
                store(rows, listed, compress(chosen, iota(np.int32, side) + at))
                listed += count_bits(mask_bits(chosen))
            _book(ledger, rows[:listed], own, 1.0 - 2 * leaving, ledger.totals[part])


class ClusterSums:
    """`sums` (k, n_features) and `squares` (k,) are weighted, and taken from the space's origin.

    `masses` are the clusters' weights, and `counts` their rows of positive weight.
    """

    def __init__(self, space: Space, k: int) -> None:
        width = padded(space.d) + _TAIL
        n_parts = count_blocks(space.X.size, 16 * k * width)
        self._space, self._previous = space, np.empty(space.n, np.int32)
        self._totals = aligned_empty((n_parts, k, width), np.float64)
        self._clear()

    def _clear(self) -> None:
        self._totals[:], self._previous[:], self._transfers = 0, -1, 0.0

    def update(self, team: Team, labels: np.ndarray) -> bool:
        """Follow the labels, which lie in range; tell whether a row of positive weight moved."""
        space, n_parts = self._space, len(self._totals)
        n_shares = -(-team.size // n_parts)
        ledger = _Ledger(space.points, space.weights, labels, self._previous, self._totals)
        _transfer(team, n_parts * n_shares, ledger, n_shares)
        self._previous[:] = labels
        totals = self._totals[0] if n_parts == 1 else self._totals.sum(axis=0)
        self.squares, traffic = totals[:, -_TAIL:-CHUNK].reshape(-1, 2, CHUNK).sum(axis=2).T
        self.masses, self.counts, mass_traffic, transfers = totals[:, -CHUNK:].T[: _TRANSFERS + 1]
        self.sums = totals[:, : space.d]
        worn = (traffic > _WORN * self.squares) | (mass_traffic > _WORN * self.masses)
        if (worn & (self.counts > 0)).any():
            self._clear()
            return self.update(team, labels)
        before, self._transfers = self._transfers, transfers.sum()
        return bool(self._transfers > before)

    def means(self, centres: np.ndarray) -> np.ndarray:
        """Return the clusters' means; an empty one keeps its place in `centres`."""
        empty = self.counts == 0
        means = self.sums / np.where(empty, 1, self.masses)[:, None]
        means += self._space.origin[: self._space.d]
        means[empty] = centres[empty]
        return means

    def variance(self) -> float:
        """Return the weighted variance of all rows, averaged over the features."""
        mass = self.masses.sum()
        mean = self.sums.sum(axis=0) / mass
        return max(0.0, float(self.squares.sum() / mass - (mean * mean).sum())) / len(mean)
