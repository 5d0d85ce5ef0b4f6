"""The course of a dual problem, from one request for kernel values to the next.

A round asks for the kernel matrix of a working set, optimises that set, and asks for the effect of
its changes on the other residuals. So the solver is compiled once, for every kernel and table.

Rows that are far from violating the optimality conditions are set aside, in nested levels, and
catch up on the net change of the coefficients when the level inside has reached its goal.

Rounds start in float32 where that is safe, with a running estimate of the error that it leaves in
the residuals. Unless the gap is below `tol` by more than this error, the rows that could matter
are measured again in float64, and the rounds go on in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.svm import ledger as at
from fastml_kernels.descent.svm.ledger import U
from fastml_kernels.descent.svm.rounds import choose, list_changes, set_up, settle
from fastml_kernels.descent.svm.smo import take_steps
from fastml_kernels.descent.svm.tables import GROUP
from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.vector import maximum, minimum

# What a seat waits for.
NOTHING, EXACT_VALUES, ROUGH_VALUES, HELP = range(4)
PROBLEM, WANTS = range(2)
_DOUBT = 16  # times the estimated error
_SHRUNK = 0.6  # the share of the rows in play below which they get a level of their own
_LEVEL_GAP, _ROUND_GAP = 0.05, 0.1  # the part of the gap that a level and a round leave
_PATIENCE = 10  # steps for each row of a working set, before Newton steps help
_FEW_STEPS = 50  # for each row
SET_GOAL = at.GOALS  # the outermost level has no goal of its own


class Settings(NamedTuple):
    """What all problems of a fit share."""

    epsilon: float
    tol: float
    aim: float  # at most `tol`: the gap to reach if that takes few steps
    max_steps: float
    shrinking: float
    rough_error: float  # of one float32 kernel value
    resolution: float  # the smallest step of a residual, for each unit of a coefficient
    finest: float  # the smallest step of a target


@helper
def _request(record: Any, n_points: int, first_row: int, last_row: int) -> None:
    record[at.N_POINTS], record[at.FIRST_POINT] = n_points, 0.0
    record[at.FIRST_ROW], record[at.LAST_ROW] = first_row, last_row


@helper
def _catch_up(ledger: Any, record: Any, start: int, stop: int, level: int) -> None:
    """Bring back the rows that the innermost level set aside."""
    field = at.PENDING + level - 1
    count = list_changes(ledger, start, stop, field)
    _request(record, count, stop, np.int64(record[at.STOPS + level - 1]))
    for i in range(U(start), U(stop)):
        if ledger[U(field), i] != 0:
            if level > 1:
                ledger[U(field - 1), i] += ledger[U(field), i]
            ledger[U(field), i] = 0.0
    record[at.LEVEL] = level - 1


@helper
def _remeasure(ledger: Any, record: Any, start: int, stop: int, with_spectators: bool) -> bool:
    """Start the marked rows' residuals anew in float64; tell whether any of them was rough."""
    count = 0
    for i in range(U(start), U(stop)):
        spectator = ledger[at.LOW, i] == ledger[at.HIGH, i]
        wanted = with_spectators if spectator else ledger[at.FACTORS, i] != 0
        ledger[at.FACTORS, i] = wanted * ledger[at.ROUGH, i]
        if ledger[at.FACTORS, i]:
            ledger[at.ROUGH, i], ledger[at.RESIDUAL, i] = 0.0, ledger[at.TARGET, i]
            count += 1
    if count:
        at.bring_forward(ledger, start, stop, 0)
        record[at.IS_ROUGH] = 0.0
        _request(record, list_changes(ledger, start, stop, at.COEF), start, start + count)
    return count > 0


