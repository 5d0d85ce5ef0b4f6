"""The steps around a model: scaling, expansion, projection, scoring and curves."""

import functools
import importlib

import numpy as np
import scipy.sparse

from bench.datasets import rows
from bench.table import NAIVE, Workload
from bench.workloads._estimators import PACKAGES, contenders
from tests.reference import workflow as naive

TITLE = "Preprocessing, PCA, metrics and curves"
TWO, THREE = ("fastml", "scikit-learn"), tuple(PACKAGES)


@functools.cache
def table(n, width, dtype=np.float64):
    """Return a maker of columns with twenty common factors, noise, and means of their own."""

    def make(size):
        rng, shape = np.random.default_rng(0), (rows(n, size), rows(width, size, 1000))
        X = rng.standard_normal((shape[0], 20), dtype) @ rng.standard_normal((20, shape[1]), dtype)
        X += rng.random(shape, dtype)
        return X, None, X

    return make


def skewed(size):
    X = np.random.default_rng(0).gamma(np.arange(1.0, 11), size=(rows(200_000, size), 10))
    return X, None, X


@functools.cache
def text(n, per_row):
    def make(size):
        rng, height, width = np.random.default_rng(0), rows(n, size), rows(50_000, size, 3000)
        topics = rng.integers(0, 30, (height, 1))
        words = ((width ** rng.random((height, per_row))).astype(np.int32) + 7 * topics) % width
        starts = np.arange(height + 1, dtype=np.int32) * per_row
        entries = rng.random(words.size), words.ravel().astype(np.int32), starts
        X = scipy.sparse.csr_array(entries, (height, width))
        X.sum_duplicates()
        return X, None, X

    return make


def labels(size, n_classes=10):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, n_classes, rows(10_000_000, size))
    return truth, np.where(rng.random(len(truth)) < 0.8, truth, rng.permutation(truth))


def probabilities(size):
    rng = np.random.default_rng(0)
    p = rng.random(rows(10_000_000, size))
    return (rng.random(len(p)) < p).astype(int), p


@functools.cache
def blobs(n, n_classes):
    def make(size):
        rng = np.random.default_rng(0)
        y = rng.integers(0, n_classes, rows(n, size))
        return rng.normal(size=(len(y), 20)) + rng.normal(0, 0.4, (n_classes, 20))[y], y

    return make


def load(library, path):
    module, name = path.split(".")
    return getattr(importlib.import_module(f"{PACKAGES[library]}.{module}"), name)


def with_naive(entries, function):
    return entries | {NAIVE: lambda data: functools.partial(function, data)}


def transformer(name, label, goal, data, reference=None, smaller=1.0, **parameters):
    def prepare(library, data):
        model = load(library, f"preprocessing.{name}")(**parameters)
        return lambda: model.fit_transform(data[0])

    entries = {library: functools.partial(prepare, library) for library in TWO}
    if reference:
        entries = with_naive(entries, lambda data: reference(data[0]))
    quality = "first row's sum", lambda data, out: out[:1].sum()
    title = f"{name} fit_transform, {label}"
    return Workload(title, goal, data, entries, quality, {NAIVE: smaller} if smaller < 1 else {})


def captured(data, model):
    """The sum of the squared singular values, over the rows; more is closer to exact."""
    squares = model if isinstance(model, np.ndarray) else np.square(model.singular_values_)
    return squares.sum() / data[0].shape[0]


def projector(name, count, label, goal, data, libraries=TWO, with_reference=False):
    entries = contenders(f"decomposition.{name}", "fit", libraries, n_components=count)
    if with_reference:
        entries = with_naive(entries, lambda data: naive.principal_squares(data[0], count))
    title = f"{name}({count}) fit, {label}"
    return Workload(title, goal, data, entries, ("variance kept", captured), {NAIVE: 0.1})


