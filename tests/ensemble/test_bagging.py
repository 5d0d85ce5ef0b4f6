import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse as sp
from sklearn import ensemble as peer
from sklearn import linear_model as peer_linear
from sklearn.base import is_classifier
from sklearn.datasets import make_classification, make_regression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier as PeerNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from fastml import linear_model
from fastml.ensemble import BaggingClassifier, BaggingRegressor, _jobs
from fastml.ensemble._committee import Committee
from fastml.ensemble._paths import neighbors
from fastml.naive_bayes import GaussianNB as OwnBayes
from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.resample import linear, lockstep

X, CODES = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)
LABELS = np.array(["ant", "bee", "cat"])[CODES]
VALUES = X @ np.arange(6) + np.sin(3 * X[:, 0])
WEIGHTS = np.arange(200) % 4 / 2
QUERIES = np.vstack([X[:10], np.random.default_rng(0).normal(size=(30, 6))])
SAMPLINGS = [
    {"oob_score": True},
    {"max_features": 0.5, "bootstrap_features": True},
    {"bootstrap": False, "max_samples": 0.4, "max_features": 4, "oob_score": True},
    {"sampling": "disjoint", "n_estimators": 3},
    {"sampling": "blocks", "block_length": 9, "max_samples": 150},
]


def plain(member):
    """The same estimator without its fast path, which subclasses do not inherit."""
    return type("Plain", (type(member),), {})(**member.get_params())


def assert_paths_agree(
    member, inputs=X, queries=QUERIES, weights=None, atol=1e-9, y=None, **params
):
    kind = BaggingClassifier if is_classifier(member) else BaggingRegressor
    y = y if y is not None else LABELS if is_classifier(member) else VALUES
    fast, slow = (
        kind(own, **{"n_estimators": 20, "random_state": 0, **params}).fit(inputs, y, weights)
        for own in (member, plain(member))
    )
    assert type(fast._committees[0]) is not type(slow._committees[0]) is Committee
    fast = pickle.loads(pickle.dumps(fast))
    for method in "predict_proba", "decision_function" if is_classifier(member) else "predict":
        if hasattr(fast, method):
            want = getattr(slow, method)(queries, return_std=True)
            np.testing.assert_allclose(getattr(fast, method)(queries), want[0], atol=atol)
            np.testing.assert_allclose(
                getattr(fast, method)(queries, return_std=True), want, atol=atol
            )
    for name in {"oob_decision_function_", "oob_prediction_"} & vars(slow).keys():
        np.testing.assert_allclose(getattr(fast, name), getattr(slow, name), atol=atol)
    if type(queries) is np.ndarray:
        own = queries[:, fast.estimators_features_[-1]]
        method = next(
            m for m in ("predict_proba", "decision_function", "predict") if hasattr(member, m)
        )
        got, want = (getattr(model.estimators_[-1], method)(own) for model in (fast, slow))
        np.testing.assert_allclose(got, want, atol=atol)


@pytest.mark.parametrize("params", SAMPLINGS)
@pytest.mark.parametrize(
    "member",
    [
        DecisionTreeClassifier(max_features=2),
        DecisionTreeRegressor(min_samples_leaf=3),
        KNeighborsClassifier(),
        KNeighborsRegressor(weights="distance"),
    ],
    ids=repr,
)
def test_fast_paths_equal_separate_members(member, params):
    assert_paths_agree(member, **params)


@pytest.mark.parametrize(
    ("member", "params"),
    [
        (DecisionTreeClassifier(max_depth=3), {"voting": "hard", "sampling": "stratified"}),
        (DecisionTreeClassifier(class_weight="balanced", max_depth=3), {}),
        (DecisionTreeClassifier(class_weight={"ant": 3}, max_depth=3), {"bootstrap": False}),
        (DecisionTreeRegressor(min_samples_leaf=0.07), {"max_features": 3}),
        (DecisionTreeRegressor(monotonic_cst=[0, 0, -1, 0, 0, 1]), {"max_features": 3}),
        (KNeighborsClassifier(4, weights="distance", p=1), {"voting": "hard", "oob_score": True}),
        (KNeighborsClassifier(4), {"voting": "hard", "n_estimators": 70}),
        (KNeighborsRegressor(3, weights=np.exp), {"y": X[:, :2]}),
        (KNeighborsRegressor(3), {"y": X[:, :2], "oob_score": True}),
    ],
    ids=repr,
)
def test_fast_paths_keep_the_members_parameters_and_the_weights(member, params):
    assert_paths_agree(member, weights=WEIGHTS, **params)


