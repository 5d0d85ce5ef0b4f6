"""What a node may split on, and the bounds that keep a tree monotonic."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.random import random_below
from fastml_kernels.runtime.vector import load, maximum, minimum, store, where
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.state import Growth

_IN_BRANCH = 2
_U = np.uint64


@helper
def allow_columns(tree: Growth, index: int, side: int) -> None:
    """Mark the columns that may join the node's branch, or a random share of them."""
    keep_small()
    rules, nodes, allowed, width = tree.rules, tree.nodes, tree.work.allowed, len(tree.rules.signs)
    first, parent, cliques = side * width, nodes[_U(index)].parent, rules.cliques
    for at in range(first, first + width):
        allowed[_U(at)] = 0
    distinct, above = 0, parent
    while above >= 0:
        node = nodes[_U(above)]
        distinct += load_one(allowed, first + node.column) == 0
        allowed[_U(first + node.column)], above = _IN_BRANCH, node.parent
    clique = where(distinct < rules.max_interactions, 0, len(cliques))
    while clique < len(cliques):
        above, at = parent, 0
        while above >= 0 and load_one(cliques, clique + nodes[_U(above)].column):
            above = nodes[_U(above)].parent
        while above < 0 and at < width:
            store(allowed, first + at, load(allowed, first + at, 8) | load(cliques, clique + at, 8))
            at += 8
        clique += width
    if rules.max_features < 1.0:
        left = 0
        for at in range(first, first + width):
            left += load_one(allowed, at) != 0
        wanted = rules.max_features * left
        for at in range(width):
            if load_one(allowed, first + at):
                chosen = random_below(tree.key, index * width + at, left) < wanted
                allowed[_U(first + at)], left, wanted = chosen, left - 1, wanted - chosen


@helper
def pass_bounds(node: Any, left: Any, right: Any, sign: float) -> None:
    """Give the children the node's bounds and, under a monotonic split, a wall between them."""
    wall = minimum(maximum(left.value / 2 + right.value / 2, node.lower), node.upper)
    left.lower, left.upper = where(sign < 0, wall, node.lower), where(sign > 0, wall, node.upper)
    right.lower, right.upper = where(sign > 0, wall, node.lower), where(sign < 0, wall, node.upper)
