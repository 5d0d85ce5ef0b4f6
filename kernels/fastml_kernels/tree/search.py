"""The best split of one node: draw features, turn each into orderings, and search those."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, kernel
from fastml_kernels.runtime.random import random_below, stream_key
from fastml_kernels.runtime.vector import iota, splat, where
from fastml_kernels.tree.columns import order_levels, place_missing
from fastml_kernels.tree.state import (
    CUT_BITS,
    LANES,
    NO_GAIN,
    NO_TAG,
    Buffers,
    Channels,
    Lanes,
    TreeNode,
)

LEVELS, SIGN = range(2)
_U = np.uint64


class Draw(NamedTuple):
    """What one worker needs to draw a node's features and make their keys."""

    features: np.ndarray  # the columns that the tree may use
    traits: np.ndarray  # (n_features, 2): number of levels or 0; monotonic sign
    order: np.ndarray  # 0, 1, 2, ... between nodes
    constant: np.ndarray  # (n_features, 2): the last range of rows in which it was constant
    spare: np.ndarray  # float64
    variants: int  # the most orderings that a feature has


@kernel
def child_seed(seed: int, side: int) -> int:
    """Seeds follow the path to a node, not the order of growth. They are exact in a float64."""
    return stream_key(seed, side) >> 11


@inline
def draw_seed(seed: int, draw: int) -> int:
    """Return the seed of a random split on the node's `draw`-th feature."""
    return ~seed + (draw << 20)


@inline
def _draw_next(order: np.ndarray, seed: int, drawn: int) -> int:
    pick = _U(drawn + random_below(seed, drawn, len(order) - drawn))
    order[_U(drawn)], order[pick] = order[pick], order[_U(drawn)]
    return order[_U(drawn)]


@kernel
def _shuffle(order: np.ndarray, seed: int) -> None:
    for drawn in range(len(order)):
        _draw_next(order, seed, drawn)


def feature_order(seed: int, n_features: int) -> np.ndarray:
    """Return the order in which a tree's root draws its features; ties go to the first."""
    order = np.arange(n_features, dtype=np.int32)
    _shuffle(order, child_seed(seed, 0))
    return order


@helper
def make_keys(
    columns: Any,
    targets: Any,
    rows: np.ndarray,
    payload: np.ndarray,
    node: TreeNode,
    table: np.ndarray,
    spare: np.ndarray,
    feature: int,
    categorical: bool,
    seed: int,
    variant: int,
    keys: np.ndarray,
) -> tuple[int, int, int, int, float]:
    """Write one ordering of the node's rows by a feature.

    Returns how many orderings the feature has (none if it is constant), the least key, the
    greatest, the key of the missing rows or -1, and the threshold if one was drawn.
    """
    low, high, drawn = columns.load_keys(feature, categorical, seed, rows, node, keys, spare)
    variants, missing = np.int64(low < high), -1
    if variants and categorical and columns.orders_levels():
        variants = targets.orderings(node)
        low, high, missing = order_levels(
            targets, payload, node, table, variant, keys, low, high, spare
        )
    elif variants and low == 0:
        variants = 2
        low, high, missing = place_missing(keys, node.size, high, variant == 0)
    return variants, low, high, missing, drawn


@helper
def search_node(
    columns: Any,
    targets: Any,
    rows: np.ndarray,
    payload: np.ndarray,
    node: TreeNode,
    channels: Channels,
    buffers: Buffers,
    draw: Draw,
    seed: int,
    place: int,
    first: int,
    stop: int,
    persist: bool,
) -> tuple[float, int, int]:
    """Search the features drawn `first` to `stop`, and if `persist`, on until one is not constant.

    Returns the best gain, its tag and its feature. `place` is the node's start in a numbering of
    rows that no other tree shares.
    """
    order, constant, lane = draw.order, draw.constant, iota(np.int64, LANES)
    stride, width = (node.size + 15) & -16 | 16, 1 if node.size == 2 else LANES
    best, zero, sign = (NO_GAIN, NO_TAG), splat(0, LANES), splat(0.0, LANES)
    lows, highs, tags = zero, zero, zero
    drawn = used = variant = variants = feature = 0
    while True:
        finished = variant >= variants and drawn >= (len(order) if persist else stop)
        if used == width or (finished and used):
            lanes = Lanes(used, stride, lows, highs, tags, sign)
            best, used = targets.search(payload, node, channels, buffers, lanes, best), 0
        if finished or best[0] >= node.perfect:
            break
        if variant >= variants:
            feature, drawn = draw.features[_U(_draw_next(order, seed, drawn))], drawn + 1
            variant = variants = 0
            if (
                drawn <= first
                or constant[_U(feature), 0] <= place <= constant[_U(feature), 1] - node.size
            ):
                continue
        variants, low, high, _, _ = make_keys(
            columns,
            targets,
            rows,
            payload,
            node,
            channels.table,
            draw.spare,
            feature,
            draw.traits[_U(feature), LEVELS] > 0,
            draw_seed(seed, drawn - 1),
            variant,
            buffers.keys[used * stride :],
        )
        if variants == 0:
            constant[_U(feature), 0], constant[_U(feature), 1] = place, place + node.size
            continue
        here = lane == used
        lows, highs = where(here, low, lows), where(here, high, highs)
        tags = where(here, ((drawn - 1) * draw.variants + variant) << CUT_BITS, tags)
        sign = where(here, draw.traits[_U(feature), SIGN], sign)
        used, variant, persist = used + 1, variant + 1, False
    if best[0] >= 0.0:
        feature = draw.features[order[np.uint32(best[1] >> CUT_BITS) // np.uint32(draw.variants)]]
    for i in range(drawn):  # undo the shuffle
        moved = order[_U(i)]
        order[_U(where(moved >= drawn, np.int64(moved), i))] = moved
        order[_U(i)] = i
    return best[0], best[1], feature
