"""Least squares and ridge: minimise sum(weight * (y - X w - b)**2) + alpha |w|**2.

The normal equations are solved directly where their condition, with columns of unit length, leaves
nine digits or more. Otherwise `spectrum` takes over, and for a large sparse X conjugate gradients.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastml_kernels.descent.design import Design, map_in_order
from fastml_kernels.descent.lasso import elastic_net_path
from fastml_kernels.descent.spectrum import (
    WEAKEST,
    Spectrum,
    find_spectrum,
    from_dual,
    row_products,
    row_spans,
    weighted_targets,
)
from fastml_kernels.runtime import serial_blas

_LARGEST_SPARSE_SIDE = 1500
_AS_GOOD_AS_DIRECT = 1e-10  # a relative residual


class RidgeFit(NamedTuple):
    """A solution. The singular values, of the centred X, are found only where alpha is zero."""

    coef: np.ndarray  # (targets, columns)
    route: str
    rank: int | None = None
    singular: np.ndarray | None = None
    n_iter: np.ndarray | None = None  # for each target, if the solver was iterative
    converged: bool = True


def is_direct(design: Design) -> bool:
    """Tell whether a design is solved by factorisation."""
    return not design.is_sparse or min(design.n_columns, design.n_present) <= _LARGEST_SPARSE_SIDE


def _solve_if_sound(matrix: np.ndarray, right: np.ndarray, alphas: np.ndarray) -> Any:
    """Solve (matrix + alpha I) x = right for each column, or return None if that loses digits."""
    out = np.empty_like(right)
    for alpha in np.unique(alphas):
        lengths = np.sqrt(matrix.diagonal() + alpha)[:, None]
        if not lengths.all():
            return None
        scaled = matrix / lengths / lengths.T
        np.fill_diagonal(scaled, 1.0)
        norm = np.abs(scaled).sum(axis=0).max()
        factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
        if failed or lapack.dpocon(factor, norm)[0] < WEAKEST / 10:
            return None
        mine = alphas == alpha
        out[:, mine] = lapack.dpotrs(factor, right[:, mine] / lengths)[0] / lengths
    return out


def _singular_values(matrix: np.ndarray) -> np.ndarray:
    """Return the roots of the eigenvalues of a Gram matrix that is sound once scaled."""
    values = np.linalg.eigvalsh(matrix)[::-1]
    if values[-1] > WEAKEST * values[0]:
        return np.sqrt(values)
    order = np.argsort(-matrix.diagonal())
    return np.linalg.svdvals(np.linalg.cholesky(matrix[np.ix_(order, order)]))


def _solve_directly(design: Design, alphas: np.ndarray) -> RidgeFit | None:
    d, n = design.n_columns, design.n_present
    if d < n:
        matrix = design.products[:d, :d]
        solution = _solve_if_sound(matrix, design.products[:d, d:], alphas)
        if solution is not None:
            return RidgeFit(
                solution.T, "cholesky", d, None if alphas.any() else _singular_values(matrix)
            )
    elif alphas.all() or design.is_sparse:
        dual = _solve_if_sound(row_products(design), weighted_targets(design), alphas)
        if dual is not None:
            return RidgeFit(from_dual(design, dual), "cholesky")
        if design.is_sparse:
            return None
    spectrum = find_spectrum(design, alphas.min())
    penalties = spectrum.penalties
    if spectrum.left is not None:  # the direction that centring removes has lost its length
        penalties = penalties[np.argsort((spectrum.left**2).sum(axis=0))[design.intercept :]]
    singular = np.zeros(min(design.n_rows, d))
    singular[: len(penalties)] = np.sort(np.maximum(penalties, 1e-300)) ** -0.5
    return RidgeFit(spectrum.coefficients(design, alphas), "svd", len(penalties), singular)


def _conjugate_gradients(
    design: Design, y: np.ndarray, alpha: float, tol: float, max_iter: int, plain_iter: int
) -> tuple[np.ndarray, int, bool]:
    """Return the coefficients, the iterations, and whether the scaled residual fell by `tol`.

    Without a penalty the first `plain_iter` steps are not preconditioned.
    """
    d = design.n_columns
    product, coef = design.gradient_function(np.zeros(len(y))), np.zeros(d)
    diagonal = design.squares[:d] + alpha
    inverses = 1 / np.where(diagonal > 0, diagonal, np.inf)
    residual = design.correlations(design.weights * y)
    goal, n_iter = tol**2 * (residual**2 @ inverses), 0
    # Only steps in the user's units keep a solution without a penalty the shortest one.
    for factors, stop in [(1.0, 0 if alpha else plain_iter), (inverses, max_iter)]:
        direction, previous = np.zeros(d), 1.0
        while n_iter < stop and residual**2 @ inverses > goal:
            size = residual @ (factors * residual)
            direction, previous = factors * residual + size / previous * direction, size
            image = product(direction)[1] + alpha * direction
            length = size / (direction @ image)
            coef += length * direction
            residual -= length * image
            n_iter += 1
    return coef, n_iter, bool(residual**2 @ inverses <= goal)


def _gather_fits(route: str, fits: list[tuple[np.ndarray, int, bool]]) -> RidgeFit:
    coef, n_iter, converged = map(np.array, zip(*fits, strict=True))
    return RidgeFit(coef, route, n_iter=n_iter, converged=bool(converged.all()))


def _solve_iteratively(design: Design, alphas: np.ndarray, *limits: Any) -> RidgeFit:
    pairs = zip(design.centered_targets().T, alphas, strict=True)
    fits = [_conjugate_gradients(design, y, alpha, *limits) for y, alpha in pairs]
    return _gather_fits("sparse_cg", fits)


def _try_iterating(design: Design, alphas: np.ndarray) -> RidgeFit | None:
    """Solve a sparse design to rounding error, if that takes less time than a factorisation."""
    side = min(design.n_columns, design.n_present)
    direct_cycles = side**3 * (0.06 if alphas.all() else 0.5) + 40 * side**2
    n_iter = int(direct_cycles / len(alphas) / (3 * design.X.size + 25 * design.n_rows + 2e5))
    if n_iter < 40:
        return None
    fit = _solve_iteratively(design, alphas, _AS_GOOD_AS_DIRECT, n_iter, n_iter)
    return fit if fit.converged else None


def _nonnegative(
    design: Design, target: int, alpha: float, tol: float, max_iter: int
) -> tuple[np.ndarray, int, bool]:
    options: dict = {"target": target, "positive": True, "tol": tol**2, "max_iter": max_iter}
    path = elastic_net_path(design, [0.0], [alpha], **options)
    return path.coef[0], path.n_iter[0], path.converged[0]


def solve_ridge(
    design: Design,
    alphas: Any,
    tol: float = 1e-6,
    max_iter: int | None = None,
    positive: bool = False,
) -> RidgeFit:
    """Solve for one alpha, or one for each target; `tol` and `max_iter` bound iterations."""
    alphas = np.full(design.n_targets, alphas, np.float64)
    if not ((alphas >= 0) & (alphas < np.inf)).all():
        raise ValueError(f"alpha must be finite and not negative, got {alphas}.")
    tol, max_iter = max(tol, 1e-14), max_iter or 10_000
    with serial_blas():
        if positive:
            fits = [_nonnegative(design, k, a, tol, max_iter) for k, a in enumerate(alphas)]
            return _gather_fits("coordinate_descent", fits)
        fit = None
        if is_direct(design):
            fit = _try_iterating(design, alphas) if design.is_sparse else None
            fit = fit or _solve_directly(design, alphas)
        return fit or _solve_iteratively(design, alphas, tol, max_iter, max_iter // 2)


def ridge_path(design: Design, alphas: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return coefficients of shape (alphas, targets, columns), and whether all have converged."""
    if not is_direct(design):
        fits = [solve_ridge(design, alpha) for alpha in alphas]
        return np.array([fit.coef for fit in fits]), all(fit.converged for fit in fits)
    with serial_blas():
        spectrum = find_spectrum(design, alphas.min())
        return np.array([spectrum.coefficients(design, alpha) for alpha in alphas]), True


