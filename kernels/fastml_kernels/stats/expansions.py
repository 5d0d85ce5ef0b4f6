"""Features made from features: monomials, and Gaussian or sigmoid basis functions.

Monomials come by degree and then in dictionary order. Those of one degree whose first factor is
x[j] are therefore x[j] times a contiguous tail of the degree before.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, helper, parallel, plugin, threads
from fastml_kernels.runtime.vector import exp, lanes, load, maximum, store, where
from fastml_kernels.stats.columnwise import map_columns
from fastml_kernels.stats.rows import make_rows
from fastml_kernels.stats.tables import as_table

_SPARE = 16  # a vector may run past the end of a row
_SCRATCH_VALUES = 4096
_TASK_VALUES = 1 << 19


class Monomials(NamedTuple):
    """The constant if `bias`, then the products of `lowest` to `highest` factors; lowest >= 1."""

    lowest: int
    highest: int
    distinct: bool  # no factor occurs twice
    bias: bool

    def count(self, n_factors: int) -> int:
        """Return how many monomials there are."""
        if self.distinct:
            degrees = range(self.lowest, min(self.highest, n_factors) + 1)
            return self.bias + sum(math.comb(n_factors, degree) for degree in degrees)
        up_to = (math.comb(n_factors + top, n_factors) for top in (self.highest, self.lowest - 1))
        return self.bias + max(0, next(up_to) - next(up_to))

    def with_lower(self) -> "Monomials":
        """Return these monomials and all that they are built from."""
        return self._replace(lowest=1, bias=True)

    def segments(self, n_factors: int) -> np.ndarray:
        """Return (source, target, length) within `with_lower`, for each degree and first factor."""
        highest = min(self.highest, n_factors) if self.distinct else self.highest
        table = np.zeros((highest, n_factors, 3), np.int64)
        sources, end = np.zeros(n_factors, np.int64), 1
        for level in table:
            lengths = end - sources
            targets = end + np.cumsum(lengths) - lengths
            level[:] = np.column_stack([sources, targets, lengths])
            sources, end = targets + lengths * self.distinct, end + lengths.sum()
        return table

    def powers(self, n_factors: int) -> np.ndarray:
        """Return the exponent of each factor in each monomial."""
        table = np.zeros((self.with_lower().count(n_factors), n_factors), np.int64)
        for level in self.segments(n_factors).tolist():
            for j, (source, target, length) in enumerate(level):
                table[target : target + length] = table[source : source + length]
                table[target : target + length, j] += 1
        return np.delete(table, slice(self.bias, len(table) - self.count(n_factors) + self.bias), 0)


@helper
def _multiply_out(X: Any, first: int, count: int, segments: Any, block: Any) -> None:
    width, stride = lanes(block), block.shape[1]
    for r in range(count):
        block[r, 0] = 1
        for j in range(np.uint64(X.shape[1] if len(segments) else 0)):
            block[np.uint64(r), j + np.uint64(1)] = X[np.uint64(first + r), j]
    for degree in range(1, len(segments)):
        for j in range(X.shape[1]):
            source, target, length = segments[degree, j]
            for r in range(count):
                factor = block[np.uint64(r), np.uint64(j + 1)]
                for at in range(r * stride, r * stride + length, width):
                    store(block, at + target, load(block, at + source) * factor)


@parallel
def _expand_dense(task: int, worker: int, X: Any, plan: Any, scratch: Any, out: Any) -> None:
    """`out` is flat, and holds the result by row or `by_column`."""
    segments, bias, by_column, task_rows = plan
    block, n_rows, n_out = scratch[worker], len(X), len(out) // len(X)
    skipped, stop = block.shape[1] - _SPARE - n_out, min(n_rows, (task + 1) * task_rows)
    for first in range(task * task_rows, stop, len(block)):
        count = min(len(block), stop - first)
        _multiply_out(X, first, count, segments, block)
        for r in range(count if bias else 0):
            block[r, skipped] = 1
        if by_column:
            for k in range(n_out):
                for r in range(count):
                    value = block[np.uint64(r), np.uint64(skipped + k)]
                    out[np.uint64(k * n_rows + first + r)] = value
        else:
            for r in range(count):
                row, kept = out[(first + r) * n_out :], block[r, skipped:]
                for k in range(n_out):
                    row[np.uint64(k)] = kept[np.uint64(k)]


def dense_monomials(
    X: np.ndarray, terms: Monomials, by_column: bool = False, n_jobs: int | None = None
) -> np.ndarray:
    """Return the monomials of each row, in C order or else in Fortran order."""
    X = as_table(X)
    n_rows, n_factors = X.shape
    out = np.empty((n_rows, terms.count(n_factors)), X.dtype, "F" if by_column else "C")
    if not out.size:
        return out
    stride = terms.with_lower().count(n_factors) + _SPARE
    height = min(n_rows, max(1, _SCRATCH_VALUES * (16 if by_column else 1) // stride))
    task_rows = max(height, min(_TASK_VALUES // stride, n_rows // 8))
    plan = terms.segments(n_factors), terms.bias, by_column, task_rows
    with threads(n_jobs, n_rows * stride) as team:
        scratch = np.zeros((team.size, height, stride), X.dtype)
        _expand_dense(team, -(-n_rows // task_rows), X, plan, scratch, out.ravel("K"))
    return out


@helper
def _multiply_stored(rows: Any, i: int, segments: Any, distinct: bool, scratch: Any) -> int:
    """List the monomials of a row's stored entries with their columns; return their number."""
    values, columns, sources = scratch
    start, stop = rows.span(i)
    values[0], columns[0], end = 1, 0, 1
    for a in range(np.int64(stop - start)):
        sources[a] = 0
    for level in segments:
        at = end
        for a in range(np.int64(stop - start)):
            j, x = rows.entry(i, start + np.uint64(a))
            shift, target = level[j, 1] - level[j, 0], at
            for k in range(sources[a], end):
                values[np.uint64(at)] = values[np.uint64(k)] * x
                columns[np.uint64(at)] = columns[np.uint64(k)] + shift
                at += 1
            sources[a] = at if distinct else target
        end = at
    return end


