import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

from fastml import linear_model as lm

MODELS = [
    lm.LinearRegression(),
    lm.RidgeClassifier(),
    lm.RidgeCV(),
    lm.ElasticNet(0.01, tol=1e-12),
    lm.LassoCV(alphas=5, cv=3, tol=1e-12),
    lm.LogisticRegression(tol=1e-9),
    lm.LogisticRegressionCV(Cs=2, cv=3, tol=1e-9),
    lm.SGDClassifier(fit_intercept=False, random_state=0),
    lm.SGDRegressor(fit_intercept=False, random_state=0),
    lm.GradientDescentRegressor(tol=1e-15),
]


@pytest.fixture(params=MODELS, ids=lambda model: type(model).__name__)
def problem(request, plain):
    X, y, _ = plain
    return clone(request.param), X * (X > -0.3), y > 0 if is_classifier(request.param) else y


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def untidy(X):
    """Return CSR whose entries are in falling order, split in two halves, beside stored zeros."""
    n_rows, width = X.shape
    columns = np.tile(np.arange(width, dtype=np.int32)[::-1], 2 * n_rows)
    starts = np.arange(n_rows + 1, dtype=np.int32) * 2 * width
    return sp.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), columns, starts), X.shape)


def test_every_format_gives_the_dense_answer(problem):
    model, X, y = problem
    want, tidy = scores(clone(model).fit(X, y), X), sp.csr_matrix(X)
    for form in untidy(X), tidy, *map(tidy.asformat, ("csc", "coo", "bsr", "lil")):
        assert_allclose(scores(clone(model).fit(form, y), form), want, atol=1e-6)


def test_wide_indices_and_integer_values_give_the_dense_answer(plain):
    X, y = (plain[0] > 0.5) * 3, plain[1]
    table = sp.csr_array(X)
    table.indices, table.indptr = table.indices.astype(np.int64), table.indptr.astype(np.int64)
    assert_allclose(lm.Ridge().fit(table, y).predict(table), lm.Ridge().fit(X, y).predict(X))


def test_the_matrix_is_left_alone(problem):
    model, X, y = problem
    table, before = untidy(X), untidy(X)
    model.fit(table, y).predict(table)
    for name in "data", "indices", "indptr":
        assert_array_equal(getattr(table, name), getattr(before, name))


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
def test_malformed_matrices_are_refused(problem, form):
    model, X, y = problem
    fitted = clone(model).fit(X, y)
    for name, value in ("indices", 10**6), ("indices", -1), ("indptr", 10**6), ("indptr", -5):
        bad = form(X)
        getattr(bad, name)[3] = value
        with pytest.raises(ValueError, match="malformed"):
            model.fit(bad, y)
        with pytest.raises(ValueError, match="malformed"):
            fitted.predict(bad)


def test_a_full_column_far_from_zero_keeps_its_digits(plain):
    X, y, _ = plain
    X = X * (X > 0) + [1.7e9, 0, 0, 0, 0, 0, 0]
    for model, target in (lm.Ridge(), y), (lm.LogisticRegression(), y > 0):
        want = clone(model).fit(X, target).coef_
        assert_allclose(model.fit(sp.csr_array(X), target).coef_, want, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_memory_follows_the_stored_values(problem):
    model, X, y = problem
    model.fit(sp.csr_array(X), y)
    rng = np.random.default_rng(0)
    X = sp.random_array((5000, 20_000), density=2e-4, rng=rng, format="csr")
    model.set_params(**{"max_iter": 3} if hasattr(model, "max_iter") else {})
    model.set_params(**{"cv": 2} if isinstance(model, lm.RidgeCV) else {})
    tracemalloc.start()
    model.fit(X, rng.integers(0, 2, 5000)).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 20_000 * 8 / 10
