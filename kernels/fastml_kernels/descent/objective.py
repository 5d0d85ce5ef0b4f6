"""The data term of a linear model, sum of weight * loss(target, row . point), and its gradient.

A point is a flat vector with one padded row's length for each output. One pass reads each row
once: a tile of rows is scored, and adds to the gradient while it is still in cache. The pass
leaves in `memo`, by position, what is needed to weigh each row in a Hessian.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.losses import softmax
from fastml_kernels.runtime import frozen, helper, kernel, parallel, plugin, threads
from fastml_kernels.runtime.vector import (
    gather,
    iota,
    load,
    load_first,
    splat,
    stack_array,
    store,
    total,
    where,
)
from fastml_kernels.stats.products import PAD, add_multiple, clear, padded, zeros
from fastml_kernels.stats.rows import Rows, make_panels, output_stride
from fastml_kernels.stats.tables import count_blocks, present_rows, row_weights

MULTINOMIAL = "multinomial"
_TILE = 32
_AHEAD = 8


class NotFiniteError(ValueError):
    """A pass met NaN or infinity, in the data or by overflow."""

    def __init__(self) -> None:
        super().__init__(
            "X or y holds NaN, infinity or values so large that their squares overflow. "
            "Rescale them."
        )


@helper
def _observed(objective: Any, chosen: Any, at: int, stop: int) -> Any:
    """Return `PAD` targets and weights. Lanes from `stop` on repeat the first, without weight."""
    inside = iota(np.int64, PAD) < stop - at
    rows = where(inside, load_first(chosen, at, stop - at, PAD), chosen[at])
    return gather(objective[0], rows), where(inside, gather(objective[1], rows), 0.0)


@plugin
class OneOutput(NamedTuple):
    """A loss of one score for each row."""

    rows: Any
    loss: Any
    targets: np.ndarray
    weights: np.ndarray
    memo: np.ndarray  # (1, positions): second derivatives
    sums: np.ndarray  # (blocks, width)
    values: np.ndarray  # (blocks,)

    def prepare(self, point: Any) -> None:
        """Get ready to evaluate blocks at a point."""

    @helper
    def add_block(self, chosen: Any, start: int, stop: int, point: Any, task: int, _: int) -> float:
        """Return the data term of rows chosen[start:stop], with its gradient in sums[task]."""
        rows, out = self.rows, self.sums[task]
        scores, value = stack_array(PAD, np.float64), splat(0.0, PAD)
        clear(out)
        for at in range(start, stop, PAD):
            count = min(PAD, stop - at)
            for r in range(count):
                rows.prefetch(chosen[min(at + r + 2 * _AHEAD, stop - 1)])
                scores[r] = rows.dot(chosen[at + r], point)
            y, weight = _observed((self.targets, self.weights), chosen, at, stop)
            z = where(weight > 0, load(scores, 0, PAD), scores[0])
            loss, slope, curvature = self.loss.terms(y, z)
            value += weight * loss
            store(scores, 0, weight * slope)
            store(self.memo, at, curvature)
            for r in range(count):
                rows.add_to(chosen[at + r], scores[r], out)
        return total(value)

    def collect(self, scale: float, gradient: Any) -> None:
        """Write scale * sums[0] to `gradient`, in a point's layout."""
        clear(gradient)
        add_multiple(gradient, scale, self.sums[0])

    def curvature(self, k: int, other: int, position: int) -> float:
        """Return the size of a row's second derivative in two of its scores."""
        return max(self.memo[0, position], 0.0)


@plugin
class Multinomial(NamedTuple):
    """The log loss of a softmax over one score for each class; targets are class numbers."""

    rows: Any
    targets: np.ndarray
    weights: np.ndarray
    memo: np.ndarray  # (classes, positions): probabilities
    sums: np.ndarray  # (blocks, width, padded classes)
    values: np.ndarray
    matrix: np.ndarray  # (width, padded classes): the point, transposed
    panels: np.ndarray  # (workers, tile, width)
    scores: np.ndarray  # (workers, tile, padded classes)
    by_class: np.ndarray  # (workers, classes, PAD)

    @helper
    def prepare(self, point: Any) -> None:
        width = len(self.matrix)
        for j in range(width):
            for k in range(len(self.memo)):
                self.matrix[j, k] = point[k * width + j]

    @helper
    def add_block(
        self, chosen: Any, start: int, stop: int, _: Any, task: int, worker: int
    ) -> float:
        panel, scores, by_class = self.panels[worker], self.scores[worker], self.by_class[worker]
        n_classes, stride, value = len(by_class), scores.shape[1], splat(0.0, PAD)
        clear(self.sums[task])
        for first in range(start, stop, _TILE):
            tile = chosen[first : min(first + _TILE, stop)]
            clear(scores)
            self.rows.multiply(tile, self.matrix, panel, scores)
            for r in range(0, len(tile), PAD):
                y, weight = _observed((self.targets, self.weights), chosen, first + r, stop)
                places = (iota(np.int64, PAD) + r) * stride
                for k in range(n_classes):
                    store(by_class, k * PAD, gather(scores, places + k))
                value += weight * softmax(by_class, n_classes, 0, y, PAD)
                for k in range(n_classes):
                    p = load(by_class, k * PAD, PAD)
                    store(self.memo, k * self.memo.shape[1] + first + r, p)
                    slope = weight * where(y == k, p - 1.0, p)
                    for lane in range(PAD):
                        scores[r + lane, k] = slope[lane]
                    if k < PAD:
                        self.rows.prefetch(chosen[min(first + _TILE + r + k, stop - 1)])
            self.rows.multiply_back(tile, scores, panel, self.sums[task])
        return total(value)

    @helper
    def collect(self, scale: float, gradient: Any) -> None:
        width = len(self.matrix)
        for j in range(width):
            for k in range(len(self.memo)):
                gradient[k * width + j] = scale * self.sums[0, j, k]

    def curvature(self, k: int, other: int, position: int) -> float:
        p = self.memo[k, position]
        return p * (1.0 - p if k == other else self.memo[other, position])


