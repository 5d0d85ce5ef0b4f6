"""Fit any estimator on some of the rows, and read its predictions in the ensemble's columns."""

import copy
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import has_fit_parameter

from fastml._base import ClassifierMixin
from fastml._sklearn import count_rows, params_for_rows, routing_enabled, safe_indexing
from fastml._targets import encode_labels, label_array, regression_target
from fastml._validation import as_matrix
from fastml.ensemble._jobs import is_fastml, nested_estimators
from fastml.ensemble._predictions import positions


class Target(NamedTuple):
    """The targets as members get them. Labels stay the user's, so `class_weight` can name them."""

    values: NDArray
    classes: NDArray | None = None  # None unless there is one column of labels
    codes: NDArray | None = None  # each row's place in `classes`


def make_target(y: Any, n_rows: int, classify: bool, *, multi_output: bool = False) -> Target:
    """Check y against the number of rows."""
    if not classify:
        values = regression_target(y, n_rows, multi_output=multi_output)
        is_column = values.shape[1:] == (1,)
        return Target(regression_target(values, n_rows) if is_column else values)
    labels = label_array(y, n_rows)
    return Target(labels, *encode_labels(labels))


def takes_weights(member: Any) -> bool:
    """Tell whether `fit` takes `sample_weight`, as do the predictors that it hands them to."""
    parts = [member, *(part for part in nested_estimators(member) if hasattr(part, "predict"))]
    if len(parts) > 1 and routing_enabled():  # they would refuse weights that nobody requested
        return False
    return all(has_fit_parameter(part, "sample_weight") for part in parts)


def is_pairwise(member: Any) -> bool:
    """Tell whether the member's columns are the training rows, as with a precomputed kernel."""
    return hasattr(member, "__sklearn_tags__") and get_tags(member).input_tags.pairwise


def fresh_copy(member: Any, n_jobs: int | None, seed: int | None = None) -> Any:
    """Return an unfitted copy that keeps to the ensemble's threads and, if given, to a seed."""
    fresh, changes = clone(member), {}
    if n_jobs is not None and getattr(fresh, "n_jobs", 1) is None and is_fastml(fresh):
        changes["n_jobs"] = n_jobs
    if seed is not None:
        names = [name for name in fresh.get_params() if name.split("__")[-1] == "random_state"]
        changes |= {name: int(seed) + place for place, name in enumerate(names)}
    return fresh.set_params(**changes) if changes else fresh


class Copier:
    """Makes many `fresh_copy`s of a member; `clone` can take longer than a small fit."""

    def __init__(self, member: Any, n_jobs: int | None) -> None:
        self._template, self._n_jobs = fresh_copy(member, n_jobs), n_jobs
        self._is_flat = is_fastml(member) and not nested_estimators(member)

    def __call__(self, seed: int) -> Any:
        if not self._is_flat:
            return fresh_copy(self._template, self._n_jobs, seed)
        member = copy.copy(self._template)
        if hasattr(member, "random_state"):
            member.random_state = int(seed)
        return member


def narrow_to_columns(member: Any, columns: NDArray, width: int, names: Any) -> None:
    """Restate the parameters that describe the columns of X for a member that gets only some."""
    labels = np.arange(width) if names is None else np.asarray(names, object)
    kinds, signs = (
        getattr(member, name, None) for name in ("categorical_features", "monotonic_cst")
    )
    if kinds is not None and not isinstance(kinds, str):
        kinds = np.asarray(kinds)
        if kinds.dtype != bool:
            kinds = np.isin(labels if kinds.dtype.kind in "OU" else np.arange(width), kinds)
        if len(kinds) == width:
            member.set_params(categorical_features=kinds[columns])
    if isinstance(signs, dict):
        signs = [signs.get(label, 0) for label in labels]
    if signs is not None and len(signs) == width:
        member.set_params(monotonic_cst=np.asarray(signs)[columns])


def as_indexable(X: Any) -> Any:
    """Return X in a form whose rows can be selected. SciPy trusts indices, so they are checked."""
    return as_matrix(X, sparse=True, check_finite=False) if sp.issparse(X) else indexable(X)[0]


def is_numeric(frame: Any) -> bool:
    """Tell whether all columns of a frame hold numbers or booleans."""
    kinds = nw.from_native(frame, eager_only=True).schema.values()
    return all(kind.is_numeric() or kind == nw.Boolean for kind in kinds)


