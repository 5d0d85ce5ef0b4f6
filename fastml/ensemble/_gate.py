"""Weights that depend on the input: a softmax gate over fixed members."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from fastml.ensemble._predictions import as_numbers, as_weights, held_out
from fastml_kernels.runtime import serial_blas


class Gate(NamedTuple):
    """The weights softmax(coef (x - centre) + intercept), one for each member."""

    coef: NDArray[np.float64]  # (n_members, n_features)
    intercept: NDArray[np.float64]  # (n_members,)
    centre: NDArray[np.float64]  # (n_features,)

    def weights(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the members' weights for each row, (n_rows, n_members)."""
        inputs = check_array(X, dtype=np.float64)
        if inputs.shape[1] != len(self.centre):
            raise ValueError(
                f"X has {inputs.shape[1]} features, but the gate expects {len(self.centre)}."
            )
        scores = np.einsum("rf,mf->rm", inputs - self.centre, self.coef)
        return softmax(scores + self.intercept, axis=1)

    def average(self, predictions: ArrayLike, X: ArrayLike) -> NDArray[np.float64]:
        """Return the average of the members' predictions, each row with its own weights."""
        values, weights = as_numbers(predictions), self.weights(X)
        if values.shape[:2] != weights.T.shape:
            raise ValueError(
                f"predictions have shape {values.shape}; expected {weights.shape[1]} members "
                f"by {len(weights)} rows."
            )
        return np.einsum("rm,mr...->r...", weights, values)


def fit_gate(
    predictions: ArrayLike,
    y: ArrayLike,
    X: ArrayLike,
    *,
    alpha: float = 1.0,
    max_iter: int = 1000,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> Gate:
    """Learn which member to trust where.

    Minimises sum_i loss(y_i, sum_m g_m(x_i) f_m(x_i)) + alpha/2 |coef|^2 by L-BFGS from equal
    weights, on standardised inputs. The loss is the log loss for probabilities; for values, the
    squared error over twice that of the best member, so `alpha` has no unit.
    """
    sample = held_out(predictions, y, sample_weight, classes)
    inputs = check_array(X, dtype=np.float64)
    if len(inputs) != len(np.asarray(y)):
        raise ValueError(f"X has {len(inputs)} rows, but y has {len(np.asarray(y))}.")
    if not alpha >= 0:
        raise ValueError(f"alpha must not be negative; got {alpha}.")
    inputs = inputs[as_weights(sample_weight, len(inputs), "sample_weight", "rows") > 0]
    shares = sample.weights / sample.weights.sum()
    centre = np.average(inputs, axis=0, weights=shares)
    span = np.ptp(inputs, axis=0)
    relative = (inputs - centre) / np.where(span > 0, span, 1)  # its squares stay in range
    spread = span * np.sqrt(np.average(relative**2, axis=0, weights=shares))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-300)
    design = np.vstack([((inputs - centre) * scale).T, np.ones(len(inputs))])

    if sample.are_probabilities:
        mixed = sample.likelihoods()
    else:
        mixed = sample.errors()
        squared = (mixed**2 * shares).sum(axis=1)
        if squared.any():
            mixed /= np.sqrt(squared[squared > 0].min())
    penalty = np.append(np.full(len(centre), alpha / sample.weights.sum()), 0.0)

    def objective(flat: NDArray) -> tuple[float, NDArray]:
        theta = flat.reshape(len(mixed), -1)
        gates = softmax(theta @ design, axis=0)
        blend = np.einsum("mr,mr->r", gates, mixed)
        loss, slope = (
            (-np.log(blend), -1 / blend) if sample.are_probabilities else (blend**2 / 2, blend)
        )
        gates *= (mixed - blend) * (slope * shares)
        gradient = gates @ design.T + penalty * theta
        return loss @ shares + (penalty * theta**2).sum() / 2, gradient.ravel()

    with serial_blas():
        result = minimize(
            objective,
            np.zeros(len(mixed) * len(design)),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": max_iter, "ftol": 1e-11, "gtol": 1e-6},
        )
    if result.nit >= max_iter:
        message = f"The gate did not converge in {max_iter} iterations; raise max_iter or alpha."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    theta = result.x.reshape(len(mixed), -1)
    return Gate(theta[:, :-1] * scale, theta[:, -1], centre)
