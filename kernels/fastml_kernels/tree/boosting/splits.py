"""The best split of each column, from a node's histogram.

A leaf with gradient sum G and hessian sum H takes the value v, within its bounds, that maximises
its score -(2 G v + (H + l2) v**2 + 2 l1 |v|). A split's gain is its leaves' scores less the node's.
"""

from typing import Any

import numpy as np

from fastml_kernels.runtime import helper
from fastml_kernels.runtime.vector import (
    convert,
    largest,
    like,
    load,
    mask_bits,
    maximum,
    minimum,
    shuffle,
    splat,
    stack_array,
    store,
    where,
)
from fastml_kernels.tree.boosting.binning import GROUP
from fastml_kernels.tree.boosting.state import MOST_PICKS, TreeUnits

_SLACK = 1.0 - 1e-12  # keeps rounding from screening out a tie
_SMOOTHING = 10.0  # rows of the node's mean that each level is blended with
_BOTH_ENDS = 2 * MOST_PICKS


@helper
def hessian(w: Any, units: TreeUnits) -> Any:
    """Return the hessian sum in a word w, or in a vector of them."""
    return convert(w & ((1 << units.hessian_bits) - 1), np.float64)


@helper
def best_leaf(g: Any, w: Any, node: Any, units: TreeUnits) -> Any:
    """Return the value and the score of a leaf within the bounds of `node`."""
    gradient, h = convert(g, np.float64), maximum(hessian(w, units) + units.l2, 1.0)
    shrunk = gradient - minimum(maximum(gradient, -units.l1), units.l1)
    value = minimum(maximum(-shrunk / h, node.lower), node.upper)
    return value, abs(value) * (-2.0 * units.l1) - value * (gradient + gradient + h * value)


@helper
def _score(g: Any, w: Any, signs: Any, node: Any, units: TreeUnits) -> Any:
    """Score the splits that send (g, w) left; 0 for those that break a rule."""
    rest = node.w - w
    left, left_score = best_leaf(g, w, node, units)
    right, right_score = best_leaf(node.g - g, rest, node, units)
    heavy = minimum(hessian(w, units), hessian(rest, units)) >= units.min_hessian
    valid = heavy & (minimum(w, rest) >= units.least_w) & ((right - left) * signs >= 0.0)
    return where(valid, left_score + right_score, 0.0)


@helper
def search_group(
    cells: np.ndarray,
    node: Any,
    units: TreeUnits,
    signs: Any,
    searched: Any,
    bar: float,
    scores: np.ndarray,
    found: np.ndarray,
    column: int,
) -> float:
    """Try every cut of the `searched` lanes of a group, and return the best score so far.

    The score without bounds and l1 is no lower than the true one and needs no division, so only
    cuts that reach `bar` by it are scored in full.
    """
    node_g, node_w, least, l2 = node.g, node.w, units.least_w, units.l2
    best = splat(0.0, GROUP)
    best_cut = best_g = best_w = splat(np.int64(0), GROUP)
    for missing_right in range(2):
        g = w = like(best_g, 0)
        reach = where(searched, bar * _SLACK, np.inf)
        for at in range(2 * GROUP * missing_right, len(cells) - 2 * GROUP, 2 * GROUP):
            low, high = load(cells, at, GROUP), load(cells, at + GROUP, GROUP)
            g += shuffle(low, high, 0, 2, GROUP)
            w += shuffle(low, high, 1, 2, GROUP)
            gl, gr = convert(g, np.float64), convert(node_g - g, np.float64)
            hl, hr = hessian(w, units) + l2, hessian(node_w - w, units) + l2
            close = gl * gl * hr + gr * gr * hl > reach * hl * hr
            if mask_bits(close & (minimum(w, node_w - w) >= least)):
                score = _score(g, w, signs, node, units)
                better = searched & (score > best)
                best = where(better, score, best)
                best_cut = where(better, at // GROUP + missing_right, best_cut)
                best_g, best_w = where(better, g, best_g), where(better, w, best_w)
                bar = maximum(bar, largest(best))
                reach = where(searched, bar * _SLACK, np.inf)
        missing = shuffle(load(cells, 0, GROUP), load(cells, GROUP, GROUP), 1, 2, GROUP)
        searched &= missing != 0
        if not mask_bits(searched):
            break
    # Where the node has no missing values, later ones will join its larger side.
    best_cut |= where((missing == 0) & (best_w < node_w - best_w), 1, 0)
    store(scores, column, best)
    store(found, column, best_cut)
    store(found, column + len(scores), best_g)
    store(found, column + 2 * len(scores), best_w)
    return bar


@helper
def search_category(
    cells: np.ndarray,
    step: int,
    node: Any,
    units: TreeUnits,
    support: int,
    picks: np.ndarray,
    found: np.ndarray,
    column: int,
) -> float:
    """Send left the levels that depart most from the node in one direction; return the score.

    Bin b has its sums at `cells[b * step]`.
    """
    keys, bins = stack_array(_BOTH_ENDS, np.float64), stack_array(_BOTH_ENDS, np.int32)
    for place in range(_BOTH_ENDS):
        keys[place] = 0.0
    mean, least = node.g / hessian(node.w, units), support << units.hessian_bits
    smoothing = _SMOOTHING * hessian(node.w, units) / (node.w >> units.hessian_bits)
    for at in range(0, len(cells), step):
        if cells[at + 1] >= least:
            h = hessian(cells[at + 1], units)
            key = (cells[at] - mean * h) / (h + smoothing)
            first = MOST_PICKS * (key > 0)
            place = first + MOST_PICKS - 1
            if abs(key) > keys[place]:
                while place > first and abs(key) > keys[place - 1]:
                    keys[place], bins[place] = keys[place - 1], bins[place - 1]
                    place -= 1
                keys[place], bins[place] = abs(key), at // step
    best = 0.0
    for first in range(0, _BOTH_ENDS, MOST_PICKS):
        g = w = n_picks = 0
        for count in range(1, MOST_PICKS + 1):
            if keys[first + count - 1] == 0.0:
                break
            at = bins[first + count - 1] * step
            g, w = g + cells[at], w + cells[at + 1]
            score = _score(g, w, 0.0, node, units)
            if score > best:
                best, n_picks, found[1, column], found[2, column] = score, count, g, w
        if n_picks:
            missing_right = cells[1] != 0 or found[2, column] < node.w - found[2, column]
            for place in range(n_picks):
                picks[place] = bins[first + place]
                missing_right &= picks[place] != 0
            found[0, column] = 2 * n_picks + missing_right
    return best
