"""Kernel calls, saved files, memory maps and Dask."""

import atexit
import functools
import pkgutil
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from bench.datasets import rows
from bench.table import OURS, Workload

TITLE = "Kernel calls, saved models, memory maps and Dask"


@functools.cache
def folder():
    path = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, path)
    return Path(path)


def make(library, name, **options):
    return pkgutil.resolve_name(f"{library}.{name}")(**options)


def few_points(size):
    rng = np.random.default_rng(0)
    return rng.normal(size=(1, 8)), rng.normal(size=(10, 8)), np.empty((1, 10))


def bare_distances(data):
    """A plain Numba function, behind the checks that `api.distances` makes."""
    import numba

    @numba.njit(nogil=True)
    def distances(Q, X, out):
        for q in range(len(Q)):
            for i in range(len(X)):
                total = 0.0
                for j in range(X.shape[1]):
                    total += (Q[q, j] - X[i, j]) ** 2
                out[q, i] = np.sqrt(total)

    @numba.njit(nogil=True)
    def is_finite(table):
        return np.isfinite(table).all()

    def call(Q, X, out):
        for table in Q, X:
            if not (isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype == "f8"):
                raise ValueError
            if not (table.size and table.flags.c_contiguous and is_finite(table)):
                raise ValueError
            if np.may_share_memory(table, out):
                raise ValueError
        if Q.shape[1] != X.shape[1] or out.shape != (len(Q), len(X)):
            raise ValueError
        if not (isinstance(out, np.ndarray) and out.dtype == "f8" and out.flags.carray):
            raise ValueError
        distances(Q, X, out)

    call(*data)
    return functools.partial(call, *data)


def api_distances(data):
    from fastml_kernels import api

    return functools.partial(api.distances, *data[:2], out=data[2])


def noisy_rows(size):
    return rows(100_000, size), folder()


