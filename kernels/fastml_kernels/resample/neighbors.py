"""Bagged nearest neighbours from one search.

A bag's k nearest rows are the first k copies that it holds along the query's list of neighbours
among all rows. Bags walk down that list together, one in each vector lane.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.resample.draws import Sampler, draw_counts
from fastml_kernels.runtime import aligned_empty, frozen, helper, paced, parallel, threads
from fastml_kernels.runtime import vector as v

LANES = 32
_QUERIES = 16  # in one task
_U = np.uint64


class Copies(NamedTuple):
    """Each row's copies in each bag, up to k."""

    table: np.ndarray  # (n_groups, n_rows, LANES)
    n_bags: int
    k: int


class Answers(NamedTuple):
    """What each row adds to a bag's answer: `values[row, e]` in column `columns[row, e]`."""

    columns: np.ndarray
    values: np.ndarray
    width: int
    votes: bool  # whether a bag gives all to its first highest column


def make_answers(y: np.ndarray, n_classes: int = 0, votes: bool = False) -> Answers:
    """Describe class numbers (n_rows,) or, without `n_classes`, values (n_rows, ...)."""
    y = y.reshape(len(y), -1)
    if not n_classes:
        columns = np.broadcast_to(np.arange(y.shape[1]), y.shape)
        return Answers(frozen(columns, np.int32), frozen(y, np.float64), y.shape[1], False)
    if not 0 <= y.min() <= y.max() < n_classes:
        raise ValueError(f"y must hold class numbers below {n_classes}.")
    return Answers(frozen(y, np.int32), frozen(np.ones(y.shape)), n_classes, votes)


@parallel
def _count_group(
    group: int, worker: int, sampler: Sampler, bags: Any, scratch: Any, out: Any
) -> None:
    counts, table = scratch[worker], out.table[group]
    for lane in range(min(LANES, len(bags) - group * LANES)):
        draw_counts(sampler, bags[group * LANES + lane], counts)
        for row in range(_U(len(table))):
            table[row, _U(lane)] = min(counts[row], out.k)


