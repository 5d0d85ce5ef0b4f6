"""Turn users' features and weights into what kernels take, or say what is wrong with them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse as sp
from sklearn.utils import assert_all_finite, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._sklearn import check_sample_weight
from fastml_kernels.runtime import frozen
from fastml_kernels.runtime.matrix import all_finite, row_major
from fastml_kernels.stats.tables import as_table

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def as_matrix(
    X: Any,
    *,
    dtype: DTypeLike | None = None,
    sparse: bool = False,
    allow_nan: bool = False,
    check_finite: bool = True,
    name: str = "X",
    estimator: Any = None,
) -> Any:
    """Return X as a read-only C-ordered float array or, if `sparse`, perhaps as canonical CSR.

    Without a `dtype`, float32 stays float32 and all else becomes float64. Pass
    `check_finite=False` only where a pass over X finds NaN and infinity anyway, and then call
    `require_finite` for the message.
    """
    n_jobs = getattr(estimator, "n_jobs", None)
    if sparse and sp.issparse(X):
        X = _canonical_csr(X, dtype, name)
    else:
        X = unframed(X)
        if not _is_plain(X):
            X = check_array(
                X,
                dtype=list(_FLOATS),
                ensure_all_finite=False,
                input_name=name,
                estimator=estimator,
            )
        X = row_major(X, dtype or (X.dtype if X.dtype in _FLOATS else np.float64), n_jobs)
    if check_finite:
        require_finite(X, allow_nan=allow_nan, name=name, n_jobs=n_jobs)
    return X


def require_finite(
    X: Any, *, allow_nan: bool = False, name: str = "X", n_jobs: int | None = None
) -> None:
    """Raise ValueError if a matrix from `as_matrix` holds infinity or, unless allowed, NaN."""
    values = X if type(X) is np.ndarray else frozen(X.data)
    if not all_finite(values, allow_nan, n_jobs):
        has_nan = not allow_nan and np.isnan(values).any()
        cause = "NaN" if has_nan else f"infinity or a value too large for {values.dtype!r}"
        raise ValueError(f"Input {name} contains {cause}.")


def unframed(X: Any) -> Any:
    """Return a pandas or Polars frame or series of plain numbers as an array, and all else as is.

    scikit-learn takes most of a millisecond to find out the same.
    """
    library = _frame_library(X)
    if library is None:
        return X
    dtypes = set(X.dtypes) if hasattr(X, "columns") else [X.dtype]
    if library == "pandas":
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)
    else:
        plain = all(dtype.is_float() or dtype.is_integer() for dtype in dtypes)
    return X.to_numpy() if plain and dtypes else X


def check_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the width and column names of X or, unless `reset`, compare them with the fit's."""
    state = vars(estimator)
    if type(X) is np.ndarray and X.ndim == 2:
        if reset:
            state.pop("feature_names_in_", None)
            state["n_features_in_"] = X.shape[1]
        if X.shape[1] == state.get("n_features_in_") and "feature_names_in_" not in state:
            return
    elif _frame_library(X) and hasattr(X, "columns"):
        names = X.columns if isinstance(X.columns, list) else X.columns.tolist()
        if reset and set(map(type, names)) == {str} and len(set(names)) == len(names):
            state.update(feature_names_in_=np.array(names, object), n_features_in_=len(names))
            return
        if not reset and "feature_names_in_" in state and names == list(state["feature_names_in_"]):
            return
    validate_data(estimator, X, y=np.empty(0), reset=reset, skip_check_array=True)


def fit_input(estimator: Any, X: Any, **options: Any) -> Any:
    """Check the X of `fit` with `as_matrix`, and record its width and column names."""
    matrix = as_matrix(X, estimator=estimator, **options)
    check_columns(estimator, X, reset=True)
    estimator.n_features_in_ = matrix.shape[1]
    return matrix


def predict_input(estimator: Any, X: Any, fitted: str, **options: Any) -> Any:
    """Check an X against the fit. `fitted` names an attribute that a finished fit has set."""
    state = vars(estimator)
    if fitted not in state:
        check_is_fitted(estimator, fitted)
    if _is_plain(X) and X.shape[1] == state["n_features_in_"] and "feature_names_in_" not in state:
        return as_matrix(X, estimator=estimator, **options)
    if hasattr(X, "columns"):  # a missing column is better reported by name than as a NaN
        check_columns(estimator, X, reset=False)
        return as_matrix(X, estimator=estimator, **options)
    matrix = as_matrix(X, estimator=estimator, **options)
    check_columns(estimator, matrix, reset=False)
    return matrix


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return read-only float64 weights, none negative and not all zero; None stays None."""
    if sample_weight is None:
        return None
    rows = np.empty((n_rows, 0))
    weights = check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    assert_all_finite(weights, input_name="sample_weight")
    return frozen(weights)


def draw_seed(random_state: Any) -> int:
    """Return a seed for the kernels' streams from None, an int or a `RandomState`."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**62, dtype=np.int64))


def _frame_library(X: Any) -> str | None:
    library = type(X).__module__.partition(".")[0]
    known = library in ("pandas", "polars") and type(X).__name__ in ("DataFrame", "Series")
    return library if known else None


def _is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "fiub"


def _canonical_csr(X: Any, dtype: DTypeLike | None, name: str) -> sp.csr_array:
    """Return CSR with sorted, distinct and valid indices, sharing X's arrays where it can."""
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "fiub":
        X = check_array(X, "csr", dtype=list(_FLOATS), ensure_all_finite=False, input_name=name)
    try:
        X = sp.csr_array(as_table(X), dtype=dtype)
    except ValueError as error:
        raise ValueError(f"Input {name} is a malformed sparse matrix. {error}") from None
    return X if X.has_sorted_indices else X.sorted_indices()
