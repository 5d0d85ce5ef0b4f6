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

    def add(
        self, tree: int, first_leaf: int, leaves: np.ndarray, rows: Any, out: np.ndarray
    ) -> None:
        values, width = self.values[first_leaf:], self.values.shape[1]
        first = tree % self.groups * width if self.groups > 1 else 0
        if width == 1:
            for i in range(len(rows)):
                out[_U(rows[i]), _U(first)] += values[_U(leaves[i]), 0]
            return
        for i in range(len(rows)):
            for column in range(width):
                out[_U(rows[i]), _U(first + column)] += values[_U(leaves[i]), column]


@plugin
class LeafShares(NamedTuple):
    """Class shares. A leaf's code is its only class, or ~row among its tree's rows of `mixed`."""

    codes: np.ndarray  # int32 (n_leaves,)
    mixed: np.ndarray  # float64 (n_mixed_leaves, n_classes)
    mixed_starts: np.ndarray  # int64 (n_trees + 1,)

    def add(
        self, tree: int, first_leaf: int, leaves: np.ndarray, rows: Any, out: np.ndarray
    ) -> None:
        codes, mixed = self.codes[first_leaf:], self.mixed[self.mixed_starts[tree] :]
        for i in range(len(rows)):
            code = codes[_U(leaves[i])]
            if code >= 0:
                out[_U(rows[i]), _U(code)] += 1.0
            else:
                for column in range(mixed.shape[1]):
                    out[_U(rows[i]), column] += mixed[_U(~code), column]


@plugin
class _LeafNumbers(NamedTuple):
    def add(
        self, tree: int, first_leaf: int, leaves: np.ndarray, rows: Any, out: np.ndarray
    ) -> None:
        for i in range(len(rows)):
            out[_U(rows[i]), tree] = leaves[i]


@parallel
def _collect(
    task: int,
    worker: int,
    trees: Trees,
    collector: Any,
    cells: Cells,
    rows: np.ndarray,
    block: int,
    out: np.ndarray,
) -> None:
    leaves, rows = stack_array(_TILE, np.int32), rows[task * block : (task + 1) * block]
    n_rows, n_trees = len(rows), len(trees.starts) - 1
    for first in range(0, n_trees, _TILE // n_rows):
        count = min(_TILE // n_rows, n_trees - first)
        descend(trees, first, count, cells, rows, leaves)
        for tree in range(first, first + count):
            reached = leaves[(tree - first) * n_rows :]
            collector.add(tree, trees.starts[tree] + tree, reached, rows, out)


def _run(
    trees: Trees, collector: Any, X: Any, out: np.ndarray, n_jobs: int | None, rows: Any = None
) -> None:
    cells, width = as_cells(X), X.shape[1]
    if width != trees.n_features:
        raise ValueError(f"X has {width} features, but the trees expect {trees.n_features}.")
    if rows is None:
        rows = np.arange(X.shape[0])
    else:
        rows = np.array(rows, np.int64).ravel()
        if (np.diff(rows, prepend=-1, append=X.shape[0]) <= 0).any():
            raise ValueError("rows must list rows of X in ascending order.")
    n_rows = len(rows)
    work = _WALK * n_rows * trees.n_trees
    with threads(n_jobs, work) as team:
        block = min(_TILE, max(256, _BLOCK_BYTES // (X.itemsize * max(width, 1))))
        n_blocks = -(-max(n_rows, 1) // (block * team.size)) * team.size
        block = -(-max(n_rows, 1) // n_blocks)
        for start, stop in [(0, n_rows)] if work < 1e9 else paced(n_rows, block * team.size):
            n_tasks = -(-(stop - start) // block)
            _collect(team, n_tasks, trees, collector, cells, rows[start:stop], block, out)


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
    rows: np.ndarray | None = None,
) -> np.ndarray:
    """Add the values of the leaves that each row reaches, in the trees' order, to `out` or zeros.

    X is float32 or float64, with NaN for missing values and level numbers for categories.
    The result is float64 (n_rows, width * groups), or (n_rows, n_classes). `rows`, in ascending
    order, narrows the work to those rows.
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
    _run(trees, leaves, X, out, n_jobs, rows)
    return out
