"""Choose the curvature that suits a problem's shape, and set aside the memory to measure it."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.curvature import PANEL_HEIGHT, DiagonalSums, GramSums
from fastml_kernels.descent.objective import Objective, pass_work
from fastml_kernels.runtime import frozen, parallel, thread_count, threads
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.rows import Rows, SparseRows
from fastml_kernels.stats.tables import count_blocks

CHEAP = 3e7  # cycles, about ten milliseconds
_LARGEST_MATRIX = 2100
_LARGEST_COUPLED_MATRIX = 1100
_ROWS_PER_COLUMN = 8
_ROWS_FOR_UNITS = 20_000


class Plan(NamedTuple):
    """How a Hessian is taken."""

    pairs: list[tuple[int, int]]  # of outputs, one for each Gram matrix
    coupled: bool  # whether it has the terms between outputs
    least_sample: float
    sample_share: float
    cycles: float


def _plan(rows: Rows, n_rows: int, n_outputs: int, coupled: bool) -> Plan:
    width, row_work = len(rows.center), pass_work(rows, n_outputs) / rows.n_rows
    own = [(k, k) for k in range(n_outputs)]
    pairs = list(itertools.combinations(range(n_outputs), 2)) if coupled and own[1:] else own
    per_row = min(width**2 / 24, 2 * (rows.values.size / rows.n_rows) ** 2) + 2 * width + 40
    least = max(_ROWS_PER_COLUMN * width / (2 if own[1:] else 1), CHEAP / 10 / per_row / len(pairs))
    share = min(1.0, row_work / (len(pairs) * per_row))
    sampled = min(n_rows, max(least, share * n_rows))
    factoring = (n_outputs * width) ** 3 / 60 if coupled else n_outputs * width**3 / 60
    cycles = len(pairs) * (sampled * per_row + 14 * n_rows) + factoring
    return Plan(pairs, coupled, least, share, cycles)


def choose_plan(rows: Rows, n_rows: int, n_outputs: int, has_l1: bool) -> Plan | None:
    """Return the richest Hessian that is worth its cost on `n_rows` such rows, if any is."""
    width, growth = len(rows.center), n_rows / rows.n_rows
    n_passes = 20 if isinstance(rows, SparseRows) else 60
    affordable = 3 * CHEAP + n_passes * growth * pass_work(rows, n_outputs)
    if width * n_outputs <= (_LARGEST_COUPLED_MATRIX if n_outputs > 1 else _LARGEST_MATRIX):
        plan = _plan(rows, n_rows, n_outputs, True)
        if plan.cycles <= affordable:
            return plan
    if not has_l1 and n_outputs > 1 and n_outputs * width**2 <= max(rows.values.size / 4, 2**23):
        plan = _plan(rows, n_rows, n_outputs, False)
        if plan.cycles <= affordable:
            return plan
    return None


@parallel
def _measure_rows(task: int, _: int, rows: Any, job: Any, factors: Any, out: Any) -> None:
    n_blocks, most = job
    for i in range(task * len(out) // n_blocks, (task + 1) * len(out) // n_blocks):
        rows.prefetch(min(i + 16, len(out) - 1))
        out[i] = 1.0 + min(rows.squared_norm(i, factors), most)


@parallel
def _sum_squares(task: int, _: int, rows: Any, chosen: Any, weights: Any, out: Any) -> None:
    for i in chosen[task * len(chosen) // len(out) : (task + 1) * len(chosen) // len(out)]:
        rows.add_squares(i, weights[i], out[task])


def _leverage(objective: Objective, l2: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return one plus each row's mean square in standard units, so samples keep rare values."""
    rows, weights, width = objective.rows, objective.weights, len(objective.rows.center)
    chosen = np.arange(0, rows.n_rows, 1 + rows.n_rows // _ROWS_FOR_UNITS)
    chosen = chosen[weights[chosen] > 0]
    squares, out = zeros(count_blocks(rows.values.size / 8, width), width), np.empty(rows.n_rows)
    with threads(n_jobs, rows.values.size) as team, np.errstate(all="ignore"):
        _sum_squares(team, len(squares), rows, chosen, weights, squares)
        mass = weights[chosen].sum()
        factors = mass / width / (squares.sum(axis=0) + 4 * l2[:width] + 1e-290)
        # A column that the chosen rows lack must not take the whole sample.
        job = count_blocks(rows.values.size, 0), len(chosen) / width
        _measure_rows(team, job[0], rows, job, factors, out)
    return out


def make_source(
    objective: Objective, plan: Plan | None, l2: np.ndarray, is_sampled: bool, n_jobs: int | None
) -> GramSums | DiagonalSums:
    """Return the memory for a plan's sums; without a plan, for those of the diagonal."""
    rows, n_outputs, width = objective.rows, len(objective.memo), len(objective.rows.center)
    if plan is None:
        n_blocks = count_blocks(rows.values.size / n_outputs, width)
        return DiagonalSums(zeros(n_outputs, n_blocks, 2, width))
    n_grams = len(plan.pairs)
    n_blocks = min(count_blocks(plan.cycles / n_grams, 4 * width**2), -(-8 // n_grams))
    return GramSums(
        frozen(plan.pairs, np.int64),
        frozen(_leverage(objective, l2, n_jobs) if is_sampled else np.empty(0)),
        frozen(np.empty((rows.n_rows, 0))),
        zeros(n_grams, n_blocks, width, width),
        zeros(thread_count(n_jobs), PANEL_HEIGHT, width),
    )
