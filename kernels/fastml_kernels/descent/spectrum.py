"""An orthonormal basis of a design's column space, from which every ridge solution follows.

Rank is judged on centred columns of unit length, against the rounding error that the data's own
dtype leaves in them. Coefficients are those of least norm in the user's units.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fastml_kernels.descent.design import Design, map_in_order
from fastml_kernels.descent.predict import linear_scores
from fastml_kernels.stats.rows import subtract_center

WEAKEST = 1e-7  # the smallest share of the top eigenvalue that a Gram matrix resolves well
_ZERO = 1e-12  # singular values of unit columns below this are rounding error
_MOST_NOISE = 1e-5
_BLOCK_ENTRIES = 2**17


class Spectrum(NamedTuple):
    """With U = X @ directions orthonormal, and orthogonal directions of squared length `penalties`,
    the ridge solution is directions @ (projections / (1 + alpha * penalties)).
    """

    directions: Any  # (columns, rank), or None if they are X.T @ left * penalties
    penalties: np.ndarray  # (rank,)
    projections: np.ndarray  # (rank, targets): U.T @ Y
    left: Any = None  # U, where it is at hand

    def coefficients(self, design: Design, alphas: np.ndarray) -> np.ndarray:
        """Return (targets, columns) coefficients, for one alpha or one for each target."""
        shrunk = self.projections / (1 + self.penalties[:, None] * alphas)
        if self.directions is None:
            return from_dual(design, self.left @ (shrunk * self.penalties[:, None]))
        return shrunk.T @ self.directions.T


def row_spans(design: Design) -> list[slice]:
    """Cut the rows into runs that fit in cache."""
    return design.spans(max(_BLOCK_ENTRIES // design.n_columns, min(4 * design.n_columns, 2048)))


def weighted_targets(design: Design) -> np.ndarray:
    """Return the present rows of Y, centred and times the roots of their weights."""
    return design.centered_targets()[design.present] * np.sqrt(design.weights[design.present, None])


def _column_blocks(design: Design, function: Any) -> Any:
    """Map a function over blocks of centred, weighted columns of a dense design."""
    n, d = design.n_present, design.n_columns
    rows = slice(None) if n == design.n_rows else design.present
    mean, roots, size = design.mean[:d], np.sqrt(design.weights[rows, None]), max(256, 2**21 // n)

    def apply(first: int) -> Any:
        block = design.X[rows, first : first + size] - mean[first : first + size]
        return function(block if design.given_weights is None else block * roots)

    return map_in_order(apply, range(0, d, size), design.n_jobs, n * n * d / 8)


def row_products(design: Design) -> np.ndarray:
    """Return X @ X.T over the present rows, centred and weighted.

    The direction that centring removes gets a middling eigenvalue, and no part of Y lies in it.
    """
    roots = np.sqrt(design.weights[design.present])
    if design.is_sparse:
        center, rest = design.rows.center[: design.n_columns], design.rest_of_mean
        X = subtract_center(design.X[design.present], center).astype(np.float64)
        along = X @ rest - rest @ rest / 2
        products = ((X @ X.T).toarray() - along - along[:, None]) * np.outer(roots, roots)
    else:
        products = sum(_column_blocks(design, lambda block: block @ block.T))
    if design.intercept:
        products += np.outer(roots, roots * (products.diagonal().mean() / design.mass))
    return products


def from_dual(design: Design, dual: np.ndarray) -> np.ndarray:
    """Return dual.T @ X over the present rows, centred and weighted."""
    weighted = np.zeros((design.n_rows, dual.shape[1]))
    weighted[design.present] = dual * np.sqrt(design.weights[design.present, None])
    return np.array([design.correlations(column) for column in weighted.T])


def _unit_columns(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns' lengths, infinite for empty ones, and their relative rounding errors."""
    squares, mean = design.squares[: design.n_columns], design.mean[: design.n_columns]
    lengths = np.sqrt(np.where(squares > 0, squares, np.inf))
    noise = np.finfo(design.dtype).eps * np.hypot(1, np.sqrt(design.mass) * mean / lengths)
    return lengths, np.minimum(noise, _MOST_NOISE)


