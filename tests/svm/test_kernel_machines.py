import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import minimize
from sklearn import svm as peer
from sklearn.datasets import load_breast_cancer, load_wine, make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from fastml.svm import SVC, SVR
from fastml_kernels.descent.svm.machine import decision_values, make_machine
from fastml_kernels.descent.svm.pairs import couple
from fastml_kernels.descent.svm.similarity import make_similarity
from fastml_kernels.descent.svm.training import Problem, solve
from tests.reference.svm import dual_objective, kernel_matrix, violation

close = np.testing.assert_allclose
KERNELS = [
    {"kernel": "rbf", "gamma": 0.2},
    {"kernel": "linear"},
    {"kernel": "poly", "gamma": 0.2, "coef0": 1.0, "degree": 3},
    {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.1},
]
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel["kernel"])


def classes(n=300, n_classes=2):
    return make_classification(
        n, 7, n_informative=5, n_classes=n_classes, flip_y=0.05, random_state=0
    )


def all_coefs(model, n_rows):
    coef = np.zeros(n_rows)
    coef[model.support_] = model.dual_coef_[0]
    return coef


def assert_optimal(model, X, y, kernel, weights=1.0):
    """Check the optimality conditions in float64, and return the dual objective."""
    K, coef, bound = kernel_matrix(X, X, **kernel), all_coefs(model, len(y)), model.C * weights
    epsilon = getattr(model, "epsilon", 0)
    if hasattr(model, "classes_"):
        y = 2.0 * y - 1
        low, high = bound * np.minimum(y, 0), bound * np.maximum(y, 0)
    else:
        low, high = -bound * np.ones(len(y)), bound * np.ones(len(y))
    assert (coef >= low).all() and (coef <= high).all()
    assert abs(coef.sum()) < 1e-9 * np.abs(coef).sum()
    assert violation(K, y, coef, low, high, epsilon) < model.tol
    return lambda other: dual_objective(K, y, all_coefs(other, len(y)), epsilon)


@each_kernel
@pytest.mark.parametrize("n_rows", [65, 1500])
def test_classifier_is_optimal(kernel, n_rows):
    X, y = classes(n_rows)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    model, theirs = (kind(C=2, **kernel).fit(X, y, weights) for kind in (SVC, peer.SVC))
    objective = assert_optimal(model, X, y, kernel, weights)
    assert objective(model) < objective(theirs) + 1e-5 * abs(objective(theirs))
    close(model.decision_function(X), theirs.decision_function(X), atol=0.1)


@each_kernel
@pytest.mark.parametrize("epsilon", [0.0, 0.5])
def test_regressor_is_optimal(kernel, epsilon):
    X, y = make_friedman1(700, 6, noise=1.0, random_state=0)
    model, theirs = (kind(epsilon=epsilon, **kernel).fit(X, y) for kind in (SVR, peer.SVR))
    objective = assert_optimal(model, X, y, kernel)
    assert objective(model) < objective(theirs) + 1e-5 * abs(objective(theirs))
    close(model.predict(X), theirs.predict(X), atol=0.03)


@pytest.mark.parametrize(
    "kernel", [{"kernel": "linear"}, {"kernel": "rbf", "gamma": 1e-5}, {"gamma": 0.5}], ids=str
)
def test_unscaled_columns_are_solved(kernel):
    X, y = load_breast_cancer(return_X_y=True)
    assert_optimal(SVC(C=10, **kernel).fit(X, y), X, y, kernel)


@pytest.mark.parametrize("options", [{"tol": 1e-9}, {"shrinking": False}, {"cache_size": 0.01}])
def test_solver_options_reach_the_optimum(options):
    X, y = classes(1200)
    assert_optimal(SVC(gamma=0.2, **options).fit(X, y), X, y, {"gamma": 0.2})


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_offsets_change_nothing(kernel):
    X, y = classes(600)
    model = SVC(kernel=kernel, gamma=0.2, tol=1e-6)
    want = model.fit(X, y).decision_function(X)
    close(model.fit(X + 1e7, y).decision_function(X + 1e7), want, atol=1e-4)


