"""Keep each node's rows together, in ascending order."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.random import random_uniform
from fastml_kernels.runtime.vector import (
    count_bits,
    gather,
    iota,
    lanes,
    load,
    mask_bits,
    minimum,
    stack_array,
    store,
    store_first,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.runtime.vector.packing import compress
from fastml_kernels.tree.boosting.binning import GROUP, BinnedTable
from fastml_kernels.tree.boosting.state import STRIPE, Workspace

_SET_WORDS = 1 << 11
_WINDOW = 1 << 14  # scores of one part that stay in cache while all leaves add to them
_U = np.uint64


@helper
def _copy_back(spare: np.ndarray, rows: np.ndarray) -> None:
    for i in range(_U(len(rows))):
        rows[i] = spare[i]


@parallel
def list_rows(
    part: int, _: int, table: BinnedTable, work: Workspace, share: float, key: int
) -> None:
    """Give the root its rows. Each training row is fitted with probability `share`."""
    rows, spare, span = work.rows[part], work.spare[part], work.spans[0, part]
    fitted, others = 0, 0
    for start in range(part * STRIPE, table.n_rows, len(work.rows) * STRIPE):
        stop = min(start + STRIPE, table.n_rows)
        for at in range(start, stop, 8):
            some = iota(np.int32, 8) + at
            chosen = some < table.n_train
            if share < 1.0:
                chosen &= random_uniform(key, some) < share
            store(rows, fitted, compress(chosen, some))
            store(spare, others, compress(~chosen, some))
            count = count_bits(mask_bits(chosen))
            fitted, others = fitted + count, others + minimum(stop - at, 8) - count
    _copy_back(spare, rows[fitted : fitted + others])
    span[0], span[1], span[2], span[3] = 0, fitted, fitted, fitted + others


@parallel
def split_rows(
    part: int,
    _: int,
    table: BinnedTable,
    work: Workspace,
    index: int,
    node: Any,
    picks: np.ndarray,
) -> None:
    """Share the rows of node `index` between its children."""
    rows, spare, width = work.rows[part], work.spare[part], lanes(work.rows)
    words, is_category = (
        table.words[table.word_starts[node.column] :],
        table.is_category[node.column],
    )
    wide = np.int64(node.column >= GROUP * table.n_groups)
    per_word, bits, mask = 2 - wide, 3 + wide, (256 << 8 * wide) - 1
    # Less one, the missing values' code wraps round to the far right.
    missing_right, last_left = node.cut & 1, (node.cut >> 1) - (node.cut & 1)
    members = stack_array(_SET_WORDS, np.int32)
    if is_category:
        for word in range((mask >> 5) + 1):
            members[word] = 0
        members[0] = 1 - missing_right
        for pick in picks[: node.cut >> 1]:
            members[pick >> 5] |= 1 << (pick & 31)
    for side in range(0, 4, 2):
        start, stop = work.spans[index, part, side], work.spans[index, part, side + 1]
        left, right = np.int64(start), 0
        for at in range(start, stop, width):
            present = iota(np.int32, width) < stop - at
            some = where(present, load(rows, at), 0)
            codes = gather(words, some >> per_word) >> (some << bits & 31) & mask
            if is_category:
                goes_left = (gather(members, codes >> 5) >> (codes & 31) & 1) != 0
            else:
                goes_left = (codes - missing_right & mask) <= last_left
            goes_left &= present
            count = count_bits(mask_bits(goes_left))
            if at + width <= stop:
                store(rows, left, compress(goes_left, some))
            else:
                store_first(rows, left, count, compress(goes_left, some))
            store(spare, right, compress(~goes_left, some))
            left, right = left + count, right + width - count
        _copy_back(spare, rows[left:stop])
        first, second = work.spans[node.left, part], work.spans[node.left + 1, part]
        first[side], first[side + 1], second[side], second[side + 1] = start, left, left, stop


@parallel
def add_leaf_values(part: int, _: int, work: Workspace, nodes: np.ndarray, raw: np.ndarray) -> None:
    """Add each leaf's value to the scores of its rows. This uses up the spans."""
    rows, window = work.rows[part], len(work.rows) * max(_WINDOW, 64 * len(nodes))
    for end in range(window, len(raw) + window, window):
        for index in range(len(nodes)):
            if nodes[index].left:
                continue
            span, value = work.spans[index, part], nodes[index].value
            for side in range(0, 4, 2):
                at, stop = np.int64(span[side]), span[side + 1]
                while at < stop and load_one(rows, at) < end:
                    raw[_U(load_one(rows, at))] += value
                    at += 1
                span[side] = at
