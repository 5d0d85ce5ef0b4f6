"""Kernel values of rows against columns, and their weighted sums: all of a machine's heavy work."""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm.similarity import FAR, RBF, apply_function
from fastml_kernels.descent.svm.tables import CHUNK, values_at
from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import convert, lanes, load, splat, total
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
            own = 0.0
        apply_function(columns.function, scratch, start, count, own)


@inline
def add_sums(scratch: Any, n_rows: int, span: Any, coefs: Any, out: Any) -> None:
    """Add to each row's entry of `out` its values in the range `span` times their coefficients.

    `coefs` is (array, offset of the chunk's first column) and `out` is (array, offset, step).
    """
    (weights, first), (sums, at, step), last = coefs, out, n_rows - 1
    for r in range(0, n_rows, 4):
        p, q = values_at(scratch, r), values_at(scratch, min(r + 1, last))
        s, t = values_at(scratch, min(r + 2, last)), values_at(scratch, min(r + 3, last))
        a = b = c = d = splat(convert(0, scratch), lanes(scratch))
        for j in range(span[0], span[1], lanes(scratch)):
            weight = load(weights, first + j)
            a += load(scratch, p + j) * weight
            b += load(scratch, q + j) * weight
            c += load(scratch, s + j) * weight
            d += load(scratch, t + j) * weight
        totals = total(a), total(b), total(c), total(d)
        for k in range(min(4, n_rows - r)):
            sums[np.uint64(at + (r + k) * step)] += totals[k]
