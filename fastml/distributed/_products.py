"""PCA and least squares, which depend on the rows only through their means and products.

The merged products are turned into a small table that has the same ones, and the ordinary solver
runs on that. Where columns nearly cancel, squaring has lost digits; a second pass then merges the
shards' QR factors instead.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml._tables import as_stored, checked_gram
from fastml._targets import regression_target
from fastml.distributed._shard import Shard
from fastml.distributed._table import Table
from fastml_kernels.runtime import serial_blas
from fastml_kernels.stats.axes import gram_axes
from fastml_kernels.stats.blocks import float_dtype
from fastml_kernels.stats.gram import Gram

_MOST_FEATURES = 10_000
_SOUND = 1e-6  # the least ratio of eigenvalues, with columns of unit length, that needs one pass
_BLOCK_VALUES = 1 << 18


class _Summary(NamedTuple):
    gram: Gram  # of [X, y]
    dtype: Any
    y_ndim: int

    def merge(self, other: "_Summary") -> "_Summary":
        return self._replace(gram=self.gram.merge(other.gram))


def _targets(shard: Shard) -> np.ndarray:
    if shard.y is None:
        return np.empty((shard.n_rows, 0))
    return regression_target(shard.y, shard.n_rows, multi_output=True).reshape(shard.n_rows, -1)


def _summarise(shard: Shard) -> _Summary:
    X = as_stored(shard.X, sparse=True)
    gram = checked_gram(X, _targets(shard), shard.weights, n_jobs=1)
    return _Summary(gram, float_dtype(X), np.ndim(shard.y))


def _stack_factors(first: np.ndarray, second: np.ndarray) -> Any:
    return np.linalg.qr(np.vstack([first, second]), "r")


def _factor(mean: np.ndarray, shard: Shard) -> np.ndarray:
    """Return R of the QR decomposition of the centred and weighted [X, y]."""
    X, Y, factor = as_stored(shard.X, sparse=True), _targets(shard), np.empty((0, len(mean)))
    step = max(4 * len(mean), _BLOCK_VALUES // len(mean))
    for rows in (slice(start, start + step) for start in range(0, shard.n_rows, step)):
        block = np.hstack([X[rows].toarray() if scipy.sparse.issparse(X) else X[rows], Y[rows]])
        roots = 1.0 if shard.weights is None else np.sqrt(shard.weights[rows, None])
        factor = _stack_factors(factor, (block - mean) * roots)
    return factor


def _summary(table: Table) -> _Summary:
    if table.n_features > _MOST_FEATURES:
        raise ValueError(
            f"X has {table.n_features} features, and the products of at most {_MOST_FEATURES} "
            "can be merged."
        )
    return table.total(_summarise, _Summary.merge)


def _root(table: Table, gram: Gram) -> tuple[np.ndarray, bool]:
    """Return rows R with R.T @ R equal to the scatter, and whether one pass was enough."""
    lengths = np.sqrt(gram.scatter.diagonal())
    units = np.where(lengths > 0, lengths, 1.0)
    scaled = gram.scatter / units / units[:, None]
    np.fill_diagonal(scaled, 1.0)  # a constant column is exact
    with serial_blas():
        features = np.linalg.eigvalsh(scaled[: table.n_features, : table.n_features])
        if features[0] < _SOUND * features[-1]:
            return table.total(functools.partial(_factor, gram.mean), _stack_factors), False
        values, vectors = np.linalg.eigh(scaled)
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * lengths, True


def fit_pca(estimator: Any, table: Table) -> Any:
    """Always exact, whatever `svd_solver` says."""
    gram, dtype, _ = _summary(table)
    n_rows, width = round(gram.weight), len(gram.mean)
    count = estimator._count(n_rows, width, limit=min(n_rows, width))
    root, is_sound = _root(table, gram)
    rows = None if is_sound else gram.mean + np.vstack([root, -root]) / np.sqrt(2)
    table.record_features(estimator)
    return estimator._keep(gram_axes(gram, count, True, rows, estimator.n_jobs), n_rows, dtype)


def fit_least_squares(estimator: Any, table: Table) -> Any:
    """Serves any penalty on a squared error."""
    gram, dtype, y_ndim = _summary(table)
    root, is_sound = _root(table, gram)
    rows = gram.mean + np.vstack([root, -root]) * np.sqrt(len(root) / gram.weight)
    X, Y = rows[:, : table.n_features], rows[:, table.n_features :]
    # Rank is judged against the rounding of the data's own dtype.
    X = X.astype(np.float64 if is_sound else dtype)
    weights = np.full(len(rows), gram.weight / len(rows))
    estimator.fit(X, Y if y_ndim == 2 else Y[:, 0], sample_weight=weights)
    coef, mean = estimator.coef_.astype(dtype), gram.mean[: table.n_features]
    if estimator.fit_intercept:  # the intercept makes up for the rounding of the coefficients
        shift = (estimator.coef_ - coef) @ mean
        estimator.intercept_ = np.asarray(estimator.intercept_ + shift).astype(dtype)[()]
    estimator.coef_ = coef
    if hasattr(estimator, "singular_"):
        estimator.singular_ = estimator.singular_.astype(dtype)
    table.record_features(estimator)
    return estimator
