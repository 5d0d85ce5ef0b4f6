"""Distances between sparse rows.

The terms of a pair merge to total(x) + total(q) - 2 overlap(x, q), and only the features that
both hold overlap. A few points are spread over the lanes of a table with one line for each
feature that any of them holds; each query then adds one line for each of its values. An entry
that cancels is measured again on its own.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.distance.coding import unit_scale
from fastml_kernels.distance.metrics import EUCLIDEAN, CosineMetric
from fastml_kernels.distance.norms import SquareNorm, SumNorm
from fastml_kernels.runtime import (
    Team,
    aligned_empty,
    frozen,
    helper,
    kernel,
    paced,
    parallel,
    plugin,
)
from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector import (
    convert,
    load,
    load_first,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    store_first,
    where,
)

_U = np.uint64
_LANES = REGISTER_BYTES // 2
_CANCELLED = 1e-4
_SPARE_FEATURES = 1 << 16


@plugin
class _Product(NamedTuple):
    def add(self, overlap: Any, x: Any, q: float) -> Any:
        return overlap + x * q


@plugin
class _SharedLength(NamedTuple):
    def add(self, overlap: Any, x: Any, q: float) -> Any:
        return overlap + abs(minimum(maximum(x, minimum(q, 0.0)), maximum(q, 0.0)))


class CsrRows(NamedTuple):
    """Rows, and the merged terms of each."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    totals: np.ndarray


def cut(rows: CsrRows, start: int, stop: int) -> CsrRows:
    """Return a view of some rows."""
    return rows._replace(starts=rows.starts[start : stop + 1], totals=rows.totals[start:stop])


class _Sheet(NamedTuple):
    metric: Any
    overlap: Any
    angular: bool
    unscale: float
    X: CsrRows
    Q: CsrRows
    out: np.ndarray
    lines: np.ndarray  # (workers, features), each one's line in the table, or 0
    tables: np.ndarray  # (workers, lines, _LANES); line 0 stays zero


@kernel
def _total_rows(norm: Any, values: np.ndarray, starts: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(totals)):
        merged = 0.0
        for at in range(starts[i], starts[i + 1]):
            merged += norm.term(values[at])
        totals[i] = merged


def csr_rows(norm: Any, values: np.ndarray, columns: np.ndarray, starts: np.ndarray) -> CsrRows:
    """Wrap the three arrays of a checked CSR array with fewer than 2**31 columns."""
    values, starts = frozen(values, np.float64), frozen(starts, np.uint64)
    totals = np.empty(len(starts) - 1)
    _total_rows(norm, values, starts, totals)
    return CsrRows(values, frozen(frozen(columns, np.int32).view(np.uint32)), starts, totals)


@helper
def _merged_terms(norm: Any, X: CsrRows, i: int, Q: CsrRows, q: int) -> float:
    a, a_end, b, b_end = X.starts[i], X.starts[i + 1], Q.starts[q], Q.starts[q + 1]
    merged = 0.0
    while a < a_end or b < b_end:
        in_x = b == b_end or (a < a_end and X.columns[a] <= Q.columns[b])
        in_q = a == a_end or (b < b_end and Q.columns[b] <= X.columns[a])
        merged += norm.term((X.values[a] if in_x else 0.0) - (Q.values[b] if in_q else 0.0))
        a, b = a + _U(in_x), b + _U(in_q)
    return merged


@helper
def _spread(X: CsrRows, left: int, count: int, lines: np.ndarray, table: np.ndarray) -> None:
    used = 0
    for lane in range(count):
        for at in range(X.starts[left + lane], X.starts[left + lane + 1]):
            column = X.columns[at]
            if not lines[column]:
                used += 1
                lines[column] = used
                store(table, used * _LANES, splat(0.0, _LANES))
            table[lines[column], _U(lane)] = X.values[at]


