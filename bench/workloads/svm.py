"""Kernel and linear support vector machines, at the default `tol` and `cache_size`."""

import functools
from types import SimpleNamespace

import numpy as np
import scipy.sparse
from sklearn.datasets import make_classification, make_friedman1

from bench.datasets import rows, table
from bench.table import NAIVE, Workload
from bench.workloads._estimators import PACKAGES, contenders
from bench.workloads._points import tf_idf
from tests.reference import svm as naive

TITLE = "Support vector machines"


@functools.cache
def classes(n, n_queries=None):
    def make(size):
        m = rows(n, size)
        X, y = make_classification(
            2 * m, 30, n_informative=15, n_clusters_per_class=4, flip_y=0.03, random_state=0
        )
        X, y = X / X.std(axis=0), 2 * y - 1
        return X[:m], y[:m], X[m:][:n_queries], y[m:][:n_queries]

    return make


@functools.cache
def values(n):
    def make(size):
        m = rows(n, size)
        X, y = make_friedman1(2 * m, 20, noise=1.0, random_state=0)
        y = (y - y.mean()) / y.std()
        return X[:m], y[:m], X[m:], y[m:]

    return make


def letter(size):
    frame = table("letter")
    X, y = frame.drop(columns="lettr").to_numpy(float), frame["lettr"].factorize()[0]
    m, q = rows(16_000, size), rows(4_000, size)
    return X[:m], y[:m], X[-q:], y[-q:]


def tall(size, n=500_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows(n, size), 50)) @ (np.eye(50) + rng.normal(size=(50, 50)) / 14)
    return X, np.where(X @ rng.normal(size=50) + 3 * rng.normal(size=len(X)) > 1, 1, -1)


def text(size):
    rng, n, width = np.random.default_rng(0), rows(500_000, size), rows(50_000, size)
    words = (width ** rng.random(n * 30)).astype(np.int32) - 1
    starts = np.arange(n + 1, dtype=np.int32) * 30
    X = scipy.sparse.csr_array((np.full(n * 30, 30**-0.5), words, starts), (n, width))
    X.sum_duplicates()
    z = X @ rng.normal(size=width)
    return X, np.where(z + 0.3 * rng.normal(size=n) > np.median(z), 1, -1)


def documents(size):
    m = rows(10_000, size)
    X = tf_idf(2 * m, 50_000)
    z = X @ np.random.default_rng(0).normal(size=X.shape[1])
    y = np.where(z > np.median(z), 1, -1)
    return X[:m], y[:m], X[m:], y[m:]


def naive_machine(regression, method):
    def prepare(data):
        X, y, Q = data[:3]
        gamma = 1 / (X.shape[1] * X.var())
        box = (-np.ones(len(y)), np.ones(len(y)), 0.1) if regression else (y.clip(max=0), y.clip(0))

        def fit():
            coef, intercept = naive.solve(naive.kernel_matrix(X, X, gamma=gamma), y, *box)
            finish = np.asarray if regression else np.sign
            return SimpleNamespace(
                predict=lambda Q: finish(naive.kernel_matrix(Q, X, gamma=gamma) @ coef + intercept)
            )

        return fit if method == "fit" else functools.partial(fit().predict, Q)

    return prepare


def naive_linear(data):
    def fit():
        w = naive.squared_hinge_fit(*data)
        return SimpleNamespace(coef_=w[:-1], intercept_=w[-1])

    return fit


def held_out(regression):
    def score(data, result):
        predicted = result.predict(data[2][:2000]) if hasattr(result, "predict") else result[:2000]
        y = data[3][:2000]
        return (
            1 - ((predicted - y) ** 2).mean() / y.var() if regression else (predicted == y).mean()
        )

    return "R2" if regression else "accuracy", score


def kernel_workload(name, label, data, method, smaller, goal=3):
    entries = contenders(f"svm.{name}", method, PACKAGES)
    if NAIVE in smaller:
        entries[NAIVE] = naive_machine(name == "SVR", method)
    title = f"{name} {method}, {label}"
    return Workload(title, goal, data, entries, held_out(name == "SVR"), smaller)


def linear_workload(label, data, loss, more=(), smaller=()):
    def objective(data, model):
        return naive.linear_objective(*data, model.coef_, model.intercept_, loss=loss)

    entries = contenders("svm.LinearSVC", "fit", loss=loss, random_state=0) | dict(more)
    return Workload(
        f"LinearSVC fit, {label}", 3, data, entries, ("objective", objective), dict(smaller)
    )


WORKLOADS = [
    *(
        kernel_workload(name, label, data, method, smaller)
        for name, label, data, smaller in [
            ("SVC", "5,000 x 30", classes(5_000), {NAIVE: 0.2}),
            ("SVC", "50,000 x 30", classes(50_000), {NAIVE: 0.02, "scikit-learn": 0.1}),
            ("SVC", "letter", letter, {}),
            ("SVR", "5,000 x 20", values(5_000), {NAIVE: 0.2}),
            ("SVR", "20,000 x 20", values(20_000), {NAIVE: 0.05, "scikit-learn": 0.25}),
            ("SVR", "50,000 x 20", values(50_000), {NAIVE: 0.02, "scikit-learn": 0.1}),
        ]
        for method in ("fit", "predict")
    ),
    kernel_workload("SVC", "CSR 10,000 x 50,000", documents, "fit", {"scikit-learn": 0.15}, goal=2),
    kernel_workload("SVC", "one row", classes(500, 1), "predict", {}, goal=20),
    linear_workload("500,000 x 50", tall, "squared_hinge", {NAIVE: naive_linear}),
    linear_workload("hinge, 50,000 x 50", functools.partial(tall, n=50_000), "hinge"),
    linear_workload("CSR 500,000 x 50,000", text, "squared_hinge"),
]
