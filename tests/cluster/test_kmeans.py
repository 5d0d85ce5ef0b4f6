import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn import cluster as theirs
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning

from fastml import cluster as ours
from fastml.cluster import KMeans, MiniBatchKMeans
from fastml_kernels.distance.kmeans import assigners, cluster_sums, lloyd, nearest_centres
from tests.distance.test_search import hard_data
from tests.reference import distance as naive

X = make_blobs(3000, 6, centers=20, cluster_std=3, random_state=0)[0]
WEIGHTS = np.random.default_rng(0).integers(1, 4, len(X)) * 1.0


@pytest.fixture(scope="module", autouse=True)
def bounds_for_small_jobs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assigners, "_SMALL_JOB", 0)
        yield


def assert_nearest(X, centres, labels):
    squares = naive.distances(centres, X, "sqeuclidean")
    np.testing.assert_allclose(squares[labels, np.arange(len(X))], squares.min(axis=0), rtol=1e-14)


@pytest.mark.parametrize("k", [1, 7, 100])
@pytest.mark.parametrize(
    "kind", ["normal", "heavy tails", "far clusters", "sorted", "huge", "tiny"]
)
def test_iterations_match_brute_force(kind, k):
    data = hard_data(kind, 3000, 5)
    start = data[:: len(data) // k][:k]
    centres, labels, inertia = naive.lloyd(data, start, 8, WEIGHTS)
    got = lloyd(data, start, WEIGHTS, max_iter=8, tol=0)
    np.testing.assert_array_equal(got.labels, labels)
    sizes = np.abs(centres).max(axis=1, keepdims=True)
    np.testing.assert_allclose(got.centres / sizes, centres / sizes, atol=1e-12)
    assert got.inertia == pytest.approx(inertia, rel=1e-6, abs=0)


@pytest.mark.portable
@given(n=st.integers(64, 900), d=st.integers(1, 35), k=st.integers(1, 64), n_iter=st.integers(0, 6))
def test_sizes_around_the_tile_edges(n, d, k, n_iter):
    data = hard_data("grid", n, d).astype(np.float32)
    got = lloyd(data, data[:k], max_iter=n_iter, tol=0)
    assert_nearest(data, got.centres, got.labels)


def test_ties_go_to_the_first_centre():
    data = hard_data("grid", 2000, 2)
    labels, squares = nearest_centres(data, data[:600])
    want = naive.distances(data[:600], data, "sqeuclidean")
    np.testing.assert_array_equal(labels, want.argmin(axis=0))
    np.testing.assert_array_equal(squares, want.min(axis=0))


@pytest.mark.parametrize("init", ["k-means++", "random", X[:12]])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_matches_scikit_learn(init, weights, form):
    a, b = (
        lib.KMeans(12, init=init, n_init=2 if isinstance(init, str) else 1, random_state=1)
        for lib in (ours, theirs)
    )
    got, want = (model.fit_transform(form(X), sample_weight=weights) for model in (a, b))
    np.testing.assert_allclose(got, want, rtol=1e-7)
    np.testing.assert_array_equal(a.labels_, b.labels_)
    np.testing.assert_array_equal(a.predict(form(X[:9])), a.labels_[:9])
    assert (a.n_iter_, a.inertia_) == (b.n_iter_, pytest.approx(b.inertia_))
    assert a.score(form(X), sample_weight=weights) == pytest.approx(-b.inertia_)


@pytest.mark.portable
@pytest.mark.parametrize("n_trials", [None, 11])
def test_seeds_match_scikit_learn(n_trials):
    options = {"n_local_trials": n_trials, "random_state": 0, "sample_weight": WEIGHTS[:2999]}
    data = X[:2999].astype(np.float32)
    want = theirs.kmeans_plusplus(data.astype(float), 40, **options)[1]
    np.testing.assert_array_equal(ours.kmeans_plusplus(data, 40, **options)[1], want)


@pytest.mark.parametrize(
    "options", [{}, {"init": "random", "tol": 1e-3}, {"reassignment_ratio": 0.5}]
)
def test_mini_batches_match_scikit_learn(options):
    a, b = (
        lib.MiniBatchKMeans(9, batch_size=200, random_state=0, **options) for lib in (ours, theirs)
    )
    a.fit(X), b.fit(X)
    assert (a.n_steps_, a.n_iter_) == (b.n_steps_, b.n_iter_)
    np.testing.assert_allclose(a.cluster_centers_, b.cluster_centers_)
    assert a.inertia_ == pytest.approx(b.inertia_)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_partial_fit_keeps_running_means(form):
    model = MiniBatchKMeans(1)
    for rows in np.split(np.arange(len(X)), 3):
        model.partial_fit(form(X[rows] + 1e9), sample_weight=WEIGHTS[rows])
    np.testing.assert_allclose(
        model.cluster_centers_[0] - 1e9, np.average(X, 0, WEIGHTS), atol=1e-6
    )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("shift", "scale"), [(1.75e9, 1), (0, 1e200), (0, 1e-200)])