def count_copies(sampler: Sampler, bags: np.ndarray, k: int, n_jobs: int | None = None) -> Copies:
    """Draw the numbered bags; they take a byte for each row while k is below 256."""
    shape = -(-len(bags) // LANES), sampler.n_rows, LANES
    copies = Copies(np.zeros(shape, np.uint8 if k < 256 else np.int32), len(bags), int(k))
    bags = frozen(bags, np.int64)
    with threads(n_jobs, work=4 * len(bags) * sampler.n_rows) as team:
        scratch = np.empty((team.size, sampler.n_rows + 16), np.int32)
        for start, stop in paced(shape[0], team.size * max(1, 10**6 // sampler.n_rows)):
            part = copies._replace(table=copies.table[start:stop])
            _count_group(team, stop - start, sampler, bags[start * LANES :], scratch, part)
    return copies


@helper
def _walk(table: Any, need: Any, rows: Any, odds: Any, answers: Answers, sums: Any) -> bool:
    """Write a group of bags' answers, then a line of ones for those that were asked.

    Returns False if the list ends before every bag has its neighbours.
    """
    mass, zero = v.splat(0.0, LANES), v.splat(0.0, LANES)
    for column in range(answers.width):
        v.store(sums, column * LANES, zero)
    for j in range(len(rows)):
        row, weight = _U(rows[j]), odds[j]
        if j and odds[j - 1] == np.inf > weight:  # rows at distance zero leave others no say
            need = v.where(mass > 0.0, 0, need)
        taken = v.minimum(need, v.convert(v.load(table, row * _U(LANES), LANES), np.int32))
        need -= taken
        share = v.convert(taken, np.float64) * (weight if weight < np.inf else 1.0)
        mass += share
        for e in range(answers.values.shape[1]):
            at = answers.columns[row, e] * LANES
            v.store(sums, at, v.load(sums, at, LANES) + share * answers.values[row, e])
        if not v.mask_bits(need > 0):
            break
    asked = v.where(mass > 0.0, v.splat(1.0, LANES), 0.0)
    v.store(sums, answers.width * LANES, asked)
    if answers.votes:
        most = zero
        for column in range(answers.width):
            most = v.maximum(most, v.load(sums, column * LANES, LANES))
        for column in range(answers.width):
            vote = v.where(v.load(sums, column * LANES, LANES) == most, asked, 0.0)
            v.store(sums, column * LANES, vote)
            asked -= vote
    else:
        mass = v.where(mass > 0.0, mass, 1.0)
        for column in range(answers.width):
            v.store(sums, column * LANES, v.load(sums, column * LANES, LANES) / mass)
    return not v.mask_bits(need > 0)


@helper
def _summarize(sums: Any, out: Any) -> None:
    """Write each column's mean and squared deviations over the bags that were asked."""
    width = sums.shape[1] - 1
    count = v.splat(0.0, LANES)
    for group in range(len(sums)):
        count += v.load(sums[group], width * LANES, LANES)
    out[0] = v.total(count)
    for column in range(width):
        total = squares = v.splat(0.0, LANES)
        for group in range(len(sums)):
            total += v.load(sums[group], column * LANES, LANES)
        mean = v.total(total) / max(out[0], 1.0)
        for group in range(len(sums)):
            gap = v.load(sums[group], column * LANES, LANES) - mean
            squares += gap * gap * v.load(sums[group], width * LANES, LANES)
        out[1 + column], out[1 + width + column] = mean, v.total(squares)


@parallel
def _tally(
    task: int, worker: int, copies: Copies, answers: Answers, found: Any, scratch: Any, out: Any
) -> None:
    (rows, odds, own), sums = found, scratch[worker]
    for query in range(task * _QUERIES, min(len(rows), (task + 1) * _QUERIES)):
        is_complete = True
        for group in range(len(sums)):
            table, exists = (
                copies.table[group],
                v.iota(np.int32, LANES) < copies.n_bags - group * LANES,
            )
            need = v.where(exists, v.splat(np.int32(copies.k), LANES), 0)
            if len(own):
                need = v.where(v.load(table, own[query] * LANES, LANES) == 0, need, 0)
            is_complete &= _walk(table, need, rows[query], odds[query], answers, sums[group])
        _summarize(sums, out[query])
        if not is_complete:
            out[query, 0] = -1.0


def tally_neighbors(
    copies: Copies,
    answers: Answers,
    rows: np.ndarray,
    odds: np.ndarray,
    own: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return, for each query, how many bags answer, their mean, and their squared deviations.

    `rows` (n_queries, m) lists neighbours from the nearest on, and `odds` their weights, of which
    infinite ones outweigh all others. With `own`, the queries' own row numbers, only bags without
    that row answer. The result is (n_queries, 1 + 2 * width), with a count of -1 where some bag
    needs a longer list.
    """
    n_groups, n_rows, _ = copies.table.shape
    found = (
        frozen(rows, np.int64),
        frozen(odds, np.float64),
        frozen([] if own is None else own, np.int64),
    )
    if rows.ndim != 2 or odds.shape != rows.shape or len(found[2]) not in (0, len(rows)):
        raise ValueError("rows, odds and own must have an entry for each query.")
    numbers = (part for part in (found[0], found[2]) if part.size)
    if len(answers.values) != n_rows or any(p.min() < 0 or p.max() >= n_rows for p in numbers):
        raise ValueError(f"The neighbours and the answers must be those of {n_rows} rows.")
    out = np.empty((len(rows), 1 + 2 * answers.width))
    with threads(n_jobs, work=10 * n_groups * (rows.size + out.size)) as team:
        scratch = aligned_empty((team.size, n_groups, answers.width + 1, LANES), np.float64)
        _tally(team, -(-len(rows) // _QUERIES), copies, answers, found, scratch, out)
    return out
