"""The rules that combine members, as functions on precomputed predictions.

`predictions` holds one entry for each member: labels or values of shape (n_members, n_rows), or
probabilities of shape (n_members, n_rows, n_classes). The columns of probabilities follow
`classes`, by default the sorted labels of y. Weights should be learnt on predictions for rows
that the members were not fitted on, such as those of `out_of_fold_predictions`.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize, nnls
from scipy.special import softmax

from fastml.ensemble._gate import Gate, fit_gate
from fastml.ensemble._out_of_fold import out_of_fold_predictions
from fastml.ensemble._predictions import as_column, as_numbers, as_stack, as_weights, held_out
from fastml_kernels.resample import votes

__all__ = [
    "Gate",
    "accuracy_weights",
    "average",
    "convex_weights",
    "covariance_weights",
    "error_covariance",
    "fit_gate",
    "inverse_variance_weights",
    "log_likelihoods",
    "majority_vote",
    "out_of_fold_predictions",
    "posterior_weights",
    "weighted_median",
]

# Added to the errors' correlation matrix, so that duplicate members share one weight evenly.
_RIDGE = 1e-10


def average(predictions: ArrayLike, weights: ArrayLike | None = None) -> NDArray[np.float64]:
    """Return sum_m w_m f_m / sum_m w_m, of values or of probabilities (a soft vote)."""
    values = as_numbers(predictions)
    shares = as_weights(weights, len(values), "weights", "members", signed=values.ndim == 2)
    return np.einsum("m,m...->...", shares, values) / shares.sum()


def majority_vote(predictions: ArrayLike, weights: ArrayLike | None = None) -> NDArray:
    """Return the label of most weight in each row; a tie goes to the label that sorts first."""
    labels = as_stack(predictions, (2,))
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError("predictions contain NaN.")
    classes, codes = np.unique(labels, return_inverse=True)
    shares = as_weights(weights, len(labels), "weights", "members")
    return classes[votes.plurality(codes.reshape(labels.shape).T, shares, len(classes))]


def weighted_median(
    predictions: ArrayLike, weights: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Return each row's least value that has half of the weight at or below it."""
    values = as_numbers(as_stack(predictions, (2,)))
    return votes.weighted_median(values.T, as_weights(weights, len(values), "weights", "members"))


