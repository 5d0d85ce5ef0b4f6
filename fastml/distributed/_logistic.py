"""Logistic regression: the solver runs here, and each of its passes on the workers."""

import functools
from typing import Any

import numpy as np

from fastml._known_classes import codes_among
from fastml._targets import class_target
from fastml._validation import as_matrix, require_finite
from fastml.distributed._held import HeldTable
from fastml.distributed._shard import Shard
from fastml.distributed._table import Table, unite_labels
from fastml.linear_model._inputs import class_factors, require_two_classes
from fastml_kernels.descent.objective import NotFiniteError
from fastml_kernels.descent.streaming import Block, Request, Terms, sample_rows


def _as_rows(shard: Shard) -> Shard:
    return Shard(as_matrix(shard.X, sparse=True, check_finite=False), shard.y, shard.weights)


def _coded(shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    if "coded" not in shard.cache:
        shard.cache["coded"] = class_target(shard.y, shard.n_rows)
    return shard.cache["coded"]


def _class_masses(shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    found, codes = _coded(shard)
    return found, np.bincount(codes, shard.weights, len(found))


def _terms(classes: np.ndarray, factors: np.ndarray, request: Request, shard: Shard) -> Terms:
    if "block" not in shard.cache:
        codes, weights = codes_among(classes, *_coded(shard)), shard.weights
        if (factors != 1).any():
            weights = factors[codes] * (1.0 if weights is None else weights)
        shard.cache["block"] = Block(request, shard.X, codes, weights, n_jobs=1)
    return shard.cache["block"].terms(request)


def _check_values(shard: Shard) -> None:
    require_finite(shard.X, n_jobs=1)


def fit_logistic(estimator: Any, table: Table) -> Any:
    """A pass over the labels, a sample of rows to start on, and one pass for each step."""
    held = HeldTable(table, _as_rows)
    counted = held.each(_class_masses, held.sizes).values()
    classes = functools.reduce(unite_labels, (found for found, _ in counted))
    require_two_classes(classes)
    masses = np.zeros(len(classes))
    for found, own in counted:
        masses[codes_among(classes, found, np.arange(len(found)))] += own
    factors = class_factors(estimator.class_weight, classes, np.arange(len(classes)), masses)

    def total(request: Request) -> Terms:
        return held.total(functools.partial(_terms, classes, factors, request), Terms.merge)

    rows = sample_rows(held.n_rows, table.n_features)[0]
    sample = held.rows_at((rows + 0.5) / held.n_rows)
    codes = codes_among(classes, *_coded(sample))
    weights = factors[codes] * (masses.sum() / len(codes))
    if not weights.any():  # the classes that have weight are too rare to be drawn
        weights += masses @ factors / len(codes)
    table.record_features(estimator)
    try:
        return estimator._fit_in_passes(total, (sample.X, codes, weights), held.n_rows, classes)
    except (NotFiniteError, FloatingPointError):
        held.each(_check_values)
        raise
