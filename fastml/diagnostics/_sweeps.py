"""The models at many values of one parameter, from a single fit.

A sweep takes an unfitted model, the parameter's name, its distinct values in rising order, and a
training set. It fits the model in place, and returns `stages(X, method)`, which yields that
method's answer at each value.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from fastml import ensemble, linear_model, neighbors
from fastml.diagnostics._members import member_answers
from fastml.linear_model._base import warn_unconverged
from fastml.linear_model._elastic_net import solve_path
from fastml.linear_model._inputs import naming_bad_values
from fastml.linear_model._least_squares import regression_design
from fastml.neighbors._voters import vote_weights
from fastml_kernels.descent.ridge import ridge_path

Stages = Callable[[Any, str], Iterator[Any]]
Sweep = Callable[[Any, str, list[Any], Any, Any], Stages]

_AVERAGES = (
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
_NEIGHBORS = neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor
_PENALISED = linear_model.Ridge, linear_model.Lasso, linear_model.ElasticNet
_PENALTIES_AT_ONCE = 16


def find_sweep(model: Any, name: str, values: list[Any]) -> Sweep | None:
    """Return the sweep that gives what separate fits would, if there is one."""
    kind = type(model)  # a subclass may fit or predict in another way
    if not all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values):
        return None
    if name == "alpha" and kind in _PENALISED:
        return None if kind is linear_model.Ridge and model.positive else _least_squares_path
    if name == "C" and kind is linear_model.LogisticRegression:
        return _warm_path
    if not all(isinstance(value, Integral) for value in values):
        return None
    if name == "n_neighbors" and kind in _NEIGHBORS:
        return _nearest
    if name == "n_estimators" and kind in _AVERAGES:
        return None if getattr(model, "sampling", None) == "disjoint" else _running_mean
    is_known = kind.__module__.startswith(("fastml.ensemble.", "sklearn.ensemble."))
    if name in ("n_estimators", "max_iter") and is_known and hasattr(model, "staged_predict"):
        return _rounds
    return None


def _available(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.model, method)


class StandIn(BaseEstimator):
    """Plays a model for a scorer: each call gives the answer at the next value of a sweep."""

    def __init__(self, model: Any, stages: Stages) -> None:
        self.model, self.stages = model, stages
        self._begun: dict[str, Iterator[Any]] = {}

    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.model)

    def _next(self, X: Any, method: str) -> Any:
        if method not in self._begun:
            self._begun[method] = self.stages(X, method)
        return next(self._begun[method])

    def predict(self, X: Any) -> Any:
        return self._next(X, "predict")

    @available_if(_available("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        return self._next(X, "predict_proba")

    @available_if(_available("decision_function"))
    def decision_function(self, X: Any) -> Any:
        return self._next(X, "decision_function")


def _at(counts: list[int], answers: Iterable[Any]) -> Iterator[Any]:
    """Yield the answer after each count of steps; the last one, if the steps end sooner."""
    waiting, answer = counts[::-1], None
    for step, answer in enumerate(answers, 1):
        if waiting and step == waiting[-1]:
            waiting.pop()
            yield answer
    yield from [answer] * len(waiting)


def _nearest(model: Any, name: str, counts: list[int], X: Any, y: Any) -> Stages:
    """The k nearest points are the first k of a longer list."""
    model.set_params(**{name: counts[-1]}).fit(X, y)

    def stages(X: Any, method: str) -> Iterator[Any]:
        distances, indices = model.kneighbors(X)
        if method == "predict" and not callable(model.weights):
            running = model._running_predictions(indices, vote_weights(distances, model.weights))
            yield from (running[:, k - 1] for k in counts)
            return
        narrowed = copy.copy(model)
        for k in counts:
            narrowed.kneighbors = lambda X, k=k: (distances[:, :k], indices[:, :k])
            yield getattr(narrowed, method)(X)

    return stages


def _running_mean(model: Any, name: str, counts: list[int], X: Any, y: Any) -> Stages:
    """A smaller forest or bag is the start of a larger one with the same seed."""
    model.set_params(**{name: counts[-1], "oob_score": False}).fit(X, y)

    def sums(X: Any, method: str) -> Iterator[np.ndarray]:
        total: Any = 0.0
        for answer in member_answers(model, X, method):
            total += answer
            yield total

    def stages(X: Any, method: str) -> Iterator[Any]:
        asked, classifies = method, is_classifier(model)
        if classifies and method != "decision_function":
            asked = model._method() if hasattr(model, "voting") else "predict_proba"
        for count, total in zip(counts, _at(counts, sums(X, asked)), strict=True):
            if classifies and method == "predict":
                yield model.classes_.take(total.argmax(axis=1))
            else:
                is_flat = total.shape[1] == 1 and method != "predict_proba"
                yield (total[:, 0] if is_flat else total) / count

    return stages


def _rounds(model: Any, name: str, counts: list[int], X: Any, y: Any) -> Stages:
    """Boosting never changes its earlier rounds."""
    model.set_params(**{name: counts[-1]}).fit(X, y)
    return lambda X, method: _at(counts, getattr(model, f"staged_{method}")(X))


def _least_squares_path(model: Any, name: str, alphas: list[float], X: Any, y: Any) -> Stages:
    """One summary of the rows serves every penalty, and one product predicts for many."""
    model.set_params(**{name: alphas[0]})._validate_params()
    design, y_ndim = regression_design(model, X, y, None)
    with naming_bad_values(design.X):
        if type(model) is linear_model.Ridge:
            coef, converged = ridge_path(design, np.array(alphas, np.float64))
        else:
            options = {key: getattr(model, key) for key in ("positive", "tol", "max_iter")}
            solve = functools.partial(solve_path, design, alphas[::-1], model.l1_ratio, **options)
            paths = [solve(target=target) for target in range(design.Y.shape[1])]
            coef = np.stack([path.coef[::-1] for path in paths], axis=1)
            converged = all(path.converged.all() for path in paths)
    if not converged:
        warn_unconverged(model, "Raise max_iter, or leave out the smallest alphas.")
    batches = []
    for first in range(0, len(coef), _PENALTIES_AT_ONCE):
        part, batch = coef[first : first + _PENALTIES_AT_ONCE], copy.copy(model)
        batch.coef_ = part.reshape(-1, part.shape[2])
        batch.intercept_ = design.intercepts(part).ravel() if model.fit_intercept else 0.0
        batches.append(batch)

    def stages(X: Any, method: str) -> Iterator[Any]:
        for batch in batches:
            answers = batch.predict(X)
            for answer in answers.reshape(len(answers), -1, coef.shape[1]).swapaxes(0, 1):
                yield answer[:, 0] if y_ndim == 1 else answer

    return stages


def _warm_path(model: Any, name: str, values: list[float], X: Any, y: Any) -> Stages:
    """A convex fit ends at the same place from any start, and sooner from its neighbour's."""
    model, fits = model.set_params(warm_start=True), []
    for value in values:
        fits.append(copy.deepcopy(model.set_params(**{name: value}).fit(X, y)))
    return lambda X, method: (getattr(fit, method)(X) for fit in fits)
