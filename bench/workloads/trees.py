"""Trees and forests, grown to full depth. Quality is measured on held-out rows."""

import functools
import pickle

import numpy as np
import scipy.sparse
from sklearn.datasets import load_digits, make_classification

from bench import datasets
from bench.datasets import rows
from bench.table import NAIVE, Workload
from bench.workloads._estimators import contenders
from tests.reference import tree as naive

TITLE = "Trees and forests"
SKLEARN, INTEL = "scikit-learn", "scikit-learn-intelex"
_HELD_OUT = 5000


def split(X, y, n_held_out):
    order = np.random.default_rng(0).permutation(len(y))
    test, train = order[:n_held_out], order[n_held_out:]
    take = X.take if hasattr(X, "iloc") else X.__getitem__
    return take(train), y[train], take(test), y[test]


def classes(size, n=100_000, d=28, k=2, held_out=_HELD_OUT):
    extra = rows(held_out, size)
    X, y = make_classification(
        rows(n, size) + extra, d, n_informative=min(d // 2, 20), n_classes=k, random_state=0
    )
    return split(X.astype(np.float32), y, extra)


def values(size, n=100_000, width=20, held_out=_HELD_OUT):
    """Friedman's first function, of five features, of which `width` may hide some."""
    rng, extra = np.random.default_rng(0), rows(held_out, size)
    X = rng.random((rows(n, size) + extra, 20), np.float32)
    a, b, c, d, e = X[:, :5].T
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=len(X))
    return split(X[:, :width], y, extra)


def one_hot(size):
    X, y, Q, truth = classes(size, d=8)
    edges = np.quantile(X, [0.2, 0.4, 0.6, 0.8])
    X, Q = (np.eye(5, dtype=np.int64)[np.digitize(x, edges)].reshape(-1, 40) for x in (X, Q))
    return np.asfortranarray(X), y, Q, truth


def chain(size):
    """Alternating labels, of which each split peels off one."""
    X = np.arange(rows(5000, size), dtype=np.float32)[:, None]
    return X, np.arange(len(X)) % 2, X, np.arange(len(X)) % 2


