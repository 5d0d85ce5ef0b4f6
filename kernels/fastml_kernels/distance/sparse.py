"""Distances between sparse rows.

The terms of a pair merge to total(x) + total(q) - 2 overlap(x, q), and only the features that
both hold overlap. A block of points is indexed by feature: a list for each rare one, and a dense
line for each common one. Either way a query adds the same terms in the same order, so a distance
does not depend on the block. An entry that cancels is measured again on its own.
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
    prefetch,
    splat,
    sqrt,
    stack_array,
    store,
    store_first,
    where,
)
from fastml_kernels.runtime.vector.packing import unfused

_U = np.uint64
_LANES = REGISTER_BYTES // 4
_LEAST_BLOCK, _MOST_BLOCK = 256, 1024
_COMMON = 8  # a feature that one point in this many holds gets a line
_LINE = 2**32 - 1
_AHEAD, _FEW_QUERIES = 4, 32
_CANCELLED = 1e-4
_SPARE_FEATURES = 1 << 16


@plugin
class _Product(NamedTuple):
    def add(self, overlap: Any, x: Any, q: float) -> Any:
        return overlap + unfused(x * q)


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
    # For each worker:
    spans: np.ndarray  # (features, 2), a list's (start, stop), or (line, _LINE); zero between tasks
    places: np.ndarray  # the lists' points, from 1 on
    values: np.ndarray
    lines: np.ndarray  # (lines, block)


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
def _index(sheet: _Sheet, worker: int, left: int, count: int) -> None:
    """Fill a worker's lists and lines from `count` points."""
    X, spans, lines = sheet.X, sheet.spans[worker], sheet.lines[worker]
    places, values = sheet.places[worker], sheet.values[worker]
    n_listed, n_lines = np.int64(1), 0
    for at in range(X.starts[left], X.starts[left + count]):
        spans[X.columns[at], 1] += 1
    for place in range(count):
        for at in range(X.starts[left + place], X.starts[left + place + 1]):
            span = spans[X.columns[at]]
            if span[0] == 0 and span[1] != _LINE:  # first seen, and span[1] is its count
                if span[1] * _COMMON >= lines.shape[1]:
                    for lane in range(0, lines.shape[1], _LANES):
                        store(lines[n_lines], lane, splat(0.0, _LANES))
                    span[0], span[1], n_lines = n_lines, _LINE, n_lines + 1
                else:
                    span[0], span[1], n_listed = n_listed, n_listed, n_listed + np.int64(span[1])
            if span[1] == _LINE:
                lines[span[0], _U(place)] = X.values[at]
            else:
                places[span[1]], values[span[1]] = place, X.values[at]
                span[1] += 1


@helper
def _add_overlaps(sheet: _Sheet, worker: int, q: int, sums: np.ndarray) -> None:
    Q, spans, lines = sheet.Q, sheet.spans[worker], sheet.lines[worker]
    places, values, last = sheet.places[worker], sheet.values[worker], _U(len(Q.columns) - 1)
    for at in range(Q.starts[q], Q.starts[q + 1]):
        prefetch(spans, 2 * Q.columns[minimum(at + _U(2 * _AHEAD), last)])
        ahead = spans[Q.columns[minimum(at + _U(_AHEAD), last)], 0]
        prefetch(places, ahead)
        prefetch(values, ahead)
        start, stop, value = spans[Q.columns[at], 0], spans[Q.columns[at], 1], Q.values[at]
        if stop == _LINE:
            for lane in range(0, lines.shape[1], _LANES):
                line = load(lines[start], lane, _LANES)
                store(sums, lane, sheet.overlap.add(load(sums, lane, _LANES), line, value))
        else:
            for entry in range(_U(start), _U(stop)):
                sums[places[entry]] = sheet.overlap.add(sums[places[entry]], values[entry], value)


@helper
def _finish(sheet: _Sheet, q: int, first: int, count: int, sums: np.ndarray) -> None:
    """Turn a query's overlaps with `count` points into distances, and leave them zero."""
    X, Q, out, metric = sheet.X, sheet.Q, sheet.out, sheet.metric
    for left in range(first, first + count, _LANES):
        n_left = first + count - left
        totals = load_first(X.totals, left, n_left, _LANES)
        overlap = load(sums, left - first, _LANES)
        store(sums, left - first, splat(0.0, _LANES))
        if sheet.angular:
            lengths = sqrt(totals * Q.totals[q])
            distances = 1 - where(lengths > 0, overlap / lengths, 0.0)
            distances, doubted = minimum(maximum(distances, 0.0), 2.0), _U(0)
        else:
            merged = totals + Q.totals[q] - 2 * overlap
            distances = metric.finish(merged, sheet.unscale)
            doubted = mask_bits(merged < (totals + Q.totals[q]) * _CANCELLED)
        if n_left >= _LANES:
            store(out, q * out.shape[1] + left, convert(distances, out))
        else:
            store_first(out, q * out.shape[1] + left, n_left, convert(distances, out))
        while doubted and lowest_bit(doubted) < n_left:
            i = left + lowest_bit(doubted)
            out[q, i] = metric.finish(_merged_terms(metric.norm, X, i, Q, q), sheet.unscale)
            doubted &= doubted - _U(1)


@parallel
def _fill(task: int, worker: int, sheet: _Sheet, first_block: int, n_parts: int) -> None:
    X, (m, n), size = sheet.X, sheet.out.shape, sheet.lines.shape[2]
    block, part = divmod(task, n_parts)
    left = (first_block + block) * size
    count, sums = min(size, n - left), stack_array(_MOST_BLOCK, np.float64)
    _index(sheet, worker, left, count)
    for lane in range(0, size, _LANES):
        store(sums, lane, splat(0.0, _LANES))
    for q in range(part * m // n_parts, (part + 1) * m // n_parts):
        _add_overlaps(sheet, worker, q, sums)
        _finish(sheet, q, left, count, sums)
    for at in range(X.starts[left], X.starts[left + count]):
        sheet.spans[worker, X.columns[at], 0] = sheet.spans[worker, X.columns[at], 1] = 0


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
        if m < min(n, _FEW_QUERIES):  # indexing costs more than a pass over the rows
            turned = np.empty((n, m), out.dtype)
            self.distances(team, X, Q, turned)
            out[:] = turned.T
            return
        size = min(n, _MOST_BLOCK, max(_LEAST_BLOCK, -(-n // team.size)))
        size = -(-size // _LANES) * _LANES
        n_values = int(np.diff(X.starts[np.r_[0:n:size, n]]).max())
        n_lines = min(self._width, n_values * _COMMON // size)
        sheet = _Sheet(
            *(self._metric, self._overlap, self._angular, 1 / self._scale, X, Q, out),
            np.zeros((team.size, self._width, 2), np.uint32),
            np.empty((team.size, n_values + 1), np.uint16),
            np.empty((team.size, n_values + 1)),
            aligned_empty((team.size, n_lines, size), np.float64),
        )
        n_blocks = -(-n // size)
        n_parts = -(-team.size // n_blocks)
        for start, stop in paced(n_blocks, team.size):
            _fill(team, (stop - start) * n_parts, sheet, start, n_parts)
