"""Split rows into training, validation and test sets."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import indexable

from fastml._sklearn import Interval, RealNotInt, count_rows, safe_indexing, validate_params
from fastml._validation import draw_seed
from fastml.metrics._labels import Coded, coded, is_table, read_labels

_SIZE = [Interval(RealNotInt, 0, 1, closed="neither"), Interval(Integral, 1, None, closed="left")]
_QUANTILE_BINS = 10
_LEAST_BIN = 10


def strata_of(y: Any, n_rows: int) -> np.ndarray:
    """Number each row's class, or its decile if y is numeric and has many distinct values.

    Of several columns, the first counts.
    """
    labels = read_labels(y, n_rows)
    labels = labels[:, 0] if is_table(labels) else labels
    if isinstance(labels, Coded) or labels.dtype.kind not in "fiu":
        return coded(labels).codes
    if labels.dtype.kind != "f" or (labels == np.floor(labels)).all():
        classes, codes = coded(labels)
        if len(classes) <= n_rows / 2:
            return codes
    n_bins = min(_QUANTILE_BINS, n_rows // _LEAST_BIN + 1)
    edges = np.quantile(labels, np.arange(1, n_bins) / n_bins, method="lower")
    return coded(np.searchsorted(edges, labels)).codes


def _apportion(total: int, quotas: np.ndarray, caps: np.ndarray, rng: Any) -> np.ndarray:
    """Round quotas to counts of this total, by largest remainder, without passing the caps."""
    counts, luck = np.minimum(quotas.astype(np.int64), caps), rng.random(len(quotas))
    while (missing := total - counts.sum()) > 0:
        order = np.lexsort((luck, counts - quotas))
        counts[order[(counts < caps)[order]][:missing]] += 1
    return counts


def _stratified_parts(strata: np.ndarray, sizes: list[int], rng: Any) -> np.ndarray:
    """Return 0, 1 or 2 for each row; the rows are already in random order."""
    members, n_held = np.bincount(strata), sizes[1] + sizes[2]
    if len(members) > sizes[0]:
        raise ValueError(
            f"The training set of {sizes[0]} rows cannot hold each of the {len(members)} classes. "
            "Make it larger, or pass stratify=False."
        )
    held = _apportion(n_held, members * (n_held / len(strata)), members - 1, rng)
    test = _apportion(sizes[2], held * (sizes[2] / n_held), held, rng)
    counts = np.column_stack([members - held, held - test, test])
    parts = np.empty(len(strata), np.int8)
    order = np.argsort(strata.astype(np.min_scalar_type(len(members))), kind="stable")
    parts[order] = np.tile(np.arange(3, dtype=np.int8), len(members)).repeat(counts.ravel())
    return parts


@validate_params(
    {
        "validation_size": _SIZE,
        "test_size": _SIZE,
        "stratify": ["boolean", "array-like", None],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def train_validation_test_split(
    *arrays: Any,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    stratify: Any = True,
    shuffle: bool = True,
    random_state: Any = None,
) -> list[Any]:
    """Return the training, validation and test rows of each array in turn.

    Parameters
    ----------
    arrays : X, y and any others of the same length
        Arrays, lists, data frames or sparse matrices; each part keeps its type.
    validation_size, test_size : float or int
        Shares of the rows, or counts. The training set gets the rest.
    stratify : bool or (n_samples,)
        True keeps the class shares of the second array, if there is one, in all three parts, and
        puts every class in the training set. A continuous target is stratified by its deciles.
    shuffle : bool
        If false, the parts are consecutive runs of rows, as a time series needs; not stratified.
    random_state : int, RandomState or None
    """
    if not arrays:
        raise ValueError("At least one array is required.")
    tables = indexable(*arrays)
    n_rows = count_rows(tables[0])
    held = [
        int(size) if isinstance(size, Integral) else max(1, round(size * n_rows))
        for size in (validation_size, test_size)
    ]
    sizes = [n_rows - sum(held), *held]
    if sizes[0] < 1:
        raise ValueError(
            f"Of {n_rows} rows, {held[0]} for validation and {held[1]} for testing leave none to "
            "train on."
        )
    if isinstance(stratify, bool | np.bool_):
        stratify = tables[1] if stratify and shuffle and len(tables) > 1 else None
    if stratify is not None and not shuffle:
        raise ValueError("A stratified split needs shuffle=True.")
    rng = np.random.default_rng(draw_seed(random_state))
    order = rng.permutation(n_rows) if shuffle else np.arange(n_rows)
    if stratify is None:
        rows = np.split(order, np.cumsum(sizes[:2]))
    else:
        # Two orders, or a small class would always come early in the training set.
        parts = np.empty(n_rows, np.int8)
        parts[order] = _stratified_parts(strata_of(stratify, n_rows)[order], sizes, rng)
        rows = [rng.permutation(np.flatnonzero(parts == part)) for part in range(3)]
    return [safe_indexing(table, chosen) for table in tables for chosen in rows]