def leave_one_out(
    design: Design, spectrum: Spectrum, alphas: np.ndarray, keep: bool
) -> tuple[np.ndarray, Any]:
    """Return the errors of the ridge fits that each leave one row out, with all of its weight.

    The error is the full fit's residual over 1 - leverage. The results are the weighted sums of
    squared errors, (targets, alphas), and, if `keep`, y - prediction, (rows, targets, alphas),
    which is zero for absent rows.
    """
    d, rank = design.n_columns, len(spectrum.penalties)
    strength = spectrum.penalties[:, None] * alphas
    lost = strength / (1 + strength)  # the share of each direction that the penalty removes
    shifts = (spectrum.projections[:, :, None] * lost[:, None]).reshape(rank, -1)
    is_saturated = rank + (design.intercept and spectrum.left is None) >= design.n_present
    errors = np.zeros((*design.Y.shape, len(alphas))) if keep else None

    def measure(span: slice) -> np.ndarray:
        chosen = span.start + np.flatnonzero(design.weights[span])
        if spectrum.left is None:
            block = design.dense_block(span)
            left, y = block[:, :d] @ spectrum.directions, block[:, d:]
        else:
            left, y = spectrum.left, weighted_targets(design)
        residuals = (left @ shifts).reshape(len(chosen), -1, len(alphas))
        if not is_saturated:  # these terms would be pure rounding error
            residuals += (y - left @ spectrum.projections)[:, :, None]
        squares = np.square(left, out=left if spectrum.left is None else None)
        slack = squares @ lost
        if not is_saturated:
            rest = (
                1
                - squares @ np.ones(rank)
                - design.intercept * design.weights[chosen] / design.mass
            )
            slack += np.maximum(rest, 0)[:, None]
        residuals /= np.maximum(slack, 1e-300)[:, None]
        if errors is not None:
            errors[chosen] = residuals / np.sqrt(design.weights[chosen, None, None])
        return np.einsum("ita,ita->ta", residuals, residuals)

    blocks = row_spans(design) if spectrum.left is None else [slice(0, None)]
    parts = map_in_order(measure, blocks, design.n_jobs, design.n_present * d * rank / 4)
    return np.sum(list(parts), axis=0), errors
