"""Nearest centres of dense rows, skipping the work that bounds rule out.

Each row keeps an upper bound on the distance to its centre and, for each group of centres, a
lower bound on the distance to the others in it (Yinyang k-means; with one group, Hamerly's).
A group is ranked only for the rows whose bounds overlap there. Where float32 cannot tell the best
centre from the next, float64 decides.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.kmeans.points import EIGHT, DensePoints
from fastml_kernels.distance.kmeans.ranking import CodedCentres, RowPanel, rank
from fastml_kernels.runtime import helper, inline, parallel
from fastml_kernels.runtime.vector import (
    count_bits,
    gather,
    iota,
    lanes,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    splat,
    sqrt,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.packing import compress

_U = np.uint64
MOST_GROUPS = 16
UP, _DOWN = 1 + 2.0**-21, 1 - 2.0**-21  # cover float32 rounding
_UNDERFLOW = 1e-30
_TURNING_COST = 10  # of bringing a row into the tile, in centres
_AHEAD, _REST = 8, 3


class Centres(NamedTuple):
    """What one pass knows of the centres."""

    coded: CodedCentres
    table: np.ndarray  # by slot, like the next two
    labels: np.ndarray
    slack: np.ndarray  # doubt |c|^2
    slots: np.ndarray  # by label, like the next two
    groups: np.ndarray
    drifts: np.ndarray  # scaled distances moved since the last pass
    group_drifts: np.ndarray


class Pass(NamedTuple):
    """One assignment of the rows, a block at a time."""

    points: DensePoints
    centres: Centres
    labels: np.ndarray  # padded to whole blocks
    bounds: np.ndarray  # (blocks or workers, groups + 1, block): the lower bounds, then the upper
    kept: bool  # bounds last from pass to pass
    fresh: bool  # they hold nothing yet
    rests: np.ndarray  # (blocks,), passes to go before tightening is tried again
    panel: RowPanel
    values: np.ndarray  # (workers, 2 groups + 1, block), from `rank`
    lists: np.ndarray  # (workers, groups + 1, block and a vector)


@helper
def _loosen(job: Pass, bounds: np.ndarray, labels: np.ndarray, count: int, floors: Any) -> None:
    """Widen the bounds by the centres' moves; put each row's least lower bound in `floors`."""
    n_groups, size = len(bounds) - 1, bounds.shape[1]
    for at in range(0, count, lanes(bounds)):
        drift = gather(job.centres.drifts, load(labels, at))
        store(bounds, n_groups * size + at, (load(bounds, n_groups * size + at) + drift) * UP)
        floor = splat(np.float32(np.inf), lanes(bounds))
        for group in range(n_groups):
            lower = (load(bounds, group * size + at) - job.centres.group_drifts[_U(group)]) * _DOWN
            store(bounds, group * size + at, lower)
            floor = minimum(floor, lower)
        store(floors, at, floor)


@helper
def _list_overlaps(lower: np.ndarray, upper: np.ndarray, count: int, out: np.ndarray) -> int:
    listed = 0
    for at in range(0, count, lanes(lower)):
        rows = iota(np.int32, lanes(lower)) + at
        overlap = ~(load(lower, at) > load(upper, at)) & (rows < count)
        store(out, listed, compress(overlap, rows))
        listed += count_bits(mask_bits(overlap))
    return listed


@helper
def _tighten(job: Pass, top: int, bounds: np.ndarray, floors: np.ndarray, rows: np.ndarray) -> int:
    """Measure rows to their own centres; list anew those still in doubt, own groups opened."""
    centres, listed = job.centres, 0
    for at in range(len(rows)):
        job.points.prefetch(top + rows[_U(min(at + _AHEAD, len(rows) - 1))])
        row = rows[_U(at)]
        label = _U(job.labels[_U(top + row)])
        squares = job.points.to_one(top + row, centres.table, np.int64(centres.slots[label]))
        upper = sqrt(np.float32(squares * centres.coded.scale**2 + _UNDERFLOW)) * np.float32(UP)
        settled, own = floors[_U(row)] > upper, _U(centres.groups[label])
        bounds[_U(len(bounds) - 1), _U(row)] = upper
        bounds[own, _U(row)] = where(settled, bounds[own, _U(row)], 0.0)
        rows[_U(listed)] = row
        listed += not settled
    return listed


@helper
def _decide(job: Pass, top: int, row: int, bounds: np.ndarray, leading: int) -> bool:
    """Find a row's centre in float64, among the groups still open; tell whether there is one."""
    centres, coded, n_groups = job.centres, job.centres.coded, len(bounds) - 1
    best, runner, label, own = math.inf, math.inf, 0, 0
    for group in range(n_groups):
        if group != leading and bounds[group, row] > bounds[n_groups, row]:
            continue
        first, second, slot = math.inf, math.inf, group * coded.group_size
        stop = min(coded.n_centres, slot + coded.group_size)
        for start in range(group * coded.group_size, stop, EIGHT):
            squares = job.points.to_eight(top + row, centres.table, start)
            for lane in range(min(EIGHT, stop - start)):
                slot = where(squares[lane] < first, start + lane, slot)
                second = minimum(second, maximum(first, squares[lane]))
                first = minimum(first, squares[lane])
        bounds[group, row] = sqrt(first) * coded.scale * _DOWN - _UNDERFLOW
        if first < best or (first == best and centres.labels[slot] < label):
            best, runner, label, own = first, second, centres.labels[slot], group
    bounds[own, row] = sqrt(runner) * coded.scale * _DOWN - _UNDERFLOW
    bounds[n_groups, row] = sqrt(best) * coded.scale * UP + _UNDERFLOW
    job.labels[top + row] = label
    return best < math.inf