def _tolerances(vectors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.maximum(np.linalg.norm(vectors * noise[:, None], axis=0), _ZERO)


def _vanish(design: Design, directions: np.ndarray) -> bool:
    """Tell whether X maps each direction to a length below about one, from a few mixes of them."""
    mixes = np.random.default_rng(0).normal(size=(4, directions.shape[1])) @ directions.T

    def squares(span: slice) -> float:
        return float(np.square(design.dense_block(span)[:, : design.n_columns] @ mixes.T).sum())

    if design.is_sparse:
        scores = linear_scores(
            design.rows, mixes, -mixes @ design.rest_of_mean, n_jobs=design.n_jobs
        )
        total = (design.weights @ scores**2).sum()
    else:
        work = 50 * design.n_present * design.n_columns
        total = sum(map_in_order(squares, row_spans(design), design.n_jobs, work))
    return bool(total <= len(mixes) * directions.shape[1])


def _triangle(design: Design) -> Any:
    """Return R of the QR decomposition of [X, Y], block by block."""

    def merge(first: np.ndarray, second: np.ndarray) -> Any:
        return np.linalg.qr(np.vstack([first, second]), mode="r")

    def reduce(spans: list[slice]) -> np.ndarray:
        return functools.reduce(
            merge, map(design.dense_block, spans), np.empty((0, len(design.mean)))
        )

    spans, work = row_spans(design), design.n_present * design.n_columns**2
    groups = [spans[first : first + 16] for first in range(0, len(spans), 16)]
    return functools.reduce(merge, map_in_order(reduce, groups, design.n_jobs, work))


def _shortest(coef: np.ndarray, null: np.ndarray, lengths: np.ndarray, error: float) -> np.ndarray:
    """Add null vectors of the unit columns to each column of `coef`, to make it shortest."""
    # In echelon form each vector names one dependence. Rounding error on a column outside it would
    # be magnified by the ratio of their units, so it is removed.
    pivots = scipy.linalg.qr(null.T, mode="r", pivoting=True)[1][: null.shape[1]]
    echelon = np.linalg.solve(null[pivots].T, null.T).T
    moves = np.where(np.abs(echelon) > error, echelon, 0.0) / lengths[:, None]
    moves /= np.linalg.norm(moves, axis=0)
    involved = moves.any(axis=1)
    for _ in range(2):  # the second round removes the first's rounding error
        coef = coef - moves @ np.linalg.lstsq(moves[involved], coef[involved], rcond=1e-15)[0]
    return coef


def _tall_basis(design: Design) -> tuple[np.ndarray, np.ndarray]:
    d = design.n_columns
    products = design.products
    lengths, noise = _unit_columns(design)
    live = np.flatnonzero(lengths < np.inf)
    lengths, noise = lengths[live], noise[live]
    values, vectors = np.linalg.eigh(products[np.ix_(live, live)] / np.outer(lengths, lengths))
    kept = values > WEAKEST * values.max(initial=0)
    weak = np.zeros((d, np.sum(~kept)))
    weak[live] = vectors[:, ~kept] / lengths[:, None] / _tolerances(vectors[:, ~kept], noise)
    if kept.all() or _vanish(design, weak):
        singular = np.sqrt(values[kept])
        projections = (vectors[:, kept] / singular).T @ (products[live, d:] / lengths[:, None])
    else:
        triangle = _triangle(design)
        left, singular, right = np.linalg.svd(triangle[:, live] / lengths, full_matrices=False)
        vectors = right.T
        kept = singular > _tolerances(vectors, noise)
        singular, projections = singular[kept], left[:, kept].T @ triangle[:, d:]
    basis = vectors[:, kept] / singular / lengths[:, None]
    if not kept.all():
        error = _tolerances(vectors[:, ~kept], noise).max() / singular.min()
        basis = _shortest(basis, vectors[:, ~kept], lengths, min(10 * error, _MOST_NOISE))
    directions = np.zeros((d, len(singular)))
    directions[live] = basis
    return directions, projections


def _wide_basis(design: Design) -> tuple[np.ndarray, np.ndarray]:
    d = design.n_columns
    lengths, noise = _unit_columns(design)
    block = design.dense_block()
    vectors, singular, left = np.linalg.svd((block[:, :d] / lengths).T, full_matrices=False)
    kept = singular > _tolerances(vectors, noise)
    span = vectors[:, kept] * np.sqrt(design.squares[:d, None])
    # Householder's method keeps each row's digits if large rows come first and columns are pivoted.
    order = np.argsort(-design.squares[:d], kind="stable")
    q, r, pivots = scipy.linalg.qr(span[order], mode="economic", pivoting=True)
    directions = np.empty_like(span)
    directions[np.ix_(order, pivots)] = scipy.linalg.solve_triangular(r, q.T).T
    return directions / singular[kept], left[kept] @ block[:, d:]


def find_spectrum(design: Design, least_alpha: float) -> Spectrum:
    """Decompose a design, accurately for penalties of `least_alpha` or more."""
    if design.n_columns < design.n_present:
        directions, projections = _tall_basis(design)
    else:
        values, left = np.linalg.eigh(row_products(design))
        if design.is_sparse or values[0] + least_alpha > WEAKEST * values[-1]:
            kept = values > 1e-15 * len(values) * values[-1]
            left, penalties = left[:, kept], 1 / values[kept]
            if design.intercept:  # drop the direction that `row_products` filled in
                roots = np.sqrt(design.weights[design.present] / design.mass)
                left = left - np.outer(roots, roots @ left)
            return Spectrum(None, penalties, left.T @ weighted_targets(design), left)
        directions, projections = _wide_basis(design)
    _, lengths, turn = np.linalg.svd(directions, full_matrices=False)
    return Spectrum(directions @ turn.T, lengths**2, turn @ projections)
