import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn import ensemble as foreign
from sklearn.base import is_classifier
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import validation_curve
from sklearn.pipeline import make_pipeline

from fastml import ensemble
from fastml.diagnostics import complexity_curve, learning_curve
from fastml.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge
from fastml.metrics import pairwise_distances
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor
from fastml.preprocessing import StandardScaler

COUNTS, PENALTIES = [7, 1, 4, 4, 2], np.geomspace(30, 0.01, 18)
LOGISTIC = LogisticRegression(tol=1e-10)
SWEPT = [
    (KNeighborsClassifier(), "n_neighbors", COUNTS),
    (
        KNeighborsClassifier(weights=lambda d: 1 + d.max(1, keepdims=True) - d),
        "n_neighbors",
        COUNTS,
    ),
    (KNeighborsRegressor(weights="distance"), "n_neighbors", COUNTS),
    (ensemble.RandomForestClassifier(random_state=0), "n_estimators", COUNTS),
    (ensemble.RandomForestRegressor(random_state=0), "n_estimators", COUNTS),
    (ensemble.BaggingClassifier(max_features=3, random_state=0), "n_estimators", COUNTS),
    (ensemble.BaggingClassifier(LOGISTIC, voting="hard", random_state=0), "n_estimators", COUNTS),
    (ensemble.AdaBoostClassifier(random_state=0), "n_estimators", COUNTS),
    (ensemble.HistGradientBoostingClassifier(), "max_iter", COUNTS),
    (foreign.GradientBoostingRegressor(random_state=0), "n_estimators", COUNTS),
    (Ridge(), "alpha", PENALTIES),
    (Lasso(tol=1e-12, fit_intercept=False), "alpha", PENALTIES),
    (ElasticNet(tol=1e-12), "alpha", PENALTIES),
    (LOGISTIC, "C", PENALTIES[::4]),
    (make_pipeline(StandardScaler(), Ridge()), "ridge__alpha", PENALTIES),
]


def data(model, n_rows=150):
    if not is_classifier(model):
        X, y = make_regression(n_rows, 5, noise=20, random_state=0)
        return X + 3, y
    X, y = make_classification(n_rows, 5, n_informative=3, n_classes=3, random_state=0)
    return X, np.array(["ant", "bee", "cat"])[y]


def refitted(model, X, y, name, values, scoring):
    options = {"scoring": scoring, "cv": 2, "error_score": "raise"}
    return np.array(validation_curve(model, X, y, param_name=name, param_range=values, **options))


@pytest.mark.parametrize(("model", "name", "values"), SWEPT, ids=lambda x: type(x).__name__)
def test_one_fit_gives_what_separate_fits_do(model, name, values, monkeypatch):
    monkeypatch.setattr("fastml.diagnostics._curves._refit", None)
    X, y = data(model)
    curve = complexity_curve(model, X, y, name, values, cv=2)
    if is_classifier(model):
        want = 1 - refitted(model, X, y, name, values, "accuracy")
    else:
        want = -refitted(model, X, y, name, values, "neg_mean_squared_error")
    np.testing.assert_allclose([curve.train, curve.validation], want, rtol=1e-5, atol=1e-9)
    assert curve.best_value == values[curve.validation.mean(axis=1).argmin()]
    if is_classifier(model):
        for scoring, sign, labels in ("neg_log_loss", -1, y), ("roc_auc", 1, y == "bee"):
            curve = complexity_curve(model, X, labels, name, values, cv=2, scoring=scoring)
            want = sign * refitted(model, X, labels, name, values, scoring)
            np.testing.assert_allclose([curve.train, curve.validation], want, rtol=1e-5, atol=1e-9)
            assert curve.lower_is_better == (sign < 0)


@pytest.mark.parametrize(("model", "name", "values"), [SWEPT[2], SWEPT[10], SWEPT[12]])
def test_several_targets(model, name, values):
    X, y = data(model)
    y = np.column_stack([y, 50 * X[:, 0]])
    curve = complexity_curve(model, X, y, name, values, cv=2, scoring="r2")
    want = refitted(model, X, y, name, values, "r2")
    np.testing.assert_allclose([curve.train, curve.validation], want, atol=1e-6)


