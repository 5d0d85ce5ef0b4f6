"""The elastic net: minimise sum(weight * (y - X w - b)**2) / 2 + l1 |w| + l2 |w|**2 / 2.

A tall table is reduced to its Gram matrix once. A wide one is solved on a working set of columns,
which grows by those that most violate the optimality conditions. Both end when the duality gap is
below `tol` times the objective.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.descent.coordinate import make_column_model, make_matrix_model
from fastml_kernels.descent.design import Design
from fastml_kernels.runtime import frozen, kernel
from fastml_kernels.stats.products import padded, zeros
from fastml_kernels.stats.rows import make_rows, subtract_center
from fastml_kernels.stats.tables import CheckedCSR

_ROUNDING = 2e-15
_FIRST_COLUMNS = 100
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
    """Solves on the products of [X, y], keeping its point between penalties."""

    def __init__(self, products: np.ndarray, x: np.ndarray) -> None:
        d = self.size = len(x)
        self.model = make_matrix_model(d, zeros(padded(d), padded(d)))
        self.model.matrix[:d, :d] = products[:d, :d]
        self.squares, self.along_y = products.diagonal()[:d].copy(), products[:d, d].copy()
        self.x, self.l1, self.l2 = *zeros(2, padded(d)), 0.0
        self.x[:d] = x
        self.model.gradient[:d] = np.einsum("ij,j->i", products[:d, :d], x) - self.along_y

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


def transposed_table(design: Design, X: Any) -> Any:
    """Return a copy of X.T, with each row of X times the root of the design's weight."""
    roots = np.sqrt(design.weights)
    if not design.is_sparse:
        return np.multiply(X.T, roots, order="C")
    columns = X.T.tocsr()
    arrays = columns.data * roots[columns.indices], columns.indices, columns.indptr
    return CheckedCSR(arrays, shape=columns.shape)


class _ColumnSolver:
    """Solves on a transposed copy of some columns, keeping its point between penalties."""

    def __init__(self, design: Design, X: Any, chosen: np.ndarray, y: np.ndarray, x: Any) -> None:
        roots = np.sqrt(design.weights)
        X = (subtract_center if design.is_sparse else np.subtract)(X, design.rows.center[chosen])
        self.table = transposed_table(design, X)
        self.size, self.squares = len(x), design.squares[chosen]
        means = design.rest_of_mean[chosen] * np.sqrt(design.mass)
        self.model = make_column_model(make_rows(self.table), means, self.squares, 0.0)
        self.x, self.l1 = zeros(2, padded(len(x)))
        self.x[: len(x)] = x
        self.model.errors[: len(y)] = self.table.T @ x - roots * y
        self.model.errors[-1] = (means * x).sum()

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


def grow_working_set(excess: np.ndarray, support: np.ndarray, least: int) -> np.ndarray:
    """Return the support and the columns of highest `excess`: twice as many, at least `least`."""
    size = max(2 * int(support.sum()), least, _FIRST_COLUMNS)
    if size >= len(excess):
        return np.arange(len(excess))
    return np.sort(np.argpartition(np.where(support, -np.inf, -excess), size)[:size])


def take_columns(X: Any, chosen: np.ndarray) -> Any:
    """Return a copy of some columns of a checked table."""
    return X[:, chosen] if scipy.sparse.issparse(X) else np.take(X, chosen, axis=1)


class _WorkingSetSolver:
    """Solves on a few columns, and checks the others with one pass over X."""

    def __init__(self, design: Design, target: int, x: np.ndarray) -> None:
        self.design, self.target, self.x = design, target, x
        self.y = np.ascontiguousarray(design.centered_targets()[:, target])
        self.gradient_at = design.gradient_function(self.y)
        self.value, self.gradient = self.gradient_at(x)
        self.chosen = np.empty(0, np.int64)
        self.inner: Any = None

    def _restrict(self, chosen: np.ndarray) -> None:
        design, n_rows = self.design, len(self.design.present)
        largest = _LARGEST_SPARSE_GRAM if design.is_sparse else min(_LARGEST_GRAM, 4 * n_rows)
        if (
            2 * len(chosen) > design.n_columns
            and not design.is_sparse
            and design.n_columns <= largest
        ):
            chosen = np.arange(design.n_columns)
        X = design.X if len(chosen) == design.n_columns else take_columns(design.X, chosen)
        if len(chosen) <= max(largest, _FIRST_COLUMNS):
            y = design.Y[:, self.target, None]
            part = Design(X, y, design.given_weights, design.intercept, design.n_jobs)
            self.inner = _GramSolver(part.products, self.x[chosen])
        else:
            self.inner = _ColumnSolver(design, X, chosen, self.y, self.x[chosen])
        self.chosen = chosen

    def solve(self, task: _LassoTask, max_iter: int) -> tuple[np.ndarray, float, int, bool]:
        x, squares, n_iter = self.x, self.design.squares[: self.design.n_columns].copy(), 0
        for attempt in range(max_iter + 1):
            slopes, errors = self.gradient + task.l2 * x, 2 * self.value + task.l2 * (x * x).sum()
            gap, done = _duality_gap(x, slopes, squares, errors, task)
            excess = (-slopes if task.positive else np.abs(slopes)) - task.l1
            missed = excess > 0
            missed[self.chosen] = False
            if (done and (attempt or not (missed.any() or x.any()))) or n_iter >= max_iter:
                break
            if missed.any() or self.inner is None:
                # A sparse column is so cheap that every violator is let in.
                least = np.count_nonzero((excess > 0) | (x != 0)) * self.design.is_sparse
                least = max(least, len(self.chosen) + 1 if attempt else 0)
                excess = np.where(squares > 0, excess / np.sqrt(squares + 1e-290), -np.inf)
                self._restrict(grow_working_set(excess, x != 0, least))
            # While columns are missing, a rough solution is enough to find them.
            rough = max(task.tol, 1e-2 if missed.sum() > len(self.chosen) else 0.0)
            x[self.chosen], _, sweeps, _ = self.inner.solve(
                task._replace(tol=rough / 2), max_iter - n_iter
            )
            n_iter += sweeps
            self.value, self.gradient = self.gradient_at(x)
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
        functions = map(design.gradient_function, design.centered_targets().T)
        pulls = -np.array([at(np.zeros(d))[1] for at in functions])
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
    solver: Any
    if prefers_gram(design, len(penalties)):
        kept = np.append(np.arange(d), d + target)
        solver = _GramSolver(design.products[np.ix_(kept, kept)], x)
    else:
        solver = _WorkingSetSolver(design, target, x)
    count, total = len(penalties), float(design.squares[d + target])
    path = ElasticNetPath(
        np.empty((count, d)), np.empty(count), np.empty(count, int), np.empty(count, bool)
    )
    for k, (first, second) in enumerate(penalties.tolist()):
        task = _LassoTask(first, second, bool(positive), float(tol), total)
        path.coef[k], path.gaps[k], path.n_iter[k], path.converged[k] = solver.solve(task, max_iter)
        advance(1)
    return path
