"""Multilayer perceptrons, with the same epochs and batch size for every contender."""

import functools
from types import SimpleNamespace

import numpy as np
from sklearn.datasets import make_classification, make_friedman1

from bench.datasets import fashion_mnist, rows, table
from bench.table import NAIVE, Workload
from bench.workloads._estimators import contenders
from tests.reference import neural_network as naive

TITLE = "Neural networks"


@functools.cache
def classes(n, dtype=np.float64, n_queries=None):
    def make(size):
        X, y = make_classification(
            rows(n, size), 50, n_informative=30, n_classes=10, random_state=0
        )
        X = (X / X.std(axis=0)).astype(dtype)
        return X, y, X[:n_queries]

    return make


def values(size):
    X, y = make_friedman1(rows(50_000, size), 20, noise=1.0, random_state=0)
    return X, (y - y.mean()) / y.std()


def letter(size):
    frame = table("letter")[: rows(20_000, size)]
    return frame.drop(columns="lettr") / 4 - 2, frame["lettr"]


def images(size):
    X, y = (part[: rows(30_000, size)] for part in fashion_mnist())
    return X / np.float32(255), y


def naive_fit(layers, epochs, data):
    X, Y = data[0], np.eye(10)[data[1]]
    network = naive.initial([X.shape[1], *layers, 10])
    return lambda: SimpleNamespace(loss_=naive.train_with_adam(network, X, Y, epochs)[-1])


def fit(label, data, layers, epochs, goal=3, name="MLPClassifier", with_naive=False, **parameters):
    entries = contenders(
        f"neural_network.{name}",
        "fit",
        hidden_layer_sizes=layers,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=0,
        **parameters,
    )
    if with_naive:
        entries[NAIVE] = functools.partial(naive_fit, layers, epochs)
    title = f"{name} fit {'-'.join(map(str, layers))}, {label}"
    return Workload(title, goal, data, entries, ("loss", lambda data, model: model.loss_))


def predict(method, label, data, goal):
    entries = contenders("neural_network.MLPClassifier", method, max_iter=1, random_state=0)
    return Workload(f"MLPClassifier {method} 100, {label}", goal, data, entries)


WORKLOADS = [
    fit("50,000 x 50", classes(50_000), (100,), 10, with_naive=True),
    fit("50,000 x 50", classes(50_000), (128, 128), 5, with_naive=True),
    fit("float32", classes(50_000, np.float32), (128, 128), 5),
    fit("1,000 x 50", classes(1_000), (32,), 200),
    fit("letter", letter, (100,), 20),
    fit("Fashion-MNIST", images, (128,), 3),
    fit("L-BFGS, 20,000 x 50", classes(20_000), (100,), 30, solver="lbfgs"),
    fit(
        "tanh, SGD, 50,000 x 20",
        values,
        (64, 32),
        10,
        name="MLPRegressor",
        activation="tanh",
        solver="sgd",
    ),
    fit("20,000 x 50", classes(20_000), (512, 512), 2, goal=1, with_naive=True),
    fit("Fashion-MNIST", images, (512, 512), 1, goal=1),
    predict("predict_proba", "200,000 x 50", classes(200_000), 3),
    predict("predict", "one row", classes(1_000, n_queries=1), 20),
]
