"""The losses, and the estimators that descend epoch by epoch."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import (
    ElasticNet,
    GradientDescentClassifier,
    GradientDescentRegressor,
    LogisticRegression,
    SGDClassifier,
    SGDRegressor,
)
from fastml_kernels.descent import losses
from fastml_kernels.runtime import kernel
from tests.reference import linear as naive

IN_ORDER = {"shuffle": False, "max_iter": 3, "tol": None}


@kernel
def terms(loss, y, z):
    return loss.terms(y, z)


@pytest.mark.portable
@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (losses.SquaredError(), lambda y, z: (z - y) ** 2 / 2),
        (losses.LogLoss(), lambda y, z: np.logaddexp(0, z) - y * z),
        (losses.Hinge(), lambda y, z: max(0, 1 - (2 * y - 1) * z)),
        (losses.SquaredHinge(), lambda y, z: max(0, 1 - (2 * y - 1) * z) ** 2),
        (
            losses.ModifiedHuber(),
            lambda y, z: -4 * m if (m := (2 * y - 1) * z) < -1 else max(0, 1 - m) ** 2,
        ),
        (losses.Huber(0.5), lambda y, z: e**2 / 2 if (e := abs(z - y)) < 0.5 else e / 2 - 1 / 8),
        (losses.EpsilonInsensitive(0.5), lambda y, z: max(0, abs(z - y) - 0.5)),
        (losses.SquaredEpsilonInsensitive(0.5), lambda y, z: max(0, abs(z - y) - 0.5) ** 2),
        (losses.Poisson(), lambda y, z: np.exp(z) - y - y * z),
    ],
    ids=lambda part: type(part).__name__,
)
def test_a_loss_has_its_formula_s_derivatives(loss, formula):
    for y in 0.0, 1.0:
        for z in -30.0, -2.2, -0.7, 0.2, 0.8, 1.3, 4.0:
            low, value, high = (formula(y, z + step) for step in (-1e-3, 0, 1e-3))
            want = value, (high - low) / 2e-3, (high - 2 * value + low) / 1e-6
            assert_allclose(terms(loss, y, z), want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"average": True},
        {"average": 150, "learning_rate": "constant"},
        {"penalty": "l1", "alpha": 0.01},
        {"penalty": "elasticnet", "alpha": 0.01, "learning_rate": "invscaling", "eta0": 0.1},
        {"learning_rate": "pa1", "penalty": None, "eta0": 0.05},
        {"learning_rate": "pa2", "penalty": None, "eta0": 0.05},
        {"class_weight": "balanced", "fit_intercept": False},
        {"loss": "log_loss", "alpha": 0.1},
    ],
)
def test_classifier_takes_the_steps_of_scikit_learn(plain, options):
    X, y, _ = plain
    for labels in y > 0, np.digitize(y, [-1, 2]):
        ours, theirs = (
            cls(**IN_ORDER, **options).fit(X, labels) for cls in (SGDClassifier, peer.SGDClassifier)
        )
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-6)
        assert ours.t_ == theirs.t_
    if "loss" in options:
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"learning_rate": "adaptive", "tol": 1e-2, "max_iter": 99}]
)
def test_regressor_takes_the_steps_of_scikit_learn(plain, options):
    X, y, _ = plain
    ours, theirs = (
        cls(**IN_ORDER | options).fit(X, y) for cls in (SGDRegressor, peer.SGDRegressor)
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("average", [False, True])
def test_partial_fit_resumes_across_batches_and_pickles(plain, average):
    X, y, _ = plain
    labels, options = np.digitize(y, [-1, 2]), IN_ORDER | {"max_iter": 1, "average": average}
    model = SGDClassifier(**options).partial_fit(X[:150], labels[:150], classes=[0, 1, 2])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[150:], labels[150:])
    assert_allclose(model.coef_, SGDClassifier(**options).fit(X, labels).coef_)
    with pytest.raises(ValueError, match="not among"):
        model.partial_fit(X[:1], [7])


def test_default_steps_work_in_raw_units(plain):
    Z, y, _ = plain
    X = Z * [1e4, 30, 1, 1e6, 500, 1, 1] + [1e6, 0, 2000, 0, 0, 1.7e9, 0]
    least = naive.elastic_net_objective(Z, y, *naive.ridge(Z, y), 0, 0)
    model = SGDRegressor(random_state=0).fit(X, y)
    assert np.mean((model.predict(X) - y) ** 2) / 2 < 1.02 * least
    model = SGDClassifier(alpha=0.01, random_state=0).fit(X, y > 0)
    assert model.score(X, y > 0) > LogisticRegression().fit(X, y > 0).score(X, y > 0) - 0.1


@pytest.mark.parametrize(
    "model",
    [SGDRegressor(learning_rate="constant", eta0=1.0), GradientDescentRegressor(learning_rate=1.0)],
)
def test_divergence_names_the_remedy(plain, model):
    with pytest.raises(ValueError, match=r"diverged\. Lower"):
        model.fit(plain[0] * 100, plain[1])
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("cls", [SGDRegressor, GradientDescentRegressor])
def test_too_few_epochs_are_reported(plain, cls):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        cls(max_iter=2).fit(*plain[:2])


@pytest.mark.parametrize("l1_ratio", [0.0, 0.7])
def test_batch_descent_falls_steadily_to_the_optimum(awkward, l1_ratio):
    X, y, weights = awkward
    options = {"alpha": 0.05, "l1_ratio": l1_ratio, "tol": 1e-9, "max_iter": 20_000}
    model = GradientDescentRegressor(penalty="elasticnet", **options).fit(X, y, weights)
    value, least = (
        naive.elastic_net_objective(X, y, m.coef_, m.intercept_, 0.05, l1_ratio, weights)
        for m in (model, ElasticNet(**options).fit(X, y, weights))
    )
    assert (np.diff(model.loss_curve_) <= 1e-13).all()
    assert model.loss_curve_[-1] == pytest.approx(value, rel=1e-6)
    assert value == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("batch_size", [None, 32])
@pytest.mark.parametrize("edges", [[0], [-1, 2]])
def test_descent_finds_the_logistic_fit(plain, batch_size, edges):
    X, codes = plain[0] * np.logspace(0, 5, 7) + 100, np.digitize(plain[1], edges)
    model = GradientDescentClassifier(alpha=0.01, batch_size=batch_size, random_state=0)
    want = LogisticRegression(C=1 / (0.01 * len(X))).fit(X, codes).predict_proba(X)
    assert_allclose(model.fit(X, codes).predict_proba(X), want, atol=0.02)


def test_a_given_rate_takes_textbook_steps(plain):
    X, y, _ = plain
    A, point, velocity = np.column_stack([X, np.ones(len(X))]), np.zeros(8), 0
    for start in [0, 100, 200, 300] * 3:
        rows = slice(start, start + 100)
        velocity = 0.9 * velocity - 0.05 * (A[rows] @ point - y[rows]) @ A[rows] / 100
        point = point + velocity
    model = GradientDescentRegressor(penalty=None, learning_rate=0.05, batch_size=100, **IN_ORDER)
    assert_allclose(np.append(model.fit(X, y).coef_, model.intercept_), point)


def test_poisson_agrees_with_scikit_learn(plain):
    X = plain[0]
    y = np.random.default_rng(0).poisson(np.exp(3 + X[:, 0] / 2))
    model = GradientDescentRegressor("poisson", alpha=0.1, tol=1e-12).fit(X, y)
    want = peer.PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, y).predict(X)
    assert_allclose(model.predict(X), want, rtol=1e-4)
    with pytest.raises(ValueError, match="not negative"):
        model.fit(X, -y)


def test_a_user_s_loss_is_minimised(plain):
    @numba.njit
    def tilted(y, z):
        share = 0.9 if y > z else 0.1
        return share * (z - y) ** 2, 2 * share * (z - y), 2 * share

    X, y, _ = plain
    for model, slack in [
        (GradientDescentRegressor(tilted, penalty=None, tol=1e-12), 1e-4),
        (SGDRegressor(tilted, penalty=None, tol=None, random_state=0), 0.02),
    ]:
        errors = model.fit(X, y).predict(X) - y
        assert_allclose(np.where(errors < 0, 0.9, 0.1) * errors @ X / len(X), 0, atol=slack)
    with pytest.raises(ValueError, match="must return"):
        SGDRegressor(lambda y, z: y - z).fit(X, y)


@pytest.mark.parametrize("cls", [SGDRegressor, GradientDescentRegressor])
def test_early_stopping_keeps_the_best_epoch(plain, cls):
    X, y, _ = plain
    X_val, y_val = X[:100], 0.4 * X[:100] @ naive.ridge(X, y)[0]
    options = {"random_state": 0, "learning_rate": "constant", "eta0": 3e-4}
    options = options if cls is SGDRegressor else {"learning_rate": 0.01}
    model = cls(early_stopping=True, **options).fit(X, y, X_val=X_val, y_val=y_val)
    each = [cls(max_iter=k + 1, tol=None, **options).fit(X, y) for k in range(model.n_iter_)]
    best = np.argmax([fit.score(X_val, y_val) for fit in each])
    assert 0 < best < model.n_iter_ - 1
    assert_array_equal(model.coef_, each[best].coef_)
    with pytest.raises(ValueError, match="early_stopping=True"):
        cls().fit(X, y, X_val=X_val, y_val=y_val)


@pytest.mark.parametrize("cls", [SGDClassifier, GradientDescentClassifier])
def test_a_held_out_share_stops_the_fit_and_a_warm_start_resumes(plain, cls):
    X, labels = plain[0], plain[0][:, 0] > 0
    assert cls(early_stopping=True, random_state=0).fit(X, labels).score(X, labels) > 0.93
    rate = {"learning_rate": "constant" if cls is SGDClassifier else 0.1}
    rate |= {} if cls is SGDClassifier else {"momentum": 0.0}
    twice = cls(warm_start=True, **IN_ORDER, **rate).fit(X, labels).fit(X, labels)
    assert_allclose(twice.coef_, cls(**IN_ORDER | {"max_iter": 6}, **rate).fit(X, labels).coef_)
