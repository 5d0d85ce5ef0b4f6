"""Newton's method and L-BFGS with a line search, as a resumable step.

A step makes one pass over the rows, and then `judge` and `propose` act on its sums alone, so they
compile once for every kind of rows and loss. An iteration takes the curvature once, and then makes
as many steps as repay its cost: one for a small table, where this is plain Newton. A long table is
first solved on a sixteenth of its rows. The search ends when the decrease that a step predicts is
below tol**2 times the objective, a test that does not depend on the columns' units.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.curvature import measure
from fastml_kernels.descent.objective import evaluate
from fastml_kernels.runtime import helper, kernel
from fastml_kernels.runtime.random import random_below
from fastml_kernels.stats.products import assign

RUNNING, CONVERGED, EXHAUSTED, STALLED, NOT_FINITE = range(5)
POINT, _GRADIENT, TRIAL, TRIAL_GRADIENT, _STEP = range(5)
N_VECTORS = 5
COARSE_STRIDE = 16

_SUFFICIENT = 1e-4  # the share of the predicted decrease that a step must achieve
_ROUNDING = 1e-14
_MOST_BACKTRACKS = 60

CONTROL = np.dtype(
    [
        # Settings.
        ("tol", "f8"),
        ("max_iter", "i8"),
        ("n_workers", "i8"),  # that have scratch memory
        ("longest_round", "i8"),  # steps in one iteration
        ("least_sample", "f8"),  # rows behind each Gram matrix
        ("sample_share", "f8"),
        ("least_coarse", "i8"),  # rows that make a coarse start worth while
        ("scouting", "i8"),  # passes that are worth trying before the first Hessian
        # Progress.
        ("status", "i8"),
        ("n_iter", "i8"),
        ("n_passes", "i8"),
        ("value", "f8"),
        ("first_value", "f8"),
        ("predicted", "f8"),
        ("length", "f8"),  # of the step on trial; zero when a stage begins
        ("backtracks", "i8"),  # zero if the last trial was accepted
        ("is_flat", "?"),  # whether it gained no more than rounding error
        ("renews", "?"),  # whether the curvature was taken there
        ("steps_left", "i8"),
        ("round", "i8"),
        ("sample_growth", "f8"),
        ("n_present", "i8"),
        ("n_coarse", "i8"),  # zero once all rows are in use
        ("scale", "f8"),
    ],
    align=True,
)


class NewtonSolver(NamedTuple):
    """A problem and the state of its solution; `solvers.make_solver` builds one."""

    objective: Any
    penalty: Any
    method: Any
    vectors: np.ndarray  # (N_VECTORS, size); vectors[POINT] is the best point so far
    present: np.ndarray  # the rows of positive weight, then the coarse sample of them
    control: np.ndarray  # one CONTROL record


@kernel
def start(vectors: Any, present: Any, control: Any, weights: Any, cold: bool) -> None:
    """Begin at vectors[POINT], on the objective's current weights. Only a cold start samples."""
    state, count = control[0], 0
    mass = coarse_mass = 0.0
    for i in range(len(weights)):
        present[count] = i
        count += weights[i] > 0
        mass += weights[i]
    n_coarse = count // COARSE_STRIDE
    n_coarse = n_coarse if cold and n_coarse >= state.least_coarse else 0
    for k in range(n_coarse):
        present[count + k] = present[k * COARSE_STRIDE + random_below(0, k, COARSE_STRIDE)]
        coarse_mass += weights[present[count + k]]
    state.n_present, state.n_coarse = count, n_coarse
    state.scale, state.sample_growth = mass / coarse_mass if n_coarse else 1.0, 1.0
    state.status, state.n_iter, state.n_passes, state.length = RUNNING, 0, 0, 0.0
    state.round = state.longest_round // 32
    assign(vectors[TRIAL], vectors[POINT])


