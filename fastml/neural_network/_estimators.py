"""The two networks, which differ in their targets and output layer."""

from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if

from fastml._base import ClassifierMixin, RegressorMixin
from fastml._known_classes import class_list, codes_among
from fastml._sklearn import StrOptions, fit_context
from fastml._targets import encode_labels, label_array, regression_target
from fastml.metrics import r2_score
from fastml.neural_network._base import BaseNetwork
from fastml_kernels.descent.network.forward import predict
from fastml_kernels.descent.network.layout import Network
from fastml_kernels.stats.decisions import BEST, LOG_PROBABILITIES, PROBABILITIES, SCORES


def _one_column_flat(y: np.ndarray) -> np.ndarray:
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


class MLPClassifier(ClassifierMixin, BaseNetwork):
    """A multilayer perceptron for two classes, many, or many labels at once.

    Each step lowers (sum of weight * log loss + alpha |W|**2 / 2 + alpha_l1 |W|_1) / sum of weight
    over a batch of rows; biases have no penalty. Parameters and attributes are scikit-learn's, and
    the same `random_state` gives the same first weights and batches. These are added:

    alpha_l1 : the strength of the L1 penalty.
    dropout : the chance that a hidden unit is silenced for a row, in training only.
    input_noise : the standard deviation of Gaussian noise, drawn anew for each row and epoch.
    init : "glorot" (uniform), "he" (normal, variance 2 / fan in) or "zeros".
    n_jobs : the most threads to use; None for all.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        alpha_l1: float = 0.0,
        dropout: float = 0.0,
        input_noise: float = 0.0,
        init: str = "glorot",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _targets(
        self, y: Any, n_rows: int, fresh: bool, classes: Any = None, complete: bool = False
    ) -> np.ndarray:
        """Return class numbers (rows, 1), or indicators (rows, labels).

        `complete` demands that every known class occurs.
        """
        y = y.toarray() if sparse.issparse(y) else y
        y = _one_column_flat(label_array(y, n_rows, multi_output=True))
        if y.ndim == 2 and not np.isin(y, (0, 1)).all():
            raise ValueError("A y with several columns must hold only 0 and 1, one column a label.")
        found, codes = encode_labels(y) if y.ndim == 1 else (np.arange(y.shape[1]), y)
        if fresh:
            self.classes_ = found if classes is None or y.ndim == 2 else classes
            binary = y.ndim == 1 and len(self.classes_) == 2
            self.n_outputs_ = 1 if binary else len(self.classes_)
            self.out_activation_ = "logistic" if binary or y.ndim == 2 else "softmax"
        if (y.ndim == 2) != self._is_multilabel() or (
            (complete or y.ndim == 2) and not np.array_equal(found, self.classes_)
        ):
            raise ValueError(
                f"y must have the same classes as before, to go on or for a warm_start: "
                f"{self.classes_}, got {found}."
            )
        return codes if y.ndim == 2 else codes_among(self.classes_, found, codes)[:, None]

    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _validation_score(self, network: Network, X: Any, targets: Any, weights: Any) -> float:
        if self._is_multilabel():
            right = ((predict(network, X, n_jobs=self.n_jobs) > 0) == targets).all(axis=1)
        else:
            binary = self.out_activation_ == "logistic"
            right = predict(network, X, BEST, binary, self.n_jobs) == targets[:, 0]
        return float(np.average(right, weights=weights))

    @available_if(BaseNetwork._is_stochastic)
    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Any:
        """Train for one more epoch on these rows. The first call must list all `classes`."""
        classes = class_list(self.classes_ if hasattr(self, "coefs_") else None, classes)
        return self._fit(X, y, sample_weight, partial=True, classes=classes)

    def _decide(self, X: Any, result: int, for_labels: Any) -> np.ndarray:
        if getattr(self, "out_activation_", None) != "logistic":
            return self._predict(X, result)
        if self.n_outputs_ == 1:
            return self._predict(X, result, True)
        return for_labels(self._predict(X, SCORES))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class (rows,), or indicators (rows, labels)."""
        scores = self._one_row(X)
        if scores is not None and not self._is_multilabel():
            binary = self.out_activation_ == "logistic"
            k = int(scores[0] > 0 if binary else scores.argmax())
            return self.classes_[k : k + 1].copy()
        best = self._decide(X, BEST, lambda scores: (scores > 0).astype(int))
        return self.classes_.take(best) if best.ndim == 1 else best

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class or label, (rows, classes)."""
        return self._decide(X, PROBABILITIES, special.expit)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return log probabilities, which stay finite where the probabilities round to zero."""
        return self._decide(X, LOG_PROBABILITIES, special.log_expit)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class MLPRegressor(RegressorMixin, BaseNetwork):
    """A multilayer perceptron for one or more real targets.

    `loss` is "squared_error", (z - y)**2 / 2, or "poisson", half the deviance of exp(z), summed
    over the outputs. All else is as in `MLPClassifier`.
    """

    _parameter_constraints = {
        **BaseNetwork._parameter_constraints,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        alpha_l1: float = 0.0,
        dropout: float = 0.0,
        input_noise: float = 0.0,
        init: str = "glorot",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _targets(self, y: Any, n_rows: int, fresh: bool, *_: Any) -> np.ndarray:
        y = _one_column_flat(regression_target(y, n_rows, multi_output=True)).reshape(n_rows, -1)
        if fresh:
            self.n_outputs_ = y.shape[1]
            self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        if y.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {y.shape[1]} outputs, but the network has {self.n_outputs_}.")
        if self.out_activation_ == "exp" and y.min() < 0:
            raise ValueError('loss="poisson" needs targets that are not negative.')
        return y

    def _means(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores) if self.out_activation_ == "exp" else scores

    def _validation_score(self, network: Network, X: Any, targets: Any, weights: Any) -> float:
        means = self._means(predict(network, X, n_jobs=self.n_jobs))
        return float(r2_score(targets, means, sample_weight=weights))

    @available_if(BaseNetwork._is_stochastic)
    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Train for one more epoch on these rows."""
        return self._fit(X, y, sample_weight, partial=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets, (rows,) or (rows, outputs)."""
        scores = self._one_row(X)
        means = self._means(self._predict(X, SCORES) if scores is None else scores[None])
        return means.ravel() if means.shape[1] == 1 else means
