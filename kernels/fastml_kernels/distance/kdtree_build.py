"""Building a k-d tree over rows stored by column.

A node splits its widest feature at the median of a small sample. The columns move with the rows,
a vector at a time, so every leaf ends up contiguous. The top is split level by level, then each
thread finishes whole subtrees.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.distance.coding import Coder
from fastml_kernels.runtime import Team, aligned_empty, helper, inline, parallel
from fastml_kernels.runtime.target import REGISTER_BYTES
from fastml_kernels.runtime.vector import (
    count_bits,
    gather,
    iota,
    lanes,
    largest,
    like,
    load,
    lowest_bit,
    mask_bits,
    mask_from_bits,
    maximum,
    minimum,
    smallest,
    splat,
    stack_array,
    store,
    store_first,
    where,
)
from fastml_kernels.runtime.vector.packing import compress

START, STOP, CHILD, DEPTH = range(4)  # columns of `nodes`; CHILD is zero in a leaf
LEAF_OVERHANG = 32  # lanes that a load may read past the last row
_U = np.uint64
_SAMPLE = 16
_ROWS_PER_TASK = 1 << 14
_TOP_NODES = 256
_NODES_PER_LEAF_SIZE = 5  # a balanced tree needs about 3.3


class KdTree(NamedTuple):
    """A tree whose root is node 0; a node's two children are adjacent."""

    columns: np.ndarray  # (n_features, n + LEAF_OVERHANG), coded
    rows: np.ndarray  # (n + LEAF_OVERHANG,), the original row at each place
    nodes: np.ndarray  # (n_nodes, 4)
    boxes: np.ndarray  # (n_nodes, 2, n_features), least and greatest


class _Spare(NamedTuple):
    """Scratch in which a node owns the stretch that matches its rows."""

    values: np.ndarray
    rows: np.ndarray  # the same memory
    sides: np.ndarray  # the lanes of each vector that go left


@parallel
def _code_columns(task: int, _: int, coder: Coder, X: np.ndarray, tree: KdTree) -> None:
    for i in range(task * _ROWS_PER_TASK, min(len(X), (task + 1) * _ROWS_PER_TASK)):
        factor, at = coder.metric.row_factor(X, i), _U(i)
        tree.rows[at] = i
        for j in range(_U(X.shape[1])):
            code = X[at, j] * factor * coder.scale
            tree.columns[j, at] = minimum(maximum(code, coder.low), coder.high)


@helper
def _extent(column: np.ndarray, start: int, stop: int) -> tuple[Any, Any]:
    low = high = splat(column[start], lanes(column))
    for at in range(start, stop, lanes(column)):
        x = where(iota(np.int32, lanes(column)) < stop - at, load(column, at), low)
        low, high = minimum(low, x), maximum(high, x)
    return smallest(low), largest(high)


