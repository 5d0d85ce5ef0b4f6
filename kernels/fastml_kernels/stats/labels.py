"""Number the distinct labels of a long array by hashing, and count pairs of those numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, inline, parallel, threads
from fastml_kernels.stats.tables import count_blocks, row_weights

_U = np.uint64
_BITS = 13
_MOST_DISTINCT = 1 << (_BITS - 2)
_SHORTEST = 2048  # below this, sorting is as quick
_MIX = _U(0x9E3779B97F4A7C15)

Encoded = tuple[np.ndarray, np.ndarray]


@inline
def _key(words: Any, i: Any) -> Any:
    """Hash a row of words. For a single word, equal keys mean equal rows."""
    key = _U(words[i, 0]) * _MIX
    for k in range(_U(1), _U(words.shape[1])):
        key = (key ^ (key >> _U(29)) ^ _U(words[i, k])) * _MIX
    return key


@inline
def _differ(words: Any, i: Any, j: Any) -> bool:
    differ = False
    for k in range(_U(1), _U(words.shape[1])):
        differ |= words[i, k] != words[j, k]
    return differ or words[i, 0] != words[j, 0]


@parallel
def _number_blocks(task: int, worker: int, words: Any, slots: Any, firsts: Any, codes: Any) -> None:
    """Number each block's labels as they first appear; stop once its row of `firsts` is full."""
    table, first, count, n = slots[task], firsts[task], 0, len(codes)
    for i in range(_U(task * n // len(slots)), _U((task + 1) * n // len(slots))):
        slot = _key(words, i) >> _U(64 - _BITS)
        while table[slot] >= 0 and _differ(words, i, _U(first[_U(table[slot])])):
            slot = (slot + _U(1)) & _U(len(table) - 1)
        if table[slot] < 0:
            if count == len(first):
                return
            table[slot], first[count] = count, i
            count += 1
        codes[i] = table[slot]


@parallel
def _renumber_blocks(task: int, worker: int, numbers: Any, codes: Any) -> None:
    mine, n = numbers[task], len(codes)
    for i in range(_U(task * n // len(numbers)), _U((task + 1) * n // len(numbers))):
        codes[i] = mine[np.uint32(codes[i])]


def encode_by_hash(
    labels: np.ndarray, encode: Callable[[np.ndarray], Encoded], n_jobs: int | None = None
) -> Encoded:
    """Return `encode(labels)`, (classes, int32 codes), showing it each label only a few times."""
    if len(labels) < _SHORTEST or labels.dtype.kind not in "biufSU":
        return encode(labels)
    word = next(size for size in (8, 4, 1) if labels.itemsize % size == 0)
    words = frozen(frozen(labels).view(f"u{word}").reshape(len(labels), -1))
    n_blocks, codes = count_blocks(words.size, 1 << _BITS), np.empty(len(labels), np.int32)
    slots = np.full((n_blocks, 1 << _BITS), -1, np.int16)
    firsts = np.full((n_blocks, _MOST_DISTINCT), -1)
    with threads(n_jobs, words.size) as team:
        _number_blocks(team, n_blocks, words, slots, firsts, codes)
        if (firsts[:, -1] >= 0).any():
            return encode(labels)
        found, numbers = firsts >= 0, np.zeros(firsts.shape, np.int32)
        classes, numbers[found] = encode(labels[firsts[found]])
        _renumber_blocks(team, n_blocks, numbers, codes)
    return classes, codes


@parallel
def _count_blocks(task: int, worker: int, a: Any, b: Any, weights: Any, out: Any) -> None:
    mine, height, width = out[task], _U(out.shape[1]), _U(out.shape[2])
    for i in range(_U(task * len(a) // len(out)), _U((task + 1) * len(a) // len(out))):
        if _U(a[i]) < height and _U(b[i]) < width:
            mine[_U(a[i]), _U(b[i])] += weights[i] if len(weights) else 1.0


def count_pairs(
    a: Any, b: Any, shape: tuple[int, int], weights: Any = None, n_jobs: int | None = None
) -> np.ndarray:
    """Return the float64 weight of the rows with each pair of codes; others are left out."""
    a, b = frozen(a, np.int32), frozen(b, np.int32)
    if a.ndim != 1 or a.shape != b.shape:
        raise ValueError(f"Expected two vectors of one length, got {a.shape} and {b.shape}.")
    weights = frozen(np.empty(0)) if weights is None else row_weights(weights, len(a))
    height, width = shape
    blocks = np.zeros((count_blocks(len(a), height * width), height, width + 16))  # no shared lines
    with threads(n_jobs, len(a)) as team:
        _count_blocks(team, len(blocks), a, b, weights, blocks)
    return blocks[:, :, :width].sum(axis=0)