def metric(name, label, data, reference, libraries=TWO, smaller=None, **options):
    def prepare(library, data):
        return functools.partial(load(library, f"metrics.{name}"), *data, **options)

    entries = {library: functools.partial(prepare, library) for library in libraries}
    entries = with_naive(entries, lambda data: reference(*data))
    quality = "value", lambda data, value: np.ravel(value)[0]
    return Workload(f"{name}, {label}", 5, data, entries, quality, smaller or {})


def curve(path, parameter, n_rows, smaller=None, **parameters):
    def prepare(library, data):
        from sklearn.model_selection import validation_curve

        model, values = load(library, path)(**parameters), np.arange(1, 51)
        cv = [np.split(np.arange(len(data[1])), [len(data[1]) * 4 // 5])]
        if library != "fastml":
            options = {"param_name": parameter, "param_range": values, "cv": cv}
            return lambda: 1 - validation_curve(model, *data, **options)[1]
        complexity_curve = load(library, "diagnostics.complexity_curve")
        return lambda: complexity_curve(model, *data, parameter, values, cv=cv).validation

    entries = {library: functools.partial(prepare, library) for library in THREE}
    title = f"Curve over {parameter} 1 to 50, one split of {n_rows:,} x 20"
    quality = "mean error", lambda data, errors: errors.mean()
    return Workload(title, 30, blobs(n_rows, 3), entries, quality, smaller or {})


tall, documents = table(2_000_000, 50), text(50_000, 100)
WORKLOADS = [
    transformer("StandardScaler", "2,000,000 x 50", 4, tall, naive.standardized),
    transformer("MinMaxScaler", "2,000,000 x 50", 4, tall, naive.min_max_scaled),
    transformer("StandardScaler", "CSR 50,000 x 50,000", 2, documents, with_mean=False),
    transformer("PowerTransformer", "Yeo-Johnson, 200,000 x 10", 5, skewed),
    transformer("PowerTransformer", "Box-Cox, 200,000 x 10", 5, skewed, method="box-cox"),
    transformer("PolynomialFeatures", "200,000 x 20", 2, table(200_000, 20), naive.quadratic, 0.1),
    transformer("PolynomialFeatures", "CSR 100,000 x 50,000", 2, text(100_000, 20)),
    projector("PCA", 10, "2,000,000 x 50", 2, tall, THREE, with_reference=True),
    projector("PCA", 10, "200,000 x 300", 2, table(200_000, 300), THREE),
    projector("PCA", 10, "1,000,000 x 50 float32", 2, table(1_000_000, 50, np.float32), THREE),
    projector("PCA", 50, "60,000 x 784 float32", 2, table(60_000, 784, np.float32), THREE),
    Workload(
        "PCA(10) transform, 2,000,000 x 50",
        2,
        tall,
        contenders("decomposition.PCA", "transform", THREE, n_components=10),
        ("first row's norm", lambda data, out: np.linalg.norm(out[0])),
    ),
    projector("PCA", 50, "2,000 x 10,000", 1, table(2_000, 10_000)),
    projector("PCA", None, "500 x 10,000", 1, table(500, 10_000)),
    projector("PCA", 20, "CSR 50,000 x 50,000", 1, documents),
    projector("TruncatedSVD", 50, "CSR 50,000 x 50,000", 1, documents),
    metric("accuracy_score", "10,000,000 labels", labels, lambda a, b: (a == b).mean()),
    metric("confusion_matrix", "10,000,000 labels", labels, naive.confusion),
    metric("f1_score", "10,000,000 labels", labels, naive.macro_f1, average="macro"),
    metric("roc_auc_score", "10,000,000 rows", probabilities, naive.roc_area, THREE, {NAIVE: 0.1}),
    metric("log_loss", "10,000,000 rows", probabilities, naive.log_loss),
    metric(
        "silhouette_score", "30,000 x 20", blobs(30_000, 10), naive.silhouette, TWO, {NAIVE: 0.05}
    ),
    curve("neighbors.KNeighborsClassifier", "n_neighbors", 10_000),
    curve(
        "ensemble.RandomForestClassifier",
        "n_estimators",
        10_000,
        {"scikit-learn": 0.1},
        n_jobs=-1,
        random_state=0,
    ),
]
