"""Learn from scikit-learn's handwritten digits, then race it and NumPy on a large table."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.neighbors
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from fastml._commands.families import FAMILIES, estimators
from fastml._commands.info import engine
from fastml.cluster import KMeans
from fastml.neighbors import KNeighborsClassifier, NearestNeighbors

_ROWS, _FEATURES, _QUERIES, _NEIGHBORS = 200_000, 32, 4_000, 10
_CLUSTERS, _ITERATIONS = 50, 10
_NAIVE_SHARE = 100  # NumPy gets one part in this many of the work


def _digits(every_family: bool) -> None:
    X, y = load_digits(return_X_y=True)
    X = X.astype(np.float32)
    train, test, train_y, test_y = train_test_split(X, y, random_state=0, stratify=y)
    print(f"{len(X):,} handwritten digits, a quarter held out", flush=True)
    models: list[Any] = [KNeighborsClassifier(), KMeans(random_state=0)]
    for model in (m for name in FAMILIES for m in estimators(name)) if every_family else models:
        if "n_clusters" in model.get_params():
            model.set_params(n_clusters=10)
        model.fit(train, train_y)
        if is_classifier(model) or is_regressor(model):
            score = "accuracy" if is_classifier(model) else "R2 of the digit's value"
            result = f"{score} {model.score(test, test_y):.3f}"
        elif hasattr(model, "labels_"):
            table = np.bincount(model.labels_ * 10 + train_y, minlength=100).reshape(10, 10)
            result = f"{table.max(axis=1).sum() / len(train):.0%} share their cluster's main digit"
        else:
            result = f"{X.shape[1]} columns to {model.transform(test).shape[1]}"
        print(f"  {type(model).__name__:<32}{result}", flush=True)


def _squares(X: np.ndarray, row: np.ndarray) -> np.ndarray:
    return ((X - row.astype(np.float64)) ** 2).sum(axis=1)


def _naive_lloyd(X: np.ndarray) -> np.ndarray:
    centres = X[:_CLUSTERS]
    for _ in range(_ITERATIONS):
        labels = np.argmin([_squares(X, centre) for centre in centres], axis=0)
        centres = np.array([X[labels == j].mean(axis=0, dtype=float) for j in range(_CLUSTERS)])
    return centres


def _timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call(*args)
    return time.perf_counter() - began, result


def _race(
    solve: Callable[[Any, np.ndarray], Any],
    classes: tuple[Any, Any],
    naive: Callable[[np.ndarray], Any],
    rows: np.ndarray,
    agree: Callable[[Any, Any], Any],
) -> None:
    """Time `solve` with our class and scikit-learn's; compare with NumPy on a part of the rows."""
    part = rows[: len(rows) // _NAIVE_SHARE]
    solve(classes[0], rows), solve(classes[1], part)  # compilation is paid once, so not timed
    (ours, answer), (theirs, their_answer) = (_timed(solve, kind, rows) for kind in classes)
    plain, plain_answer = _timed(naive, part)
    print(f"  {'fastml':<14}{ours:8.3f} s")
    print(f"  {'scikit-learn':<14}{theirs:8.3f} s  {theirs / ours:.1f} times as long")
    print(f"  {'naive NumPy':<14}{plain:8.3f} s  for 1/{_NAIVE_SHARE} of the work")
    if not (agree(answer, their_answer) and agree(solve(classes[0], part), plain_answer)):
        raise SystemExit("The answers differ.")
    print("  The answers agree.", flush=True)


def main(every_family: bool) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(f"fastml runs on {engine()}. A first run compiles, which takes a while.\n")
    _digits(every_family)

    rng = np.random.default_rng(0)
    table = rng.normal(size=(_CLUSTERS, _FEATURES))[np.arange(_ROWS + _QUERIES) % _CLUSTERS]
    X, Q = np.split((table + rng.normal(size=table.shape)).astype(np.float32), [_ROWS])

    print(f"\n{_NEIGHBORS} nearest neighbours of {_QUERIES:,} rows among {_ROWS:,} x {_FEATURES}")
    _race(
        lambda kind, rows: kind(n_neighbors=_NEIGHBORS).fit(X).kneighbors(rows)[0],
        (NearestNeighbors, sklearn.neighbors.NearestNeighbors),
        lambda rows: np.sqrt([np.sort(_squares(X, row))[:_NEIGHBORS] for row in rows]),
        Q,
        lambda a, b: np.allclose(a, b, rtol=1e-6, atol=0),
    )

    print(f"\nk-means of {_ROWS:,} x {_FEATURES} into {_CLUSTERS} clusters, from one start")
    options = {"n_clusters": _CLUSTERS, "init": X[:_CLUSTERS], "max_iter": _ITERATIONS, "tol": 0}
    _race(
        lambda kind, rows: kind(**options).fit(rows).cluster_centers_,
        (KMeans, sklearn.cluster.KMeans),
        _naive_lloyd,
        X,
        lambda a, b: np.allclose(a, b, atol=0.01),  # scikit-learn labels and sums in float32
    )
