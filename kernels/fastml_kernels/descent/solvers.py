"""Choose the curvature that suits a problem's shape, and run Newton or L-BFGS steps to the end."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent import newton
from fastml_kernels.descent.coordinate import make_matrix_model
from fastml_kernels.descent.curvature import PANEL_HEIGHT, Diagonal, GramSums, Hessian
from fastml_kernels.descent.directions import ProximalNewton, QuasiNewton
from fastml_kernels.descent.newton import CONTROL, N_VECTORS, POINT, RUNNING, NewtonSolver
from fastml_kernels.descent.objective import (
    MULTINOMIAL,
    NotFiniteError,
    Objective,
    make_objective,
    pass_work,
)
from fastml_kernels.descent.penalties import Penalty
from fastml_kernels.runtime import frozen, parallel, thread_count, threads
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows, SparseRows
from fastml_kernels.stats.tables import count_blocks, present_rows, row_weights

_LARGEST_MATRIX = 2100
_LARGEST_COUPLED_MATRIX = 1100
_CHEAP = 3e7  # cycles, about ten milliseconds
_ROWS_PER_COLUMN = 8


class _Plan(NamedTuple):
    """How a Hessian would be taken."""

    pairs: list[tuple[int, int]]
    least_sample: float
    sample_share: float
    cycles: float


def _plan(rows: Rows, n_outputs: int, coupled: bool) -> _Plan:
    width, n_rows, one_pass = len(rows.center), rows.n_rows, pass_work(rows, n_outputs)
    own = [(k, k) for k in range(n_outputs)]
    pairs = list(itertools.combinations(range(n_outputs), 2)) if coupled and own[1:] else own
    per_row = min(width**2 / 24, 2 * (rows.values.size / n_rows) ** 2) + 2 * width + 40
    least = max(
        _ROWS_PER_COLUMN * width / (2 if own[1:] else 1), _CHEAP / 10 / per_row / len(pairs)
    )
    share = min(1.0, one_pass / (len(pairs) * per_row * n_rows))
    sampled = min(n_rows, max(least, share * n_rows))
    factoring = (n_outputs * width) ** 3 / 60 if coupled else n_outputs * width**3 / 60
    return _Plan(pairs, least, share, len(pairs) * (sampled * per_row + 8 * n_rows) + factoring)


@parallel
def _measure_rows(task: int, _: int, rows: Any, n_blocks: int, factors: Any, out: Any) -> None:
    for i in range(task * len(out) // n_blocks, (task + 1) * len(out) // n_blocks):
        out[i] = 1.0 + rows.squared_norm(i, factors)


@parallel
def _sum_squares(task: int, _: int, rows: Any, weights: Any, out: Any) -> None:
    for i in range(task * len(weights) // len(out), (task + 1) * len(weights) // len(out)):
        if weights[i] > 0:
            rows.add_squares(i, weights[i], out[task])


def _leverage(objective: Objective, l2: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return one plus each row's mean square in standard units, so samples keep rare values."""
    rows, weights, width = objective.rows, objective.weights, len(objective.rows.center)
    squares, out = zeros(count_blocks(rows.values.size, width), width), np.empty(rows.n_rows)
    with threads(n_jobs, rows.values.size) as team, np.errstate(all="ignore"):
        _sum_squares(team, len(squares), rows, weights, squares)
        factors = weights.sum() / width / (squares.sum(axis=0) + 4 * l2[:width] + 1e-290)
        _measure_rows(team, len(squares), rows, len(squares), factors, out)
    return out


