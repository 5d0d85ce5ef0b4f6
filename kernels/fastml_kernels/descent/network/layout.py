"""A network as one flat array of parameters and a table that says where each layer's part is.

Layer 0 is the input and the last layer is the output. The weights out of a layer form a matrix with
one row for each of its units, and one more for the biases, which meets a constant one after the
layer's values. Rows are padded with zeros to whole cache lines, which are the same on every CPU.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastml_kernels.runtime import aligned_empty, frozen
from fastml_kernels.runtime.arrays import CACHE_LINE

UNITS = IDENTITY, RELU, LOGISTIC, TANH = range(4)
UNIT_NAMES = "identity", "relu", "logistic", "tanh"
OUTPUTS = SQUARED, BERNOULLI, SOFTMAX, POISSON = range(4)
OUTPUT_NAMES = "identity", "logistic", "softmax", "exp"

# Columns of the table: a layer's units, the padded length of a row of its values, and where its
# outgoing weights, their transpose and (in rows of scratch) its values start.
SIZE, STRIDE, WEIGHTS, TRANSPOSED, VALUES = range(5)


class Network(NamedTuple):
    """Made by `make_network`."""

    parameters: np.ndarray
    layers: np.ndarray  # (layers, 5)
    unit: int
    output: int


def flat_zeros(size: int, dtype: DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line."""
    array = aligned_empty(int(size), dtype)
    array.fill(0)
    return array


def _table(sizes: np.ndarray, itemsize: int) -> np.ndarray:
    line = CACHE_LINE // itemsize
    lines = sizes // line + 1
    strides = (lines + (lines % 4 == 0)) * line  # multiples of four lines would share cache sets
    table = np.zeros((len(sizes), 5), np.int64)
    table[:, SIZE], table[:, STRIDE] = sizes, strides
    table[1:, WEIGHTS] = np.cumsum((sizes[:-1] + 1) * strides[1:])
    table[2:, TRANSPOSED] = np.cumsum(strides[2:] * strides[1:-1])
    # The input comes last, since a sparse one needs no room.
    table[2:, VALUES], table[0, VALUES] = np.cumsum(strides[1:-1]), strides[1:].sum()
    return frozen(table)


def make_network(
    weights: Sequence[np.ndarray],
    biases: Sequence[np.ndarray],
    unit: str = "relu",
    output: str = "identity",
) -> Network:
    """Copy weights of shapes (fan in, fan out) and biases of shapes (fan out,) into a network.

    It is float32 if the first weights are. `unit` is one of `UNIT_NAMES`. `output`, one of
    `OUTPUT_NAMES`, implies the loss: squared, binary log, multinomial or Poisson.
    """
    if unit not in UNIT_NAMES or output not in OUTPUT_NAMES:
        raise ValueError(f"Unknown unit {unit!r} or output {output!r}.")
    shapes = [np.shape(matrix) for matrix in weights]
    sizes = [*(shapes[0][:1] if shapes else ()), *(np.size(row) for row in biases)]
    if not shapes or shapes != list(itertools.pairwise(sizes)) or min(sizes) < 1:
        raise ValueError(f"Weights of shapes {shapes} and their biases do not form a network.")
    dtype = np.dtype(np.float32 if np.asarray(weights[0]).dtype == np.float32 else np.float64)
    table = _table(np.array(sizes), dtype.itemsize)
    parameters = flat_zeros(table[-1, WEIGHTS], dtype)
    network = Network(parameters, table, UNIT_NAMES.index(unit), OUTPUT_NAMES.index(output))
    matrices, rows = split_parameters(network, parameters)
    for view, given in zip(matrices + rows, [*weights, *biases], strict=True):
        view[:] = given
    return network


def split_parameters(
    network: Network, flat: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return views of the weights and of the biases in an array laid out like the parameters."""
    table = network.layers.tolist()
    blocks = [
        flat[below[WEIGHTS] : above[WEIGHTS]].reshape(-1, above[STRIDE])[:, : above[SIZE]]
        for below, above in itertools.pairwise(table)
    ]
    return [block[:-1] for block in blocks], [block[-1] for block in blocks]
