"""Full-batch training: the linear models' L-BFGS directions, with a search of its own."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.directions import QuasiNewton
from fastml_kernels.descent.network.layout import split_parameters
from fastml_kernels.descent.network.training import Trainer, run_epoch
from fastml_kernels.descent.network.updates import SUM, UpdateRule
from fastml_kernels.descent.penalties import Penalty
from fastml_kernels.runtime import SERIAL, Team, kernel, plugin
from fastml_kernels.stats.products import inner, zeros

_MEMORY = 10
_MOST_TRIALS = 40
_ENOUGH_DECREASE, _ENOUGH_FLATTENING = 1e-4, 0.9  # Wolfe's two conditions
_STALLED = 2.2e-9  # a relative decrease


@plugin
class _NoCurvature(NamedTuple):
    unused: float = 0.0

    def solve(self, team: Any, x: Any, work: Any) -> None:
        pass


@kernel
def _direct(team: Any, method: Any, penalty: Any, old: Any, new: Any, step: Any) -> Any:
    """Learn from the move between two (point, gradient) pairs, and write the next step.

    Return its predicted decrease and the largest slope.
    """
    method.remember(old[0], new[0], old[1], new[1])
    steepest = 0.0
    for j in range(len(step)):
        steepest = max(steepest, abs(penalty.steepest(j, new[0, j], new[1, j])))
    return method.direct(team, penalty, new[0], new[1], step), steepest


@kernel
def _advance(method: Any, penalty: Any, point: Any, step: Any, length: float, out: Any) -> None:
    method.advance(penalty, point, step, length, out)


@kernel
def _add_penalty(penalty: Any, trial: Any, step: Any) -> Any:
    """Return the penalty, and the whole objective's slope along `step`."""
    value, slope = penalty.add(trial[0], trial[1]), inner(trial[1], step)
    for j in range(len(step)):
        slope += penalty.l1[j] * np.sign(trial[0, j]) * step[j]
    return value, slope


class Iterate(NamedTuple):
    """The state after an iteration."""

    loss: float
    n_evaluations: int
    converged: bool


def descend(
    team: Team, trainer: Trainer, rows: np.ndarray, l1: float, l2: float, tol: float
) -> Iterator[Iterate]:
    """Minimise (weighted loss + l1 |w| + l2 w**2 / 2) / weight over the rows numbered `rows`.

    Yield after each iteration, with the network at its point. The last has converged: no slope
    exceeds `tol`, the loss has stalled, or no lower one was found.
    """
    parameters, weight = trainer.network.parameters, trainer.weights[rows].sum()
    size, n_evaluations = len(parameters), 0
    penalised = zeros(size)
    for matrix in split_parameters(trainer.network, penalised)[0]:
        matrix[:] = 1 / weight
    penalty, step = Penalty(l1 * penalised, l2 * penalised), zeros(size)
    history = zeros(_MEMORY, 2, size), zeros(2, _MEMORY), zeros(3, size), zeros(2)
    method = QuasiNewton(_NoCurvature(), False, True, 1, *history)

    def evaluate(trial: np.ndarray) -> tuple[float, float]:
        nonlocal n_evaluations
        parameters[:], trainer.means[:], n_evaluations = trial[0], 0, n_evaluations + 1
        loss = run_epoch(team, trainer, UpdateRule(SUM), rows)[0] / weight
        np.divide(trainer.means, weight, out=trial[1])
        value, slope = _add_penalty(penalty, trial, step)
        return loss + value, slope

    def search(loss: float, decrease: float, length: float) -> float:
        """Bisect for Wolfe's conditions; leave the best trial in `new` and return its loss."""
        short, long, best = 0.0, np.inf, loss
        for _ in range(_MOST_TRIALS):
            _advance(method, penalty, old[0], step, length, trial[0])
            value, slope = evaluate(trial)
            if value < min(best, loss - _ENOUGH_DECREASE * length * decrease):
                new[:], best, short = trial, value, length
                if slope >= -_ENOUGH_FLATTENING * decrease:
                    break
            elif short:
                break
            else:
                long = length
            # The minimum of the parabola through what is known, kept inside the bracket.
            vertex = decrease * length / (2 * (value - loss + decrease * length) or np.inf)
            length *= 4 if long == np.inf else min(vertex, 0.5) if vertex > 0.1 else 0.1
            if short and long < np.inf:
                length = (short + long) / 2
        return best

    old, new, trial = zeros(3, 2, size)
    with np.errstate(all="ignore"):
        new[0] = parameters
        loss = evaluate(new)[0]
    old[:], converged = new, not np.isfinite(loss)
    decrease, steepest = _direct(SERIAL, method, penalty, old, new, step)
    if converged or steepest <= tol:
        yield Iterate(loss, n_evaluations, True)
        return
    while not converged:
        fresh = not method.counters[0]
        with np.errstate(all="ignore"):
            old[:] = new
            before, loss = loss, search(loss, decrease, decrease**-0.5 if fresh else 1.0)
            parameters[:] = new[0]
        stalled = before - loss <= _STALLED * max(before, 1.0)
        if loss == before and not fresh:  # the stored pairs misled: try the plain gradient
            method.counters[0], stalled = 0, False
        decrease, steepest = _direct(SERIAL, method, penalty, old, new, step)
        converged = stalled or steepest <= tol or not decrease > 0
        yield Iterate(loss, n_evaluations, converged)
