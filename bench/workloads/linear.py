"""Linear models at their default `tol`, with the objective that each library reaches."""

import functools
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.sparse

from bench.datasets import fashion_mnist, rows, table
from bench.table import NAIVE, Workload
from bench.workloads._estimators import PACKAGES, contenders
from tests.reference import linear as naive

TITLE = "Linear models"
ALL, PLAIN = tuple(PACKAGES), ("fastml", "scikit-learn")


def correlated(rng, n, d):
    """Columns of about unit variance, each correlated by 0.6 with the one before."""
    X = rng.standard_normal((n, d))
    if d <= 1000:
        steps = np.subtract.outer(np.arange(d), np.arange(d)).T
        return X @ np.triu(0.8 * 0.6 ** np.abs(steps))
    for j in range(1, d):
        X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    return X


@functools.cache
def classes(n, d, n_classes, n_queries=None, frame=False):
    def make(size):
        rng = np.random.default_rng(0)
        X = correlated(rng, rows(n, size, 1000), d)
        z = X @ rng.normal(size=(d, n_classes)) * 2 / d**0.5
        y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
        X = pd.DataFrame(X).add_prefix("x") if frame else X
        return X, y, X[:n_queries]

    return make


@functools.cache
def values(n, d, n_queries=1):
    def make(size):
        rng, width = np.random.default_rng(0), rows(d, size, 400)
        X = correlated(rng, rows(n, size), width)
        coef = rng.normal(size=width) * (rng.permutation(width) < 50)
        return X, X @ coef + 3 * rng.normal(size=len(X)) + 5, X[:n_queries]

    return make


def text(size):
    """Unit-length tf-idf rows of 60 draws from a Zipf-like vocabulary."""
    rng, n, width = np.random.default_rng(0), rows(200_000, size, 3000), rows(100_000, size, 5000)
    words = rng.permutation(width).astype(np.int32)[(width ** rng.random(n * 60)).astype(int) - 1]
    X = scipy.sparse.csr_matrix((np.ones(n * 60), words, np.arange(n + 1) * 60), (n, width))
    X.sum_duplicates()
    X.data *= 1 + np.log(n / np.bincount(X.indices)[X.indices])
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    z = X @ (10 * rng.normal(size=width) * (rng.random(width) < 0.2))
    return X, (z + rng.logistic(size=n) > np.median(z)).astype(int)


def images(size):
    X, y = fashion_mnist()
    return X[: rows(len(X), size)] / 255, y[: rows(len(X), size)].astype(int)


def spam(size):
    frame = table("spam")
    return frame.drop(columns="type").to_numpy(float), (frame["type"] == "spam").to_numpy(int)


def by_hand(function):
    return lambda data: (
        lambda: SimpleNamespace(
            **dict(zip(("coef_", "intercept_"), function(*data[:2]), strict=True))
        )
    )


def skglm(name, parameters):
    def prepare(data):
        import skglm

        warnings.simplefilter("ignore")
        model = getattr(skglm, name)(**parameters(len(data[1])))
        return lambda: model.fit(data[0], data[1])

    return {"skglm": prepare}


def other_solver(solver, **parameters):
    path = "linear_model.LogisticRegression"
    return {
        f"scikit-learn {solver}": contenders(path, "fit", solver=solver, **parameters)[
            "scikit-learn"
        ]
    }


def logistic(label, goal, data, libraries=ALL, more=(), parameters=(), **options):
    parameters = dict(parameters)

    def objective(data, model):
        X, y, ratio = data[0], data[1], parameters.get("l1_ratio", 0.0)
        X = X.to_numpy() if hasattr(X, "columns") else X
        return naive.logistic_objective(X, y, model.coef_, model.intercept_, 1.0, ratio)

    entries = contenders("linear_model.LogisticRegression", "fit", libraries, **parameters)
    name = f"LogisticRegression, {label}"
    return Workload(name, goal, data, entries | dict(more), ("objective", objective), **options)


def l1_logistic(label, data, **options):
    more = other_solver("liblinear", l1_ratio=1.0)
    more |= skglm("SparseLogisticRegression", lambda n: {"alpha": 1 / n})
    return logistic(f"L1, {label}", 2, data, ("fastml",), more, {"l1_ratio": 1.0}, **options)


def regression(name, label, data, more=(), smaller=(), **parameters):
    ratio = {"Lasso": 1.0, "ElasticNet": 0.5}.get(name, 0.0)

    def objective(data, model):
        alpha = parameters.get("alpha", 0.0) / (1 if ratio else len(data[1]))
        fitted = np.ravel(model.coef_), model.intercept_
        return naive.elastic_net_objective(*data[:2], *fitted, alpha, ratio)

    libraries = PLAIN if ratio else ALL  # scikit-learn-intelex has no lasso
    entries = contenders(f"linear_model.{name}", "fit", libraries, **parameters) | dict(more)
    if ratio:
        entries |= skglm(name, lambda n: parameters)
    return Workload(f"{name}, {label}", 2, data, entries, ("objective", objective), dict(smaller))


