"""Stochastic gradient descent, one row at a time, for several independent models at once.

A row's step is w -= rate * (weight * loss' * row + l2 * w), and costs only the row's entries:

- The weights are kept as scale * v, so the L2 term changes one number.
- The sum of the iterates is kept as count * v + u, so averaging changes u where v changes.
- Each weight pays, when its column next appears, the L1 shrinkage that it has missed
  (Tsuruoka, Tsujii and Ananiadou's cumulative penalty).

With a `period`, each column's steps are multiplied by its factor, which standardises the columns
without changing the objective. The L2 term is then applied once in each period.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, kernel, paced, parallel, threads
from fastml_kernels.runtime.random import random_below
from fastml_kernels.runtime.vector import load, maximum, minimum, prefetch, store
from fastml_kernels.stats.products import PAD, zeros
from fastml_kernels.stats.rows import DenseRows, Rows

CONSTANT, OPTIMAL, INVERSE_SCALING, PASSIVE_1, PASSIVE_2 = range(5)
WEIGHTS, SUMS, _PAID = range(3)
_AHEAD = 8
_SMALLEST_SCALE = 1e-5

PROGRESS = np.dtype(
    [
        ("active", "i8"),
        ("label", "f8"),  # the target that counts as class 1; NaN for a regression
        ("other", "f8"),  # the target that the loss gets for any other class
        ("class_weights", "f8", 2),
        ("rate", "f8"),  # the schedule's eta0
        ("time", "f8"),
        ("intercept", "f8"),
        ("intercept_sum", "f8"),
        ("n_averaged", "f8"),
        ("loss", "f8"),  # weighted sum over the current epoch
        ("scale", "f8"),
        ("count", "f8"),
        ("l1_owed", "f8"),
        ("l2_owed", "f8"),
        ("waited", "i8"),
    ]
)


class Schedule(NamedTuple):
    """The rate at time t = 1, 2, ... is eta0 (CONSTANT), 1 / (alpha (t0 + t - 1)) (OPTIMAL) or
    eta0 / t**power (INVERSE_SCALING). The passive-aggressive rules step to zero loss.
    """

    kind: int
    alpha: float = 0.0
    t0: float = 0.0
    power: float = 0.5
    l1: float = 0.0
    l2: float = 0.0
    intercept_rate: float = 1.0  # relative to the rate; zero for no intercept
    average_from: float = np.inf
    guarded: bool = False  # whether a step stops at the minimum of its own row's loss
    period: int = 0


class StochasticState(NamedTuple):
    """The models between epochs. It can be pickled, and resumed on other rows."""

    vectors: np.ndarray  # (models, 3, width)
    factors: np.ndarray  # (width,)
    progress: np.ndarray  # a PROGRESS record for each model


def make_state(n_models: int, width: int) -> StochasticState:
    """Return regression models at zero, for rows of a padded width."""
    progress = np.zeros(n_models, PROGRESS)
    for name in "active", "class_weights", "time", "scale":
        progress[name] = 1
    progress["label"] = np.nan
    return StochasticState(zeros(n_models, 3, width), zeros(width) + 1, progress)


def copy_state(state: StochasticState) -> StochasticState:
    """Return a copy that can be trained."""
    vectors = zeros(*state.vectors.shape)
    vectors[:] = state.vectors
    return StochasticState(vectors, state.factors.copy(), state.progress.copy())


@kernel
def shuffle(order: Any, key: int) -> None:
    """Permute `order` in place, uniformly."""
    for k in range(len(order) - 1, 0, -1):
        here, there = np.uint64(k), np.uint64(random_below(key, k, k + 1))
        order[here], order[there] = order[there], order[here]


@inline
def _rate(schedule: Any, eta0: float, t: float) -> float:
    if schedule.kind == OPTIMAL:
        return 1.0 / (schedule.alpha * (schedule.t0 + t - 1.0))
    if schedule.kind != INVERSE_SCALING:
        return eta0
    if schedule.power == 0.25:
        return eta0 / np.sqrt(np.sqrt(t))
    return eta0 / (np.sqrt(t) if schedule.power == 0.5 else t**schedule.power)


@helper
def _settle(vectors: Any, factors: Any, model: Any) -> None:
    """Fold the scale, the count and the L2 term that is owed into the vectors."""
    width = len(factors)
    for j in range(0, width, PAD):
        v = load(vectors, j, PAD)
        store(vectors, width + j, load(vectors, width + j, PAD) + v * model.count)
        store(vectors, j, v * model.scale / (load(factors, j, PAD) * model.l2_owed + 1.0))
    model.scale, model.count, model.l2_owed, model.waited = 1.0, 0.0, 0.0, 0


@helper
def _pay_l1(rows: Any, i: int, vectors: Any, factors: Any, model: Any) -> None:
    v, sums, paid = vectors[WEIGHTS], vectors[SUMS], vectors[_PAID]
    scale, inverse, owed, count = model.scale, 1.0 / model.scale, model.l1_owed, model.count
    for k in range(*rows.span(i)):
        j, _ = rows.entry(i, k)
        old, due = v[j], owed * factors[j]
        lower = maximum(old - (due + paid[j]) * inverse, 0.0)
        higher = minimum(old + (due - paid[j]) * inverse, 0.0)
        new = lower if old > 0 else (higher if old < 0 else 0.0)
        v[j] = new
        paid[j] += (new - old) * scale
        sums[j] -= (new - old) * count


@inline
def _learn(rows: Any, row: Any, loss: Any, schedule: Any, state: Any, soon: int) -> None:
    (i, y, weight), (vectors, factors, model) = row, state
    class_weight = model.class_weights[np.int64(y == model.label)]
    weight *= class_weight
    if model.label >= 0:
        y = 1.0 if y == model.label else model.other
    rate = _rate(schedule, model.rate, model.time)
    score = model.scale * rows.dot(i, vectors[WEIGHTS]) + model.intercept
    if soon >= 0:
        rows.prefetch_half(soon, 1)
    value, slope, curvature = loss.terms(y, score)
    model.loss += weight * value
    step = rate * weight
    if slope != 0 and (schedule.guarded or schedule.kind >= PASSIVE_1):
        norm = rows.squared_norm(i, factors)
        if schedule.kind == PASSIVE_1:
            step = weight * min(rate, value / norm) if norm > 0 else 0.0
        elif schedule.kind == PASSIVE_2:
            step = weight * value / (norm + 0.5 / rate)
        else:
            # A straight piece of the loss ends where it reaches zero.
            stiffness = max(curvature, slope * slope / value - curvature if value > 0 else 0.0)
            stiffness *= norm + schedule.intercept_rate
            # A lighter class goes only its share of the way, or its weight would not count.
            reach = class_weight / max(model.class_weights[0], model.class_weights[1])
            step = reach / stiffness if step * stiffness > reach else step
    if schedule.period:
        model.l2_owed += rate * schedule.l2
        model.waited += 1
    else:
        model.scale *= max(0.0, 1.0 - rate * schedule.l2)
    if model.scale < _SMALLEST_SCALE or model.waited > schedule.period:
        _settle(vectors, factors, model)
    if slope != 0:
        change = -step * slope / model.scale
        model.intercept -= step * slope * schedule.intercept_rate
        for part in range(1 + (model.count != 0)):
            if schedule.period:
                rows.add_scaled(i, change, factors, vectors[part])
            else:
                rows.add_to(i, change, vectors[part])
            change *= -model.count
    if schedule.l1 > 0:
        model.l1_owed += rate * schedule.l1
        _pay_l1(rows, i, vectors, factors, model)
    if model.time >= schedule.average_from:
        model.count += model.scale
        model.intercept_sum += model.intercept
        model.n_averaged += 1.0
    model.time += 1.0


@parallel
def _learn_rows(
    task: int, _: int, rows: Any, loss: Any, data: Any, schedule: Any, state: Any, call: Any
) -> None:
    """Take one group of models through the rows in `order`."""
    (order, targets, weights), (n_groups, is_last) = data, call
    vectors, factors, progress = state
    first, stop = task * len(progress) // n_groups, (task + 1) * len(progress) // n_groups
    for p in range(len(order)):
        rows.locate(order[min(p + 2 * _AHEAD, len(order) - 1)])
        soon, i = order[min(p + _AHEAD, len(order) - 1)], order[p]
        rows.prefetch_half(soon, 0)
        prefetch(targets, soon)
        weight = 1.0
        if len(weights):
            prefetch(weights, soon)
            weight = weights[i]
        sooner = order[min(p + _AHEAD // 2, len(order) - 1)]
        for k in range(first, stop):
            if progress[k].active:
                model = vectors[k], factors, progress[k]
                _learn(rows, (i, targets[i], weight), loss, schedule, model, sooner)
                sooner = -1
    for k in range(first, stop if is_last else first):
        _settle(vectors[k], factors, progress[k])


def run_epoch(
    rows: Rows,
    loss: Any,
    data: tuple[np.ndarray, np.ndarray, np.ndarray],
    schedule: Schedule,
    state: StochasticState,
    n_jobs: int | None = None,
) -> None:
    """Take the active models once through rows without a bias.

    `data` is (order, targets, weights), with empty weights for ones. Afterwards
    vectors[:, WEIGHTS] are the weights, and vectors[:, SUMS] the sum of the averaged iterates.
    """
    (order, targets, weights), n_models = data, len(state.progress)
    if len(targets) != rows.n_rows or len(weights) not in (0, rows.n_rows):
        raise ValueError(f"Expected one target and one weight for each of {rows.n_rows} rows.")
    if state.vectors.shape != (n_models, 3, len(rows.center)) or len(state.factors) != len(
        rows.center
    ):
        raise ValueError("The state was made for rows of another width.")
    if len(order) and not 0 <= order.min() <= order.max() < rows.n_rows:
        raise ValueError("The order holds a row that does not exist.")
    state.progress["loss"] = 0.0
    per_row = (rows.values.size / max(rows.n_rows, 1) + 30) * n_models
    with threads(n_jobs if n_models > 1 else 1, per_row * len(order)) as team:
        # Models that share a thread share each fetch of a row, if their weights stay in cache.
        shares = isinstance(rows, DenseRows) or state.vectors.nbytes < 2**21
        n_groups = min(n_models, team.size) if shares else n_models
        for start, stop in paced(len(order), 1 + int(3e7 / per_row)):
            part, call = (order[start:stop], targets, weights), (n_groups, stop == len(order))
            _learn_rows(team, n_groups, rows, loss, part, schedule, state, call)


def epoch_objective(state: StochasticState, schedule: Schedule, n_rows: int) -> np.ndarray:
    """Return each model's mean loss over the last epoch, plus its penalty now."""
    value, weights = state.progress["loss"] / n_rows, state.vectors[:, WEIGHTS]
    if schedule.kind < PASSIVE_1:
        value += schedule.l2 / 2 * np.einsum("kj,kj->k", weights, weights)
        value += schedule.l1 and schedule.l1 * np.abs(weights).sum(axis=1)
    return value


def coefficients(
    state: StochasticState, center: Any, n_columns: int, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return (models, columns) weights and the intercepts, averaged if averaging has begun.

    `center` is what was subtracted from the rows, or None.
    """
    models, count = state.progress, state.progress["n_averaged"]
    coef, intercept = (
        state.vectors[:, WEIGHTS, :n_columns].astype(dtype),
        models["intercept"].copy(),
    )
    for k in np.flatnonzero(count):
        coef[k] = state.vectors[k, SUMS, :n_columns] / count[k]
        intercept[k] = models["intercept_sum"][k] / count[k]
    if center is not None:
        intercept -= np.einsum("kj,j->k", coef, center)
    return coef, intercept.astype(dtype)


def place(state: StochasticState, center: Any, coef: np.ndarray, intercept: np.ndarray) -> None:
    """Move the models to given weights and intercepts, and begin their averages anew."""
    models = state.progress
    state.vectors[:] = 0.0
    state.vectors[:, WEIGHTS, : coef.shape[1]] = coef
    models["intercept"] = intercept + (0 if center is None else np.einsum("kj,j->k", coef, center))
    models["intercept_sum"] = models["n_averaged"] = models["l1_owed"] = 0.0