def accuracy_weights(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return weights in proportion to each member's accuracy, from labels or probabilities."""
    labels = as_stack(predictions, (2, 3))
    if labels.ndim == 3:
        probabilities, truth, rows = held_out(labels, y, sample_weight, classes)
        labels = probabilities.argmax(axis=2)
    else:
        truth = as_column(y, labels.shape[1])
        rows = as_weights(sample_weight, len(truth), "sample_weight", "rows")
    hits = ((labels == truth) * rows).sum(axis=1)
    if not hits.any():
        raise ValueError("No member gets any row right, so all weights would be zero.")
    return hits / hits.sum()


def error_covariance(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return C[i, j] = mean((f_i - y) . (f_j - y)), of shape (n_members, n_members).

    The moments are about zero, so a member's bias counts, and w'Cw is the squared error (for
    probabilities, the Brier score) of the average with weights w that sum to one.
    """
    sample = held_out(predictions, y, sample_weight, classes)
    errors = sample.errors().reshape(*sample.predictions.shape[:2], -1)
    errors *= np.sqrt(sample.weights / sample.weights.sum())[:, None]
    flat = errors.reshape(len(errors), -1)
    return np.einsum("ir,jr->ij", flat, flat)


def inverse_variance_weights(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return w_m in proportion to 1 / C[m, m]: the best weights for uncorrelated errors."""
    covariance = error_covariance(predictions, y, sample_weight=sample_weight, classes=classes)
    return _least_error_weights(np.diag(np.diag(covariance)), nonnegative=False)


def covariance_weights(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    nonnegative: bool = False,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return the weights of sum one that minimise w'Cw, with C from `error_covariance`.

    They are in proportion to inverse(C) 1, and may be negative unless `nonnegative` is set.
    """
    covariance = error_covariance(predictions, y, sample_weight=sample_weight, classes=classes)
    return _least_error_weights(covariance, nonnegative=nonnegative)


def _least_error_weights(covariance: NDArray, *, nonnegative: bool) -> NDArray[np.float64]:
    scale = np.sqrt(np.diag(covariance))
    if not scale.all():
        return (scale == 0) / (scale == 0).sum()
    # In u = w * scale the matrix is a correlation, whatever the members' differences in quality.
    correlation = covariance / scale / scale[:, None] + _RIDGE * np.eye(len(scale))
    unit = scale.min() / scale
    if nonnegative:
        # |Ru|^2 + (unit.u - 1)^2 is least along the same direction as |Ru|^2 given unit.u = 1.
        system = np.vstack([np.linalg.cholesky(correlation).T, unit])
        solution = nnls(system, np.append(np.zeros(len(unit)), 1.0))[0]
    else:
        solution = np.linalg.solve(correlation, unit)
    weights = solution * unit
    return weights / weights.sum()


def log_likelihoods(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return each member's log-likelihood of y, of shape (n_members,).

    For probabilities it is sum_i log p(y_i), with p at least 1e-15. For values it is
    -n/2 (log(2 pi s2) + 1): normal errors whose variance s2 is the member's squared error.
    """
    sample = held_out(predictions, y, sample_weight, classes)
    if sample.are_probabilities:
        return (np.log(sample.likelihoods()) * sample.weights).sum(axis=1)
    variance = np.average(sample.errors() ** 2, axis=1, weights=sample.weights)
    variance = np.maximum(variance, np.finfo(np.float64).tiny)
    return -0.5 * sample.weights.sum() * (np.log(2 * np.pi * variance) + 1)


def posterior_weights(
    log_likelihoods: ArrayLike, prior: ArrayLike | None = None, *, temperature: float = 1.0
) -> NDArray[np.float64]:
    """Return weights in proportion to prior * exp(log_likelihoods / temperature)."""
    evidence = np.asarray(log_likelihoods, dtype=np.float64)
    if evidence.ndim != 1 or evidence.size == 0 or not np.isfinite(evidence).all():
        raise ValueError("log_likelihoods must hold one finite number for each member.")
    if not temperature > 0:
        raise ValueError(f"temperature must be positive; got {temperature}.")
    belief = as_weights(prior, len(evidence), "prior", "members")
    with np.errstate(divide="ignore"):
        return softmax(np.log(belief) + (evidence - evidence.max()) / temperature)


def convex_weights(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return the non-negative weights of sum one whose average predicts y best.

    The loss is the squared error for values and the log loss for probabilities.
    """
    sample = held_out(predictions, y, sample_weight, classes)
    if not sample.are_probabilities:
        return covariance_weights(predictions, y, nonnegative=True, sample_weight=sample_weight)
    likelihoods, shares = sample.likelihoods(), sample.weights / sample.weights.sum()

    # sum(w) - mean(log(w.p)) is least where sum(w) = 1, so bounds are the only constraint. Its
    # minimum has w.p_i >= share_i max(p_i); below that, a tangent keeps the logarithm finite.
    floor = 0.5 * shares * likelihoods.max(axis=0)

    def objective(weights: NDArray) -> tuple[float, NDArray]:
        mixture = np.einsum("m,mr->r", weights, likelihoods)
        held = np.maximum(mixture, floor)
        loss = weights.sum() - (shares * (np.log(held) + mixture / held - 1)).sum()
        return loss, 1 - np.einsum("mr,r->m", likelihoods, shares / held)

    n_members = len(likelihoods)
    weights = minimize(
        objective,
        np.full(n_members, 1 / n_members),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * n_members,
        options={"ftol": 1e-15, "gtol": 1e-9},
    ).x
    return weights / weights.sum()
