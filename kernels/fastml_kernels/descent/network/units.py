"""What happens to a block of a layer's values between two products.

A block is (offset, step between rows, rows, units) in a flat array. Dropout is (rate, key, number
of the block's first row); the way back draws the same masks again.
"""

from typing import Any

from fastml_kernels.descent.losses import LogLoss, Poisson, SquaredError, softmax
from fastml_kernels.descent.network.layout import (
    BERNOULLI,
    IDENTITY,
    LOGISTIC,
    RELU,
    SOFTMAX,
    SQUARED,
)
from fastml_kernels.descent.network.noise import dropout_factors
from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.vector import (
    convert,
    exp,
    gather,
    lanes,
    like,
    load,
    load_first,
    maximum,
    minimum,
    store,
    store_first,
    where,
)
from fastml_kernels.stats.decisions import by_class, by_row

_SATURATED = 40.0  # beyond it the logistic function is within 5e-18 of its limit


@inline
def flushed(x: Any, model: Any) -> Any:
    """Return zero for lanes so small that their squares would soon be subnormal, and slow."""
    return where(abs(x) < (1e-17 if model.itemsize == 4 else 1e-150), 0.0, x)


@inline
def _logistic(z: Any) -> Any:
    return 1.0 / (1.0 + exp(minimum(maximum(-z, -_SATURATED), _SATURATED)))


@helper
def activate(unit: int, values: Any, block: Any, dropout: Any) -> None:
    """Apply the unit and dropout, and end each row with the one that meets the biases."""
    start, stride, n_rows, size = block
    rate, key, first = dropout
    for r in range(n_rows):
        row = start + r * stride
        if unit == RELU:
            for at in range(row, row + size, lanes(values)):
                store(values, at, maximum(load(values, at), 0.0))
        elif unit != IDENTITY:
            gain = 1.0 if unit == LOGISTIC else 2.0  # tanh(z) = 2 logistic(2 z) - 1
            for at in range(row, row + size, lanes(values)):
                store(values, at, _logistic(load(values, at) * gain) * gain - (gain - 1.0))
        for j in range(0, size if rate > 0 else 0, lanes(values)):
            factors = dropout_factors(key, (first + r) * size + j, rate, values)
            store(values, row + j, load(values, row + j) * factors)
        values[row + size] = 1


@helper
def chain_unit(unit: int, values: Any, deltas: Any, block: Any, dropout: Any) -> None:
    """Turn derivatives in a hidden layer's outputs into derivatives in its inputs."""
    start, stride, n_rows, size = block
    rate, key, first = dropout
    for r in range(n_rows):
        row = start + r * stride
        if unit == RELU:
            for at in range(row, row + size, lanes(values)):
                store(deltas, at, where(load(values, at) > 0, load(deltas, at), 0.0))
        elif unit != IDENTITY:
            lowest = 0.0 if unit == LOGISTIC else -1.0
            for at in range(row, row + size, lanes(values)):
                a = load(values, at) * (1.0 - rate)
                store(deltas, at, flushed(load(deltas, at) * (a - lowest) * (1.0 - a), deltas))
        for j in range(0, size if rate > 0 else 0, lanes(values)):
            factors = dropout_factors(key, (first + r) * size + j, rate, values)
            store(deltas, row + j, load(deltas, row + j) * factors)


@inline
def _terms(output: int, y: Any, z: Any) -> Any:
    if output == SQUARED:
        return SquaredError(0.0).terms(y, z)
    if output == BERNOULLI:
        return LogLoss(0.0).terms(y, z)
    return Poisson(0.0).terms(y, z)


@helper
def compare(
    output: int, values: Any, deltas: Any, block: Any, observed: Any, scores: Any, losses: Any
) -> None:
    """Write each row's weighted loss, and its derivatives in the output layer's scores.

    `observed` is (targets, relative weights, the numbers of the block's rows).
    """
    start, stride, n_rows, size = block
    targets, weights, chosen = observed
    width = lanes(values)
    for r in range(0, n_rows, width):
        count, at = min(width, n_rows - r), start + r * stride
        rows = load_first(chosen, r, count, lanes(values))
        weight = convert(gather(weights, rows), values)
        by_class(values, at, stride, count, scores)
        if output == SOFTMAX:
            labels = gather(targets, rows)
            loss = softmax(scores, size, 0, labels, lanes(values))
            for k in range(size):
                p = load(scores, k * width)
                store(scores, k * width, flushed(where(labels == k, p - 1.0, p) * weight, values))
        else:
            loss = like(weight, 0)
            for k in range(size):
                terms = _terms(output, gather(targets, rows * size + k), load(scores, k * width))
                loss += terms[0]
                store(scores, k * width, flushed(terms[1] * weight, values))
        by_row(scores, count, deltas, at, stride)
        store_first(losses, r, count, convert(loss * weight, losses))
