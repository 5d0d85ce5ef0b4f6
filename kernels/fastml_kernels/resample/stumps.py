"""SAMME on Gini stumps, with the columns sorted once and all rounds in compiled code.

A split's gain is sum_c (L_c - p_c L)^2 / (L R), for the weights L and R of its sides, L_c of
class c on the left, and the classes' shares p_c of the whole. Each round sums the weights in bins
of about sqrt(n) sorted rows. The sums give the gain between bins and a bound on it within each,
and only bins whose bound reaches the best gain are searched row by row. The splits are exact.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.resample.boosting import (
    Rounds,
    no_better_than_chance,
    samme_update,
    starting_shares,
)
from fastml_kernels.runtime import helper, inline, kernel, paced, parallel, threads

MAX_CLASSES = 4096
_SLOTS = 1 << 16  # bins x classes of one column
_GROUP = 1 << 16  # cells that are sorted in one call
_TIE = 1e-10  # gains this close are equal, and the first column and threshold wins
_LEAST_PRODUCT = 1e-14  # of the sides' weights; below it, rounding would pass for gain
_U = np.uint64


class Stumps(NamedTuple):
    """Boosted stumps. Side 0 holds the rows with x <= threshold."""

    features: np.ndarray  # (n_stumps,)
    thresholds: np.ndarray  # (n_stumps,)
    counts: np.ndarray  # (n_stumps, 2): rows on each side
    weights: np.ndarray  # (n_stumps, 2, n_classes)


class _Columns(NamedTuple):
    """Sorted and binned columns. Column j has edges and sums `starts[j]` to `starts[j + 1]`."""

    order: np.ndarray  # int32 (d, n): the sorted rows; ~row where the next has the same value
    slots: np.ndarray  # uint16 (d, n): each row's (bin + 1) * n_classes + class
    starts: np.ndarray  # (d + 1,)
    edges: np.ndarray  # places in `order`, from 0 to n
    is_mixed: np.ndarray  # whether the bin that ends at each edge holds several values


class _Search(NamedTuple):
    y: np.ndarray
    shares: np.ndarray
    wrong: np.ndarray
    below: np.ndarray  # (n_edges, n_classes): the weight before each edge
    bounds: np.ndarray  # (n_edges,): on the gains within the bin that ends there
    best: np.ndarray  # (d, 3): each column's best gain at an edge, that edge, its highest bound
    left: np.ndarray  # (n_classes,)


@kernel
def _cut_bins(
    order: Any, rises: Any, y: Any, n_classes: int, size: int, slots: Any, edges: Any, mixed: Any
) -> None:
    """Cut sorted columns between values; a run of `size` equal values gets a bin of its own."""
    n = order.shape[1]
    for j in range(len(order)):
        n_bins = first = 0
        for place in range(n):
            if place == n - 1 or rises[j, place]:
                if place + 1 - first >= size and first > edges[j, n_bins]:
                    n_bins += 1
                    edges[j, n_bins] = first
                mixed[j, n_bins + 1] = first > edges[j, n_bins]
                for at in range(first, place + 1):
                    row = order[j, at]
                    slots[j, row] = (n_bins + 1) * n_classes + y[row]
                    order[j, at] = row if at == place < n - 1 else ~row
                first = place + 1
                if first - edges[j, n_bins] >= size or first == n:
                    n_bins += 1
                    edges[j, n_bins] = first


def _sort_columns(X: np.ndarray, y: np.ndarray, n_classes: int, n_jobs: int | None) -> _Columns:
    n, d = X.shape
    size = max(math.isqrt(n * n_classes) // 3 + 2, -(-2 * n // (_SLOTS // n_classes - 4)))
    order, slots = np.empty((d, n), np.int32), np.empty((d, n), np.uint16)
    edges = np.zeros((d, 2 * n // size + 4), np.int64)
    mixed, step = np.zeros(edges.shape, bool), max(1, _GROUP // n)

    def sort(first: int) -> None:
        group = slice(first, first + step)
        values = np.ascontiguousarray(X[:, group].T)
        order[group] = places = np.argsort(values)
        values = np.take_along_axis(values, places, axis=1)
        rises = values[:, 1:] > values[:, :-1]
        _cut_bins(order[group], rises, y, n_classes, size, slots[group], edges[group], mixed[group])

    with threads(n_jobs, work=2 * X.size) as team, ThreadPoolExecutor(team.size) as pool:
        list((pool.map if team.size > 1 else map)(sort, range(0, d, step)))
    used = edges > 0
    used[:, 0] = True
    return _Columns(
        order, slots, np.append(0, np.cumsum(used.sum(axis=1))), edges[used], mixed[used]
    )


@inline
def _mass(weights: Any) -> float:
    mass = 0.0
    for c in range(_U(len(weights))):
        mass += weights[c]
    return mass


@inline
def _gain(left: Any, whole: Any) -> float:
    """Return a split's gain from its left side's and the whole's weights, the latter of sum one."""
    mass, squares = _mass(left), 0.0
    for c in range(_U(len(left))):
        squares += (left[c] - whole[c] * mass) ** 2
    return squares / max(mass * (1.0 - mass), _LEAST_PRODUCT)