@pytest.mark.parametrize("params", SAMPLINGS[:4])
@pytest.mark.parametrize(
    "member",
    [
        linear_model.LogisticRegression(tol=1e-8),
        linear_model.RidgeClassifier(class_weight="balanced"),
        linear_model.LinearRegression(),
        linear_model.Lasso(0.1, tol=1e-12, max_iter=10**5),
    ],
    ids=repr,
)
def test_linear_paths_equal_separate_members(member, params):
    noise = np.random.default_rng(1).normal(size=X.shape)
    assert_paths_agree(member, X + noise, weights=WEIGHTS, atol=1e-6, **params)


@pytest.mark.parametrize(
    ("options", "params"),
    [
        ({"class_weight": "balanced", "C": 0.1}, {"y": CODES == 0}),
        ({"class_weight": {"ant": 3}}, {"voting": "hard"}),
        ({"fit_intercept": False}, {"y": CODES == 0, "voting": "hard"}),
        ({}, {"y": np.minimum(CODES, 1) + 2 * (np.arange(200) == 7)}),
    ],
)
def test_logistic_bags_keep_the_members_parameters(options, params):
    assert_paths_agree(linear_model.LogisticRegression(tol=1e-8, **options), atol=1e-6, **params)


@pytest.mark.parametrize(
    ("n_classes", "options", "params"),
    [
        (2, {}, {}),
        (2, {"solver": "liblinear", "C": 0.01}, {"bootstrap": False, "max_samples": 0.6}),
        (3, {"class_weight": "balanced"}, {"sampling": "stratified"}),
        (3, {"C": np.inf}, {"sampling": "subsample", "max_samples": 0.8}),
    ],
)
def test_logistic_bags_of_a_long_table_share_their_passes(n_classes, options, params, monkeypatch):
    rng = np.random.default_rng(0)
    inputs, weights = rng.normal(size=(5003, 4)), rng.integers(0, 12, 5003) / 4
    y = (inputs[:, :n_classes] + rng.gumbel(size=(5003, n_classes))).argmax(axis=1)
    inputs = inputs * [1, 50, 0.1, 0] + [0, 300, 0, 7 * ("solver" not in options)]
    monkeypatch.setattr(lockstep, "_COUNT_BYTES", 1)  # several batches
    monkeypatch.delattr(linear, "_fit_bag")
    member = linear_model.LogisticRegression(tol=1e-8, **options)
    assert_paths_agree(member, inputs, inputs[:30], weights, 1e-6, y, n_estimators=30, **params)


def test_a_rare_column_is_forgotten_by_the_bags_that_lack_it():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4000, 3))
    y = inputs[:, 0] > rng.logistic(size=4000)
    inputs[:, 2], y[:3] = np.arange(4000) < 3, [True, True, False]
    model = BaggingClassifier(linear_model.LogisticRegression(C=1e3), 60, random_state=0)
    pairs = zip(model.fit(inputs, y).estimators_, model.estimators_samples_, strict=True)
    unseen = [member.coef_[0, 2] for member, rows in pairs if rows.min() >= 3]
    assert unseen and np.abs(unseen).max() < 1e-2


def test_no_left_out_row_leaks_through_the_starting_point():
    rng = np.random.default_rng(0)
    model = BaggingClassifier(
        linear_model.LogisticRegression(C=np.inf), 30, oob_score=True, random_state=0
    )
    assert model.fit(rng.normal(size=(80, 60)), rng.integers(0, 2, 80)).oob_score_ < 0.7


def test_neighbours_that_tie_run_out_or_come_in_turns(monkeypatch):
    monkeypatch.setattr(neighbors, "_TABLE_BYTES", 1)
    monkeypatch.setattr(neighbors, "_LIST_CELLS", 500)
    far = np.where(X[:, 0] > 0, 1.0, 1e-3)
    for member in KNeighborsClassifier(), KNeighborsRegressor(weights="distance"):
        assert_paths_agree(member, X.round(), QUERIES.round(), far, n_estimators=40)
    assert_paths_agree(KNeighborsRegressor(260), max_samples=400, n_estimators=2)


@pytest.mark.parametrize(
    "member",
    [
        KNeighborsClassifier(),
        DecisionTreeClassifier(max_depth=4),
        linear_model.LogisticRegression(tol=1e-8),
    ],
)
def test_sparse_rows_give_the_dense_answer(member):
    inputs = np.where(X > 0, X, 0)
    for params in {"oob_score": True}, {"max_features": 5}:
        model = BaggingClassifier(member, 20, random_state=0, **params)
        want = model.fit(inputs, LABELS).predict_proba(inputs)
        got = model.fit(sp.coo_matrix(inputs), LABELS).predict_proba(sp.csc_array(inputs))
        np.testing.assert_allclose(got, want, atol=1e-6)


