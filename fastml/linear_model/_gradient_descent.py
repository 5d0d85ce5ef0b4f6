"""Classifiers and regressors trained by batch or mini-batch gradient descent with momentum."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from fastml._progress import progress
from fastml._sklearn import Interval, StrOptions, fit_context
from fastml._targets import class_target, regression_target
from fastml._validation import draw_seed, require_finite, row_weights
from fastml.linear_model._base import LinearRegressor, dense, warn_unconverged
from fastml.linear_model._inputs import (
    class_row_weights,
    fit_table,
    naming_bad_values,
    require_two_classes,
)
from fastml.linear_model._iterative import (
    CLASS_LOSSES,
    CLASS_WEIGHT,
    REGRESSION_LOSSES,
    Examples,
    IterativeClassifier,
    IterativeModel,
)
from fastml_kernels.descent.momentum import MomentumDescent
from fastml_kernels.descent.objective import (
    MULTINOMIAL,
    Objective,
    make_objective,
    mean_loss_function,
)
from fastml_kernels.descent.penalties import make_penalty
from fastml_kernels.descent.points import from_point, to_point
from fastml_kernels.descent.scaling import column_scales
from fastml_kernels.runtime import thread_count
from fastml_kernels.stats.decisions import PROBABILITIES
from fastml_kernels.stats.rows import make_rows

_KINKED_LOSSES = "hinge", "epsilon_insensitive"


class _BaseGradientDescent(IterativeModel):
    _parameter_constraints: dict = {
        **IterativeModel._parameter_constraints,
        "learning_rate": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "momentum": [Interval(Real, 0, 1, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
    }
    batch_size: int | None
    momentum: float

    def _objectives(self, data: Examples, center: Any, n_classes: int) -> list[Objective]:
        """Return the one objective, or one for each class against the rest."""
        rows = make_rows(data.X, center, bias=float(self.fit_intercept))
        weights = np.ones(rows.n_rows) if data.weights is None else data.weights
        if n_classes > 2 and self.loss == "log_loss":
            n_workers = thread_count(self.n_jobs)
            return [make_objective(rows, MULTINOMIAL, data.targets, weights, n_workers, n_classes)]
        labels = range(n_classes == 2, n_classes)
        targets = [np.where(data.targets == k, 1.0, self._other_class) for k in labels]
        return [
            make_objective(rows, self._loss_plugin(), y, weights) for y in targets or [data.targets]
        ]

    def _first_intercept(self, data: Examples) -> float:
        return 0.0

    def _descents(self, data: Examples, n_classes: int, seed: int) -> list[MomentumDescent]:
        (l1, l2), is_auto, d = self._strengths(), self.learning_rate == "auto", data.X.shape[1]
        scales = (
            column_scales(data.X, data.weights, self.fit_intercept, self.n_jobs)
            if is_auto
            else None
        )
        objectives = self._objectives(data, scales and scales.center, n_classes)
        rows, n_outputs = objectives[0].rows, n_classes if n_classes > 2 else 1
        factors = np.ones(len(rows.center))
        if scales:
            squares = (scales.cautious(True) if self.batch_size else scales.spread) ** 2 + l2
            factors[:d] = 1 / np.where(squares > 0, squares, 1.0)
        if self.warm_start and hasattr(self, "coef_"):
            start = dense(self.coef_), self.intercept_
        else:
            start = np.zeros((n_outputs, d)), self._first_intercept(data) if is_auto else 0.0
        points = np.split(to_point(rows, *start, n_outputs), len(objectives))
        return [
            MomentumDescent(
                objective,
                make_penalty(rows, l1, l2, len(point)),
                point,
                factors=factors,
                rate=None if is_auto else self.learning_rate,
                momentum=self.momentum,
                batch_size=self.batch_size,
                seed=seed if self.shuffle else None,
                smooth=not callable(self.loss) and self.loss not in _KINKED_LOSSES,
                n_jobs=self.n_jobs,
            )
            for objective, point in zip(objectives, points, strict=True)
        ]

    def _train(self, data: Examples, classes: Any, given: tuple[Any, Any, Any]) -> tuple[Any, Any]:
        """Descend, record the curves, and return the coefficients and intercepts."""
        seed, n_classes = draw_seed(self.random_state), 0 if classes is None else len(classes)
        with naming_bad_values(data.X, data.weights):
            data, validation = self._hold_out(data, classes, given, seed)
            descents = self._descents(data, n_classes, seed)
        rows, judges = descents[0].objective.rows, []
        if validation:
            for objective in self._objectives(validation, rows.center[: rows.n_columns], n_classes):
                chosen = validation.present()
                judges.append(
                    mean_loss_function(objective, chosen, validation.weights, self.n_jobs)
                )
        points = self._run(descents, judges, data.X)
        self.learning_rate_ = min(descent.rate for descent in descents)
        return from_point(rows, np.vstack(points), data.X.dtype)

    def _run(self, descents: list[MomentumDescent], judges: list[Callable], X: Any) -> list[Any]:
        first = sum(descent.value for descent in descents)
        curve: list[float] = []
        held_out: list[float] = []
        best = [descent.point for descent in descents]
        with progress(self.verbose, self.max_iter, "epoch") as advance:
            while (
                not (done := self._has_stopped(curve, held_out, first))
                and len(curve) < self.max_iter
            ):
                for descent in descents:
                    descent.run_epoch()
                curve.append(sum(descent.value for descent in descents))
                if not abs(curve[-1]) <= 1e6 * (1 + abs(first)) < np.inf:
                    require_finite(X)
                    raise ValueError(
                        f"{type(self).__name__} diverged. Lower learning_rate, or leave it at "
                        '"auto", which finds a safe step in any units.'
                    )
                if judges:
                    held_out.append(
                        sum(at(d.point) for at, d in zip(judges, descents, strict=True))
                    )
                    if held_out[-1] <= min(held_out):
                        best = [descent.point.copy() for descent in descents]
                advance(1)
        if self.tol is not None and not done:
            warn_unconverged(self, "Raise max_iter.")
        self.loss_curve_, self.n_iter_ = curve, len(curve)
        self.validation_loss_curve_ = held_out if judges else None
        return best

    def _has_stopped(self, curve: list[float], held_out: list[float], first: float) -> bool:
        window = self.n_iter_no_change
        if self.tol is None or len(curve) <= window:
            return False
        if held_out:
            earlier = min(held_out[:-window])
            return min(held_out[-window:]) >= earlier - self.tol * abs(earlier)
        # An objective whose minimum is zero would never look flat beside its own size.
        size = max(abs(curve[-1]), 1e-3 * abs(first))
        return max(curve[-window - 1 :]) - min(curve[-window - 1 :]) <= self.tol * size


class GradientDescentClassifier(IterativeClassifier, _BaseGradientDescent):
    """Minimise the weighted mean loss + alpha * penalty by gradient descent with momentum.

    Parameters
    ----------
    loss : str or function
        As in `SGDClassifier`. With more than two classes "log_loss" is multinomial, and any other
        loss fits each class against the rest.
    learning_rate : "auto" or float
        "auto" steps as on standardised columns, at a rate that a line search finds and that is
        halved whenever it proves too large. A number gives textbook steps from zero.
    momentum : float
        The share of the last step that is added to the next.
    batch_size : int or None
        The rows behind each step; None for all.
    max_iter : int
        The most epochs.
    tol, n_iter_no_change
        Stop once the objective stays within a share `tol` of itself for so many epochs.
    early_stopping, validation_fraction
        Stop once the loss on `X_val`, or on a held-out share of X, has not fallen for
        `n_iter_no_change` epochs, and keep the best weights.
    penalty, alpha, l1_ratio, fit_intercept, shuffle, epsilon, class_weight, warm_start, verbose, \