@functools.cache
def forest(library, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    model = make(library, "ensemble.RandomForestClassifier", max_features=1, n_jobs=-1)
    return model.fit(X, np.digitize(X[:, 0] + rng.normal(size=n_rows), [-0.5, 0.5]))


def stored_forest(library, loads, data):
    import joblib

    import fastml

    save, load = (fastml.save, fastml.load) if library == OURS else (joblib.dump, joblib.load)
    model, path = forest(library, data[0]), data[1] / library
    save(model, path)

    def call():
        load(path) if loads else save(model, path)
        return path.stat().st_size / 1e6

    return call


def mapped_table(size):
    """Write 5,000,000 x 100 float64 values, around 16 centres."""
    rng, n_rows = np.random.default_rng(0), rows(5_000_000, size)
    path, centres = folder() / f"{n_rows}.npy", rng.normal(size=(16, 100)) / 4
    labels, noise = rng.integers(0, 16, n_rows), rng.normal(size=(100_000, 100))
    if not path.exists():
        with path.open("wb") as file:
            header = {"descr": "<f8", "fortran_order": False, "shape": (n_rows, 100)}
            np.lib.format.write_array_header_1_0(file, header)
            for part in np.split(labels, range(len(noise), n_rows, len(noise))):
                (noise[: len(part)] + centres[part]).tofile(file)
    return path, labels % 2


def mapped_fit(library, name, options, data):
    X, y = np.load(data[0], mmap_mode="r"), data[1]
    X[:: 4096 // X[0].nbytes].sum()  # the file is in the page cache for all alike

    def call():
        model = make(library, name, **options)
        tracemalloc.start()
        if library == OURS or not hasattr(model, "partial_fit"):
            model.fit(X, y)
        else:  # scikit-learn's own way to bounded memory
            for at in range(0, len(X), 20_000):
                classes = [[0, 1]] * hasattr(model, "predict")
                model.partial_fit(X[at : at + 20_000], y[at : at + 20_000], *classes)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    return call


def blobs(n_rows, n_features, n_classes, size):
    rng = np.random.default_rng(0)
    y = rng.integers(0, n_classes, max(rows(n_rows, size), 20_000))
    X = rng.normal(size=(len(y), n_features))
    X += (rng.normal(size=(n_classes, n_features)) * 2 / n_features**0.5)[y]
    return X, y


@functools.cache
def cluster():
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    return Client(n_workers=2, threads_per_worker=1, **options)


def on_workers(data):
    """Return X and y as Dask arrays, with four blocks held by each worker."""
    import dask.array as da

    client = cluster()
    workers = list(client.nthreads()) * 4

    def spread(array):
        blocks = np.array_split(array, len(workers))
        placed = zip(blocks, workers, strict=True)
        futures = [
            client.scatter(block, [worker], direct=True, hash=False) for block, worker in placed
        ]
        pairs = zip(futures, blocks, strict=True)
        return da.concatenate([da.from_delayed(f, block.shape, block.dtype) for f, block in pairs])

    return map(spread, data)


def with_dask(name, options, data):
    from fastml import distributed

    X, y = on_workers(data)
    return lambda: distributed.fit(make(OURS, name, **options(data)), X, y)


def with_threads(name, options, data):
    return lambda: make(OURS, name, n_jobs=2, **options(data)).fit(*data)


def with_dask_ml(name, options, data):
    model, (X, y) = make("dask_ml", name, **options(data)), on_workers(data)
    return lambda: model.fit(X, y)


def accuracy(data, model):
    return (np.asarray(model.predict(data[0][:20_000])) == data[1][:20_000]).mean()


def inertia(data, model):
    gaps = data[0][:5_000, None] - np.asarray(model.cluster_centers_)
    return (gaps**2).sum(axis=2).min(axis=1).mean()


def log_loss(data, model):
    scores = data[0] @ np.ravel(model.coef_) + model.intercept_
    return (np.logaddexp(0, scores) - data[1] * scores).mean()


def given_start(data):
    return {"n_clusters": 16, "init": data[0][:16], "max_iter": 10, "tol": 0.0}


def seeded(**options):
    return lambda data: {"random_state": 0, **options}


def against_threads(title, name, options, shape, quality):
    contenders = {
        OURS: functools.partial(with_dask, name, options),
        "fastml on two threads": functools.partial(with_threads, name, options),
    }
    data = functools.partial(blobs, *shape)
    return Workload(f"Two Dask workers, {title}", 0.75, data, contenders, quality)


def against_dask_ml(title, name, ours, theirs, shape, quality):
    contenders = {
        OURS: functools.partial(with_dask, name, ours),
        "dask-ml": functools.partial(with_dask_ml, name, theirs),
    }
    return Workload(f"Dask {title}", 5, functools.partial(blobs, *shape), contenders, quality)


def both_libraries(function, *args):
    libraries = {OURS: OURS, "scikit-learn": "sklearn"}
    return {name: functools.partial(function, own, *args) for name, own in libraries.items()}


def itself(data, result):
    return result


WORKLOADS = [
    Workload(
        "api.distances, 1 x 10 x 8, against a bare Numba call and its checks",
        0.5,
        few_points,
        {OURS: api_distances, "Numba": bare_distances},
    ),
    *(
        Workload(
            f"{verb} 100 full trees of 100,000 rows, against joblib",
            3,
            noisy_rows,
            both_libraries(stored_forest, verb == "Load"),
            ("file MB", itself),
        )
        for verb in ("Save", "Load")
    ),
    *(
        Workload(
            f"{name.split('.')[1]} fit{detail}, memory map of 4 GB",
            2,
            mapped_table,
            both_libraries(mapped_fit, name, options),
            ("MB allocated; the goal is under 300", itself),
        )
        for name, options, detail in [
            ("preprocessing.StandardScaler", {}, ""),
            ("decomposition.PCA", {"n_components": 10}, ""),
            ("linear_model.Ridge", {}, ""),
            ("linear_model.LogisticRegression", {}, ""),
            ("naive_bayes.GaussianNB", {}, ""),
            ("cluster.KMeans", {"max_iter": 5, "random_state": 0}, ", 5 iterations"),
        ]
    ),
    against_threads(
        "KMeans, 2,000,000 x 32, k = 64",
        "cluster.KMeans",
        seeded(n_clusters=64, max_iter=40),
        (2_000_000, 32, 64),
        ("inertia per row", inertia),
    ),
    against_threads(
        "LogisticRegression, 1,500,000 x 100, 20 classes",
        "linear_model.LogisticRegression",
        seeded(),
        (1_500_000, 100, 20),
        ("accuracy", accuracy),
    ),
    against_threads(
        "RandomForestClassifier, 120 trees, 300,000 x 20",
        "ensemble.RandomForestClassifier",
        seeded(n_estimators=120),
        (300_000, 20, 2),
        ("accuracy", accuracy),
    ),
    against_dask_ml(
        "KMeans, 10 iterations, 2,000,000 x 32, k = 16",
        "cluster.KMeans",
        given_start,
        given_start,
        (2_000_000, 32, 16),
        ("inertia per row", inertia),
    ),
    against_dask_ml(
        "LogisticRegression, 2,000,000 x 50",
        "linear_model.LogisticRegression",
        seeded(),
        seeded(solver="lbfgs"),
        (2_000_000, 50, 2),
        ("log loss", log_loss),
    ),
]
