"""Batch and mini-batch gradient descent with heavy-ball momentum, and a proximal step for L1.

The objective is the weighted mean of the losses plus the penalty. Each update is

    velocity = momentum * velocity - rate * factors * gradient
    point = soft_threshold(point + velocity, rate * factors * l1)
"""

from typing import Any

import numpy as np

from fastml_kernels.descent.objective import Objective, evaluate, pass_work
from fastml_kernels.descent.penalties import Penalty, soft_threshold
from fastml_kernels.descent.stochastic import shuffle
from fastml_kernels.runtime import kernel, paced, threads
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.stats.products import zeros
from fastml_kernels.stats.tables import present_rows

_POINT, _VELOCITY, _GRADIENT, _FACTORS = range(4)
_MOST_HALVINGS = 200


@kernel
def _update(vectors: Any, l1: Any, rate: float, momentum: float) -> None:
    point, velocity = vectors[_POINT], vectors[_VELOCITY]
    for j in range(len(point)):
        step = rate * vectors[_FACTORS, j]
        moved = point[j] + momentum * velocity[j] - step * vectors[_GRADIENT, j]
        moved = soft_threshold(moved, step * l1[j])
        velocity[j], point[j] = moved - point[j], moved


@kernel
def _descend(
    team: Any, objective: Any, penalty: Any, order: Any, vectors: Any, settings: Any
) -> float:
    """Take the gradient of each batch of `order` and, at a positive rate, a step.

    Return the last batch's objective. `mean_weight` makes its data term a weighted mean.
    """
    batch_size, mean_weight, rate, momentum = settings
    point, gradient, value = vectors[_POINT], vectors[_GRADIENT], 0.0
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        value = evaluate(team, objective, batch, point, 1.0 / (mean_weight * batch_size), gradient)
        value += penalty.add(point, gradient)
        if rate > 0:
            _update(vectors, penalty.l1, rate, momentum)
    return value


class MomentumDescent:
    """A descent that `run_epoch` advances. `value` is the objective at `point`.

    With `rate=None` the rate comes from a line search, and is halved whenever it proves too large.
    A full batch of a `smooth` loss then never raises the objective.
    """

    def __init__(
        self,
        objective: Objective,
        penalty: Penalty,
        point: np.ndarray,
        *,
        factors: Any = 1.0,
        rate: float | None = None,
        momentum: float = 0.9,
        batch_size: int | None = None,
        seed: int | None = None,
        smooth: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        shape = len(objective.memo), len(objective.rows.center)
        if point.shape != shape or not penalty.l1.size == penalty.l2.size == point.size:
            raise ValueError(f"The point and the penalty must have the shape {shape}.")
        self.objective, self._penalty, self._n_jobs = objective, penalty, n_jobs
        self._present = present_rows(objective.weights)
        self._order, self._seed, self._n_epochs = self._present.copy(), seed, 0
        self._mean_weight = float(objective.weights.sum() / len(self._present))
        self._batch_size = min(batch_size or len(self._order), len(self._order))
        self._is_full = self._batch_size == len(self._order)
        self._vectors = zeros(4, point.size)
        self.point = self._vectors[_POINT].reshape(shape)
        self.point[:], self._vectors[_FACTORS].reshape(shape)[:] = point, factors
        self._momentum, self._adapts, self._is_monotone = float(momentum), rate is None, smooth
        self._measure()
        self._keep()
        self.rate = self._search_rate() if rate is None else float(rate)

    def _run(self, order: np.ndarray, batch_size: int, rate: float) -> float:
        settings = batch_size, self._mean_weight, rate, self._momentum
        work = pass_work(self.objective.rows, len(self.point)) * batch_size / len(self._order)
        with threads(self._n_jobs, work) as team:
            return _descend(team, self.objective, self._penalty, order, self._vectors, settings)

    def _measure(self) -> None:
        self.value = self._run(self._present, len(self._present), 0.0)

    def _keep(self) -> None:
        self._best, self._least, self._n_worse = self._vectors.copy(), self.value, 0

    def _restore(self) -> None:
        self._vectors[:], self.value = self._best, self._least
        self._vectors[_VELOCITY] = 0.0

    def _try(self, rate: float) -> float:
        _update(self._vectors, self._penalty.l1, rate, 0.0)
        self._measure()
        value = self.value
        self._restore()
        return value if value < np.inf else np.inf

    def _search_rate(self) -> float:
        """Return the power of two that is best for the first step, or less for mini-batches."""
        rate, value = 1.0, self._try(1.0)
        for factor in 2.0, 0.5:
            for _ in range(_MOST_HALVINGS):
                other = self._try(rate * factor)
                if not (other < value or (factor < 1 and value > self.value)):
                    break
                rate, value = rate * factor, other
        if self._is_full:
            return rate
        # A batch's own curvature exceeds the mean by about columns / rows; momentum adds up noise.
        noise = self.objective.rows.n_columns / self._batch_size / (1 - self._momentum)
        return rate / (1 + noise * min(rate, 1.0))

    def _advance(self) -> None:
        if self._is_full:
            _update(self._vectors, self._penalty.l1, self.rate, self._momentum)
        else:
            if self._seed is not None:
                shuffle(self._order, stream_key(self._seed, self._n_epochs))
            size = self._batch_size
            for start, stop in paced(len(self._order), size * (1 + 4096 // size)):
                self._run(self._order[start:stop], size, self.rate)
        self._measure()

    def run_epoch(self) -> None:
        """Pass once over the rows; a step that has to be taken back is tried again."""
        self._n_epochs += 1
        is_monotone = self._is_monotone and self._is_full
        for _ in range(_MOST_HALVINGS):
            was_coasting = is_monotone and self._momentum > 0 and self._vectors[_VELOCITY].any()
            self._advance()
            allowed = abs(self._least) * (1e-15 if is_monotone else 0.5)
            if not self._adapts or self.value <= self._least + allowed:
                break
            self._restore()
            self.rate *= 1.0 if was_coasting else 0.5
        if self.value < self._least or is_monotone:
            self._keep()
        elif self._adapts:
            self._n_worse += 1
            if self._n_worse % (10 if self._is_full else 2) == 0:
                self.rate *= 0.5