def select(X: Any, rows: NDArray | None = None, columns: NDArray | None = None) -> Any:
    """Return some rows and columns of X, in the same kind of container."""
    if rows is not None:
        X = X.take(rows, axis=0) if type(X) is np.ndarray else safe_indexing(X, rows)
    if columns is None:
        return X
    if not hasattr(X, "columns"):
        return X[:, columns] if sp.issparse(X) else np.take(X, columns, axis=1)
    if len(np.unique(columns)) == len(columns):
        return safe_indexing(X, columns, axis=1)
    # Frames cannot hold one name twice.
    frame, picked = nw.from_native(X, eager_only=True), columns.tolist()
    names = [f"{frame.columns[j]}" + "'" * picked[:at].count(j) for at, j in enumerate(picked)]
    return frame.select(nw.nth(j).alias(n) for j, n in zip(picked, names, strict=True)).to_native()


def fit_member(
    member: Any,
    X: Any,
    target: Target,
    rows: NDArray | None = None,
    columns: NDArray | None = None,
    params: dict[str, Any] | None = None,
) -> Any:
    """Fit an unfitted member on some rows and columns; `params` cover all rows.

    Rows of a single class give a constant member, since many classifiers refuse them.
    """
    y, params = target.values, params or {}
    if rows is not None:
        y, params = y[rows], params_for_rows(X, params, rows) if params else params
        if target.classes is not None and target.codes is not None:
            seen = np.bincount(target.codes[rows], minlength=len(target.classes)) > 0
            if seen.sum() == 1:
                return DummyClassifier().fit(np.empty((len(y), 0)), y)
            _forget_classes(member, target.classes[~seen].tolist())
    X = select(X, rows, columns)
    try:
        member.fit(X, y, **params)
    except ValueError as error:
        if "Invalid classes inferred" not in str(error):
            raise
        return NumberedLabels(member).fit(X, y, **params)
    return member


def _forget_classes(member: Any, absent: list) -> None:
    """Drop absent classes from `class_weight`, where they would be taken for mistakes."""
    for name, value in member.get_params().items() if absent else ():
        if name.endswith("class_weight") and isinstance(value, dict):
            member.set_params(**{name: {k: w for k, w in value.items() if k not in absent}})


class NumberedLabels(ClassifierMixin, BaseEstimator):
    """Holds a classifier, such as XGBoost's, that insists on the labels 0, 1, 2 and so on."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: NDArray, **params: Any) -> "NumberedLabels":
        """Fit the classifier, in place, on the labels' numbers."""
        self.classes_, codes = encode_labels(y)
        self.estimator.fit(X, codes, **params)
        return self

    def predict(self, X: Any) -> NDArray:
        """Return the user's labels."""
        return self.classes_[self.estimator.predict(X)]

    def predict_proba(self, X: Any) -> NDArray:
        """Return the classifier's probabilities."""
        return self.estimator.predict_proba(X)


def member_codes(member: Any, X: Any, classes: NDArray, **params: Any) -> NDArray:
    """Return the place in `classes` of each predicted label."""
    return positions(np.ravel(member.predict(X, **params)), classes)


def member_output(
    member: Any, X: Any, method: str, classes: NDArray | None, **params: Any
) -> NDArray:
    """Return a member's answer as float64 (n_rows, width).

    With `classes` there is a column for each, whichever of them the member has seen: "predict"
    gives a one-hot vote, and a binary "decision_function" the second class's column alone.
    """
    if classes is None:
        return np.asarray(member.predict(X, **params), np.float64).reshape(count_rows(X), -1)
    if method == "predict":
        return one_hot(member_codes(member, X, classes, **params), len(classes))
    if len(member.classes_) == 1:
        scores = one_hot(positions(member.classes_, classes).repeat(count_rows(X)), len(classes))
        if method == "predict_proba":
            return scores
        scores = 2 * scores - 1
    elif method == "predict_proba":
        return _widen(member.predict_proba(X, **params), member, classes, 0.0)
    else:
        scores = np.asarray(member.decision_function(X, **params), np.float64)
        scores = scores.reshape(count_rows(X), -1)
        if np.array_equal(member.classes_, classes):
            return scores
        if getattr(member, "decision_function_shape", None) == "ovo":
            raise ValueError(
                "Scores for pairs of classes cannot be aligned when a class is missing from a "
                "member's rows; use decision_function_shape='ovr'."
            )
        scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
        scores = _widen(scores, member, classes, scores.min(axis=1, keepdims=True) - 1)
    return scores[:, 1:] if len(classes) == 2 else scores


def one_hot(codes: NDArray, n_classes: int) -> NDArray[np.float64]:
    """Return a row for each code, with a one in its column."""
    table = np.zeros((len(codes), n_classes))
    table[np.arange(len(codes)), codes] = 1.0
    return table


def _widen(scores: Any, member: Any, classes: NDArray, absent: Any) -> NDArray:
    scores, known = np.asarray(scores, np.float64), np.asarray(member.classes_)
    if len(known) == len(classes) and (known == classes).all():
        return scores
    wide = np.full((len(scores), len(classes)), absent)
    wide[:, positions(known, classes)] = scores
    return wide
