"""Serve the solver's requests for kernel values.

They are computed a tile at a time as they are needed, which for most tables is as quick as reading
them back from memory. Only a working set's own matrix is stored.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.svm import ledger as at
from fastml_kernels.descent.svm.ledger import U
from fastml_kernels.descent.svm.points import Points
from fastml_kernels.descent.svm.similarity import GIVEN, Similarity
from fastml_kernels.descent.svm.solver import PROBLEM, WANTS
from fastml_kernels.descent.svm.sums import add_sums, fill
from fastml_kernels.descent.svm.tables import (
    CHUNK,
    GROUP,
    WIDEST_PANEL,
    Columns,
    make_columns,
    make_table,
    scratch_shape,
    values_at,
)
from fastml_kernels.runtime import aligned_empty, parallel
from fastml_kernels.runtime.vector import convert, load, minimum, stack_array, store


class Source(NamedTuple):
    """Kernel values in one precision. Each worker has its own range of the columns."""

    columns: Columns
    scratch: np.ndarray  # (workers, rows of a block, ...)


def make_source(points: Points, function: Similarity, n_workers: int, dtype: Any) -> Source:
    """Prepare to serve requests on a table."""
    table = make_table(points.values, function, dtype, n_workers)
    if function.kind == GIVEN:  # the matrix is symmetric, and a block's rows lie side by side
        table = table._replace(down=1, along=table.down)
    shape = 1, n_workers * at.POINTS_AT_ONCE
    columns = make_columns(function, table, points.center, shape, dtype)
    return Source(columns, aligned_empty((n_workers, *scratch_shape(columns)), dtype))


@parallel
def serve(
    task: int,
    worker: int,
    columns: Any,
    memory: Any,
    seats: Any,
    ledger: Any,
    records: Any,
    blocks: Any,
    wanted: int,
    n_parts: int,
) -> None:
    """For one of `n_parts` of a seat's rows, fill the working set's matrix or add to residuals."""
    seat, part = np.int64(U(task) // U(n_parts)), np.int64(U(task) % U(n_parts))
    if seats[seat, WANTS] != wanted:
        return
    record, table, scratch = records[seats[seat, PROBLEM]], columns.points, memory[worker]
    n_points, first = np.int64(record[at.N_POINTS]), np.int64(record[at.FIRST_POINT])
    count, base = minimum(n_points - first, at.POINTS_AT_ONCE), worker * at.POINTS_AT_ONCE
    listed, stores = np.int64(record[at.START]) + first, record[at.N_CHOSEN] != 0
    low, n_rows = np.int64(record[at.FIRST_ROW]), record[at.LAST_ROW] - record[at.FIRST_ROW]
    begin, end = np.int64(n_rows * part / n_parts), np.int64(n_rows * (part + 1) / n_parts)
    padded = (count + WIDEST_PANEL - 1) & -WIDEST_PANEL
    for c in range(padded):
        i = U(listed + minimum(c, count - 1))
        columns.ids[U(base + c)] = ledger[at.POINTS, i]
        columns.coefs[0, U(base + c)] = ledger[at.FACTORS, i] if c < count else 0.0
    table.pack(columns, base, padded)
    count, room = (count + GROUP - 1) & -GROUP, stack_array(WIDEST_PANEL, np.int64)
    names, sums = at.POINTS if stores else at.ID, at.RESIDUAL * ledger.shape[1] + low
    while begin < end:
        ids = room[: minimum(len(scratch), end - begin)]
        for r in range(len(ids)):
            ids[r] = ledger[U(names), U(low + begin + r)]
        table.begin(columns, scratch, worker, ids)
        for c in range(0, count, CHUNK):
            size = minimum(count - c, CHUNK)
            fill(table, columns, scratch, worker, ids, base + c, size)
            if not stores:
                add_sums(
                    scratch, len(ids), 0, size, columns.coefs, base + c, ledger, sums + begin, 1
                )
                continue
            for r in range(len(ids)):
                to = seat * blocks.shape[1] + (begin + r) * n_points + first + c
                for j in range(0, size, GROUP):
                    values = load(scratch, values_at(scratch, r) + j, GROUP)
                    store(blocks, to + j, convert(values, blocks))
        table.end(worker, ids)
        begin += len(ids)
