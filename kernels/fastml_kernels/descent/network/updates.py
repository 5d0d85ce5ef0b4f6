"""What is done with a block of the gradient while it is in cache."""

import math
from typing import Any, NamedTuple

from fastml_kernels.descent.network.layout import SIZE, STRIDE, TRANSPOSED, WEIGHTS
from fastml_kernels.descent.network.units import flushed
from fastml_kernels.runtime import helper, inline
from fastml_kernels.runtime.arrays import CACHE_LINE
from fastml_kernels.runtime.vector import (
    lanes,
    like,
    load,
    maximum,
    sqrt,
    stack_array,
    store,
    transpose,
    where,
)
from fastml_kernels.runtime.vector.claim import claim

ADAM, MOMENTUM, NESTEROV, SUM = range(4)


class UpdateRule(NamedTuple):
    """With g the gradient of the mean loss and the penalty, and state m and v:

    ADAM      m += (1 - decay) (g - m); v += (1 - square_decay) (g**2 - v);
              w -= rate m / (sqrt(v) + epsilon), with the rate corrected for the start from zero
    MOMENTUM  m = decay m - rate g; w += m
    NESTEROV  m = decay m - rate g; w += decay m - rate g
    SUM       m += g, for the loss alone and without dividing by the rows' weight
    """

    kind: int
    rate: float = 1e-3
    decay: float = 0.9
    square_decay: float = 0.999
    epsilon: float = 1e-8
    l1: float = 0.0
    l2: float = 0.0


@inline
def rate_at(rule: Any, step: int) -> float:
    """Return the rate of a step, counted from one."""
    if rule.kind != ADAM:
        return rule.rate
    return (
        rule.rate
        * math.sqrt(1 - rule.square_decay ** float(step))
        / (1 - rule.decay ** float(step))
    )


@helper
def update_row(rule: Any, factors: Any, gradient: Any, state: Any, at: int, size: int) -> Any:
    """Update `size` parameters from `at`; return the lanes of their penalty before the change.

    `factors` is (rate, 1 / the batch's weight, l1, l2), `gradient` is (array, offset), and
    `state` is (parameters, m, v).
    """
    (rate, share, l1, l2), (sums, source), (parameters, means, squares) = factors, gradient, state
    penalty = like(load(parameters, at), 0)
    for j in range(0, size, lanes(sums)):
        g, w, m = load(sums, source + j), load(parameters, at + j), load(means, at + j)
        if rule.kind == SUM:
            store(means, at + j, m + g)
            continue
        pull = where(w > 0, like(w, l1), where(w < 0, like(w, -l1), 0.0))
        penalty += w * (w * (0.5 * l2) + pull)
        g = flushed((g + w * l2 + pull) * share, sums)
        if rule.kind == ADAM:
            m = flushed(m * rule.decay + g * (1 - rule.decay), sums)
            v = load(squares, at + j) * rule.square_decay + g * g * (1 - rule.square_decay)
            v = maximum(v, 1e-36 if sums.itemsize == 4 else 1e-300)  # never subnormal
            store(squares, at + j, v)
            w -= m * rate / (sqrt(v) + rule.epsilon)
        else:
            m = flushed(m * rule.decay - g * rate, sums)
            w += m * rule.decay - g * rate if rule.kind == NESTEROV else m
        store(means, at + j, m)
        store(parameters, at + j, w)
    return penalty


@helper
def transpose_units(network: Any, layer: int, units: Any, transposed: Any) -> None:
    """Copy the weights out of a range of units, which starts on a whole vector, to `transposed`."""
    parameters, layers = network.parameters, network.layers
    width, n_units = lanes(parameters), min(units[1], layers[layer, SIZE])
    below, above = layers[layer, STRIDE], layers[layer + 1, STRIDE]
    square = stack_array(256, parameters)
    for j in range(layers[layer + 1, SIZE]):
        for i in range(units[0], n_units, CACHE_LINE // parameters.itemsize):
            claim(transposed, layers[layer, TRANSPOSED] + j * below + i)
    for i in range(units[0], n_units, width):
        for j in range(0, layers[layer + 1, SIZE], width):
            for r in range(width):
                row = load(parameters, layers[layer, WEIGHTS] + min(i + r, n_units) * above + j)
                store(square, r * width, where(i + r < n_units, row, 0.0))
            transpose(square, lanes(parameters))
            for r in range(width):
                store(
                    transposed,
                    layers[layer, TRANSPOSED] + (j + r) * below + i,
                    load(square, r * width),
                )
