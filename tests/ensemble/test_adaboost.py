import numpy as np
import pytest
from scipy import sparse as sp
from sklearn import ensemble as peer
from sklearn import tree as peer_tree
from sklearn.datasets import make_classification, make_friedman1
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression

from fastml.ensemble import AdaBoostClassifier, AdaBoostRegressor
from fastml.neighbors import KNeighborsClassifier
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.resample.boosting import Boosting, boost
from tests.ensemble.test_bagging import plain
from tests.reference import ensembles as reference

X, CODES = make_classification(400, 6, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
X = X.astype(np.float32).astype(float)  # scikit-learn's trees round to float32
LABELS = np.array(["ant", "bee", "cat"])[CODES]
XR, VALUES = make_friedman1(400, 6, noise=1, random_state=0)
WEIGHTS = np.arange(400) % 4 / 2


@pytest.mark.parametrize("y", [LABELS, CODES == 1])
@pytest.mark.parametrize("member", [None, LogisticRegression(C=100)])
def test_samme_agrees_with_scikit_learn(y, member):
    ours, theirs = (
        kind(member, n_estimators=8 if member else 30, learning_rate=0.7).fit(X, y)
        for kind in (AdaBoostClassifier, peer.AdaBoostClassifier)
    )
    for name in "estimator_weights_", "estimator_errors_", "feature_importances_":
        np.testing.assert_allclose(getattr(ours, name, 0), getattr(theirs, name, 0), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    for method in "decision_function", "predict_proba":
        stages = [list(getattr(model, f"staged_{method}")(X)) for model in (ours, theirs)]
        np.testing.assert_allclose(*stages, atol=1e-9)
        np.testing.assert_allclose(getattr(ours, method)(X), stages[1][-1], atol=1e-9)
    assert list(ours.staged_score(X, y)) == list(theirs.staged_score(X, y))


@pytest.mark.parametrize("boost_by", ["reweighting", "resampling"])
@pytest.mark.parametrize(
    "member",
    [
        DecisionTreeClassifier(max_depth=1),
        DecisionTreeClassifier(max_depth=1, min_samples_leaf=0.3),
        DecisionTreeClassifier(max_depth=2, class_weight={"ant": 1.5}),
        DecisionTreeRegressor(max_depth=2),
    ],
    ids=repr,
)
def test_fast_paths_equal_separate_members(member, boost_by):
    classifies = isinstance(member, DecisionTreeClassifier)
    kind, data = (
        (AdaBoostClassifier, (X, LABELS)) if classifies else (AdaBoostRegressor, (XR, VALUES))
    )
    fast, slow = (
        kind(own, n_estimators=15, boost_by=boost_by, random_state=0).fit(*data, WEIGHTS)
        for own in (member, plain(member))
    )
    np.testing.assert_allclose(fast.estimator_weights_, slow.estimator_weights_)
    holed, method = (
        np.where(data[0] > 0.9, np.nan, data[0]),
        "predict_proba" if classifies else "predict",
    )
    np.testing.assert_allclose(getattr(fast, method)(holed), getattr(slow, method)(holed))
    for name in "threshold", "value", "impurity", "n_node_samples":
        np.testing.assert_allclose(getattr(fast[3].tree_, name), getattr(slow[3].tree_, name))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_follows_its_formulas(loss):
    member = peer_tree.DecisionTreeRegressor(max_depth=4)
    model = AdaBoostRegressor(
        member, n_estimators=6, loss=loss, learning_rate=0.5, boost_by="reweighting"
    )
    each = np.array([tree.predict(XR) for tree in model.fit(XR, VALUES).estimators_])
    shares, stages = np.full(400, 1 / 400), list(model.staged_predict(XR))
    for t, gaps in enumerate(np.abs(each - VALUES)):
        x = gaps / gaps.max()
        losses = {"linear": x, "square": x**2, "exponential": 1 - np.exp(-x)}[loss]
        beta = shares @ losses / (1 - shares @ losses)
        assert model.estimator_weights_[t] == pytest.approx(-0.5 * np.log(beta))
        shares = shares * beta ** (0.5 * (1 - losses))
        shares /= shares.sum()
        want = reference.weighted_median(each[: t + 1], model.estimator_weights_[: t + 1])
        np.testing.assert_array_equal(stages[t], want)
    np.testing.assert_array_equal(model.predict(XR), stages[5])


def test_r2_by_resampling_scores_as_scikit_learn():
    test = make_friedman1(1000, 6, noise=1, random_state=1)
    ours, theirs = (
        kind(random_state=0).fit(XR, VALUES).score(*test)
        for kind in (AdaBoostRegressor, peer.AdaBoostRegressor)
    )
    assert ours == pytest.approx(theirs, abs=0.03)


def test_resampling_boosts_a_member_without_weights():
    member, y = KNeighborsClassifier(3), CODES == 1
    model = AdaBoostClassifier(member, n_estimators=30, random_state=0).fit(X, y)
    assert model.score(X, y) > member.fit(X, y).score(X, y) + 0.04
    with pytest.raises(ValueError, match="boost_by='resampling'"):
        model.set_params(boost_by="reweighting").fit(X, LABELS)


def test_an_unlucky_resample_is_dropped_and_ends_nothing():
    y, plan = np.arange(10) % 2, Boosting(np.arange(30), np.ones(10), resamples=True)

    def fit_round(shares, seed):
        return seed, y ^ (np.arange(10) == seed if seed in (1, 4) else 1)

    members, rounds = boost(plan, y, fit_round)
    assert members == [1, 4]
    np.testing.assert_allclose(rounds.errors[:3], [1 / 10, 1 / 18, 1])
    with pytest.raises(ValueError, match="no better than chance"):
        boost(plan._replace(resamples=False), y, fit_round)


def test_sparse_rows_and_missing_values_reach_the_member():
    inputs, model = np.where(X > 0, X, 0), AdaBoostClassifier(n_estimators=10, random_state=0)
    want = model.fit(inputs, LABELS).predict_proba(inputs)
    got = model.fit(sp.coo_array(inputs), LABELS).predict_proba(sp.csr_matrix(inputs))
    np.testing.assert_allclose(got, want)
    holed = np.where(CODES[:, None] == 0, np.nan, X)
    assert model.fit(holed, CODES == 0).score(holed, CODES == 0) == 1
    assert len(model.estimators_) == 1


@pytest.mark.parametrize("member", [None, DecisionTreeClassifier(max_depth=2)])
def test_a_large_learning_rate_does_not_overflow(member):
    model = AdaBoostClassifier(member, n_estimators=20, learning_rate=50).fit(X, LABELS)
    assert np.isfinite(model.estimator_weights_).all() and np.isfinite(model.predict_proba(X)).all()


def test_a_first_regressor_of_high_loss_stays_alone():
    model = AdaBoostRegressor(DummyRegressor(), boost_by="reweighting").fit(XR, np.arange(400) % 2)
    assert len(model.estimators_) == 1
    np.testing.assert_allclose(model.predict(XR), 0.5)


@pytest.mark.parametrize("member", [None, DummyClassifier()])
def test_bad_input_is_named(member):
    model, xor = AdaBoostClassifier(member), ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    with pytest.raises(ValueError, match="no better than chance"):
        model.fit(*xor)
    with pytest.raises(ValueError, match="zero"):
        model.fit(X, LABELS, np.zeros(400))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.fit(X, LABELS[1:])
