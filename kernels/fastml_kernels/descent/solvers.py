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
from fastml_kernels.descent.objective import (
    MULTINOMIAL,
    NotFiniteError,
    Objective,
    make_objective,
    pass_work,
)
from fastml_kernels.descent.penalties import Penalty
from fastml_kernels.descent.plans import CHEAP, choose_plan, make_source
from fastml_kernels.runtime import Team, thread_count, threads
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows
from fastml_kernels.stats.tables import present_rows, row_weights

Watch = Callable[[int, np.ndarray], Any]

_DIAGONAL_ROUND = 50
_STEP_CYCLES = 2e5  # besides the pass
_COSTLY_PASSES = 15


def _quasi_newton(objective: Objective, penalty: Penalty, curvature: Any, is_whole: bool) -> Any:
    size, n_outputs = len(penalty.l2), len(objective.memo)
    memory = int(np.clip(pass_work(objective.rows, n_outputs) / (40 * size), 8, 40))
    history = zeros(memory, 2, size), zeros(2, memory), zeros(3, size), zeros(2)
    shifted = 1 if penalty.l1.any() else n_outputs
    return QuasiNewton(curvature, is_whole, not is_whole, shifted, *history)


def _diagonal_method(objective: Objective, penalty: Penalty, source: Any) -> Any:
    rows = objective.rows
    vectors = zeros(2, len(objective.memo), len(rows.center))
    diagonal = Diagonal(source, rows.n_columns, float(-rows.center[rows.n_columns]), *vectors)
    return _quasi_newton(objective, penalty, diagonal, False)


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
    is_sampled = plan is not None and plan.least_sample < rows.n_rows and plan.sample_share < 1
    source: Any = make_source(objective, plan, penalty.l2, is_sampled, n_jobs)

    control, one_pass = np.zeros(1, CONTROL), pass_work(rows, n_outputs) * n_rows / rows.n_rows
    control["tol"], control["max_iter"], control["n_workers"] = tol, max_iter, thread_count(n_jobs)
    control["least_coarse"] = max(2000, 20 * size)
    method: Any
    if plan is None:
        method = _diagonal_method(objective, penalty, source)
        control["longest_round"], control["sample_share"] = _DIAGONAL_ROUND, 1.0
    else:
        matrices = zeros(1, size, size) if plan.coupled else zeros(n_outputs, width, width)
        hessian = Hessian(source, matrices, zeros(size))
        if has_l1:
            method = ProximalNewton(hessian, make_matrix_model(size, zeros(size, size)))
        else:
            method = _quasi_newton(objective, penalty, hessian, plan.coupled)
        control["least_sample"], control["sample_share"] = plan.least_sample, plan.sample_share
        is_newton = plan.coupled and plan.least_sample >= n_rows and plan.cycles < CHEAP / 10
        shortest = 3 if plan.coupled else 40
        control["longest_round"] = 1 if is_newton else max(shortest, plan.cycles / one_pass)
        cost = plan.cycles / (one_pass + _STEP_CYCLES)
        control["scouting"] = 3 * cost if cost > _COSTLY_PASSES else 0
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


def _scouting_step(team: Team, solver: NewtonSolver) -> Callable[[], int]:
    """Return a step that makes do with the diagonal for as long as a few Hessians would take."""
    objective, penalty, _, vectors, _, _ = solver
    source = make_source(objective, None, penalty.l2, False, None)
    method = _diagonal_method(objective, penalty, source)
    state, scout = solver.control[0], solver._replace(method=method)
    is_scouting = True

    def step() -> int:
        nonlocal is_scouting
        status = newton.step(team, scout if is_scouting else solver)
        is_slow = status == RUNNING and state["n_passes"] >= state["scouting"]
        has_room = state["n_iter"] < state["max_iter"]
        if is_scouting and has_room and (is_slow or status == newton.STALLED):
            is_scouting, status, vectors[newton.TRIAL] = False, RUNNING, vectors[POINT]
            state["status"], state["length"], state["round"] = RUNNING, 0.0, 0
        return status

    return step


def minimize(
    solver: NewtonSolver, point: Any = None, watch: Watch | None = None, scout: bool = False
) -> tuple[np.ndarray, int, int]:
    """Step until the end; return the point, of shape (outputs, width), the iterations and status.

    `watch(n_iter, point)` is called after each iteration, and ends the search by returning True.
    With `scout`, a costly Hessian is used only once plain L-BFGS has proved slow.
    """
    work = pass_work(solver.objective.rows, len(solver.objective.memo))
    with threads(int(solver.control["n_workers"][0]), work) as team:
        if scout and solver.control["scouting"][0]:
            return run_steps(solver, point, _scouting_step(team, solver), watch)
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
            found = minimize(solver._replace(penalty=penalty), start, scout=True)
            points[fold, k], n_iter[fold, k], statuses[fold, k] = found
            advance(1)
    weights[:] = given
    return points, n_iter, statuses
