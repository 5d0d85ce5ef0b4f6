"""Newton steps for a working set on which pairwise steps crawl, as they do on unscaled columns.

The rows between their bounds span a face of the box, where the objective is a plain quadratic. A
step heads for its minimum and stops at the first bound, whose row then leaves the face.
"""

import numpy as np
from scipy.linalg import lapack

from fastml_kernels.descent.svm import smo
from fastml_kernels.runtime import serial_blas

_OPERATIONS = 2e8  # to spend on one set


def descend_faces(state: np.ndarray, K: np.ndarray, epsilon: float, noise: float) -> None:
    """Lower the objective of a working set in place. `noise` is the relative error of `K`."""
    residual, coef = state[smo.RESIDUAL, : len(K)], state[smo.COEF, : len(K)]
    free = np.flatnonzero(state[smo.RISE, : len(K)] == state[smo.FALL, : len(K)])
    if len(free) < 2:
        return
    moved, before, signs = free, coef[free], np.sign(coef[free])
    spans_zero = epsilon == 0
    floor = np.where((signs < 0) | spans_zero, state[smo.LOW, free], 0)
    ceiling = np.where((signs > 0) | spans_zero, state[smo.HIGH, free], 0)
    Q, slopes, x = K[np.ix_(free, free)], residual[free] - epsilon * signs, before.copy()
    Q = (Q + Q.T) / 2
    # A small ridge makes a flat direction a very long one, which then runs into a bound.
    ridge = 4 * noise * np.abs(Q.diagonal()).max() * np.sqrt(len(free)) + 1e-300
    inside, budget = np.arange(len(free)), _OPERATIONS
    with serial_blas(), np.errstate(all="ignore"):
        while len(inside) > 1 and budget > 0:
            face, slope = Q[np.ix_(inside, inside)], slopes[inside]
            # In differences from the last row, the coefficients keep their sum.
            reduced = face[:-1, :-1] - face[:-1, -1:] - face[-1:, :-1] + face[-1, -1]
            reduced.flat[:: len(inside)] += ridge
            _, direction, failed = lapack.dposv(reduced, slope[:-1] - slope[-1])
            direction = np.append(direction, -direction.sum())
            gain, curvature = slope @ direction, direction @ face @ direction
            if failed or not 0 < gain < np.inf:
                break
            bounds = np.where(direction > 0, ceiling[inside], floor[inside])
            reach = np.where(direction != 0, (bounds - x[inside]) / direction, np.inf)
            first = reach.argmin()
            length = min(reach[first], gain / curvature if curvature > 0 else np.inf)
            if not length < np.inf:
                break
            x[inside] += length * direction
            slopes[inside] -= length * (face @ direction)
            if length < reach[first]:
                break
            x[inside[first]] = bounds[first]
            inside, budget = np.delete(inside, first), budget - len(inside) ** 3 / 20 - 2e5
        coef[moved] = np.clip(x, floor, ceiling)
        residual -= (coef[moved] - before) @ K[moved]
