"""What a node may split on, and the bounds that keep a tree monotonic."""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.random import random_below
from fastml_kernels.runtime.vector import maximum, minimum
from fastml_kernels.tree.boosting.state import GrowthRules

_IN_BRANCH = 2


@helper
def allow_columns(
    rules: GrowthRules,
    nodes: np.ndarray,
    index: int,
    key: int,
    allowed: np.ndarray,
) -> None:
    """Mark the columns that may join the node's branch, or a random share of them."""
    for column in range(len(allowed)):
        allowed[column] = 0
    distinct, above = 0, nodes[index].parent
    while above >= 0:
        distinct += allowed[nodes[above].column] == 0
        allowed[nodes[above].column] = _IN_BRANCH
        above = nodes[above].parent
    for clique in range(len(rules.cliques) if distinct < rules.max_interactions else 0):
        members, above = rules.cliques[clique], nodes[index].parent
        while above >= 0 and members[nodes[above].column]:
            above = nodes[above].parent
        for column in range(len(allowed) if above < 0 else 0):
            allowed[column] |= members[column]
    if rules.max_features < 1.0:
        left = 0
        for column in range(len(allowed)):
            left += allowed[column] != 0
        wanted = math.ceil(rules.max_features * left)
        for column in range(len(allowed)):
            if allowed[column]:
                allowed[column] = random_below(key, index * len(allowed) + column, left) < wanted
                left, wanted = left - 1, wanted - allowed[column]


@helper
def pass_bounds(node: Any, left: Any, right: Any, sign: float) -> None:
    """Give the children the node's bounds and, under a monotonic split, a wall between them."""
    wall = minimum(maximum(left.value / 2 + right.value / 2, node.lower), node.upper)
    left.lower, left.upper = wall if sign < 0 else node.lower, wall if sign > 0 else node.upper
    right.lower, right.upper = wall if sign > 0 else node.lower, wall if sign < 0 else node.upper
