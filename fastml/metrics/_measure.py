"""What a metric's name and parameters mean, in terms of the kernels.

A metric that is a compiled one after a change of coordinates takes that route. SciPy computes
the remaining named ones.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml._validation import as_matrix
from fastml_kernels.distance import METRICS
from fastml_kernels.runtime import frozen

_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "matching": "hamming",
}
_BOOLEAN = "dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"
_SCIPY = "braycurtis", "canberra", *_BOOLEAN
_EMBEDDED = "correlation", "haversine", "mahalanobis", "seuclidean"
METRIC_NAMES = {*METRICS, *_ALIASES, *_SCIPY, *_EMBEDDED, "nan_euclidean", "precomputed"}
_EXPONENTS = {"euclidean": 2, "sqeuclidean": 2, "manhattan": 1, "chebyshev": math.inf}


class Measure(NamedTuple):
    """A metric as `NeighborIndex` takes it, on the rows that `embed` returns."""

    metric: Any
    p: float = 2
    embed: Callable[[np.ndarray], np.ndarray] | None = None
    on_sphere: bool = False  # the kernels measure chords where the user means arcs

    def rows(self, X: Any) -> Any:
        """Return X in the coordinates that the kernels measure in."""
        if self.embed is None:
            return X
        _require_dense(X)
        return self.embed(X)

    def reported(self, distances: np.ndarray) -> np.ndarray:
        """Turn the kernels' distances into the metric's."""
        return 2 * np.arcsin(np.minimum(distances / 2, 1)) if self.on_sphere else distances

    def searched(self, radius: Any) -> Any:
        """Turn a distance of the metric into the kernels'."""
        if not self.on_sphere:
            return radius
        return np.where(np.less(radius, np.pi), 2 * np.sin(np.minimum(radius, np.pi) / 2), np.inf)


def as_points(X: Any, check: Callable[..., Any] = as_matrix, **options: Any) -> Any:
    """Check rows with `as_matrix` or a function like it; bytes stay bytes."""
    if type(X) is np.ndarray and X.dtype == np.uint8 and X.size > 1 << 20:
        check(X[:1], **options)
        return frozen(X)
    return check(X, sparse=True, **options)


def make_measure(metric: Any, params: dict[str, Any], X: Any) -> Measure:
    """Resolve a name in METRIC_NAMES or a function of two rows. X holds the points."""
    if hasattr(metric, "pairwise"):  # scikit-learn's DistanceMetric
        return Measure(metric.pairwise)
    if callable(metric):
        return Measure(functools.partial(_by_pairs, metric, params))
    name, params = _ALIASES.get(metric, metric), dict(params)
    if name == "euclidean" and params.pop("squared", False):
        name = "sqeuclidean"
    p = params.pop("p", 2) if name == "minkowski" else _EXPONENTS.get(name, 2)
    if not p > 0:
        raise ValueError(f"Minkowski's p must be positive, got {p!r}.")
    weights = params.pop("w", None)
    if weights is not None:
        weights = _per_feature(weights, "w", X)
    if name in _SCIPY or p < 1 or (weights is not None and name in ("hamming", "correlation")):
        extra = ({"p": p} if p < 1 else {}) | ({} if weights is None else {"w": weights})
        return Measure(functools.partial(_by_scipy, name, params | extra))
    if weights is not None and name in METRICS:
        factors = weights ** (1 / p) if p < math.inf else np.sign(weights)
        origin = np.zeros(X.shape[1]) if name == "cosine" else _origin(X)
        measure = Measure(name, p, functools.partial(_stretched, origin, factors))
    elif weights is not None:
        raise ValueError(f"The {name} metric takes no weights w.")
    elif name in _EMBEDDED:
        measure = _embedded(name, params, X)
    elif name == "nan_euclidean":
        options = params.pop("missing_values", np.nan), params.pop("squared", False)
        measure = Measure(functools.partial(_nan_euclidean, *options))
    else:
        measure = Measure(name, p)
    if params:
        raise ValueError(f"The {name} metric has no parameter {next(iter(params))!r}.")
    return measure


