"""The first layer, on dense or CSR rows. All later layers are dense."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.network.layout import SIZE, STRIDE, VALUES, Network
from fastml_kernels.descent.network.noise import normal_draws
from fastml_kernels.descent.network.products import multiply
from fastml_kernels.runtime import frozen, helper, inline, plugin
from fastml_kernels.runtime.vector import convert, lanes, load, load_first, splat, store, total
from fastml_kernels.runtime.vector.flat import prefetch_far
from fastml_kernels.stats.tables import as_table, unsigned

_FETCHED_LINES = 16  # the hardware follows a longer row by itself


@plugin
class DenseInput(NamedTuple):
    """Rows that are copied into the scratch memory like any layer's values."""

    table: np.ndarray

    def prefetch(self, i: int) -> None:
        """Start to fetch a row."""
        size, line = self.table.shape[1], 64 // self.table.itemsize
        for j in range(0, min(size + line - 1, _FETCHED_LINES * line), line):
            prefetch_far(self.table, i * size + j)

    @helper
    def forward(self, network: Any, scratch: Any, first: int, rows: Any, noise: Any) -> bool:
        """Write the first product from scratch row `first` on; tell whether the rows are finite.

        `rows` is (their numbers followed by later ones, how many); `noise` is (standard deviation,
        key, number of the first row).
        """
        (values, room), (chosen, n_rows), (spread, key, number) = scratch, rows, noise
        layers, size = network.layers, self.table.shape[1]
        stride, above = layers[0, STRIDE], layers[1, STRIDE]
        start = room * layers[0, VALUES] + first * stride
        poison = splat(convert(0, values), lanes(values))
        for r in range(n_rows):
            self.prefetch(chosen[min(r + n_rows, len(chosen) - 1)])
            source, row = chosen[r] * size, start + r * stride
            for j in range(0, size, lanes(values)):
                x = convert(load_first(self.table, source + j, size - j, lanes(values)), values)
                poison += x * 0.0
                if spread > 0:
                    x += normal_draws(key, (number + r) * size + j, values) * spread
                store(values, row + j, x)
            values[row + size] = 1
        left, right = (values, start, stride, 1), (network.parameters, 0, above)
        multiply(left, right, (values, first * above, above), n_rows, size + 1, layers[1, SIZE])
        return total(poison) == 0

    def seek(self, chosen: Any, unit: int, cursors: Any) -> None:
        """Get ready for calls of `gradient` on consecutive units, from `unit` on."""

    def gradient(
        self, layers: Any, scratch: Any, chosen: Any, units: Any, cursors: Any, out: Any
    ) -> None:
        """Write the gradient of the weights out of a range of input units."""
        dense_gradient(layers, 0, scratch, (np.int64(0), len(chosen)), units, out)


@helper
def dense_gradient(layers: Any, layer: int, scratch: Any, rows: Any, units: Any, out: Any) -> None:
    """Write (a layer's values, transposed) @ (the next one's deltas), for ranges of both axes."""
    (values, deltas, room), (first, stop) = scratch, rows
    below, stride = layers[layer, STRIDE], layers[layer + 1, STRIDE]
    left = values, room * layers[layer, VALUES] + first * below + units[0], 1, below
    right = deltas, room * layers[layer + 1, VALUES] + first * stride, stride
    n_units, size = units[1] - units[0], layers[layer + 1, SIZE]
    multiply(left, right, (out, 0, stride), n_units, stop - first, size)


@plugin
class SparseInput(NamedTuple):
    """CSR rows with sorted columns, which are read in place."""

    entries: np.ndarray
    columns: np.ndarray
    starts: np.ndarray

    @helper
    def forward(self, network: Any, scratch: Any, first: int, rows: Any, noise: Any) -> bool:
        values, (chosen, n_rows), weights = scratch[0], rows, network.parameters
        stride, size, finite = network.layers[1, STRIDE], network.layers[1, SIZE], True
        for r in range(n_rows):
            row = (first + r) * stride
            for j in range(0, size, lanes(values)):
                store(values, row + j, load(weights, network.layers[0, SIZE] * stride + j))
            for k in range(self.starts[chosen[r]], self.starts[chosen[r] + 1]):
                x, source = convert(self.entries[k], values), np.int64(self.columns[k]) * stride
                finite &= abs(x) < np.inf
                _add_row(values, row, weights, source, size, x)
        return finite

    def seek(self, chosen: Any, unit: int, cursors: Any) -> None:
        for r in range(len(chosen)):
            k, stop = self.starts[chosen[r]], self.starts[chosen[r] + 1]
            while k < stop and np.int64(self.columns[k]) < unit:
                k += 1
            cursors[r] = k

    @helper
    def gradient(
        self, layers: Any, scratch: Any, chosen: Any, units: Any, cursors: Any, out: Any
    ) -> None:
        deltas, stride, (low, high) = scratch[1], layers[1, STRIDE], units
        for at in range(0, (high - low) * stride, lanes(out)):
            store(out, at, splat(convert(0, out), lanes(out)))
        for r in range(len(chosen)):
            k, stop = cursors[r], self.starts[chosen[r] + 1]
            while k < stop and np.int64(self.columns[k]) < high:
                row = (np.int64(self.columns[k]) - low) * stride
                _add_row(out, row, deltas, r * stride, stride, self.entries[k])
                k += 1
            cursors[r] = k
            if high > layers[0, SIZE]:  # the biases
                _add_row(out, (layers[0, SIZE] - low) * stride, deltas, r * stride, stride, 1.0)


@inline
def _add_row(out: Any, to: int, source: Any, at: int, size: int, factor: float) -> None:
    for j in range(0, size, lanes(out)):
        store(out, to + j, load(out, to + j) + load(source, at + j) * factor)


Input = DenseInput | SparseInput


def make_input(network: Network, X: Any) -> tuple[Input, int, int]:
    """Check a table against a network; return it wrapped, its rows, and a row's room in scratch."""
    X = as_table(X)
    (n_rows, n_columns), layer = X.shape, network.layers[0].tolist()
    if n_columns != layer[SIZE]:
        raise ValueError(f"X has {n_columns} columns, but the network has {layer[SIZE]} inputs.")
    if isinstance(X, np.ndarray):
        return DenseInput(X), n_rows, layer[VALUES] + layer[STRIDE]
    X = X if X.has_sorted_indices else X.sorted_indices()
    arrays = frozen(X.data), unsigned(X.indices), frozen(X.indptr, np.int64)
    return SparseInput(*arrays), n_rows, layer[VALUES]
