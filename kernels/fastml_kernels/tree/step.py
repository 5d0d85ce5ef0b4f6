"""One resumable step of growth: each task works through a stack of nodes until its budget ends.

A split is filed in the draft under the position of its last left row, which no other split of the
tree has, so tasks that share a tree need no common counter and their order leaves no trace.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, parallel
from fastml_kernels.runtime.calls import keep_small, refer
from fastml_kernels.runtime.vector import load, reinterpret, store
from fastml_kernels.tree.columns import list_rows
from fastml_kernels.tree.nodes import FEATURE_SHIFT, MISSING_RIGHT
from fastml_kernels.tree.rows import enter_block, leave_block, partition
from fastml_kernels.tree.search import child_seed, draw_seed, make_keys, search_node
from fastml_kernels.tree.state import (
    CUT_BITS,
    LEVELS,
    NO_GAIN,
    NO_TAG,
    SIGN,
    Buffers,
    Channels,
    Draw,
    Search,
    TreeNode,
    as_int,
)

# A waiting node. SLOT is 2 * its parent's place in the draft + its side.
TREE, START, STOP, DEPTH, SEED, SLOT, LOWER, UPPER = range(8)
RECORD = 8
STACK = 40  # the smaller child goes first, so a stack holds log2(rows) nodes
# A split in the draft: two children (a split's place, or ~first row of a leaf), and then
WORD, FIRST, LAST, ROW_BELOW, ROW_ABOVE = range(2, 7)
LINKS = 7
GAIN, DRAWN = range(2)
# What a task reports: nodes left on its stack, splits made, and a bound on their level sets' words
WAITING, SPLITS, SET_WORDS = range(3)
CANDIDATE = 24  # a split in a best-first heap: two nodes, its gain, its slot and its place
_GAIN, _SLOT, _PLACE = 16, 17, 18


class Limits(NamedTuple):
    max_features: int
    max_depth: int
    min_split: int
    min_leaf: int
    min_weight: float  # a share of the tree's weight
    min_gain: float  # for each unit of the tree's weight
    max_splits: int  # in best-first growth; 0 for depth-first
    monotonic: bool
    variants: int
    block_rows: int
    row_work: int  # the features that a node reads in each row


class Batch(NamedTuple):
    """The trees that grow together; the first axis is the tree."""

    rows: np.ndarray  # int32 (capacity,)
    payload: np.ndarray  # (1 + n_outputs, capacity)
    weight: np.ndarray
    features: np.ndarray  # int32
    links: np.ndarray  # int32 (capacity, LINKS); the last line's first child is the root
    reals: np.ndarray  # (capacity, 2)
    heap: np.ndarray  # (candidates, CANDIDATE); line 0 holds their number and the splits taken
    first_tree: int


class Scratch(NamedTuple):
    """Memory of the workers, along the first axis. See `Buffers`, `Channels` and `Draw`."""

    keys: np.ndarray
    picks: np.ndarray
    items: np.ndarray
    bins: np.ndarray
    sums: np.ndarray
    table: np.ndarray
    firsts: np.ndarray
    slots: np.ndarray
    order: np.ndarray
    constant: np.ndarray
    spare: np.ndarray
    values: np.ndarray
    members: np.ndarray
    marks: np.ndarray
    entries: np.ndarray
    block: np.ndarray
    layout: np.ndarray
    origins: np.ndarray


@inline
def worker_views(scratch: Scratch, w: int) -> tuple[Buffers, Channels]:
    """Return one worker's share of the scratch."""
    return (
        Buffers(
            scratch.keys[w], scratch.picks[w], scratch.items[w], scratch.bins[w], scratch.sums[w]
        ),
        Channels(scratch.table[w], scratch.firsts[w], scratch.slots[w]),
    )


@helper
def _move(source: np.ndarray, at: int, target: np.ndarray, to: int, count: int) -> None:
    for i in range(0, count, RECORD):
        store(target, to + i, load(source, at + i, RECORD))


@helper
def _offer(heap: np.ndarray, stack: np.ndarray, gain: float, slot: int, place: int) -> None:
    """Push a split, whose children are the two nodes of `stack`."""
    at = as_int(heap[0, 0]) + 1
    heap[0, 0] = at
    while at > 1 and heap[at >> 1, _GAIN] < gain:
        _move(heap, (at >> 1) * CANDIDATE, heap, at * CANDIDATE, CANDIDATE)
        at >>= 1
    _move(stack, 0, heap, at * CANDIDATE, 2 * RECORD)
    heap[at, _GAIN], heap[at, _SLOT], heap[at, _PLACE] = gain, slot, place


