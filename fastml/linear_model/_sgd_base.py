"""The epochs of stochastic gradient descent: schedule, stopping, and state between calls."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml._progress import progress
from fastml._sklearn import Interval, StrOptions
from fastml._validation import draw_seed, require_finite
from fastml.linear_model._base import dense, warn_unconverged
from fastml.linear_model._inputs import naming_bad_values
from fastml.linear_model._iterative import Examples, IterativeModel
from fastml_kernels.descent import stochastic
from fastml_kernels.descent.scaling import scales_if_needed
from fastml_kernels.descent.stochastic import Schedule, StochasticState
from fastml_kernels.runtime import frozen
from fastml_kernels.runtime.random import stream_key
from fastml_kernels.stats.products import padded
from fastml_kernels.stats.rows import make_rows

_SCHEDULES = {
    "constant": stochastic.CONSTANT,
    "adaptive": stochastic.CONSTANT,
    "optimal": stochastic.OPTIMAL,
    "invscaling": stochastic.INVERSE_SCALING,
    "pa1": stochastic.PASSIVE_1,
    "pa2": stochastic.PASSIVE_2,
}
_UNBOUNDED_SLOPES = "squared_error", "squared_hinge", "squared_epsilon_insensitive"
_DEFAULT_RATE = 0.01
_LEAST_ADAPTIVE_RATE = 1e-6
_SPARSE_INTERCEPT_RATE = 0.01  # it moves on every row, and a sparse column's weight on few


class Training(NamedTuple):
    """What `partial_fit` resumes from."""

    state: StochasticState
    center: np.ndarray | None  # None unless the columns' steps are scaled


class BaseSGD(IterativeModel):
    """Subclasses check the targets, and score the validation rows."""

    _parameter_constraints: dict = {
        **IterativeModel._parameter_constraints,
        "learning_rate": [StrOptions(set(_SCHEDULES))],
        "eta0": [Interval(Real, 0, None, closed="neither")],
        "power_t": [Interval(Real, None, None, closed="neither")],
        "average": [Interval(Integral, 0, None, closed="left"), "boolean"],
    }
    _PASSIVE_LOSS: str
    average: bool | int
    eta0: float
    power_t: float

    def _validation_function(self, validation: Examples, state: StochasticState) -> Callable:
        """Return (coef, intercept) -> the score of each model; higher is better."""
        raise NotImplementedError

    def _store(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        self.coef_, self.intercept_ = coef, intercept

    @property
    def _has_default_step(self) -> bool:
        """Whether the user has left the size of the steps to the estimator."""
        is_default_decay = self.learning_rate == "invscaling" and self.eta0 == _DEFAULT_RATE
        return is_default_decay or self.learning_rate == "optimal"

    def _check_schedule(self, is_partial: bool) -> None:
        if self.early_stopping and is_partial:
            raise ValueError("early_stopping should be False with partial_fit.")
        if self.learning_rate == "optimal" and self.alpha == 0:
            raise ValueError("alpha must be > 0, since learning_rate='optimal' divides by it.")
        if self.learning_rate in ("pa1", "pa2") and self.loss != self._PASSIVE_LOSS:
            raise ValueError(f"{self.learning_rate!r} only works with loss {self._PASSIVE_LOSS!r}.")

    def _schedule(self, X: Any, is_scaled: bool) -> Schedule:
        is_slow = scipy.sparse.issparse(X) and not is_scaled
        return Schedule(
            _SCHEDULES[self.learning_rate],
            float(self.alpha),
            self.alpha**-0.75 if self.alpha else 0.0,  # makes the first rate alpha**-0.25
            float(self.power_t),
            *self._strengths(),
            intercept_rate=self.fit_intercept * (_SPARSE_INTERCEPT_RATE if is_slow else 1.0),
            average_from=float(self.average or np.inf),
            guarded=self._has_default_step
            and self.loss != "perceptron"
            and (is_scaled or callable(self.loss) or self.loss in _UNBOUNDED_SLOPES),
            period=int(is_scaled and 8 * X.shape[0] * X.shape[1] // max(X.size, 1)),
        )

    def _begin(self, data: Examples, n_models: int) -> Training:
        d, found = data.X.shape[1], None
        state = stochastic.make_state(n_models, padded(d + 1))
        if self._has_default_step:
            # The rate 1 / (alpha t) is already right for a column of small values.
            may_grow = self.learning_rate != "optimal"
            found = scales_if_needed(
                data.X, data.present(), self.fit_intercept, may_grow, self.n_jobs
            )
        if found is None:
            return Training(state, None)
        center, scales = found
        state.factors[:d] = 1 / (scales**2 + self._strengths()[1] * (scales < 1))
        return Training(state, center)

    def _resume(self) -> Training:
        """Return a copy of the last state, with any change that the user has made to `coef_`."""
        state, center = self._training
        training = Training(stochastic.copy_state(state), center)
        coef, intercept = np.atleast_2d(dense(self.coef_)), self.intercept_
        last = stochastic.coefficients(state, center, coef.shape[1], coef.dtype)
        if not (np.array_equal(coef, last[0]) and np.array_equal(intercept, last[1])):
            self._place(training, coef, intercept)
        return training

    def _place(self, training: Training, coef: Any, intercept: Any) -> None:
        """Start from given coefficients and intercepts; None stands for zeros."""
        shape = len(training.state.progress), self.n_features_in_
        coef = np.zeros(shape) if coef is None else np.atleast_2d(dense(coef)).astype(np.float64)
        intercept = np.zeros(shape[0]) if intercept is None else np.ravel(intercept)
        for name, value, wanted in ("coef", coef, shape), ("intercept", intercept, shape[:1]):
            if value.shape != wanted or not np.isfinite(value).all():
                raise ValueError(
                    f"Provided {name}_init does not match dataset: it must be finite, of shape "
                    f"{wanted}, and has shape {value.shape}."
                )
        stochastic.place(training.state, training.center, coef, intercept)

    def _train(
        self,
        data: Examples,
        labels: tuple[np.ndarray, np.ndarray] | None,
        starts: tuple[Any, Any] | None = None,
        given: tuple[Any, Any, Any] = (None, None, None),
    ) -> None:
        """Fit from `starts` or, given none, make one more epoch. `labels` is (classes, weights)."""
        self._check_schedule(starts is None)
        seed, classes = draw_seed(self.random_state), labels and labels[0]
        n_models = 1 if classes is None or len(classes) == 2 else len(classes)
        with naming_bad_values(data.X, data.weights):
            data, validation = self._hold_out(data, classes, given, seed)
            if starts is None and hasattr(self, "_training"):
                training = self._resume()
            else:
                training = self._begin(data, n_models)
                last = getattr(self, "coef_", None), getattr(self, "intercept_", None)
                last = last if starts is None or self.warm_start else (None, None)
                pairs = zip(starts or last, last, strict=True)
                self._place(training, *(old if new is None else new for new, old in pairs))
            models = training.state.progress
            models["rate"], models["active"], models["time"] = self.eta0, 1, models["time"].max()
            if labels is not None:
                models["label"] = np.arange(n_models) + (n_models == 1)
                models["other"] = self._other_class
                models["class_weights"][:, 1] = labels[1][-n_models:]
                models["class_weights"][:, 0] = labels[1][0] if n_models == 1 else 1.0
            n_epochs = 1 if starts is None else self.max_iter
            best, self.n_iter_ = self._run(training, data, validation, n_epochs, seed)
        if starts is not None and self.tol is not None and models["active"].any():
            warn_unconverged(self, "Raise max_iter.")
        self._training, self.t_ = training, float(models["time"].max())
        self._store(*best)

    def _run(
        self, training: Training, data: Examples, validation: Any, n_epochs: int, seed: int
    ) -> tuple[tuple[np.ndarray, np.ndarray], int]:
        """Return the last coefficients, or the best on the validation rows, and the epochs made."""
        (state, center), models, X = training, training.state.progress, data.X
        rows, loss, schedule = (
            make_rows(X, center),
            self._loss_plugin(),
            self._schedule(X, center is not None),
        )
        order = data.present()
        arrays = order, frozen(data.targets), frozen(() if data.weights is None else data.weights)
        score_of = validation and self._validation_function(validation, state)
        highest, waited = np.full(len(models), -np.inf), np.zeros(len(models), int)
        best = stochastic.coefficients(state, center, X.shape[1], X.dtype) if score_of else None
        n_iter = 0
        with progress(self.verbose, n_epochs, "epoch") as advance:
            while n_iter < n_epochs and models["active"].any():
                if self.shuffle:
                    stochastic.shuffle(order, stream_key(seed, int(models["time"].max())))
                stochastic.run_epoch(rows, loss, arrays, schedule, state, self.n_jobs)
                n_iter += 1
                advance(1)
                self._check_sound(state, data, False)
                if best:
                    coef, intercept = stochastic.coefficients(state, center, X.shape[1], X.dtype)
                    scores = score_of(coef, intercept)
                    wins = scores >= highest
                    best[0][wins], best[1][wins] = coef[wins], intercept[wins]
                elif self.tol is not None and n_epochs > 1:
                    scores = -stochastic.epoch_objective(state, schedule, len(order))
                else:
                    continue
                if self.tol is not None:
                    waited = np.where(scores < highest + self.tol, waited + 1, 0)
                    self._slow_or_stop(models, waited)
                highest = np.maximum(highest, scores)
        self._check_sound(state, data, True)
        return best or stochastic.coefficients(state, center, X.shape[1], X.dtype), n_iter

    def _slow_or_stop(self, models: np.ndarray, waited: np.ndarray) -> None:
        stalled = waited >= self.n_iter_no_change
        if self.learning_rate == "adaptive":
            slowed = stalled & (models["rate"] > _LEAST_ADAPTIVE_RATE)
            models["rate"][slowed] /= 5
            waited[slowed], stalled[slowed] = 0, False
        models["active"][stalled] = 0

    def _check_sound(self, state: StochasticState, data: Examples, is_last: bool) -> None:
        """Raise if the weights have overflowed or, at the end, are absurdly far from any fit."""
        models = state.progress
        if not np.isfinite(models["loss"] + models["intercept"]).all():
            is_sound = False
        elif not is_last:
            return
        else:
            is_sound = (
                np.abs(state.vectors[:, stochastic.WEIGHTS]).max() < np.finfo(data.X.dtype).max
            )
            if self.loss in _UNBOUNDED_SLOPES and not self._has_default_step:
                errors = (1 + data.targets**2) * (1 if data.weights is None else data.weights)
                is_sound &= models["loss"].max() < 1e6 * errors.sum()
        if not is_sound:
            require_finite(data.X)
            raise ValueError(
                f"{type(self).__name__} diverged. Lower eta0, standardise the columns, or leave "
                "learning_rate and eta0 at their defaults, which adapt to the columns' units."
            )
