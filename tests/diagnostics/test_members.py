import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn import ensemble as foreign
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from fastml import ensemble
from fastml.diagnostics import (
    binomial_majority,
    majority_accuracy,
    member_diversity,
    variance_split,
)
from fastml.ensemble.combine import error_covariance
from fastml.linear_model import LogisticRegression
from fastml.neighbors import KNeighborsClassifier
from fastml.preprocessing import StandardScaler

NAMED = [("near", KNeighborsClassifier()), ("gone", "drop"), ("line", LogisticRegression())]


def classes():
    X, y = make_classification(300, 5, n_informative=3, n_classes=3, random_state=0)
    X, y = pd.DataFrame(X, columns=list("abcde")), np.array([2, 0, 7])[y]
    return (X[:150], y[:150]), (X[150:], y[150:])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(6, min_samples_leaf=3),
        ensemble.BaggingClassifier(KNeighborsClassifier(), 6, max_features=3),
        ensemble.VotingClassifier(NAMED, voting="soft"),
        make_pipeline(StandardScaler(), ensemble.RandomForestClassifier(4)),
        foreign.RandomForestClassifier(4),
        foreign.BaggingClassifier(n_estimators=4, max_features=3),
        foreign.VotingClassifier(NAMED, voting="soft"),
    ],
)
def test_parts_add_up_to_the_ensemble_s_brier_score(model):
    train, (X, y) = classes()
    proba = model.fit(*train).predict_proba(X)
    brier = ((proba - (y[:, None] == model.classes_)) ** 2).sum(axis=1).mean()
    split, pairs = variance_split(model, X, y), member_diversity(model, X, y)
    for got in split.measured[-1], split.expected[-1], pairs.error_covariance.mean():
        assert got == pytest.approx(brier)
    apart = ~np.eye(len(pairs.names), dtype=bool)
    assert split.shared == pytest.approx(pairs.error_covariance[apart].mean())
    assert pairs.names in (["near", "line"], list(range(len(split.sizes))))


def test_pairs_of_regressors_in_blocks(monkeypatch):
    monkeypatch.setattr("fastml.diagnostics._diversity._HELD_VALUES", 150)
    X, y = make_regression(200, 5, noise=20, bias=1e9, random_state=0)
    forest = ensemble.RandomForestRegressor(4).fit(X[:100], y[:100])
    X, y = X[100:], y[100:]
    each = np.array([tree.predict(X) for tree in forest.estimators_])
    found = member_diversity(forest, X, y)
    np.testing.assert_allclose(found.error_covariance, error_covariance(each, y))
    np.testing.assert_allclose(found.disagreement, ((each[:, None] - each) ** 2).mean(axis=2))
    with pytest.raises(ValueError, match="needs classifiers"):
        majority_accuracy(forest, X, y)


@pytest.mark.parametrize("kind", [ensemble.AdaBoostClassifier, foreign.AdaBoostClassifier])
def test_votes_follow_their_definitions(kind):
    (X0, y0), (X, y) = classes()
    model, X, y = kind(n_estimators=6).fit(X0.to_numpy(), y0), X.to_numpy(), np.append(y[:-1], 99)
    each = np.array([member.predict(X) for member in model.estimators_])
    pairs, found = member_diversity(model, X, y), majority_accuracy(model, X, y)
    np.testing.assert_allclose(pairs.disagreement, (each[:, None] != each).mean(axis=2))
    np.testing.assert_allclose(found.member_accuracy, (each == y).mean(axis=1))
    for size in found.sizes:
        right = (each[:size] == y).sum(axis=0)
        votes = (each[:size, :, None] == model.classes_).sum(axis=0)
        most = votes.max(axis=1)
        shared = (right == most) / (votes == most[:, None]).sum(axis=1)
        assert found.plurality[size - 1] == pytest.approx(shared.mean())
        majority = (2 * right > size).mean() + (2 * right == size).mean() / 2
        assert found.measured[size - 1] == pytest.approx(majority)


def test_independent_members_reach_the_binomial_accuracy():
    X, y = np.zeros((5000, 1)), np.ones(5000, int)
    train = X[:10], np.repeat([0, 1], [3, 7])
    models = [DummyClassifier(strategy="stratified", random_state=s).fit(*train) for s in range(11)]
    found = majority_accuracy(models, X, y)
    np.testing.assert_allclose(found.measured, found.independent, atol=0.015)
    assert majority_accuracy(models[:1] * 11, X, y).measured[-1] < 0.72
    n = np.arange(1, 30)
    want = binom.sf(n // 2, n, 0.7) + (n % 2 == 0) * binom.pmf(n // 2, n, 0.7) / 2
    np.testing.assert_allclose(binomial_majority(0.7, n), want)


def test_what_is_no_ensemble_is_refused():
    train, test = classes()
    with pytest.raises(NotFittedError):
        variance_split(ensemble.RandomForestClassifier(), *test)
    for model in DummyClassifier(), foreign.GradientBoostingClassifier(n_estimators=3):
        with pytest.raises(ValueError, match="two or more members"):
            variance_split(model.fit(*train), *test)
    for arguments in (1.5, 3), (0.5, 0), (0.5, 2.5):
        with pytest.raises(ValueError, match="must"):
            binomial_majority(*arguments)
