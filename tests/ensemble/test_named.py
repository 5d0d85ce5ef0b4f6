"""Voting, model averaging and stacking."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse as sp
from sklearn import ensemble as peer
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_multilabel_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastml import ensemble
from fastml.ensemble import combine

X, CODES = make_classification(240, 6, n_informative=4, n_classes=3, random_state=0)
LABELS = np.array(["ant", "bee", "cat"])[CODES]
XR, VALUES = make_regression(240, 4, noise=20, random_state=0)
CLASSIFIERS = [("lr", LogisticRegression()), ("nb", GaussianNB()), ("knn", KNeighborsClassifier())]
REGRESSORS = [("ridge", Ridge(300)), ("tree", DecisionTreeRegressor(max_depth=4, random_state=0))]


def held_out(members, X, y, method):
    return np.array([cross_val_predict(member, X, y, method=method) for _, member in members])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("VotingClassifier", {"weights": [1, 2, 1]}),
        ("VotingClassifier", {"voting": "soft", "weights": [3, 1, 2]}),
        ("VotingRegressor", {"weights": [1, 2]}),
        ("StackingClassifier", {"final_estimator": GaussianNB()}),
        ("StackingClassifier", {"final_estimator": GaussianNB(), "stack_method": "predict"}),
        ("StackingRegressor", {"final_estimator": Ridge(), "passthrough": True}),
    ],
)
def test_agrees_with_scikit_learn(name, params):
    members, data = (CLASSIFIERS, (X, CODES)) if "Class" in name else (REGRESSORS, (XR, VALUES))
    ours, theirs = (getattr(lib, name)(members, **params).fit(*data) for lib in (ensemble, peer))
    for method in "predict", "transform", "predict_proba":
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(ours, method):
            got, want = (getattr(model, method)(data[0]) for model in (ours, theirs))
            np.testing.assert_allclose(got, want, atol=1e-9)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


def test_weights_are_learnt_out_of_fold():
    votes = held_out(CLASSIFIERS, X, LABELS, "predict")
    model = ensemble.VotingClassifier(CLASSIFIERS, weights="accuracy").fit(X, LABELS)
    np.testing.assert_allclose(model.weights_, combine.accuracy_weights(votes, LABELS))
    model.set_params(voting="soft", weights="covariance").fit(X, LABELS)
    assert model.weights_.min() >= 0 and model.predict_proba(X).min() >= 0
    values = held_out(REGRESSORS, XR, VALUES, "predict")
    for rule in "inverse_variance", "covariance":
        model = ensemble.VotingRegressor(REGRESSORS, weights=rule).fit(XR, VALUES)
        want = getattr(combine, f"{rule}_weights")(values, VALUES)
        np.testing.assert_allclose(model.predict(XR), model.transform(XR) @ want)
    members = [member for _, member in REGRESSORS]
    np.testing.assert_allclose(combine.out_of_fold_predictions(members, XR, VALUES)[0], values)


def test_bayesian_weights_are_prior_times_held_out_likelihood():
    members = CLASSIFIERS[:2]
    given = held_out(members, X, LABELS, "predict_proba")[:, np.arange(240), CODES]
    want = [1, 4] * given.prod(axis=1) ** (1 / 20)
    model = ensemble.BayesianAveragingClassifier(members, prior=[1, 4], temperature=20).fit(
        X, LABELS
    )
    np.testing.assert_allclose(model.weights_, want / want.sum())
    each = [member.predict_proba(X) for member in model.estimators_]
    np.testing.assert_allclose(model.predict_proba(X), np.average(each, axis=0, weights=want))


def test_a_bayesian_regressor_knows_its_error():
    inputs, y = make_regression(2000, 4, noise=20, random_state=1)
    model = ensemble.BayesianAveragingRegressor(REGRESSORS).fit(inputs[:1000], y[:1000])
    mean, spread = model.predict(inputs[1000:], return_std=True)
    assert ((y[1000:] - mean) / spread).std() == pytest.approx(1, abs=0.15)


def test_no_label_leaks_into_its_own_features():
    noise, memoriser = np.random.default_rng(0).normal(size=240), [("nn", KNeighborsRegressor(1))]
    stack = ensemble.StackingRegressor(memoriser, Ridge()).fit(XR, noise)
    assert abs(stack.final_estimator_.coef_[0]) < 0.2
    with pytest.raises(ValueError, match="leaks"):
        stack.set_params(cv=[(np.arange(200), np.arange(190, 240))]).fit(XR, noise)


def test_time_series_splits_train_the_final_estimator_on_covered_rows():
    cv = TimeSeriesSplit(3)
    stack = ensemble.StackingRegressor([("ridge", Ridge())], Ridge(), cv=cv, passthrough=True)
    past = [Ridge().fit(XR[a], VALUES[a]).predict(XR[b]) for a, b in cv.split(XR)]
    want = Ridge().fit(np.column_stack([np.concatenate(past), XR[60:]]), VALUES[60:])
    np.testing.assert_allclose(stack.fit(XR, VALUES).final_estimator_.coef_, want.coef_)


@pytest.mark.parametrize("member", [GaussianNB(), RidgeClassifier(class_weight={"ant": 2})])
def test_a_class_missing_from_a_fold_shifts_no_column(member):
    codes = np.repeat([0, 1, 2, 1, 2, 1, 2], [4, 18, 18, 20, 20, 20, 20])
    inputs = np.eye(3)[codes] + np.random.default_rng(0).normal(size=(120, 3)) / 50
    stack = ensemble.StackingClassifier([("m", member)], KNeighborsClassifier(1), cv=KFold(3))
    features = stack.fit(inputs, np.array(["ant", "bee", "cat"])[codes]).final_estimator_._fit_X
    np.testing.assert_array_equal(features.argmax(axis=1)[4:], codes[4:])


@pytest.mark.parametrize("kind", ["Voting", "BayesianAveraging", "Stacking"])
def test_class_weight_names_the_users_labels(kind):
    tree = DecisionTreeClassifier(class_weight={1: 1.0, 2: 9.0})
    model = getattr(ensemble, f"{kind}Classifier")([("tree", tree)])
    model.fit(np.zeros((40, 1)), np.repeat([1, 2], [30, 10]))
    np.testing.assert_allclose(model.estimators_[0].predict_proba([[0]]), [[0.25, 0.75]])


def test_prefit_members_are_used_as_they_are():
    members = [(name, sklearn.clone(m).fit(XR[:120], VALUES[:120])) for name, m in REGRESSORS]
    stack = ensemble.StackingRegressor(members, ensemble.ConvexBlendRegressor(), cv="prefit")
    stack.fit(XR[120:], VALUES[120:])
    assert stack.estimators_[0] is members[0][1]
    want = combine.convex_weights([m.predict(XR[120:]) for _, m in members], VALUES[120:])
    np.testing.assert_allclose(stack.final_estimator_.weights_, want)


def test_stacks_nest_and_blend():
    upper = ensemble.StackingClassifier(CLASSIFIERS[:2], ensemble.ConvexBlendClassifier(), cv=3)
    for y in LABELS, CODES == 0:
        stack = ensemble.StackingClassifier(CLASSIFIERS, upper, cv=3).fit(X, y)
        assert stack.final_estimator_.final_estimator_.weights_.sum() == pytest.approx(1)
        np.testing.assert_allclose(stack.predict_proba(X).sum(axis=1), 1)
        assert stack.score(X, y) > 0.75


def test_a_gated_blend_beats_fixed_weights_where_members_specialise():
    y = np.where(XR[:, 0] > 0, 3 * XR[:, 1], 3 * XR[:, 2])
    members = [
        (f"x{j}", make_pipeline(make_column_transformer(("passthrough", [j])), Ridge()))
        for j in (1, 2)
    ]
    fixed = ensemble.StackingRegressor(members, ensemble.ConvexBlendRegressor()).fit(XR, y)
    gated = ensemble.StackingRegressor(members, ensemble.GatedBlendRegressor(), passthrough=True)
    assert gated.fit(XR, y).score(XR, y) > fixed.score(XR, y) + 0.2
    with pytest.raises(ValueError, match="passthrough=True"):
        gated.set_params(passthrough=False).fit(XR, y)


def test_frames_sparse_rows_and_kernels_reach_the_members():
    frame = pd.DataFrame({"kind": LABELS, "x": X[:, 0]})
    reader = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"])), LogisticRegression()
    )
    assert ensemble.StackingClassifier([("m", reader)]).fit(frame, CODES).score(frame, CODES) == 1
    stack = ensemble.StackingRegressor(
        [("m", KNeighborsRegressor())], KNeighborsRegressor(), passthrough=True
    )
    want = stack.fit(XR, VALUES).predict(XR)
    np.testing.assert_allclose(stack.fit(sp.coo_array(XR), VALUES).predict(sp.csr_array(XR)), want)
    want = ensemble.StackingClassifier([("m", SVC(kernel="linear"))]).fit(X, CODES).predict(X)
    stack = ensemble.StackingClassifier([("m", SVC(kernel="precomputed"))]).fit(X @ X.T, CODES)
    np.testing.assert_array_equal(stack.predict(X @ X.T), want)


def test_several_labels_for_each_row():
    inputs, y = make_multilabel_classification(random_state=0)
    members = [("knn", KNeighborsClassifier()), ("ridge", RidgeClassifier())]
    ours, theirs = (
        lib.StackingClassifier(members, KNeighborsClassifier()).fit(inputs, y).predict(inputs)
        for lib in (ensemble, peer)
    )
    np.testing.assert_array_equal(ours, theirs)


def test_groups_dropped_members_and_routed_weights():
    model = ensemble.VotingRegressor(
        [*REGRESSORS, ("gone", "drop")], weights="covariance", cv=GroupKFold(3)
    )
    model.fit(XR, VALUES, groups=np.arange(240) % 7)
    assert len(model.weights_) == 2 and model.named_estimators_.gone == "drop"
    weights = np.linspace(0.1, 3, 240)
    with sklearn.config_context(enable_metadata_routing=True):
        members = [("m", Ridge().set_fit_request(sample_weight="w"))]
        got = ensemble.VotingRegressor(members).fit(XR, VALUES, w=weights).predict(XR)
    np.testing.assert_allclose(got, Ridge().fit(XR, VALUES, weights).predict(XR))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ensemble.VotingClassifier(CLASSIFIERS, weights=[0, 0, 0]), "all zero"),
        (ensemble.VotingClassifier(CLASSIFIERS, weights=[1, 2]), "each of the 3 estimators"),
        (ensemble.VotingClassifier([("svc", SVC())], voting="soft"), "no predict_proba"),
        (ensemble.VotingClassifier(REGRESSORS), "should be a classifier"),
        (ensemble.BayesianAveragingClassifier(CLASSIFIERS, prior=[1, -1, 1]), "negative"),
        (ensemble.StackingClassifier([]), "non-empty"),
        (ensemble.StackingClassifier([("a", "drop")]), "dropped"),
    ],
)
def test_bad_input_is_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, LABELS)


@pytest.mark.parametrize("kind", [ensemble.StackingClassifier, ensemble.StackingRegressor])
def test_passthrough_with_the_default_final_estimator(kind):
    inputs = np.random.default_rng(0).normal(size=(60, 3))
    model = kind([("linear", Ridge())], passthrough=True).fit(inputs, (inputs[:, 0] > 0) * 1)
    np.testing.assert_array_equal(model.transform(inputs)[:, 1:], inputs)
    assert model.final_estimator_.n_features_in_ == 4
