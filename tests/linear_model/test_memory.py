"""Arrays are read where they lie, and memory maps in blocks."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastml import linear_model as lm
from fastml.linear_model import _logistic
from fastml_kernels.stats import blocks


def peak_bytes(call):
    call()  # compiling allocates too
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_VIEWED_ROWS", 3000)
    monkeypatch.setattr(_logistic, "_MOST_LOADED", 0)


def counts(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 200, (n_rows, n_columns), np.uint8)
    return X, X[:, :3] @ [0.02, -0.03, 0.01] + rng.logistic(size=n_rows)


@pytest.mark.parametrize(
    "model",
    [
        lm.LinearRegression(),
        lm.Lasso(0.01),
        lm.LogisticRegression(),
        lm.SGDRegressor(max_iter=1, tol=None),
        lm.GradientDescentRegressor(max_iter=1, tol=None),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_float_array_is_not_copied(model):
    X, y = counts(60_000, 80)
    X, y = X.astype(float), (y > 0) * 1.0
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < X.nbytes / 4


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("model", [lm.LinearRegression(), lm.LogisticRegression()], ids=str)
def test_a_memory_map_is_never_converted_whole(model, order, mapped, small_blocks):
    X, y = counts(150_000, 40)
    X[:, -1], y = X[:, 0], (y > 0).astype(np.int8)
    stored = mapped(np.asarray(X, order=order))
    assert peak_bytes(lambda: model.fit(stored, y).predict(stored)) < X.size * 8 / 5
    assert_allclose(model.coef_, clone(model).fit(X, y).coef_, atol=2e-6)


@pytest.mark.parametrize(
    ("shape", "edges", "options"),
    [
        ((20_000, 6), [-1, 1], {"class_weight": "balanced"}),
        ((20_000, 6), [0], {"l1_ratio": 1.0, "C": 1e-4}),
        ((20_000, 6), [0], {"solver": "liblinear", "intercept_scaling": 0.01}),
        ((200, 2200), [0], {"C": 1e-4}),
    ],
)
def test_passes_over_blocks_find_the_same_model(shape, edges, options, mapped, small_blocks):
    X, y = counts(*shape)
    order = np.argsort(y)  # most blocks lack a class, and some have no weight
    X, labels = X[order], np.array(["a", "b", "c"])[np.digitize(y[order], edges)]
    weights = np.linspace(-1, 2, len(y)).clip(0)
    ours, want = (
        lm.LogisticRegression(tol=1e-7, **options).fit(table, labels, weights)
        for table in (mapped(X), X)
    )
    assert_array_equal(ours.classes_, want.classes_)
    assert_allclose(ours.predict_proba(mapped(X, "Q")), want.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("model", [lm.Ridge(), lm.LogisticRegression()], ids=str)
def test_nan_in_a_late_block_is_named(model, mapped, small_blocks):
    X, y = counts(10_000, 3)
    X, fitted = X.astype(np.float16), clone(model).fit(X, y > 0)
    X[-2, 1] = np.nan
    for call in lambda bad: model.fit(bad, y > 0), fitted.predict:
        with pytest.raises(ValueError, match="contains NaN"):
            call(mapped(X))
