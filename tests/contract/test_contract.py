"""What every estimator promises beyond scikit-learn's checks."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from tests.contract.catalog import ESTIMATORS, expected_failures

METHODS = "predict_proba", "decision_function", "transform", "predict", "kneighbors"


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def model(request):
    reason = expected_failures(request.param).get(request.function.__name__)
    if reason:
        pytest.xfail(reason)
    model = clone(request.param)
    seeds = [name for name in model.get_params() if name.endswith("random_state")]
    return model.set_params(**dict.fromkeys(seeds, 0))


def data(model, n_rows=120, n_features=4):
    """Small whole numbers, which every dtype holds exactly."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 16, (n_rows, n_features)).astype(float)
    signal = X[:, 0] - X[:, 1] + rng.normal(size=n_rows)
    if not is_classifier(model):
        return X, np.abs(signal + 10) / 10
    edges = [-2, 2] if get_tags(model).classifier_tags.multi_class else [0]
    return X, np.digitize(signal, edges)


def answer(model, X):
    result = getattr(model, next(name for name in METHODS if hasattr(model, name)))(X)
    return result.toarray() if hasattr(result, "toarray") else np.asarray(result)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def test_containers_and_dtypes_give_one_answer(model, tmp_path):
    X, y = data(model)
    np.save(tmp_path / "X.npy", X)
    want = answer(clone(model).fit(X, y), X)
    forms = {
        "list": X.tolist(),
        "Fortran": np.asfortranarray(X),
        "strided": np.repeat(X, 2, axis=1)[:, ::2],
        "read-only": read_only(X),
        "memory map": np.load(tmp_path / "X.npy", mmap_mode="r"),
        "big-endian": X.astype(">f8"),
        "int64": X.astype(np.int64),
        "uint8": X.astype(np.uint8),
        "pandas": pd.DataFrame(X, columns=list("abcd")),
        "nullable": pd.DataFrame(X).astype({0: "Int64", 1: "Float64", 2: "UInt8"}),
        "Polars": pl.DataFrame(X, schema=list("abcd")),
    }
    for name, form in forms.items():
        got = answer(clone(model).fit(form, pd.Series(y) if name == "pandas" else y), form)
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-9, err_msg=name)


def test_labels_come_back_as_given(model):
    if not is_classifier(model):
        pytest.skip("not a classifier")
    X, y = data(model)
    want = clone(model).fit(X, y).predict(X)
    words, numbers = np.array(["ant", "bee", "cat"]), np.array([-7, 3, 10**9])
    for names, labels in [
        (words, words[y]),
        (words, words[y].tolist()),
        (words, pd.Series(words[y], dtype="category")),
        (words, pl.Series(words[y])),
        (numbers, pd.Series(numbers[y], dtype="Int64")),
    ]:
        np.testing.assert_array_equal(clone(model).fit(X, labels).predict(X), names[want])


def test_input_is_left_alone(model):
    X, y = data(model)
    weights = np.linspace(0.5, 2, len(y))
    before = X.copy(), y.copy(), weights.copy()
    extra = {"sample_weight": weights} if has_fit_parameter(model, "sample_weight") else {}
    answer(model.fit(X, y, **extra), X)
    for array, copy in zip((X, y, weights), before, strict=True):
        np.testing.assert_array_equal(array, copy)
        assert array.flags.writeable


def test_thread_count_changes_no_bit(model):
    X, y = data(model, 20_000, 12)
    X += np.random.default_rng(1).random(X.shape)
    want = answer(clone(model).fit(X, y), X[:300])
    with threadpool_limits(1):
        np.testing.assert_array_equal(answer(clone(model).fit(X, y), X[:300]), want)


def test_pickles_and_predicts_from_many_threads(model):
    X, y = data(model, 400)
    want = answer(model.fit(X, y), X)
    copy = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda _: answer(copy, X), range(8)):
            np.testing.assert_array_equal(got, want)


def test_rows_of_weight_zero_are_absent(model):
    if not has_fit_parameter(model, "sample_weight"):
        pytest.skip("takes no weights")
    X, y = data(model)
    weights = np.repeat([1.0, 0.0], [100, 20])
    want = answer(clone(model).fit(X, y, sample_weight=weights), X[:100])
    X[100:], y[100:] = X[100:] * 1000 + 5000, y[:20]
    got = answer(model.fit(X, y, sample_weight=weights), X[:100])
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-7)


def test_bad_input_is_named(model):
    X, y = data(model)
    fitted = clone(model).fit(X, y)
    for value, cause in (np.inf, "infinity"), (np.nan, "NaN"):
        if not get_tags(model).input_tags.allow_nan or value == np.inf:
            bad = X.copy()
            bad[-1, -1] = value
            with pytest.raises(ValueError, match=cause):
                clone(model).fit(bad, y)
            with pytest.raises(ValueError, match=cause):
                answer(fitted, bad)
    with pytest.raises(ValueError, match="0 sample"):
        clone(model).fit(X[:0], y[:0])
    with pytest.raises(ValueError, match="features"):
        answer(fitted, X[:, :3])
    if has_fit_parameter(model, "sample_weight"):
        with pytest.raises(ValueError, match=r"[Nn]egative"):
            clone(model).fit(X, y, sample_weight=np.linspace(-1, 5, len(y)))
