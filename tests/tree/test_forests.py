"""Forests: their bags, out-of-bag estimates, quantiles, and scores on real tables."""

import _thread
import pickle
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as peer
from sklearn.base import clone

from fastml.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


def data(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    return X, 2 * X[:, 0] + X[:, 1] + rng.normal(size=n)


def test_each_tree_is_the_tree_of_its_bag():
    X, y = data()
    forest = RandomForestRegressor(4, max_samples=0.5, max_features=2, random_state=0).fit(X, y)
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert len(rows) == 300
        alone = clone(tree).fit(X, y, np.bincount(rows, minlength=len(y)))
        assert_allclose(alone.predict(X), tree.predict(X))
    assert_allclose(forest.predict(X), np.mean([tree.predict(X) for tree in forest], axis=0))
    assert_array_equal(forest.apply(X), np.column_stack([tree.apply(X) for tree in forest]))
    each = np.mean([tree.feature_importances_ for tree in forest], axis=0)
    assert_allclose(forest.feature_importances_, each)
    passed, firsts = forest.decision_path(X)
    assert passed.toarray()[np.arange(len(X))[:, None], forest.apply(X) + firsts[:-1]].all()


@pytest.mark.parametrize("leaf", [1, 7])
@pytest.mark.parametrize("n_rows", [1, 9, 3000])
def test_class_shares_are_the_trees_average(leaf, n_rows):
    (X, y), (Q, _) = data(), data(n_rows, seed=1)
    forest = RandomForestClassifier(12, min_samples_leaf=leaf).fit(X, np.digitize(y, [-1, 1]))
    want = np.mean([tree.tree_.value[tree.apply(Q), 0] for tree in forest], axis=0)
    assert_allclose(forest.predict_proba(Q), want)
    assert_array_equal(forest.predict(Q), forest.predict_proba(Q).argmax(axis=1))


def test_out_of_bag_predictions_come_from_the_trees_without_the_row():
    X, y = data()
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, y)
    absent = [~np.isin(np.arange(len(y)), rows) for rows in forest.estimators_samples_]
    want = np.average([tree.predict(X) for tree in forest], axis=0, weights=absent)
    assert_allclose(forest.oob_prediction_, want)
    assert forest.oob_score_ == pytest.approx(1 - np.mean((want - y) ** 2) / y.var())
    with pytest.warns(UserWarning, match="OOB"):
        few = RandomForestClassifier(2, oob_score=True, random_state=0).fit(X, X[:, 0] > 0)
    assert few.oob_score_ > 0.9


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_permutation_importance_finds_the_features_that_matter(kind):
    X, y = data(2000)
    y = y > 0 if kind is RandomForestClassifier else y
    found = kind(30, random_state=0).fit(X, y).oob_permutation_importance(X, y)
    first, second, *noise = found.importances_mean
    assert first > 2 * second > 20 * np.abs(noise).max()
    if kind is RandomForestRegressor:  # shuffling x adds twice the variance of its term
        assert first == pytest.approx(8, rel=0.15)
    with pytest.raises(ValueError, match="bootstrap=True"):
        kind(2, bootstrap=False).fit(X, y).oob_permutation_importance(X, y)


def test_a_warm_start_grows_the_same_forest():
    X, y = data()
    forest = ExtraTreesRegressor(3, warm_start=True, random_state=0).fit(X, y)
    forest.set_params(n_estimators=8).fit(X, y)
    assert_array_equal(forest.predict(X), clone(forest).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="earlier fit"):
        forest.set_params(n_estimators=9).fit(X[:, :2], y)
    assert forest.predict(X).shape == y.shape


def test_predictions_follow_edits_to_the_list_of_trees():
    X, y = data()
    forest = RandomForestRegressor(4).fit(X, y)
    forest.predict(X)
    del forest.estimators_[1:]
    assert_array_equal(pickle.loads(pickle.dumps(forest)).predict(X), forest[0].predict(X))
    forest.estimators_.append(RandomForestRegressor(1).fit(X[:, :2], y)[0])
    with pytest.raises(ValueError, match="agree"):
        forest.predict(X)


