"""Grow trees: the whole algorithm, from a training set and seeds to a `Forest`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml_kernels.runtime import frozen, threads
from fastml_kernels.tree.forest import Forest, join_forests
from fastml_kernels.tree.harvest import harvest
from fastml_kernels.tree.nursery import Nursery
from fastml_kernels.tree.training import Rules, TrainingSet, power_of_two

_LIGHTEST = 1e-100  # of the heaviest weight; products of weights must not underflow


def _scaled(weights: Any, shape: tuple[int, int]) -> tuple[np.ndarray, float]:
    """Return weights near 1, and their unit."""
    weights = np.asarray(weights, np.float64)
    if weights.shape != shape or not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError(f"Weights must be {shape[1]} finite numbers, none of them negative.")
    unit = power_of_two(weights)
    return frozen(np.maximum(weights / unit, _LIGHTEST * (weights > 0))), unit


def _check_monotonic(data: TrainingSet, signs: np.ndarray) -> None:
    if data.n_outputs > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if sum(data.n_classes) > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification"
        )
    if np.shape(signs) != (data.n_features,) or not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {data.n_features} features."
        )
    if (data.levels * signs).any():
        raise ValueError("monotonic_cst must be 0 for categorical features, which have no order.")


def grow_trees(
    data: TrainingSet,
    rules: Rules,
    seeds: Any,
    weights: np.ndarray | Callable[[int], np.ndarray] | None = None,
    sampler: Any = None,
    bags: Any = None,
    features: Any = None,
    n_jobs: int | None = None,
    advance: Callable[[int], object] | None = None,
) -> Forest:
    """Grow a tree for each seed. The result does not depend on the number of threads.

    A row's weight in tree t is `weights` (or `weights(t)`) times its count in the sampler's bag
    `bags[t]`, which defaults to the seed. `features[t]` lists the columns that the tree may use.
    `advance(n)` is told of every n finished trees.
    """
    n, seeds = data.n_rows, frozen(seeds, np.int64)
    bags = seeds if bags is None else frozen(bags, np.int64)
    if seeds.ndim != 1 or not len(seeds) or bags.shape != seeds.shape:
        raise ValueError("There must be at least one seed, and as many bags as seeds.")
    if sampler is not None and sampler.n_rows != n:
        raise ValueError(f"The sampler draws from {sampler.n_rows} rows, but X has {n}.")
    if features is not None:
        features = np.asarray(features, np.int64)
        if (
            features.shape[:-1] != seeds.shape
            or not 0 <= features.min() <= features.max() < data.n_features
        ):
            raise ValueError("features must list columns of X for each tree.")
    if rules.monotonic_cst is not None:
        _check_monotonic(data, rules.monotonic_cst)
    if not callable(weights):
        scaled, unit = _scaled([np.ones(n) if weights is None else weights], (1, n))
    width = data.n_features if features is None else features.shape[1]
    parts = []
    with threads(
        n_jobs, work=len(seeds) * n * min(width, rules.max_features or width) * 10
    ) as team:
        nursery = Nursery(data, rules, width, len(seeds), team)
        for first in range(0, len(seeds), nursery.capacity):
            batch = slice(first, min(len(seeds), first + nursery.capacity))
            count = batch.stop - first
            if callable(weights):
                scaled, unit = _scaled([weights(first + t) for t in range(count)], (count, n))
            if features is not None:
                nursery.batch.features[:count] = features[batch]
            totals = nursery.grow(seeds[batch], scaled, sampler, bags[batch])
            parts.append(harvest(nursery, rules, totals, seeds[batch], unit))
            if advance is not None:
                advance(count)
    del nursery
    return join_forests(parts)
