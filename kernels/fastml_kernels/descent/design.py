"""A regression problem with weights and implicit centring, for the squared-error solvers."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

from fastml_kernels.descent.losses import SquaredError
from fastml_kernels.descent.objective import NotFiniteError, evaluate, make_objective
from fastml_kernels.descent.predict import linear_scores
from fastml_kernels.runtime import frozen, parallel, serial_blas, threads
from fastml_kernels.runtime.matrix import row_major
from fastml_kernels.stats.blocks import float_dtype, table_gram, table_moments
from fastml_kernels.stats.gram import Gram
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows, make_rows
from fastml_kernels.stats.tables import (
    as_table,
    count_blocks,
    present_rows,
    row_weights,
    typical_row,
)


def map_in_order(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    n_jobs: int | None,
    work: float,
    abandoned: threading.Event | None = None,
) -> Iterator[Any]:
    """Yield function(item) for each item, computed on a team's worth of threads and serial BLAS.

    `abandoned` is set when no more results are wanted, as after Ctrl-C, so long calls can give up.
    """
    with serial_blas(), threads(n_jobs if len(items) > 1 else 1, work / 100) as team:
        if team.size == 1:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(team.size)
        try:
            yield from pool.map(function, items)
        finally:
            if abandoned:
                abandoned.set()
            pool.shutdown(cancel_futures=True)


@parallel
def _add_rows(task: int, _: int, rows: Any, present: Any, factors: Any, out: Any) -> None:
    for i in present[task * len(present) // len(out) : (task + 1) * len(present) // len(out)]:
        rows.add_to(i, factors[i], out[task])


class Design:
    """X (rows, columns), Y (rows, targets) and row weights; centred if there is an intercept.

    Summaries and `dense_block` read X and Y as they are stored. Only `X`, `Y`, `weights` and
    `present` take memory that grows with the rows, and each is made when first used.
    """

    def __init__(
        self, X: Any, Y: Any, weights: Any = None, intercept: bool = True, n_jobs: int | None = None
    ) -> None:
        self.is_sparse = scipy.sparse.issparse(X)
        self.stored_X: Any = as_table(X, n_jobs) if self.is_sparse else np.asarray(X)
        self.stored_Y = np.asarray(Y)
        for name, table in ("X", self.stored_X), ("Y", self.stored_Y):
            if table.ndim != 2 or table.dtype.kind not in "biuf":
                raise ValueError(f"{name} must be a 2-D table of real numbers.")
        (self.n_rows, self.n_columns), self.n_targets = self.stored_X.shape, self.stored_Y.shape[1]
        if len(self.stored_Y) != self.n_rows:
            raise ValueError(f"Y must have {self.n_rows} rows, got {len(self.stored_Y)}.")
        self.given_weights = None if weights is None else row_weights(weights, self.n_rows)
        self.n_present = self.n_rows if weights is None else int(np.count_nonzero(self.weights))
        if not self.n_present:
            raise ValueError("There is no row of positive weight.")
        self.intercept, self.n_jobs, self.dtype = intercept, n_jobs, float_dtype(self.stored_X)

    @functools.cached_property
    def X(self) -> Any:
        """The table in the form that kernels read."""
        X = self.stored_X
        return X if self.is_sparse else row_major(X, self.dtype, self.n_jobs)

    @functools.cached_property
    def Y(self) -> np.ndarray:
        """The targets in float64."""
        return np.asarray(self.stored_Y, np.float64)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """One weight for each row."""
        return row_weights(self.given_weights, self.n_rows)

    @functools.cached_property
    def present(self) -> np.ndarray:
        """The numbers of the rows of positive weight."""
        return present_rows(self.weights)

    def spans(self, size: int) -> list[slice]:
        """Cut the rows into runs of `size`, and leave out those without weight."""
        spans = (slice(start, start + size) for start in range(0, self.n_rows, size))
        return [s for s in spans if self.given_weights is None or self.given_weights[s].any()]

    def subset(self, chosen: np.ndarray) -> "Design":
        """Return the problem on some rows, without a copy of X."""
        weights = self.weights * np.bincount(chosen, minlength=len(self.weights))
        return Design(self.X, self.Y, weights, self.intercept, self.n_jobs)

    @functools.cached_property
    def summary(self) -> Gram:
        """The Gram summary of [X, Y]."""
        found = table_gram(self.stored_X, self.stored_Y, self.given_weights, self.n_jobs)
        if not np.isfinite(found.scatter).all():
            raise NotFiniteError
        return found

    @functools.cached_property
    def products(self) -> np.ndarray:
        """[X, Y].T W [X, Y], centred."""
        return self.summary.scatter if self.intercept else self.summary.about(0.0)

    @functools.cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        if "summary" in vars(self):
            mean, squares = self.summary.mean, self.summary.scatter.diagonal()
        else:
            tables = vars(self).get("X", self.stored_X), self.stored_Y
            parts = [table_moments(A, self.given_weights, self.n_jobs) for A in tables]
            mean = np.concatenate([part.mean for part in parts])
            squares = np.concatenate([part.squares for part in parts])
            if parts[0].missing.any() or not np.isfinite(squares + mean).all():
                raise NotFiniteError
        return (mean, squares) if self.intercept else (0 * mean, squares + self.mass * mean**2)

    @property
    def mean(self) -> np.ndarray:
        """What is subtracted from the columns of [X, Y]."""
        return self._columns[0]

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of `products`."""
        return self._columns[1]

    @functools.cached_property
    def mass(self) -> float:
        """The sum of the weights."""
        return float(self.n_rows if self.given_weights is None else self.given_weights.sum())

    @functools.cached_property
    def rows(self) -> Rows:
        """X, with as much of the mean subtracted as keeps it sparse."""
        sparse_center = self.is_sparse and self.intercept
        center = typical_row(self.X, self.present) if sparse_center else self.mean[: self.n_columns]
        return make_rows(self.X, center, bias=1.0)

    @functools.cached_property
    def rest_of_mean(self) -> np.ndarray:
        """The part of X's mean that `rows` leaves in."""
        return self.mean[: self.n_columns] - self.rows.center[: self.n_columns]

    def centered_targets(self) -> np.ndarray:
        """Return Y minus its mean."""
        return self.Y - self.mean[self.n_columns :]

    def dense_block(self, span: slice = slice(None)) -> np.ndarray:
        """Return the present rows of a run of [X, Y], centred and times the roots of weights."""
        X, Y, weights = self.stored_X[span], self.stored_Y[span], self.given_weights
        if weights is not None and not (weights := weights[span]).all():
            kept = np.flatnonzero(weights)
            X, Y, weights = X[kept], Y[kept], weights[kept]
        block = np.empty((len(Y), len(self.mean)))
        block[:, : self.n_columns] = X.toarray() if self.is_sparse else X
        block[:, self.n_columns :] = Y
        block -= self.mean
        if weights is not None:
            block *= np.sqrt(weights[:, None])
        return block

    def gradient_function(self, y: np.ndarray) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        """Return coef -> (half the weighted squared error against centred y, its gradient)."""
        objective = make_objective(self.rows, SquaredError(), y, self.weights)
        d, rest = self.n_columns, self.rest_of_mean

        def at(coef: np.ndarray) -> tuple[float, np.ndarray]:
            point, gradient = zeros(2, len(self.rows.center))
            point[:d], point[d] = coef, -np.sum(rest * coef)
            with threads(self.n_jobs, self.X.size) as team:
                value = evaluate(team, objective, self.present, point, 1.0, gradient)
            return value, gradient[:d] - rest * gradient[d]

        return at

    def correlations(self, factors: np.ndarray) -> np.ndarray:
        """Return factors @ the centred X, where rows of no weight have a factor of zero."""
        width, d = len(self.rows.center), self.n_columns
        sums = zeros(count_blocks(self.X.size, 2 * width), width)
        with threads(self.n_jobs, self.X.size) as team:
            _add_rows(team, len(sums), self.rows, self.present, frozen(factors, np.float64), sums)
        total = sums.sum(axis=0)
        return total[:d] - self.rest_of_mean * total[d]

    def intercepts(self, coef: np.ndarray) -> np.ndarray:
        """Return the intercepts that go with `coef`, of shape (..., targets, columns)."""
        return self.mean[self.n_columns :] - (coef * self.mean[: self.n_columns]).sum(axis=-1)

    def squared_errors(self, coef: np.ndarray, intercepts: np.ndarray, target: int) -> np.ndarray:
        """Return the weighted sum of squared errors of each model in `coef`, (models, columns)."""
        d = self.n_columns
        if "summary" not in vars(self):
            errors = linear_scores(make_rows(self.X[self.present], bias=1.0), coef, intercepts)
            errors -= self.Y[self.present, target, None]
            return np.einsum("i,im,im->m", self.weights[self.present], errors, errors)
        weight, mean, scatter = self.summary
        spread = ((coef @ scatter[:d, :d] - 2 * scatter[d + target, :d]) * coef).sum(axis=1)
        bias = coef @ mean[:d] + intercepts - mean[d + target]
        return np.maximum(spread + scatter[d + target, d + target], 0.0) + weight * bias**2


def split_design(
    design: Design, splits: Iterable[tuple[np.ndarray, np.ndarray]], summarize: bool
) -> list[tuple[Design, Design]]:
    """Return the training and test problems of each split.

    With `summarize`, test sets that partition the rows give every Gram summary in one pass.
    """
    folds = [(design.subset(train), design.subset(test)) for train, test in splits]
    if (
        summarize
        and np.array_equal(sum(test.weights for _, test in folds), design.weights)
        and all(np.array_equal(a.weights + b.weights, design.weights) for a, b in folds)
    ):
        parts = [test.summary for _, test in folds]
        for k, (train, _) in enumerate(folds):
            train.summary = functools.reduce(Gram.merge, parts[:k] + parts[k + 1 :])
        design.summary = functools.reduce(Gram.merge, parts)
    return folds
