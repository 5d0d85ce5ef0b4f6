"""Sparse input grows the trees of its dense equivalent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastml.ensemble import RandomForestClassifier
from fastml.tree import DecisionTreeRegressor, ExtraTreeRegressor


def data(n=3000, d=150):
    """Columns from nearly empty to full, with both signs, ties and a few missing values."""
    rng = np.random.default_rng(0)
    X = rng.normal(0.5, 1, (n, d)).round(1) * (rng.random((n, d)) < np.geomspace(2, 1e-4, d))
    y = X @ rng.normal(size=d) - X[:, :40] @ np.full(40, 0.2) + rng.normal(size=n)
    X[rng.integers(n, size=60), rng.integers(d, size=60)] = np.nan
    return X, y


def assert_same_trees(got, want):
    for name in "feature", "threshold", "missing_go_to_left", "n_node_samples":
        assert_array_equal(getattr(got.tree_, name), getattr(want.tree_, name))


@pytest.mark.portable
@pytest.mark.parametrize("rules", [{}, {"min_samples_leaf": 4}, {"max_features": None}], ids=str)
def test_classification_forests(rules):
    X, y = data()
    S, y = sparse.csr_array(X), np.digitize(y, [-2, 0, 3])
    want = RandomForestClassifier(3, random_state=0, **rules).fit(X, y)
    got = clone(want).fit(S, y)
    for pair in zip(got, want, strict=True):
        assert_same_trees(*pair)
    assert_array_equal(got.predict_proba(S), want.predict_proba(X))
    assert_array_equal(got.apply(S), want.apply(X))
    ours, dense = got.oob_permutation_importance(S, y), want.oob_permutation_importance(X, y)
    assert_allclose(ours.importances, dense.importances)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(max_depth=8),
        DecisionTreeRegressor(max_leaf_nodes=40, monotonic_cst=[1, -1, 0] * 50),
        DecisionTreeRegressor(criterion="absolute_error", max_features=20, max_depth=4),
        ExtraTreeRegressor(max_features=30, max_depth=20),
    ],
    ids=["plain", "monotonic", "absolute", "random"],
)
def test_regression_trees(model):
    X, y = data()
    weights = np.arange(len(y)) % 3
    want = clone(model).set_params(random_state=0).fit(X, y, weights)
    assert_same_trees(clone(want).fit(sparse.csc_matrix(X), y, weights), want)


def test_untidy_matrices_are_read_and_left_alone():
    values, columns = np.array([2.0, 1, 0, 1, 5, -5]), np.array([1, 0, 1, 0, 1, 1], np.int64)
    S = sparse.csr_array((values, columns, np.array([0, 2, 4, 6, 6])), (4, 3))
    y = [3.0, 2.0, 1.0, 1.0]
    assert_array_equal(DecisionTreeRegressor().fit(S, y).predict(S.toarray()), y)
    assert_array_equal(S.indices, [1, 0, 1, 0, 1, 1])
    assert DecisionTreeRegressor().fit(sparse.csr_array((4, 3)), y).get_n_leaves() == 1
    with pytest.raises(ValueError, match="categorical"):
        DecisionTreeRegressor(categorical_features=[0]).fit(S, y)
    S.indices[0] = 3
    with pytest.raises(ValueError, match="malformed"):
        DecisionTreeRegressor().fit(S, y)
