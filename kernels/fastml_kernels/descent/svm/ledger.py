"""What the solver knows of each row, and the passes that rank and reorder the rows.

A ledger has one row for each field below and one column for each row of each problem.
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm.smo import fall_offset, rise_offset
from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import (
    iota,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    stack_array,
    store,
    where,
)

LEVELS = 6
# GAIN and COST are those of a rise and a fall. ID holds the bits of an int64 row number. KEPT marks
# members of the next working set, and ROUGH a residual with float32 terms. PENDING + level is the
# change of a coefficient that the rows set aside at that level have yet to see.
GAIN, COST, ID, ORIGIN, TARGET, LOW, HIGH, COEF, RESIDUAL, KEPT, ROUGH, PENDING = range(12)
FIELDS = PENDING + LEVELS
LANES = 8  # a ledger has this many spare columns
_BINS = 256
_U = np.uint64


@helper
def survey(ledger: Any, start: int, stop: int, epsilon: float) -> tuple[float, float, float]:
    """Write gains and costs; return the largest gain, smallest cost and largest coefficient.

    Each problem is followed by spare columns, so whole vectors may be written.
    """
    stride = ledger.shape[1]
    gains, costs, sizes = splat(-np.inf, LANES), splat(np.inf, LANES), splat(0.0, LANES)
    for at in range(start, stop, LANES):
        inside = iota(np.int64, LANES) < stop - at
        coef = load(ledger, COEF * stride + at, LANES)
        residual = load(ledger, RESIDUAL * stride + at, LANES)
        gain = residual + rise_offset(coef, load(ledger, HIGH * stride + at, LANES), epsilon)
        cost = residual + fall_offset(coef, load(ledger, LOW * stride + at, LANES), epsilon)
        store(ledger, GAIN * stride + at, gain)
        store(ledger, COST * stride + at, cost)
        gains = maximum(gains, where(inside, gain, -np.inf))
        costs = minimum(costs, where(inside, cost, np.inf))
        sizes = maximum(sizes, where(abs(residual) < np.inf, abs(coef), np.inf))
    return largest(gains), smallest(costs), largest(sizes)


@helper
def add_violators(slopes: Any, kept: Any, worst: float, gap: float, chosen: Any) -> int:
    """Fill `chosen` with the places, not yet kept, whose slopes are nearest `worst`; mark them.

    Only those within `gap` of it count, a signed distance. Return how many were found.
    """
    counts, scale = stack_array(_BINS, np.int64), _BINS / gap
    for b in range(_BINS):
        counts[b] = 0
    for i in range(_U(len(slopes))):
        rank = (worst - slopes[i]) * scale
        if (rank < _BINS) & (kept[i] == 0):
            counts[_U(np.int64(rank))] += 1
    last, ties = 0, len(chosen)
    while last < _BINS - 1 and counts[last] < ties:
        last, ties = last + 1, ties - counts[last]
    # Rows in the last bin are taken at even steps, since sorted input would cluster the first.
    found, due = 0, 0
    for i in range(_U(len(slopes))):
        rank = (worst - slopes[i]) * scale
        if (rank < last + 1) & (kept[i] == 0):
            if rank >= last:
                due += ties
                if due < counts[last]:
                    continue
                due -= counts[last]
            chosen[found], kept[i] = i, -1.0
            found += 1
    return found


@helper
def mark_contenders(ledger: Any, start: int, stop: int, gain: float, cost: float) -> int:
    """Set GAIN to one for rows that gain at least `gain` or cost at most `cost`; count them."""
    gains, costs, count = ledger[GAIN], ledger[COST], 0
    for i in range(_U(start), _U(stop)):
        contends = (gains[i] >= gain) | (costs[i] <= cost)
        gains[i] = contends
        count += contends
    return count


@helper
def bring_forward(ledger: Any, start: int, stop: int, n_levels: int) -> None:
    """Move the marked rows before the others, each in their order."""
    marks, spare = ledger[GAIN], ledger[COST]
    for field in range(ID, PENDING + n_levels):
        values, front, back = ledger[field], _U(start), _U(start)
        for i in range(_U(start), _U(stop)):
            value, marked = values[i], _U(marks[i] != 0)
            values[front] = spare[back] = value
            front, back = front + marked, back + _U(1) - marked
        for i in range(_U(start), back):
            values[front + i - _U(start)] = spare[i]


@helper
def find_intercept(ledger: Any, start: int, stop: int, gain: float, cost: float) -> float:
    """Return the mean slope of the rows between their bounds, or else the middle of the gap."""
    slopes, count = 0.0, 0
    for i in range(start, stop):
        if ledger[GAIN, i] == ledger[COST, i]:
            slopes, count = slopes + ledger[GAIN, i], count + 1
    if count:
        return slopes / count
    return cost if gain == -np.inf else gain if cost == np.inf else (gain + cost) / 2
