"""Fit linear machines by the method that suits the table."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastml_kernels.descent.design import map_in_order
from fastml_kernels.descent.svm.linear.dual import minimize_dual, squared_norms
from fastml_kernels.descent.svm.linear.margin import LinearFit, Margin
from fastml_kernels.descent.svm.linear.primal import minimize_primal
from fastml_kernels.runtime import frozen
from fastml_kernels.stats.rows import DenseRows, Rows
from fastml_kernels.stats.tables import row_weights

_NARROW = 300  # columns whose Hessian is cheap
_WIDE = 2000  # columns whose Hessian is out of reach
_MILD = 30.0  # weight * |row|**2, in proportion to which dual descent needs sweeps


def fit_machines(
    rows: Rows,
    loss: Margin,
    problem: Callable[[int], tuple[Any, Any]],
    count: int = 1,
    *,
    l1: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Iterator[LinearFit]:
    """Minimise |w|**2 / 2, or |w| if `l1`, plus sum(weight * loss), for `count` problems.

    `problem(k)` returns their targets and weights. The objective ends within about tol**2 of its
    minimum, relatively, or within tol / 10 for a loss with a kink.
    """
    if l1 and not loss.softness:
        raise ValueError("The L1 penalty needs a squared loss.")
    limits = {"tol": tol, "max_iter": max_iter, "n_jobs": n_jobs}
    norms = None if l1 or rows.n_columns <= _NARROW else squared_norms(rows, n_jobs)

    def fit(k: int) -> LinearFit:
        targets, weights = problem(k)
        targets, weights = frozen(targets, np.float64), row_weights(weights, rows.n_rows)
        if targets.shape != weights.shape or not np.isfinite(targets).all():
            raise ValueError(f"Expected a finite target for each of {rows.n_rows} rows.")
        if norms is not None and _suits_dual(rows, loss, weights, norms):
            return minimize_dual(rows, loss, (targets, weights, norms), seed, limits)
        return minimize_primal(rows, loss, (targets, weights), l1, limits)

    return map_in_order(fit, range(count), n_jobs, 100.0 * count * rows.values.size)


def _suits_dual(rows: Rows, loss: Margin, weights: np.ndarray, norms: np.ndarray) -> bool:
    n_present = np.count_nonzero(weights)
    if n_present < rows.n_columns or (rows.n_columns > _WIDE and not loss.softness):
        return True
    return not isinstance(rows, DenseRows) and np.sum(weights * norms) < _MILD * n_present
