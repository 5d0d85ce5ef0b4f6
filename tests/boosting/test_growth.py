"""Trees against the naive reference, and the rules that they must keep."""

import numpy as np
import pytest

from fastml.ensemble import HistGradientBoostingClassifier as Classifier
from fastml.ensemble import HistGradientBoostingRegressor as Regressor
from fastml_kernels.tree import apply_trees
from fastml_kernels.tree.boosting import booster
from tests.reference.boosting import NaiveBoosting


def assert_like_reference(X, y, loss, weights=None, max_iter=4, **settings):
    kind, method = (Classifier, "predict_proba") if loss == "log_loss" else (Regressor, "predict")
    model = kind(loss, max_iter=max_iter, early_stopping=False, **settings).fit(X, y, weights)
    want = NaiveBoosting(loss, max_iter, **settings).fit(X, y, weights).predict(X)
    np.testing.assert_allclose(getattr(model, method)(X), want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, marks=pytest.mark.portable),
        {"max_depth": 3},
        {"max_leaf_nodes": 5, "learning_rate": 1.0},
        {"min_samples_leaf": 7, "max_leaf_nodes": 60},
        {"l2_regularization": 30.0},
        {"l1_regularization": 4.0, "l2_regularization": 1.0},
    ],
    ids=str,
)
def test_squared_error(grid, settings):
    assert_like_reference(*grid, "squared_error", **settings)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
def test_weighted_losses(grid, rng, loss):
    X, signal = grid
    y = rng.poisson(np.exp(signal / 2)) if loss == "poisson" else np.exp(signal / 2)
    assert_like_reference(X, y, loss, rng.uniform(0.2, 3, len(y)))


@pytest.mark.parametrize("edges", [[1], [0, 1, 2]])
def test_log_loss(grid, rng, edges):
    X, signal = grid
    assert_like_reference(X, np.digitize(signal, edges), "log_loss", rng.uniform(0.2, 3, len(X)))


@pytest.mark.parametrize("quantile", [0.25, 0.5, 0.75])
def test_quantile_leaves(grid, quantile):
    assert_like_reference(*grid, "quantile", quantile=quantile, max_leaf_nodes=5)


@pytest.mark.portable
@pytest.mark.parametrize(("n_rows", "width"), [(41, 1), (1055, 35), (1500, 70)])
def test_full_bins_at_any_shape(rng, n_rows, width):
    X = rng.integers(0, 255, (n_rows, width)).astype(float)
    y = X[:, -1] + X[:, width // 2] / 2 + 50 * rng.normal(size=n_rows)
    assert_like_reference(X, y, "squared_error", max_iter=2, max_leaf_nodes=8)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"max_iter": 4}, marks=pytest.mark.portable),
        {"max_depth": 2, "monotonic_cst": [0, 1, -1], "early_stopping": True},
        {"max_leaf_nodes": None, "min_samples_leaf": 1, "learning_rate": 0.8, "max_iter": 30},
        {"learning_rate": 3.0, "max_leaf_nodes": 2},
    ],
    ids=str,
)
def test_carried_roots_equal_summed_ones(rng, settings):
    X = np.column_stack([rng.integers(0, n, 60_000) for n in (300, 4, 3)]).astype(float)
    y = rng.normal(size=(300, 4, 3))[tuple(X.T.astype(int))] + X[:, 1]
    model = Regressor(max_iter=12, early_stopping=False, categorical_features=[0], random_state=0)
    want = model.set_params(**settings).fit(X, y, np.ones(len(y))).predict(X)
    np.testing.assert_allclose(model.fit(X, y).predict(X), want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("n_classes", "n_jobs"), [(0, 2), (5, 1), (5, 2)])
def test_trees_may_pause_after_every_split(rng, monkeypatch, n_classes, n_jobs):
    X = rng.integers(0, 9, (20_000, 4)).astype(float)
    y = X.sum(axis=1) + rng.integers(0, 2, len(X))
    kind, y = (Classifier, y % n_classes) if n_classes else (Regressor, y)
    model = kind(max_iter=2, early_stopping=False, n_jobs=n_jobs)
    want = model.fit(X, y).model_.values
    monkeypatch.setattr(booster, "_BUDGET", 1.0)
    np.testing.assert_array_equal(model.fit(X, y).model_.values, want)


def test_more_leaves_than_histograms(rng):
    X, y = rng.integers(0, 250, (3000, 2)).astype(float), rng.normal(size=3000)
    X, rows = np.unique(X, axis=0, return_index=True)
    model = Regressor(max_iter=2, learning_rate=1, max_leaf_nodes=None, min_samples_leaf=1)
    np.testing.assert_allclose(model.fit(X, y[rows]).predict(X), y[rows], atol=1e-9)


