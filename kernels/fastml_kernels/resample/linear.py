"""Bags of a logistic regression: in lockstep if they can, or else on a solver for each worker."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.newton import CONVERGED, NewtonSolver, solve_from
from fastml_kernels.descent.objective import pass_work
from fastml_kernels.descent.solvers import minimize
from fastml_kernels.resample.draws import Sampler, draw_counts
from fastml_kernels.resample.lockstep import Labels, fit_in_lockstep
from fastml_kernels.runtime import Team, frozen, paced, parallel, threads
from fastml_kernels.runtime.replicas import replica, replicate

LACKS_A_CLASS = -1  # in place of a solver's status
_U = np.uint64


class BagFits(NamedTuple):
    """Each bag's solution, iterations and status."""

    points: np.ndarray  # (n_bags, size)
    n_iter: np.ndarray
    status: np.ndarray


@parallel
def _fit_bag(
    task: int, worker: int, solvers: Any, draws: Any, labels: Labels, places: Any, out: BagFits
) -> None:
    sampler, bags, all_counts, all_totals = draws
    solver, bag = replica(solvers, worker), places[task]
    counts, totals = all_counts[worker], all_totals[worker]
    weights, codes = solver.objective.weights, labels.codes
    draw_counts(sampler, bags[bag], counts)
    for i in range(_U(len(weights))):
        weights[i] = counts[i] * labels.weights[i]
    for k in range(len(totals)):
        totals[k] = 0.0
    mass, n_seen = 0.0, 0
    for i in range(_U(len(weights))):
        n_seen += totals[codes[i]] == 0.0 < weights[i]
        totals[codes[i]] += weights[i]
        mass += weights[i]
        if n_seen == len(totals) and not labels.balanced:
            break
    if n_seen < len(totals):
        out.status[bag] = LACKS_A_CLASS
        return
    for i in range(len(weights) if labels.balanced else 0):
        weights[i] *= mass / (len(totals) * totals[codes[i]])
    out.status[bag] = solve_from(Team(1, 0, 0), solver, weights, out.points[bag])
    out.n_iter[bag] = solver.control[0].n_iter


def _starting_point(solver: NewtonSolver, n_draws: int) -> np.ndarray | None:
    """Return the solution on all rows, or None where a bag might stop short of its own minimum.

    Such a bag would keep what the start knows of the rows that it has left out.
    """
    point, _, status = minimize(solver)
    state, penalty = solver.control[0], solver.penalty
    classes_overlap = state["value"] > 1e-3 * solver.objective.weights.sum()
    has_minimum = penalty.l2.any() or (classes_overlap and n_draws > 50 * point.size)
    return point.ravel() if status == CONVERGED and state["tol"] <= 1e-3 and has_minimum else None


def fit_bags(
    solver: NewtonSolver,
    sampler: Sampler,
    bags: np.ndarray,
    n_classes: int,
    weights: np.ndarray | None = None,
    balanced: bool = False,
    n_jobs: int | None = None,
    advance: Callable[[int], object] = int,
) -> BagFits:
    """Solve a logistic regression on each bag, with `weights` times the bag's counts."""
    objective, bags = solver.objective, frozen(bags, np.int64)
    codes, n_rows = objective.targets, len(objective.targets)
    weights = frozen(np.ones(n_rows) if weights is None else weights, np.float64)
    if sampler.n_rows != n_rows or weights.shape != (n_rows,):
        raise ValueError(f"The sampler and the weights must be for the solver's {n_rows} rows.")
    if not 0 <= codes.min() <= codes.max() < n_classes:
        raise ValueError(f"The solver's targets must be class numbers below {n_classes}.")
    labels = Labels(frozen(codes, np.uint32), weights, bool(balanced))
    start = _starting_point(solver, sampler.n_draws)
    points = np.zeros((len(bags), len(solver.penalty.l2)))
    out = BagFits(points, np.ones(len(bags), np.int64), np.full(len(bags), CONVERGED))
    waiting = np.arange(len(bags))
    if start is not None:
        points[:] = start
        waiting = np.flatnonzero(~fit_in_lockstep(solver, sampler, bags, labels, points, n_jobs))
        advance(len(bags) - len(waiting))
    if not len(waiting):
        return out
    work = 4 * pass_work(objective.rows, len(objective.memo))
    with threads(n_jobs, len(waiting) * work) as team:
        solvers, counts = replicate(solver, team.size), np.empty((team.size, n_rows + 16), np.int32)
        draws = sampler, bags, counts, np.empty((team.size, n_classes))
        for first, stop in paced(len(waiting), team.size * max(1, int(5e7 // work))):
            _fit_bag(team, stop - first, solvers, draws, labels, waiting[first:stop], out)
            advance(stop - first)
    return out
