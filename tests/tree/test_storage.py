"""Forests as plain arrays, and joining forests that were fitted apart."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastml.ensemble import RandomForestClassifier, RandomForestRegressor
from fastml.ensemble._forest_join import join_fitted
from fastml_kernels.tree import join_trees, pack_tree
from fastml_kernels.tree.storage import (
    forest_from_arrays,
    forest_to_arrays,
    trees_from_arrays,
    trees_to_arrays,
)
from tests.tree.test_nodes import random_tree


def table(n=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=n), "word": rng.integers(0, 150, n).astype(str)})
    return X, np.digitize(X.x + X.word.astype(int) % 3 + rng.normal(size=n), [0, 1, 2])


def test_trees_come_back_bit_for_bit():
    rng = np.random.default_rng(0)
    trees = join_trees([pack_tree(random_tree(rng, n), 5)[0] for n in (0, 1, 2, 60, 0, 300)])
    for got, want in zip(trees_from_arrays(trees_to_arrays(trees)), trees, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize("rules", [{}, {"min_samples_leaf": 5}, {"monotonic_cst": [1, 0]}])
def test_forests_come_back_with_their_statistics(kind, rules):
    X, y = table()
    model = kind(4, random_state=0, **rules).fit(X, y > 1)
    copy = clone(model).fit(X, y > 0)
    copy._forest = forest_from_arrays(forest_to_arrays(model._forest))
    method = "predict_proba" if kind is RandomForestClassifier else "predict_quantiles"
    np.testing.assert_array_equal(getattr(copy, method)(X), getattr(model, method)(X))
    for name in "value", "impurity", "n_node_samples", "weighted_n_node_samples":
        np.testing.assert_array_equal(getattr(copy[3].tree_, name), getattr(model[3].tree_, name))


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_damaged_arrays_are_refused(kind):
    arrays = forest_to_arrays(kind(3, min_samples_leaf=3, random_state=0).fit(*table())._forest)
    for name, array in arrays.items():
        damaged = [{key: value for key, value in arrays.items() if key != name}]
        if np.size(array) and np.ndim(array):
            damaged += [{**arrays, name: array[1:]}] * (name != "n_classes")
        if name in ("feature", "codes", "n_splits", "n_mixed", "levels", "sample_sizes"):
            damaged += [{**arrays, name: array.astype(np.int64) + n} for n in (2**30, -(2**20))]
        if name.endswith("is_leaf"):
            damaged += [{**arrays, name: ~array}, {**arrays, name: np.sort(array)}]
        for bad in damaged:
            with pytest.raises(ValueError, match=r"tree|forest"):
                forest_from_arrays(bad)


def test_shares_of_a_forest_join_to_the_whole():
    X, y = table()
    whole = RandomForestClassifier(7, random_state=3).fit(X, y)
    parts = [clone(whole)._fit_share(X, y, None, share) for share in (slice(3), slice(3, 7))]
    joined = join_fitted(parts)
    np.testing.assert_array_equal(joined.predict_proba(X), whole.predict_proba(X))
    np.testing.assert_array_equal(joined.estimators_samples_, whole.estimators_samples_)
    assert (len(joined), len(parts[0])) == (7, 3)


def test_forests_with_other_classes_and_levels_join():
    X, y = table()
    low = RandomForestClassifier(3, min_samples_leaf=2).fit(X[y < 2], y[y < 2])
    high = RandomForestClassifier(3, min_samples_leaf=2).fit(X[y > 0], y[y > 0])
    want = np.zeros((len(X), 4))
    want[:, :2] += low.predict_proba(X) / 2
    want[:, 1:] += high.predict_proba(X) / 2
    np.testing.assert_allclose(join_fitted([low, high]).predict_proba(X), want)
    with pytest.raises(ValueError, match="agree"):
        join_fitted([low, RandomForestClassifier(1).fit(X[["x"]], y)])
