"""Every route of the search gives the neighbours of float64 brute force."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fastml_kernels.distance import NeighborIndex, routes
from fastml_kernels.runtime import SERIAL
from tests.reference import distance as naive

ROUTES = "bytes", "dot", "direct", "tree", "sieve"


@pytest.fixture(scope="module", autouse=True)
def no_job_is_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routes, "_SMALL_JOB", 0)
        patch.setattr(routes, "_UNSCREENED_QUERIES", 0)
        yield


def on_route(route, X, metric="euclidean", p=2):
    """Return an index that starts from the given route."""
    index = NeighborIndex(X, metric, p)
    index._routes._tree_may_pay = route == "tree"
    if route == "tree":
        index._routes._build_tree(SERIAL)
    elif route == "sieve":
        index._routes.best = lambda *_: routes.UNSCREENED
    else:
        index._routes._next_scan(SERIAL, ROUTES.index(route))
    return index


def assert_exact(index, Q, k, metric="euclidean", p=2):
    want_distances, want = naive.nearest(Q, index.X, k, metric, p)
    distances, indices = index.nearest(Q, k)
    np.testing.assert_array_equal(indices, want)
    np.testing.assert_allclose(distances, want_distances, rtol=1e-12, atol=1e-15)


def hard_data(kind, n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return {
        "normal": X,
        "grid": np.rint(X * 2),
        "decimals": np.round(X, 1),
        "copies": X[rng.integers(0, min(n, 40), n)],
        "constant": np.full((n, d), 3.5),
        "heavy tails": rng.standard_cauchy((n, d)) ** 3,
        "raw units": X * np.logspace(-6, 6, d) + 1.75e9,
        "far clusters": X * 1e-3 + rng.integers(0, 2, (n, 1)) * 1e6,
        "sorted": np.sort(X, axis=0),
        "huge": X * 1e30,
        "tiny": X * 1e-30,
    }[kind]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "kind",
    [
        *("normal", "grid", "decimals", "copies", "constant", "heavy tails", "raw units"),
        *("far clusters", "sorted", "huge", "tiny"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_hard_data(route, kind, dtype):
    data = hard_data(kind, 1560, 11).astype(dtype)
    X, Q = data[:1500], np.vstack([data[1480:], data[:3] * 1000])
    for k in 1, 7, 40:
        assert_exact(on_route(route, X), Q, k)


@pytest.mark.portable
@pytest.mark.parametrize("route", ROUTES)
@given(n=st.integers(1, 330), d=st.integers(1, 35), m=st.integers(1, 20), k=st.integers(1, 70))
def test_sizes_around_the_tile_edges(route, n, d, m, k):
    data = hard_data("decimals", n + m, d).astype(np.float32)
    assert_exact(on_route(route, data[:n]), data[n:], min(k, n))


@pytest.mark.parametrize(
    ("route", "metric", "p"),
    [
        ("bytes", "cosine", 2),
        ("dot", "cosine", 2),
        ("tree", "cosine", 2),
        ("sieve", "cosine", 2),
        ("bytes", "sqeuclidean", 2),
        pytest.param("bytes", "manhattan", 1, marks=pytest.mark.portable),
        ("tree", "manhattan", 1),
        ("direct", "chebyshev", 2),
        ("direct", "hamming", 2),
        ("direct", "minkowski", 2.5),
    ],
)
def test_other_metrics(route, metric, p):
    data = hard_data("grid" if metric == "hamming" else "normal", 1050, 9)
    data[[5, 1010]] = 0
    assert_exact(on_route(route, data[:1000], metric, p), data[990:], 6, metric, p)


@pytest.mark.parametrize("d", [64, 250, 900])
def test_sums_that_wrap_around_lose_no_neighbour(d):
    data = hard_data("normal", 1040, d).astype(np.float32)
    data[1::2] = np.sign(data[1::2]) * np.where(np.arange(520) % 9 == 1, 3, 1)[:, None]
    data[-6:] = np.sign(data[:6]) * np.array([[-4], [4], [-2], [2], [1], [0]])
    assert_exact(on_route("bytes", data[:1000]), data[1000:], 5)


@pytest.mark.parametrize("route", ["bytes", "tree", "sieve"])
@pytest.mark.parametrize("by_distance", [False, True])
def test_radius_includes_its_edge(route, by_distance):
    data = hard_data("grid", 2300, 4)
    X, Q = data[:2000], data[2000:]
    matrix, radii = naive.distances(Q, X), np.resize([0.0, 2.0, 30.0], len(Q))
    starts, indices, distances = on_route(route, X).within(Q, radii, by_distance=by_distance)
    for q, row in enumerate(matrix):
        want = np.flatnonzero(row <= radii[q])
        want = want[np.argsort(row[want], kind="stable")] if by_distance else want
        np.testing.assert_array_equal(indices[starts[q] : starts[q + 1]], want)
        np.testing.assert_array_equal(distances[starts[q] : starts[q + 1]], row[want])


@pytest.mark.parametrize(
    ("kind", "d"), [("normal", 2), ("copies", 3), ("heavy tails", 20), ("far clusters", 20)]
)
def test_routes_chosen_for_large_input(kind, d):
    data = hard_data(kind, 70_000, d)
    index = NeighborIndex(data[:45_000])
    distances, indices = index.nearest(data[45_000 if d < 8 else 69_000 :], 3)
    want = naive.nearest(data[-20:], index.X, 3)
    np.testing.assert_array_equal(indices[-20:], want[1])
    np.testing.assert_array_equal(distances[-20:], want[0])
    for searched in index, on_route("sieve", index.X):
        assert_exact(searched, data[-2:], 3)  # the threads share out the points


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_values_past_float64_squares(scale):
    data = hard_data("normal", 520, 10)
    want_distances, want = naive.nearest(data[500:], data[:500], 4)
    distances, indices = NeighborIndex(data[:500] * scale).nearest(data[500:] * scale, 4)
    np.testing.assert_array_equal(indices, want)
    np.testing.assert_allclose(distances / scale, want_distances, rtol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_rows_match_dense_ones(metric):
    rng = np.random.default_rng(0)
    shares = np.geomspace(0.01, 0.6, 30)  # rare features and common ones
    data = rng.integers(-3, 4, (4200, 30)) * (rng.random((4200, 30)) < shares) * 1.0
    X, Q = data[:3000], data[2900:]
    index = pickle.loads(pickle.dumps(NeighborIndex(scipy.sparse.csr_array(X), metric)))
    want_distances, want = naive.nearest(Q, X, 40, metric)
    for rows in slice(None), slice(2):
        distances, indices = index.nearest(scipy.sparse.csr_array(Q[rows]), 40)
        np.testing.assert_array_equal(indices, want[rows])
        np.testing.assert_allclose(distances, want_distances[rows], atol=1e-15)


def test_arguments_are_checked():
    index, Q = NeighborIndex(np.eye(3)), np.eye(3)
    for call, cause in [
        (lambda: index.nearest(Q, 4), "k must be"),
        (lambda: index.nearest(Q[:, :2], 1), "2 features"),
        (lambda: index.nearest(Q * np.nan, 1), "NaN"),
        (lambda: index.nearest(Q, 1, out=(np.empty((3, 2)), None)), "out must be"),
        (lambda: index.within(Q, -1), "radius"),
        (lambda: NeighborIndex(Q[:0]), "non-empty"),
        (lambda: NeighborIndex(Q, "taxicab"), "Unknown metric"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
