"""Every route of prediction against the tree engine's predictor."""

import numpy as np
import pytest
from scipy.special import softmax

from fastml.ensemble import HistGradientBoostingClassifier as Classifier
from fastml.ensemble import HistGradientBoostingRegressor as Regressor
from fastml_kernels.tree import LeafValues, sum_leaves
from fastml_kernels.tree.boosting import Predictor, Sample, Settings, boost, objectives


def mixed_table(rng, n_rows):
    X = np.hstack([rng.normal(size=(n_rows, 3)), rng.integers(0, [6, 100, 400], (n_rows, 3))])
    y = X[:, :3].sum(axis=1) + np.sin(X[:, 3:]).sum(axis=1)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y + 2 * np.isnan(X[:, 0])


def assert_like_engine(model, X):
    want = np.tile(model.baseline, (len(X), 1))
    sum_leaves(model.trees, LeafValues(model.values[:, None], len(model.baseline)), X, want)
    predictor = Predictor(model)
    for n_rows in 0, 1, 5, 7, 128, 129, len(X):
        np.testing.assert_array_equal(
            predictor.scores(X[-n_rows:][:n_rows]), want[-n_rows:][:n_rows]
        )
    few = [predictor.scores(X[row : row + 4]) for row in range(0, 400, 4)]
    np.testing.assert_array_equal(np.vstack(few), want[:400])


@pytest.mark.parametrize(
    ("leaves", "n_classes"), [pytest.param(31, 3, marks=pytest.mark.portable), (256, 0), (300, 0)]
)
def test_routes_agree_to_the_bit(rng, leaves, n_classes):
    X, y = mixed_table(rng, 8000)
    sample = Sample(X, np.digitize(y, [-1, 1]) if n_classes else y)
    objective = objectives.log_loss(n_classes) if n_classes else objectives.squared_error()
    settings = Settings(max_leaves=leaves, min_samples_leaf=5)
    model = boost([sample], objective, 6, settings, levels=[0, 0, 0, 6, 100, 400])
    X = mixed_table(rng, 1100)[0]
    X[:60] = rng.choice([-1, 0.5, 63, 64, 400, 1e30], (60, 6))
    assert_like_engine(model, X)
    assert_like_engine(model, np.asfortranarray(X))


def test_more_thresholds_than_a_byte_holds(rng):
    model, settings = None, Settings(max_leaves=200, min_samples_leaf=1)
    for n_rounds in range(1, 5):
        sample = Sample(rng.normal(size=(1000, 1)), rng.normal(size=1000))
        model = boost([sample], objectives.squared_error(), n_rounds, settings, start=model)
    thresholds = np.unique(model.trees.nodes[:, 0].view(float))[:, None]
    assert len(thresholds) > 2 * 254
    X = np.vstack([thresholds, np.nextafter(thresholds, np.inf)])
    assert_like_engine(model, X)
    assert_like_engine(model, X.astype(np.float32))


@pytest.mark.parametrize("edges", [[1], [0, 1, 2]])
def test_stages_and_probabilities(grid, edges):
    X, y = grid[0], np.digitize(grid[1], edges)
    model, shorter = (Classifier(max_iter=n).fit(X, y) for n in (7, 3))
    for name in "predict", "predict_proba", "decision_function":
        stages = list(getattr(model, f"staged_{name}")(X))
        assert len(stages) == 7
        np.testing.assert_array_equal(stages[2], getattr(shorter, name)(X))
        np.testing.assert_array_equal(stages[-1][:1], getattr(model, name)(X[:1]))
    scores = np.column_stack([np.zeros(len(X)), model.decision_function(X)])[:, -len(edges) - 1 :]
    np.testing.assert_allclose(model.predict_proba(X), softmax(scores, axis=1), rtol=1e-13)


def test_one_row_is_checked_like_many(grid):
    X, y = grid
    model = Regressor(max_iter=2).fit(X, y)
    with pytest.raises(ValueError, match="infinity"):
        model.predict(np.full((1, 11), np.inf))
    with pytest.raises(ValueError, match="expecting 11 features"):
        model.predict(X[:1, :5])
    assert model.predict(np.ones((1, 11), bool)) == model.predict(np.ones((9, 11)))[0]


def test_a_replaced_model_is_used_and_checked(grid):
    X, y = grid
    model = Regressor(max_iter=4).fit(X, y)
    first = next(model.staged_predict(X))
    assert (model.predict(X) != first).any()
    model.model_ = model.model_.rounds(0, 1)
    np.testing.assert_array_equal(model.predict(X), first)
    model.model_ = model.model_._replace(values=np.zeros(3))
    with pytest.raises(ValueError, match="a value for each leaf"):
        model.predict(X)
