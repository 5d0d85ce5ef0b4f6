import numpy as np
import pytest
import scipy.sparse
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.metrics import DistanceMetric, get_scorer, pairwise_distances
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline

from fastml import neighbors as ours
from tests.reference import distance as naive

rng = np.random.default_rng(0)
X, Q = rng.normal(size=(200, 4)), rng.normal(size=(40, 4))
LABELS = np.array(["ant", "bee", "cat"])[np.digitize(X[:, 0] + rng.normal(size=200), [-0.5, 0.5])]
VALUES = np.column_stack([np.sin(X[:, 0]), X[:, 1]]) + rng.normal(size=(200, 2)) / 3
Q[0] = X[9]
WEIGHTS = ["uniform", "distance", lambda distances: np.exp(-distances)]


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("y", [LABELS, (VALUES > 0).astype(int)], ids=["one output", "two"])
@pytest.mark.parametrize("queries", [Q, None], ids=["new rows", "leave-one-out"])
def test_classifier_matches_scikit_learn(weights, y, queries):
    a, b = (lib.KNeighborsClassifier(6, weights=weights).fit(X, y) for lib in (ours, theirs))
    np.testing.assert_array_equal(a.predict(queries), b.predict(queries))
    np.testing.assert_allclose(a.predict_proba(queries), b.predict_proba(queries), atol=1e-12)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("y", [VALUES[:, 0], VALUES[:, :1], VALUES])
def test_regressor_matches_scikit_learn(weights, y):
    a, b = (lib.KNeighborsRegressor(6, weights=weights).fit(X, y) for lib in (ours, theirs))
    np.testing.assert_allclose(a.predict(Q), b.predict(Q), atol=1e-12, strict=True)
    assert a.score(None, y) == pytest.approx(b.score(None, y))


@pytest.mark.parametrize("queries", [Q, None], ids=["new rows", "leave-one-out"])
@pytest.mark.parametrize("metric", ["minkowski", "haversine", "precomputed"])
def test_queries_and_graphs_match_scikit_learn(queries, metric):
    points, queries = X[:, :2] / 3, None if queries is None else queries[:, :2] / 3
    if metric == "precomputed":
        queries = None if queries is None else pairwise_distances(queries, points, "l1")
        points = pairwise_distances(points, metric="l1")
    a, b = (lib.NearestNeighbors(radius=0.2, metric=metric).fit(points) for lib in (ours, theirs))
    np.testing.assert_allclose(a.kneighbors(queries), b.kneighbors(queries), atol=1e-12)
    found = (model.radius_neighbors(queries, sort_results=True) for model in (a, b))
    for got, want in zip(*found, strict=True):
        assert got.dtype == object and list(map(len, got)) == list(map(len, want))
        np.testing.assert_allclose(np.concatenate(got), np.concatenate(want), atol=1e-12)
    for method in "kneighbors_graph", "radius_neighbors_graph":
        for mode in "connectivity", "distance":
            got, want = (getattr(model, method)(queries, mode=mode) for model in (a, b))
            assert type(got) is type(want) and got.nnz == want.nnz
            np.testing.assert_allclose(got.toarray(), want.toarray(), atol=1e-12)


@pytest.mark.parametrize("include_self", [False, True])
def test_graph_functions(include_self):
    for name, size in ("kneighbors_graph", 3), ("radius_neighbors_graph", 1.0):
        got, want = (
            getattr(lib, name)(X, size, include_self=include_self, p=1) for lib in (ours, theirs)
        )
        np.testing.assert_array_equal(got.toarray(), want.toarray())


