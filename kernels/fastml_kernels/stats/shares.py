"""Run NumPy and BLAS calls side by side. Fixed shares keep results the same on any thread count."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastml_kernels.runtime import thread_count

_SHARES = 16
_HELD_VALUES = 1 << 23
_WORK_PER_THREAD = 2_000_000  # simple operations that repay starting a Python thread


def cut(length: int, least: int, result_size: int = 1) -> list[slice]:
    """Cut a range into equal shares; into fewer if each gives a result of many values."""
    most = max(2, min(_SHARES, _HELD_VALUES // result_size))
    count = 1 << min(most, max(1, length // least)).bit_length() - 1
    return [slice(k * length // count, (k + 1) * length // count) for k in range(count)]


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