def test_units_and_offsets_change_no_label(form, shift, scale):
    want = KMeans(9, random_state=0).fit(X).labels_
    model = KMeans(9, random_state=0).fit(form(X * scale + shift))
    np.testing.assert_array_equal(model.labels_, want)
    np.testing.assert_array_equal(model.predict(form(X * scale + shift)), want)


def test_values_too_large_for_float32_squares():
    data = (X * 1e30).astype(np.float32)
    model = KMeans(9, random_state=0).fit(data)
    assert model.cluster_centers_.dtype == np.float32
    assert_nearest(data, model.cluster_centers_, model.labels_)


def test_an_outlier_that_leaves_takes_no_digits_along():
    data = np.vstack([X, np.full((2, 6), [[1e14], [1e15]])])
    start = np.vstack([X[:1], data[-1] * 0.9])
    model = KMeans(3, init=np.vstack([start, -data[-1]]), tol=0).fit(data)
    np.testing.assert_allclose(model.cluster_centers_[0], X.mean(axis=0), rtol=1e-10)


def test_empty_clusters_take_the_farthest_rows():
    start = np.vstack([X[:3], np.full((2, 6), 1e4)])
    a, b = (lib.KMeans(5, init=start, n_init=1).fit(X) for lib in (ours, theirs))
    assert len(set(a.labels_)) == 5 and a.inertia_ == pytest.approx(b.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("seed", range(3))
def test_more_clusters_than_distinct_rows(init, seed):
    data = np.repeat([[0.1, 0.7], [2.3, -1.9], [5.7, 4.1], [-3.3, 2.9]], [30, 7, 19, 11], axis=0)
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = KMeans(7, init=init, n_init=1, tol=0, random_state=seed).fit(data)
    np.testing.assert_allclose(model.cluster_centers_[model.labels_], data, atol=1e-12)
    assert model.inertia_ < 1e-20 and model.n_iter_ < 20


@pytest.mark.parametrize("model", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_of_weight_zero_attract_no_centre(model, init):
    data, weights = np.vstack([X, X + 900]), np.r_[WEIGHTS, 0 * WEIGHTS]
    fitted = model(30, init=init, random_state=0).fit(data, sample_weight=weights)
    assert np.abs(fitted.cluster_centers_).max() < 30


def test_bytes_are_clustered_as_they_are():
    images = np.tile(load_digits().data, (10, 1))
    a, b = (KMeans(10, random_state=0).fit(data) for data in (images.astype(np.uint8), images))
    np.testing.assert_allclose(a.cluster_centers_, b.cluster_centers_, strict=True)


def test_sums_of_blocks_add_up():
    labels = nearest_centres(X, X[:4])[0]
    parts = [cluster_sums(X[rows], labels[rows], X[:4]) for rows in (slice(100), slice(100, None))]
    gaps, masses = (a + b for a, b in zip(*parts, strict=True))
    np.testing.assert_allclose(X[:4] + gaps / masses[:, None], naive.lloyd(X, X[:4], 1)[0])


def test_bad_input_is_named():
    holed = X.copy()
    holed[1234, 2] = np.nan
    for model, data, cause in [
        (KMeans(5), X[:4], "n_samples=4 should be >= n_clusters=5"),
        (KMeans(5, init=X[:4]), X, "number of clusters"),
        (KMeans(5, init=X[:5, :2]), X, "number of features"),
        (KMeans(5, init=X[:5]), holed, "X contains NaN"),
        (KMeans(5), np.vstack([X, X[:1] * 1e200]), "too far apart"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(data)
