"""Trees and forests as dictionaries of plain arrays, and the checked way back.

The arrays hold the model's meaning, whatever the node format. Splits are listed tree after tree,
each before its left subtree and that before its right; leaves are listed from left to right.

    n_features, n_splits (n_trees,)
    left_is_leaf, right_is_leaf, missing_left, feature, threshold    for each split
    level_counts   for each split whose threshold is NaN, which marks a category
    levels         those splits' levels that part from the missing values, end to end

A forest adds `criterion` and `n_classes`; each leaf's `values`, or else its `codes` with the rows
of `mixed` (see `LeafShares`); and each field of `Statistics` for the trees that `has_<field>`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, kernel
from fastml_kernels.runtime.vector import lowest_bit
from fastml_kernels.tree.forest import Forest, Statistics, narrow
from fastml_kernels.tree.nodes import (
    CATEGORICAL,
    FEATURE_SHIFT,
    LEFT_IS_LEAF,
    LOW_HALF,
    MAX_FEATURES,
    MISSING_RIGHT,
    POOLED,
    RIGHT_IS_LEAF,
    Trees,
    store_levels,
)
from fastml_kernels.tree.predict import LeafShares, LeafValues

_MAX_LEVELS = 1 << 30
_CRITERIA = ("squared_error", "poisson", "absolute_error"), ("gini", "entropy")
Arrays = Mapping[str, Any]


@kernel
def _list_levels(trees: Trees, counts: np.ndarray, levels: np.ndarray) -> int:
    """Count each set's levels, and write them as far as `levels` has room; return their number."""
    used = sets = 0
    for tree in range(len(trees.starts) - 1):
        for split in range(trees.starts[tree], trees.starts[tree + 1]):
            test, word, before = trees.nodes[split, 0], trees.nodes[split, 1], used
            if not word & CATEGORICAL:
                continue
            pooled, first = word & POOLED != 0, trees.pool_starts[tree] + (test >> 32)
            for i in range((test & LOW_HALF) >> 1 if pooled else 1):
                bits, base = np.int64(trees.pool[first + i]) if pooled else test, 32 * i
                if pooled and not test & 1:
                    bits, base = 1, bits
                while bits:
                    if used < len(levels):
                        levels[used] = base + lowest_bit(bits)
                    used, bits = used + 1, bits & bits - 1
            counts[sets], sets = used - before, sets + 1
    return used


def trees_to_arrays(trees: Trees) -> dict[str, Any]:
    """Return the splits of any number of trees as plain arrays."""
    words = trees.nodes[:, 1].astype(np.int32)
    threshold, categorical = trees.nodes[:, 0].view(np.float64).copy(), words & CATEGORICAL != 0
    counts, levels = np.empty(np.count_nonzero(categorical), np.uint32), np.empty(0, np.uint32)
    if len(counts):
        levels = np.empty(_list_levels(trees, counts, levels), np.uint32)
        _list_levels(trees, counts, levels)
        threshold[categorical] = np.nan
    return {
        "n_features": int(trees.n_features),
        "n_splits": np.diff(trees.starts),
        "left_is_leaf": words & LEFT_IS_LEAF != 0,
        "right_is_leaf": words & RIGHT_IS_LEAF != 0,
        "missing_left": words & MISSING_RIGHT == 0,
        "feature": (words >> FEATURE_SHIFT).astype(np.min_scalar_type(trees.n_features)),
        "threshold": threshold,
        "level_counts": narrow(counts),
        "levels": narrow(levels),
    }


@kernel
def _link(nodes: np.ndarray, starts: np.ndarray, waiting: np.ndarray) -> bool:
    """Work out the links from the leaf flags; tell whether those describe whole trees."""
    for tree in range(len(starts) - 1):
        leaves, height, stop = 0, 0, starts[tree + 1]
        for split in range(starts[tree], stop):
            # Splits wait until their left side is done.
            waiting[height], height = split, height + 1
            complete = nodes[split, 1] & LEFT_IS_LEAF != 0
            leaves += complete
            while complete and height:
                height -= 1
                parent = waiting[height]
                word = nodes[parent, 1]
                complete, link = word & RIGHT_IS_LEAF != 0, split + 1 - parent
                if word & (LEFT_IS_LEAF | RIGHT_IS_LEAF):
                    link = leaves - (word & LEFT_IS_LEAF)
                nodes[parent, 1], leaves = word | link << 32, leaves + complete
            if complete != (split + 1 == stop):
                return False
    return True