@helper
def _decide(ledger: Any, record: Any, state: Any, settings: Any) -> None:
    """Close a level or the problem, open a level, or begin a round."""
    level, start, tol = np.int64(record[at.LEVEL]), np.int64(record[at.START]), settings.tol
    stop, set_size = np.int64(record[at.STOPS + level]), np.int64(record[at.SET_SIZE])
    gain, cost, size = at.survey(ledger, start, stop, settings.epsilon)
    gap, error = gain - cost, settings.rough_error * np.sqrt(record[at.SQUARES])
    trusted = (record[at.IS_ROUGH] != 0) & (8 * error < tol)
    goal = tol - 2 * error if trusted else maximum(settings.aim, 2 * error * record[at.IS_ROUGH])
    goal = maximum(goal, maximum(settings.finest, settings.resolution * size))
    if level:
        goal = maximum(goal, record[at.GOALS + level])
    exhausted = record[at.N_STEPS] >= settings.max_steps
    exhausted |= (gap < tol) & (record[at.N_STEPS] >= _FEW_STEPS * (record[at.STOPS] - start))
    if size == np.inf:
        record[at.OUTCOME] = at.OVERFLOWED
    elif (gap < goal) | exhausted:
        if level:
            _catch_up(ledger, record, start, stop, level)
            return
        record[at.INTERCEPT] = at.find_intercept(ledger, start, stop, gain, cost)
        if not trusted and error > 0:
            low, high = minimum(gain, cost) - _DOUBT * error, maximum(gain, cost) + _DOUBT * error
            at.mark_contenders(ledger, start, stop, low, high)
            if _remeasure(ledger, record, start, stop, error > tol):
                return
        stopped = at.OUT_OF_STEPS if exhausted else at.OUT_OF_DIGITS
        record[at.OUTCOME] = at.CONVERGED if gap < tol else stopped
    else:
        count, n_rows = at.mark_contenders(ledger, start, stop, cost, gain), stop - start
        are_few = count < settings.shrinking * _SHRUNK * n_rows
        if are_few & (level < at.LEVELS) & (n_rows > set_size):
            at.bring_forward(ledger, start, stop, level)
            record[at.LEVEL], record[at.STOPS + level + 1] = level + 1, start + count
            record[at.GOALS + level + 1] = maximum(goal, _LEVEL_GAP * gap)
            return
        count = choose(ledger, start, stop, gain, cost, set_size)
        padded = (count + GROUP - 1) & -GROUP
        set_up(ledger, start, count, padded, state)
        _request(record, padded, start, start + padded)
        record[at.N_CHOSEN] = count
        record[SET_GOAL] = maximum(0.9 * goal, 0.0 if count == n_rows else _ROUND_GAP * gap)


@helper
def _optimise(
    ledger: Any, record: Any, state: Any, block: Any, settings: Any, helped: bool
) -> bool:
    """Step through the working set and end the round, or return False if it should get help."""
    level, start = np.int64(record[at.LEVEL]), np.int64(record[at.START])
    count, size = np.int64(record[at.N_CHOSEN]), np.int64(record[at.N_POINTS])
    patience = _PATIENCE * size
    limit = np.int64(minimum(patience, settings.max_steps - record[at.N_STEPS]))
    n_steps = take_steps(state, block, size, settings.epsilon, record[SET_GOAL], limit)
    record[at.N_STEPS] += n_steps + ((n_steps == 0) & (not helped))
    if (n_steps >= patience) & (not helped):
        return False
    room = np.int64(record[at.SET_SIZE]) >> 1
    n_changed, squares = settle(ledger, start, count, state, level, room)
    record[at.SQUARES] += squares * record[at.IS_ROUGH]
    record[at.N_CHOSEN] = 0.0
    _request(record, n_changed, start, np.int64(record[at.STOPS + level]))
    return True


@parallel
def advance(
    seat: int,
    _: int,
    seats: Any,
    ledger: Any,
    records: Any,
    states: Any,
    blocks: Any,
    settings: Any,
) -> None:
    """Go on with a seat's problems, its last request having been served, until it has another."""
    wants, state = seats[seat, WANTS], states[seat]
    while seats[seat, PROBLEM] < len(records):
        record = records[seats[seat, PROBLEM]]
        record[at.FIRST_POINT] += at.POINTS_AT_ONCE
        if record[at.FIRST_POINT] >= record[at.N_POINTS]:
            if not record[at.N_CHOSEN]:
                _decide(ledger, record, state, settings)
            elif not _optimise(ledger, record, state, blocks[seat], settings, wants == HELP):
                seats[seat, WANTS] = HELP
                return
        if record[at.OUTCOME] != at.RUNNING:
            seats[seat, PROBLEM] += len(seats)
        elif record[at.FIRST_POINT] < record[at.N_POINTS]:
            seats[seat, WANTS] = ROUGH_VALUES if record[at.IS_ROUGH] else EXACT_VALUES
            return
    seats[seat, WANTS] = NOTHING
