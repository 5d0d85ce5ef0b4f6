"""Joint log densities: a start for each class, and one term for each entry of a row.

Classes lie in the vector lanes, so a term reads one row of a table for all of them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import aligned_empty, inline, plugin
from fastml_kernels.runtime.vector import load, prefetch, store
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.stats.bayes.reading import (
    PAD,
    DenseBlocks,
    Reading,
    SparseBlocks,
    as_read,
    is_valid,
    make_blocks,
    padded,
    rows_at_once,
)
from fastml_kernels.stats.decisions import Plan, decide

# Stands for the log of a zero chance, which would give NaN beside a count of zero.
IMPOSSIBLE = -1e6
_FLOAT64 = np.dtype(np.float64)
_AHEAD = 24  # entries


# A term's table has shape (classes / PAD, 1 + rows, PAD), and starts with the classes' constants.
@plugin
class _Product(NamedTuple):
    table: np.ndarray
    n_columns: int

    def add(self, score: Any, x: float, j: int, first: int) -> Any:
        return score + load(self.table, first + j * PAD, PAD) * x

    def accepts(self, rows: Any, count: int, stride: int) -> bool:
        return True


@plugin
class _Deviation(NamedTuple):
    """Each column has a row of means, and one of -1 / (2 variance)."""

    table: np.ndarray
    n_columns: int

    def add(self, score: Any, x: float, j: int, first: int) -> Any:
        gap = x - load(self.table, first + 2 * j * PAD, PAD)
        return score + gap * load(self.table, first + (2 * j + 1) * PAD, PAD) * gap

    def accepts(self, rows: Any, count: int, stride: int) -> bool:
        return True


@plugin
class _Lookup(NamedTuple):
    """Column j has the rows from firsts[j] to firsts[j + 1], one for each category."""

    table: np.ndarray
    n_columns: int
    firsts: np.ndarray

    def add(self, score: Any, x: float, j: int, first: int) -> Any:
        return score + load(self.table, first + (load_one(self.firsts, j) + np.int64(x)) * PAD, PAD)

    def accepts(self, rows: Any, count: int, stride: int) -> bool:
        unknown = 0
        for r in range(count):
            for j in range(self.n_columns):
                size = load_one(self.firsts, j + 1) - load_one(self.firsts, j)
                unknown += load_one(rows, r * stride + j) >= size
        return unknown == 0


class Model(NamedTuple):
    """A packed model, from `linear_model`, `gaussian_model` or `categorical_model`."""

    term: Any
    reading: Reading
    n_classes: int


@inline
def _score_tile(term: Any, rows: Any, at: int, stride: int, last: int, part: int) -> Any:
    """Score eight rows for `PAD` classes; rows past the `last` repeat it."""
    first = part * term.table.shape[1] * PAD + PAD
    a = b = c = d = e = f = g = h = load(term.table, first - PAD, PAD)
    p, q, r = min(1, last) * stride, min(2, last) * stride, min(3, last) * stride
    s, t = min(4, last) * stride, min(5, last) * stride
    u, v = min(6, last) * stride, min(7, last) * stride
    for j in range(term.n_columns):
        a = term.add(a, load_one(rows, at + j), j, first)
        b = term.add(b, load_one(rows, at + p + j), j, first)
        c = term.add(c, load_one(rows, at + q + j), j, first)
        d = term.add(d, load_one(rows, at + r + j), j, first)
        e = term.add(e, load_one(rows, at + s + j), j, first)
        f = term.add(f, load_one(rows, at + t + j), j, first)
        g = term.add(g, load_one(rows, at + u + j), j, first)
        h = term.add(h, load_one(rows, at + v + j), j, first)
    return a, b, c, d, e, f, g, h


@plugin
class _DenseScorer(NamedTuple):
    model: Model
    table: DenseBlocks

    def score(self, scratch: Any, start: int, count: int, end: int) -> Any:
        term, stride = self.model.term, -(-self.table.n_columns // PAD) * PAD
        out, width = -(-count // PAD) * PAD * stride, len(term.table) * PAD
        valid = self.table.read(self.model.reading, start, count, scratch, stride)
        if not (valid and term.accepts(scratch, count, stride)):
            raise FloatingPointError("An entry is invalid.")
        for r in range(0, count, PAD):
            for part in range(len(term.table)):
                tile = _score_tile(term, scratch, r * stride, stride, count - r - 1, part)
                for k in range(PAD):
                    store(scratch, out + (r + k) * width + part * PAD, tile[k])
        return out, width, True


@plugin
class _SparseScorer(NamedTuple):
    model: Model
    table: SparseBlocks

    def score(self, scratch: Any, start: int, count: int, end: int) -> Any:
        (term, reading, _), table, valid = self.model, self.table, True
        width, last = len(term.table) * PAD, np.uint64(max(len(table.columns), 1) - 1)
        for part in range(len(term.table)):
            first = part * term.table.shape[1] * PAD + PAD
            for r in range(count):
                score = load(term.table, first - PAD, PAD)
                for k in range(table.starts[start + r], table.starts[start + r + 1]):
                    soon = table.columns[min(k + np.uint64(_AHEAD), last)]
                    prefetch(term.table, first + np.int64(soon) * PAD)
                    x = np.float64(table.values[k])
                    valid &= is_valid(reading, x)
                    score = term.add(score, as_read(reading, x), np.int64(table.columns[k]), first)
                store(scratch, r * width + part * PAD, score)
        return 0, width, valid


def _table(starts: Any, rows: np.ndarray) -> np.ndarray:
    """Pack constants (classes,) and terms (classes, rows)."""
    n_classes, n_rows = rows.shape
    if np.shape(starts) != (n_classes,) or not rows.size:
        raise ValueError(f"Expected {n_classes} class constants and at least one column.")
    table = aligned_empty((padded(n_classes) // PAD, n_rows + 1, PAD), np.float64)
    table[-1] = 0
    for part, first in zip(table, range(0, n_classes, PAD), strict=True):
        mine = slice(first, min(first + PAD, n_classes))
        part[0, : mine.stop - first], part[1:, : mine.stop - first] = starts[mine], rows[mine].T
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
    """Score columns of categories, each with a table of shape (classes, categories)."""
    firsts = np.cumsum([0, *(part.shape[1] for part in log_chances)])
    rows = np.maximum(np.hstack(log_chances), IMPOSSIBLE)
    term = _Lookup(_table(log_priors, rows), len(log_chances), firsts)
    return Model(term, Reading(least=0.0), len(rows))


def predict(model: Model, X: Any, result: int, n_jobs: int | None = None) -> np.ndarray:
    """Return one of the results of `decide`. Sparse rows need a linear model."""
    table, width = make_blocks(X), padded(model.n_classes)
    n_rows, n_columns = table.n_rows, table.n_columns
    if n_columns != model.term.n_columns:
        raise ValueError(f"X has {n_columns} columns, but the model has {model.term.n_columns}.")
    work = width * (table.values.size // max(n_rows, 1) + 8) // 2
    if isinstance(table, DenseBlocks):
        block = rows_at_once(n_columns)
        # Scratch is filled for whole tiles of rows.
        room = (padded(n_columns) + width) * (1 if n_rows >= block else PAD)
        scorer: Any = _DenseScorer(model, table)
    elif isinstance(model.term, _Product) and not model.reading.threshold < 0:
        block, room, scorer = 256, width, _SparseScorer(model, table)
    else:
        raise ValueError("Sparse rows need a linear model, with a threshold that is not negative.")
    plan = Plan(model.n_classes, False, block, room, work, _FLOAT64)
    return decide(scorer, plan, n_rows, result, n_jobs)
