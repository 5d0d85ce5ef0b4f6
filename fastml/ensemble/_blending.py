"""Final estimators for stacking that keep the answer a weighted average of the members'."""

import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._sklearn import Interval, fit_context
from fastml._validation import fit_input, predict_input, row_weights
from fastml.ensemble import combine
from fastml.ensemble._members import make_target


class Blend(BaseEstimator):
    """Reads X as a stack lays it out: the members' columns in turn, then any inputs.

    A member has one column of values, one of the second class's probability, or one for each of
    three or more classes. A stack sets `n_members` and passes `classes` itself.
    """

    _parameter_constraints: dict = {
        "n_members": [None, Interval(numbers.Integral, 1, None, closed="left")]
    }
    n_members: int | None

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Learn the weights. `classes` names the columns' labels, if y lacks some of them."""
        self.__dict__.pop("n_members_", None)
        X = fit_input(self, X, dtype=np.float64)
        target = make_target(y, len(X), is_classifier(self))
        if target.classes is not None:
            self.classes_ = target.classes if classes is None else np.unique(classes)
        n_members = self.n_members or max(1, X.shape[1] // self._width())
        predictions, inputs = self._split(X, n_members)
        options = {"sample_weight": row_weights(sample_weight, len(X))}
        self._learn(
            predictions, target.values, inputs, classes=vars(self).get("classes_"), **options
        )
        self.n_members_ = n_members
        return self

    def _learn(self, predictions: NDArray, y: NDArray, inputs: NDArray, **options: Any) -> None:
        raise NotImplementedError

    def _combine(self, predictions: NDArray, inputs: NDArray) -> NDArray:
        raise NotImplementedError

    def _width(self) -> int:
        n_classes = len(vars(self).get("classes_", ()))
        return n_classes if n_classes > 2 else 1

    def _split(self, X: NDArray, n_members: int) -> tuple[NDArray, NDArray]:
        used = n_members * self._width()
        if X.shape[1] < used:
            raise ValueError(f"{n_members} members need {used} columns, but X has {X.shape[1]}.")
        predictions = X[:, :used].reshape(len(X), n_members, -1).swapaxes(0, 1)
        if "classes_" not in vars(self):
            predictions = predictions[..., 0]
        elif len(self.classes_) == 2:
            predictions = np.concatenate([1 - predictions, predictions], axis=2)
        return predictions, X[:, used:]

    def _parts(self, X: Any) -> tuple[NDArray, NDArray]:
        return self._split(predict_input(self, X, "n_members_", dtype=np.float64), self.n_members_)


class _Convex(Blend):
    def __init__(self, n_members: int | None = None) -> None:
        self.n_members = n_members

    def _learn(self, predictions: NDArray, y: NDArray, inputs: NDArray, **options: Any) -> None:
        if inputs.shape[1]:
            raise ValueError(
                f"{inputs.shape[1]} columns of X belong to no member. A convex blend has no use "
                "for inputs: set passthrough=False, or take a gated blend."
            )
        self.weights_ = combine.convex_weights(predictions, y, **options)

    def _combine(self, predictions: NDArray, inputs: NDArray) -> NDArray:
        return combine.average(predictions, self.weights_)


class _Gated(Blend):
    _parameter_constraints: dict = {
        **Blend._parameter_constraints,
        "alpha": [Interval(numbers.Real, 0, None, closed="left")],
        "max_iter": [Interval(numbers.Integral, 1, None, closed="left")],
    }

    def __init__(
        self, n_members: int | None = None, *, alpha: float = 1.0, max_iter: int = 1000
    ) -> None:
        self.n_members = n_members
        self.alpha = alpha
        self.max_iter = max_iter

    def _learn(self, predictions: NDArray, y: NDArray, inputs: NDArray, **options: Any) -> None:
        if not inputs.shape[1]:
            raise ValueError(
                "A gated blend needs the inputs after the members' columns: set passthrough=True "
                "on the stack or, without a stack, give n_members."
            )
        self.gate_ = combine.fit_gate(
            predictions, y, inputs, alpha=self.alpha, max_iter=self.max_iter, **options
        )

    def _combine(self, predictions: NDArray, inputs: NDArray) -> NDArray:
        return self.gate_.average(predictions, inputs)


class _BlendClassifier(ClassifierMixin, Blend):
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the weighted mean of the members' probabilities, (n_rows, n_classes)."""
        return self._combine(*self._parts(X))

    def predict(self, X: Any) -> NDArray:
        """Return the most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class _BlendRegressor(RegressorMixin, Blend):
    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the weighted mean of the members' predictions."""
        return self._combine(*self._parts(X))


class ConvexBlendClassifier(_Convex, _BlendClassifier):
    """The non-negative `weights_` of sum one whose mean probability has the least log loss.

    `n_members` defaults to as many as the columns of X hold.
    """


class ConvexBlendRegressor(_Convex, _BlendRegressor):
    """The non-negative `weights_` of sum one whose average has the least squared error.

    `n_members` defaults to the number of columns of X.
    """


class GatedBlendClassifier(_Gated, _BlendClassifier):
    """Average probabilities with weights that are a softmax of the inputs; see `fit_gate`.

    `alpha` pulls the weights towards ones that ignore the input. `gate_.weights(inputs)` returns
    them for any rows.
    """


class GatedBlendRegressor(_Gated, _BlendRegressor):
    """Average predictions with weights that are a softmax of the inputs; see `fit_gate`.

    `alpha` pulls the weights towards ones that ignore the input. `gate_.weights(inputs)` returns
    them for any rows.
    """
