"""Classifiers and regressors trained one row at a time."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml._known_classes import class_list, codes_among
from fastml._sklearn import StrOptions, fit_context
from fastml._targets import class_target, regression_target
from fastml._validation import row_weights
from fastml.linear_model._base import LinearRegressor
from fastml.linear_model._inputs import class_factors, fit_table, predict_table, require_two_classes
from fastml.linear_model._iterative import (
    CLASS_LOSSES,
    CLASS_WEIGHT,
    REGRESSION_LOSSES,
    Examples,
    IterativeClassifier,
)
from fastml.linear_model._sgd_base import BaseSGD
from fastml.metrics._scores import r2_score
from fastml_kernels.descent.objective import make_objective, mean_loss_function
from fastml_kernels.descent.points import to_point
from fastml_kernels.descent.predict import linear_scores
from fastml_kernels.descent.stochastic import StochasticState
from fastml_kernels.stats.rows import make_rows


def _batch_table(model: BaseSGD, X: Any) -> Any:
    return predict_table(model, X) if hasattr(model, "coef_") else fit_table(model, X)


class BaseSGDClassifier(IterativeClassifier, BaseSGD):
    """One model for two classes, and otherwise one for each class against the rest."""

    _parameter_constraints: dict = {
        **BaseSGD._parameter_constraints,
        "loss": [StrOptions(set(CLASS_LOSSES)), callable],
        "class_weight": CLASS_WEIGHT,
    }
    _PASSIVE_LOSS = "hinge"
    class_weight: Any

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to labels, (n_rows,). Early stopping uses `X_val` and `y_val` if they are given."""
        X = fit_table(self, X)
        classes, codes = class_target(y, X.shape[0])
        starts, given = (coef_init, intercept_init), (X_val, y_val, sample_weight_val)
        return self._learn(X, classes, codes, sample_weight, starts, given)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one epoch over a batch. The first call must list all `classes`."""
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit: use a dict."
            )
        classes = class_list(getattr(self, "classes_", None), classes)
        X = _batch_table(self, X)
        codes = codes_among(classes, *class_target(y, X.shape[0]))
        return self._learn(X, classes, codes, sample_weight)

    def _learn(self, X: Any, classes: Any, codes: Any, sample_weight: Any, *options: Any) -> Self:
        require_two_classes(classes)
        weights = row_weights(sample_weight, len(codes))
        factors = class_factors(self.class_weight, classes, codes, weights)
        self._train(Examples(X, codes.astype(np.float64), weights), (classes, factors), *options)
        self.classes_ = classes
        return self

    def _validation_function(self, validation: Examples, state: StochasticState) -> Callable:
        rows = make_rows(validation.X, bias=1.0)
        is_member = validation.targets[:, None] == state.progress["label"]

        def accuracies(coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
            is_right = (linear_scores(rows, coef, intercept, n_jobs=self.n_jobs) > 0) == is_member
            return np.average(is_right, axis=0, weights=validation.weights)

        return accuracies


class SGDClassifier(BaseSGDClassifier):
    """Minimise mean(weight * loss) + alpha * penalty by stochastic gradient descent.

    Under the default schedules, columns far from standard units get steps of their own size, which
    leaves the objective as it is. Any other schedule or `eta0` is followed to the letter.

    Parameters
    ----------
    loss : str or function
        "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron", a loss of
        `SGDRegressor`, or a Numba function (y, z) -> (loss, slope, curvature) with y 0 or 1.
    penalty : "l2", "l1", "elasticnet" or None
    alpha, l1_ratio : float
        The strength of the penalty, and the elastic net's share of L1.
    fit_intercept, shuffle, warm_start : bool
    max_iter : int
        The most epochs.
    tol, n_iter_no_change
        Stop after so many epochs that gain less than `tol`. None never stops.
    verbose : int
        Show a progress bar.
    epsilon : float
        The width of the Huber and epsilon-insensitive losses.
    n_jobs : int or None
        Threads, over which the classes are spread; None for all.
    random_state : int, RandomState or None
    learning_rate, eta0, power_t
        At step t the rate is 1 / (alpha (t0 + t)) for "optimal", eta0 / t**power_t for
        "invscaling" and eta0 for "constant". "adaptive" divides eta0 by 5 in place of stopping.
        "pa1" and "pa2" are the passive-aggressive rules, of aggressiveness eta0.
    early_stopping, validation_fraction
        Judge epochs by accuracy on `X_val` or on a held-out share of X, and keep the best weights.
    class_weight : None, "balanced" or a dict by label
    average : bool or int
        Return the mean of the weights over all steps, or from that step on.

    Attributes
    ----------
    classes_ : (n_classes,)
    coef_ : (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : (1,) or (n_classes,)
    n_iter_, t_ : the epochs made, and one more than the steps
    """

    def __init__(
        self,
        loss: Any = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool | int = False,
    ) -> None:
        self._keep_arguments(locals())


class SGDRegressor(LinearRegressor, BaseSGD):
    """Minimise mean(weight * loss) + alpha * penalty by stochastic gradient descent.

    `loss` is "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive" or a
    Numba function (y, z) -> (loss, slope, curvature). Early stopping judges by R2, or by the mean
    of such a function. The other parameters are those of `SGDClassifier`.

    Attributes
    ----------
    coef_ : (n_features,)
    intercept_ : (1,)
    n_iter_, t_ : the epochs made, and one more than the steps
    """

    _parameter_constraints: dict = {
        **BaseSGD._parameter_constraints,
        "loss": [StrOptions(set(REGRESSION_LOSSES)), callable],
    }
    _PASSIVE_LOSS = "epsilon_insensitive"

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep_arguments(locals())

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit to y, (n_rows,). Early stopping uses `X_val` and `y_val` if they are given."""
        starts, given = (coef_init, intercept_init), (X_val, y_val, sample_weight_val)
        return self._learn(fit_table(self, X), y, sample_weight, starts, given)

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one epoch over a batch."""
        return self._learn(_batch_table(self, X), y, sample_weight)

    def _learn(self, X: Any, y: Any, sample_weight: Any, *options: Any) -> Self:
        y = regression_target(y, X.shape[0])
        self._train(Examples(X, y, row_weights(sample_weight, len(y))), None, *options)
        return self

    def _store(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        self.coef_, self.intercept_ = coef[0], intercept

    def _validation_function(self, validation: Examples, state: StochasticState) -> Callable:
        rows, (_, y, weights) = make_rows(validation.X, bias=1.0), validation
        if callable(self.loss):
            objective = make_objective(rows, self._loss_plugin(), y, np.ones(len(y)))
            loss_at = mean_loss_function(objective, validation.present(), weights, self.n_jobs)
            return lambda coef, intercept: -np.full(1, loss_at(to_point(rows, coef, intercept, 1)))

        def r_squared(coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
            predictions = linear_scores(rows, coef, intercept, n_jobs=self.n_jobs)[:, 0]
            return np.nan_to_num(np.full(1, r2_score(y, predictions, sample_weight=weights)))

        return r_squared
