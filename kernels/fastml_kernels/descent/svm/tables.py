"""Inner products of a block of rows with chosen points, for dense, CSR and precomputed tables.

The points are the `Columns` of a kernel matrix that is never stored whole. A worker's rows of
`scratch` each hold [the coded row | its RBF term | `CHUNK` values]. A table has these methods:

    pack(columns, at, count)                 prepare the points columns.ids[at : at + count]
    begin(columns, scratch, worker, ids)     take up a block of rows
    products(columns, scratch, worker, ids, at, count)   fill the values, for up to `CHUNK` columns
    end(worker, ids)                         put the block down
    distance(i, points, j)                   the squared distance, from differences
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.svm.similarity import GIVEN, RBF, Similarity
from fastml_kernels.distance.tile import TILE_REGISTERS, TILE_ROWS, sweep
from fastml_kernels.runtime import aligned_empty, frozen, helper, inline, plugin
from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector import (
    convert,
    lanes,
    load,
    load_first,
    prefetch,
    splat,
    stack_array,
    store,
    total,
)
from fastml_kernels.stats.tables import unsigned

CHUNK = 256
GROUP = 16  # columns come in whole groups, which hold whole vectors on every CPU
WIDEST_PANEL = 64
_TAIL = GROUP + CHUNK
_NARROW, _FEW_ROWS, _MANY_ROWS = 64, 2 * TILE_ROWS, 8 * TILE_ROWS
# Many sparse rows share each look-up of a point's entry; more would not stay in cache.
_SPREAD_BYTES = 4 * WIDEST_PANEL
_SPREAD_REGISTERS = _SPREAD_BYTES // REGISTER_BYTES
_PIECE = 256  # entries of a point
_U = np.uint64


class Columns(NamedTuple):
    """Chosen rows of the table `points`. The dtype of the last three is that of the arithmetic."""

    function: Similarity
    points: Any
    center: np.ndarray
    ids: np.ndarray
    coefs: np.ndarray  # (sums, columns)
    starts: np.ndarray  # what each inner product starts from
    panels: np.ndarray


def round_up(size: Any, unit: int) -> Any:
    """Return the next multiple of `unit`."""
    return -(-size // unit) * unit


@inline
def values_at(scratch: Any, row: int) -> int:
    """Return the offset of a scratch row's values; its RBF term stands just before them."""
    return (row + 1) * scratch.shape[1] - CHUNK


@inline
def _start(function: Any, squared_norm: float) -> float:
    return -0.5 * squared_norm if function.kind == RBF else function.offset


@plugin
class _Products(NamedTuple):
    """What the register tile needs."""

    panels: np.ndarray
    starts: np.ndarray

    def step(self, sums: Any, x: Any, code: float) -> Any:
        return sums + x * code


