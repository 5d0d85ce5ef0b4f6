"""Weighted sums of the rows of each class. Blocks of rows are summed apart and then merged."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import aligned_empty, frozen, parallel, plugin, threads
from fastml_kernels.runtime.vector import load, maximum, store
from fastml_kernels.stats.bayes.reading import (
    PAD,
    DenseBlocks,
    Reading,
    as_read,
    is_valid,
    padded,
    row_parts,
    rows_at_once,
)
from fastml_kernels.stats.tables import as_table, count_blocks, row_weights

_NO_WEIGHTS = frozen(np.empty(0))
_SAMPLED_ROWS = 1024
_MOST_CELLS = 1 << 28


class ClassMoments(NamedTuple):
    """The weight (classes,), and the means and summed squared deviations (classes, columns)."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    def merge(self, other: "ClassMoments") -> "ClassMoments":
        """Return the summary of both sets of rows."""
        return pool(ClassMoments(*map(np.stack, zip(self, other, strict=True))))


def pool(parts: ClassMoments) -> ClassMoments:
    """Merge summaries that are stacked along the first axis."""
    weight = parts.weight.sum(axis=0)
    shares = (parts.weight / np.where(weight > 0, weight, 1))[..., None]
    # Measured from the heaviest part, a constant column keeps exactly its value.
    origin = np.take_along_axis(parts.mean, shares.argmax(axis=0)[None], axis=0)[0]
    gaps = np.where(shares > 0, parts.mean - origin, 0)
    shift = (shares * gaps).sum(axis=0)
    between = (parts.weight[..., None] * (gaps - shift) ** 2).sum(axis=0)
    return ClassMoments(weight, origin + shift, parts.squares.sum(axis=0) + between)


# A summary adds a read row to its class's cells; `share` is its part of the weight so far.
@plugin
class _Totals(NamedTuple):
    width: int

    def add(self, rows: Any, at: int, weight: float, share: float, out: Any, to: int) -> None:
        for j in range(0, self.width, PAD):
            store(out, to + j, load(out, to + j, PAD) + load(rows, at + j, PAD) * weight)


@plugin
class _Welford(NamedTuple):
    """Running means, then squared deviations."""

    width: int

    def add(self, rows: Any, at: int, weight: float, share: float, out: Any, to: int) -> None:
        for j in range(0, self.width, PAD):
            mean, place = load(out, to + j, PAD), to + self.width + j
            gap = load(rows, at + j, PAD) - mean
            store(out, to + j, mean + gap * share)
            store(out, place, load(out, place, PAD) + gap * (weight - weight * share) * gap)


@plugin
class _Tallies(NamedTuple):
    """The largest entries, then each column's categories; one too large counts as the last."""

    width: int
    firsts: np.ndarray
    lasts: np.ndarray

    def add(self, rows: Any, at: int, weight: float, share: float, out: Any, to: int) -> None:
        for j in range(0, self.width, PAD):
            store(out, to + j, maximum(load(out, to + j, PAD), load(rows, at + j, PAD)))
        for j in range(len(self.firsts)):
            category = np.int64(min(rows[np.uint64(at + j)], self.lasts[j]))
            out[np.uint64(to + self.firsts[j] + category)] += weight