@inline
def _was_ranked(bounds: np.ndarray, at: int, upper: Any, active: Any, everything: bool) -> Any:
    return where(everything, active, active & ~(load(bounds, at) > upper))


@helper
def _conclude(job: Pass, top: int, count: int, bounds: Any, values: Any, everything: bool) -> int:
    """Turn the ranked values into labels and bounds; return how many rows have no centre."""
    centres, coded, lost = job.centres, job.centres.coded, 0
    n_groups, size, side = len(bounds) - 1, bounds.shape[1], lanes(bounds)
    tag_error = (coded.place_mask + 8) * 2.0**-22
    for at in range(0, count, side):
        upper = load(bounds, n_groups * size + at)
        best = runner = floor = splat(np.float32(np.inf), side)
        for group in range(n_groups):
            floor = minimum(floor, load(bounds, group * size + at))
        active = ~(floor > upper) & (iota(np.int32, side) < count - at)
        if not mask_bits(active):
            continue
        own = splat(np.int32(0), side)
        for group in range(n_groups):
            ranked = _was_ranked(bounds, group * size + at, upper, active, everything)
            first = where(ranked, load(values, 2 * group * size + at), np.inf)
            second = where(ranked, load(values, (2 * group + 1) * size + at), np.inf)
            runner = minimum(minimum(runner, second), maximum(best, first))
            own, best = where(first < best, group, own), minimum(best, first)
        slot = own * coded.group_size + (reinterpret(best, np.int32) & coded.place_mask)
        doubt = load(values, 2 * n_groups * size + at) * (2.5 * coded.doubt) + _UNDERFLOW
        most = best + abs(best) * tag_error + doubt + gather(centres.slack, slot)
        for group in range(n_groups):
            ranked = _was_ranked(bounds, group * size + at, upper, active, everything)
            first = load(values, 2 * group * size + at)
            value = where(own == group, load(values, (2 * group + 1) * size + at), first)
            lower = sqrt(
                maximum(splat(np.float32(0), side), value * (2 - 2 * tag_error) - _UNDERFLOW)
            )
            store(bounds, group * size + at, where(ranked, lower, load(bounds, group * size + at)))
        store(bounds, n_groups * size + at, where(active, sqrt(2 * most) * UP, upper))
        label = where(active, gather(centres.labels, slot), load(job.labels, top + at))
        store(job.labels, top + at, label)
        unclear = mask_bits(active & ~(runner * (1 - tag_error) > most))
        while unclear:
            lane = lowest_bit(unclear)
            lost += not _decide(job, top, at + lane, bounds, np.int64(own[lane]))
            unclear &= unclear - _U(1)
    return lost


@parallel
def assign_blocks(task: int, worker: int, job: Pass, first_block: int, lost: np.ndarray) -> None:
    """Relabel the rows of one block; count in `lost` those with no finite distance."""
    bounds = job.bounds[first_block + task if job.kept else worker]
    values, lists, coded = job.values[worker], job.lists[worker], job.centres.coded
    n_groups, top = len(bounds) - 1, (first_block + task) * bounds.shape[1]
    X = job.points.X[top : top + bounds.shape[1]]
    floors, upper, active = values[0], bounds[n_groups], lists[n_groups]
    if job.fresh:
        for at in range(0, bounds.size, lanes(bounds)):
            store(bounds, at, splat(np.float32(0), lanes(bounds)))
    _loosen(job, bounds, job.labels[top:], len(X), floors)
    n_active = _list_overlaps(floors, upper, len(X), active)
    counts, everything = stack_array(MOST_GROUPS, np.int64), job.fresh or n_groups == 1
    if job.rests[first_block + task]:
        job.rests[first_block + task] -= 1
        everything = True
    if not everything:
        plain_cost = n_active * (coded.n_centres + _TURNING_COST)
        n_active, needed = _tighten(job, top, bounds, floors, active[:n_active]), 0
        for group in range(n_groups):
            counts[group] = _list_overlaps(bounds[group], upper, len(X), lists[group])
            needed += counts[group] * (coded.group_size + _TURNING_COST)
        everything = needed > n_active * (coded.n_centres + _TURNING_COST)
        job.rests[first_block + task] = _REST * (needed > 0.85 * plain_cost)
    for group in range(1 if everything else n_groups):
        rows = active[:n_active] if everything else lists[group][: counts[group]]
        rank(
            X,
            rows,
            coded,
            (group, n_groups if everything else group + 1),
            job.panel,
            worker,
            values,
        )
    lost[first_block + task] = _conclude(job, top, len(X), bounds, values, everything)