def test_rounds_that_end_early_keep_their_last_answer():
    X = np.arange(20.0)[:, None] % 2
    curve = complexity_curve(ensemble.AdaBoostClassifier(), X, X[:, 0], "n_estimators", [1, 5, 9])
    assert curve.validation.shape == (3, 5) and not curve.validation.any()


def test_other_parameters_and_own_scorers_get_real_fits():
    model = KNeighborsClassifier()
    X, y = data(model)
    values = ["uniform", "distance", None]
    curve = complexity_curve(model, X, y, "weights", values, cv=2)
    want = 1 - refitted(model, X, y, "weights", values, "accuracy")
    np.testing.assert_allclose([curve.train, curve.validation], want)
    assert curve.values.tolist() == values
    curve = complexity_curve(
        model, X, y, "n_neighbors", COUNTS, scoring=lambda m, *_: m.n_neighbors
    )
    assert curve.train[:, 0].tolist() == COUNTS and curve.best_value == 7


def test_containers_give_one_curve():
    model = KNeighborsClassifier()
    X, y = data(model)
    want = complexity_curve(model, X, y, "n_neighbors", COUNTS).validation
    for table, labels in [
        (X.tolist(), y.tolist()),
        (pd.DataFrame(X, columns=list("abcde"), index=np.arange(150)[::-1]), pd.Series(y)),
        (pl.DataFrame(X), pl.Series(y)),
        (scipy.sparse.coo_matrix(X), y),
    ]:
        got = complexity_curve(model, table, labels, "n_neighbors", COUNTS).validation
        np.testing.assert_array_equal(got, want)
    model = KNeighborsClassifier(metric="precomputed")
    got = complexity_curve(model, pairwise_distances(X), y, "n_neighbors", COUNTS).validation
    np.testing.assert_array_equal(got, want)


def test_learning_curve_ends_at_the_cross_validated_error():
    X, y = data(Ridge())
    curve = learning_curve(Ridge(), X, y, cv=2, train_sizes=[1.0, 0.12])
    want = -refitted(Ridge(), X, y, "alpha", [1.0], "neg_mean_squared_error")[:, 0]
    assert curve.values.tolist() == [9, 75]
    np.testing.assert_allclose([curve.train[-1], curve.validation[-1]], want)
    assert curve.validation[0].mean() > curve.validation[1].mean()


def test_subsets_of_sorted_rows_keep_every_class_and_its_share():
    y, seen = np.repeat([0, 1, 2], [150, 46, 4]), []

    def record(model, X, y):
        seen.append(model.class_prior_)
        return 0.0

    learning_curve(DummyClassifier(), y[:, None], y, cv=2, train_sizes=[3, 50], scoring=record)
    assert all(len(prior) == 3 for prior in seen)
    np.testing.assert_allclose(seen[2], [0.75, 0.23, 0.02], atol=0.011)


def test_groups_stay_on_one_side():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(200) // 5)
    X, y = rng.normal(size=(40, 5))[groups], rng.integers(0, 2, 40)[groups]
    curve = complexity_curve(KNeighborsClassifier(), X, y, "n_neighbors", [1], groups=groups)
    assert curve.validation.mean() > 0.25


def test_bad_input_is_named():
    X, y = data(Ridge())
    for options, message in [
        ({"train_sizes": [0.5, 2.0]}, "train_sizes"),
        ({"train_sizes": [121]}, "from 1 to 120"),
        ({"scoring": ["r2"]}, "scoring"),
    ]:
        with pytest.raises(ValueError, match=message):
            learning_curve(Ridge(), X, y, **options)
    for arguments, message in [
        ((X, y[1:], "alpha", [1]), "inconsistent numbers"),
        ((X, y, "alhpa", [1]), "alhpa"),
        ((X, y, "alpha", []), "at least one value"),
        ((X, y, "alpha", [1, -1]), "alpha"),
        ((np.where(X > 5, np.nan, X), y, "alpha", [1, 2]), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            complexity_curve(Ridge(), *arguments)
