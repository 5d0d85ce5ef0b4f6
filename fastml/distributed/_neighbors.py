"""Exact neighbours among points that stay on the workers."""

import functools
import operator
from typing import Any, NamedTuple

import dask
import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if

from fastml._known_classes import codes_among
from fastml._targets import class_target, regression_target
from fastml.distributed._held import HeldTable
from fastml.distributed._lazy import as_dask_array
from fastml.distributed._shard import Shard
from fastml.distributed._table import Table, blocks_of, by_rows, labels_in, merge_tree, unite_labels
from fastml.neighbors._voters import vote_weights
from fastml_kernels.distance import vote_shares

_FITTED_METRICS = {"seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}


class _Found(NamedTuple):
    """Each field is (n_queries, k, ...), nearest first."""

    distances: np.ndarray
    indices: np.ndarray
    targets: np.ndarray  # class numbers, values or nothing


def _merge(k: int, first: _Found, second: _Found) -> _Found:
    both = _Found(*(np.concatenate(pair, axis=1) for pair in zip(first, second, strict=True)))
    order = np.argsort(both.distances, axis=1, kind="stable")[:, :k]  # `first` has lower indices
    return _Found(*(field[np.arange(len(order))[:, None], order] for field in both))


def _index(estimator: Any, classes: Any, shard: Shard) -> tuple[Any, np.ndarray]:
    """Return a search over the shard's points, and their targets."""
    if classes is not None:
        targets = codes_among(classes, *class_target(shard.y, shard.n_rows))
    elif is_regressor(estimator):
        targets = regression_target(shard.y, shard.n_rows, multi_output=True)
    else:
        targets = np.empty((shard.n_rows, 0))
    return clone(estimator).fit(shard.X, shard.y), targets


def _search(index: tuple[Any, np.ndarray], first: int, Q: Any, k: int) -> _Found:
    model, targets = index
    shape = 0, min(k, len(targets))
    distances, rows = np.empty(shape), np.empty(shape, np.int64)
    if np.shape(Q)[0]:
        distances, rows = model.kneighbors(Q, shape[1])
    return _Found(distances, rows + first, targets[rows])


def _target_shape(index: tuple[Any, np.ndarray]) -> tuple[int, ...]:
    return index[1].shape[1:]


def _shard_labels(shard: Shard) -> Any:
    return labels_in(shard.y)


def _shares(weights: Any, n_classes: int, found: _Found) -> np.ndarray:
    if not len(found.targets):
        return np.empty((0, n_classes))
    places = np.arange(found.targets.size).reshape(found.targets.shape)
    odds = vote_weights(found.distances, weights)
    return vote_shares(places, found.targets.ravel(), n_classes, odds, n_jobs=1)


def _winners(weights: Any, classes: np.ndarray, found: _Found) -> np.ndarray:
    return classes[_shares(weights, len(classes), found).argmax(axis=1)]


def _means(weights: Any, found: _Found) -> np.ndarray:
    odds = vote_weights(found.distances, weights) if len(found.targets) else None
    if odds is None:
        return found.targets.mean(axis=1)
    return np.einsum("ik,ik...->i...", odds / odds.sum(axis=1, keepdims=True), found.targets)


class ShardedNeighbors:
    """What `fit` returns for a neighbours estimator. Its points live as long as it does.

    Each shard is searched on its own worker, and the nearest of all are kept: the neighbours are
    those of one machine, with ties going to the lower row number. Queries in memory get NumPy
    arrays in return, and a Dask collection gets lazy Dask arrays.
    """

    def __init__(self, estimator: Any, table: Table) -> None:
        needed = _FITTED_METRICS.get(estimator.metric)
        if estimator.metric == "precomputed":
            raise ValueError("Precomputed distances cannot be cut into shards of points.")
        if needed and not needed & set(estimator.metric_params or ()):
            raise ValueError(f"The {estimator.metric} metric needs V in metric_params here.")
        held, self.estimator, self._client = HeldTable(table), estimator, table.client
        classes = held.total(_shard_labels, unite_labels) if is_classifier(estimator) else None
        index = functools.partial(_index, estimator, classes)
        self._indexes = self._client.map(index, list(held.futures.values()), pure=False)
        self._firsts = np.cumsum([0, *(size.n_rows for size in held.sizes.values())]).tolist()
        shapes = self._client.map(_target_shape, self._indexes)
        self._target_shape = self._client.gather(shapes)[0]  # also brings any error here
        self.n_samples_fit_ = held.n_rows
        table.record_features(self)
        if classes is not None:
            self.classes_ = classes

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and row numbers, each (n_queries, k), of the nearest points."""
        k = self._count(n_neighbors)
        distances = operator.attrgetter("distances"), np.empty((0, k))
        indices = operator.attrgetter("indices"), np.empty((0, k), np.int64)
        if return_distance:
            return self._answer(X, k, distances, indices)
        return self._answer(X, k, indices)[0]

    @available_if(lambda self: hasattr(self.estimator, "predict"))
    def predict(self, X: Any) -> Any:
        """Return the neighbours' vote, or their mean target."""
        weights, k = self.estimator.weights, self._count()
        if is_classifier(self.estimator):
            read, example = functools.partial(_winners, weights, self.classes_), self.classes_[:0]
        else:
            read, example = functools.partial(_means, weights), np.empty((0, *self._target_shape))
        return self._answer(X, k, (read, example))[0]

    @available_if(lambda self: is_classifier(self.estimator))
    def predict_proba(self, X: Any) -> Any:
        """Return the classes' shares of the vote, (n_queries, n_classes)."""
        read = functools.partial(_shares, self.estimator.weights, len(self.classes_))
        example = np.empty((0, len(self.classes_)))
        return self._answer(X, self._count(), (read, example))[0]

    def _count(self, given: Any = None) -> int:
        k = self.estimator.n_neighbors if given is None else given
        if not (isinstance(k, int | np.integer) and 1 <= k <= self.n_samples_fit_):
            raise ValueError(f"n_neighbors must be from 1 to {self.n_samples_fit_}, got {k!r}.")
        return int(k)

    def _answer(self, X: Any, k: int, *outputs: tuple[Any, np.ndarray]) -> tuple[Any, ...]:
        """Return read(found) for each output, a pair of that function and an empty result."""
        is_lazy = dask.is_dask_collection(X)
        X = by_rows(X) if is_lazy else X
        found = []
        for Q in blocks_of(X) if is_lazy else [dask.delayed(X, traverse=False)]:
            shards = zip(self._indexes, self._firsts, strict=False)
            parts = [dask.delayed(_search)(index, first, Q, k) for index, first in shards]
            found.append(merge_tree(functools.partial(_merge, k), parts))
        blocks = [[dask.delayed(read)(part) for part in found] for read, _ in outputs]
        if not is_lazy:
            return tuple(self._client.compute([own[0] for own in blocks], sync=True))
        pairs = zip(blocks, outputs, strict=True)
        return tuple(as_dask_array(own, X, example) for own, (_, example) in pairs)
