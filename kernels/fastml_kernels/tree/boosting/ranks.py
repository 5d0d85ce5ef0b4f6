"""Turn numbers into byte codes: 0 for NaN, and otherwise 1 plus the number of edges below.

A search table holds minus infinity and the edges in 16 rows of 16, and then the last of each row.
Two vector comparisons find the row and the place in it.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, helper
from fastml_kernels.runtime.vector import count_bits, load, mask_bits

MAX_EDGES = 254
TABLE = 272


def search_tables(edges: np.ndarray, dtype: Any) -> np.ndarray:
    """Arrange ascending edges (columns, 255), padded with infinity, for values of `dtype`."""
    with np.errstate(over="ignore"):
        rounded = edges.astype(dtype)
        # An edge rounded down parts the values of the narrower type in the same place.
        rounded = np.where(rounded > edges, np.nextafter(rounded, -np.inf), rounded)
    return frozen(
        np.hstack([np.full((len(edges), 1), -np.inf, dtype), rounded, rounded[:, 14::16]])
    )


@helper
def code_of(x: float, tables: np.ndarray, start: int) -> int:
    """Code x by the table that begins at `start`."""
    row = 16 * count_bits(mask_bits(load(tables, start + 256, 16) < x))
    return row + count_bits(mask_bits(load(tables, start + row, 16) < x))
