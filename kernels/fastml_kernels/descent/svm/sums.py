"""Kernel values of rows against columns, and their weighted sums: all of a machine's heavy work."""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm.similarity import FAR, RBF, apply_function
from fastml_kernels.descent.svm.tables import CHUNK, values_at
from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import convert, lanes, load, splat, store, total
from fastml_kernels.runtime.vector.flat import load_one

_NEGLIGIBLE = -80.0  # a binary exponent


@helper
def _remeasure(table: Any, columns: Any, row: Any, i: int, at: int, count: int) -> None:
    """Redo from differences the RBF exponents of a far row that are not plainly negligible."""
    first, scale = len(row) - CHUNK, columns.function.scale
    own = np.float64(row[first - 1])
    for c in range(count):
        exponent = row[first + c] + own
        if not exponent < _NEGLIGIBLE + 1e-4 * own:
            exponent = -0.5 * scale * scale * table.distance(i, columns.points, columns.ids[at + c])
        row[first + c] = exponent


@helper
def fill(
    table: Any, columns: Any, scratch: Any, worker: int, ids: Any, at: int, count: int
) -> None:
    """Write into `scratch` the kernel values of a block of rows and up to `CHUNK` columns."""
    table.products(columns, scratch, worker, ids, at, count)
    for r in range(len(ids)):
        start = values_at(scratch, r)
        own = np.float64(load_one(scratch, start - 1))
        if columns.function.kind == RBF and own < -FAR:
            _remeasure(table, columns, scratch[r], ids[r], at, count)
            own = np.float64(0)
        apply_function(columns.function, scratch, start, count, own)


@helper
def add_sums(
    scratch: Any,
    n_rows: int,
    low: int,
    high: int,
    coefs: Any,
    first: int,
    out: Any,
    at: int,
    step: int,
) -> None:
    """Add to out[at + row * step] a row's values from `low` to `high` times their coefficients.

    Those of the chunk start at coefs[first]. Rows are read in fours.
    """
    stride = scratch.shape[1]
    for r in range(0, n_rows, 4):
        a = b = c = d = splat(convert(0, scratch), lanes(scratch))
        for j in range(low, high, lanes(scratch)):
            weight, place = load(coefs, first + j), values_at(scratch, r) + j
            a += load(scratch, place) * weight
            b += load(scratch, place + stride) * weight
            c += load(scratch, place + 2 * stride) * weight
            d += load(scratch, place + 3 * stride) * weight
        totals = total(a), total(b), total(c), total(d)
        for k in range(4):
            if r + k < n_rows:
                to = at + (r + k) * step
                store(out, to, load(out, to, 1) + totals[k])