def test_a_point_is_not_its_own_neighbour_among_copies():
    distances, indices = ours.NearestNeighbors(n_neighbors=2).fit(np.ones((5, 2))).kneighbors()
    assert not distances.any()
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_graphs_feed_precomputed_estimators():
    chain = make_pipeline(
        ours.KNeighborsTransformer(n_neighbors=7), ours.KNeighborsRegressor(metric="precomputed")
    )
    want = ours.KNeighborsRegressor().fit(X, VALUES).predict(Q)
    np.testing.assert_allclose(chain.fit(X, VALUES).predict(Q), want)
    with pytest.raises(ValueError, match="only 8"):
        chain.set_params(kneighborsregressor__n_neighbors=9).predict(Q)
    graph = ours.NearestNeighbors().fit(X).radius_neighbors_graph(X, 0.8, "distance", True)
    labels = DBSCAN(0.8, metric="precomputed").fit_predict(graph)
    np.testing.assert_array_equal(labels, DBSCAN(0.8).fit_predict(X))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    ("name", "y", "scoring"),
    [
        ("KNeighborsClassifier", LABELS, None),
        ("KNeighborsClassifier", LABELS, "neg_log_loss"),
        ("KNeighborsRegressor", VALUES, None),
        ("KNeighborsRegressor", VALUES[:, 0], "neg_mean_absolute_error"),
    ],
)
def test_every_k_is_scored_by_leave_one_out(weights, name, y, scoring):
    tuned = getattr(ours, name + "CV")(12, weights=weights, scoring=scoring).fit(X, y)
    plain = [getattr(theirs, name)(k, weights=weights).fit(X, y) for k in range(1, 13)]
    want = [get_scorer(scoring)(m, None, y) if scoring else m.score(None, y) for m in plain]
    np.testing.assert_allclose(tuned.cv_scores_, want)
    assert tuned.n_neighbors_ == np.argmax(want) + 1
    assert tuned.score(Q, y[:40]) == pytest.approx(plain[tuned.n_neighbors_ - 1].score(Q, y[:40]))


def test_leave_one_out_equals_refitting():
    model = ours.KNeighborsClassifier(3)
    want = cross_val_predict(model, X[:30], LABELS[:30], cv=LeaveOneOut())
    np.testing.assert_array_equal(model.fit(X[:30], LABELS[:30]).predict(None), want)


def test_a_timestamp_column_changes_no_neighbour():
    points, queries = X.copy(), Q.copy()
    points[:, 0], queries[:, 0] = (1.75e9 + np.rint(3 * part[:, 0]) for part in (X, Q))
    for form in np.asarray, scipy.sparse.csr_array:
        found = ours.NearestNeighbors(n_neighbors=4).fit(form(points)).kneighbors(form(queries))
        np.testing.assert_allclose(found, naive.nearest(queries, points, 4), rtol=1e-12)


def test_bytes_do_not_wrap():
    images = np.random.default_rng(0).integers(0, 256, (3000, 400), np.uint8)
    y = images[:, 0] // 2 + 120
    model = ours.KNeighborsRegressor().fit(images, y)
    want = y[naive.nearest(images[:9], images, 5)[1]].mean(axis=1)
    np.testing.assert_allclose(model.predict(images[:9]), want)


@pytest.mark.parametrize("name", ["diabetes", "letter", "spam"])
def test_raw_tables(table, name):
    points = table(name).select_dtypes("number").dropna().to_numpy(float)
    found = ours.NearestNeighbors().fit(points).kneighbors(points)
    want = naive.nearest(points[::97], points, 5)
    np.testing.assert_array_equal(found[1][::97], want[1])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="n_neighbors = 5, n_samples_fit = 4"):
        ours.KNeighborsClassifier().fit(X[:4], LABELS[:4]).predict(Q)
    with pytest.raises(ValueError, match="'metric' parameter"):
        ours.NearestNeighbors(metric="taxicab").fit(X)
    with pytest.raises(ValueError, match="no parameter 'q'"):
        ours.NearestNeighbors(metric_params={"q": 1}).fit(X)
    with pytest.raises(ValueError, match="zero weights"):
        ours.KNeighborsRegressor(weights=np.zeros_like).fit(X, VALUES).predict(Q)
    with pytest.raises(ValueError, match="Unknown label type"):
        ours.KNeighborsClassifier().fit(X, VALUES[:, 0])


def test_a_distance_metric_object_serves_as_the_metric():
    got, want = (
        ours.NearestNeighbors(metric=metric).fit(X).kneighbors()
        for metric in (DistanceMetric.get_metric("chebyshev"), "chebyshev")
    )
    np.testing.assert_array_equal(got, want)
