"""What the solver knows of each row and each problem, and the passes that rank and reorder rows.

A ledger has one row for each field below, and a range of columns for each problem, followed by
spare ones so that whole vectors fit. Whole numbers are stored as floats too.
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm.smo import fall_offset, rise_offset
from fastml_kernels.descent.svm.tables import GROUP
from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import (
    count_bits,
    iota,
    largest,
    load,
    mask_bits,
    maximum,
    minimum,
    smallest,
    splat,
    stack_array,
    store,
    store_first,
    where,
)

LEVELS = 6
# Lists: the working set's places, and the points and factors of a request for kernel values.
CHOSEN, POINTS, FACTORS = range(3)
# For each row. GAIN and COST are those of a rise and a fall, and ID is the row of the table. KEPT
# marks members of the next working set, and ROUGH a residual with float32 terms. PENDING + level is
# the change of a coefficient that the rows set aside at that level have yet to see.
GAIN, COST, ID, ORIGIN, TARGET, LOW, HIGH, COEF, RESIDUAL, KEPT, ROUGH, PENDING = range(3, 15)
FIELDS = PENDING + LEVELS
SPARE = GROUP

# A problem's record. It has the columns from START, of which those before STOPS + level are in play
# at that level, until their gap is below GOALS + level.
START, OUTCOME, INTERCEPT, N_STEPS, LEVEL, IS_ROUGH, SQUARES, SET_SIZE, N_CHOSEN = range(9)
# Its request: of N_POINTS, those from FIRST_POINT are next, for the rows in a range of columns.
N_POINTS, FIRST_POINT, FIRST_ROW, LAST_ROW, STOPS = range(9, 14)
GOALS = STOPS + LEVELS + 1
RECORD = GOALS + LEVELS + 1
RUNNING, CONVERGED, OUT_OF_STEPS, OUT_OF_DIGITS, OVERFLOWED = range(5)

POINTS_AT_ONCE = 1024
_LANES = 8
_BINS = 256
U = np.uint64  # unsigned indices skip Numba's wrap-around


@helper
def survey(ledger: Any, start: int, stop: int, epsilon: float) -> tuple[float, float, float]:
    """Write gains and costs; return the largest gain, smallest cost and largest coefficient."""
    stride = ledger.shape[1]
    gains, costs, sizes = splat(-np.inf, _LANES), splat(np.inf, _LANES), splat(0.0, _LANES)
    for at in range(start, stop, _LANES):
        inside = iota(np.int64, _LANES) < stop - at
        coef = load(ledger, COEF * stride + at, _LANES)
        residual = load(ledger, RESIDUAL * stride + at, _LANES)
        gain = residual + rise_offset(coef, load(ledger, HIGH * stride + at, _LANES), epsilon)
        cost = residual + fall_offset(coef, load(ledger, LOW * stride + at, _LANES), epsilon)
        store(ledger, GAIN * stride + at, gain)
        store(ledger, COST * stride + at, cost)
        gains = maximum(gains, where(inside, gain, -np.inf))
        costs = minimum(costs, where(inside, cost, np.inf))
        sizes = maximum(sizes, where(abs(residual) < np.inf, abs(coef), np.inf))
    return largest(gains), smallest(costs), largest(sizes)


@helper
def add_violators(
    ledger: Any, start: int, stop: int, field: int, worst: float, gap: float, at: int, room: int
) -> int:
    """List from CHOSEN[at] up to `room` rows, not yet kept, whose `field` is nearest `worst`.

    Only those within `gap` of it count, a signed distance. Return where the list now ends.
    """
    counts, scale = stack_array(_BINS, np.int64), _BINS / gap
    for b in range(0, _BINS, _LANES):
        store(counts, b, splat(np.int64(0), _LANES))
    for i in range(U(start), U(stop)):
        rank = (worst - ledger[U(field), i]) * scale
        if (rank < _BINS) & (ledger[KEPT, i] == 0):
            counts[U(np.int64(rank))] += 1
    last, due = 0, 0
    while last < _BINS - 1 and counts[last] < room:
        last, room = last + 1, room - counts[last]
    # Rows in the last bin are taken at even steps, since sorted input would cluster the first.
    for i in range(U(start), U(stop)):
        rank = (worst - ledger[U(field), i]) * scale
        if (rank < last + 1) & (ledger[KEPT, i] == 0):
            if rank >= last:
                due += room
                if due < counts[last]:
                    continue
                due -= counts[last]
            ledger[CHOSEN, U(at)], ledger[KEPT, i] = i, -1.0
            at += 1
    return at


@helper
def mark_contenders(ledger: Any, start: int, stop: int, gain: float, cost: float) -> int:
    """Set FACTORS to one for rows that gain at least `gain` or cost at most `cost`; count them."""
    stride, count = ledger.shape[1], 0
    for at in range(start, stop, _LANES):
        gains, costs = (
            load(ledger, GAIN * stride + at, _LANES),
            load(ledger, COST * stride + at, _LANES),
        )
        marks = ((gains >= gain) | (costs <= cost)) & (iota(np.int64, _LANES) < stop - at)
        store(ledger, FACTORS * stride + at, where(marks, 1.0, 0.0))
        count += count_bits(mask_bits(marks))
    return count


@helper
def bring_forward(ledger: Any, start: int, stop: int, n_levels: int) -> None:
    """Move the marked rows before the others, each in their order."""
    stride = ledger.shape[1]
    for field in range(ID, PENDING + n_levels):
        front, back = U(start), U(start)
        for i in range(U(start), U(stop)):
            value, marked = ledger[U(field), i], U(ledger[FACTORS, i] != 0)
            ledger[U(field), front] = ledger[POINTS, back] = value
            front, back = front + marked, back + U(1) - marked
        to, count = field * stride + np.int64(front), np.int64(back) - start
        for k in range(0, count, _LANES):
            store_first(
                ledger, to + k, count - k, load(ledger, POINTS * stride + start + k, _LANES)
            )


@helper
def find_intercept(ledger: Any, start: int, stop: int, gain: float, cost: float) -> float:
    """Return the mean slope of the rows between their bounds, or else the middle of the gap."""
    slopes = count = 0.0
    for i in range(U(start), U(stop)):
        if ledger[GAIN, i] == ledger[COST, i]:
            slopes, count = slopes + ledger[GAIN, i], count + 1.0
    if count:
        return slopes / count
    return cost if gain == -np.inf else gain if cost == np.inf else (gain + cost) / 2
