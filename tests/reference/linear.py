"""Linear models in plain NumPy and float64."""

import numpy as np
from scipy.special import log_softmax, softmax


def scores(X, coef, intercept):
    return X @ np.asarray(coef, np.float64).T + intercept


def ridge(X, y, alpha=0.0, weights=None):
    """Return the least-norm coefficients, (features, ...), and the intercept."""
    X = np.asarray(X, np.float64)
    roots = np.sqrt(np.ones(len(X)) if weights is None else weights)
    x_mean, y_mean = (np.average(a, axis=0, weights=weights) for a in (X, y))
    A = np.vstack([(X - x_mean) * roots[:, None], np.sqrt(alpha) * np.eye(X.shape[1])])
    b = np.concatenate([((y - y_mean).T * roots).T, np.zeros((X.shape[1], *y.shape[1:]))])
    coef = np.linalg.lstsq(A, b)[0]
    return coef, y_mean - x_mean @ coef


def penalty(coef, l1_ratio):
    coef = np.asarray(coef, np.float64)
    return l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2


def least_subgradient(slopes, coef, l1, l2):
    """Add the penalty's subgradient that brings the data term's slopes nearest to zero."""
    slopes = slopes + l2 * coef
    return slopes + np.where(coef == 0, -slopes.clip(-l1, l1), l1 * np.sign(coef))


def elastic_net_objective(X, y, coef, intercept, alpha, l1_ratio, weights=None):
    errors = scores(X, coef, intercept) - y
    return np.average(errors**2, weights=weights) / 2 + alpha * penalty(coef, l1_ratio)


def elastic_net(X, y, alpha, l1_ratio, n_sweeps):
    A, residuals, coef = X - X.mean(axis=0), y - y.mean(), np.zeros(X.shape[1])
    for _ in range(n_sweeps):
        for j, column in enumerate(A.T):
            residuals += column * coef[j]
            pull = column @ residuals / len(y)
            shrunk = np.sign(pull) * max(abs(pull) - alpha * l1_ratio, 0)
            coef[j] = shrunk / (column @ column / len(y) + alpha * (1 - l1_ratio))
            residuals -= column * coef[j]
    return coef, y.mean() - X.mean(axis=0) @ coef


def class_scores(X, coef, intercept):
    z = scores(X, np.atleast_2d(coef), intercept)
    return np.column_stack([np.zeros(len(z)), z]) if z.shape[1] == 1 else z


def logistic_objective(X, codes, coef, intercept, C=1.0, l1_ratio=0.0, weights=None):
    """Return the summed log loss plus the penalty over C."""
    losses = -log_softmax(class_scores(X, coef, intercept), axis=1)[np.arange(len(codes)), codes]
    return (losses if weights is None else losses * weights).sum() + penalty(coef, l1_ratio) / C


def logistic_slopes(X, codes, coef, intercept):
    """Return each row's derivative of the log loss in its scores, (rows, len(coef))."""
    slopes = softmax(class_scores(X, coef, intercept), axis=1)
    slopes[np.arange(len(codes)), codes] -= 1
    return slopes[:, -len(coef) :]


def logistic(X, codes, C=1.0, weights=None, n_steps=40):
    """Newton's method on standardised columns; return the coefficients and intercepts."""
    X, weights = np.asarray(X, np.float64), np.ones(len(X)) if weights is None else weights
    mean, scale = X.mean(axis=0), X.std(axis=0) + (X.std(axis=0) == 0)
    A = np.column_stack([(X - mean) / scale, np.ones(len(X))])
    k = 1 if codes.max() == 1 else codes.max() + 1
    point, l2 = np.zeros((k, A.shape[1])), np.tile(np.append(1 / (C * scale**2), 0), k)
    for _ in range(n_steps):
        p = softmax(class_scores(A, point, 0), axis=1)[:, -k:]
        gradient = (logistic_slopes(A, codes, point, 0).T * weights) @ A
        shares = [[weights * p[:, a] * ((a == b) - p[:, b]) for b in range(k)] for a in range(k)]
        hessian = np.block([[(A.T * share) @ A for share in row] for row in shares]) + np.diag(l2)
        units = np.sqrt(hessian.diagonal())
        right = (gradient.ravel() + l2 * point.ravel()) / units
        step = np.linalg.lstsq(hessian / np.outer(units, units), right, rcond=1e-13)[0] / units
        point -= step.reshape(point.shape)
    coef = point[:, :-1] / scale
    return coef, point[:, -1] - coef @ mean


def hinge_sgd(X, signs, alpha, n_epochs):
    coef, intercept, t = np.zeros(X.shape[1]), 0.0, alpha**-0.75
    for _ in range(n_epochs):
        for row, sign in zip(X, signs, strict=True):
            step = sign * (sign * (row @ coef + intercept) <= 1) / (alpha * t)
            coef, intercept, t = coef * max(0, 1 - 1 / t) + step * row, intercept + step, t + 1
    return coef, intercept
