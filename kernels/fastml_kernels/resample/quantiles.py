"""The bootstrap of quantiles, from the ranks of a resample's order statistics.

A resample is n uniform numbers U, each picking the sorted observation floor(nU). Its k-th
smallest value is therefore picked by the k-th smallest U, which is a ratio of sums of Gamma
draws: a resample costs a few draws, whatever n is.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.resample.draws import Sampler, draw_counts, make_sampler
from fastml_kernels.resample.samples import finite_slices
from fastml_kernels.runtime import frozen, paced, parallel, threads
from fastml_kernels.runtime import vector as v

_STRIDE = 32


@parallel
def _find_ranks(
    task: int,
    worker: int,
    sampler: Sampler,
    orders: Any,
    ranks: Any,
    scratch: Any,
    at: int,
    out: Any,
) -> None:
    """Draw one resample; find where each slice's sorted order reaches each rank."""
    counts, n = scratch[worker], orders.shape[1]
    draw_counts(sampler, at + task, counts)
    for part in range(len(orders)):
        order, place, below = orders[part], 0, 0
        for j in range(len(ranks)):
            while place + _STRIDE <= n:
                copies = v.total(v.gather(counts, v.load(order, place, _STRIDE)))
                if below + copies > ranks[j]:
                    break
                place, below = place + _STRIDE, below + copies
            while below + counts[order[place]] <= ranks[j]:
                below += counts[order[place]]
                place += 1
            out[at + task, part, j] = place


class QuantileBootstrap:
    """Linearly interpolated quantiles of x (..., n); results have the levels' axis first."""

    def __init__(self, x: np.ndarray, levels: ArrayLike) -> None:
        self._levels = np.asarray(levels, np.float64)
        if not (self._levels.size and ((self._levels >= 0) & (self._levels <= 1)).all()):
            raise ValueError(f"Quantile levels must lie between 0 and 1; got {self._levels}.")
        self._values, self._shape = finite_slices(x), x.shape[:-1]
        self._sorted = np.sort(self._values)

    def estimate(self) -> np.ndarray:
        """Return the quantiles of the whole sample."""
        ranks = self._ranks(self._sorted.shape[1])
        return self._interpolate(ranks[None, :, None], self._sorted.shape[1])[..., 0]

    def resampled(self, n_resamples: int, seed: int, n_jobs: int | None = None) -> np.ndarray:
        """Return the quantiles of each resample, along a new last axis."""
        n_slices, n = self._sorted.shape
        ranks = self._ranks(n)
        if n_slices > 1:
            return self._interpolate(self._shared_places(ranks, n_resamples, seed, n_jobs), n)
        rng = np.random.default_rng(seed)
        gaps = np.diff(ranks, prepend=-1, append=n)
        *sums, total = itertools.accumulate(rng.standard_gamma(gap, n_resamples) for gap in gaps)
        places = np.minimum((np.array(sums) * (n / total)).astype(np.intp), n - 1)
        return self._interpolate(places[None], n)

    def jackknives(self, n_jobs: int | None = None) -> list[np.ndarray]:
        """Return the quantiles without each observation, in sorted order."""
        n = self._sorted.shape[1]
        ranks = self._ranks(n - 1)
        # Leaving out an observation moves the ranks from its own upwards by one, so there is one
        # value for each stretch between the ranks.
        moved = np.arange(len(ranks) + 1) <= np.arange(len(ranks))[:, None]
        stretches = self._interpolate((ranks[:, None] + moved)[None], n - 1)
        return [np.repeat(stretches, np.diff(ranks, prepend=-1, append=n - 1), axis=-1)]

    def _shared_places(
        self, ranks: np.ndarray, n_resamples: int, seed: int, n_jobs: int | None
    ) -> np.ndarray:
        """Draw whole resamples, since slices sort differently but must share their draws."""
        n_slices, n = self._sorted.shape
        orders, sampler = frozen(np.argsort(self._values), np.int32), make_sampler(n, seed)
        places = np.empty((n_resamples, n_slices, len(ranks)), np.int32)
        with threads(n_jobs, work=orders.size * n_resamples) as team:
            scratch = np.empty((team.size, n + 16), np.int32)
            for start, stop in paced(n_resamples, 8 * team.size):
                _find_ranks(team, stop - start, sampler, orders, ranks, scratch, start, places)
        return places.transpose(1, 2, 0)

    def _ranks(self, n: int) -> np.ndarray:
        """Return the distinct ranks, from 0, that the quantiles of n values lie between."""
        position = self._levels.ravel() * (n - 1)
        return np.unique([np.floor(position), np.ceil(position)]).astype(np.int64)

    def _interpolate(self, places: np.ndarray, n: int) -> np.ndarray:
        """Compute quantiles from the sorted places (n_slices or 1, n_ranks, m) of `_ranks(n)`."""
        position, ranks = self._levels.ravel() * (n - 1), self._ranks(n)
        firsts = np.arange(0, self._sorted.size, self._sorted.shape[1])[:, None, None]
        at_ranks = self._sorted.take(places + firsts)
        low, high = (
            at_ranks.take(np.searchsorted(ranks, edge), axis=1)
            for edge in (np.floor(position), np.ceil(position))
        )
        values = low + (position - np.floor(position))[:, None] * (high - low)
        return values.swapaxes(0, 1).reshape(*self._levels.shape, *self._shape, -1)
