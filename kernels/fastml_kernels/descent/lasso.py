"""The elastic net: minimise sum(weight * (y - X w - b)**2) / 2 + l1 |w| + l2 |w|**2 / 2.

A tall table is reduced to its Gram matrix once. A wide one is solved on a working set of columns,
which grows by those that most violate the optimality conditions. Both end when the duality gap is
below `tol` times the objective.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.columns import WorkingSet
from fastml_kernels.descent.coordinate import make_column_model, make_matrix_model
from fastml_kernels.descent.design import Design
from fastml_kernels.runtime import frozen, kernel, serial_blas
from fastml_kernels.stats.products import padded, zeros
from fastml_kernels.stats.rows import make_rows

_ROUNDING = 2e-15
_FIRST_COLUMNS = 100
_COLUMNS_PER_PASS = 32  # copying one column in so many costs about half a pass over a dense table
_LARGEST_GRAM = 4000
_LARGEST_SPARSE_GRAM = 600


class ElasticNetPath(NamedTuple):
    """Solutions for a sequence of penalties."""

    coef: np.ndarray  # (penalties, columns)
    gaps: np.ndarray
    n_iter: np.ndarray  # sweeps
    converged: np.ndarray


class _LassoTask(NamedTuple):
    l1: float
    l2: float
    positive: bool
    tol: float
    total: float  # the weighted sum of squares of the centred y


@kernel
def _duality_gap(x: Any, slopes: Any, squares: Any, errors: float, task: Any) -> tuple[float, bool]:
    """Bound the distance from the minimum, and tell whether it is small enough.

    `slopes` is the gradient of the smooth terms, and `errors` twice their value. The dual point is
    the residual, scaled to be feasible. Slopes are trusted only beyond their rounding error.
    """
    l1, l2, positive, tol, reach = task.l1, task.l2, task.positive, task.tol, np.sqrt(task.total)
    norm = along = steepest = excess = scaled_excess = 0.0
    for j in range(len(squares)):
        reach += abs(x[j]) * np.sqrt(squares[j])
    for j in range(len(squares)):
        noise = _ROUNDING * reach * np.sqrt(squares[j] + l2)
        pull = -slopes[j] if positive else abs(slopes[j])
        steepest = max(steepest, pull - noise)
        norm += abs(x[j])
        along -= x[j] * slopes[j]
        off = pull - l1 if x[j] == 0 else abs(slopes[j] + (l1 if x[j] > 0 else -l1))
        if off > noise:
            excess += (off - noise) ** 2
            scaled_excess += (off - noise) ** 2 / (squares[j] + l2)
    share = l1 / steepest if steepest > l1 else 1.0
    gap = 0.5 * errors * (1.0 - share) ** 2 + l1 * norm - share * along
    if l2 > 0:
        gap = min(gap, 0.5 * excess / l2)
    elif l1 == 0:  # no dual point is feasible: use the residual's cosine to the columns
        gap = np.sqrt(scaled_excess * max(errors, 0.0))
    floor = 4 * _ROUNDING * reach * reach
    return max(gap, 0.0), gap <= tol * (0.5 * errors + l1 * norm) + floor


@kernel
def _cycle(model: Any, x: Any, l1: Any, positive: bool, most_sweeps: int) -> tuple[float, int]:
    return model.cycle(x, l1, positive, most_sweeps)


class _GramSolver:
    """Solves on X.T X and X.T y, keeping its point between penalties."""

    def __init__(self, products: np.ndarray, along_y: np.ndarray, x: np.ndarray) -> None:
        d = self.size = len(x)
        self.model = make_matrix_model(d, zeros(padded(d), padded(d)))
        self.model.matrix[:d, :d] = products
        self.squares, self.along_y = products.diagonal().copy(), along_y
        self.x, self.l1, self.l2 = *zeros(2, padded(d)), 0.0
        self.x[:d] = x
        self.model.gradient[:d] = products @ x - along_y

    def solve(self, task: _LassoTask, max_iter: int) -> tuple[np.ndarray, float, int, bool]:
        model, x, n_iter = self.model, self.x[: self.size], 0
        if task.l2 != self.l2:
            np.fill_diagonal(model.matrix[: self.size, : self.size], self.squares + task.l2)
            model.gradient[:] += (task.l2 - self.l2) * self.x
        self.l1[:], self.l2, slopes = task.l1, task.l2, model.gradient[: self.size]
        while True:
            n_iter += _cycle(model, self.x, self.l1, task.positive, max_iter - n_iter)[1]
            errors = task.total + (x * (slopes - self.along_y)).sum()
            gap, done = _duality_gap(x, slopes, self.squares, errors, task)
            if done or n_iter >= max_iter:
                return x, gap, n_iter, done


class _ColumnSolver:
    """Solves on the columns of a working set, keeping its point between penalties."""

    def __init__(self, columns: WorkingSet, y: np.ndarray, x: np.ndarray) -> None:
        self.table, self.size = columns.table, len(x)
        self.squares = columns.design.squares[columns.chosen]
        self.model = make_column_model(make_rows(self.table), columns.means, self.squares, 0.0)
        self.x, self.l1 = zeros(2, padded(len(x)))
        self.x[: len(x)] = x
        self.model.errors[: len(y)] = x @ self.table - y
        self.model.errors[-1] = columns.means @ x

    def solve(self, task: _LassoTask, max_iter: int) -> tuple[np.ndarray, float, int, bool]:
        model = self.model._replace(squares=self.squares + task.l2, l2=task.l2)
        x, errors, n_iter = self.x[: self.size], model.errors, 0
        self.l1[:] = task.l1
        while True:
            n_iter += _cycle(model, self.x, self.l1, task.positive, max_iter - n_iter)[1]
            slopes = self.table @ errors[: self.table.shape[1]] - model.means * errors[-1]
            size = (errors[:-1] ** 2).sum() - errors[-1] ** 2 + task.l2 * (x * x).sum()
            gap, done = _duality_gap(x, slopes + task.l2 * x, self.squares, size, task)
            if done or n_iter >= max_iter:
                return x, gap, n_iter, done


class _WorkingSetSolver:
    """Solves on a few columns, and checks the others with one pass over X.

    Sweeps over the columns come first. Once they have cost as much as the set's Gram matrix would,
    or along a path, that matrix takes over.
    """

    def __init__(self, design: Design, target: int, x: np.ndarray, is_path: bool) -> None:
        self.design, self.x, self.columns = design, x, WorkingSet(design)
        self.squares = design.squares[: design.n_columns].copy()
        self.inverse_lengths = 1 / np.sqrt(np.where(self.squares > 0, self.squares, np.inf))
        self.y = design.centered_targets()[:, target] * self.columns.roots
        self.along_y = design.correlations(self.y * self.columns.roots)
        self.errors, self.gradient = self.y @ self.y, -self.along_y
        self.largest_gram = min(_LARGEST_GRAM, max(4 * design.n_present, _FIRST_COLUMNS))
        self.largest_gram = _LARGEST_SPARSE_GRAM if design.is_sparse else self.largest_gram
        self.uses_gram = is_path
        self.inner: Any = None
        if x.any():
            self.columns.choose(np.flatnonzero(x))
            self._check()

    def _check(self) -> None:
        errors = self.columns.combine(self.x[self.columns.chosen]) - self.y
        self.errors = errors @ errors
        self.gradient = self.design.correlations(errors * self.columns.roots)

    def _grow(self, excess: np.ndarray, must_grow: bool) -> None:
        """Choose the support, and at least as many of the columns nearest to joining it."""
        d, support, size = len(excess), self.x != 0, len(self.columns.chosen)
        wanted = int(np.count_nonzero(support | (excess > 0)))
        # A sparse column is so cheap that every violator is let in.
        wanted = wanted if self.design.is_sparse else min(wanted, d // _COLUMNS_PER_PASS)
        least = max(wanted, 2 * int(support.sum()), _FIRST_COLUMNS, size + must_grow)
        size = min(d, max(least, size + size // 4) if least > size else size)
        rank = np.where(self.squares > 0, -excess * self.inverse_lengths, np.inf)
        self.columns.choose(
            np.sort(np.argpartition(np.where(support, -np.inf, rank), size - 1)[:size])
        )
        self.inner = None

    def _solve_inside(self, task: _LassoTask, max_iter: int) -> int:
        chosen, n_iter = self.columns.chosen, 0
        may_use_gram = len(chosen) <= self.largest_gram
        while True:
            by_gram = may_use_gram and (self.uses_gram or len(chosen) <= _FIRST_COLUMNS)
            if self.inner is None and by_gram:
                products = self.columns.products()
                self.inner = _GramSolver(products, self.along_y[chosen], self.x[chosen])
            elif self.inner is None:
                self.inner = _ColumnSolver(self.columns, self.y, self.x[chosen])
            limit = max_iter - n_iter
            if may_use_gram and not by_gram:
                limit = 1 + min(len(chosen) // 6, limit // 8)
            self.x[chosen], _, sweeps, done = self.inner.solve(task, limit)
            n_iter += sweeps
            if done or n_iter >= max_iter:
                return n_iter
            self.inner, self.uses_gram = None, True

    def solve(self, task: _LassoTask, max_iter: int) -> tuple[np.ndarray, float, int, bool]:
        x, n_iter, is_rough = self.x, 0, False
        for attempt in range(max_iter + 1):
            slopes, errors = self.gradient + task.l2 * x, self.errors + task.l2 * (x @ x)
            gap, done = _duality_gap(x, slopes, self.squares, errors, task)
            excess = (-slopes if task.positive else np.abs(slopes)) - task.l1
            missed = excess > 0
            missed[self.columns.chosen] = False
            n_missed = int(missed.sum())
            is_settled = not is_rough if attempt else not (n_missed or x.any())
            if (done and is_settled) or n_iter >= max_iter:
                break
            if n_missed or self.inner is None:
                self._grow(excess, attempt > 2)
            # While many columns are missing, a rough solution is enough to find them.
            is_rough = n_missed > max(len(self.columns.chosen) // 4, _FIRST_COLUMNS)
            tol = max(task.tol / (2 if self.uses_gram else 16), 1e-2 * is_rough)
            n_iter += self._solve_inside(task._replace(tol=tol), max_iter - n_iter)
            self._check()
        return x, gap, n_iter, done


def prefers_gram(design: Design, n_penalties: int) -> bool:
    """Tell whether the whole Gram matrix costs less than the passes of a working set."""
    if n_penalties == 1 or design.is_sparse:
        return design.n_columns <= min(600, max(2 * design.n_present, _FIRST_COLUMNS))
    return design.n_columns <= min(_LARGEST_GRAM, max(2 * design.n_present, 600))


def largest_slope(design: Design, n_penalties: int, positive: bool) -> float:
    """Return the least l1 at which every coefficient is zero; several targets count jointly."""
    d = design.n_columns
    if prefers_gram(design, n_penalties):
        pulls = design.products[d:, :d]
    else:
        targets = design.centered_targets().T
        pulls = np.array([design.correlations(design.weights * y) for y in targets])
    return max(float((pulls if positive else np.linalg.norm(pulls, axis=0)).max()), 0.0)


def checked_start(start: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a float64 copy of the first coefficients, or zeros for None."""
    x = np.zeros(shape) if start is None else np.array(start, np.float64)
    if x.shape != shape or not np.isfinite(x).all():
        raise ValueError(f"The start must be finite coefficients of shape {shape}, got {x.shape}.")
    return x


