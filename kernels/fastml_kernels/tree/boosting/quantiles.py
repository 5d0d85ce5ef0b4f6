"""Leaf values for the pinball loss, which has no curvature: a quantile of each leaf's residuals."""

import math

import numpy as np

from fastml_kernels.runtime import Team, helper, kernel, parallel
from fastml_kernels.runtime.calls import fetch_add, refer
from fastml_kernels.runtime.random import random_below
from fastml_kernels.runtime.vector import convert, lowest_bit, maximum, minimum, where
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.binning import BinnedTable
from fastml_kernels.tree.boosting.constraints import pass_bounds
from fastml_kernels.tree.boosting.gradients import Rows
from fastml_kernels.tree.boosting.partition import add_leaf_values
from fastml_kernels.tree.boosting.state import (
    Growth,
    GrowthRules,
    Plan,
    Workspace,
    tree_units,
    workspace_of,
)

_U = np.uint64


def whole_weights(weights: np.ndarray) -> np.ndarray:
    """Scale and round weights so that their sums are exact in any order."""
    return np.ceil(np.ldexp(weights, 52 - math.frexp(weights.sum())[1]))


@kernel(reassociate=True)
def select_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """Return the midpoint of the minimisers of the pinball loss. This overwrites both arrays."""
    n, wanted, successor = len(values), 0.0, np.inf
    for i in range(_U(n)):
        wanted += weights[i]
    wanted *= quantile
    while True:
        pivot, below, equal = values[random_below(n, 0, n)], 0.0, 0.0
        for i in range(_U(n)):
            below += where(values[i] < pivot, weights[i], 0.0)
            equal += where(values[i] == pivot, weights[i], 0.0)
        lower, rest = wanted <= below, wanted - (below + equal)
        if not lower and rest <= 0.0:
            for i in range(_U(n if rest == 0.0 else 0)):
                successor = minimum(successor, where(values[i] > pivot, values[i], np.inf))
            return pivot / 2 + successor / 2 if rest == 0.0 and successor < np.inf else pivot
        successor, wanted = (pivot, wanted) if lower else (successor, rest)
        kept = _U(0)
        for i in range(_U(n)):
            value = values[i]
            values[kept], weights[kept] = value, weights[i]
            kept += _U(where(lower, value < pivot, value > pivot))
        n = convert(kept, np.int64)
        if n == 0:
            return pivot


@parallel
def _leaf_quantiles(
    index: int,
    _: int,
    tree: Growth,
    y: np.ndarray,
    raw: np.ndarray,
    weights: np.ndarray,
    quantile: float,
    scratch: np.ndarray,
) -> None:
    node, runs, spans = tree.nodes[index], tree.work.runs, tree.work.spans
    if node.left:
        return
    first = fetch_add(tree.work.counters, 0, node.w >> tree.units.hessian_bits)
    residuals, masses, count = scratch[0, first:], scratch[1, first:], _U(0)
    for span in range(index * tree.plan.n_parts, (index + 1) * tree.plan.n_parts):
        for run in runs[spans[2 * span] : spans[2 * span + 1]]:
            bits = run & load_one(tree.rules.fitted, run >> 37)
            while bits:
                row, bits = _U((run >> 32) + lowest_bit(bits)), bits & bits - 1
                residuals[count] = y[row] - raw[row]
                masses[count] = weights[row] if len(weights) else 1.0
                count += _U(1)
    node.value = select_quantile(residuals[:count], masses[:count], quantile)


@helper
def _restore_order(nodes: np.ndarray, signs: np.ndarray, learning_rate: float) -> None:
    """Shrink the new values, and clip those that would break a monotonic constraint."""
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node.left:
            share = nodes[node.left].w / node.w
            node.value = share * nodes[node.left].value + (1 - share) * nodes[node.left + 1].value
    nodes[0].lower, nodes[0].upper = -np.inf, np.inf
    for node in nodes:
        if node.left:
            pass_bounds(node, nodes[node.left], nodes[node.left + 1], signs[node.column])
        node.value = learning_rate * minimum(maximum(node.value, node.lower), node.upper)


@kernel
def renew_leaves(
    team: Team,
    table: BinnedTable,
    rules: GrowthRules,
    plan: Plan,
    works: Workspace,
    nodes: np.ndarray,
    rows: Rows,
    weights: np.ndarray,
    quantile: float,
    learning_rate: float,
    scratch: np.ndarray,
) -> None:
    """Set the values of the tree that was just grown, and add them to the scores.

    `weights` come from `whole_weights`, or are empty. `scratch` has shape (2, n_train).
    """
    work, units = (
        refer(workspace_of(refer(works), 0)),
        refer(tree_units(refer(rules), table.n_train, 1.0, 1.0)),
    )
    shared = refer(table), refer(rules), refer(plan), work, units
    tree = refer(Growth(*shared, rows.pairs[0], nodes, work.picks, convert(0, np.int64)))
    work.counters[0] = 0
    _leaf_quantiles(team, len(nodes), tree, rows.y, rows.raw[0], weights, quantile, scratch)
    _restore_order(nodes, rules.signs, learning_rate)
    add_leaf_values(team, team.size, team.size, tree, len(nodes), rows.raw[0])
