"""Scores X @ coef.T + intercept of a fitted model, summed in float64, and what they decide."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import frozen, helper, inline, kernel, parallel, plugin, threads
from fastml_kernels.stats.blocks import row_blocks
from fastml_kernels.stats.decisions import BEST, SCORES, Plan, decide
from fastml_kernels.stats.products import PAD, clear, zeros
from fastml_kernels.stats.rows import DenseRows, Rows, make_rows, output_stride

_TILE = 32
_AHEAD = 16
_LEAST_TILED_OUTPUTS = 3
_CACHED = 2**19  # values of a table that needs no prefetching
_RUN = 2048  # rows whose single scores stay in the first-level cache
_NARROW = 6  # columns, below which it pays to go down each in turn


@inline(reassociate=True)
def _score(row: Any, coef: Any, intercept: Any, k: int) -> float:
    score = 0.0
    for j in range(len(row)):
        score += np.float64(row[j]) * coef.flat[k * len(row) + j]
    return score + intercept.flat[k]


@inline
def _fit_together(X: Any, coef: Any, intercept: Any) -> bool:
    return coef.shape[-1] == X.shape[1] and coef.size == intercept.size * X.shape[1]


@kernel
def score_few(X: Any, coef: Any, intercept: Any, out: Any) -> bool:
    """Score a small array on this thread. Return False if a shape is off or a score not finite."""
    if not _fit_together(X, coef, intercept) or out.size != len(X) * intercept.size:
        return False
    size = 0.0
    for i in range(len(X)):
        for k in range(intercept.size):
            score = _score(X[i], coef, intercept, k)
            out.flat[i * intercept.size + k] = score
            size += abs(score)
    return size < np.inf


@kernel
def classify_few(X: Any, coef: Any, intercept: Any, best: Any) -> bool:
    """Like `score_few`, but write each row's class. One score stands for class 1 against 0."""
    if not _fit_together(X, coef, intercept) or len(best) != len(X):
        return False
    size, is_binary = 0.0, intercept.size == 1
    for i in range(len(X)):
        best[i], highest = 0, 0.0 if is_binary else -np.inf
        for k in range(intercept.size):
            score = _score(X[i], coef, intercept, k)
            size += abs(score)
            if score > highest:
                best[i], highest = k + is_binary, score
    return size < np.inf


@plugin
class _RowScorer(NamedTuple):
    rows: Any
    point: np.ndarray  # (outputs, width)
    looks_ahead: bool

    @helper
    def score(self, scratch: Any, start: int, count: int, end: int) -> tuple[int, int, bool]:
        size, n_outputs = 0.0, len(self.point)
        for r in range(count):
            if self.looks_ahead:
                self.rows.prefetch(min(start + r + _AHEAD, end - 1))
            for k in range(n_outputs):
                score = self.rows.dot(start + r, self.point[k])
                scratch[r * n_outputs + k] = score
                size += abs(score)
        return 0, n_outputs, size < np.inf


@plugin
class _TileScorer(NamedTuple):
    rows: Any
    matrix: np.ndarray  # (width, padded outputs)
    panel_width: int

    @helper
    def score(self, scratch: Any, start: int, count: int, end: int) -> tuple[int, int, bool]:
        stride, size = self.matrix.shape[1], 0.0
        chosen, rest = scratch[:count].view(np.int64), scratch[_TILE * (stride + 1) :]
        scores = scratch[_TILE : _TILE * (stride + 1)].reshape(_TILE, stride)
        panel = rest[: _TILE * self.panel_width].reshape(_TILE, self.panel_width)
        for r in range(count):
            chosen[r] = start + r
        clear(scores)
        self.rows.multiply(chosen, self.matrix, panel, scores)
        for r in range(count):
            self.rows.prefetch(min(start + _TILE + r, end - 1))
            size += abs(scores[r, 0])
        return _TILE, stride, size < np.inf


@plugin
class _ColumnScorer(NamedTuple):
    """Adds one column after another to a single score for each row, in either storage order."""

    values: np.ndarray  # flat
    row_step: int
    column_step: int
    coef: np.ndarray
    intercept: float

    @helper(reassociate=True)
    def score(self, scratch: Any, start: int, count: int, end: int) -> tuple[int, int, bool]:
        size, n, step = 0.0, np.uint64(count), np.uint64(self.row_step)
        for r in range(n):
            scratch[r] = self.intercept
        for j in range(len(self.coef)):
            column, factor = (
                self.values[start * self.row_step + j * self.column_step :],
                self.coef[j],
            )
            if self.row_step == 1:  # this loop becomes vector code
                for r in range(n):
                    scratch[r] += column[r] * factor
            else:
                for r in range(n):
                    scratch[r] += column[r * step] * factor
        for r in range(n):
            size += abs(scratch[r])
        return 0, 1, size < np.inf