@pytest.mark.parametrize("weight", ["balanced", "balanced_subsample"])
def test_balancing_gives_the_classes_equal_weight(weight):
    X, y = np.zeros((1000, 1)), np.arange(1000) < 100
    forest = RandomForestClassifier(20, class_weight=weight, random_state=0).fit(X, y)
    assert_allclose(forest.predict_proba(X[:1]), 0.5, atol=0.02)


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_monotonic_constraints_hold(kind):
    X, y = data()
    forest = kind(5, monotonic_cst=[1, -1, 0, 0, 0], random_state=0).fit(X, y)
    assert (forest.predict(X + [0.5, -0.5, 0, 0, 0]) >= forest.predict(X)).all()


@pytest.mark.parametrize("leaf", [1, 10, 200])
def test_quantile_intervals_cover_their_share(leaf):
    (X, y), (Q, truth) = data(3000), data(2000, seed=1)
    forest = RandomForestRegressor(min_samples_leaf=leaf, random_state=0).fit(X, y)
    low, middle, high = forest.predict_quantiles(Q, [0.1, 0.5, 0.9]).T
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.8, abs=0.07)
    assert_array_equal(forest.predict_quantiles(Q, 0.5), middle)
    with pytest.raises(ValueError, match="from 0 to 1"):
        forest.predict_quantiles(Q, 95)


def test_a_heavy_tail_is_resolved():
    X = np.random.default_rng(5).lognormal(0, 2, (6000, 1))
    forest = RandomForestRegressor(3, bootstrap=False).fit(X, 3 * X[:, 0])
    assert_allclose(forest.predict(X), 3 * X[:, 0])


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_a_pickle_takes_a_quarter_of_scikit_learns(kind):
    X, y = data(3000)
    y = y > 0 if kind is RandomForestClassifier else y
    ours, theirs = (lib(5).fit(X, y) for lib in (kind, getattr(peer, kind.__name__)))
    assert 4 * len(pickle.dumps(ours)) <= len(pickle.dumps(theirs))


def test_ctrl_c_leaves_the_earlier_fit_and_verbose_counts_trees(capsys, request):
    X, y = data(20_000)
    forest = RandomForestRegressor(3, verbose=1).fit(X, y)
    assert "3/3" in capsys.readouterr().err
    want = forest.predict(X[:50])
    # A shell's background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        forest.set_params(n_estimators=2000, verbose=0).fit(X, -y)
    assert_array_equal(forest.predict(X[:50]), want)


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize(("name", "target"), [("diabetes", -1), ("spam", -1), ("letter", 0)])
def test_scores_on_real_tables_match_scikit_learns(table, kind, name, target):
    frame = table(name)[:4601]
    y = frame.pop(frame.columns[target]).to_numpy()
    X, gaps = frame.to_numpy(float), []
    for seed in range(3):
        train, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
        ours, theirs = (
            lib(30, random_state=seed).fit(X[train], y[train]).score(X[test], y[test])
            for lib in (kind, getattr(peer, kind.__name__))
        )
        gaps.append(ours - theirs)
    assert abs(np.mean(gaps)) < 0.6 / np.sqrt(len(test))


def test_flights_fit_as_pandas_reads_them(table):
    X = table("flights").dropna(subset="arr_delay").drop(columns="time_hour")
    X = X.sample(14_000, random_state=0)
    y = X.pop("arr_delay")
    forest = RandomForestRegressor(10, random_state=0).fit(X[:8000], y[:8000])
    assert set(X.columns[forest.is_categorical_]) == {"carrier", "tailnum", "origin", "dest"}
    codes = X.apply(lambda x: x if x.dtype.kind in "if" else x.factorize(sort=True)[0])
    theirs = peer.RandomForestRegressor(10, random_state=0).fit(codes[:8000], y[:8000])
    assert forest.score(X[8000:], y[8000:]) > theirs.score(codes[8000:], y[8000:]) - 0.02
