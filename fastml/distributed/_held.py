"""Shards that stay on the workers, for algorithms of many passes.

A pass is one message to every worker, which costs a sixth of a round of Dask tasks and leaves
each shard beside its cache. Dask still owns the shards: it computes again those of a lost worker,
and the pass is then repeated. A function must therefore give the same result when it runs twice.
"""

import asyncio
import collections
import functools
import operator
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import wait

from fastml.distributed._shard import Shard, join_shards
from fastml.distributed._table import Merge, Table, fold

_PATIENCE = 8  # failures of one pass, before the cluster counts as broken
_MOVED = "moved"


class Size(NamedTuple):
    """Of one shard."""

    n_rows: int
    mass: float
    n_bytes: int


def _size(shard: Shard) -> Size:
    return Size(shard.n_rows, shard.mass, shard.__sizeof__())


def _prepared(prepare: Callable[[Shard], Shard] | None, shard: Shard) -> Shard:
    return prepare(shard) if prepare and shard.n_rows else Shard(shard.X, shard.y, shard.weights)


async def _visit(job: tuple[Any, ...], dask_worker: Any) -> Any:
    """Run a function on this worker's shards, on its own threads, and merge the results."""
    name, plan, function, merge = job
    free, loop = asyncio.Semaphore(dask_worker.state.nthreads), asyncio.get_running_loop()

    async def one(number: int) -> Any:
        async with free:  # a spilled shard is read only when its turn comes
            shard = dask_worker.data.get((name, number))
            if shard is None:
                return _MOVED
            return await loop.run_in_executor(dask_worker.executor, function, number, shard)

    numbers = plan.get(dask_worker.address, ())
    tasks, total = collections.deque(asyncio.create_task(one(number)) for number in numbers), None
    try:
        while tasks:
            if (part := await tasks.popleft()) is _MOVED:
                return None
            total = fold(merge, total, part)
    finally:  # the next pass must not overlap this one
        await asyncio.gather(*tasks, return_exceptions=True)
    return [total]


def _ignoring_number(function: Callable[[Shard], Any], _: int, shard: Shard) -> Any:
    return function(shard)


def _by_number(function: Any, arguments: dict | None, number: int, shard: Shard) -> dict:
    return {number: function(shard) if arguments is None else function(shard, arguments[number])}


def _rows_at(shard: Shard, shares: np.ndarray) -> Shard:
    if shard.weights is None:
        return shard.take(np.minimum(shares * shard.n_rows, shard.n_rows - 1).astype(np.intp))
    running = np.cumsum(shard.weights)
    rows = np.searchsorted(running, shares * running[-1], "right")
    return shard.take(np.minimum(rows, np.flatnonzero(shard.weights)[-1]))


def locate(shares: np.ndarray, amounts: dict[int, float]) -> tuple[dict[int, Any], np.ndarray]:
    """Split shares of a running total into shares of each shard's amount, which is positive.

    Also returns the order that takes the shards' answers, end to end, back to that of `shares`.
    """
    numbers, sizes = list(amounts), np.array(list(amounts.values()))
    ends = np.cumsum(sizes)
    points = shares * ends[-1]
    owners = np.minimum(np.searchsorted(ends, points, "right"), len(ends) - 1)
    within = np.clip((points - (ends - sizes)[owners]) / sizes[owners], 0.0, 1.0)
    split = {numbers[owner]: within[owners == owner] for owner in np.unique(owners)}
    return split, np.argsort(np.argsort(owners, kind="stable"))


class HeldTable:
    """Computes a table's shards and keeps them. `sizes` describes those with rows, by number."""

    def __init__(self, table: Table, prepare: Callable[[Shard], Shard] | None = None) -> None:
        self.client, self._name = table.client, f"shard-{uuid.uuid4().hex}"
        make = dask.delayed(functools.partial(_prepared, prepare), name="prepare")
        lazy = [make(shard, dask_key_name=(self._name, i)) for i, shard in enumerate(table.shards)]
        lazy += [dask.delayed(_size)(shard) for shard in lazy]
        futures = self.client.compute(lazy, optimize_graph=False)
        sizes = self.client.gather(futures[len(table.shards) :])
        self.sizes: dict[int, Size] = {i: size for i, size in enumerate(sizes) if size.n_rows}
        self.futures = {number: futures[number] for number in self.sizes}
        self.masses = {number: size.mass for number, size in self.sizes.items() if size.mass}
        if not self.masses:
            raise ValueError("X has no row of positive weight.")
        self.n_rows = sum(size.n_rows for size in sizes)
        self._homes: dict[int, str] = {}

    def total(self, function: Callable[[Shard], Any], merge: Merge) -> Any:
        """Return the merged results of a function on each shard that has weight."""
        return self._run(functools.partial(_ignoring_number, function), merge, self.masses)

    def each(self, function: Callable[[Shard], Any], numbers: Any = None) -> dict[int, Any]:
        """Return a function's results by number, by default for all shards that have weight."""
        job = functools.partial(_by_number, function, None)
        return dict(sorted(self._run(job, operator.or_, numbers or self.masses).items()))

    def ask(self, function: Callable[[Shard, Any], Any], arguments: dict[int, Any]) -> list[Any]:
        """Return function(shard, argument) for the numbered shards, in their order."""
        job = functools.partial(_by_number, function, arguments)
        return [result for _, result in sorted(self._run(job, operator.or_, arguments).items())]

    def rows_at(self, shares: np.ndarray) -> Shard:
        """Return the rows at some shares of the running weight."""
        split, order = locate(shares, self.masses)
        return join_shards(*self.ask(_rows_at, split)).take(order)

    def _find_homes(self) -> None:
        wait(list(self.futures.values()))
        for future in self.futures.values():
            if future.status in ("error", "cancelled"):
                future.result()
        holders = self.client.who_has(list(self.futures.values()))
        self._homes, load = {}, collections.Counter[str]()
        for number, future in self.futures.items():
            if holders.get(future.key):
                home = self._homes[number] = min(holders[future.key], key=load.__getitem__)
                load[home] += self.sizes[number].n_rows

    def _run(self, function: Callable[[int, Shard], Any], merge: Merge, numbers: Any) -> Any:
        failure = None
        for attempt in range(_PATIENCE):
            if attempt or not self._homes:
                time.sleep(0.02 * (2**attempt - 1))  # for the scheduler to notice a loss
                self._find_homes()
            if not self._homes.keys() >= set(numbers):
                continue
            plan: dict[str, list[int]] = {}
            for number in numbers:
                plan.setdefault(self._homes[number], []).append(number)
            # Asking by address would wait for a lost worker until the connection times out.
            replies = self.client.run(
                _visit, (self._name, plan, function, merge), on_error="return"
            )
            parts = [replies.get(address) for address in plan]
            for part in parts:
                if isinstance(part, Exception) and not isinstance(failure := part, OSError):
                    raise part
            if all(isinstance(part, list | tuple) for part in parts):
                return fold(merge, *(part[0] for part in parts))
        raise RuntimeError(f"Workers were lost in {_PATIENCE} tries of one pass.") from failure
