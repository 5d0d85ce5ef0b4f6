"""Logistic regressions on many bags of a long table, in shared passes over its rows.

Each bag's Hessian is then close to that of the whole table, so all bags take Newton steps with
that one matrix, and a pass is two matrix products for all of them. The gradients are exact. A bag
has converged when its decrement is small even under the curvature that every bag is sure to have:
that of the rows of low leverage. A bag that makes slow progress is left to its own solver.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.losses import LogLoss, softmax
from fastml_kernels.descent.newton import NewtonSolver
from fastml_kernels.resample.bags import expected_counts
from fastml_kernels.resample.curvature import shared_inverses
from fastml_kernels.resample.draws import SCHEMES, Sampler, draw_counts
from fastml_kernels.runtime import frozen, helper, parallel, serial_blas, threads
from fastml_kernels.runtime import vector as v
from fastml_kernels.stats.products import PAD, add_product, clear, padded, zeros
from fastml_kernels.stats.rows import DenseRows

_TILE = 64  # rows
_LARGEST = 512  # coefficients
_DRAWS_PER_COEFFICIENT = 100
_LEAST_GAIN = 4.0  # the factor by which each step must shrink the decrement
_COUNT_BYTES = 1 << 24


class Labels(NamedTuple):
    """The rows' classes, and their weights besides their counts in a bag."""

    codes: np.ndarray
    weights: np.ndarray
    balanced: bool  # whether each bag gives its classes equal weights


class _Batch(NamedTuple):
    """Bags that share passes. Rows are padded to whole tiles, with a count of zero."""

    rows: DenseRows
    targets: np.ndarray
    weights: np.ndarray
    counts: np.ndarray  # uint8 (n_bags, n_rows)
    factors: np.ndarray  # (n_bags, n_classes or 0): each bag's weights of the classes
    n_outputs: int


@parallel
def _draw(task: int, _: int, sampler: Sampler, bags: Any, counts: Any) -> None:
    draw_counts(sampler, bags[task], counts[task])


@helper
def _to_slopes(batch: _Batch, bag: int, first: int, scores: Any) -> None:
    """Replace a bag's scores for a tile of rows by the derivatives of its weighted loss."""
    counts, n_outputs = batch.counts[bag], batch.n_outputs
    v.prefetch(counts, min(first + 2 * _TILE, len(counts) - 1))
    for at in range(0, _TILE, PAD):
        y = v.load(batch.targets, first + at, PAD)
        copies = v.convert(v.convert(v.load(counts, first + at, PAD), np.int32), np.float64)
        weight = copies * v.load(batch.weights, first + at, PAD)
        for k in range(batch.factors.shape[1]):
            weight = v.where(y == k, weight * batch.factors[bag, k], weight)
        if n_outputs == 1:
            v.store(scores, at, weight * LogLoss(0.0).terms(y, v.load(scores, at, PAD))[1])
            continue
        softmax(scores, n_outputs, at, y, PAD)
        for k in range(n_outputs):
            p = v.load(scores, k * _TILE + at, PAD)
            v.store(scores, k * _TILE + at, weight * v.where(y == k, p - 1.0, p))


