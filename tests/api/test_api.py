"""The checked functions, on inputs below and above the size at which they change route."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastml_kernels import api

sizes = pytest.mark.parametrize("n", [30, 3000])


def rows(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 9))


@sizes
def test_distances_and_nearest(n):
    Q, X = rows(20, 1), rows(n)
    want, out = cdist(Q, X), np.empty((20, n))
    assert api.distances(Q, X, out=out) is out
    np.testing.assert_allclose(out, want, rtol=1e-9)
    order, out = np.argsort(want)[:, :4], (np.empty((20, 4)), np.empty((20, 4), np.int64))
    for found in api.nearest(Q, X, 4, out=out), api.top_k(want, 4):
        np.testing.assert_array_equal(found[1], order)
        np.testing.assert_allclose(found[0], np.sort(want)[:, :4])
    np.testing.assert_array_equal(out[1], order)


def test_any_form_of_input_gives_the_same_answer():
    X = np.round(rows(30) * 3)
    want = cdist(X, X, "cityblock")
    for form in X.tolist(), X.astype(np.int8), np.asfortranarray(X), X.astype(">f8"):
        np.testing.assert_array_equal(api.distances(form, form, "manhattan"), want)
    np.testing.assert_allclose(api.distances(scipy.sparse.csr_array(X), X), cdist(X, X), atol=1e-6)


@sizes
def test_a_kmeans_step(n):
    X, weights = rows(n) + 1e6, np.arange(n) % 3
    labels, squares = api.nearest_centres(X, X[:4])
    want = cdist(X, X[:4], "sqeuclidean")
    np.testing.assert_array_equal(labels, want.argmin(axis=1))
    np.testing.assert_allclose(squares, want.min(axis=1))
    out = np.ones((4, 9)), np.ones(4)
    api.cluster_sums(X, labels, X[:4], weights, out=out)
    members = np.eye(4)[labels].T * weights
    np.testing.assert_allclose(out[0], members @ (X - X[labels]), atol=1e-9)
    np.testing.assert_allclose(out[1], members.sum(axis=1))


@sizes
def test_loss_and_gradient(n):
    X, coef, weights = rows(n), np.linspace(-1, 1, 10), np.arange(n) % 3
    y, z = X[:, 0] > 0, X @ coef[:-1] + coef[-1]
    value, gradient = api.loss_gradient(X, y, coef, "log_loss", weights, out=np.ones(10))
    assert value == pytest.approx(weights @ (np.logaddexp(0, z) - y * z))
    np.testing.assert_allclose(gradient, weights * (expit(z) - y) @ np.c_[X, np.ones(n)])


def test_stochastic_steps_follow_their_formula():
    X, y, coef = rows(30), np.arange(30.0), np.zeros(10)
    want = coef.copy()
    for i in 3, 1, 3:
        row = np.append(X[i], 1)
        want -= 0.1 * ((row @ want - y[i]) * row + 0.5 * np.append(want[:-1], 0))
    api.stochastic_steps(X, y, coef, [3, 1, 3], 0.1, l2=0.5, out=coef)
    np.testing.assert_allclose(coef, want)


def test_splits_and_trees_agree_with_scikit_learn():
    X = np.round(rows(300), 3)
    y = X[:, 2] + X[:, 5] ** 2
    split, theirs = api.best_split(X, y), DecisionTreeRegressor(max_depth=1).fit(X, y).tree_
    assert (split.feature, split.threshold) == pytest.approx(
        (theirs.feature[0], theirs.threshold[0])
    )
    assert split.gain == pytest.approx(theirs.compute_feature_importances(False).sum())
    assert api.best_split(X, np.ones(300)) is None
    classes, out = np.digitize(y, [0, 1]), np.ones((300, 3))
    forest = api.grow_trees(X, classes, "gini", max_depth=2)
    theirs = DecisionTreeClassifier(max_depth=2).fit(X, classes)
    np.testing.assert_allclose(api.predict_trees(forest, X, out=out), theirs.predict_proba(X))
    leaves = api.apply_trees(forest, X, out=np.empty((300, 1), np.int32))
    np.testing.assert_array_equal(leaves[:, 0], np.unique(theirs.apply(X), return_inverse=True)[1])


def test_bags_depend_on_their_number_alone():
    sampler = api.make_sampler(50, seed=1)
    bags = api.draw_bags(sampler, [0, 7])
    assert bags.sum(axis=1).tolist() == [50, 50]
    np.testing.assert_array_equal(api.draw_bags(sampler, [7]), bags[1:])


def test_moments_merge():
    X, out = rows(100), np.empty((6, 9))
    X[3, 3] = np.nan
    both = api.moments(X[:40], out=out).merge(api.moments(X[40:]))
    np.testing.assert_allclose(both.variance, np.nanvar(X, axis=0))
    np.testing.assert_allclose(out[2], np.nanmean(X[:40], axis=0))


@sizes
def test_bad_arguments_are_refused(n):
    X, y, coef = rows(n), np.zeros(n), np.zeros(10)
    labels = np.zeros(n, int)
    for message, call in [
        ("features", lambda: api.distances(X, X[:, :3])),
        ("2-D", lambda: api.distances(X[0], X)),
        ("rows and columns", lambda: api.distances(X[:0], X)),
        ("NaN", lambda: api.nearest(X * np.nan, X, 1)),
        ("Unknown metric", lambda: api.distances(X[:9], X, "nearby")),
        ("out must be", lambda: api.distances(X[:9], X, out=np.empty((9, n + 1)))),
        ("out must be", lambda: api.distances(X[:9], X, out=np.empty((n, 9)).T)),
        ("overlap", lambda: api.distances(X, X[:9], out=X)),
        ("from 1 to", lambda: api.nearest(X, X, n + 1)),
        ("from 1 to", lambda: api.top_k(X, 0)),
        ("two arrays", lambda: api.top_k(X, 1, out=np.empty((n, 1)))),
        ("label", lambda: api.cluster_sums(X, labels + 2**32, X[:2])),
        ("labels", lambda: api.cluster_sums(X, labels[1:], X[:2])),
        ("weights", lambda: api.cluster_sums(X, labels, X[:2], y - 1)),
        ("coef", lambda: api.loss_gradient(X, y, coef[1:])),
        ("classes 0 and 1", lambda: api.loss_gradient(X, y - 1, coef, "hinge")),
        ("loss must be", lambda: api.loss_gradient(X, y, coef, "gain")),
        ("out of range", lambda: api.stochastic_steps(X, y, coef, [n], 0.1)),
        ("class numbers", lambda: api.best_split(X, y, "gini")),
        ("features", lambda: api.predict_trees(api.grow_trees(X, y), X[:, :3])),
        ("sampler", lambda: api.draw_bags(None, [0])),
        ("infinity", lambda: api.moments(X + np.inf)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
