"""Bayesian model averaging, with the held-out likelihood as the evidence."""

import functools
import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._mapped import in_blocks
from fastml._sklearn import Interval, fit_context
from fastml.ensemble import combine
from fastml.ensemble._members import make_target, member_output
from fastml.ensemble._out_of_fold import reader, stacked
from fastml.ensemble._voting import WeightedEnsemble


class _BayesianAveraging(WeightedEnsemble):
    _parameter_constraints: dict = {
        **WeightedEnsemble._parameter_constraints,
        "prior": [None, "array-like"],
        "temperature": [Interval(numbers.Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        *,
        prior: ArrayLike | None = None,
        temperature: float = 1.0,
        cv: Any = 5,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimators = estimators
        self.prior = prior
        self.temperature = temperature
        self.cv = cv
        self.n_jobs = n_jobs
        self.verbose = verbose

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the members, and weigh them by their likelihood on held-out rows.

        `groups` goes to `cv`; `fit_params` reach the members by metadata routing.
        """
        X, n_rows = self._fit_input(X)
        target = make_target(y, n_rows, is_classifier(self))
        self._checked_members()
        if target.classes is not None:
            self._require_probabilities()
        prior = self._member_weights(self.prior, "prior")
        fitted, held = self._fit_members(
            X,
            target,
            functools.partial(reader, classes=target.classes, soft=True),
            cross=True,
            sample_weight=sample_weight,
            groups=groups,
            params=fit_params,
        )
        evidence = stacked(held.answers, target.classes), held.y
        self.log_likelihoods_ = combine.log_likelihoods(
            *evidence, sample_weight=held.weights, classes=target.classes
        )
        self.weights_ = combine.posterior_weights(
            self.log_likelihoods_, prior, temperature=self.temperature
        )
        if target.classes is None:
            covariance = combine.error_covariance(*evidence, sample_weight=held.weights)
            self.noise_variances_ = covariance.diagonal().copy()
        else:
            self.classes_ = target.classes
        return self._keep(fitted)


class BayesianAveragingClassifier(ClassifierMixin, _BayesianAveraging):
    """Average classifiers' probabilities with weights prior * prod_i p(y_i) ^ (1 / temperature).

    Parameters
    ----------
    estimators : list of (name, classifier with `predict_proba` or "drop")
    prior : array of shape (n_members,), optional
        Belief in each member before seeing the data; equal by default.
    temperature : float
        At 1, Bayes' rule, which on many rows picks a single member. Higher spreads the weight.
    cv : int, splitter, iterable of splits or "prefit"
        The folds whose held-out rows give the likelihood. "prefit" uses the members as they are,
        on all rows, which should then be new to them.
    n_jobs : int, optional
        Cores; None for all.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    estimators_, named_estimators_ : the fitted members
    weights_, log_likelihoods_ : arrays of shape (n_members,)
    classes_ : the sorted labels
    """

    @in_blocks
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the posterior mean of the members' probabilities, (n_rows, n_classes)."""
        return self._average(X, "predict_proba")

    @in_blocks
    def predict(self, X: Any) -> NDArray:
        """Return the most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class BayesianAveragingRegressor(RegressorMixin, _BayesianAveraging):
    """Average regressors with weights prior * mse ^ (-n / (2 temperature)).

    That is the likelihood of n held-out rows under normal errors of the member's own variance.
    The parameters are those of `BayesianAveragingClassifier`.

    Attributes
    ----------
    estimators_, named_estimators_ : the fitted members
    weights_, log_likelihoods_, noise_variances_ : arrays of shape (n_members,)
    """

    @in_blocks
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the posterior mean and, if asked, the standard deviation of a new target.

        Its variance is sum_m w_m (noise_m + (f_m - mean)^2).
        """
        if not return_std:
            return self._average(X, "predict")[:, 0]
        each = np.hstack([member_output(m, X, "predict", None) for m in self._fitted_members()])
        mean = (each * self.weights_).sum(axis=1)
        variances = self.noise_variances_ + (each - mean[:, None]) ** 2
        return mean, np.sqrt((variances * self.weights_).sum(axis=1))