@parallel
def _sum_dense(task: int, worker: int, table: Any, job: Any, memory: Any, sums: Any) -> None:
    (reading, summary, codes, weights, n_cells), rows, out = job, memory[worker], sums[task]
    block, stop = len(rows) // summary.width, (task + 1) * table.n_rows // len(sums)
    for start in range(task * table.n_rows // len(sums), stop, block):
        count = min(block, stop - start)
        if not table.read(reading, start, count, rows, summary.width):
            raise FloatingPointError("An entry is invalid.")
        for r in range(count):
            weight, to = weights[start + r] if len(weights) else 1.0, codes[start + r] * n_cells
            if weight > 0:
                last = np.uint64(to + n_cells - 1)
                out[last] += weight
                summary.add(rows, r * summary.width, weight, weight / out[last], out, to)


@parallel
def _sum_sparse(task: int, worker: int, table: Any, job: Any, sums: Any) -> None:
    (reading, _, codes, weights, n_cells), valid = job, True
    for i in range(task * table.n_rows // len(sums), (task + 1) * table.n_rows // len(sums)):
        weight, out = weights[i] if len(weights) else 1.0, sums[task, codes[i] * n_cells :]
        out[n_cells - 1] += weight
        for k in range(table.starts[i], table.starts[i + 1]):
            x = np.float64(table.values[k])
            valid &= is_valid(reading, x)
            out[table.columns[k]] += weight * as_read(reading, x)
    if not valid:
        raise FloatingPointError("An entry is invalid.")


def _checked(X: Any) -> Any:
    X = as_table(X) if scipy.sparse.issparse(X) else np.asarray(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be a 2-D table with rows and columns, got shape {X.shape}.")
    return X


def _summarise(
    X: Any, reading: Reading, summary: Any, n_cells: int, rows: Any, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each block's weights (blocks, classes) and cells (blocks, classes, cells)."""
    (codes, n_classes, weights), (n_rows, n_columns) = rows, X.shape
    codes, n_cells = frozen(codes, np.int32), padded(n_cells) + PAD
    if codes.shape != (n_rows,) or codes.view(np.uint32).max() >= n_classes:
        raise ValueError(f"Expected a class number below {n_classes} for each row.")
    weights = _NO_WEIGHTS if weights is None else row_weights(weights, n_rows)
    n_blocks = count_blocks(X.size, n_classes * n_cells // 4)
    sums = aligned_empty((n_blocks, n_classes * n_cells), np.float64)
    sums.fill(0)
    with threads(n_jobs, X.size) as team:
        for part, table in row_parts(X):
            job = Reading(*map(float, reading)), summary, codes[part], weights[part], n_cells
            if isinstance(table, DenseBlocks):
                shape = team.size, rows_at_once(n_columns) * summary.width
                _sum_dense(team, n_blocks, table, job, aligned_empty(shape, np.float64), sums)
            elif isinstance(summary, _Totals) and not reading.threshold < 0:
                _sum_sparse(team, n_blocks, table, job, sums)
            else:
                raise ValueError("Sparse rows have only totals, and no negative threshold.")
    sums = sums.reshape(len(sums), n_classes, n_cells)
    return sums[:, :, -1], sums


def class_totals(
    X: Any,
    codes: Any,
    n_classes: int,
    weights: Any = None,
    reading: Reading = Reading(),  # noqa: B008  immutable
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's weight and column totals, for dense or sparse rows of classes `codes`.

    Like the other summaries, it raises FloatingPointError for an invalid entry.
    """
    X = _checked(X)
    size, rows = X.shape[1], (codes, n_classes, weights)
    weight, cells = _summarise(X, reading, _Totals(padded(size)), size, rows, n_jobs)
    return weight.sum(axis=0), cells[:, :, :size].sum(axis=0)


def class_moments(
    X: Any, codes: Any, n_classes: int, weights: Any = None, n_jobs: int | None = None
) -> ClassMoments:
    """Summarise the dense rows of each class."""
    X = _checked(X)
    size, width, rows = X.shape[1], padded(X.shape[1]), (codes, n_classes, weights)
    weight, cells = _summarise(X, Reading(), _Welford(width), 2 * width, rows, n_jobs)
    with np.errstate(over="ignore", invalid="ignore"):
        return pool(ClassMoments(weight, cells[:, :, :size], cells[:, :, width : width + size]))


def class_tallies(
    X: Any, codes: Any, n_classes: int, weights: Any = None, n_jobs: int | None = None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each class's weight and, for each column, that of its categories (classes, size).

    A category is the whole part of an entry. The pass is repeated only if a sample of the rows
    suggested too few categories.
    """
    X, rows = _checked(X), (codes, n_classes, weights)
    size, width = X.shape[1], padded(X.shape[1])
    sample = X[:: X.shape[0] // _SAMPLED_ROWS + 1].max(axis=0).astype(np.float64)
    lasts = np.floor(2 * np.nan_to_num(sample).clip(0, 4096) + 1)
    while True:
        ends = width + np.cumsum(lasts + 1).astype(np.int64)
        firsts = np.append(width, ends[:-1])
        summary = _Tallies(width, firsts, lasts)
        weight, cells = _summarise(X, Reading(least=0), summary, int(ends[-1]), rows, n_jobs)
        largest = np.floor(cells[:, :, :size].max(axis=(0, 1)))
        if (largest <= lasts).all():
            break
        lasts = largest
        if n_classes * lasts.sum() > _MOST_CELLS:
            raise ValueError(
                f"Column {lasts.argmax()} has the category {lasts.max():.0f}, which is too large "
                "for a table of counts. Number each column's categories from zero."
            )
    counts, stops = cells.sum(axis=0), firsts + largest.astype(np.int64) + 1
    return weight.sum(axis=0), [counts[:, a:b].copy() for a, b in zip(firsts, stops, strict=True)]
