"""From the decision values of pairs of classes to votes and probabilities.

Pairs come in the order (0, 1), (0, 2), ... (1, 2), and a positive value favours the first class.
"""

import math
from typing import Any

import numpy as np

from fastml_kernels.descent.losses import LogLoss
from fastml_kernels.runtime import frozen, helper, kernel, parallel, threads
from fastml_kernels.runtime.vector import exp, lanes, load, maximum, minimum, splat, store
from fastml_kernels.stats.decisions import by_class, by_row

LEAST_CHANCE = 1e-7  # of either class of a pair
_TASK_ROWS = 256
_MOST_LANES = 8


def _checked(values: Any) -> tuple[np.ndarray, int]:
    values = frozen(values, np.float64)
    n_classes = (1 + math.isqrt(1 + 8 * values.shape[-1])) // 2
    if values.ndim != 2 or n_classes * (n_classes - 1) != 2 * values.shape[1] or n_classes < 2:
        raise ValueError(f"Expected one column for each pair of classes, got {values.shape}.")
    return values, n_classes


@kernel
def _count_votes(values: Any, with_margins: bool, votes: Any, margins: Any) -> None:
    for r in range(len(values)):
        row, mine, pair = values[r], votes[r], 0
        margins[:] = 0
        for i in range(len(mine)):
            wins = lead = 0.0
            for j in range(np.uint64(i + 1), np.uint64(len(mine))):
                value = row[np.uint64(pair)]
                wins, lead, pair = wins + (value > 0), lead + value, pair + 1
                mine[j] += value <= 0
                margins[j] -= value
            lead += margins[i]
            mine[i] += wins + (lead / (3 * (abs(lead) + 1)) if with_margins else 0.0)


def count_votes(values: Any, with_margins: bool = False) -> np.ndarray:
    """Return each class's wins, (rows, classes), and if asked its summed margin, within 1/3."""
    values, n_classes = _checked(values)
    votes = np.zeros((len(values), n_classes))
    _count_votes(values, with_margins, votes, np.empty(n_classes))
    return votes


@kernel(reassociate=True)
def _sigmoid_terms(values: Any, targets: Any, weights: Any, a: float, b: float) -> Any:
    loss = da = db = daa = dab = dbb = 0.0
    for i in range(len(values)):
        x, weight = values[i], weights[i]
        value, slope, curvature = LogLoss(0.0).terms(targets[i], -(a * x + b))
        loss, da, db = loss + weight * value, da - weight * slope * x, db - weight * slope
        curvature *= weight
        daa, dab, dbb = daa + curvature * x * x, dab + curvature * x, dbb + curvature
    return loss, da, db, daa, dab, dbb


def fit_sigmoid(values: Any, is_first: Any, weights: Any) -> tuple[float, float]:
    """Return Platt's (A, B), which give the first class the chance 1 / (1 + exp(A value + B))."""
    values, is_first = frozen(values, np.float64), np.asarray(is_first, bool)
    weights = frozen(weights / np.mean(weights), np.float64)
    if values.ndim != 1 or not values.shape == is_first.shape == weights.shape:
        raise ValueError("Expected one value, side and weight for each row.")
    n_first = np.count_nonzero(is_first)
    n_second = len(values) - n_first
    targets = np.where(is_first, (n_first + 1) / (n_first + 2), 1 / (n_second + 2))
    a, b = 0.0, math.log((n_second + 1) / (n_first + 1))
    terms = _sigmoid_terms(values, targets, weights, a, b)
    for _ in range(100):
        loss, da, db, daa, dab, dbb = terms
        daa, dbb = daa * (1 + 1e-10) + 1e-12, dbb * (1 + 1e-10) + 1e-12
        determinant = daa * dbb - dab * dab
        step_a, step_b = (dab * db - dbb * da) / determinant, (dab * da - daa * db) / determinant
        decrease, length = -(da * step_a + db * step_b), 1.0
        if not decrease > 1e-11 * len(values):
            break
        while length > 1e-10:
            trial = a + length * step_a, b + length * step_b
            terms = _sigmoid_terms(values, targets, weights, *trial)
            if terms[0] <= loss - 1e-4 * length * decrease:
                break
            length /= 2
        else:
            break
        a, b = trial
    return a, b


