"""Newton steps on |w|**2 / 2 + sum(weight * loss), whatever the units of the columns.

A squared loss is smooth enough for them. A loss with a kink is solved by the method of multipliers:
each stage rounds the kink by holding every beta near its last value, which amounts to a soft loss
of shifted targets. That loss lies below the true one, so a stage's minimum bounds the true minimum.
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.newton import CONVERGED
from fastml_kernels.descent.penalties import make_penalty
from fastml_kernels.descent.solvers import make_solver, minimize
from fastml_kernels.descent.svm.linear.margin import (
    LinearFit,
    Margin,
    beyond_tube,
    multiplier_box,
    row_losses,
    row_scores,
)
from fastml_kernels.runtime import frozen
from fastml_kernels.stats.rows import Rows

_HARDENING = 0.3  # of the softness, from stage to stage
_LEAST_SOFTNESS = 1e-6  # times the first


def minimize_primal(
    rows: Rows, loss: Margin, data: tuple[Any, Any], l1: bool, limits: dict[str, Any]
) -> LinearFit:
    """Fit (targets, weights). `limits` holds `tol`, `max_iter` and `n_jobs`."""
    penalty = make_penalty(rows, float(l1), float(not l1), on_bias=True)
    solver = make_solver(rows, loss, data[0], penalty, data[1], **limits)
    if not loss.softness:
        return _method_of_multipliers(solver, **limits)
    point, n_iter, status = minimize(solver)
    return LinearFit(point[0], n_iter, status == CONVERGED)


def _method_of_multipliers(solver: Any, tol: float, max_iter: int, n_jobs: int | None) -> LinearFit:
    objective = solver.objective
    loss, targets, weights = objective.loss, objective.targets, objective.weights
    box, beta = multiplier_box(loss, targets), np.zeros(len(targets))
    first = softness = float(np.average(np.abs(targets), weights=weights)) or 1.0
    point, n_iter, gap = None, 0, 1.0
    while True:
        shift = softness * beta
        stage = objective._replace(
            loss=loss._replace(softness=softness), targets=frozen(targets + shift)
        )
        solver.control["tol"], solver.control["max_iter"] = np.sqrt(gap / 1e3), max_iter - n_iter
        point, spent, status = minimize(solver._replace(objective=stage), point)
        residuals = targets - row_scores(objective.rows, point[0], n_jobs)
        new = (beyond_tube(loss, residuals + shift) / softness).clip(*box)
        below = new * residuals - loss.epsilon * np.abs(new) - softness / 2 * (new - beta) ** 2
        exact = np.einsum("i,i", weights, row_losses(loss, residuals, box))
        value = exact + np.sum(point**2) / 2
        left = (exact - np.einsum("i,i", weights, below)) / value if value else 0.0
        # The bound is as good as the stage's own solution.
        gap, beta, n_iter = left + gap / 1e3, new, n_iter + max(spent, 1)
        converged = gap <= max(tol / 10, 1e-13) and status == CONVERGED
        if converged or n_iter >= max_iter:
            return LinearFit(point[0], n_iter, converged)
        softness = max(softness * _HARDENING, first * _LEAST_SOFTNESS)
