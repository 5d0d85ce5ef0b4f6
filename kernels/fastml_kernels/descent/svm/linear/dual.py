"""Dual coordinate descent for |w|**2 / 2 + sum(weight * loss(y, row . w)).

For hinge and epsilon-insensitive losses, plain or squared, w = sum(beta * row), and the dual is

    |w|**2 / 2 + sum(epsilon |beta| - goal * beta + softness * beta**2 / 2)

over a box for each beta. A sweep minimises it in each beta in turn, and sets aside rows that rest
on a bound.
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.objective import NotFiniteError
from fastml_kernels.descent.penalties import soft_threshold
from fastml_kernels.descent.stochastic import shuffle
from fastml_kernels.descent.svm.linear.margin import (
    LinearFit,
    Margin,
    multiplier_box,
    row_losses,
    row_scores,
)
from fastml_kernels.runtime import kernel, parallel, threads
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.runtime.vector import prefetch
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows
from fastml_kernels.stats.tables import present_rows

_BETA, _GOAL, _LOW, _HIGH, _SOFTNESS, _NORM = range(6)
_AHEAD = 8
_TASK_ROWS = 4096
_CALL_ENTRIES = 50_000_000
_MOST_SWEEPS = 20  # over all rows' worth of work, before the rows set aside return


@parallel
def _measure_norms(task: int, _: int, rows: Any, ones: Any, out: Any) -> None:
    for i in range(task * _TASK_ROWS, min(len(out), (task + 1) * _TASK_ROWS)):
        out[i] = rows.squared_norm(i, ones)


def squared_norms(rows: Rows, n_jobs: int | None) -> np.ndarray:
    """Return each row's squared length, which must be finite."""
    out = np.empty(rows.n_rows)
    with threads(n_jobs, rows.values.size) as team:
        _measure_norms(team, -(-len(out) // _TASK_ROWS), rows, np.ones(len(rows.center)), out)
    if not np.isfinite(out).all():
        raise NotFiniteError
    return out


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
            new = soft_threshold(beta * curvature - slope, epsilon) / max(curvature, 1e-300)
            row[_BETA] = min(max(new, row[_LOW]), row[_HIGH])
            rows.add_to(i, row[_BETA] - beta, point)
        if violation >= -margin:
            active[count] = i
            count += 1
    return count, worst


def _sweep_in_parts(rows: Rows, table: Any, active: Any, *state: Any) -> tuple[np.ndarray, float]:
    """Return the rows that stay and the largest violation, in calls short enough for Ctrl-C."""
    n_parts = 1 + len(active) * (rows.values.size // rows.n_rows + 16) // _CALL_ENTRIES
    parts = np.array_split(active, n_parts) if n_parts > 1 else [active]
    found = [_sweep(rows, table, part, *state) for part in parts]
    kept = [part[:count] for part, (count, _) in zip(parts, found, strict=True)]
    return np.concatenate(kept), max(worst for _, worst in found)


def minimize_dual(
    rows: Rows, loss: Margin, data: tuple[Any, Any, Any], seed: int, limits: dict[str, Any]
) -> LinearFit:
    """Fit (targets, weights, `squared_norms`). An iteration is the work of a sweep of all rows."""
    (targets, weights, norms), point = data, zeros(len(rows.center))
    present, box = present_rows(weights), multiplier_box(loss, targets)
    divisors = np.where(weights > 0, weights, 1)
    softness = loss.softness / divisors
    table = zeros(len(targets), 8)  # a cache line for each row
    table[:, _GOAL], table[:, _SOFTNESS], table[:, _NORM] = targets, softness, norms
    table[:, _LOW], table[:, _HIGH] = box[0] * divisors, box[1] * divisors
    goal = max(limits["tol"] ** 2 if loss.softness else limits["tol"] / 10, 1e-13)
    budget, n_sweeps, visited, enough = limits["max_iter"] * len(present), 0, 0, None
    while True:
        active, worst, stop = present.copy(), np.inf, visited + _MOST_SWEEPS * len(present)
        while len(active) and worst > (enough or 0) and visited < min(stop, budget):
            shuffle(active, stream_key(seed, n_sweeps))
            visited, n_sweeps = visited + len(active), n_sweeps + 1
            active, worst = _sweep_in_parts(rows, table, active, point, loss.epsilon, worst)
            enough = enough or 0.01 * worst
        beta, residuals = (
            table[:, _BETA].copy(),
            targets - row_scores(rows, point, limits["n_jobs"]),
        )
        exact = np.einsum("i,i", weights, row_losses(loss, residuals, box))
        below = np.einsum("i,i", beta, residuals - softness / 2 * beta)
        gap = exact - below + loss.epsilon * np.abs(beta).sum()
        allowed = goal * (exact + np.sum(point**2) / 2)
        if gap <= allowed or visited >= budget:
            return LinearFit(point, -(-visited // len(present)), bool(gap <= allowed))
        # The gap follows the violations or, for a soft loss, their squares.
        enough = worst * np.clip((allowed / gap) ** (0.5 if loss.softness else 1.0) / 2, 0.01, 0.5)
