"""Distances between the rows of two tables."""

from typing import Any

import numpy as np
import scipy.sparse

from fastml._sklearn import StrOptions, validate_params
from fastml._validation import as_matrix
from fastml.metrics._measure import METRIC_NAMES, as_points, make_measure
from fastml_kernels.distance import NeighborIndex, distance_matrix

_TABLE = ["array-like", "sparse matrix"]
_METRIC = [StrOptions(METRIC_NAMES), callable]
_KEEP_FLOAT32 = "euclidean", "l2", "cosine"
_ARGMIN = {"X": _TABLE, "Y": _TABLE, "metric": _METRIC, "metric_kwargs": [dict, None]}


def _tables(X: Any, Y: Any, metric: Any, ensure_all_finite: Any = True) -> tuple[Any, Any]:
    allow_nan = metric == "nan_euclidean" or ensure_all_finite == "allow-nan"
    options = {"allow_nan": allow_nan, "check_finite": ensure_all_finite is not False}
    if not (callable(metric) or metric == "nan_euclidean"):
        options = {}
    same = Y is None or Y is X
    X = as_points(X, **options)
    Y = X if same else as_points(Y, name="Y", **options)
    if X.shape[1] != Y.shape[1]:
        raise ValueError(
            f"Incompatible dimension for X and Y matrices: X has {X.shape[1]} features "
            f"and Y has {Y.shape[1]}."
        )
    return X, Y


def check_distances(matrix: Any, n_points: int) -> Any:
    """Return checked input that stands for distances to `n_points` points."""
    if matrix.shape[1] != n_points:
        raise ValueError(
            f"Precomputed distances must have one column for each of the {n_points} points, "
            f"and be square for the points themselves; got shape {matrix.shape}."
        )
    if (matrix.data if scipy.sparse.issparse(matrix) else matrix).min(initial=0) < 0:
        raise ValueError("Negative values in data passed as precomputed distances.")
    return matrix


@validate_params(
    {"X": _TABLE, "Y": [*_TABLE, None], "metric": _METRIC}, prefer_skip_nested_validation=True
)
def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: Any = "euclidean",
    *,
    n_jobs: int | None = None,
    ensure_all_finite: bool | str = True,
    **kwds: Any,
) -> np.ndarray:
    """Return the distances, (n_X, n_Y), between the rows of X and of Y, which defaults to X.

    `metric` is a name or a function of two rows, and `kwds` are its parameters, such as
    Minkowski's `p`. Euclidean and cosine distances between float32 tables are float32; all others
    are float64. `ensure_all_finite` can let NaN and infinity through to a function.
    """
    if metric == "precomputed":
        X = as_matrix(X, sparse=True)
        return check_distances(X, (X if Y is None else as_matrix(Y, sparse=True)).shape[0])
    X, Y = _tables(X, Y, metric, ensure_all_finite)
    if metric in ("seuclidean", "mahalanobis") and Y is not X and not kwds:
        raise ValueError(f"The {metric} metric needs its parameter V or VI when Y is given.")
    measure = make_measure(metric, kwds, Y)
    if callable(measure.metric):
        return measure.metric(X, Y)
    narrow = X.dtype == Y.dtype == np.float32 and metric in _KEEP_FLOAT32
    out = np.empty((X.shape[0], Y.shape[0]), np.float32 if narrow else np.float64)
    tables = measure.rows(X), None if Y is X else measure.rows(Y)
    distance_matrix(*tables, measure.metric, measure.p, out=out, n_jobs=n_jobs)
    return measure.reported(out)


@validate_params(_ARGMIN, prefer_skip_nested_validation=True)
def pairwise_distances_argmin_min(
    X: Any,
    Y: Any,
    *,
    axis: int = 1,
    metric: Any = "euclidean",
    metric_kwargs: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the nearest row of Y to each row of X, and its float64 distance.

    With `axis=0` the tables swap roles. A tie goes to the lower index. No matrix is stored.
    """
    if axis not in (0, 1):
        raise ValueError(f"axis must be 0 or 1, got {axis!r}.")
    if metric == "precomputed":
        matrix = pairwise_distances(as_matrix(X), Y, metric)
        return matrix.argmin(axis), matrix.min(axis)
    X, Y = _tables(X, Y, metric)[:: 1 if axis else -1]
    measure = make_measure(metric, metric_kwargs or {}, Y)
    index = NeighborIndex(measure.rows(Y), measure.metric, measure.p)
    distances, indices = index.nearest(measure.rows(X), 1, n_jobs=n_jobs)
    return indices[:, 0], measure.reported(distances[:, 0])


def pairwise_distances_argmin(X: Any, Y: Any, **options: Any) -> np.ndarray:
    """Return only the indices of `pairwise_distances_argmin_min`, which has the options."""
    return pairwise_distances_argmin_min(X, Y, **options)[0]
