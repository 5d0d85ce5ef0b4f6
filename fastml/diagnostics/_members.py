"""Read the members of a fitted ensemble one by one, whatever form it holds them in."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastml._sklearn import count_rows
from fastml._targets import label_array, regression_target
from fastml.ensemble._copies import CopiesEnsemble, as_table
from fastml.ensemble._forest_base import BaseForest
from fastml.ensemble._members import member_output, one_hot, select
from fastml.ensemble._predictions import positions
from fastml.tree._table import predict_table


def member_answers(ensemble: Any, X: Any, method: str) -> Iterator[np.ndarray]:
    """Yield each member's float64 answer, (n_rows, width), as `member_output` describes it."""
    if isinstance(ensemble, BaseForest):
        return _tree_answers(ensemble, X, method)
    if isinstance(ensemble, CopiesEnsemble):
        X = ensemble._predict_input(X)
        each = (group.each(X, method, ensemble.n_jobs) for group in ensemble._committees)
        return itertools.chain.from_iterable(each)
    return _listed_answers(ensemble, X, method)


def _tree_answers(forest: Any, X: Any, method: str) -> Iterator[np.ndarray]:
    matrix, grown = predict_table(forest, X, "_forest"), forest._grown()
    votes = method == "predict" and is_classifier(forest)
    for t in range(grown.n_trees):
        answer = grown.tree(t).mean(matrix, forest.n_jobs)
        yield one_hot(answer.argmax(axis=1), answer.shape[1]) if votes else answer


def _listed_answers(ensemble: Any, X: Any, method: str) -> Iterator[np.ndarray]:
    classes, kind = getattr(ensemble, "classes_", None), type(ensemble)
    if kind.__module__.startswith("sklearn.") and "AdaBoost" not in kind.__name__:
        classes = None if classes is None else np.arange(len(classes))  # its members saw numbers
    columns = getattr(ensemble, "estimators_features_", itertools.repeat(None))
    for member, own in zip(ensemble.estimators_, columns, strict=False):
        unnamed = hasattr(X, "columns") and not hasattr(member, "feature_names_in_")
        table = np.asarray(X) if unnamed and hasattr(member, "n_features_in_") else X
        yield member_output(member, select(table, None, own), method, classes)


class _Gathered(NamedTuple):
    """Separate fitted models, in the form of an ensemble."""

    estimators_: list[Any]
    classes_: np.ndarray | None


class Panel(NamedTuple):
    """An ensemble's members, and the rows on which to judge them."""

    ensemble: Any
    names: list[Any]
    X: Any
    truth: np.ndarray  # (n_rows, width): the targets, or a one in the column of the true class
    classifies: bool
    method: str  # the most telling answer that all members can give

    def answers(self, method: str, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield each member's answer, with the columns of `truth`."""
        for answer in member_answers(self.ensemble, select(self.X, rows), method):
            absent = self.truth.shape[1] - answer.shape[1]
            if absent and not self.classifies:
                raise ValueError(
                    f"y has {self.truth.shape[1]} outputs, and the members {answer.shape[1]}."
                )
            yield np.pad(answer, ((0, 0), (0, absent))) if absent else answer


def make_panel(ensemble: Any, X: Any, y: Any) -> Panel:
    """Check a fitted ensemble, a pipeline that ends in one, or a list or dict of fitted models."""
    while isinstance(ensemble, Pipeline):
        ensemble, X = ensemble[-1], ensemble[:-1].transform(X) if len(ensemble) > 1 else X
    names: list[Any] = []
    if isinstance(ensemble, Mapping):
        names, ensemble = list(map(str, ensemble)), list(ensemble.values())
    if isinstance(ensemble, list | tuple):
        ensemble = _gather(list(ensemble))
    else:
        check_is_fitted(ensemble)
        named = getattr(ensemble, "named_estimators_", {})
        names = [name for name, member in named.items() if not isinstance(member, str)]
    members: Any = getattr(ensemble, "estimators_", [])
    classes = getattr(ensemble, "classes_", None)
    if len(members) < 2 or isinstance(members, np.ndarray) or isinstance(classes, list):
        raise ValueError(
            "Expected two or more members that each predict the one target, as in a forest, "
            "bagging, AdaBoost, voting, stacking, or a list of fitted models. The trees of "
            "gradient boosting predict corrections."
        )
    X = as_table(X)
    n_rows, names = count_rows(X), names or list(range(len(members)))
    if classes is None:
        truth = regression_target(y, n_rows, multi_output=True).reshape(n_rows, -1)
        return Panel(ensemble, names, X, truth, False, "predict")
    alike = [members[0]] if isinstance(ensemble, BaseForest | CopiesEnsemble) else members
    if not all(map(is_classifier, alike)):
        raise ValueError("The members of an ensemble of classifiers must all be classifiers.")
    alike = [ensemble.estimator_] if isinstance(ensemble, CopiesEnsemble) else alike
    method = "predict_proba" if all(hasattr(m, "predict_proba") for m in alike) else "predict"
    return Panel(ensemble, names, X, true_columns(y, n_rows, classes), True, method)


def true_columns(y: Any, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Return one-hot rows. Labels that no model has seen share one further column."""
    labels = label_array(y, n_rows)
    known = np.isin(labels, classes)
    if not known.any():
        raise ValueError(f"y holds none of the classes {classes}.")
    codes = np.full(n_rows, len(classes))
    codes[known] = positions(labels[known], classes)
    return one_hot(codes, len(classes) + (not known.all()))


def _gather(models: list[Any]) -> _Gathered:
    for model in models:
        check_is_fitted(model)
    if len(set(map(is_classifier, models))) > 1:
        raise ValueError("The models must be all classifiers or all regressors.")
    classes = [model.classes_ for model in models if is_classifier(model)]
    return _Gathered(models, np.unique(np.concatenate(classes)) if classes else None)
