import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from fastml import distributed
from fastml.decomposition import PCA
from fastml.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from fastml.preprocessing import MeanNormalizer, MinMaxScaler, StandardScaler
from fastml.svm import SVC
from tests.distributed.clusters import N_ROWS, assert_same_fit, blobs, cut, weights

pytestmark = pytest.mark.usefixtures("client")


def both(model, X, y=None, w=None):
    given = {} if w is None else {"sample_weight": w}
    parts = (None if part is None else cut(part) for part in (X, y, w))
    want = clone(model).fit(X, y, **given)  # first, so that the workers find the kernels compiled
    return distributed.fit(clone(model), *parts), want


@pytest.mark.parametrize("model", [StandardScaler(), MinMaxScaler(), MeanNormalizer()], ids=repr)
def test_scalers_skip_nan_and_keep_their_digits(model):
    X = blobs()[0] + [0, 1e9, 0, 0, 0, 0]
    X[::7, 2], X[:800, 3], X[:, 4] = np.nan, np.nan, 0.1
    got, want = both(model, X)
    assert_same_fit(got, want, 1e-7)
    np.testing.assert_allclose(got.transform(X), want.transform(X), atol=1e-6)


def test_scaler_with_weights_and_huge_units_in_one_chunk():
    X = blobs()[0]
    X[-100:, 0] *= 1e200
    assert_same_fit(*both(StandardScaler(), X, w=weights()), skip=["var_"])


@pytest.mark.parametrize("kind", [GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB])
def test_naive_bayes_on_chunks_that_lack_classes(kind):
    X, y = blobs()
    X, labels = np.floor(np.abs(X) * 2), np.array(["ant", "bee", "cat"])[y]
    got, want = both(kind(), X, labels, weights() + 0.5)
    assert_same_fit(got, want)
    np.testing.assert_allclose(got.predict_proba(X), want.predict_proba(X), atol=1e-10)


@pytest.mark.parametrize("count", [2, 0.8, None])
def test_pca(count):
    assert_same_fit(*both(PCA(count, whiten=True), blobs()[0] + 1000))


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LinearRegression(fit_intercept=False),
        Ridge(30.0),
        Lasso(0.3, tol=1e-12),
        ElasticNet(0.3, tol=1e-12),
    ],
    ids=repr,
)
def test_least_squares(model):
    X = blobs()[0] + 10
    y = X @ np.arange(6.0) + np.random.default_rng(2).normal(size=N_ROWS)
    assert_same_fit(*both(model, X, y, weights()), 1e-6, skip=["dual_gap_", "n_iter_"])


def test_least_squares_of_several_targets_in_float32():
    X = blobs()[0].astype(np.float32)
    assert_same_fit(*both(LinearRegression(), X, X[:, :2] ** 2), 1e-5)


@pytest.mark.parametrize("gap", [0, 1e-7])
def test_columns_that_cancel_take_a_second_pass(gap):
    X = blobs()[0]
    X[:, 5], X[:, 4] = X[:, 0] + X[:, 1] + gap * X[:, 5], 3.0
    y = X @ np.arange(6.0) + 1e-8 * np.random.default_rng(2).normal(size=N_ROWS)
    assert_same_fit(*both(LinearRegression(), X, y), 1e-5, skip=["singular_"])
    got, want = both(PCA(), X)
    np.testing.assert_allclose(got.singular_values_, want.singular_values_, 1e-6, 1e-12)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {}),
        (3, {"class_weight": "balanced"}),
        (3, {"class_weight": {0: 5.0}, "fit_intercept": False}),
        (2, {"l1_ratio": 1.0, "C": 0.01}),
        (2, {"solver": "liblinear", "C": 0.01}),
    ],
)
def test_logistic_regression(n_classes, options):
    X, y = blobs(n_classes=n_classes)
    model = LogisticRegression(tol=1e-8, **options)
    assert_same_fit(*both(model, X * [1, 1e3, 1, 1, 1, 1], y, weights()), 1e-6, skip=["n_iter_"])


