"""Grow a batch of trees at a time, in rounds short enough for Ctrl-C.

A round hands the waiting nodes of all the batch's trees to the team. While they are fewer than
the threads, as at the root of a single tree, the threads first share each node's features.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.resample.draws import draw_counts
from fastml_kernels.runtime import Team, aligned_empty, frozen, parallel
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.tree.search import child_seed
from fastml_kernels.tree.sparse import scratch_sizes
from fastml_kernels.tree.step import (
    CANDIDATE,
    DEPTH,
    LINKS,
    LOWER,
    RECORD,
    SEED,
    SLOT,
    STACK,
    START,
    STOP,
    TREE,
    UPPER,
    WAITING,
    Batch,
    Limits,
    Scratch,
    advance,
)
from fastml_kernels.tree.training import Rules, TrainingSet

# Work is counted in rows x features, of a few nanoseconds each.
_MOST_WORK, _LEAST_WORK, _SHARED_WORK = 20_000_000, 100_000, 100_000
_BATCH_ROWS = 1 << 19
_BLOCK_BYTES = 1 << 20
_U = np.uint64


@parallel
def _plant(
    tree: int,
    _: int,
    sampler: Any,
    bags: np.ndarray,
    weights: np.ndarray,
    lines: np.ndarray,
    seeds: np.ndarray,
    batch: Batch,
    roots: np.ndarray,
) -> None:
    """Gather a tree's rows of positive weight, and describe its root."""
    keep_small()
    rows, payload, own = batch.rows[tree], batch.payload[tree], weights[min(tree, len(weights) - 1)]
    if sampler is not None:
        draw_counts(sampler, bags[tree], rows)
    size, total = 0, 0.0
    for row in range(len(own)):
        weight = own[row] if sampler is None else own[row] * rows[row]
        rows[_U(size)], payload[0, _U(size)] = row, weight
        size, total = size + (weight > 0.0), total + weight
    for output in range(len(lines)):
        for i in range(size):
            payload[output + 1, _U(i)] = lines[output, _U(rows[_U(i)])]
    batch.weight[tree], batch.links[tree, -1, 0] = total, ~0
    batch.heap[tree, 0, 0] = batch.heap[tree, 0, 1] = 0.0
    root = roots[tree]
    root[TREE], root[START], root[STOP], root[DEPTH] = tree, 0, size, 0
    root[SEED], root[SLOT] = child_seed(seeds[tree], 0), 2 * (len(rows) - 1)
    root[LOWER], root[UPPER] = -np.inf, np.inf


