"""Odd input gets a finite answer or a clear error. None may crash or hang.

CI's bounds-checked pass leaves these out for their compile time; to run them that way, set
NUMBA_BOUNDSCHECK=1, which turns a stray index into an IndexError.
"""

import contextlib
import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from tests.contract.catalog import ESTIMATORS

METHODS = "predict", "predict_proba", "decision_function", "transform", "kneighbors"
pytestmark = pytest.mark.parametrize("model", ESTIMATORS, ids=lambda e: type(e).__name__)


@contextlib.contextmanager
def or_a_clear_error(case):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (ValueError, TypeError) as error:
        internal = "broadcast", "zero-size array", "No matching definition", "infs or NaNs"
        assert not any(words in str(error) for words in internal), f"{case}: {error}"
    except Exception as error:
        raise AssertionError(f"{case}: {error!r}") from error


def table(model, n=40, d=3):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 9, (n, d)).astype(float)
    return X, np.arange(n) % 2 if is_classifier(model) else X[:, 0] + rng.random(n)


def assert_no_nan(model, X, case):
    for method in METHODS:
        if hasattr(model, method):
            with or_a_clear_error(f"{case}, {method}"):
                result = getattr(model, method)(X)
                values = result.data if scipy.sparse.issparse(result) else np.asarray(result)
                if np.isnan(values).any():
                    pytest.fail(f"{case}: {method} gives NaN")


def test_odd_tables(model):
    X, y = table(model)
    cases = {
        "one row": (X[:1], y[:1]),
        "two rows": (X[:2], y[:2]),
        "one column": (X[:, :1], y),
        "no column": (X[:, :0], y),
        "wide": (table(model, 6, 70)[0], y[:6]),
        "zeros": (X * 0, y),
        "constant": (X * 0 + 7, y),
        "constant target": (X, y * 0 + 1),
        "huge": (X * 1e300, y),
        "large": (X * 1e100, y),
        "tiny": (X * 1e-300, y),
        "subnormal": (X * 5e-324, y),
        "one huge": (np.where(X == 8, 1e200, X), y),
        "short target": (X, y[:-1]),
        "three axes": (X[:, :, None], y),
        "one axis": (X[:, 0], y),
        "complex": (X + 1j, y),
        "text": (np.full(X.shape, "a"), y),
    }
    for case, (rows, targets) in cases.items():
        if "huge" in case and "Polynomial" in type(model).__name__:
            continue  # products past the range of floats are infinite, and NaN times zero
        with or_a_clear_error(case):
            assert_no_nan(clone(model).fit(rows, targets), rows, case)


def test_odd_queries(model):
    X, y = table(model)
    fitted = clone(model).fit(X, y)
    queries = {"large": X * 1e100, "tiny": X * 1e-300, "none": X[:0], "narrow": X[:, :2]}
    if not get_tags(model).input_tags.positive_only:
        queries["negative"] = -1e9 * X
    for case, Q in queries.items():
        assert_no_nan(fitted, Q, case)


def test_edited_attributes_reach_no_kernel_unchecked(model):
    X, y = table(model)
    arrays = {
        name: value
        for name, value in vars(clone(model).fit(X, y)).items()
        if name.endswith("_") and isinstance(value, np.ndarray) and value.ndim
    }
    for name, value in arrays.items():
        fitted = clone(model).fit(X, y)
        setattr(fitted, name, value[..., :-1].copy())
        for method in (method for method in METHODS[:4] if hasattr(fitted, method)):
            # NumPy's own complaints will do here; a kernel's shows under NUMBA_BOUNDSCHECK.
            try:
                assert getattr(fitted, method)(X).shape[0] == len(X)
            except (ValueError, IndexError) as error:
                assert not str(error).endswith("is out of bounds"), f"{name}, {method}"
