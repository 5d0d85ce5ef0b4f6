"""Prediction: the leaf that each row reaches in each tree, or the sum of those leaves' values."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, inline, paced, parallel, plugin, threads
from fastml_kernels.runtime.vector import convert, load, mask_bits, splat, stack_array, store
from fastml_kernels.runtime.vector.listed import gather_listed
from fastml_kernels.tree.cells import as_cells
from fastml_kernels.tree.descend import descend
from fastml_kernels.tree.nodes import Trees

_TILE = 4096  # rows x trees
_BLOCK_BYTES = 1 << 17  # of X, which then stays in cache while trees of up to this size pass
_ORIGINS = _TILE + 8
_SPREAD_CELLS = 1 << 20  # of sparse rows that a worker holds as dense ones
_MOST_CELLS = 1 << 31
_WALK = 100  # operations for one row in one tree
_U = np.uint64


@inline
def _add_each(out: np.ndarray, places: Any, amounts: Any) -> None:
    for lane in range(len(places)):
        store(out, places[lane], load(out, places[lane], 1) + amounts[lane])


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
        whole = len(rows) & -8 if width == 1 else 0
        for i in range(0, whole, 8):
            places = load(rows, i, 8) * out.shape[1] + first
            _add_each(out, places, gather_listed(values, 0, leaves, i))
        for i in range(whole, len(rows)):
            row, leaf = _U(rows[_U(i)]), _U(leaves[_U(i)])
            for column in range(width):
                out[row, _U(first + column)] += values[leaf, column]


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
        for first in range(0, len(rows), 8):
            if first + 8 <= len(rows):
                found = gather_listed(codes, 0, leaves, first)
                if not mask_bits(found < 0):
                    places = load(rows, first, 8) * out.shape[1] + convert(found, np.int64)
                    _add_each(out, places, splat(1.0, 8))
                    continue
            for i in range(first, min(first + 8, len(rows))):
                row, code = _U(rows[_U(i)]), codes[_U(leaves[_U(i)])]
                if code >= 0:
                    out[row, _U(code)] += 1.0
                else:
                    for column in range(mixed.shape[1]):
                        out[row, column] += mixed[_U(~code), column]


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
    cells: Any,
    tiles: np.ndarray,
    rows: np.ndarray,
    block: int,
    out: np.ndarray,
) -> None:
    leaves, rows = stack_array(_TILE, np.int32), rows[task * block : (task + 1) * block]
    n_rows, n_trees, origins = len(rows), len(trees.starts) - 1, stack_array(_ORIGINS, np.int32)
    values, step = cells.open(rows, origins, tiles[worker])
    for first in range(0, n_trees, _TILE // n_rows):
        count = min(_TILE // n_rows, n_trees - first)
        descend(trees, first, count, values, step, origins, n_rows, leaves)
        for tree in range(first, first + count):
            reached = leaves[(tree - first) * n_rows :]
            collector.add(tree, trees.starts[tree] + tree, reached, rows, out)
    cells.close(rows, tiles[worker])


def _run(
    trees: Trees, collector: Any, X: Any, out: np.ndarray, n_jobs: int | None, rows: Any = None
) -> None:
    if X.ndim != 2 or X.shape[1] != trees.n_features:
        raise ValueError(f"X has {X.shape[-1]} features, but the trees expect {trees.n_features}.")
    if len(trees.nodes) >= _MOST_CELLS:
        raise ValueError("The trees must have fewer than 2**31 splits in all.")
    (n, width), dense = X.shape, isinstance(X, np.ndarray)
    if rows is None:
        rows = np.arange(n)
    else:
        rows = np.array(rows, np.int64).ravel()
        if (np.diff(rows, prepend=-1, append=n) <= 0).any():
            raise ValueError("rows must list rows of X in ascending order.")
    if dense and X.size > _MOST_CELLS:
        step = max(1, _MOST_CELLS // (256 * width))
        for first in range(0, n, step):
            part, own = slice(first, first + step), np.searchsorted(rows, [first, first + step])
            _run(trees, collector, X[part], out[part], n_jobs, rows[slice(*own)] - first)
        return
    cells, n_rows = as_cells(X), len(rows)
    work = _WALK * n_rows * trees.n_trees
    with threads(n_jobs, work) as team:
        room = max(_BLOCK_BYTES, trees.nodes.nbytes // max(trees.n_trees, 1))
        block = max(256, room // (X.itemsize * width)) if dense else _SPREAD_CELLS // width
        n_blocks = -(-max(n_rows, 1) // (min(_TILE, block or 1) * team.size)) * team.size
        block = -(-max(n_rows, 1) // n_blocks)
        tiles = np.zeros((team.size, 0 if dense else block * width), X.dtype)
        # Trees on sparse rows can be thousands of levels deep.
        brief = work < (1e9 if dense else 1e7)
        for start, stop in [(0, n_rows)] if brief else paced(n_rows, block * team.size):
            n_tasks = -(-(stop - start) // block)
            _collect(team, n_tasks, trees, collector, cells, tiles, rows[start:stop], block, out)


def apply_trees(trees: Trees, X: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """Return the leaf of each row in each tree, counted from the left: int32 (n_rows, n_trees)."""
    out = np.empty((X.shape[0], trees.n_trees), np.int32)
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

    X is float32 or float64, dense or CSR, with NaN for missing values and numbers for levels.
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
        out = np.zeros((X.shape[0], width))
    elif out.shape != (X.shape[0], width) or out.dtype != np.float64 or not out.flags.carray:
        raise ValueError(f"out must be C-contiguous float64, of shape {(X.shape[0], width)}.")
    _run(trees, leaves, X, out, n_jobs, rows)
    return out
