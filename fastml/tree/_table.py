"""Turn a table into the matrix that trees read: numbers, NaN for missing, and level numbers.

The estimator's `categorical_features` says which columns hold categories. A fit records
`is_categorical_` (a mask, or None without any) and `categories_` ({column: its sorted levels}).
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import StrOptions
from fastml._validation import as_matrix, check_columns, require_finite, unframed
from fastml_kernels.runtime import frozen

CATEGORICAL_CONSTRAINT = ["array-like", StrOptions({"from_dtype"}), None]
_TEXT_DTYPES = "category", "str", "large_string", "dictionary", "String", "Categorical", "Enum"


def fit_table(estimator: Any, X: Any) -> Any:
    """Check the X of `fit`, learn its categories, and return a C, Fortran or CSR float matrix."""
    if not _is_frame(X):
        X = _as_array(X, estimator, numeric=_declared(estimator) is None)
    mask = _categorical_mask(estimator, X)
    level_numbers: dict[int, dict[Any, int]] = {int(j): {} for j in np.flatnonzero(mask)}
    matrix = _encode(X, level_numbers, estimator, learn=True)
    check_columns(estimator, X, reset=True)
    estimator.n_features_in_ = matrix.shape[1]
    estimator.is_categorical_ = mask if mask.any() else None
    set_levels(estimator, level_numbers)
    return matrix


def set_levels(estimator: Any, levels: Mapping[int, Iterable[Any]]) -> None:
    """Record the distinct levels of each categorical column, and number them in sorted order."""
    numbers = {j: _numbered(own) for j, own in levels.items()}
    estimator.categories_ = {j: np.fromiter(own, object) for j, own in numbers.items()}
    estimator._level_numbers = numbers


def predict_table(estimator: Any, X: Any, fitted: str) -> Any:
    """Encode an X as in the fit, with NaN for unseen levels. `fitted` names a fitted attribute."""
    state = vars(estimator)
    if fitted not in state:
        check_is_fitted(estimator, fitted)
    if not _is_frame(X):
        X = _as_array(X, estimator, numeric=not state["_level_numbers"])
    if _is_frame(X) or X.shape[1] != state["n_features_in_"] or "feature_names_in_" in state:
        check_columns(estimator, X, reset=False)
    return _encode(X, state["_level_numbers"], estimator, learn=False)


def copy_table(source: Any, target: Any) -> None:
    """Let `target` read tables as the fitted `source` does."""
    names = "n_features_in_", "feature_names_in_", "is_categorical_", "categories_"
    for name in (*names, "_level_numbers"):
        if name in vars(source):
            setattr(target, name, getattr(source, name))


def level_counts(estimator: Any) -> np.ndarray:
    """Return each column's number of levels, at least 1, or 0 for a numeric column."""
    counts = np.zeros(estimator.n_features_in_, np.int64)
    for column, levels in estimator.categories_.items():
        counts[column] = max(1, len(levels))
    return frozen(counts)


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def _declared(estimator: Any) -> np.ndarray | None:
    """Return the columns that the user listed as categorical, if any."""
    chosen = estimator.categorical_features
    return None if chosen is None or isinstance(chosen, str) else np.asarray(chosen)


def _as_array(X: Any, estimator: Any, numeric: bool) -> Any:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    if issparse(X) and get_tags(estimator).input_tags.sparse:
        return as_matrix(X, sparse=True, allow_nan=True, estimator=estimator)
    # Without `object`, NumPy would turn the numbers of a list that also holds text into text.
    dtype = [np.float64, np.float32] if numeric else object if isinstance(X, list) else None
    return check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X", estimator=estimator)


def _column(X: Any, j: int) -> Any:
    return X.iloc[:, j] if hasattr(X, "iloc") else X[:, j]


