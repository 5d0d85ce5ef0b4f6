"""Sequential minimal optimisation on a working set whose kernel matrix is at hand.

Classification and regression are one problem, in signed coefficients b:

    minimise b K b / 2 - y b + epsilon |b|    with sum(b) = 0 and low <= b <= high

With the residual r = y - K b, raising b[i] gains r[i] + `rise_offset` a unit, and lowering b[j]
costs r[j] + `fall_offset`. The gap, the largest gain less the smallest cost, is at most zero at
the optimum. A step moves the pair that a second-order model favours (Fan, Chen and Lin).
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.svm.tables import GROUP
from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import (
    iota,
    largest,
    like,
    load,
    maximum,
    minimum,
    smallest,
    splat,
    store,
    where,
)

# Rows of a working set's array.
RESIDUAL, COEF, LOW, HIGH, RISE, FALL, DIAGONAL = range(7)
SET_FIELDS = 7


@inline
def rise_offset(coef: Any, high: Any, epsilon: float) -> Any:
    """Return minus infinity where the coefficient cannot rise."""
    return where(coef < high, where(coef >= 0, like(coef, -epsilon), epsilon), -np.inf)


@inline
def fall_offset(coef: Any, low: Any, epsilon: float) -> Any:
    """Return infinity where the coefficient cannot fall."""
    return where(coef > low, where(coef <= 0, like(coef, epsilon), -epsilon), np.inf)


@helper
def _set_coef(state: Any, i: int, coef: float, epsilon: float) -> None:
    state[COEF, i] = coef
    state[RISE, i] = rise_offset(coef, state[HIGH, i], epsilon)
    state[FALL, i] = fall_offset(coef, state[LOW, i], epsilon)


@inline
def _best_place(values: Any, places: Any) -> Any:
    best = largest(values)
    return best, smallest(where(values == best, places, 1 << 40))


@inline
def _shift(state: Any, block: Any, size: int, i: int, j: int, step: float) -> Any:
    """Move the residuals for a step from j to i; return the best gain, its row and the gap."""
    stride, places = state.shape[1], iota(np.int64, GROUP)
    gains, costs, winners = splat(-np.inf, GROUP), splat(np.inf, GROUP), places
    for at in range(0, size, GROUP):
        change = load(block, i * size + at, GROUP) - load(block, j * size + at, GROUP)
        residual = load(state, at, GROUP) - change * step
        store(state, at, residual)
        gain = residual + load(state, RISE * stride + at, GROUP)
        winners, gains = where(gain > gains, places + at, winners), maximum(gains, gain)
        costs = minimum(costs, residual + load(state, FALL * stride + at, GROUP))
    gain, winner = _best_place(gains, winners)
    return gain, winner, gain - smallest(costs)


@inline
def _partner(state: Any, block: Any, size: int, i: int, gain: float, flattest: float) -> int:
    """Return the row whose fall, beside a rise of row i, lowers the objective most."""
    stride, places = state.shape[1], iota(np.int64, GROUP)
    best, winners = splat(-1.0, GROUP), places
    for at in range(0, size, GROUP):
        slope = gain - load(state, at, GROUP) - load(state, FALL * stride + at, GROUP)
        others = load(state, DIAGONAL * stride + at, GROUP) + state[DIAGONAL, i]
        curvature = maximum(others - load(block, i * size + at, GROUP) * 2.0, flattest)
        profit = where(slope > 0, slope * slope / curvature, -1.0)
        winners, best = where(profit > best, places + at, winners), maximum(best, profit)
    return _best_place(best, winners)[1]


@helper
def take_steps(state: Any, block: Any, size: int, epsilon: float, goal: float, limit: int) -> int:
    """Step until the gap is below `goal` or `limit` steps are made; return their number.

    `block` starts with the (size, size) kernel matrix, and `size` is a multiple of `GROUP`.
    """
    for c in range(size):
        state[DIAGONAL, c] = block[c * size + c]
        _set_coef(state, c, state[COEF, c], epsilon)
    i, j, step, n_steps = np.int64(0), np.int64(0), 0.0, 0
    while True:
        gain, i, gap = _shift(state, block, size, i, j, step)
        if not goal <= gap < np.inf or n_steps >= limit:
            return n_steps
        flattest = 1e-15 * abs(state[DIAGONAL, i]) + 1e-150
        j = _partner(state, block, size, i, gain, flattest)
        curvature = state[DIAGONAL, i] + state[DIAGONAL, j] - 2 * block[i * size + j]
        up, down = state[COEF, i], state[COEF, j]
        # The objective has a kink at zero, so a step stops there.
        ceiling, floor = state[HIGH, i] if up >= 0 else 0.0, state[LOW, j] if down <= 0 else 0.0
        step = (gain - state[RESIDUAL, j] - state[FALL, j]) / maximum(curvature, flattest)
        step = minimum(step, minimum(ceiling - up, down - floor))
        _set_coef(state, i, ceiling if step == ceiling - up else up + step, epsilon)
        _set_coef(state, j, floor if step == down - floor else down - step, epsilon)
        n_steps += 1
