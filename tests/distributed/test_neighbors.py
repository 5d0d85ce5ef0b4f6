import numpy as np
import pytest
from sklearn.base import clone

from fastml import distributed
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from tests.distributed.clusters import blobs, cut

pytestmark = pytest.mark.usefixtures("client")
X, y = blobs()
X = np.round(X)  # many ties
Q = X[::37] + 0.5


def test_neighbours_are_those_of_one_machine_ties_included():
    got, want = distributed.fit(NearestNeighbors(), cut(X)), NearestNeighbors().fit(X)
    np.testing.assert_array_equal(got.kneighbors(Q, 9), want.kneighbors(Q, 9))
    lazy = got.kneighbors(cut(Q, (50, 0, 32)), return_distance=False)
    assert lazy.shape == (82, 5)
    np.testing.assert_array_equal(lazy.compute(), want.kneighbors(Q)[1])
    assert not hasattr(got, "predict")


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_and_means(weights):
    labels, lazy = np.array(["ant", "bee", "cat"])[y], cut(Q, (50, 0, 32))
    model = KNeighborsClassifier(weights=weights)
    got, want = distributed.fit(clone(model), cut(X), labels), model.fit(X, labels)
    np.testing.assert_allclose(got.predict_proba(Q), want.predict_proba(Q))
    np.testing.assert_array_equal(distributed.predict(got, lazy).compute(), want.predict(Q))
    model = KNeighborsRegressor(weights=weights)
    got, want = distributed.fit(clone(model), cut(X), X[:, :2]), model.fit(X, X[:, :2])
    np.testing.assert_allclose(got.predict(lazy).compute(), want.predict(Q))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="needs V"):
        distributed.fit(NearestNeighbors(metric="seuclidean"), cut(X))
    with pytest.raises(ValueError, match="NaN"):
        distributed.fit(NearestNeighbors(), cut(X * np.nan))
    model = distributed.fit(NearestNeighbors(), cut(X))
    with pytest.raises(ValueError, match="from 1 to 3000"):
        model.kneighbors(Q, 3001)
    with pytest.raises(ValueError, match="features"):
        model.kneighbors(Q[:, :2])