@kernel
def _store_sets(
    nodes: np.ndarray,
    starts: np.ndarray,
    bounds: np.ndarray,
    levels: np.ndarray,
    members: np.ndarray,
    pool: np.ndarray,
    pool_starts: np.ndarray,
) -> None:
    sets = 0
    for tree in range(len(starts) - 1):
        used, own = 0, pool[pool_starts[tree] :]
        for split in range(starts[tree], starts[tree + 1]):
            if nodes[split, 1] & CATEGORICAL:
                top = 63
                for level in levels[bounds[sets] : bounds[sets + 1]]:
                    members[level >> 5] |= 1 << (level & 31)
                    top = max(top, level)
                used = store_levels(members[: (top >> 5) + 1], nodes[split], own, used)
                sets += 1
        pool_starts[tree + 1] = pool_starts[tree] + used


def _field(
    arrays: Arrays, name: str, kinds: str, *shape: int | None, span: tuple[Any, Any] | None = None
) -> np.ndarray:
    """Return an array of a known shape (None is any length) with entries in [low, high)."""
    if name not in arrays:
        raise ValueError(f"The trees' array {name!r} is missing.")
    array = np.asarray(arrays[name])
    fits = array.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype.kind not in kinds:
        raise ValueError(f"The trees' array {name!r} has the wrong shape or dtype.")
    if span and array.size and not span[0] <= array.min().item() <= array.max().item() < span[1]:
        raise ValueError(f"The trees' array {name!r} holds a number that is out of range.")
    return array


def _starts(sizes: np.ndarray) -> np.ndarray:
    return frozen(np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]), np.int64)


