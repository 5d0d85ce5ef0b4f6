import copy

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model as peer_linear
from sklearn import neural_network as peer
from sklearn.datasets import make_classification, make_multilabel_classification

from fastml.linear_model import Perceptron
from fastml.neural_network import MLPClassifier, MLPRegressor
from fastml_kernels.descent.network.layout import make_network, split_parameters
from fastml_kernels.descent.network.training import make_trainer, run_epoch
from fastml_kernels.descent.network.updates import SUM, UpdateRule
from fastml_kernels.runtime import SERIAL
from tests.reference import neural_network as naive

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
close = np.testing.assert_allclose


def classes(n=250, n_classes=3):
    return make_classification(n, 9, n_informative=6, n_classes=n_classes, random_state=0)


def summed(layers, X, targets, unit, output, weights=None, **noise):
    """Return the kernel's summed loss, and its gradient in the weights and then the biases."""
    network = make_network(*zip(*layers, strict=True), unit, output)
    trainer = make_trainer(network, X, targets, weights, batch_size=29)
    loss, _ = run_epoch(SERIAL, trainer, UpdateRule(SUM), np.arange(X.shape[0]), **noise)
    matrices, biases = split_parameters(network, trainer.means)
    return loss, matrices + biases


@pytest.mark.portable
@pytest.mark.parametrize("unit", naive.UNITS)
@pytest.mark.parametrize("output", ["identity", "logistic", "softmax", "exp"])
def test_loss_and_gradient_match_numpy(unit, output):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(70, 9)), rng.integers(0, 3, 70), rng.random(70)
    layers, Y = naive.initial([9, 150, 17, 3]), np.eye(3)[y]
    loss, got = summed(layers, X, y[:, None] if output == "softmax" else Y, unit, output, weights)
    want, gradient = naive.loss_and_gradient(layers, X, Y, unit, output, 0, weights=weights)
    close(loss / weights.sum(), want)
    for mine, theirs in zip(got, [g[k] for k in (0, 1) for g in gradient], strict=True):
        close(mine / weights.sum(), theirs, atol=1e-12)


@pytest.mark.parametrize("unit", naive.UNITS)
@pytest.mark.parametrize("noise", [{}, {"dropout": 0.3, "input_noise": 0.2}], ids=str)
def test_gradient_matches_finite_differences(unit, noise):
    X, y = classes(40)
    layers, rest = naive.initial([9, 6, 5, 3]), (X, y[:, None], unit, "softmax")
    gradient = summed(layers, *rest, **noise)[1]
    for array, slopes in zip([part[k] for k in (0, 1) for part in layers], gradient, strict=True):
        for index in list(np.ndindex(array.shape))[::4]:
            losses, before = [], array[index]
            for step in 1e-6, -1e-6, 0:
                array[index] = before + step
                losses.append(summed(layers, *rest, **noise)[0])
            close((losses[0] - losses[1]) / 2e-6, slopes[index], atol=1e-5)


def test_dropout_and_noise_are_unbiased():
    """With identity units and zero targets, the output bias's gradient is the summed output."""
    layers = [(np.ones((2, 5)), np.zeros(5)), (np.ones((5, 1)), np.zeros(1))]
    rest = np.ones((100_000, 2)), np.zeros((100_000, 1)), "identity", "identity"
    for noise, variance in ({"dropout": 0.25}, 20 / 3), ({"input_noise": 0.5}, 12.5):
        loss, gradient = summed(layers, *rest, **noise)
        mean = gradient[-1][0] / 100_000
        close(mean, 10, rtol=0.005)
        close(2 * loss / 100_000 - mean**2, variance, rtol=0.02)


