import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import LinearRegression, Ridge, RidgeClassifier, RidgeCV
from tests.reference import linear as naive


@pytest.mark.parametrize("alpha", [0.0, 1e-3, 10.0])
@pytest.mark.parametrize("weighted", [False, True])
def test_fitted_values_are_those_of_a_float64_svd(awkward, alpha, weighted):
    X, y, weights = awkward
    weights, Y = weights if weighted else None, np.column_stack([y, y**2])
    model = (Ridge(alpha) if alpha else LinearRegression()).fit(X, Y, sample_weight=weights)
    coef, intercept = naive.ridge(X - X[0], Y, alpha, weights)
    assert_allclose(model.predict(X), (X - X[0]) @ coef + intercept, atol=1e-4)


def test_a_cubic_in_the_year_is_fitted_exactly():
    year = np.arange(1985.0, 2026.0)
    X, y = np.column_stack([year, year**2, year**3]), ((year - 2005) / 20) ** 3
    model = LinearRegression().fit(X, y)
    assert model.rank_ == 3
    assert_allclose(model.predict(X), y, atol=1e-6)


def test_rank_ignores_units_and_the_norm_is_least_in_them(plain):
    X, y, _ = plain
    X = np.column_stack([X[:, 0], 1e4 * X[:, 0], 1e-12 * X[:, 1], np.full(len(X), 7.0)])
    model = LinearRegression().fit(X, y)
    (first, second), _ = naive.ridge(X[:, [0, 2]] * [1, 1e12], y)
    assert model.rank_ == 2
    assert_allclose(model.coef_[:2], first * np.array([1, 1e4]) / (1 + 1e8), rtol=1e-6)
    assert_allclose(model.coef_[2:], [second * 1e12, 0], rtol=1e-6)


def test_float32_far_from_the_origin_keeps_its_digits(plain):
    X, y, _ = plain
    X = (X + 8000).astype(np.float32)
    model = LinearRegression().fit(X, y)
    assert model.coef_.dtype == model.predict(X).dtype == np.float32
    assert_allclose(model.coef_, naive.ridge(X, y)[0], atol=1e-6)


@pytest.mark.parametrize("shape", [(200, 9), (9, 40)])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"positive": True}], ids=lambda o: str(list(o))
)
def test_agrees_with_scikit_learn(shape, options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) + 1, rng.normal(size=shape[0])
    ours, theirs = (cls(**options).fit(X, y) for cls in (LinearRegression, peer.LinearRegression))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    if "positive" in options:
        assert ours.coef_.min() >= 0
    else:
        assert ours.rank_ == theirs.rank_
        assert_allclose(ours.singular_, theirs.singular_, atol=1e-9)
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)


def test_each_target_may_have_its_own_alpha(plain):
    X, y, _ = plain
    model = Ridge([1.0, 300.0]).fit(X, np.column_stack([y, y]))
    assert_allclose(model.coef_, [naive.ridge(X, y, alpha)[0] for alpha in (1.0, 300.0)])
    with pytest.raises(ValueError, match="3 values"):
        Ridge([1, 2, 3]).fit(X, y)


def test_a_large_sparse_table_is_solved_by_conjugate_gradients():
    rng = np.random.default_rng(0)
    X, y = scipy.sparse.random_array((2000, 1600), density=0.005, rng=rng), rng.normal(size=2000)
    model = Ridge(tol=1e-9).fit(X, y + 50)
    errors = model.predict(X) - y - 50
    assert model.solver_ == "sparse_cg"
    assert_allclose(np.append(X.T @ errors + model.coef_, errors.sum()), 0, atol=1e-6)
    with pytest.warns(ConvergenceWarning):
        Ridge(max_iter=2).fit(X, y)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge()], ids=str)
def test_sparse_one_hot_columns_give_the_dense_solution(model):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(200)[rng.integers(0, 200, 2000)] for _ in range(4)])
    y = rng.normal(size=2000)
    want = model.fit(X, y).coef_
    assert_allclose(model.fit(scipy.sparse.csr_array(X), y).coef_, want, atol=1e-7)


@pytest.mark.portable
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_columns", [1, 3, 11, 30])
def test_long_tables_are_fitted_and_scored_in_either_order(order, n_columns):
    rng = np.random.default_rng(0)
    X, y = np.asarray(rng.normal(size=(33_001, n_columns)), order=order), rng.normal(size=33_001)
    model, (coef, intercept) = Ridge().fit(X, y), naive.ridge(X, y, 1.0)
    assert_allclose(model.predict(X), X @ coef + intercept, atol=1e-12)
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        model.predict(X)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_classifier_agrees_with_scikit_learn(plain, class_weight):
    X, y, _ = plain
    for labels in y > 0, np.digitize(y, [-1, 2]):
        ours, theirs = (
            cls(class_weight=class_weight).fit(X, labels)
            for cls in (RidgeClassifier, peer.RidgeClassifier)
        )
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-10)
        assert_array_equal(ours.predict(X), theirs.predict(X))


def test_leave_one_out_equals_refitting_without_each_row(awkward):
    X, y, weights = awkward
    alphas = [0.01, 30.0]
    model = RidgeCV(alphas, store_cv_results=True).fit(X, y, sample_weight=weights)
    for row in range(8):
        for k, alpha in enumerate(alphas):
            _, prediction = naive.ridge(X - X[row], y, alpha, weights * (np.arange(len(y)) != row))
            want = weights[row] * (y[row] - prediction) ** 2
            assert model.cv_results_[row, k] == pytest.approx(want, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"cv": 4}, {"alpha_per_target": True}, {"scoring": "r2"}, {"cv": 3, "scoring": "r2"}],
)
def test_search_agrees_with_scikit_learn(plain, options):
    X, y, _ = plain
    Y, alphas = np.column_stack([y, y + 30 * np.sin(1e3 * y)]), np.logspace(-1, 4, 11)
    ours, theirs = (cls(alphas, **options).fit(X, Y) for cls in (RidgeCV, peer.RidgeCV))
    for name in "alpha_", "best_score_", "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)
