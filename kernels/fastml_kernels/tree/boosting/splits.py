"""The best split of each column, from a node's histogram.

A leaf with gradient sum G and hessian sum H takes the value v, within its bounds, that maximises
its score -(2 G v + (H + l2) v**2 + 2 l1 |v|). A split's gain is its leaves' scores less the node's.
Bounds can make the node's score negative; splits are then scored from that floor, and else from 0.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.calls import keep_small
from fastml_kernels.runtime.vector import (
    convert,
    largest,
    like,
    load,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    shuffle,
    splat,
    stack_array,
    store,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one
from fastml_kernels.tree.boosting.binning import GROUP
from fastml_kernels.tree.boosting.integers import as_float, small_as_float
from fastml_kernels.tree.boosting.state import LINE, MOST_PICKS, Growth, TreeUnits

_SLACK = 1.0 - 1e-9  # keeps rounding from screening out a tie
_SMOOTHING = 10.0  # rows of the node's mean that each level is blended with
# A list of keys descends from a sentinel. A key is the bits of a float, ending in a bin's number.
_LIST = 1 + MOST_PICKS
_BOTH_LISTS = 2 * _LIST
_ABOVE_ALL = (1 << 63) - 1
_CODES = 0xFFFF
_U = np.uint64


@helper
def hessian(w: Any, units: TreeUnits) -> Any:
    """Return the hessian sum in a word w, or in a vector of them."""
    return small_as_float(w & ((1 << units.hessian_bits) - 1))


@helper
def best_leaf(g: Any, w: Any, node: Any, units: TreeUnits) -> Any:
    """Return the value and the score of a leaf within the bounds of `node`."""
    gradient, h = convert(g, np.float64), maximum(hessian(w, units) + units.l2, 1.0)
    shrunk = gradient - minimum(maximum(gradient, -units.l1), units.l1)
    value = minimum(maximum(-shrunk / h, node.lower), node.upper)
    return value, abs(value) * (-2.0 * units.l1) - value * (gradient + gradient + h * value)


@helper
def _score(g: Any, w: Any, signs: Any, node: Any, units: TreeUnits, floor: float) -> Any:
    """Score, above `floor`, the splits that send (g, w) left; 0 for those that break a rule."""
    rest = node.w - w
    left, left_score = best_leaf(g, w, node, units)
    right, right_score = best_leaf(node.g - g, rest, node, units)
    heavy = minimum(hessian(w, units), hessian(rest, units)) >= units.min_hessian
    valid = heavy & (minimum(w, rest) >= units.least_w) & ((right - left) * signs >= 0.0)
    return where(valid, left_score + right_score - floor, 0.0)


@helper
def search_group(tree: Growth, node: Any, side: int, group: int, floor: float, bar: float) -> float:
    """Try every cut of a group's numeric columns, and return the best score so far.

    The score without bounds and l1 is no lower than the true one and needs no division, so only
    cuts that reach `bar` by it are scored in full.
    """
    table, work, units, cells = tree.table, tree.work, tree.units, tree.work.histograms
    start, column = load_one(table.cell_starts, group), GROUP * group
    half = load_one(table.cell_starts, group + 1) - start >> 1
    start += node.slot * table.n_cells
    place, signs = side * len(table.features) + column, load(tree.rules.signs, column, GROUP)
    searched = (load(work.allowed, place, GROUP) != 0) & (
        load(table.is_category, column, GROUP) == 0
    )
    missing = shuffle(load(cells, start, LINE), load(cells, start + half, LINE), 1, 2, GROUP)
    node_w, least, l2, low_bits = node.w, units.least_w, units.l2, (1 << units.hessian_bits) - 1
    g_total, h_total = np.float64(node.g), hessian(node_w, units) + l2
    best, missing_right = splat(0.0, GROUP), 0
    best_cut = best_g = best_w = like(missing, 0)
    while missing_right < 2 and mask_bits(searched):
        g = w = like(missing, 0)
        reach, at = where(searched, bar * _SLACK + floor, np.inf), start + LINE * missing_right
        while at < start + half - LINE:
            low, high = load(cells, at, LINE), load(cells, at + half, LINE)
            added = shuffle(low, high, 1, 2, GROUP)
            g, w = g + shuffle(low, high, 0, 2, GROUP), w + added
            gl, h = as_float(g), small_as_float(w & low_bits)
            gr, hl, hr = g_total - gl, h + l2, h_total - h
            close = gl * gl * hr + gr * gr * hl > reach * hl * hr
            remain = w <= node_w - least
            if not mask_bits(remain):
                break
            if mask_bits(close & remain & (added != 0) & (w >= least)):
                score = _score(g, w, signs, node, units, floor)
                better = searched & (score > best)
                best = where(better, score, best)
                best_cut = where(better, (at - start >> 2) + missing_right, best_cut)
                best_g, best_w = where(better, g, best_g), where(better, w, best_w)
                bar = maximum(bar, largest(best))
                reach = where(searched, bar * _SLACK + floor, np.inf)
            at += LINE
        searched, missing_right = searched & (missing != 0), missing_right + 1
    # Where the node has no missing values, later ones will join its larger side.
    best_cut |= where((missing == 0) & (best_w < node_w - best_w), 1, 0)
    store(work.scores, place, best)
    store(work.found, place, best_cut)
    store(work.found, place + len(work.scores), best_g)
    store(work.found, place + 2 * len(work.scores), best_w)
    return bar


@helper
def search_category(
    tree: Growth, node: Any, place: int, start: int, stop: int, step: int, floor: float
) -> None:
    """Send left the levels that depart most from the node in one direction.

    The column's bins lie from `start` to `stop` by `step`, and the result goes to `place`.
    """
    keep_small()
    keys = stack_array(_BOTH_LISTS, np.int64)
    for first in range(0, _BOTH_LISTS, _LIST):
        keys[_U(first)] = _ABOVE_ALL
        store(keys, first + 1, splat(0, MOST_PICKS))
    work, units, cells, bits = tree.work, tree.units, tree.work.histograms, tree.units.hessian_bits
    mean, least = node.g / hessian(node.w, units), tree.rules.support << bits
    smoothing, at = _SMOOTHING * hessian(node.w, units) / (node.w >> bits), start
    lowest = highest = 0.0  # the keys to beat, in each direction
    while at < stop:
        if (step == 2) & (at & 2 * LINE - 1 == 0):  # in a wide column, pass over eight at a time
            low, high = load(cells, at, LINE), load(cells, at + LINE, LINE)
            ws = shuffle(low, high, 1, 2, LINE)
            hs = hessian(ws, units)
            excesses, masses = as_float(shuffle(low, high, 0, 2, LINE)) - mean * hs, hs + smoothing
            beat = (excesses > highest * masses) | (excesses < lowest * masses)
            if not mask_bits(beat & (ws >= least)):
                at += 2 * LINE
                continue
        h = hessian(load_one(cells, at + 1), units)
        excess, mass = load_one(cells, at) - mean * h, h + smoothing
        beats = (excess > highest * mass) | (excess < lowest * mass)
        if beats & (load_one(cells, at + 1) >= least):
            first, code = _LIST * (excess > 0), np.int64(_U(at - start) // _U(step))
            key = (reinterpret(abs(excess) / mass, np.int64) | _CODES) - code
            moved = minimum(load(keys, first, MOST_PICKS), key)
            store(keys, first + 1, maximum(load(keys, first + 1, MOST_PICKS), moved))
            lowest = -reinterpret(load_one(keys, MOST_PICKS), np.float64)
            highest = reinterpret(load_one(keys, _LIST + MOST_PICKS), np.float64)
        at += step
    best, best_first, count, best_g, best_w = 0.0, 0, 0, 0, 0
    for first in range(1, _BOTH_LISTS, _LIST):
        g = w = rank = 0
        while rank < MOST_PICKS and load_one(keys, first + rank):
            at, rank = start + step * (~load_one(keys, first + rank) & _CODES), rank + 1
            g, w = g + load_one(cells, at), w + load_one(cells, at + 1)
            score = _score(g, w, 0.0, node, units, floor)
            if score > best:
                best, best_first, count, best_g, best_w = score, first, rank, g, w
    found, missing_right = (
        work.found,
        (load_one(cells, start + 1) != 0) | (best_w < node.w - best_w),
    )
    for rank in range(count):
        code = work.picks[_U(place * MOST_PICKS + rank)] = (
            ~load_one(keys, best_first + rank) & _CODES
        )
        missing_right &= code != 0
    work.scores[_U(place)], found[_U(place)] = best, 2 * count + missing_right
    found[_U(place + len(work.scores))], found[_U(place + 2 * len(work.scores))] = best_g, best_w
