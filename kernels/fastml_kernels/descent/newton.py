"""Newton's method and L-BFGS with a line search, as a resumable compiled step.

A step makes one pass over the rows. An iteration takes the curvature once, and then makes as many
steps as repay its cost: one for a small table, where this is plain Newton. A long table is first
solved on a sixteenth of its rows. The search ends when the decrease that a step predicts is below
tol**2 times the objective, a test that does not depend on the columns' units.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.objective import evaluate
from fastml_kernels.runtime import helper, kernel
from fastml_kernels.runtime.random import random_below
from fastml_kernels.stats.products import assign

RUNNING, CONVERGED, EXHAUSTED, STALLED, NOT_FINITE = range(5)
POINT, _GRADIENT, _TRIAL, _TRIAL_GRADIENT, _STEP = range(5)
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
        # Progress.
        ("status", "i8"),
        ("n_iter", "i8"),
        ("n_passes", "i8"),
        ("value", "f8"),
        ("first_value", "f8"),
        ("predicted", "f8"),
        ("length", "f8"),  # of the step on trial; zero when a stage begins
        ("backtracks", "i8"),
        ("steps_left", "i8"),
        ("round", "i8"),
        ("sample_growth", "f8"),
        ("n_present", "i8"),
        ("n_coarse", "i8"),  # zero once all rows are in use
        ("scale", "f8"),
    ]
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
    state.status, state.n_iter, state.n_passes, state.length, state.round = RUNNING, 0, 0, 0.0, 0
    assign(vectors[_TRIAL], vectors[POINT])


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
def step(team: Any, solver: Any) -> int:
    """Evaluate the point on trial and choose the next; return the status."""
    objective, penalty, method, vectors, present, control = solver
    state, point, trial = control[0], vectors[POINT], vectors[_TRIAL]
    gradient, trial_gradient, move = vectors[_GRADIENT], vectors[_TRIAL_GRADIENT], vectors[_STEP]
    if team.size > state.n_workers:
        raise ValueError("The team is larger than the solver was made for.")
    if state.status != RUNNING:
        return state.status
    first = state.n_present if state.n_coarse else 0
    chosen = present[first : state.n_present + state.n_coarse]
    value = evaluate(team, objective, chosen, trial, state.scale, trial_gradient)
    value += penalty.add(trial, trial_gradient)
    state.n_passes += 1
    noise = _ROUNDING * abs(state.value)
    if state.length == 0:
        method.forget()
        state.steps_left, state.first_value = 0, value
    elif value <= state.value - _SUFFICIENT * state.length * state.predicted + noise:
        method.remember(point, trial, gradient, trial_gradient)
    else:
        if not _shorten(state, value):
            state.status = STALLED
        method.advance(penalty, point, move, state.length, trial)
        return state.status
    assign(point, trial)
    assign(gradient, trial_gradient)
    is_flat = state.length > 0 and state.value - value <= noise
    state.value, state.length, state.backtracks = value, 1.0, 0
    is_spent = state.steps_left <= 0 and state.n_iter >= state.max_iter
    if state.steps_left <= 0 and not (is_spent and state.n_passes > 1):
        budget = max(state.least_sample, state.sample_share * len(chosen)) * state.sample_growth
        method.refresh(team, objective, chosen, penalty.l2, (state.scale, budget))
        state.n_iter += not is_spent
        state.steps_left = state.round = min(state.round * 2 + 1, state.longest_round)
    state.steps_left -= 1
    state.predicted = method.direct(team, penalty, point, gradient, move)
    method.advance(penalty, point, move, 1.0, trial)

    # Separable classes without a penalty have no minimum: the objective only tends to zero.
    size = max(abs(value), 1e-6 * abs(state.first_value))
    if state.n_coarse:
        if not state.predicted > 0.1 * size * len(point) / state.n_coarse or is_spent:
            state.n_coarse, state.scale, state.length = 0, 1.0, 0.0
    elif not abs(value) + abs(state.predicted) < np.inf:
        state.status = NOT_FINITE
    elif state.predicted <= size * max(state.tol**2, 1e-13 if is_flat else 1e-26):
        state.status = CONVERGED
        assign(point, trial)  # the last step is too small to need a test
    elif is_spent:
        state.status = EXHAUSTED
    return state.status


@kernel
def solve_from(team: Any, solver: Any, weights: Any, point: Any) -> int:
    """Minimise under new row weights, from `point`, which is overwritten; return the status."""
    if len(weights) != len(solver.objective.weights) or len(point) != solver.vectors.shape[1]:
        raise ValueError("The weights or the point do not fit the solver.")
    for i in range(len(weights)):
        solver.objective.weights[i] = weights[i]
    assign(solver.vectors[POINT], point)
    start(solver.vectors, solver.present, solver.control, solver.objective.weights, False)
    while step(team, solver) == RUNNING:
        pass
    assign(point, solver.vectors[POINT])
    return solver.control[0].status
