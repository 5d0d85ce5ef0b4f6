"""The bootstrap, bagging, AdaBoost, voting and stacking."""

import functools
import importlib

import numpy as np

from bench.datasets import rows, table
from bench.table import NAIVE, OURS, Workload
from tests.reference import ensembles as reference

TITLE = "Bootstrap and ensembles"
SCIPY, SKLEARN, INTEL = "SciPy", "scikit-learn", "scikit-learn-intelex"
PACKAGES = {OURS: "fastml", SKLEARN: "sklearn", INTEL: "sklearnex"}


def sample(n, n_samples, size):
    rng = np.random.default_rng(0)
    x = rng.gamma(2, size=rows(n, size))
    samples = (x, x + rng.normal(size=len(x)))[:n_samples]
    return samples, 10_000 if size > 0.01 else 100


def pearson(x, y, axis=-1):
    x, y = x - x.mean(axis, keepdims=True), y - y.mean(axis, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


def mean_deviation(x):
    centre, total = x.mean(), 0.0
    for value in x:
        total += abs(value - centre)
    return total / len(x)


def mean_deviations(x, axis=-1):
    return np.abs(x - x.mean(axis, keepdims=True)).mean(axis)


def compiled_deviation():
    import numba

    return numba.njit(fastmath=True)(mean_deviation)


def bootstrapped(name, n, statistic, goal, method="percentile", ours=None, smaller=None):
    """`ours` makes the statistic for fastml, where that differs."""
    n_samples, ours = 2 if statistic is pearson else 1, functools.cache(ours or (lambda: statistic))

    batch_values = 200_000 if method == "BCa" else 500_000  # SciPy is quickest on batches in cache

    def library(module, make_statistic, data):
        samples, n_resamples = data
        run = functools.partial(
            importlib.import_module(module).bootstrap,
            samples,
            make_statistic(),
            n_resamples=n_resamples,
            batch=max(1, batch_values // len(samples[0])),
            paired=n_samples == 2,
            method=method,
            rng=0,
        )
        return lambda: run().standard_error

    def naive(data):
        rng = np.random.default_rng(0)
        return lambda: reference.bootstrap_distribution(data[0], statistic, data[1], rng).std()

    contenders = {
        OURS: functools.partial(library, "fastml.resample", ours),
        SCIPY: functools.partial(library, "scipy.stats", lambda: statistic),
    }
    if method == "percentile":
        contenders[NAIVE] = naive
    return Workload(
        f"{name}, 10,000 resamples of {n:,}",
        goal,
        functools.partial(sample, n, n_samples),
        contenders,
        ("standard error x sqrt(n)", lambda data, error: error * len(data[0][0]) ** 0.5),
        smaller or ({NAIVE: 0.05} if n > 1000 and NAIVE in contenders else {}),
    )


def generated(n, n_features, classify, size):
    """Training rows, a fifth as many test rows, and the share of the members to fit."""
    rng, n = np.random.default_rng(0), rows(n, size)
    X = rng.normal(size=(n + n // 5, n_features))
    y = X @ np.geomspace(1, 0.1, n_features) + X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2])
    y += rng.normal(size=len(y)) * 0.5
    y = (y > 0).astype(int) if classify else y
    return X[:n], y[:n], X[n:], y[n:], 1 if size > 0.01 else 0.05


def diabetes(size):
    values = table("diabetes").to_numpy()
    X, y = np.ascontiguousarray(values[:, :-1]), values[:, -1].astype(int)
    return X, y, X, y, 1 if size > 0.01 else 0.05


def score(data, predicted):
    y = data[3]
    if y.dtype.kind == "i":
        return (predicted == y).mean()
    return 1 - ((predicted - y) ** 2).mean() / y.var()


def fit_and_predict(build, package, data):
    def make(name, *args, **params):
        module, kind = name.split(".")
        found = importlib.import_module(f"{package}.{module}")
        found = found if hasattr(found, kind) else importlib.import_module(f"sklearn.{module}")
        return getattr(found, kind)(*args, **params)

    X, y, queries, _, share = data
    model = build(make, lambda n_members: max(2, int(n_members * share)))
    return lambda: model.fit(X, y).predict(queries)


def ensemble(name, goal, data, build, peers=(SKLEARN,), extra=None, smaller=None):
    contenders = {
        who: functools.partial(fit_and_predict, build, PACKAGES[who]) for who in (OURS, *peers)
    }
    return Workload(name, goal, data, contenders | (extra or {}), ("score", score), smaller or {})


def bagging(member, n_bags, kind="Classifier"):
    return lambda make, count: make(
        f"ensemble.Bagging{kind}", make(member), count(n_bags), n_jobs=-1, random_state=0
    )


def intel_forest(make, count):
    """The extension has no bagging, but its forest on all features is a bag of binned trees."""
    return make("ensemble.RandomForestClassifier", count(30), max_features=None, n_jobs=-1)


def boosting(kind, n_rounds):
    return lambda make, count: make(
        f"ensemble.AdaBoost{kind}", n_estimators=count(n_rounds), random_state=0
    )


def committee(kind, **params):
    def build(make, count):
        forest = make("ensemble.RandomForestClassifier", count(50), n_jobs=-1, random_state=0)
        members = [
            ("forest", forest),
            ("logistic", make("linear_model.LogisticRegression")),
            ("neighbors", make("neighbors.KNeighborsClassifier", n_jobs=-1)),
        ]
        return make(f"ensemble.{kind}Classifier", members, **params)

    return build


def naive_neighbors(data):
    X, y, queries, _, share = data
    bags = np.random.default_rng(0).integers(0, len(X), (int(500 * share), len(X)))
    return lambda: reference.bagged_neighbors(X, y, queries, 5, bags).argmax(axis=1)


def naive_boosting(data):
    return lambda: reference.samme(*data[:2], int(300 * data[4]))[1]


def labelled(n, n_features):
    return functools.partial(generated, n, n_features, True)


WORKLOADS = [
    *(
        bootstrapped(name, n, statistic, goal)
        for name, statistic, goal in [
            ("Mean", np.mean, 10),
            ("Variance", np.var, 10),
            ("Median", np.median, 100),
        ]
        for n in (1000, 100_000)
    ),
    bootstrapped("Quantile 0.9", 1000, functools.partial(np.quantile, q=0.9), 100),
    bootstrapped("Correlation", 1000, pearson, 2, ours=lambda: "correlation"),
    bootstrapped("Numba statistic", 1000, mean_deviations, 2, ours=compiled_deviation),
    bootstrapped("BCa of a mean", 100_000, np.mean, 100, "BCa"),
    ensemble(
        "Bagged KNN, 500 bags, 5,000 x 20",
        50,
        labelled(5000, 20),
        bagging("neighbors.KNeighborsClassifier", 500),
        (SKLEARN, INTEL),
        {NAIVE: naive_neighbors},
        {NAIVE: 0.1},
    ),
    ensemble(
        "Bagged trees, 30 bags, 50,000 x 20",
        10,
        labelled(50_000, 20),
        bagging("tree.DecisionTreeClassifier", 30),
    ),
    ensemble(
        "The same bags against a forest of binned trees on all features",
        2,
        labelled(50_000, 20),
        bagging("tree.DecisionTreeClassifier", 30),
        (),
        {INTEL: functools.partial(fit_and_predict, intel_forest, PACKAGES[INTEL])},
    ),
    ensemble(
        "Bagged logistic, 100 bags, 100,000 x 20",
        10,
        labelled(100_000, 20),
        bagging("linear_model.LogisticRegression", 100),
        (SKLEARN, INTEL),
    ),
    ensemble(
        "Bagged ridge, 100 bags, 100,000 x 20",
        2,
        functools.partial(generated, 100_000, 20, False),
        bagging("linear_model.Ridge", 100, "Regressor"),
    ),
    ensemble(
        "AdaBoost, 300 stumps, diabetes (768 x 8)",
        30,
        diabetes,
        boosting("Classifier", 300),
        extra={NAIVE: naive_boosting},
    ),
    ensemble(
        "AdaBoost, 300 stumps, 100,000 x 6", 30, labelled(100_000, 6), boosting("Classifier", 300)
    ),
    ensemble(
        "AdaBoost.R2, 50 trees, 50,000 x 10",
        2,
        functools.partial(generated, 50_000, 10, False),
        boosting("Regressor", 50),
    ),
    ensemble(
        "Soft vote of forest, logistic, KNN, 20,000 x 20",
        5,
        labelled(20_000, 20),
        committee("Voting", voting="soft"),
    ),
    ensemble(
        "Stack of forest, logistic, KNN, 20,000 x 20",
        5,
        labelled(20_000, 20),
        committee("Stacking"),
    ),
]