def _embedded(name: str, params: dict[str, Any], X: Any) -> Measure:
    """Build one of _EMBEDDED, taking its parameters out of `params`."""
    _require_dense(X)
    if name == "haversine":
        return Measure("euclidean", embed=_unit_vectors, on_sphere=True)
    if name == "correlation":
        return Measure("cosine", embed=_centred_rows)
    if name == "seuclidean":
        variances = params.pop("V") if "V" in params else X.var(axis=0, ddof=1, dtype=np.float64)
        variances = _per_feature(variances, "V", X)
        if not variances.all():
            raise ValueError("The seuclidean metric needs a positive variance for each feature.")
        return Measure(
            "euclidean", embed=functools.partial(_stretched, _origin(X), variances**-0.5)
        )
    if "VI" in params:
        inverse = np.asarray(params.pop("VI"), np.float64)
    else:
        inverse = np.linalg.inv(np.atleast_2d(params.pop("V") if "V" in params else np.cov(X.T)))
    if inverse.shape != (X.shape[1],) * 2:
        raise ValueError(f"VI must have shape {(X.shape[1],) * 2}, got {inverse.shape}.")
    # Balanced first, so that features in small units keep their digits.
    units = np.sqrt(np.abs(np.diag(inverse))) + 1e-300
    values, axes = np.linalg.eigh((inverse + inverse.T) / 2 / units / units[:, None])
    if values[0] < -1e-8 * values[-1]:
        raise ValueError("VI must be positive semi-definite.")
    turn = units[:, None] * axes * np.sqrt(np.maximum(values, 0))
    return Measure("euclidean", embed=functools.partial(_turned, _origin(X), turn))


def _per_feature(values: Any, name: str, X: Any) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if values.shape != (X.shape[1],) or not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{name} must hold {X.shape[1]} finite numbers, none negative.")
    return values


def _require_dense(*tables: Any) -> None:
    if any(map(scipy.sparse.issparse, tables)):
        raise ValueError("This metric does not take sparse input.")


def _origin(X: Any) -> np.ndarray:
    _require_dense(X)
    return np.median(X[:: len(X) // 64 + 1].astype(np.float64), axis=0)


def _stretched(origin: np.ndarray, factors: np.ndarray, X: np.ndarray) -> np.ndarray:
    return (X - origin) * factors


def _turned(origin: np.ndarray, turn: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.einsum("ij,jk->ik", X - origin, turn)  # BLAS would round equal rows differently


def _centred_rows(X: np.ndarray) -> np.ndarray:
    return X - X.mean(axis=1, keepdims=True, dtype=np.float64)


def _unit_vectors(X: np.ndarray) -> np.ndarray:
    if X.shape[1] != 2:
        raise ValueError("The haversine metric takes two features: latitude and longitude.")
    latitude, longitude = X.astype(np.float64).T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def _by_pairs(metric: Callable[..., float], params: dict[str, Any], Q: Any, X: Any) -> np.ndarray:
    def rows(table: Any) -> list[Any]:
        if scipy.sparse.issparse(table):
            return [table[[i]] for i in range(table.shape[0])]
        return list(table if table.dtype.kind == "f" else table.astype(np.float64))

    points = rows(X)
    return np.array([[metric(q, x, **params) for x in points] for q in rows(Q)], np.float64)


def _by_scipy(name: str, params: dict[str, Any], Q: Any, X: Any) -> np.ndarray:
    from scipy.spatial.distance import cdist

    _require_dense(Q, X)
    return (
        cdist(Q != 0, X != 0, name, **params) if name in _BOOLEAN else cdist(Q, X, name, **params)
    )


def _nan_euclidean(missing: float, squared: bool, Q: Any, X: Any) -> np.ndarray:
    """sqrt(n_features * the mean squared gap over the features that both rows have)."""
    _require_dense(Q, X)
    Q, X = (np.where(table == missing, np.nan, table.astype(np.float64)) for table in (Q, X))
    sums = np.zeros((len(Q), len(X)))
    for q, row in zip(Q, sums, strict=True):
        gaps = np.fmax(np.abs(X - q), 0)
        row[:] = np.einsum("ij,ij->i", gaps, gaps)
    shared = np.isfinite(Q).astype(np.float64) @ np.isfinite(X).T
    sums *= X.shape[1] / np.where(shared, shared, np.nan)
    return sums if squared else np.sqrt(sums)
