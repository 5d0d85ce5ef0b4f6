"""Grow trees leaf by leaf, always splitting the leaf with the highest gain."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import Team, helper, kernel, parallel
from fastml_kernels.runtime.calls import keep_small, refer
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.runtime.vector import where
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.binning import BinnedTable
from fastml_kernels.tree.boosting.constraints import pass_bounds
from fastml_kernels.tree.boosting.partition import add_leaf_values
from fastml_kernels.tree.boosting.search import examine, rank
from fastml_kernels.tree.boosting.splits import best_leaf
from fastml_kernels.tree.boosting.state import (
    Growth,
    GrowthRules,
    Plan,
    Round,
    Workspace,
    tree_units,
    workspace_of,
)

_U = np.uint64


@helper
def _start_child(tree: Growth, index: int, parent: int, g: int, w: int, is_last: bool) -> Any:
    node, above = tree.nodes[_U(index)], tree.nodes[_U(parent)]
    node.g, node.w, node.parent, node.depth = g, w, parent, above.depth + 1
    node.left, node.slot, node.value = 0, -1, best_leaf(g, w, above, tree.units)[0]
    node.shift = np.int64(node.value * tree.rules.shift_rate * tree.units.h_scale)
    closed = is_last | (node.depth >= tree.rules.max_depth) | (w >> 1 < tree.units.least_w)
    node.gain = where(closed, 0.0, np.inf)
    return node


@helper
def _start_root(tree: Growth) -> None:
    keep_small()
    owners, queue, units, root = tree.work.owners, tree.work.queue, tree.units, tree.nodes[_U(0)]
    for slot in range(len(owners)):
        owners[_U(slot)] = -1
    for place in range(len(queue)):
        queue[_U(place)] = -1
    root.parent, root.depth, root.left, root.slot, root.gain = -1, 0, 0, -1, np.inf
    root.upper = tree.rules.max_step * units.g_scale / units.h_scale
    root.lower, root.shift = -root.upper, 0
    root.w = tree.table.n_train << units.hessian_bits  # until its rows are summed


@helper
def _grow(team: Team, tree: Growth, size: int, resumes: bool, budget: float) -> int:
    """Grow a tree from `size` nodes, and return its size; negated, if the budget ran out first."""
    keep_small()
    nodes, table = tree.nodes, tree.table
    index = large = -1
    small = where(size == 0, 0, -1)
    if size == 0:
        _start_root(tree)
        size = 1
    while True:
        derived = large >= 0 and nodes[_U(large)].slot >= 0
        examine(team, tree, index, small, where(derived, large, -1), resumes & (size == 1))
        if (large >= 0) & (not derived):  # the parent's histogram made room for another
            index, small, large = -1, large, -1
            continue
        index = load_one(tree.work.queue, 1)
        if (index < 0) | (size == len(nodes)):
            return size
        if budget < 0:
            return -size
        node, is_last = nodes[_U(index)], size + 2 == len(nodes)
        budget -= (node.w >> tree.units.hessian_bits) * len(table.features) + 4 * table.n_cells
        node.left = size
        rank(tree, index)
        left = _start_child(tree, size, index, node.left_g, node.left_w, is_last)
        right = _start_child(tree, size + 1, index, node.g - left.g, node.w - left.w, is_last)
        pass_bounds(node, left, right, load_one(tree.rules.signs, node.column))
        large, small = size + (left.w <= right.w), size + (left.w > right.w)
        if node.slot >= 0:
            tree.work.owners[_U(node.slot)], nodes[_U(large)].slot = large, node.slot
        if (nodes[_U(large)].gain == 0.0) & (tree.rules.row_hessian == 0.0):
            small = large = -1
        size += 2


@parallel
def _grow_each(
    task: int, worker: int, team: Team, table: Any, rules: Any, plan: Any, works: Any, job: Any
) -> None:
    keep_small()
    k = _U(job.first + task)
    if job.sizes[k] > 0:
        return
    units = tree_units(rules, table.n_train, job.totals[k, _U(0)], job.totals[k, _U(1)])
    work, key = refer(workspace_of(works, worker)), stream_key(job.key, job.first + task)
    nodes = job.nodes[k]
    tree = refer(
        Growth(table, rules, plan, work, refer(units), job.pairs[k], nodes, job.picks[k], key)
    )
    size = job.sizes[k] = _grow(team, tree, -job.sizes[k], job.resumes, job.budget)
    step = units.h_scale / units.g_scale
    for index in range(size):
        node = nodes[_U(index)]
        node.value *= rules.learning_rate * step * (size > 1)
        node.gain *= 0.5 * step / units.g_scale
    if job.adds & (size > 0):
        add_leaf_values(team, team.size, team.size, tree, size, job.raw[k])


@kernel
def grow_trees(
    outer: Team,
    n_trees: int,
    inner: Team,
    table: BinnedTable,
    rules: GrowthRules,
    plan: Plan,
    works: Workspace,
    job: Round,
) -> bool:
    """Grow some of a round's trees, shared among the `outer` team, or each with the `inner` one.

    Returns False if a tree has used up its budget. Calling again goes on with it, in the same
    thread's workspace, so a finite budget needs a thread of `outer` for each tree.
    """
    _grow_each(
        outer, n_trees, inner, refer(table), refer(rules), refer(plan), refer(works), refer(job)
    )
    finished = True
    for k in range(job.first, job.first + n_trees):
        finished &= load_one(job.sizes, k) > 0
    return finished