@helper
def _solve_for_ones(system: Any, n: int, x: Any) -> None:
    """Solve, in each lane, a positive definite system of which the upper triangle is given."""
    width = lanes(system)
    for i in range(n):
        store(x, i * width, splat(1.0, width))
    for i in range(n):
        inverse = 1.0 / load(system, (i * n + i) * width)
        for j in range(i + 1, n):
            factor = load(system, (i * n + j) * width) * inverse
            store(x, j * width, load(x, j * width) - factor * load(x, i * width))
            for k in range(j, n):
                at = (j * n + k) * width
                store(system, at, load(system, at) - factor * load(system, (i * n + k) * width))
    for i in range(n - 1, -1, -1):
        rest = load(x, i * width)
        for j in range(i + 1, n):
            rest -= load(system, (i * n + j) * width) * load(x, j * width)
        store(x, i * width, rest / load(system, (i * n + i) * width))


@parallel
def _couple(task: int, worker: int, values: Any, sigmoids: Any, memory: Any, out: Any) -> None:
    (n_rows, n), n_pairs, width, mine = out.shape, values.shape[1], lanes(values), memory[worker]
    pairs = mine[: n_pairs * width].reshape(-1, width)
    x = mine[n_pairs * width : (n_pairs + n) * width].reshape(-1, width)
    system = mine[(n_pairs + n) * width :]
    for start in range(task * _TASK_ROWS, min(n_rows, (task + 1) * _TASK_ROWS), width):
        count, pair = min(width, n_rows - start), 0
        by_class(values, start * n_pairs, n_pairs, count, pairs)
        for i in range(n):
            store(system, (i * n + i) * width, splat(1.0, width))
        for i in range(n):
            for j in range(i + 1, n):
                z = load(pairs, pair * width) * sigmoids[0, pair] + sigmoids[1, pair]
                first = 1.0 / (1.0 + exp(minimum(maximum(z, -40.0), 40.0)))
                first = minimum(maximum(first, LEAST_CHANCE), 1 - LEAST_CHANCE)
                second, ii, jj = 1.0 - first, (i * n + i) * width, (j * n + j) * width
                store(system, ii, load(system, ii) + second * second)
                store(system, jj, load(system, jj) + first * first)
                store(system, (i * n + j) * width, 1.0 - first * second)
                pair += 1
        _solve_for_ones(system, n, x)
        mass = splat(0.0, width)
        for i in range(n):
            store(x, i * width, maximum(load(x, i * width), 1e-16))
            mass += load(x, i * width)
        for i in range(n):
            store(x, i * width, load(x, i * width) / mass)
        by_row(x, count, out.reshape(-1), start * n, n)


def couple(values: Any, sigmoids: Any, n_jobs: int | None = None) -> np.ndarray:
    """Return the probabilities p, (rows, classes), that best agree with each pair's chances r.

    `sigmoids` holds A and B for each pair, (2, pairs). The sum of (r[j, i] p[i] - r[i, j] p[j])**2
    is minimised exactly; this is the second method of Wu, Lin and Weng.
    """
    (values, n), sigmoids = _checked(values), frozen(sigmoids, np.float64)
    if sigmoids.shape != (2, values.shape[1]):
        raise ValueError(f"Expected A and B for {values.shape[1]} pairs, got {sigmoids.shape}.")
    out = np.empty((len(values), n))
    with threads(n_jobs, len(values) * n * n * (n + 20) / 20) as team:
        memory = np.empty((team.size, 2 * n * (n + 1) * _MOST_LANES))
        _couple(team, -(-len(values) // _TASK_ROWS), values, sigmoids, memory, out)
    return out