def _limits(data: TrainingSet, rules: Rules, width: int, variants: int) -> Limits:
    n, words = data.n_rows, data.words
    tried = min(width, rules.max_features or width)
    # A copy pays if the columns overflow the cache, and its subtree reads each several times.
    copies = words.nbytes > _BLOCK_BYTES and width <= 16 * tried and not rules.max_leaf_nodes
    return Limits(
        int(tried),
        int(min(n, rules.max_depth or n)),
        int(min(n + 1, max(2, rules.min_samples_split, 2 * rules.min_samples_leaf))),
        int(min(n, rules.min_samples_leaf)),
        float(rules.min_weight_fraction_leaf),
        float(
            rules.min_impurity_decrease
            and np.divide(rules.min_impurity_decrease, data.impurity_unit)
        ),
        int(min(n + 1, rules.max_leaf_nodes or 1) - 1),
        rules.monotonic_cst is not None,
        variants,
        min(n, _BLOCK_BYTES // (width * words.itemsize)) if copies and not data.is_sparse else 0,
        int(min(tried, 4 + 8 * tried * data.density)),
    )


def depth_estimate(limits: Limits, size: Any, depth: Any = 0) -> Any:
    """Guess how many levels lie below a node of `size` rows."""
    deepest = 1.5 * math.log2(limits.max_splits + 1) if limits.max_splits else math.inf
    # A large node far down belongs to a chain that sheds few rows at a time.
    levels = 1.2 * np.log2(size + 1) + 0.5 * np.minimum(depth, size)
    return np.maximum(np.minimum(levels, np.minimum(limits.max_depth - depth, deepest)), 1)


class Nursery:
    """The memory in which a team grows batches of trees."""

    def __init__(
        self, data: TrainingSet, rules: Rules, width: int, n_trees: int, team: Team
    ) -> None:
        n, d, words = data.n_rows, data.n_features, data.words
        channels, slots, items, bins, sums = data.targets._sizes(n)
        if width * max(2, channels) >= 1 << 32:
            raise ValueError("The number of features times that of classes must be below 2**32.")
        self.data, self.team = data, team
        self.limits = limits = _limits(data, rules, width, max(2, channels))
        signs = np.zeros(d) if rules.monotonic_cst is None else rules.monotonic_cst
        self.traits = frozen(np.column_stack([data.levels, signs]), np.int64)

        marks, entries = scratch_sizes(n, d) if data.is_sparse else (0, 0)

        def lines(length: int, dtype: Any) -> np.ndarray:
            return aligned_empty((team.size, (length + 47) & -16), dtype)

        self.scratch = Scratch(
            keys=lines(8 * (n + 32), np.int32),
            picks=lines(n, np.int32),
            items=lines(items, np.int64),
            bins=lines(bins, np.float64),
            sums=lines(sums, np.float64),
            table=np.empty((team.size, channels + 8, 4)),
            firsts=lines(data.n_outputs + 1, np.int64),
            slots=lines(slots, np.int32),
            order=np.tile(np.arange(width, dtype=np.int32), (team.size, 1)),
            constant=np.zeros((team.size, d + 8, 2), np.int64),
            spare=lines(max(2 * n, 3 * int(data.levels.max())), np.float64),
            values=lines(n, words.dtype),
            members=lines(n, np.int32),
            marks=np.zeros((team.size, marks), np.int64),
            entries=np.zeros((team.size, entries), np.int32),
            block=lines(width * (limits.block_rows + 32) if limits.block_rows else 0, words.dtype),
            layout=np.empty((team.size, d + 8, 2), np.int64),
            origins=lines(limits.block_rows, np.int32),
        )
        self.capacity = size = min(n_trees, team.size * max(1, _BATCH_ROWS // (n * team.size)))
        room = (n + 47) & -16
        self.batch = Batch(
            rows=aligned_empty((size, room), np.int32),
            payload=aligned_empty((size, 1 + data.n_outputs, room), np.float64),
            weight=np.empty(size),
            features=np.tile(np.arange(width, dtype=np.int32), (size, 1)),
            links=np.empty((size, room, LINKS), np.int32),
            reals=np.empty((size, room, 2)),
            heap=np.empty((size, limits.max_splits + 3, CANDIDATE)),
            first_tree=0,
        )

    def grow(
        self, seeds: np.ndarray, weights: np.ndarray, sampler: Any, bags: np.ndarray
    ) -> np.ndarray:
        """Draft a tree for each seed; return its rows, and bounds on its splits and set words."""
        self.batch = self.batch._replace(first_tree=self.batch.first_tree + self.capacity)
        nodes = np.empty((len(seeds), RECORD))
        _plant(
            self.team, len(seeds), sampler, bags, weights, self.data.lines, seeds, self.batch, nodes
        )
        totals = np.zeros((len(seeds), 3), np.int64)
        totals[:, 0] = nodes[:, STOP]
        if not totals[:, 0].all():
            raise ValueError("A tree has no row of positive weight.")
        stacks, heights = np.repeat(nodes[:, None], 2, axis=1), np.ones(len(nodes), np.int64)
        while len(heights):
            stacks, heights = self._round(stacks, heights, totals)
        return totals

    def _round(
        self, waiting: np.ndarray, heights: np.ndarray, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Advance some stacks of nodes, and return the stacks that are left."""
        limits, team, data = self.limits, self.team, self.data
        top = waiting[np.arange(len(heights)), heights - 1]
        size = top[:, STOP] - top[:, START]
        work = size * limits.row_work * depth_estimate(limits, size, top[:, DEPTH])
        budget, shares = _MOST_WORK, 0
        if len(work) < team.size and size.max() * limits.row_work > _SHARED_WORK:
            budget, shares = 1, min(limits.max_features, -(-team.size // len(work)))
        elif team.size > 1 and not limits.max_splits:
            budget = int(min(_MOST_WORK, max(_LEAST_WORK, work.sum() / (2 * team.size))))
        order = np.argsort(-work, kind="stable")
        spent = np.cumsum(np.minimum(work[order], budget))
        now, later = np.split(order, [np.searchsorted(spent, team.size * _MOST_WORK, "right")])

        stacks, reports = np.empty((len(now), STACK, RECORD)), np.zeros((len(now), 3), np.int64)
        stacks[:, : waiting.shape[1]], reports[:, WAITING] = waiting[now], heights[now]
        proposals = np.zeros((len(now), shares, 3), np.int64)
        args = data.columns, data.targets, self.traits, limits, self.batch, self.scratch
        if shares:
            proposals[:, :, 0] = np.float64(-1).view(np.int64)
            advance(team, len(now) * shares, *args, stacks, reports, proposals, 0)
        advance(team, len(now), *args, stacks, reports, proposals, budget)
        np.add.at(totals[:, 1:], top[now, TREE].astype(np.intp), reports[:, 1:])

        left = reports[:, WAITING]
        if limits.max_splits:  # a best-first tree has one heap, and so one task
            stacks = np.concatenate([stacks[left > 0, :2], waiting[later]])
            return stacks, np.concatenate([left[left > 0], heights[later]])
        nodes = np.concatenate([stacks[np.arange(STACK) < left[:, None]], waiting[later, 0]])
        return nodes[:, None], np.ones(len(nodes), np.int64)
