"""The best split of one node: draw features, turn each into orderings, and search those."""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper, inline, kernel
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.random import random_below, stream_key
from fastml_kernels.runtime.vector import convert, load, splat, stack_array, store, where
from fastml_kernels.tree.columns import UNSEARCHED, order_levels, place_missing
from fastml_kernels.tree.state import CUT_BITS, LANES, LEVELS, NO_GAIN, NO_TAG, SIGN, Lanes, as_int

_U = np.uint64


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


@inline
def make_keys(
    search: Any, feature: int, seed: int, variant: int, keys: np.ndarray
) -> tuple[int, int, int, int, float]:
    """Write one ordering of the node's rows by a feature.

    Returns how many orderings the feature has (none if it is constant), the least key, the
    greatest, the key of the missing rows or -1, and the threshold if one was drawn.
    """
    columns, draw, size = search.columns, search.draw, search.node.size
    low, high, drawn = columns.load_keys(feature, seed, draw, draw.members, size, keys)
    variants, missing, levels = as_int(low < high), -1, draw.traits[_U(feature), LEVELS]
    if variants and levels and columns.orders_levels():
        variants = search.targets.orderings(search.node)
        low, high, missing = order_levels(search, variant, keys, low, high, levels)
    elif variants and low == 0:
        variants = 2
        low, high, missing = place_missing(keys, size, high, variant == 0)
    return variants, low, high, missing, drawn


@helper
def search_node(
    search: Any, seed: int, place: int, first: int, stop: int, persist: bool
) -> tuple[float, int, int]:
    """Search the features drawn `first` to `stop`, and if `persist`, on until one is not constant.

    Returns the best gain, its tag and its feature. `place` is the node's start in a numbering of
    rows that no other tree shares.
    """
    keep_small()
    draw, size, keys = search.draw, search.node.size, search.buffers.keys
    order, constant, shortcut = draw.order, draw.constant, search.columns.shortcut
    stride, width = (size + 15) & -16 | 16, 1 if size == 2 else LANES
    best, plan = (NO_GAIN, NO_TAG), stack_array(32, np.int64)  # the vectors of `Lanes`
    store(plan, 0, splat(0, 32))
    drawn = used = variant = variants = feature = 0
    while True:
        finished = variant >= variants and drawn >= (len(order) if persist else stop)
        if used == width or (finished and used):
            lows, highs, tags = load(plan, 0, LANES), load(plan, 8, LANES), load(plan, 16, LANES)
            signs = convert(convert(load(plan, 24, LANES), np.int32), np.float64)
            lanes = Lanes(used, stride, lows, highs, tags, signs)
            best, used = search.targets.search(search, lanes, best), 0
        if finished or best[0] >= search.node.perfect:
            break
        if variant >= variants:
            feature, drawn = draw.features[_U(_draw_next(order, seed, drawn))], drawn + 1
            variant = variants = 0
            if drawn <= first or shortcut.lacks(search, feature):
                continue
            if constant[_U(feature), 0] <= place <= constant[_U(feature), 1] - size:
                continue
        own_seed, tag = (
            draw_seed(seed, drawn - 1),
            ((drawn - 1) * draw.variants + variant) << CUT_BITS,
        )
        variants = shortcut.offer(search, feature, own_seed, tag)
        if variants == UNSEARCHED:
            variants, low, high, _, _ = make_keys(
                search, feature, own_seed, variant, keys[used * stride :]
            )
            plan[_U(used)], plan[_U(used + 8)], plan[_U(used + 16)] = low, high, tag
            plan[_U(used + 24)], used = draw.traits[_U(feature), SIGN], used + (variants > 0)
        if variants == 0:
            constant[_U(feature), 0], constant[_U(feature), 1] = place, place + size
        variant, persist = variant + 1, persist and variants == 0
    best = shortcut.finish(search, best)
    if best[0] >= 0.0:
        feature = draw.features[order[np.uint32(best[1] >> CUT_BITS) // np.uint32(draw.variants)]]
    for i in range(drawn):  # undo the shuffle
        moved = order[_U(i)]
        order[_U(where(moved >= drawn, as_int(moved), i))] = moved
        order[_U(i)] = i
    return best[0], best[1], feature
