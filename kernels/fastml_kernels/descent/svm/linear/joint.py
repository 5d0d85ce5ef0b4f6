"""Crammer and Singer's machine, which trains all classes together, by dual block descent.

It minimises |W|**2 / 2 + sum(weight * max over k of (score[k] + (k != y) - score[y])). With
W = sum(outer(beta, row)), a row's beta sums to zero and is at most its weight for class y and at
most zero for the others. A step finds one row's best beta, by projection.
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.stochastic import shuffle
from fastml_kernels.descent.svm.linear.dual import squared_norms
from fastml_kernels.descent.svm.linear.margin import LinearFit
from fastml_kernels.runtime import helper, kernel
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows
from fastml_kernels.stats.tables import present_rows, row_weights

_CALL_WORK = 10_000_000
_MOST_SWEEPS = 10


@helper
def _level(values: Any, mass: float) -> float:
    """Return the level above which the values stick out by `mass` in all."""
    level, before = -np.inf, len(values) + 1
    while True:
        above, count = 0.0, 0
        for value in values:
            if value > level:
                above, count = above + value, count + 1
        if not 0 < count < before:
            return level
        level, before = (above - mass) / count, count


@kernel
def _sweep(rows: Any, data: Any, active: Any, betas: Any, points: Any, work: Any, gaps: Any) -> Any:
    """Write each row's part of the duality gap before its step, and return their summed losses."""
    (codes, weights, norms), losses = data, 0.0
    for p in range(len(active)):
        rows.prefetch(active[min(p + 4, len(active) - 1)])
        i, highest, mean = active[p], -np.inf, 0.0
        beta, weight, own = betas[i], weights[i], codes[i]
        for k in range(len(points)):
            work[k] = rows.dot(i, points[k]) + (k != own)
            highest = max(highest, work[k])
        for k in range(len(points)):
            mean += ((k == own) * weight - beta[k]) * (highest - work[k])
        gaps[p], losses = mean, losses + weight * (highest - work[own])
        if mean > 0:
            for k in range(len(points)):
                work[k] = (
                    (k == own) * weight - beta[k] + (work[k] - highest) / max(norms[i], 1e-200)
                )
            level = _level(work, weight)
            for k in range(len(points)):
                change = (k == own) * weight - max(work[k] - level, 0.0) - beta[k]
                if change != 0:
                    beta[k] += change
                    rows.add_to(i, change, points[k])
    return losses


def minimize_joint(
    rows: Rows, codes: Any, n_classes: int, weights: Any, seed: int, limits: dict[str, Any]
) -> LinearFit:
    """Return points (classes, width) whose duality gap is below `tol` times the objective."""
    codes, weights = np.array(codes, np.int64), row_weights(weights, rows.n_rows)
    if codes.shape != weights.shape or codes.view(np.uint64).max() >= n_classes:
        raise ValueError(f"Expected a class number below {n_classes} for each row.")
    data, present = (codes, weights, squared_norms(rows, limits["n_jobs"])), present_rows(weights)
    betas, points = zeros(rows.n_rows, n_classes), zeros(n_classes, len(rows.center))
    first = _CALL_WORK // (n_classes * (rows.values.size // rows.n_rows + 16)) + 1
    work, n_sweeps = zeros(n_classes), 0

    def sweep(active: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal n_sweeps
        shuffle(active, stream_key(seed, n_sweeps))
        gaps, losses, n_sweeps = (
            np.empty(len(active)),
            np.empty(-(-len(active) // first)),
            n_sweeps + 1,
        )
        for part, at in enumerate(range(0, len(active), first)):
            chosen = active[at : at + first]
            losses[part] = _sweep(rows, data, chosen, betas, points, work, gaps[at:])
        return losses.sum(), gaps

    for n_iter in range(1, limits["max_iter"] + 1):
        losses, gaps = sweep(present)
        if gaps.sum() <= max(limits["tol"], 1e-13) * (losses + np.sum(points**2) / 2):
            return LinearFit(points, n_iter, True)
        # Rows that were already right sit out some sweeps, which are then far cheaper.
        active = present[gaps > 0]
        for _ in range(min(_MOST_SWEEPS, len(present) // len(active))):
            sweep(active)
    return LinearFit(points, limits["max_iter"], False)