def test_polynomial_beside_a_large_constant_column():
    x = np.array([-4.0, -2.5, -1.0, 1.0, 2.5, 4.0])
    X = np.column_stack([x, np.full(6, 30_000.0)])
    model = SVC(kernel="poly", degree=2, gamma=1.0, max_iter=200_000).fit(X, x > 0)
    close(model.decision_function(X), x, atol=0.02)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes_have_the_layout_of_scikit_learn(kernel):
    X, y = classes(400, 4)
    options = {"kernel": kernel, "tol": 1e-8, "class_weight": {1: 3.0}}
    model, theirs = SVC(**options).fit(X, y), peer.SVC(**options).fit(X, y)
    for name in (
        "support_",
        "n_support_",
        "intercept_",
        "coef_" if kernel == "linear" else "dual_coef_",
    ):
        close(getattr(model, name), getattr(theirs, name), atol=1e-3, err_msg=name)
    for change in {}, {"break_ties": True}, {"break_ties": False, "decision_function_shape": "ovo"}:
        for method in "decision_function", "predict":
            got, want = (getattr(m.set_params(**change), method)(X) for m in (model, theirs))
            close(got, want, atol=1e-3)


def test_precomputed_and_callable_kernels():
    X, y = classes(200, 3)
    weights = np.arange(200) % 5

    def kernel(A, B):
        return kernel_matrix(A, B, gamma=0.2)

    want = SVC(gamma=0.2, tol=1e-8).fit(X, y, weights).decision_function(X[:50])
    given = SVC(kernel="precomputed", tol=1e-8).fit(kernel(X, X), y, weights)
    close(given.decision_function(kernel(X[:50], X)), want, atol=1e-6)
    close(
        SVC(kernel=kernel, tol=1e-8).fit(X, y, weights).decision_function(X[:50]), want, atol=1e-6
    )
    with pytest.raises(ValueError, match="square"):
        SVC(kernel="precomputed").fit(X, y)


@each_kernel
def test_sparse_rows_give_the_dense_machine(kernel):
    X, y = classes(600, 3)
    X = np.column_stack([X * (np.abs(X) > 1), np.zeros(600), X[:, 0] + 30 * (len(kernel) < 3)])
    dense, sparse = (
        SVC(tol=1e-7, **kernel).fit(form(X), y) for form in (np.asarray, scipy.sparse.coo_array)
    )
    for model in dense, sparse:
        for form in np.asarray, scipy.sparse.csc_matrix:
            close(model.decision_function(form(X)), dense.decision_function(X), atol=1e-5)
    assert scipy.sparse.issparse(sparse.support_vectors_)


@each_kernel
def test_one_row_gets_the_answer_of_many(kernel):
    X, y = classes(700, 3)
    rows = np.vstack([X[:30], X[:2] * 1e3])
    for model in SVC(**kernel).fit(X, y), SVC(**kernel).fit(X, y > 0), SVR(**kernel).fit(X, y):
        close([model.predict(row[None])[0] for row in rows], model.predict(rows), atol=1e-10)
        with pytest.raises(ValueError, match="NaN"):
            model.predict(X[:1] * np.nan)


