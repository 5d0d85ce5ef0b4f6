"""Histogram gradient boosting: 100 rounds of 31 leaves on 255 bins, with no early stopping."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from bench import datasets
from bench.table import NAIVE, OURS, Workload

TITLE = "Gradient boosting"


class Task(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    classify: bool
    rounds: int


def _task(X: Any, y: Any, n_train: int, classify: bool, size: float) -> Task:
    rounds = 100 if size > 0.005 else 3
    return Task(X[:n_train], y[:n_train], X[n_train:], y[n_train:], classify, rounds)


@functools.cache
def _generated(n_train: int, n_test: int, width: int, classify: bool) -> Callable[[float], Task]:
    def make(size: float) -> Task:
        n, rng = datasets.rows(n_train, size), np.random.default_rng(0)
        total = n + datasets.rows(n_test, size)
        if classify:
            X, y = make_classification(total, width, n_informative=16, random_state=0)
        else:
            X = rng.normal(size=(total, width))
            y = np.sin(2 * X[:, :8]).sum(axis=1) + X[:, 8] * X[:, 9] + X[:, 10:16].sum(axis=1) / 2
            y += rng.normal(size=total)
        return _task(X.astype(np.float32), y, n, classify, size)

    return make


def _real(X: pd.DataFrame, y: Any, classify: bool, size: float) -> Task:
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    chosen = np.random.default_rng(0).permutation(len(X))[: datasets.rows(len(X), size, 700)]
    y = np.unique(y, return_inverse=True)[1] if classify else np.asarray(y)
    return _task(X.iloc[chosen], y[chosen], len(chosen) * 4 // 5, classify, size)


def _flights(size: float) -> Task:
    return _real(*datasets.flights(), False, size)


@functools.cache
def _labelled(name: str, target: str) -> Callable[[float], Task]:
    def make(size: float) -> Task:
        frame = datasets.table(name)
        return _real(frame.drop(columns=target), frame[target], True, size)

    return make


def _fastml(task: Task) -> Any:
    from fastml import ensemble

    return _like_scikit_learn(ensemble, task)


def _scikit_learn(task: Task) -> Any:
    from sklearn import ensemble

    return _like_scikit_learn(ensemble, task)


def _like_scikit_learn(module: Any, task: Task) -> Any:
    kind = getattr(module, "HistGradientBoosting" + ("Regressor", "Classifier")[task.classify])
    return kind(max_iter=task.rounds, early_stopping=False, random_state=0)


def _lightgbm(task: Task) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMClassifier if task.classify else LGBMRegressor
    return kind(n_estimators=task.rounds, n_jobs=-1, verbose=-1)


def _xgboost(task: Task) -> Any:
    from xgboost import XGBClassifier, XGBRegressor

    return (XGBClassifier if task.classify else XGBRegressor)(
        n_estimators=task.rounds,
        learning_rate=0.1,
        grow_policy="lossguide",
        max_leaves=31,
        max_depth=0,
        reg_lambda=0,
        min_child_weight=1e-3 if task.classify else 20,  # it has no limit on a leaf's rows
        enable_categorical=True,
    )


def _naive(task: Task) -> Any:
    from tests.reference.boosting import NaiveBoosting

    return NaiveBoosting("log_loss" if task.classify else "squared_error", max_iter=task.rounds)


def _as_numbers(task: Task, most_levels: int) -> Task:
    """Replace the categories that have more levels than a library takes by their codes."""
    if not isinstance(task.X, pd.DataFrame):
        return task
    large = [n for n, c in task.X.items() if len(getattr(c.dtype, "categories", ())) > most_levels]
    X, X_test = (f.assign(**{n: f[n].cat.codes for n in large}) for f in (task.X, task.X_test))
    return task._replace(X=X, X_test=X_test)


def _answer(model: Any, task: Task) -> Callable[[Any], Any]:
    return model.predict_proba if task.classify else model.predict


def _fit(make: Callable[[Task], Any], most_levels: int = 2**31) -> Callable[[Task], Any]:
    def prepare(task: Task) -> Callable[[], Any]:
        task, model = _as_numbers(task, most_levels), make(task)
        return lambda: functools.partial(_answer(model.fit(task.X, task.y), task), task.X_test)

    return prepare


def _predict(
    make: Callable[[Task], Any], n_rows: int | None = None, most_levels: int = 2**31
) -> Callable[[Task], Any]:
    def prepare(task: Task) -> Callable[[], Any]:
        task = _as_numbers(task, most_levels)
        model = make(task).fit(task.X, task.y)
        return functools.partial(_answer(model, task), task.X_test[:n_rows])

    return prepare


def _ydf(task: Task, n_rows: int | None = None) -> Callable[[], Any]:
    import ydf

    def columns(X: Any) -> dict[str, np.ndarray]:
        if not isinstance(X, pd.DataFrame):
            return {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
        text = X.select_dtypes("category")
        return {n: c.to_numpy(str if n in text else np.float32) for n, c in X.items()}

    model = ydf.GradientBoostedTreesLearner(
        label="y",
        task=ydf.Task.CLASSIFICATION if task.classify else ydf.Task.REGRESSION,
        num_trees=task.rounds,
        growing_strategy="BEST_FIRST_GLOBAL",
        max_num_nodes=31,
        max_depth=-1,
        min_examples=20,
        use_hessian_gain=True,
        validation_ratio=0.0,
        early_stopping="NONE",
    ).train({**columns(task.X), "y": task.y}, verbose=0)
    return functools.partial(model.predict, columns(task.X_test[:n_rows]))


def _held_out_loss(task: Task, result: Any) -> float:
    answer = result() if callable(result) else result
    if task.classify:
        return log_loss(task.y_test, answer, labels=np.unique(task.y))
    return np.mean((answer - task.y_test) ** 2)


def _fit_workload(name: str, goal: float, data: Any, naive_size: float) -> Workload:
    contenders = {
        OURS: _fit(_fastml),
        "LightGBM": _fit(_lightgbm),
        "XGBoost": _fit(_xgboost),
        "scikit-learn": _fit(_scikit_learn, 255),
        NAIVE: _fit(_naive, 0),
    }
    quality = "held-out loss", _held_out_loss
    return Workload(f"Boosting fit, {name}", goal, data, contenders, quality, {NAIVE: naive_size})


def _predict_workload(name: str, goal: float, data: Any, n_rows: int | None = None) -> Workload:
    contenders = {
        OURS: _predict(_fastml, n_rows),
        "YDF": functools.partial(_ydf, n_rows=n_rows),
        "LightGBM": _predict(_lightgbm, n_rows),
        "XGBoost": _predict(_xgboost, n_rows),
        "scikit-learn": _predict(_scikit_learn, n_rows, 255),
        NAIVE: _predict(_naive, n_rows, 0),
    }
    quality = None if n_rows else ("held-out loss", _held_out_loss)
    return Workload(f"Boosting predict, {name}", goal, data, contenders, quality, {NAIVE: 0.002})


def _flights_to_predict(size: float) -> Task:
    """Leave out the tail numbers, which YDF takes minutes to train on."""
    task = _flights(size)
    X, y = task.X.drop(columns="tailnum"), task.y
    return _task(X, y, min(10_000, len(y) // 2), False, size)


_SCORED = _generated(10_000, 400_000, 32, True)

WORKLOADS = [
    _fit_workload("binary, 1,000,000 x 32", 3, _generated(1_000_000, 50_000, 32, True), 0.002),
    _fit_workload("regression, 1,000,000 x 32", 3, _generated(1_000_000, 50_000, 32, False), 0.002),
    _fit_workload("flights", 3, _flights, 0.002),
    _fit_workload("letter, 26 classes", 2, _labelled("letter", "lettr"), 0.002),
    _fit_workload("binary, 20,000 x 500", 2, _generated(20_000, 10_000, 500, True), 0.002),
    _fit_workload("binary, 5,000 x 32", 2, _generated(5_000, 20_000, 32, True), 0.002),
    _fit_workload("spam", 2, _labelled("spam", "type"), 0.002),
    _predict_workload("400,000 x 32", 3, _SCORED),
    _predict_workload("flights", 3, _flights_to_predict),
    _predict_workload("one row", 20, _SCORED, 1),
]
