"""Code each column once, for all trees: as ranks in the fewest bytes, or as a plain copy.

A rank is exact at the input's own precision. Columns of small whole numbers are ranked through
a table. Others are sorted as 64-bit items, the leading bits of the value above the row's number,
which NumPy does several times sooner than an argsort.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastml_kernels.runtime import SERIAL, frozen, helper, kernel, parallel, threads
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import leading_zeros, maximum, minimum, reinterpret, where
from fastml_kernels.tree.cells import Cells, SparseCells
from fastml_kernels.tree.columns import RandomColumns, RankColumns
from fastml_kernels.tree.sparse import SparseColumns

_U = np.uint64
_TILE = 256  # rows that are transposed together
_GROUP = 1 << 16  # cells that are coded in one call
_TABLE = 1 << 16
_MISSING = (1 << 63) - 1
_SORT_EXACT, _SORT_ROUGH = -1, -2  # whether the items hold all of the values' bits


@parallel
def _transpose(task: int, _: int, cells: Cells, first: int, out: np.ndarray) -> None:
    """Copy a tile of rows of the columns from `first` on."""
    stop = min(out.shape[1], (task + 1) * _TILE)
    for j in range(len(out)):
        i = task * _TILE
        while i < stop:
            out[j, _U(i)] = cells.values[_U((first + j) * cells.column_step + i * cells.row_step)]
            i += 1


@helper
def _ordered_bits(x: float) -> int:
    bits = reinterpret(np.float64(x) + 0.0, np.int64)  # the sum turns -0.0 into 0.0
    return where(np.isnan(x), _MISSING, bits ^ (bits >> 63 & _MISSING))


@kernel
def _prepare(
    values: np.ndarray,
    levels: np.ndarray,
    codes: np.ndarray,
    tops: np.ndarray,
    items: np.ndarray,
    table: np.ndarray,
) -> int:
    """Code the columns that need no sort, with their greatest code in `tops`.

    The others are marked there and get a line of `items`; their number is returned.
    """
    n, waiting = values.shape[1], 0
    mask = (1 << 64 - leading_zeros(n)) - 1
    for j in range(len(values)):
        column, target, low, high, i = values[j], codes[j], np.inf, -np.inf, 0
        while i < n and not column[_U(i)] > np.floor(column[_U(i)]):
            x = np.float64(column[_U(i)])
            low, high, i = minimum(low, x), maximum(high, x), i + 1
        if i < n or not (levels[j] or high - low < min(len(table) - 2, 8 * n)):
            dropped = 0
            for i in range(n):
                items[waiting, i] = _ordered_bits(column[i]) & ~mask | i
                dropped |= reinterpret(np.float64(column[i]), np.int64) & mask
            tops[j], waiting = _SORT_ROUGH if dropped else _SORT_EXACT, waiting + 1
            continue
        low, tops[j] = 0.0 if levels[j] else low, levels[j]
        for i in range(n):
            target[i] = np.int32(maximum(0.0, np.float64(column[i]) - low + 1.0))
        if not levels[j]:
            size, top = np.int64(max(high - low, 0.0)) + 2, 0
            for i in range(n):
                table[_U(target[i])] = 1
            table[0] = 0
            for code in range(size):
                top += table[code]
                table[code] = top
            for i in range(n):
                target[i] = table[_U(target[i])]
            for code in range(size):
                table[code] = 0
            tops[j] = top
    return waiting


@helper
def _shell_sort(items: np.ndarray) -> None:
    gap = len(items)
    while gap > 1:
        gap = gap * 4 // 9 | 1
        for i in range(gap, len(items)):
            item = items[i]
            while i >= gap and items[i - gap] > item:
                items[i], i = items[i - gap], i - gap
            items[i] = item


@kernel
def _rank(column: np.ndarray, items: np.ndarray, rough: bool, codes: np.ndarray) -> int:
    """Code a column from its sorted items, and return the greatest code."""
    keep_small()
    n, row_bits = len(items), 64 - leading_zeros(len(items))
    mask, rank, previous, i = (1 << row_bits) - 1, 0, -1 - _MISSING, 0
    while i < n:
        item, stop = items[_U(i)], i + 1
        while rough and stop < n and items[_U(stop)] | mask == item | mask:
            stop += 1
        missing, ordered = item | mask == _MISSING, True
        rank, previous = rank + ((item | mask != previous) & ~missing), item | mask
        codes[_U(item & mask)] = where(missing, 0, rank)
        if stop > i + 1:  # the leading bits tie, so the bits that were left out take their place
            for k in range(i, stop):
                row = items[_U(k)] & mask
                items[_U(k)] = (_ordered_bits(column[_U(row)]) & mask) << row_bits | row
                ordered &= k == i or items[_U(k)] > items[_U(k - 1)]
            if not ordered:
                _shell_sort(items[i:stop])
            for k in range(i, stop):
                rank += k > i and items[_U(k)] | mask != items[_U(k - 1)] | mask
                codes[_U(items[_U(k)] & mask)] = where(missing, 0, rank)
        i = stop
    return rank


def _code_group(cells: Cells, n: int, levels: np.ndarray, first: int) -> list[np.ndarray]:
    values = np.empty((len(levels), n), cells.values.dtype)
    _transpose(SERIAL, -(-n // _TILE), cells, first, values)
    codes, items = np.empty(values.shape, np.uint32), np.empty(values.shape, np.int64)
    tops, table = np.empty(len(levels), np.int64), np.zeros(min(_TABLE, 8 * n + 2), np.int32)
    items[: _prepare(values, levels, codes, tops, items, table)].sort()
    for line, j in enumerate(np.flatnonzero(tops < 0)):
        tops[j] = _rank(values[j], items[line], tops[j] == _SORT_ROUGH, codes[j])
    widths = [np.min_scalar_type(top) for top in tops.tolist()]
    return [column.astype(width) for column, width in zip(codes, widths, strict=True)]


def rank_columns(
    cells: Cells, shape: tuple[int, int], levels: np.ndarray, n_jobs: int | None
) -> RankColumns:
    """Code X for the best splitter. `levels` is 0 for numeric columns."""
    n, d = shape
    words, layout, used = np.empty(n * d + 1, np.int32), np.empty((d, 2), np.int64), 0
    with threads(n_jobs, work=n * d) as team, ThreadPoolExecutor(team.size) as pool:
        size = min(max(2, _GROUP // n), -(-d // team.size))
        groups = (pool.map if team.size > 1 else map)(
            lambda j: _code_group(cells, n, levels[j : j + size], j), range(0, d, size)
        )
        for j, column in enumerate(column for group in groups for column in group):
            words[used:].view(column.dtype)[:n] = column
            layout[j] = used, 2 - column.itemsize // 2
            used += -(-column.nbytes // 4)
    words.resize(used + 1, refcheck=False)
    return RankColumns(words, layout)


def value_columns(cells: Cells, shape: tuple[int, int], n_jobs: int | None) -> RandomColumns:
    """Copy X, column by column, for the random splitter."""
    n, d = shape
    words = np.empty(n * d + 16, cells.values.dtype)
    with threads(n_jobs, work=n * d) as team:
        _transpose(team, -(-n // _TILE), cells, 0, words[:-16].reshape(d, n))
    return RandomColumns(words, np.column_stack([np.arange(d) * n, np.zeros(d, np.int64)]))


def sparse_columns(
    cells: SparseCells, splitter: str, shortcut: Any, n_jobs: int | None
) -> SparseColumns:
    """Code CSR by column. Neighbouring columns are ranked together, which keeps each in order."""
    d = cells.width
    starts: np.ndarray = cells.starts.astype(np.int32 if cells.starts[-1] < 2**31 else np.int64)
    by_column = csr_array((cells.values, cells.columns, starts), (len(starts) - 1, d)).tocsc()
    starts, rows = frozen(by_column.indptr, np.int64), frozen(by_column.indices, np.int32)
    firsts = starts + np.arange(d + 1)
    layout = np.column_stack([firsts[:-1], np.zeros(d, np.int64)])
    values = np.insert(by_column.data, [*starts[:-1], *[starts[-1]] * 8], 0)
    del by_column
    if splitter == "random":
        return SparseColumns(RandomColumns(values, layout), starts, rows, cells, shortcut)
    words = np.empty(len(values), np.int32)
    edges = np.unique([*firsts[np.searchsorted(firsts, range(0, firsts[-1], _GROUP))], firsts[-1]])

    def code(first: int, stop: int) -> None:
        group = Cells(frozen(values[first:stop]), 1, 1)
        words[first:stop] = _code_group(group, stop - first, frozen([0], np.int64), 0)[0]

    with threads(n_jobs, work=len(values)) as team, ThreadPoolExecutor(team.size) as pool:
        list((pool.map if team.size > 1 else map)(code, edges[:-1].tolist(), edges[1:].tolist()))
    return SparseColumns(RankColumns(words, layout), starts, rows, cells, shortcut)
