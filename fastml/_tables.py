"""Input for the transformers, which read a table in the dtype and layout that it comes in."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from fastml._validation import as_matrix, check_columns, require_finite, unframed
from fastml_kernels.stats.blocks import row_blocks, table_gram, table_moments
from fastml_kernels.stats.gram import Gram
from fastml_kernels.stats.moments import Moments
from fastml_kernels.stats.tables import as_table
from fastml_kernels.stats.wide_gram import plain_gram


def as_stored(X: Any, *, sparse: bool = False, estimator: Any = None) -> Any:
    """Return X as a numeric 2-D array, if possible a view, or as CSR. Values are not checked."""
    if sparse and scipy.sparse.issparse(X):
        if X.ndim == 2 and all(X.shape) and X.dtype.kind in "fiub":
            return as_table(X, getattr(estimator, "n_jobs", None))
        return as_matrix(X, sparse=True, check_finite=False, estimator=estimator)
    X = unframed(X)
    if type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return np.asarray(X)
    floats = [np.float64, np.float32]
    return check_array(
        X, dtype=floats, ensure_all_finite=False, input_name="X", estimator=estimator
    )


def stored_input(estimator: Any, X: Any, fitted: str | None = None, sparse: bool = False) -> Any:
    """Return `as_stored(X)`, and record its width and column names.

    If `fitted` names an attribute that a finished fit has set, check them in place of that.
    """
    state = vars(estimator)
    if fitted and fitted not in state:
        check_is_fitted(estimator, fitted)
    table = as_stored(X, sparse=sparse, estimator=estimator)
    if not hasattr(X, "columns") and "feature_names_in_" not in state:
        if not fitted:
            estimator.n_features_in_ = table.shape[1]
        if table.shape[1] == state.get("n_features_in_"):
            return table
    named = X if hasattr(X, "columns") else table
    check_columns(estimator, named, reset=not fitted)
    return table


def inverse_input(estimator: Any, X: Any, fitted: str, width: str, sparse: bool = False) -> Any:
    """Return `as_stored(X)` for `inverse_transform`; `width` names the attribute to check it by."""
    check_is_fitted(estimator, fitted)
    X, expected = as_stored(X, sparse=sparse, estimator=estimator), getattr(estimator, width, 0)
    if expected and X.shape[1] != expected:  # a scaler that was set by hand has no width
        raise ValueError(
            f"X has {X.shape[1]} features, but {type(estimator).__name__}.inverse_transform is "
            f"expecting {expected} features as input."
        )
    return X


def check_values(X: Any, allow_nan: bool = False, n_jobs: int | None = None) -> None:
    """Raise ValueError if a table holds infinity or, unless allowed, NaN."""
    if X.dtype.kind != "f":
        return
    by_column = isinstance(X, np.ndarray) and X.flags.f_contiguous
    for _, block in row_blocks(X.T if by_column else X, n_jobs):
        require_finite(block, allow_nan=allow_nan, n_jobs=n_jobs)


def checked_moments(
    X: Any, weights: Any = None, n_jobs: int | None = None, allow_nan: bool = True
) -> Moments:
    """Summarise the columns, and refuse what `check_values` does."""
    found = table_moments(X, weights, n_jobs)
    infinite = found.minimum.min() == -np.inf or found.maximum.max() == np.inf
    if infinite or (found.missing.any() and not allow_nan):
        check_values(X, allow_nan, n_jobs)
    return found


def checked_gram(X: Any, Y: Any = None, weights: Any = None, n_jobs: int | None = None) -> Gram:
    """Sum the products of the columns of [X, Y], and refuse NaN and infinity."""
    is_plain = Y is None and weights is None
    found = plain_gram(X, n_jobs) if is_plain else table_gram(X, Y, weights, n_jobs)
    if not np.isfinite(found.scatter.diagonal()).all():
        raise not_finite(X, n_jobs)
    refuse_underflow(found.mean, found.scatter.diagonal())
    return found


def refuse_underflow(mean: np.ndarray, squares: np.ndarray) -> None:
    """Raise if every column is so small that it would pass for a constant."""
    if squares.max() < 1e-290 and 0 < np.abs(mean).max() < 1e-145:
        raise ValueError("The input is so small that its squares underflow. Scale it first.")


def not_finite(X: Any, n_jobs: int | None = None) -> ValueError:
    """Return the error that says why the sums of squares of X's columns are not finite."""
    try:
        check_values(X, n_jobs=n_jobs)
    except ValueError as error:
        return error
    return ValueError("The input is so large that its squares overflow. Scale it first.")


def like_sparse(result: Any, X: Any) -> Any:
    """Return a CSR array as a matrix if the user's X is one, and by column if X is."""
    result = scipy.sparse.csr_matrix(result) if isinstance(X, scipy.sparse.spmatrix) else result
    return result.tocsc() if X.format == "csc" else result
