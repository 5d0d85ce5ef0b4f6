"""One pass over the rows: the loss, and each row's gradient and hessian as a float32 pair."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.losses import softmax
from fastml_kernels.runtime import helper, parallel
from fastml_kernels.runtime.vector import (
    convert,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    stack_array,
    store,
    total,
    where,
)
from fastml_kernels.runtime.vector.flat import load_one

BLOCK = 2048  # rows whose sums are taken together
LANES = 16  # several registers, whose long chains of operations overlap


class Rows(NamedTuple):
    """The rows to train on, and then those held out. K trees are grown in a round."""

    y: np.ndarray  # (n_rows,)
    weights: np.ndarray  # (n_rows,), or empty if all are 1
    raw: np.ndarray  # (K, n_rows and a vector or more to spare): the scores so far
    pairs: np.ndarray  # uint64, shaped like `raw`: a float32 gradient below a float32 hessian
    units: np.ndarray  # (2,): powers of two that bring gradients and hessians into float32's range


@helper
def _targets(rows: Rows, at: int, stop: int) -> Any:
    """Return y and the weights. Lanes past `stop` repeat the first target, with no weight."""
    if stop - at >= LANES:
        weight = load(rows.weights, at, LANES) if len(rows.weights) else splat(1.0, LANES)
        return load(rows.y, at, LANES), weight
    y, weight = stack_array(LANES, np.float64), stack_array(LANES, np.float64)
    for lane in range(LANES):
        row = where(at + lane < stop, at + lane, at)
        y[lane] = load_one(rows.y, row)
        weight[lane] = (load_one(rows.weights, row) if len(rows.weights) else 1.0) * (
            at + lane < stop
        )
    return load(y, 0, LANES), load(weight, 0, LANES)


@helper
def _store_pairs(pairs: np.ndarray, at: int, g: Any, h: Any) -> Any:
    """Store gradients and hessians, and return the |gradients| and hessians in float32."""
    g, h = convert(g, np.float32), maximum(convert(h, np.float32), 0.0)
    low, high = reinterpret(g, np.uint32), reinterpret(h, np.uint32)
    store(pairs, at, convert(high, np.uint64) << 32 | convert(low, np.uint64))
    return abs(g), h


@helper
def _differentiate_block(
    block: int,
    loss: Any,
    rows: Rows,
    start: int,
    stop: int,
    with_loss: bool,
    sums: np.ndarray,
) -> None:
    """Set `sums[block, 0]` to a block's sums of |gradients|, of hessians and of losses."""
    first, g_unit, h_unit = start + block * BLOCK, rows.units[0], rows.units[1]
    g_sum = h_sum = splat(np.float32(0.0), LANES)
    loss_sum = splat(0.0, LANES)
    for at in range(first, minimum(first + BLOCK, stop), LANES):
        (y, weight), z = _targets(rows, at, stop), load(rows.raw, at, LANES)
        if stop - at < LANES:
            z = where(weight > 0.0, z, z[0])
        value, g, h = loss.terms(y, z)
        if with_loss:
            loss_sum += value * weight
        g, h = _store_pairs(rows.pairs, at, g * (weight * g_unit), h * (weight * h_unit))
        g_sum, h_sum = g_sum + g, h_sum + h
    sums[block, 0, 0], sums[block, 0, 1] = total(g_sum), total(h_sum)
    sums[block, 0, 2] = total(loss_sum)


@parallel
def differentiate(
    task: int,
    _: int,
    n_tasks: int,
    loss: Any,
    rows: Rows,
    start: int,
    stop: int,
    with_loss: bool,
    sums: np.ndarray,
) -> None:
    """Fill `sums` (blocks, 1, 3). A thread takes the rows that it has in cache from the tree."""
    for block in range(len(sums) * task // n_tasks, len(sums) * (task + 1) // n_tasks):
        _differentiate_block(block, loss, rows, start, stop, with_loss, sums)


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
    loss_sum = splat(0.0, LANES)
    for k in range(n_classes):
        store(g_sums, k * LANES, loss_sum)
        store(h_sums, k * LANES, loss_sum)
    for at in range(first, minimum(first + BLOCK, stop), LANES):
        for k in range(n_classes):
            store(shares, k * LANES, load(rows.raw, k * stride + at, LANES))
        labels, weight = _targets(rows, at, stop)
        loss_sum += softmax(shares, n_classes, 0, labels, LANES) * weight
        for k in range(n_classes):
            p = load(shares, k * LANES, LANES)
            g = where(labels == k, p - 1.0, p)
            g, h = g * (weight * g_unit), p * (1.0 - p) * (weight * h_unit)
            g, h = _store_pairs(rows.pairs, k * stride + at, g, h)
            store(g_sums, k * LANES, load(g_sums, k * LANES, LANES) + convert(g, np.float64))
            store(h_sums, k * LANES, load(h_sums, k * LANES, LANES) + convert(h, np.float64))
    for k in range(n_classes):
        sums[task, k, 0] = total(load(g_sums, k * LANES, LANES))
        sums[task, k, 1] = total(load(h_sums, k * LANES, LANES))
        sums[task, k, 2] = total(loss_sum)
