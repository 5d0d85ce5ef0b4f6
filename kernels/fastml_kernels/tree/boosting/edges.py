"""Where to cut a numeric column into bins.

A column with few distinct values gets a bin for each. Otherwise most cuts are spread evenly over
its rows, and the rest evenly over its range, which resolves long tails and parts a rare value
from distant neighbours. A gap between two values takes one cut at most, so neither a frequent
value nor an outlier uses up the others' cuts.
"""

import numpy as np

from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.vector import maximum, minimum

_RANGE_SHARE = 8  # one cut in this many follows the range
_U = np.uint64


@helper(reassociate=True)
def _spread(sizes: np.ndarray, n_cuts: int, is_cut: np.ndarray) -> int:
    """Cut `n_cuts` gaps, at even steps of their `sizes`; return how many were not yet cut."""
    scale, n_full = 0.0, -1
    while True:  # find the scale at which the sizes, each capped at 1, add up to n_cuts
        full, rest = 0, 0.0
        for gap in range(_U(len(sizes))):
            capped = sizes[gap] * scale >= 1.0
            full += capped
            rest += 0.0 if capped else sizes[gap]
        if full <= n_full or full >= n_cuts or rest == 0.0:
            break
        scale, n_full = (n_cuts - full) / rest, full
    due, added = 0.5, 0
    for gap in range(_U(len(sizes))):
        due += minimum(sizes[gap] * scale, 1.0)
        if due >= 1.0 and added < n_cuts:
            due -= 1.0
            added += not is_cut[gap]
            is_cut[gap] = True
    return added


@parallel
def find_edges(
    column: int,
    worker: int,
    samples: np.ndarray,
    max_bins: int,
    margin: int,
    scratch: np.ndarray,
    marks: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Write the ascending edges of a sorted row of `samples`, NaN last, into that row of `edges`.

    The `margin` lowest and highest values are too few for a leaf, so their range gets no cuts.
    `scratch` is float64 (workers, 3, m + 1) and `marks` boolean (workers, m), for m samples.
    """
    sample, is_cut = samples[column], marks[worker]
    values, below, sizes = scratch[worker, 0], scratch[worker, 1], scratch[worker, 2]
    n = len(sample)
    while n and np.isnan(sample[n - 1]):
        n -= 1
    distinct, previous = _U(0), np.nan
    for i in range(_U(n)):
        values[distinct], below[distinct] = sample[i], i
        distinct += _U(sample[i] != previous)
        previous = sample[i]
    below[distinct] = n
    n_gaps = maximum(np.int64(distinct) - 1, 0)
    for gap in range(n_gaps):
        is_cut[gap] = n_gaps < max_bins
    if n_gaps >= max_bins:
        for gap in range(n_gaps):
            inside = (below[gap + 1] >= margin) & (below[gap + 1] <= n - margin)
            sizes[gap] = (values[gap + 1] / 2 - values[gap] / 2) * inside
        used = _spread(sizes[:n_gaps], max_bins // _RANGE_SHARE, is_cut)
        for gap in range(n_gaps):
            sizes[gap] = below[gap + 2] - below[gap]
        _spread(sizes[:n_gaps], max_bins - 1 - used, is_cut)
    count = 0
    for gap in range(n_gaps):
        if is_cut[gap]:
            middle = values[gap] / 2 + values[gap + 1] / 2
            edges[column, count] = middle if middle < values[gap + 1] else values[gap]
            count += 1
