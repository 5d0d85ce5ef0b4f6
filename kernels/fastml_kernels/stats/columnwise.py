"""Apply a function to every entry of a table, with parameters that depend on the column.

The table is read as one flat run of vectors, in the order in which it is stored. A function is a
plug-in with `apply(x, parameters)`, where x is a float64 vector and `parameters.get(k)` gives each
lane the k-th parameter of its column.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, inline, parallel, plugin, threads
from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
    store_first,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.stats.blocks import float_dtype
from fastml_kernels.stats.tables import as_table, unsigned

WIDTH = REGISTER_BYTES // 4  # two registers, to overlap the long chains of exp and log
_SHORTEST_RUN = 256
_TASK_BYTES = 1 << 22  # whole huge pages, so that threads do not wait on each other's page faults


@plugin
class Parameters(NamedTuple):
    """A place in a table from `pattern`; `shared` says that all lanes are in one column."""

    table: np.ndarray
    at: int
    shared: bool

    def get(self, k: int) -> Any:
        at = k * self.table.shape[1] + self.at
        if self.shared:
            return splat(load_one(self.table, at), WIDTH)
        return load(self.table, at, WIDTH)


@plugin
class Affine(NamedTuple):
    """clip((x - a) / b * c + d, low, high). The division maps a range's end to exactly one."""

    low: float = -math.inf
    high: float = math.inf

    def apply(self, x: Any, parameters: Any) -> Any:
        y = (x - parameters.get(0)) / parameters.get(1) * parameters.get(2) + parameters.get(3)
        return minimum(maximum(y, self.low), self.high)


@inline
def chunk(values: Any, at: int, count: int) -> Any:
    """Return up to `WIDTH` values as float64, and NaN in the lanes past `count`."""
    if count >= WIDTH:
        return convert(load(values, at, WIDTH), np.float64)
    x = convert(load_first(values, at, count, WIDTH), np.float64)
    return where(iota(np.int64, WIDTH) < count, x, math.nan)


def rows_per_run(n_rows: int, n_columns: int) -> int:
    """Return how many rows to read as one, so that short rows fill whole vectors."""
    if n_columns >= _SHORTEST_RUN or n_rows < _SHORTEST_RUN:
        return 1
    least = WIDTH // math.gcd(WIDTH, n_columns)
    return least * -(-_SHORTEST_RUN // (least * n_columns))


def pattern(parameters: Any, n_columns: int, repeats: int) -> np.ndarray:
    """Lay out parameters, each a number or (n_columns,), `repeats` times, with room to spare."""
    table = np.ones((len(parameters), n_columns * repeats + WIDTH))
    body = table[:, :-WIDTH].reshape(-1, repeats, n_columns)
    for k, values in enumerate(parameters):
        body[k] = values
    return table


@parallel
def _map_runs(
    task: int, worker: int, function: Any, values: Any, layout: Any, out: Any, peaks: Any
) -> None:
    table, run, by_column, step = layout
    start, end, peak = task * step, min(len(values), (task + 1) * step), splat(0.0, WIDTH)
    while start < end:
        number = start // run
        stop = min(end, (number + 1) * run)
        for at in range(start, stop, WIDTH):
            x = chunk(values, at, stop - at)
            peak = maximum(peak, abs(x))
            place = number if by_column else at - number * run
            y = convert(function.apply(x, Parameters(table, place, by_column)), out)
            if at + WIDTH <= stop:
                store(out, at, y)
            else:
                store_first(out, at, stop - at, y)
        start = stop
    peaks[task] = largest(peak)


def storable(X: np.ndarray) -> bool:
    """Tell whether a result can take the place of X."""
    return X.dtype == float_dtype(X) and X.flags.forc and X.flags.writeable and X.flags.aligned


def map_columns(
    function: Any, X: np.ndarray, parameters: Any, in_place: bool = False, n_jobs: int | None = None
) -> tuple[np.ndarray, bool]:
    """Return the function of a dense table, in its layout, and whether X held no infinity.

    float32 stays float32, though the arithmetic is in float64.
    """
    if not ((in_place and storable(X)) or (X.dtype == float_dtype(X) and X.flags.forc)):
        X, in_place = X.astype(float_dtype(X)), True
    out = X if in_place and storable(X) else np.empty_like(X)
    (n_rows, n_columns), by_column = X.shape, not X.flags.c_contiguous
    repeats = 1 if by_column else rows_per_run(n_rows, n_columns)
    step = min(_TASK_BYTES // X.itemsize, max(1 << 14, X.size // (8 * WIDTH) * WIDTH))
    run = n_rows if by_column else n_columns * repeats
    layout = pattern(parameters, n_columns, repeats), run, by_column, step
    peaks = np.empty(-(-X.size // step))
    with threads(n_jobs, X.size) as team:
        _map_runs(team, len(peaks), function, frozen(X.ravel("K")), layout, out.ravel("K"), peaks)
    return out, math.inf not in peaks.tolist()


@parallel
def _scale_entries(
    task: int, worker: int, values: Any, columns: Any, factors: Any, step: int, out: Any
) -> None:
    for k in range(np.uint64(task * step), np.uint64(min(len(out), (task + 1) * step))):
        out[k] = values[k] * factors[columns[k]]


def scale_stored(X: Any, factors: Any, n_jobs: int | None = None) -> Any:
    """Return a sparse table with each column multiplied by its factor."""
    X = as_table(X, n_jobs)
    factors = frozen(np.broadcast_to(factors, X.shape[1]), np.float64)
    out, step = np.empty_like(X.data), _TASK_BYTES // 8
    with threads(n_jobs, X.nnz) as team:
        arrays = frozen(X.data), unsigned(X.indices), factors
        _scale_entries(team, -(-len(out) // step), *arrays, step, out)
    return scipy.sparse.csr_array((out, X.indices.copy(), X.indptr.copy()), X.shape)
