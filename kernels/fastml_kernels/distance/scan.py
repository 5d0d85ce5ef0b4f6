"""The tile scan: every query against every panel, through a screen, into a collector."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.candidates import (
    OVERHANG,
    Search,
    append,
    empty_candidates,
    open_slot,
    settle,
)
from fastml_kernels.distance.tile import TILE_REGISTERS, TILE_ROWS, store_tile, sweep
from fastml_kernels.runtime import Team, helper, inline, parallel
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    lanes,
    load,
    lowest_bit,
    mask_bits,
    minimum,
    prefetch,
    shuffle,
    stack_array,
)

_U = np.uint64
_LARGEST_GROUP = 32 * TILE_ROWS  # queries that share a panel while it is in cache
_TILE_LANES = TILE_ROWS * 64


class ScanPlan(NamedTuple):
    """How a scan is cut into tasks: a group of queries against a part of the panels."""

    queries: np.ndarray
    group: int
    n_parts: int
    part_rows: int  # part p of query q goes to the collector's row q + p * part_rows
    stride: int
    budget: int


@inline
def _passes(x: Any, limit: Any, panels: np.ndarray) -> Any:
    """Tell, as 0 or 1, whether any lane is within the limit."""
    two, one = lanes(panels, 2), lanes(panels)
    pair = minimum(shuffle(x, x, 0, 1, two), shuffle(x, x, two, 1, two))
    least = minimum(shuffle(pair, pair, 0, 1, one), shuffle(pair, pair, one, 1, one))
    return _U(mask_bits(least <= limit) != 0)


@helper
def _list_hits(search: Search, slot: int, panel: int, tile: np.ndarray, offset: int) -> int:
    """Append the points of a panel that pass a slot's limit; return the list's length."""
    waiting, at = search.waiting, _U(slot)
    values, rows, count = waiting.values[at], waiting.rows[at], waiting.counts[at]
    one, width = lanes(values), lanes(tile, TILE_REGISTERS)
    for lane in range(0, width, one):
        value = convert(load(tile, offset + lane, one), values)
        row = iota(np.int32, one) + (panel * width + lane)
        passed = (value <= waiting.limits[at]) & (row < len(search.sieve.X))
        count = append(values, rows, count, passed, value, row)
    waiting.counts[at] = count
    return count


@parallel
def _scan(task: int, worker: int, search: Search, plan: ScanPlan, wasted: np.ndarray) -> None:
    screen, waiting, panels = search.screen, search.waiting, search.screen.panels
    group, part = divmod(task, plan.n_parts)
    queries = plan.queries[group * plan.group : (group + 1) * plan.group]
    first, shift = worker * plan.group, part * plan.part_rows
    for i in range(len(queries)):
        open_slot(search, first + i, queries[i], queries[i] + shift)
    tile, capacity = stack_array(_TILE_LANES, panels), waiting.rows.shape[1] - OVERHANG
    size, line = panels.shape[1] * panels.shape[2], 64 // panels.itemsize
    share = -(-size * TILE_ROWS // (len(queries) * line)) * line
    step, spent = plan.stride * plan.n_parts % len(panels), 0
    panel = part * plan.stride % len(panels)
    for _ in range(part, len(panels), plan.n_parts):
        following = panel + step - (len(panels) if panel + step >= len(panels) else 0)
        fetched = following * size
        prefetch(screen.starts, following * panels.shape[2])
        for top in range(0, len(queries), TILE_ROWS):
            for at in range(fetched, min(fetched + share, (following + 1) * size), line):
                prefetch(panels, at)
            fetched += share
            slot, limits = _U(first + top), waiting.limits
            values = sweep(screen, panel, waiting.codes, first + top)
            hits = (
                _passes(values[0], limits[slot], panels)
                | _passes(values[1], limits[slot + _U(1)], panels) << _U(1)
                | _passes(values[2], limits[slot + _U(2)], panels) << _U(2)
                | _passes(values[3], limits[slot + _U(3)], panels) << _U(3)
                | _passes(values[4], limits[slot + _U(4)], panels) << _U(4)
                | _passes(values[5], limits[slot + _U(5)], panels) << _U(5)
            )
            if not hits:
                continue
            store_tile(tile, values)
            while hits and top + lowest_bit(hits) < len(queries):
                row = lowest_bit(hits)
                hits &= hits - _U(1)
                i = top + row
                if _list_hits(search, first + i, panel, tile, row * panels.shape[2]) > capacity:
                    q = np.int64(queries[i])
                    spent += settle(search, worker, first + i, q, q + shift, capacity // 2)
        if spent > plan.budget:
            wasted[task] = spent
            return
        panel = following
    for i in range(len(queries)):
        q = np.int64(queries[i])
        spent += settle(search, worker, first + i, q, q + shift, 0)
        search.collector.end(q + shift)
    wasted[task] = spent


def _scattering_stride(count: int) -> int:
    """Return a stride that visits every panel once, in no order that sorted rows could follow."""
    stride = int(count * 0.618) + 1
    while math.gcd(stride, count) > 1:
        stride += 1
    return stride


def scan(team: Team, search: Any, queries: np.ndarray, k: int, n_parts: int, budget: float) -> bool:
    """Search (screen, sieve, collector) for the given rows of Q; k is zero for a radius.

    Returns False, with the work unfinished, if more than `budget` points were measured in vain.
    """
    screen, sieve, collector = search
    tasks_wanted = -(-team.size // n_parts)
    n_groups = -(-len(queries) // (_LARGEST_GROUP * tasks_wanted)) * tasks_wanted
    group = -(-len(queries) // (n_groups * TILE_ROWS)) * TILE_ROWS
    stride = _scattering_stride(len(screen.panels)) if k else 1
    plan = ScanPlan(
        queries, group, n_parts, len(sieve.Q) if k else 0, stride, int(min(budget, 2**62))
    )
    waiting = empty_candidates(screen, team.size * group, min(len(sieve.X), 96 + 3 * k))
    wasted = np.empty(-(-len(queries) // group) * n_parts, np.int64)
    _scan(team, len(wasted), Search(screen, sieve, collector, waiting), plan, wasted)
    return sum(wasted.tolist()) <= budget
