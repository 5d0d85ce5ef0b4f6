"""The loops over epochs: schedules, stopping rules and what a fit records."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._progress import progress
from fastml._validation import draw_seed
from fastml_kernels.descent.network.layout import Network
from fastml_kernels.descent.network.lbfgs import descend
from fastml_kernels.descent.network.training import Trainer, optimiser_state, run_epoch, step_work
from fastml_kernels.descent.network.updates import ADAM, MOMENTUM, NESTEROV, UpdateRule
from fastml_kernels.runtime import threads

_LOWEST_RATE = 1e-6
_DIVERGED = (
    "The network diverged: its loss or weights are non-finite. Scale the input and the targets, "
    "or lower learning_rate_init."
)


class Holdout:
    """Scores a network after each epoch, and keeps its best parameters."""

    def __init__(self, score: Callable[[Network], float]) -> None:
        self._score = score
        self.scores: list[float] = []
        self.best_parameters = np.empty(0)

    def gain(self, network: Network) -> float:
        """Return by how much the network beats the best before it."""
        before = max(self.scores, default=-np.inf)
        try:
            self.scores.append(float(self._score(network)))
        except FloatingPointError:
            raise ValueError(_DIVERGED) from None
        if self.scores[-1] > before or not self.best_parameters.size:
            self.best_parameters = network.parameters.copy()
        return self.scores[-1] - before


def _record(model: Any, network: Network, loss: float, holdout: Holdout | None) -> bool:
    """Note an epoch, and tell whether too many have passed without a gain of `tol`."""
    if not np.isfinite(loss):
        raise ValueError(_DIVERGED)
    best = np.inf if model.best_loss_ is None else model.best_loss_
    gain = holdout.gain(network) if holdout else best - loss
    model.loss_curve_.append(loss)
    model.loss_, model.best_loss_, model.n_iter_ = loss, min(best, loss), model.n_iter_ + 1
    model._stale_epochs = 0 if gain >= model.tol else model._stale_epochs + 1
    return model._stale_epochs > model.n_iter_no_change


def _warn(limit: str) -> None:
    message = f"The network reached {limit} and has not converged yet."
    warnings.warn(message, ConvergenceWarning, stacklevel=6)


def fit_stochastic(
    model: Any,
    trainer: Trainer,
    rows: np.ndarray,
    holdout: Holdout | None,
    rng: np.random.RandomState,
    optimizer: dict[str, Any] | None,
    partial: bool,
) -> None:
    """Run Adam or SGD for up to `max_iter` epochs, or for one if `partial`."""
    rate, steps = (
        (optimizer["rate"], optimizer["steps"]) if optimizer else (model.learning_rate_init, 0)
    )
    schedule = model.learning_rate if model.solver == "sgd" else "constant"
    if model.solver == "adam":
        rule = UpdateRule(ADAM, rate, model.beta_1, model.beta_2, model.epsilon)
    else:
        rule = UpdateRule(NESTEROV if model.nesterovs_momentum else MOMENTUM, rate, model.momentum)
    rule = rule._replace(l1=model.alpha_l1, l2=model.alpha)
    noise = {"dropout": model.dropout, "input_noise": model.input_noise}
    seed, n_epochs = draw_seed(rng) if any(noise.values()) else 0, 1 if partial else model.max_iter
    with (
        threads(model.n_jobs, step_work(trainer)) as team,
        progress(model.verbose, n_epochs, "epoch") as advance,
    ):
        for _ in range(n_epochs):
            rows = rows[rng.permutation(len(rows))] if model.shuffle else rows
            loss, n_steps = run_epoch(
                team, trainer, rule._replace(rate=rate), rows, steps, seed=seed + model.t_, **noise
            )
            steps, model.t_ = steps + n_steps, model.t_ + len(rows)
            stalled = _record(model, trainer.network, loss, holdout)
            advance(1)
            if schedule == "invscaling":
                rate = model.learning_rate_init / (model.t_ + 1) ** model.power_t
            if stalled and schedule == "adaptive" and rate > _LOWEST_RATE:
                rate, model._stale_epochs = rate / 5, 0
            elif stalled:
                break
        else:
            if not partial:
                _warn(f"max_iter={model.max_iter}")
    state = optimiser_state(trainer)
    # An overflowing square would stop Adam for good, with finite weights.
    if not (np.isfinite(trainer.network.parameters).all() and trainer.squares.max() < np.inf):
        raise ValueError(_DIVERGED)
    model._optimizer = {"solver": model.solver, "rate": rate, "steps": steps, "state": state}


def fit_lbfgs(model: Any, trainer: Trainer, rows: np.ndarray, holdout: Holdout | None) -> None:
    """Run L-BFGS until it converges, reaches a limit or stops gaining on the validation set."""
    with (
        threads(model.n_jobs, step_work(trainer)) as team,
        progress(model.verbose, model.max_iter, "iteration") as advance,
    ):
        for iterate in descend(team, trainer, rows, model.alpha_l1, model.alpha, model.tol):
            stalled = _record(model, trainer.network, float(iterate.loss), holdout)
            advance(1)
            if iterate.converged or (holdout and stalled):
                break
            if model.n_iter_ >= model.max_iter or iterate.n_evaluations >= model.max_fun:
                _warn(f"max_iter={model.max_iter} or max_fun={model.max_fun}")
                break
