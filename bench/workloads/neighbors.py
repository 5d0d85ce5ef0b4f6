"""Neighbour search, with the index built inside the timed call, and distance matrices."""

import functools
import importlib

import numpy as np
import scipy.sparse

from bench import datasets
from bench.datasets import rows
from bench.table import NAIVE, Workload
from bench.workloads._estimators import PACKAGES, contenders
from bench.workloads._points import blobs, normal, tf_idf
from tests.reference import distance as naive

TITLE = "Neighbours and distances"
_CHECKED = 20  # queries whose answers are compared with brute force


def split(make, n, m, *arguments):
    def data(size):
        table = make(rows(n, size) + rows(m, size, 30), *arguments)
        return table[: rows(n, size)], table[rows(n, size) :]

    return data


def fashion(size):
    parts = (datasets.fashion_mnist(part)[0] for part in ("train", "t10k"))
    return tuple(part[: rows(len(part), size)].astype(np.float32) for part in parts)


def raw(name):
    def data(size):
        table = datasets.table(name).select_dtypes("number").dropna().to_numpy(float)
        table = np.random.default_rng(0).permutation(table)[: rows(len(table), size)]
        return table[len(table) // 10 :], table[: len(table) // 10]

    return data


def copies(n, d):
    return normal(500, d)[np.random.default_rng(1).integers(0, 500, n)]


def by_estimator(library, k, metric, **options):
    def prepare(data):
        X, Q = data
        kind = importlib.import_module(f"{PACKAGES[library]}.neighbors").NearestNeighbors
        model = kind(n_neighbors=k, metric=metric, n_jobs=-1, **options)
        return lambda: model.fit(X).kneighbors(Q)[1]

    return prepare


def by_faiss(k, metric):
    def prepare(data):
        import faiss

        kind = {"cosine": faiss.METRIC_INNER_PRODUCT, "manhattan": faiss.METRIC_L1}

        def call():
            X, Q = (np.array(a, np.float32, copy=metric == "cosine" or None) for a in data)
            if metric == "cosine":
                faiss.normalize_L2(X), faiss.normalize_L2(Q)
            return faiss.knn(Q, X, k, kind.get(metric, faiss.METRIC_L2))[1]

        return call

    return prepare


def by_scipy(data):
    from scipy.spatial import KDTree

    return KDTree(data[0], balanced_tree=False, compact_nodes=False)


def by_pykdtree(k):
    def prepare(data):
        from pykdtree.kdtree import KDTree

        return lambda: KDTree(data[0]).query(data[1], k)[1]

    return prepare


def recall(metric):
    """The share of the neighbours found that are no farther than the true k-th."""

    def measure(data, found):
        X, Q, found = data[0], data[1][:_CHECKED], found[:_CHECKED].astype(int)
        if scipy.sparse.issparse(X):  # unit rows, which both metrics order alike
            matrix = 2 - 2 * (Q @ X.T).toarray()
        else:
            blocks = np.array_split(X, X.size // 50_000 + 1)
            matrix = np.hstack([naive.distances(Q, block, metric) for block in blocks])
        last = np.partition(matrix, found.shape[1] - 1)[:, found.shape[1] - 1, None]
        return (np.take_along_axis(matrix, found, 1) <= last * (1 + 1e-12)).mean()

    return "recall", measure


def search(name, goal, data, peers, k=10, metric="euclidean", smaller=None):
    entries = {
        **{library: by_estimator(library, k, metric) for library in PACKAGES},
        "faiss": by_faiss(k, metric),
        "SciPy": lambda data: lambda: by_scipy(data).query(data[1], k, workers=-1)[1],
        "pykdtree": by_pykdtree(k),
        NAIVE: lambda data: lambda: naive.nearest(data[1], data[0], k, metric)[1],
    }
    chosen = {name: entries[name] for name in ("fastml", "scikit-learn", *peers, NAIVE)}
    if "sparse" in name:
        del chosen[NAIVE]
    return Workload(name, goal, data, chosen, recall(metric), {NAIVE: 0.01, **(smaller or {})})


def radius_search(name, data, radius):
    def by_library(library):
        def prepare(data):
            kind = importlib.import_module(f"{PACKAGES[library]}.neighbors").NearestNeighbors
            model = kind(radius=radius, n_jobs=-1)
            return lambda: sum(map(len, model.fit(data[0]).radius_neighbors(data[1])[1]))

        return prepare

    def by_range_search(data):
        import faiss

        def call():
            index = faiss.IndexFlatL2(data[0].shape[1])
            index.add(data[0])
            return len(index.range_search(data[1], radius**2)[2])

        return call

    def by_ball(data):
        return lambda: sum(map(len, by_scipy(data).query_ball_point(data[1], radius, workers=-1)))

    entries = {library: by_library(library) for library in ("fastml", "scikit-learn")}
    entries |= {"SciPy": by_ball} if radius < 1 else {"faiss": by_range_search}
    return Workload(name, 2, data, entries, ("pairs found", lambda data, count: count))


def matrix(name, data, metric):
    def by_library(library):
        def prepare(data):
            module = importlib.import_module(f"{PACKAGES[library]}.metrics")
            return functools.partial(module.pairwise_distances, *data, metric)

        return prepare

    def by_cdist(data):
        from scipy.spatial.distance import cdist

        return functools.partial(cdist, *data, metric)

    def error(data, result):
        want = naive.distances(
            data[0][:_CHECKED], data[1], metric.replace("cityblock", "manhattan")
        )
        return float(f"{np.abs(result[:_CHECKED] / want - 1).max():.1g}")

    entries = {library: by_library(library) for library in ("fastml", "scikit-learn")}
    entries |= {"SciPy": by_cdist} if "x 256" not in name else {}
    return Workload(name, 2, data, entries, ("relative error", error))


def one_row(size):
    X = blobs(1001, 16, np.float64)
    return X[1:], (X[1:, 0] > 0).astype(int), X[:1]


SCANS = "scikit-learn-intelex", "faiss"
TREES = "scikit-learn-intelex", "SciPy", "pykdtree"
SLOW = {"scikit-learn": 0.2}
GRID = {
    (d, dtype): split(normal, 100_000, 10_000, d, dtype)
    for d in (16, 64, 256)
    for dtype in ("float32", "float64")
}
TEXT = split(tf_idf, 100_000, 1_000, 50_000)
WORKLOADS = [
    *(
        search(f"KNN {metric}, 100,000 x {d} {dtype}", 4, data, SCANS, 10, metric, SLOW)
        for (d, dtype), data in GRID.items()
        for metric in ("euclidean", "cosine")
    ),
    search("KNN, Fashion-MNIST", 4, fashion, SCANS, smaller=SLOW),
    search("KNN, 100,000 x 64, k = 100", 2, GRID[64, "float32"], SCANS, 100, smaller=SLOW),
    search(
        "KNN manhattan, 100,000 x 64, 2,000 queries",
        2,
        split(normal, 100_000, 2_000, 64),
        SCANS,
        metric="manhattan",
        smaller=SLOW,
    ),
    *(
        search(
            f"KNN, 1,000,000 x {d}, {m:,} queries",
            2,
            split(normal, 1_000_000, m, d, np.float64),
            TREES[1:],
            smaller={"scikit-learn": 0.1, NAIVE: 0.003},
        )
        for d, m in ((2, 100_000), (4, 100_000), (8, 20_000))
    ),
    radius_search("Radius, 100,000 x 16", GRID[16, "float32"], 2.5),
    radius_search("Radius, 1,000,000 x 3", split(normal, 1_000_000, 50_000, 3, np.float64), 0.06),
    search(
        "KNN, 100,000 x 64 in clusters", 1, split(blobs, 100_000, 10_000, 64), SCANS, smaller=SLOW
    ),
    search(
        "KNN, 100,000 x 16 with 500 distinct rows",
        1,
        split(copies, 100_000, 10_000, 16),
        (*SCANS, *TREES),
    ),
    search("KNN, 1,000 x 16, 200,000 queries", 1, split(blobs, 1_000, 200_000, 16), SCANS),
    search("KNN, 1,000,000 x 64, 10 queries", 1, split(blobs, 1_000_000, 10, 64), SCANS),
    *(search(f"KNN, raw {name}", 1, raw(name), (*SCANS, *TREES)) for name in ("letter", "spam")),
    search("KNN, raw flights", 1, raw("flights"), TREES[1:], smaller={**SLOW, NAIVE: 0.003}),
    *(search(f"KNN {m}, sparse text", 5, TEXT, (), metric=m) for m in ("cosine", "euclidean")),
    Workload(
        "KNN predict, one row on 1,000",
        20,
        one_row,
        contenders("neighbors.KNeighborsClassifier", "predict", PACKAGES),
    ),
    *(
        matrix(
            f"Matrix {metric}, 5,000 x 5,000 x {d} {dtype}",
            split(blobs, 5_000, 5_000, d, dtype),
            metric,
        )
        for metric, d, dtype in [
            ("euclidean", 3, "float64"),
            ("euclidean", 64, "float32"),
            ("euclidean", 256, "float64"),
            ("cosine", 256, "float32"),
            ("cityblock", 32, "float64"),
        ]
    ),
]