@helper
def _shorten(state: Any, value: float) -> bool:
    """Move to the minimum of the parabola through a rejected trial; False once that is futile."""
    expected = state.length * state.predicted
    shrink = 0.5 * expected / (value - state.value + expected)
    state.length *= min(shrink, 0.5) if shrink > 0.1 else 0.1
    state.backtracks += 1
    if state.backtracks == 1:
        state.steps_left = min(state.steps_left, state.longest_round // 4)
        state.sample_growth = min(1.5 * state.sample_growth, 16.0)
    return state.backtracks < _MOST_BACKTRACKS


@kernel
def curvature_sample(control: Any, n_rows: int) -> float:
    """Return the rows behind each Gram matrix at the point on trial, or zero if none is due."""
    state = control[0]
    is_spent = state.n_iter >= state.max_iter and state.n_passes > 0
    if (state.length > 0 and state.steps_left > 0) or is_spent:
        return 0.0
    return max(state.least_sample, state.sample_share * n_rows) * state.sample_growth


@kernel
def judge(penalty: Any, vectors: Any, control: Any, value: float, n_rows: int) -> float:
    """Take the data term at the point on trial, whose gradient is in vectors[TRIAL_GRADIENT].

    Return `curvature_sample` if the point is accepted, and otherwise zero.
    """
    state, sample = control[0], curvature_sample(control, n_rows)
    value += penalty.add(vectors[TRIAL], vectors[TRIAL_GRADIENT])
    state.n_passes += 1
    noise = _ROUNDING * abs(state.value)
    if state.length == 0:
        state.steps_left, state.first_value = 0, value
    elif not value <= state.value - _SUFFICIENT * state.length * state.predicted + noise:
        if not _shorten(state, value):
            state.status = STALLED
        return 0.0
    state.is_flat = state.length > 0 and state.value - value <= noise
    state.value, state.backtracks, state.renews = value, 0, sample > 0
    return sample


@kernel
def propose(team: Any, penalty: Any, method: Any, vectors: Any, control: Any) -> int:
    """Choose the next point to try, after `judge` and any curvature; return the status."""
    state, point, trial = control[0], vectors[POINT], vectors[TRIAL]
    gradient, move = vectors[_GRADIENT], vectors[_STEP]
    is_spent = state.steps_left <= 0 and state.n_iter >= state.max_iter
    if not state.backtracks:
        if state.length == 0:
            method.forget()
        else:
            method.remember(point, trial, gradient, vectors[TRIAL_GRADIENT])
        assign(point, trial)
        assign(gradient, vectors[TRIAL_GRADIENT])
        if state.renews:
            method.refresh(team, penalty.l2, state.scale)
            state.n_iter += not is_spent
            state.steps_left = state.round = min(state.round * 2 + 1, state.longest_round)
        state.steps_left -= 1
        state.length, state.predicted = 1.0, method.direct(team, penalty, point, gradient, move)
    method.advance(penalty, point, move, state.length, trial)
    if state.backtracks:
        return state.status

    # Separable classes without a penalty have no minimum: the objective only tends to zero.
    size = max(abs(state.value), 1e-6 * abs(state.first_value))
    if state.n_coarse:
        if not state.predicted > 0.1 * size * len(point) / state.n_coarse or is_spent:
            state.n_coarse, state.scale, state.length = 0, 1.0, 0.0
    elif not abs(state.value) + abs(state.predicted) < np.inf:
        state.status = NOT_FINITE
    elif state.predicted <= size * max(state.tol**2, 1e-13 if state.is_flat else 1e-26):
        state.status = CONVERGED
        assign(point, trial)  # the last step is too small to need a test
    elif is_spent:
        state.status = EXHAUSTED
    return state.status


def step(team: Any, solver: Any) -> int:
    """Evaluate the point on trial and choose the next; return the status.

    Python runs it as it stands, and `solve_from` compiled.
    """
    objective, penalty, method, vectors, present, control = solver
    state = control[0]
    first = state["n_present"] if state["n_coarse"] else 0
    chosen = present[first : state["n_present"] + state["n_coarse"]]
    value = evaluate(
        team, objective, chosen, vectors[TRIAL], state["scale"], vectors[TRIAL_GRADIENT]
    )
    sample = judge(penalty, vectors, control, value, len(chosen))
    if sample:
        measure(team, method.curvature.source, objective, chosen, sample)
    return propose(team, penalty, method, vectors, control)


_compiled_step = helper(step)


@kernel
def solve_from(team: Any, solver: Any, weights: Any, point: Any) -> int:
    """Minimise under new row weights, from `point`, which is overwritten; return the status."""
    if len(weights) != len(solver.objective.weights) or len(point) != solver.vectors.shape[1]:
        raise ValueError("The weights or the point do not fit the solver.")
    if team.size > solver.control[0].n_workers:
        raise ValueError("The team is larger than the solver was made for.")
    for i in range(len(weights)):
        solver.objective.weights[i] = weights[i]
    assign(solver.vectors[POINT], point)
    start(solver.vectors, solver.present, solver.control, solver.objective.weights, False)
    while _compiled_step(team, solver) == RUNNING:
        pass
    assign(point, solver.vectors[POINT])
    return solver.control[0].status