@parallel
def _fill(task: int, worker: int, sheet: _Sheet, first_group: int, n_parts: int) -> None:
    X, Q, out, metric = sheet.X, sheet.Q, sheet.out, sheet.metric
    lines, table, (m, n) = sheet.lines[worker], sheet.tables[worker], out.shape
    group, part = divmod(task, n_parts)
    left = (first_group + group) * _LANES
    count = min(_LANES, n - left)
    _spread(X, left, count, lines, table)
    totals = load_first(X.totals, left, count, _LANES)
    for q in range(part * m // n_parts, (part + 1) * m // n_parts):
        overlap = splat(0.0, _LANES)
        for at in range(Q.starts[q], Q.starts[q + 1]):
            x = load(table, lines[Q.columns[at]] * _LANES, _LANES)
            overlap = sheet.overlap.add(overlap, x, Q.values[at])
        if sheet.angular:
            lengths = sqrt(totals * Q.totals[q])
            distances = 1 - where(lengths > 0, overlap / lengths, 0.0)
            distances, doubted = minimum(maximum(distances, 0.0), 2.0), _U(0)
        else:
            merged = totals + Q.totals[q] - 2 * overlap
            distances = metric.finish(merged, sheet.unscale)
            doubted = mask_bits(merged < (totals + Q.totals[q]) * _CANCELLED)
        store_first(out, q * n + left, count, convert(distances, out))
        while doubted and lowest_bit(doubted) < count:
            i = left + lowest_bit(doubted)
            out[q, i] = metric.finish(_merged_terms(metric.norm, X, i, Q, q), sheet.unscale)
            doubted &= doubted - _U(1)
    for at in range(X.starts[left], X.starts[left + count]):
        lines[X.columns[at]] = 0


class SparseSpace:
    """Measures rows against those of one checked CSR array, which are its `points`."""

    def __init__(self, metric: Any, X: Any) -> None:
        if type(metric.norm) not in (SquareNorm, SumNorm):
            raise ValueError(
                "Sparse input takes the euclidean, sqeuclidean, manhattan and cosine metrics."
            )
        self._angular = isinstance(metric, CosineMetric)
        self._metric = EUCLIDEAN if self._angular else metric
        self._overlap = _Product() if isinstance(metric.norm, SquareNorm) else _SharedLength()
        size = float(max(X.data.max(initial=0), -X.data.min(initial=0)))
        self._scale = 1.0 if 1e-50 < size < 1e50 else unit_scale(size)
        self._held = np.unique(X.indices) if X.shape[1] > X.nnz + _SPARE_FEATURES else None
        self._width = X.shape[1] if self._held is None else 2 * len(self._held) + 1
        self.points = self.rows(X)

    def rows(self, Q: Any) -> CsrRows:
        """Return the rows of a checked CSR array in the form that `distances` takes."""
        Q = scipy.sparse.csr_array(Q)
        Q = Q if Q.has_sorted_indices else Q.sorted_indices()
        values, columns = frozen(Q.data, np.float64), Q.indices
        if self._held is not None:  # held features get odd numbers, and the gaps between them even
            columns = sum(np.searchsorted(self._held, columns, side) for side in ("left", "right"))
        if self._scale != 1:
            values = values * self._scale
        rows = csr_rows(self._metric.norm, values, columns, Q.indptr)
        if not rows.totals.max() < 1e150:
            raise ValueError("The sparse input holds NaN, infinity or values too large to square.")
        return rows

    def distances(self, team: Team, Q: CsrRows, X: CsrRows, out: np.ndarray) -> None:
        """Fill out[q, i]. One of Q and X is `points` or a `cut` of them."""
        m, n = out.shape
        if m < min(n, _LANES):  # spreading costs more than a pass over the rows
            turned = np.empty((n, m), out.dtype)
            self.distances(team, X, Q, turned)
            out[:] = turned.T
            return
        n_lines = int(np.diff(X.starts[np.r_[0:n:_LANES, n]]).max())
        lines = np.zeros((team.size, self._width), np.uint32)
        tables = aligned_empty((team.size, min(n_lines, self._width) + 1, _LANES), np.float64)
        tables[:, 0] = 0
        kind = self._metric, self._overlap, self._angular, 1 / self._scale
        sheet, n_groups = _Sheet(*kind, X, Q, out, lines, tables), -(-n // _LANES)
        n_parts = team.size if n_groups < 4 * team.size else 1
        for start, stop in paced(n_groups, 4 * team.size):
            _fill(team, (stop - start) * n_parts, sheet, start, n_parts)