@plugin
class DenseTable(NamedTuple):
    """A C-contiguous float64 array."""

    values: np.ndarray

    @helper(reassociate=True)
    def pack(self, columns: Any, at: int, count: int) -> None:
        panels, width = columns.panels, lanes(columns.panels, TILE_REGISTERS)
        for c in range(at, at + count):
            row, panel, lane, squares = self.values[columns.ids[c]], c // width, c % width, 0.0
            for j in range(_U(len(row))):
                x = (row[j] - columns.center[j]) * columns.function.scale
                panels[_U(panel), j, _U(lane)] = x
                squares += x * x
            columns.starts[c] = _start(columns.function, squares)

    def begin(self, columns: Any, scratch: Any, worker: int, ids: Any) -> None:
        size, stride = self.values.shape[1], scratch.shape[1]
        for r in range(-(-len(ids) // TILE_ROWS) * TILE_ROWS):
            first, squares = ids[min(r, len(ids) - 1)] * size, splat(0.0, 8)
            for j in range(0, size, 8):
                x = load_first(self.values, first + j, size - j, 8) - load(columns.center, j, 8)
                x *= columns.function.scale
                store(scratch, r * stride + j, convert(x, scratch))
                squares += x * x
            scratch[r, stride - CHUNK - 1] = -0.5 * total(squares)

    def products(
        self, columns: Any, scratch: Any, worker: int, ids: Any, at: int, count: int
    ) -> None:
        screen, stride = _Products(columns.panels, columns.starts), scratch.shape[1]
        width = lanes(scratch, TILE_REGISTERS)
        for c in range(0, count, width):
            for r in range(0, len(ids), TILE_ROWS):
                tile, first = sweep(screen, (at + c) // width, scratch, r), values_at(scratch, r)
                for k in range(TILE_ROWS):
                    store(scratch, first + k * stride + c, tile[k])

    def end(self, worker: int, ids: Any) -> None:
        pass

    @helper(reassociate=True)
    def distance(self, i: int, points: Any, j: int) -> float:
        x, z, result = self.values[i], points.values[j], 0.0
        for k in range(_U(len(x))):
            result += (x[k] - z[k]) * (x[k] - z[k])
        return result


@plugin
class SparseTable(NamedTuple):
    """CSR rows with sorted columns. A block is spread over vector lanes, and points stream past.

    A feature's slot is its row of `spread`, or zero if the block lacks it. Most features occur
    only once, and would push the others out of cache: their slot is -1 - (place in `lone`, lane).
    """

    values: np.ndarray
    features: np.ndarray
    starts: np.ndarray
    slots: np.ndarray  # (workers, features)
    spread: np.ndarray  # (workers, features of a block + 1, rows of a block)
    lone: np.ndarray  # (workers, features of a block)

    def span(self, i: int) -> tuple[Any, Any]:
        return self.starts[i], self.starts[i + 1]

    @helper(reassociate=True)
    def squared_norm(self, i: int, scale: float) -> float:
        result = 0.0
        for k in range(*self.span(i)):
            result += (self.values[k] * scale) ** 2
        return result

    def pack(self, columns: Any, at: int, count: int) -> None:
        for c in range(at, at + count):
            squares = self.squared_norm(columns.ids[c], columns.function.scale)
            columns.starts[c] = _start(columns.function, squares)

    def begin(self, columns: Any, scratch: Any, worker: int, ids: Any) -> None:
        slots, spread, scale = self.slots[worker], self.spread[worker], columns.function.scale
        width, lone, used, n_lone = lanes(spread, _SPREAD_REGISTERS), self.lone[worker], 0, 0
        for r in range(len(ids)):
            for k in range(*self.span(ids[r])):
                j, x = self.features[k], self.values[k] * scale
                if not slots[j]:
                    slots[j], lone[_U(n_lone)] = ~(n_lone * width + r), x
                    n_lone += 1
                    continue
                if slots[j] < 0:
                    cell, used = ~np.int64(slots[j]), used + 1
                    store(spread, used * width, splat(convert(0, spread), width))
                    slots[j], spread[used, cell % width] = used, lone[cell // width]
                spread[_U(slots[j]), _U(r)] = x
            scratch[r, scratch.shape[1] - CHUNK - 1] = -0.5 * self.squared_norm(ids[r], scale)

    def products(
        self, columns: Any, scratch: Any, worker: int, ids: Any, at: int, count: int
    ) -> None:
        slots, spread, points = self.slots[worker], self.spread[worker], columns.points
        width, first = lanes(spread, _SPREAD_REGISTERS), scratch.shape[1] - CHUNK
        lone, scale = self.lone[worker], columns.function.scale
        shared, single = stack_array(_PIECE, np.uint64), stack_array(_PIECE, np.uint64)
        for c in range(count):
            store(scratch, 0, splat(columns.starts[at + c], width))  # the room for a coded row
            start, stop = points.span(columns.ids[at + min(c + 1, count - 1)])
            for line in range(np.int64(start), np.int64(min(stop, start + _U(_PIECE))), 8):
                prefetch(points.values, line)
                prefetch(points.features, line)
            start, stop = points.span(columns.ids[at + c])
            while start < stop:
                end, n_shared, n_single = min(stop, start + _U(_PIECE)), _U(0), _U(0)
                for k in range(start, end):  # sorted without a branch to mispredict
                    slot, shared[n_shared], single[n_single] = slots[points.features[k]], k, k
                    n_shared, n_single = n_shared + _U(slot > 0), n_single + _U(slot < 0)
                sums, start = load(scratch, 0, width), end
                for hit in range(n_shared):
                    k = shared[hit]
                    x = load(spread, np.int64(slots[points.features[k]]) * width, width)
                    sums += x * (points.values[k] * scale)
                store(scratch, 0, sums)
                for hit in range(n_single):
                    k = single[hit]
                    cell = _U(~np.int64(slots[points.features[k]]))
                    scratch[0, cell % _U(width)] += (
                        lone[cell // _U(width)] * points.values[k] * scale
                    )
            for r in range(_U(len(ids))):
                scratch[r, _U(first + c)] = scratch[0, r]

    def end(self, worker: int, ids: Any) -> None:
        for i in ids:
            for k in range(*self.span(i)):
                self.slots[worker, self.features[k]] = 0

    @helper
    def distance(self, i: int, points: Any, j: int) -> float:
        (a, a_end), (b, b_end), result = self.span(i), points.span(j), 0.0
        while a < a_end or b < b_end:
            mine = a < a_end and (b == b_end or self.features[a] <= points.features[b])
            theirs = b < b_end and (a == a_end or points.features[b] <= self.features[a])
            result += (
                (self.values[a] if mine else 0.0) - (points.values[b] if theirs else 0.0)
            ) ** 2
            a, b = a + _U(mine), b + _U(theirs)
        return result


@plugin
class GivenTable(NamedTuple):
    """Kernel values that the caller computed, flattened, and the steps of a row and a column."""

    values: np.ndarray
    down: int
    along: int

    def pack(self, columns: Any, at: int, count: int) -> None:
        pass

    def begin(self, columns: Any, scratch: Any, worker: int, ids: Any) -> None:
        pass

    def products(
        self, columns: Any, scratch: Any, worker: int, ids: Any, at: int, count: int
    ) -> None:
        for c in range(count):
            first, place = columns.ids[at + c] * self.along, _U(scratch.shape[1] - CHUNK + c)
            for r in range(_U(len(ids))):
                scratch[r, place] = self.values[_U(first + ids[r] * self.down)]

    def end(self, worker: int, ids: Any) -> None:
        pass

    def distance(self, i: int, points: Any, j: int) -> float:
        return 0.0


def _panel_width(dtype: Any) -> int:
    return int(TILE_REGISTERS * REGISTER_BYTES // np.dtype(dtype).itemsize)


def make_table(X: Any, function: Similarity, dtype: Any, n_workers: int) -> Any:
    """Wrap a checked float64 table, whose rows `n_workers` will take up in `dtype`."""
    if function.kind == GIVEN:
        return GivenTable(X.reshape(-1), X.shape[1], 1)
    if isinstance(X, np.ndarray):
        return DenseTable(X)
    width, lengths = _SPREAD_BYTES // np.dtype(dtype).itemsize, np.diff(X.indptr)
    longest = np.partition(lengths, max(len(lengths) - width, 0))[-width:]
    spread = aligned_empty((n_workers, min(int(longest.sum()), X.shape[1]) + 1, width), dtype)
    slots, lone = np.zeros((n_workers, X.shape[1]), np.int32), np.empty(spread.shape[:2], dtype)
    arrays = frozen(X.data), unsigned(X.indices), frozen(X.indptr, np.uint64)
    return SparseTable(*arrays, slots, spread, lone)


def make_columns(
    function: Similarity, points: Any, center: np.ndarray, shape: tuple[int, int], dtype: Any
) -> Columns:
    """Return room for coefficients of `shape`, whose columns are a multiple of `WIDEST_PANEL`."""
    depth = points.values.shape[1] if isinstance(points, DenseTable) else 0
    width, padded = _panel_width(dtype), np.zeros(round_up(depth, GROUP))
    padded[:depth] = center[:depth]
    coefs, starts = aligned_empty(shape, dtype), aligned_empty(shape[1], dtype)
    panels = aligned_empty((shape[1] // width, depth, width), dtype)
    return Columns(function, points, padded, np.empty(shape[1], np.int64), coefs, starts, panels)


def scratch_shape(columns: Columns) -> tuple[int, int]:
    """Return the shape of one worker's scratch memory, whose length is the rows of a block."""
    if isinstance(columns.points, DenseTable):
        # Few rows stay in the first-level cache; many share each fetch of a long panel.
        size = len(columns.center)
        return _FEW_ROWS if size <= _NARROW else _MANY_ROWS, size + _TAIL
    if isinstance(columns.points, SparseTable):
        return _SPREAD_BYTES // columns.coefs.itemsize, WIDEST_PANEL + _TAIL
    return _MANY_ROWS, _TAIL
