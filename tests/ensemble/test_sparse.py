import tracemalloc

import numpy as np
import pytest
from scipy import sparse as sp
from sklearn.base import clone

from fastml import ensemble
from fastml.linear_model import LogisticRegression, Ridge
from fastml.neighbors import KNeighborsRegressor
from fastml.tree import DecisionTreeRegressor

MEMBERS = [
    ("ridge", Ridge(tol=1e-10)),
    ("tree", DecisionTreeRegressor(max_depth=2, random_state=0)),
]
MODELS = [
    ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    ensemble.AdaBoostRegressor(n_estimators=3, random_state=0),
    ensemble.BaggingRegressor(MEMBERS[1][1], 3, max_features=0.5, random_state=0),
    ensemble.BaggingClassifier(LogisticRegression(tol=1e-8), 3, random_state=0),
    ensemble.BaggingRegressor(KNeighborsRegressor(), 3, random_state=0),
    ensemble.BaggingRegressor(MEMBERS[0][1], 3, max_features=0.5, random_state=0),
    ensemble.BayesianAveragingRegressor(MEMBERS, cv=2),
    ensemble.StackingRegressor(MEMBERS, Ridge(), cv=2, passthrough=True),
    ensemble.VotingRegressor(MEMBERS, weights="covariance", cv=2),
]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 10)) * (RNG.random((120, 10)) < 0.7)
Y = (X[:, :3].sum(axis=1) > RNG.normal(size=120)).astype(int)

pytestmark = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def untidy():
    """X as CSC with wide and unsorted indices, stored zeros, and each value in two halves."""
    rows = np.tile(np.arange(120, dtype=np.int64)[::-1], 20)
    halves = np.tile(X.T[:, ::-1] / 2, 2).ravel()
    return sp.csc_array((halves, rows, np.arange(11) * 240), shape=X.shape)


def answer(model, inputs):
    model = clone(model).fit(inputs, Y)
    return getattr(model, "predict_proba", model.predict)(inputs)


def test_any_form_gives_the_dense_answer_and_is_left_alone(model):
    want, given = answer(model, X), untidy()
    for form in given, sp.coo_matrix(X), sp.lil_array(X):
        np.testing.assert_allclose(answer(model, form), want, atol=1e-6)
    np.testing.assert_array_equal(given.indices, untidy().indices)
    np.testing.assert_array_equal(given.data, untidy().data)


def test_an_index_out_of_range_is_named(model):
    broken = untidy()
    broken.indices[5] = 10**9
    with pytest.raises(ValueError, match="malformed"):
        clone(model).fit(broken, Y)
    with pytest.raises(ValueError, match="malformed"):
        clone(model).fit(X, Y).predict(broken)


def test_memory_follows_the_stored_values(model):
    wide = sp.random_array((3000, 20_000), density=5e-4, format="csr", rng=0)
    y, model = np.arange(3000) % 2, clone(model)
    model.fit(wide, y).predict(wide)  # compiles
    tracemalloc.start()
    model.fit(wide, y).predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * 20_000 / 6
