"""From a draft to the node format: pruning, thresholds, level sets, and the leaves' statistics."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, parallel
from fastml_kernels.runtime.calls import keep_small, refer
from fastml_kernels.runtime.random import random_uniform
from fastml_kernels.runtime.vector import reinterpret
from fastml_kernels.tree.nodes import FEATURE_SHIFT, MISSING_RIGHT, lay_out, store_levels
from fastml_kernels.tree.state import CENTRE, LEVELS
from fastml_kernels.tree.step import (
    DRAWN,
    FIRST,
    GAIN,
    LAST,
    ROW_ABOVE,
    ROW_BELOW,
    WORD,
    Batch,
    Scratch,
    worker_views,
)

_U = np.uint64
_AHEAD = 8  # splits whose rows are fetched in advance


class Packing(NamedTuple):
    """Room for the batch's trees. Tree t starts at `starts[t]`, and its leaves t further on."""

    starts: np.ndarray
    pool_starts: np.ndarray
    sizes: np.ndarray  # (n_trees, 3): rows, and then the splits and the pool words that it took
    nodes: np.ndarray
    pool: np.ndarray
    order: np.ndarray  # int32, scratch for each split
    spans: np.ndarray  # int32 (2, n_leaves): each leaf's first row, and the end of its rows
    members: np.ndarray  # uint32 zeros for each worker, a bit for each level


@helper
def _prune(links: np.ndarray, reals: np.ndarray, order: np.ndarray, price: float) -> None:
    """Cut off each subtree whose splits gain no more than `price` each, weakest first."""
    for i in range(len(order) - 1, -2, -1):
        place = order[i] if i >= 0 else len(links) - 1
        surplus = reals[place, GAIN] - price
        for side in range(2 if i >= 0 else 1):
            child = links[place, side]
            if child >= 0 and reals[child, GAIN] <= 0.0:
                links[place, side] = ~links[child, FIRST]
            elif child >= 0:
                surplus += reals[child, GAIN]
        reals[place, GAIN] = surplus


@inline
def _threshold(below: float, above: float, drawn: float) -> float:
    if np.isnan(below) or np.isnan(above):  # the split parts the missing rows from the rest
        return -np.inf if np.isnan(below) else np.inf
    middle = below * 0.5 + above * 0.5 if np.isnan(drawn) else drawn
    return middle if below <= middle < above else below


@parallel
def pack_drafts(
    tree: int,
    worker: int,
    cells: Any,
    traits: np.ndarray,
    batch: Batch,
    price: float,
    out: Packing,
) -> None:
    """Prune a tree at `price` for each leaf and unit of weight, and write it in the node format."""
    keep_small()
    links, reals, rows, first = (
        batch.links[tree],
        batch.reals[tree],
        batch.rows[tree],
        out.starts[tree],
    )
    nodes, order, pool = out.nodes[first:], out.order[first:], out.pool[out.pool_starts[tree] :]
    firsts, stops = out.spans[0, first + tree :], out.spans[1, first + tree :]
    n_splits = used = 0
    for again in range(1 if price > 0.0 else 0, -1, -1):
        n_splits = lay_out(links, np.int64(links[-1, 0]), nodes, order, firsts)
        if again:
            _prune(links, reals, order[:n_splits], price * batch.weight[tree])
    leaf = 0
    while leaf <= n_splits:
        stops[leaf] = firsts[leaf + 1] if leaf < n_splits else out.sizes[tree, 0]
        leaf += 1
    for split in range(n_splits):
        later = links[order[min(split + _AHEAD, n_splits - 1)]]
        for row in later[ROW_BELOW], later[ROW_ABOVE]:
            cells.foresee(row, later[WORD] >> FEATURE_SHIFT)
        place = order[split]
        word = links[place, WORD]
        feature = word >> FEATURE_SHIFT
        nodes[split, 1] |= word
        levels = traits[feature, LEVELS]
        if levels == 0:
            below = cells.at(links[place, ROW_BELOW], feature)
            above = cells.at(links[place, ROW_ABOVE], feature)
            nodes[split, 0] = reinterpret(_threshold(below, above, reals[place, DRAWN]), np.int64)
            continue
        members = out.members[worker, : max(2, (levels + 31) >> 5)]
        start, stop = links[place, FIRST], place + 1
        if not word & MISSING_RIGHT:
            start, stop = place + 1, links[place, LAST]
        for i in range(start, stop):
            level = np.int64(cells.at(rows[_U(i)], feature))
            members[_U(level >> 5)] |= 1 << (level & 31)
        used = store_levels(members, nodes[split], pool, used)
    out.sizes[tree, 1], out.sizes[tree, 2] = n_splits, used


class Summaries(NamedTuple):
    """Room for the statistics of ranges of rows. Tree t has those from `starts[t]` on."""

    starts: np.ndarray
    spans: np.ndarray  # int32 (n_ranges, 2)
    weight: np.ndarray
    impurity: np.ndarray  # for each unit of weight
    codes: np.ndarray  # as in `LeafShares`; empty if every range is to have a row of values
    values: np.ndarray
    filled: np.ndarray  # each tree's number of rows in `values`


@parallel
def summarise(
    tree: int, worker: int, targets: Any, batch: Batch, scratch: Scratch, out: Summaries
) -> None:
    """Describe the targets in each of a tree's ranges of rows."""
    keep_small()
    own_buffers, own_channels = worker_views(scratch, worker)
    buffers, channels = refer(own_buffers), refer(own_channels)
    payload, first, filled = batch.payload[tree], out.starts[tree], 0
    for at in range(first, out.starts[tree + 1]):
        summary = targets.describe(
            payload, np.int64(out.spans[at, 0]), np.int64(out.spans[at, 1]), channels, buffers
        )
        out.weight[at], out.impurity[at] = summary.weight, summary.impurity / summary.weight
        if len(out.codes) and summary.n_channels == 1:
            out.codes[at] = targets.column(channels.table, 0)
            continue
        if len(out.codes):
            out.codes[at] = ~filled
        for c in range(summary.n_channels):
            out.values[first + filled, targets.column(channels.table, c)] = channels.table[
                c, CENTRE
            ]
        filled += 1
    out.filled[tree] = filled


@parallel
def sample_leaves(
    tree: int,
    worker: int,
    batch: Batch,
    leaves: Summaries,
    seeds: np.ndarray,
    offsets: np.ndarray,
    picked: np.ndarray,
) -> None:
    """Fill `picked[offsets[leaf]:offsets[leaf + 1]]` with rows at even steps of the leaf's weight.

    The steps start at random, so each row's expected share of the sample is its share of weight.
    """
    keep_small()
    rows, weights, first = batch.rows[tree], batch.payload[tree, 0], leaves.starts[tree]
    for leaf in range(first, leaves.starts[tree + 1]):
        count, i = offsets[leaf + 1] - offsets[leaf], np.int64(leaves.spans[leaf, 0])
        if count:
            phase, passed = random_uniform(~seeds[tree], leaf - first), weights[i]
            for k in range(count):
                while (
                    passed <= (k + phase) * leaves.weight[leaf] / count
                    and i + 1 < leaves.spans[leaf, 1]
                ):
                    i += 1
                    passed += weights[i]
                picked[offsets[leaf] + k] = rows[i]
