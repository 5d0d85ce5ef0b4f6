"""Support vector machines on a whole kernel matrix, in plain NumPy."""

import numpy as np
from scipy.spatial.distance import cdist


def kernel_matrix(A, B, kernel="rbf", gamma=1.0, coef0=0.0, degree=3):
    A, B = np.asarray(A, float), np.asarray(B, float)
    if kernel == "rbf":
        return np.exp(-gamma * cdist(A, B, "sqeuclidean"))
    if kernel == "linear":
        return A @ B.T
    inner = gamma * A @ B.T + coef0
    return inner**degree if kernel == "poly" else np.tanh(inner)


def dual_objective(K, y, coef, epsilon=0.0):
    """What both machines minimise. A classifier has targets of -1 and 1, and no epsilon."""
    return coef @ K @ coef / 2 - y @ coef + epsilon * np.abs(coef).sum()


def _slopes(K, y, coef, low, high, epsilon):
    """Return the gain of raising each coefficient, and the loss of lowering it."""
    residual = y - K @ coef
    up = np.where(coef < high, residual - np.where(coef >= 0, epsilon, -epsilon), -np.inf)
    down = np.where(coef > low, residual + np.where(coef <= 0, epsilon, -epsilon), np.inf)
    return up, down


def violation(K, y, coef, low, high, epsilon=0.0):
    """Return the optimality gap that `tol` bounds."""
    up, down = _slopes(K, y, coef, low, high, epsilon)
    return up.max() - down.min()


def solve(K, y, low, high, epsilon=0.0, tol=1e-3):
    """Move the most violating pair until none is left; return the coefficients and intercept."""
    coef = np.zeros(len(y))
    while True:
        up, down = _slopes(K, y, coef, low, high, epsilon)
        i, j = up.argmax(), down.argmin()
        if up[i] - down[j] < tol:
            return coef, (up[i] + down[j]) / 2
        ceiling, floor = high[i] if coef[i] >= 0 else 0, low[j] if coef[j] <= 0 else 0
        step = (up[i] - down[j]) / max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-12)
        step = min(step, ceiling - coef[i], coef[j] - floor)
        coef[i], coef[j] = min(coef[i] + step, ceiling), max(coef[j] - step, floor)


def linear_objective(X, y, coef, intercept, C=1.0, loss="squared_hinge", epsilon=0.0, l1=False):
    """The primal objective of a linear machine, whose intercept is penalised too."""
    w, z = np.append(coef, intercept), X @ np.ravel(coef) + intercept
    excess = np.maximum(1 - y * z if "hinge" in loss else np.abs(y - z) - epsilon, 0)
    penalty = np.abs(w).sum() if l1 else w @ w / 2
    return penalty + np.sum(C * excess ** (2 if "squared" in loss else 1))


def squared_hinge_fit(X, y, C=1.0):
    """Solve for the rows inside the margin until they stay the same; the intercept comes last."""
    A, inside = np.column_stack([X, np.ones(len(y))]), np.ones(len(y), bool)
    for _ in range(100):
        B = A[inside]
        w = np.linalg.solve(B.T @ B + np.eye(A.shape[1]) / (2 * C), B.T @ y[inside])
        inside, before = y * (A @ w) < 1, inside
        if (inside == before).all():
            break
    return w