@helper
def _take_best(heap: np.ndarray, stack: np.ndarray, links: np.ndarray) -> None:
    """Make the best split part of the tree, and put its children on the empty stack."""
    slot, last, at = as_int(heap[1, _SLOT]), as_int(heap[0, 0]), 1
    links[slot >> 1, slot & 1] = heap[1, _PLACE]
    heap[0, 0], heap[0, 1] = last - 1, heap[0, 1] + 1
    _move(heap, CANDIDATE, stack, 0, 2 * RECORD)
    while 2 * at < last:
        child = 2 * at + (2 * at + 1 < last and heap[2 * at + 1, _GAIN] > heap[2 * at, _GAIN])
        if heap[child, _GAIN] <= heap[last, _GAIN]:
            break
        _move(heap, child * CANDIDATE, heap, at * CANDIDATE, CANDIDATE)
        at = child
    _move(heap, last * CANDIDATE, heap, at * CANDIDATE, CANDIDATE)


@inline
def _as_node(summary: Any, record: np.ndarray, limits: Limits, tree_weight: float) -> TreeNode:
    binade = reinterpret(reinterpret(summary.impurity, np.int64) & 0x7FF << 52, np.float64)
    rounder = binade * (1.5 * 2.0**12)
    return TreeNode(
        as_int(record[START]),
        as_int(record[STOP] - record[START]),
        summary.weight,
        summary.n_channels,
        summary.reach,
        rounder,
        max(0.0, summary.impurity - binade * 2.0**-39 + rounder),
        limits.monotonic | (limits.min_leaf > 1) | (limits.min_weight > 0.0),
        limits.min_leaf,
        limits.min_weight * tree_weight,
        record[LOWER],
        record[UPPER],
    )


@helper
def _push_children(
    stack: np.ndarray,
    top: int,
    middle: int,
    sign: int,
    level: float,
    min_split: int,
    links: np.ndarray,
) -> int:
    """Replace the node `top` by its children, leaving out leaves; return the stack's new height."""
    parent, larger = (
        load(stack, top * RECORD, RECORD),
        as_int(2 * middle < stack[top, START] + stack[top, STOP]),
    )
    for side in larger, 1 - larger:
        store(stack, top * RECORD, parent)
        child = stack[top]
        child[STOP - side], child[DEPTH] = middle, parent[DEPTH] + 1
        child[SEED], child[SLOT] = child_seed(as_int(parent[SEED]), side), 2 * middle - 2 + side
        if sign:
            child[LOWER if (sign > 0) == side else UPPER] = min(
                max(level, parent[LOWER]), parent[UPPER]
            )
        links[middle - 1, side] = ~as_int(child[START])
        top += child[STOP] - child[START] >= min_split
    return top


