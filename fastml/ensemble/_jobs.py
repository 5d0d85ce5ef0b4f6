"""Spread calls on members over the cores, when they are long enough to repay it."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from sklearn import get_config, set_config
from sklearn.utils.parallel import Parallel, delayed

from fastml_kernels.runtime import thread_count, threads

_WORTH_A_THREAD = 0.002  # seconds in one call; below it, threads only contend for the GIL
_WORTH_PROCESSES = 3.0  # seconds in all remaining calls; each process must import its libraries
_CALLS_PER_THREAD = 4  # with fewer, fastml's members keep the cores busier on their own


def is_fastml(member: Any) -> bool:
    """Tell whether a member, and all that it wraps, starts its own threads and frees the GIL."""
    parts = [member, *nested_estimators(member)]
    return all(type(part).__module__.startswith("fastml.") for part in parts)


def nested_estimators(member: Any) -> list[Any]:
    """Return the estimators that a member holds, at any depth."""
    return [value for value in member.get_params().values() if hasattr(value, "fit")]


def map_on_threads(call: Callable[[Any], Any], items: Sequence, n_jobs: int | None) -> Iterator:
    """Yield `call(item)` in order; for predictions, and for fits of fastml's members."""
    for done, item in enumerate(items, 1):
        began = time.perf_counter()
        result = call(item)
        slow = time.perf_counter() - began > _WORTH_A_THREAD
        yield result
        if slow and 1 < thread_count(n_jobs) <= (len(items) - done) / _CALLS_PER_THREAD:
            # While this thread holds the team, the members' own kernels stay serial.
            with threads(n_jobs) as team:
                yield from _pooled(call, items[done:], team.size)
            return


def _pooled(call: Callable[[Any], Any], items: Sequence, n_threads: int) -> Iterator:
    """Keep only a few results waiting. joblib's threads would poll for them, 10 ms at a time."""
    settings = get_config()  # scikit-learn keeps them for each thread
    pool = ThreadPoolExecutor(n_threads, initializer=lambda: set_config(**settings))
    waiting: deque[Future] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(call, item))
            if len(waiting) > 2 * n_threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on_processes(call: Callable[[Any], Any], items: Sequence, n_jobs: int | None) -> Iterator:
    """Yield `call(item)` in order; for fits of other members, some of which share one generator.

    With `n_jobs=None`, processes start only once the calls have proved slow.
    """
    done, began = 0, time.perf_counter()
    while n_jobs is None and done < len(items):
        yield call(items[done])
        done += 1
        left = len(items) - done
        if left > 1 and (time.perf_counter() - began) / done * left > _WORTH_PROCESSES:
            break
    if done < len(items):
        pool = Parallel(min(thread_count(n_jobs), len(items) - done), return_as="generator")
        yield from pool(delayed(call)(item) for item in items[done:])
