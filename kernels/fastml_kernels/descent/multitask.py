"""The elastic net over several targets that share their features.

It minimises |Y - X W|**2 / 2 + l1 sum(|W[j]|) + l2 |W|**2 / 2, where W[j] holds the coefficients
of column j, by exact minimisation in one W[j] at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.descent.columns import WorkingSet
from fastml_kernels.descent.design import Design
from fastml_kernels.descent.lasso import ElasticNetPath, checked_start
from fastml_kernels.descent.spectrum import weighted_targets
from fastml_kernels.runtime import kernel, serial_blas
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import make_rows

_SWEEPS = 10  # between two looks at the duality gap


@kernel
def _sweep(
    columns: Any, squares: Any, strengths: Any, coef: Any, residuals: Any, pull: Any
) -> None:
    l1, l2, only_support = strengths
    for j in range(len(coef)):
        size = length = 0.0
        for t in range(len(pull)):
            size += abs(coef[j, t])
        if only_support and size == 0:
            continue
        for t in range(len(pull)):
            pull[t] = columns.dot(j, residuals[t]) + squares[j] * coef[j, t]
            length += pull[t] * pull[t]
        shrink = (1.0 - l1 / np.sqrt(length)) / (squares[j] + l2) if length > l1 * l1 else 0.0
        for t in range(len(pull)):
            if shrink * pull[t] != coef[j, t]:
                columns.add_to(j, coef[j, t] - shrink * pull[t], residuals[t])
                coef[j, t] = shrink * pull[t]


def _gap(table: Any, coef: np.ndarray, residuals: np.ndarray, l1: float, l2: float) -> Any:
    """Return a bound on the distance from the minimum, and the objective."""
    pulls = table @ residuals.T - l2 * coef
    errors = (residuals**2).sum() + l2 * (coef**2).sum()
    penalty, steepest = l1 * np.linalg.norm(coef, axis=1).sum(), np.linalg.norm(pulls, axis=1).max()
    share = l1 / steepest if steepest > l1 else 1.0
    gap = errors * (1 - share) ** 2 / 2 + penalty - share * (pulls * coef).sum()
    if l1 == 0 and l2 > 0:
        gap = (pulls**2).sum() / (2 * l2)
    return max(gap, 0.0), errors / 2 + penalty


def multitask_path(
    design: Design,
    l1: Any,
    l2: Any,
    *,
    start: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    advance: Callable[[int], object] = int,
) -> ElasticNetPath:
    """Solve a design without an intercept; `coef` has the shape (penalties, targets, columns)."""
    if design.intercept:
        raise ValueError("The multi-task path fits no intercept.")
    d, (n, n_targets) = design.n_columns, design.Y.shape
    coef = checked_start(start, (n_targets, d)).T.copy()
    everything = WorkingSet(design)
    everything.choose(np.arange(d))
    squares, table = design.squares[:d].copy(), everything.table
    columns, pull, found = make_rows(table), np.empty(n_targets), []
    residuals = zeros(n_targets, len(columns.center))
    with serial_blas():
        residuals[:, design.present] = weighted_targets(design).T
        floor = 1e-14 * (residuals**2).sum()
        residuals[:, :n] -= (table.T @ coef).T
        for first, second in zip(map(float, l1), map(float, l2), strict=True):
            for n_iter in range(1, max_iter + 1):
                _sweep(
                    columns, squares, (first, second, n_iter % _SWEEPS != 1), coef, residuals, pull
                )
                if n_iter % _SWEEPS == 0 or n_iter == max_iter:
                    gap, value = _gap(table, coef, residuals[:, :n], first, second)
                    if gap <= tol * value + floor:
                        break
            found.append((coef.T.copy(), gap, n_iter, gap <= tol * value + floor))
            advance(1)
    return ElasticNetPath(*map(np.array, zip(*found, strict=True)))
