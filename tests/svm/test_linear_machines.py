import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import minimize
from sklearn import svm as peer
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning

from fastml.svm import LinearSVC, LinearSVR
from tests.reference.svm import linear_objective, squared_hinge_fit

pytestmark = pytest.mark.filterwarnings("error")
close = np.testing.assert_allclose
EXACT = {"tol": 1e-8, "max_iter": 1_000_000, "random_state": 0}
LOSSES = "hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"


def table(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 8 / shape[1]) / 3
    return X, np.sign(X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0]) + 0.3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(300, 10), (150, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_reaches_the_minimum(loss, shape, form):
    X, y = table(shape)
    weights, is_class = np.arange(len(y)) % 3, "hinge" in loss
    options = {"loss": loss, "C": 2.0} | ({} if is_class else {"epsilon": 0.2})
    ours = (LinearSVC if is_class else LinearSVR)(**options).fit(form(X), y, weights)
    best = (peer.LinearSVC if is_class else peer.LinearSVR)(**options, **EXACT).fit(X, y, weights)
    got, want = (
        linear_objective(X, y, m.coef_, m.intercept_, 2.0 * weights, loss, 0.2)
        for m in (ours, best)
    )
    assert got <= want * (1 + (2e-8 if "squared" in loss else 1e-5))
    assert ours.coef_.shape == best.coef_.shape and ours.intercept_.shape == (1,)


def test_squared_hinge_on_unscaled_columns():
    X, y = load_breast_cancer(return_X_y=True)
    want, model = squared_hinge_fit(X, 2.0 * y - 1), LinearSVC().fit(X, y)
    close(model.decision_function(X), X @ want[:-1] + want[-1], atol=1e-4)


def test_hinge_on_unscaled_columns():
    X, y = load_breast_cancer(return_X_y=True)
    X, y = X[::6, :5], 2.0 * y[::6] - 1
    A, n = np.column_stack([X, np.ones(len(y))]) * y[:, None], len(y)
    best = minimize(  # over the coefficients and a slack for each row
        lambda v: (v[:6] @ v[:6] / 2 + v[6:].sum(), np.append(v[:6], np.ones(n))),
        np.append(np.zeros(6), np.ones(n)),
        jac=True,
        bounds=[(None, None)] * 6 + [(0, None)] * n,
        constraints={"type": "ineq", "fun": lambda v: A @ v[:6] + v[6:] - 1},
        tol=1e-10,
    )
    model = LinearSVC(loss="hinge").fit(X, y)
    close(linear_objective(X, y, model.coef_, model.intercept_, loss="hinge"), best.fun, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": {0: 4.0, 1: 0.5}},
        {"class_weight": "balanced", "intercept_scaling": 5.0},
        {"fit_intercept": False},
        {"penalty": "l1", "C": 0.05},
        {"multi_class": "crammer_singer", "class_weight": {1: 2.0}},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_agrees_with_liblinear(options, n_classes):
    X, y = make_classification(
        200, 6, n_informative=4, n_redundant=0, n_classes=n_classes, random_state=0
    )
    y[:30] = 0
    ours, theirs = (kind(**options, **EXACT).fit(X, y) for kind in (LinearSVC, peer.LinearSVC))
    close(ours.coef_, theirs.coef_, atol=1e-4)
    close(ours.intercept_, theirs.intercept_, atol=1e-4)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


def test_regressor_fits_what_can_be_fitted_exactly():
    X, _ = load_diabetes(return_X_y=True)
    y = X @ np.arange(10.0) + 3
    close(LinearSVR(C=1e4).fit(X, y).predict(X), y, atol=1e-4)
    close(LinearSVR().fit(X, 0 * y).predict(X), 0)


def test_refusals_and_warnings():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="L1 penalty"):
        LinearSVC(penalty="l1", loss="hinge").fit(X, y)
    with pytest.raises(ValueError, match="1 class"):
        LinearSVC().fit(X, y, y == 0)
    for options in {}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}:
        with pytest.warns(ConvergenceWarning):
            LinearSVC(max_iter=1, **options).fit(X, y)
        with pytest.raises(ValueError, match="NaN"):
            LinearSVC(**options).fit(np.where(X > 7.8, np.nan, X), y)
