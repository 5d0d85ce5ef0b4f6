"""Greedy k-means++: draw a few rows in proportion to their squared distances, and keep the best.

One pass scores eight candidates. It skips a row that lies within half the distance from its seed
to every candidate, since none of them can be nearer.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml_kernels.distance.kmeans.points import EIGHT
from fastml_kernels.distance.kmeans.space import NotFiniteError, Space
from fastml_kernels.runtime import kernel, parallel, threads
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
def _set_safe(state: _Seeding, seeds: np.ndarray, table: np.ndarray, first: int) -> None:
    for seed in range(len(seeds)):
        state.safe[seed] = smallest(state.points.to_eight(seeds[seed], table, first)) * 0.2499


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
    n, n_trials = space.n, n_trials or 2 + int(math.log(k))
    state = _Seeding(
        space.points, space.weights, np.full(n, np.inf), np.zeros(n, np.int32), np.zeros(k)
    )
    shares = np.cumsum(space.weights)
    start = (
        np.searchsorted(shares, rng.random() * shares[-1], "right")
        if len(shares)
        else rng.random() * n
    )
    seeds, n_eights = np.full(k, min(int(start), n - 1)), -(-n_trials // EIGHT)
    candidates = np.full(n_eights * EIGHT, seeds[0])
    wins = np.empty((n_eights, n), np.uint8)
    potentials, best = np.empty((n_eights, -(-n // _BLOCK), EIGHT)), 0
    with threads(n_jobs, space.work(EIGHT)) as team:
        for seed in range(k):
            if seed:
                current, candidates[:] = potentials[best // EIGHT, :, best % EIGHT], seeds[0]
                _draw(state.least, space.weights, current, rng.random(n_trials), candidates)
                candidates[n_trials:] = candidates[0]
            table = space.table(space.rows(candidates))
            for eight in range(n_eights):
                _set_safe(state, seeds[:seed], table, eight * EIGHT)
                scores = wins[eight], potentials[eight]
                _try(team, potentials.shape[1], state, table, eight * EIGHT, *scores)
            totals = potentials.sum(axis=1).ravel()
            best = int(totals.argmin())
            if not totals[best] < np.inf:
                raise NotFiniteError
            seeds[seed] = candidates[best]
            _adopt(team, potentials.shape[1], state, table, best, wins[best // EIGHT], seed)
    return seeds
