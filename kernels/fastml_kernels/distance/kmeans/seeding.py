"""Greedy k-means++: draw a few rows in proportion to their squared distances, and keep the best.

One pass scores eight candidates. It skips a row that lies within half the distance from its seed
to every candidate, since none of them can be nearer.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.distance.kmeans.points import EIGHT
from fastml_kernels.distance.kmeans.space import NotFiniteError, Space
from fastml_kernels.runtime import Team, kernel, parallel, threads
from fastml_kernels.runtime.vector import (
    count_bits,
    gather,
    iota,
    load_first,
    mask_bits,
    minimum,
    smallest,
    splat,
    stack_array,
    store,
    store_first,
    total,
    where,
)
from fastml_kernels.runtime.vector.packing import compress

_U = np.uint64
_BLOCK, _AHEAD = 1024, 8
_LIST = _BLOCK + EIGHT


class _Seeding(NamedTuple):
    points: Any
    weights: np.ndarray
    least: np.ndarray  # (n,), squared distance to the nearest seed
    owners: np.ndarray  # (n,), that seed
    safe: np.ndarray  # (k,), the `least` within which a seed's rows stay its own


@kernel
def _set_safe(points: Any, seeds: np.ndarray, table: Any, first: int, safe: np.ndarray) -> None:
    for seed in range(len(seeds)):
        safe[seed] = smallest(points.to_eight(seeds[seed], table, first)) * 0.2499


@parallel
def _try(task: int, _: int, state: _Seeding, table: Any, first: int, wins: Any, out: Any) -> None:
    """Put a block's potential under each candidate in out[task]; mark in `wins` who is nearer."""
    stop, weighted = min(len(wins), (task + 1) * _BLOCK), len(state.weights) > 0
    rows, listed, skipped = stack_array(_LIST, np.int32), 0, splat(0.0, EIGHT)
    for at in range(task * _BLOCK, stop, EIGHT):
        least = load_first(state.least, at, stop - at, EIGHT)
        exposed = least > gather(state.safe, load_first(state.owners, at, stop - at, EIGHT))
        if weighted:
            least *= load_first(state.weights, at, stop - at, EIGHT)
        skipped += where(exposed, 0.0, least)
        store(rows, listed, compress(exposed, iota(np.int32, EIGHT) + at))
        listed += count_bits(mask_bits(exposed))
        store_first(wins, at, stop - at, splat(np.uint8(0), EIGHT))
    potential = splat(total(skipped), EIGHT)
    for place in range(listed):
        state.points.prefetch(np.int64(rows[_U(min(place + _AHEAD, listed - 1))]))
        i = np.int64(rows[_U(place)])
        squares, own = state.points.to_eight(i, table, first), state.least[_U(i)]
        wins[_U(i)] = mask_bits(squares < own)
        potential += minimum(squares, own) * (state.weights[_U(i)] if weighted else 1.0)
    store(out, task * EIGHT, potential)


@parallel
def _adopt(task: int, _: int, state: _Seeding, table: Any, best: int, wins: Any, seed: int) -> None:
    stop, rows, listed = min(len(wins), (task + 1) * _BLOCK), stack_array(_LIST, np.int32), 0
    for at in range(task * _BLOCK, stop, EIGHT):
        won = (load_first(wins, at, stop - at, EIGHT) & (1 << best % EIGHT)) != 0
        store(rows, listed, compress(won, iota(np.int32, EIGHT) + at))
        listed += count_bits(mask_bits(won))
    for place in range(listed):
        state.points.prefetch(np.int64(rows[_U(min(place + _AHEAD, listed - 1))]))
        i = np.int64(rows[_U(place)])
        state.least[_U(i)], state.owners[_U(i)] = state.points.to_one(i, table, best), seed


@kernel
def _draw(least: Any, weights: Any, potentials: Any, shares: Any, out: np.ndarray) -> None:
    """Find the rows at the given shares of the running potential; leave `out` if it is zero."""
    whole = 0.0
    for potential in potentials:
        whole += potential
    for trial in range(len(shares)):
        left, block = shares[trial] * whole, 0
        for at in range(len(potentials)):
            if potentials[at] > 0:
                block = at
                if left <= potentials[at]:
                    break
                left -= potentials[at]
        for i in range(block * _BLOCK, min(len(least), (block + 1) * _BLOCK)):
            potential = least[_U(i)] * (weights[_U(i)] if len(weights) else 1.0)
            if potential > 0:
                out[trial], left = i, left - potential
                if left <= 0:
                    break


