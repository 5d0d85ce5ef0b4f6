"""Sparse columns, for either splitter, at a cost that follows the stored values.

A node's entries in a column, and one zero, get their keys from the dense splitter. Where they are
many, the keys are spread over all the node's rows for the usual search. Where they are few, only
the tails on either side of the zeros are sorted and scanned, since every split cuts one of them.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import load, reinterpret, splat, stack_array, store
from fastml_kernels.tree.cells import SparseCells, bisect
from fastml_kernels.tree.columns import UNSEARCHED
from fastml_kernels.tree.network import as_item
from fastml_kernels.tree.scan import SORTED, scan_tails
from fastml_kernels.tree.state import LANES, NO_GAIN, NO_TAG, SIGN

_U = np.uint64
_FEW = 24  # a column has few entries if the node has this many rows for each
_BATCH = 64  # tails that are ordered by length, so that those scanned together are alike
# `draw.marks` holds these counters, five numbers for each waiting tail, and the tails' items.
_STAMP, _NEXT_STAMP, _MARKED, _WAITING, _STORED, _GAIN, _TAG = range(7)
_TAILS, _TAIL = 8, 5
_ITEMS = _TAILS + _TAIL * _BATCH
# `draw.entries` has a part for a column's entries in the node, their rows' places, their keys, and
# a mark for each row and for each feature. Marks below the stamp belong to earlier nodes.
_PLACES, _KEYS, _ROW_MARKS, _FEATURE_MARKS = range(1, 5)


def scratch_sizes(n_rows: int, n_features: int) -> tuple[int, int]:
    """Return the lengths of `draw.marks` and `draw.entries`, which start as zeros."""
    return _ITEMS + n_rows + 8, _FEATURE_MARKS * (n_rows + 16) + n_features


@plugin
class SparseColumns(NamedTuple):
    """See `RankColumns` for the methods."""

    stored: Any  # dense columns, each of which holds a zero and then the column's entries
    starts: np.ndarray  # int64 (n_features + 1,), in `rows`
    rows: np.ndarray  # int32, ascending in each column
    cells: SparseCells
    shortcut: Any

    def over(self, words: np.ndarray, layout: np.ndarray) -> Any:
        return self

    def dense(self) -> Any:
        return self.stored

    def orders_levels(self) -> bool:
        return False

    def n_rows(self) -> int:
        return len(self.cells.starts) - 1

    def part(self, number: int) -> int:
        return number * (self.n_rows() + 16)

    @helper
    def list_entries(self, feature: int, draw: Any, size: int) -> int:
        """List the node's entries in a column and their places, and return how many they are."""
        keep_small()
        entries, rows, places, marks = (
            draw.entries,
            self.rows,
            self.part(_PLACES),
            self.part(_ROW_MARKS),
        )
        first, stamp, count = self.starts[_U(feature)], draw.marks[_STAMP], 0
        length = self.starts[_U(feature + 1)] - first
        for i in range(size if length > 16 * size else 0):
            row = draw.members[_U(i)]
            at = bisect(rows, first, length, row)
            entries[_U(count)], entries[_U(places + count)] = at - first + 1, i
            count += rows[_U(at)] == row
        for k in range(0 if length > 16 * size else length):
            place = entries[_U(marks + rows[_U(first + k)])] - stamp
            entries[_U(count)], entries[_U(places + count)] = k + 1, place
            count += place >= 0
        store(entries, count, splat(np.int32(0 if count < size else entries[0]), 8))
        return count

    def load_keys(
        self, feature: int, seed: int, draw: Any, rows: np.ndarray, size: int, keys: np.ndarray
    ) -> tuple[int, int, float]:
        count, entries = self.list_entries(feature, draw, size), draw.entries
        places, own = entries[self.part(_PLACES) :], entries[self.part(_KEYS) :]
        found = self.stored.load_keys(feature, seed, draw, entries, count + 1, own)
        usual = splat(own[_U(count)], 8)
        for i in range(0, size, 8):
            store(keys, i, usual)
        for k in range(count):
            keys[_U(places[_U(k)])] = own[_U(k)]
        return found


@inline
def _mark(columns: Any, draw: Any, size: int, tried: int) -> None:
    """Mark the node's rows and, if that is cheaper than reading the columns, their features."""
    marks, entries, members, cells = draw.marks, draw.entries, draw.members, columns.cells
    rows, features = columns.part(_ROW_MARKS), columns.part(_FEATURE_MARKS)
    stamp, stored = marks[_NEXT_STAMP] + 1, len(columns.rows)
    if stamp + size >= 2**31:
        stamp = 1
        for at in range(rows, len(entries)):
            entries[_U(at)] = 0
    marks[_STAMP], marks[_NEXT_STAMP] = stamp, stamp + size
    marks[_MARKED] = size * (stored / columns.n_rows()) < tried * (stored / cells.width + 30.0)
    for i in range(size):
        entries[_U(rows + members[_U(i)])] = stamp + i
    for i in range(size if marks[_MARKED] else 0):
        for at in range(cells.starts[members[i]], cells.starts[members[i] + 1]):
            entries[_U(features + cells.columns[_U(at)])] = stamp


