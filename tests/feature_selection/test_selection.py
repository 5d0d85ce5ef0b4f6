import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import RFE, SelectFromModel, SequentialFeatureSelector, r_regression

from fastml.ensemble import RandomForestClassifier
from fastml.feature_selection import (
    CorrelationThreshold,
    SelectByCorrelation,
    VarianceThreshold,
    VIFThreshold,
    correlation_matrix,
    covariance_matrix,
    variance_inflation_factors,
)
from fastml.linear_model import Lasso, LinearRegression, LogisticRegression
from fastml.neighbors import KNeighborsClassifier

pytestmark = pytest.mark.filterwarnings("error")


def tangled(n_rows=400, n_columns=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_columns)) @ rng.normal(size=(n_columns, n_columns))


def regressed_factors(X):
    X = X - X.mean(axis=0)
    residuals = [np.linalg.lstsq(np.delete(X, j, 1), X[:, j])[1][0] for j in range(X.shape[1])]
    return np.square(X).sum(axis=0) / residuals


def test_matrices_match_float64_on_float32_with_an_offset():
    X, repeats = (tangled() + 1e5).astype(np.float32), np.arange(400) % 3
    exact = X.astype(float)
    assert_allclose(covariance_matrix(X), np.cov(exact.T), rtol=1e-10)
    want = np.cov(exact.T, fweights=repeats, ddof=0)
    assert_allclose(covariance_matrix(X, sample_weight=repeats, ddof=0), want, rtol=1e-10)
    assert_allclose(correlation_matrix(scipy.sparse.csr_array(X)), np.corrcoef(exact.T), rtol=1e-10)
    assert_allclose(variance_inflation_factors(X), regressed_factors(exact), rtol=1e-8)
    with pytest.raises(ValueError, match="ddof=0"):
        covariance_matrix(X, sample_weight=np.full(400, 1 / 400))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [30, 50_000])
def test_exact_collinearity_is_infinite_and_spares_the_other_columns(dtype, n_rows):
    Z = tangled(n_rows)
    one_hot = np.eye(3)[np.arange(n_rows) % 3]
    X = np.column_stack([Z, 0.1 * Z[:, 0] - 7 * Z[:, 1] + 3, np.full(n_rows, 0.1), one_hot])
    factors = variance_inflation_factors(X.astype(dtype))
    assert_array_equal(np.isinf(factors), [1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1])
    assert_allclose(factors[2:6], regressed_factors(X[:, [0, 1, 2, 3, 4, 5, 8, 9]])[2:6], rtol=1e-4)
    kept = VIFThreshold(1e6).fit(X.astype(dtype)).get_support(indices=True)
    assert_array_equal(kept, [0, 1, 2, 3, 4, 5, 8, 9])
    assert np.isnan(correlation_matrix(X)[7]).all()


def test_near_collinearity_is_finite():
    Z = tangled()
    X = np.column_stack([Z[:, :2], Z[:, 0] + 1e-5 * Z[:, 2]])
    assert_allclose(variance_inflation_factors(X), regressed_factors(X), rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_vif_selector_equals_refitting_after_each_drop(seed):
    X, kept = tangled(n_columns=12, seed=seed), list(range(12))
    while (factors := regressed_factors(X[:, kept])).max() > 3:
        del kept[factors.argmax()]
    assert_array_equal(VIFThreshold(3).fit_transform(X), X[:, kept])
    assert VIFThreshold().fit(X[:5]).support_.sum() <= 4


def test_variance_and_correlation_thresholds():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    columns = {"a": a, "flat": np.full(300, 0.1), "tiny": b * 1e-12, "echo": b / 9 - a}
    X = pd.DataFrame(columns)
    assert list(VarianceThreshold().fit(X).get_feature_names_out()) == ["a", "tiny", "echo"]
    assert list(VarianceThreshold(0.5).fit(X).get_feature_names_out()) == ["a", "echo"]
    assert list(CorrelationThreshold().fit(X).get_feature_names_out()) == ["a", "tiny"]
    with pytest.raises(ValueError, match="No feature in X meets"):
        VarianceThreshold(9).fit(X)


def test_correlation_with_the_target():
    X = tangled()
    y = X[:, 2] - X[:, 4]
    want = r_regression(X, y)
    for table in X + 1e8, scipy.sparse.csr_array(X):
        selector = SelectByCorrelation(2).fit(table, y + 1e8)
        assert_allclose(selector.correlations_, want, atol=1e-8)
        assert set(selector.get_support(indices=True)) == set(np.argsort(-abs(want))[:2])
    words = SelectByCorrelation(None, threshold=0.3).fit(X, np.where(y > 0, "up", "down"))
    assert_array_equal(words.support_, abs(r_regression(X, y > 0)) >= 0.3)


@pytest.mark.parametrize(
    "selector",
    [
        SelectFromModel(Lasso(0.05)),
        SelectFromModel(RandomForestClassifier(20, random_state=0)),
        RFE(LinearRegression(), n_features_to_select=2),
        RFE(LogisticRegression(), n_features_to_select=2),
        SequentialFeatureSelector(KNeighborsClassifier(), n_features_to_select=2, cv=2),
    ],
    ids=repr,
)
def test_scikit_learn_s_selectors_take_our_estimators(selector):
    X = np.random.default_rng(0).normal(size=(400, 6))
    y = (X[:, 1] > X[:, 4]).astype(int)
    assert_array_equal(selector.fit(X, y).get_support(indices=True), [1, 4])


def test_malformed_and_vanishing_input_is_named():
    X = scipy.sparse.csr_array(tangled())
    selector = VarianceThreshold().fit(X)
    X.indices[3] = 10**8
    for method in selector.transform, selector.inverse_transform:
        with pytest.raises(ValueError, match="out of range"):
            method(X)
    with pytest.raises(ValueError, match="underflow"):
        correlation_matrix(tangled() * 1e-200)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_kept_columns_come_back_as_they_were(dtype, order):
    X = (np.random.default_rng(0).integers(0, 99, (60_001, 5)) * [1, 0, 1, 1, 0]).astype(
        dtype, order
    )
    assert_array_equal(VarianceThreshold().fit_transform(X), X[:, [0, 2, 3]], strict=True)


@pytest.mark.parametrize("first", ["int32", "float64"])
def test_frames_keep_their_index_and_dtypes(first):
    X = pd.DataFrame({"a": [1, 2, 4], "b": 7, "c": [3, 1, 2]}, [9, 8, 7], dtype="int32")
    X = X.astype({"a": first})
    kept = VarianceThreshold().set_output(transform="pandas").fit_transform(X)
    pd.testing.assert_frame_equal(kept, X[["a", "c"]])
