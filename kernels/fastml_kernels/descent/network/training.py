"""Steps of mini-batch training, in two parallel halves.

First each thread takes its rows of the batch forward and back. Then each takes its share of the
weights, sums their gradient over the whole batch and updates them.

Cores are slow to read each other's results. So where a network's weights are fewer than its values
for a batch, each thread also sums the gradient of its own rows, and only these parts are exchanged.
They are the parts in which a product is summed anyway, so the number of threads changes no bit.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.network.forward import block_of, forward, rows_at_once
from fastml_kernels.descent.network.inputs import SparseInput, dense_gradient, make_input
from fastml_kernels.descent.network.layout import (
    SIZE,
    SOFTMAX,
    STRIDE,
    TRANSPOSED,
    VALUES,
    WEIGHTS,
    Network,
    flat_zeros,
    split_parameters,
)
from fastml_kernels.descent.network.products import DEPTH, HEIGHT, multiply
from fastml_kernels.descent.network.units import chain_unit, compare
from fastml_kernels.descent.network.updates import (
    SUM,
    UpdateRule,
    rate_at,
    transpose_units,
    update_row,
)
from fastml_kernels.runtime import Team, frozen, helper, kernel, paced, parallel, thread_count
from fastml_kernels.runtime.arrays import CACHE_LINE
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.runtime.vector import lanes, load, store, total
from fastml_kernels.runtime.vector.claim import claim
from fastml_kernels.stats.tables import row_weights

_UNITS_AT_ONCE = 48  # a multiple of the tile's height and of every vector's length
_MOST_LANES = 16
_CALL_WORK = 300_000_000


class Trainer(NamedTuple):
    """A network with its data, the optimiser's state and scratch memory; see `make_trainer`."""

    network: Network
    inputs: Any
    targets: np.ndarray  # (rows, outputs), or (rows, 1) class numbers
    weights: np.ndarray
    means: np.ndarray  # laid out like the parameters
    squares: np.ndarray
    transposed: np.ndarray
    values: np.ndarray
    deltas: np.ndarray
    losses: np.ndarray  # (batch,)
    penalties: np.ndarray  # one for each row of weights
    spare: np.ndarray  # (workers, a block of the gradient)
    cursors: np.ndarray  # (workers, batch)
    parts: np.ndarray  # (parts of a batch or 0, parameters): the gradient of each
    block: int


@parallel
def _pass_rows(task: int, worker: int, trainer: Any, order: Any, batch: Any, noise: Any) -> None:
    (start, size, n_tasks), (spread, rate, key) = batch, noise
    network, values, deltas = trainer.network, trainer.values, trainer.deltas
    layers, room, last = network.layers, len(trainer.losses), len(network.layers) - 1
    first, stop = task * size // n_tasks, (task + 1) * size // n_tasks
    scores = trainer.spare[worker, : layers[last, SIZE] * lanes(values)].reshape(-1, lanes(values))
    while first < stop:
        count = stop - first if stop - first < trainer.block + 2 * HEIGHT else trainer.block
        chosen, number = order[start + first :], start + first
        forward(
            network,
            trainer.inputs,
            (values, room),
            first,
            (chosen, count),
            (spread, rate, key, number),
        )
        above = block_of(layers, last, room, first, count)
        observed = trainer.targets, trainer.weights, chosen
        compare(network.output, values, deltas, above, observed, scores, trainer.losses[first:])
        for layer in range(last - 1, 0, -1):
            block = block_of(layers, layer, room, first, count)
            left = deltas, above[0], above[1], np.int64(1)
            right = trainer.transposed, layers[layer, TRANSPOSED], block[1]
            multiply(left, right, (deltas, block[0], block[1]), count, above[3], block[3])
            chain_unit(network.unit, values, deltas, block, (rate, stream_key(key, layer), number))
            above = block
        first += count
    rows = task * size // n_tasks, stop
    for layer in range(last if len(trainer.parts) else 0):
        units, out = (np.int64(0), layers[layer, SIZE] + 1), trainer.parts[task]
        scratch = values, deltas, room
        dense_gradient(layers, layer, scratch, rows, units, out[layers[layer, WEIGHTS] :])


