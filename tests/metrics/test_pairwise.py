import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import metrics as sklearn_metrics

from fastml.metrics import pairwise_distances, pairwise_distances_argmin_min
from tests.reference import distance as naive


def tables(d, m=150, n=170):
    data = np.round(np.random.default_rng(d).normal(size=(m + n, d)), 1)
    data[m + 3], data[7] = data[5], 0
    return data[:m], data[m:]


@pytest.mark.parametrize(
    ("metric", "d"),
    [
        *((name, 5) for name in ("euclidean", "manhattan", "chebyshev", "hamming", "minkowski")),
        *((name, 37) for name in ("euclidean", "sqeuclidean", "cosine")),
    ],
)
def test_matches_brute_force(metric, d):
    X, Y = tables(d)
    options = {"p": 3} if metric == "minkowski" else {}
    want = naive.distances(X, Y, metric, 3)
    got = pairwise_distances(X, Y, metric, **options)
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-14)
    assert got[5, 3] == 0
    np.testing.assert_allclose(
        pairwise_distances(X[:2], Y, metric, **options), want[:2], atol=1e-14
    )


@pytest.mark.portable
@given(n=st.integers(100, 270), d=st.sampled_from([13, 16, 33]))
def test_own_distances_are_symmetric(n, d):
    X = tables(d, n)[0]
    got = pairwise_distances(X)
    np.testing.assert_array_equal(got, got.T)
    np.testing.assert_allclose(got, naive.distances(X, X), rtol=1e-12)


@pytest.mark.parametrize("d", [6, 40])
@pytest.mark.parametrize("scale", [1, 1e25, 1e-25])
def test_float32_keeps_its_digits_far_from_the_origin(d, scale):
    X, Y = ((table + 25_000) * scale for table in tables(d))
    X[:50], Y[:50] = -X[:50], -Y[:50]
    X, Y = X.astype(np.float32), Y.astype(np.float32)
    got = pairwise_distances(X, Y)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, naive.distances(X, Y), rtol=2e-7)


def test_float32_cosines():
    X, Y = (table.astype(np.float32) for table in tables(40))
    got = pairwise_distances(X, Y, "cosine")
    np.testing.assert_allclose(got, naive.distances(X, Y, "cosine"), atol=1e-6)
    assert got[5, 3] == 0


def test_bytes_do_not_wrap():
    X = np.random.default_rng(0).integers(0, 256, (30, 24), np.uint8)
    np.testing.assert_allclose(pairwise_distances(X), naive.distances(X, X))


@pytest.mark.portable
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
def test_sparse_matches_dense(metric):
    X, Y = (np.where(abs(table) > 1, table, 0) for table in tables(20))
    if metric != "cosine":
        X[:, 0], Y[:, 0] = X[:, 0] + 1e9, Y[:, 0] + 1e9
    want = naive.distances(X, Y, metric)
    A, B = scipy.sparse.coo_matrix(X), scipy.sparse.csc_array(Y)
    for pair in (A, B), (X, B), (A, Y):
        np.testing.assert_allclose(pairwise_distances(*pair, metric), want, rtol=1e-11, atol=1e-15)
    wide = (scipy.sparse.coo_array((T.data, (T.row, T.col * 10**7))) for T in (A, B.tocoo()))
    np.testing.assert_allclose(pairwise_distances(*wide, metric), want, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("minkowski", {"p": 0.5}),
        ("minkowski", {"p": 1, "w": [1, 0, 2.5]}),
        ("cosine", {"w": [1, 4, 2.5]}),
        ("seuclidean", {"V": [1, 4, 2.5]}),
        ("mahalanobis", {"VI": [[2, 1, 0], [1, 2, 0], [0, 0, 1e-12]]}),
        ("correlation", {}),
        ("canberra", {}),
        (lambda a, b, power: (abs(a - b) ** power).sum(), {"power": 3}),
    ],
)
def test_other_metrics_match_scipy(metric, options):
    X, Y = np.random.default_rng(0).normal(size=(2, 12, 3))
    want = cdist(X, Y, metric, **options)
    np.testing.assert_allclose(pairwise_distances(X, Y, metric, **options), want, atol=1e-12)
    indices, least = pairwise_distances_argmin_min(
        X, Y, axis=0, metric=metric, metric_kwargs=options
    )
    np.testing.assert_array_equal(indices, want.argmin(axis=0))
    np.testing.assert_allclose(least, want.min(axis=0), atol=1e-12)


@pytest.mark.parametrize("metric", ["haversine", "nan_euclidean", "jaccard"])
@pytest.mark.filterwarnings("ignore:Data was converted")
def test_other_metrics_match_scikit_learn(metric):
    X = np.round(np.random.default_rng(0).uniform(-1.5, 1.5, (20, 2)), 1)
    X[3, 0] = np.nan if metric == "nan_euclidean" else 0
    want = sklearn_metrics.pairwise_distances(X, metric=metric)
    np.testing.assert_allclose(pairwise_distances(X, metric=metric), want, atol=1e-7)


def test_bad_input_is_named():
    X = np.eye(3)
    for arguments, options, cause in [
        ((X * np.nan,), {}, "NaN"),
        ((X, X + np.inf), {}, "Y contains infinity"),
        ((X, X[:, :2]), {}, "3 features"),
        ((X[:0],), {}, "0 sample"),
        ((X,), {"metric": "taxicab"}, "taxicab"),
        ((X,), {"power": 3}, "power"),
        ((-X,), {"metric": "precomputed"}, "Negative"),
        ((scipy.sparse.eye(3),), {"metric": "chebyshev"}, "Sparse input takes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pairwise_distances(*arguments, **options)
