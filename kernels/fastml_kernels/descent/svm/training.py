"""Solve the dual problems of kernel machines that share one table."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.descent.svm import ledger as field
from fastml_kernels.descent.svm import solver
from fastml_kernels.descent.svm.faces import descend_faces
from fastml_kernels.descent.svm.points import Points, make_points
from fastml_kernels.descent.svm.requests import make_source, serve
from fastml_kernels.descent.svm.similarity import (
    GIVEN,
    LINEAR,
    Similarity,
    float32_error,
    largest_value,
)
from fastml_kernels.descent.svm.smo import SET_FIELDS
from fastml_kernels.descent.svm.tables import WIDEST_PANEL, round_up
from fastml_kernels.runtime import Team, aligned_empty, thread_count, threads

_BATCH_ROWS = 1 << 17
_VALUE_OPERATIONS = 20  # beside one for each feature
_LEAST_ROUGH_ROWS = 500
_CACHED_VALUES = 1 << 17
_POLISH = 1e-6
_PRECISION = 2.0**-50
_LEAST_STEP_LIMIT = 100_000_000
_SEATS = 4  # problems in progress, for each thread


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
    outcome: int  # CONVERGED, OUT_OF_STEPS or OUT_OF_DIGITS of `ledger`
    normal: np.ndarray | None = None  # for a linear kernel, the function's slopes


def _batches(problems: Iterable[Problem], least: int) -> Iterator[list[Problem]]:
    batch: list[Problem] = []
    size = 0
    for problem in problems:
        batch.append(problem)
        size += len(problem.rows)
        if size >= _BATCH_ROWS and len(batch) >= least:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _joined(batch: list[Problem], n_rows: int) -> tuple[Problem, np.ndarray]:
    """Check the problems; return them end to end, and their sizes."""
    sizes = np.array([[len(part) for part in problem] for problem in batch])
    rows, targets, low, high = whole = Problem(*map(np.concatenate, zip(*batch, strict=True)))
    if not sizes.all() or (sizes != sizes[:, :1]).any() or any(part.ndim != 1 for part in whole):
        raise ValueError("A problem needs rows, and a target and two bounds for each.")
    if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows:
        raise ValueError(f"A problem's rows must be whole numbers from 0 to {n_rows - 1}.")
    if not (low.max() <= 0 <= high.min() and np.isfinite(targets).all()):
        raise ValueError("A problem's bounds must enclose zero, and its targets be finite.")
    return whole, sizes[:, 0]


def _places(sizes: np.ndarray) -> Any:
    """Return the ledger's columns that hold rows: each problem's are followed by spare ones."""
    if len(sizes) == 1:
        return slice(sizes[0])
    return np.arange(sizes.sum()) + np.repeat(np.arange(len(sizes)) * field.SPARE, sizes)


def _open_books(whole: Problem, sizes: np.ndarray, largest_set: int, may_be_rough: bool) -> Any:
    (rows, targets, low, high), firsts, places = whole, sizes.cumsum() - sizes, _places(sizes)
    ledger = np.zeros((field.FIELDS, len(rows) + len(sizes) * field.SPARE))
    for name, values in [
        (field.ID, rows),
        (field.ORIGIN, np.arange(len(rows))),
        (field.LOW, low),
        (field.HIGH, high),
        (field.TARGET, targets),
        (field.RESIDUAL, targets),
    ]:
        ledger[name][places] = values
    records = np.zeros((len(sizes), field.RECORD))
    if may_be_rough:
        reach = np.maximum.reduceat(high - low, firsts)
        records[:, field.IS_ROUGH] = (sizes >= _LEAST_ROUGH_ROWS) & (reach > 1e-9) & (reach < 1e9)
        ledger[field.ROUGH][places] = np.repeat(records[:, field.IS_ROUGH], sizes)
    records[:, field.START] = firsts + np.arange(len(sizes)) * field.SPARE
    records[:, field.STOPS] = records[:, field.START] + sizes
    # Large working sets take fewer rounds, but their matrices cost more.
    wanted = np.minimum(sizes, np.maximum(128, 8 * np.sqrt(sizes).astype(np.int64)))
    records[:, field.SET_SIZE] = np.minimum(round_up(wanted, WIDEST_PANEL), largest_set)
    return ledger, records


def _close_books(ledger: np.ndarray, records: np.ndarray, sizes: np.ndarray) -> Iterator[Solution]:
    if (records[:, field.OUTCOME] == field.OVERFLOWED).any():
        raise ValueError(
            "The dual coefficients are not finite: the kernel values or C are too large. "
            "Scale the input."
        )
    places = _places(sizes)
    origin, (coef, fitted) = (
        ledger[field.ORIGIN][places].astype(np.intp),
        np.empty((2, sizes.sum())),
    )
    coef[origin] = ledger[field.COEF][places]
    fitted[origin] = (ledger[field.TARGET] - ledger[field.RESIDUAL])[places]
    fitted += np.repeat(records[:, field.INTERCEPT], sizes)
    ends, start = records[:, [field.INTERCEPT, field.N_STEPS, field.OUTCOME]].tolist(), 0
    for size, (intercept, n_steps, outcome) in zip(sizes.tolist(), ends, strict=True):
        mine, start = slice(start, start + size), start + size
        yield Solution(coef[mine], intercept, fitted[mine], int(n_steps), int(outcome))


def _work_through(team: Team, source: Any, books: Any, n_seats: int, settings: Any) -> None:
    """Let the seats' problems and the kernel values take turns, until every problem has ended."""
    ledger, records = books
    size, seats = int(records[:, field.SET_SIZE].max()), np.zeros((n_seats, 2), np.int64)
    seats[:, solver.PROBLEM] = np.arange(n_seats)
    states = aligned_empty((n_seats, SET_FIELDS, size), np.float64)
    blocks, wants = aligned_empty((n_seats, size * size), np.float64), seats[:, solver.WANTS]
    while True:
        solver.advance(team, n_seats, seats, ledger, records, states, blocks, settings)
        wishes = wants.tolist()
        if not any(wishes):
            return
        for wanted in solver.EXACT_VALUES, solver.ROUGH_VALUES:
            if wanted in wishes:
                n_parts = -(-team.size // wishes.count(wanted))
                shared = seats, ledger, records, blocks, wanted, n_parts
                serve(team, n_seats * n_parts, *source(wanted, team.size), *shared)
        for seat in np.flatnonzero(wants == solver.HELP) if solver.HELP in wishes else ():
            record = records[seats[seat, solver.PROBLEM]]
            n, noise = int(record[field.N_POINTS]), 2.0**-23 if record[field.IS_ROUGH] else 2.0**-52
            descend_faces(
                states[seat], blocks[seat, : n * n].reshape(n, n), settings.epsilon, noise
            )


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
    # A small table is cheaply solved to the end, where no trace of the path and its ties is left.
    aim = tol * _POLISH if n_rows < _LEAST_ROUGH_ROWS else tol
    if max_steps < 0:
        max_steps = max(_LEAST_STEP_LIMIT, 1000 * n_rows)

    @functools.cache
    def source(wanted: int, n_workers: int) -> Any:
        dtype = np.float32 if wanted == solver.ROUGH_VALUES else np.float64
        return make_source(points, function, n_workers, dtype)

    for batch in _batches(problems, _SEATS * n_threads):
        whole, sizes = _joined(batch, n_rows)
        ledger, records = _open_books(whole, sizes, largest_set, may_be_rough)
        size, finest = int(records[:, field.SET_SIZE].max()), np.abs(ledger[field.TARGET]).max()
        errors = error if may_be_rough else 0, _PRECISION * peak, _PRECISION * finest
        settings = solver.Settings(*map(float, (epsilon, tol, aim, max_steps, shrinking, *errors)))
        with threads(n_jobs, ledger.shape[1] * size * operations / 50) as team:
            # Small problems take more seats, since each turn costs a call from Python.
            n_seats = max(_SEATS, _CACHED_VALUES // size**2) * team.size
            n_seats = min(len(batch), n_seats, (largest_set // size) ** 2)
            _work_through(team, source, (ledger, records), n_seats, settings)
        for problem, solution in zip(batch, _close_books(ledger, records, sizes), strict=True):
            if function.kind == LINEAR:
                yield _uncentred(solution, points, problem.rows)
            else:
                yield solution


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
