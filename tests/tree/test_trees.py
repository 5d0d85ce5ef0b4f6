"""Single trees: scikit-learn's rules, precision, degenerate input, and the exports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as peer

from fastml.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeRegressor,
    export_text,
    plot_tree,
)

KINDS = DecisionTreeClassifier, DecisionTreeRegressor


def data(n=400, d=5):
    """Values that float32 holds, and weights that rule out ties between large nodes' splits."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)).astype(np.float32).astype(float)
    return X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"max_depth": 3},
        {"min_samples_split": 30},
        {"min_samples_split": 0.2},
        {"min_samples_leaf": 9},
        {"min_samples_leaf": 0.04},
        {"min_weight_fraction_leaf": 0.03},
        {"max_leaf_nodes": 17},
        {"min_impurity_decrease": 0.01},
        {"ccp_alpha": 0.01},
        {"monotonic_cst": [1, 0, -1, 0, 0], "min_samples_leaf": 5},
        {"criterion": "poisson", "min_samples_leaf": 5},
        {"criterion": "absolute_error", "max_depth": 2},
    ],
    ids=str,
)
def test_regression_trees_are_scikit_learns(rules):
    X, y, w = data()
    y = np.abs(y + 2)
    ours = DecisionTreeRegressor(**rules).fit(X, y, w)
    theirs = peer.DecisionTreeRegressor(**rules).fit(X, y, w)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())


@pytest.mark.parametrize("criterion", ["gini", "log_loss"])
@pytest.mark.parametrize("class_weight", [None, {0: 3, 1: 1, 2: 0.5}])
def test_the_view_holds_scikit_learns_arrays(criterion, class_weight):
    X, y, w = data(1500)
    y = np.digitize(y, [-1, 1])
    rules = {"criterion": criterion, "class_weight": class_weight, "max_depth": 3}
    ours = DecisionTreeClassifier(**rules).fit(X, y, w)
    theirs = peer.DecisionTreeClassifier(**rules).fit(X, y, w)
    for name in (
        *("children_left", "children_right", "feature", "threshold", "value", "impurity"),
        *("n_node_samples", "weighted_n_node_samples", "node_count", "n_classes"),
    ):
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), atol=1e-12)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert_array_equal(ours.apply(X), theirs.apply(X))
    assert_array_equal(ours.decision_path(X).toarray(), theirs.decision_path(X).toarray())
    assert export_text(ours, decimals=4) == peer.export_text(theirs, decimals=4)


def test_the_pruning_path_is_scikit_learns():
    X, y, w = data(120)
    ours = DecisionTreeRegressor().cost_complexity_pruning_path(X, y, w)
    theirs = peer.DecisionTreeRegressor().cost_complexity_pruning_path(X, y, w)
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-12)
    assert_allclose(ours.impurities, theirs.impurities, atol=1e-12)


def test_several_outputs():
    X, y, w = data()
    Y = np.column_stack([y, X[:, 3]])
    ours, theirs = (lib(max_depth=3) for lib in (KINDS[1], peer.DecisionTreeRegressor))
    assert_allclose(ours.fit(X, Y, w).predict(X), theirs.fit(X, Y, w).predict(X))
    labels = np.array(["a", "b", "c"])[np.digitize(Y, [0, 3])]
    model = DecisionTreeClassifier().fit(X, labels)
    assert_array_equal(model.predict(X), labels)
    assert [shares.shape[1] for shares in model.predict_proba(X)] == model.n_classes_.tolist()


@pytest.mark.parametrize("kind", [*KINDS, ExtraTreeRegressor])
@pytest.mark.parametrize(
    "x",
    [
        np.arange(20260301, 20260329),
        1_750_000_000.0 + np.arange(28),
        np.arange(400, 428) * 1e-9,
        1 + np.arange(28) * 2.0**-52,
        np.linspace(-1.7, 1.7, 28) * 1e308,
        np.arange(28) * 5e-324,
    ],
    ids=["yyyymmdd", "Unix seconds", "nanometres", "adjacent floats", "huge", "subnormal"],
)
def test_neighbouring_values_separate(kind, x):
    X, y = np.repeat(x, 3)[:, None], np.repeat(np.arange(28) % 3, 3)
    assert_array_equal(kind().fit(X, y).predict(X), y)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e150, 0), (1, 1e9)])
