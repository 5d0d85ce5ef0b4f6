import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from sklearn import metrics as peer

from fastml.metrics import silhouette_samples, silhouette_score


def blobs(n_rows, n_clusters, n_features=5):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, n_clusters, n_rows)
    labels[:2] = -1, 0
    return rng.normal(size=(n_rows, n_features)) + labels[:, None] % 3, labels


def reference(X, labels, metric="euclidean"):
    return peer.silhouette_samples(squareform(pdist(X, metric)), labels, metric="precomputed")


@pytest.mark.portable
@pytest.mark.parametrize("size", [(5, 2), (384, 3), (385, 150), (1201, 4), (1540, 70)])
def test_sizes_around_the_tiles(size):
    X, labels = blobs(*size)
    assert_allclose(silhouette_samples(X, labels), reference(X, labels), atol=1e-13)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "cityblock", "seuclidean"])
def test_other_metrics(metric):
    X, labels = blobs(500, 4)
    got = silhouette_samples(X, labels, metric=metric)
    assert_allclose(got, reference(X, labels, metric), atol=1e-12)


def test_offsets_units_and_threads_change_nothing():
    X, labels = blobs(3000, 4)
    want, far = silhouette_samples(X, labels), (X + 25_000).astype(np.float32)
    assert_array_equal(silhouette_samples(X, labels, n_jobs=1), want)
    assert_allclose(silhouette_samples(X * 1e200, labels.astype(str)), want, atol=1e-13)
    assert_allclose(silhouette_samples(far, labels), reference(far, labels), atol=1e-6)


def test_sparse_precomputed_and_sampled():
    X, labels = blobs(2300, 4)
    X = X.clip(0)
    want, distances = reference(X, labels), squareform(pdist(X))
    assert_allclose(silhouette_samples(scipy.sparse.csr_array(X), labels), want, atol=1e-9)
    assert_allclose(silhouette_samples(distances, labels, metric="precomputed"), want, atol=1e-13)
    options = {"sample_size": 200, "random_state": 0}
    want = pytest.approx(peer.silhouette_score(X, labels, **options))
    assert silhouette_score(X, labels, **options) == want
    assert silhouette_score(distances, labels, metric="precomputed", **options) == want


def test_degenerate_and_bad_input():
    assert silhouette_score(np.zeros((4, 2)), [0, 0, 1, 1]) == 0
    for labels, message in ([0, 0, 0], "is 1"), ([0, 1, 2], "is 3"), ([0, 1], "inconsistent"):
        with pytest.raises(ValueError, match=message):
            silhouette_score(np.eye(3), labels)
    with pytest.raises(ValueError, match="diagonal"):
        silhouette_score(np.eye(3), [0, 0, 1], metric="precomputed")
