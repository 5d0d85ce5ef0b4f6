"""Dual coordinate descent for |w|**2 / 2 + sum(weight * loss(y, row . w)).

For hinge and epsilon-insensitive losses, plain or squared, w = sum(beta * row), and the dual is

    |w|**2 / 2 + sum(epsilon |beta| - goal * beta + softness * beta**2 / 2)

over a box for each beta. A sweep minimises it in each beta in turn, and sets aside rows that rest
on a bound. A bias column of the rows is penalised like any other.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent import losses
from fastml_kernels.descent.objective import evaluate, make_objective
from fastml_kernels.descent.penalties import soft_threshold
from fastml_kernels.descent.stochastic import shuffle
from fastml_kernels.runtime import kernel, threads
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.runtime.vector import prefetch
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows
from fastml_kernels.stats.tables import present_rows, row_weights

_BETA, _GOAL, _LOW, _HIGH, _SOFTNESS, _NORM = range(6)
_AHEAD = 8


class DualFit(NamedTuple):
    """A solution, with a bound on its objective's distance from the minimum."""

    point: np.ndarray  # (width,)
    beta: np.ndarray  # (rows,)
    gap: float
    n_iter: int  # in sweeps over all rows' worth of work
    converged: bool


@kernel
def _measure_norms(rows: Any, ones: Any, table: Any) -> None:
    for i in range(len(table)):
        table[i, _NORM] = rows.squared_norm(i, ones)


@kernel
def _sweep(
    rows: Any, table: Any, active: Any, point: Any, epsilon: float, margin: float
) -> tuple[int, float]:
    """Return how many rows stay at the front of `active`, and the largest violation met.

    A row leaves if its slope holds it at a bound or at zero by more than `margin`.
    """
    count, worst = 0, 0.0
    for p in range(len(active)):
        rows.locate(active[min(p + 2 * _AHEAD, len(active) - 1)])
        soon, i = active[min(p + _AHEAD, len(active) - 1)], active[p]
        rows.prefetch(soon)
        prefetch(table, soon * table.shape[1])
        row = table[i]
        beta, curvature = row[_BETA], row[_NORM] + row[_SOFTNESS]
        slope = rows.dot(i, point) - row[_GOAL] + row[_SOFTNESS] * beta
        upward = slope + (epsilon if beta >= 0 else -epsilon) if beta < row[_HIGH] else np.inf
        downward = -slope + (epsilon if beta <= 0 else -epsilon) if beta > row[_LOW] else np.inf
        violation = -min(upward, downward)
        if violation > 0:
            worst = max(worst, violation)
            new = soft_threshold(beta * curvature - slope, epsilon) / curvature
            row[_BETA] = min(max(new, row[_LOW]), row[_HIGH])
            rows.add_to(i, row[_BETA] - beta, point)
        if violation >= -margin:
            active[count] = i
            count += 1
    return count, worst


def _dual_table(loss: Any, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    table = zeros(len(targets), 8)  # a cache line for each row
    if isinstance(loss, losses.SquaredHinge | losses.SquaredEpsilonInsensitive):
        bound, table[:, _SOFTNESS] = np.full(len(weights), np.inf), 0.5 / (weights + (weights == 0))
    elif isinstance(loss, losses.Hinge | losses.EpsilonInsensitive):
        bound = weights
    else:
        raise ValueError(f"Dual descent takes a hinge or epsilon-insensitive loss, got {loss!r}.")
    table[:, _GOAL], table[:, _LOW], table[:, _HIGH] = targets, -bound, bound
    if hasattr(loss, "margin"):
        table[:, _GOAL] = np.where(targets > 0.5, loss.margin, -loss.margin)
        table[targets > 0.5, _LOW], table[targets <= 0.5, _HIGH] = 0.0, 0.0
    return table


def minimize_dual(
    rows: Rows,
    loss: Any,
    targets: Any,
    weights: Any = None,
    *,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    n_jobs: int | None = None,
) -> DualFit:
    """Sweep until the duality gap is below `tol` times the objective. Weights include C."""
    objective = make_objective(rows, loss, targets, row_weights(weights, rows.n_rows))
    present, epsilon = present_rows(objective.weights), float(getattr(loss, "epsilon", 0.0))
    table = _dual_table(loss, objective.targets, objective.weights)
    point, gradient = zeros(2, len(rows.center))
    _measure_norms(rows, np.ones(len(point)), table)
    if not np.isfinite(table[present][:, [_GOAL, _NORM]]).all():
        raise ValueError("The rows or the targets hold NaN or infinity.")
    beta, n_sweeps, visited = table[:, _BETA], 0, 0
    while True:
        active, margin, first = present.copy(), np.inf, np.inf
        stop = min(visited + 20 * len(present), max_iter * len(present))
        while len(active) and margin >= 0.05 * min(first, 1e300) and margin > 0 and visited < stop:
            shuffle(active, stream_key(seed, n_sweeps))
            visited, n_sweeps = visited + len(active), n_sweeps + 1
            count, margin = _sweep(rows, table, active, point, epsilon, margin)
            active, first = active[:count], margin if first == np.inf else first
        with threads(n_jobs, rows.values.size) as team:
            primal = evaluate(team, objective, present, point, 1.0, gradient) + (point**2).sum() / 2
        linear = beta * (table[:, _GOAL] - table[:, _SOFTNESS] * beta / 2) - epsilon * np.abs(beta)
        gap = float(primal - linear.sum() + (point**2).sum() / 2)
        converged = gap <= max(tol, 1e-14) * primal
        if converged or visited >= max_iter * len(present):
            return DualFit(point, beta.copy(), gap, -(-visited // len(present)), converged)
