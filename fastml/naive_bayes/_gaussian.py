"""Naive Bayes with a normal density for each class and feature."""

import operator
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastml._sklearn import Interval
from fastml.naive_bayes._base import BaseNaiveBayes, checked_priors
from fastml_kernels.stats.bayes.scores import Model, gaussian_model
from fastml_kernels.stats.bayes.summaries import class_moments, pool


class GaussianNB(BaseNaiveBayes):
    """Real features, each normal within a class.

    priors : the classes' probabilities; None for their shares of the weight.
    var_smoothing : the part of the largest feature variance that is added to every variance.
    n_jobs : the most threads to use; None for all.

    A fit sets `theta_` and `var_` (classes, features), `class_count_`, `class_prior_` and
    `epsilon_`, the added variance.
    """

    _parameter_constraints = {
        "priors": ["array-like", None],
        "var_smoothing": [Interval(Real, 0, np.inf, closed="left")],
        "n_jobs": [Integral, None],
    }
    _moments: Any
    _packed_from = operator.attrgetter("theta_", "var_", "class_prior_")

    def __init__(
        self, *, priors: Any = None, var_smoothing: float = 1e-9, n_jobs: int | None = None
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.n_jobs = n_jobs

    _sums = property(operator.attrgetter("_moments"))

    def _sum_rows(self, rows: tuple[Any, Any, int, Any]) -> Any:
        return class_moments(*rows, n_jobs=self.n_jobs)

    def _add_sums(self, moments: Any, fresh: bool) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            moments = moments if fresh else self._moments.merge(moments)
            whole = pool(moments)
        if not np.isfinite(whole.squares).all():
            raise FloatingPointError
        priors = moments.weight / whole.weight
        if self.priors is not None:
            priors = checked_priors(self.priors, len(priors))
            if not np.isclose(priors.sum(), 1):
                raise ValueError("The sum of the priors should be 1.")
        self._moments, self.class_prior_ = moments, priors
        self.class_count_, self.theta_ = moments.weight.copy(), moments.mean.copy()
        self.epsilon_ = self.var_smoothing * whole.squares.max() / whole.weight
        divisor = np.where(moments.weight > 0, moments.weight, 1)[:, None]
        self.var_ = moments.squares / divisor + self.epsilon_

    def _pack(self) -> Model:
        # A variance of zero becomes a narrow spike or, where no class differs, a harmless one.
        seen = self.class_prior_ > 0
        spread = np.ptp(self.theta_[seen], axis=0) ** 2 + self.var_[seen].max(axis=0)
        variances = np.where(self.var_ > 0, self.var_, np.where(spread > 0, 1e-30 * spread, 1))
        with np.errstate(divide="ignore"):
            return gaussian_model(np.log(self.class_prior_), self.theta_, variances.clip(1e-300))