@helper
def _add_parts(parts: Any, n_parts: int, start: int, stop: int, out: Any) -> None:
    for at in range(start, stop, lanes(out)):
        sums = load(parts, at)
        for part in range(1, n_parts):
            sums += load(parts, part * parts.shape[1] + at)
        store(out, at - start, sums)


@helper
def _share_of(network: Any, layer: int, task: int, n_tasks: int) -> int:
    """Return the first unit of a layer whose weights belong to `task` or a later one."""
    layers, width = network.layers, lanes(network.parameters)
    ahead = task * len(network.parameters) // n_tasks - layers[layer, WEIGHTS]
    if ahead >= layers[layer + 1, WEIGHTS] - layers[layer, WEIGHTS]:
        return layers[layer, SIZE] + 1
    unit = (max(ahead, 0) // layers[layer + 1, STRIDE] + width // 2) // width * width
    return min(unit, layers[layer, SIZE] + 1)


@parallel
def _update_weights(
    task: int, worker: int, trainer: Any, rule: Any, chosen: Any, n_tasks: int, factors: Any
) -> None:
    network, sums, cursors = trainer.network, trainer.spare[worker], trainer.cursors[worker]
    layers, scratch = network.layers, (trainer.values, trainer.deltas, len(trainer.losses))
    state, (rate, share) = (network.parameters, trainer.means, trainer.squares), factors
    rows, rows_before = (np.int64(0), len(chosen)), 0
    for layer in range(len(layers) - 1):
        stride, size = layers[layer + 1, STRIDE], layers[layer + 1, SIZE]
        low = _share_of(network, layer, task, n_tasks)
        stop = _share_of(network, layer, task + 1, n_tasks)
        if layer == 0:
            trainer.inputs.seek(chosen, low, cursors)
        while low < stop:
            high = stop if stop - low <= _UNITS_AT_ONCE + _MOST_LANES else low + _UNITS_AT_ONCE
            first = layers[layer, WEIGHTS] + low * stride
            end = first + (high - low) * stride
            for at in range(first, end, CACHE_LINE // sums.itemsize):
                claim(network.parameters, at)
            if len(trainer.parts):
                _add_parts(trainer.parts, -(-len(chosen) // DEPTH), first, end, sums)
            elif layer == 0:
                trainer.inputs.gradient(layers, scratch, chosen, (low, high), cursors, sums)
            else:
                dense_gradient(layers, layer, scratch, rows, (low, high), sums)
            for unit in range(low, high):
                on = unit < layers[layer, SIZE]  # biases have no penalty
                at, gradient = layers[layer, WEIGHTS] + unit * stride, (sums, (unit - low) * stride)
                strengths = rate, share, rule.l1 * on, rule.l2 * on
                penalty = update_row(rule, strengths, gradient, state, at, size)
                trainer.penalties[rows_before + unit] = total(penalty)
            if layer > 0 and rule.kind != SUM:
                transpose_units(network, layer, (low, high), trainer.transposed)
            low = high
        rows_before += layers[layer, SIZE] + 1


@kernel
def _run_batches(
    team: Any, trainer: Any, rule: Any, order: Any, span: Any, noise: Any, loss: float
) -> float:
    (first, stop, steps_before), network, size = span, trainer.network, len(trainer.losses)
    for layer in range(1, len(network.layers) - 1):
        transpose_units(
            network, layer, (np.int64(0), network.layers[layer, SIZE]), trainer.transposed
        )
    n_tasks = min(team.size, len(trainer.spare))
    for batch in range(first, stop):
        chosen = order[batch * size : (batch + 1) * size]
        n_parts = -(-len(chosen) // DEPTH) if len(trainer.parts) else n_tasks
        _pass_rows(team, n_parts, trainer, order, (batch * size, len(chosen), n_parts), noise)
        weight = value = 0.0
        for r in range(len(chosen)):
            weight += trainer.weights[chosen[r]]
            value += trainer.losses[r]
        factors = rate_at(rule, steps_before + batch + 1), 1 / weight
        _update_weights(team, n_tasks, trainer, rule, chosen, n_tasks, factors)
        for penalty in trainer.penalties:
            value += penalty
        loss += value if rule.kind == SUM else value / weight * len(chosen)
    return loss


def make_trainer(
    network: Network,
    X: Any,
    targets: Any,
    weights: Any = None,
    batch_size: int = 200,
    state: list[np.ndarray] | None = None,
    n_jobs: int | None = None,
) -> Trainer:
    """Prepare to train a network in place on finite rows X, dense or sparse.

    `targets` has shape (rows, outputs), or (rows, 1) with class numbers for a softmax. `state` is
    the `optimiser_state` of an earlier trainer, to go on from.
    """
    inputs, n_rows, room = make_input(network, X)
    layers, dtype, size = network.layers, network.parameters.dtype, len(network.parameters)
    targets = frozen(targets, dtype)
    shape = n_rows, 1 if network.output == SOFTMAX else int(layers[-1, SIZE])
    if targets.shape != shape or batch_size < 1:
        raise ValueError(f"Expected targets of shape {shape} and a positive batch size.")
    means, squares = flat_zeros(size, dtype), flat_zeros(size, dtype)
    n_workers = thread_count(n_jobs)
    spare = (_UNITS_AT_ONCE + _MOST_LANES) * layers[1:, STRIDE].max()
    n_parts = -(-batch_size // DEPTH)
    is_light = n_parts * size < 2 * batch_size * room and not isinstance(inputs, SparseInput)
    n_parts *= is_light and 1 < n_workers <= n_parts
    trainer = Trainer(
        network,
        inputs,
        targets,
        row_weights(weights, n_rows),
        means,
        squares,
        flat_zeros(layers[-1, TRANSPOSED], dtype),
        flat_zeros(batch_size * room, dtype),
        flat_zeros(batch_size * layers[0, VALUES], dtype),
        np.zeros(batch_size),
        np.zeros(int((layers[:-1, SIZE] + 1).sum())),
        flat_zeros(n_workers * spare, dtype).reshape(n_workers, -1),
        np.zeros((n_workers, batch_size), np.int64),
        flat_zeros(n_parts * size, dtype).reshape(n_parts, size),
        rows_at_once(network),
    )
    if state is not None:
        for view, given in zip(optimiser_state(trainer), state, strict=True):
            view[:] = given
    return trainer


def optimiser_state(trainer: Trainer) -> list[np.ndarray]:
    """Return views of the means and then the squares, each shaped as the weights and biases."""
    parts = (split_parameters(trainer.network, flat) for flat in (trainer.means, trainer.squares))
    return [view for weights, biases in parts for view in weights + biases]


def step_work(trainer: Trainer) -> int:
    """Estimate the operations of one step, for `threads`."""
    return len(trainer.losses) * len(trainer.network.parameters) // 4


def run_epoch(
    team: Team,
    trainer: Trainer,
    rule: UpdateRule,
    order: np.ndarray,
    steps_before: int = 0,
    *,
    dropout: float = 0.0,
    input_noise: float = 0.0,
    seed: int = 0,
) -> tuple[float, int]:
    """Take one step for each batch of the rows `order`, whose weights must be positive.

    Return the loss and the number of steps. The loss is the mean over the batches, by their sizes,
    of (weighted loss + penalty) / weight; under `SUM` it is the plain weighted sum.
    """
    order = frozen(order, np.int64)
    if order.ndim != 1 or not len(order) or order.view(np.uint64).max() >= len(trainer.weights):
        raise ValueError("order must list at least one row, and only rows of the table.")
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, got {dropout}.")
    if input_noise and isinstance(trainer.inputs, SparseInput):
        raise ValueError("input_noise would fill every entry of a sparse X; pass a dense one.")
    n_steps, loss = -(-len(order) // len(trainer.losses)), 0.0
    rule = UpdateRule(int(rule.kind), *map(float, rule[1:]))
    noise = float(input_noise), float(dropout), stream_key(seed, steps_before)
    for first, stop in paced(n_steps, _CALL_WORK // (step_work(trainer) + 1000) + 1):
        loss = _run_batches(team, trainer, rule, order, (first, stop, steps_before), noise, loss)
    return loss if rule.kind == SUM else loss / len(order), n_steps
