"""The halves of a round: choose a working set, and take back its optimised coefficients."""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm import smo
from fastml_kernels.descent.svm.ledger import (
    CHOSEN,
    COEF,
    COST,
    FACTORS,
    GAIN,
    HIGH,
    ID,
    KEPT,
    LOW,
    PENDING,
    POINTS,
    RESIDUAL,
    U,
    add_violators,
)
from fastml_kernels.runtime import helper


@helper
def choose(ledger: Any, start: int, stop: int, gain: float, cost: float, size: int) -> int:
    """List the rows kept from the last round, then the worst violators; return their number."""
    at, everyone = start, stop - start <= size
    for i in range(U(start), U(stop)):
        if everyone | (ledger[KEPT, i] != 0):
            ledger[CHOSEN, U(at)] = i
            at += 1
    if not everyone:
        at = add_violators(
            ledger, start, stop, GAIN, gain, gain - cost, at, (start + size - at) >> 1
        )
        at = add_violators(ledger, start, stop, COST, cost, cost - gain, at, start + size - at)
    return at - start


@helper
def set_up(ledger: Any, start: int, count: int, size: int, state: Any) -> None:
    """Copy the chosen rows to `state` and to POINTS, and pad them to `size` with fixed ones."""
    for c in range(size):
        real = c < count
        i = U(ledger[CHOSEN, U(start + c * real)])
        ledger[POINTS, U(start + c)], state[smo.RESIDUAL, c] = ledger[ID, i], ledger[RESIDUAL, i]
        state[smo.LOW, c] = ledger[LOW, i] if real else 0.0
        state[smo.HIGH, c] = ledger[HIGH, i] if real else 0.0
        state[smo.COEF, c] = ledger[COEF, i] if real else 0.0


@helper
def settle(ledger: Any, start: int, count: int, state: Any, level: int, room: int) -> Any:
    """Copy the coefficients back and list their changes; return their number and sum of squares.

    Up to `room` rows between their bounds stay for the next round, the newcomers first.
    """
    at, squares = U(start), 0.0
    for c in range(count - 1, -1, -1):
        i, coef = U(ledger[CHOSEN, U(start + c)]), state[smo.COEF, c]
        change, stays = coef - ledger[COEF, i], state[smo.RISE, c] == state[smo.FALL, c]
        ledger[COEF, i], ledger[KEPT, i] = coef, stays & (room > 0)
        ledger[POINTS, at], ledger[FACTORS, at] = ledger[ID, i], -change
        at, squares, room = at + U(change != 0), squares + change * change, room - stays
        if level:
            ledger[U(PENDING + level - 1), i] += change
    return np.int64(at) - start, squares


@helper
def list_changes(ledger: Any, start: int, stop: int, field: int) -> Any:
    """List the rows whose `field` is not zero, with its negative as factor; return their number."""
    at = U(start)
    for i in range(U(start), U(stop)):
        ledger[POINTS, at], ledger[FACTORS, at] = ledger[ID, i], -ledger[U(field), i]
        at += U(ledger[U(field), i] != 0)
    return np.int64(at) - start
