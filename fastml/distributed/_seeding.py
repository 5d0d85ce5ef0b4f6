"""Greedy k-means++ over shards, with the draws that one machine would make."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from fastml._validation import require_finite
from fastml.cluster._base import dense_rows
from fastml.distributed._held import HeldTable, locate
from fastml.distributed._shard import Shard
from fastml_kernels.distance.kmeans.seeding import Seeder, choose_seeds, count_trials
from fastml_kernels.distance.kmeans.space import Space
from fastml_kernels.runtime import SERIAL

# How many seeds there are, and the last few of them: a shard remembers the others.
Seeds = tuple[int, np.ndarray]


def space_of(shard: Shard) -> Space:
    """Return a shard's rows as k-means reads them."""
    if "space" not in shard.cache:
        shard.cache["space"] = Space(shard.X, shard.weights)
    return shard.cache["space"]


class _Seeded:
    """A shard's `Seeder`, which catches up with the seeds that it is told of."""

    def __init__(self, shard: Shard, k: int) -> None:
        self.space = space_of(shard)
        self.seeder = Seeder(self.space, k, count_trials(k))
        self.seeds, self.candidates = np.zeros((k, self.space.d)), np.empty((0, self.space.d))

    @staticmethod
    def at(shard: Shard, k: int, seeds: Seeds) -> "_Seeded | None":
        """Return None if the shard lacks seeds that are not among those given."""
        count, last = seeds
        if count == 0 or "seeder" not in shard.cache:
            shard.cache["seeder"] = _Seeded(shard, k)
        own = shard.cache["seeder"]
        if own.seeder.n_seeds < count - len(last):
            return None
        for seed in last[len(last) - (count - own.seeder.n_seeds) :]:
            if not (own.candidates == seed).all(axis=1).any():
                own.score(seed[None])
            own.seeds[own.seeder.n_seeds] = own.space.inner(seed[None])
            own.seeder.adopt(SERIAL, int((own.candidates == seed).all(axis=1).argmax()))
            own.candidates = own.candidates[:0]
        return own

    def score(self, candidates: np.ndarray) -> np.ndarray:
        space, count, self.candidates = self.space, self.seeder.n_seeds, candidates
        seeds = space.as_points(self.seeds[: max(count, 1)])
        found = self.seeder.score(SERIAL, space.inner(candidates), seeds, np.arange(count))
        return found / space.scale / space.scale


def _score(k: int, seeds: Seeds, candidates: np.ndarray, shard: Shard) -> np.ndarray | None:
    own = _Seeded.at(shard, k, seeds)
    potentials = None if own is None else own.score(candidates)
    if potentials is not None and not potentials.min() < np.inf:
        require_finite(shard.X)
    return potentials


def _draw(k: int, seeds: Seeds, shard: Shard, shares: np.ndarray) -> np.ndarray | None:
    own = _Seeded.at(shard, k, seeds)
    return None if own is None else dense_rows(shard.X, own.seeder.draw(shares, 0))


class _SharedSeeder:
    def __init__(self, held: HeldTable, k: int) -> None:
        self._held, self._k = held, k
        self._amounts: dict[int, float] = {}
        self.seeds: list[np.ndarray] = []

    def _candidates(self, shares: np.ndarray) -> np.ndarray:
        if not self.seeds:
            row = self._held.rows_at(shares).X
            require_finite(row)
            return row.toarray() if scipy.sparse.issparse(row) else row
        if not self._amounts:  # every row lies on a seed
            return self.seeds[0][None]
        split, order = locate(shares, self._amounts)
        rows = self._caught_up(
            lambda *given: self._held.ask(functools.partial(_draw, *given), split)
        )
        return np.concatenate(rows)[order]

    def _caught_up(self, ask: Any) -> list[Any]:
        """Ask with the last seed alone and, while a shard that has moved needs them, with all."""
        count = len(self.seeds)
        answers = ask(self._k, (count, np.array(self.seeds[-1:])))
        if any(answer is None for answer in answers):
            return ask(self._k, (count, np.array(self.seeds)))
        return answers

    def try_draws(self, shares: np.ndarray) -> np.ndarray:
        self._drawn = drawn = self._candidates(shares)

        def score(k: int, seeds: Seeds) -> list[Any]:
            return list(self._held.each(functools.partial(_score, k, seeds, drawn)).values())

        self._potentials = np.array(self._caught_up(score))
        return self._potentials.sum(axis=0)

    def adopt(self, best: int) -> None:
        amounts = zip(self._held.masses, self._potentials[:, best], strict=True)
        self._amounts = {number: amount for number, amount in amounts if amount > 0}
        self.seeds.append(self._drawn[best])


def greedy_centres(held: HeldTable, k: int, rng: Any) -> np.ndarray:
    """Return k rows to start from."""
    seeder = _SharedSeeder(held, k)
    choose_seeds(seeder.try_draws, seeder.adopt, k, count_trials(k), rng)
    return np.array(seeder.seeds)