def test_screened_predictions_are_the_exact_ones():
    X, y = classes(3000)
    model, queries = SVC(gamma=0.5).fit(X, y), np.vstack([X, X * 1.1, X * 1e4])
    low, high = X[model.predict(X) == 0][:200], X[model.predict(X) == 1][:200]
    for _ in range(25):  # towards the boundary, where float32 cannot tell the side
        middle = (low + high) / 2
        above = model.decision_function(middle)[:, None] > 0
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    queries = np.vstack([queries, low, high])
    np.testing.assert_array_equal(model.predict(queries), model.decision_function(queries) > 0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_as_good_as_libsvm(n_classes):
    X, y = classes(900, n_classes)
    ours, theirs = (
        kind(probability=True, random_state=0).fit(X[:600], y[:600]).predict_proba(X[600:])
        for kind in (SVC, peer.SVC)
    )
    close(ours.sum(axis=1), 1)
    assert np.abs(ours - theirs).mean() < 0.02
    assert log_loss(y[600:], ours) < log_loss(y[600:], theirs) + 0.01


def test_probabilities_of_extreme_scores():
    X, y = classes(200, 3)
    chances = SVC(kernel="linear", probability=True).fit(X, y).predict_proba(X * 1e200)
    assert (chances >= 0).all()
    close(chances.sum(axis=1), 1)
    assert not hasattr(SVC(), "predict_proba")


@pytest.mark.portable
def test_coupling_minimises_the_disagreement():
    values = np.random.default_rng(0).normal(size=(11, 6))
    got = couple(values, [[-1.0] * 6, [0.0] * 6])
    r = np.zeros((4, 4))
    r[np.triu_indices(4, 1)] = 1 / (1 + np.exp(-values[-1]))
    r += np.tril(1 - r.T, -1)
    best = minimize(
        lambda p: ((r.T * p[:, None] - r * p) ** 2).sum(),
        np.full(4, 0.25),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    )
    close(got[-1], best.x, atol=1e-6)


@pytest.mark.portable
@pytest.mark.parametrize("shape", [(1, 1), (17, 9), (300, 70)])
def test_decision_values_at_the_edges_of_tiles(shape):
    rng = np.random.default_rng(0)
    vectors, X = rng.normal(size=shape), rng.normal(size=(53, shape[1]))
    coefs, gamma = rng.normal(size=(1, shape[0])), 1 / shape[1]
    machine = make_machine(make_similarity("rbf", gamma), vectors, coefs, [0.5])
    close(decision_values(machine, X), kernel_matrix(X, vectors, gamma=gamma) @ coefs.T + 0.5)


@pytest.mark.portable
@pytest.mark.parametrize("density", [0.01, 0.6])  # features occur once in a block, or rows are long
def test_sparse_decision_values(density):
    rng = np.random.default_rng(0)
    vectors, X = (scipy.sparse.random_array((n, 900), density=density, rng=rng) for n in (300, 70))
    coefs = rng.normal(size=(1, 300))
    machine = make_machine(make_similarity("rbf", 0.01), vectors, coefs, [0.0])
    want = kernel_matrix(X.toarray(), vectors.toarray(), gamma=0.01) @ coefs.T
    close(decision_values(machine, X), want)


def test_a_class_without_weight_is_never_predicted():
    X, y = load_wine(return_X_y=True)
    model = SVC(probability=True).fit(X, y, y != 1)
    np.testing.assert_array_equal(model.predict(X), SVC().fit(X[y != 1], y[y != 1]).predict(X))
    assert not model.predict_proba(X)[:, 1].any()
    for labels, weights in (y * 0, None), (y, y == 2):
        with pytest.raises(ValueError, match="1 class"):
            SVC().fit(X, labels, weights)


def test_degenerate_tables():
    y = np.arange(40) % 4 == 0
    assert not SVC().fit(np.ones((40, 3)), y).predict(np.ones((2, 3))).any()
    X = classes(40)[0]
    close(SVR().fit(X, np.full(40, 3.0)).predict(X), 3)
    close(SVR().fit(X[:1], [2.0]).predict(X), 2)
    with pytest.raises(ValueError, match="too large"):
        SVC(kernel="poly", gamma=1.0).fit(X * 1e120, y)


def test_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(max_iter=5).fit(*classes())
    assert model.n_iter_[0] == 5 and model.fit_status_ == 1


def test_memory_stays_within_the_cache():
    X, y = classes(8000)
    SVC(cache_size=1).fit(X[:600], y[:600])
    tracemalloc.start()
    SVC(cache_size=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20 + 8000 * 400


def test_edited_attributes_are_used_or_refused():
    X, y = classes()
    model = SVC().fit(X, y)
    before = model.decision_function(X)
    model.intercept_ = model.intercept_ + 1
    close(model.decision_function(X), before + 1)
    model.dual_coef_ = model.dual_coef_[:, :-1]
    with pytest.raises(ValueError, match="fit together"):
        model.predict(X)


def test_the_solver_checks_its_rows():
    problem = Problem(np.array([0, 3]), np.array([-1.0, 1.0]), -np.ones(2), np.ones(2))
    with pytest.raises(ValueError, match="from 0 to 2"):
        list(solve(np.eye(3), make_similarity(), [problem]))
