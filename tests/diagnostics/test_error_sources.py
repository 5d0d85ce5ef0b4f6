import numpy as np
import pytest
import scipy.sparse
from scipy.stats import norm
from sklearn.dummy import DummyClassifier, DummyRegressor

from fastml.diagnostics import bayes_error_bounds, bias_variance
from fastml.ensemble import BaggingClassifier, BaggingRegressor
from fastml.linear_model import LinearRegression
from fastml.metrics import pairwise_distances
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor


def wave(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, (n_rows, 1))
    return X, np.sin(2 * X[:, 0]) + rng.normal(0, 0.4, n_rows)


def test_squared_parts_add_up_to_the_loss_of_the_resamples():
    train, (X, y), model = wave(200, 0), wave(300, 1), KNeighborsRegressor(2)
    found = bias_variance(model, *train, X, y, n_resamples=9)
    bag = BaggingRegressor(model, 9, random_state=0).fit(*train)
    each = np.array([member.predict(X) for member in bag.estimators_])
    np.testing.assert_allclose(found.row_variance, each.var(axis=0, ddof=1), atol=1e-12)
    assert found.error == pytest.approx(((each - y) ** 2).mean())
    stiff = bias_variance(LinearRegression(), *train, X, y, n_resamples=9)
    assert stiff.bias > found.bias and stiff.variance < found.variance


def test_the_variance_of_a_mean_is_known():
    X, y = wave(100, 0)
    found = bias_variance(DummyRegressor(), X, y, n_resamples=400)
    assert found.variance == pytest.approx(y.var() / 100, rel=0.2)
    assert found.bias == pytest.approx(y.var(), rel=0.05)


def test_zero_one_parts_follow_their_definitions():
    (X0, y0), (X, y), model = wave(200, 0), wave(300, 1), KNeighborsClassifier(1)
    y0, y = (np.array(["low", "mid", "top"])[np.digitize(t, [-0.4, 0.4])] for t in (y0, y))
    y[0] = "new"
    found = bias_variance(model, X0, y0, X, y, n_resamples=9)
    bag = BaggingClassifier(model, 9, random_state=0).fit(X0, y0)
    each, central = np.array([member.predict(X) for member in bag.estimators_]), bag.predict(X)
    np.testing.assert_array_equal(found.row_bias, central != y)
    np.testing.assert_allclose(found.row_variance, (each != central).mean(axis=0), atol=1e-12)
    assert found.error == pytest.approx((each != y).mean())
    brier = bias_variance(model, X0, y0, X, y, n_resamples=9, loss="squared")
    assert brier.error == pytest.approx(2 * found.error)


def test_training_rows_are_judged_by_resamples_that_left_them_out():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 1)), rng.integers(0, 2, 400)
    found = bias_variance(KNeighborsClassifier(1), X, y, n_resamples=8)
    assert np.isnan(found.row_bias).any() and found.error == pytest.approx(0.5, abs=0.08)


def test_bias_variance_names_bad_input():
    X, y = wave(30, 0)
    for arguments, options, message in [
        ((X, y, X), {}, "both"),
        ((X, y), {"loss": "zero_one"}, "classifier"),
        ((X, y), {"n_resamples": 1}, "n_resamples"),
        ((X, y, X, y[1:]), {}, "inconsistent"),
        ((X, y, X, np.column_stack([y, y])), {}, "outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            bias_variance(DummyRegressor(), *arguments, **options)
    with pytest.raises(ValueError, match="none of the classes"):
        bias_variance(DummyClassifier(), X, y > 0, X, np.full(30, 7))


def test_bounds_enclose_the_bayes_error_of_two_normals_in_any_units():
    rng = np.random.default_rng(0)
    y = np.arange(4000) // 2000
    X = rng.normal(size=(4000, 2)) + np.outer(y, [2, 0])
    found = bayes_error_bounds(X, y)
    assert found.lower < norm.cdf(-1) < found.upper == found.nearest_error
    assert found.lower * (2 - 2 * found.lower) == pytest.approx(found.nearest_error)
    for same in X * [1e-3, 1e5] + [0, 1e9], scipy.sparse.csr_array(X):
        np.testing.assert_array_equal(bayes_error_bounds(same, y).row_errors, found.row_errors)
    X, y = X[::20], y[::20]
    want = KNeighborsClassifier(1).fit(X, y).predict(None) != y
    np.testing.assert_array_equal(bayes_error_bounds(X, y, standardize=False).row_errors, want)
    given = bayes_error_bounds(pairwise_distances(X), y, metric="precomputed")
    np.testing.assert_array_equal(given.row_errors, want)


def test_copies_of_a_row_all_count_as_its_neighbour():
    X, y = np.repeat([0.0, 1.0], 100)[:, None], np.repeat([0, 1, 0, 1], [10, 90, 90, 10])
    assert bayes_error_bounds(X, y).nearest_error == pytest.approx(2 * 10 * 90 / (100 * 99))
    with pytest.raises(ValueError, match="two classes"):
        bayes_error_bounds(X, 0 * y)
