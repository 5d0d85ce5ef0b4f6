"""Naive Bayes on ten classes."""

import functools

import numpy as np
import scipy.sparse

from bench.datasets import rows
from bench.table import NAIVE, Workload
from bench.workloads._estimators import contenders
from tests.reference import naive_bayes as naive

TITLE = "Naive Bayes"


def counts(size, n=1_000_000, n_queries=None):
    """Whole numbers from 0 to 9, which suit all four models."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 10, rows(n, size))
    X = rng.integers(0, 8, (len(y), 50), np.uint8) + rng.integers(0, 3, (10, 50), np.uint8)[y]
    X = X.astype(float)
    return X, y, X[:n_queries]


def text(size):
    rng, n, width = np.random.default_rng(0), rows(500_000, size), rows(50_000, size)
    y = rng.integers(0, 10, n)
    words = ((width ** rng.random((n, 40))).astype(np.int32) + y[:, None]) % width
    X = scipy.sparse.csr_array(
        (np.ones(words.size), words.ravel(), np.arange(n + 1) * 40), (n, width)
    )
    X.sum_duplicates()
    return X, y, X


def accuracy(data, result):
    predicted = result.predict(data[2][:5000]) if hasattr(result, "predict") else result[:5000]
    predicted = predicted.argmax(axis=1) if predicted.ndim == 2 else predicted
    return (predicted == data[1][: len(predicted)]).mean()


def workload(name, method, label="1,000,000 x 50", data=counts, goal=5):
    entries = contenders(f"naive_bayes.{name}NB", method)
    if method == "predict" and data is counts:  # the naive functions fit as well
        entries[NAIVE] = lambda data: functools.partial(getattr(naive, name.lower()), *data)
    title = f"{name}NB {method}, {label}"
    return Workload(title, goal, data, entries, ("accuracy", accuracy), {NAIVE: 0.02})


one_row = functools.partial(counts, n=1_000, n_queries=1)
WORKLOADS = [
    *(
        workload(name, method)
        for name in ("Gaussian", "Multinomial", "Bernoulli", "Categorical")
        for method in ("fit", "predict")
    ),
    workload("Multinomial", "predict_proba"),
    workload("Multinomial", "fit", "CSR 500,000 x 50,000", text),
    workload("Multinomial", "predict", "CSR 500,000 x 50,000", text),
    workload("Gaussian", "predict", "one row", one_row, 20),
    workload("Multinomial", "predict", "one row", one_row, 20),
]
