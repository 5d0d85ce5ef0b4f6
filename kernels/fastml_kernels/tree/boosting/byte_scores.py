"""Score blocks of rows by a `ByteLayout`, with every split tested on all rows at once.

Each row keeps the leftmost leaf that it may still reach. Splits come parents first, so a row is at
a split just when its leaf is that split's first; going right moves it to the right side's first.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.calls import keep_small, refer
from fastml_kernels.runtime.vector import iota, load, minimum, stack_array, store, where
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.byte_layout import TOGETHER, ByteLayout
from fastml_kernels.tree.boosting.links import apply_link
from fastml_kernels.tree.boosting.ranks import TABLE, code_of
from fastml_kernels.tree.cells import Cells

BLOCK = 128
TASK = 4 * BLOCK
_LEAVES = TOGETHER * BLOCK
_STEP = 4  # rows in one turn of a loop
_U = np.uint64


@helper
def _copy_sides(sides: Any, origin: int, levels: Any, i: int, codes: np.ndarray, at: int) -> None:
    for k in range(_STEP):
        codes[_U(at + i + k)] = load_one(sides, origin + load_one(levels, i + k))


@helper
def _write_bytes(layout: Any, cells: Cells, first: int, count: int, codes: np.ndarray) -> None:
    keep_small()
    values, step, tables = cells.values, cells.row_step, layout.tables
    levels, categories, at, known = stack_array(BLOCK, np.int64), layout.categories, 0, -1
    for pair in range(len(layout.numbers)):
        origin = first * step + load_one(layout.numbers, pair) * cells.column_step
        for i in range(count):
            codes[_U(at + i)] = code_of(load_one(values, origin + i * step), tables, pair * TABLE)
        ranks = load(codes, at, BLOCK)
        store(codes, at, ranks ^ -128)
        store(codes, at + BLOCK, ranks + 127)
        at += 2 * BLOCK
    for column in range(len(categories)):
        feature, n_levels = load_one(categories, 3 * column), load_one(categories, 3 * column + 2)
        if feature != known:
            origin, known = first * step + feature * cells.column_step, feature
            for i in range(BLOCK):
                x = load_one(values, origin + minimum(i, count - 1) * step)
                levels[_U(i)] = np.int64(x) if 0 <= x < n_levels else n_levels
        sides, origin = layout.sides, load_one(categories, 3 * column + 1)
        for i in range(0, count, _STEP):
            _copy_sides(sides, origin, levels, i, codes, at)
        at += BLOCK


@helper
def _find_leaves(layout: Any, span: int, codes: np.ndarray, leaves: np.ndarray, at: int) -> None:
    keep_small()
    columns, tests, leaf = layout.columns, layout.tests, iota(np.int8, BLOCK) & 0
    for split in range(load_one(layout.spans, span), load_one(layout.spans, span + 1)):
        column = load(codes, load_one(columns, split) * BLOCK, BLOCK)
        right = (column & load_one(tests, 4 * split)) > load_one(tests, 4 * split + 1)
        here = leaf == load_one(tests, 4 * split + 2)
        leaf = where(here & right, load_one(tests, 4 * split + 3), leaf)
    store(leaves, at, leaf)


@helper
def _add_values(values: Any, origins: Any, leaves: np.ndarray, i: int, sums: np.ndarray) -> None:
    for row in range(_STEP):
        score = load_one(sums, i + row)
        for tree in range(TOGETHER):
            leaf = np.uint8(load_one(leaves, tree * BLOCK + i + row))
            score += load_one(values, origins[tree] + np.int64(leaf))
        sums[_U(i + row)] = score


@helper
def _sum_trees(layout: Any, k: int, codes: np.ndarray, count: int, sums: np.ndarray) -> None:
    keep_small()
    leaves, spans, values = stack_array(_LEAVES, np.int8), layout.spans, layout.values
    for i in range(BLOCK):
        sums[_U(i)] = load_one(layout.baseline, k)
    for first in range(k * spans.shape[1], (k + 1) * spans.shape[1], TOGETHER):
        for tree in range(TOGETHER):
            _find_leaves(layout, 3 * (first + tree), codes, leaves, tree * BLOCK)
        at = 3 * first + 2
        origins = (
            load_one(spans, at),
            load_one(spans, at + 3),
            load_one(spans, at + 6),
            load_one(spans, at + 9),
        )
        for i in range(0, count, _STEP):
            _add_values(values, origins, leaves, i, sums)


@parallel
def score_blocks(
    task: int,
    worker: int,
    layout: ByteLayout,
    cells: Cells,
    start: int,
    scratch: np.ndarray,
    link: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with the link of the scores of the rows from `start`, TASK rows in a task.

    `scratch` is int8 (workers, columns * BLOCK). Scores go to the last columns of a zeroed `out`.
    """
    keep_small()
    sums, codes, shared = stack_array(BLOCK, np.float64), scratch[_U(worker)], refer(layout)
    n_scores = len(layout.baseline)
    for first in range(task * TASK, minimum(len(out), (task + 1) * TASK), BLOCK):
        count = minimum(BLOCK, len(out) - first)
        _write_bytes(shared, cells, start + first, count, codes)
        for k in range(n_scores):
            _sum_trees(shared, k, codes, count, sums)
            for i in range(count):
                out[_U(first + i), _U(out.shape[1] - n_scores + k)] = load_one(sums, i)
        apply_link(link, out[first : first + count])
