"""What the stages of growth hand each other.

A tree's rows lie in one array, in which every node owns a range. Beside it lies the payload:
the rows' weights in its first line, and one line of targets for each output.

Targets are read as channels: one for each output of a regression, and a 0/1 indicator for each
class in the node. Gini impurity is then the squared error of the channels, and entropy their
Poisson deviance, so one search serves all four criteria.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import inline
from fastml_kernels.runtime.vector import largest, minimum, smallest, where

LANES = 8  # orderings that are searched side by side, on every CPU
NO_GAIN = -1.0
CUT_BITS = 31
NO_TAG = (1 << 63) - 1
ANCHOR, MEAN, CENTRE, OUTPUT = range(4)
LEVELS, SIGN = range(2)

as_int: Any = np.int64  # compiled code has one kind of integer where mypy sees two


class Channels(NamedTuple):
    """One worker's description of the current node's targets."""

    # (channel, 4): the class or the value that targets are measured from; the mean of that
    # measure; the channel's true mean; its output
    table: np.ndarray
    firsts: np.ndarray  # each output's first channel, and their number
    slots: np.ndarray  # int32 scratch, owned by the targets


class Summary(NamedTuple):
    weight: float
    impurity: float  # summed over the rows, with their weights, and over the channels
    n_channels: int
    reach: float  # no row's residuals have a greater norm; zero if the node is pure


class TreeNode(NamedTuple):
    """A node while it is searched."""

    start: int
    size: int
    weight: float
    n_channels: int
    reach: float
    # Gains are kept as gain + rounder, which rounds away the digits that depend on the order of
    # a sum. Ties are then true ties, and go to the lowest tag, whichever route found them.
    rounder: float
    perfect: float  # the gain, so rounded, of a split that leaves no impurity
    constrained: bool
    min_count: int  # rows in a child
    min_weight: float
    lower: float  # bounds on the children's values at a monotonic split
    upper: float


class Lanes(NamedTuple):
    """Up to LANES orderings of a node's rows. Lane l has its keys at `keys[l * stride:]`."""

    used: int
    stride: int
    low: Any  # the fields from here on are vectors: the least key
    high: Any
    tag: Any  # the ordering's number << CUT_BITS
    sign: Any  # 1 or -1 where the prediction must rise or fall with the key


class Buffers(NamedTuple):
    """One worker's scratch for searching lanes."""

    keys: np.ndarray  # int32
    picks: np.ndarray  # int32, one for each row
    items: np.ndarray  # int64: see `as_item`; a vector of lanes after another
    bins: np.ndarray  # float64
    sums: np.ndarray  # float64: (bin, channel, lane)


class Draw(NamedTuple):
    """What one worker needs to draw a node's features and make their keys."""

    features: np.ndarray  # the columns that the tree may use
    traits: np.ndarray  # (n_features, 2): number of levels or 0; monotonic sign
    order: np.ndarray  # 0, 1, 2, ... between nodes
    constant: np.ndarray  # (n_features, 2): the last range of rows in which it was constant
    spare: np.ndarray  # float64
    values: np.ndarray  # in the dtype of the columns
    members: np.ndarray  # int32: the node's rows
    marks: np.ndarray  # int64, and
    entries: np.ndarray  # int32, for sparse columns
    variants: int  # the most orderings that a feature has


class Search(NamedTuple):
    """All that the search of one node reads. It is passed by reference, which compiles sooner."""

    columns: Any
    targets: Any
    payload: np.ndarray
    node: TreeNode
    channels: Channels
    buffers: Buffers
    draw: Draw


@inline
def admissible(
    node: TreeNode, count: Any, weight: Any, left_value: Any, right_value: Any, sign: Any
) -> Any:
    """Tell whether the rules allow a split with `count` rows and `weight` on its left."""
    slack = node.weight * 1e-13
    heavy = minimum(weight, node.weight - weight) >= node.min_weight - slack
    numerous = (count >= node.min_count) & (count <= node.size - node.min_count)
    numerous |= node.min_count == 1  # rows are then not counted
    inside = (left_value >= node.lower) & (left_value <= node.upper)
    inside &= (right_value >= node.lower) & (right_value <= node.upper)
    return (
        heavy & numerous & ((sign == 0.0) | (inside & ((right_value - left_value) * sign >= 0.0)))
    )


@inline
def better(node: TreeNode, best: tuple[float, int], gain: Any, tag: Any) -> tuple[float, int]:
    """Return the best (gain, tag) among `best` and the lanes; a tag ends in the last left key."""
    gain = minimum(gain, node.perfect)
    top = largest(gain)
    first = smallest(where(gain == top, tag, NO_TAG))
    wins = (top > best[0]) | ((top == best[0]) & (first < best[1]))
    return where(wins, top, best[0]), where(wins, first, best[1])
