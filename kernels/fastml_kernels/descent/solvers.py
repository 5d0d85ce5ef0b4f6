"""Put a Newton or L-BFGS solver together, and run its steps to the end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastml_kernels.descent import newton
from fastml_kernels.descent.coordinate import make_matrix_model
from fastml_kernels.descent.curvature import Diagonal, Hessian
from fastml_kernels.descent.directions import ProximalNewton, QuasiNewton
from fastml_kernels.descent.newton import CONTROL, N_VECTORS, POINT, RUNNING, NewtonSolver
from fastml_kernels.descent.objective import MULTINOMIAL, NotFiniteError, make_objective, pass_work
from fastml_kernels.descent.penalties import Penalty
from fastml_kernels.descent.plans import CHEAP, choose_plan, make_source
from fastml_kernels.runtime import thread_count, threads
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows
from fastml_kernels.stats.tables import present_rows, row_weights

Watch = Callable[[int, np.ndarray], Any]


def make_solver(
    rows: Rows,
    loss: Any,
    targets: Any,
    penalty: Penalty,
    weights: Any = None,
    *,
    tol: float = 1e-4,
    max_iter: int = 100,
    n_rows: int | None = None,
    n_jobs: int | None = None,
) -> NewtonSolver:
    """Prepare to minimise sum(weight * loss(target, row . point)) + penalty, from zero.

    `loss` is a plug-in with a continuous first derivative, or `MULTINOMIAL` with as many classes
    as the penalty has outputs. If the rows are a sample, `n_rows` counts those of the whole table.
    Steps may use a team of at most `n_jobs` threads.
    """
    width, size, n_rows = len(rows.center), len(penalty.l2), n_rows or rows.n_rows
    n_outputs, has_l1 = size // width, bool(penalty.l1.any())
    if size != width * (n_outputs if loss == MULTINOMIAL else 1) or len(penalty.l1) != size:
        raise ValueError("The penalty was made for other rows or another number of outputs.")
    weights = row_weights(weights, rows.n_rows)
    objective = make_objective(rows, loss, targets, weights, thread_count(n_jobs), n_outputs)
    plan = choose_plan(rows, n_rows, n_outputs, has_l1)
    coupled = plan is not None and plan.coupled
    is_sampled = plan is not None and plan.least_sample < rows.n_rows and plan.sample_share < 1
    source: Any = make_source(objective, plan, penalty.l2, is_sampled, n_jobs)

    control, one_pass = np.zeros(1, CONTROL), pass_work(rows, n_outputs) * n_rows / rows.n_rows
    control["tol"], control["max_iter"], control["n_workers"] = tol, max_iter, thread_count(n_jobs)
    control["least_coarse"] = max(2000, 20 * size)
    curvature: Any
    if plan is None:
        bias = float(-rows.center[rows.n_columns])
        curvature = Diagonal(source, rows.n_columns, bias, *zeros(2, n_outputs, width))
        control["longest_round"], control["sample_share"] = 50, 1.0
    else:
        matrices = zeros(1, size, size) if coupled else zeros(n_outputs, width, width)
        curvature = Hessian(source, matrices, zeros(size))
        control["least_sample"], control["sample_share"] = plan.least_sample, plan.sample_share
        is_newton = coupled and plan.least_sample >= n_rows and plan.cycles < CHEAP / 10
        control["longest_round"] = (
            1 if is_newton else max(3 if coupled else 20, plan.cycles / one_pass)
        )
    method: Any
    if has_l1 and coupled:
        method = ProximalNewton(curvature, make_matrix_model(size, zeros(size, size)))
    else:
        memory = int(np.clip(one_pass / (40 * size), 8, 40))
        history = zeros(memory, 2, size), zeros(2, memory), zeros(3, size), zeros(2)
        method = QuasiNewton(curvature, coupled, not coupled, 1 if has_l1 else n_outputs, *history)
    present = np.empty(rows.n_rows + rows.n_rows // newton.COARSE_STRIDE + 1, np.int64)
    return NewtonSolver(objective, penalty, method, zeros(N_VECTORS, size), present, control)


def run_steps(
    solver: NewtonSolver, point: Any, step: Callable[[], int], watch: Watch | None
) -> tuple[np.ndarray, int, int]:
    """Do what `minimize` does, with `step()` in the place of `newton.step`."""
    objective, state = solver.objective, solver.control[0]
    current = solver.vectors[POINT].reshape(len(objective.memo), -1)
    current[:] = 0.0 if point is None else point
    newton.start(solver.vectors, solver.present, solver.control, objective.weights, point is None)
    status, seen = RUNNING, 1
    while status == RUNNING:
        status = step()
        if watch and (state["n_iter"] > seen or status != RUNNING):
            status = newton.CONVERGED if watch(seen, current) else status
            seen = int(state["n_iter"])
    if status == newton.NOT_FINITE:
        raise NotFiniteError
    return current.copy(), int(state["n_iter"]), status


def minimize(
    solver: NewtonSolver, point: Any = None, watch: Watch | None = None
) -> tuple[np.ndarray, int, int]:
    """Step until the end; return the point, of shape (outputs, width), the iterations and status.

    `watch(n_iter, point)` is called after each iteration, and ends the search by returning True.
    """
    work = pass_work(solver.objective.rows, len(solver.objective.memo))
    with threads(int(solver.control["n_workers"][0]), work) as team:
        return run_steps(solver, point, functools.partial(newton.step, team, solver), watch)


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
