"""Quick looks at the points that decide a search's route. None of them can change its result."""

import numpy as np

from fastml_kernels.distance.coding import middle, spaced_rows
from fastml_kernels.runtime import kernel
from fastml_kernels.runtime.random import random_bits
from fastml_kernels.runtime.vector import reinterpret

_SAMPLE = 2048
_PROBES, _NEAREST = 32, 16


def _sample(X: np.ndarray) -> np.ndarray:
    if len(X) <= _SAMPLE:
        return X.astype(np.float64)
    # Evenly spaced rows would miss runs of copies.
    return X[np.unique(np.random.default_rng(0).integers(len(X), size=_SAMPLE))].astype(np.float64)


def intrinsic_dimension(X: np.ndarray) -> float:
    """Estimate how many dimensions the rows fill, from the growth of their nearest distances.

    This is the maximum-likelihood estimate of Levina and Bickel, on a sample.
    """
    with np.errstate(all="ignore"):
        rows = _sample(X) - middle(spaced_rows(X))
        probes, squares = rows[:: len(rows) // _PROBES], np.einsum("ij,ij->i", rows, rows)
        distances = squares - 2 * np.einsum("ij,kj->ik", probes, rows)
        distances += squares[:: len(rows) // _PROBES, None]
        near = np.sort(np.partition(distances, _NEAREST, axis=1)[:, : _NEAREST + 1], axis=1)[:, 1:]
        growth = np.log(np.clip(near[:, -1:] / near[:, :-1], 1, 100)) / 2
        return float(1 / np.nan_to_num(growth, nan=1.0).mean())


def typical_copies(X: np.ndarray) -> float:
    """Estimate how many times the average row occurs in X."""
    rows = _sample(X)
    with np.errstate(all="ignore"):
        keys = np.einsum("ij,j->i", rows, np.random.default_rng(0).random(X.shape[1]))
    counts = np.unique(keys, return_counts=True)[1]
    return 1 + len(X) * float(counts @ (counts - 1)) / max(1, len(rows) * (len(rows) - 1))


@kernel
def _mark_first_copies(X: np.ndarray, most: int, table: np.ndarray, keep: np.ndarray) -> None:
    """`table` is an open hash table of (first row + 1, copies seen)."""
    for i in range(len(X)):
        key = np.uint64(0)
        for j in range(X.shape[1]):
            key = random_bits(key, reinterpret(np.float64(X[i, j]), np.uint64))
        at, same = np.int64(key >> np.uint64(1)), False
        while not same:
            at = (at + 1) & (len(table) - 1)
            if table[at, 0] == 0:
                table[at, 0] = i + 1
            same = True
            for j in range(X.shape[1]):
                a, b = X[table[at, 0] - 1, j], X[i, j]
                same &= not (a < b or a > b)
        table[at, 1] += 1
        keep[i] = table[at, 1] <= most


def first_copies(X: np.ndarray, most: int) -> np.ndarray:
    """Return the rows that have fewer than `most` identical rows before them."""
    table = np.zeros((1 << (len(X) * 5 // 4).bit_length(), 2), np.int32)
    keep = np.empty(len(X), np.bool_)
    _mark_first_copies(X, most, table, keep)
    return np.flatnonzero(keep)
