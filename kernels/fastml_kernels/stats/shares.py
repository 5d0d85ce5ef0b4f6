"""Run NumPy and BLAS calls side by side. Fixed shares keep results the same on any thread count."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastml_kernels.runtime import thread_count

_WORK_PER_THREAD = 2_000_000  # simple operations that repay starting a Python thread


def map_shares(
    function: Callable[[Any], Any], shares: Sequence[Any], work: float, n_jobs: int | None = None
) -> list[Any]:
    """Return the function of each share, in order; `work` estimates their operations in all."""
    useful = int(min(len(shares), work / _WORK_PER_THREAD))
    size = min(useful, thread_count(n_jobs)) if useful > 1 else 1
    if size == 1:
        return [function(share) for share in shares]
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(function, shares))
