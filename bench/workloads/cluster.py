"""k-means from the same start for the same iterations, and with its own seeding."""

import importlib
import warnings

import numpy as np

from bench import datasets
from bench.datasets import rows
from bench.table import NAIVE, Workload
from bench.workloads._estimators import PACKAGES, contenders
from bench.workloads._points import blobs, normal, tf_idf
from tests.reference import distance as naive

TITLE = "k-means"


def generated(make, n=1_000_000, d=32):
    return lambda size: make(rows(n, size, 2000), d)


def fashion(size):
    return datasets.fashion_mnist()[0][: rows(60_000, size)].astype(np.float32)


def flights(size):
    table = datasets.table("flights").select_dtypes("number").dropna().to_numpy(float)
    return np.random.default_rng(0).permutation(table)[: rows(len(table), size)]


def first_rows(X, k):
    return X[:k].toarray() if hasattr(X, "toarray") else X[:k].copy()


def mean_square(X, centres):
    """The inertia for each row, on the last 2,000."""
    X, centres = X[-2000:].astype(np.float64), np.asarray(centres, np.float64)
    return ((centres**2).sum(axis=1) - 2 * (X @ centres.T)).min(axis=1).mean() + (
        X * X
    ).sum() / X.shape[0]


def by_estimator(library, name, options):
    def prepare(X):
        warnings.simplefilter("ignore")
        model = getattr(importlib.import_module(f"{PACKAGES[library]}.cluster"), name)(**options(X))
        return lambda: model.fit(X).cluster_centers_

    return prepare


def same_start(name, data, k, n_iter, goal=4, peers=(*PACKAGES, "faiss", NAIVE)):
    def options(X):
        return {
            "n_clusters": k,
            "init": first_rows(X, k),
            "n_init": 1,
            "max_iter": n_iter,
            "tol": 0,
        }

    def by_faiss(X):
        import faiss

        def call():
            points = np.ascontiguousarray(X, np.float32)
            model = faiss.Kmeans(
                X.shape[1],
                k,
                niter=n_iter,
                max_points_per_centroid=len(X),
                min_points_per_centroid=1,
            )
            model.train(points, init_centroids=points[:k].copy())
            model.assign(points)  # the others return labels too
            return model.centroids

        return call

    entries = {library: by_estimator(library, "KMeans", options) for library in PACKAGES}
    entries |= {"faiss": by_faiss, NAIVE: lambda X: lambda: naive.lloyd(X, X[:k], n_iter)[0]}
    title, chosen = (
        f"k-means, {name}, k = {k:,}, {n_iter} iterations",
        {p: entries[p] for p in peers},
    )
    return Workload(title, goal, data, chosen, ("mean square", mean_square), {NAIVE: 0.002})


def defaults(title, data, k, goal=4, name="KMeans", libraries=PACKAGES):
    options = {"n_clusters": k, "random_state": 0}
    entries = {library: by_estimator(library, name, lambda X: options) for library in libraries}
    return Workload(title, goal, data, entries, ("mean square", mean_square))


def fitted_on_few(size):
    X = BLOBS(size)
    return X[:2000], None, X


BLOBS, NORMAL = generated(blobs), generated(normal)
BOTH = "fastml", "scikit-learn"
WORKLOADS = [
    *(
        same_start(f"1,000,000 x 32 {name}", data, k, 10 if k == 1000 else 20)
        for name, data in (("in clusters", BLOBS), ("of noise", NORMAL))
        for k in (10, 100, 1000)
    ),
    *(same_start("Fashion-MNIST", fashion, k, 20) for k in (10, 100)),
    *(defaults(f"k-means, default fit, 1,000,000 x 32, k = {k}", BLOBS, k) for k in (10, 50)),
    defaults("k-means, default fit, Fashion-MNIST, k = 10", fashion, 10),
    same_start("raw flights", flights, 50, 20, goal=1),
    defaults("k-means, default fit, 2,000 x 8, k = 8", generated(blobs, 2000, 8), 8, goal=1),
    same_start("sparse text", generated(tf_idf, 100_000, 50_000), 20, 10, 2, PACKAGES),
    defaults("Mini-batch k-means, 1,000,000 x 32, k = 50", BLOBS, 50, 2, "MiniBatchKMeans", BOTH),
    *(
        Workload(
            f"k-means {method}, 1,000,000 x 32, k = 50",
            2,
            fitted_on_few,
            contenders("cluster.KMeans", method, PACKAGES, n_clusters=50),
        )
        for method in ("predict", "transform")
    ),
]
