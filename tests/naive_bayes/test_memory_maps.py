"""A memory map is never converted whole, whatever its dtype and layout."""

import tracemalloc

import numpy as np
import pytest

from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from fastml.neural_network import MLPClassifier
from fastml.svm import SVC, SVR

SHAPE = 100_000, 160  # 128 MB in float64


@pytest.fixture(scope="module", params=["whole", "some columns"])
def mapped(request, tmp_path_factory):
    X = np.memmap(tmp_path_factory.mktemp("map") / "X", np.uint8, "w+", shape=SHAPE)
    X[:] = np.random.default_rng(0).integers(0, 4, SHAPE, np.uint8)
    return X if request.param == "whole" else X[:, 1:], np.array(X[:, 1] > 1)


def peak_of(call):
    tracemalloc.start()
    result, peak = call(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 2**20


@pytest.mark.parametrize("kind", [GaussianNB, MultinomialNB, BernoulliNB, CategoricalNB])
def test_naive_bayes_fits_in_bounded_memory(kind, mapped):
    X, y = mapped
    want = kind().fit(np.array(X), y).predict_proba(X[:100])
    model, peak = peak_of(lambda: kind().fit(X, y))
    assert peak < 10
    np.testing.assert_allclose(model.predict_proba(X[:100]), want, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [GaussianNB(), SVC(), SVR(), MLPClassifier(4, max_iter=2)], ids=str
)
def test_predictions_take_bounded_memory(model, mapped):
    X, y = mapped
    want = model.fit(X[:50], y[:50]).predict(np.array(X))
    got, peak = peak_of(lambda: model.predict(X))
    assert peak < 30
    np.testing.assert_array_equal(got, want)
