import threading

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit

from fastml.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV, enet_path, lasso_path
from fastml_kernels.descent.design import map_in_order
from fastml_kernels.runtime import thread_count
from tests.reference import linear as naive


def violation(model, X, y, weights):
    """Return the largest subgradient, in units of the columns' and the target's spread."""
    X, shares = X - np.average(X, axis=0, weights=weights), weights / weights.sum()
    errors = X @ model.coef_ - (y - shares @ y)
    strengths = model.alpha * model.l1_ratio, model.alpha * (1 - model.l1_ratio)
    slopes = naive.least_subgradient((shares * errors) @ X, model.coef_, *strengths)
    slopes[model.positive & (model.coef_ == 0) & (slopes > 0)] = 0
    return np.abs(slopes / (X.std(axis=0) + 1e-9)).max() / y.std()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize("positive", [False, True])
def test_meets_the_optimality_conditions(awkward, l1_ratio, positive):
    X, y, weights = awkward
    model = ElasticNet(0.02, l1_ratio=l1_ratio, positive=positive, tol=1e-12)
    assert violation(model.fit(X, y, sample_weight=weights), X, y, weights) < 1e-5


@pytest.mark.parametrize(
    ("shape", "density", "alpha", "l1_ratio"),
    [((60, 900), 1, 0.05, 1.0), ((40, 900), 1, 0.3, 0.02), ((1500, 2500), 0.004, 2e-4, 0.9)],
)
def test_working_sets_reach_the_optimum(shape, density, alpha, l1_ratio):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=shape) + 1) * (rng.random(shape) < density)
    y, weights = X[:, :20].sum(axis=1) + rng.normal(size=len(X)), rng.uniform(0.5, 2, len(X))
    table = X if density == 1 else scipy.sparse.csr_array(X)
    exact, rough = (
        ElasticNet(alpha, l1_ratio=l1_ratio, tol=tol, max_iter=5000).fit(table, y, weights)
        for tol in (1e-11, 1e-3)
    )
    assert violation(exact, X, y, weights) < 1e-5
    least, value = (
        naive.elastic_net_objective(X, y, m.coef_, m.intercept_, alpha, l1_ratio, weights)
        for m in (exact, rough)
    )
    assert value - least - 1e-12 <= rough.dual_gap_ <= 1.001e-3 * value


def test_orthogonal_columns_give_a_soft_threshold(plain, mapped):
    Z = np.linalg.qr(plain[0][:64, :3] - plain[0][:64, :3].mean(axis=0))[0] * 8
    model = Lasso(0.5).fit(mapped(Z + np.array([5, -2, 9])), mapped(Z @ [3, -0.2, 1] + 7, "y"))
    assert_allclose(model.coef_, [2.5, 0, 0.5], atol=1e-10)
    assert model.sparse_coef_.nnz == 2


def test_too_few_sweeps_are_reported_and_a_warm_start_goes_on():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 300)) + 3 * rng.normal(size=(40, 1)), rng.normal(size=40)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = Lasso(1e-3, max_iter=1, warm_start=True).fit(X, y)
    assert np.isfinite(model.coef_).all()
    cold = model.set_params(max_iter=5000).fit(X, y).n_iter_
    assert model.fit(X, y).n_iter_ < cold


@pytest.mark.parametrize("n_targets", [1, 3])
def test_paths_agree_with_scikit_learn(plain, n_targets):
    X, y, _ = plain
    y = y if n_targets == 1 else np.column_stack([y, X[:, 0] - y, y**2])
    for ours, theirs in (lasso_path, peer.lasso_path), (enet_path, peer.enet_path):
        got, want = (path(X, y, alphas=12, tol=1e-12) for path in (ours, theirs))
        assert_allclose(got[0], want[0])
        assert_allclose(got[1], want[1], atol=1e-6)


@pytest.mark.parametrize("cv", [4, ShuffleSplit(3, random_state=0)])
@pytest.mark.parametrize(("name", "options"), [("LassoCV", {}), ("Net", {"l1_ratio": [0.2, 0.9]})])
def test_search_agrees_with_scikit_learn(plain, cv, name, options):
    X, y, weights = plain
    classes = (LassoCV, peer.LassoCV) if name == "LassoCV" else (ElasticNetCV, peer.ElasticNetCV)
    ours, theirs = (
        cls(alphas=15, cv=cv, tol=1e-12, **options).fit(X, y, sample_weight=weights + 1)
        for cls in classes
    )
    for attribute in "alpha_", "alphas_", "mse_path_", "coef_", "intercept_":
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-6)


def test_search_on_a_wide_table_scores_each_fold_s_own_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 700))
    y = 3 * X[:, 0] + rng.normal(size=60)
    model = LassoCV(alphas=8, eps=0.02, cv=3, tol=1e-10).fit(X, y)
    fit = Lasso(model.alphas_[5], tol=1e-10).fit(X[20:], y[20:])
    assert model.mse_path_[5, 0] == pytest.approx(np.mean((fit.predict(X[:20]) - y[:20]) ** 2))


@pytest.mark.skipif(thread_count() < 2, reason="needs two threads")
def test_an_interrupt_tells_the_running_folds_to_give_up():
    abandoned, began, was_told = threading.Event(), threading.Event(), []

    def fold(number):
        if number == 0 and began.wait(30):
            raise KeyboardInterrupt
        began.set()
        was_told.append(abandoned.wait(30))

    with pytest.raises(KeyboardInterrupt):
        list(map_in_order(fold, range(2), None, 1e12, abandoned))
    assert was_told == [True]