def elastic_net_path(
    design: Design,
    l1: Any,
    l2: Any,
    *,
    target: int = 0,
    start: Any = None,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    advance: Callable[[int], object] = int,
) -> ElasticNetPath:
    """Solve for one column of Y at each pair of `l1` and `l2`, from the solution before.

    `advance(1)` is called after each.
    """
    penalties, d = frozen(np.column_stack([l1, l2]), np.float64), design.n_columns
    if not ((penalties >= 0) & (penalties < np.inf)).all():
        raise ValueError("Penalty strengths must be finite and not negative.")
    x = checked_start(start, (d,))
    x = np.maximum(x, 0.0) if positive else x
    count = len(penalties)
    path = ElasticNetPath(
        np.empty((count, d)), np.empty(count), np.empty(count, int), np.empty(count, bool)
    )
    solver: Any
    with serial_blas():
        if prefers_gram(design, count):
            solver = _GramSolver(design.products[:d, :d], design.products[d + target, :d], x)
        else:
            solver = _WorkingSetSolver(design, target, x, count > 1)
        total = float(design.squares[d + target])
        for k, (first, second) in enumerate(penalties.tolist()):
            found = solver.solve(
                _LassoTask(first, second, bool(positive), float(tol), total), max_iter
            )
            path.coef[k], path.gaps[k], path.n_iter[k], path.converged[k] = found
            advance(1)
    return path
