"""Prediction: the leaf that each row reaches in each tree, or the sum of those leaves' values."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, paced, parallel, plugin, threads
from fastml_kernels.runtime.vector import stack_array
from fastml_kernels.tree.cells import Cells, as_cells
from fastml_kernels.tree.descend import descend
from fastml_kernels.tree.nodes import Trees

_TILE = 4096  # rows x trees
_BLOCK_BYTES = 1 << 19  # of X, which then stays in cache while the trees pass
_WALK = 100  # operations for one row in one tree
_U = np.uint64


@plugin
class LeafValues(NamedTuple):
    """A row of values for each leaf. Tree t adds to the (t % groups)-th group of columns."""

    values: np.ndarray  # float64 (n_leaves, width)
    groups: int = 1

    def add(self, tree: int, first_leaf: int, leaves: np.ndarray, out: np.ndarray) -> None:
        values, width = self.values[first_leaf:], self.values.shape[1]
        first = tree % self.groups * width if self.groups > 1 else 0
        if width == 1:
            for row in range(len(out)):
                out[row, _U(first)] += values[_U(leaves[row]), 0]
            return
        for row in range(len(out)):
            for column in range(width):
                out[row, _U(first + column)] += values[_U(leaves[row]), column]


@plugin
class LeafShares(NamedTuple):
    """Class shares. A leaf's code is its only class, or ~row among its tree's rows of `mixed`."""

    codes: np.ndarray  # int32 (n_leaves,)
    mixed: np.ndarray  # float64 (n_mixed_leaves, n_classes)
    mixed_starts: np.ndarray  # int64 (n_trees + 1,)

    def add(self, tree: int, first_leaf: int, leaves: np.ndarray, out: np.ndarray) -> None:
        codes, mixed = self.codes[first_leaf:], self.mixed[self.mixed_starts[tree] :]
        for row in range(len(out)):
            code = codes[_U(leaves[row])]
            if code >= 0:
                out[row, _U(code)] += 1.0
            else:
                for column in range(mixed.shape[1]):
                    out[row, column] += mixed[_U(~code), column]


@plugin
class _LeafNumbers(NamedTuple):
    def add(self, tree: int, first_leaf: int, leaves: np.ndarray, out: np.ndarray) -> None:
        for row in range(len(out)):
            out[row, tree] = leaves[row]


@parallel
def _collect(
    task: int,
    worker: int,
    trees: Trees,
    collector: Any,
    cells: Cells,
    start: int,
    stop: int,
    block: int,
    out: np.ndarray,
) -> None:
    leaves = stack_array(_TILE, np.int32)
    first_row = start + task * block
    n_rows, n_trees = min(block, stop - first_row), len(trees.starts) - 1
    for first in range(0, n_trees, _TILE // n_rows):
        count = min(_TILE // n_rows, n_trees - first)
        descend(trees, first, count, cells, first_row, n_rows, leaves)
        for tree in range(first, first + count):
            reached = leaves[(tree - first) * n_rows :]
            collector.add(tree, trees.starts[tree] + tree, reached, out[first_row:][:n_rows])


def _run(trees: Trees, collector: Any, X: np.ndarray, out: np.ndarray, n_jobs: int | None) -> None:
    cells = as_cells(X)
    n_rows, width = X.shape
    if width != trees.n_features:
        raise ValueError(f"X has {width} features, but the trees expect {trees.n_features}.")
    work = _WALK * n_rows * trees.n_trees
    with threads(n_jobs, work) as team:
        block = min(_TILE, max(256, _BLOCK_BYTES // (X.itemsize * max(width, 1))))
        n_blocks = -(-max(n_rows, 1) // (block * team.size)) * team.size
        block = -(-max(n_rows, 1) // n_blocks)
        if work < 1e9:
            _collect(team, -(-n_rows // block), trees, collector, cells, 0, n_rows, block, out)
            return
        for start, stop in paced(n_rows, block * team.size):
            n_tasks = -(-(stop - start) // block)
            _collect(team, n_tasks, trees, collector, cells, start, stop, block, out)


def apply_trees(trees: Trees, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """Return the leaf of each row in each tree, counted from the left: int32 (n_rows, n_trees)."""
    out = np.empty((len(X), trees.n_trees), np.int32)
    _run(trees, _LeafNumbers(), X, out, n_jobs)
    return out


def sum_leaves(
    trees: Trees,
    leaves: LeafValues | LeafShares,
    X: np.ndarray,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Add the values of the leaves that each row reaches, in the trees' order, to `out` or zeros.

    X is float32 or float64, with NaN for missing values and level numbers for categories.
    The result is float64 (n_rows, width * groups), or (n_rows, n_classes).
    """
    if isinstance(leaves, LeafValues):
        leaves = LeafValues(frozen(leaves.values, np.float64), int(leaves.groups))
        width = leaves.values.shape[-1] * leaves.groups
        fits = leaves.values.ndim == 2 and leaves.groups > 0
    else:
        width, fits = leaves.mixed.shape[1], len(leaves.mixed_starts) == len(trees.starts)
    if not fits or len(leaves[0]) != len(trees.nodes) + trees.n_trees:
        raise ValueError("The leaves' values must have one row for each leaf of the trees.")
    if out is None:
        out = np.zeros((len(X), width))
    elif out.shape != (len(X), width) or out.dtype != np.float64 or not out.flags.carray:
        raise ValueError(f"out must be a C-contiguous float64 array of shape {(len(X), width)}.")
    _run(trees, leaves, X, out, n_jobs)
    return out
