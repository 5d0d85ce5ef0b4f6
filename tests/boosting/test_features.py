"""Bins, missing values and categories."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from fastml.ensemble import HistGradientBoostingRegressor as Regressor


def one_step(**settings):
    return Regressor(max_iter=1, learning_rate=1.0, early_stopping=False, **settings)


def test_rows_of_weight_zero_move_no_split():
    x, y = np.append(np.linspace(0, 1, 40), np.linspace(5, 6, 40)), np.repeat([2.0, 9.0], 40)
    padded = np.append(x, np.linspace(1.2, 1.8, 10))[:, None], np.append(y, np.full(10, -50.0))
    model = one_step(max_depth=1).fit(*padded, np.repeat([1.0, 0.0], [80, 10]))
    np.testing.assert_allclose(model.predict([[0], [2.99], [3.01], [6]]), [2, 2, 9, 9])


def test_a_long_tail_is_resolved(rng):
    X = rng.lognormal(0, 2, (20_000, 1))
    model = one_step(max_leaf_nodes=255, min_samples_leaf=1).fit(X, 3 * X[:, 0])
    assert model.score(X, 3 * X[:, 0]) > 0.99


def test_a_rare_value_gets_its_own_bin(rng):
    X, y = rng.random((250_000, 1)), np.zeros(250_000)
    X[:125_000] += 2
    X[::5000], y[::5000] = 1.5, 1.0
    np.testing.assert_allclose(one_step().fit(X, y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(20260301, 20260329),
        1 + np.arange(28) * 2.0**-52,
        (1 + np.arange(28) * 2.0**-23).astype(np.float32),
        np.linspace(-1, 1, 28) * 1.7e308,
    ],
)
def test_neighbouring_values_are_parted(values):
    X, y = np.repeat(values, 20)[:, None], np.repeat(np.arange(28.0) % 5, 20)
    np.testing.assert_allclose(one_step().fit(X, y).predict(X), y, atol=1e-6)


def test_max_bins_limits_the_steps(rng):
    X = rng.normal(size=(2000, 1))
    assert len(np.unique(Regressor(max_bins=9).fit(X, X[:, 0]).predict(X))) == 9


@pytest.mark.parametrize("missing_like", [0.0, 1.0, 7.0])
def test_missing_values_find_their_side(missing_like):
    X, y = np.repeat([0, 1, np.nan], 30)[:, None], np.repeat([0, 1, missing_like], 30)
    model = one_step(max_leaf_nodes=3 if missing_like > 1 else 2)
    np.testing.assert_allclose(model.fit(X, y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize("counts", [[60, 30], [30, 60]])
def test_unforeseen_missing_values_join_the_larger_side(counts):
    X = np.repeat([0.0, 1.0], counts)[:, None]
    got = one_step().fit(X, X[:, 0]).predict([[np.nan]])
    np.testing.assert_allclose(got, np.argmax(counts), atol=1e-6)


def test_useless_columns_give_the_mean(rng):
    X, y = np.tile([1.0, np.nan], (50, 1)), rng.normal(size=50)
    model = Regressor().fit(X, y)
    np.testing.assert_allclose(model.predict(X), y.mean())
    np.testing.assert_array_equal(model.feature_importances_, 0)


@pytest.mark.parametrize("n_levels", [5, 200, 3000])
def test_categories(rng, n_levels):
    levels, effects = rng.permutation(30 * n_levels) % n_levels, rng.integers(0, 2, n_levels)
    X = pd.DataFrame({"level": pd.Categorical(levels.astype(str)), "x": rng.random(len(levels))})
    y = effects[levels] + X["x"]
    assert Regressor(max_iter=80, early_stopping=False).fit(X, y).score(X, y) > 0.97


def test_one_split_sets_several_levels_apart():
    names = np.repeat(list("abcdef"), 25)
    y = np.isin(names, list("bdf")) * 1.0
    for frame in pd.DataFrame({"c": names}), pl.DataFrame({"c": names}):
        np.testing.assert_allclose(one_step(max_depth=1).fit(frame, y).predict(frame), y, atol=1e-6)


def test_unseen_and_rare_levels_count_as_missing():
    X = pd.DataFrame({"c": ["a"] * 30 + ["b"] * 30 + [None] * 30 + ["rare"]})
    model = one_step().fit(X, [0] * 30 + [1] * 30 + [5] * 31)
    got = model.predict(pd.DataFrame({"c": pd.Categorical(["b", "new", "rare", None, "a"])}))
    np.testing.assert_allclose(got, [1, 5, 5, 5, 0], atol=1e-6)


def test_sparse_input_is_refused(rng):
    with pytest.raises(TypeError, match="dense data is required"):
        Regressor().fit(scipy.sparse.eye_array(30, format="csr"), rng.random(30))
