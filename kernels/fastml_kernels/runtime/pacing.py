"""Cut long work into calls short enough for Ctrl-C and progress bars."""

import time
from collections.abc import Iterator

_SECONDS = 0.1
_MOST_GROWTH = 8


def paced(total: int, first: int = 1) -> Iterator[tuple[int, int]]:
    """Yield ranges (start, stop) that cover `total` items and take about 0.1 s each.

    Their sizes are multiples of `first`, the size of the first. They follow the clock, so a
    result must not depend on them.
    """
    start, multiple = 0, 1
    while start < total:
        stop = min(total, start + multiple * first)
        began = time.perf_counter()
        yield start, stop
        elapsed = max(time.perf_counter() - began, 1e-9)
        start, multiple = stop, max(1, int(multiple * min(_MOST_GROWTH, _SECONDS / elapsed)))
