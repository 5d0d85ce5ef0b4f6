"""Bin a table once for all rounds.

Bin 0 of every column holds its missing values. A column of up to 256 bins takes a byte a row, and
is stored twice: by column, to partition rows, and by row, to build histograms. Eight such columns
form a group, which is searched in one vector, and up to four groups form a panel, whose bytes lie
together. Columns are ordered by their number of bins, so a group's histogram has little padding.
A category with more levels is a wide column of 16 bits, stored by column alone.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime import Team, frozen, paced, parallel
from fastml_kernels.runtime.arrays import CACHE_LINE
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import minimum
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.edges import find_edges
from fastml_kernels.tree.boosting.ranks import MAX_EDGES, TABLE, code_of, search_tables
from fastml_kernels.tree.cells import Cells, as_cells

QUAD = 4
GROUP = 2 * QUAD
PANEL = 4
PANEL_WIDTH = PANEL * GROUP
RUN = 32  # rows that are partitioned together
_MOST_WIDE_BINS = 1 << 16
_BLOCK = 256  # rows in one task
_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 1 << 21  # sorted at a time
_CACHED_WORDS = 6 << 10  # of a histogram, which stay in the first-level cache
_U = np.uint64


class BinnedTable(NamedTuple):
    """What growth reads. A unit is a group or a wide column; wide columns come last."""

    panels: np.ndarray  # uint8, flat (n_panels, stride, panel_width), and a vector to spare
    codes: np.ndarray  # uint8, flat (GROUP * n_groups, stride)
    wide_codes: np.ndarray  # uint16, flat (n_wide, stride)
    features: np.ndarray  # each column's place in X; -1 pads the groups, and the wide to a group
    is_category: np.ndarray  # int8 (n_columns,)
    cell_starts: np.ndarray  # (n_units + 1,): where each unit starts in a histogram
    cell_places: np.ndarray  # uint16: where a column's bin 0 lies in its panel's histogram
    scatters: (
        np.ndarray
    )  # int8 (n_panels,): whether its rows spread over more cells than are cached
    n_cells: int
    n_groups: int
    panel_width: int
    stride: int  # n_rows, rounded up to whole runs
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
    keep_small()
    for k in range(len(features)):
        origin = load_one(features, k) * cells.column_step
        for i in range(task * _BLOCK, minimum(len(rows), (task + 1) * _BLOCK)):
            out[_U(k), _U(i)] = load_one(cells.values, origin + load_one(rows, i) * cells.row_step)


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
    level_bins: np.ndarray,
    level_starts: np.ndarray,
    table: BinnedTable,
) -> None:
    """Bin one block of `rows`, which become the table's rows from `first_row` on."""
    keep_small()
    values, codes, panels, width = cells.values, table.codes, table.panels, table.panel_width
    start, stop = task * _BLOCK, minimum(len(rows), (task + 1) * _BLOCK)
    for column in range(len(table.features)):
        feature, wide = load_one(table.features, column), column - GROUP * table.n_groups
        origin, by_column = feature * cells.column_step, column * table.stride + first_row
        by_row = (column // width * table.stride + first_row) * width + column % width
        if load_one(table.is_category, column):
            first = load_one(level_starts, feature)
            n_levels = load_one(level_starts, feature + 1) - first
            for i in range(start, stop):
                level = load_one(values, origin + load_one(rows, i) * cells.row_step)
                code = load_one(level_bins, first + np.int64(level)) if 0 <= level < n_levels else 0
                if wide >= 0:
                    table.wide_codes[_U(wide * table.stride + first_row + i)] = code
                else:
                    codes[_U(by_column + i)] = panels[_U(by_row + i * width)] = code
        elif feature >= 0:
            for i in range(start, stop):
                x = load_one(values, origin + load_one(rows, i) * cells.row_step)
                code = code_of(x, tables, feature * TABLE)
                codes[_U(by_column + i)] = panels[_U(by_row + i * width)] = code


def _zeros(size: int, dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line, with their pages left for the threads to touch."""
    raw: np.ndarray = np.zeros(size + CACHE_LINE, dtype)
    return raw[-raw.ctypes.data % CACHE_LINE // raw.itemsize :][:size]


def _lay_out(n_bins: np.ndarray, is_category: np.ndarray, n_rows: int, n_train: int) -> BinnedTable:
    """Return an empty table for features with `n_bins`."""
    order = np.argsort(-n_bins, kind="stable")
    narrow, wide = order[(n_bins[order] > 0) & (n_bins[order] <= 256)], order[n_bins[order] > 256]
    n_groups = max(1, -(-len(narrow) // GROUP))
    features = np.full(GROUP * (n_groups - (-len(wide) // GROUP)), -1)
    features[: len(narrow)], features[GROUP * n_groups :][: len(wide)] = narrow, wide
    group_bins = np.append(n_bins, 1)[features[: n_groups * GROUP : GROUP]]
    unit_cells = np.append(GROUP * group_bins, -(-n_bins[wide] // GROUP) * GROUP)
    starts, groups = 2 * np.cumsum(np.append(0, unit_cells)), np.arange(n_groups)
    quads, lanes = np.divmod(np.arange(GROUP), QUAD)
    places = 2 * (QUAD * group_bins[:, None] * quads + lanes)
    places += (starts[groups] - starts[groups // PANEL * PANEL])[:, None]
    panel_words = np.diff(starts[np.append(groups[::PANEL], n_groups)])
    width, stride = GROUP * min(n_groups, PANEL), -(-n_rows // RUN) * RUN
    return BinnedTable(
        _zeros(-(-n_groups // PANEL) * stride * width + PANEL_WIDTH, np.uint8),
        _zeros(GROUP * n_groups * stride, np.uint8),
        _zeros(len(wide) * stride, np.uint16),
        features,
        np.append(is_category, False)[features].view(np.int8),
        starts,
        np.append(places, np.zeros(PANEL_WIDTH)).astype(np.uint16),
        (panel_words > _CACHED_WORDS).view(np.int8),
        int(starts[-1]),
        n_groups,
        width,
        stride,
        n_rows,
        n_train,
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
    table = _lay_out(n_bins, levels > 0, n_rows, len(rows))
    first_row = 0
    for X, rows in parts:
        cells, tables = as_cells(X), search_tables(edges, X.dtype)
        for start, stop in paced(len(rows), _BLOCK * max(team.size, 20_000 // len(levels))):
            n_tasks, some = -(-(stop - start) // _BLOCK), rows[start:stop]
            _write_codes(
                team, n_tasks, cells, some, first_row + start, tables, *meanings[1:], table
            )
        first_row += len(rows)
    # A panel whose neighbouring rows mostly agree, as in sparse data, keeps few cells busy.
    top = table.panels[:-PANEL_WIDTH].reshape(len(table.scatters), table.stride, -1)[:, :_BLOCK]
    table.scatters[:] &= (top[:, 1:] != top[:, :-1]).mean(axis=(1, 2)) > 0.6
    return table, meanings
