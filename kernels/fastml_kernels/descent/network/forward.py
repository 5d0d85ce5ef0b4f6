"""The way from rows to scores, and the predictions made of them."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.network.inputs import DenseInput, make_input
from fastml_kernels.descent.network.layout import SIZE, STRIDE, VALUES, WEIGHTS, Network
from fastml_kernels.descent.network.products import HEIGHT, multiply
from fastml_kernels.descent.network.units import activate
from fastml_kernels.runtime import helper, inline, kernel, plugin
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.runtime.vector import stack_array
from fastml_kernels.stats.decisions import SCORES, Plan, decide

_CACHED_BYTES = 600_000  # weights that stay in the second-level cache beside the rest
_FEW_ROWS, _MANY_ROWS = 8 * HEIGHT, 24 * HEIGHT
_LISTED_ROWS = 2 * _MANY_ROWS


@inline
def block_of(layers: Any, layer: int, room: int, first: int, n_rows: int) -> Any:
    """Locate rows of a layer's values in scratch memory that has room for `room` rows."""
    stride = layers[layer, STRIDE]
    return room * layers[layer, VALUES] + first * stride, stride, n_rows, layers[layer, SIZE]


def rows_at_once(network: Network) -> int:
    """Few rows stay in the first-level cache between layers; many share each fetched weight."""
    return _FEW_ROWS if network.parameters.nbytes < _CACHED_BYTES else _MANY_ROWS


@helper
def forward(network: Any, inputs: Any, scratch: Any, first: int, rows: Any, noise: Any) -> bool:
    """Take rows through all layers, and tell whether they were finite.

    `scratch` is (values, room) and `noise` is (input noise, dropout, key, number of the first row).
    """
    (values, room), (spread, rate, key, number) = scratch, noise
    layers, n_rows = network.layers, rows[1]
    finite = inputs.forward(network, scratch, first, rows, (spread, stream_key(key, 0), number))
    for layer in range(1, len(layers) - 1):
        block = block_of(layers, layer, room, first, n_rows)
        activate(network.unit, values, block, (rate, stream_key(key, layer), number))
        at, stride, _, size = block_of(layers, layer + 1, room, first, n_rows)
        left, right = (
            (values, block[0], block[1], 1),
            (network.parameters, layers[layer, WEIGHTS], stride),
        )
        multiply(left, right, (values, at, stride), n_rows, block[3] + 1, size)
    return finite


@plugin
class _NetworkScorer(NamedTuple):
    network: Network
    inputs: Any

    def score(self, scratch: Any, start: int, count: int, end: int) -> Any:
        chosen, layers = stack_array(_LISTED_ROWS, np.int64)[: 2 * count], self.network.layers
        for r in range(len(chosen)):
            chosen[r] = min(start + r, end - 1)
        rows, quiet = (chosen, count), (0.0, 0.0, np.int64(0), np.int64(0))
        finite = forward(self.network, self.inputs, (scratch, count), 0, rows, quiet)
        at, stride, _, _ = block_of(layers, len(layers) - 1, count, 0, count)
        return at, stride, finite


@kernel
def _score_row(network: Any, X: Any, scratch: Any) -> int:
    layers = network.layers
    if X.shape[1] != layers[0, SIZE] or len(scratch) < layers[0, VALUES] + layers[0, STRIDE]:
        return -1
    at, _, finite = _NetworkScorer(network, DenseInput(X)).score(scratch, 0, 1, 1)
    for k in range(layers[-1, SIZE]):
        finite &= abs(scratch[at + k]) < np.inf
    return at if finite else -1


def row_scores(network: Network, X: np.ndarray) -> np.ndarray | None:
    """Return (outputs,) for the first row of a plain array, or None where that takes `predict`."""
    size = network.layers.item
    scratch = np.empty(size(0, VALUES) + size(0, STRIDE), network.parameters.dtype)
    at = _score_row(network, X, scratch)
    return None if at < 0 else scratch[at : at + size(-1, SIZE)]


def predict(
    network: Network,
    X: Any,
    result: int = SCORES,
    baseline: bool = False,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the output layer's raw scores (rows, outputs), or another of `decide`'s results.

    With `baseline`, a score of zero comes first, which makes a logistic output two classes.
    """
    inputs, n_rows, room = make_input(network, X)
    parameters, n_scores = network.parameters, network.layers.item(-1, SIZE)
    plan = Plan(n_scores, baseline, rows_at_once(network), room, parameters.size, parameters.dtype)
    return decide(_NetworkScorer(network, inputs), plan, n_rows, result, n_jobs)