def flights(size):
    X, y = datasets.flights()
    n = rows(len(y), size)
    return split(X[:n], y.to_numpy()[:n], min(_HELD_OUT, n // 5))


def table(size, name, target=None):
    if name == "digits":
        X, y = load_digits(return_X_y=True)
    else:
        frame = datasets.table(name)
        X, y = frame.drop(columns=target).to_numpy(float), frame[target].factorize()[0]
    return split(X, y, len(y) - rows(len(y) * 4 // 5, size))


def text(size):
    """Zipf-distributed words, about 100 to a row; a tenth of them depend on the row's class."""
    rng, n, width = np.random.default_rng(0), rows(105_000, size), rows(50_000, size)
    y = rng.integers(0, 10, n)
    words = (width ** rng.random((n, 120))).astype(np.int32)
    words[:, :12] = (words[:, :12] + 97 * (y[:, None] + 1)) % width
    X = scipy.sparse.csr_array(
        (np.ones(words.size, np.float32), words.ravel(), np.arange(n + 1, dtype=np.int32) * 120),
        (n, width),
    )
    X.sum_duplicates()
    X.data *= np.log(n / np.bincount(X.indices)[X.indices])
    X.data /= np.repeat(np.sqrt((X * X).sum(axis=1)), np.diff(X.indptr))
    return split(X, y, n // 21)


def ordinal(data):
    """Replace the text of a table by codes, for the peers."""
    X, y, Q, truth = data
    if hasattr(X, "iloc"):
        words = X.select_dtypes(exclude="number")
        codes = {name: {w: i for i, w in enumerate(np.unique(X[name]))} for name in words}
        X, Q = (
            part.assign(**{name: part[name].map(own).fillna(-1) for name, own in codes.items()})
            for part in (X, Q)
        )
    return X, y, Q, truth


def score(data, result):
    truth = data[3]
    if hasattr(result, "predict"):
        ours = type(result).__module__.startswith("fastml")
        result = result.predict((data if ours else ordinal(data))[2])
    result = result.argmax(axis=1) if result.ndim == 2 else result
    if truth.dtype.kind == "f":
        return 1 - np.mean((result - truth) ** 2) / truth.var()
    return np.mean(result == truth)


def entries(name, method, n_trees, libraries=("fastml", SKLEARN, INTEL), **parameters):
    if n_trees is None:
        return contenders(f"tree.{name}", method, libraries[:2], random_state=0)
    parameters.update(n_estimators=n_trees, n_jobs=-1, random_state=0)
    found = contenders(f"ensemble.{name}", method, libraries, **parameters)
    peers = {who: (lambda data, go=go: go(ordinal(data))) for who, go in found.items()}
    return {**peers, "fastml": found["fastml"]}


def fit(name, label, data, n_trees, goal=3, slow=None, **options):
    """`slow` is the share of the rows that scikit-learn gets where it is far from the fastest."""
    title = f"{name} fit, {label}" + (f", {n_trees} trees" if n_trees else "")
    quality = "R2" if name.endswith("Regressor") else "accuracy", score
    found = entries(name, "fit", n_trees, **options)
    if name == "DecisionTreeClassifier":
        found[NAIVE] = lambda data: functools.partial(naive.fit_and_predict, *data[:3])
    smaller = {NAIVE: 0.02, **({SKLEARN: slow} if slow else {})}
    return Workload(title, goal, data, found, quality, smaller)


def predict(name, method, label, data, goal=3):
    quality = "R2" if name.endswith("Regressor") else "accuracy", score
    return Workload(f"{name} {method}, {label}", goal, data, entries(name, method, 100), quality)


def pickled(name, data):
    def dump(prepare):
        return lambda data: functools.partial(pickle.dumps, prepare(data)())

    found = {who: dump(go) for who, go in entries(name, "fit", 10, ("fastml", SKLEARN)).items()}
    size = "megabytes", lambda _, result: len(result) / 1e6
    return Workload(f"{name} pickle, 10 trees on 10,000 rows", 1, data, found, size)


def one_row(size):
    X, y, Q, truth = classes(size, 5000)
    return X, y, Q[:1], truth[:1]


bind = functools.partial
FOREST, REGRESSION = "RandomForestClassifier", "RandomForestRegressor"
ten_classes = bind(classes, d=50, k=10)
batch = bind(classes, n=20_000, held_out=100_000)
WORKLOADS = [
    fit(FOREST, "100,000 x 28, 2 classes", classes, 50, slow=0.05),
    fit(FOREST, "100,000 x 50, 10 classes", ten_classes, 30, slow=0.05),
    fit(REGRESSION, "100,000 x 20", values, 20, slow=0.05),
    fit(FOREST, "1,000,000 x 28, 2 classes", bind(classes, n=10**6), 10, slow=0.01),
    fit(FOREST, "1,000,000 x 50, 10 classes", bind(ten_classes, n=10**6), 6, slow=0.01),
    fit(REGRESSION, "1,000,000 x 20", bind(values, n=10**6), 4, slow=0.01),
    fit(REGRESSION, "flights", flights, 10, slow=0.05),
    fit(FOREST, "letter", bind(table, name="letter", target="lettr"), 100, 2),
    fit(FOREST, "spam", bind(table, name="spam", target="type"), 100, 2),
    fit(FOREST, "digits", bind(table, name="digits"), 100, 2),
    fit(FOREST, "10,000 x 2,000", bind(classes, n=10_000, d=2000), 50, 2, slow=0.1),
    fit("DecisionTreeClassifier", "100,000 x 28", classes, None),
    fit("DecisionTreeRegressor", "100,000 x 20", values, None),
    fit("ExtraTreesClassifier", "100,000 x 28", classes, 30),
    fit("ExtraTreesRegressor", "100,000 x 20", values, 10),
    fit(FOREST, "CSR 100,000 x 50,000", text, 2, 2, libraries=("fastml", SKLEARN)),
    fit(FOREST, "100 x 30", bind(classes, n=100, d=30), 100, 1),
    fit("DecisionTreeClassifier", "100 x 30", bind(classes, n=100, d=30), None, 1),
    fit(REGRESSION, "100,000 x 3", bind(values, width=3), 10, 1, slow=0.05),
    fit(FOREST, "20,000 x 30, 100 classes", bind(classes, n=20_000, d=30, k=100), 20, 1, slow=0.1),
    fit(FOREST, "100,000 x 40 one-hot integers, Fortran order", one_hot, 20, 1, slow=0.05),
    fit("DecisionTreeClassifier", "5,000 levels deep", chain, None, 1),
    predict(FOREST, "predict", "100,000 rows, 100 trees", batch),
    predict(FOREST, "predict_proba", "100,000 rows, 100 trees", batch),
    predict(REGRESSION, "predict", "100,000 rows, 100 trees", bind(values, n=5000, held_out=10**5)),
    predict(FOREST, "predict", "one row, 100 trees", one_row, 20),
    pickled(FOREST, bind(classes, n=10_000)),
    pickled(REGRESSION, bind(values, n=10_000)),
]
