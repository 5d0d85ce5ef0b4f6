"""A worker dies in mid-fit; Dask starts another, and computes the lost shards again."""

import os

import numpy as np
import pytest
from distributed import Client
from sklearn.base import clone

from fastml import distributed
from fastml.cluster import KMeans
from fastml.distributed import _held
from fastml.ensemble import BaggingClassifier
from fastml.linear_model import LogisticRegression, Ridge
from fastml.naive_bayes import GaussianNB
from tests.distributed.clusters import assert_same_fit, blobs, cut

X, y = blobs()


def die_once(mark):
    """End the calling worker process, unless one has been ended already."""
    try:
        mark.mkdir()
    except FileExistsError:
        return
    os._exit(1)


class Fatal:
    """Stands for a function of a pass, and kills the first worker that runs it."""

    def __init__(self, function, mark):
        self.function, self.mark = function, mark

    def __call__(self, *args):
        die_once(self.mark)
        return self.function(*args)


class FatalBayes(GaussianNB):
    def __init__(self, mark=None):
        super().__init__()
        self.mark = mark

    def fit(self, X, y, sample_weight=None):
        if self.mark:
            die_once(self.mark)
        return super().fit(X, y, sample_weight)


@pytest.fixture(autouse=True)
def two_workers(client):
    yield
    client.wait_for_workers(2, timeout=300)


@pytest.mark.parametrize(
    ("model", "fatal_passes"),
    [(KMeans(8, random_state=0, tol=0), (10, 25)), (LogisticRegression(tol=1e-8), (5,))],
    ids=["seeding and Lloyd", "logistic"],
)
def test_during_a_pass(client, monkeypatch, tmp_path, model, fatal_passes):
    run, passes = _held.HeldTable._run, []

    def counted(self, function, *rest):
        passes.append(tmp_path / str(len(passes) + 1))
        is_fatal = len(passes) in fatal_passes
        return run(self, Fatal(function, passes[-1]) if is_fatal else function, *rest)

    monkeypatch.setattr(_held.HeldTable, "_run", counted)
    got = distributed.fit(clone(model), cut(X), y)
    assert len(list(tmp_path.iterdir())) == len(fatal_passes)
    assert_same_fit(got, model.fit(X, y), 1e-6, skip=["n_iter_"])


def test_while_rows_are_read_through_the_scheduler_address(client, tmp_path):
    table = cut(X).map_blocks(Fatal(np.copy, tmp_path / "died"), meta=X[:0])
    with Client(client.scheduler.address, set_as_default=False) as remote:
        got = distributed.fit(Ridge(), table, y, client=remote)
    assert (tmp_path / "died").exists()
    assert_same_fit(got, Ridge().fit(X, y))


def test_while_members_are_fitted(tmp_path):
    model = BaggingClassifier(FatalBayes(tmp_path / "died"), 4, random_state=0)
    got = distributed.fit(model, cut(X), y)
    assert (tmp_path / "died").exists()
    want = BaggingClassifier(GaussianNB(), 4, random_state=0).fit(X, y)
    np.testing.assert_allclose(got.predict_proba(X), want.predict_proba(X), atol=1e-12)
