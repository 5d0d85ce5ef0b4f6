"""One round of the solver: choose a working set, optimise it, and tell the other rows.

Kernel values are computed a tile at a time as they are needed, which for most tables is as quick
as reading them back from memory. Only the working set's own matrix is stored.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.svm import smo
from fastml_kernels.descent.svm.ledger import (
    COEF,
    COST,
    GAIN,
    HIGH,
    ID,
    KEPT,
    LOW,
    RESIDUAL,
    add_violators,
)
from fastml_kernels.descent.svm.sums import add_sums, fill
from fastml_kernels.descent.svm.tables import CHUNK, GROUP, WIDEST_PANEL, Columns, values_at
from fastml_kernels.runtime import helper, inline, parallel
from fastml_kernels.runtime.vector import convert, load, store

_TASK_VALUES = 1 << 15


class Source(NamedTuple):
    """Kernel values in one precision. Each problem in progress has its own range of columns."""

    columns: Columns
    scratch: np.ndarray  # (workers, rows of a block, ...)


@parallel
def _visit_rows(task: int, worker: int, source: Any, job: Any, ids: Any, out: Any) -> None:
    seat, at, count, task_rows, stores = job
    columns, table, worker = source.columns, source.columns.points, seat + worker
    scratch, stop = source.scratch[worker], min(len(ids), (task + 1) * task_rows)
    for start in range(task * task_rows, stop, len(scratch)):
        rows = ids[start : min(stop, start + len(scratch))]
        table.begin(columns, scratch, worker, rows)
        for c in range(0, count, CHUNK):
            size = min(CHUNK, count - c)
            fill(table, columns, scratch, worker, rows, at + c, size)
            if not stores:
                add_sums(scratch, len(rows), (0, size), (columns.coefs, at + c), (out, start, 1))
                continue
            for r in range(len(rows)):
                for j in range(0, size, GROUP):
                    values = load(scratch, values_at(scratch, r) + j, GROUP)
                    store(out, (start + r) * count + c + j, convert(values, out))
        table.end(worker, rows)


@helper
def _visit(team: Any, source: Any, seat: int, points: Any, coefs: Any, ids: Any, out: Any) -> None:
    """Add to out[r] the kernel values of row ids[r] and the `points`, times `coefs`.

    Without coefficients, store the values, in rows padded to a whole group.
    """
    columns, n = source.columns, len(points)
    at = seat * (len(columns.ids) // len(source.scratch))
    padded, count = -(-n // WIDEST_PANEL) * WIDEST_PANEL, -(-n // GROUP) * GROUP
    for c in range(padded):
        columns.ids[at + c] = points[min(c, n - 1)]
        columns.coefs[0, at + c] = coefs[c] if c < len(coefs) else 0.0
    columns.points.pack(columns, at, padded)
    task_rows = source.scratch.shape[1] * (_TASK_VALUES // (count * source.scratch.shape[1]) + 1)
    job = seat, at, count, task_rows, len(coefs) == 0
    _visit_rows(team, -(-len(ids) // task_rows), source, job, ids, out)


@inline
def _visit_either(context: Any, points: Any, coefs: Any, ids: Any, out: Any) -> None:
    team, rough, exact, seat, is_rough = context
    if is_rough:
        _visit(team, rough, seat, points, coefs, ids, out)
    else:
        _visit(team, exact, seat, points, coefs, ids, out)


@helper
def pass_on(context: Any, desk: Any, ledger: Any, changes: Any, span: Any, rows: Any) -> float:
    """Update the residuals in the range `rows` for the coefficients' `changes` in `span`.

    Return the number of kernel values that this took.
    """
    ids, points, coefs = ledger[ID].view(np.int64), desk[0][1], desk[1][0]
    first, last = rows
    count, n_changed = 0, 0
    for i in range(span[0], span[1]):
        points[count], coefs[count] = ids[i], -changes[i]
        count += changes[i] != 0
        if count == len(points) or (count and i == span[1] - 1):
            residuals = ledger[RESIDUAL][first:last]
            _visit_either(context, points[:count], coefs[:count], ids[first:last], residuals)
            count, n_changed = 0, n_changed + count
    return float(n_changed) * (last - first)


@helper
def choose(ledger: Any, span: Any, gain: float, cost: float, chosen: Any) -> int:
    """List the rows kept from the last round, then the worst violators; return their number."""
    start, stop = span
    kept, count, everyone = ledger[KEPT][start:stop], 0, stop - start <= len(chosen)
    for i in range(len(kept)):
        if everyone or kept[i] != 0:
            chosen[count] = i
            count += 1
    if not everyone:
        half = (count + len(chosen)) // 2
        count += add_violators(
            ledger[GAIN][start:stop], kept, gain, gain - cost, chosen[count:half]
        )
        count += add_violators(ledger[COST][start:stop], kept, cost, cost - gain, chosen[count:])
    for c in range(count):
        chosen[c] += start
    return count


@helper
def set_up(context: Any, desk: Any, ledger: Any, count: int, epsilon: float) -> int:
    """Copy the chosen rows to the desk, with their kernel matrix; return their padded number."""
    (places, state, block), size = desk, -(-count // GROUP) * GROUP
    chosen, points, ids = places[0], places[1], ledger[ID].view(np.int64)
    for c in range(size):
        i, real = chosen[min(c, count - 1)], c < count
        points[c], state[smo.RESIDUAL, c] = ids[i], ledger[RESIDUAL, i]
        state[smo.LOW, c] = ledger[LOW, i] if real else 0.0
        state[smo.HIGH, c] = ledger[HIGH, i] if real else 0.0
        smo.set_coef(state, c, ledger[COEF, i] if real else 0.0, epsilon)
    _visit_either(context, points[:size], block[:0], points[:size], block)
    for c in range(size):
        state[smo.DIAGONAL, c] = block[c * size + c]
    return size


@helper
def settle(desk: Any, ledger: Any, span: Any, count: int, room: int) -> float:
    """Copy the coefficients back, leave their changes in GAIN and return the sum of their squares.

    Up to `room` rows between their bounds stay for the next round, the newcomers first.
    """
    chosen, state, squares = desk[0][0], desk[1], 0.0
    for i in range(span[0], span[1]):
        ledger[GAIN, i] = 0.0
    for c in range(count - 1, -1, -1):
        i, coef = chosen[c], state[smo.COEF, c]
        ledger[GAIN, i], ledger[COEF, i] = coef - ledger[COEF, i], coef
        squares += ledger[GAIN, i] ** 2
    for newcomers in (True, False):
        for c in range(count):
            i = chosen[c]
            if (ledger[KEPT, i] <= 0) == newcomers:
                stays = room > 0 and state[smo.RISE, c] == state[smo.FALL, c]
                state[smo.DIAGONAL, c], room = stays, room - stays
    for c in range(count):
        ledger[KEPT, chosen[c]] = state[smo.DIAGONAL, c]
    return squares
