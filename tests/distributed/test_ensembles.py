import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from fastml import distributed
from fastml.distributed._ensembles import _count_parts
from fastml.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastml.naive_bayes import GaussianNB
from fastml.neighbors import KNeighborsRegressor
from tests.distributed.clusters import blobs, cut, weights

pytestmark = pytest.mark.usefixtures("client")


@pytest.mark.filterwarnings("ignore:.*every")
@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(7, oob_score=True),
        RandomForestRegressor(1),
        BaggingClassifier(n_estimators=7, max_features=4, oob_score=True),
        BaggingClassifier(GaussianNB(), 3),
        BaggingRegressor(KNeighborsRegressor(), 3),
    ],
    ids=repr,
)
def test_workers_share_the_members_of_one_machine(model):
    X, y = blobs()
    model = clone(model).set_params(random_state=0)
    got = distributed.fit(clone(model), cut(X), cut(y), weights())
    want = model.fit(X, y, weights())
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    np.testing.assert_allclose(getattr(got, method)(X), getattr(want, method)(X), atol=1e-12)
    np.testing.assert_array_equal(got.estimators_samples_, want.estimators_samples_)
    assert getattr(got, "oob_score_", 0) == pytest.approx(getattr(want, "oob_score_", 0))
    assert got.get_params().keys() == want.get_params().keys()


@pytest.mark.parametrize(
    "model", [RandomForestClassifier(21), BaggingClassifier(None, 21)], ids=repr
)
def test_partitions_sorted_by_class_give_a_good_model(model):
    X, y = blobs()
    y[0] = 3  # all parts but one lack this class
    model = clone(model).set_params(random_state=0)
    got = distributed.fit(clone(model), cut(X[::2], 500), y[::2], n_parts=3)
    want = clone(model).fit(X[::2], y[::2])
    assert got.score(X[1::2], y[1::2]) > want.score(X[1::2], y[1::2]) - 0.02
    assert len(got.estimators_) == got.n_estimators == 21
    assert got.predict_proba(X).shape == (len(X), 4)
    again = distributed.fit(model, cut(X[::2], 500), y[::2], n_parts=3)
    np.testing.assert_array_equal(again.predict_proba(X), got.predict_proba(X))


def test_partitions_sorted_by_time_with_levels_that_come_and_go():
    time = np.arange(3000.0)
    frame = pd.DataFrame({"time": time, "shop": [f"shop {t // 500}" for t in time]})
    frame.loc[0, "shop"], y = "a rare one", np.sin(time / 300) + time // 500 % 2
    lazy = dd.from_pandas(frame, npartitions=6)
    model = RandomForestRegressor(4, random_state=0)
    assert distributed.fit(model, lazy, y, n_parts=6).score(frame, y) > 0.98


def test_rows_are_dealt_only_when_a_worker_cannot_hold_them():
    workers = {name: {"memory_limit": 8e9, "nthreads": 4} for name in "abc"}
    assert _count_parts(10**9, workers) == 1
    n_parts = _count_parts(10**11, workers)
    assert n_parts % 12 == 0
    assert 4 * 10**11 / n_parts < 8e9 / 4


def test_what_needs_all_rows_is_refused_on_parts():
    X, y = blobs()
    with pytest.raises(ValueError, match="need all rows"):
        distributed.fit(RandomForestClassifier(oob_score=True), cut(X), y, n_parts=2)
    with pytest.raises(ValueError, match="n_parts"):
        distributed.fit(RandomForestClassifier(), cut(X), y, n_parts=0)
    with pytest.raises(ValueError, match="bootstrap"):
        distributed.fit(RandomForestClassifier(bootstrap=False, max_samples=5), cut(X), y)
