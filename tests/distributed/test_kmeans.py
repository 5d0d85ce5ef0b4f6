import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml import distributed
from fastml.cluster import KMeans
from tests.distributed.clusters import assert_same_fit, blobs, cut, weights

pytestmark = pytest.mark.usefixtures("client")


@pytest.mark.parametrize("w", [None, weights()], ids=["even", "weighted"])
@pytest.mark.parametrize(
    "options", [{}, {"n_clusters": 40, "tol": 0}, {"init": "random", "n_init": 2}], ids=str
)
def test_same_seeds_and_clusters_as_on_one_machine(options, w):
    X, model = blobs(24)[0] + 1e6, KMeans(random_state=0, **options)
    got = distributed.fit(clone(model), cut(X), sample_weight=w)
    assert_same_fit(got, model.fit(X, sample_weight=w))


def test_sparse_blocks():
    X, model = np.maximum(blobs()[0], 0), KMeans(5, random_state=0)
    got = distributed.fit(clone(model), cut(X).map_blocks(scipy.sparse.csr_array))
    assert_same_fit(got, model.fit(X))


def test_empty_clusters_take_the_farthest_rows_of_all_shards():
    X = blobs()[0]
    model = KMeans(5, init=np.vstack([X[:2], np.full((3, 6), 1e3)]))
    assert_same_fit(distributed.fit(clone(model), cut(X)), model.fit(X))


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        model = distributed.fit(KMeans(5), cut(np.eye(3)[blobs()[1]]))
    assert model.inertia_ < 1e-20


def test_bad_input_is_named():
    X = blobs()[0]
    with pytest.raises(ValueError, match="n_samples=3"):
        distributed.fit(KMeans(), cut(X)[:3])
    X[5, 0] = np.nan
    for model in KMeans(), KMeans(2, init=X[:2]):
        with pytest.raises(ValueError, match="contains NaN"):
            distributed.fit(model, cut(X))