def test_units_of_targets_and_weights_change_no_split(scale, offset):
    X, y, w = data()
    want = DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, y, w).tree_
    got = DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, y * scale + offset, w * scale)
    assert_array_equal(got.tree_.threshold, want.threshold)


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_data_gives_one_leaf(kind):
    X, y = np.zeros((4, 2)), np.ones(4, int)
    for model in kind().fit(X[:1], y[:1]), kind().fit(X + np.arange(4)[:, None], y):
        assert_array_equal(model.predict(X), y)
        assert (model.get_n_leaves(), model.feature_importances_.sum()) == (1, 0)
    assert kind().fit(X * [np.nan, 1], [0, 1, 1, 1]).get_n_leaves() == 1


def test_class_weights_name_the_users_labels():
    X, y = np.zeros((40, 1)), np.repeat([1, 2], [30, 10])
    for weight, want in ({1: 1, 2: 9}, [0.25, 0.75]), ("balanced", [0.5, 0.5]):
        shares = DecisionTreeClassifier(class_weight=weight).fit(X, y).predict_proba(X[:1])
        assert_allclose(shares, [want])


def test_missing_values_take_the_learnt_or_else_the_heavier_side():
    x = np.array([0, 1, 2, 3, 4, np.nan])[:, None]
    for label in 0, 1:
        model = DecisionTreeClassifier(max_depth=1).fit(x, [0, 0, 1, 1, 1, label])
        assert model.predict([[np.nan]]) == label
    assert DecisionTreeClassifier().fit(x[:5], [0, 0, 0, 1, 1]).predict([[np.nan]]) == 0
    only_missing = DecisionTreeClassifier().fit(x, [0, 0, 0, 0, 0, 1])
    assert_array_equal(only_missing.predict([[-1e30], [1e30], [np.nan]]), [0, 0, 1])


def test_a_tree_thousands_of_levels_deep():
    x, y = np.arange(4000.0)[:, None], np.arange(4000) % 2
    model = DecisionTreeClassifier().fit(x, y)
    assert model.get_depth() == 3999
    assert_array_equal(model.predict(x), y)


def test_a_large_tree_ignores_the_thread_count():
    X, y, _ = data(40_000, 12)
    one, all_cores = (
        DecisionTreeRegressor(n_jobs=n_jobs, random_state=0).fit(X, y) for n_jobs in (1, None)
    )
    assert_array_equal(one.tree_.threshold, all_cores.tree_.threshold)
    assert_array_equal(one.predict(X), y)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": [[np.inf], [0]]}, "infinity"),
        ({"y": [np.nan, 0]}, "NaN"),
        ({"sample_weight": [-1, 1]}, "Negative"),
        ({"sample_weight": [0, 0]}, "zero"),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_bad_input_is_named(kind, change, cause):
    with pytest.raises(ValueError, match=cause):
        kind().fit(**{"X": [[1], [0]], "y": [1, 0], **change})


def test_categories_are_shown_by_name():
    from matplotlib import pyplot

    X = pd.DataFrame({"$price_{": ["$a^", "b", "c", "c", "c"]})
    model = DecisionTreeClassifier().fit(X, ["x", "x", "y", "y", "y"])
    assert model.predict(pd.DataFrame({"$price_{": ["unseen"]})) == "y"
    assert "$price_{ in {$a^, b}" in export_text(model)
    figure, ax = pyplot.subplots()
    boxes = plot_tree(model, filled=True, ax=ax)
    figure.canvas.draw()
    pyplot.close(figure)
    assert len(boxes) == 3
    assert "{$a^, b}" in boxes[0].get_text()


def test_many_levels_are_grouped_only_where_they_beat_chance():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 300, 3000), rng.normal(size=3000)])
    stump = DecisionTreeRegressor(max_depth=1, categorical_features=[0])
    assert stump.fit(X, X[:, 0] % 2).score(X, X[:, 0] % 2) == 1
    weak = 0.2 * X[:, 1] + rng.normal(size=3000)
    assert stump.fit(X, weak).tree_.feature[0] == 1
