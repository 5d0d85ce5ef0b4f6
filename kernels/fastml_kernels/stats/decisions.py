"""From a model's scores for each class to probabilities or the best class, a block at a time.

A scorer is a plug-in whose `score(scratch, start, count, end)` scores `count` rows from `start`,
and may fetch ahead up to row `end`. It returns where the scores are in `scratch`, the step between
their rows, and whether the input was valid.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import SERIAL, inline, paced, parallel, threads
from fastml_kernels.runtime.arrays import CACHE_LINE
from fastml_kernels.runtime.vector import (
    convert,
    exp,
    gather,
    iota,
    lanes,
    like,
    load,
    log,
    mask_bits,
    maximum,
    minimum,
    splat,
    store,
    store_first,
    where,
)

RESULTS = SCORES, PROBABILITIES, LOG_PROBABILITIES, BEST = range(4)
_MOST_LANES = 16
_TASK_WORK = 4_000_000
_SERIAL_WORK = 400_000
_NO_LABELS = np.empty(0, np.intp)


class Plan(NamedTuple):
    """What a scorer needs and gives."""

    n_scores: int
    baseline: bool  # whether a class of score zero stands before the others
    block: int  # the most rows in a call
    room: int  # the scratch entries for each of them
    work: int  # the operations for each row
    dtype: np.dtype


@inline
def by_class(values: Any, at: int, stride: int, count: int, scores: Any) -> None:
    """Copy `count` rows into the columns of `scores`, of shape (classes, lanes)."""
    places = minimum(iota(np.int64, lanes(values)), count - 1) * stride + at
    for k in range(len(scores)):
        store(scores, k * lanes(values), gather(values, places + k))


@inline
def by_row(scores: Any, count: int, out: Any, at: int, stride: int) -> None:
    """Undo `by_class`, into a flat array."""
    for r in range(count):
        for k in range(len(scores)):
            out[np.uint64(at + r * stride + k)] = scores[np.uint64(k), np.uint64(r)]


@inline
def _finish(scores: Any, result: int, at: int, count: int, out: Any, best: Any) -> bool:
    """Write the result for one vector of rows; tell whether their highest scores are finite."""
    width, n_classes = lanes(scores), len(scores)
    highest = load(scores, 0)
    winner, invalid = like(highest, 0), ~(highest <= np.inf)
    for k in range(1, n_classes):
        score = load(scores, k * width)
        winner, highest = where(score > highest, k, winner), maximum(highest, score)
        invalid |= ~(score <= np.inf)
    if result == BEST and count == width:  # a masked store is slow on some CPUs
        store(best, at, convert(winner, best))
    elif result == BEST:
        store_first(best, at, count, convert(winner, best))
    else:
        if result != SCORES:
            mass, lowest = like(highest, 0), -80.0 if scores.itemsize == 4 else -700.0
            for k in range(n_classes):
                gap = load(scores, k * width) - highest
                odds = where(gap > lowest, exp(maximum(gap, lowest)), 0.0)
                store(scores, k * width, odds if result == PROBABILITIES else gap)
                mass += odds
            norm = 1.0 / mass if result == PROBABILITIES else log(mass)
            for k in range(n_classes):
                x = load(scores, k * width)
                store(scores, k * width, x * norm if result == PROBABILITIES else x - norm)
        by_row(scores, count, out, at * n_classes, n_classes)
    return mask_bits(invalid | ~(abs(highest) < np.inf)) == 0


@parallel
def _decide_rows(
    task: int, worker: int, scorer: Any, job: Any, memory: Any, out: Any, best: Any
) -> None:
    begin, end, task_rows, block, n_scores, baseline, result = job
    width, mine = lanes(memory), memory[worker]
    mine = mine[-np.int64(mine.ctypes.data) % CACHE_LINE // mine.itemsize :]
    n_classes = n_scores + baseline
    scores, scratch = mine[: n_classes * width].reshape(-1, width), mine[n_classes * _MOST_LANES :]
    stop = min(end, begin + (task + 1) * task_rows)
    for start in range(begin + task * task_rows, stop, block):
        n_rows = min(block, stop - start)
        at, stride, valid = scorer.score(scratch, start, n_rows, stop)
        for r in range(0, n_rows, width):
            count = min(width, n_rows - r)
            store(scores, 0, splat(convert(0, scores), lanes(memory)))
            by_class(scratch, at + r * stride, stride, count, scores[baseline:])
            valid &= _finish(scores, result, start + r, count, out, best)
        if not valid:
            raise FloatingPointError("A row is invalid, or too large for its scores to be finite.")


def decide(scorer: Any, plan: Plan, n_rows: int, result: int, n_jobs: int | None = None) -> Any:
    """Return one of `RESULTS`: class numbers (n_rows,) for `BEST`, else (n_rows, classes).

    Probabilities are the softmax of the scores, and ties go to the first class. Raises
    FloatingPointError for a row that is invalid or has no finite highest score.
    """
    n_scores, baseline, block, room, work, dtype = plan
    if result not in RESULTS:
        raise ValueError(f"result must be one of {RESULTS}, got {result!r}.")
    n_classes, block = n_scores + baseline, max(1, min(block, n_rows))
    size = (n_classes + 1) * _MOST_LANES + block * room
    best = np.empty(n_rows, np.intp) if result == BEST else _NO_LABELS
    out = np.empty(0 if result == BEST else n_rows * n_classes, dtype)
    settings = block, n_scores, int(baseline), result
    if n_rows * work < _SERIAL_WORK:
        memory = np.empty((1, size), dtype)
        _decide_rows(SERIAL, 1, scorer, (0, n_rows, n_rows, *settings), memory, out, best)
    else:
        step = block * (min(_TASK_WORK // work, n_rows // 8) // block + 1)
        with threads(n_jobs, n_rows * work / 2) as team:
            memory = np.empty((team.size, size), dtype)
            for start, stop in paced(n_rows, 16 * team.size * step):
                job = start, stop, step, *settings
                _decide_rows(team, -((start - stop) // step), scorer, job, memory, out, best)
    return best if result == BEST else out.reshape(n_rows, n_classes)
