"""Weighted sums of products of columns, about their means, as summaries of blocks that merge."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, helper, paced, parallel, threads
from fastml_kernels.runtime.target import REGISTERS
from fastml_kernels.runtime.vector import prefetch
from fastml_kernels.stats.moments import WORST_SHIFT
from fastml_kernels.stats.products import PAD, add_transposed_tile, padded, zeros
from fastml_kernels.stats.rows import make_rows
from fastml_kernels.stats.tables import (
    as_table,
    count_blocks,
    present_rows,
    row_weights,
    typical_row,
)

_MOST_SCRATCH = 2**24  # entries in the sums of all blocks


class Gram(NamedTuple):
    """A summary of weighted rows of m columns."""

    weight: float
    mean: np.ndarray  # (m,)
    scatter: np.ndarray  # (m, m): sum of weight * outer(row - mean, row - mean)

    def merge(self, other: "Gram") -> "Gram":
        """Return the summary of both sets of rows."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        between = np.outer(gap * (self.weight * share), gap)
        return Gram(weight, self.mean + share * gap, self.scatter + other.scatter + between)

    def about(self, point: Any) -> np.ndarray:
        """Return the sum of weight * outer(row - point, row - point)."""
        gap = self.mean - point
        return self.scatter + np.outer(self.weight * gap, gap)


def panel_height(width: int) -> int:
    """Return how many rows to multiply at once: narrow ones stay in the first-level cache."""
    if REGISTERS == 16:  # a tile of so few registers needs depth to repay its stores
        return 128 if width <= 256 else 64
    return 32 if 64 < width <= 160 else 64


@helper
def add_products(
    rows: Any, chosen: Any, roots: Any, upcoming: Any, extra: Any, panel: Any, out: Any
) -> None:
    """Add the outer squares of roots[r] * [row, extra][chosen[r]] to the upper triangle of `out`.

    The rows `upcoming` are fetched between the tiles, so that memory and arithmetic overlap.
    """
    if rows.scatter_products(chosen, roots, extra, panel, out):
        return
    for r in range(len(chosen)):
        rows.pack(chosen[r], roots[r], panel, r)
        for t in range(extra.shape[1]):
            panel[r, rows.n_columns + 1 + t] = roots[r] * extra[chosen[r], t]
    fetched, per_tile = 0, 1 + 4 * PAD * PAD * len(upcoming) // (out.size + 8 * len(out))
    for row in range(0, len(out), PAD):
        column = row
        while column < len(out):
            for i in upcoming[fetched : fetched + per_tile]:
                rows.prefetch(i)
                prefetch(extra, i * extra.shape[1])
            fetched += per_tile
            column = add_transposed_tile(out, row, column, panel, panel, len(chosen), 1.0)


@parallel
def _sum_blocks(
    task: int, worker: int, rows: Any, data: Any, first: int, last: int, scratch: Any, out: Any
) -> None:
    """Add panels `first` to `last` of each block of rows to the block's sums."""
    present, weights, extra = data
    mine = present[task * len(present) // len(out) : (task + 1) * len(present) // len(out)]
    panel, roots = scratch[0][worker], scratch[1][worker]
    height = len(panel)
    for start in range(first * height, min(last * height, len(mine)), height):
        chosen, upcoming = mine[start : start + height], mine[start + height : start + 2 * height]
        for r in range(len(chosen)):
            roots[r] = np.sqrt(weights[chosen[r]])
        add_products(rows, chosen, roots, upcoming, extra, panel, out[task])


def _sum_about(
    X: Any, Y: np.ndarray, shift: np.ndarray, data: tuple[Any, Any], n_jobs: int | None
) -> Gram:
    n_columns, n_present = X.shape[1], len(data[0])
    rows, extra = make_rows(X, shift[:n_columns], bias=1.0), frozen(Y - shift[n_columns:])
    size = len(shift) + 1
    width = padded(size)
    work = n_present * (X.size / X.shape[0] + Y.shape[1] + PAD) ** 2 / PAD
    n_blocks = min(count_blocks(work, width * width), max(2, _MOST_SCRATCH // width**2), 32)
    blocks, height = zeros(n_blocks, width, width), panel_height(width)
    n_panels = n_present // (n_blocks * height) + 1
    with threads(n_jobs, work) as team:
        scratch = zeros(team.size, height, width), zeros(team.size, height)
        for first, last in paced(n_panels, 1 + int(n_panels * 3e8 / work)):
            _sum_blocks(team, n_blocks, rows, (*data, extra), first, last, scratch, blocks)
    sums = np.triu(blocks.sum(axis=0)[:size, :size])
    sums += np.triu(sums, 1).T
    others = np.arange(size) != n_columns
    weight, totals = sums[n_columns, n_columns], sums[n_columns, others]
    scatter = sums[others][:, others] - np.outer(totals, totals) / weight
    return Gram(float(weight), shift + totals / weight, scatter)


def gram_summary(X: Any, Y: Any = None, weights: Any = None, n_jobs: int | None = None) -> Gram:
    """Summarise the columns of [X, Y] in one pass, in float64; X may be sparse.

    A constant column has a scatter of exactly zero. NaN or infinity in a column makes its
    scatter NaN.
    """
    X = as_table(X, n_jobs)
    Y = np.empty((X.shape[0], 0)) if Y is None else np.asarray(Y, np.float64)
    if Y.ndim != 2 or len(Y) != X.shape[0]:
        raise ValueError(f"Y must be 2-D with {X.shape[0]} rows, got shape {Y.shape}.")
    weights = row_weights(weights, X.shape[0])
    present = present_rows(weights)
    shift = np.concatenate([typical_row(X, present), typical_row(Y, present)])
    with np.errstate(invalid="ignore", over="ignore"):
        found = _sum_about(X, Y, shift, (present, weights), n_jobs)
        far = found.weight * (found.mean - shift) ** 2 > WORST_SHIFT * found.scatter.diagonal()
        if scipy.sparse.issparse(X) and len(present) < X.shape[0] // 2:
            far[: X.shape[1]] &= shift[: X.shape[1]] != 0  # a shift fills in every row
        if far.any():
            found = _sum_about(X, Y, np.where(far, found.mean, shift), (present, weights), n_jobs)
    return found