def test_leaves_count_rows_exactly(grid, rng):
    X, y = grid
    weights = rng.lognormal(0, 3, len(y)) * (rng.random(len(y)) < 0.8)
    model = Classifier(max_iter=10, min_samples_leaf=13).fit(X, y > 1, weights)
    leaves = apply_trees(model.model_.trees, X[weights > 0])
    assert min(np.bincount(column).min() for column in leaves.T) == 13


def test_small_gradients_survive_beside_huge_ones(rng):
    X = rng.integers(0, 2, (4000, 2)).astype(float)
    y = X[:, 1].copy()
    X[:40, 0], y[:40] = np.repeat([-1, 2], 20), np.repeat([-1e12, 1e12], 20)
    model = Regressor(max_iter=1, learning_rate=1).fit(X, y)
    np.testing.assert_allclose(model.predict(X[40:]), y[40:], atol=1e-3)


@pytest.mark.parametrize("unit", [1e-100, 1e-12, 1e40, 1e100])
def test_units_do_not_matter(grid, unit):
    X, y = grid
    want = Regressor(max_iter=5).fit(X, y).predict(X)
    model = Regressor(max_iter=5).fit(X * unit, y * unit, np.full(len(y), unit))
    np.testing.assert_allclose(model.predict(X * unit) / unit, want, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "gamma"])
def test_monotonic_constraints(rng, loss):
    X = rng.random((2000, 3))
    y = np.exp(X[:, 0] - X[:, 1] + np.sin(15 * X).sum(axis=1) / 2)
    model = Regressor(loss, max_iter=30, monotonic_cst=[1, -1, 0]).fit(X, y)
    for feature, sign in enumerate([1, -1]):
        probe = np.repeat(X[:30], 100, axis=0)
        probe[:, feature] = np.tile(np.linspace(0, 1, 100), 30)
        steps = sign * np.diff(model.predict(probe).reshape(30, 100))
        assert steps.min() >= 0 < steps.max()


def mixed_difference(model, X, features):
    """Return the part of the predictions that needs all of `features` together."""
    if not features:
        return model.predict(X)
    moved = X.copy()
    moved[:, features[0]] = 1 - X[:, features[0]]
    return mixed_difference(model, X, features[1:]) - mixed_difference(model, moved, features[1:])


@pytest.mark.parametrize(
    ("rule", "allowed", "barred"),
    [
        ("no_interactions", [0], [0, 1]),
        ("pairwise", [0, 1], [0, 1, 2]),
        ([[0, 1], [1, 2]], [1, 2], [0, 2]),
        ([[0, 1]], [2, 3], [1, 2]),
    ],
)
def test_interaction_constraints(rng, rule, allowed, barred):
    X = rng.random((2000, 4))
    model = Regressor(max_iter=20, interaction_cst=rule).fit(X, X.prod(axis=1))
    assert abs(mixed_difference(model, X, allowed)).max() > 1e-3
    assert abs(mixed_difference(model, X, barred)).max() < 1e-12


def test_subsamples_follow_the_seed(grid):
    X, y = grid
    for settings in {"subsample": 0.5}, {"max_features": 0.3}:
        one, same, other = (
            Regressor(max_iter=40, random_state=seed, **settings).fit(X, y) for seed in (0, 0, 1)
        )
        np.testing.assert_array_equal(one.predict(X), same.predict(X))
        assert (one.predict(X) != other.predict(X)).any()
        assert one.score(X, y) > 0.7


def test_subsample_fits_its_share_of_rows(rng):
    X = np.arange(250.0)[:, None]
    model = Regressor(max_iter=20, subsample=0.4, min_samples_leaf=1, max_leaf_nodes=None)
    model.set_params(random_state=0).fit(X, rng.normal(size=250))
    assert 90 < len(model.model_.values) / 20 < 110


@pytest.mark.parametrize(
    ("width", "n_classes", "settings"),
    [
        (40, 2, {"subsample": 0.8, "max_features": 0.5}),
        (300, 2, {}),
        (5, 6, {}),
        (30, 0, {"max_bins": 32}),
        (5, 0, {"loss": "absolute_error"}),
    ],
)
def test_threads_change_no_bit(rng, width, n_classes, settings):
    X = rng.normal(size=(20_000, width))
    X[:, 0] = rng.integers(0, 400, len(X))
    y = X[:, 0] % 3 + X[:, 1:5].sum(axis=1)
    kind, y = (Classifier, y.astype(int) % n_classes) if n_classes else (Regressor, y)
    one, two = (
        kind(max_iter=3, categorical_features=[0], random_state=0, n_jobs=n, **settings).fit(X, y)
        for n in (1, 2)
    )
    np.testing.assert_array_equal(one.model_.trees.nodes, two.model_.trees.nodes)
    np.testing.assert_array_equal(one.model_.values, two.model_.values)
