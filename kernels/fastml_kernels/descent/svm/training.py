"""Solve the dual problems of kernel machines that share one table."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.descent.svm import ledger as field
from fastml_kernels.descent.svm import solver
from fastml_kernels.descent.svm.rounds import Source
from fastml_kernels.descent.svm.similarity import (
    GIVEN,
    LINEAR,
    RBF,
    Similarity,
    float32_error,
    largest_value,
)
from fastml_kernels.descent.svm.smo import SET_FIELDS
from fastml_kernels.descent.svm.tables import (
    WIDEST_PANEL,
    make_columns,
    make_table,
    round_up,
    scratch_shape,
)
from fastml_kernels.runtime import SERIAL, aligned_empty, frozen, thread_count, threads
from fastml_kernels.stats.rows import subtract_center
from fastml_kernels.stats.tables import as_table, typical_row

_BATCH_ROWS = 1 << 16
_CACHED = 1 << 15  # entries that NumPy handles at once
_CALL_OPERATIONS = 4e9
_VALUE_OPERATIONS = 20  # beside one for each feature
_LEAST_ROUGH_ROWS = 500
_PRECISION = 2.0**-50
_LEAST_STEP_LIMIT = 100_000_000
TUNE = [0.0, 0.6, 0.05, 0.1, 0.5, 20.0, 8.0]


class Problem(NamedTuple):
    """Minimise b K b / 2 - targets . b + epsilon |b|, with sum(b) = 0 and low <= b <= high.

    K is the kernel matrix of the table's `rows`. A classifier has targets of -1 and 1, and one
    bound of each row at zero. A row with both at zero takes no part but gets a fitted value.
    """

    rows: np.ndarray
    targets: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Solution(NamedTuple):
    """The function sum(coef * kernel(rows, x)) + intercept, and its values at the rows."""

    coef: np.ndarray
    intercept: float
    fitted: np.ndarray
    n_steps: int
    outcome: int  # CONVERGED, OUT_OF_STEPS or OUT_OF_DIGITS of `solver`
    normal: np.ndarray | None = None  # for a linear kernel, the function's slopes


class Points(NamedTuple):
    """A checked float64 table, and what the choice of precision needs to know of it."""

    values: Any  # a sparse one has its centre subtracted
    center: np.ndarray
    squared_norm: float  # the largest, centred and scaled
    n_terms: float  # in an inner product


def float64_table(X: Any) -> Any:
    """Return a checked float64 table: read-only if dense, with sorted columns if sparse."""
    X = as_table(X)
    if isinstance(X, np.ndarray):
        return frozen(X, np.float64)
    X = X.astype(np.float64, copy=False)
    return X if X.has_sorted_indices else X.sorted_indices()


def _given_points(K: Any) -> Points:
    if scipy.sparse.issparse(K) or K.shape[0] != K.shape[1]:
        raise ValueError(f"A precomputed kernel must be a dense square matrix, got {K.shape}.")
    sample = slice(None, None, len(K) // 32 + 1)
    peak = float(max(np.abs(K[sample]).max(), np.abs(K.diagonal()).max()))
    if np.abs(K[sample] - K[:, sample].T).max() > 1e-6 * peak:
        K = frozen((K + K.T) / 2)  # the objective sees only this part
    return Points(K, np.zeros(0), peak, 0)


def entry_variance(X: Any) -> float:
    """Return the variance of all entries of a dense or sparse table, taken together."""
    X = as_table(X)
    values = X.data if scipy.sparse.issparse(X) else X.reshape(-1)
    count = X.shape[0] * X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.sum(dtype=np.float64) / count
        gaps = (values[at : at + _CACHED] - mean for at in range(0, len(values), _CACHED))
        squares = sum(np.einsum("i,i", gap, gap) for gap in gaps)
        return float((squares + (count - len(values)) * mean * mean) / count)


def make_points(X: Any, function: Similarity) -> Points:
    """Centre a table of finite rows, if the kernel's machine is blind to a shift."""
    if function.kind == GIVEN:
        return _given_points(as_table(X))
    X = float64_table(X)
    center = np.zeros(X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        if scipy.sparse.issparse(X):
            if function.kind in (RBF, LINEAR):
                center = typical_row(X, np.arange(X.shape[0]))
                X = float64_table(subtract_center(X, center))
            squares, n_terms = X.power(2).sum(axis=1).max(), X.nnz / X.shape[0]
        else:
            if function.kind in (RBF, LINEAR):
                center = X[:: len(X) // 256 + 1].mean(axis=0)
            step, n_terms = _CACHED // X.shape[1] + 1, X.shape[1]
            parts = (X[at : at + step] - center for at in range(0, len(X), step))
            squares = max(np.einsum("ij,ij->i", part, part).max() for part in parts)
        return Points(X, center, float(squares * function.scale**2), n_terms)


def _batches(problems: Iterable[Problem], n_rows: int, least: int) -> Iterator[list[Problem]]:
    batch: list[Problem] = []
    size = 0
    for problem in problems:
        rows, targets, low, high = problem = Problem(*map(np.asarray, problem))
        if rows.ndim != 1 or not len(rows) or any(part.shape != rows.shape for part in problem):
            raise ValueError("A problem needs rows, and a target and two bounds for each.")
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows:
            raise ValueError(f"A problem's rows must be whole numbers from 0 to {n_rows - 1}.")
        if not (low.max() <= 0 <= high.min() and np.isfinite(targets).all()):
            raise ValueError("A problem's bounds must enclose zero, and its targets be finite.")
        batch.append(problem)
        size += len(rows)
        if size >= _BATCH_ROWS and len(batch) >= least:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _set_size(n_rows: int, largest: int) -> int:
    """Balance the rounds, which are fewer with large sets, against the cost of a set's matrix."""
    return min(
        round_up(min(n_rows, max(128, int(TUNE[6] * math.sqrt(n_rows)))), WIDEST_PANEL), largest
    )


def _open_books(batch: list[Problem], largest_set: int, may_be_rough: bool) -> tuple[Any, Any]:
    ledger = np.zeros((field.FIELDS, sum(len(p.rows) + field.LANES for p in batch)))
    records, start = np.zeros((len(batch), solver.RECORD)), 0
    for (rows, targets, low, high), record in zip(batch, records, strict=True):
        n = len(rows)
        part = ledger[:, start : start + n]
        part[field.ID].view(np.int64)[:] = rows
        part[field.ORIGIN], part[field.LOW], part[field.HIGH] = np.arange(n), low, high
        part[field.TARGET] = part[field.RESIDUAL] = targets
        rough = may_be_rough and n >= _LEAST_ROUGH_ROWS and 1e-9 < (high - low).max() < 1e9
        part[field.ROUGH] = record[solver.IS_ROUGH] = rough
        record[solver.START], record[solver.STOPS] = start, start + n
        record[solver.SET_SIZE] = _set_size(n, largest_set)
        start += n + field.LANES
    return ledger, records


def _close_books(ledger: np.ndarray, record: np.ndarray) -> Solution:
    outcome, intercept = int(record[solver.OUTCOME]), float(record[solver.INTERCEPT])
    if outcome == solver.OVERFLOWED:
        raise ValueError(
            "The dual coefficients are not finite: the kernel values or C are too large. "
            "Scale the input."
        )
    part = ledger[:, int(record[solver.START]) : int(record[solver.STOPS])]
    origin, (coef, fitted) = part[field.ORIGIN].astype(np.intp), np.empty((2, part.shape[1]))
    coef[origin] = part[field.COEF]
    fitted[origin] = part[field.TARGET] - part[field.RESIDUAL] + intercept
    return Solution(coef, intercept, fitted, int(record[solver.N_STEPS]), outcome)


def _make_source(points: Points, function: Similarity, size: int, n: int, dtype: Any) -> Source:
    table = make_table(points.values, function, dtype, n)
    if function.kind == GIVEN:  # the matrix is symmetric, and a block's rows lie side by side
        table = table._replace(down=1, along=table.down)
    columns = make_columns(function, table, points.center, (1, n * size), dtype)
    return Source(columns, aligned_empty((n, *scratch_shape(columns)), dtype))


def solve(
    X: Any,
    function: Similarity,
    problems: Iterable[Problem],
    *,
    epsilon: float = 0.0,
    tol: float = 1e-3,
    max_steps: int = -1,
    cache_size: float = 200,
    shrinking: bool = True,
    n_jobs: int | None = None,
) -> Iterator[Solution]:
    """Yield a solution for each problem on the finite table X, dense or sparse.

    A problem ends when its optimality gap is below `tol`, or after `max_steps` pairs have moved.
    The stored kernel values take at most `cache_size` megabytes, or 32 kB if that is more.
    """
    if not (tol > 0 and 0 <= epsilon < math.inf and cache_size > 0):
        raise ValueError("tol and cache_size must be positive, and epsilon not negative.")
    points = make_points(X, function)
    peak = largest_value(function, points.squared_norm)
    if not peak < 1e300:
        raise ValueError("The kernel values are not finite: X is too large. Scale the input.")
    error = float32_error(function, points.squared_norm, points.n_terms)
    may_be_rough = function.kind != GIVEN and 1e-9 < peak < 1e9 and error < 1e-3 * peak
    n_rows, n_threads = points.values.shape[0], thread_count(n_jobs)
    largest_set = (
        max(1, math.isqrt(int(min(cache_size, 1e9) * 2**17)) // WIDEST_PANEL) * WIDEST_PANEL
    )
    operations = points.n_terms + _VALUE_OPERATIONS
    if max_steps < 0:
        max_steps = max(_LEAST_STEP_LIMIT, 1000 * n_rows)
    for batch in _batches(problems, n_rows, 4 * n_threads):
        ledger, records = _open_books(batch, largest_set, may_be_rough)
        size, finest = int(records[:, solver.SET_SIZE].max()), np.abs(ledger[field.TARGET]).max()
        settings = solver.Settings(
            *map(float, (epsilon, tol, max_steps)),
            bool(shrinking),
            *map(float, (error if may_be_rough else 0, _PRECISION * peak, _PRECISION * finest)),
            size,
            tuple(TUNE),
        )
        with threads(n_jobs, ledger.shape[1] * size * operations / 50) as team:
            by_problem = len(batch) >= 2 * team.size and team.size * size**2 <= largest_set**2
            seats, outer, inner = (team.size, team, SERIAL) if by_problem else (1, SERIAL, team)
            exact = _make_source(points, function, size, team.size, np.float64)
            rough = exact
            if function.kind != GIVEN:
                rough = _make_source(points, function, size, team.size, np.float32)
            desks = (
                np.empty((seats, 2, size), np.int64),
                aligned_empty((seats, SET_FIELDS, size), np.float64),
                aligned_empty((seats, size * size), np.float64),
            )
            while (records[:, solver.OUTCOME] == solver.RUNNING).any():
                budgets = np.full(seats, _CALL_OPERATIONS / operations)
                books = ledger, records, settings
                solver.advance(outer, len(batch), inner, (rough, exact), desks, books, budgets)
        for problem, record in zip(batch, records, strict=True):
            solution = _close_books(ledger, record)
            STATS.append(record[solver.EFFORT])
            if function.kind == LINEAR:
                yield _uncentred(solution, points, problem.rows)
            else:
                yield solution


STATS = []


def _uncentred(solution: Solution, points: Points, rows: np.ndarray) -> Solution:
    """Move the intercept of a linear machine back to the table's own origin."""
    support = np.flatnonzero(solution.coef)
    vectors, coef = points.values[np.asarray(rows)[support]], solution.coef[support]
    if scipy.sparse.issparse(vectors):
        normal = coef @ vectors
    else:
        normal = np.einsum("i,ij->j", coef, vectors - points.center)
    intercept = solution.intercept - float((normal * points.center).sum())
    return solution._replace(intercept=intercept, normal=normal)