def _categorical_mask(estimator: Any, X: Any) -> np.ndarray:
    width, declared = X.shape[1], _declared(estimator)
    mask = np.zeros(width, bool)
    if estimator.categorical_features is None or (declared is None and not _is_frame(X)):
        return mask
    if declared is None:
        dtypes = list(X.dtypes)
        names = {dtype: str(dtype) for dtype in set(dtypes)}  # naming a dtype is slow
        for j, dtype in enumerate(map(names.__getitem__, dtypes)):
            holds_text = dtype == "object" and any(isinstance(x, str) for x in _column(X, j))
            mask[j] = holds_text or dtype.startswith(_TEXT_DTYPES)
    elif declared.dtype.kind == "b" and declared.shape == (width,):
        mask[:] = declared
    elif declared.dtype.kind in "iu" and ((declared >= 0) & (declared < width)).all():
        mask[declared] = True
    elif declared.dtype.kind in "OU" and _is_frame(X) and set(declared) <= set(X.columns):
        mask[:] = [name in set(declared) for name in X.columns]
    elif declared.size:
        raise ValueError(
            f"categorical_features must hold column numbers below {width}, column names of a "
            f"DataFrame, or one boolean for each column; got {estimator.categorical_features!r}."
        )
    return mask


def _factorize(column: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each row's place in a list of the column's distinct values; -1 or NaN if missing."""
    if hasattr(column, "factorize"):  # pandas
        places, distinct = column.factorize()
        return places, distinct.tolist()
    if hasattr(column, "rank"):  # Polars
        column = column if column.dtype.is_numeric() else column.cast(str)
        places = column.rank("dense").fill_null(0).to_numpy().astype(np.intp) - 1
        return places, column.drop_nulls().unique().sort().to_list()
    if column.dtype.kind != "O":
        distinct = np.unique(column)
        return np.searchsorted(distinct, column), distinct.tolist()
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in column]), list(seen)


def _is_level(value: Any) -> bool:
    # NaN differs from itself, and pandas' NA answers with NA.
    return value is not None and isinstance(same := value == value, bool | np.bool_) and bool(same)  # noqa: PLR0124


def _numbered(levels: Iterable[Any]) -> dict[Any, int]:
    ordered = sorted(levels, key=lambda x: (isinstance(x, str), x))
    return dict(zip(ordered, range(len(ordered)), strict=True))


def _level_column(column: Any, numbers: dict[Any, int], learn: bool) -> np.ndarray:
    places, distinct = _factorize(column)
    if learn:
        numbers.update(_numbered(filter(_is_level, distinct)))
    return np.array([*(numbers.get(value, np.nan) for value in distinct), np.nan])[places]


def _numeric_matrix(X: Any, estimator: Any) -> np.ndarray:
    X = X if type(X) is np.ndarray else unframed(X)
    if type(X) is not np.ndarray or X.dtype.kind not in "fiub" or not X.size:
        dtypes = [np.float64, np.float32]
        X = check_array(X, dtype=dtypes, ensure_all_finite=False, estimator=estimator)
    exact_in_float32 = X.itemsize <= (4 if X.dtype.kind == "f" else 2)
    X = X.astype(np.float32 if exact_in_float32 else np.float64, copy=False)
    X = X if X.flags.forc else np.ascontiguousarray(X)
    n_jobs = getattr(estimator, "n_jobs", None)
    require_finite(frozen(X.ravel("K")), allow_nan=True, n_jobs=n_jobs)
    return X


def _encode(X: Any, level_numbers: dict[int, dict[Any, int]], estimator: Any, learn: bool) -> Any:
    if type(X) is not np.ndarray and issparse(X):
        if level_numbers:
            raise ValueError("A sparse X cannot have categorical features.")
        return X
    if not level_numbers or not len(X):
        return _numeric_matrix(X, estimator)
    matrix = np.empty(X.shape, order="F")
    numeric = [j for j in range(X.shape[1]) if j not in level_numbers]
    if numeric:
        part = X.iloc[:, numeric] if hasattr(X, "iloc") else X[:, numeric]
        matrix[:, numeric] = _numeric_matrix(part, estimator)
    for j, numbers in level_numbers.items():
        matrix[:, j] = _level_column(_column(X, j), numbers, learn)
    return matrix