Objective = OneOutput | Multinomial


def pass_work(rows: Rows, n_outputs: int = 1) -> float:
    """Estimate the cycles of one pass over all rows."""
    per_entry = 2.0 if n_outputs == 1 else 2.0 + padded(n_outputs) / 8
    return float(rows.values.size * per_entry + 25.0 * rows.n_rows * n_outputs)


def make_objective(
    rows: Rows, loss: Any, targets: Any, weights: Any, n_workers: int = 1, n_classes: int = 0
) -> Objective:
    """Bundle the data with a pass's scratch memory. `loss` is a plug-in or `MULTINOMIAL`."""
    targets = frozen(targets, np.float64)
    if targets.shape != (rows.n_rows,) or weights.shape != (rows.n_rows,):
        raise ValueError(f"Expected one target and one weight for each of {rows.n_rows} rows.")
    width, n_outputs = len(rows.center), n_classes if loss == MULTINOMIAL else 1
    if n_outputs < 2 and loss == MULTINOMIAL:
        raise ValueError("The multinomial loss needs at least two classes.")
    n_blocks = count_blocks(pass_work(rows, n_outputs), width * n_outputs)
    data = targets, np.array(weights, np.float64), np.zeros((n_outputs, padded(rows.n_rows)))
    if loss != MULTINOMIAL:
        return OneOutput(rows, loss, *data, zeros(n_blocks, width), zeros(n_blocks))
    stride = output_stride(rows, n_classes)
    return Multinomial(
        rows,
        *data,
        zeros(n_blocks, width, stride),
        zeros(n_blocks),
        zeros(width, stride),
        make_panels(rows, n_workers, _TILE),
        zeros(n_workers, _TILE, stride),
        zeros(n_workers, n_classes, PAD),
    )


@parallel
def _evaluate_blocks(
    task: int, worker: int, objective: Any, chosen: Any, point: Any, n: int
) -> None:
    size = (len(chosen) // (n * _TILE) + 1) * _TILE
    start, stop = task * size, min((task + 1) * size, len(chosen))
    objective.values[task] = objective.add_block(chosen, start, stop, point, task, worker)


@kernel
def evaluate(
    team: Any, objective: Any, chosen: Any, point: Any, scale: float, gradient: Any
) -> float:
    """Return `scale` times the data term of the rows `chosen`, and write its gradient."""
    n_blocks = len(objective.values)
    while n_blocks > 1 and n_blocks * objective.rows.n_rows > 2 * len(chosen) * len(objective.sums):
        n_blocks //= 2
    objective.prepare(point)
    _evaluate_blocks(team, n_blocks, objective, chosen, point, n_blocks)
    value = objective.values[0]
    for block in range(1, n_blocks):
        add_multiple(objective.sums[0], 1.0, objective.sums[block])
        value += objective.values[block]
    objective.collect(scale, gradient)
    return scale * value


def mean_loss_function(
    objective: Objective, chosen: np.ndarray, weights: Any = None, n_jobs: int | None = None
) -> Callable[[np.ndarray], float]:
    """Return point -> the mean loss of the rows `chosen`, under other weights for all rows."""
    n_rows = objective.rows.n_rows
    weights = row_weights(weights, n_rows) * np.bincount(chosen, minlength=n_rows)
    present, scale = present_rows(weights), 1 / weights.sum()
    objective = objective._replace(weights=weights)
    work = pass_work(objective.rows, len(objective.memo)) * len(present) / n_rows

    def at(point: np.ndarray) -> float:
        vectors = zeros(2, len(objective.memo) * len(objective.rows.center))
        vectors[0] = point.ravel()
        with threads(n_jobs, work) as team:
            return evaluate(team, objective, present, vectors[0], scale, vectors[1])

    return at