@parallel
def _expand_sparse(task: int, worker: int, rows: Any, plan: Any, scratch: Any, out: Any) -> None:
    segments, terms, skipped, task_rows = plan
    mine = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    values, columns, starts = out
    for i in range(task * task_rows, min(rows.n_rows, (task + 1) * task_rows)):
        back = _multiply_stored(rows, i, segments, terms.distinct, mine) - starts[i + 1]
        for k in range(starts[i], starts[i + 1]):
            values[np.uint64(k)] = mine[0][np.uint64(k + back)]
            columns[np.uint64(k)] = mine[1][np.uint64(k + back)] - skipped
        if terms.bias:
            values[starts[i]], columns[starts[i]] = 1, 0


def count_stored(X: Any, terms: Monomials) -> int:
    """Return how many entries `sparse_monomials` would store."""
    frequencies = np.bincount(np.diff(X.indptr))
    return sum(int(frequencies[k]) * terms.count(int(k)) for k in np.flatnonzero(frequencies))


def sparse_monomials(X: Any, terms: Monomials, n_jobs: int | None = None) -> Any:
    """Return the monomials of each row of a sparse table, as a CSR array."""
    X = as_table(X, n_jobs)
    X = X if X.has_sorted_indices else X.sorted_indices()
    (n_rows, n_factors), stored = X.shape, np.diff(X.indptr)
    longest, n_out = int(stored.max(initial=0)), terms.count(n_factors)
    sizes = np.array([terms.count(k) for k in range(longest + 1)])[stored]
    total = int(sizes.sum())
    index = np.int32 if max(total, n_out) < 2**31 else np.int64
    out = np.empty(total, X.dtype), np.empty(total, index), np.zeros(n_rows + 1, index)
    np.cumsum(sizes, out=out[2][1:])
    skipped, task_rows = terms.with_lower().count(n_factors) - n_out, n_rows // 64 + 1
    plan = terms.segments(n_factors), terms, skipped, task_rows
    with threads(n_jobs, total) as team:
        shape = team.size, terms.with_lower().count(longest) + _SPARE
        sources = np.empty((team.size, longest + _SPARE), np.int64)
        scratch = np.empty(shape), np.empty(shape, np.int64), sources
        _expand_sparse(team, -(-n_rows // task_rows), make_rows(X), plan, scratch, out)
    return scipy.sparse.csr_array(out, (n_rows, n_out))


@plugin
class _Basis(NamedTuple):
    """exp(-t**2 / 2) or 1 / (1 + exp(-t)), for t = (x - centre) / width."""

    gaussian: bool
    lowest: float  # exponents below this give numbers so small that they slow all later arithmetic

    def apply(self, x: Any, parameters: Any) -> Any:
        t = (x - parameters.get(0)) / parameters.get(1)
        exponent = t * t * -0.5 if self.gaussian else -abs(t)
        e = where(exponent < self.lowest, 0.0, exp(maximum(exponent, self.lowest)))
        return e if self.gaussian else where(t < 0.0, e, 1.0) / (e + 1.0)


@parallel
def _repeat(task: int, worker: int, values: Any, step: int, out: Any) -> None:
    for i in range(np.uint64(task * step), np.uint64(min(len(out), (task + 1) * step))):
        for k in range(np.uint64(out.shape[1])):
            out[i, k] = values[i]


def basis_functions(
    X: np.ndarray, centers: np.ndarray, widths: Any, gaussian: bool, n_jobs: int | None = None
) -> np.ndarray:
    """Return the basis functions of each column in turn; `centers` is (n_columns, n_centers)."""
    X = as_table(X)
    if centers.ndim != 2 or len(centers) != X.shape[1]:
        raise ValueError(f"Expected centres for {X.shape[1]} columns, got shape {centers.shape}.")
    out = np.empty((X.size, centers.shape[1]), X.dtype)
    step = _TASK_VALUES // centers.shape[1] + 1
    with threads(n_jobs, out.size) as team:
        _repeat(team, -(-X.size // step), frozen(X.ravel()), step, out)
    function = _Basis(gaussian, math.log(np.finfo(X.dtype).tiny) / 2)
    parameters = centers.ravel(), np.broadcast_to(widths, centers.shape).ravel()
    return map_columns(function, out.reshape(len(X), -1), parameters, True, n_jobs)[0]