@parallel
def _add_gradients(
    block: int, worker: int, batch: _Batch, active: Any, points: Any, scratch: Any, sums: Any
) -> None:
    panel, turned, scores = scratch[0][worker], scratch[1][worker], scratch[2][worker]
    n_tiles, n_lines = len(batch.targets) // _TILE, len(points)
    for tile in range(block * n_tiles // len(sums), (block + 1) * n_tiles // len(sums)):
        for r in range(_TILE):
            batch.rows.pack(min(tile * _TILE + r, batch.rows.n_rows - 1), 1.0, panel, r)
        for j in range(len(turned)):
            for r in range(_TILE):
                turned[np.uint64(j), np.uint64(r)] = panel[np.uint64(r), np.uint64(j)]
        clear(scores[:n_lines])
        add_product(scores, points, n_lines, turned)
        for place in range(len(active)):
            _to_slopes(batch, active[place], tile * _TILE, scores[place * batch.n_outputs :])
        add_product(sums[block], scores, n_lines, panel)


def _descend(
    batch: _Batch, solver: NewtonSolver, inverses: Any, points: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Move the points (n_bags, size) of the bags that converge, and tell which those are."""
    state, width = solver.control[0], len(batch.rows.center)
    goal = 0.5 * state["value"] * max(state["tol"] ** 2, 1e-26)
    active, converged = np.arange(len(points)), np.zeros(len(points), bool)
    current, before = points.copy(), np.full(len(points), np.inf)
    n_blocks = int(np.clip(len(batch.targets) // 2048, 1, 32))
    while len(active):
        lines = zeros(padded(len(active) * batch.n_outputs), width)
        lines.ravel()[: current.size], sums = current.ravel(), zeros(n_blocks, *lines.shape)
        with threads(n_jobs, work=len(batch.targets) * lines.size / 2) as team:
            shapes = (_TILE, width), (width, _TILE), (len(lines), _TILE)
            scratch = tuple(zeros(team.size, *shape) for shape in shapes)
            _add_gradients(team, n_blocks, batch, active, lines, scratch, sums)
        gradients = sums.sum(axis=0).ravel()[: current.size].reshape(current.shape)
        gradients += solver.penalty.l2 * current
        # Not through BLAS, whose rounding would depend on the other bags of the batch.
        steps, safe_steps = (np.einsum("bi,ji->bj", gradients, inverse) for inverse in inverses)
        current -= steps
        decrement, is_done = (gradients * steps).sum(1), (gradients * safe_steps).sum(1) <= goal
        points[active[is_done]], converged[active[is_done]] = current[is_done], True
        goes_on = ~is_done & (_LEAST_GAIN * decrement < before)
        active, current, before = active[goes_on], current[goes_on], decrement[goes_on]
    return converged


def fit_in_lockstep(
    solver: NewtonSolver,
    sampler: Sampler,
    bags: np.ndarray,
    labels: Labels,
    points: np.ndarray,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Move each bag's point from the solver's solution to its own; tell for which that worked."""
    objective, converged = solver.objective, np.zeros(len(bags), bool)
    rows, n_outputs, size = objective.rows, len(objective.memo), points.shape[1]
    if (
        not isinstance(rows, DenseRows)
        or solver.penalty.l1.any()
        or SCHEMES[sampler.scheme] == "blocks"  # its draws are not independent
        or size > min(_LARGEST, sampler.n_draws / _DRAWS_PER_COEFFICIENT)
    ):
        return converged
    copies = expected_counts(sampler)
    by_class = np.bincount(labels.codes, copies * (labels.weights > 0), max(2, n_outputs))
    if copies.max() > 50 or by_class.min() < 40:  # counts fit a byte, and no class is missed
        return converged
    with serial_blas():
        inverses = shared_inverses(solver, points[0], copies, n_jobs)
    if inverses is None:
        return converged
    padding = 0, -rows.n_rows % _TILE
    columns = [frozen(np.pad(column, padding)) for column in (objective.targets, labels.weights)]
    most = PAD * int(np.clip(_COUNT_BYTES // rows.n_rows, 16, 128) / PAD / n_outputs**0.5 + 1)
    for first in range(0, len(bags), most):
        own = slice(first, first + most)
        counts = np.zeros((len(bags[own]), len(columns[0])), np.uint8)
        with threads(n_jobs, work=4 * counts.size) as team:
            _draw(team, len(counts), sampler, bags[own], counts)
        factors = np.empty((len(counts), 0))
        if labels.balanced:
            each = (bag[: rows.n_rows] * labels.weights for bag in counts)
            totals = np.array([np.bincount(labels.codes, weights) for weights in each])
            factors = totals.mean(axis=1, keepdims=True) / totals
        batch = _Batch(rows, columns[0], columns[1], counts, factors, n_outputs)
        converged[own] = _descend(batch, solver, inverses, points[own], n_jobs)
    return converged
