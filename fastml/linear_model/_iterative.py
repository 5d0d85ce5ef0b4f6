"""What the estimators that pass over their rows epoch by epoch have in common."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.utils.metaestimators import available_if

from fastml._known_classes import codes_among
from fastml._sklearn import Interval, StrOptions
from fastml._targets import class_target, regression_target
from fastml._validation import require_finite, row_weights
from fastml.linear_model._base import LinearClassifier, LinearModel, SparseCoefMixin
from fastml.linear_model._inputs import predict_table
from fastml_kernels.descent import losses
from fastml_kernels.stats.tables import present_rows

REGRESSION_LOSSES = {
    "squared_error": lambda epsilon: losses.SquaredError(),
    "huber": losses.Huber,
    "epsilon_insensitive": losses.EpsilonInsensitive,
    "squared_epsilon_insensitive": losses.SquaredEpsilonInsensitive,
}
CLASS_LOSSES = {
    "hinge": lambda epsilon: losses.Hinge(),
    "perceptron": lambda epsilon: losses.Hinge(0.0),
    "squared_hinge": lambda epsilon: losses.SquaredHinge(),
    "log_loss": lambda epsilon: losses.LogLoss(),
    "modified_huber": lambda epsilon: losses.ModifiedHuber(),
    **REGRESSION_LOSSES,
}
_LOSSES = {**CLASS_LOSSES, "poisson": lambda epsilon: losses.Poisson()}
CLASS_WEIGHT = [dict, StrOptions({"balanced"}), None]


class Examples(NamedTuple):
    """A checked table with float64 targets, which are class numbers for a classifier."""

    X: Any
    targets: np.ndarray
    weights: np.ndarray | None

    def present(self) -> np.ndarray:
        """Return the numbers of the rows that count."""
        return np.arange(len(self.targets)) if self.weights is None else present_rows(self.weights)


class IterativeModel(SparseCoefMixin, LinearModel):
    """A loss and a penalty by name, and the rows on which early stopping is judged."""

    _parameter_constraints: dict = {
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "fit_intercept": ["boolean"],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "shuffle": ["boolean"],
        "verbose": ["verbose"],
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "warm_start": ["boolean"],
    }
    alpha: float
    early_stopping: bool
    epsilon: float
    fit_intercept: bool
    l1_ratio: Any
    learning_rate: Any
    loss: Any
    max_iter: int
    n_iter_no_change: int
    penalty: str | None
    random_state: Any
    shuffle: bool
    tol: float | None
    validation_fraction: float
    verbose: int
    warm_start: bool

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _loss_plugin(self) -> Any:
        if callable(self.loss):
            return losses.custom_loss(self.loss)
        return _LOSSES[self.loss](float(self.epsilon))

    @property
    def _other_class(self) -> float:
        """The target of the class that is not 1: a regression loss needs the two symmetric."""
        return -1.0 if self.loss in REGRESSION_LOSSES else 0.0

    def _strengths(self) -> tuple[float, float]:
        """Return the factors of |w| and of |w|**2 / 2."""
        if self.penalty is None:
            return 0.0, 0.0
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, self.l1_ratio)
        if ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'.")
        return float(self.alpha * ratio), float(self.alpha * (1 - ratio))

    def _hold_out(
        self, data: Examples, classes: np.ndarray | None, given: tuple[Any, Any, Any], seed: int
    ) -> tuple[Examples, Examples | None]:
        """Return the rows to train on and, for early stopping, those to validate on."""
        X, y, sample_weight = given
        if any(part is not None for part in given):
            if X is None or y is None or not self.early_stopping:
                raise ValueError("Validation data needs X_val, y_val and early_stopping=True.")
            X = predict_table(self, X, "n_features_in_")
            require_finite(X, name="X_val")
            if classes is None:
                targets = regression_target(y, X.shape[0])
            else:
                targets = codes_among(classes, *class_target(y, X.shape[0])).astype(np.float64)
            return data, Examples(X, targets, row_weights(sample_weight, len(targets)))
        if not self.early_stopping:
            return data, None
        rows = np.random.default_rng(seed).permutation(data.present())
        if classes is not None:  # even steps through the sorted classes take a share of each
            rows = rows[np.argsort(data.targets[rows].astype(np.int32), kind="stable")]
        count = int(np.ceil(self.validation_fraction * len(rows)))
        if count == len(rows):
            raise ValueError(f"validation_fraction leaves none of {count} samples to train on.")
        held = np.sort(rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)])
        weights = np.ones(len(data.targets)) if data.weights is None else data.weights.copy()
        validation = Examples(data.X[held], data.targets[held], weights[held])
        weights[held] = 0.0
        return data._replace(weights=weights), validation


def _has_probabilities(model: Any) -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"probability estimates are not available for loss={model.loss!r}")
    return True


class IterativeClassifier(LinearClassifier):
    """Probabilities, for the losses whose scores estimate them."""

    loss: Any

    def _probabilities(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        if self.loss == "log_loss":
            # Where every class is unlikely, a common shift keeps the ratios and avoids 0 / 0.
            shares = expit(scores - np.minimum(scores.max(axis=1, keepdims=True) + 40, 0))
        else:
            shares = np.clip(scores, -1, 1) + 1
            shares[~shares.any(axis=1)] = 1
        return shares / shares.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities, (n_rows, n_classes), for the log or modified Huber loss."""
        return self._probabilities(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self._probabilities(X))
