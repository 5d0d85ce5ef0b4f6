"""A fitted kernel machine's decision values."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.descent.svm.points import float64_table, make_points
from fastml_kernels.descent.svm.similarity import (
    GIVEN,
    LINEAR,
    POLYNOMIAL,
    RBF,
    Similarity,
    float32_error,
)
from fastml_kernels.descent.svm.sums import add_sums, fill
from fastml_kernels.descent.svm.tables import (
    CHUNK,
    GROUP,
    WIDEST_PANEL,
    Columns,
    SparseTable,
    make_columns,
    make_table,
    round_up,
    scratch_shape,
)
from fastml_kernels.runtime import SERIAL, aligned_empty, frozen, kernel, paced, parallel, threads
from fastml_kernels.runtime.vector import stack_array
from fastml_kernels.stats.rows import subtract_center
from fastml_kernels.stats.tables import as_table

_SERIAL_WORK = 1_000_000
_TASK_WORK = 4_000_000
_DOUBT = 16  # times the estimated error


class Machine(NamedTuple):
    """Support vectors, packed for this CPU by `make_machine`."""

    columns: Columns
    groups: np.ndarray  # for each class: its first and last column, and the output of each sum
    intercepts: np.ndarray
    center: np.ndarray
    scratch: tuple[int, int]
    work: int  # the operations for each row
    doubt: float  # how far from zero a float32 decision value is sure of its sign


@kernel
def _pack(columns: Any) -> None:
    columns.points.pack(columns, 0, len(columns.ids))


@parallel
def _decide_rows(
    task: int, worker: int, table: Any, model: Any, job: Any, memory: Any, out: Any
) -> None:
    (columns, groups, intercepts), (begin, end, task_rows) = model, job
    scratch, listed, n_outputs = (
        memory[worker],
        stack_array(WIDEST_PANEL, np.int64),
        len(intercepts),
    )
    stop, n_columns = min(end, begin + (task + 1) * task_rows), groups[-1, 1]
    for start in range(begin + task * task_rows, stop, len(scratch)):
        ids = listed[: min(len(scratch), stop - start)]
        for r in range(len(ids)):
            ids[r] = start + r
            for k in range(n_outputs):
                out[(start + r) * n_outputs + k] = intercepts[k]
        table.begin(columns, scratch, worker, ids)
        for at in range(0, n_columns, CHUNK):
            count = min(CHUNK, n_columns - at)
            fill(table, columns, scratch, worker, ids, at, count)
            for g in range(len(groups)):
                low, high = max(groups[g, 0] - at, 0), min(groups[g, 1] - at, count)
                for k in range(len(columns.coefs) if low < high else 0):
                    first, to = k * len(columns.ids) + at, start * n_outputs + groups[g, 2 + k]
                    add_sums(scratch, len(ids), low, high, columns.coefs, first, out, to, n_outputs)
        table.end(worker, ids)
        for at in range(start * n_outputs, (start + len(ids)) * n_outputs):
            if not abs(out[at]) < np.inf:
                raise FloatingPointError("A decision value is not finite.")


def pair_numbers(n_classes: int) -> np.ndarray:
    """Return, for each class, the numbers of its pairs in the order (0, 1), (0, 2), ... (1, 2)."""
    numbers = np.zeros((n_classes, n_classes), np.int64)
    numbers[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    return (numbers + numbers.T)[~np.eye(n_classes, dtype=bool)].reshape(n_classes, -1)


def make_machine(
    function: Similarity,
    vectors: Any,
    coefs: Any,
    intercepts: Any,
    counts: Any = None,
    dtype: Any = np.float64,
) -> Machine:
    """Pack support vectors, or for a precomputed kernel (their row numbers, the training rows).

    One function has `coefs` of shape (1, vectors). With `counts` vectors for each class in turn,
    there is one function for each pair of classes, and row k of `coefs` holds each vector's
    coefficient against the k-th of the other classes.
    """
    if function.kind == LINEAR:  # the centring in `make_points` would shift its values
        function = Similarity(POLYNOMIAL, 1.0, 0.0, 1)
    if function.kind == GIVEN:
        ids, center = np.asarray(vectors[0], np.int64), np.zeros(vectors[1])
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(center):
            raise ValueError("A support vector's number is not that of a training row.")
        table, error, n_terms = (
            make_table(frozen(np.empty((0, 0))), function, dtype, 0),
            np.inf,
            0.0,
        )
    else:
        ids = np.arange(vectors.shape[0])
        points = make_points(vectors if len(ids) else np.zeros((1, vectors.shape[1])), function)
        table, center = make_table(points.values, function, dtype, 0), points.center
        n_terms = points.n_terms
        # A row much farther out than every support vector has no RBF value of any size.
        error = float32_error(function, 2 * points.squared_norm + 8, n_terms)
    coefs, intercepts = np.asarray(coefs, np.float64), np.array(intercepts, np.float64)
    outputs = np.zeros((1, 1), np.int64) if counts is None else pair_numbers(len(counts))
    counts = np.array([len(ids)] if counts is None else counts, np.int64)
    if (
        coefs.shape != (outputs.shape[1], len(ids))
        or intercepts.shape != (outputs.max() + 1,)
        or counts.sum() != len(ids)
        or counts.min() < 0
    ):
        raise ValueError("The support vectors, coefficients and intercepts do not fit together.")
    sizes = -(-counts // GROUP) * GROUP
    ends = np.cumsum(sizes)
    places = np.arange(len(ids)) + np.repeat(ends - sizes - (np.cumsum(counts) - counts), counts)
    shape = len(coefs), round_up(int(ends[-1]), WIDEST_PANEL)
    columns = make_columns(function, table, center, shape, dtype)
    columns.ids[:], columns.coefs[:] = ids[:1].sum(), 0
    columns.ids[places], columns.coefs[:, places] = ids, coefs
    _pack(columns)
    size = np.sqrt((coefs**2).sum(axis=1).max())
    return Machine(
        columns,
        np.column_stack([ends - sizes, ends, outputs]),
        intercepts,
        center,
        scratch_shape(columns),
        int(shape[1] * (n_terms + 20 + len(coefs))) + 1,
        float(_DOUBT * error * size) if function.kind == RBF and 1e-9 < size < 1e9 else np.inf,
    )


def decision_values(machine: Machine, X: Any, n_jobs: int | None = None) -> np.ndarray:
    """Return (rows, functions) for finite rows X, which are dense or sparse as the vectors were."""
    columns, groups, intercepts, center, shape, work, _ = machine
    X = as_table(X) if columns.function.kind == GIVEN else float64_table(X)
    dtype = columns.coefs.dtype
    if X.shape[1] != len(center):
        raise ValueError(f"X has {X.shape[1]} features, but the machine has {len(center)}.")
    if not len(columns.ids):
        return np.tile(intercepts, (X.shape[0], 1))
    if scipy.sparse.issparse(X) != isinstance(columns.points, SparseTable):
        raise ValueError("X must be dense or sparse as the support vectors are.")
    if scipy.sparse.issparse(X):
        X = float64_table(subtract_center(X, center))
    n_rows, model = X.shape[0], (columns, groups, intercepts)
    out = np.empty(n_rows * len(intercepts))
    with threads(n_jobs, n_rows * work / 10) as team:
        table = make_table(X, columns.function, dtype, team.size)
        if n_rows * work < _SERIAL_WORK:
            memory = np.empty((1, *shape), dtype)
            _decide_rows(SERIAL, 1, table, model, (0, n_rows, n_rows), memory, out)
        else:
            memory = aligned_empty((team.size, *shape), dtype)
            step = shape[0] * (min(_TASK_WORK // work, n_rows // 8) // shape[0] + 1)
            for start, stop in paced(n_rows, 16 * team.size * step):
                job = start, stop, step
                _decide_rows(team, -((start - stop) // step), table, model, job, memory, out)
    return out.reshape(n_rows, -1)