@pytest.mark.parametrize(
    "model", [Ridge(), LogisticRegression(tol=1e-8), MultinomialNB()], ids=repr
)
def test_sparse_blocks(model):
    X, y = blobs()
    X = np.maximum(X - 1, 0)
    got = distributed.fit(clone(model), cut(X).map_blocks(scipy.sparse.csr_array), y)
    assert_same_fit(got, model.fit(X, y), 1e-6, skip=["n_iter_"])


def test_pipeline_on_a_filtered_frame_with_text_labels():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(label=np.array(["no", "ok", "so"])[y])
    lazy = dd.from_pandas(frame, npartitions=5)
    lazy, frame = lazy[lazy.label != "ok"], frame[frame.label != "ok"]  # empties a partition
    model = make_pipeline(StandardScaler(), PCA(3), GaussianNB())
    got = distributed.fit(clone(model), lazy.drop(columns="label"), lazy.label)
    want = model.fit(frame.drop(columns="label"), frame.label)
    for ours, theirs in zip(got, want, strict=True):
        assert_same_fit(ours, theirs)


def test_rows_and_targets_stay_together_through_a_shuffle():
    frame = pd.DataFrame(blobs()[0], columns=list("abcdef"))
    lazy = dd.from_pandas(frame.assign(y=2 * frame.a, key=frame.index % 17), npartitions=4)
    lazy = lazy.shuffle("key", ignore_index=True)
    model = distributed.fit(LinearRegression(), lazy[["a", "b"]], lazy.y)
    np.testing.assert_allclose(model.coef_, [2, 0], atol=1e-9)
    assert list(model.feature_names_in_) == ["a", "b"]


def test_chunks_need_not_agree_or_be_known():
    X, y = blobs()
    want, lazy = Ridge().fit(X, y), da.from_array(X, (500, 4))
    unknown = cut(X)[cut(y) >= 0]
    for table, targets in (lazy, cut(y)), (lazy, y.tolist()), (unknown, y):
        assert_same_fit(distributed.fit(Ridge(), table, targets), want)


def test_a_new_fit_forgets_the_last_and_a_failed_one_keeps_it():
    X, y = blobs()
    model = Ridge().fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), y)
    assert distributed.fit(model, cut(X), y) is model
    assert not hasattr(model, "feature_names_in_")
    X[-1, 0], before = np.nan, model.coef_
    with pytest.raises(ValueError, match="NaN"):
        distributed.fit(model, cut(X), y)
    assert model.coef_ is before


def test_bad_input_is_named():
    X, y = blobs()
    for call, error, message in [
        (lambda: (Ridge(), X, y), TypeError, "Dask array or DataFrame"),
        (lambda: (SVC(), cut(X), y), TypeError, "SVC has no distributed fit"),
        (lambda: (Ridge(-1), cut(X), y), ValueError, "alpha"),
        (lambda: (Ridge(), cut(X)), ValueError, "requires y"),
        (lambda: (Ridge(), cut(X), y[1:]), ValueError, "3000 rows"),
        (lambda: (Ridge(), cut(X), y, -np.ones(N_ROWS)), ValueError, "negative"),
        (lambda: (Ridge(), cut(X), y, np.zeros(N_ROWS)), ValueError, "no row"),
        (lambda: (PCA(), cut(X), None, weights()), ValueError, "takes no sample_weight"),
        (lambda: (PCA(), cut(X)[:0]), ValueError, "no row"),
        (lambda: (PCA(), da.zeros((10, 10**6))), ValueError, "at most 10000"),
        (lambda: (LogisticRegression(), cut(X), 0 * y), ValueError, "one class"),
        (lambda: (LogisticRegression(), cut(X * np.inf), y), ValueError, "infinity"),
        (lambda: (GaussianNB(), cut(X), X[:, 0]), ValueError, "continuous"),
    ]:
        with pytest.raises(error, match=message):
            distributed.fit(*call())