random_state, n_jobs
        As in `SGDClassifier`.

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_
        As in `SGDClassifier`.
    loss_curve_ : list
        The objective after each epoch.
    validation_loss_curve_ : list or None
        The mean loss of the validation rows after each epoch.
    learning_rate_ : float
        The last rate.
    """

    _parameter_constraints: dict = {
        **_BaseGradientDescent._parameter_constraints,
        "loss": [StrOptions(set(CLASS_LOSSES) - {"perceptron"}), callable],
        "class_weight": CLASS_WEIGHT,
    }
    class_weight: Any

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        learning_rate: str | float = "auto",
        momentum: float = 0.9,
        batch_size: int | None = None,
        max_iter: int = 2000,
        tol: float | None = 1e-6,
        n_iter_no_change: int = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        epsilon: float = 0.1,
        class_weight: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_arguments(locals())

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to labels, (n_rows,). Early stopping uses `X_val` and `y_val` if they are given."""
        X = fit_table(self, X)
        classes, codes = class_target(y, X.shape[0])
        require_two_classes(classes)
        weights = class_row_weights(self.class_weight, classes, codes, sample_weight)
        data, given = Examples(X, codes.astype(float), weights), (X_val, y_val, sample_weight_val)
        self.coef_, self.intercept_ = self._train(data, classes, given)
        self.classes_ = classes
        return self

    def _probabilities(self, X: Any) -> np.ndarray:
        return (
            self._decide(X, PROBABILITIES) if self.loss == "log_loss" else super()._probabilities(X)
        )


class GradientDescentRegressor(LinearRegressor, _BaseGradientDescent):
    """Minimise the weighted mean loss + alpha * penalty by gradient descent with momentum.

    `loss` is one of `SGDRegressor`'s, or "poisson", for which `predict` returns the exponential of
    the score. The other parameters and attributes are those of `GradientDescentClassifier`, with
    `coef_` of shape (n_features,) and a single `intercept_`.
    """

    _parameter_constraints: dict = {
        **_BaseGradientDescent._parameter_constraints,
        "loss": [StrOptions({*REGRESSION_LOSSES, "poisson"}), callable],
    }

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        learning_rate: str | float = "auto",
        momentum: float = 0.9,
        batch_size: int | None = None,
        max_iter: int = 2000,
        tol: float | None = 1e-6,
        n_iter_no_change: int = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        epsilon: float = 0.1,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_arguments(locals())

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to y, (n_rows,). Early stopping uses `X_val` and `y_val` if they are given."""
        X = fit_table(self, X)
        y = regression_target(y, X.shape[0])
        if self.loss == "poisson" and (y.min() < 0 or not y.any()):
            raise ValueError("The Poisson loss needs a y that is not negative and not all zero.")
        data = Examples(X, y, row_weights(sample_weight, len(y)))
        coef, intercept = self._train(data, None, (X_val, y_val, sample_weight_val))
        self.coef_, self.intercept_ = coef[0], intercept[0]
        return self

    def _first_intercept(self, data: Examples) -> float:
        if callable(self.loss):
            return 0.0
        mean = np.average(data.targets, weights=data.weights)
        return np.log(max(mean, 1e-300)) if self.loss == "poisson" else mean

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions, (n_rows,)."""
        scores = super().predict(X)
        return np.exp(scores) if self.loss == "poisson" else scores
