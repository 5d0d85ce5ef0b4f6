"""One pass over the rows: the loss, and each row's gradient and hessian as a float32 pair."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.losses import softmax
from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.vector import (
    convert,
    iota,
    load,
    load_first,
    maximum,
    reinterpret,
    store,
    total,
    where,
)

BLOCK = 2048  # rows in one task
LANES = 16  # several registers, whose long chains of operations overlap


class Rows(NamedTuple):
    """The rows to train on, and then those held out. K trees are grown in a round."""

    y: np.ndarray  # (n_rows,)
    weights: np.ndarray  # (n_rows,), or empty if all are 1
    raw: np.ndarray  # (K, n_rows and a vector or more to spare): the scores so far
    pairs: np.ndarray  # uint64, shaped like `raw`: a float32 gradient below a float32 hessian
    units: np.ndarray  # (2,): powers of two that bring gradients and hessians into float32's range


@helper
def _row_weights(rows: Rows, at: int, stop: int) -> Any:
    if len(rows.weights):
        return load_first(rows.weights, at, stop - at, LANES)
    return where(iota(np.int64, LANES) < stop - at, 1.0, 0.0)


@helper
def _pair(g: Any, h: Any, weight: Any, g_unit: float, h_unit: float) -> Any:
    """Return the packed words, and the |gradients| and hessians as those hold them."""
    g = convert(where(weight > 0.0, g * weight * g_unit, 0.0), np.float32)
    h = convert(where(weight > 0.0, maximum(h, 0.0) * weight * h_unit, 0.0), np.float32)
    low, high = reinterpret(g, np.uint32), reinterpret(h, np.uint32)
    words = convert(high, np.uint64) << 32 | convert(low, np.uint64)
    return words, abs(convert(g, np.float64)), convert(h, np.float64)


@parallel
def differentiate(
    task: int,
    _: int,
    loss: Any,
    rows: Rows,
    start: int,
    stop: int,
    with_loss: bool,
    sums: np.ndarray,
) -> None:
    """Set `sums[task, 0]` to a block's sums of |gradients|, of hessians and of losses."""
    first, g_unit, h_unit = start + task * BLOCK, rows.units[0], rows.units[1]
    g_sum = h_sum = loss_sum = iota(np.float64, LANES) * 0.0
    for at in range(first, min(first + BLOCK, stop), LANES):
        y, z = load_first(rows.y, at, stop - at, LANES), load(rows.raw, at, LANES)
        weight = _row_weights(rows, at, stop)
        if stop - at < LANES:  # a user's loss may raise on the zeros that fill the vector
            y, z = where(weight > 0.0, y, y[0]), where(weight > 0.0, z, z[0])
        value, g, h = loss.terms(y, z)
        if with_loss:
            loss_sum += where(weight > 0.0, value * weight, 0.0)
        words, g, h = _pair(g, h, weight, g_unit, h_unit)
        store(rows.pairs, at, words)
        g_sum, h_sum = g_sum + g, h_sum + h
    sums[task, 0, 0], sums[task, 0, 1] = total(g_sum), total(h_sum)
    sums[task, 0, 2] = total(loss_sum)


@parallel
def differentiate_classes(
    task: int, worker: int, scratch: np.ndarray, rows: Rows, start: int, stop: int, sums: np.ndarray
) -> None:
    """Do likewise for the multinomial loss, with the diagonal of its Hessian.

    `scratch` has shape (workers, 3, K, LANES), and `sums` (tasks, K, 3).
    """
    shares, g_sums, h_sums = scratch[worker, 0], scratch[worker, 1], scratch[worker, 2]
    first, g_unit, h_unit = start + task * BLOCK, rows.units[0], rows.units[1]
    n_classes, stride = rows.pairs.shape
    loss_sum = iota(np.float64, LANES) * 0.0
    for k in range(n_classes):
        store(g_sums, k * LANES, loss_sum)
        store(h_sums, k * LANES, loss_sum)
    for at in range(first, min(first + BLOCK, stop), LANES):
        for k in range(n_classes):
            store(shares, k * LANES, load(rows.raw, k * stride + at, LANES))
        labels, weight = load_first(rows.y, at, stop - at, LANES), _row_weights(rows, at, stop)
        loss_sum += softmax(shares, n_classes, 0, labels, LANES) * weight
        for k in range(n_classes):
            p = load(shares, k * LANES, LANES)
            g = where(labels == k, p - 1.0, p)
            words, g, h = _pair(g, p * (1.0 - p), weight, g_unit, h_unit)
            store(rows.pairs, k * stride + at, words)
            store(g_sums, k * LANES, load(g_sums, k * LANES, LANES) + g)
            store(h_sums, k * LANES, load(h_sums, k * LANES, LANES) + h)
    for k in range(n_classes):
        sums[task, k, 0] = total(load(g_sums, k * LANES, LANES))
        sums[task, k, 1] = total(load(h_sums, k * LANES, LANES))
        sums[task, k, 2] = total(loss_sum)
