"""Class labels and real values, as the channels that the split search reads.

Each plug-in summarises a range of rows (`describe`), turns a target into a channel's value
(`measure`), and lays out the bins of a histogram. A bin holds a cell for each of the lanes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime import helper, inline, plugin
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    largest,
    like,
    load,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    shuffle,
    splat,
    store,
    total,
    where,
)
from fastml_kernels.runtime.vector.listed import gather_listed
from fastml_kernels.tree.state import (
    ANCHOR,
    CENTRE,
    LANES,
    MEAN,
    OUTPUT,
    Buffers,
    Channels,
    Summary,
    TreeNode,
    as_int,
)
from fastml_kernels.tree.sweep import buffer_sizes, search_sums

_U = np.uint64
_COPIES = 4  # of each class's total, so that a run of one label does not wait on one sum


@plugin
class OneOutput(NamedTuple):
    """The usual case, as a constant that the compiler sees."""

    declared: int = 1

    def number(self) -> int:
        return 1


@plugin
class SeveralOutputs(NamedTuple):
    declared: int

    def number(self) -> int:
        return self.declared


@inline
def _line(payload: np.ndarray, line: int, at: int, stop: int, filler: float) -> Any:
    """Load a vector of one line of the payload, with `filler` from `stop` on."""
    values = load(payload, line * payload.shape[1] + at, 8)
    return where(iota(np.int64, 8) < stop - at, values, filler)


@plugin
class ClassTargets(NamedTuple):
    """Labels, numbered through all outputs. A cell is a class's weight; the last, a count."""

    criterion: Any
    outputs: Any
    first_classes: np.ndarray  # of each output, and then the number of all

    def _sizes(self, n_rows: int) -> tuple[int, ...]:
        """Return the most channels, and the lengths of `slots`, `items`, `bins` and `sums`."""
        classes = int(self.first_classes[-1])
        return classes, classes, *buffer_sizes(n_rows, classes, (classes + 1) * LANES)

    @helper
    def describe(
        self, payload: np.ndarray, start: int, stop: int, channels: Channels, buffers: Buffers
    ) -> Summary:
        keep_small()
        totals, table, outputs = buffers.bins, channels.table, self.outputs.number()
        for at in range(0, _COPIES * self.first_classes[outputs], 16):
            store(totals, at, splat(0.0, 16))
        weight, c = 0.0, 0
        for output in range(outputs):
            for i in range(start, stop):
                label = as_int(payload[output + 1, _U(i)])
                totals[_U(label * _COPIES + (i & _COPIES - 1))] += payload[0, _U(i)]
            channels.firsts[output], weight = c, 0.0
            end = self.first_classes[output + 1]
            for first in range(self.first_classes[output], end, 8):
                # Most nodes hold few of the classes; a bit marks each one's first copy.
                seen = as_int(mask_bits(load(totals, first * _COPIES, 32) > 0.0))
                seen |= seen >> 2
                seen = (seen | seen >> 1) & 0x11111111 >> _COPIES * max(0, first + 8 - end)
                while seen:
                    label, seen = first + (lowest_bit(seen) >> 2), seen & seen - 1
                    amount = total(load(totals, label * _COPIES, _COPIES))
                    table[_U(c), ANCHOR], table[_U(c), MEAN] = label, amount
                    channels.slots[_U(label)], table[_U(c), OUTPUT] = c * LANES, output
                    weight, c = weight + amount, c + 1
        channels.firsts[outputs] = c
        impurity = 0.0
        for k in range(_U(c)):
            share = table[k, CENTRE] = table[k, MEAN] = table[k, MEAN] / weight
            impurity += share * self.criterion.loss(1.0 - share, share)
            impurity += (1.0 - share) * self.criterion.loss(-share, share)
        return Summary(weight, impurity * weight, c, math.sqrt(2.0 * outputs) * (c > outputs))

    def n_outputs(self) -> int:
        return self.outputs.number()

    def value(self, channels: Channels, summary: Summary) -> float:
        """Return what a monotonic constraint binds: the share of the second class."""
        last = summary.n_channels - 1
        return channels.table[last, CENTRE] * channels.table[last, ANCHOR]

    def column(self, table: np.ndarray, c: int) -> int:
        """Return the channel's place in a leaf's values."""
        return as_int(table[c, ANCHOR])

    def channel_count(self, node: TreeNode) -> int:
        return node.n_channels

    def span(self, channels: Channels, node: TreeNode, output: int) -> tuple[int, int]:
        return channels.firsts[output], channels.firsts[output + 1]

    def orderings(self, node: TreeNode) -> int:
        """Return by how many channels the levels of a category are ordered."""
        return 1 if node.n_channels == 2 else node.n_channels

    def measure(self, table: np.ndarray, c: int, y: Any) -> Any:
        return where(y == table[_U(c), ANCHOR], 1.0, 0.0)

    def search(self, search: Any, lanes: Any, best: Any) -> Any:
        return search_sums(search, lanes, best)

    def cell_size(self) -> int:
        return 1

    def bin_size(self, node: TreeNode) -> int:
        return (node.n_channels + 1) * LANES

    def bin_parts(self, node: TreeNode) -> int:
        return self.outputs.number() + (node.min_count > 1)

    def stage(
        self,
        payload: np.ndarray,
        node: TreeNode,
        channels: Channels,
        part: int,
        first: int,
        count: int,
        slots: np.ndarray,
        amounts: np.ndarray,
    ) -> None:
        """Write where in a bin each of `count` rows goes, and what it adds."""
        start, stop = node.start + first, node.start + first + count
        for i in range(0, (count + 15) & -16, 8):
            weight = _line(payload, 0, start + i, stop, 0.0)
            if part < self.outputs.number():
                y = _line(payload, part + 1, start + i, stop, channels.table[0, ANCHOR])
                store(slots, i, convert(y, np.int32))
                store(slots, i, gather_listed(channels.slots, 0, slots, i))
                store(amounts, i, weight)
            else:
                store(slots, i, splat(np.int32(node.n_channels * LANES), 8))
                store(amounts, i, where(weight > 0.0, 1.0, weight))

    def staged(self, amounts: np.ndarray, row: int) -> Any:
        return load(amounts, row, 1)

    def bin_totals(self, bins: np.ndarray, at: int, node: TreeNode) -> tuple[Any, Any]:
        """Return a bin's weight and, if the rules need it, its number of rows."""
        weight = load(bins, at, LANES)
        for c in range(1, node.n_channels):
            weight += load(bins, at + c * LANES, LANES)
        count = load(bins, at + node.n_channels * LANES, LANES)
        return weight / self.outputs.number(), count

    def bin_channel(
        self, bins: np.ndarray, at: int, table: np.ndarray, c: int, weight: Any
    ) -> tuple[Any, Any]:
        """Return the weighted sums of a bin's residuals and of their magnitudes."""
        own, share = load(bins, at + c * LANES, LANES), table[_U(c), MEAN]
        return own - weight * share, own * (1.0 - 2.0 * share) + weight * share


