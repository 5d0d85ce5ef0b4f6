"""Moments of a table that is stored by column, as a data frame is, without transposing it.

Each short run of a column is summed about one of its own values. No value lies more than
sqrt(length) standard deviations from the mean, so that shift costs three digits at most.
"""

import functools
import math
from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, inline, parallel, threads
from fastml_kernels.runtime.vector import (
    convert,
    largest,
    load,
    maximum,
    minimum,
    splat,
    total,
    where,
)
from fastml_kernels.stats.moments import Moments

_LANES, _RUN = 8, 1024
_CALL_VALUES = 1 << 26


@inline
def _added(sums: Any, x: Any, shift: float) -> Any:
    count, first, second, low, high = sums
    known = x == x  # noqa: PLR0124  false for NaN
    gap = where(known, x - shift, 0.0)
    count = count + where(known, 1.0, 0.0)
    return count, first + gap, second + gap * gap, minimum(low, x), maximum(high, x)


@inline
def _run_sums(column: Any, start: int, stop: int, shift: float) -> Any:
    zero, whole = splat(0.0, _LANES), stop - (stop - start) % _LANES
    lanes = zero, zero, zero, zero + math.inf, zero - math.inf
    for i in range(start, whole, _LANES):
        lanes = _added(lanes, convert(load(column, i, _LANES), np.float64), shift)
    sums = total(lanes[0]), total(lanes[1]), total(lanes[2]), -largest(-lanes[3]), largest(lanes[4])
    for i in range(whole, stop):
        sums = _added(sums, np.float64(column[i]), shift)
    return sums


@parallel
def _summarise(task: int, worker: int, columns: Any, begin: int, end: int, out: Any) -> None:
    """Write one column's `Moments`. The running mean is kept as a distance from `origin`."""
    column, low, high = columns[task], math.inf, -math.inf
    origin = weight = mean = squares = 0.0
    for start in range(begin, end, _RUN):
        stop, at = min(end, start + _RUN), start
        while at < stop - 1 and math.isnan(column[at]):
            at += 1
        shift = np.float64(column[at])
        if math.isnan(shift):
            continue
        count, first, second, least, most = _run_sums(column, start, stop, shift)
        origin = origin if weight else shift
        gap, share = shift - origin + first / count - mean, count / (weight + count)
        squares += maximum(second - first * first / count, 0.0) + weight * share * gap * gap
        weight, mean = weight + count, mean + share * gap
        low, high = min(low, least), max(high, most)
    missing = end - begin - weight
    for k, value in enumerate((weight, missing, origin + mean, squares, low, high)):
        out[k, task] = value


def moments_by_column(X: np.ndarray, n_jobs: int | None = None) -> Moments:
    """Return the unweighted `column_moments` of a float table, which is read in Fortran order."""
    columns, (n_rows, width), parts = frozen(X.T), X.shape, []
    step = max(_RUN, _CALL_VALUES // width)
    for begin in range(0, n_rows, step):
        fields, end = np.empty((len(Moments._fields), width)), min(n_rows, begin + step)
        with threads(n_jobs, 2 * X.size) as team:
            _summarise(team, width, columns, begin, end, fields)
        parts.append(Moments(*fields))
    with np.errstate(invalid="ignore", over="ignore"):
        return functools.reduce(Moments.merge, parts)