def test_a_frame_of_numbers_is_converted_once_and_checked_by_name():
    frame, model = pd.DataFrame(X).add_prefix("x"), BaggingClassifier(OwnBayes(), random_state=0)
    want = model.set_params(max_features=3).fit(X, LABELS).predict_proba(X)
    np.testing.assert_array_equal(model.fit(frame, LABELS).predict_proba(frame), want)
    assert not hasattr(model.estimators_[0], "feature_names_in_")
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


def test_threads_keep_the_order_the_settings_and_the_errors(monkeypatch):
    monkeypatch.setattr(_jobs, "_WORTH_A_THREAD", -1)

    def call(item):
        return 1 / (item - 900), sklearn.get_config()["assume_finite"]

    with sklearn.config_context(assume_finite=True):
        got = list(_jobs.map_on_threads(call, range(100), 2))
    assert got == [(1 / (item - 900), True) for item in range(100)]
    with pytest.raises(ZeroDivisionError):
        list(_jobs.map_on_threads(call, range(1000), 2))


def test_missing_values_and_categories_reach_the_members():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"]).mask(X[:, 2:4] > 1).assign(kind=LABELS)
    y = VALUES + 20 * (CODES == 1)
    assert_paths_agree(DecisionTreeRegressor(max_depth=2), frame, frame, y=y, max_features=2)
    declared = DecisionTreeRegressor(max_depth=2, categorical_features=[2])
    numbers = frame.assign(kind=CODES).to_numpy()
    assert_paths_agree(declared, numbers, numbers, y=y, max_features=2)
    booster = peer.HistGradientBoostingClassifier(max_iter=3)
    frame = frame.astype({"kind": "category"})
    assert BaggingClassifier(booster, 2).fit(frame, LABELS).score(frame, LABELS) == 1


@pytest.mark.parametrize("member", [PeerNeighbors(), GaussianNB()])
def test_answers_are_those_of_members_on_the_listed_rows_and_columns(member):
    model = BaggingClassifier(member, 25, max_features=4, oob_score=True, random_state=0)
    model.fit(X, LABELS)
    bags = list(zip(model.estimators_samples_, model.estimators_features_, strict=True))
    each = np.array(
        [sklearn.clone(member).fit(X[r][:, c], LABELS[r]).predict_proba(X[:, c]) for r, c in bags]
    )
    got = model.predict_proba(X, return_std=True)
    np.testing.assert_allclose(got, [each.mean(axis=0), each.std(axis=0)], atol=1e-7)
    unseen = np.array([~np.isin(np.arange(200), rows) for rows, _ in bags])[..., None]
    assert 1 - unseen.mean() == pytest.approx(0.632, abs=0.01)
    want = each.mean(axis=0, where=unseen)
    np.testing.assert_allclose(model.oob_decision_function_, want, atol=1e-7)
    assert model.oob_score_ == (want.argmax(axis=1) == CODES).mean()
    votes = model.set_params(voting="hard").predict_proba(X)
    np.testing.assert_allclose(votes, np.eye(3)[each.argmax(axis=2)].mean(axis=0))


def test_rows_in_every_bag_stay_out_of_the_score():
    with pytest.warns(UserWarning, match="in every bag"):
        model = BaggingRegressor(peer_linear.LinearRegression(), 2, oob_score=True, random_state=0)
        model.fit(X, X[:, 0] + 100)
    assert np.isnan(model.oob_prediction_).any() and model.oob_score_ == pytest.approx(1)


@pytest.mark.parametrize(
    "member",
    [
        KNeighborsClassifier(1),
        DecisionTreeClassifier(),
        PeerNeighbors(1),
        SVC(kernel="linear"),
        peer_linear.RidgeClassifier(class_weight={0: 2.0}),
    ],
    ids=repr,
)
def test_a_class_missing_from_bags_shifts_no_column(member):
    centres, y = np.array([[0.0, 12], [-8, 0], [8, 0]]), np.repeat([0, 1, 2], [1, 60, 60])
    inputs = centres[y] + np.random.default_rng(13).normal(size=(121, 2)) * 0.3
    model = BaggingClassifier(member, 15, max_samples=0.3, random_state=0).fit(inputs, y)
    np.testing.assert_allclose(model.predict_proba(centres[1:]), np.eye(3)[1:], atol=1e-6)
    if hasattr(model, "decision_function"):
        assert model.decision_function(centres[1:]).argmax(axis=1).tolist() == [1, 2]


