"""The course of a dual problem from round to round, in resumable steps.

Rows that are far from violating the optimality conditions are set aside, in nested levels, and
catch up on the net change of the coefficients when the level below has reached its goal.

Rounds start in float32 where that is safe, with a running estimate of the error that it leaves in
the residuals. Unless the gap is below `tol` by more than this error, the rows that could matter
are measured again in float64, and the rounds go on in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.svm.ledger import (
    COEF,
    GAIN,
    HIGH,
    KEPT,
    LEVELS,
    LOW,
    PENDING,
    RESIDUAL,
    ROUGH,
    TARGET,
    bring_forward,
    find_intercept,
    mark_contenders,
    survey,
)
from fastml_kernels.descent.svm.rounds import choose, pass_on, set_up, settle
from fastml_kernels.descent.svm.smo import take_steps
from fastml_kernels.runtime import helper, parallel

# A problem's record. STOPS + level ends the rows in play at a level, and GOALS + level is its gap.
START, OUTCOME, INTERCEPT, N_STEPS, LEVEL, IS_ROUGH, SQUARES, SET_SIZE, EFFORT, STOPS = range(10)
GOALS = STOPS + LEVELS + 1
RECORD = GOALS + LEVELS + 1
RUNNING, CONVERGED, OUT_OF_STEPS, OUT_OF_DIGITS, OVERFLOWED = range(5)

_DOUBT = 16  # times the estimated error


class Settings(NamedTuple):
    """What all problems of a fit share."""

    epsilon: float
    tol: float
    max_steps: float
    shrinking: bool
    rough_error: float  # of one float32 kernel value
    resolution: float  # the smallest step of a residual, for each unit of a coefficient
    finest: float  # the smallest step of a target
    largest_set: int
    tune: Any


@helper
def _catch_up(context: Any, desk: Any, ledger: Any, record: Any) -> float:
    """Bring back the rows of the innermost level."""
    level, start = int(record[LEVEL]), int(record[START])
    stop, changes = int(record[STOPS + level]), ledger[PENDING + level - 1]
    rows = stop, int(record[STOPS + level - 1])
    work = pass_on(context, desk, ledger, changes, (start, stop), rows)
    for i in range(start, stop):
        if level > 1:
            ledger[PENDING + level - 2, i] += changes[i]
        changes[i] = 0.0
    record[LEVEL] = level - 1
    return work


@helper
def _mark_doubtful(ledger: Any, span: Any, gain: float, cost: float, with_spectators: bool) -> int:
    """Mark the rows with rough residuals that gain or cost about this much, and reset them."""
    mark_contenders(ledger, span[0], span[1], gain, cost)
    count = 0
    for i in range(span[0], span[1]):
        spectator = ledger[LOW, i] == ledger[HIGH, i]
        doubtful = ledger[ROUGH, i] != 0 and (
            with_spectators if spectator else ledger[GAIN, i] != 0
        )
        ledger[GAIN, i] = doubtful
        if doubtful:
            ledger[ROUGH, i], ledger[RESIDUAL, i], count = 0.0, ledger[TARGET, i], count + 1
    return count


@helper
def _set_aside(ledger: Any, record: Any, gain: float, cost: float, tune: Any) -> bool:
    """Open a level without the rows that are in no violating pair, if they are many."""
    level, start = int(record[LEVEL]), int(record[START])
    stop, gap = int(record[STOPS + level]), gain - cost
    count = mark_contenders(ledger, start, stop, cost + tune[0] * gap, gain - tune[0] * gap)
    if count > tune[1] * (stop - start):
        return False
    for i in range(start, stop):
        ledger[KEPT, i] *= ledger[GAIN, i]
    bring_forward(ledger, start, stop, level)
    record[LEVEL], record[STOPS + level + 1] = level + 1, start + count
    record[GOALS + level + 1] = max(record[GOALS + level], tune[2] * gap)
    return True


@helper
def _step(context: Any, desk: Any, ledger: Any, record: Any, settings: Any) -> float:
    """Do the next thing that a problem needs; return the number of kernel values that it took."""
    level, start, tol, tune = int(record[LEVEL]), int(record[START]), settings.tol, settings.tune
    stop, set_size = int(record[STOPS + level]), int(record[SET_SIZE])
    span, epsilon = (start, stop), settings.epsilon
    gain, cost, size = survey(ledger, start, stop, epsilon)
    gap, error = gain - cost, settings.rough_error * np.sqrt(record[SQUARES])
    if size == np.inf:
        record[OUTCOME] = OVERFLOWED
        return 0.0
    trusted = record[IS_ROUGH] != 0 and 8 * error < tol
    finest = max(settings.finest, settings.resolution * size)
    goal = tol - 2 * error if trusted else max(tol, 2 * error * record[IS_ROUGH])
    goal = max(max(goal, finest), record[GOALS + level])
    exhausted = record[N_STEPS] >= settings.max_steps
    if gap < goal or exhausted:
        if level:
            return _catch_up(context, desk, ledger, record)
        record[INTERCEPT] = find_intercept(ledger, start, stop, gain, cost)
        reach, count = _DOUBT * error, 0
        if not trusted and record[SQUARES] > 0:
            edges = min(gain, cost) - reach, max(gain, cost) + reach
            count = _mark_doubtful(ledger, span, edges[0], edges[1], error > tol)
        if count:
            bring_forward(ledger, start, stop, level)
            record[IS_ROUGH], exact = 0, (context[0], context[1], context[2], context[3], False)
            return pass_on(exact, desk, ledger, ledger[COEF], span, (start, start + count))
        record[OUTCOME] = CONVERGED if gap < tol else OUT_OF_STEPS if exhausted else OUT_OF_DIGITS
        return 0.0
    if settings.shrinking and level < LEVELS and stop - start > set_size:
        if _set_aside(ledger, record, gain, cost, tune):
            return 0.0
        survey(ledger, start, stop, epsilon)
    count = choose(ledger, span, gain, cost, desk[0][0][:set_size])
    padded = set_up(context, desk, ledger, count, epsilon)
    limit = int(min(tune[5] * padded, settings.max_steps - record[N_STEPS]))
    goal = 0.9 * goal if count == stop - start else max(0.9 * goal, tune[3] * gap)
    n_steps = take_steps(desk[1], desk[2], padded, epsilon, goal, limit)
    record[N_STEPS] += max(n_steps, 1)
    record[SQUARES] += settle(desk, ledger, span, count, int(tune[4] * set_size)) * record[IS_ROUGH]
    for i in range(start, stop if level else start):
        ledger[PENDING + level - 1, i] += ledger[GAIN, i]
    return pass_on(context, desk, ledger, ledger[GAIN], span, span) + padded * (padded + n_steps)


@parallel
def advance(
    task: int, seat: int, team: Any, sources: Any, desks: Any, problems: Any, budgets: Any
) -> None:
    """Work on problem `task` until it ends or this thread's budget of kernel values is spent.

    Either the problems or the rows of one problem are spread over the threads: `team` is for
    the rows, and is `SERIAL` when there are several seats.
    """
    ledger, records, settings = problems
    record, desk = records[task], (desks[0][seat], desks[1][seat], desks[2][seat])
    while record[OUTCOME] == RUNNING and budgets[seat] > 0:
        context = team, sources[0], sources[1], seat, record[IS_ROUGH] != 0
        work = _step(context, desk, ledger, record, settings)
        record[EFFORT] += work
        budgets[seat] -= work + 1000
