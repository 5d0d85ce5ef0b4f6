"""Bin a table once for all rounds.

Bin 0 of every column holds its missing values. A column of up to 256 bins takes a byte a row, and
is stored twice: by column, to partition rows, and by row, to build histograms. Eight such columns
form a group, whose histogram fits the first-level cache, and up to four groups form a panel, whose
bytes lie together. Columns are ordered by their number of bins, so a group's histogram has little
padding. A category with more levels is a wide column of 16 bits, stored by column alone.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import Team, aligned_empty, frozen, paced, parallel
from fastml_kernels.runtime.vector import minimum, stack_array
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.edges import find_edges
from fastml_kernels.tree.boosting.ranks import MAX_EDGES, rank_values, search_tables
from fastml_kernels.tree.cells import Cells, as_cells

GROUP = 8
PANEL = 4
_MOST_WIDE_BINS = 1 << 16
_BLOCK = 256  # rows in one task
_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 1 << 21  # sorted at a time
_U = np.uint64


class BinnedTable(NamedTuple):
    """What growth reads. A unit is a group or a wide column; wide columns come last."""

    panels: np.ndarray  # uint8 (n_panels, n_rows, bytes in a panel's row)
    words: np.ndarray  # int32: the codes of all columns, end to end
    word_starts: np.ndarray  # (n_columns,)
    features: np.ndarray  # (n_columns,): each column's place in X; -1 pads the last group
    is_category: np.ndarray  # int8 (n_columns,)
    cell_starts: np.ndarray  # (n_units + 1,): where each unit starts in a histogram
    n_groups: int
    n_rows: int  # the rows to train on, and then those held out
    n_train: int


class BinMeanings(NamedTuple):
    """The way back from bins to the values of X."""

    edges: np.ndarray  # (n_features, 255): bin b > 0 of a number ends at edge b - 1
    level_bins: np.ndarray  # the bin of each level, for all categories end to end
    level_starts: np.ndarray  # (n_features + 1,)


@parallel
def _take_columns(
    task: int, _: int, cells: Cells, rows: np.ndarray, features: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(features)):
        values, taken = cells.values[features[k] * cells.column_step :], out[k]
        for i in range(_U(task * _BLOCK), _U(min(len(rows), (task + 1) * _BLOCK))):
            taken[i] = load_one(values, rows[i] * cells.row_step)


def _sample(rows: np.ndarray, min_samples_leaf: int) -> np.ndarray:
    """Thin the rows, but so little that a value common enough to fill a leaf is seen."""
    step = max(1, min(4, min_samples_leaf // 5, len(rows) // _SAMPLE_ROWS))
    if step == 1:
        return rows
    places = np.arange(0, len(rows) - step + 1, step)
    return frozen(rows[places + np.random.default_rng(0).integers(step, size=len(places))])


def _numeric_edges(
    team: Team, X: np.ndarray, rows: np.ndarray, features: np.ndarray, max_bins: int, least: int
) -> np.ndarray:
    sample = _sample(rows, least)
    m, margin = len(sample), least * len(sample) // len(rows)
    batch = max(2 * team.size, _SAMPLE_VALUES // m)
    edges = np.full((len(features), MAX_EDGES + 1), np.inf)
    taken = np.empty((min(batch, len(features)), m), X.dtype)
    scratch, marks = np.empty((team.size, 3, m + 1)), np.empty((team.size, m), np.bool_)
    for first in range(0, len(features), batch):
        some = features[first : first + batch]
        _take_columns(team, -(-m // _BLOCK), as_cells(X), sample, some, taken)
        taken[: len(some)].sort()
        find_edges(team, len(some), taken, max_bins, margin, scratch, marks, edges[first:])
    return edges


def _level_bins(column: np.ndarray, n_levels: int, support: int) -> np.ndarray:
    """Give a bin to each level with `support` rows. The others count as missing."""
    known = column[(column >= 0) & (column < n_levels)]
    counts = np.bincount(known.astype(np.intp), minlength=n_levels)
    if n_levels >= _MOST_WIDE_BINS:
        counts[np.argsort(-counts, kind="stable")[_MOST_WIDE_BINS - 1 :]] = 0
    return np.cumsum(counts >= support) * (counts >= support)


@parallel
def _write_codes(
    task: int,
    _: int,
    cells: Cells,
    rows: np.ndarray,
    first_row: int,
    tables: np.ndarray,
    meanings: BinMeanings,
    table: BinnedTable,
    codes: np.ndarray,
    wide_codes: np.ndarray,
) -> None:
    """Bin one block of `rows`, which become the table's rows from `first_row` on."""
    offsets, block = stack_array(_BLOCK, np.int64), stack_array(_BLOCK, np.uint8)
    count, start = min(_BLOCK, len(rows) - task * _BLOCK), first_row + task * _BLOCK
    width = table.panels.shape[2]
    for i in range(_BLOCK):
        offsets[i] = rows[task * _BLOCK + minimum(i, count - 1)] * cells.row_step
    for column in range(len(table.features)):
        feature = table.features[column]
        if feature < 0:
            continue
        values = cells.values[feature * cells.column_step :]
        if table.is_category[column]:
            bins = meanings.level_bins[meanings.level_starts[feature] :]
            n_levels = meanings.level_starts[feature + 1] - meanings.level_starts[feature]
            for i in range(count):
                level = load_one(values, offsets[i])
                block[i] = code = bins[np.int64(level)] if 0 <= level < n_levels else 0
                if column >= len(codes):
                    wide_codes[column - len(codes), start + i] = code
        else:
            rank_values(values, offsets, tables[feature], block)
        if column < len(codes):
            by_column, by_row = codes[column, start:], table.panels[column // width, start:]
            place = _U(column % width)
            for row in range(_U(count)):
                by_column[row] = by_row[row, place] = block[row]


def _lay_out(
    n_bins: np.ndarray, is_category: np.ndarray, n_rows: int, n_train: int
) -> tuple[BinnedTable, np.ndarray, np.ndarray]:
    """Return an empty table for features with `n_bins`, and its narrow and wide codes."""
    order = np.argsort(n_bins, kind="stable")
    narrow, wide = order[(n_bins[order] > 0) & (n_bins[order] <= 256)], order[n_bins[order] > 256]
    n_groups = max(1, -(-len(narrow) // GROUP))
    features = np.concatenate([narrow[::-1], np.full(n_groups * GROUP - len(narrow), -1), wide])
    group_bins = np.append(n_bins, 1)[features[: n_groups * GROUP : GROUP]]
    unit_cells = np.append(GROUP * group_bins, -(-n_bins[wide] // GROUP) * GROUP)
    width = GROUP * (n_groups if n_groups < 3 else PANEL)
    panels = aligned_empty((-(-n_groups // PANEL), n_rows, width), np.uint8)
    panels[-1] = 0
    length = -(-n_rows // 4)  # of a narrow column, in words
    word_starts = np.cumsum([0] + [length] * (n_groups * GROUP) + [2 * length] * len(wide))
    words = np.zeros(word_starts[-1], np.int32)
    table = BinnedTable(
        panels,
        words,
        word_starts[:-1],
        features,
        np.append(is_category, False)[features].view(np.int8),
        2 * np.cumsum(np.append(0, unit_cells)),
        n_groups,
        n_rows,
        n_train,
    )
    codes, wide_codes = np.split(words, [word_starts[n_groups * GROUP]])
    return (
        table,
        codes.view(np.uint8).reshape(-1, 4 * length),
        wide_codes.view(np.uint16).reshape(len(wide), 4 * length),
    )


def bin_table(
    team: Team,
    parts: list[tuple[np.ndarray, np.ndarray]],
    levels: np.ndarray,
    max_bins: int,
    min_samples_leaf: int,
    support: int,
) -> tuple[BinnedTable, BinMeanings]:
    """Bin some (X, row numbers), end to end, with bins that suit the first of them.

    `levels` holds each category's number of levels, and 0 for a numeric column.
    """
    X, rows = parts[0]
    numeric, edges = np.flatnonzero(levels == 0), np.full((len(levels), MAX_EDGES + 1), np.inf)
    edges[numeric] = _numeric_edges(team, X, rows, numeric, max_bins, min_samples_leaf)
    n_bins = np.isfinite(edges).sum(axis=1) + 2
    level_bins = [np.empty(0, np.int64)]
    for feature in np.flatnonzero(levels):
        level_bins.append(_level_bins(X[:, feature][rows], levels[feature], support))
        n_bins[feature] = level_bins[-1].max() + 1
    for feature in numeric[n_bins[numeric] == 2]:  # one value can only be parted from NaN
        n_bins[feature] *= np.isnan(X[:, feature]).any()
    meanings = BinMeanings(edges, np.concatenate(level_bins), np.append(0, np.cumsum(levels)))
    n_rows = sum(len(rows) for _, rows in parts)
    table, *codes = _lay_out(n_bins, levels > 0, n_rows, len(rows))
    first_row = 0
    for X, rows in parts:
        cells, tables = as_cells(X), search_tables(edges, X.dtype)
        for start, stop in paced(len(rows), _BLOCK * max(team.size, 20_000 // len(levels))):
            n_tasks, some = -(-(stop - start) // _BLOCK), rows[start:stop]
            _write_codes(
                team, n_tasks, cells, some, first_row + start, tables, meanings, table, *codes
            )
        first_row += len(rows)
    return table, meanings
