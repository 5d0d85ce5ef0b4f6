"""Targets, weights, early stopping, warm starts and interruption."""

import numba
import numpy as np
import pytest
from sklearn.metrics import log_loss

from fastml.ensemble import HistGradientBoostingClassifier as Classifier
from fastml.ensemble import HistGradientBoostingRegressor as Regressor
from fastml_kernels.tree.boosting import Sample, Settings, boost, objectives


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"loss": "poisson"}, [-1, 2], "non-negative y"),
        ({"loss": "poisson"}, [0, 0], r"sum\(y\) > 0"),
        ({"loss": "gamma"}, [0, 2], "strictly positive y"),
        ({"loss": "quantile"}, [1, 2], "needs a quantile"),
        ({"loss": np.subtract}, [1, 2], "plain function"),
        ({}, [np.nan, 2], "NaN"),
        ({"interaction_cst": [[0, 5]]}, [1, 2], "feature numbers below 1"),
        ({"monotonic_cst": [1], "categorical_features": [0]}, [1, 2], "cannot have monotonic"),
    ],
)
def test_faults_are_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**settings).fit([[0], [1]], y)


def test_the_kernel_checks_its_input(grid):
    X, y = grid
    for sample, settings, message in [
        (Sample(X, y[:5]), Settings(), "one entry for each row"),
        (Sample(X, y, rows=np.array([600])), Settings(), "row numbers"),
        (Sample(X, y, -np.ones(600)), Settings(), "not negative"),
        (Sample(X.astype(np.float16), y), Settings(), "float32 or float64"),
        (Sample(X, y), Settings(max_bins=256), "max_bins"),
    ]:
        with pytest.raises(ValueError, match=message):
            boost([sample], objectives.squared_error(), 1, settings)


def test_own_loss(grid):
    @numba.njit
    def relative_error(y, z):
        return (z - y) ** 2 / y / 2, (z - y) / y, 1 / y

    X, y = grid[0][:597], np.exp(grid[1][:597] / 3)
    want = Regressor(max_iter=5).fit(X, y, 1 / y).predict(X)
    np.testing.assert_allclose(
        Regressor(relative_error, max_iter=5).fit(X, y).predict(X), want, 1e-5
    )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_weights_act_as_repeats(grid, rng, loss):
    X, y, counts = grid[0], np.exp(grid[1] / 3), rng.integers(0, 4, 600)
    model = Regressor(loss, max_iter=3, min_samples_leaf=1, max_leaf_nodes=4)
    want = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X[counts > 0])
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X[counts > 0]), want, 1e-6)


def test_class_weights_are_row_weights(grid):
    X, y = grid[0], np.where(grid[1] > 2, "rare", "common")
    ratio = (y == "common").sum() / (y == "rare").sum()
    want = Classifier(max_iter=5).fit(X, y, np.where(y == "rare", ratio, 1)).predict_proba(X)
    np.testing.assert_array_equal(
        Classifier(max_iter=5, class_weight={"rare": ratio}).fit(X, y).predict_proba(X), want
    )
    balanced = Classifier(class_weight="balanced").fit(np.zeros((600, 1)), y)
    np.testing.assert_allclose(balanced.predict_proba([[0]]), 0.5)


def test_a_rare_class_does_not_diverge(rng):
    X = rng.normal(size=(60_000, 4))
    y = X[:, 0] + X[:, 1] + rng.normal(size=len(X)) > 5.35
    model = Classifier(early_stopping=False).fit(X[:30_000], y[:30_000])
    constant = log_loss(y[30_000:], np.full(30_000, y.mean()))
    assert log_loss(y[30_000:], model.predict_proba(X[30_000:])) < 2 * constant


@pytest.mark.parametrize("edges", [[1], [0, 1, 2]])
def test_early_stopping_watches_the_held_out_loss(grid, edges):
    X, y, weights = grid[0], np.digitize(grid[1], edges), np.linspace(1, 2, 203)
    model = Classifier(max_iter=500, n_iter_no_change=4)
    model.fit(X[:397], y[:397], X_val=X[397:], y_val=y[397:], sample_weight_val=weights)
    stages = model.staged_predict_proba(X[397:])
    want = [-log_loss(y[397:], stage, sample_weight=weights) for stage in stages]
    np.testing.assert_allclose(model.validation_score_[1:], want)
    np.testing.assert_allclose(
        model.train_score_[-1], -log_loss(y[:397], model.predict_proba(X[:397]))
    )
    assert want[-5] >= max(want[-4:]) - model.tol
    assert model.n_iter_ < 500


def test_early_stopping_by_a_scorer(grid):
    X, y = grid
    model = Regressor(max_iter=500, scoring="r2", tol=1e-3)
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    assert model.n_iter_ < 500
    np.testing.assert_allclose(model.validation_score_[-1], model.score(X[400:], y[400:]))


def test_early_stopping_by_default_and_in_small_units(rng):
    X = rng.random((10_001, 2))
    y = (X[:, 0] + rng.normal(size=len(X)) / 10) * 1e-6
    assert not Regressor(max_iter=1).fit(X[1:], y[1:]).do_early_stopping_
    assert 30 < Regressor(max_iter=500, random_state=0).fit(X, y).n_iter_ < 500


def test_a_class_of_one_row_is_not_held_out(grid):
    X, y = grid[0], np.append(2, grid[1][1:] > 1)
    model = Classifier(early_stopping=True, validation_fraction=0.9, max_iter=2).fit(X, y)
    assert model.model_.baseline[2] - model.model_.baseline[0] > -5


@pytest.mark.parametrize("settings", [{}, {"subsample": 0.7, "early_stopping": True}])
def test_warm_start_equals_one_fit(grid, settings):
    X, y = grid
    whole = Regressor(max_iter=9, random_state=0, **settings).fit(X, y)
    model = Regressor(max_iter=4, random_state=0, warm_start=True, **settings).fit(X, y)
    model.set_params(max_iter=9).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))
    np.testing.assert_array_equal(model.validation_score_, whole.validation_score_)
    with pytest.raises(ValueError, match="larger than or equal"):
        model.set_params(max_iter=3).fit(X, y)


def test_an_interrupted_fit_keeps_the_old_model(grid):
    def interrupt(estimator, X, y):
        if estimator.n_iter_ == 2:
            raise KeyboardInterrupt
        return estimator.n_iter_

    X, y = grid
    model = Regressor(max_iter=5).fit(X, y)
    want = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(early_stopping=True, scoring=interrupt).fit(X[:, :3], y)
    np.testing.assert_array_equal(model.predict(X), want)


def test_progress_bar(grid, capsys):
    Regressor(max_iter=6, verbose=1).fit(*grid)
    assert "6/6" in capsys.readouterr().err


def test_gains_add_up_to_the_fall_in_loss(grid):
    X, y = grid
    model = Regressor(max_iter=1, learning_rate=1.0).fit(X, y)
    fall = len(y) * (y.var() - np.mean((model.predict(X) - y) ** 2)) / 2
    np.testing.assert_allclose(model.model_.gains.sum(), fall, 1e-6)
    assert set(np.argsort(model.feature_importances_)[-3:]) == {0, 1, 9}
