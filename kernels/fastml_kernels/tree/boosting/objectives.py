"""What boosting minimises: a loss, the targets that it takes, and the best constant score."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.descent.losses import LogLoss, Poisson, SquaredError, custom_loss
from fastml_kernels.runtime import plugin
from fastml_kernels.runtime.vector import exp, like, log, maximum, where
from fastml_kernels.tree.boosting.quantiles import select_quantile, whole_weights

# Where the curvature vanishes, as for a rare class, a full Newton step overshoots without limit.
_LONGEST_LOG_STEP = 10.0
_LEAST_SHARE = 1e-15


@plugin
class Gamma(NamedTuple):
    """Half the deviance of y > 0 whose mean is exp(z): r - 1 - log r, for r = y exp(-z)."""

    unused: float = 0.0

    def terms(self, y: Any, z: Any) -> Any:
        ratio = y * exp(-z)
        return ratio - log(ratio) - 1.0, 1.0 - ratio, ratio


@plugin
class Pinball(NamedTuple):
    """`slope` max(q (y - z), (q - 1) (y - z)). Splits are found with a curvature of 1."""

    quantile: float
    slope: float = 1.0

    def terms(self, y: Any, z: Any) -> Any:
        under, over = -self.quantile * self.slope, (1.0 - self.quantile) * self.slope
        first = where(z < y, under, where(z > y, over, 0.0))
        return maximum((z - y) * first, 0.0), first, like(z, 1)


class Multinomial(NamedTuple):
    """The cross-entropy of a softmax; it has its own pass over the rows."""

    n_classes: int


class Objective(NamedTuple):
    """A loss, with what boosting must know about it."""

    loss: Any  # a plug-in with `terms(y, z)`, or `Multinomial`
    # (y, weights or None) -> the best constant scores; None to search for them
    baseline: Callable[[np.ndarray, np.ndarray | None], Any] | None = None
    # (y) -> what is wrong with these targets, or a false value
    fault: Callable[[np.ndarray], Any] = lambda y: None
    max_step: float = math.inf  # of a leaf, before the learning rate

    @property
    def n_scores(self) -> int:
        return self.loss.n_classes if isinstance(self.loss, Multinomial) else 1


def _mean(y: np.ndarray, weights: np.ndarray | None) -> float:
    return float(y[0] + np.average(y - y[0], weights=weights))  # exact for a constant


def _log_mean(y: np.ndarray, weights: np.ndarray | None) -> float:
    if not y.any():
        raise ValueError("loss='poisson' requires non-negative y and sum(y) > 0.")
    return math.log(np.average(y, weights=weights))


def squared_error() -> Objective:
    """Half the squared error."""
    return Objective(SquaredError(), _mean)


def pinball(quantile: float, slope: float = 1.0) -> Objective:
    """The loss of a quantile; with `quantile` 0.5 and `slope` 2, the absolute error."""
    if not 0 < quantile < 1:
        raise ValueError(f"quantile must lie strictly between 0 and 1, got {quantile!r}.")

    def baseline(y: np.ndarray, weights: np.ndarray | None) -> float:
        masses = np.ones(len(y)) if weights is None else whole_weights(weights)
        return select_quantile(y.copy(), masses, float(quantile))

    return Objective(Pinball(float(quantile), float(slope)), baseline)


def poisson() -> Objective:
    """Half the Poisson deviance; the score is the log of the mean."""
    message = "loss='poisson' requires non-negative y and sum(y) > 0."
    return Objective(Poisson(), _log_mean, lambda y: y.min() < 0 and message, _LONGEST_LOG_STEP)


def gamma() -> Objective:
    """Half the gamma deviance; the score is the log of the mean."""
    message = "loss='gamma' requires strictly positive y."
    return Objective(Gamma(), _log_mean, lambda y: y.min() <= 0 and message, _LONGEST_LOG_STEP)


def log_loss(n_classes: int) -> Objective:
    """The cross-entropy of class numbers: one score for two classes, or else one for each."""

    def baseline(y: np.ndarray, weights: np.ndarray | None) -> Any:
        masses = np.bincount(y.astype(np.intp), weights, max(n_classes, 2))
        logs = np.log(np.maximum(masses / masses.sum(), _LEAST_SHARE))
        return logs - logs.mean() if n_classes > 2 else logs[1] - logs[0]

    def fault(y: np.ndarray) -> Any:
        outside = y.min() < 0 or y.max() >= n_classes or (y != np.floor(y)).any()
        return outside and f"y must hold class numbers from 0 to {n_classes - 1}."

    loss = Multinomial(n_classes) if n_classes > 2 else LogLoss()
    return Objective(loss, baseline, fault, _LONGEST_LOG_STEP)


def own_loss(function: Callable[[float, float], tuple[float, float, float]]) -> Objective:
    """The loss of a scalar function(y, z) -> (value, first derivative, second derivative)."""
    return Objective(custom_loss(function))
