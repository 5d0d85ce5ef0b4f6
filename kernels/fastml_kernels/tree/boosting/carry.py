"""Carry the root's histogram from round to round, which spares a third of the rows to sum.

Under the unweighted squared error, a tree adds its leaf's value to each row's gradient. With the
gradients kept as integers, the next root is exactly this one plus, for every node, its counts
times the step from its parent's value to its own.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import iota, load, store, where
from fastml_kernels.tree.boosting.binning import BinnedTable
from fastml_kernels.tree.boosting.gradients import Rows
from fastml_kernels.tree.boosting.state import GRADIENT_BITS, LINE, Growth

_ROWS_PER_CELL = 64  # from which summing the root costs more than all the nodes' steps
_HEADROOM = 4  # for the gradients to grow in
_MOST_SHRINKAGE = 1024


def pays(table: BinnedTable) -> bool:
    """Tell whether a table has rows enough to gain by carrying."""
    return bool(table.n_train * np.sum(table.features >= 0) >= _ROWS_PER_CELL * table.n_cells)


class Carry:
    """The integer gradients, in units that last until they grow too coarse or too fine."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self.words = rows, np.zeros_like(rows.pairs)
        self.totals = np.zeros((1, 3))

    def resume(self, totals: np.ndarray) -> bool:
        """Return True if the units still suit these totals; otherwise start afresh."""
        if totals[0, 0] <= self.totals[0, 0] <= _MOST_SHRINKAGE * totals[0, 0]:
            return True
        rows, self.totals = self._rows, totals * [_HEADROOM, 1, 1]
        errors = self.words.view(np.float64)[0, : len(rows.y)]
        np.subtract(rows.raw[0, : len(errors)], rows.y, out=errors)
        errors *= rows.units[0]
        errors *= 2.0 ** (GRADIENT_BITS - math.frexp(self.totals[0, 0])[1])
        with np.errstate(invalid="ignore"):  # held-out rows may not fit, and are never summed
            errors.view(np.int64)[:] = np.rint(errors, out=errors)
        return False


@helper
def add_step(tree: Growth, node: Any, start: int, count: int) -> None:
    """Add a node's share to `count` words of the next root, which is the last histogram."""
    keep_small()
    cells, size, bits = tree.work.histograms, tree.table.n_cells, tree.units.hessian_bits
    source, target = node.slot * size + start, len(cells) - size + start
    step = node.shift - tree.nodes[np.uint64(node.parent)].shift
    steps = where((iota(np.int64, LINE) & 1) == 0, step, 0)
    for at in range(0, count, LINE):
        # Read one word on, so that each count falls on its gradient's lane.
        counts = load(cells, source + at + 1, LINE) >> bits & 0x7FFFFFFF
        store(cells, target + at, load(cells, target + at, LINE) + counts * steps)
