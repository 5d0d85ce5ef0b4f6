import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from fastml.linear_model import LogisticRegression, LogisticRegressionCV
from tests.reference import linear as naive

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def classes_of(y, n_classes):
    return np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))


def objective(model, X, codes, weights=None):
    fitted = model.coef_, model.intercept_
    return naive.logistic_objective(X, codes, *fitted, model.C, model.l1_ratio, weights)


def violation(model, X, codes, weights):
    """Return the largest subgradient for each unit of weight, on standardised columns."""
    slopes = naive.logistic_slopes(X, codes, model.coef_, model.intercept_) * weights[:, None]
    strengths = model.l1_ratio / model.C, (1 - model.l1_ratio) / model.C
    least = naive.least_subgradient(slopes.T @ (X - X.mean(axis=0)), model.coef_, *strengths)
    return np.abs(np.append(least / (X.std(axis=0) + 1e-3), slopes.sum(axis=0))).max() / len(X)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_default_fit_reaches_the_optimum(awkward, n_classes):
    X, y, weights = awkward
    codes = classes_of(y, n_classes)
    model = LogisticRegression().fit(X, codes, sample_weight=weights)
    best = naive.logistic(X, codes, weights=weights)
    least = naive.logistic_objective(X, codes, *best, weights=weights)
    assert objective(model, X, codes, weights) == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_l1_meets_the_optimality_conditions(awkward, n_classes, l1_ratio):
    X, y, weights = awkward
    codes = classes_of(y, n_classes)
    model = LogisticRegression(C=0.3, l1_ratio=l1_ratio, tol=1e-7).fit(X, codes, weights)
    assert violation(model, X, codes, weights) < 1e-5


@pytest.mark.parametrize(("name", "label"), [("spam", "type"), ("diabetes", -1)])
def test_converges_on_real_tables_in_raw_units(table, name, label):
    frame = table(name)
    label = frame.columns[label] if label == -1 else label
    X, codes = frame.drop(columns=label).to_numpy(float), frame[label].factorize(sort=True)[0]
    least = naive.logistic_objective(X, codes, *naive.logistic(X, codes))
    assert objective(LogisticRegression().fit(X, codes), X, codes) == pytest.approx(least, rel=1e-8)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_long_table_with_a_rare_column_is_solved_from_samples(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80_000, 12)) * np.logspace(-1, 3, 12)
    X[:, 0] = 1e3 * (rng.random(len(X)) < 2e-4)
    codes = classes_of(X[:, 3] + X[:, 0] / 1e3 + rng.logistic(size=len(X)), n_classes)
    model = LogisticRegression().fit(X, codes)
    least = naive.logistic_objective(X, codes, *naive.logistic(X, codes, n_steps=8))
    assert objective(model, X, codes) == pytest.approx(least, rel=3e-8)


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0.0), (2, 1.0), (3, 0.0), (3, 0.5)])
def test_many_sparse_columns_reach_the_optimum(n_classes, l1_ratio):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((1000, 2400), density=0.01, rng=rng, format="csr")
    X = X.multiply(np.logspace(-1, 1, 2400)).tocsr()
    codes = classes_of(X @ rng.normal(size=2400), n_classes)
    model = LogisticRegression(l1_ratio=l1_ratio, tol=1e-6).fit(X, codes)
    assert violation(model, X.toarray(), codes, np.ones(1000)) < 1e-4


@pytest.mark.parametrize("correlation", [0, 30])
def test_a_wide_table_is_solved_with_or_without_its_costly_hessian(correlation):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 600)) + correlation * rng.normal(size=(200, 60)).repeat(10, axis=1)
    codes = classes_of(X[:, 0] + X[:, 1] + 20 * rng.normal(size=200), 2)
    least = naive.logistic_objective(X, codes, *naive.logistic(X, codes, n_steps=20))
    assert objective(LogisticRegression().fit(X, codes), X, codes) == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("C", [1e6, np.inf])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_give_finite_weights(plain, C, n_classes):
    X = plain[0]
    codes = classes_of(X[:, 0], n_classes)
    model = LogisticRegression(C=C).fit(X, codes)
    assert_array_equal(model.predict(X), codes)
    assert np.isfinite(model.predict_log_proba(X)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"class_weight": {1: 4.0}, "C": 0.05},
        {"fit_intercept": False},
        {"solver": "liblinear", "intercept_scaling": 0.3},
    ],
)
def test_agrees_with_scikit_learn(plain, options):
    X, y, weights = plain
    ours, theirs = (
        cls(tol=1e-10, **options).fit(X, y > 1, sample_weight=weights)
        for cls in (LogisticRegression, peer.LogisticRegression)
    )
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_penalty_overrules_the_ratio(plain):
    X, y, _ = plain
    for penalty, same in ("l1", {"l1_ratio": 1.0}), (None, {"C": np.inf}):
        named, other = LogisticRegression(penalty), LogisticRegression(**same)
        assert_array_equal(named.fit(X, y > 0).coef_, other.fit(X, y > 0).coef_)


def test_too_few_iterations_are_reported_and_a_warm_start_goes_on(plain):
    X, y, _ = plain
    cold = LogisticRegression().fit(X, y > 0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LogisticRegression(max_iter=2, warm_start=True).fit(X, y > 0)
    assert model.n_iter_ == 2
    assert model.set_params(max_iter=100).fit(X, y > 0).n_iter_ < cold.n_iter_
    assert_allclose(model.coef_, cold.coef_, atol=1e-6)


def test_values_whose_squares_overflow_are_refused(plain):
    with pytest.raises(ValueError, match="Rescale"):
        LogisticRegression().fit(plain[0] * 1e200, plain[1] > 0)


def test_one_row_gets_the_answer_of_many(plain):
    X, y, _ = plain
    for n_classes in 2, 5:
        model = LogisticRegression().fit(X, classes_of(y, n_classes))
        many = np.tile(X, (13, 1))
        for method in model.predict, model.decision_function, model.predict_proba:
            for table in many, np.asfortranarray(many):
                assert_allclose(method(X[-1:]), method(table)[-1:], atol=1e-13)
        assert_array_equal(model.predict(X), model.sparsify().predict(X))


def test_edited_coefficients_of_the_wrong_shape_are_refused(plain):
    X, y, _ = plain
    model = LogisticRegression().fit(X, y > 0)
    model.coef_ = model.coef_[:, :3].copy()
    with pytest.raises(ValueError, match="coefficients"):
        model.predict(X[:1])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"scoring": "accuracy"}, {"refit": False}])
def test_search_agrees_with_scikit_learn(plain, n_classes, options):
    X, y, _ = plain
    settings = {"Cs": [1.0, 0.001, 0.03], "cv": 3, "tol": 1e-10, "l1_ratios": (0.0,)}
    settings |= {"scoring": "neg_log_loss", "use_legacy_attributes": False, **options}
    ours, theirs = (
        cls(**settings).fit(X, classes_of(y, n_classes))
        for cls in (LogisticRegressionCV, peer.LogisticRegressionCV)
    )
    for name in "C_", "scores_", "coefs_paths_", "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_search_scores_folds_that_lack_a_class(n_classes):
    warnings.simplefilter("ignore", ConvergenceWarning)  # a fold of one class has no minimum
    labels = np.repeat(["a", "b", "c"][:n_classes], 2)
    model = LogisticRegressionCV(Cs=2, cv=KFold(n_classes), scoring="neg_brier_score")
    assert np.isfinite(model.fit(np.arange(len(labels))[:, None], labels).scores_).all()
