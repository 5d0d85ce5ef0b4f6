"""A process for each library, since idle thread pools spin and slow their neighbours."""

import collections
import contextlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

Pools = dict[str, ProcessPoolExecutor]


def _end_workers() -> None:
    for worker in multiprocessing.active_children():
        worker.terminate()


@contextlib.contextmanager
def library_processes() -> Iterator[Pools]:
    """Yield a mapping from a library's name to its process, which starts on first use."""
    spawn = multiprocessing.get_context("spawn")
    pools: Pools = collections.defaultdict(lambda: ProcessPoolExecutor(1, spawn))
    yield pools
    for pool in pools.values():
        pool.submit(_end_workers)  # joblib's idle workers would hold the exit up for minutes
        pool.shutdown()
