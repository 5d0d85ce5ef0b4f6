"""The curvature of a logistic regression that all bags of its rows have in common."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastml_kernels.descent.design import map_in_order
from fastml_kernels.descent.newton import NewtonSolver

_MOST_LEVERAGE = 0.05  # a direction then rests on 20 draws or more, which no bag misses
_MOST_TRIMS = 4


class _Curvature:
    """The Hessian at a point, sum of weight * kron(diag(p) - p p', x x'), and each row's part."""

    def __init__(self, solver: NewtonSolver, point: np.ndarray, n_jobs: int | None) -> None:
        self._rows, self._l2, self._n_jobs = solver.objective.rows, solver.penalty.l2, n_jobs
        self._point = point.reshape(len(solver.objective.memo), -1)

    def inverse(self, weights: np.ndarray, empty: Any = None) -> tuple[np.ndarray | None, Any]:
        """Return the inverse, or None if it is unsound, and the coordinates that no row has."""
        n_outputs, width = self._point.shape

        def measure(rows: slice) -> np.ndarray:
            x, p = self._block(rows)
            roots = np.sqrt(weights[rows, None] * p * (1 - p if n_outputs == 1 else p))
            lifted = (roots[:, :, None] * x[:, None]).reshape(len(x), -1)
            return lifted.T @ lifted

        matrix = np.sum(list(self._map(measure)), axis=0)
        if n_outputs > 1:
            # So far it holds the terms p p', whose rows sum to those of diag(p).
            blocks, each = -matrix.reshape(n_outputs, width, n_outputs, width), range(n_outputs)
            blocks[each, :, each] -= blocks.sum(axis=2)
            # A shift of all classes changes no loss, and no gradient points along it.
            blocks += blocks[each, :, each].mean(axis=0)[:, None] / n_outputs
            matrix = blocks.reshape(matrix.shape)
        matrix += np.diag(self._l2)
        empty = matrix.diagonal() == 0 if empty is None else empty
        matrix += np.diag(empty)
        if not (matrix.diagonal() > 0).all():
            return None, empty
        units = np.outer(*[matrix.diagonal() ** -0.5] * 2)
        factor, failed = lapack.dpotrf(matrix * units)
        if failed or not factor.diagonal().min() > 1e-5:
            return None, empty
        return lapack.dpotrs(factor, np.eye(len(factor)))[0] * units, empty

    def leverages(self, inverse: np.ndarray) -> np.ndarray:
        """Return the trace of `inverse` times each row's own Hessian at a weight of one."""
        n_outputs, width = self._point.shape
        own = inverse.reshape(n_outputs, width, n_outputs, width)
        own = np.hstack([own[k, :, k] for k in range(n_outputs)])

        def measure(rows: slice) -> np.ndarray:
            x, p = self._block(rows)
            lengths = np.einsum("rkj,rj->rk", (x @ own).reshape(len(x), n_outputs, -1), x)
            if n_outputs == 1:
                return (lengths * p * (1 - p))[:, 0]
            lifted = (p[:, :, None] * x[:, None]).reshape(len(x), -1)
            return (lengths * p).sum(axis=1) - np.einsum("rj,rj->r", lifted @ inverse, lifted)

        return np.concatenate(list(self._map(measure)))

    def _block(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        values = self._rows.values[rows]
        x = np.zeros((len(values), len(self._rows.center)))
        x[:, : values.shape[1]] = values
        x -= self._rows.center
        scores = x @ self._point.T
        if len(self._point) == 1:
            return x, 1 / (1 + np.exp(-np.maximum(scores, -700)))
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return x, odds / odds.sum(axis=1, keepdims=True)

    def _map(self, measure: Any) -> Any:
        n_rows, size = self._rows.n_rows, self._point.size
        step = max(4096, size * size // 64)
        blocks = [slice(start, start + step) for start in range(0, n_rows, step)]
        return map_in_order(measure, blocks, self._n_jobs, n_rows * size * size / 4)


def shared_inverses(
    solver: NewtonSolver, point: np.ndarray, copies: np.ndarray, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the inverse Hessians of all rows and of those of low leverage, if both exist.

    The solver's weights are those of the average bag, which has `copies` of each row.
    """
    curvature, weights = _Curvature(solver, point, n_jobs), solver.objective.weights.copy()
    whole, empty = curvature.inverse(weights)
    trimmed = whole
    for _ in range(_MOST_TRIMS):
        if whole is None or trimmed is None:
            break
        is_high = curvature.leverages(trimmed) * weights > _MOST_LEVERAGE * copies
        if not is_high.any():
            return whole, trimmed
        weights[is_high] = 0.0
        trimmed = curvature.inverse(weights, empty)[0]
    return None
