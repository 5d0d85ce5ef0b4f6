"""The Newton solver on a table that is read in blocks: each pass is a map and a merge.

The solver is built on a sample of the rows, whose solution is its start. After that it sees only
the `Terms` of whole passes, so the blocks may come from a file or stay on other machines.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent import newton
from fastml_kernels.descent.curvature import measure
from fastml_kernels.descent.newton import TRIAL, TRIAL_GRADIENT, NewtonSolver
from fastml_kernels.descent.objective import MULTINOMIAL, evaluate, make_objective, pass_work
from fastml_kernels.descent.plans import Plan, choose_plan, make_source
from fastml_kernels.descent.solvers import Watch, minimize, run_steps
from fastml_kernels.runtime import thread_count, threads
from fastml_kernels.stats.blocks import row_blocks
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import make_rows
from fastml_kernels.stats.tables import row_weights


class Request(NamedTuple):
    """What a pass is to sum."""

    loss: Any
    center: np.ndarray  # (columns,)
    bias: float
    point: np.ndarray  # (outputs, width)
    l2: np.ndarray  # (width,)
    plan: Plan | None
    share: float  # of the rows that enter each Gram matrix; zero for no curvature


class Terms(NamedTuple):
    """The data term of some rows, its gradient, and the sums behind its curvature (or zero)."""

    value: float
    gradient: np.ndarray
    curvature: Any

    def merge(self, other: "Terms") -> "Terms":
        """Return the terms of both sets of rows."""
        return Terms._make(a + b for a, b in zip(self, other, strict=True))


class Block:
    """Rows in memory, with the scratch of a pass; keep it for the requests of one search."""

    def __init__(
        self, request: Request, X: Any, targets: Any, weights: Any, n_jobs: int | None
    ) -> None:
        rows, n_outputs = make_rows(X, request.center, request.bias), len(request.point)
        weights = row_weights(weights, rows.n_rows)
        self._chosen, self._n_jobs = np.flatnonzero(weights), n_jobs
        self._objective = make_objective(
            rows, request.loss, targets, weights, thread_count(n_jobs), n_outputs
        )
        self._sources: dict[bool, Any] = {}

    def terms(self, request: Request) -> Terms:
        """Make one pass."""
        objective, chosen, sums = self._objective, self._chosen, 0.0
        rows, n_outputs, is_sampled = objective.rows, len(objective.memo), request.share < 1
        if request.point.shape != (n_outputs, len(rows.center)):
            raise ValueError(f"The request is not for rows of {rows.n_columns} columns.")
        point, gradient = zeros(2, request.point.size)
        point[:] = request.point.ravel()
        with threads(self._n_jobs, pass_work(rows, n_outputs)) as team:
            value = evaluate(team, objective, chosen, point, 1.0, gradient)
            if request.share:
                if is_sampled not in self._sources:
                    plan = request.plan, request.l2, is_sampled
                    self._sources[is_sampled] = make_source(objective, *plan, self._n_jobs)
                source = self._sources[is_sampled]
                measure(team, source, objective, chosen, request.share * rows.n_rows)
                sums = source.sums.sum(axis=1)
        return Terms(value, gradient, sums)


def block_terms(
    request: Request, X: Any, targets: Any, weights: Any = None, n_jobs: int | None = None
) -> Terms:
    """Sum over the rows of a table of any dtype and layout, in bounded memory; it may be empty."""
    terms = Terms(0.0, np.zeros(request.point.size), 0.0)
    for rows, block in row_blocks(X, n_jobs, 4 * X.shape[1]):
        part = None if weights is None else weights[rows]
        terms = terms.merge(Block(request, block, targets[rows], part, n_jobs).terms(request))
    return terms


def sample_rows(n_rows: int, n_columns: int, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Return rows for a solver to start on, in order, and weights that add up to the table's."""
    count = max(min(n_rows // newton.COARSE_STRIDE, 2**22 // (n_columns + 16)), min(n_rows, 100))
    places = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    if weights is None:
        return np.minimum(places * n_rows, n_rows - 1).astype(np.intp), np.full(
            count, n_rows / count
        )
    totals = np.cumsum(weights)
    return np.searchsorted(totals, places * totals[-1]), np.full(count, totals[-1] / count)


def minimize_in_passes(
    solver: NewtonSolver,
    total: Callable[[Request], Terms],
    n_rows: int,
    point: Any = None,
    watch: Watch | None = None,
) -> tuple[np.ndarray, int, int]:
    """Like `minimize`, on the `n_rows` over which `total` merges `block_terms`.

    The solver holds a sample of them, with weights that add up to theirs, and was told `n_rows`.
    """
    objective, penalty, method, vectors, _, control = solver
    rows, source, d = objective.rows, method.curvature.source, objective.rows.n_columns
    loss, shape = getattr(objective, "loss", MULTINOMIAL), (len(objective.memo), len(rows.center))
    if point is None and rows.n_rows >= 5 * vectors.shape[1]:
        # Beyond this tolerance the sample would only teach its own noise.
        rough = control.copy()
        rough["tol"], rough["max_iter"] = np.sqrt(0.1 * vectors.shape[1] / rows.n_rows), 10
        point = minimize(solver._replace(control=rough))[0]
    plan = choose_plan(rows, n_rows, shape[0], bool(penalty.l1.any()))
    request = Request(
        loss, rows.center[:d], -rows.center[d], vectors[TRIAL], penalty.l2[: shape[1]], plan, 0.0
    )

    def step() -> int:
        share = newton.curvature_sample(control, n_rows) / n_rows
        terms = total(request._replace(point=vectors[TRIAL].reshape(shape).copy(), share=share))
        vectors[TRIAL_GRADIENT] = terms.gradient
        if newton.judge(penalty, vectors, control, terms.value, n_rows):
            source.sums[:, 0], source.sums[:, 1:] = terms.curvature, 0.0
        with threads(int(control["n_workers"][0]), source.sums.size) as team:
            return newton.propose(team, penalty, method, vectors, control)

    return run_steps(solver, np.zeros(shape) if point is None else point, step, watch)