def stochastic(name, label, data, more=(), **parameters):
    def objective(data, model):
        z, y = naive.scores(data[0], np.ravel(model.coef_), model.intercept_), data[1]
        losses = (z - y) ** 2 / 2 if name == "SGDRegressor" else np.maximum(1 - (2 * y - 1) * z, 0)
        return losses.mean() + 1e-4 * naive.penalty(model.coef_, 0.0)

    parameters |= {"max_iter": 5, "tol": None, "random_state": 0}
    entries = contenders(f"linear_model.{name}", "fit", **parameters) | dict(more)
    smaller = {NAIVE: 0.02} if more else {}
    return Workload(
        f"{name}, 5 epochs, {label}", 3, data, entries, ("objective", objective), smaller
    )


def searched(name, label, data, **parameters):
    entries = contenders(f"linear_model.{name}", "fit", **parameters)
    quality = "training score", lambda data, model: model.score(data[0], data[1])
    return Workload(f"{name}, {label}", 5, data, entries, quality)


def answer(name, method, label, goal, data, libraries=ALL):
    entries = contenders(f"linear_model.{name}", method, libraries)
    return Workload(f"{name}.{method}, {label}", goal, data, entries)


NEWTON = {NAIVE: by_hand(functools.partial(naive.logistic, n_steps=7))}
LSTSQ = {NAIVE: by_hand(naive.ridge)}
SWEEPS = {NAIVE: by_hand(lambda X, y: naive.elastic_net(X, y, 0.01, 1.0, 20))}
STEPS = {NAIVE: by_hand(lambda X, y: naive.hinge_sgd(X, 2 * y - 1, 1e-4, 5))}
SEARCH = {"scoring": "neg_log_loss", "l1_ratios": (0.0,), "use_legacy_attributes": False}
BINARY, TALL, WIDE = classes(1_000_000, 50, 2), values(500_000, 100), values(1000, 20_000)

WORKLOADS = [
    logistic("1,000,000 x 50", 4, BINARY, more=NEWTON, smaller={NAIVE: 0.1}),
    logistic("10 classes, 1,000,000 x 50", 4, classes(1_000_000, 50, 10)),
    logistic("DataFrame 300,000 x 30", 2, classes(300_000, 30, 2, frame=True)),
    logistic("spam", 2, spam, more=other_solver("newton-cholesky")),
    logistic("Fashion-MNIST", 2, images),
    logistic("CSR 200,000 x 100,000", 2, text, PLAIN, other_solver("liblinear")),
    l1_logistic("200,000 x 100", classes(200_000, 100, 2)),
    l1_logistic("CSR 200,000 x 100,000", text, unequal=("skglm",)),
    stochastic("SGDClassifier", "1,000,000 x 50", BINARY, STEPS),
    stochastic("SGDClassifier", "CSR 200,000 x 100,000", text),
    stochastic("SGDRegressor", "500,000 x 100", TALL),
    regression(
        "LinearRegression",
        "1,000,000 x 100",
        values(1_000_000, 100),
        more=LSTSQ,
        smaller={NAIVE: 0.1},
    ),
    regression("Ridge", "1,000,000 x 100", values(1_000_000, 100), alpha=1.0),
    regression("Lasso", "500,000 x 100", TALL, more=SWEEPS, smaller={NAIVE: 0.05}, alpha=0.01),
    regression("ElasticNet", "500,000 x 100", TALL, alpha=0.01),
    regression("Lasso", "1,000 x 20,000", WIDE, alpha=0.1),
    regression("ElasticNet", "1,000 x 20,000", WIDE, alpha=0.2),
    searched("RidgeCV", "200,000 x 100", values(200_000, 100)),
    searched("LassoCV", "200,000 x 100", values(200_000, 100)),
    searched("ElasticNetCV", "200,000 x 100", values(200_000, 100)),
    searched("LassoCV", "300 x 3,000", values(300, 3000)),
    searched("LogisticRegressionCV", "200,000 x 50", classes(200_000, 50, 2), **SEARCH),
    answer("LogisticRegression", "predict", "one row", 20, classes(1000, 50, 2, 1)),
    answer("Ridge", "predict", "one row", 20, values(1000, 50)),
    answer(
        "LogisticRegression",
        "predict_proba",
        "10 classes, 200,000 x 50",
        2,
        classes(200_000, 50, 10),
    ),
]
