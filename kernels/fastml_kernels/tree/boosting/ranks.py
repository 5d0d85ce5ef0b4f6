"""Turn numbers into byte codes: 0 for NaN, and otherwise 1 plus the number of edges below."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, helper
from fastml_kernels.runtime.vector import (
    convert,
    gather,
    load,
    permute,
    splat,
    store,
    where,
)

MAX_EDGES = 254
LANES = 16
_DEPTH = 8
# Place p of a search table has its children at 2 p and 2 p + 1.
_HEAP_ORDER = [0] + [
    (2 * place + 1 << _DEPTH - 1 - level) - 1
    for level in range(_DEPTH)
    for place in range(1 << level)
]


def search_tables(edges: np.ndarray, dtype: Any) -> np.ndarray:
    """Arrange ascending edges (columns, 255), padded with infinity, for values of `dtype`."""
    with np.errstate(over="ignore"):
        rounded = edges.astype(dtype)
    # An edge rounded down parts the values of the narrower type in the same place.
    return frozen(
        np.where(rounded > edges, np.nextafter(rounded, -np.inf), rounded)[:, _HEAP_ORDER]
    )


@helper
def rank_values(
    values: np.ndarray, offsets: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    """Code `values[offsets]` by one search table. There is a multiple of LANES of them."""
    top = load(table, 0, LANES)
    for at in range(0, len(offsets), LANES):
        x, place = gather(values, load(offsets, at, LANES)), splat(np.int32(1), LANES)
        for _ in range(4):
            place = where(x > permute(top, place), place + place + 1, place + place)
        for _ in range(4, _DEPTH):
            place = where(x > gather(table, place), place + place + 1, place + place)
        store(out, at, convert(where(x == x, place + 1, 0), np.uint8))  # noqa: PLR0124
