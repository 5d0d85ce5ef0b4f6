"""Absolute error, whose best prediction is a weighted median.

A node's rows are linked in the order of their targets. Unlinking them one by one in a feature's
order moves the median by about a step each time, which gives the error of every prefix, and from
the other end of every suffix, in linear time. The payload holds each target's rank.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, plugin
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import load, stack_array
from fastml_kernels.tree.network import as_item, item_key, sort_keys, sort_lanes
from fastml_kernels.tree.nodes import LOW_HALF
from fastml_kernels.tree.state import (
    ANCHOR,
    CENTRE,
    LANES,
    MEAN,
    NO_GAIN,
    OUTPUT,
    Buffers,
    Channels,
    Lanes,
    Summary,
    TreeNode,
    admissible,
    better,
)

_HALF = 0.5 * (1.0 + 1e-13)  # of a weight, with room for rounding


@helper
def _peel(
    places: np.ndarray,
    points: np.ndarray,
    links: np.ndarray,
    order: np.ndarray,
    start: int,
    side: int,
    errors: np.ndarray,
) -> None:
    """Add the error of each split's left (0) or right (1) side to `errors`, and note its median.

    `points` has (target, weight) in ascending order, and `places` each row's place in it. Split i
    follows the row `order[i * LANES]`, and has its error and both medians at `errors[3 * i:]`.
    """
    keep_small()
    size = len(places)
    weight = moment = weight_below = moment_below = 0.0
    for j in range(size):
        links[2 * j + 2], links[2 * j + 3] = j - 1, j + 1
        weight += points[2 * j + 1]
        moment += points[2 * j + 1] * points[2 * j]
    median = 0
    for step in range(size - 1):
        split = step if side else size - 2 - step
        gone = places[(order[(split + 1 - side) * LANES] & LOW_HALF) - start]
        below, above = links[2 * gone + 2], links[2 * gone + 3]
        links[2 * below + 3], links[2 * above + 2] = above, below
        y, w = points[2 * gone], points[2 * gone + 1]
        weight, moment = weight - w, moment - w * y
        if gone < median:
            weight_below, moment_below = weight_below - w, moment_below - w * y
        elif gone == median and above < size:
            median = above
        elif gone == median:
            median, w = below, points[2 * below + 1]
            weight_below, moment_below = weight_below - w, moment_below - w * points[2 * below]
        while weight_below > _HALF * weight and links[2 * median + 2] >= 0:
            median = links[2 * median + 2]
            w = points[2 * median + 1]
            weight_below, moment_below = weight_below - w, moment_below - w * points[2 * median]
        while (
            weight_below + points[2 * median + 1] <= _HALF * weight and links[2 * median + 3] < size
        ):
            w = points[2 * median + 1]
            weight_below, moment_below = weight_below + w, moment_below + w * points[2 * median]
            median = links[2 * median + 3]
        y = points[2 * median]
        errors[3 * split] += moment - 2.0 * moment_below + y * (2.0 * weight_below - weight)
        if weight_below >= (1.0 - _HALF) * weight and links[2 * median + 2] >= 0:
            y = 0.5 * (y + points[2 * links[2 * median + 2]])
        errors[3 * split + 1 + side] = y


class AbsoluteError(NamedTuple):
    unit: float = 1.0


@plugin
class MedianTargets(NamedTuple):
    """See `ClassTargets` for the methods. `describe` leaves the points of `_peel` in `sums`."""

    criterion: AbsoluteError
    ranked: np.ndarray  # (n_outputs, n_rows), ascending

    def _sizes(self, n_rows: int) -> tuple[int, ...]:
        outputs = len(self.ranked)
        return (
            outputs,
            (outputs + 2) * n_rows + 4,
            (n_rows + 8) * LANES,
            3 * n_rows,
            2 * outputs * n_rows,
        )

    @helper
    def describe(
        self, payload: np.ndarray, start: int, stop: int, channels: Channels, buffers: Buffers
    ) -> Summary:
        keep_small()
        size, items, table = stop - start, buffers.items, channels.table
        weight = impurity = reach = 0.0
        for c in range(len(self.ranked)):
            for i in range(size):
                items[i * LANES] = as_item(np.int64(payload[c + 1, start + i]), i)
            sort_lanes(items, size)
            points, weight = buffers.sums[2 * c * size :], 0.0
            for j in range(size):
                i = items[j * LANES] & LOW_HALF
                channels.slots[c * size + i] = j
                points[2 * j] = self.ranked[c, item_key(items[j * LANES])]
                points[2 * j + 1] = payload[0, start + i]
                weight += payload[0, start + i]
            j, below = 0, 0.0
            while below + points[2 * j + 1] <= _HALF * weight:
                below, j = below + points[2 * j + 1], j + 1
            median = points[2 * j]
            if below >= (1.0 - _HALF) * weight:
                median = 0.5 * (median + points[2 * j - 2])
            for j in range(size):
                points[2 * j] -= median
                impurity += points[2 * j + 1] * abs(points[2 * j])
            table[c, ANCHOR], table[c, MEAN], table[c, CENTRE] = median, 0.0, median
            table[c, OUTPUT] = c
            reach += points[2 * size - 2] - points[0]
        buffers.bins[0] = impurity
        return Summary(weight, impurity, len(self.ranked), reach)

    def n_outputs(self) -> int:
        return len(self.ranked)

    def value(self, channels: Channels, summary: Summary) -> float:
        return channels.table[0, CENTRE]

    def column(self, table: np.ndarray, c: int) -> int:
        return c

    def orderings(self, node: TreeNode) -> int:
        return node.n_channels

    def measure(self, table: np.ndarray, c: int, y: float) -> float:
        return self.ranked[c, np.int64(y)] - table[c, ANCHOR]

    @helper
    def search(self, search: Any, lanes: Lanes, best: tuple[float, int]) -> tuple[float, int]:
        keep_small()
        payload, node, channels, buffers = (
            search.payload,
            search.node,
            search.channels,
            search.buffers,
        )
        size, impurity, errors = node.size, buffers.bins[0], buffers.bins[1:]
        sort_keys(buffers.keys, lanes.stride, node.start, size, buffers.items)
        gains, cuts = stack_array(LANES, np.float64), stack_array(LANES, np.int64)
        links, centre = channels.slots[node.n_channels * size :], channels.table[0, CENTRE]
        for lane in range(LANES):
            gains[lane], cuts[lane] = NO_GAIN, 0
        for lane in range(lanes.used):
            order = buffers.items[lane:]
            for split in range(size - 1):
                errors[3 * split] = 0.0
            for c in range(node.n_channels):
                places, points = channels.slots[c * size :][:size], buffers.sums[2 * c * size :]
                for side in range(2):
                    _peel(places, points, links, order, node.start, side, errors)
            left = 0.0
            for split in range(size - 1):
                key = item_key(order[split * LANES])
                left += payload[0, order[split * LANES] & LOW_HALF]
                gain = max(impurity - errors[3 * split], 0.0) + node.rounder
                low, high = errors[3 * split + 1] + centre, errors[3 * split + 2] + centre
                allowed = admissible(node, split + 1, left, low, high, lanes.sign[lane])
                if allowed and gain > gains[lane] and item_key(order[(split + 1) * LANES]) > key:
                    gains[lane], cuts[lane] = gain, key
        return better(node, best, load(gains, 0, LANES), lanes.tag + load(cuts, 0, LANES))
