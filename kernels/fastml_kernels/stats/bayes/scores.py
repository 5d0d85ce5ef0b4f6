"""Joint log densities: a start for each class, and one term for each entry of a row.

Classes lie in the vector lanes, so a term reads one row of a table for all of them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import aligned_empty, inline, kernel, plugin
from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector import lanes, load, minimum, prefetch, store
from fastml_kernels.runtime.vector.flat import load_one, prefetch_far
from fastml_kernels.stats.bayes.reading import (
    PAD,
    DenseBlocks,
    Reading,
    SparseBlocks,
    as_read,
    is_valid,
    make_blocks,
    padded,
)
from fastml_kernels.stats.decisions import Plan, decide

# Stands for the log of a zero chance, which would give NaN beside a count of zero.
IMPOSSIBLE = -1e6
_FLOAT64 = np.dtype(np.float64)
_LANES = REGISTER_BYTES // 8
_HEIGHT = 6  # rows of a tile
_AHEAD = 24  # entries


# A term's table has a column for each class, padded to whole registers, and its first row holds
# the classes' constants. `add` takes the classes from `first` on, in `width` lanes.
@plugin
class _Product(NamedTuple):
    table: np.ndarray
    n_columns: int

    def add(self, score: Any, x: float, j: int, first: int, width: int) -> Any:
        return score + load(self.table, (j + 1) * self.table.shape[1] + first, width) * x


@plugin
class _Deviation(NamedTuple):
    """Each column has a row of means, and one of -1 / (2 variance)."""

    table: np.ndarray
    n_columns: int

    def add(self, score: Any, x: float, j: int, first: int, width: int) -> Any:
        at = (2 * j + 1) * self.table.shape[1] + first
        gap = x - load(self.table, at, width)
        return score + gap * load(self.table, at + self.table.shape[1], width) * gap


@plugin
class _Lookup(NamedTuple):
    """Column j has a row for each category from firsts[j] on; the last stands for all higher."""

    table: np.ndarray
    n_columns: int
    firsts: np.ndarray
    lasts: np.ndarray

    def add(self, score: Any, x: float, j: int, first: int, width: int) -> Any:
        row = load_one(self.firsts, j) + np.int64(minimum(x, load_one(self.lasts, j)))
        return score + load(self.table, row * self.table.shape[1] + first, width)


class Model(NamedTuple):
    """A packed model, from `linear_model`, `gaussian_model` or `categorical_model`."""

    term: Any
    reading: Reading
    n_classes: int


@inline
def _score_tile(term: Any, scratch: Any, rows: Any, out: Any, later: Any, width: int) -> int:
    """Score a tile's rows, (offset, step, last), for `width` classes, (offset, step, first).

    Meanwhile it fetches `later` entries, (array, offset, step), so that memory is never idle.
    """
    (at, stride, last), (to, step, first), (values, soon, pace) = rows, out, later
    a = b = c = d = e = f = load(term.table, first, width)
    p, q, r = min(1, last) * stride, min(2, last) * stride, min(3, last) * stride
    s, t = min(4, last) * stride, min(5, last) * stride
    for j in range(term.n_columns):
        prefetch_far(values, soon + j * pace)
        a = term.add(a, load_one(scratch, at + j), j, first, width)
        b = term.add(b, load_one(scratch, at + p + j), j, first, width)
        c = term.add(c, load_one(scratch, at + q + j), j, first, width)
        d = term.add(d, load_one(scratch, at + r + j), j, first, width)
        e = term.add(e, load_one(scratch, at + s + j), j, first, width)
        f = term.add(f, load_one(scratch, at + t + j), j, first, width)
    tile = a, b, c, d, e, f
    for k in range(_HEIGHT):
        store(scratch, to + k * step + first, tile[k])
    return width


@plugin
class _DenseScorer(NamedTuple):
    model: Model
    table: DenseBlocks

    def score(self, scratch: Any, start: int, count: int, end: int) -> Any:
        term, table = self.model.term, self.table
        stride, width = -(-table.n_columns // PAD) * PAD, term.table.shape[1]
        out = -(-count // PAD) * PAD * stride
        if not table.read(self.model.reading, start, count, scratch, stride):
            raise FloatingPointError("An entry is invalid.")
        size, pace = (0, 0) if table.by_column else (table.n_columns, _HEIGHT)
        for r in range(0, count, _HEIGHT):
            rows, first = (r * stride, stride, count - r - 1), 0
            later = table.values, (start + count + r) * size, pace
            while first < width:
                to = out + r * width, width, first
                if width - first > _LANES:
                    first += _score_tile(term, scratch, rows, to, later, lanes(scratch, 2))
                else:
                    first += _score_tile(term, scratch, rows, to, later, lanes(scratch))
        return out, width, True


@plugin
class _SparseScorer(NamedTuple):
    model: Model
    table: SparseBlocks

    def strip(self, i: int, first: int, out: Any, at: int, width: int) -> int:
        """Score row i for `width` classes from the `first`, with NaN for an invalid entry."""
        (term, reading, _), table = self.model, self.table
        last, score = np.uint64(max(len(table.columns), 1) - 1), load(term.table, first, width)
        poison = 0.0
        for k in range(table.starts[i], table.starts[i + 1]):
            soon = np.int64(table.columns[min(k + np.uint64(_AHEAD), last)]) + 1
            prefetch(term.table, soon * term.table.shape[1] + first)
            prefetch(term.table, soon * term.table.shape[1] + first + width - 1)
            x = np.float64(table.values[k])
            poison += x * 0.0
            score = term.add(score, as_read(reading, x), np.int64(table.columns[k]), first, width)
        store(out, at + first, score + poison)
        return width

    def score(self, scratch: Any, start: int, count: int, end: int) -> Any:
        width = self.model.term.table.shape[1]
        for r in range(count):
            first = 0
            while first < width:
                if width - first > 2 * _LANES:
                    first += self.strip(start + r, first, scratch, r * width, lanes(scratch, 3))
                else:
                    first += self.strip(start + r, first, scratch, r * width, lanes(scratch))
        return 0, width, True


@kernel
def best_of_few(model: Any, X: Any, best: Any) -> bool:
    """Write the best class of each of a few dense rows, or return False if they need `predict`."""
    term, reading, n_classes = model
    if X.shape[1] != term.n_columns or len(best) != len(X):
        return False
    for i in range(len(X)):
        highest = -np.inf
        for first in range(0, n_classes, _LANES):
            score = load(term.table, first, _LANES)
            for j in range(term.n_columns):
                x = np.float64(X[i, j])
                if not is_valid(reading, x):
                    return False
                score = term.add(score, as_read(reading, x), j, first, _LANES)
            for k in range(min(_LANES, n_classes - first)):
                if not score[k] <= highest:
                    best[i], highest = first + k, score[k]
                    if not highest < np.inf:
                        return False
        if highest == -np.inf:
            return False
    return True


def _table(starts: Any, rows: np.ndarray) -> np.ndarray:
    """Pack constants (classes,) and terms (classes, rows)."""
    n_classes, n_rows = rows.shape
    if np.shape(starts) != (n_classes,) or not rows.size:
        raise ValueError(f"Expected {n_classes} class constants and at least one column.")
    table = aligned_empty((n_rows + 1, -(-n_classes // _LANES) * _LANES), np.float64)
    table[:, n_classes:], table[0, :n_classes], table[1:, :n_classes] = 0, starts, rows.T
    return table


def linear_model(starts: Any, slopes: Any, threshold: float = math.nan) -> Model:
    """Score starts + X @ slopes.T, where X is compared with `threshold` unless that is NaN."""
    slopes = np.asarray(slopes)
    term = _Product(_table(starts, slopes), slopes.shape[1])
    return Model(term, Reading(float(threshold)), len(slopes))


def gaussian_model(log_priors: Any, means: Any, variances: Any) -> Model:
    """Score independent normal columns, of shapes (classes, columns) and positive variance."""
    starts = log_priors - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
    rows = np.stack([means, -0.5 / variances], axis=2).reshape(len(means), -1)
    return Model(_Deviation(_table(starts, rows), np.shape(means)[1]), Reading(), len(means))


def categorical_model(log_priors: Any, log_chances: list[np.ndarray]) -> Model:
    """Score columns of categories, each by a table (classes, categories) that ends with "other"."""
    sizes = np.array([part.shape[1] for part in log_chances])
    if not sizes.all():
        raise ValueError("Each column needs at least one category.")
    rows = np.maximum(np.hstack(log_chances), IMPOSSIBLE)
    term = _Lookup(_table(log_priors, rows), len(sizes), sizes.cumsum() - sizes + 1, sizes - 1.0)
    return Model(term, Reading(least=0.0), len(rows))


def predict(model: Model, X: Any, result: int, n_jobs: int | None = None) -> np.ndarray:
    """Return one of the results of `decide`. Sparse rows need a linear model."""
    table, width = make_blocks(X), model.term.table.shape[1]
    n_rows, n_columns = table.n_rows, table.n_columns
    if n_columns != model.term.n_columns:
        raise ValueError(f"X has {n_columns} columns, but the model has {model.term.n_columns}.")
    work = width * (table.values.size // max(n_rows, 1) + 8) // 2
    if isinstance(table, DenseBlocks):
        block = 8 * _HEIGHT if n_columns + width <= 80 else 4 * _HEIGHT
        # Scratch is filled for whole tiles of rows.
        room = (padded(n_columns) + width) * (1 if n_rows >= block else PAD)
        scorer: Any = _DenseScorer(model, table)
    elif isinstance(model.term, _Product) and not model.reading.threshold < 0:
        block, room, scorer = 256, width, _SparseScorer(model, table)
    else:
        raise ValueError("Sparse rows need a linear model, with a threshold that is not negative.")
    plan = Plan(model.n_classes, False, block, room, work, _FLOAT64)
    return decide(scorer, plan, n_rows, result, n_jobs)
