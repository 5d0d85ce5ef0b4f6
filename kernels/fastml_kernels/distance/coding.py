"""Coding rows for a screen: shift, scale, clip and round them, and measure what that loses."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.metrics import row_chunk
from fastml_kernels.distance.norms import CHUNK, merge_chunk
from fastml_kernels.runtime import Team, helper, parallel
from fastml_kernels.runtime.vector import load, maximum, minimum, splat, store, total

_SAMPLE = 255
_VALUES_PER_TASK = 1 << 17


class Coder(NamedTuple):
    """Maps a row x to clip((row_factor(x) x - centre) scale, low, high)."""

    metric: Any
    centre: np.ndarray  # padded with zeros to whole chunks
    scale: float
    low: float
    high: float


class CodedRow(NamedTuple):
    """Sums over one coded row."""

    squares: float
    sum: float
    rounding: float  # norm of the rounding error
    outside: float  # merged terms of what clipping cut off


def padded(n_features: int) -> int:
    """Round up to whole chunks."""
    return -(-n_features // CHUNK) * CHUNK


def make_coder(metric: Any, centre: np.ndarray, scale: float, low: float, high: float) -> Coder:
    """Return a `Coder`, padding the centre."""
    wide = np.zeros(padded(len(centre)))
    wide[: len(centre)] = centre
    return Coder(metric, wide, float(scale), float(low), float(high))


def unit_scale(magnitude: float) -> float:
    """Return the power of two, an exact factor, that brings a magnitude to just below one."""
    return math.ldexp(1.0, -min(max(math.frexp(min(magnitude, 1e308))[1], -1000), 1022))


def spaced_rows(X: np.ndarray, count: int = _SAMPLE) -> np.ndarray:
    """Return up to about `count` evenly spaced rows, in float64."""
    return X[:: max(1, len(X) // count) | 1].astype(np.float64)


def middle(rows: np.ndarray) -> np.ndarray:
    """Return a median of each column: a centre that outliers do not move."""
    return np.partition(rows, len(rows) // 2, axis=0)[len(rows) // 2]


@helper
def code_row(screen: Any, X: np.ndarray, i: int, codes: np.ndarray, slot: int) -> CodedRow:
    """Write X[i] to codes[slot] in the screen's format."""
    coder, norm = screen.coder, screen.coder.metric.norm
    factor = coder.metric.row_factor(X, i)
    squares = sums = rounding = outside = splat(0.0, CHUNK)
    for j in range(0, X.shape[1], CHUNK):
        exact = (row_chunk(X, i, j) * factor - load(coder.centre, j, CHUNK)) * coder.scale
        clipped = minimum(maximum(exact, coder.low), coder.high)
        code = screen.put(codes, slot * codes.shape[1], j, clipped)
        squares, sums = squares + code * code, sums + code
        rounding = norm.merge(rounding, norm.term(clipped - code))
        outside = norm.merge(outside, norm.term(exact - clipped))
    lost = norm.root(merge_chunk(norm, rounding))
    return CodedRow(total(squares), total(sums), lost, merge_chunk(norm, outside))


@parallel
def _widen(task: int, worker: int, metric: Any, X: np.ndarray, rows: int, box: np.ndarray) -> None:
    low, high = box[worker, 0], box[worker, 1]
    for i in range(task * rows, min(len(X), (task + 1) * rows)):
        factor = metric.row_factor(X, i)
        for j in range(0, X.shape[1], CHUNK):
            x = row_chunk(X, i, j) * factor
            store(low, j, minimum(load(low, j, CHUNK), x))
            store(high, j, maximum(load(high, j, CHUNK), x))


def bounding_box(team: Team, metric: Any, X: np.ndarray) -> np.ndarray:
    """Return the least and greatest of each column, (2, n_features), after the row factors."""
    n, d = X.shape
    box = np.empty((team.size, 2, padded(d) + 2 * CHUNK))  # threads share no cache line
    box[:, 0], box[:, 1] = np.inf, -np.inf
    rows = -(-_VALUES_PER_TASK // d)
    _widen(team, -(-n // rows), metric, X, rows, box)
    return np.array([box[:, 0, :d].min(axis=0), box[:, 1, :d].max(axis=0)])