@parallel
def _score_runs(task: int, _: int, scorer: Any, as_classes: bool, out: Any) -> None:
    for start in range(task * 2 * _RUN, min((task + 1) * 2 * _RUN, len(out)), _RUN):
        run = out[start : start + _RUN]
        if not scorer.score(run, start, len(run), len(out))[2]:
            raise FloatingPointError("A row is invalid, or too large for its score to be finite.")
        classes = run.view(np.int64)
        for r in range(np.uint64(len(run) if as_classes else 0)):
            classes[r] = run[r] > 0


def _decide_one(scorer: Any, n_rows: int, work: int, result: int, n_jobs: int | None) -> np.ndarray:
    """Return a result for a single output. Scores and classes need no more than the scorer."""
    if result not in (SCORES, BEST):
        plan = Plan(1, True, _RUN // 4, 1, work, np.dtype(np.float64))
        return decide(scorer, plan, n_rows, result, n_jobs)
    out = np.empty(n_rows)
    with threads(n_jobs, n_rows * work / 4) as team:  # a product takes a fraction of a cycle
        _score_runs(team, -(-n_rows // (2 * _RUN)), scorer, result == BEST, out)
    return out.view(np.int64) if result == BEST else out[:, None]


def _check_shapes(coef: np.ndarray, intercept: Any, n_columns: int) -> None:
    if coef.ndim != 2 or coef.shape[1] != n_columns or np.size(intercept) not in (1, len(coef)):
        raise ValueError(
            f"Expected coefficients for {n_columns} features with an intercept for each output, "
            f"got the shapes {coef.shape} and {np.shape(intercept)}."
        )


def linear_scores(
    rows: Rows, coef: Any, intercept: Any, result: int = SCORES, n_jobs: int | None = None
) -> np.ndarray:
    """Return (rows, outputs) scores of `coef`, (outputs, columns), or another `decisions` result.

    The rows' bias must be one. For classes, a single output stands for class 1 against class 0.
    Raises FloatingPointError if a score is not finite.
    """
    coef, d, width = np.asarray(coef), rows.n_columns, len(rows.center)
    _check_shapes(coef, intercept, d)
    n_outputs = len(coef)
    scorer: Any
    if n_outputs >= _LEAST_TILED_OUTPUTS and rows.values.size > 4 * d:
        matrix = zeros(width, output_stride(rows, n_outputs))
        point, scorer = matrix.T, _TileScorer(rows, matrix, width * isinstance(rows, DenseRows))
        room = 1 + matrix.shape[1] + scorer.panel_width
    else:
        point = zeros(n_outputs, width)
        scorer, room = _RowScorer(rows, point, rows.values.size > _CACHED), n_outputs
    point[:n_outputs, :d], point[:n_outputs, d] = coef, intercept
    work = int((rows.values.size / max(rows.n_rows, 1) + PAD) * (1 + n_outputs / PAD))
    if n_outputs == 1:
        return _decide_one(scorer, rows.n_rows, work, result, n_jobs)
    # `decide` shortens the block of a short table, and a tile needs all of its room.
    room *= -(-_TILE // max(min(rows.n_rows, _TILE), 1))
    plan = Plan(n_outputs, False, _TILE, room, work, np.dtype(np.float64))
    return decide(scorer, plan, rows.n_rows, result, n_jobs)


def _suits_columns(X: Any) -> bool:
    if not (isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64) and X.flags.aligned):
        return False
    return X.shape[1] < _NARROW if X.flags.c_contiguous else X.flags.f_contiguous


def table_scores(
    X: Any, coef: Any, intercept: Any, result: int = SCORES, n_jobs: int | None = None
) -> np.ndarray:
    """Return `linear_scores` of a table of any dtype and layout, which is read in blocks.

    Scores and probabilities are float32 if both X and `coef` are.
    """
    is_narrow = X.dtype == coef.dtype == np.float32
    dtype = np.intp if result == BEST else np.float32 if is_narrow else np.float64
    if len(coef) == 1 and _suits_columns(X):
        _check_shapes(coef, intercept, X.shape[1])
        (n, d), values = X.shape, frozen(X.ravel("K"))
        steps: tuple[int, int] = (d, 1) if X.flags.c_contiguous else (1, n)
        scorer = _ColumnScorer(
            values, *steps, frozen(coef[0], np.float64), float(np.sum(intercept))
        )
        return _decide_one(scorer, n, d, result, n_jobs).astype(dtype, copy=False)
    out = np.empty(0, dtype)
    for span, block in row_blocks(X, n_jobs):
        part = linear_scores(make_rows(block, bias=1.0), coef, intercept, result, n_jobs)
        if len(part) == X.shape[0]:
            return part.astype(dtype, copy=False)
        if not span.start:
            out = np.empty((X.shape[0], *part.shape[1:]), dtype)
        out[span] = part
    return out
