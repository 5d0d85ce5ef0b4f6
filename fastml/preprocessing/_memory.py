"""Refuse an output that the machine cannot hold, before any of it is made."""

import contextlib
import functools
import os
import sys
from decimal import Decimal
from pathlib import Path


class OutputTooLargeError(MemoryError, ValueError):
    """NumPy reports an impossible size as the first of these, and scikit-learn as the second."""


@functools.cache
def _memory_bytes() -> int:
    """Return the machine's memory or its container's. Windows refuses the allocation itself."""
    limits = [sys.maxsize]
    if sys.platform != "win32":
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def require_room(n_rows: int, n_columns: int, n_bytes: int, remedy: str) -> None:
    """Raise if a table of this shape and size exceeds the memory."""
    if n_bytes > _memory_bytes():
        raise OutputTooLargeError(
            f"The output of {n_rows:,} x {n_columns:,} would need "
            f"{Decimal(n_bytes) / 2**30:,.1f} GiB, and the memory holds "
            f"{_memory_bytes() / 2**30:,.1f} GiB. {remedy}"
        )
