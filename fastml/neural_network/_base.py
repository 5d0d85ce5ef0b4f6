"""What both networks share: parameters, the first weights, the course of a fit and prediction."""

import itertools
import operator
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state

from fastml._few import are_few
from fastml._mapped import in_blocks
from fastml._sklearn import Interval, Options, StrOptions, fit_context
from fastml._validation import as_matrix, fit_input, predict_input, row_weights
from fastml.neural_network._solvers import Holdout, fit_lbfgs, fit_stochastic
from fastml_kernels.descent.network.forward import predict, row_scores
from fastml_kernels.descent.network.layout import (
    UNIT_NAMES,
    Network,
    make_network,
    split_parameters,
)
from fastml_kernels.descent.network.training import make_trainer

_AUTO_BATCH = 200
_LBFGS_BLOCK = 528  # rows whose values stay in cache, in four equal parts of whole tiles
_NOT_NEGATIVE = [Interval(Real, 0, np.inf, closed="left")]
_POSITIVE = [Interval(Real, 0, np.inf, closed="neither")]
_BELOW_ONE = [Interval(Real, 0, 1, closed="left")]
_COUNT = Interval(Integral, 1, None, closed="left")


class BaseNetwork(BaseEstimator):
    """A subclass encodes targets (`_targets`) and scores validation rows (`_validation_score`)."""

    _parameter_constraints: dict[str, list[Any]] = {
        "hidden_layer_sizes": ["array-like", _COUNT],
        "activation": [StrOptions(set(UNIT_NAMES))],
        "solver": [StrOptions({"adam", "sgd", "lbfgs"})],
        "batch_size": [StrOptions({"auto"}), _COUNT],
        "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
        "init": [StrOptions({"glorot", "he", "zeros"})],
        "momentum": [Interval(Real, 0, 1, closed="both")],
        "n_iter_no_change": [_COUNT, Options(Real, {np.inf})],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "n_jobs": [Integral, None],
        **dict.fromkeys(["alpha", "alpha_l1", "input_noise", "power_t"], _NOT_NEGATIVE),
        **dict.fromkeys(["learning_rate_init", "epsilon"], _POSITIVE),
        **dict.fromkeys(["validation_fraction", "beta_1", "beta_2", "dropout"], _BELOW_ONE),
        **{name: [_COUNT] for name in ("max_iter", "max_fun")},
        **{
            name: ["boolean"]
            for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping")
        },
        "tol": [Interval(Real, 0, np.inf, closed="both")],
    }

    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._parameter_constraints})

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError('partial_fit needs solver="adam" or "sgd".')
        return True

    def _layer_sizes(self, n_outputs: int) -> list[int]:
        hidden = np.atleast_1d(self.hidden_layer_sizes).tolist()
        if not all(isinstance(size, int) and size > 0 for size in hidden):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole, got {hidden}.")
        return [self.n_features_in_, *hidden, n_outputs]

    def _first_weights(self, sizes: list[int], dtype: Any, rng: Any) -> tuple[list[Any], list[Any]]:
        weights, biases = [], []
        for fan_in, fan_out in itertools.pairwise(sizes):
            if self.init == "glorot":
                reach = np.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + fan_out))
                block = rng.uniform(-reach, reach, (fan_in + 1, fan_out))
            else:
                block = np.zeros((fan_in + 1, fan_out))
                if self.init == "he":
                    block[:-1] = rng.normal(0, np.sqrt(2 / fan_in), (fan_in, fan_out))
            weights.append(block[:-1].astype(dtype))
            biases.append(block[-1])
        return weights, biases

    def _adopt(self, network: Network) -> None:
        """Make `coefs_` and `intercepts_` views of a network, so that edits reach it."""
        self.coefs_, self.intercepts_ = split_parameters(network, network.parameters)
        self._packed = (
            network,
            self.coefs_ + self.intercepts_ + [self.activation, self.out_activation_],
        )

    def _network(self) -> Network:
        network, parts = getattr(self, "_packed", (None, ()))
        now = [*self.coefs_, *self.intercepts_, self.activation, self.out_activation_]
        if network and len(now) == len(parts) and all(map(operator.is_, now, parts)):
            return network
        return make_network(self.coefs_, self.intercepts_, self.activation, self.out_activation_)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_packed"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "coefs_" in state:
            self._adopt(self._network())

    def _hold_out(
        self, X: Any, targets: Any, weights: Any, rows: np.ndarray, given: Any, rng: Any
    ) -> tuple[np.ndarray, Holdout | None]:
        """Return the rows to train on, and what early stopping watches."""
        X_val, y_val, weights_val = given
        if any(part is not None for part in given):
            if X_val is None or y_val is None or not self.early_stopping:
                raise ValueError("A validation set needs X_val, y_val and early_stopping=True.")
            X_val = predict_input(self, X_val, "n_features_in_", sparse=True)
            y_val = self._targets(y_val, X_val.shape[0], False)
            weights_val = row_weights(weights_val, X_val.shape[0])
        elif self.early_stopping and self.solver != "lbfgs":
            binary = is_classifier(self) and self.n_outputs_ == 1
            rows, held = train_test_split(
                rows,
                test_size=self.validation_fraction,
                random_state=rng,
                stratify=targets[rows] if binary else None,
            )
            X_val, y_val, weights_val = (
                X[held],
                targets[held],
                None if weights is None else weights[held],
            )
        else:
            return rows, None
        if len(y_val) < 2:
            raise ValueError("The validation set is too small: it needs at least two rows.")
        return rows, Holdout(
            lambda network: self._validation_score(network, X_val, y_val, weights_val)
        )

    def _batch_size(self, n_rows: int) -> int:
        if self.solver == "lbfgs":
            if self.dropout or self.input_noise:
                raise ValueError('dropout and input_noise need solver="adam" or "sgd".')
            return min(_LBFGS_BLOCK, n_rows)
        if self.batch_size != "auto" and self.batch_size > n_rows:
            warnings.warn(f"batch_size is clipped to the {n_rows} training rows.", stacklevel=4)
        return min(_AUTO_BATCH if self.batch_size == "auto" else int(self.batch_size), n_rows)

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
    ) -> Any:
        """Train on X (rows, features). With `early_stopping`, `X_val` is what it watches."""
        return self._fit(X, y, sample_weight, (X_val, y_val, sample_weight_val))

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        validation: Any = (None,) * 3,
        partial: bool = False,
        classes: Any = None,
    ) -> Any:
        if partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        fresh = not hasattr(self, "coefs_") or not (self.warm_start or partial)
        if fresh:
            for name in "coefs_", "_optimizer":
                self.__dict__.pop(name, None)
            X = fit_input(self, X, sparse=True)
        else:
            X = predict_input(self, X, "coefs_", sparse=True)
        targets = self._targets(y, X.shape[0], fresh, classes, not partial)
        weights, rng = row_weights(sample_weight, X.shape[0]), check_random_state(self.random_state)
        if fresh:
            start = self._first_weights(self._layer_sizes(self.n_outputs_), X.dtype, rng)
            self.n_layers_, self.t_, self.loss_curve_ = len(start[0]) + 1, 0, []
            self.best_loss_, self._stale_epochs = np.inf, 0
            self.validation_scores_ = self.best_validation_score_ = None
        else:
            start = self.coefs_, self.intercepts_
        network = make_network(*start, self.activation, self.out_activation_)
        X = (
            X
            if X.dtype == network.parameters.dtype
            else as_matrix(X, dtype=network.parameters.dtype, sparse=True)
        )
        rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        rows, holdout = self._hold_out(X, targets, weights, rows, validation, rng)
        optimizer = getattr(self, "_optimizer", None) if partial else None
        optimizer = optimizer if optimizer and optimizer["solver"] == self.solver else None
        state = optimizer["state"] if optimizer else None
        trainer = make_trainer(
            network, X, targets, weights, self._batch_size(len(rows)), state, self.n_jobs
        )
        self.n_iter_ = 0
        try:
            if self.solver == "lbfgs":
                fit_lbfgs(self, trainer, rows, holdout)
            else:
                fit_stochastic(self, trainer, rows, holdout, rng, optimizer, partial)
        except KeyboardInterrupt:
            self._finish(network, holdout)
            raise
        return self._finish(network, holdout)

    def _finish(self, network: Network, holdout: Holdout | None) -> Any:
        if holdout and holdout.scores:
            network.parameters[:] = holdout.best_parameters
            self.validation_scores_, self.best_validation_score_ = (
                holdout.scores,
                max(holdout.scores),
            )
            self.best_loss_ = None
        self._adopt(network)
        return self

    def _one_row(self, X: Any) -> np.ndarray | None:
        """Return the raw scores, (outputs,), if X is one plain row that needs no further check."""
        if are_few(self, X, "coefs_") and len(X) == 1:
            return row_scores(self._network(), X)
        return None

    @in_blocks
    def _predict(self, X: Any, result: int, baseline: bool = False) -> np.ndarray:
        if not are_few(self, X, "coefs_"):
            X = predict_input(self, X, "coefs_", sparse=True, check_finite=False)
        try:
            return predict(self._network(), X, result, baseline, self.n_jobs)
        except FloatingPointError:
            as_matrix(X, sparse=True)  # names NaN and infinity
            raise ValueError("X is too large for this network: its output overflows.") from None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.input_noise
        return tags
