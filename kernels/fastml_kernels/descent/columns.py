"""A working set of a design's columns: a transposed copy, and the products among them."""

from typing import Any

import numpy as np

from fastml_kernels.descent.design import Design
from fastml_kernels.runtime import frozen, parallel, threads
from fastml_kernels.stats.rows import subtract_center
from fastml_kernels.stats.tables import CheckedCSR

_TILE = 16


@parallel
def _gather(task: int, _: int, rows: Any, roots: Any, columns: Any, slots: Any, out: Any) -> None:
    for k in range(len(columns)):
        j, slot = np.uint64(columns[k]), np.uint64(slots[k])
        for i in range(np.uint64(task * _TILE), np.uint64(min((task + 1) * _TILE, len(roots)))):
            out[slot, i] = (rows.values[i, j] - rows.center[j]) * roots[i]


class WorkingSet:
    """Row k of `table` is column chosen[k] of design.rows, times the roots of the weights.

    A column keeps its place, and its products, for as long as it stays in the set.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.roots = design, frozen(np.sqrt(design.weights))
        self.chosen, self._is_stale = np.empty(0, np.int64), np.empty(0, bool)
        self.table: Any = np.empty((0, design.n_rows))
        self.means, self._products = np.empty(0), np.empty((0, 0))

    def choose(self, wanted: np.ndarray) -> None:
        """Hold the columns `wanted`, which are distinct and no fewer than before."""
        design, added = self.design, len(wanted) - len(self.chosen)
        chosen = np.append(self.chosen, np.full(added, -1))
        slots, fresh = np.flatnonzero(~np.isin(chosen, wanted)), wanted[~np.isin(wanted, chosen)]
        self.chosen, chosen[slots] = chosen, fresh
        self._is_stale = np.append(self._is_stale, np.ones(added, bool))
        self._is_stale[slots] = True
        # What the table leaves of each mean, as a multiple of the unit vector along the roots.
        self.means = design.rest_of_mean[chosen] * np.sqrt(design.mass)
        if design.is_sparse:
            columns = subtract_center(design.X[:, chosen], design.rows.center[chosen]).T.tocsr()
            arrays = columns.data * self.roots[columns.indices], columns.indices, columns.indptr
            self.table = CheckedCSR(arrays, shape=columns.shape)
            return
        if added:
            old, self.table = self.table, np.empty((len(chosen), design.n_rows))
            self.table[: len(old)] = old
        with threads(design.n_jobs, 10 * len(fresh) * design.n_rows) as team:
            n_tasks = -(-design.n_rows // _TILE)
            _gather(team, n_tasks, design.rows, self.roots, fresh, slots, self.table)

    def products(self) -> np.ndarray:
        """Return the Gram matrix of the centred columns."""
        size, stale = len(self.chosen), np.flatnonzero(self._is_stale)
        some = self.table if len(stale) == size else self.table[stale]
        part = some @ self.table.T
        if self.design.is_sparse:
            part = part.toarray() - np.outer(self.means[stale], self.means)
        if len(stale) == size:
            self._products = part
        else:
            if len(self._products) < size:
                self._products = np.pad(self._products, (0, size - len(self._products)))
            self._products[stale], self._products[:, stale] = part, part.T
        self._is_stale[:] = False
        np.fill_diagonal(self._products, self.design.squares[self.chosen])
        return self._products

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """Return coef @ the centred columns."""
        return coef @ self.table - self.roots * (coef @ self.means / np.sqrt(self.design.mass))