@parallel
def advance(
    task: int,
    worker: int,
    columns: Any,
    targets: Any,
    traits: np.ndarray,
    limits: Limits,
    batch: Batch,
    scratch: Scratch,
    stacks: np.ndarray,
    reports: np.ndarray,
    proposals: np.ndarray,
    budget: int,
) -> None:
    """Grow from `stacks[task]`, whose height is in `reports`, for about `budget` rows x features.

    With a budget of zero, several tasks share the features of each stack's top node, and write
    their best (gain's bits, tag, feature) to `proposals` (stack, share, 3) for the next call.
    """
    keep_small()
    shares = proposals.shape[1]
    job = task if budget else task // shares
    stack, report, tree = stacks[job], reports[job], as_int(stacks[job, 0, TREE])
    rows, payload, links, heap = (
        batch.rows[tree],
        batch.payload[tree],
        batch.links[tree],
        batch.heap[tree],
    )
    own_buffers, own_channels = worker_views(scratch, worker)
    buffers, channels, origins = refer(own_buffers), refer(own_channels), scratch.origins[worker]
    draw = refer(
        Draw(
            batch.features[tree],
            traits,
            scratch.order[worker],
            scratch.constant[worker],
            scratch.spare[worker],
            scratch.values[worker],
            scratch.members[worker],
            scratch.marks[worker],
            scratch.entries[worker],
            limits.variants,
        )
    )
    block, source = columns.over(scratch.block[worker], scratch.layout[worker]), columns
    height, work, splits, set_words = report[WAITING], 0, 0, 0
    block_start = block_stop = block_height = 0
    while True:
        if block_stop and height == block_height:
            leave_block(rows, block_start, block_stop, origins)
            source, block_stop = columns, 0
        if height == 0 and budget and heap[0, 0] and heap[0, 1] < limits.max_splits:
            _take_best(heap, stack, links)
            height = 2
        if height == 0 or (work > budget and not block_stop):
            break
        height -= 1
        record, proposed = stack[height], shares if budget and not work else 0
        start, stop, seed = as_int(record[START]), as_int(record[STOP]), as_int(record[SEED])
        size, slot, work = stop - start, as_int(record[SLOT]), work + 1
        if size < limits.min_split or record[DEPTH] >= limits.max_depth:
            continue
        summary = targets.describe(payload, start, stop, channels, buffers)
        if summary.reach == 0.0:
            continue
        node = _as_node(summary, record, limits, batch.weight[tree])
        work += size * limits.row_work + 8 * limits.max_features
        shallow = limits.max_depth - record[DEPTH] < 6
        if 64 <= size <= limits.block_rows and budget and not (block_stop or shallow):
            enter_block(columns.dense(), block.dense(), draw.features, rows, start, stop, origins)
            source, block_start, block_stop, block_height = block, start, stop, height
        list_rows(rows, start, size, draw.members)
        source.shortcut.enter(source, draw, size, limits.max_features)
        search = refer(Search(source, targets, payload, node, channels, buffers, draw))

        gain, tag, feature = NO_GAIN, NO_TAG, 0
        for share in range(proposed):  # in the order of their tags
            if reinterpret(proposals[job, share, 0], np.float64) > gain:
                gain = reinterpret(proposals[job, share, 0], np.float64)
                tag, feature = proposals[job, share, 1], proposals[job, share, 2]
        if gain < 0.0:
            share, parts = (0, 1) if budget else (task % shares, shares)
            first, last = (
                share * limits.max_features // parts,
                (share + 1) * limits.max_features // parts,
            )
            place = (batch.first_tree + tree) * len(rows) + start
            gain, tag, feature = search_node(search, seed, place, first, last, budget > 0)
            if not budget:
                proposal = proposals[job, share]
                proposal[0], proposal[1], proposal[2] = reinterpret(gain, np.int64), tag, feature
                return
        slack = node.rounder * 2.0**-50
        if gain < 0.0 or gain - node.rounder + slack < limits.min_gain * batch.weight[tree]:
            continue

        drawn, variant = divmod(np.uint32(tag >> CUT_BITS), np.uint32(limits.variants))
        cut, levels = tag & (1 << CUT_BITS) - 1, traits[feature, LEVELS]
        own_seed = draw_seed(seed, as_int(drawn))
        _, _, _, missing, threshold = make_keys(
            search, feature, own_seed, as_int(variant), buffers.keys
        )
        count, weight, below, above = partition(search, rows, cut)
        place, sign, level = start + count - 1, traits[feature, SIGN], 0.0
        missing_right = missing > cut if missing >= 0 else weight <= node.weight * (0.5 + 1e-13)
        links[place, WORD] = feature << FEATURE_SHIFT | MISSING_RIGHT * missing_right
        links[place, FIRST], links[place, LAST] = start, stop
        links[place, ROW_BELOW] = origins[below] if block_stop else below
        links[place, ROW_ABOVE] = origins[above] if block_stop else above
        batch.reals[tree, place, GAIN] = gain - node.rounder - slack
        batch.reals[tree, place, DRAWN] = threshold
        splits, set_words = splits + 1, set_words + min(size, (levels + 31) >> 5)
        for side in range(2 if sign else 0):
            first, last = (place + 1, stop) if side else (start, place + 1)
            summary = targets.describe(payload, first, last, channels, buffers)
            level += 0.5 * targets.value(channels, summary)
        least = 0 if limits.max_splits else limits.min_split
        height = _push_children(stack, height, place + 1, sign, level, least, links)
        if limits.max_splits:
            height -= 2
            _offer(heap, stack[height:], gain - node.rounder, slot, place)
        else:
            links[slot >> 1, slot & 1] = place
    if budget:
        report[WAITING], report[SPLITS], report[SET_WORDS] = height, splits, set_words