@helper
def _choose_split(columns: np.ndarray, start: int, stop: int) -> tuple[int, Any]:
    """Return (feature, pivot) with values on both sides of `<= pivot`, or feature -1."""
    places = iota(np.int32, _SAMPLE) * ((stop - start) // _SAMPLE) + start
    feature, widest = -1, 0.0
    for j in range(len(columns)):
        sample = gather(columns[j], places)
        spread = np.float64(largest(sample)) - smallest(sample)
        feature, widest = where(spread > widest, j, feature), maximum(widest, spread)
    if feature >= 0:
        sample = gather(columns[feature], places)
        rank = splat(np.int32(0), _SAMPLE)
        for lane in range(_SAMPLE):
            rank += where(sample > sample[lane], np.int32(1), np.int32(0))
        eligible = (rank < _SAMPLE // 2) & (sample < largest(sample))
        return feature, largest(where(eligible, sample, sample[lowest_bit(mask_bits(rank == 0))]))
    pivot = columns[0, start]
    for j in range(len(columns)):
        low, high = _extent(columns[j], start, stop)
        if np.float64(high) - low > widest:
            halfway = like(low, low / 2 + high / 2)
            feature, widest, pivot = j, np.float64(high) - low, where(halfway < high, halfway, low)
    return feature, pivot


@inline
def _partition(column: np.ndarray, spare: np.ndarray, count: int, sides: Any, width: int) -> int:
    """Move the lanes marked in `sides` to the front, keeping the order; return their number."""
    left = right = 0
    for v in range(_U(len(sides) - 1)):
        x, goes_left = load(column, left + right, width), mask_from_bits(sides[v], width)
        store(column, left, compress(goes_left, x))
        store(spare, right, compress(~goes_left, x))
        left, right = left + count_bits(sides[v]), right + width - count_bits(sides[v])
    # The ragged end is another node's start, so from here on stores are masked.
    x, goes_left = load(column, left + right, width), mask_from_bits(sides[-1], width)
    store_first(column, left, count_bits(sides[-1]), compress(goes_left, x))
    left += count_bits(sides[-1])
    for moved in range(0, right, width):
        store_first(column, left + moved, right - moved, load(spare, moved, width))
    store_first(column, left + right, count - left - right, compress(~goes_left, x))
    return left


@helper
def _split(tree: KdTree, spare: _Spare, node: int, child: int) -> bool:
    """Split a node into `child` and the next node, unless its rows are all equal."""
    nodes, width = tree.nodes, lanes(tree.columns)
    start, stop = np.int64(nodes[node, START]), np.int64(nodes[node, STOP])
    feature, pivot = _choose_split(tree.columns, start, stop)
    if feature < 0:
        return False
    whole = (stop - start) // width
    # Two entries for each vector leave room for the ragged end beside the next node's stretch.
    sides = spare.sides[2 * (start // width) : 2 * (start // width) + whole + 1]
    for v in range(whole + 1):
        x = load(tree.columns[feature], start + v * width)
        listed = iota(np.int32, width) < stop - start - v * width
        sides[_U(v)] = mask_bits((x <= pivot) & listed)
    count = stop - start
    for j in range(len(tree.columns)):
        _partition(tree.columns[j][start:], spare.values[start:], count, sides, width)
    ratio = spare.values.itemsize // 4
    middle = start + _partition(tree.rows[start:], spare.rows[start * ratio :], count, sides, width)
    nodes[node, CHILD] = child
    for side in range(2):
        nodes[child + side, START] = middle if side else start
        nodes[child + side, STOP] = stop if side else middle
        nodes[child + side, CHILD], nodes[child + side, DEPTH] = 0, nodes[node, DEPTH] + 1
    return True


@helper
def _bound(tree: KdTree, node: int) -> None:
    """Set a node's box from its rows, or from its children's boxes."""
    boxes, (start, stop, child, _) = tree.boxes, tree.nodes[node]
    for j in range(len(tree.columns)):
        if child:
            low = minimum(boxes[child, 0, j], boxes[child + 1, 0, j])
            high = maximum(boxes[child, 1, j], boxes[child + 1, 1, j])
        else:
            low, high = _extent(tree.columns[j], np.int64(start), np.int64(stop))
        boxes[node, 0, j], boxes[node, 1, j] = low, high


@parallel
def _grow(
    task: int, _: int, tree: KdTree, spare: _Spare, jobs: np.ndarray, leaf_size: int, bound: bool
) -> None:
    """Grow the subtree of node jobs[task, 0] in the free nodes from jobs[task, 1] to [task, 2].

    Nodes that find no room stay leaves. The first node left unused is written back.
    """
    root, first, end = jobs[task]
    nodes, free = tree.nodes, first
    # Depth first, so that a subtree's rows stay in cache; the smaller child goes first, which
    # keeps the stack shorter than the bits of a row number.
    stack, height = stack_array(64, np.int64), 1
    stack[0] = root
    while height:
        height -= 1
        node = stack[height]
        size = nodes[node, STOP] - nodes[node, START]
        if size > leaf_size and free + 2 <= end and _split(tree, spare, node, free):
            smaller = 2 * (nodes[free, STOP] - nodes[free, START]) > size
            stack[height], stack[height + 1] = free + 1 - smaller, free + smaller
            height, free = height + 2, free + 2
    jobs[task, 2] = free
    if bound:
        for node in range(free - 1, first - 1, -1):
            _bound(tree, node)
        _bound(tree, root)


def _root(team: Team, coder: Coder, X: np.ndarray, dtype: Any, leaf_size: int) -> Any:
    """Return a tree of one leaf, with room to grow, and scratch for growing it."""
    n, d = X.shape
    room = _TOP_NODES + n * _NODES_PER_LEAF_SIZE // leaf_size + 2
    # An odd number of cache lines between columns keeps them in different cache sets.
    length = (-(-(n + LEAF_OVERHANG) // 16) | 1) * 16
    tree = KdTree(
        aligned_empty((d, length), dtype),
        np.empty(length, np.int32),
        np.empty((room, 4), np.int32),
        np.empty((room, 2, d), dtype),
    )
    tree.columns[:, n:], tree.nodes[0] = 0, (0, n, 0, 0)
    _code_columns(team, -(-n // _ROWS_PER_TASK), coder, X, tree)
    values = np.empty(length, dtype)
    sides = np.empty(2 * length * values.itemsize // REGISTER_BYTES + 2, np.uint16)
    return tree, _Spare(values, values.view(np.int32), sides)


def build_tree(team: Team, coder: Coder, X: np.ndarray, dtype: Any, leaf_size: int) -> Any:
    """Return a tree over X, coded in `dtype` without a centre, and its depth."""
    tree, spare = _root(team, coder, X, dtype, leaf_size)
    nodes, inner, tips, free = tree.nodes, [], [0], 1
    n_subtrees = min(8 * team.size, len(X) // _ROWS_PER_TASK)
    while len(tips) < n_subtrees and free + 2 * len(tips) <= _TOP_NODES:
        jobs = np.array([(tip, free + 2 * i, free + 2 * i + 2) for i, tip in enumerate(tips)])
        _grow(team, len(jobs), tree, spare, jobs, leaf_size, False)
        free += 2 * len(tips)
        children = nodes[tips, CHILD].tolist()
        if not any(children):
            break
        inner += [tip for tip, child in zip(tips, children, strict=True) if child]
        tips = [
            node
            for tip, child in zip(tips, children, strict=True)
            for node in ((child, child + 1) if child else (tip,))
        ]
    ranges = _TOP_NODES + nodes[tips, :CHILD].astype(np.int64) * _NODES_PER_LEAF_SIZE // leaf_size
    jobs = np.column_stack([tips, ranges])
    _grow(team, len(jobs), tree, spare, jobs, leaf_size, True)
    for node in reversed(inner):
        pair = tree.boxes[nodes[node, CHILD] :][:2]
        tree.boxes[node] = pair[:, 0].min(axis=0), pair[:, 1].max(axis=0)
    return tree, max(nodes[a:b, DEPTH].max(initial=nodes[tip, DEPTH]) for tip, a, b in jobs)