@inline
def _bound(before: Any, after: Any, whole: Any) -> float:
    """Bound the gain within a bin: each class strays most if its rows all come first or last."""
    low, high, squares = _mass(before), _mass(after), 0.0
    for c in range(_U(len(whole))):
        own = after[c] - before[c]
        most = after[c] - whole[c] * (low + own)
        least = before[c] - whole[c] * (high - own)
        squares += max(most * most, least * least)
    return squares / max(min(low * (1.0 - low), high * (1.0 - high)), _LEAST_PRODUCT)


@parallel
def _sum_bins(j: int, _: int, columns: _Columns, search: _Search) -> None:
    first, last, n_classes = columns.starts[j], columns.starts[j + 1] - 1, len(search.left)
    below, shares, slots = search.below, search.shares, columns.slots[j]
    sums = below[first : last + 1].flat
    for at in range((last + 1 - first) * n_classes):
        sums[at] = 0.0
    for i in range(_U(len(shares))):
        sums[_U(slots[i])] += shares[i]
    for at in range(n_classes, (last + 1 - first) * n_classes):
        sums[_U(at)] += sums[_U(at - n_classes)]
    whole, best, best_edge, highest = below[last], -1.0, 0, -1.0
    for edge in range(first + 1, last + 1):
        before, after = below[_U(edge - 1)], below[_U(edge)]
        bound = _bound(before, after, whole) if columns.is_mixed[edge] else -1.0
        search.bounds[edge], highest = bound, max(highest, bound)
        gain = _gain(after, whole)
        if edge < last and gain > best + _TIE * abs(best):
            best, best_edge = gain, edge
    search.best[j, 0], search.best[j, 1], search.best[j, 2] = best, best_edge, highest


@inline
def _row(entry: int) -> Any:
    return _U(entry ^ (entry >> 31))


@helper
def _best_split(columns: _Columns, search: _Search) -> tuple[int, int, int]:
    """Return the best column, the edge that ends the split's bin, and the rows on its left."""
    best, feature, left = -1.0, 0, search.left
    for j in range(len(search.best)):
        if search.best[j, 0] > best + _TIE * abs(best):
            best, feature = search.best[j, 0], j
    best_edge = int(search.best[feature, 1])
    n_left = columns.edges[best_edge]
    for j in range(len(search.best)):
        if search.best[j, 2] < max(0.0, best * (1 - _TIE)):
            continue
        order, whole = columns.order[j], search.below[columns.starts[j + 1] - 1]
        for edge in range(columns.starts[j] + 1, columns.starts[j + 1]):
            if search.bounds[edge] < max(0.0, best * (1 - _TIE)):
                continue
            for c in range(len(left)):
                left[c] = search.below[edge - 1, c]
            for place in range(columns.edges[edge - 1], columns.edges[edge] - 1):
                entry = order[_U(place)]
                left[_U(search.y[_row(entry)])] += search.shares[_row(entry)]
                if entry >= 0:
                    gain, is_earlier = (
                        _gain(left, whole),
                        j < feature or (j == feature and place < n_left),
                    )
                    if gain > best * (1 - _TIE if is_earlier else 1 + _TIE):
                        best, feature, best_edge, n_left = gain, j, edge, place + 1
    return feature, best_edge, n_left


@helper
def _heaviest(weights: Any) -> int:
    """Return the first class of most weight, and settle in its favour a tie up to rounding."""
    most, first = 0.0, 0
    for c in range(len(weights)):
        most = max(most, weights[c])
    while weights[first] < most * (1 - _TIE):
        first += 1
    weights[first] = most
    return first


