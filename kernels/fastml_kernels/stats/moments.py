"""Weighted means, variances and ranges of columns, as summaries of blocks that merge."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, inline, parallel, plugin, threads
from fastml_kernels.runtime.vector import load, maximum, minimum, store, where
from fastml_kernels.stats.products import PAD, zeros
from fastml_kernels.stats.rows import make_rows
from fastml_kernels.stats.tables import (
    as_table,
    count_blocks,
    present_rows,
    row_weights,
    typical_row,
)

_WEIGHT, _MISSING, _SUM, _SQUARES, _LOW, _HIGH = range(6)
_FIELDS = 6
_AHEAD = 8
_CACHED_COLUMNS = 512  # whose sums fit in the first-level cache
# A shift this many variances from the mean costs digits, and the pass is repeated from the mean.
WORST_SHIFT = 1e3


class Moments(NamedTuple):
    """Each field has one float64 entry for each column. NaN entries are left out."""

    weight: np.ndarray  # of the entries that count
    missing: np.ndarray  # the weight of the NaN entries
    mean: np.ndarray  # zero where the weight is
    squares: np.ndarray  # sum of weight * (x - mean)**2
    minimum: np.ndarray
    maximum: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """The weighted mean of the squared deviations."""
        return _ratio(self.squares, self.weight)

    def merge(self, other: "Moments") -> "Moments":
        """Return the summary of both sets of rows."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = _ratio(other.weight, weight)
        return Moments(
            weight,
            self.missing + other.missing,
            self.mean + share * gap,
            self.squares + other.squares + self.weight * share * gap * gap,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / np.where(b > 0, b, np.inf)


@inline
def _updated(sums: Any, x: Any, shift: Any, weight: float) -> Any:
    known = x == x  # noqa: PLR0124  false for NaN
    gap = where(known, x - shift, 0.0)
    return (
        sums[_WEIGHT] + where(known, weight, 0.0),
        sums[_MISSING] + where(known, 0.0, weight),
        sums[_SUM] + gap * weight,
        sums[_SQUARES] + gap * gap * weight,
        minimum(sums[_LOW], x),
        maximum(sums[_HIGH], x),
    )


@plugin
class _ByVector(NamedTuple):
    """Sums of dense rows, of shape (fields, columns), kept in registers over a few rows."""

    shift: np.ndarray

    def add(self, rows: Any, chosen: Any, weights: Any, out: Any) -> None:
        width = len(self.shift)
        for j in range(0, rows.n_columns, PAD):
            sums = (
                load(out, j, PAD),
                load(out, j + width, PAD),
                load(out, j + 2 * width, PAD),
                load(out, j + 3 * width, PAD),
                load(out, j + 4 * width, PAD),
                load(out, j + 5 * width, PAD),
            )
            for i in chosen:
                sums = _updated(sums, rows.part(i, j), load(self.shift, j, PAD), weights[i])
            for field in range(_FIELDS):
                store(out, j + field * width, sums[field])


@plugin
class _ByEntry(NamedTuple):
    """Sums of the stored entries of sparse rows, of shape (columns, fields)."""

    shift: np.ndarray

    def add(self, rows: Any, chosen: Any, weights: Any, out: Any) -> None:
        for i in chosen:
            for k in range(*rows.span(i)):
                j, x = rows.entry(i, k)
                s = out[j]
                sums = _updated((s[0], s[1], s[2], s[3], s[4], s[5]), x, self.shift[j], weights[i])
                for field in range(_FIELDS):
                    s[field] = sums[field]


@parallel
def _sum_blocks(
    task: int, worker: int, rows: Any, layout: Any, present: Any, weights: Any, out: Any
) -> None:
    mine = present[task * len(present) // len(out) : (task + 1) * len(present) // len(out)]
    group = _AHEAD if rows.n_columns > _CACHED_COLUMNS else _AHEAD // 2
    for start in range(0, len(mine), group):
        for i in mine[start + 2 * _AHEAD : start + 2 * _AHEAD + group]:
            rows.prefetch(i)
        layout.add(rows, mine[start : start + group], weights, out[task])


def _stored_moments(
    X: Any, shift: np.ndarray, present: np.ndarray, weights: np.ndarray, n_jobs: int | None
) -> Moments:
    rows, n_columns, sparse = make_rows(X), X.shape[1], scipy.sparse.issparse(X)
    width = len(rows.center)
    shape = (width, _FIELDS) if sparse else (_FIELDS, width)
    blocks = zeros(
        count_blocks(X.size, _FIELDS * width // 4 if sparse else 2 * _FIELDS * width), *shape
    )
    fields = blocks.transpose(2, 0, 1) if sparse else blocks.transpose(1, 0, 2)
    fields[_LOW], fields[_HIGH] = np.inf, -np.inf
    origin = zeros(width)
    origin[:n_columns] = shift
    layout = (_ByEntry if sparse else _ByVector)(frozen(origin))
    with threads(n_jobs, X.size) as team:
        _sum_blocks(team, len(blocks), rows, layout, present, weights, blocks)
    fields = fields[:, :, :n_columns]
    weight, missing, sums, squares = fields[:_LOW].sum(axis=1)
    gap = _ratio(sums, weight)
    return Moments(
        weight,
        missing,
        np.where(weight > 0, shift + gap, 0.0),
        np.maximum(squares - gap * sums, 0.0),
        fields[_LOW].min(axis=0),
        fields[_HIGH].max(axis=0),
    )


def _completed(found: Moments, X: Any, present: np.ndarray, weights: np.ndarray) -> Moments:
    """Make the constant columns exact, and add the zeros that a sparse table leaves out."""
    constant = found.minimum == found.maximum
    found.mean[constant], found.squares[constant] = found.minimum[constant], 0.0
    if not scipy.sparse.issparse(X):
        return found
    unstored = np.maximum(weights.sum() - found.weight - found.missing, 0.0)
    has_zeros = unstored > 0
    if unstored.min(initial=np.inf) < 1e-6 * weights.sum() and (weights != 1).any():  # rounding?
        columns = X.indices if len(present) == X.shape[0] else X[present].indices
        has_zeros = np.bincount(columns, minlength=X.shape[1]) < len(present)
    none, edge = np.zeros(X.shape[1]), np.where(has_zeros, 0.0, np.inf)
    return found.merge(Moments(unstored * has_zeros, none, none, none, edge, 0.0 - edge))


def column_moments(X: Any, weights: Any = None, n_jobs: int | None = None) -> Moments:
    """Summarise the columns of a dense or sparse table, in float64, over its weighted rows.

    A constant column has exactly its value as mean and no variance. Infinite entries show in the
    range and leave the mean and variance without meaning.
    """
    X = as_table(X, n_jobs)
    weights = row_weights(weights, X.shape[0])
    present = present_rows(weights)
    shift = typical_row(X, present)
    with np.errstate(invalid="ignore", over="ignore"):
        found = _stored_moments(X, shift, present, weights, n_jobs)
        varied, whole = found.minimum != found.maximum, _completed(found, X, present, weights)
        if (found.weight * (found.mean - shift) ** 2 > WORST_SHIFT * whole.squares)[varied].any():
            found = _stored_moments(X, found.mean, present, weights, n_jobs)
            whole = _completed(found, X, present, weights)
    return whole
