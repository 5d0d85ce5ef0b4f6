import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import preprocessing as peer

from fastml.preprocessing import PowerTransformer

pytestmark = pytest.mark.filterwarnings("error")
METHODS = "yeo-johnson", "box-cox"


def skewed(method, n_rows=500):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(6, n_rows))
    columns = [np.exp(z[0]), np.exp(4 * z[1]), z[2] ** 2, 8 + z[3], 1.0 + (z[4] > 1)]
    if method == "yeo-johnson":
        columns += [z[5], -np.exp(z[5]), np.exp(z[0]) - 2, 3 - z[1] ** 2, 1.0 * (z[2] > 1)]
    return np.column_stack(columns)


@pytest.mark.portable
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("n_rows", [41, 13_001])
def test_agrees_with_scikit_learn_and_inverts(method, standardize, n_rows):
    X = skewed(method, n_rows)
    X[::7, 0] = np.nan
    ours = PowerTransformer(method, standardize=standardize).fit(X)
    theirs = peer.PowerTransformer(method, standardize=standardize).fit(X)
    assert_allclose(ours.lambdas_, theirs.lambdas_, atol=2e-5)
    out = ours.transform(X)
    assert_allclose(out, theirs.transform(X), rtol=1e-4, atol=1e-5)
    assert_allclose(ours.inverse_transform(out), X, rtol=1e-9, atol=1e-12)
    assert_array_equal(ours.transform(np.asfortranarray(X)), out)


def test_new_values_of_the_other_sign():
    X, new = skewed("yeo-johnson")[:, [0, 6]], np.tile(np.linspace(-3, 3, 13)[:, None], 2)
    ours = PowerTransformer().fit(X)
    assert_allclose(ours.transform(new), peer.PowerTransformer().fit(X).transform(new), atol=1e-5)
    assert_allclose(ours.inverse_transform(ours.transform(new)), new, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("offset", "spread"), [(2000, 5), (1.7e9, 100), (0, 1e-12), (1e-3, 1e-9)])
@pytest.mark.parametrize("side", [1, -1])
def test_offsets_and_tiny_spreads_keep_their_digits(method, offset, spread, side):
    X = offset + spread * (20 + side * np.random.default_rng(1).gamma(4, 0.5, (3000, 1)))
    model = PowerTransformer(method).fit(X)
    out = model.transform(X)
    assert_allclose([out.mean(), out.std()], [0, 1], atol=1e-9)
    assert abs(stats.skew(out[:, 0])) < 0.3
    assert_allclose(model.inverse_transform(out), X, rtol=0, atol=spread * 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_float32_matches_float64(method):
    X = (skewed(method) + np.eye(1, 10)[0, : skewed(method).shape[1]] * 1e4).astype(np.float32)
    out = PowerTransformer(method).fit_transform(X)
    assert out.dtype == np.float32
    assert_allclose(out, PowerTransformer(method).fit_transform(X.astype(float)), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("side", [1, -1])
def test_plain_formula_stays_finite_and_distinct(dtype, side):
    X = (2000 + side * np.random.default_rng(2).gamma(2, 20, (500, 1))).astype(dtype)
    out = PowerTransformer(standardize=False).fit_transform(X)
    assert np.isfinite(out).all()
    assert stats.spearmanr(X, out).statistic > 0.999


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_empty_columns(method):
    X = np.tile([3.7, np.nan, 1e9], (20, 1))
    model = PowerTransformer(method).fit(X)
    assert_array_equal(model.lambdas_, 1)
    assert_allclose(model.transform(X + 1), np.tile([1, np.nan, 1], (20, 1)))


def test_box_cox_names_the_column_that_is_not_positive():
    X = pd.DataFrame({"price": [1.0, 2.0, 4.0], "debt": [1.0, 0.0, 3.0]})
    with pytest.raises(ValueError, match=r"strictly positive.*'debt' holds 0"):
        PowerTransformer("box-cox").fit(X)
    with pytest.raises(ValueError, match="'price' holds -1"):
        PowerTransformer("box-cox").fit(X + 1).transform(X - 2)


def test_a_value_that_no_input_gives_is_reported():
    power = PowerTransformer().fit([[1], [1], [1e10]])
    with pytest.warns(UserWarning, match="1 values lie outside"):
        assert np.isnan(power.inverse_transform([[10], [np.nan], [0]])).sum() == 2