def test_dropout_and_noise_are_off_in_predict():
    X, y = classes()
    model = MLPRegressor(dropout=0.5, input_noise=1.0, max_iter=3, random_state=0).fit(X, y)
    layers = list(zip(model.coefs_, model.intercepts_, strict=True))
    close(model.predict(X), naive.forward(layers, X)[-1][:, 0])
    assert model.loss_ != MLPRegressor(max_iter=3, random_state=0).fit(X, y).loss_


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "tanh", "solver": "sgd", "learning_rate": "invscaling"},
        {"activation": "logistic", "solver": "sgd", "nesterovs_momentum": False, "alpha": 0.1},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 2},
        {"early_stopping": True, "n_iter_no_change": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("task", ["binary", "classes", "labels", "values", "counts"])
def test_follows_scikit_learn_step_for_step(options, task):
    X, y = classes(n_classes=2 if task == "binary" else 3)
    if task == "labels":
        y = make_multilabel_classification(250, random_state=0)[1]
    name = "MLPRegressor" if task in ("values", "counts") else "MLPClassifier"
    options = options | {"hidden_layer_sizes": (12, 7), "batch_size": 64, "max_iter": 15}
    options |= {"loss": "poisson"} if task == "counts" else {}
    weights = np.linspace(0.5, 2, 250)
    ours, theirs = (
        kind(random_state=1, **options).fit(X, y, sample_weight=weights)
        for kind in (globals()[name], getattr(peer, name))
    )
    close(ours.loss_curve_, theirs.loss_curve_, rtol=1e-6)
    method = "predict" if name == "MLPRegressor" else "predict_proba"
    close(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_partial_fit_goes_on_where_it_stopped():
    X, y = classes()
    whole = MLPClassifier(shuffle=False, max_iter=3, random_state=0).fit(X, y)
    model = MLPClassifier(shuffle=False, random_state=0)
    for _ in range(3):
        model = copy.deepcopy(model.partial_fit(X, y, classes=[0, 1, 2]))
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))
    assert model.partial_fit(X[y == 1], y[y == 1]).classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="not among"):
        model.partial_fit(X, y + 1)


def test_lbfgs_solves_a_convex_case():
    X, y = classes()
    options = {"solver": "lbfgs", "tol": 1e-9, "random_state": 0, "hidden_layer_sizes": ()}
    ridge = peer_linear.Ridge(alpha=5).fit(X, y)
    close(MLPRegressor(alpha=5, **options).fit(X, y).predict(X), ridge.predict(X), atol=1e-3)
    lasso = peer_linear.Lasso(alpha=0.1, tol=1e-10).fit(X, y)
    coef = MLPRegressor(alpha=0, alpha_l1=25, **options).fit(X, y).coefs_[0][:, 0]
    close(X @ coef, X @ lasso.coef_, atol=1e-3)
    assert (coef == 0).any()


def test_l1_enters_the_steps():
    X, y = classes()
    model = MLPClassifier((8,), alpha_l1=2.0, shuffle=False, random_state=0)
    model.partial_fit(X, y, classes=[0, 1, 2])
    layers = copy.deepcopy(list(zip(model.coefs_, model.intercepts_, strict=True)))
    model.set_params(warm_start=True, max_iter=4).fit(X, y)
    close(model.loss_curve_[1:], naive.train_with_adam(layers, X, np.eye(3)[y], 4, l1=2.0))


