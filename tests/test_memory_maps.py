"""Fits and predictions on a memory-mapped table allocate far less than the table."""

import tracemalloc
import warnings

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.ensemble import BaggingRegressor
from fastml.linear_model import LinearRegression, LogisticRegression, Ridge
from fastml.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from fastml.preprocessing import MeanNormalizer, MinMaxScaler, StandardScaler
from tests.contract.catalog import ESTIMATORS

SHAPE = 250_000, 96  # 192 MB as float64
LIMIT = 80e6
FITTED_IN_BLOCKS = [
    *(StandardScaler(), MinMaxScaler(), MeanNormalizer(), PCA(3), LinearRegression(), Ridge()),
    *(GaussianNB(), MultinomialNB(), BernoulliNB(), CategoricalNB()),
    LogisticRegression(tol=1e-7),
    KMeans(4, max_iter=3, random_state=0),
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 9, SHAPE, np.int8)
    return X, (X[:, 0] + rng.normal(size=len(X)) > X[:, 1]).astype(int)


@pytest.fixture(scope="module")
def maps(table, tmp_path_factory):
    """One that kernels read as it is, and one that they cannot."""
    forms = {"float64 by row": (np.float64, "C"), "int32 by column": (np.int32, "F")}
    paths = {name: tmp_path_factory.mktemp("maps") / "X.npy" for name in forms}
    for name, form in forms.items():
        np.save(paths[name], table[0].astype(*form))
    yield {name: np.load(path, mmap_mode="r") for name, path in paths.items()}
    for path in paths.values():
        path.unlink()


def allocated(call, mapped):
    """Return a call's result and its peak of bytes, after a shorter call: compiling allocates."""
    call(mapped[: len(mapped) // 4])
    tracemalloc.start()
    try:
        return call(mapped), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["float64 by row", "int32 by column"])
@pytest.mark.parametrize("model", FITTED_IN_BLOCKS, ids=lambda model: type(model).__name__)
def test_fit(model, form, maps, table):
    X, y = table
    got, peak = allocated(lambda rows: clone(model).fit(rows, y[: len(rows)]), maps[form])
    assert peak < LIMIT
    want, rows = clone(model).fit(X.astype(float), y), X[:50].astype(float)
    method = next(name for name in ("transform", "predict_proba", "predict") if hasattr(want, name))
    np.testing.assert_allclose(getattr(got, method)(rows), getattr(want, method)(rows), 1e-5, 1e-6)


@pytest.mark.parametrize(
    "model",
    [model for model in ESTIMATORS if hasattr(model, "predict")],
    ids=lambda model: type(model).__name__,
)
def test_predict(model, maps, table):
    X, y = table[0][:60].astype(float), table[1][:60]
    X[0] = 8  # every category is seen
    with warnings.catch_warnings(action="ignore"):
        model = clone(model).fit(X, y if is_classifier(model) else y + X[:, 2])
    got, peak = allocated(model.predict, maps["int32 by column"])
    assert peak < LIMIT
    want = model.predict(table[0][::1000].astype(float))
    np.testing.assert_allclose(got[::1000], want, 1e-6, 1e-9)


def test_several_results_are_put_together_from_blocks(maps, table):
    X, mapped = table[0][:25_000].astype(float), maps["int32 by column"][:25_000]
    model = BaggingRegressor(Ridge(), 3).fit(X[:200], X[:200, 0])
    got, want = (model.predict(rows, return_std=True) for rows in (mapped, X))
    assert isinstance(got, tuple)
    np.testing.assert_allclose(got, want, atol=1e-9)