def test_bags_of_one_class_vote_for_it():
    model = BaggingClassifier(SVC(), 40, max_samples=1, random_state=0).fit(X, LABELS)
    drawn = np.bincount(CODES[np.concatenate(model.estimators_samples_)])
    np.testing.assert_allclose(model.predict_proba(X[:1])[0], drawn / 40)


def test_class_weight_names_the_users_labels():
    member = DecisionTreeClassifier(class_weight={1: 1.0, 2: 9.0})
    model = BaggingClassifier(member, sampling="stratified")
    model.fit(np.zeros((40, 1)), np.repeat([1, 2], [30, 10]))
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]])


@pytest.mark.parametrize("member", [KNeighborsRegressor(), DecisionTreeRegressor()])
def test_a_warm_start_equals_one_fit(member):
    whole = BaggingRegressor(member, 7, max_features=4, random_state=0).fit(X, VALUES)
    grown = sklearn.clone(whole).set_params(n_estimators=3, warm_start=True).fit(X, VALUES)
    grown.set_params(n_estimators=7).fit(X, VALUES)
    np.testing.assert_allclose(*(m.predict(X, return_std=True) for m in (grown, whole)), atol=1e-9)
    assert len(grown.estimators_) == 7
    with pytest.raises(ValueError, match="at least the 7"):
        grown.set_params(n_estimators=2).fit(X, VALUES)


def test_precomputed_kernels_pipelines_processes_and_routing():
    def bagged(member, inputs, n_jobs=None, **params):
        model = BaggingClassifier(member, 3, n_jobs=n_jobs, random_state=0)
        return model.fit(inputs, LABELS, **params).decision_function(inputs)

    want = bagged(SVC(kernel="linear", tol=1e-8), X)
    np.testing.assert_allclose(
        bagged(SVC(kernel="precomputed", tol=1e-8), X @ X.T), want, atol=1e-4
    )
    pipeline = make_pipeline(SVC(kernel="linear", tol=1e-8))
    np.testing.assert_allclose(bagged(pipeline, X, n_jobs=2), want, atol=1e-3)
    want = bagged(SVC(C=2), X)
    with sklearn.config_context(enable_metadata_routing=True):
        member = make_pipeline(SVC().set_fit_request(sample_weight="w"))
        assert np.median(np.abs(bagged(member, X, w=np.full(200, 2.0)) - want)) < 0.02


@pytest.mark.parametrize("member", [KNeighborsRegressor(), DecisionTreeRegressor(max_depth=2)])
@pytest.mark.parametrize("max_features", [1.0, 0.9])
def test_memory_does_not_grow_as_bags_times_x(member, max_features):
    inputs, y = make_regression(2000, 50, random_state=0)
    model = BaggingRegressor(member, 2, max_features=max_features)
    peaks = []
    model.fit(inputs, y).predict(inputs[:5])  # compiles
    for n_bags in 300, 600:  # trees grow in batches, which are full by then
        tracemalloc.start()
        model.set_params(n_estimators=n_bags).fit(inputs, y).predict(inputs[:5])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 5 * inputs.nbytes
    assert len(pickle.dumps(model)) < 2 * inputs.nbytes


@pytest.mark.parametrize(
    ("params", "weights", "cause"),
    [
        ({}, np.zeros(200), "zero"),
        ({}, np.ones(3), "shape"),
        ({"bootstrap": False, "oob_score": True}, None, "leave rows out"),
        ({"bootstrap": False, "sampling": "blocks"}, None, "with replacement"),
        ({"bootstrap": False, "max_samples": 201}, None, "more than the 200 rows"),
        ({"max_features": 7}, None, "more than the 6 features"),
        ({"block_length": 3}, None, "applies to the 'blocks'"),
        ({"estimator": PeerNeighbors(), "bootstrap": False}, WEIGHTS, "takes no sample_weight"),
        ({"estimator": KNeighborsClassifier(), "max_samples": 4}, None, "4 rows of a bag"),
        ({"estimator": DecisionTreeRegressor()}, None, "should be a classifier"),
        ({"estimator": DecisionTreeClassifier(max_depth=0)}, None, "max_depth"),
    ],
)
def test_bad_input_is_named(params, weights, cause):
    with pytest.raises(ValueError, match=cause):
        BaggingClassifier(**params).fit(X, LABELS, weights)