@inline
def _is_absent(search: Any, feature: int) -> bool:
    marks, at = search.draw.marks, search.columns.part(_FEATURE_MARKS) + feature
    return marks[_MARKED] != 0 and search.draw.entries[_U(at)] != marks[_STAMP]


@plugin
class SkipAbsent(NamedTuple):
    """For criteria without sums: pass over the features that no row of the node has."""

    def enter(self, columns: Any, draw: Any, size: int, tried: int) -> None:
        _mark(columns, draw, size, tried)

    def lacks(self, search: Any, feature: int) -> bool:
        return _is_absent(search, feature)

    def offer(self, search: Any, feature: int, seed: int, tag: int) -> int:
        return UNSEARCHED

    def finish(self, search: Any, best: Any) -> Any:
        return best


@helper
def _scan_waiting(search: Any) -> None:
    """Scan the waiting tails, which lie longest first, and keep the node's best split so far."""
    keep_small()
    marks, items, queue = search.draw.marks, search.buffers.items, stack_array(32, np.int64)
    best = reinterpret(marks[_GAIN], np.float64), marks[_TAG]
    for first in range(0, marks[_WAITING], LANES):
        queued = min(LANES, marks[_WAITING] - first)
        for lane in range(queued):
            tail = load(marks, _TAILS + _TAIL * (first + lane), 8)
            queue[lane], queue[LANES + lane] = tail[0], tail[1]
            queue[2 * LANES + lane], queue[3 * LANES + lane] = tail[2], tail[3]
            for i in range(tail[0]):
                items[_U(i * LANES + lane)] = marks[_U(tail[4] + i)]
        best = scan_tails(search, queue, queued, best)
    marks[_GAIN], marks[_TAG] = reinterpret(best[0], np.int64), best[1]
    marks[_WAITING] = marks[_STORED] = 0


@plugin
class SparseShortcut(NamedTuple):
    """Search a feature with few entries in the node through those entries alone."""

    def enter(self, columns: Any, draw: Any, size: int, tried: int) -> None:
        """Prepare for the node whose rows are in `draw.members`."""
        _mark(columns, draw, size, tried)
        draw.marks[_GAIN], draw.marks[_TAG] = reinterpret(NO_GAIN, np.int64), NO_TAG

    def lacks(self, search: Any, feature: int) -> bool:
        """Tell whether the feature is known to be zero in all the node's rows."""
        return _is_absent(search, feature)

    @helper
    def offer(self, search: Any, feature: int, seed: int, tag: int) -> int:
        """Return 0 for a constant feature, 1 if `finish` will cover it, or else UNSEARCHED."""
        columns, draw, start, size = (
            search.columns,
            search.draw,
            search.node.start,
            search.node.size,
        )
        if size <= SORTED:
            return UNSEARCHED
        count, marks, n = columns.list_entries(feature, draw, size), draw.marks, columns.n_rows()
        if count == 0 or count * _FEW > size:
            return UNSEARCHED if count else 0
        places, keys = draw.entries[columns.part(_PLACES) :], draw.entries[columns.part(_KEYS) :]
        low, high, _ = columns.stored.load_keys(feature, seed, draw, draw.entries, count + 1, keys)
        if low == high or low == 0:
            return UNSEARCHED
        if marks[_WAITING] + 2 > _BATCH or marks[_STORED] + count + 3 > n:
            _scan_waiting(search)
        zero = keys[_U(count)]
        for upper in range(np.int64(low == zero), 1 + (high > zero)):
            # One row stands for all the zeros. Which one does not matter; see `scan_tails`.
            first, length = _ITEMS + marks[_STORED], 1
            marks[first] = as_item(np.int64(zero), start)
            for k in range(count):
                marks[_U(first + length)] = as_item(np.int64(keys[_U(k)]), start + places[_U(k)])
                length += keys[_U(k)] > zero if upper else keys[_U(k)] < zero
            at = _TAILS + _TAIL * marks[_WAITING]
            while at > _TAILS and marks[_U(at - _TAIL)] < length:
                at -= _TAIL
                store(marks, at + _TAIL, load(marks, at, 4))
                marks[_U(at + 2 * _TAIL - 1)] = marks[_U(at + _TAIL - 1)]
            marks[at], marks[at + 1], marks[at + 2] = length, tag, draw.traits[feature, SIGN]
            marks[at + 3], marks[at + 4] = upper, first
            marks[_WAITING], marks[_STORED] = marks[_WAITING] + 1, marks[_STORED] + length
        return 1

    def finish(self, search: Any, best: Any) -> Any:
        """Return the best (gain, tag) among `best` and the features that were taken on."""
        _scan_waiting(search)
        gain, tag = reinterpret(search.draw.marks[_GAIN], np.float64), search.draw.marks[_TAG]
        return (gain, tag) if gain > best[0] or (gain == best[0] and tag < best[1]) else best