@helper
def _apply_split(
    columns: _Columns, search: _Search, j: int, edge: int, n_left: int, sides: Any
) -> None:
    """Fill in the classes' weights on both sides, and mark the rows that the stump gets wrong."""
    y, wrong, order, slots = search.y, search.wrong, columns.order[j], columns.slots[j]
    n_classes, first = sides.shape[1], columns.edges[edge - 1]
    for c in range(n_classes):
        sides[0, c] = search.below[edge - 1, c]
    for place in range(first, n_left):
        sides[0, _U(y[_row(order[place])])] += search.shares[_row(order[place])]
    for c in range(n_classes):
        whole = search.below[columns.starts[j + 1] - 1, c]
        sides[1, c] = whole - sides[0, c] if whole - sides[0, c] > 1e-14 * whole else 0.0
    on_left, on_right = np.int32(_heaviest(sides[0])), np.int32(_heaviest(sides[1]))
    lowest_right = np.uint16((edge - columns.starts[j]) * n_classes)
    for i in range(_U(len(y))):
        wrong[i] = y[i] != (on_left if slots[i] < lowest_right else on_right)
    for place in range(first, n_left):
        wrong[_row(order[place])] = y[_row(order[place])] != on_left


@kernel
def _run_rounds(
    team: Any, columns: _Columns, search: _Search, rule: Any, start: int, stop: int, out: Any
) -> int:
    """Return the number of stumps if the rounds end early, or else -1."""
    (n_classes, rate), (splits, sides, rounds) = rule, out
    for t in range(start, stop):
        _sum_bins(team, len(search.best), columns, search)
        feature, edge, n_left = _best_split(columns, search)
        _apply_split(columns, search, feature, edge, n_left, sides[t])
        splits[t, 0], splits[t, 1] = feature, n_left
        rounds.says[t], rounds.errors[t] = samme_update(
            search.shares, search.wrong, n_classes, rate
        )
        if rounds.says[t] == 0 or rounds.errors[t] == 0:
            return t + (rounds.errors[t] == 0)
    return -1


def boost_stumps(
    X: np.ndarray,
    y: np.ndarray,
    n_classes: int,
    weights: np.ndarray,
    n_rounds: int,
    learning_rate: float = 1.0,
    n_jobs: int | None = None,
    advance: Callable[[int], object] | None = None,
) -> tuple[Stumps, Rounds] | None:
    """Boost stumps on a finite X (n, d) and class numbers y; None if no column can be split."""
    if X.ndim != 2 or not X.size or not y.shape == weights.shape == X.shape[:1] or len(y) >= 2**31:
        raise ValueError("X must be a matrix, with one class and one weight for each row.")
    if not 0 <= y.min() <= y.max() < n_classes <= MAX_CLASSES:
        raise ValueError(f"y must hold class numbers below n_classes, of at most {MAX_CLASSES}.")
    shares, y = starting_shares(weights), y.astype(np.int32)
    if not shares.all():
        X, y, shares = X[shares > 0], y[shares > 0], shares[shares > 0]
    (n, d), columns = X.shape, _sort_columns(X, y, n_classes, n_jobs)
    if len(columns.edges) == 2 * d and not columns.is_mixed.any():
        return None
    sums = np.empty((len(columns.edges), n_classes)), np.empty(len(columns.edges))
    search = _Search(y, shares, np.empty(n, bool), *sums, np.empty((d, 3)), np.empty(n_classes))
    rule = int(np.count_nonzero(np.bincount(y))), float(learning_rate)
    splits, sides = np.empty((n_rounds, 2), np.int64), np.empty((n_rounds, 2, n_classes))
    rounds, count = Rounds(np.zeros(n_rounds), np.ones(n_rounds)), n_rounds
    with threads(n_jobs, work=8 * X.size) as team:
        for start, stop in paced(n_rounds, max(1, 10**7 // X.size)):
            ended = _run_rounds(team, columns, search, rule, start, stop, (splits, sides, rounds))
            if advance is not None:
                advance(stop - start)
            if ended >= 0:
                count = ended
                break
    if count == 0:
        raise no_better_than_chance(rounds.errors[0], rule[0])
    rounds.errors[count:] = 1.0
    features, n_left = splits[:count].T
    beside = columns.order[features, [n_left - 1, n_left]]
    low, high = X[np.maximum(beside, ~beside), features].astype(np.float64)
    middle = low / 2 + high / 2
    thresholds = np.where((low <= middle) & (middle < high), middle, low)
    return Stumps(
        features, thresholds, np.column_stack([n_left, n - n_left]), sides[:count]
    ), rounds