def _hessian(
    objective: Objective, penalty: Penalty, plan: _Plan, coupled: bool, n_jobs: int | None
) -> Hessian:
    rows, size = objective.rows, len(penalty.l2)
    width, n_grams = len(rows.center), len(plan.pairs)
    sampled = max(plan.least_sample, plan.sample_share * rows.n_rows) < rows.n_rows
    n_blocks = min(count_blocks(plan.cycles / n_grams, 4 * width**2), -(-8 // n_grams))
    grams = GramSums(
        frozen(plan.pairs, np.int64),
        frozen(_leverage(objective, penalty.l2, n_jobs) if sampled else np.empty(0)),
        frozen(np.empty((rows.n_rows, 0))),
        zeros(n_grams, n_blocks, width, width),
        zeros(thread_count(n_jobs), PANEL_HEIGHT, width),
    )
    matrices = zeros(1, size, size) if coupled else zeros(size // width, width, width)
    return Hessian(grams, matrices, zeros(size))


def _choose_plan(rows: Rows, n_outputs: int, has_l1: bool) -> tuple[_Plan | None, bool]:
    """Return the richest Hessian that is worth its cost, and whether it couples the outputs."""
    width = len(rows.center)
    affordable = 3 * _CHEAP + (20 if isinstance(rows, SparseRows) else 60) * pass_work(
        rows, n_outputs
    )
    if width * n_outputs <= (_LARGEST_COUPLED_MATRIX if n_outputs > 1 else _LARGEST_MATRIX):
        plan = _plan(rows, n_outputs, True)
        if plan.cycles <= affordable:
            return plan, True
    if not has_l1 and n_outputs > 1 and n_outputs * width**2 <= max(rows.values.size / 4, 2**23):
        plan = _plan(rows, n_outputs, False)
        if plan.cycles <= affordable:
            return plan, False
    return None, False


def make_solver(
    rows: Rows,
    loss: Any,
    targets: Any,
    penalty: Penalty,
    weights: Any = None,
    *,
    tol: float = 1e-4,
    max_iter: int = 100,
    curvature: str = "auto",
    n_jobs: int | None = None,
) -> NewtonSolver:
    """Prepare to minimise sum(weight * loss(target, row . point)) + penalty, from zero.

    `loss` is a plug-in with a continuous first derivative, or `MULTINOMIAL` with as many classes
    as the penalty has outputs. `curvature` is "hessian" (Newton), "diagonal" (L-BFGS) or "auto".
    Steps may use a team of at most `n_jobs` threads.
    """
    width, size = len(rows.center), len(penalty.l2)
    n_outputs, has_l1 = size // width, bool(penalty.l1.any())
    if size != width * (n_outputs if loss == MULTINOMIAL else 1) or len(penalty.l1) != size:
        raise ValueError("The penalty was made for other rows or another number of outputs.")
    weights = row_weights(weights, rows.n_rows)
    objective = make_objective(rows, loss, targets, weights, thread_count(n_jobs), n_outputs)
    if curvature == "auto":
        plan, coupled = _choose_plan(rows, n_outputs, has_l1)
    elif curvature in ("hessian", "diagonal"):
        plan, coupled = (
            (_plan(rows, n_outputs, True), True) if curvature == "hessian" else (None, False)
        )
    else:
        raise ValueError(f'curvature must be "auto", "hessian" or "diagonal", got {curvature!r}.')

    control, one_pass = np.zeros(1, CONTROL), pass_work(rows, n_outputs)
    control["tol"], control["max_iter"], control["n_workers"] = tol, max_iter, thread_count(n_jobs)
    control["least_coarse"] = max(2000, 20 * size)
    approximation: Any
    if plan is None:
        sums = zeros(n_outputs, count_blocks(rows.values.size / n_outputs, width), 2, width)
        vectors = zeros(2, n_outputs, width)
        approximation, control["longest_round"] = Diagonal(rows.n_columns, sums, *vectors), 50
    else:
        approximation = _hessian(objective, penalty, plan, coupled, n_jobs)
        control["least_sample"], control["sample_share"] = plan.least_sample, plan.sample_share
        is_newton = coupled and plan.least_sample >= rows.n_rows and plan.cycles < _CHEAP / 10
        control["longest_round"] = (
            1 if is_newton else max(3 if coupled else 20, plan.cycles / one_pass)
        )
    method: Any
    if has_l1 and coupled:
        method = ProximalNewton(approximation, make_matrix_model(size, zeros(size, size)))
    else:
        memory = int(np.clip(one_pass / (40 * size), 8, 40))
        history = zeros(memory, 2, size), zeros(2, memory), zeros(3, size), zeros(2)
        method = QuasiNewton(
            approximation, coupled, not coupled, 1 if has_l1 else n_outputs, *history
        )
    present = np.empty(rows.n_rows + rows.n_rows // newton.COARSE_STRIDE + 1, np.int64)
    return NewtonSolver(objective, penalty, method, zeros(N_VECTORS, size), present, control)


def minimize(
    solver: NewtonSolver,
    point: Any = None,
    watch: Callable[[int, np.ndarray], Any] | None = None,
) -> tuple[np.ndarray, int, int]:
    """Step until the end; return the point, of shape (outputs, width), the iterations and status.

    `watch(n_iter, point)` is called after each iteration, and ends the search by returning True.
    """
    objective, state = solver.objective, solver.control[0]
    current = solver.vectors[POINT].reshape(len(objective.memo), -1)
    current[:] = 0.0 if point is None else point
    newton.start(solver.vectors, solver.present, solver.control, objective.weights, point is None)
    status, seen = RUNNING, 1
    with threads(int(state["n_workers"]), pass_work(objective.rows, len(current))) as team:
        while status == RUNNING:
            status = newton.step(team, solver)
            if watch and (state["n_iter"] > seen or status != RUNNING):
                status = newton.CONVERGED if watch(seen, current) else status
                seen = int(state["n_iter"])
    if status == newton.NOT_FINITE:
        raise NotFiniteError
    return current.copy(), int(state["n_iter"]), status


def solve_folds(
    solver: NewtonSolver,
    trains: Sequence[np.ndarray],
    penalties: Sequence[Penalty],
    advance: Callable[[int], object] = int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run `minimize` on each set of rows at each of a sequence of ever weaker penalties.

    Its three results are stacked, with the leading shape (sets, penalties).
    """
    weights, shape = solver.objective.weights, (len(trains), len(penalties))
    given = weights.copy()
    points = np.empty((*shape, len(solver.objective.memo), len(solver.objective.rows.center)))
    n_iter, statuses = np.empty((2, *shape), np.int32)
    for fold, train in enumerate(trains):
        weights[:] = given * np.bincount(train, minlength=len(given))
        present_rows(weights)
        for k, penalty in enumerate(penalties):
            start = points[fold, k - 1] if k else points[fold - 1, 0] if fold else None
            if fold and k:  # the paths of two folds are nearly parallel
                start = (start + points[fold - 1, k] - points[fold - 1, k - 1]) * (
                    points[fold - 1, k] != 0
                )
            found = minimize(solver._replace(penalty=penalty), start)
            points[fold, k], n_iter[fold, k], statuses[fold, k] = found
            advance(1)
    weights[:] = given
    return points, n_iter, statuses