def trees_from_arrays(arrays: Arrays) -> Trees:
    """Pack what `trees_to_arrays` returned. Anything but whole trees raises ValueError."""
    width = int(_field(arrays, "n_features", "iu", span=(1, MAX_FEATURES)))
    sizes = _field(arrays, "n_splits", "iu", None, span=(0, 1 << 30))
    starts = _starts(sizes)
    n = int(starts[-1])
    threshold = _field(arrays, "threshold", "f", n).astype(np.float64, copy=False)
    categorical = np.isnan(threshold)
    words = _field(arrays, "feature", "iu", n, span=(0, width)).astype(np.int32) << FEATURE_SHIFT
    for flag, mask in (
        (LEFT_IS_LEAF, _field(arrays, "left_is_leaf", "b", n)),
        (RIGHT_IS_LEAF, _field(arrays, "right_is_leaf", "b", n)),
        (MISSING_RIGHT, _field(arrays, "missing_left", "b", n) == 0),
        (CATEGORICAL, categorical),
    ):
        words |= (mask != 0) * np.uint8(flag)
    nodes = np.empty((n, 2), np.int64)
    nodes[:, 0], nodes[:, 1] = threshold.view(np.int64), words
    if not _link(nodes, starts, np.empty(sizes.max(initial=0), np.int64)):
        raise ValueError("The splits do not form whole trees.")
    n_sets, span = int(np.count_nonzero(categorical)), (0, _MAX_LEVELS)
    bounds = _starts(_field(arrays, "level_counts", "iu", n_sets, span=span))
    levels = frozen(_field(arrays, "levels", "iu", bounds[-1], span=span), np.int64)
    pool, pool_starts = np.empty(len(levels), np.uint32), np.zeros(len(starts), np.int64)
    if n_sets:
        members = np.zeros(levels.max(initial=63) // 32 + 1, np.uint32)
        _store_sets(nodes, starts, bounds, levels, members, pool, pool_starts)
    pool = frozen(pool[: pool_starts[-1]].copy())
    return Trees(frozen(nodes), starts, pool, frozen(pool_starts), width)


def forest_to_arrays(forest: Forest) -> dict[str, Any]:
    """Return a forest as plain arrays, a number and the criterion's name."""
    arrays, leaves = trees_to_arrays(forest.trees), forest.leaves
    arrays.update(criterion=forest.criterion, n_classes=np.array(forest.n_classes, np.int64))
    if isinstance(leaves, LeafShares):
        arrays.update(codes=leaves.codes, mixed=leaves.mixed, n_mixed=np.diff(leaves.mixed_starts))
    else:
        arrays["values"] = leaves.values
    for name, parts in zip(Statistics._fields, zip(*forest.statistics, strict=True), strict=True):
        arrays[f"has_{name}"] = has = np.array([part is not None for part in parts])
        if has.any():
            arrays[name] = np.concatenate([part for part in parts if part is not None])
    return arrays


def _leaves(arrays: Arrays, trees: Trees, n_classes: int) -> LeafValues | LeafShares:
    firsts = trees.leaf_starts
    if not n_classes:
        return LeafValues(frozen(_field(arrays, "values", "f", firsts[-1], None), np.float64))
    n_mixed = _field(arrays, "n_mixed", "iu", trees.n_trees, span=(0, 1 << 31))
    starts = _starts(n_mixed)
    mixed = frozen(_field(arrays, "mixed", "f", starts[-1], n_classes), np.float64)
    codes = frozen(_field(arrays, "codes", "i", firsts[-1], span=(-(1 << 31), n_classes)), np.int32)
    if (~np.minimum.reduceat(codes, firsts[:-1]) >= n_mixed).any():
        raise ValueError("The trees' array 'codes' holds a number that is out of range.")
    return LeafShares(codes, mixed, starts)


def _by_tree(
    arrays: Arrays, name: str, kinds: str, sizes: Any, needed: Any, *width: int, **span: Any
) -> list[Any]:
    """Cut a field of the statistics into its trees' parts; `needed` trees must have one."""
    has = _field(arrays, f"has_{name}", "b", len(sizes)) != 0
    if (needed & ~has).any():
        raise ValueError(f"The trees' array {name!r} lacks a tree.")
    starts = _starts(sizes * has).tolist()
    whole = _field(arrays, name, kinds, starts[-1], *width, **span) if has.any() else np.empty(0)
    return [whole[a:b] if own else None for a, b, own in zip(starts, starts[1:], has, strict=False)]


def forest_from_arrays(arrays: Arrays) -> Forest:
    """Pack what `forest_to_arrays` returned, or raise ValueError. Every index is checked."""
    trees = trees_from_arrays(arrays)
    classes = tuple(_field(arrays, "n_classes", "iu", None, span=(1, 1 << 31)).tolist())
    criterion = str(_field(arrays, "criterion", "U"))
    if criterion not in _CRITERIA[bool(classes)] or not trees.n_trees:
        raise ValueError("A forest needs at least one tree, and a criterion that suits its task.")
    leaves, sizes = _leaves(arrays, trees, sum(classes)), np.diff(trees.leaf_starts)
    width = sum(classes) or leaves[0].shape[1]
    if not width:
        raise ValueError("A forest needs at least one output.")

    def present(parts: list[Any]) -> np.ndarray:
        return np.array([part is not None for part in parts])

    splits = _by_tree(arrays, "splits", "f", sizes - 1, False, width + 1)
    sample_sizes = _by_tree(arrays, "sample_sizes", "iu", sizes, False, span=(0, 1 << 31))
    sampled = np.array([0 if own is None else own.sum(dtype=np.int64) for own in sample_sizes])
    statistics = map(
        Statistics,
        _by_tree(arrays, "counts", "iuf", sizes, True),
        _by_tree(arrays, "weights", "iuf", sizes, True),
        _by_tree(arrays, "impurity", "iuf", sizes, present(splits) | (not classes)),
        splits,
        _by_tree(arrays, "sample", "iuf", sampled, present(sample_sizes), width),
        sample_sizes,
    )
    return Forest(trees, leaves, list(statistics), criterion, classes)