class Seeder:
    """Some rows, each with its squared distance to the nearest of the seeds so far."""

    def __init__(self, space: Space, k: int, n_trials: int) -> None:
        n, n_eights = space.n, -(-n_trials // EIGHT)
        own = np.full(n, np.inf), np.zeros(n, np.int32), np.zeros(k)
        self._space, self._state = space, _Seeding(space.points, space.weights, *own)
        self._wins = np.empty((n_eights, n), np.uint8)
        self._potentials = np.empty((n_eights, -(-n // _BLOCK), EIGHT))
        self.n_seeds = 0

    def first_row(self, share: float) -> int:
        """Return the row at a share of the running weight."""
        n, running = self._space.n, np.cumsum(self._space.weights)
        row = np.searchsorted(running, share * running[-1], "right") if len(running) else share * n
        return min(int(row), n - 1)

    def draw(self, shares: np.ndarray, fallback: int) -> np.ndarray:
        """Return the rows at shares of the running potential, or `fallback` if that is zero."""
        rows = np.full(len(shares), fallback)
        _draw(self._state.least, self._space.weights, self._current, shares, rows)
        return rows

    def score(self, team: Team, candidates: np.ndarray, points: Any, seeds: Any) -> np.ndarray:
        """Return the potential that each candidate point would leave. `seeds` index `points`."""
        n_eights, n_blocks, _ = self._potentials.shape
        halved = self._space.is_dense and n_eights == 1 and len(candidates) <= 4
        places = np.minimum(np.arange(4 if halved else n_eights * EIGHT), len(candidates) - 1)
        self._table = table = self._space.table(candidates[places])
        for eight in range(n_eights):
            _set_safe(points, seeds, table, eight * EIGHT, self._state.safe)
            scores = self._wins[eight], self._potentials[eight]
            _try(team, n_blocks, self._state, table, eight * EIGHT, *scores)
        return self._potentials.sum(axis=1).ravel()[: len(candidates)]

    def adopt(self, team: Team, best: int) -> None:
        """Make a seed of one of the candidates that were last scored."""
        self._current = self._potentials[best // EIGHT, :, best % EIGHT]
        wins = self._wins[best // EIGHT]
        _adopt(team, len(self._current), self._state, self._table, best, wins, self.n_seeds)
        self.n_seeds += 1


def count_trials(k: int) -> int:
    """Return the usual number of candidates for each of k seeds."""
    return 2 + int(math.log(k))


def choose_seeds(
    try_draws: Callable[[np.ndarray], np.ndarray],
    adopt: Callable[[int], object],
    k: int,
    n_trials: int,
    rng: Any,
) -> None:
    """Adopt the best of each round's draws; `try_draws(shares)` returns their potentials."""
    for seed in range(k):
        potentials = try_draws(rng.random(n_trials if seed else 1))
        best = int(potentials.argmin())
        if not potentials[best] < np.inf:
            raise NotFiniteError
        adopt(best)


def greedy_seeds(
    X: Any,
    k: int,
    rng: Any,
    weights: ArrayLike | None = None,
    *,
    n_trials: int | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return which k rows of X (n, d) seed the centres; fewer distinct rows repeat the first.

    `rng` is a NumPy `Generator` or `RandomState`. Each seed is the best of `n_trials`
    candidates, by default 2 + log k.
    """
    space = Space(X, weights)
    if k < 1 or (n_trials is not None and n_trials < 1):
        raise ValueError(f"k and n_trials must be positive, got {k} and {n_trials}.")
    n_trials = n_trials or count_trials(k)
    seeder, seeds, drawn = Seeder(space, k, n_trials), np.empty(k, int), np.empty(n_trials, int)

    def try_draws(shares: np.ndarray) -> np.ndarray:
        drawn[:] = seeder.draw(shares, seeds[0]) if seeder.n_seeds else seeder.first_row(shares[0])
        return seeder.score(team, space.rows(drawn), space.points, seeds[: seeder.n_seeds])

    def adopt(best: int) -> None:
        seeds[seeder.n_seeds] = drawn[best]
        seeder.adopt(team, best)

    with threads(n_jobs, space.work(EIGHT)) as team:
        choose_seeds(try_draws, adopt, k, n_trials, rng)
    return seeds