@inline
def _cell_field(bins: np.ndarray, at: int, field: int) -> Any:
    return shuffle(load(bins, at, 16), load(bins, at + 16, 16), field, 4, LANES)


@plugin
class RealTargets(NamedTuple):
    """Values, measured from one of the node's own so that an offset costs no digits.

    A cell holds the sums of w, w residual, w |residual| and 1. See `ClassTargets` for the methods.
    """

    criterion: Any
    outputs: Any

    def _sizes(self, n_rows: int) -> tuple[int, ...]:
        outputs = self.outputs.declared
        return outputs, 0, *buffer_sizes(n_rows, outputs, outputs * 4 * LANES)

    @helper
    def describe(
        self, payload: np.ndarray, start: int, stop: int, channels: Channels, buffers: Buffers
    ) -> Summary:
        keep_small()
        zero = splat(0.0, 8)
        weight, reach, losses, table = 0.0, 0.0, zero, channels.table
        for c in range(self.outputs.number()):
            anchor, weights, sums, least, top = payload[c + 1, start], zero, zero, zero, zero
            for at in range(start, stop, 8):
                w, y = _line(payload, 0, at, stop, 0.0), _line(payload, c + 1, at, stop, anchor)
                y -= anchor
                weights, sums, least, top = (
                    weights + w,
                    sums + w * y,
                    minimum(least, y),
                    maximum(top, y),
                )
            weight = total(weights)
            mean = total(sums) / weight
            for at in range(start, stop, 8):
                w, y = _line(payload, 0, at, stop, 0.0), _line(payload, c + 1, at, stop, anchor)
                losses += w * self.criterion.loss(y - anchor - mean, like(y, anchor + mean))
            table[c, ANCHOR], table[c, MEAN], table[c, CENTRE] = anchor, mean, anchor + mean
            table[c, OUTPUT] = c
            reach += largest(maximum(top - mean, mean - least))
        return Summary(weight, total(losses), self.outputs.number(), reach)

    def n_outputs(self) -> int:
        return self.outputs.number()

    def value(self, channels: Channels, summary: Summary) -> float:
        return channels.table[0, CENTRE]

    def column(self, table: np.ndarray, c: int) -> int:
        return c

    def channel_count(self, node: TreeNode) -> int:
        return self.outputs.number()

    def span(self, channels: Channels, node: TreeNode, output: int) -> tuple[int, int]:
        return output, output + 1

    def orderings(self, node: TreeNode) -> int:
        return self.outputs.number()

    def measure(self, table: np.ndarray, c: int, y: Any) -> Any:
        return y - table[_U(c), ANCHOR]

    def search(self, search: Any, lanes: Any, best: Any) -> Any:
        return search_sums(search, lanes, best)

    def cell_size(self) -> int:
        return 4

    def bin_size(self, node: TreeNode) -> int:
        return self.outputs.number() * 4 * LANES

    def bin_parts(self, node: TreeNode) -> int:
        return self.outputs.number()

    def stage(
        self,
        payload: np.ndarray,
        node: TreeNode,
        channels: Channels,
        part: int,
        first: int,
        count: int,
        slots: np.ndarray,
        amounts: np.ndarray,
    ) -> None:
        start, table = node.start + first, channels.table
        anchor, mean, field = table[part, ANCHOR], table[part, MEAN], iota(np.int64, 4)
        for i in range(0, (count + 15) & -16, 8):
            store(slots, i, splat(np.int32(part * 4 * LANES), 8))
        for i in range(count):
            w = splat(payload[0, _U(start + i)], 4)
            moved = w * (splat(payload[_U(part + 1), _U(start + i)], 4) - anchor - mean)
            cell = where(field == 1, moved, where(field == 2, abs(moved), w))
            store(amounts, 4 * i, where(field == 3, 1.0, cell))
        for i in range(count, (count + 3) & -4):
            store(amounts, 4 * i, splat(0.0, 4))

    def staged(self, amounts: np.ndarray, row: int) -> Any:
        return load(amounts, 4 * row, 4)

    def bin_totals(self, bins: np.ndarray, at: int, node: TreeNode) -> tuple[Any, Any]:
        return _cell_field(bins, at, 0), _cell_field(bins, at, 3)

    def bin_channel(
        self, bins: np.ndarray, at: int, table: np.ndarray, c: int, weight: Any
    ) -> tuple[Any, Any]:
        at += c * 4 * LANES
        return _cell_field(bins, at, 1), _cell_field(bins, at, 2)