def test_initialisations():
    X, y = np.random.default_rng(0).normal(size=(20, 200)), np.arange(20) % 2
    for init, deviation in ("glorot", np.sqrt(2 / 300)), ("he", 0.1), ("zeros", 0):
        model = MLPClassifier(init=init, max_iter=1, learning_rate_init=1e-9, random_state=0)
        close(model.fit(X, y).coefs_[0].std(), deviation, rtol=0.03)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_early_stopping_keeps_the_best_on_the_given_rows(solver):
    X, y = classes(400)
    labels = np.array(["a", "b", "c"])[y]
    model = MLPClassifier(solver=solver, early_stopping=True, n_iter_no_change=4, random_state=0)
    model.fit(X[:300], labels[:300], X_val=X[300:], y_val=labels[300:])
    assert model.n_iter_ == len(model.validation_scores_) < 200
    assert model.score(X[300:], labels[300:]) == max(model.validation_scores_)
    with pytest.raises(ValueError, match="early_stopping=True"):
        MLPClassifier().fit(X, y, X_val=X, y_val=y)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_rows_give_the_dense_network(solver):
    X, y = classes()
    X = np.hstack([X * (np.abs(X) > 1)] * 9)
    model = MLPClassifier((20,), solver=solver, max_iter=5, random_state=0)
    want = model.fit(X, y).predict_proba(X)
    close(model.fit(scipy.sparse.coo_array(X), y).predict_proba(scipy.sparse.csc_array(X)), want)
    with pytest.raises(ValueError, match="input_noise"):
        MLPClassifier(input_noise=0.1).fit(scipy.sparse.csr_array(X), y)


def test_float32_stays_float32():
    X, y = classes()
    model = MLPClassifier(max_iter=5, random_state=0)
    want, got = (model.fit(A, y).predict_proba(A) for A in (X, X.astype(np.float32)))
    assert got.dtype == model.coefs_[0].dtype == np.float32
    close(got, want, atol=1e-3)


def test_extreme_scores_and_divergence():
    X, y = classes()
    for labels in y, y > 0:
        model = MLPClassifier(max_iter=2, random_state=0).fit(X, labels)
        close(model.predict_proba(X * 1e100).sum(axis=1), 1)
        assert np.isfinite(model.predict_log_proba(X * 1e100)).all()
    model = MLPRegressor(solver="sgd", learning_rate_init=10.0, random_state=0)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X * 1e3, y)
    assert not hasattr(model, "coefs_")


def test_one_row_gets_the_answer_of_many():
    X, y = classes()
    for kind, targets in (MLPClassifier, y), (MLPClassifier, y > 0), (MLPRegressor, X[:, :2]):
        model = kind(max_iter=2, random_state=0).fit(X, targets)
        close([model.predict(row[None])[0] for row in X], model.predict(X))
        with pytest.raises(ValueError, match="NaN"):
            model.predict(X[:1] * np.nan)


@pytest.mark.parametrize("options", [{"batch_size": 300, "dropout": 0.1}, {"solver": "lbfgs"}])
@pytest.mark.parametrize("width", [30, 300])  # threads share parts of the gradient, or values
def test_threads_change_no_bit(options, width):
    X, y = classes(700)
    one, two = (
        MLPClassifier((width, width), max_iter=2, random_state=0, n_jobs=n, **options).fit(X, y)
        for n in (1, 2)
    )
    np.testing.assert_array_equal(one.predict_proba(X), two.predict_proba(X))


def test_one_class():
    X, _ = classes()
    model = MLPClassifier(max_iter=2).fit(X, ["a"] * 250)
    assert set(model.predict(X)) == {"a"}
    np.testing.assert_array_equal(model.predict_proba(X), np.ones((250, 1)))


def test_edited_weights_are_used_or_refused():
    X, y = classes()
    model = MLPRegressor(max_iter=1).fit(X, y)
    before = model.predict(X)
    model.intercepts_[-1] += 1
    close(model.predict(X), before + 1)
    model.coefs_[0] = model.coefs_[0][:, :-1]
    with pytest.raises(ValueError, match="form a network"):
        model.predict(X)


@pytest.mark.parametrize("options", [{}, {"penalty": "l2", "alpha": 0.01, "eta0": 0.5}], ids=str)
def test_perceptron_follows_the_classic_rule(options):
    X, y = classes()
    ours, theirs = (
        kind(shuffle=False, max_iter=4, tol=None, **options).fit(X, y)
        for kind in (Perceptron, peer_linear.Perceptron)
    )
    close(ours.coef_, theirs.coef_, atol=1e-9)
    close(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert Perceptron().get_params() == peer_linear.Perceptron().get_params()
    assert not hasattr(ours, "predict_proba")
