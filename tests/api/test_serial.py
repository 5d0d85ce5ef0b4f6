"""The serial kernels, called as another project's compiled code would."""

import numba
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.tree import DecisionTreeClassifier

from fastml_kernels import api, serial

X = np.random.default_rng(0).normal(size=(600, 5))
y = X[:, 0] + X[:, 1] ** 2
EUCLIDEAN = serial.make_metric("euclidean")


@numba.njit(parallel=True)
def everything(X, y, metric, loss, criterion, sampler, trees, values, out):
    """Call each kernel inside prange, on the bags of a bootstrap."""
    n, d = X.shape
    for bag in numba.prange(len(out)):
        counts, drawn = np.empty(n), np.empty(n, np.int64)
        serial.draw_counts(sampler, bag, counts)
        serial.draw_indices(sampler, bag, drawn)
        matrix, near, which = np.empty((1, n)), np.empty((1, 3)), np.empty((1, 3), np.int64)
        serial.pair_distances(metric, X[bag : bag + 1], X, matrix)
        serial.smallest_values(matrix, near, which)
        out[bag, 0] = near[0, 2]
        serial.nearest_points(metric, X[bag : bag + 1], X, near, which)
        out[bag, 1] = near[0, 2]
        labels, squares = np.empty(n, np.int32), np.empty(n)
        gaps, masses = np.zeros((2, d)), np.zeros(2)
        serial.assign_centres(X, X[:2], labels, squares)
        serial.add_to_clusters(X, labels, X[:2], counts, gaps, masses)
        out[bag, 2] = gaps[1, 0]
        moments, coef, gradient = np.zeros((3, d)), np.zeros(d + 1), np.zeros(d + 1)
        serial.add_moments(X, counts, moments)
        out[bag, 3] = moments[2, 0]
        serial.descend_rows(loss, X, y, None, drawn, 0.01, 0.0, coef)
        out[bag, 4] = serial.add_gradient(loss, X, y, None, coef, gradient)
        order, room = np.arange(n), np.empty((2, 1))
        out[bag, 5] = serial.best_cut(criterion, order, y.reshape(n, 1), counts, order, room)[1]
        leaves, sums = np.empty((n, 2), np.int32), np.zeros((n, 1))
        serial.find_leaves(trees, X, leaves)
        serial.add_leaf_values(trees, values, X, sums)
        out[bag, 6], out[bag, 7] = leaves[n - 1 - bag, 1], sums[n - 1 - bag, 0]


def test_every_kernel_runs_inside_a_hosts_prange():
    sampler, out = serial.make_sampler(len(X), 0), np.empty((4, 8))
    forest = api.grow_trees(X, y, seeds=[0, 1], sampler=sampler)
    plugins = EUCLIDEAN, serial.SquaredError(), serial.Quadratic()
    everything(X, y, *plugins, sampler, forest.trees, forest.leaves.values, out)
    labels, drawn = cdist(X, X[:2]).argmin(axis=1), np.empty(len(X), np.int64)
    for bag, counts in enumerate(api.draw_bags(sampler, range(4))):
        serial.draw_indices(sampler, bag, drawn)
        coef = api.stochastic_steps(X, y, np.zeros(6), drawn, 0.01)[1]
        want = [
            *[np.sort(cdist(X[[bag]], X)[0])[2]] * 2,
            (counts * (labels == 1)) @ (X[:, 0] - X[1, 0]),
            np.repeat(X[:, 0], counts).var() * len(X),
            ((X @ coef[:-1] + coef[-1] - y) ** 2).sum() / 2,
            api.best_split(np.arange(len(X))[:, None], y, weights=counts).gain * len(X),
            api.apply_trees(forest, X)[-1 - bag, 1],
            api.predict_trees(forest, X)[-1 - bag, 0] * 2,
        ]
        np.testing.assert_allclose(out[bag], want)


@pytest.mark.portable
@pytest.mark.parametrize(
    ("criterion", "name", "unit"),
    [(serial.Quadratic(), "gini", 1), (serial.Logarithmic(), "entropy", np.log(2))],
)
def test_best_cut_of_classes(criterion, name, unit):
    x, classes = np.round(X[:, 0], 1), np.digitize(y, [0, 1])
    found = serial.best_cut(criterion, x, np.eye(3)[classes], None, x.argsort(), np.empty((2, 3)))
    tree = DecisionTreeClassifier(criterion=name, max_depth=1).fit(x[:, None], classes).tree_
    gain = tree.compute_feature_importances(False)[0] * len(x) * unit
    assert found == pytest.approx((tree.threshold[0], gain))


def test_a_wrong_shape_or_index_raises_in_compiled_code():
    @numba.njit
    def host(metric, Q, X):
        serial.pair_distances(metric, Q, X, np.empty((len(Q), 3)))

    with pytest.raises(ValueError, match="expected Q"):
        host(EUCLIDEAN, X, X)
    order, room = np.arange(len(X)), np.empty((2, 1))
    for message, rows in ("out of range", order + 1), ("ascending", order):
        with pytest.raises(ValueError, match=message):
            serial.best_cut(serial.Quadratic(), y, y[:, None].copy(), None, rows, room)
    with pytest.raises(numba.TypingError, match="C-contiguous"):
        serial.pair_distances(EUCLIDEAN, X[:, ::2], X[:, ::2], np.empty((600, 600)))


@pytest.mark.parametrize(
    "name", ["sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming"]
)
def test_each_metric(name):
    rows, out = np.round(X[:9] * 3), np.empty((9, 9))
    serial.pair_distances(serial.make_metric(name, 3), rows, rows, out)
    options = {"p": 3} if name == "minkowski" else {}
    want = cdist(rows, rows, name.replace("manhattan", "cityblock"), **options)
    np.testing.assert_allclose(out, want, atol=1e-12)
